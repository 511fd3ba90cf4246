//! The profiles of `toolgate launch`: the bundled ones, and those in the config's `profiles`.
//!
//! [`Profile::resolve`] finds the user's keys, and turns the profile into a layer of settings and a
//! [`ClientSetup`]. [`home`] packs the user's own settings for the client.

pub(crate) mod home;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::layer::{PluginConfig, SettingsLayer};
use super::merge::merge;
use super::source::Source;
use super::syntax::Key;
use crate::base::error::{StartError, suggest};
use crate::base::paths::in_home;
use crate::base::variables::variable;
use crate::model::network::{HostPattern, SecretSpec, parse_url};
use crate::model::profile::{ClientSetup, HomeFile, placeholder};
use crate::model::settings::EnvSpec;

const BUNDLED: &str = include_str!("bundled.json5");

/// The key for a server of the user's own that needs none. A client does not start without a key.
const NO_KEY: &str = "toolgate-has-no-key";

/// What another agent's client needs in order to work inside.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Profile {
    /// Its name on PATH.
    pub program: String,
    /// The command that installs it.
    pub install: Option<String>,
    /// The arguments that go on with the last conversation, for the hint at the end.
    resume: Option<String>,
    /// They come before the user's own. Turn the client's prompts and its own sandbox off here.
    #[serde(default)]
    args: Vec<String>,
    /// A variable whose value is empty is not set.
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// As --unfreeze.
    #[serde(default)]
    unfreeze: Vec<PathBuf>,
    /// Each key that the user has is passed as a secret.
    #[serde(default)]
    keys: Vec<ApiKey>,
    /// The hosts that the client may reach if no key is found, so that the user can log in inside.
    #[serde(default)]
    login_hosts: Vec<String>,
    /// The hosts that the client contacts by itself as it starts, and does not need. For the first 30 seconds, they are
    /// refused with no note and no question, unless they are allowed.
    #[serde(default)]
    needless_hosts: Vec<String>,
    /// By their paths in the private home.
    #[serde(default)]
    files: BTreeMap<String, HomeFile>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ApiKey {
    /// Holds the key outside, and a placeholder inside.
    variable: String,
    /// The API's URL. Only its host and port may have the key.
    url: String,
    /// The variable in which the user can name another URL.
    url_variable: Option<String>,
    /// Where the client keeps the user's login. It is read if no key's variable is set.
    saved: Option<SavedLogin>,

    /// By file, added to that file's `set` if this key is used.
    #[serde(default)]
    set: BTreeMap<String, Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct SavedLogin {
    /// A JSON file.
    file: String,
    /// The key's place in the file, such as "oauth/accessToken".
    field: String,
    /// The place of the time at which the key expires, in milliseconds since 1970.
    expiry_field: Option<String>,
}

struct FoundKey<'a> {
    key: &'a ApiKey,
    value: String,
    source: String,
}

/// Reads profiles only on demand, so that one's unset variable stops no other command.
pub(super) struct Profiles<'a> {
    bundled: Source,
    config: Option<&'a Source>,
}

impl<'a> Profiles<'a> {
    pub(super) fn new(config: Option<&'a Source>) -> Result<Self, StartError> {
        Ok(Self { bundled: Source::of_text("the bundled profiles".into(), BUNDLED)?, config })
    }

    /// A profile in the config replaces the bundled one of that name.
    pub(super) fn names(&self) -> BTreeMap<&str, &Source> {
        let sources = [&self.bundled].into_iter().chain(self.config);
        sources
            .flat_map(|source| {
                let profiles = source.tree["profiles"].as_object().into_iter().flatten();
                profiles.map(move |(name, _)| (&**name, source))
            })
            .collect()
    }

    pub(super) fn get(&self, name: &str) -> Result<Profile, StartError> {
        let names = self.names();
        let unknown = || {
            StartError::new(format!("unknown profile {name:?}"))
                .hint(suggest(name, names.keys().copied()))
        };
        let source = names.get(name).ok_or_else(unknown)?;
        source.typed(&Key::default().field("profiles").field(name), &source.tree["profiles"][name])
    }
}

impl Profile {
    pub fn is_installed(&self) -> bool {
        let path = std::env::var_os("PATH").unwrap_or_default();
        std::env::split_paths(&path).any(|folder| folder.join(&self.program).is_file())
    }

    pub fn install_hint(&self) -> String {
        self.install
            .as_ref()
            .map_or("put it on your PATH".into(), |command| format!("install it with `{command}`"))
    }

