//! Takes changes out of a folder, and keeps all else that has been done there.
//!
//! A [`History`] holds the changes. [`inspect`] asks a worker what is at their paths now, the two give a
//! [`Plan`], and [`write`] has the worker carry the plan out. Undo takes out what calls changed. Applying a
//! draft is the same merge with each change [`reversed`].

mod git_file;
mod picking;
mod plan;
pub(crate) mod text;

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use serde_bytes::ByteBuf;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Change, Hash, Restore, Seen};

use crate::admission::Admission;
use crate::admission::call::AdmittedCall;
use crate::base::error::ToolError;
use crate::runtime::{OperationContext, Runtime};
use crate::store::Store;
pub(crate) use git_file::{GitFile, Role};
pub(crate) use picking::pick;
pub use picking::{Answer, Ask};
pub(crate) use plan::{History, Plan, Spared};

/// This many paths of the greatest length fit in one message.
const PATHS_AT_ONCE: usize = 8000;
const PIECES_AT_ONCE: usize = 32;

/// Why a path stays as it is.
#[derive(Clone, PartialEq, Serialize, JsonSchema)]
pub struct Obstacle {
    pub path: String,
    pub reason: String,
    #[serde(skip)]
    pub(crate) at: Relative,
}

impl Obstacle {
    pub(crate) fn new(path: &Relative, reason: impl Into<String>) -> Self {
        Self { path: path.to_string(), reason: reason.into(), at: path.clone() }
    }
}

pub(crate) fn reversed(Change { path, before, after }: Change) -> Change {
    Change { path, before: after, after: before }
}

/// What is now at each path that a plan for `history` depends on.
pub(crate) async fn inspect(
    runtime: &Arc<Runtime>,
    admission: &Arc<Admission>,
    history: &History,
) -> Result<BTreeMap<Relative, Seen>, ToolError> {
    let mut seen = BTreeMap::new();
    for some in Vec::from_iter(history.paths()).chunks(PATHS_AT_ONCE) {
        seen.extend(some.iter().cloned().zip(runtime.inspect(admission, some.into()).await?));
    }
    Ok(seen)
}

/// Makes a plan's `changes`, unless a file has changed again since it was inspected.
pub(crate) async fn write(
    runtime: &Arc<Runtime>,
    call: &AdmittedCall,
    changes: Vec<Change>,
    store: &Store,
) -> Result<(), ToolError> {
    let (mut sender, mut answers) =
        runtime.begin(&OperationContext::new(call, None), Restore { count: changes.len() }).await?;
    let hashes: Vec<Hash> = changes
        .iter()
        .filter_map(Change::new_content)
        .flat_map(|content| content.pieces.clone())
        .collect();
    // A worker that has failed reads no more, and its answer says why.
    'sending: {
        for change in &changes {
            let Ok(()) = sender.send(change).await else { break 'sending };
        }
        for some in hashes.chunks(PIECES_AT_ONCE).map(Vec::from) {
            let pieces = store.with(move |connections| {
                some.iter()
                    .map(|hash| connections.copies.piece(hash))
                    .collect::<Result<Vec<_>, _>>()
            });
            for piece in pieces.await? {
                let Ok(()) = sender.send(&ByteBuf::from(piece)).await else { break 'sending };
            }
        }
    }
    runtime.answer(answers.next().await?)
}
