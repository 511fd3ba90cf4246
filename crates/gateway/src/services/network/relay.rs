//! Passes HTTP requests on, one by one, each judged and recorded.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, BufReader};

use super::permit::{Client, Problem};
use super::reporting;
use super::scrubbing::{self, ReplyBody};
use super::session::{Destination, Pool, Session, WINDOW_SIZE, is_websocket};
use super::upstream::{Route, Socket, Wire};
use crate::admission::steps::Exchange;
use crate::model::network::address::AddressClass;
use crate::model::network::target::Target;
use crate::model::step::asks_for_turn;

/// With these, a server would act on another method, path or host than the one that was judged.
const OVERRIDES: [&str; 7] = [
    "forwarded",
    "x-forwarded-host",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// With these, a server would compress, cut or recode its reply, and a secret in it could not be found.
const RECODINGS: [&str; 5] = [
    "accept-charset",
    "grpc-accept-encoding",
    "range",
    "request-range",
    "sec-websocket-extensions",
];
/// What an upgrade to a WebSocket is judged as. It starts as a GET, but can then send as much as a POST.
const WEBSOCKET: &str = "WEBSOCKET";
/// How many requests one HTTP/2 connection may have open. Further ones wait.
const MAX_STREAMS: u32 = 32;

type Reply = Response<ReplyBody>;

/// The state of one client's connection.
struct Relay {
    client: Client,
    /// If present, every request goes there, whatever its URL says. Otherwise each request names its own target.
    fixed: Option<Destination>,
    sessions: Pool,
    websocket: Mutex<Option<WebSocket>>,
}

/// The two connections of an upgrade that the server has accepted.
struct WebSocket {
    client: OnUpgrade,
    server: OnUpgrade,
    target: Target,
}

pub(super) async fn serve(
    client: Client,
    socket: impl Socket + 'static,
    fixed: Option<Destination>,
) -> io::Result<()> {
    let (socket, is_http2) =
        (TokioIo::new(socket), fixed.as_ref().is_some_and(|to| to.wire.is_http2()));
    let relay =
        Arc::new(Relay { client, fixed, sessions: Pool::default(), websocket: Mutex::default() });
    let service = service_fn(|request| relay.clone().answer(request));
    let served = if is_http2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .max_concurrent_streams(MAX_STREAMS)
            .initial_connection_window_size(WINDOW_SIZE)
            .auto_date_header(false);
        builder.serve_connection(socket, service).await
    } else {
        let mut builder = http1::Builder::new();
        builder.half_close(true).preserve_header_case(true).auto_date_header(false);
        builder.serve_connection(socket, service).with_upgrades().await
    };
    served.map_err(io::Error::other)?;
    let Some(websocket) = relay.websocket.lock().take() else { return Ok(()) };
    relay.carry(websocket).await
}

pub(super) fn body_text(problem: &Problem) -> String {
    format!("toolgate: {}\n", problem.message)
}

impl Relay {
    async fn answer(self: Arc<Self>, mut request: Request<Incoming>) -> Result<Reply, Infallible> {
        let client = is_websocket(request.headers()).then(|| upgrade::on(&mut request));
        Ok(match self.relay(request).await {
            Ok((mut reply, target)) => {
                if let Some(client) =
                    client.filter(|_| reply.status() == StatusCode::SWITCHING_PROTOCOLS)
                {
                    *self.websocket.lock() =
                        Some(WebSocket { client, server: upgrade::on(&mut reply), target });
                }
                reply
            }
            Err(problem) => {
                self.client.report(&problem);
                let body = Full::from(body_text(&problem)).map_err(|never| match never {});
                let reply =
                    Response::builder().status(problem.status).header("content-type", "text/plain");
                reply.body(body.boxed_unsync()).expect("its parts are valid")
            }
        })
    }

    async fn relay(&self, request: Request<Incoming>) -> Result<(Reply, Target), Problem> {
        if request.method() == Method::CONNECT {
            return Err(Problem::malformed("CONNECT must be the first request on its connection"));
        }
        let to = &self.fixed.clone().map_or_else(|| destination(request.uri()), Ok)?;
        let mut kept = self.sessions.take(to).await;
        if kept.is_none()
            && (self.fixed.is_none() && to.wire == Wire::Http)
            && let Some(link) = self.client.link_inside(&to.target).await
        {
            kept = Some(Session::over(link, to).await?);
        }
        if let Some(mut inside) = kept.take_if(|session| matches!(session.route, Route::Inside)) {
            let reply = inside.send(request).await?.map(scrubbing::unchanged);
            self.sessions.put(inside);
            return Ok((reply, to.target.clone()));
        }

        let method = match is_websocket(request.headers()) && request.method() == Method::GET {
            true => WEBSOCKET.to_owned(),
            false => request.method().to_string(),
        };
        let path = request.uri().path().to_owned();
        let turn = self
            .announce_turn(&to.target, &method, &path, request.body().size_hint().exact())
            .await?;
        let exchange = |permit| async move {
            let mut session = match kept {
                Some(session) => session,
                None => {
                    Session::over(
                        self.client.network.connect(&permit, &to.target, to.wire).await?,
                        to,
                    )
                    .await?
                }
            };
            let exchanged = self.exchange(request, &mut session).await?;
            self.sessions.put(session);
            Ok(exchanged)
        };
        let mut reply =
            self.client.with_permit(&to.target, Some((&method, &path)), exchange).await?;
        if let Some(turn) = turn {
            let kind = reply.headers().get(header::CONTENT_TYPE);
            let is_stream =
                kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
            reply = reply.map(|body| reporting::report(body, is_stream, turn));
        }
        Ok((reply, to.target.clone()))
    }

