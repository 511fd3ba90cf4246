//! Moves files into and out of a runtime, as tar streams or as a patch.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::{Stream, StreamExt, TryFutureExt, stream};
use serde_bytes::Bytes;
use toolgate_protocol::call::{Event, Pack, Unpack};
use toolgate_protocol::draft::{Export, Exported};
use toolgate_protocol::message;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Node, Omission};

use crate::admission::call::AdmittedCall;
use crate::base::error::ToolError;
use crate::runtime::{OperationContext, Runtime};
use crate::store::changes;
use crate::store::copies::Update;

/// Unpacks `archive` into `path`. What is there afterwards becomes the baseline for [`diff`].
pub(crate) async fn put<E: ToString>(
    runtime: &Arc<Runtime>,
    call: &AdmittedCall,
    path: String,
    archive: impl Stream<Item = Result<impl AsRef<[u8]>, E>> + Unpin,
) -> Result<(), ToolError> {
    unpack(
        runtime,
        &OperationContext::new(call, None),
        Unpack { path, replaced: Vec::new() },
        archive,
    )
    .await?;
    if let Some(tree) = runtime.tree_id() {
        call.admission().store.with(move |connections| connections.copies.mark(tree)).await?;
    }
    Ok(())
}

pub(crate) async fn unpack<E: ToString>(
    runtime: &Arc<Runtime>,
    context: &OperationContext,
    request: Unpack,
    mut archive: impl Stream<Item = Result<impl AsRef<[u8]>, E>> + Unpin,
) -> Result<(), ToolError> {
    let (mut sender, mut answers) = runtime.begin(context, request).await?;
    while let Some(chunk) = archive.next().await {
        let chunk = chunk.map_err(|cause| ToolError::new(cause.to_string()))?;
        // A worker that has failed stops reading. The upload is still drained, since the client reads
        // the error only after it has sent everything.
        let _ = sender.send(&Bytes::new(chunk.as_ref())).await;
    }
    drop(sender);
    runtime.answer(answers.next().await?)
}

/// The stream ends after its first error.
pub(crate) async fn get(
    runtime: Arc<Runtime>,
    call: AdmittedCall,
    path: String,
) -> Result<impl Stream<Item = Result<Vec<u8>, ToolError>> + use<>, ToolError> {
    let (_, answers) = runtime.begin(&OperationContext::new(&call, None), Pack { path }).await?;
    Ok(stream::try_unfold((answers, runtime), async |(mut answers, runtime)| {
        match answers.next().await? {
            Event::Stdout(chunk) => Ok(Some((chunk.into_vec(), (answers, runtime)))),
            last => runtime.answer(last).map(|()| None),
        }
    }))
}

/// Has `runtime` copy its workspace for a draft. Also returns the snapshot of the copy. `bytes_copied` follows
/// the progress.
pub(crate) async fn export(
    runtime: &Arc<Runtime>,
    call: &AdmittedCall,
    request: Export,
    bytes_copied: &AtomicU64,
) -> Result<(Exported, Vec<(Relative, Update)>), ToolError> {
    let (_, mut answers) = runtime.begin(&OperationContext::new(call, None), request).await?;
    let mut listings = Vec::new();
    loop {
        match answers.next().await? {
            Event::Text(count) => bytes_copied.store(count.parse().unwrap_or(0), Ordering::Relaxed),
            Event::Stdout(encoded) => {
                let (folder, listing) =
                    message::read(&encoded[..]).map_err(|_| ToolError::unexpected_reply())?;
                listings.push((folder, Update::Replaced(listing)));
            }
            last => return runtime.answer(last).map(|exported| (exported, listings)),
        }
    }
}

/// Streams a patch of the changes since the baseline. If a changed file has no stored copy, this fails
/// before the first byte, so that a partial patch is never mistaken for a complete one.
pub(crate) async fn diff(
    runtime: Arc<Runtime>,
    call: AdmittedCall,
) -> Result<impl Stream<Item = Result<Vec<u8>, ToolError>> + use<>, ToolError> {
    let admission = call.admission();
    runtime.inspect(admission, Vec::new()).await?;
    let (tree, store) =
        (runtime.tree_id().expect("it has been inspected"), admission.store.with_own_connections());
    let mut changes =
        store.with(move |connections| changes::between(&connections.copies, tree)).await?;
    changes.retain(|change| !change.path.is_in_git());
    for change in &changes {
        let is_missing_copy = |why: &Omission| {
            !matches!(why, Omission::Ignored | Omission::Special | Omission::Mounted)
        };
        if let Some(why) = change.nodes().filter_map(Node::omission).find(is_missing_copy) {
            return Err(ToolError::new(format!(
                "the patch would lack {} ({why}); fetch the files",
                change.path
            )));
        }
    }
    Ok(stream::iter(changes).then(move |change| {
        store
            .with(move |connections| changes::for_git_apply(&change, &connections.copies))
            .err_into()
    }))
}
