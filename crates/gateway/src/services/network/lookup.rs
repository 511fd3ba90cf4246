//! Says whether a name should resolve inside. It goes by the allow list and the operator, and never asks DNS.

use toolgate_protocol::network::Resolution;

use super::permit::{Client, TOOL};

use crate::model::network::target::{Host, Target};
use crate::plan::names;

/// The ports that are prepared for where no port is known: ssh, HTTP and HTTPS.
const USUAL_PORTS: [u16; 3] = [22, 80, 443];

impl Client {
    /// A name that resolves is judged, and logged, when the program connects to it.
    pub(super) async fn look_up(&self, name: &str, is_own: bool) -> Resolution {
        let Some(host) = Host::parse(name) else { return Resolution::Refused };
        let plan = self.network.plan.now();
        let patterns = plan.entries.iter().map(|entry| &entry.pattern);
        let is_loopback = || {
            is_own
                || host.loopback().is_some()
                || names::loopback_names().iter().any(|(_, own)| own == name)
        };
        if patterns.clone().all(|pattern| pattern.exact() != Some(&host)) && is_loopback() {
            return Resolution::Loopback;
        }
        let listed =
            patterns.filter(|pattern| pattern.covers_host(&host)).map(|pattern| pattern.port);
        let mut ports = Vec::from_iter(listed.chain(self.approved_ports(&host).map(Some)));
        if ports.is_empty() && self.can_ask() && !self.is_harmless(&host) {
            ports.push(None);
        }
        if ports.is_empty() || plan.rules_out(|own| own.covers_host(&host)) {
            self.refuse_name(&host).await;
            return Resolution::Refused;
        }
        Resolution::Allowed {
            ports: ports
                .into_iter()
                .flat_map(|port| port.map_or(USUAL_PORTS.into(), |port| vec![port]))
                .collect(),
        }
    }

    /// The ports of `host` that the operator has allowed "always".
    fn approved_ports(&self, host: &Host) -> impl Iterator<Item = u16> {
        let call = &self.command.call;
        let standing = call.admission().approvals.standing().into_iter();
        let own = standing.filter(|scope| scope.agent == call.record().agent);
        let targets =
            own.filter_map(|scope| Target::parse(scope.family.strip_prefix(TOOL)?.trim(), None));
        targets.filter(move |target| target.host == *host).map(|target| target.port)
    }
}
