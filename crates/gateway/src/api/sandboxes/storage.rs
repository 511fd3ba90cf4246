//! Owns all that a sandbox or a snapshot has outside this process: its folder, its stored tree, and its container, image
//! or pod.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::Sandboxes;
use crate::api::agent::Agent;
use crate::base::error::{StartError, ToolError};
use crate::base::lease::Lease;
use crate::model::call::Refusal;
use crate::model::runtime::RuntimeSpec;
use crate::model::sandbox::{SandboxRecord, name_of, tree_of};
use crate::runtime::{Images, PodRecords};
use crate::store::Store;
use crate::store::copies::claim;
use crate::store::sandboxes::{Kind, RecordFolder};

pub(super) struct Storage {
    id: String,
    holder: Holder,
    /// Present for a runtime that is a container.
    images: Option<Images>,
    /// Present for a pod that replicas share.
    pub(super) pods: Option<PodRecords>,
    store: Store,
}

enum Holder {
    /// It ends with this process, and a claim keeps its tree from being pruned until then.
    Leased { lease: Lease, _claim: File },
    /// Its tree is pinned.
    Stored(RecordFolder),
}

impl Storage {
    pub(super) async fn create(
        sandboxes: &Sandboxes,
        agent: &Agent,
        kind: Kind,
        record: &SandboxRecord,
    ) -> Result<Self, Refusal> {
        if kind == Kind::Sandbox && (!record.spec.persist || record.spec.is_shared_pod()) {
            return Self::new(sandboxes, agent, leased(sandboxes)?, record);
        }
        let folder =
            RecordFolder::create(&sandboxes.state, kind, record).map_err(ToolError::from)?;
        let tree = tree_of(&folder.path);
        sandboxes
            .admission
            .store
            .with(move |it| it.copies.pin(tree, tree))
            .await
            .map_err(ToolError::from)?;
        Self::new(sandboxes, agent, Holder::Stored(folder), record)
    }

    pub(super) fn open(
        sandboxes: &Sandboxes,
        agent: &Agent,
        kind: Kind,
        record: &SandboxRecord,
    ) -> Result<Self, Refusal> {
        if record.spec.is_shared_pod() {
            return Self::new(sandboxes, agent, leased(sandboxes)?, record);
        }
        let folder =
            RecordFolder::open(&sandboxes.state, kind, &record.id).map_err(ToolError::from)?;
        Self::new(sandboxes, agent, Holder::Stored(folder.ok_or(Refusal::InUse)?), record)
    }

    /// If the engine is missing, the rest is removed all the same.
    pub(super) fn of_leftover(
        sandboxes: &Sandboxes,
        folder: RecordFolder,
        record: &SandboxRecord,
        writable: &[PathBuf],
    ) -> Self {
        Self {
            id: record.id.clone(),
            holder: Holder::Stored(folder),
            images: images(sandboxes, record, writable).unwrap_or_default(),
            pods: None,
            store: sandboxes.admission.store.clone(),
        }
    }

    fn new(
        sandboxes: &Sandboxes,
        agent: &Agent,
        holder: Holder,
        record: &SandboxRecord,
    ) -> Result<Self, Refusal> {
        let images = images(sandboxes, record, &agent.runtime().host_access().writable);
        Ok(Self {
            id: record.id.clone(),
            holder,
            images: images.map_err(Refusal::DidNotStart)?,
            pods: record.spec.is_shared_pod().then(|| agent.other_runtimes.pods()).flatten(),
            store: sandboxes.admission.store.clone(),
        })
    }

    pub(super) fn folder(&self) -> &Path {
        match &self.holder {
            Holder::Leased { lease, .. } => &lease.path,
            Holder::Stored(folder) => &folder.path,
        }
    }

    pub(super) fn save(&self, record: &SandboxRecord) -> Result<(), StartError> {
        match &self.holder {
            Holder::Leased { .. } => Ok(()),
            Holder::Stored(folder) => folder.save(record),
        }
    }

    /// Call this only once no worker of the sandbox is running.
    pub(super) async fn remove(self) {
        let (name, tree) = (name_of(self.folder()).to_owned(), tree_of(self.folder()));
        let Self { id, holder, images, pods, store } = self;
        let waiting = tokio::task::spawn_blocking(|| match holder {
            Holder::Stored(folder) => folder.wait_for_readers().map(|()| Holder::Stored(folder)),
            leased => Ok(leased),
        });
        let Ok(Ok(holder)) = waiting.await else { return };
        if let Some(images) = images {
            images.remove(&name).await;
        }
        if let Some(pods) = pods
            && let Err(error) = pods.delete(&id).await
        {
            tracing::warn!(%error, "a sandbox's pod is left to expire");
        }
        let forget =
            store.with(move |it| it.copies.unpin(tree).map(|()| claim::remove(tree, &it.state)));
        if let Err(error) = forget.await {
            tracing::warn!(%error, "a sandbox's copies are left in the store");
        }
        // Deleting a large workspace blocks.
        let _ = tokio::task::spawn_blocking(|| match holder {
            Holder::Stored(folder) => folder.remove(),
            leased => drop(leased),
        })
        .await;
    }
}

fn leased(sandboxes: &Sandboxes) -> Result<Holder, Refusal> {
    let lease = Lease::new(&sandboxes.state).map_err(Refusal::DidNotStart)?;
    let claim =
        claim::claim(tree_of(&lease.path), false, &sandboxes.state).map_err(ToolError::from)?;
    Ok(Holder::Leased { lease, _claim: claim })
}

fn images(
    sandboxes: &Sandboxes,
    record: &SandboxRecord,
    writable: &[PathBuf],
) -> Result<Option<Images>, StartError> {
    let RuntimeSpec::Container { engine, .. } = record.spec.runtime() else { return Ok(None) };
    Images::find(*engine, writable, &sandboxes.state).map(Some)
}
