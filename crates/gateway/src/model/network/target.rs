//! Parses a [`Host`] and a [`Target`] into the canonical form that the allow list is matched against.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr};

const MAX_NAME_SIZE: usize = 253;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Host {
    /// In lower case, with no dot at the end.
    Name(String),
    Address(IpAddr),
}

/// Where a connection is meant to go.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Target {
    pub(crate) host: Host,
    pub(crate) port: u16,
}

impl Host {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        if let Some(inside) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            return Some(Self::Address(IpAddr::V6(inside.parse().ok()?).to_canonical()));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            !label.is_empty()
                && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        // The resolver would read `2130706433` and `0x7f.1` as addresses.
        let last = name.rsplit('.').next()?;
        let is_number = last.starts_with("0x") || last.bytes().all(|byte| byte.is_ascii_digit());
        match name.parse::<Ipv4Addr>() {
            Ok(address) => Some(Self::Address(address.into())),
            _ if is_number || name.len() > MAX_NAME_SIZE || !name.split('.').all(is_label) => None,
            _ => Some(Self::Name(name)),
        }
    }

    /// The loopback address that this host names, if it names one.
    pub(crate) fn loopback(&self) -> Option<IpAddr> {
        match self {
            Self::Address(address) => address.is_loopback().then_some(*address),
            Self::Name(name) => (name == "localhost" || self.is_below_localhost())
                .then_some(Ipv4Addr::LOCALHOST.into()),
        }
    }

    pub(crate) fn is_below_localhost(&self) -> bool {
        matches!(self, Self::Name(name) if name.ends_with(".localhost"))
    }

    /// The host as text, with no brackets around an IPv6 address.
    pub(crate) fn bare(&self) -> String {
        match self {
            Self::Name(name) => name.clone(),
            Self::Address(address) => address.to_string(),
        }
    }
}

impl Target {
    pub(crate) fn parse(authority: &str, default_port: Option<u16>) -> Option<Self> {
        let (host, port) = split_port(authority)?;
        Some(Self { host: Host::parse(host)?, port: port.or(default_port)? })
    }
}

pub(crate) fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((_, port)) if port.starts_with('+') => None,
        Some((host, port)) => Some((host, Some(port.parse().ok().filter(|&port| port > 0)?))),
        None => Some((text, None)),
    }
}

impl Display for Host {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Address(IpAddr::V6(address)) => write!(out, "[{address}]"),
            other => write!(out, "{}", other.bare()),
        }
    }
}

impl Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}
