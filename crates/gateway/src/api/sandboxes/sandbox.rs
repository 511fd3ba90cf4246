//! One separate sandbox that this process has open.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::storage::Storage;
use crate::api::agent::Agent;
use crate::base::error::{StartError, ToolError};
use crate::model::call::Refusal;
use crate::model::sandbox::{SandboxRecord, SandboxSettings, tree_of};
use crate::model::settings::Settings;
use crate::runtime::{PodRecords, Runtime};
use crate::services::executions::Executions;

pub(crate) struct Sandbox {
    pub(crate) id: String,
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) executions: Executions,
    pub(crate) folder: PathBuf,
    pub(super) settings: Arc<Settings>,
    record: watch::Sender<SandboxRecord>,
    /// Taken when the sandbox is removed.
    storage: Mutex<Option<Storage>>,
    used: Mutex<Instant>,
    /// For a pod that replicas share: the digest of the baseline that this process has in its store.
    pub(super) stored_baseline: tokio::sync::Mutex<Option<String>>,
}

impl Sandbox {
    /// Starts nothing. `start_limit` is as in [`SandboxSettings`].
    pub(super) fn new(
        agent: &Agent,
        record: SandboxRecord,
        storage: Storage,
        start_limit: Option<Duration>,
    ) -> Result<Arc<Self>, Refusal> {
        let folder = storage.folder().to_owned();
        let own = SandboxSettings { record: record.clone(), folder: folder.clone(), start_limit };
        let settings = Arc::new(agent.other_runtimes.sandbox(own)?);
        let runtime = agent
            .factory
            .create(record.spec.runtime().clone(), &settings)
            .map_err(Refusal::DidNotStart)?;
        Ok(Arc::new(Self {
            id: record.id.clone(),
            runtime: runtime.into(),
            executions: Executions::default(),
            folder,
            settings,
            record: watch::Sender::new(record),
            storage: Mutex::new(Some(storage)),
            used: Mutex::new(Instant::now()),
            stored_baseline: Default::default(),
        }))
    }

    pub(crate) fn record(&self) -> SandboxRecord {
        self.record.borrow().clone()
    }

    pub(super) fn changes(&self) -> watch::Receiver<SandboxRecord> {
        self.record.subscribe()
    }

    pub(super) fn is_owned_by(&self, owner: &str) -> bool {
        self.record.borrow().owner == owner
    }

    /// Whether its record is in the state folder.
    pub(super) fn is_stored(&self) -> bool {
        let spec = &self.record.borrow().spec;
        spec.persist && !spec.is_shared_pod()
    }

    pub(super) fn tree(&self) -> i64 {
        tree_of(&self.folder)
    }

    /// Present if replicas share it.
    pub(super) fn pods(&self) -> Option<PodRecords> {
        self.storage.lock().as_ref()?.pods.clone()
    }

    pub(super) fn touched(self: &Arc<Self>) -> Arc<Self> {
        *self.used.lock() = Instant::now();
        self.clone()
    }

    pub(super) fn idle_time(&self) -> Duration {
        self.used.lock().elapsed()
    }

    /// Stores the record as `change` leaves it, and only then acts on it.
    pub(crate) async fn update(
        &self,
        change: impl Fn(&mut SandboxRecord),
    ) -> Result<SandboxRecord, ToolError> {
        let revise = |record: &mut SandboxRecord| {
            // A change that was under way must not bring a deleted sandbox back.
            if record.revision == 0 || !record.is_deleted() {
                change(record);
            }
            record.revision += 1;
        };
        let mut record = self.record();
        match self.pods() {
            Some(pods) => record = pods.update(&record, revise).await?,
            None => {
                revise(&mut record);
                self.storage.lock().iter().try_for_each(|storage| storage.save(&record))?;
            }
        }
        self.adopt(record.clone());
        Ok(record)
    }

    /// A sandbox that is not ready yet has no stored record, and must not get one.
    pub(super) async fn set_baseline(&self, digest: &str) -> Result<(), ToolError> {
        let set = |record: &mut SandboxRecord| record.baseline = Some(digest.into());
        if self.record().revision == 0 {
            self.record.send_modify(set);
            return Ok(());
        }
        self.update(set).await.map(drop)
    }

    /// Reads the record again, if another replica could have changed it.
    pub(crate) async fn refresh(&self) -> Result<(), ToolError> {
        if let Some(pods) = self.pods() {
            self.adopt(pods.get(&self.id).await?.ok_or_else(|| StartError::lost("pod"))?);
        }
        Ok(())
    }

    /// Does nothing unless `record` is newer than the one at hand.
    pub(super) fn adopt(&self, record: SandboxRecord) {
        if record.revision > self.record.borrow().revision {
            // A list that this release cannot read allows nothing.
            let patterns =
                |names: &Vec<_>| self.settings.network.patterns_of(names).unwrap_or_default();
            self.runtime.narrow_network(record.spec.allow_net.as_ref().map(patterns));
            self.record.send_replace(record);
        }
    }

    pub(super) async fn remove(&self) {
        let Some(storage) = self.storage.lock().take() else { return };
        self.runtime.shut_down().await;
        storage.remove().await;
    }
}
