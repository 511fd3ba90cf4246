//! Builds the HTTP clients for the gateway's own requests: to MCP servers, to models, and on behalf of
//! browsers.

use std::error::Error;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use reqwest::dns::{Name, Resolve, Resolving};
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, Url};

use super::network::client_config;
use crate::model::network::address::AddressClass;
pub use crate::model::network::parse_url;

const CONNECT_LIMIT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 5;

/// A client for a URL that the user gave. It follows no redirect, which could carry a key elsewhere.
pub fn client_for(url: &Url) -> reqwest::Result<Client> {
    let is_loopback =
        url.host_str() == Some("localhost") || literal(url).is_some_and(|ip| ip.is_loopback());
    let builder = builder().redirect(Policy::none());
    if is_loopback { builder.no_proxy() } else { builder }.build()
}

/// A client for untrusted URLs. Each address is checked after its name is resolved, on redirects too.
#[derive(Clone)]
pub struct FilteredClient {
    client: Client,
    filter: AddressFilter,
}

/// The most private class of address that is allowed.
#[derive(Clone, Copy)]
struct AddressFilter(AddressClass);

#[derive(Debug, thiserror::Error)]
#[error("{0} is a {1} address")]
pub struct ForbiddenAddress(IpAddr, &'static str);

impl FilteredClient {
    /// Link-local addresses, where clouds hand out credentials, are never reached.
    pub fn new(allows_private: bool) -> reqwest::Result<Self> {
        let filter =
            AddressFilter(if allows_private { AddressClass::Local } else { AddressClass::Public });
        let redirects = Policy::custom(move |attempt| match filter.check(literal(attempt.url())) {
            Err(refusal) => attempt.error(refusal),
            Ok(()) if attempt.previous().len() > MAX_REDIRECTS => {
                attempt.error("too many redirects")
            }
            // The request's headers may hold a key that is meant for the first origin only.
            Ok(()) if attempt.url().origin() != attempt.previous()[0].origin() => {
                attempt.error("it redirects to another origin")
            }
            Ok(()) => attempt.follow(),
        });
        // No proxy is used, since it would resolve the name without this check.
        let client = builder()
            .no_proxy()
            .referer(false)
            .dns_resolver(Arc::new(filter))
            .redirect(redirects)
            .build()?;
        Ok(Self { client, filter })
    }

    pub fn client_for(&self, url: &Url) -> Result<&Client, ForbiddenAddress> {
        self.filter.check(literal(url)).map(|()| &self.client)
    }
}

impl AddressFilter {
    fn check(self, addresses: impl IntoIterator<Item = IpAddr>) -> Result<(), ForbiddenAddress> {
        addresses.into_iter().try_for_each(|address| match AddressClass::of(address) {
            class if class <= self.0 => Ok(()),
            AddressClass::LinkLocal => Err(ForbiddenAddress(address, "link-local")),
            _ => Err(ForbiddenAddress(address, "private")),
        })
    }
}

impl Resolve for AddressFilter {
    fn resolve(&self, name: Name) -> Resolving {
        let filter = *self;
        Box::pin(async move {
            let found: Vec<SocketAddr> =
                tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            filter.check(found.iter().map(SocketAddr::ip))?;
            Ok(Box::new(found.into_iter()) as Box<_>)
        })
    }
}

/// An error and all its sources, since the outermost error seldom gives the reason.
pub fn chain<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

pub fn causes(error: &(dyn Error + 'static)) -> String {
    let add = |all: String, next: String| {
        if all.contains(&next) { all } else { format!("{all}: {next}") }
    };
    chain(error).map(ToString::to_string).reduce(add).unwrap_or_default()
}

fn builder() -> ClientBuilder {
    let builder = Client::builder()
        .connect_timeout(CONNECT_LIMIT)
        .user_agent(concat!("toolgate/", env!("CARGO_PKG_VERSION")));
    builder.tls_backend_preconfigured(client_config())
}

fn literal(url: &Url) -> Option<IpAddr> {
    url.host_str()?.trim_matches(['[', ']']).parse().ok()
}
