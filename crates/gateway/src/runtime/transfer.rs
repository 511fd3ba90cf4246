//! Moves files into and out of a runtime, as streams of bytes or as a patch.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Write};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::{Stream, StreamExt, TryFutureExt, stream};
use serde_bytes::Bytes;
use toolgate_protocol::call::{Event, Operation};
use toolgate_protocol::draft::{Export, Exported};
use toolgate_protocol::message;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::sandbox::FindIgnored;
use toolgate_protocol::tracking::{Node, Omission};

use crate::admission::call::AdmittedCall;
use crate::base::error::ToolError;
use crate::runtime::{OperationContext, Runtime};
use crate::store::copies::Update;
use crate::store::{StoreConnections, changes};

const CHUNK_SIZE: u64 = 256 << 10;
const PATHS_IN_QUERY: usize = 4096;

/// Performs an operation whose input is `chunks`.
pub(crate) async fn upload<Op: Operation, E: ToString>(
    runtime: &Arc<Runtime>,
    context: &OperationContext,
    request: Op,
    mut chunks: impl Stream<Item = Result<impl AsRef<[u8]>, E>> + Unpin,
) -> Result<Op::Answer, ToolError> {
    let (mut sender, mut answers) = runtime.begin(context, request).await?;
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|cause| ToolError::new(cause.to_string()))?;
        // A worker that has failed stops reading. The upload is still drained, since the client reads
        // the error only after it has sent everything.
        if !chunk.as_ref().is_empty() {
            let _ = sender.send(&Bytes::new(chunk.as_ref())).await;
        }
    }
    // An empty chunk marks the end.
    let _ = sender.send(&Bytes::new(&[])).await;
    drop(sender);
    runtime.answer(answers.next().await?)
}

/// Performs an operation whose output is bytes. The stream ends after its first error.
pub(crate) async fn download<Op: Operation<Answer = ()>>(
    runtime: Arc<Runtime>,
    context: OperationContext,
    request: Op,
) -> Result<impl Stream<Item = Result<Vec<u8>, ToolError>> + use<Op>, ToolError> {
    let (_, answers) = runtime.begin(&context, request).await?;
    Ok(stream::try_unfold((answers, runtime), async |(mut answers, runtime)| {
        match answers.next().await? {
            Event::Stdout(chunk) => Ok(Some((chunk.into_vec(), (answers, runtime)))),
            last => runtime.answer(last).map(|()| None),
        }
    }))
}

/// As [`upload`], from a file of toolgate's own.
pub(crate) async fn upload_from<Op: Operation>(
    runtime: &Arc<Runtime>,
    context: &OperationContext,
    request: Op,
    file: File,
) -> Result<Op::Answer, ToolError> {
    let read = || {
        let mut chunk = Vec::new();
        let size = (&file).take(CHUNK_SIZE).read_to_end(&mut chunk);
        size.map(|size| (size > 0).then_some(chunk)).transpose()
    };
    upload(runtime, context, request, stream::iter(std::iter::from_fn(read))).await
}

/// As [`download`], into a file of toolgate's own.
pub(crate) async fn download_to(
    runtime: &Arc<Runtime>,
    context: OperationContext,
    request: impl Operation<Answer = ()>,
    mut file: &File,
    max_size: u64,
) -> Result<(), ToolError> {
    let (mut chunks, mut size) = (pin!(download(runtime.clone(), context, request).await?), 0);
    while let Some(chunk) = chunks.next().await.transpose()? {
        size += chunk.len() as u64;
        if size > max_size {
            return Err(ToolError::new(format!(
                "the sandbox has sent more than {} MiB",
                max_size >> 20
            )));
        }
        file.write_all(&chunk)
            .map_err(|cause| ToolError::new(format!("cannot keep the sandbox's files: {cause}")))?;
    }
    Ok(())
}

/// Has `runtime` copy its workspace, for a draft or a fork. Also returns the snapshot of the copy. `bytes_copied` follows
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

/// Streams a patch of the changes since the baseline, or since the latest snapshot of the tree `since`. As with
/// `git add -A`, a new file that is ignored is left out. If a changed file has no stored copy, this fails
/// before the first byte, so that a partial patch is never mistaken for a complete one.
pub(crate) async fn diff(
    runtime: Arc<Runtime>,
    call: AdmittedCall,
    since: Option<i64>,
) -> Result<impl Stream<Item = Result<Vec<u8>, ToolError>> + use<>, ToolError> {
    let admission = call.admission();
    runtime.inspect(admission, Vec::new()).await?;
    let (tree, store) =
        (runtime.tree_id().expect("it has been inspected"), admission.store.with_own_connections());
    let compare = move |it: &mut StoreConnections| match since {
        Some(old) => it.copies.differences(old, tree),
        None => changes::between(&it.copies, tree),
    };
    let (mut changes, mut ignored) = (store.with(compare).await?, BTreeSet::new());
    changes.retain(|change| !change.path.is_in_git());
    let new = changes.iter().filter(|change| change.before.is_none());
    for paths in Vec::from_iter(new.map(|change| change.path.clone())).chunks(PATHS_IN_QUERY) {
        let answers = runtime.query(None, FindIgnored { paths: paths.into() }).await?;
        ignored.extend(
            paths
                .iter()
                .zip(answers)
                .filter(|&(_, is_ignored)| is_ignored)
                .map(|(path, _)| path.clone()),
        );
    }
    changes.retain(|change| !ignored.contains(&change.path));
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
