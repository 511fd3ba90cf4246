//! Tells a credential from an ordinary setting, among the variables, headers and arguments of another program.
//!
//! An ordinary setting, such as `NODE_ENV=production`, must not count, or its value would be redacted from every reply.

use std::path::Path;

use url::Url;

use crate::base::secrets::Secret;
use crate::base::variables;

const SECRET_ENDINGS: [&str; 12] = [
    "token",
    "secret",
    "pass",
    "passwd",
    "password",
    "key",
    "auth",
    "authorization",
    "credential",
    "credentials",
    "cookie",
    "_pat",
];
pub(super) const SCHEMES: [&str; 3] = ["Bearer ", "Basic ", "Token "];
const MIN_SECRET_SIZE: usize = 8;

pub(super) fn is_secret_name(name: &str) -> bool {
    SECRET_ENDINGS.iter().any(|ending| name.to_lowercase().ends_with(ending))
}

/// The credentials among named `settings`, and the values of the variables that the `written` text uses.
pub(super) fn find(
    settings: impl IntoIterator<Item = (String, String)>,
    written: &str,
) -> Vec<Secret> {
    let mut secrets = Vec::new();
    for (name, value) in settings {
        let after_scheme = SCHEMES.iter().find_map(|scheme| value.strip_prefix(scheme));
        let password = Url::parse(&value).ok().and_then(|url| url.password().map(String::from));
        let values =
            [after_scheme.or(is_secret_name(&name).then_some(&*value)), password.as_deref()];
        secrets.extend(values.into_iter().flatten().map(|value| Secret::new(&name, value)));
    }
    let used = variables::names(written).into_iter();
    secrets.extend(used.filter_map(|name| Some(Secret::new(&name, std::env::var(&name).ok()?))));
    secrets.retain(|secret| {
        secret.value.len() >= MIN_SECRET_SIZE && !Path::new(&secret.value).exists()
    });
    secrets
}

/// Each option among `args`, with the value that follows it.
pub(super) fn options(args: &[String]) -> impl Iterator<Item = (String, String)> {
    let options = args.iter().enumerate().filter(|(_, arg)| arg.starts_with('-'));
    options.map(|(at, arg)| {
        let next = args.get(at + 1).map_or("", |next| next);
        let (name, value) = arg.split_once('=').unwrap_or((arg, next));
        (name.to_owned(), value.to_owned())
    })
}
