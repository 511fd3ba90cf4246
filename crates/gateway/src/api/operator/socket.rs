//! Lets `toolgate approvals` and `toolgate grant` reach every running toolgate, through a Unix socket in each
//! one's lease folder.
//!
//! The socket needs no authentication: the state folder's mode keeps other users out, and no isolating
//! runtime shows that folder.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use toolgate_protocol::call::DryRunResult;
use toolgate_protocol::sockets::{accept_with_retry, short_address};

use super::{Grant, Granted, Operator};
use crate::base::call_id::CallId;
use crate::base::error::StartError;
use crate::base::lease::Lease;
use crate::base::state::State;
use crate::model::approval::{Answer, Question};
use crate::model::call::Caller;

const NAME: &str = "approvals.sock";
const MAX_REQUEST: u64 = 1 << 20;
/// A suspended toolgate never replies, and must not keep the operator from reaching the others.
const REPLY_LIMIT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
enum Request {
    List,
    Answer(CallId, Answer),
    /// As `Answer`, for an answer that can fail, because it is to be saved.
    AnswerAndSave(CallId, Answer),
    DryRun(CallId),
    Agents,
    Grant(Grant),
}

/// One agent of a running toolgate.
#[derive(Serialize, Deserialize)]
pub struct RunningAgent {
    /// That toolgate's id, which is also the id of its own session.
    pub process: String,
    pub name: Option<String>,
    pub workspace: String,
    pub runtime: String,
}

pub(crate) fn listen(operator: Operator) -> Result<impl Future<Output = ()> + use<>, StartError> {
    let lease = &operator.admission.lease.path;
    let listener = File::open(lease)
        .and_then(|folder| UnixListener::bind(short_address(&folder, NAME)))
        .map_err(StartError::cannot("listen for approvals in", lease))?;
    Ok(async move {
        loop {
            tokio::spawn(serve(accept_with_retry(|| listener.accept()).await, operator.clone()));
        }
    })
}

async fn serve(mut connection: UnixStream, operator: Operator) -> io::Result<()> {
    let mut request = Vec::new();
    (&mut connection).take(MAX_REQUEST).read_to_end(&mut request).await?;
    let approvals = &operator.admission.approvals;
    let reply = match serde_json::from_slice(&request)? {
        Request::List => json!(approvals.waiting()),
        Request::Answer(id, answer) => json!(approvals.answer(id, &answer, "cli")),
        Request::AnswerAndSave(id, answer) => {
            json!(operator.answer(id, &answer, "cli").map_err(|why| why.to_string()))
        }
        Request::DryRun(id) => json!(operator.dry_run(id).await),
        Request::Agents => {
            json!(Vec::from_iter(operator.agents.iter().map(|agent| RunningAgent {
                process: operator.admission.lease.id.clone(),
                name: agent.name.clone(),
                workspace: agent.workspace().into(),
                runtime: agent.runtime().name(),
            })))
        }
        Request::Grant(grant) => {
            json!(operator.grant(&Caller::user(), grant).await.map_err(|why| why.to_string()))
        }
    };
    connection.write_all(reply.to_string().as_bytes()).await
}

/// The calls that wait in any toolgate of this user.
pub async fn waiting() -> Result<Vec<Question>, StartError> {
    ask_all(Request::List, None).await.map(oldest_first)
}

pub(super) async fn waiting_apart_from(own: &Lease) -> Result<Vec<Question>, StartError> {
    ask_all(Request::List, Some(own)).await.map(oldest_first)
}

fn oldest_first(lists: Vec<Vec<Question>>) -> Vec<Question> {
    let mut all = lists.concat();
    all.sort_by(|a, b| a.expires_at.cmp(&b.expires_at));
    all
}

/// Returns whether the call was waiting.
pub async fn answer(id: CallId, answer: Answer) -> Result<bool, StartError> {
    if !answer.save {
        return Ok(ask_all(Request::Answer(id, answer), None).await?.contains(&true));
    }
    let replies = ask_all::<Result<bool, String>>(Request::AnswerAndSave(id, answer), None).await?;
    Ok(replies.into_iter().collect::<Result<Vec<_>, _>>().map_err(StartError::new)?.contains(&true))
}

/// What a write that waits in another toolgate would do.
pub(in crate::api) async fn dry_run(
    id: CallId,
    own: &Lease,
) -> Option<Result<DryRunResult, String>> {
    ask_all::<Option<_>>(Request::DryRun(id), Some(own)).await.ok()?.into_iter().flatten().next()
}

pub async fn agents() -> Result<Vec<RunningAgent>, StartError> {
    Ok(ask_all::<Vec<_>>(Request::Agents, None).await?.into_iter().flatten().collect())
}

pub async fn grant(to: &RunningAgent, grant: Grant) -> Result<Granted, StartError> {
    let request = Request::Grant(Grant { agent: to.name.clone(), ..grant });
    let reply: io::Result<Result<_, String>> =
        ask(&State::open()?.folder("leases")?.join(&to.process), &request).await;
    reply
        .unwrap_or_else(|cause| Err(format!("that toolgate did not answer: {cause}")))
        .map_err(StartError::new)
}

async fn ask_all<T: DeserializeOwned>(
    request: Request,
    except: Option<&Lease>,
) -> Result<Vec<T>, StartError> {
    let leases = State::open()?.folder("leases")?;
    let leases = fs::read_dir(&leases).map_err(StartError::cannot("read", &leases))?.flatten();
    let leases = leases.filter(|lease| except.is_none_or(|own| own.path != lease.path()));
    // A runtime's lease has no socket, and a dead toolgate's takes no connection.
    let replies =
        join_all(leases.map(async |lease| {
            tokio::time::timeout(REPLY_LIMIT, ask(&lease.path(), &request)).await
        }));
    Ok(replies.await.into_iter().flatten().flatten().collect())
}

async fn ask<T: DeserializeOwned>(lease: &Path, request: &Request) -> io::Result<T> {
    let folder = File::open(lease)?;
    let mut connection = UnixStream::connect(short_address(&folder, NAME)).await?;
    connection.write_all(json!(request).to_string().as_bytes()).await?;
    connection.shutdown().await?;
    let mut reply = Vec::new();
    connection.read_to_end(&mut reply).await?;
    Ok(serde_json::from_slice(&reply)?)
}
