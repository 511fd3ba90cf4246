//! The calls that move files in and out of a separate sandbox.

use std::sync::Arc;

use futures_util::future::{BoxFuture, ready};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryFutureExt};
use serde_json::json;
use tokio::sync::mpsc;
use toolgate_protocol::call::{Pack, Unpack};
use toolgate_protocol::sandbox::{GetFile, PutFile};

use super::sandboxes::{SandboxCall, not_granted};
use crate::admission::call::AdmittedCall;
use crate::api::gateway::Gateway;
use crate::api::sandboxes::{Sandbox, replicas};
use crate::base::error::ToolError;
use crate::model::call::{Caller, Refusal};
use crate::model::policy::Verdict;
use crate::model::record::Ending;
use crate::model::tools::Access;
use crate::runtime::{OperationContext, transfer};
use crate::services::executions::Stdin;

/// A download. It ends after its first error, and dropping it cancels its call.
pub type Chunks = BoxStream<'static, Result<Vec<u8>, ToolError>>;

pub struct Transfer {
    pub sandbox: String,
    pub path: String,
    pub user: Option<String>,
    pub form: Form,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// One file's bytes.
    File,
    /// A tar archive. If it is unpacked into the workspace, all that is there afterwards becomes the baseline.
    Seed,
    /// A tar archive that leaves the baseline as it is.
    Archive,
}

impl Gateway {
    /// The inner error is the transfer's own.
    pub fn upload<'a>(
        &'a self,
        caller: &'a Caller,
        transfer: Transfer,
        bytes: Stdin,
    ) -> BoxFuture<'a, Result<Result<(), ToolError>, Refusal>> {
        Box::pin(async move {
            let (SandboxCall { mut pending, sandbox, .. }, verdict) =
                self.transfer_call(caller, &transfer, Access::Write).await?;
            pending.span = sandbox.runtime.change_span();
            let effect = |admitted| async move {
                Ending::paired_with(
                    sandbox
                        .runtime
                        .unless_lost(put(&admitted, &sandbox, transfer, bytes).await)
                        .await,
                )
            };
            pending.execute(verdict, effect).await.map_err(not_granted)
        })
    }

    pub fn download<'a>(
        &'a self,
        caller: &'a Caller,
        transfer: Transfer,
    ) -> BoxFuture<'a, Result<Chunks, Refusal>> {
        Box::pin(async move {
            let (call, verdict) = self.transfer_call(caller, &transfer, Access::Read).await?;
            let Transfer { path, user, form, .. } = transfer;
            download(call, verdict, move |sandbox, admitted| {
                let (runtime, context) = (
                    sandbox.runtime.clone(),
                    OperationContext { user, ..OperationContext::new(&admitted, None) },
                );
                match form {
                    Form::File => transfer::download(runtime, context, GetFile { path })
                        .try_flatten_stream()
                        .boxed(),
                    _ => transfer::download(runtime, context, Pack { path })
                        .try_flatten_stream()
                        .boxed(),
                }
            })
            .await
        })
    }

    /// All that has changed since the baseline or since a snapshot, as a patch for `git apply`.
    pub fn diff<'a>(
        &'a self,
        caller: &'a Caller,
        id: &'a str,
        since: Option<String>,
    ) -> BoxFuture<'a, Result<Chunks, Refusal>> {
        Box::pin(async move {
            let params =
                since.as_ref().map_or(json!({"id": id}), |since| json!({"id": id, "since": since}));
            let call = self.sandbox_call(caller, "get_diff", id, params).await?;
            let snapshot = since.map(|id| self.sandboxes.snapshot(&call.owner, &id)).transpose();
            let snapshot = call.pending.unless_refused(snapshot).await?;
            let verdict = call.owner.agent.policy().decide("get_diff", Access::Read);
            let patch = async move |sandbox: Arc<Sandbox>, admitted| {
                replicas::fetch_baseline(&admitted, &sandbox).await?;
                transfer::diff(
                    sandbox.runtime.clone(),
                    admitted,
                    snapshot.as_ref().map(|it| it.tree()),
                )
                .await
            };
            download(call, verdict, |sandbox, admitted| {
                async move { patch(sandbox, admitted).await }.try_flatten_stream().boxed()
            })
            .await
        })
    }

    /// One file is judged by the rules for the tools `read` and `write`.
    async fn transfer_call(
        &self,
        caller: &Caller,
        transfer: &Transfer,
        access: Access,
    ) -> Result<(SandboxCall<'_>, Verdict), Refusal> {
        let (name, family) = match (transfer.form, access) {
            (Form::File, Access::Read) => ("get_file", "read"),
            (Form::File, _) => ("put_file", "write"),
            (_, Access::Read) => ("get_files", "get_files"),
            _ => ("put_files", "put_files"),
        };
        let mut params = json!({"id": transfer.sandbox, "path": transfer.path});
        transfer.user.iter().for_each(|user| params["user"] = json!(user));
        let mut call = self.sandbox_call(caller, name, &transfer.sandbox, params).await?;
        call.pending.record.classify(name, family);
        let verdict = call.owner.agent.policy().decide(family, access);
        Ok((call, verdict))
    }
}

