//! Replaces placeholders with secrets in requests, and knows what to take out of replies.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};

use crate::base::keys;
use crate::base::scrubber::Scrubber;
use crate::model::network::SecretSpec;
use crate::model::network::target::Target;

pub(super) struct Credential {
    pub(super) secret: SecretSpec,
    pub(super) placeholder: String,
}

pub(super) struct Credentials {
    pub(super) all: Vec<Credential>,
    scrubber: Scrubber,
}

impl Credentials {
    pub(super) fn new(secrets: &[SecretSpec]) -> Self {
        let credential = |secret: &SecretSpec| Credential {
            secret: secret.clone(),
            placeholder: format!("toolgate_secret_{}", keys::generate()),
        };
        let all: Vec<_> = secrets.iter().map(credential).collect();
        let scrubber = Scrubber::new(
            all.iter().map(|known| (known.placeholder.clone(), known.secret.value.clone())),
        );
        Self { all, scrubber }
    }

    pub(super) fn towards(&self, target: &Target) -> impl Iterator<Item = &Credential> {
        self.all.iter().filter(|known| known.secret.covers(target))
    }

    /// Returns the names of the secrets that were inserted.
    pub(super) fn insert(
        &self,
        target: &Target,
        is_download: bool,
        headers: &mut HeaderMap,
    ) -> Vec<&str> {
        let mut used = Vec::new();
        for credential in self.towards(target) {
            let login = credential
                .secret
                .login
                .as_ref()
                .filter(|_| is_download)
                .and_then(|it| it.parse().ok());
            let mut is_used = login.is_some();
            headers.extend(login.map(|login| (AUTHORIZATION, login)));
            for header in headers.values_mut().filter(|_| credential.secret.login.is_none()) {
                if let Some(real) = header.to_str().ok().and_then(|text| credential.put_into(text))
                {
                    (*header, is_used) = (real, true);
                }
            }
            used.extend(is_used.then_some(&*credential.secret.name));
        }
        used
    }

    pub(super) fn scrubber(&self) -> Scrubber {
        self.scrubber.clone()
    }
}

impl Credential {
    fn put_into(&self, header: &str) -> Option<HeaderValue> {
        let swap = |text: &str| {
            text.contains(&self.placeholder)
                .then(|| text.replace(&self.placeholder, &self.secret.value))
        };
        let in_basic_auth = || {
            let (scheme, pair) = header.split_once(' ')?;
            let pair = BASE64_STANDARD.decode(pair.trim()).ok()?;
            let real = BASE64_STANDARD.encode(swap(str::from_utf8(&pair).ok()?)?);
            scheme.eq_ignore_ascii_case("basic").then(|| format!("{scheme} {real}"))
        };
        HeaderValue::from_bytes(swap(header).or_else(in_basic_auth)?.as_bytes()).ok()
    }
}
