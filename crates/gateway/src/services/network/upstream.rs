//! Connects to a target: to an address that has been checked, or by way of the host's own proxy.

use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::LazyLock;
use std::time::Duration;

use futures_util::future::select_ok;
use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

use super::permit::{Permit, Problem};
use super::{Network, tls};
use crate::model::network::address::AddressClass;
use crate::model::network::target::{Host, Target};

const CONNECT_LIMIT: Duration = Duration::from_secs(30);
/// How long an attempt to connect runs before the next address is tried in parallel.
const STAGGER: Duration = Duration::from_millis(250);
const MAX_PROXY_REPLY: usize = 16 << 10;

static HOSTS_PROXY: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);

pub(super) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

/// What will be spoken on a link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wire {
    Opaque,
    Http,
    Https,
    /// HTTP/2 without TLS, which the server is known to speak.
    Http2,
    /// HTTP/2 over TLS if the server agrees to it, and otherwise the same as `Https`.
    Https2,
}

impl Wire {
    pub(super) fn is_secure(self) -> bool {
        matches!(self, Self::Https | Self::Https2)
    }

    pub(super) fn is_http2(self) -> bool {
        matches!(self, Self::Http2 | Self::Https2)
    }
}

pub(super) struct Link {
    pub(super) socket: Box<dyn Socket>,
    pub(super) route: Route,
    pub(super) is_http2: bool,
}

impl Link {
    pub(super) fn new(socket: Box<dyn Socket>, route: Route) -> Self {
        Self { socket, route, is_http2: false }
    }
}

#[derive(Clone)]
pub(super) enum Route {
    Direct(SocketAddr, AddressClass),
    /// The host's proxy has made a tunnel.
    Tunnelled,
    /// Requests go to the host's proxy, with this authorization.
    Proxied(Option<HeaderValue>),
    /// A server in the runtime itself.
    Inside,
}

impl Network {
    pub(super) async fn connect(
        &self,
        permit: &Permit,
        target: &Target,
        wire: Wire,
    ) -> Result<Link, Problem> {
        let unreachable = |cause: io::Error| Problem::unreachable(target, cause);
        let connect = async {
            let scheme = if wire == Wire::Http { "http" } else { "https" };
            let url = format!("{scheme}://{target}").parse().ok();
            let proxy = url.and_then(|url| HOSTS_PROXY.intercept(&url));
            let proxy = proxy.filter(|_| target.host.loopback().is_none());
            // Behind a proxy, this machine may be unable to resolve outside names, which is then no
            // error.
            let found = resolve(target)
                .await
                .or_else(|cause| proxy.as_ref().map(|_| Vec::new()).ok_or(cause));
            let addresses = self.check(target, found.map_err(unreachable)?, permit.reach)?;
            let link = match proxy {
                Some(proxy) => by_proxy(&proxy, target, wire).await.map_err(|cause| {
                    Problem::unreachable(target, format_args!("the host's proxy: {cause}"))
                })?,
                None => directly(addresses).await.map_err(unreachable)?,
            };
            match wire.is_secure() {
                true => secure(link, &target.host, wire.is_http2()).await.map_err(unreachable),
                false => Ok(Link { is_http2: wire.is_http2(), ..link }),
            }
        };
        let slow =
            |_| Err(Problem::unreachable(target, format_args!("no answer in {CONNECT_LIMIT:?}")));
        timeout(CONNECT_LIMIT, connect).await.unwrap_or_else(slow)
    }

    /// Every address must pass, since the host's proxy could pick any of them.
    fn check(
        &self,
        target: &Target,
        addresses: Vec<SocketAddr>,
        reach: AddressClass,
    ) -> Result<Vec<SocketAddr>, Problem> {
        for address in &addresses {
            let class = AddressClass::of(address.ip());
            if class == AddressClass::Local && Some(target.port) == self.own_port {
                return Err(Problem::blocked(target, "that is toolgate itself"));
            }
            if class > reach {
                let is_by_address = class == AddressClass::LinkLocal;
                let flag = if is_by_address { address.to_string() } else { target.to_string() };
                let why = format_args!(
                    "its address is {class}, which needs an exact entry. The user can allow it \
                     with --allow-net {flag}"
                );
                return Err(Problem::blocked(target, why));
            }
        }
        Ok(addresses)
    }
}

