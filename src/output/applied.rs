//! Formats what an apply did, or would do.

use toolgate_gateway::drafts::Applied;

use super::changes::{list, list_planned, obstacles, row};

pub(crate) fn text(applied: &Applied, is_dry_run: bool) -> String {
    let Applied { id, draft, changes, conflicts, left, commits, branch, notes } = applied;
    if !conflicts.is_empty() {
        let hint = "hint: apply the other files with --path or -p, or change these in the workspace or in the draft";
        return format!(
            "cannot apply the draft {draft}, so nothing was changed\n{}{hint}\n",
            obstacles("conflict", conflicts)
        );
    }
    let mut details: String = commits.iter().map(|subject| row("commit", subject)).collect();
    details.extend(branch.iter().map(|branch| row("branch", branch)));
    details += &obstacles("left", left);
    details.extend(notes.iter().map(|note| row("note", note)));
    match id {
        _ if changes.is_empty() && commits.is_empty() => {
            format!("nothing to apply from the draft {draft}\n{details}")
        }
        Some(id) if !is_dry_run => {
            format!(
                "applied the draft {draft}\n{}{details}to take this back: toolgate undo {id}\n",
                list(changes)
            )
        }
        _ => format!("would apply the draft {draft}\n{}{details}", list_planned(changes)),
    }
}
