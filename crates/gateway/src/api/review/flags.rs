//! Picks out the changes that deserve a second look.

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};

use schemars::JsonSchema;
use serde::Serialize;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Change, Node, Omission};

use crate::hostfs::workspace;
use crate::model::{frozen, second_look};
use crate::store::changes::is_of_folder;
use crate::store::copies::{Copies, StoreError};

/// A larger file is not read, and so is never taken for one of the plain files that git writes.
const MAX_READ_SIZE: u64 = 64 << 10;
/// How many entries of an ignored folder are checked for a change, the nearest first.
const MAX_CHECKED: usize = 2000;

#[derive(Clone, Serialize, JsonSchema)]
pub struct Flag {
    pub path: String,
    pub reason: String,
    /// Whether it is about a folder that an install or a build can make again.
    #[serde(skip)]
    pub(super) is_rebuilt: bool,
}

impl Flag {
    pub(crate) fn new(path: &Relative, reason: impl Into<String>) -> Self {
        Self { path: path.to_string(), reason: reason.into(), is_rebuilt: false }
    }

    pub(crate) fn untracked(folder: &Relative) -> Self {
        Self {
            path: format!("{folder}/"),
            reason: "changed, but not tracked (ignored folder)".into(),
            is_rebuilt: second_look::is_rebuilt(folder.as_path()),
        }
    }
}

pub(super) fn of(
    change @ Change { path, before, after }: &Change,
    copies: &Copies,
) -> Option<Flag> {
    match change.nodes().find_map(Node::omission) {
        Some(Omission::Ignored) => return Some(Flag::untracked(path)),
        Some(why) if !path.is_in_git() => {
            return Some(Flag::new(path, format!("changed, but not tracked ({why})")));
        }
        _ => {}
    }
    let node = after.as_ref().filter(|node| !node.is_folder());
    let read = || {
        let content = node?.content().filter(|content| content.size <= MAX_READ_SIZE)?;
        String::from_utf8(copies.read(content).ok()?).ok()
    };
    let obeyed = node.and_then(|_| frozen::obeyed_by(path.as_path(), read));
    let mut reasons =
        Vec::from_iter(obeyed.map(|programs| format!("obeyed without asking by {programs}")));
    if !path.is_in_git() && !is_of_folder(change) {
        reasons.extend(second_look::kind_of(path.as_path()).map(Into::into));
        reasons.extend(
            (is_executable(after) && !is_executable(before)).then(|| "a new executable".into()),
        );
        if let Some(Node::Link { target }) = after {
            let target = Relative(target.to_vec());
            let leads_out = leads_out(path, target.as_path());
            reasons
                .extend(leads_out.then(|| format!("a link that can lead out, to {target:.200}")));
        }
    }
    (!reasons.is_empty()).then(|| Flag::new(path, reasons.join("; ")))
}

/// The ignored folders of `tree`, which is at `root`, that hold a change for whose time `is_meant` is true. No
/// scan looks inside such a folder, so this goes by the change times, in nanoseconds since 1970.
///
/// With `is_thorough`, a folder that may hold someone's work is checked whole.
pub(crate) fn changed_ignored_folders(
    copies: &Copies,
    tree: i64,
    root: &Path,
    is_thorough: bool,
    is_meant: impl Fn(i64) -> bool,
) -> Result<Vec<Relative>, StoreError> {
    let mut folders = copies.ignored_folders(tree)?;
    folders.retain(|folder| {
        let folder = root.join(folder.as_path());
        let is_whole = is_thorough && !second_look::is_rebuilt(&folder);
        let inside = workspace::walk(&folder).take(if is_whole { usize::MAX } else { MAX_CHECKED });
        let times = inside.map(|(_, found)| found.ctime() * 1_000_000_000 + found.ctime_nsec());
        workspace::changed_at(&folder).into_iter().chain(times).any(&is_meant)
    });
    Ok(folders)
}

fn is_executable(node: &Option<Node>) -> bool {
    matches!(node, Some(Node::File { mode, .. }) if mode & 0o111 != 0)
}

/// A `..` after a name counts as leading out, since that name may be a link itself. So does `.git`.
fn leads_out(link: &Relative, target: &Path) -> bool {
    let parts: Vec<_> = target.components().filter(|part| *part != Component::CurDir).collect();
    let up = parts.iter().take_while(|part| **part == Component::ParentDir).count();
    up > link.ancestors().count()
        || parts[up..]
            .iter()
            .any(|part| !matches!(part, Component::Normal(name) if *name != ".git"))
}

#[test]
fn a_link_leads_out_unless_it_plainly_stays_inside() {
    for (link, target, is_out) in [
        ("a", "b/c", false),
        ("a/b", "./../c", false),
        ("a/b", "../../c", true),
        ("a", "/etc", true),
        ("a", "here/../b", true),
        ("a", ".git/hooks", true),
    ] {
        assert_eq!(leads_out(&Relative(link.into()), target.as_ref()), is_out, "{link} {target}");
    }
}
