//! The calls that create and delete separate sandboxes, and move files in and out of them. They are not
//! tools, but take the same path.

use std::sync::Arc;

use futures_util::future::ready;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt, TryFutureExt};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::admission::call::{AdmittedCall, PendingCall};
use crate::api::gateway::Gateway;
use crate::api::sandboxes::{Owner, SandboxInfo, SandboxRequest};
use crate::base::call_id::CallId;
use crate::base::error::ToolError;
use crate::base::keys;
use crate::model::call::{Caller, Place, Refusal};
use crate::model::policy::Verdict;
use crate::model::record::Ending;
use crate::model::tools::Access;
use crate::runtime::{Runtime, transfer};

/// A download. It ends after its first error, and dropping it cancels its call.
type Chunks = BoxStream<'static, Result<Vec<u8>, ToolError>>;

/// A call on a sandbox that exists, and that the caller owns.
struct SandboxCall {
    pending: PendingCall,
    verdict: Verdict,
    owner: Owner,
    runtime: Arc<Runtime>,
}

impl Gateway {
    /// Answers when the sandbox is ready.
    pub async fn create_sandbox(
        &self,
        caller: &Caller,
        request: &SandboxRequest,
    ) -> Result<SandboxInfo, Refusal> {
        let (id, mut pending) = (
            keys::generate(),
            self.pending_sandbox_call(caller, "create_sandbox", request.logged()),
        );
        let agent = self.assign_agent(caller, &mut pending.record);
        let granted =
            agent.and_then(|agent| Ok((agent, agent.other_runtimes.sandbox(&id, request)?)));
        let (agent, settings) = pending.unless_refused(granted).await?;

        let effect = |admitted| async move {
            let (owner, starting) =
                (Owner::new(caller, agent.name.as_ref()), agent.factory.start(settings.into()));
            let created =
                self.sandboxes.create(&admitted, id, owner, starting, request.time_to_live).await;
            let output = created.as_ref().ok().map(|info| json!(info).to_string());
            let ending = Ending { output, ..Ending::of(&created) };
            (created, ending)
        };
        pending.execute(Verdict::by_default(), effect).await.map_err(not_granted)?
    }

    pub fn sandboxes(&self, caller: &Caller) -> Result<Vec<SandboxInfo>, Refusal> {
        Ok(self.sandboxes.list(&Owner::new(caller, self.agent(caller)?.name.as_ref())))
    }

    pub async fn delete_sandbox(&self, caller: &Caller, id: &str) -> Result<(), Refusal> {
        let SandboxCall { pending, verdict, owner, runtime } =
            self.sandbox_call(caller, "delete_sandbox", id, None, None).await?;
        // The last reference deletes the sandbox's files, which must not happen on this thread.
        drop(runtime);
        let effect = |admitted| async move {
            Ending::paired_with(self.sandboxes.delete(&admitted, &owner, id).await)
        };
        pending.execute(verdict, effect).await.map_err(not_granted)?
    }

    /// Unpacks a tar stream into the folder `path`.
    pub async fn put_files<E: ToString>(
        &self,
        caller: &Caller,
        id: &str,
        path: String,
        archive: impl Stream<Item = Result<impl AsRef<[u8]>, E>> + Unpin,
    ) -> Result<Result<(), ToolError>, Refusal> {
        let SandboxCall { mut pending, verdict, runtime, .. } =
            self.sandbox_call(caller, "put_files", id, Some(&path), Some(Access::Write)).await?;
        pending.span = runtime.change_span();
        let effect = |admitted| async move {
            Ending::paired_with(transfer::put(&runtime, &admitted, path, archive).await)
        };
        pending.execute(verdict, effect).await.map_err(not_granted)
    }

    /// A file, or a folder's contents, as a tar stream.
    pub async fn get_files(
        &self,
        caller: &Caller,
        id: &str,
        path: String,
    ) -> Result<Chunks, Refusal> {
        let call =
            self.sandbox_call(caller, "get_files", id, Some(&path), Some(Access::Read)).await?;
        download(call, |runtime, admitted| {
            transfer::get(runtime, admitted, path).try_flatten_stream().boxed()
        })
        .await
    }

    /// All that has changed since the last [`Self::put_files`], as a patch for `git apply`.
    pub async fn diff(&self, caller: &Caller, id: &str) -> Result<Chunks, Refusal> {
        let call = self.sandbox_call(caller, "get_diff", id, None, Some(Access::Read)).await?;
        download(call, |runtime, admitted| {
            transfer::diff(runtime, admitted).try_flatten_stream().boxed()
        })
        .await
    }

    fn pending_sandbox_call(
        &self,
        caller: &Caller,
        name: &'static str,
        params: Value,
    ) -> PendingCall {
        let mut pending = self.pending_call(CallId::fresh(), caller, name, params);
        pending.record.classify(name, name);
        pending
    }

    /// With an `access`, the agent's rules for that access apply.
    async fn sandbox_call(
        &self,
        caller: &Caller,
        name: &'static str,
        id: &str,
        path: Option<&str>,
        access: Option<Access>,
    ) -> Result<SandboxCall, Refusal> {
        let params = path.map_or_else(|| json!({"id": id}), |path| json!({"id": id, "path": path}));
        let mut pending = self.pending_sandbox_call(caller, name, params);
        let agent = self.assign_agent(caller, &mut pending.record);
        let found = agent
            .and_then(|agent| Ok((agent, self.locate(agent, caller, &Place::Sandbox(id.into()))?)));
        let (agent, runtime) = pending.unless_refused(found).await?;
        runtime.place(&mut pending.record, None);
        let verdict =
            access.map_or_else(Verdict::by_default, |access| agent.policy().decide(name, access));
        Ok(SandboxCall {
            pending,
            verdict,
            owner: Owner::new(caller, agent.name.as_ref()),
            runtime,
        })
    }
}

/// Returns once the call has been admitted. The call then runs as the result is read, and ends with it.
async fn download(
    SandboxCall { pending, verdict, runtime, .. }: SandboxCall,
    open: impl FnOnce(Arc<Runtime>, AdmittedCall) -> Chunks + Send + 'static,
) -> Result<Chunks, Refusal> {
    let (sender, mut receiver) = mpsc::channel(1);
    let (admission, is_admitted) = tokio::sync::oneshot::channel();
    let mut running = Box::pin(async move {
        let effect = |admitted| {
            let _ = admission.send(());
            forward(open(runtime, admitted), &sender).map(Ending::paired_with)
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

fn not_granted(denial: ToolError) -> Refusal {
    Refusal::NotGranted(denial.to_string())
}
