//! Passes HTTP requests on, one by one, each judged and recorded.

use std::convert::Infallible;
use std::io;

use futures_util::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body, Bytes, Frame, Incoming};
use hyper::client::conn::http1 as client;
use hyper::client::conn::http1::SendRequest;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::server::conn::http1 as server;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, Uri, Version};
use hyper_util::rt::TokioIo;
use tokio::sync::Mutex;

use super::permit::{Client, Problem};
use super::upstream::{Link, Route, Socket, Wire};
use crate::base::scrubber::Scrubber;
use crate::model::network::address::AddressClass;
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

type Reply = Response<UnsyncBoxBody<Bytes, hyper::Error>>;

/// Where requests go.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Destination {
    pub(super) target: Target,
    pub(super) wire: Wire,
}

struct Upstream {
    to: Destination,
    route: Route,
    sender: SendRequest<Incoming>,
}

/// With `fixed`, every request goes to that destination, whatever its URL says. Otherwise each request
/// names its own target.
pub(super) async fn serve(
    client: Client,
    socket: impl Socket,
    fixed: Option<Destination>,
) -> io::Result<()> {
    let kept = Mutex::new(None);
    let answer = |request| async {
        let reply = client.relay(request, fixed.clone(), &mut *kept.lock().await).await;
        Ok::<_, Infallible>(reply.unwrap_or_else(|problem| {
            client.report(&problem);
            let body = Full::from(body_text(&problem)).map_err(|never| match never {});
            let reply =
                Response::builder().status(problem.status).header("content-type", "text/plain");
            reply.body(body.boxed_unsync()).expect("its parts are valid")
        }))
    };
    let mut builder = server::Builder::new();
    builder.half_close(true).preserve_header_case(true).auto_date_header(false);
    builder
        .serve_connection(TokioIo::new(socket), service_fn(answer))
        .await
        .map_err(io::Error::other)
}

pub(super) fn body_text(problem: &Problem) -> String {
    format!("toolgate: {}\n", problem.message)
}

impl Client {
    async fn relay(
        &self,
        request: Request<Incoming>,
        fixed: Option<Destination>,
        kept: &mut Option<Upstream>,
    ) -> Result<Reply, Problem> {
        if request.method() == Method::CONNECT {
            return Err(Problem::malformed("CONNECT must be the first request on its connection"));
        }
        let to = fixed.clone().map_or_else(|| destination(request.uri()), Ok)?;
        if let Some(upstream) = kept
            && (upstream.to != to || upstream.sender.ready().await.is_err())
        {
            *kept = None;
        }
        if kept.is_none()
            && (fixed.is_none() && to.wire == Wire::Http)
            && let Some(link) = self.link_inside(&to.target).await
        {
            *kept = Some(Upstream::over(link, &to).await?);
        }
        if let Some(inside @ Upstream { route: Route::Inside, .. }) = kept {
            return Ok(inside.send(request).await?.map(BodyExt::boxed_unsync));
        }

        let (method, path) = (request.method().to_string(), request.uri().path().to_owned());
        let to = &to;
        let exchange = |permit| async move {
            let upstream = match kept {
                Some(upstream) => upstream,
                None => {
                    let link = self.network.connect(&permit, &to.target, to.wire).await?;
                    kept.insert(Upstream::over(link, to).await?)
                }
            };
            self.exchange(request, upstream).await
        };
        self.with_permit(&to.target, Some((&method, &path)), exchange).await
    }

