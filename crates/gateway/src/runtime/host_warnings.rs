//! Reports each change to a file that a program on the host obeys, where that file could not be frozen.
//!
//! The tracker passes every scan's changes to [`HostWarnings::find`]. Each warning becomes a row in the
//! journal, goes to the operator's terminal, and waits here for the reply of the call that made the change.

use std::collections::VecDeque;
use std::future::ready;
use std::path::PathBuf;

use parking_lot::Mutex;
use serde_json::json;
use toolgate_protocol::tracking::{CallNumber, Change, Node};

use crate::admission::call::PendingCall;
use crate::base::paths::is_within;
use crate::base::printable;
use crate::model::frozen;
use crate::model::policy::Verdict;
use crate::model::record::Status;
use crate::store::copies::Copies;

/// The tool's name in the journal's row for a warning.
pub(super) const TOOL: &str = "WARNING";
const MAX_NAMED: usize = 8;
const MAX_WAITING: usize = 256;
/// A larger file is not read, and so is always reported.
const MAX_READ_SIZE: u64 = 64 << 10;

pub(crate) struct HostWarnings {
    /// The paths that the user has allowed. `None` if the workspace is not on this machine.
    unfrozen: Option<Vec<PathBuf>>,
    /// The paths that are read-only inside from the time that they exist.
    frozen: Vec<PathBuf>,
    /// Each with the calls that may have made the change. With none, a background process did.
    waiting: Mutex<VecDeque<(Vec<CallNumber>, String)>>,
}

impl HostWarnings {
    pub(super) fn new(unfrozen: Option<Vec<PathBuf>>, frozen: Vec<PathBuf>) -> Self {
        Self { unfrozen, frozen, waiting: Mutex::default() }
    }

    pub(super) fn find(&self, changes: &[Change], copies: &Copies) -> Option<String> {
        // Only the user can have changed what was frozen all along.
        let is_new = |path: &PathBuf| {
            changes
                .iter()
                .any(|it| it.before.is_none() && it.path.0 == path.as_os_str().as_encoded_bytes())
        };
        let mut exempt = self.unfrozen.clone()?;
        exempt.extend(self.frozen.iter().filter(|path| !is_new(path)).cloned());
        let mut found = changes.iter().filter_map(|Change { path, after, .. }| {
            let node = after
                .as_ref()
                .filter(|node| !node.is_folder() && !is_within(path.as_path(), &exempt))?;
            let read = || {
                let content =
                    Node::content(node).filter(|content| content.size <= MAX_READ_SIZE)?;
                String::from_utf8(copies.read(content).ok()?).ok()
            };
            let programs = frozen::obeyed_by(path.as_path(), read)?;
            Some(format!("{:.200} ({programs})", printable::text(&path.to_string())))
        });
        let named: Vec<_> = found.by_ref().take(MAX_NAMED).collect();
        let more = Some(found.count())
            .filter(|&count| count > 0)
            .map(|count| format!(" and {count} more"));
        (!named.is_empty()).then(|| {
            format!(
                "{}{} changed, and can run code outside the sandbox. The user must review that before \
                 using the program there",
                named.join(", "),
                more.unwrap_or_default()
            )
        })
    }

    /// `calls` were running when the change was made, and `row` is for the journal.
    pub(super) async fn report(
        &self,
        warning: String,
        calls: Vec<CallNumber>,
        mut row: PendingCall,
    ) {
        tracing::warn!("{warning}");
        row.record.params = json!({"args": [warning]});
        let _ = row.execute(Verdict::by_default(), |_| ready(((), Status::Done.into()))).await;
        let mut waiting = self.waiting.lock();
        waiting.push_front((calls, warning));
        waiting.truncate(MAX_WAITING);
    }

    /// The warnings for the reply of `call`.
    pub(super) fn take(&self, call: CallNumber) -> Vec<String> {
        let mut taken = Vec::new();
        self.waiting.lock().retain(|(calls, warning)| {
            let is_own = calls.is_empty() || calls.contains(&call);
            taken.extend(is_own.then(|| format!("{TOOL}: {warning}")));
            !is_own
        });
        taken
    }
}
