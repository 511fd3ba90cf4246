//! Keeps web pages out. Loopback is no authentication: any page can aim a request at it, and with
//! a DNS name of its own that points there, can read the answer too.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use toolgate_gateway::StartError;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use crate::Options;
use crate::error::ApiError;
use crate::mcp::SESSION_ID;
use crate::tools::CALL_ID;

pub(crate) struct Origins {
    any: bool,
    own: bool,
    /// As `scheme://host[:port]`, in lower case.
    listed: Vec<String>,
    /// Besides loopback's: the one that we were told to bind, and those of the listed origins.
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
                    // Browsers leave a scheme's own port out.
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

    /// Only what [`check`] has let through gets here, so every origin can be confirmed.
    pub(crate) fn cors(&self) -> CorsLayer {
        CorsLayer::new()
            .allow_origin(if self.any { AllowOrigin::any() } else { AllowOrigin::mirror_request() })
            .allow_methods([Method::GET, Method::POST, Method::PUT, Method::DELETE])
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers([CALL_ID, SESSION_ID].map(HeaderName::from_static))
    }

    fn judge(&self, headers: &HeaderMap) -> Result<(), String> {
        if self.any {
            return Ok(());
        }
        let host = value(headers, header::HOST);
        if let Some(host) = host.as_ref().filter(|host| !self.allows_host(host)) {
            return Err(format!(
                "foreign Host {host:?}; to allow it, add its origin to --cors-origins"
            ));
        }
        match value(headers, header::ORIGIN) {
            Some(origin) if !self.allows_origin(&origin, host.as_deref()) => {
                Err(format!("foreign Origin {origin:?}; to allow it, add it to --cors-origins"))
            }
            _ => Ok(()),
        }
    }

    /// On any other address, the machine has names that we cannot know.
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

pub(crate) async fn check(
    State(origins): State<Arc<Origins>>,
    request: Request,
    next: Next,
) -> Response {
    match origins.judge(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(why) => ApiError::new(StatusCode::FORBIDDEN, why).into_response(),
    }
}

/// For `/api`, which --cors-origins does not open to other pages.
pub(crate) async fn need_own(
    State(origins): State<Arc<Origins>>,
    request: Request,
    next: Next,
) -> Response {
    let host = value(request.headers(), header::HOST);
    match value(request.headers(), header::ORIGIN) {
        Some(origin) if !origins.is_own(&origin, host.as_deref()) => {
            let why = format!("foreign Origin {origin:?}; /api answers only toolgate's own pages");
            ApiError::new(StatusCode::FORBIDDEN, why).into_response()
        }
        _ => next.run(request).await,
    }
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
