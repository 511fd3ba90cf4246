//! Formats what an apply did, or would do.

use toolgate_gateway::drafts::Applied;

use super::changes::{list, list_planned, obstacles, row};

pub(crate) fn text(applied: &Applied, is_dry_run: bool) -> String {
    let Applied { id, completes, draft, changes, conflicts, settled, left, commits, branch, notes } =
        applied;
    let notes: String = notes.iter().map(|note| row("note", note)).collect();
    if !conflicts.is_empty() {
        let hint = "hint: --conflicts=mark, =mine or =draft settles these files, and --path applies the others";
        return format!(
            "cannot apply the draft {draft}, so nothing was changed\n{}{notes}{hint}\n",
            obstacles("conflict", conflicts)
        );
    }
    let mut details: String = commits.iter().map(|subject| row("commit", subject)).collect();
    details.extend(branch.iter().map(|branch| row("branch", branch)));
    details += &[obstacles("conflict", settled), obstacles("left", left), notes].concat();
    match id {
        _ if changes.is_empty() && commits.is_empty() && settled.is_empty() => {
            format!("nothing to apply from the draft {draft}\n{details}")
        }
        Some(id) if !is_dry_run => {
            let ids =
                Vec::from_iter(completes.iter().chain([id]).map(ToString::to_string)).join(" ");
            format!(
                "applied the draft {draft}\n{}{details}to take this back: toolgate undo {ids}\n",
                list(changes)
            )
        }
        _ => format!("would apply the draft {draft}\n{}{details}", list_planned(changes)),
    }
}
