//! Separate sandboxes, each with a workspace of its own, an owner and a time to live.
//!
//! [`Sandboxes`] lists those that this process has open, and ends each on time. A [`Sandbox`] joins a record, a runtime
//! and the `storage` of its files. One that persists is opened again from its record, when a request first names it.
//! `copying` makes forks and `snapshots`, and `replicas` keeps a pod that several gateways share up to date.

mod copying;
mod info;
pub(super) mod replicas;
mod sandbox;
mod snapshots;
mod storage;

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use toolgate_protocol::call::ErrorKind;

use super::agent::Agent;
use crate::admission::Admission;
use crate::admission::call::AdmittedCall;
use crate::base::error::{StartError, ToolError};
use crate::base::keys;
use crate::base::state::State;
use crate::model::call::{Caller, Refusal};
use crate::model::sandbox::{SandboxRecord, is_pods_id};
use crate::runtime::Runtime;
use crate::store::sandboxes::{self as stored, Kind};
pub(crate) use copying::Source;
pub use info::{SandboxChange, SandboxInfo, SandboxRequest, SandboxStatus, SnapshotInfo};
pub(crate) use sandbox::Sandbox;
use storage::Storage;

/// A sandbox that persists loses its worker after this long with no call and no process.
const IDLE_LIMIT: Duration = Duration::from_secs(10);
/// A short-lived server exits before its first sweep.
const FIRST_SWEEP: Duration = Duration::from_secs(2);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// With more sandboxes than this still being removed, a new one waits, so that the disk does not fill up.
const MAX_REMOVALS: usize = 16;
/// How many expired sandboxes can be told from ones that never were.
const REMEMBERED: usize = 4096;

pub(crate) struct Sandboxes {
    state: Arc<State>,
    admission: Arc<Admission>,
    capacity: usize,
    table: Mutex<Table>,
    /// How many sandboxes are still being removed.
    removals: watch::Sender<usize>,
}

#[derive(Default)]
struct Table {
    open: HashMap<String, Arc<Sandbox>>,
    starting: usize,
    /// Ids, each with its owner.
    expired: VecDeque<(String, String)>,
    /// The agents whose pods are being watched.
    watched: HashSet<Option<String>>,
    tasks: JoinSet<()>,
    is_closed: bool,
}

/// Who acts. A sandbox or a snapshot is seen only by the key that made it, and only as the same agent.
#[derive(Clone)]
pub(crate) struct Owner<'a> {
    pub(crate) agent: &'a Agent,
    digest: String,
}

/// Holds a place for a sandbox that is starting. If the start fails or is given up, dropping it removes the sandbox.
struct Starting<'a> {
    sandboxes: &'a Arc<Sandboxes>,
    sandbox: Option<Arc<Sandbox>>,
}

impl<'a> Owner<'a> {
    pub(super) fn new(caller: &Caller, agent: &'a Agent) -> Self {
        let identity = serde_json::json!([caller.key_digest, agent.name]);
        Self { agent, digest: keys::digest(&identity.to_string()) }
    }
}

impl Sandboxes {
    pub(crate) fn new(capacity: usize, state: Arc<State>, admission: Arc<Admission>) -> Arc<Self> {
        Arc::new(Self {
            state,
            admission,
            capacity,
            table: Mutex::default(),
            removals: Default::default(),
        })
    }

    /// The record of the sandbox that `request` asks for, and the files that it starts with. Fails if the operator has
    /// not granted all of that.
    pub(crate) async fn prepare(
        self: &Arc<Self>,
        owner: &Owner<'_>,
        request: &SandboxRequest,
    ) -> Result<(SandboxRecord, Option<Source>), Refusal> {
        let (mut spec, mut source) = (request.spec.clone(), None);
        if let Some(id) = &request.from {
            let parent = source.insert(self.source(owner, id).await?).record().spec;
            let fixed = |field| {
                Refusal::Invalid(format!("{field} cannot differ from that of the sandbox's parent"))
            };
            spec = parent.for_child(spec).map_err(fixed)?;
        }
        spec.runtime = Some(owner.agent.other_runtimes.check_sandbox(&spec)?);
        Ok((
            SandboxRecord::new(
                owner.digest.clone(),
                spec,
                request.labels.clone(),
                request.from.clone(),
            ),
            source,
        ))
    }

