//! Narrows a list of changes to some paths, without leaving a file that has no folder or half of a rename.

use std::collections::HashSet;

use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Change, Node};

use super::summary::{fold, renames};
use crate::model::path_filter::PathFilter;

pub(crate) fn select(changes: Vec<Change>, paths: &PathFilter) -> Vec<Change> {
    if paths.is_everything() {
        return changes;
    }
    let all = changes.iter().map(|change| &change.path);
    let paths = paths.preferring_names(all.clone().map(Relative::as_path));
    let mut chosen: HashSet<_> =
        all.filter(|path| paths.includes(path.as_path())).cloned().collect();
    // Half of a rename would lose the file or double it.
    for (to, from) in renames(&fold(changes.iter().cloned())) {
        let names = [Relative(to.to_vec()), from.path.clone()];
        if names.iter().any(|name| chosen.contains(name)) {
            chosen.extend(names);
        }
    }
    chosen.retain(|path| !paths.excludes(path.as_path()));
    with_their_folders(changes, chosen)
}

/// The changes of the `chosen` paths, and of the folders around those.
pub(crate) fn with_their_folders(
    mut changes: Vec<Change>,
    chosen: HashSet<Relative>,
) -> Vec<Change> {
    let folders: HashSet<_> = chosen.iter().flat_map(Relative::ancestors).collect();
    changes.retain(|change| chosen.contains(&change.path) || folders.contains(&change.path));
    changes
}

pub(crate) fn has_copies(change: &Change) -> bool {
    change.nodes().all(|node| node.omission().is_none())
}

pub(crate) fn is_of_folder(change: &Change) -> bool {
    change.nodes().all(Node::is_folder)
}
