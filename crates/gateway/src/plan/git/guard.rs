//! Puts `guard.sh` in front of git, so that a command which would have to write a frozen file is refused
//! before it has changed anything.

use std::path::Path;

use toolgate_protocol::plan::WORKSPACE_ALIAS;

use crate::hostfs::git::Repository;
use crate::plan::builder::PlanBuilder;

const SCRIPT: &str = include_str!("guard.sh");

/// `is_relocated` says that the work tree is shown only at [`WORKSPACE_ALIAS`].
pub(super) fn add(builder: &mut PlanBuilder, repository: &Repository, is_relocated: bool) {
    let pathspecs = |magic: &str, paths: &[std::path::PathBuf]| {
        let in_work_tree =
            paths.iter().filter(|path| !path.starts_with(repository.work_tree.join(".git")));
        let relative =
            in_work_tree.filter_map(|path| path.strip_prefix(&repository.work_tree).ok());
        relative
            .map(|path| quote(&format!(":(top,literal{magic}){}", path.display())))
            .collect::<Vec<_>>()
    };
    let (frozen, exceptions) =
        (pathspecs("", &builder.freeze.paths), pathspecs(",exclude", &builder.freeze.exceptions));
    if frozen.is_empty() {
        return;
    }
    let work_tree = if is_relocated { Path::new(WORKSPACE_ALIAS) } else { &repository.work_tree };
    // The script is cut at both marks first, so that no path is searched for a mark.
    let (start, rest) = SCRIPT.split_once("FROZEN_PATHSPECS").expect("the script has this mark");
    let (middle, end) = rest.split_once("WORK_TREE").expect("the script has this mark");
    let (pathspecs, work_tree) =
        ([frozen, exceptions].concat().join(" "), quote(&work_tree.to_string_lossy()));

    let folder = builder.own_folder.join("bin");
    builder.add_text(folder.join("git"), [start, &pathspecs, middle, &work_tree, end].concat());
    builder.git_guard = Some(folder);
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
