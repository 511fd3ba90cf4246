//! The OAuth tokens for MCP servers, in files that only the user can read and that no sandbox shows.
//!
//! A [`LoginFile`] belongs to one URL, so a token never goes to another address that takes over a server's name.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::base::error::StartError;
use crate::base::secrets::Secret;
use crate::base::state::{self, State};

const FORMAT: u32 = 1;

#[derive(Clone)]
pub(crate) struct LoginFile(PathBuf);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct LoginRecord {
    pub(crate) format: u32,
    pub(crate) grant: Option<Grant>,
    /// The `WWW-Authenticate` header of the server's last refusal, which says what the next login must ask for.
    pub(crate) challenge: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) client_id: String,
    /// Present if the server gave toolgate a secret when it registered.
    pub(crate) client_secret: Option<String>,
    pub(crate) issuer: Option<String>,
    /// The refusal that led to this login. It may be the only pointer to the authorization server.
    pub(crate) challenge: Option<String>,
    pub(crate) scopes: Vec<String>,
    /// The token endpoint's answer, as RFC 6749 defines it.
    pub(crate) tokens: Value,
    /// In seconds since 1970.
    pub(crate) received_at: Option<u64>,
}

impl LoginFile {
    pub(crate) fn of(state: &State, url: &Url) -> Self {
        let hash = blake3::hash(url.as_str().as_bytes()).to_hex();
        Self(state.root.join("mcp-logins").join(format!("{hash:.32}.json")))
    }

    pub(crate) fn read(&self) -> Result<LoginRecord, StartError> {
        Ok(state::read_record(&self.0, FORMAT)?.unwrap_or_default())
    }

    /// Hold [`Self::lock`] from the read to the write.
    pub(crate) fn write(&self, record: LoginRecord) -> Result<(), StartError> {
        let bytes = serde_json::to_vec_pretty(&LoginRecord { format: FORMAT, ..record });
        state::put(&self.0, &bytes.expect("it is plain data"), 0o600)
    }

    /// Returns whether there was a login.
    pub(crate) fn remove(&self) -> Result<bool, StartError> {
        let had_grant = self.read().map_or(true, |record| record.grant.is_some());
        match fs::remove_file(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| had_grant).map_err(StartError::cannot("remove", &self.0)),
        }
    }

    /// A refresh token may work only once, so toolgate's processes take turns.
    pub(crate) async fn lock(&self) -> Result<File, StartError> {
        let path = self.0.with_extension("lock");
        let lock = move || {
            let folder = state::create_private(path.parent().unwrap_or(&path));
            let file = folder.and_then(|()| File::create(&path));
            file.and_then(|file| file.lock().map(|()| file))
                .map_err(StartError::cannot("lock", &path))
        };
        tokio::task::spawn_blocking(lock).await.expect("it does not panic")
    }
}

impl Grant {
    pub(crate) fn secrets(&self) -> impl Iterator<Item = Secret> {
        let tokens = ["access_token", "refresh_token"].map(|name| self.tokens[name].as_str());
        let all = tokens.into_iter().flatten().chain(self.client_secret.as_deref());
        all.map(|value| Secret::new("OAuth token", value))
    }
}
