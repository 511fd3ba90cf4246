//! Lets `toolgate approvals` reach every running toolgate, through a Unix socket in each one's lease
//! folder.
//!
//! The socket needs no authentication: the state folder's mode keeps other users out, and no isolating
//! runtime shows that folder.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use toolgate_protocol::sockets::{accept_with_retry, short_address};

use super::{Answer, Approvals, Question};
use crate::base::call_id::CallId;
use crate::base::error::StartError;
use crate::base::state::State;

const NAME: &str = "approvals.sock";
const MAX_REQUEST: u64 = 1 << 20;
/// A suspended toolgate never replies, and must not keep the operator from reaching the others.
const REPLY_LIMIT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
enum Request {
    List,
    Answer(CallId, Answer),
}

pub(crate) fn listen(
    lease: &Path,
    approvals: Arc<Approvals>,
) -> Result<impl Future<Output = ()> + use<>, StartError> {
    let listener = File::open(lease)
        .and_then(|folder| UnixListener::bind(short_address(&folder, NAME)))
        .map_err(StartError::cannot("listen for approvals in", lease))?;
    Ok(async move {
        loop {
            tokio::spawn(serve(accept_with_retry(|| listener.accept()).await, approvals.clone()));
        }
    })
}

async fn serve(mut connection: UnixStream, approvals: Arc<Approvals>) -> io::Result<()> {
    let mut request = Vec::new();
    (&mut connection).take(MAX_REQUEST).read_to_end(&mut request).await?;
    let reply = match serde_json::from_slice(&request)? {
        Request::List => json!(approvals.waiting()),
        Request::Answer(id, answer) => json!(approvals.answer(id, &answer, "cli")),
    };
    connection.write_all(reply.to_string().as_bytes()).await
}

/// The calls that wait in any toolgate of this user.
pub async fn waiting() -> Result<Vec<Question>, StartError> {
    let mut all: Vec<Question> = ask_all::<Vec<_>>(Request::List).await?.concat();
    all.sort_by(|a, b| a.expires_at.cmp(&b.expires_at));
    Ok(all)
}

/// Returns whether the call was waiting.
pub async fn answer(id: CallId, answer: Answer) -> Result<bool, StartError> {
    Ok(ask_all(Request::Answer(id, answer)).await?.contains(&true))
}

async fn ask_all<T: DeserializeOwned>(request: Request) -> Result<Vec<T>, StartError> {
    let leases = State::open()?.folder("leases")?;
    let leases = fs::read_dir(&leases).map_err(StartError::cannot("read", &leases))?.flatten();
    let ask = async |lease: PathBuf| {
        let folder = File::open(lease)?;
        let mut connection = UnixStream::connect(short_address(&folder, NAME)).await?;
        connection.write_all(json!(request).to_string().as_bytes()).await?;
        connection.shutdown().await?;
        let mut reply = Vec::new();
        connection.read_to_end(&mut reply).await?;
        io::Result::Ok(serde_json::from_slice(&reply)?)
    };
    // A runtime's lease has no socket, and a dead toolgate's takes no connection.
    let replies =
        join_all(leases.map(|lease| tokio::time::timeout(REPLY_LIMIT, ask(lease.path()))));
    Ok(replies.await.into_iter().flatten().flatten().collect())
}