    /// Returns the reply, and a summary of it for the journal.
    async fn exchange(
        &self,
        mut request: Request<Incoming>,
        upstream: &mut Upstream,
    ) -> Result<(Reply, String), Problem> {
        let (credentials, target) = (&self.network.credentials, upstream.to.target.clone());
        let (has_secrets, is_head) =
            (credentials.towards(&target).count() > 0, request.method() == Method::HEAD);
        let headers = request.headers_mut();
        if self.network.plan.inspects(&target) {
            OVERRIDES.iter().for_each(|name| drop(headers.remove(*name)));
        }
        if has_secrets {
            // In a compressed reply, or a slice of one, a secret could not be found.
            headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            ["range", "request-range", "accept-charset"]
                .iter()
                .for_each(|n| drop(headers.remove(*n)));
        }
        let used = credentials.insert(&target, headers);
        let is_private =
            matches!(upstream.route, Route::Direct(_, class) if class > AddressClass::Public);
        if !used.is_empty() && upstream.to.wire == Wire::Http && !is_private {
            return Err(Problem::blocked(&target, "a secret crosses the internet only by https"));
        }

        let mut reply = upstream.send(request).await?;
        let with = used.iter().map(|name| format!(", with {name}")).collect::<String>();
        let summary = format!("{} {}{with}", reply.status(), upstream.route);
        if !has_secrets {
            return Ok((reply.map(BodyExt::boxed_unsync), summary));
        }
        let mut encodings = reply.headers().get_all(header::CONTENT_ENCODING).iter();
        if encodings.any(|encoding| encoding != "identity") && !reply.body().is_end_stream() {
            let why = "it compressed its reply unasked, so that cannot be checked for secrets";
            return Err(Problem::unreachable(&target, why));
        }
        credentials.scrub(reply.headers_mut());
        reply.extensions_mut().remove::<hyper::ext::ReasonPhrase>();
        if !is_head && !reply.body().is_end_stream() {
            reply.headers_mut().remove(header::CONTENT_LENGTH);
        }
        Ok((reply.map(|body| scrubbed(body, credentials.scrubber())), summary))
    }
}

impl Upstream {
    async fn over(Link { socket, route }: Link, to: &Destination) -> Result<Self, Problem> {
        let mut builder = client::Builder::new();
        let handshake = builder.preserve_header_case(true).handshake(TokioIo::new(socket)).await;
        let (sender, connection) =
            handshake.map_err(|cause| Problem::unreachable(&to.target, cause))?;
        // The task ends when the sender and the last reply's body have been dropped.
        tokio::spawn(connection);
        Ok(Self { to: to.clone(), route, sender })
    }

    async fn send(
        &mut self,
        mut request: Request<Incoming>,
    ) -> Result<Response<Incoming>, Problem> {
        let Destination { target, wire } = &self.to;
        let usual_port = if *wire == Wire::Https { 443 } else { 80 };
        let host =
            if target.port == usual_port { target.host.to_string() } else { target.to_string() };
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let mut place = if path.starts_with('?') { format!("/{path}") } else { path.to_owned() };
        drop_hop_by_hop(request.headers_mut());
        if let Route::Proxied(login) = &self.route {
            if login.is_some() && request.method().as_str().eq_ignore_ascii_case("TRACE") {
                return Err(Problem::blocked(
                    target,
                    "TRACE would echo the login of the host's proxy",
                ));
            }
            place = format!("http://{host}{place}");
            request.headers_mut().extend(login.clone().map(|l| (header::PROXY_AUTHORIZATION, l)));
        }
        // The client's `Host` is replaced, since another name could lead to another tenant of the same
        // server.
        request.headers_mut().insert(header::HOST, host.parse().map_err(Problem::malformed)?);
        *request.uri_mut() = place.parse().map_err(Problem::malformed)?;
        *request.version_mut() = Version::HTTP_11;

        let sent = self.sender.send_request(request).await;
        let mut reply = sent.map_err(|cause| Problem::unreachable(target, cause))?;
        let mut codings = reply.headers().get_all(header::TRANSFER_ENCODING).iter();
        if codings.any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked")) {
            return Err(Problem::unreachable(target, "its reply has an unknown Transfer-Encoding"));
        }
        drop_hop_by_hop(reply.headers_mut());
        *reply.version_mut() = Version::HTTP_11;
        Ok(reply)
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

fn drop_hop_by_hop(headers: &mut HeaderMap) {
    HOP_BY_HOP.iter().for_each(|name| drop(headers.remove(*name)));
}

/// Replaces the secrets in a body with their placeholders. Trailers are dropped.
fn scrubbed(body: Incoming, scrubber: Scrubber) -> UnsyncBoxBody<Bytes, hyper::Error> {
    let frames = stream::try_unfold(Some((body, scrubber)), async |state| {
        let Some((mut body, mut scrubber)) = state else { return Ok(None) };
        let frame = body.frame().await.transpose()?;
        let more_may_come = frame.is_some();
        let bytes = frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default();
        let clean = Frame::data(scrubber.pass(&bytes, more_may_come).into());
        Ok(Some((clean, more_may_come.then_some((body, scrubber)))))
    });
    StreamBody::new(frames).boxed_unsync()
}
