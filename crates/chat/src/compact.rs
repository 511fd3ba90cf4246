//! Decides which of a conversation's entries a summary replaces, and writes those out for the model that summarises.
//!
//! A summary changes only what the model is sent. The conversation keeps every entry.

use std::sync::Arc;

use crate::transcript::{Block, Entry, IMAGE_WEIGHT};

/// The latest entries stay as they are, up to this part of all that is sent.
const KEPT_SHARE: usize = 4;

/// The latest summary's text, and the index of the first entry that the model is still sent.
pub(crate) fn latest(entries: &[Arc<Entry>]) -> (Option<&str>, usize) {
    let summary = entries.iter().rev().find_map(|entry| match &**entry {
        Entry::Summary { text, kept_from, .. } => {
            Some((Some(&**text), (*kept_from).min(entries.len())))
        }
        _ => None,
    });
    summary.unwrap_or_default()
}

/// Where a new summary should end. `None` if it would replace no answer. A call is never parted from its outcome.
pub(crate) fn cut(entries: &[Arc<Entry>]) -> Option<usize> {
    let start = latest(entries).1;
    let first_answer =
        (start..entries.len()).find(|&at| matches!(*entries[at], Entry::Answer(_)))?;
    let (limit, mut kept, mut cut) = (size(&entries[start..]) / KEPT_SHARE, 0, None);
    for at in (first_answer + 1..entries.len()).rev() {
        kept += size(&entries[at..=at]);
        if cut.is_some() && kept > limit {
            break;
        }
        if matches!(*entries[at], Entry::User { .. } | Entry::Answer(_)) {
            cut = Some(at);
        }
    }
    cut
}

/// Roughly how many bytes the model is sent of these.
pub(crate) fn size(entries: &[Arc<Entry>]) -> usize {
    let of_block = |block: &Block| match block {
        Block::Text { text, .. } | Block::Reasoning { text, .. } => text.len(),
        Block::Call(call) => call.tool.len() + call.arguments.len(),
    };
    let of_entry = |entry: &Arc<Entry>| match &**entry {
        Entry::User { text, images } => text.len() + images.len() * IMAGE_WEIGHT,
        Entry::Answer(answer) => answer.blocks.iter().map(of_block).sum(),
        Entry::Outcome(outcome) => outcome.size(),
        Entry::Undone { text, .. }
        | Entry::Redone { text, .. }
        | Entry::Instructions { text, .. } => text.len(),
        Entry::Resumed | Entry::Summary { .. } | Entry::Notice { .. } => 0,
    };
    entries.iter().map(of_entry).sum()
}

/// What a summary that ends at `cut` must cover, as a paragraph for each message, call and result.
pub(crate) fn paragraphs(entries: &[Arc<Entry>], cut: usize) -> Vec<String> {
    let (earlier, start) = latest(entries);
    let mut all =
        Vec::from_iter(earlier.map(|text| format!("Summary of what came before: {text}")));
    for entry in &entries[start..cut] {
        match &**entry {
            Entry::User { text, images } if images.is_empty() => all.push(format!("User: {text}")),
            Entry::User { text, .. } => all.push(format!("User, with an image: {text}")),
            Entry::Answer(answer) => {
                all.extend(answer.blocks.iter().filter_map(|block| match block {
                    Block::Text { text, .. } => Some(format!("Assistant: {text}")),
                    Block::Call(call) => {
                        Some(format!("Assistant called {} {}", call.tool, call.arguments))
                    }
                    Block::Reasoning { .. } => None,
                }))
            }
            Entry::Outcome(outcome) if outcome.is_error => {
                all.push(format!("Error: {}", outcome.text))
            }
            Entry::Outcome(outcome) => all.push(format!("Result: {}", outcome.text)),
            Entry::Undone { text, .. } | Entry::Redone { text, .. } => all.push(text.clone()),
            _ => {}
        }
    }
    all
}

/// The size to which the longest paragraphs must be cut, so that all fit in `room` bytes.
pub(crate) fn fair_size(paragraphs: &[String], mut room: usize) -> usize {
    let mut sizes = Vec::from_iter(paragraphs.iter().map(String::len));
    sizes.sort_unstable();
    for (done, &size) in sizes.iter().enumerate() {
        let share = room / (sizes.len() - done);
        if size > share {
            return share;
        }
        room -= size;
    }
    usize::MAX
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use toolgate_gateway::CallId;

    use super::*;
    use crate::transcript::{Answer, Outcome};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn summaries_move_on_and_part_no_call_from_its_outcome(kinds in prop::collection::vec((0..3, 0..900usize), 0..30)) {
            let entry = |&(kind, size): &(i32, usize)| Arc::new(match kind {
                0 => Entry::User { text: "u".repeat(size), images: Vec::new() },
                1 => Entry::Answer(Answer::default()),
                _ => Entry::Outcome(Outcome::failure(CallId::fresh(), "o".repeat(size))),
            });
            let mut entries = Vec::from_iter(kinds.iter().map(entry));
            while let Some(kept_from) = cut(&entries) {
                prop_assert!(kept_from > latest(&entries).1 && !matches!(*entries[kept_from], Entry::Outcome(_)));
                let texts = paragraphs(&entries, kept_from);
                let most = fair_size(&texts, 1000);
                prop_assert!(texts.iter().map(|text| text.len().min(most)).sum::<usize>() <= 1000);
                entries.push(Arc::new(Entry::Summary { text: String::new(), kept_from, usage: None }));
            }
        }
    }
}
