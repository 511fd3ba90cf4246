//! Plans the network of a runtime whose only way out is the gateway's proxy.
//!
//! A [`NetworkPlan`] is the allow list, the secrets and the forwarded ports that follow from a
//! [`NetworkSpec`]. The proxy in `services::network` enforces it.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::Notify;
use toolgate_protocol::network::Listeners;
use toolgate_protocol::plan::Plan;

use crate::base::error::StartError;
use crate::model::network::target::Target;
use crate::model::network::{Entry, HostPattern, NetworkSpec, SecretSpec, harmless, rules};

/// The names that bypass the proxy, because they mean the runtime's own servers.
const OWN_NAMES: [&str; 4] = ["localhost", "127.0.0.1", "::1", "0.0.0.0"];

/// A runtime's [`NetworkPlan`], which a grant can replace. The proxy and every description read this one value.
#[derive(Clone)]
pub(crate) struct LiveNetwork {
    plan: Arc<RwLock<Arc<NetworkPlan>>>,
    narrowed: Arc<Notify>,
}

impl LiveNetwork {
    pub(super) fn new(plan: NetworkPlan) -> Self {
        Self { plan: Arc::new(RwLock::new(plan.into())), narrowed: Arc::default() }
    }

    pub(crate) fn now(&self) -> Arc<NetworkPlan> {
        self.plan.read().clone()
    }

    pub(crate) fn replace(&self, plan: NetworkPlan) {
        *self.plan.write() = plan.into();
    }

    /// Sets [`NetworkPlan::only`]. If that changes it, every open connection must end.
    pub(crate) fn narrow(&self, only: Option<Vec<HostPattern>>) {
        let now = self.now();
        if now.only != only {
            self.replace(NetworkPlan { only, ..NetworkPlan::clone(&now) });
            self.narrowed.notify_waiters();
        }
    }

    pub(crate) fn narrowed(&self) -> impl Future<Output = ()> {
        self.narrowed.notified()
    }
}

#[derive(Clone)]
pub(crate) struct NetworkPlan {
    pub(crate) entries: Vec<Entry>,
    /// One entry for each secret's name.
    pub(crate) secrets: Vec<SecretSpec>,
    /// The ports of the host's loopback that the runtime has on its own loopback.
    pub(crate) forwards: Vec<(SocketAddr, Target)>,
    /// As in [`NetworkSpec`].
    pub(crate) needless: Vec<HostPattern>,
    pub(crate) only: Option<Vec<HostPattern>>,
}

impl NetworkPlan {
    /// Also adds to `plan` the variables and listeners that lead commands to the proxy. Two things are
    /// left blank for the live proxy to fill in: each secret's placeholder, and the certificates to
    /// trust.
    pub(super) fn add(plan: &mut Plan, spec: &NetworkSpec) -> Result<Self, StartError> {
        let network = Self::of(spec)?;
        let direct = direct_names(&network.entries);
        for name in ["no_proxy", "NO_PROXY"] {
            plan.env.entry(name.into()).or_insert(direct.clone().into());
        }
        for SecretSpec { name, .. } in
            network.secrets.iter().filter(|secret| secret.login.is_none())
        {
            if plan.env.insert(name.clone(), OsString::new()).is_some() {
                let message =
                    format!("the secret {name} has the name of a variable that is set inside");
                return Err(StartError::new(message).hint("give it another"));
            }
        }
        if !network.entries.is_empty() {
            plan.env.entry("NODE_USE_ENV_PROXY".into()).or_insert("1".into());
        }
        let of_mirrors = spec.mirrors.variables.iter().map(|(name, value)| (*name, &**value));
        for (name, value) in of_mirrors.chain(harmless::OFF_SWITCHES) {
            plan.env.entry(name.into()).or_insert(value.into());
        }
        plan.listeners = Some(network.listeners());
        Ok(network)
    }

