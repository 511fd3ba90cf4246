//! Logs the user in to an MCP server, by OAuth's authorization code flow.
//!
//! [`Login::begin`] finds the authorization server, registers with it if necessary, and makes the URL for the user's
//! browser. The browser ends up at a port of this machine's loopback, and [`Login::finish`] trades the code that it brings
//! for tokens.

use std::net::Ipv4Addr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationRequest, AuthorizationSession, CredentialStore,
    InMemoryCredentialStore, WWWAuthenticateParams,
};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use url::Url;

use super::oauth;
use crate::base::error::StartError;
use crate::base::state::State;
use crate::model::mcp::{Endpoint, Transport, plain_name};
use crate::model::network::parse_url;
use crate::model::settings::Settings;
use crate::services::web;
use crate::store::mcp_logins::{LoginFile, LoginRecord};

const TIME_LIMIT: Duration = Duration::from_secs(600);
const PROBE_LIMIT: Duration = Duration::from_secs(30);
const MAX_REQUEST_SIZE: u64 = 64 << 10;

pub struct Login {
    /// The page on which the user allows the login.
    pub url: Url,
    endpoint: Endpoint,
    session: AuthorizationSession,
    tokens: InMemoryCredentialStore,
    /// Present if the server gave toolgate a secret when it registered.
    client_secret: Option<String>,
    challenge: Option<String>,
    listener: TcpListener,
    file: LoginFile,
}

impl Login {
    /// `settings` must have the server `name` turned on.
    pub fn begin<'a>(
        settings: &'a Settings,
        name: &'a str,
    ) -> BoxFuture<'a, Result<Self, StartError>> {
        Box::pin(async move {
            let endpoint = endpoint_of(settings, name)?.clone();
            if endpoint.headers.contains_key(AUTHORIZATION) {
                let message = format!(
                    "the entry of {name} has an Authorization header, which would be used instead"
                );
                return Err(StartError::new(message).hint("remove that header"));
            }
            let port = endpoint.oauth.callback_port.unwrap_or(0);
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
            let (address, listener) = listener
                .and_then(|listener| Ok((listener.local_addr()?, listener)))
                .map_err(|cause| {
                    StartError::new(format!(
                        "cannot listen on port {port} for the browser: {cause}"
                    ))
                })?;
            let (file, tokens) =
                (LoginFile::of(&State::open()?, &endpoint.url), InMemoryCredentialStore::new());

            let mut earlier = file.read()?;
            if earlier.challenge.is_none() {
                earlier.challenge = challenge_of(&endpoint).await;
            }
            let redirect = format!("http://localhost:{}/callback", address.port());
            let (session, client_secret) =
                open_session(&endpoint, &earlier, redirect, tokens.clone())
                    .await
                    .map_err(|cause| failure(&cause, &endpoint))?;
            // The URL is the server's word, and goes to a program that opens any kind of link.
            let url = parse_url(session.get_authorization_url()).ok_or_else(|| {
                StartError::new("the server's login page is no http or https URL")
            })?;
            Ok(Self {
                url,
                endpoint,
                session,
                tokens,
                client_secret,
                challenge: earlier.challenge,
                listener,
                file,
            })
        })
    }

    /// Waits for the browser. If the browser is on another machine, `pasted` gives the address that it ended up at.
    pub fn finish<'a>(
        self,
        pasted: BoxFuture<'a, String>,
    ) -> BoxFuture<'a, Result<(), StartError>> {
        Box::pin(async move {
            let (callback, browser) = tokio::select! {
                (callback, browser) = self.wait_for_browser() => (callback, Some(browser)),
                text = pasted => (parse_url(text.trim()).ok_or_else(|| StartError::new("that is no URL"))?, None),
                () = tokio::time::sleep(TIME_LIMIT) => return Err(StartError::new("nobody finished the login in 10 minutes")),
            };
            let outcome = self.exchange(&callback).await;
            if let Some(mut browser) = browser {
                let text = if outcome.is_ok() {
                    "toolgate is logged in. You can close this page."
                } else {
                    "The login failed. The terminal says why."
                };
                reply(&mut browser, "200 OK", text).await;
            }
            outcome
        })
    }

    async fn exchange(&self, callback: &Url) -> Result<(), StartError> {
        if let Some(error) = parameter(callback, "error") {
            let detail =
                parameter(callback, "error_description").map(|text| format!(" ({text:.300})"));
            return Err(StartError::new(format!(
                "the login was refused: {error:.100}{}",
                detail.unwrap_or_default()
            )));
        }
        let exchange = async {
            self.session.handle_callback_url(callback.as_str()).await?;
            self.tokens.load().await
        };
        let credentials = exchange.await.map_err(|cause| failure(&cause, &self.endpoint))?;
        let grant = credentials.and_then(|credentials| {
            oauth::grant_of(credentials, self.client_secret.clone(), self.challenge.clone())
        });
        let _lock = self.file.lock().await?;
        self.file.write(LoginRecord { grant, ..LoginRecord::default() })
    }

    /// Any page can send the browser to this port, so a request without this login's `state` changes nothing.
    async fn wait_for_browser(&self) -> (Url, TcpStream) {
        let (state, mut requests) = (parameter(&self.url, "state"), FuturesUnordered::new());
        loop {
            tokio::select! {
                accepted = self.listener.accept() => requests.extend(accepted.map(|(stream, _)| read_request(stream))),
                Some((url, mut stream)) = requests.next() => match url.filter(|url| parameter(url, "state") == state) {
                    Some(callback) => return (callback, stream),
                    None => reply(&mut stream, "404 Not Found", "This is not the login that toolgate waits for.").await,
                },
            }
        }
    }
}

