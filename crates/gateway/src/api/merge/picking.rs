//! Lets the user choose among changes, hunk by hunk.
//!
//! A text file that stays a file is offered one hunk at a time, and its mode apart. Any other change is
//! offered whole. A folder is not offered, and goes with the files in it.

use std::collections::HashSet;

use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Change, Node};

use super::text::MAX_SIZE;
use crate::store::changes::{Diff, Hunks, is_of_folder, summarize, with_their_folders};
use crate::store::copies::{Copies, StoreError};

/// Shows the user one part of a change, and returns the answer.
pub type Ask<'a> = dyn FnMut(&Diff) -> Answer + 'a;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Yes,
    No,
    /// For this part and the rest of its file.
    YesToFile,
    NoToFile,
    /// No to all that is left.
    Quit,
}

/// Puts the questions, until an answer covers those that follow.
struct Questions<'a, 'b> {
    ask: &'a mut Ask<'b>,
    standing: Option<Answer>,
}

/// The chosen parts of `changes`. Each leads from the same `before` to a new `after`.
pub(crate) fn pick(
    mut changes: Vec<Change>,
    copies: &mut Copies,
    ask: &mut Ask,
) -> Result<Vec<Change>, StoreError> {
    let holders: HashSet<Relative> = changes.iter().map(|change| change.path.split().0).collect();
    let (mut questions, mut chosen) = (Questions { ask, standing: None }, HashSet::new());
    for change in &mut changes {
        questions.standing.take_if(|answer| *answer != Answer::Quit);
        if is_of_folder(change) && holders.contains(&change.path) {
            continue;
        }
        let after = match pick_in_text(change, copies, &mut questions)? {
            Some(file) => Some(file),
            None if questions.is_yes(&whole(change, copies)) => change.after.clone(),
            None => continue,
        };
        if after != change.before {
            chosen.insert(change.path.clone());
            change.after = after;
        }
    }
    Ok(with_their_folders(changes, chosen))
}

/// The file with the chosen hunks. `None` unless both sides are text files.
fn pick_in_text(
    change: &Change,
    copies: &mut Copies,
    questions: &mut Questions,
) -> Result<Option<Node>, StoreError> {
    let (
        Some(Node::File { mode: old_mode, content: old }),
        Some(Node::File { mode: new_mode, content: new }),
    ) = (&change.before, &change.after)
    else {
        return Ok(None);
    };
    if old.size.max(new.size) > MAX_SIZE {
        return Ok(None);
    }
    let (old, new, path) = (copies.read(old)?, copies.read(new)?, change.path.to_string());
    if old.contains(&0) || new.contains(&0) {
        return Ok(None);
    }
    let mut is_yes = |note, hunks| questions.is_yes(&Diff { path: path.clone(), note, hunks });
    let note = format!("mode {old_mode:o} becomes {new_mode:o}");
    let takes_mode = old_mode != new_mode && is_yes(Some(note), String::new());
    let hunks = Hunks::new(&old, &new);
    let answers: Vec<_> =
        hunks.each().map(|hunk| is_yes(None, String::from_utf8_lossy(&hunk).into())).collect();
    let content = copies.put_whole(&hunks.apply(&answers))?;
    Ok(Some(Node::File { mode: if takes_mode { *new_mode } else { *old_mode }, content }))
}

fn whole(change: &Change, copies: &Copies) -> Diff {
    let changed = summarize(std::slice::from_ref(change)).remove(0);
    let (note, hunks) = Diff::of(change, copies, &mut { usize::MAX })
        .map(|it| (it.note, it.hunks))
        .unwrap_or_default();
    let note = note.map(|note| format!("; {note}")).unwrap_or_default();
    Diff { path: changed.path, note: Some(format!("{}{note}", changed.kind)), hunks }
}

impl Questions<'_, '_> {
    fn is_yes(&mut self, part: &Diff) -> bool {
        let answer = self.standing.unwrap_or_else(|| (self.ask)(part));
        self.standing = Some(answer).filter(|answer| !matches!(answer, Answer::Yes | Answer::No));
        matches!(answer, Answer::Yes | Answer::YesToFile)
    }
}