    /// `secrets` are those of the flags and the config, among which a key may be.
    pub(super) fn resolve(
        self,
        name: &str,
        secrets: &[SecretSpec],
    ) -> Result<(SettingsLayer, ClientSetup), StartError> {
        let invalid = |why: String| StartError::new(format!("the profile {name}: {why}"));
        let found = self.find_keys(secrets)?;
        let key_variables = Vec::from_iter(self.keys.iter().map(|key| key.variable.clone()));
        if found.is_empty() && !self.keys.is_empty() && self.login_hosts.is_empty() {
            let urls = self.keys.iter().find_map(|key| key.url_variable.as_ref());
            let local = urls
                .map(|variable| format!(". For a local model, set {variable}"))
                .unwrap_or_default();
            let has_login = self.keys.iter().any(|key| key.saved.is_some());
            let login = if has_login {
                format!("run `{}` once and log in, or ", self.program)
            } else {
                String::new()
            };
            return Err(StartError::new(format!("{name} has no key or login"))
                .hint(format!("{login}set one of {}{local}", key_variables.join(", "))));
        }

        let (mut layer, mut files) = (SettingsLayer::default(), self.files.clone());
        let mut env = self.env.clone();
        for FoundKey { key, value, .. } in &found {
            let secret = SecretSpec::new(&key.variable, value, vec![key.host()?])
                .map_err(|why| StartError::new(format!("{}: {why}", key.variable)))?;
            layer
                .network
                .secrets
                .push(SecretSpec { placeholder: Some(placeholder(&key.variable)), ..secret });
            env.extend(key.url_variable.clone().zip(key.own_url()));

            for (path, more) in &key.set {
                merge(files.entry(path.clone()).or_default().set.get_or_insert_default(), more);
            }
        }
        for host in self.login_hosts.iter().filter(|_| found.is_empty()) {
            layer.network.add_allowed(host).map_err(invalid)?;
        }
        for host in &self.needless_hosts {
            layer.network.needless.push(host.parse().map_err(invalid)?);
        }
        let env = env.into_iter().filter(|(_, value)| !value.is_empty());
        layer.env = env.map(|(name, value)| EnvSpec { name, value: Some(value) }).collect();
        (layer.client, layer.unfreeze) = (Some(self.program.clone()), self.unfreeze.clone());
        layer.key_files.extend(
            self.keys.iter().filter_map(|key| Some(in_home(key.saved.as_ref()?.file.as_ref()))),
        );
        let value = json!({"protectedBranches": ["HEAD"]});
        layer.plugin_configs.push(PluginConfig {
            plugin: "git".into(),
            key: Key::default(),
            value,
        });
        let setup = ClientSetup {
            profile: name.into(),
            argv: [&self.program].into_iter().chain(&self.args).map(Into::into).collect(),
            install_hint: self.install_hint(),
            resume: self.resume.clone(),
            key_sources: found.into_iter().map(|key| key.source).collect(),
            key_variables,
            files,
        };
        Ok((layer, setup))
    }

    /// The variables count first, then the saved logins, and then a URL of the user's own with no key.
    fn find_keys(&self, secrets: &[SecretSpec]) -> Result<Vec<FoundKey<'_>>, StartError> {
        let value = |name: &String| {
            secrets
                .iter()
                .rfind(|secret| secret.name == *name)
                .map(|secret| secret.value.clone())
                .or_else(|| variable(name))
        };
        let set = self.keys.iter().filter_map(|key| Some((key, value(&key.variable)?)));
        let mut found = Vec::from_iter(set.map(|(key, value)| FoundKey {
            key,
            value,
            source: format!("${}", key.variable),
        }));
        if found.is_empty() {
            for (key, saved) in self.keys.iter().filter_map(|key| Some((key, key.saved.as_ref()?)))
            {
                let value = saved.read(&self.program)?;
                found.extend(value.map(|value| FoundKey {
                    key,
                    value,
                    source: saved.file.clone(),
                }));
            }
        }
        for key in self.keys.iter().filter(|key| key.own_url().is_some()) {
            if found.iter().all(|other| other.key.url_variable != key.url_variable) {
                let source =
                    format!("none, for ${}", key.url_variable.as_deref().unwrap_or_default());
                found.push(FoundKey { key, value: NO_KEY.into(), source });
            }
        }
        Ok(found)
    }
}

impl ApiKey {
    fn own_url(&self) -> Option<String> {
        variable(self.url_variable.as_ref()?)
    }

    /// An error never quotes the URL, which may hold a password.
    fn host(&self) -> Result<HostPattern, StartError> {
        let name = self.url_variable.as_ref().filter(|_| self.own_url().is_some());
        let name = name.cloned().unwrap_or(format!("the url for {}", self.variable));
        let url = parse_url(&self.own_url().unwrap_or(self.url.clone()));
        let url = url.filter(|url| url.username().is_empty() && url.password().is_none());
        url.as_ref().and_then(HostPattern::of_url).ok_or_else(|| {
            StartError::new(format!("{name} must be an http or https URL, with no password in it"))
        })
    }
}

impl SavedLogin {
    /// The login is never renewed here: that would end the one which the user's own client has.
    fn read(&self, program: &str) -> Result<Option<String>, StartError> {
        let Some(saved) = home::read_settings(&in_home(Path::new(&self.file)))? else {
            return Ok(None);
        };
        let field = |name: &str| saved.pointer(&format!("/{name}"));
        let expiry = self.expiry_field.as_deref().and_then(field).and_then(Value::as_i64);
        if expiry.is_some_and(|time| time < jiff::Timestamp::now().as_millisecond()) {
            return Err(StartError::new(format!("the login in {} has expired", self.file))
                .hint(format!("run `{program}` once outside toolgate, which renews it")));
        }
        Ok(field(&self.field).and_then(Value::as_str).map(Into::into))
    }
}
