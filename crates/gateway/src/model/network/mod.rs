//! The network access that the user has configured.
//!
//! A [`NetworkSpec`] holds the allow list, the secrets and the ports. Each [`Entry`] of the allow list has a
//! [`HostPattern`], which is matched against the `Target` of a connection. An `AddressClass` says how
//! exactly the user must have named an address for the proxy to connect to it.

pub(crate) mod address;
pub(crate) mod harmless;
pub mod presets;
pub(crate) mod rules;
pub(crate) mod target;

use std::collections::HashSet;
use std::path::PathBuf;
use std::str::FromStr;

use url::Url;

use presets::Preset;
pub use rules::{Entry, HostPattern};
use target::Target;

const MIN_SECRET_SIZE: usize = 4;
const MAX_SECRET_SIZE: usize = 16 << 10;

#[derive(Debug, Clone, Default)]
pub struct NetworkSpec {
    pub allow: Vec<Entry>,
    pub secrets: Vec<SecretSpec>,
    pub publish: Vec<Publication>,
    /// Whether a port that is in use on the host is only a reason for a warning.
    pub may_skip_taken_ports: bool,
    pub host_ports: Vec<HostPort>,
    pub presets: Vec<&'static Preset>,
    pub mirrors: Mirrors,
    /// As in a profile's `needlessHosts`.
    pub needless: Vec<HostPattern>,
    /// If present, a host must be among these too, and the operator is asked about no other.
    pub only: Option<Vec<HostPattern>>,
}

/// What follows from the user's own mirrors of the presets' services.
#[derive(Debug, Clone, Default)]
pub struct Mirrors {
    pub(crate) hosts: Vec<HostPattern>,
    /// The variables and the files that lead programs inside to those hosts. None of them holds a password.
    pub(crate) variables: Vec<(&'static str, String)>,
    pub(crate) files: Vec<(PathBuf, String)>,
}

impl NetworkSpec {
    /// Adds `HOST[:PORT]` or a `@preset` to the allow list.
    pub fn add_allowed(&mut self, text: &str) -> Result<(), String> {
        match text.trim().strip_prefix('@') {
            Some(name) => self.presets.extend(Preset::named(name)?),
            None => self.allow.push(text.parse::<HostPattern>()?.into()),
        }
        Ok(())
    }
    pub(crate) fn under(self, top: Self) -> Self {
        Self {
            allow: [self.allow, top.allow].concat(),
            secrets: [self.secrets, top.secrets].concat(),
            publish: [self.publish, top.publish].concat(),
            may_skip_taken_ports: self.may_skip_taken_ports || top.may_skip_taken_ports,
            host_ports: [self.host_ports, top.host_ports].concat(),
            presets: [self.presets, top.presets].concat(),
            needless: [self.needless, top.needless].concat(),
            only: self.only,
            // They are looked up only once all layers are stacked.
            mirrors: self.mirrors,
        }
    }

    /// The hosts that `names` stand for, as in `--allow-net`. A preset takes the user's mirrors along.
    pub(crate) fn patterns_of(&self, names: &[String]) -> Result<Vec<HostPattern>, String> {
        let mut asked = Self::default();
        for name in names {
            asked.add_allowed(name).map_err(|why| format!("{name:.300}: {why}"))?;
        }
        if !asked.presets.is_empty() {
            asked.mirrors.hosts.clone_from(&self.mirrors.hosts);
        }
        Ok(asked.entries().into_iter().map(|entry| entry.pattern).collect())
    }

    /// Whether some entry allows these hosts, on one of their ports.
    pub(crate) fn includes(&self, hosts: &HostPattern) -> bool {
        let includes =
            |own: &HostPattern| own.includes_hosts_of(hosts) && own.shares_a_port_with(hosts);
        self.entries().iter().any(|entry| includes(&entry.pattern))
    }

    /// Whether some entry lets this host be reached.
    pub(crate) fn reaches(&self, host: &str) -> bool {
        let target = Target::parse(host, Some(443));
        target.is_some_and(|to| self.entries().iter().any(|e| e.pattern.covers_host(&to.host)))
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.allow.is_empty()
            && self.presets.is_empty()
            && self.secrets.is_empty()
            && self.host_ports.is_empty()
    }

    /// Whether the proxy must read some host's requests, to put a secret in or to judge their paths.
    pub(crate) fn inspects_any(&self) -> bool {
        !self.secrets.is_empty() || self.entries().iter().any(Entry::is_limited)
    }

