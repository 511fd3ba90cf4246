//! The way out of a runtime that has no network: a proxy here, reached over the worker's pipe.
//!
//! ```text
//! worker ─▶ proxy ─▶ permit ─▶ upstream             a tunnel, never looked into
//!             └────▶ relay ─▶ permit ─▶ upstream    HTTP, request by request
//! ```
//!
//! TLS ends here only for a host that has a secret, or a limit on methods or paths.

mod address;
mod credentials;
mod head;
mod permit;
mod proxy;
pub(crate) mod publish;
mod relay;
mod rules;
mod spec;
mod target;
mod tls;
mod upstream;

use std::net::SocketAddr;

use toolgate_protocol::network::Listeners;
use toolgate_protocol::plan::Plan;

use crate::error::StartError;
pub(crate) use address::Nearness;
use credentials::{Credential, Credentials};
pub use rules::{Entry, HostPattern};
pub use spec::{HostPort, NetworkSpec, Publication, SecretSpec};
use target::Target;
pub(crate) use tls::client_config;

/// What programs reach directly: the runtime's own servers.
const OWN_NAMES: [&str; 4] = ["localhost", "127.0.0.1", "::1", "0.0.0.0"];

pub(crate) struct Network {
    entries: Vec<Entry>,
    credentials: Credentials,
    /// The ports of the host's loopback that the runtime has on its own.
    forwards: Vec<(SocketAddr, Target)>,
    own_port: Option<u16>,
}

impl NetworkSpec {
    /// Whether some entry lets this host be reached.
    pub(crate) fn reaches(&self, host: &str) -> bool {
        let target = Target::parse(host, Some(443));
        target.is_some_and(|to| self.entries().iter().any(|e| e.pattern.covers_host(&to.host)))
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.allow.is_empty() && self.secrets.is_empty() && self.host_ports.is_empty()
    }

    /// A secret opens its hosts, but never beyond an entry that the user wrote for them.
    fn entries(&self) -> Vec<Entry> {
        let is_listed = |hosts: &&HostPattern| {
            self.allow.iter().any(|entry| {
                let is_limited_here = entry.is_limited() && entry.pattern.includes_hosts_of(hosts);
                (entry.pattern.has_hosts_of(hosts) || is_limited_here)
                    && entry.pattern.shares_a_port_with(hosts)
            })
        };
        let of_secrets = self.secrets.iter().flat_map(|secret| &secret.hosts);
        let of_ports =
            self.host_ports.iter().flat_map(|port| format!("localhost:{}", port.0).parse());
        let mut implied: Vec<_> = of_secrets.filter(|hosts| !is_listed(hosts)).cloned().collect();
        implied.extend(of_ports.filter(|port| !self.allow.iter().any(|e| e.pattern == *port)));
        implied.dedup();
        self.allow.iter().cloned().chain(implied.into_iter().map(Entry::from)).collect()
    }
}

impl Network {
    /// Adds to `plan` what leads commands to the proxy.
    pub(crate) fn new(spec: &NetworkSpec, plan: &mut Plan) -> Result<Self, StartError> {
        let (entries, credentials) = (spec.entries(), Credentials::new(&spec.secrets));
        let mut forwards: Vec<_> = entries.iter().filter_map(|e| e.pattern.forward()).collect();
        // Where two names share a port, the one with a secret is meant.
        forwards.sort_by_key(|(at, to)| (*at, credentials.towards(to).next().is_none()));
        forwards.dedup_by_key(|(at, _)| *at);
        let is_published = |at: &SocketAddr| {
            spec.publish.iter().any(|port| [port.outside, port.inside].contains(&at.port()))
        };
        if let Some((at, _)) = forwards.iter().find(|(at, _)| is_published(at)) {
            let port = at.port();
            return Err(StartError::new(format!("port {port} is both published and the host's")));
        }

        // With no port to forward, a name of the host's loopback can be reached only by the proxy.
        // In `no_proxy`, `localhost` also stands for the names below it.
        let unforwarded = entries.iter().filter(|entry| entry.pattern.forward().is_none());
        let proxied: Vec<_> = unforwarded
            .filter_map(|e| e.pattern.exact())
            .map(|host| if host.is_below_localhost() { "localhost".into() } else { host.bare() })
            .collect();
        let direct =
            OWN_NAMES.into_iter().filter(|name| !proxied.iter().any(|other| other == name));
        let direct = direct.collect::<Vec<_>>().join(",");
        for name in ["no_proxy", "NO_PROXY"] {
            plan.env.entry(name.into()).or_insert(direct.clone().into());
        }
        for Credential { name, placeholder, .. } in &credentials.all {
            if plan.env.insert(name.clone(), placeholder.into()).is_some() {
                let message =
                    format!("the secret {name} has the name of a variable that is set inside");
                return Err(StartError::new(message).hint("give it another"));
            }
        }
        let mut trust = None;
        if !entries.is_empty() {
            plan.env.entry("NODE_USE_ENV_PROXY".into()).or_insert("1".into());
            trust =
                tls::bundle(!credentials.all.is_empty() || entries.iter().any(Entry::is_limited));
        }
        plan.listeners =
            Some(Listeners { forwards: forwards.iter().map(|f| f.0).collect(), trust });
        Ok(Self { entries, credentials, forwards, own_port: spec.own_port })
    }

    pub(crate) fn hosts(&self) -> Vec<String> {
        self.entries.iter().map(Entry::to_string).collect()
    }

    /// As `NAME@HOST`.
    pub(crate) fn secrets(&self) -> Vec<String> {
        let all = self.credentials.all.iter();
        all.flat_map(|known| known.hosts.iter().map(|host| format!("{}@{host}", known.name)))
            .collect()
    }

    fn inspects(&self, target: &Target) -> bool {
        let deciding = rules::deciding(&self.entries, target);
        let is_limited = !deciding.is_empty() && deciding.iter().all(|entry| entry.is_limited());
        is_limited || self.credentials.towards(target).next().is_some()
    }
}
