//! Reduces changes to the list that the log shows. [`fold`] gives the net change of each path, and
//! [`summarize`] describes each as a [`Changed`], with renames detected.

use std::collections::{BTreeMap, HashMap, HashSet};

use schemars::JsonSchema;
use serde::Serialize;
use toolgate_protocol::tracking::{Change, Node, Omission};

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Changed {
    /// Relative to the workspace. A folder's ends in `/`.
    pub path: String,
    pub kind: Kind,
    /// For a rename.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// Why it has no copy, and so cannot be shown or undone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left_out: Option<String>,
}

impl Changed {
    /// Whether this is one of git's own files, which change often and rarely matter. Git's config and
    /// hooks are not routine.
    pub fn is_routine(&self) -> bool {
        let is_config_or_hook = self.path.ends_with("config") || self.path.contains("hooks/");
        !is_config_or_hook && self.path.split('/').any(|part| part == ".git")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Created,
    Modified,
    Deleted,
    Renamed,
    /// Only its permissions differ.
    Mode,
}

/// Merges changes, given oldest first, into one net change for each path. The result is sorted by path,
/// and leaves out paths that end as they began.
pub(crate) fn fold(changes: impl IntoIterator<Item = Change>) -> Vec<Change> {
    let mut net = BTreeMap::new();
    for Change { path, before, after } in changes {
        net.entry(path).or_insert((before, None)).1 = after;
    }
    let differing = net.into_iter().filter(|(_, (before, after))| before != after);
    differing.map(|(path, (before, after))| Change { path, before, after }).collect()
}

/// Describes each change. A folder that was created or deleted along with its contents is not listed
/// itself.
pub(crate) fn summarize(changes: &[Change]) -> Vec<Changed> {
    let holders: HashSet<_> = changes.iter().map(|change| change.path.split().0).collect();
    let is_implied = |change: &&Change| {
        change.nodes().count() == 1
            && change.nodes().all(Node::is_folder)
            && holders.contains(&change.path)
    };
    let origins = renames(changes);
    let moved: HashSet<_> = origins.values().map(|origin| &origin.path).collect();
    let describe = |change: &Change| {
        let from = origins.get(&change.path.0[..]).map(|origin| origin.path.to_string());
        let kind = match (&change.before, &change.after) {
            _ if from.is_some() => Kind::Renamed,
            (None, _) => Kind::Created,
            (_, None) => Kind::Deleted,
            (Some(Node::Folder { .. }), Some(Node::Folder { .. })) => Kind::Mode,
            (Some(Node::File { .. }), Some(Node::File { .. }))
                if change.new_content().is_none() =>
            {
                Kind::Mode
            }
            _ => Kind::Modified,
        };
        let is_folder = change
            .nodes()
            .all(|node| node.is_folder() || node.omission() == Some(Omission::Ignored));
        let left_out = change.nodes().find_map(Node::omission).map(|why| why.to_string());
        Changed {
            path: format!("{}{}", change.path, if is_folder { "/" } else { "" }),
            kind,
            from,
            left_out,
        }
    };
    changes
        .iter()
        .filter(|change| !is_implied(change) && !moved.contains(&change.path))
        .map(describe)
        .collect()
}

/// Maps the path of each created file to the deletion of a file with the same content and mode, if there
/// is one.
pub(crate) fn renames(changes: &[Change]) -> HashMap<&[u8], &Change> {
    let has_content = |node: &&Node| node.content().is_some_and(|content| content.size > 0);
    let mut deleted = HashMap::<_, Vec<_>>::new();
    for change in changes.iter().rev().filter(|change| change.after.is_none()) {
        change
            .before
            .iter()
            .filter(has_content)
            .for_each(|node| deleted.entry(node).or_default().push(change));
    }
    let created = changes.iter().filter(|change| change.before.is_none());
    created
        .filter_map(|change| {
            Some((&change.path.0[..], deleted.get_mut(change.after.as_ref()?)?.pop()?))
        })
        .collect()
}