    pub(crate) fn of(spec: &NetworkSpec) -> Result<Self, StartError> {
        let (entries, secrets) = (spec.entries(), merged(&spec.secrets));
        let forwards = forwards(&entries, &secrets);
        let is_published = |at: &SocketAddr| {
            spec.publish.iter().any(|port| [port.outside, port.inside].contains(&at.port()))
        };
        if let Some((at, _)) = forwards.iter().find(|(at, _)| is_published(at)) {
            let port = at.port();
            return Err(StartError::new(format!("port {port} is both published and the host's")));
        }
        Ok(Self {
            entries,
            secrets,
            forwards,
            needless: spec.needless.clone(),
            only: spec.only.clone(),
        })
    }

    pub(crate) fn listeners(&self) -> Listeners {
        let forwards = self.forwards.iter().map(|(at, _)| *at).collect();
        Listeners { forwards, is_open: !self.entries.is_empty(), ..Listeners::default() }
    }

    pub(crate) fn forwarded_from(&self, inside: SocketAddr) -> Option<Target> {
        self.forwards.iter().find(|(at, _)| *at == inside).map(|(_, to)| to.clone())
    }

    pub(crate) fn hosts(&self) -> Vec<String> {
        match &self.only {
            Some(only) => only.iter().map(HostPattern::to_string).collect(),
            None => self.entries.iter().map(Entry::to_string).collect(),
        }
    }

    /// Whether a separate sandbox's own list has no pattern for which `covers` is true.
    pub(crate) fn rules_out(&self, covers: impl Fn(&HostPattern) -> bool) -> bool {
        self.only.as_ref().is_some_and(|only| !only.iter().any(covers))
    }

    /// Each secret as `NAME@HOST`.
    pub(crate) fn secret_uses(&self) -> Vec<String> {
        let uses = self
            .secrets
            .iter()
            .flat_map(|secret| secret.hosts.iter().map(move |host| (&secret.name, host)));
        uses.map(|(name, host)| format!("{name}@{host}")).collect()
    }

    /// Whether the proxy must read the requests to `target`, to put a secret in or to judge their paths.
    pub(crate) fn inspects(&self, target: &Target) -> bool {
        let deciding = rules::most_specific(&self.entries, target);
        let is_limited = !deciding.is_empty() && deciding.iter().all(|entry| entry.is_limited());
        is_limited || self.secrets.iter().any(|secret| secret.covers(target))
    }

    pub(crate) fn inspects_any(&self) -> bool {
        !self.secrets.is_empty() || self.entries.iter().any(Entry::is_limited)
    }
}

/// Merges secrets of the same name. If the values are equal, their hosts are joined. Otherwise the
/// later secret replaces the earlier one.
fn merged(specs: &[SecretSpec]) -> Vec<SecretSpec> {
    let mut all = Vec::<SecretSpec>::new();
    for mut secret in specs.iter().cloned() {
        let earlier = all.extract_if(.., |known| known.name == secret.name).next();
        secret.placeholder =
            secret.placeholder.or(earlier.as_ref().and_then(|known| known.placeholder.clone()));
        secret.hosts.splice(
            ..0,
            earlier
                .into_iter()
                .filter(|known| known.value == secret.value)
                .flat_map(|known| known.hosts),
        );
        all.push(secret);
    }
    all
}

fn forwards(entries: &[Entry], secrets: &[SecretSpec]) -> Vec<(SocketAddr, Target)> {
    let mut forwards: Vec<_> = entries.iter().filter_map(|entry| entry.pattern.forward()).collect();
    // If two names share a port, the name that has a secret wins.
    forwards.sort_by_key(|(at, to)| (*at, !secrets.iter().any(|secret| secret.covers(to))));
    forwards.dedup_by_key(|(at, _)| *at);
    forwards
}

/// The value of `no_proxy`. It leaves out a name of the host's loopback that has no forwarded port, since
/// only the proxy can reach that. In `no_proxy`, `localhost` also stands for the names below it.
fn direct_names(entries: &[Entry]) -> String {
    let unforwarded = entries.iter().filter(|entry| entry.pattern.forward().is_none());
    let proxied: Vec<_> = unforwarded
        .filter_map(|entry| entry.pattern.exact())
        .map(|host| if host.is_below_localhost() { "localhost".into() } else { host.bare() })
        .collect();
    let direct = OWN_NAMES.into_iter().filter(|name| !proxied.iter().any(|other| other == name));
    direct.collect::<Vec<_>>().join(",")
}
