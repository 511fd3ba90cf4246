//! Leads a runtime's resolver to the worker, which answers DNS.

use std::fs;
use std::net::IpAddr;

use toolgate_protocol::network::NAME_SERVER;

use super::builder::PlanBuilder;

pub(crate) const RESOLVER_FILE: &str = "/etc/resolv.conf";
const HOSTS_FILE: &str = "/etc/hosts";

/// Covers the host's files. If one is missing or leads out of the sandbox, the resolver's defaults are right.
///
/// Any name but `localhost` must go to the worker, because the allow list judges a connection by its name.
pub(super) fn add_to_sandbox(builder: &mut PlanBuilder) {
    let is_standard =
        |name: &str| name.split('.').next() == Some("localhost") || name.starts_with("ip6-");
    let names = loopback_names().into_iter().filter(|(_, name)| is_standard(name));
    let hosts = names.map(|(address, name)| format!("{address} {name}\n")).collect();
    for (path, text) in [(RESOLVER_FILE, resolver_settings()), (HOSTS_FILE, hosts)] {
        if let Some(file) = fs::canonicalize(path).ok().filter(|file| builder.shows(file)) {
            builder.add_text(file, text);
        }
    }
}

/// The engine writes the container's own `/etc/hosts`.
pub(super) fn add_to_container(builder: &mut PlanBuilder) {
    builder.add_text(RESOLVER_FILE, resolver_settings());
}

/// The names that the host's own `/etc/hosts` gives to the loopback, each with its address.
pub(crate) fn loopback_names() -> Vec<(IpAddr, String)> {
    let (hosts, mut names) = (fs::read(HOSTS_FILE).unwrap_or_default(), Vec::new());
    for line in String::from_utf8_lossy(&hosts).lines() {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        if let Some(address) =
            words.next().and_then(|word| word.parse().ok()).filter(IpAddr::is_loopback)
        {
            names.extend(words.map(|name| (address, name.to_ascii_lowercase())));
        }
    }
    names
}

/// Without the `search` line, a resolver would also try each name in the machine's own domain.
fn resolver_settings() -> String {
    format!("nameserver {}\nsearch .\n", NAME_SERVER.ip())
}
