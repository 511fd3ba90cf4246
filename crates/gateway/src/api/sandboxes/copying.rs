//! Copies the files of a sandbox or a snapshot, for a new sandbox or a new snapshot.
//!
//! The stored tree is copied in every runtime, so the copy has its parent's baseline. The files themselves go by the
//! runtime's own means:
//!
//! | Runtime | From a sandbox | From a snapshot |
//! |---|---|---|
//! | on this machine | a worker copies the folder, as for a draft | the same |
//! | a container | the engine commits it | the image gets one more tag |
//! | a pod | the worker packs its folders into archives | the archives get one more link |

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use toolgate_protocol::call::{ErrorKind, Pack, Unpack};
use toolgate_protocol::draft::Export;

use super::storage::Storage;
use super::{Owner, Sandbox, Sandboxes, replicas};
use crate::admission::call::AdmittedCall;
use crate::api::agent::Agent;
use crate::base::error::{StartError, ToolError};
use crate::model::call::Refusal;
use crate::model::runtime::RuntimeSpec;
use crate::model::sandbox::{FOLDERS, SandboxRecord, SandboxSettings, name_of, tree_of};
use crate::model::settings::Role;
use crate::runtime::{Images, OperationContext, transfer};

/// What each of the [`FOLDERS`] is in a pod.
const IN_POD: [&str; 3] = [".", "~", "/tmp"];

/// For each file that a pod sends to the gateway's own disk.
pub(super) const MAX_SIZE_FROM_POD: u64 = 16 << 30;

pub(crate) struct Source(Origin);

enum Origin {
    Sandbox(Arc<Sandbox>),
    /// The storage keeps the snapshot from being removed.
    Snapshot(Box<(SandboxRecord, Storage)>),
}

impl From<Arc<Sandbox>> for Source {
    fn from(sandbox: Arc<Sandbox>) -> Self {
        Self(Origin::Sandbox(sandbox))
    }
}

impl Source {
    pub(super) fn record(&self) -> SandboxRecord {
        match &self.0 {
            Origin::Sandbox(sandbox) => sandbox.record(),
            Origin::Snapshot(snapshot) => snapshot.0.clone(),
        }
    }

    fn folder(&self) -> &Path {
        match &self.0 {
            Origin::Sandbox(sandbox) => &sandbox.folder,
            Origin::Snapshot(snapshot) => snapshot.1.folder(),
        }
    }

    pub(crate) fn tree(&self) -> i64 {
        tree_of(self.folder())
    }
}

impl Sandboxes {
    /// The snapshot or the sandbox with this id.
    pub(super) async fn source(
        self: &Arc<Self>,
        owner: &Owner<'_>,
        id: &str,
    ) -> Result<Source, Refusal> {
        match self.snapshot(owner, id) {
            Err(Refusal::UnknownSnapshot(_)) => {}
            found => return found,
        }
        match self.open(owner, id).await {
            Err(Refusal::UnknownSandbox(id)) => Err(Refusal::UnknownSnapshot(id)),
            found => found.map(Source::from),
        }
    }

    pub(crate) fn snapshot(&self, owner: &Owner, id: &str) -> Result<Source, Refusal> {
        Ok(Source(Origin::Snapshot(self.open_snapshot(owner, id)?.into())))
    }
}

/// Gives a new sandbox its files and its baseline, and starts it.
pub(super) async fn start(
    call: &AdmittedCall,
    agent: &Agent,
    sandbox: &Arc<Sandbox>,
    source: Option<Source>,
) -> Result<(), Refusal> {
    let (runtime, record) = (&sandbox.runtime, sandbox.record());
    if let Some(source) = &source {
        copy(
            call,
            agent,
            source,
            sandbox.settings.child.sandbox.as_ref().expect("it is a sandbox"),
        )
        .await?;
    }
    runtime.start_worker().await.map_err(Refusal::DidNotStart)?;
    match &source {
        Some(_) if matches!(runtime.spec(), RuntimeSpec::Pod { .. }) => {
            unpack_in_pod(call, sandbox).await?
        }
        Some(_) => {}
        // An image may have files there, which are no change.
        None if record.spec.workdir.is_some() && runtime.track(call.admission()).await? => {
            return Ok(replicas::mark(call, sandbox).await?);
        }
        None => return Ok(()),
    }
    Ok(replicas::share_baseline(call, sandbox).await?)
}