    pub(crate) async fn create(
        self: &Arc<Self>,
        call: &AdmittedCall,
        agent: &Agent,
        request: &SandboxRequest,
        (record, source): (SandboxRecord, Option<Source>),
    ) -> Result<SandboxInfo, Refusal> {
        let mut starting = self.reserve()?;
        let _ = self.removals.subscribe().wait_for(|&count| count <= MAX_REMOVALS).await;
        let storage = Storage::create(self, agent, Kind::Sandbox, &record).await?;
        let sandbox = starting
            .sandbox
            .insert(Sandbox::new(agent, record, storage, Some(request.start_limit))?)
            .clone();
        copying::start(call, agent, &sandbox, source).await?;
        let record = sandbox.update(|record| record.live_for(request.time_to_live)).await?;
        self.insert(&mut self.table.lock(), &sandbox, agent)?;
        starting.sandbox = None;
        Ok(SandboxInfo::of(&record))
    }

    fn reserve(self: &Arc<Self>) -> Result<Starting<'_>, Refusal> {
        let mut table = self.table.lock();
        let unstored = table.open.values().filter(|sandbox| !sandbox.is_stored()).count();
        let room = self.capacity.saturating_sub(unstored + table.starting);
        // Counting the folders is quicker, but some of those may be on their way out.
        if Kind::Sandbox.count(&self.state) >= room && Kind::Sandbox.list(&self.state).len() >= room
        {
            let most = self.capacity;
            return Err(Refusal::TooMany(format!(
                "there are {most} sandboxes already (--max-sandboxes); delete one"
            )));
        }
        table.starting += 1;
        Ok(Starting { sandboxes: self, sandbox: None })
    }

    fn insert(
        self: &Arc<Self>,
        table: &mut Table,
        sandbox: &Arc<Sandbox>,
        agent: &Agent,
    ) -> Result<(), Refusal> {
        if table.is_closed {
            return Err(Refusal::DidNotStart(StartError::new("toolgate is shutting down")));
        }
        while table.tasks.try_join_next().is_some() {}
        table.tasks.spawn(supervise(Arc::downgrade(self), sandbox.clone()));
        if let Some(pods) = sandbox.pods().filter(|_| table.watched.insert(agent.name.clone())) {
            table.tasks.spawn(replicas::follow(Arc::downgrade(self), pods));
        }
        table.open.insert(sandbox.id.clone(), sandbox.clone());
        Ok(())
    }

    /// Oldest first.
    pub(crate) async fn list(&self, owner: &Owner<'_>) -> Result<Vec<SandboxInfo>, Refusal> {
        let mut records = Kind::Sandbox.list(&self.state);
        if let Some(pods) = owner.agent.other_runtimes.pods() {
            records.extend(pods.list(Some(&owner.digest)).await.map_err(ToolError::from)?);
        }
        let open = Vec::from_iter(self.table.lock().open.values().map(|sandbox| sandbox.record()));
        records.extend(open.into_iter().filter(|record| !record.spec.persist));
        records.retain(|record| record.owner == owner.digest);
        records.sort_by_key(|record| record.created_ms);
        Ok(records.iter().map(SandboxInfo::of).collect())
    }

    pub(crate) fn runtimes(&self) -> Vec<Arc<Runtime>> {
        self.table.lock().open.values().map(|sandbox| sandbox.runtime.clone()).collect()
    }

    pub(crate) fn count(&self) -> usize {
        self.table.lock().open.len()
    }

    /// Finds a sandbox that is open. Another owner's sandbox gives the same error as one that does not exist.
    pub(crate) fn get(&self, owner: &Owner, id: &str) -> Result<Arc<Sandbox>, Refusal> {
        let table = self.table.lock();
        match table.open.get(id).filter(|sandbox| sandbox.is_owned_by(&owner.digest)) {
            Some(sandbox) => Ok(sandbox.touched()),
            None if table.expired.iter().any(|known| known.0 == id && known.1 == owner.digest) => {
                Err(expired(id).into())
            }
            None => Err(Refusal::UnknownSandbox(format!("{id:.100}"))),
        }
    }

    /// As [`Self::get`], but also opens a sandbox that has persisted, or that another replica has made.
    pub(crate) async fn open(
        self: &Arc<Self>,
        owner: &Owner<'_>,
        id: &str,
    ) -> Result<Arc<Sandbox>, Refusal> {
        let record = match self.get(owner, id) {
            Err(Refusal::UnknownSandbox(_)) => self.stored_record(owner, id).await?,
            known => return known,
        };
        if record.has_expired() {
            return Err(expired(id).into());
        }
        let sandbox = {
            let mut table = self.table.lock();
            if let Some(opened_meanwhile) = table.open.get(id) {
                return Ok(opened_meanwhile.clone());
            }
            let storage = Storage::open(self, owner.agent, Kind::Sandbox, &record)?;
            let sandbox = Sandbox::new(owner.agent, record, storage, None)?;
            self.insert(&mut table, &sandbox, owner.agent)?;
            sandbox
        };
        // A change since the first reading came too early for the watch to pass it on.
        sandbox.refresh().await?;
        Ok(sandbox)
    }

    async fn stored_record(&self, owner: &Owner<'_>, id: &str) -> Result<SandboxRecord, Refusal> {
        let found = match is_pods_id(id).then(|| owner.agent.other_runtimes.pods()).flatten() {
            Some(pods) => pods.get(id).await.map_err(ToolError::from)?,
            None => Kind::Sandbox.read(&self.state, id),
        };
        found
            .filter(|record| record.owner == owner.digest && !record.is_deleted())
            .ok_or_else(|| Refusal::UnknownSandbox(format!("{id:.100}")))
    }

    /// For a sandbox that has persisted, and that this server's flags do not let it open.
    pub(crate) async fn delete_unopened(
        &self,
        _: &AdmittedCall,
        owner: &Owner<'_>,
        id: &str,
    ) -> Result<(), Refusal> {
        let mut record = self.stored_record(owner, id).await?;
        let storage = Storage::open(self, owner.agent, Kind::Sandbox, &record)?;
        record.delete();
        storage.save(&record).map_err(ToolError::from)?;
        storage.remove().await;
        Ok(())
    }

    /// Returns once the sandbox is gone for good and its commands are dead. Its files go afterwards.
    pub(crate) async fn delete(
        self: &Arc<Self>,
        _: &AdmittedCall,
        sandbox: Arc<Sandbox>,
    ) -> Result<(), ToolError> {
        let sandboxes = self.clone();
        // In a task, so that a client which hangs up cannot leave the job half done.
        let deleting = tokio::spawn(async move {
            match sandbox.update(SandboxRecord::delete).await {
                Err(why) if why.kind != Some(ErrorKind::SandboxLost) => return Err(why),
                _ => sandboxes.end(&sandbox).await,
            }
            Ok(())
        });
        deleting.await.map_err(|cause| ToolError::new(cause.to_string()))?
    }

    async fn end(self: &Arc<Self>, sandbox: &Arc<Sandbox>) {
        let record = sandbox.record();
        let has_expired = record.has_expired() && !record.is_deleted();
        {
            let mut table = self.table.lock();
            if table.open.remove(&record.id).is_some() && has_expired {
                table.expired.push_front((record.id.clone(), record.owner));
                table.expired.truncate(REMEMBERED);
            }
        }
        let reason = if has_expired {
            expired(&record.id)
        } else {
            ToolError::of_kind(ErrorKind::SandboxLost, "the sandbox has been deleted")
        };
        let removal = Removal::begin(self);
        sandbox.runtime.interrupt(reason).await;
        let sandbox = sandbox.clone();
        removal.finish(async move { sandbox.remove().await });
    }

    /// Removes what has expired while no toolgate had it open.
    pub(crate) async fn sweep(self: Arc<Self>, agents: Arc<[Agent]>) {
        sleep(FIRST_SWEEP).await;
        loop {
            let writable =
                agents.iter().flat_map(|agent| agent.runtime().host_access().writable.clone());
            let writable = Vec::from_iter(writable);
            for (folder, record) in stored::leftovers(&self.state) {
                Storage::of_leftover(&self, folder, &record, &writable).remove().await;
            }
            for pods in agents.iter().filter_map(|agent| agent.other_runtimes.pods()) {
                if let Err(error) = pods.delete_expired().await {
                    tracing::warn!(%error, "cannot delete the pods of expired sandboxes");
                }
            }
            sleep(SWEEP_INTERVAL).await;
        }
    }

    /// Ends every sandbox's processes, and removes those that do not persist.
    pub(crate) async fn close(&self) {
        let open = {
            let mut table = self.table.lock();
            table.is_closed = true;
            table.tasks.abort_all();
            std::mem::take(&mut table.open)
        };
        join_all(open.values().map(async |sandbox| match sandbox.record().spec.persist {
            true => sandbox.runtime.shut_down().await,
            false => sandbox.remove().await,
        }))
        .await;
        let _ = self.removals.subscribe().wait_for(|&count| count == 0).await;
    }
}

