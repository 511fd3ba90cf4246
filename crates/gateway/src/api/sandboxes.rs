//! Separate sandboxes, each with an empty workspace, an owner and a time to live.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::AbortHandle;
use toolgate_protocol::plan::Limits;

use crate::admission::call::AdmittedCall;
use crate::base::error::StartError;
use crate::model::call::{Caller, Refusal};
use crate::model::runtime::RuntimeSpec;
use crate::runtime::Runtime;

pub struct SandboxRequest {
    pub runtime: Option<RuntimeSpec>,
    pub limits: Limits,
    pub env: BTreeMap<String, String>,
    pub time_to_live: Duration,
}

impl SandboxRequest {
    /// A variable's value may be a secret that we were never told of.
    pub(crate) fn logged(&self) -> Value {
        let Limits { memory, cpus, pids } = self.limits;
        let runtime = self.runtime.as_ref().map(RuntimeSpec::to_string);
        json!({
            "runtime": runtime, "memory": memory, "cpus": cpus, "pids": pids,
            "env": self.env.keys().collect::<Vec<_>>(), "ttl_seconds": self.time_to_live.as_secs(),
        })
    }
}

/// A sandbox is seen only by the one who made it, and only as the same agent.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Owner {
    caller: String,
    agent: Option<String>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct SandboxInfo {
    pub id: String,
    runtime: String,
    /// RFC 3339.
    created_at: String,
    expires_at: String,
}

pub(crate) struct Sandboxes {
    entries: Mutex<HashMap<String, Entry>>,
    /// A slot is held from before a start until after the removal. Closed at shutdown.
    slots: Arc<Semaphore>,
    capacity: usize,
}

struct Entry {
    owner: Owner,
    info: SandboxInfo,
    runtime: Arc<Runtime>,
    expiry: AbortHandle,
    _slot: OwnedSemaphorePermit,
}

impl Sandboxes {
    pub(crate) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self {
            entries: Mutex::default(),
            slots: Semaphore::new(capacity).into(),
            capacity,
        })
    }

    /// `starting` is awaited only if there is room for another sandbox.
    pub(crate) async fn create(
        self: &Arc<Self>,
        _: &AdmittedCall,
        id: String,
        owner: Owner,
        starting: impl Future<Output = Result<Arc<Runtime>, StartError>>,
        time_to_live: Duration,
    ) -> Result<SandboxInfo, Refusal> {
        let full = || {
            let most = self.capacity;
            Refusal::TooMany(format!(
                "there are {most} sandboxes already (--max-sandboxes); delete one"
            ))
        };
        let slot = self.slots.clone().try_acquire_owned().map_err(|_| full())?;
        let runtime = starting.await.map_err(Refusal::DidNotStart)?;
        if self.slots.is_closed() {
            runtime.shut_down().await;
            return Err(Refusal::DidNotStart(StartError::new("toolgate is shutting down")));
        }

        let now = Timestamp::now();
        let info = SandboxInfo {
            id: id.clone(),
            runtime: runtime.spec().to_string(),
            created_at: format!("{now:.3}"),
            expires_at: format!("{:.3}", now + time_to_live),
        };
        let (sandboxes, expiring, same_owner) = (self.clone(), id.clone(), owner.clone());
        let expiry = tokio::spawn(async move {
            tokio::time::sleep(time_to_live).await;
            let _ = sandboxes.remove(&same_owner, &expiring).await;
        });
        let entry = Entry {
            owner,
            info: info.clone(),
            runtime,
            expiry: expiry.abort_handle(),
            _slot: slot,
        };
        self.entries.lock().insert(id, entry);
        Ok(info)
    }

    pub(crate) fn list(&self, owner: &Owner) -> Vec<SandboxInfo> {
        let entries = self.entries.lock();
        let mut own: Vec<_> =
            entries.values().filter(|e| e.owner == *owner).map(|e| e.info.clone()).collect();
        own.sort_by(|a, b| a.created_at.cmp(&b.created_at));
        own
    }

    pub(crate) fn runtimes(&self) -> Vec<Arc<Runtime>> {
        self.entries.lock().values().map(|entry| entry.runtime.clone()).collect()
    }

    pub(crate) fn count(&self) -> usize {
        self.entries.lock().len()
    }

    /// Another owner's sandbox gives the same error as one that does not exist.
    pub(crate) fn get(&self, owner: &Owner, id: &str) -> Result<Arc<Runtime>, Refusal> {
        let found = self
            .entries
            .lock()
            .get(id)
            .filter(|entry| entry.owner == *owner)
            .map(|e| e.runtime.clone());
        found.ok_or_else(|| Refusal::UnknownSandbox(format!("{id:.100}")))
    }

    pub(crate) async fn delete(
        &self,
        _: &AdmittedCall,
        owner: &Owner,
        id: &str,
    ) -> Result<(), Refusal> {
        self.remove(owner, id).await
    }

    async fn remove(&self, owner: &Owner, id: &str) -> Result<(), Refusal> {
        self.get(owner, id)?;
        let entry = self.entries.lock().remove(id);
        // In a task, so that a client which hangs up cannot leave the job half done.
        let _ = tokio::spawn(join_all(entry.map(Entry::end))).await;
        Ok(())
    }

    pub(crate) async fn delete_all(&self) {
        self.slots.close();
        let entries = std::mem::take(&mut *self.entries.lock());
        join_all(entries.into_values().map(Entry::end)).await;
    }
}

impl Entry {
    async fn end(self) {
        self.expiry.abort();
        self.runtime.shut_down().await;
        // Deleting a large workspace blocks.
        let _ = tokio::task::spawn_blocking(move || drop(self)).await;
    }
}

impl Owner {
    pub(super) fn new(caller: &Caller, agent: Option<&String>) -> Self {
        Self { caller: caller.identity(), agent: agent.cloned() }
    }
}
