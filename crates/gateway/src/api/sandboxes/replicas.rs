//! Lets several gateways serve the same pod, with nothing shared but the cluster.
//!
//! The pod's record is in its annotations, and [`follow`] passes each change on. Its baseline is a file in the pod, which a
//! replica reads into its own store when it needs it. The agent can write that file, so the record has its digest.
//!
//! For any other sandbox, only [`mark`] does anything.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek};
use std::pin::pin;
use std::sync::Weak;
use std::time::Duration;

use futures_util::StreamExt;
use toolgate_protocol::sandbox::{GetFile, PutFile};

use super::copying::MAX_SIZE_FROM_POD;
use super::{Sandbox, Sandboxes};
use crate::admission::call::AdmittedCall;
use crate::base::error::ToolError;
use crate::plan::POD_BASELINE_FOLDER;
use crate::runtime::{OperationContext, PodRecords, transfer};
use crate::store::StoreConnections;
use crate::store::copies::StoreError;

const WATCH_PAUSE: Duration = Duration::from_secs(1);

pub(super) async fn follow(sandboxes: Weak<Sandboxes>, pods: PodRecords) {
    loop {
        if let Ok(records) = pods.watch() {
            let mut records = pin!(records);
            while let Some((record, sandboxes)) = records.next().await.zip(sandboxes.upgrade()) {
                let open = sandboxes.table.lock().open.get(&record.id).cloned();
                open.into_iter().for_each(|sandbox| sandbox.adopt(record.clone()));
            }
        }
        tokio::time::sleep(WATCH_PAUSE).await;
    }
}

/// Makes the workspace as it is now the baseline.
pub(crate) async fn mark(call: &AdmittedCall, sandbox: &Sandbox) -> Result<(), ToolError> {
    let tree = sandbox.tree();
    call.admission().store.with(move |it| it.copies.mark(tree)).await?;
    share_baseline(call, sandbox).await
}

pub(super) async fn share_baseline(
    call: &AdmittedCall,
    sandbox: &Sandbox,
) -> Result<(), ToolError> {
    if sandbox.pods().is_none() {
        return Ok(());
    }
    let (mut stored, tree, folder) =
        (sandbox.stored_baseline.lock().await, sandbox.tree(), sandbox.folder.clone());
    let write = move |it: &mut StoreConnections| {
        let file = tempfile::tempfile_in(folder)?;
        it.copies.write_baseline(tree, BufWriter::new(&file))?;
        Ok((digest_of(&file)?, file))
    };
    let (digest, file) = call.admission().store.with_own_connections().with(write).await?;
    let request = PutFile { path: baseline_path() };
    transfer::upload_from(&sandbox.runtime, &as_worker(call, sandbox), request, file).await?;
    sandbox.set_baseline(&digest).await?;
    *stored = Some(digest);
    Ok(())
}

/// Brings this process's copy of the baseline up to date.
pub(crate) async fn fetch_baseline(
    call: &AdmittedCall,
    sandbox: &Sandbox,
) -> Result<(), ToolError> {
    let mut stored = sandbox.stored_baseline.lock().await;
    sandbox.refresh().await?;
    let Some(digest) = sandbox.record().baseline.filter(|digest| Some(digest) != stored.as_ref())
    else {
        return Ok(());
    };
    let file = tempfile::tempfile_in(&sandbox.folder).map_err(StoreError::from)?;
    let request = GetFile { path: baseline_path() };
    transfer::download_to(
        &sandbox.runtime,
        as_worker(call, sandbox),
        request,
        &file,
        MAX_SIZE_FROM_POD,
    )
    .await?;
    let (tree, expected) = (sandbox.tree(), digest.clone());
    let read = move |it: &mut StoreConnections| match digest_of(&file)? == expected {
        true => it.copies.read_baseline(tree, BufReader::new(file)),
        false => {
            Err(std::io::Error::other("something in the pod has changed the copy of its baseline")
                .into())
        }
    };
    call.admission().store.with_own_connections().with(read).await?;
    sandbox.runtime.tracker().inspect(|tracker| tracker.restart());
    *stored = Some(digest);
    Ok(())
}

fn baseline_path() -> String {
    format!("{POD_BASELINE_FOLDER}/baseline")
}

/// Untracked, and as root where the sandbox has root, so that its default user cannot change the file.
fn as_worker(call: &AdmittedCall, sandbox: &Sandbox) -> OperationContext {
    let user = sandbox.record().spec.root.then(|| "0".into());
    OperationContext { user, is_tracked: false, ..OperationContext::new(call, None) }
}

/// Leaves the file at its start.
fn digest_of(mut file: &File) -> std::io::Result<String> {
    file.rewind()?;
    let digest = blake3::Hasher::new().update_reader(file)?.finalize();
    file.rewind().map(|()| digest.to_hex().to_string())
}