pub(super) async fn copy(
    call: &AdmittedCall,
    agent: &Agent,
    source: &Source,
    to: &SandboxSettings,
) -> Result<(), ToolError> {
    let live = match &source.0 {
        Origin::Sandbox(sandbox) => Some(sandbox),
        Origin::Snapshot(_) => None,
    };
    if let Some(sandbox) = live {
        replicas::fetch_baseline(call, sandbox).await?;
        if sandbox.runtime.track(call.admission()).await? {
            sandbox
                .runtime
                .unless_lost(sandbox.runtime.inspect(call.admission(), Vec::new()).await)
                .await?;
        }
    }
    let (tree, from) = (tree_of(&to.folder), source.tree());
    call.admission().store.with(move |it| it.copies.fork(tree, from)).await?;

    let copied = match (to.record.spec.runtime(), live) {
        (RuntimeSpec::Container { engine, .. }, _) => {
            let images = Images::find(
                *engine,
                &agent.runtime().host_access().writable,
                &agent.factory.state,
            )?;
            let from = name_of(source.folder());
            let copied = if live.is_some() {
                images.commit(from, to.name()).await
            } else {
                images.share(from, to.name()).await
            };
            copied.map_err(Into::into)
        }
        (RuntimeSpec::Pod { .. }, Some(sandbox)) => pack_from_pod(call, sandbox, &to.folder).await,
        (RuntimeSpec::Pod { .. }, None) => FOLDERS.iter().try_for_each(|name| {
            let archive = source.folder().join(name);
            Ok(fs::hard_link(&archive, to.folder.join(name))
                .map_err(StartError::cannot("link", &archive))?)
        }),
        _ => copy_folder(call, agent, source.folder(), to).await,
    };
    match live {
        // Its files may have been deleted under the copying.
        Some(sandbox) if sandbox.runtime.limiter().is_closed() => {
            Err(sandbox.runtime.limiter().reason())
        }
        Some(sandbox) => sandbox.runtime.unless_lost(copied).await,
        None => copied,
    }
}

async fn copy_folder(
    call: &AdmittedCall,
    agent: &Agent,
    from: &Path,
    to: &SandboxSettings,
) -> Result<(), ToolError> {
    let role = Role::Copy { from: from.into(), to: to.clone().into() };
    let copier = agent
        .factory
        .start(agent.settings.child(agent.runtime().host_access(), role).into())
        .await?;
    let [workspace, others @ ..] = FOLDERS;
    let others = others.map(|name| (from.join(name), to.folder.join(name))).into();
    let request =
        Export { to: to.folder.join(workspace), may_overlay: false, is_exact: true, others };
    let exported = async {
        copier.track(call.admission()).await?;
        transfer::export(&copier, call, request, &AtomicU64::default()).await
    };
    let exported = exported.await;
    // The kernel takes a while to tear a sandbox down, and nothing depends on that.
    tokio::spawn(async move { copier.shut_down().await });
    let (exported, listings) = exported?;
    if let Some(path) = exported.unreadable.first() {
        return Err(ToolError::new(format!(
            "cannot copy the sandbox: {path:.300}, in its workspace, home or /tmp, cannot be read"
        )));
    }
    let tree = tree_of(&to.folder);
    Ok(call.admission().store.with(move |it| it.copies.update_snapshot(tree, &listings)).await?)
}

async fn pack_from_pod(call: &AdmittedCall, sandbox: &Sandbox, to: &Path) -> Result<(), ToolError> {
    if sandbox.runtime.folder() == Some("/") {
        return Err(ToolError::new("a pod is copied by its workdir, so that cannot be /"));
    }
    for (name, path) in FOLDERS.into_iter().zip(IN_POD) {
        let (context, archive) = (in_pod(call, sandbox, path), to.join(name));
        let file = fs::File::create(&archive).map_err(StartError::cannot("create", &archive))?;
        // An image need not have a home or a `/tmp`.
        match transfer::download_to(
            &sandbox.runtime,
            context,
            Pack { path: path.into() },
            &file,
            MAX_SIZE_FROM_POD,
        )
        .await
        {
            Err(why) if path != "." && why.kind == Some(ErrorKind::NotFound) => {}
            packed => packed?,
        }
    }
    Ok(())
}

async fn unpack_in_pod(call: &AdmittedCall, sandbox: &Sandbox) -> Result<(), ToolError> {
    for (name, path) in FOLDERS.into_iter().zip(IN_POD) {
        let archive = sandbox.folder.join(name);
        let file = fs::File::open(&archive).map_err(StartError::cannot("open", &archive))?;
        let _ = fs::remove_file(archive);
        if file.metadata().is_ok_and(|found| found.len() > 0) {
            // What the parent has deleted from the image's workdir must be gone here too.
            let replaced = Vec::from_iter((path == ".").then(String::new));
            let context = in_pod(call, sandbox, path);
            let keeps_owners = context.user.is_some();
            let request = Unpack { path: path.into(), replaced, is_seed: false, keeps_owners };
            transfer::upload_from(&sandbox.runtime, &context, request, file).await?;
        }
    }
    Ok(())
}

/// With `root`, files may belong to any user, so root copies them. But `~` must stay the default user's.
fn in_pod(call: &AdmittedCall, sandbox: &Sandbox, path: &str) -> OperationContext {
    let user = (sandbox.record().spec.root && path != "~").then(|| "0".into());
    OperationContext { user, ..OperationContext::new(call, None) }
}
