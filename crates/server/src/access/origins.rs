//! Keeps foreign web pages out, by checking the `Host` and `Origin` headers against [`Origins`].
//!
//! Listening on loopback is not authentication. Any page can send a request to loopback, and a page
//! whose own DNS name points to loopback can also read the response.

use std::net::{IpAddr, SocketAddr};

use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, Uri, header};
use toolgate_gateway::StartError;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use crate::http::ApiError;
use crate::http::headers::{CALL_ID, MCP_SESSION_ID};
use crate::options::Options;

pub(crate) struct Origins {
    any: bool,
    own: bool,
    /// As `scheme://host[:port]`, in lower case.
    listed: Vec<String>,
    /// The names allowed in `Host` besides loopback's: `--host`, and the hosts of the listed origins.
    host_names: Vec<String>,
    address: SocketAddr,
}

impl Origins {
    pub(crate) fn new(
        options: &Options,
        is_guarded: bool,
        address: SocketAddr,
    ) -> Result<Self, StartError> {
        let is_default = options.cors_origins.is_empty();
        let mut origins = Self {
            any: is_default && !is_guarded,
            own: is_default,
            listed: Vec::new(),
            host_names: vec![options.host.to_lowercase()],
            address,
        };
        for entry in &options.cors_origins {
            match entry.trim().trim_end_matches('/').to_lowercase().as_str() {
                "*" => origins.any = true,
                "localhost" => origins.own = true,
                origin => {
                    let authority = authority_of(origin).ok_or_else(|| {
                        StartError::new(format!("invalid origin {entry:?} in --cors-origins"))
                            .hint("write *, localhost, or origins like https://app.example.com")
                    })?;
                    origins.host_names.push(authority.host().to_owned());
                    // Browsers leave a scheme's default port out.
                    let port = if origin.starts_with("https:") { ":443" } else { ":80" };
                    origins.listed.push(origin.strip_suffix(port).unwrap_or(origin).to_owned());
                }
            }
        }
        Ok(origins)
    }

    pub(crate) fn allows_any(&self) -> bool {
        self.any
    }

    /// The layer runs after [`Self::check`], so it can confirm every origin that reaches it.
    pub(crate) fn cors(&self) -> CorsLayer {
        CorsLayer::new()
            .allow_origin(if self.any { AllowOrigin::any() } else { AllowOrigin::mirror_request() })
            .allow_methods([Method::GET, Method::POST, Method::PUT, Method::DELETE])
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers([CALL_ID, MCP_SESSION_ID].map(HeaderName::from_static))
    }

    pub(crate) fn check(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        if self.any {
            return Ok(());
        }
        let host = value(headers, header::HOST);
        if let Some(host) = host.as_ref().filter(|host| !self.allows_host(host)) {
            return Err(forbidden(format!(
                "foreign Host {host:?}; to allow it, add its origin to --cors-origins"
            )));
        }
        match value(headers, header::ORIGIN) {
            Some(origin) if !self.allows_origin(&origin, host.as_deref()) => Err(forbidden(
                format!("foreign Origin {origin:?}; to allow it, add it to --cors-origins"),
            )),
            _ => Ok(()),
        }
    }

    /// The check for `/api`, which --cors-origins does not open to other pages.
    pub(super) fn require_own(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let host = value(headers, header::HOST);
        match value(headers, header::ORIGIN) {
            Some(origin) if !self.is_own(&origin, host.as_deref()) => Err(forbidden(format!(
                "foreign Origin {origin:?}; /api answers only toolgate's own pages"
            ))),
            _ => Ok(()),
        }
    }

    /// `Host` is checked only on loopback. On another address the machine has names that are not known here.
    fn allows_host(&self, host: &str) -> bool {
        let is_ours =
            |name: &str| is_loopback(name) || self.host_names.iter().any(|own| own == name);
        !self.address.ip().is_loopback()
            || host.parse().is_ok_and(|host: Authority| is_ours(host.host()))
    }

    fn allows_origin(&self, origin: &str, host: Option<&str>) -> bool {
        self.listed.iter().any(|listed| listed == origin) || (self.own && self.is_own(origin, host))
    }

    fn is_own(&self, origin: &str, host: Option<&str>) -> bool {
        let is_own = |authority: Authority| {
            let is_our_port = authority.port_u16().unwrap_or(80) == self.address.port();
            let name = authority.host();
            let is_our_name = name == "localhost" || ip_of(name) == Some(self.address.ip());
            Some(authority.as_str()) == host || (is_our_port && is_our_name)
        };
        authority_of(origin).is_some_and(is_own)
    }
}

fn forbidden(why: String) -> ApiError {
    ApiError::new(StatusCode::FORBIDDEN, why)
}

fn value(headers: &HeaderMap, name: HeaderName) -> Option<String> {
    headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase())
}

/// `None` unless `origin` is a scheme and an authority, and no more.
fn authority_of(origin: &str) -> Option<Authority> {
    let uri: Uri = origin.parse().ok()?;
    let authority = uri.authority()?.clone();
    let is_bare = origin == format!("{}://{authority}", uri.scheme()?) && !origin.contains('*');
    is_bare.then_some(authority)
}

fn is_loopback(name: &str) -> bool {
    name == "localhost" || ip_of(name).is_some_and(|ip| ip.is_loopback())
}

fn ip_of(name: &str) -> Option<IpAddr> {
    name.trim_matches(['[', ']']).parse().ok()
}
