//! The gateway's own HTTP requests: to MCP servers, to models, and for browsers.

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

/// For an address that the user gave. It follows no redirect, which could carry a key elsewhere.
pub fn client_for(url: &Url) -> reqwest::Result<Client> {
    let is_loopback =
        url.host_str() == Some("localhost") || literal(url).is_some_and(|ip| ip.is_loopback());
    let builder = builder().redirect(Policy::none());
    if is_loopback { builder.no_proxy() } else { builder }.build()
}

/// For addresses that anyone may give. Each is checked after its name is resolved, on redirects too.
#[derive(Clone)]
pub struct FilteredClient {
    client: Client,
    filter: AddressFilter,
}

/// The nearest that an address may be.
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
            // The client's headers may hold a key for the first.
            Ok(()) if attempt.url().origin() != attempt.previous()[0].origin() => {
                attempt.error("it redirects to another origin")
            }
            Ok(()) => attempt.follow(),
        });
        // A proxy would resolve the name out of our sight.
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

/// An error and all behind it, since the outermost seldom says why.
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