async fn put(
    call: &AdmittedCall,
    sandbox: &Sandbox,
    transfer: Transfer,
    bytes: Stdin,
) -> Result<(), ToolError> {
    let (Transfer { path, user, form, .. }, runtime) = (transfer, &sandbox.runtime);
    let context = OperationContext { user, ..OperationContext::new(call, None) };
    if form == Form::File {
        return transfer::upload(runtime, &context, PutFile { path }, bytes).await;
    }
    let request = Unpack { path, is_seed: form == Form::Seed, ..Unpack::default() };
    let unpacked = transfer::upload(runtime, &context, request, bytes).await?;
    if form == Form::Seed && unpacked.is_in_workspace && runtime.tracker().is_some() {
        replicas::mark(call, sandbox).await?;
    }
    Ok(())
}

/// Returns once the call has been admitted. The call then runs as the result is read, and ends with it.
async fn download(
    SandboxCall { pending, sandbox, .. }: SandboxCall<'_>,
    verdict: Verdict,
    open: impl FnOnce(Arc<Sandbox>, AdmittedCall) -> Chunks + Send + 'static,
) -> Result<Chunks, Refusal> {
    let (sender, mut receiver) = mpsc::channel(1);
    let (admission, is_admitted) = tokio::sync::oneshot::channel();
    let mut running = Box::pin(async move {
        let effect = |admitted| {
            let _ = admission.send(());
            let forwarding = forward(open(sandbox.clone(), admitted), &sender);
            forwarding.then(|outcome| sandbox.runtime.unless_lost(outcome)).map(Ending::paired_with)
        };
        // An error is sent only after the journal has it, since the reader may stop at an error.
        if let Err(error) = pending.execute(verdict, effect).await? {
            let _ = sender.send(Err(error)).await;
        }
        Ok(())
    });
    let rest = tokio::select! {
        biased;
        Ok(()) = is_admitted => running.left_future(),
        ended = &mut running => ready(Ok(ended.map_err(not_granted)?)).right_future(),
    };
    let driver = rest.into_stream().filter_map(|_| ready(None));
    Ok(stream::select(stream::poll_fn(move |context| receiver.poll_recv(context)), driver).boxed())
}

async fn forward(
    mut chunks: Chunks,
    to: &mpsc::Sender<Result<Vec<u8>, ToolError>>,
) -> Result<(), ToolError> {
    while let Some(chunk) = chunks.next().await {
        let _ = to.send(Ok(chunk?)).await;
    }
    // The call is done only once the reader has taken the last chunk.
    let _ = to.reserve().await;
    Ok(())
}
