//! The calls that create, change and delete separate sandboxes and their snapshots. They are not tools, but take the
//! same path.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::{Value, json};

use crate::admission::call::PendingCall;
use crate::api::gateway::Gateway;
use crate::api::sandboxes::{
    Owner, Sandbox, SandboxChange, SandboxInfo, SandboxRequest, SandboxStatus, SnapshotInfo,
};
use crate::base::call_id::CallId;
use crate::base::error::ToolError;
use crate::model::call::{Caller, Refusal};
use crate::model::policy::Verdict;
use crate::model::record::Ending;
use crate::model::sandbox::Labels;

type Answer<'a, T> = BoxFuture<'a, Result<T, Refusal>>;

/// A call on a sandbox that exists, and that the caller owns.
pub(super) struct SandboxCall<'a> {
    pub(super) pending: PendingCall,
    pub(super) owner: Owner<'a>,
    pub(super) sandbox: Arc<Sandbox>,
}

impl Gateway {
    /// Answers when the sandbox is ready.
    pub fn create_sandbox<'a>(
        &'a self,
        caller: &'a Caller,
        request: &'a SandboxRequest,
    ) -> Answer<'a, SandboxInfo> {
        Box::pin(async move {
            let (pending, owner) =
                self.owners_call(caller, "create_sandbox", request.logged()).await?;
            let prepared =
                pending.unless_refused(self.sandboxes.prepare(&owner, request).await).await?;
            let effect = |admitted| async move {
                with_logged_answer(
                    self.sandboxes.create(&admitted, owner.agent, request, prepared).await,
                )
            };
            pending.execute(Verdict::by_default(), effect).await.map_err(not_granted)?
        })
    }

    pub fn sandboxes<'a>(&'a self, caller: &'a Caller) -> Answer<'a, Vec<SandboxInfo>> {
        Box::pin(async { self.sandboxes.list(&self.owner(caller)?).await })
    }

    pub fn sandbox_status<'a>(
        &'a self,
        caller: &'a Caller,
        id: &'a str,
    ) -> Answer<'a, SandboxStatus> {
        Box::pin(async move {
            let sandbox = self.sandboxes.open(&self.owner(caller)?, id).await?;
            sandbox.refresh().await?;
            Ok(SandboxStatus::of(&sandbox.record(), sandbox.runtime.usage().await))
        })
    }

    pub fn change_sandbox<'a>(
        &'a self,
        caller: &'a Caller,
        id: &'a str,
        change: SandboxChange,
    ) -> Answer<'a, SandboxInfo> {
        Box::pin(async move {
            let SandboxCall { pending, owner, sandbox } =
                self.sandbox_call(caller, "change_sandbox", id, change.logged(id)).await?;
            let hosts = change.allow_net.as_ref().and_then(Option::as_deref);
            pending
                .unless_refused(
                    owner.agent.other_runtimes.only_hosts(sandbox.runtime.spec(), hosts),
                )
                .await?;
            let effect = |_| async move {
                Ending::paired_with(sandbox.update(|record| change.apply(record)).await)
            };
            Ok(SandboxInfo::of(
                &pending.execute(Verdict::by_default(), effect).await.map_err(not_granted)??,
            ))
        })
    }

    pub fn delete_sandbox<'a>(&'a self, caller: &'a Caller, id: &'a str) -> Answer<'a, ()> {
        Box::pin(async move {
            let (mut pending, owner) =
                self.owners_call(caller, "delete_sandbox", json!({"id": id})).await?;
            let sandbox = match self.sandboxes.open(&owner, id).await {
                Err(Refusal::NotGranted(_) | Refusal::DidNotStart(_)) => None,
                opened => Some(pending.unless_refused(opened).await?),
            };
            sandbox.iter().for_each(|it| it.runtime.place(&mut pending.record, None));
            let effect = |admitted| async move {
                let deleted = match sandbox {
                    Some(sandbox) => {
                        self.sandboxes.delete(&admitted, sandbox).await.map_err(Refusal::from)
                    }
                    None => self.sandboxes.delete_unopened(&admitted, &owner, id).await,
                };
                let ending = Ending::of(&deleted);
                (deleted, ending)
            };
            pending.execute(Verdict::by_default(), effect).await.map_err(not_granted)?
        })
    }

    pub fn create_snapshot<'a>(
        &'a self,
        caller: &'a Caller,
        id: &'a str,
        labels: Labels,
        time_to_live: Duration,
    ) -> Answer<'a, SnapshotInfo> {
        Box::pin(async move {
            let params = json!({"id": id, "labels": labels, "ttl_seconds": time_to_live.as_secs()});
            let SandboxCall { pending, owner, sandbox } =
                self.sandbox_call(caller, "create_snapshot", id, params).await?;
            let effect = |admitted| async move {
                with_logged_answer(
                    self.sandboxes
                        .create_snapshot(&admitted, &owner, sandbox, labels, time_to_live)
                        .await,
                )
            };
            pending.execute(Verdict::by_default(), effect).await.map_err(not_granted)?
        })
    }

    pub fn snapshots(&self, caller: &Caller) -> Result<Vec<SnapshotInfo>, Refusal> {
        Ok(self.sandboxes.snapshots(&self.owner(caller)?))
    }

    pub fn delete_snapshot<'a>(&'a self, caller: &'a Caller, id: &'a str) -> Answer<'a, ()> {
        Box::pin(async move {
            let (pending, owner) =
                self.owners_call(caller, "delete_snapshot", json!({"id": id})).await?;
            let effect = |admitted| async move {
                Ending::paired_with(self.sandboxes.delete_snapshot(&admitted, &owner, id))
            };
            pending.execute(Verdict::by_default(), effect).await.map_err(not_granted)?
        })
    }

    pub(super) fn owner(&self, caller: &Caller) -> Result<Owner<'_>, Refusal> {
        Ok(Owner::new(caller, self.agent(caller)?))
    }

    async fn owners_call(
        &self,
        caller: &Caller,
        name: &'static str,
        params: Value,
    ) -> Result<(PendingCall, Owner<'_>), Refusal> {
        let mut pending = self.pending_call(CallId::fresh(), caller, name, params);
        pending.record.classify(name, name);
        let agent = self.assign_agent(caller, &mut pending.record);
        let agent = pending.unless_refused(agent).await?;
        Ok((pending, Owner::new(caller, agent)))
    }

    pub(super) async fn sandbox_call(
        &self,
        caller: &Caller,
        name: &'static str,
        id: &str,
        params: Value,
    ) -> Result<SandboxCall<'_>, Refusal> {
        let (mut pending, owner) = self.owners_call(caller, name, params).await?;
        let sandbox = pending.unless_refused(self.sandboxes.open(&owner, id).await).await?;
        sandbox.runtime.place(&mut pending.record, None);
        Ok(SandboxCall { pending, owner, sandbox })
    }
}

fn with_logged_answer<T: Serialize>(outcome: Result<T, Refusal>) -> (Result<T, Refusal>, Ending) {
    let output = outcome.as_ref().ok().map(|info| json!(info).to_string());
    let ending = Ending { output, ..Ending::of(&outcome) };
    (outcome, ending)
}

pub(super) fn not_granted(denial: ToolError) -> Refusal {
    Refusal::NotGranted(denial.to_string())
}