async fn resolve(Target { host, port }: &Target) -> io::Result<Vec<SocketAddr>> {
    Ok(match (host, host.loopback()) {
        (Host::Address(address), _) => vec![(*address, *port).into()],
        (_, Some(address)) => vec![(address, *port).into(), (Ipv6Addr::LOCALHOST, *port).into()],
        (Host::Name(name), _) => lookup_host((&**name, *port)).await?.collect(),
    })
}

async fn directly(addresses: Vec<SocketAddr>) -> io::Result<Link> {
    if addresses.is_empty() {
        return Err(io::Error::other("its name has no address"));
    }
    let attempt = |(turn, address): (u32, SocketAddr)| {
        Box::pin(async move {
            if turn > 0 {
                sleep(STAGGER * turn).await;
            }
            TcpStream::connect(address).await.map(|socket| (socket, address))
        })
    };
    let ((socket, address), _) = select_ok((0..8).zip(addresses).map(attempt)).await?;
    socket.set_nodelay(true)?;
    Ok(Link::new(Box::new(socket), Route::Direct(address, AddressClass::of(address.ip()))))
}

async fn by_proxy(proxy: &Intercept, target: &Target, wire: Wire) -> io::Result<Link> {
    let default_port = match proxy.uri().scheme_str() {
        Some("http") => 80,
        Some("https") => 443,
        _ => return Err(io::Error::other("only an http: or https: proxy can be used")),
    };
    let place =
        proxy.uri().authority().and_then(|at| Target::parse(at.as_str(), Some(default_port)));
    let place = place.ok_or_else(|| io::Error::other("its address is invalid"))?;
    let mut link = directly(resolve(&place).await?).await?;
    if default_port == 443 {
        link = secure(link, &place.host, false).await?;
    }
    let mut socket = link.socket;
    if wire == Wire::Http {
        return Ok(Link::new(socket, Route::Proxied(proxy.basic_auth().cloned())));
    }

    let login = proxy.basic_auth().and_then(|login| login.to_str().ok());
    let login = login.map(|login| format!("Proxy-Authorization: {login}\r\n")).unwrap_or_default();
    let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n");
    socket.write_all(request.as_bytes()).await?;
    socket.flush().await?;
    // Read byte by byte, since the bytes after the head belong to the tunnel.
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_PROXY_REPLY {
        head.push(socket.read_u8().await?);
    }
    match String::from_utf8_lossy(&head).split_whitespace().nth(1).unwrap_or_default() {
        "200" => Ok(Link::new(socket, Route::Tunnelled)),
        status => Err(io::Error::other(format!("it answered {status:.3}"))),
    }
}

async fn secure(link: Link, host: &Host, offers_http2: bool) -> io::Result<Link> {
    let hint = "the host's trusted certificates are those of SSL_CERT_FILE, or the system's";
    let connector = tls::connector(offers_http2)
        .ok_or_else(|| io::Error::other(format!("none is trusted; {hint}")))?;
    let name = host.bare().try_into().map_err(io::Error::other)?;
    let secured = connector.connect(name, link.socket).await;
    let secured = secured.map_err(|cause| io::Error::other(format!("TLS: {cause}; {hint}")))?;
    let is_http2 = secured.get_ref().1.alpn_protocol() == Some(tls::HTTP2);
    Ok(Link { socket: Box::new(secured), route: link.route, is_http2 })
}

impl std::fmt::Display for Route {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Direct(address, _) => write!(out, "at {address}"),
            Self::Tunnelled | Self::Proxied(_) => write!(out, "by the host's proxy"),
            Self::Inside => write!(out, "inside"),
        }
    }
}
