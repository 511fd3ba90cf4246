//! Snapshots: the files of a sandbox at one time, from which any number of sandboxes can start.

use std::sync::Arc;
use std::time::Duration;

use super::storage::Storage;
use super::{Owner, Removal, Sandbox, Sandboxes, SnapshotInfo, copying};
use crate::admission::call::AdmittedCall;
use crate::base::error::ToolError;
use crate::model::call::Refusal;
use crate::model::sandbox::{Labels, SandboxRecord, SandboxSettings, SandboxSpec};
use crate::store::sandboxes::Kind;

const MAX_SNAPSHOTS: usize = 1024;

impl Sandboxes {
    pub(crate) async fn create_snapshot(
        &self,
        call: &AdmittedCall,
        owner: &Owner<'_>,
        sandbox: Arc<Sandbox>,
        labels: Labels,
        time_to_live: Duration,
    ) -> Result<SnapshotInfo, Refusal> {
        // Counting folders is quicker than reading records, but includes the snapshots that are being removed.
        if Kind::Snapshot.count(&self.state) >= MAX_SNAPSHOTS
            && Kind::Snapshot.list(&self.state).len() >= MAX_SNAPSHOTS
        {
            return Err(Refusal::TooMany(format!(
                "there are {MAX_SNAPSHOTS} snapshots already; delete one"
            )));
        }
        let spec = SandboxSpec { persist: false, ..sandbox.record().spec };
        let mut record =
            SandboxRecord::new(owner.digest.clone(), spec, labels, Some(sandbox.id.clone()));
        let storage = Storage::create(self, owner.agent, Kind::Snapshot, &record).await?;
        let to = SandboxSettings {
            record: record.clone(),
            folder: storage.folder().into(),
            start_limit: None,
        };
        if let Err(why) = copying::copy(call, owner.agent, &sandbox.into(), &to).await {
            storage.remove().await;
            return Err(why.into());
        }
        record.live_for(time_to_live);
        storage.save(&record).map_err(ToolError::from)?;
        Ok(SnapshotInfo::of(&record))
    }

    /// Oldest first.
    pub(crate) fn snapshots(&self, owner: &Owner) -> Vec<SnapshotInfo> {
        let mut records = Kind::Snapshot.list(&self.state);
        records.retain(|record| record.owner == owner.digest);
        records.sort_by_key(|record| record.created_ms);
        records.iter().map(SnapshotInfo::of).collect()
    }

    /// Its files go afterwards, once no sandbox is being made from them.
    pub(crate) fn delete_snapshot(
        self: &Arc<Self>,
        _: &AdmittedCall,
        owner: &Owner,
        id: &str,
    ) -> Result<(), Refusal> {
        let (mut record, storage) = self.open_snapshot(owner, id)?;
        record.delete();
        storage.save(&record).map_err(ToolError::from)?;
        Removal::begin(self).finish(storage.remove());
        Ok(())
    }

    /// Another owner's snapshot gives the same error as one that does not exist.
    pub(super) fn open_snapshot(
        &self,
        owner: &Owner,
        id: &str,
    ) -> Result<(SandboxRecord, Storage), Refusal> {
        let read = || {
            let record = Kind::Snapshot.read(&self.state, id);
            let own = record.filter(|record| record.owner == owner.digest && !record.has_expired());
            own.ok_or_else(|| Refusal::UnknownSnapshot(id.into()))
        };
        let storage = Storage::open(self, owner.agent, Kind::Snapshot, &read()?);
        // It may have been deleted before it was locked.
        Ok((read()?, storage?))
    }
}
