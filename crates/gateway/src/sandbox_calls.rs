//! The calls on separate sandboxes. They are no tools, but take the same path.

use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryFutureExt, stream};
use serde_json::{Value, json};
use std::sync::Arc;

use crate::admission::{Ending, Ticket};
use crate::agent::Agent;
use crate::call::{Caller, Place, Refusal, ToolError};
use crate::call_id::CallId;
use crate::gateway::Gateway;
use crate::intent::Intent;
use crate::policy::Verdict;
use crate::runtime::Runtime;
use crate::sandboxes::{SandboxInfo, SandboxRequest};
use crate::tools::Access;
use crate::transfer;

impl Gateway {
    /// Answers when the sandbox is ready.
    pub async fn create_sandbox(
        &self,
        caller: &Caller,
        request: &SandboxRequest,
    ) -> Result<SandboxInfo, Refusal> {
        let prepare = |agent: &Agent, _: &mut Intent| {
            Ok((caller.owner(agent), agent.grants.sandbox(request)?))
        };
        let (ticket, (owner, settings)) =
            self.begin(caller, "create_sandbox", request.logged(), None, prepare).await?;
        let created =
            self.sandboxes.create(owner, &settings, &self.state, request.time_to_live).await;
        let output = created.as_ref().ok().map(|info| json!(info).to_string());
        ticket.finish(Ending { output, ..Ending::of(&created) }).await;
        created
    }

    pub fn sandboxes(&self, caller: &Caller) -> Result<Vec<SandboxInfo>, Refusal> {
        Ok(self.sandboxes.list(&caller.owner(self.agent(caller)?)))
    }

    pub async fn delete_sandbox(&self, caller: &Caller, id: &str) -> Result<(), Refusal> {
        let prepare = |agent: &Agent, intent: &mut Intent| {
            self.enter_sandbox(agent, caller, id, intent).map(|_| caller.owner(agent))
        };
        let (ticket, owner) =
            self.begin(caller, "delete_sandbox", json!({"id": id}), None, prepare).await?;
        let deleted = self.sandboxes.delete(&owner, id).await;
        ticket.finish(Ending::of(&deleted)).await;
        deleted
    }

    /// Unpacks a tar stream into the folder `path`.
    pub async fn put_files<E: ToString>(
        &self,
        caller: &Caller,
        id: &str,
        path: String,
        archive: impl Stream<Item = Result<impl AsRef<[u8]>, E>> + Unpin,
    ) -> Result<Result<(), ToolError>, Refusal> {
        let prepare = |agent: &Agent, intent: &mut Intent| {
            let runtime = self.enter_sandbox(agent, caller, id, intent)?;
            Ok((intent.track(&runtime, &self.admission), runtime))
        };
        let params = json!({"id": id, "path": path});
        let (ticket, (window, runtime)) =
            self.begin(caller, "put_files", params, Some(Access::Write), prepare).await?;
        let mut unpacked = transfer::put(&runtime, window, path, archive).await;
        if let (Ok(()), Some(tree)) = (&unpacked, runtime.tree_id()) {
            unpacked = self
                .admission
                .store
                .with(move |shelves| shelves.copies.mark(tree))
                .await
                .map_err(Into::into);
        }
        ticket.finish(Ending::of(&unpacked)).await;
        Ok(unpacked)
    }

    /// A file, or a folder's contents, as a tar stream.
    pub async fn get_files(
        &self,
        caller: &Caller,
        id: &str,
        path: String,
    ) -> Result<impl Stream<Item = Result<Vec<u8>, ToolError>> + use<>, Refusal> {
        let prepare = |agent: &Agent, intent: &mut _| self.enter_sandbox(agent, caller, id, intent);
        let params = json!({"id": id, "path": path});
        let (ticket, runtime) =
            self.begin(caller, "get_files", params, Some(Access::Read), prepare).await?;
        let archive = transfer::get(runtime, path).try_flatten_stream().boxed();
        Ok(recorded(archive, ticket))
    }

    /// All that has changed since the last [`Self::put_files`], as a patch for `git apply`.
    pub async fn diff(
        &self,
        caller: &Caller,
        id: &str,
    ) -> Result<impl Stream<Item = Result<Vec<u8>, ToolError>> + use<>, Refusal> {
        let prepare = |agent: &Agent, intent: &mut _| self.enter_sandbox(agent, caller, id, intent);
        let (ticket, runtime) =
            self.begin(caller, "get_diff", json!({"id": id}), Some(Access::Read), prepare).await?;
        Ok(recorded(
            transfer::diff(runtime, self.admission.clone()).try_flatten_stream().boxed(),
            ticket,
        ))
    }

    /// With an `access`, the rules for it apply.
    async fn begin<T>(
        &self,
        caller: &Caller,
        name: &'static str,
        params: Value,
        access: Option<Access>,
        prepare: impl FnOnce(&Agent, &mut Intent) -> Result<T, Refusal>,
    ) -> Result<(Ticket, T), Refusal> {
        let mut intent = self.intent(CallId::fresh(), caller, name, params);
        intent.name(name, name);
        let prepared = self.agent(caller).and_then(|agent| {
            let verdict = access.map(|access| agent.policy.decide(name, access));
            Ok((verdict, prepare(intent.reach_agent(agent), &mut intent)?))
        });
        let (verdict, prepared) = self.unless_refused(&intent, prepared).await?;
        let ticket = self.admission.admit(intent, verdict.unwrap_or_else(Verdict::by_default));
        Ok((ticket.await.map_err(|denial| Refusal::NotGranted(denial.to_string()))?, prepared))
    }

    fn enter_sandbox(
        &self,
        agent: &Agent,
        caller: &Caller,
        id: &str,
        intent: &mut Intent,
    ) -> Result<Arc<Runtime>, Refusal> {
        let runtime = self.locate(agent, caller, &Place::Sandbox(id.into()))?;
        intent.place(&runtime, None);
        Ok(runtime)
    }
}

/// The call ends with the stream.
fn recorded<T>(
    items: BoxStream<'static, Result<T, ToolError>>,
    ticket: Ticket,
) -> impl Stream<Item = Result<T, ToolError>> {
    stream::try_unfold((items, ticket), async |(mut items, ticket)| {
        match items.next().await.transpose() {
            Ok(Some(item)) => Ok(Some((item, (items, ticket)))),
            end => {
                ticket.finish(Ending::of(&end)).await;
                end.map(|_| None)
            }
        }
    })
}
