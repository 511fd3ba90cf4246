//! Gives rmcp the tokens that `toolgate mcp login` has stored, and stores the ones that rmcp refreshes.

use async_trait::async_trait;
use reqwest::header::AUTHORIZATION;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, CredentialRefreshGuard, CredentialStore, OAuthClientConfig,
    StoredCredentials,
};
use serde_json::json;

use crate::base::error::StartError;
use crate::base::state::State;
use crate::model::mcp::Endpoint;
use crate::services::{network, web};
use crate::store::mcp_logins::{Grant, LoginFile, LoginRecord};

/// Reads the file for every request, so that a refresh or a logout in another process takes effect at once.
struct Tokens(LoginFile);

/// `None` if the server's entry has credentials of its own, or the user has no login that this server would take.
pub(super) async fn resume(
    endpoint: &Endpoint,
    state: &State,
) -> Result<Option<AuthorizationManager>, String> {
    let file = LoginFile::of(state, &endpoint.url);
    let stored = file.read().map_err(|error| error.to_string())?.grant;
    let Some(grant) = stored.filter(|_| !endpoint.headers.contains_key(AUTHORIZATION)) else {
        return Ok(None);
    };
    let resume = async {
        let mut manager = manager(endpoint).await?;
        manager.set_credential_store(Tokens(file));
        if let Some(challenge) = &grant.challenge {
            manager.set_metadata(
                manager.resolve_metadata_from_challenge(Some(challenge)).await?.metadata,
            );
        }
        if !manager.initialize_from_store().await? {
            return Ok(None);
        }
        // The redirect URL is not used again.
        let mut client = OAuthClientConfig::new(grant.client_id, "http://localhost/");
        client.client_secret = grant.client_secret.or_else(|| endpoint.oauth.client_secret.clone());
        manager.configure_client(client).map(|()| Some(manager))
    };
    resume
        .await
        .map_err(|cause| format!("its login cannot be used: {}", describe(&cause, endpoint)))
}

/// rmcp's own HTTP client keeps the addresses that a server names away from loopback and link-local ones.
pub(super) async fn manager(endpoint: &Endpoint) -> Result<AuthorizationManager, AuthError> {
    let _ = (*network::tls_provider()).clone().install_default();
    AuthorizationManager::new_allowing_private_addresses(endpoint.url.clone()).await
}

/// The URL is left out, since it may hold a key.
pub(super) fn describe(cause: &AuthError, endpoint: &Endpoint) -> String {
    web::causes(cause).replace(endpoint.url.as_str(), "its URL")
}

/// `None` if there are no tokens.
pub(super) fn grant_of(
    credentials: StoredCredentials,
    client_secret: Option<String>,
    challenge: Option<String>,
) -> Option<Grant> {
    Some(Grant {
        tokens: json!(credentials.token_response?),
        client_id: credentials.client_id,
        client_secret,
        challenge,
        issuer: credentials.issuer,
        scopes: credentials.granted_scopes,
        received_at: credentials.token_received_at,
    })
}

/// Keeps the server's refusal, so that the next login asks for what the server wants.
pub(super) async fn note_challenge(file: &LoginFile, challenge: String) -> Result<(), StartError> {
    let _lock = file.lock().await?;
    let record = file.read()?;
    match record.challenge.as_ref() == Some(&challenge) {
        true => Ok(()),
        false => file.write(LoginRecord { challenge: Some(challenge), ..record }),
    }
}

#[async_trait]
impl CredentialStore for Tokens {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.0.read().map_err(unusable)?.grant.map(|grant| {
            let tokens = serde_json::from_value(grant.tokens).ok();
            StoredCredentials::new(grant.client_id, tokens, grant.scopes, grant.received_at)
                .with_issuer(grant.issuer)
        }))
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        let record = self.0.read().map_err(unusable)?;
        let (secret, challenge) = record
            .grant
            .clone()
            .map(|grant| (grant.client_secret, grant.challenge))
            .unwrap_or_default();
        match grant_of(credentials, secret, challenge) {
            Some(grant) => {
                self.0.write(LoginRecord { grant: Some(grant), ..record }).map_err(unusable)
            }
            None => Ok(()),
        }
    }

    /// rmcp asks for this when it finds another authorization server, which a brief outage can look like. rmcp then
    /// uses no token, so keeping the file is safe.
    async fn clear(&self) -> Result<(), AuthError> {
        Ok(())
    }

    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        Ok(Some(CredentialRefreshGuard::new(self.0.lock().await.map_err(unusable)?)))
    }
}

fn unusable(error: StartError) -> AuthError {
    AuthError::CredentialStoreError(error.to_string())
}