    /// The allow list, with the entries that presets, secrets and host ports imply. A preset or a secret allows
    /// its hosts, but never widens an entry that the user wrote for those hosts.
    pub(crate) fn entries(&self) -> Vec<Entry> {
        let is_listed = |hosts: &HostPattern| {
            self.allow.iter().any(|entry| {
                let is_limited_here = entry.is_limited() && entry.pattern.includes_hosts_of(hosts);
                (entry.pattern.has_hosts_of(hosts) || is_limited_here)
                    && entry.pattern.shares_a_port_with(hosts)
            })
        };
        let of_presets = self
            .presets
            .iter()
            .flat_map(|preset| preset.patterns())
            .chain(self.mirrors.hosts.clone());
        let of_secrets = self.secrets.iter().flat_map(|secret| secret.hosts.clone());
        let of_ports =
            self.host_ports.iter().flat_map(|port| format!("localhost:{}", port.0).parse());
        let mut implied: Vec<_> =
            of_presets.chain(of_secrets).filter(|hosts| !is_listed(hosts)).collect();
        implied.extend(of_ports.filter(|port| !self.allow.iter().any(|e| e.pattern == *port)));
        let mut seen = HashSet::new();
        implied.retain(|hosts| seen.insert(hosts.to_string()));
        self.allow.iter().cloned().chain(implied.into_iter().map(Entry::from)).collect()
    }
}

#[derive(Debug, Clone)]
pub struct SecretSpec {
    pub(crate) name: String,
    pub(crate) value: String,
    pub(crate) hosts: Vec<HostPattern>,
    /// A mirror's login has no placeholder inside, so the agent cannot publish with it.
    pub(crate) login: Option<MirrorLogin>,
    /// By default, each run makes one up.
    pub(crate) placeholder: Option<String>,
}

/// The `Authorization` that the proxy adds to each download from beneath a mirror's `root` path.
#[derive(Debug, Clone)]
pub(crate) struct MirrorLogin {
    pub(crate) header: String,
    pub(crate) root: String,
    pub(crate) scope: Entry,
}

impl MirrorLogin {
    pub(crate) fn new(header: String, host: HostPattern, root: &str) -> Result<Self, String> {
        let mut scope = Entry::from(host);
        if !root.is_empty() {
            scope.add_path(&globset::escape(root))?;
        }
        Ok(Self { header, root: root.into(), scope })
    }
}

impl SecretSpec {
    pub(crate) fn covers(&self, target: &Target) -> bool {
        self.hosts.iter().any(|hosts| hosts.covers(target))
    }

    /// An error never quotes the value.
    pub(crate) fn new(name: &str, value: &str, hosts: Vec<HostPattern>) -> Result<Self, String> {
        let value = value.trim();
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err("its name may hold only ASCII letters, digits and _".into());
        }
        if !(MIN_SECRET_SIZE..=MAX_SECRET_SIZE).contains(&value.len()) {
            return Err(format!(
                "its value must have {MIN_SECRET_SIZE} to {MAX_SECRET_SIZE} bytes"
            ));
        }
        if value.contains(char::is_control) {
            return Err("its value has a control character, which no header can carry".into());
        }
        if hosts.is_empty() || hosts.iter().any(HostPattern::is_all) {
            return Err("name the hosts that may have it".into());
        }
        Ok(Self { name: name.into(), value: value.into(), hosts, login: None, placeholder: None })
    }
}

/// `NAME@HOST[,HOST]`, with the value in the host's `$NAME`.
impl FromStr for SecretSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split_once('@').filter(|(name, _)| !name.contains('='));
        let (name, hosts) = parts.ok_or("expected NAME@HOST, where $NAME holds the secret")?;
        let hosts = hosts.split(',').map(str::parse).collect::<Result<_, _>>()?;
        // If the user wrote `$NAME`, the shell has put the secret itself here, and it must not be
        // printed.
        let is_a_name = name.len() < 12 || (name.contains('_') && name == name.to_uppercase());
        let name_shown =
            if is_a_name { format!("${name}") } else { "the variable before @".into() };
        let value = std::env::var(name).map_err(|_| format!("{name_shown} is not set here"))?;
        Self::new(name, &value, hosts).map_err(|why| format!("{name}: {why}"))
    }
}

/// `[HOST_PORT:]PORT`
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Publication {
    pub outside: u16,
    pub inside: u16,
}

impl FromStr for Publication {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (outside, inside) = text.split_once(':').unwrap_or((text, text));
        let port = |text: &str| text.trim().parse().ok().filter(|&port| port > 0);
        let ports = port(outside).zip(port(inside));
        let (outside, inside) = ports.ok_or("expected PORT or HOST_PORT:PORT, from 1 to 65535")?;
        Ok(Self { outside, inside })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HostPort(pub(crate) u16);

impl FromStr for HostPort {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let port = text.trim().parse().ok().filter(|&port| port >= 1024);
        port.map(Self).ok_or_else(|| {
            "expected a port from 1024 to 65535: inside, nothing may listen on a lower one".into()
        })
    }
}

/// `None` unless `text` is an http or https URL.
pub fn parse_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()))
}

/// Judges by the text alone, since a password may have characters that make the URL invalid.
pub(crate) fn has_url_with_login(text: &str) -> bool {
    let urls = text.split_whitespace().filter_map(|word| word.split_once("://"));
    urls.map(|(_, rest)| rest)
        .any(|rest| rest.match_indices('@').any(|(at, _)| !rest[..at].ends_with('/')))
}
