//! Speaks HTTP to a target. A [`Session`] is one connection there, and a [`Pool`] keeps a client's sessions
//! between its requests.

use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Request, Response, StatusCode, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;

use super::permit::Problem;
use super::upstream::{Link, Route, Wire};
use crate::model::network::target::Target;

const HOP_BY_HOP: [&str; 10] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// How many bytes an HTTP/2 peer may send ahead on one connection.
pub(super) const WINDOW_SIZE: u32 = 1 << 20;

/// Where requests go.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Destination {
    pub(super) target: Target,
    pub(super) wire: Wire,
}

pub(super) struct Session {
    pub(super) to: Destination,
    pub(super) route: Route,
    sender: Sender,
}

enum Sender {
    Http1(http1::SendRequest<Incoming>),
    Http2(http2::SendRequest<Incoming>),
}

#[derive(Default)]
pub(super) struct Pool(Mutex<Vec<Session>>);

impl Pool {
    /// A session that can send a request to `to` now.
    pub(super) async fn take(&self, to: &Destination) -> Option<Session> {
        let mut session = {
            let mut all = self.0.lock();
            all.retain(|session| session.to == *to && !session.is_closed());
            // An HTTP/2 client may still be reading an earlier reply, so waiting for that could last for ever.
            let index = all.iter().position(|session| !to.wire.is_http2() || session.is_ready())?;
            match all[index].share() {
                Some(shared) => return Some(shared),
                None => all.swap_remove(index),
            }
        };
        let Sender::Http1(sender) = &mut session.sender else { return Some(session) };
        sender.ready().await.ok().map(|()| session)
    }

    /// Call this once the head of the reply has come.
    pub(super) fn put(&self, session: Session) {
        let mut all = self.0.lock();
        if all.is_empty() || matches!(session.sender, Sender::Http1(_)) {
            all.push(session);
        }
    }
}

impl Session {
    /// The connection's task ends when the session and the last reply's body have been dropped.
    pub(super) async fn over(
        Link { socket, route, is_http2 }: Link,
        to: &Destination,
    ) -> Result<Self, Problem> {
        let (socket, failed) =
            (TokioIo::new(socket), |cause| Problem::unreachable(&to.target, cause));
        let sender = if is_http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder
                .initial_connection_window_size(WINDOW_SIZE)
                .initial_stream_window_size(WINDOW_SIZE / 4);
            let (sender, connection) = builder.handshake(socket).await.map_err(failed)?;
            tokio::spawn(connection);
            Sender::Http2(sender)
        } else {
            let mut builder = http1::Builder::new();
            builder.preserve_header_case(true).title_case_headers(to.wire.is_http2());
            let (sender, connection) = builder.handshake(socket).await.map_err(failed)?;
            tokio::spawn(connection.with_upgrades());
            Sender::Http1(sender)
        };
        Ok(Self { to: to.clone(), route, sender })
    }

    pub(super) async fn send(
        &mut self,
        mut request: Request<Incoming>,
    ) -> Result<Response<Incoming>, Problem> {
        let (is_websocket, version) = (is_websocket(request.headers()), request.version());
        self.address(&mut request)?;
        let sent = match &mut self.sender {
            Sender::Http1(sender) => sender.send_request(request).await,
            Sender::Http2(sender) => sender.send_request(request).await,
        };
        let failed = |why: &dyn std::fmt::Display| Problem::unreachable(&self.to.target, why);
        let mut reply = sent.map_err(|cause| failed(&cause))?;
        let mut codings = reply.headers().get_all(header::TRANSFER_ENCODING).iter();
        if codings.any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked")) {
            return Err(failed(&"its reply has an unknown Transfer-Encoding"));
        }
        let is_upgraded = reply.status() == StatusCode::SWITCHING_PROTOCOLS;
        if is_upgraded && !(is_websocket && self::is_websocket(reply.headers())) {
            return Err(failed(&"it switched to another protocol unasked"));
        }
        drop_hop_by_hop(reply.headers_mut(), is_upgraded);
        *reply.version_mut() = version.max(Version::HTTP_11);
        Ok(reply)
    }

    /// Rewrites the request for this hop. The client's own name for the host is replaced, since another name could
    /// lead to another tenant of the same server.
    fn address(&self, request: &mut Request<Incoming>) -> Result<(), Problem> {
        let Destination { target, wire } = &self.to;
        let (scheme, usual_port) = if wire.is_secure() { ("https", 443) } else { ("http", 80) };
        let host =
            if target.port == usual_port { target.host.to_string() } else { target.to_string() };
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let path = if path.starts_with('?') { format!("/{path}") } else { path.to_owned() };
        let (is_trace, headers) =
            (request.method().as_str().eq_ignore_ascii_case("TRACE"), request.headers_mut());
        let wants_trailers = headers.get(header::TE).is_some_and(|codings| codings == "trailers");
        drop_hop_by_hop(headers, is_websocket(headers));

        let (is_whole_url, version) = match (&self.sender, &self.route) {
            (Sender::Http2(_), _) => (true, Version::HTTP_2),
            (_, Route::Proxied(Some(_))) if is_trace => {
                return Err(Problem::blocked(
                    target,
                    "TRACE would echo the login of the host's proxy",
                ));
            }
            (_, Route::Proxied(login)) => {
                headers.extend(login.clone().map(|login| (header::PROXY_AUTHORIZATION, login)));
                (true, Version::HTTP_11)
            }
            _ => (false, Version::HTTP_11),
        };
        if version == Version::HTTP_2 {
            headers.remove(header::HOST);
            headers
                .extend(wants_trailers.then(|| (header::TE, HeaderValue::from_static("trailers"))));
        } else {
            headers.insert(header::HOST, host.parse().map_err(Problem::malformed)?);
            join_cookies(headers);
        }
        let place = if is_whole_url { format!("{scheme}://{host}{path}") } else { path };
        (*request.uri_mut(), *request.version_mut()) =
            (place.parse().map_err(Problem::malformed)?, version);
        Ok(())
    }

    /// An HTTP/2 connection carries many requests at once.
    fn share(&self) -> Option<Self> {
        let Sender::Http2(sender) = &self.sender else { return None };
        Some(Self {
            to: self.to.clone(),
            route: self.route.clone(),
            sender: Sender::Http2(sender.clone()),
        })
    }

    fn is_ready(&self) -> bool {
        !matches!(&self.sender, Sender::Http1(sender) if !sender.is_ready())
    }

    fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_closed(),
            Sender::Http2(sender) => sender.is_closed(),
        }
    }
}

pub(super) fn is_websocket(headers: &HeaderMap) -> bool {
    headers.get(header::UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// An upgrade to anything but a WebSocket is dropped too, since what follows could not be inspected.
fn drop_hop_by_hop(headers: &mut HeaderMap, keeps_websocket: bool) {
    HOP_BY_HOP.iter().for_each(|name| drop(headers.remove(*name)));
    if keeps_websocket {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
}

/// HTTP/2 may send each cookie in a header of its own, and HTTP/1 may not.
fn join_cookies(headers: &mut HeaderMap) {
    let cookies = Vec::from_iter(headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes));
    if let ([_, _, ..], Ok(joined)) =
        (&cookies[..], HeaderValue::from_bytes(&cookies.join(&b"; "[..])))
    {
        headers.insert(header::COOKIE, joined);
    }
}
