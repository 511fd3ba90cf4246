//! Sends a draft to a pod or an ssh account, and brings its changes back.
//!
//! The worker there reports each change to the store of copies, as every worker does. So the way back needs no
//! connection: the draft's own folder is brought up to date from that stored snapshot, also after a crash.

use std::sync::Arc;

use futures_util::StreamExt;
use serde_json::json;
use toolgate_protocol::call::{Pack, Unpack};

use super::Drafts;
use super::pending::{self, without_unscanned};
use crate::admission::call::AdmittedCall;
use crate::api::merge::{History, reversed};
use crate::base::error::ToolError;
use crate::model::policy::Verdict;
use crate::model::record::{DRAFT, Ending};
use crate::runtime::{OperationContext, Runtime, transfer};
use crate::store::changes::has_copies;
use crate::store::drafts::{Draft, DraftLock, Marker};

impl Drafts {
    pub(super) async fn send(&self, draft: &Draft, there: &Arc<Runtime>) -> Result<(), ToolError> {
        let mut call = self.pending_call(
            draft.workspace(),
            DRAFT,
            json!({"action": "send", "draft": draft.name()}),
        );
        there.place(&mut call.record, None);
        let id = draft.record.id;
        let send = async |admitted: AdmittedCall| {
            self.within(pending::reader_settings(draft, id)?, async |here| {
                let context = || OperationContext::new(&admitted, None);
                let archive =
                    transfer::download(here.clone(), context(), Pack { path: ".".into() }).await?;
                let request = Unpack { path: ".".into(), ..Unpack::default() };
                transfer::upload(there, &context(), request, archive.boxed()).await.map(drop)
            })
            .await
        };
        call.execute(Verdict::by_default(), |admitted| async {
            Ending::paired_with(send(admitted).await)
        })
        .await??;

        let Some(tree) = there.tree_id() else { return Ok(()) };
        // With the draft's snapshot to compare with, the first scan sends no content that is stored already.
        let seeding = self.admission.store.with(move |stores| {
            stores.copies.pin(tree, id)?;
            stores.copies.seed(tree, id)
        });
        seeding.await?;
        there.track(&self.admission).await?;
        Ok(Marker::Remote.set(&draft.view, tree)?)
    }

    /// Does nothing unless the draft has been sent away. `has_lock` says that the caller holds the draft's lock.
    pub(super) async fn fetch(&self, draft: &Draft, has_lock: bool) -> Result<(), ToolError> {
        let Some(remote) = Marker::Remote.get(&draft.view) else { return Ok(()) };
        let lock = DraftLock::try_take(draft.view.folder());
        let (local, store) = (self.latest(draft).await?, &self.admission.store);
        let changes = without_unscanned(
            store.with(move |stores| stores.copies.differences(local, remote)).await?,
        );
        let changes: Vec<_> = changes.into_iter().filter(has_copies).map(reversed).collect();
        if !changes.is_empty() {
            let call = self.pending_call(
                draft.workspace(),
                DRAFT,
                json!({"action": "fetch", "draft": draft.name()}),
            );
            self.take_out(draft, History::new(changes), call, false).await?;
        }
        // While the draft is in use there, more changes can come.
        if has_lock || lock.is_some() {
            Marker::Remote.clear(&draft.view)?;
            store.with(move |stores| stores.copies.unpin(remote)).await?;
        }
        Ok(())
    }
}
