//! Settles an apply's conflicts in the way that the user has chosen.

use std::collections::{BTreeMap, HashSet};

use schemars::JsonSchema;
use serde::Deserialize;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Change, Node, Seen};

use crate::api::merge::{History, Obstacle, Plan, reversed, text};
use crate::store::copies::{Copies, StoreError};

/// What to do with a file that both sides have changed, in a way that cannot be merged.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum OnConflict {
    /// Change nothing at all.
    #[default]
    Stop,
    /// Write both versions of the lines, between git's conflict markers.
    Mark,
    /// Keep the workspace's file.
    Mine,
    /// Take the draft's file.
    Draft,
}

impl OnConflict {
    /// Plans to make `changes` in the workspace. Also returns the conflicts that were settled, and how.
    pub(super) fn plan(
        self,
        changes: &[Change],
        seen: &BTreeMap<Relative, Seen>,
        copies: &mut Copies,
    ) -> Result<(Plan, Vec<Obstacle>), StoreError> {
        let plan_for = |changes: Vec<Change>, copies: &mut Copies| {
            let history = History::new(changes.into_iter().map(reversed));
            let mut plan = history.plan(seen, &BTreeMap::new(), copies)?;
            plan.verify_copies(copies).map(|()| plan)
        };
        let (first, mut settled) = (plan_for(changes.into(), copies)?, Vec::new());
        if self == Self::Stop || first.conflicts.is_empty() {
            return Ok((first, settled));
        }
        let conflicts: HashSet<_> = first.conflicts.iter().map(|conflict| &conflict.at).collect();
        let mut changes = Vec::from(changes);
        for change in changes.iter_mut().filter(|change| conflicts.contains(&change.path)) {
            let now = seen[&change.path].node.clone();
            let (after, how) = match self {
                Self::Mine => (now.clone(), "your file stays"),
                Self::Draft => (change.after.clone(), "the draft's file replaces yours"),
                _ => match with_markers(change, &now, copies)? {
                    Some(file) => (Some(file), "it has conflict markers"),
                    None => continue,
                },
            };
            settled.push(Obstacle::new(&change.path, how));
            (change.before, change.after) = (now, after);
        }
        Ok((plan_for(changes, copies)?, settled))
    }
}

/// `None` unless both sides have a text file.
fn with_markers(
    change: &Change,
    now: &Option<Node>,
    copies: &mut Copies,
) -> Result<Option<Node>, StoreError> {
    let (Some(Node::File { mode, content: mine }), Some(Node::File { content: theirs, .. })) =
        (now, &change.after)
    else {
        return Ok(None);
    };
    let base = change.before.as_ref().and_then(Node::content);
    if [mine, theirs].into_iter().chain(base).any(|content| content.size > text::MAX_SIZE) {
        return Ok(None);
    }
    let base = base.map(|base| copies.read(base)).transpose()?.unwrap_or_default();
    let merged =
        text::merge([&base, &copies.read(mine)?, &copies.read(theirs)?], Some(["mine", "draft"]));
    merged
        .map(|merged| Ok(Node::File { mode: *mode, content: copies.put_whole(&merged)? }))
        .transpose()
}
