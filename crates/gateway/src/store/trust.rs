//! A workspace's trust record: the [`Claim`]s that are in effect there, and those that are held back.
//!
//! The record is `trust.json`, in the workspace's folder of the state, which no agent can reach. Each start
//! updates the record, and `toolgate trust` accepts what is held back.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::error::StartError;
use crate::base::state::{self, State};
use crate::model::trust::Claim;

const FORMAT: u32 = 1;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrustRecord {
    #[serde(skip)]
    pub(crate) path: PathBuf,
    format: u32,
    /// When the workspace's remotes were last judged, in nanoseconds since 1970.
    pub(crate) checked_at: i64,
    pub(crate) accepted: BTreeSet<Claim>,
    /// An agent could have made these. They stay held until the user trusts them, or they are gone.
    pub held: BTreeSet<Claim>,
}

impl TrustRecord {
    /// The record of `workspace`, which must be a canonical path.
    pub fn of(workspace: &Path) -> Result<Self, StartError> {
        let own_state = state::workspace_folder(&State::open()?.root, Some(workspace));
        Ok(Self::read(&own_state)?.unwrap_or_else(|| Self::empty(&own_state)))
    }

    pub fn accept_held(mut self) -> Result<(), StartError> {
        self.accepted.append(&mut self.held);
        state::put(&self.path, &self.encode(), 0o600)
    }

    pub(crate) fn empty(own_state: &Path) -> Self {
        let (checked_at, accepted, held) = Default::default();
        Self { path: own_state.join("trust.json"), format: FORMAT, checked_at, accepted, held }
    }

    pub(crate) fn read(own_state: &Path) -> Result<Option<Self>, StartError> {
        let Self { path, .. } = Self::empty(own_state);
        Ok(state::read_record(&path, FORMAT)?.map(|record| Self { path, ..record }))
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        serde_json::to_vec_pretty(self).expect("a claim's paths are UTF-8")
    }
}