/// Counts as one of [`Sandboxes::removals`] until it is dropped.
struct Removal(Arc<Sandboxes>);

impl Removal {
    fn begin(sandboxes: &Arc<Sandboxes>) -> Self {
        sandboxes.removals.send_modify(|count| *count += 1);
        Self(sandboxes.clone())
    }

    fn finish(self, removing: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(async move {
            removing.await;
            drop(self);
        });
    }
}

impl Drop for Removal {
    fn drop(&mut self) {
        self.0.removals.send_modify(|count| *count -= 1);
    }
}

impl Drop for Starting<'_> {
    fn drop(&mut self) {
        self.sandboxes.table.lock().starting -= 1;
        if let Some(sandbox) = self.sandbox.take() {
            Removal::begin(self.sandboxes).finish(async move { sandbox.remove().await });
        }
    }
}

/// Ends `sandbox` when its time is up, and meanwhile stops its worker whenever that is idle.
async fn supervise(sandboxes: Weak<Sandboxes>, sandbox: Arc<Sandbox>) {
    let mut changes = sandbox.changes();
    loop {
        let record = changes.borrow_and_update().clone();
        if record.has_expired() {
            // Another replica may have extended the time.
            match sandbox.refresh().await {
                Ok(()) if !sandbox.record().has_expired() => continue,
                Err(why) if why.kind.is_none() && !record.is_deleted() => sleep(IDLE_LIMIT).await,
                _ => break,
            }
        }
        let until_next_look = if record.spec.persist { IDLE_LIMIT / 2 } else { Duration::MAX };
        let _ =
            tokio::time::timeout(record.time_left().min(until_next_look), changes.changed()).await;
        if record.spec.persist && sandbox.idle_time() >= IDLE_LIMIT {
            sandbox.runtime.stop_worker_if_idle().await;
        }
    }
    if let Some(sandboxes) = sandboxes.upgrade() {
        sandboxes.end(&sandbox).await;
    }
}

fn expired(id: &str) -> ToolError {
    ToolError::of_kind(
        ErrorKind::Expired,
        format!("unknown sandbox: {id}. Its time to live has ended"),
    )
}
