//! Follows the user's own mirrors of the services that the presets name.
//!
//! Each function in `services` reads one service's settings from the user's variables and home, never from the
//! workspace. It tells a [`Finder`] of each mirror, and gets the mirror's URL back without its login, to pass on to
//! the programs inside. The login becomes a secret that the proxy adds.

mod services;

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::layer::SettingsLayer;
use crate::base::error::StartError;
use crate::base::paths::in_home;
use crate::base::text;
use crate::base::variables::variable;
use crate::model::network::presets::{PRESETS, Preset};
use crate::model::network::target::Host;
use crate::model::network::{HostPattern, MirrorLogin, SecretSpec, has_url_with_login, parse_url};

const MIN_TOKEN_SIZE: usize = 20;

struct Finder<'a> {
    preset: &'static Preset,
    layer: &'a mut SettingsLayer,
}

enum Login {
    Password {
        user: String,
        password: String,
    },
    /// The whole value of an `Authorization` header, and the part of it that is secret.
    Header {
        value: String,
        secret: String,
    },
}

pub(super) fn follow(layer: &mut SettingsLayer) -> Result<(), StartError> {
    for preset in &PRESETS {
        if layer.network.presets.contains(&preset) {
            let found = services::find(&mut Finder { preset, layer });
            found.map_err(|error| StartError {
                message: format!("@{}: {}", preset.name, error.message),
                ..error
            })?;
        }
    }
    Ok(())
}

impl Finder<'_> {
    /// Allows the mirror at `url`, and returns that URL without a login. `None` if it is no mirror.
    fn add(&mut self, url: &str, login: Option<Login>) -> Result<Option<String>, StartError> {
        let Some(mut url) = parse_url(url.trim()) else { return Ok(None) };
        let Some((host, port)) =
            url.host_str().and_then(Host::parse).zip(url.port_or_known_default())
        else {
            return Ok(None);
        };
        if Preset::with_host(&host) == Some(self.preset) {
            return Ok(None);
        }
        let pattern: HostPattern = format!("{host}:{port}").parse().map_err(StartError::new)?;
        let login = password_in(&url).or(login).or_else(|| netrc_login(&host.bare()));
        if let Some(login) = login.or_else(|| token_in(&url)) {
            self.add_login(login, pattern.clone(), root_of(&url))?;
        }
        self.layer.network.mirrors.hosts.push(pattern);
        let _ = (url.set_username(""), url.set_password(None));
        Ok(Some(url.into()))
    }

    fn add_login(&mut self, login: Login, host: HostPattern, root: &str) -> Result<(), StartError> {
        let (header, secret) = match login {
            Login::Header { value, secret } => (value, secret),
            Login::Password { user, password } => {
                let pair = BASE64_STANDARD.encode(format!("{user}:{password}"));
                (format!("Basic {pair}"), if password.is_empty() { user } else { password })
            }
        };
        let invalid = |why| StartError::new(format!("the login for {host}: {why}"));
        let secrets = &mut self.layer.network.secrets;
        let logins = Vec::from_iter(secrets.iter().filter_map(|known| known.login.as_ref()));
        if !logins.iter().any(|known| known.root == root && known.scope.pattern == host) {
            let name = format!("MIRROR_LOGIN_{}", logins.len() + 1);
            let secret = SecretSpec::new(&name, &secret, vec![host.clone()]).map_err(invalid)?;
            let login = MirrorLogin::new(header, host.clone(), root).map_err(invalid)?;
            secrets.push(SecretSpec { login: Some(login), ..secret });
        }
        Ok(())
    }

    fn set(&mut self, name: &'static str, value: impl Into<String>) {
        self.layer.network.mirrors.variables.push((name, value.into()));
    }

    fn write(&mut self, path: &str, text: String) {
        self.layer.network.mirrors.files.push((path.into(), text));
    }

    /// Reads a file that a sandbox could show, as it does `/etc`, and hides the file there if it has a login.
    fn read_shared(&mut self, path: &Path) -> Option<String> {
        let text = read(path)?;
        self.layer.key_files.extend(has_url_with_login(&text).then(|| in_home(path)));
        Some(text)
    }
}

/// The path in the variable `name`, or else `default`.
fn path_from(name: &str, default: &str) -> PathBuf {
    variable(name).unwrap_or(default.into()).into()
}

fn read(path: &Path) -> Option<String> {
    Some(text::decode(&std::fs::read(in_home(path)).ok()?)?.into_owned())
}

/// The path under which a mirror has its index and its files. The same host may serve much else, as GitLab does.
fn root_of(url: &Url) -> &str {
    let path = url.path().trim_end_matches('/');
    ["/simple", "/+simple", "/index"]
        .iter()
        .find_map(|index| path.strip_suffix(index))
        .unwrap_or(path)
}

fn password_in(url: &Url) -> Option<Login> {
    Some(Login::Password { user: decode(url.username()), password: decode(url.password()?) })
}

/// A token may stand in the place of the user. A short name there is a user, whose password is in a keyring.
fn token_in(url: &Url) -> Option<Login> {
    let user = decode(url.username());
    (user.len() >= MIN_TOKEN_SIZE).then_some(Login::Password { user, password: String::new() })
}

fn decode(part: &str) -> String {
    percent_decode_str(part).decode_utf8_lossy().into_owned()
}

fn netrc_login(host: &str) -> Option<Login> {
    let text = read(&path_from("NETRC", "~/.netrc"))?;
    let words = Vec::from_iter(text.split_whitespace());
    let start = words.windows(2).position(|pair| pair == ["machine", host])? + 2;
    let pairs = || {
        words[start..].chunks_exact(2).take_while(|pair| !["machine", "default"].contains(&pair[0]))
    };
    let field = |name| pairs().find(|pair| pair[0] == name).map(|pair| pair[1].to_owned());
    Some(Login::Password { user: field("login").unwrap_or_default(), password: field("password")? })
}