    /// If a launched client asks its model for a turn, this waits until the next step is open.
    async fn announce_turn(
        &self,
        target: &Target,
        method: &str,
        path: &str,
        size: Option<u64>,
    ) -> Result<Option<Exchange>, Problem> {
        let has_key = || self.client.network.credentials.towards(target).next().is_some();
        match &self.client.command.steps {
            Some(steps) if method == "POST" && asks_for_turn(path) && has_key() => {
                let unrecorded = || {
                    Problem::unreachable(
                        target,
                        "the next step cannot be recorded; see `toolgate log`",
                    )
                };
                steps.announce(size).await.map(Some).ok_or_else(unrecorded)
            }
            _ => Ok(None),
        }
    }

    /// Returns the reply, and a summary of it for the journal.
    async fn exchange(
        &self,
        mut request: Request<Incoming>,
        session: &mut Session,
    ) -> Result<(Reply, String), Problem> {
        let (network, target) = (&self.client.network, session.to.target.clone());
        let credentials = &network.credentials;
        let (has_secrets, is_head) =
            (credentials.towards(&target).count() > 0, request.method() == Method::HEAD);
        if request.method() != Method::GET {
            request.headers_mut().remove(header::UPGRADE);
        }
        let is_download =
            is_head || (request.method() == Method::GET && !is_websocket(request.headers()));
        let download = is_download.then(|| request.uri().path().to_owned());
        let headers = request.headers_mut();
        if network.plan.now().inspects(&target) {
            OVERRIDES.iter().for_each(|name| drop(headers.remove(*name)));
        }
        if has_secrets {
            headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            RECODINGS.iter().for_each(|name| drop(headers.remove(*name)));
        }
        let used = credentials.insert(&target, download.as_deref(), headers);
        let is_private =
            matches!(session.route, Route::Direct(_, class) if class > AddressClass::Public);
        if !used.is_empty() && !session.to.wire.is_secure() && !is_private {
            return Err(Problem::blocked(&target, "a secret crosses the internet only by https"));
        }

        let mut reply = session.send(request).await?;
        let with = used.iter().map(|name| format!(", with {name}")).collect::<String>();
        let summary = format!("{} {}{with}", reply.status(), session.route);
        if !has_secrets {
            return Ok((reply.map(scrubbing::unchanged), summary));
        }
        let mut encodings = reply.headers().get_all(header::CONTENT_ENCODING).iter();
        if encodings.any(|encoding| encoding != "identity") && !reply.body().is_end_stream() {
            let why = "it compressed its reply unasked, so that cannot be checked for secrets";
            return Err(Problem::unreachable(&target, why));
        }
        reply.extensions_mut().remove::<hyper::ext::ReasonPhrase>();
        if !is_head && !reply.body().is_end_stream() {
            reply.headers_mut().remove(header::CONTENT_LENGTH);
        }
        Ok((scrubbing::reply(reply, credentials.scrubber()), summary))
    }

    async fn carry(&self, WebSocket { client, server, target }: WebSocket) -> io::Result<()> {
        let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
        let (mut client, mut server) = (TokioIo::new(client), TokioIo::new(server));
        let credentials = &self.client.network.credentials;
        if credentials.towards(&target).count() == 0 {
            return tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop);
        }
        let ((mut from_client, to_client), (from_server, mut to_server)) =
            (tokio::io::split(client), tokio::io::split(server));
        let outward = async {
            tokio::io::copy(&mut from_client, &mut to_server).await?;
            to_server.shutdown().await?;
            std::future::pending().await
        };
        tokio::select! {
            failed = outward => failed,
            ended = scrubbing::websocket(BufReader::new(from_server), to_client, credentials.scrubber()) => ended,
        }
    }
}

fn destination(url: &Uri) -> Result<Destination, Problem> {
    let (wire, port) = match url.scheme_str() {
        Some("http") => (Wire::Http, 80),
        Some("https") => (Wire::Https, 443),
        _ => {
            return Err(Problem::malformed(
                "a proxy takes a whole http: or https: URL, or CONNECT",
            ));
        }
    };
    let authority = url.authority().and_then(|authority| authority.as_str().rsplit('@').next());
    let target = authority.and_then(|authority| Target::parse(authority, Some(port)));
    Ok(Destination {
        target: target.ok_or_else(|| Problem::malformed("invalid host or port"))?,
        wire,
    })
}
