//! Puts `guard.sh` in front of git, so that a command which would have to write a frozen file is refused
//! before it has changed anything.

use std::path::{Path, PathBuf};

use toolgate_protocol::plan::WORKSPACE_ALIAS;

use crate::hostfs::git::Repository;
use crate::plan::builder::PlanBuilder;

const SCRIPT: &str = include_str!("guard.sh");

/// `is_relocated` says that the work tree is shown only at [`WORKSPACE_ALIAS`].
pub(super) fn add(builder: &mut PlanBuilder, repository: &Repository, is_relocated: bool) {
    let relative = |path: &PathBuf| {
        let path = path
            .strip_prefix(&repository.work_tree)
            .ok()
            .filter(|path| !path.starts_with(".git"))?;
        Some(path.display().to_string())
    };
    let freeze = &builder.freeze;
    let frozen: Vec<_> = freeze.paths.iter().filter_map(relative).collect();
    let open: Vec<_> = freeze.open_folders().filter_map(relative).collect();
    let empty: Vec<_> = freeze.empty().filter_map(|one| relative(&one.path)).collect();
    if frozen.is_empty() {
        return;
    }
    let work_tree = if is_relocated { Path::new(WORKSPACE_ALIAS) } else { &repository.work_tree };
    let words = |paths: &[String], before: &str, after: &str| -> String {
        paths.iter().map(|path| format!(" {}", quote(&format!("{before}{path}{after}")))).collect()
    };
    let values = [
        (
            "FROZEN_PATHSPECS",
            words(&frozen, ":(top,literal)", "") + &words(&open, ":(top,literal,exclude)", ""),
        ),
        (
            "FROZEN_INCLUDES",
            words(&open, "--exclude=", "/*")
                + &words(&frozen, "--include=", "")
                + &words(&frozen, "--include=", "/*"),
        ),
        ("WORK_TREE", quote(&work_tree.to_string_lossy())),
        ("PLACEHOLDERS", words(&empty, "/", "")),
    ];
    // The marks are in this order. Only the script is searched for them, and never a path.
    let (mut script, mut rest) = (String::new(), SCRIPT);
    for (mark, value) in values {
        let (before, after) = rest.split_once(mark).expect("the script has each mark");
        script.extend([before, &value]);
        rest = after;
    }

    let folder = builder.own_folder.join("bin");
    builder.add_text(folder.join("git"), script + rest);
    builder.git_guard = Some(folder);
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