/// Deletes the tokens for a server, and returns whether there were any. The server is not told.
pub fn log_out<'a>(
    settings: &'a Settings,
    name: &'a str,
) -> BoxFuture<'a, Result<bool, StartError>> {
    Box::pin(async move {
        let file = LoginFile::of(&State::open()?, &endpoint_of(settings, name)?.url);
        let _lock = file.lock().await?;
        file.remove()
    })
}

fn endpoint_of<'a>(settings: &'a Settings, name: &str) -> Result<&'a Endpoint, StartError> {
    let server = settings.mcp.iter().find(|server| server.spec.name == plain_name(name));
    match server.map(|server| &server.spec.transport) {
        Some(Transport::Http(endpoint)) => Ok(endpoint),
        Some(_) => Err(StartError::new(format!(
            "{name} has a command, and only a server with a url has a login"
        ))),
        None => Err(StartError::new(format!("there is no MCP server {name}"))),
    }
}

/// What the server answers to a request with no token. rmcp would try only a GET, which some servers do not have.
async fn challenge_of(endpoint: &Endpoint) -> Option<String> {
    let request = web::client_for(&endpoint.url)
        .ok()?
        .post(endpoint.url.clone())
        .headers(endpoint.headers.clone());
    let request = request
        .header(CONTENT_TYPE, "application/json")
        .header(ACCEPT, "application/json, text/event-stream");
    let answer = request
        .body(r#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#)
        .timeout(PROBE_LIMIT)
        .send()
        .await
        .ok()?;
    Some(answer.headers().get(WWW_AUTHENTICATE)?.to_str().ok()?.into())
}

/// Also returns the secret that a registration gave. rmcp would register by itself, but would not keep that secret for
/// later refreshes.
async fn open_session(
    endpoint: &Endpoint,
    earlier: &LoginRecord,
    redirect: String,
    tokens: InMemoryCredentialStore,
) -> Result<(AuthorizationSession, Option<String>), AuthError> {
    let (mut manager, own) = (oauth::manager(endpoint).await?, &endpoint.oauth);
    manager.set_credential_store(tokens);
    let metadata =
        manager.resolve_metadata_from_challenge(earlier.challenge.as_deref()).await?.metadata;
    let takes_urls = metadata.additional_fields.get("client_id_metadata_document_supported")
        == Some(&true.into());
    manager.set_metadata(metadata);

    let mut request =
        AuthorizationRequest::new(redirect).with_scopes(scopes(endpoint, earlier, &manager).await);
    let mut issued = None;
    (request.client_id, request.client_secret) = (own.client_id.clone(), own.client_secret.clone());
    request.client_metadata_url = own.client_metadata_url.clone().filter(|_| takes_urls);
    if request.client_id.is_none() && request.client_metadata_url.is_none() {
        let scopes = Vec::from_iter(request.scopes.iter().map(String::as_str));
        let client = manager.register_client("toolgate", &request.redirect_uri, &scopes).await?;
        issued = client.client_secret;
        (request.client_id, request.client_secret) = (Some(client.client_id), issued.clone());
    }
    let session = AuthorizationSession::new(manager, request).await.map_err(|(_, cause)| cause)?;
    Ok((session, issued))
}

/// If the server has refused a call for the lack of a scope, the new login keeps the old scopes and adds that one.
async fn scopes(
    endpoint: &Endpoint,
    earlier: &LoginRecord,
    manager: &AuthorizationManager,
) -> Vec<String> {
    if !endpoint.oauth.scopes.is_empty() {
        return endpoint.oauth.scopes.clone();
    }
    let mut scopes = manager.select_initial_scopes(&[]).await;
    let refusal = earlier
        .challenge
        .as_ref()
        .map(|header| WWWAuthenticateParams::parse(header, &endpoint.url));
    if refusal.is_some_and(|refusal| refusal.is_insufficient_scope()) {
        let granted = earlier.grant.iter().flat_map(|grant| grant.scopes.clone());
        scopes.extend(Vec::from_iter(granted.filter(|scope| !scopes.contains(scope))));
    }
    scopes
}

fn failure(cause: &AuthError, endpoint: &Endpoint) -> StartError {
    let error =
        StartError::new(format!("the login failed: {:.1000}", oauth::describe(cause, endpoint)));
    match cause {
        AuthError::RegistrationFailed(_) => {
            error.hint("register a client with the server's provider, and put oauth: {clientId, callbackPort} in its entry")
        }
        _ => error,
    }
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(own, _)| own == name).map(|(_, value)| value.into())
}

/// Reads a request's whole head, since closing a socket with unread bytes would lose the reply.
async fn read_request(mut stream: TcpStream) -> (Option<Url>, TcpStream) {
    let mut lines = BufReader::new((&mut stream).take(MAX_REQUEST_SIZE)).lines();
    let first = lines.next_line().await.ok().flatten().unwrap_or_default();
    while lines.next_line().await.is_ok_and(|line| line.is_some_and(|line| !line.is_empty())) {}
    (
        first.split(' ').nth(1).and_then(|target| parse_url(&format!("http://localhost{target}"))),
        stream,
    )
}

async fn reply(stream: &mut TcpStream, status: &str, text: &str) {
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nConnection: close",
        text.len()
    );
    let _ = stream.write_all(format!("{head}\r\n\r\n{text}").as_bytes()).await;
}
