//! Shortens tool output when the model's context is full.
//!
//! [`plan`] chooses which outcomes to shorten, and [`clip`] cuts their text when a request is built.
//! Only the text sent to the model gets shorter: the conversation keeps the whole output.

use std::borrow::Cow;
use std::sync::Arc;

use crate::transcript::{Entry, Outcome};

/// Enough to see what an output was about.
const MIN_KEPT: usize = 200;
/// A smaller saving is not worth the note that replaces the removed text.
const MIN_SAVING: usize = 100;

/// Returns the outcomes to replace, each with its index. Empty when nothing more can be shortened.
///
/// Outputs that the model has already read are shortened first, starting with the older half. Once
/// none of those is left, the outputs that the model has not yet read are halved. The entries before `start` are not sent.
pub(crate) fn plan(entries: &[Arc<Entry>], start: usize) -> Vec<(usize, Outcome)> {
    let last_answer = entries.iter().rposition(|entry| matches!(**entry, Entry::Answer(_)));
    let long = entries.iter().enumerate().skip(start).filter_map(|(index, entry)| match &**entry {
        Entry::Outcome(outcome) if outcome.size() > MIN_KEPT + MIN_SAVING => Some((index, outcome)),
        _ => None,
    });
    let (read, unread): (Vec<_>, Vec<_>) = long.partition(|&(index, _)| Some(index) < last_answer);
    let with_room = |outcome: &Outcome, room| Outcome { room: Some(room), ..outcome.clone() };
    if read.is_empty() {
        let halve =
            |(index, outcome)| (index, with_room(outcome, (outcome.size() / 2).max(MIN_KEPT)));
        return unread.into_iter().map(halve).collect();
    }
    let mut to_free = read.iter().map(|(_, outcome)| outcome.size()).sum::<usize>() / 2;
    let mut plan = Vec::new();
    for (index, outcome) in read {
        if to_free > 0 {
            to_free = to_free.saturating_sub(outcome.size());
            plan.push((index, with_room(outcome, MIN_KEPT)));
        }
    }
    plan
}

/// Keeps the start and the end of `text`, since a command usually reports its result at the end.
pub(crate) fn clip(text: &str, room: usize) -> Cow<'_, str> {
    if text.len() <= room {
        return text.into();
    }
    let (head, tail) =
        (text.floor_char_boundary(room / 2), text.ceil_char_boundary(text.len() - room / 2));
    format!(
        "{}\n[{} bytes left out to save context]\n{}",
        &text[..head],
        tail - head,
        &text[tail..]
    )
    .into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use toolgate_gateway::CallId;

    use super::*;
    use crate::transcript::Answer;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, failure_persistence: None, ..Default::default() })]

        #[test]
        fn each_step_frees_room_and_the_steps_end(sizes in prop::collection::vec(0..3000usize, 0..12)) {
            let turn = |&size: &usize| {
                let outcome = Outcome::failure(CallId::fresh(), "é".repeat(size));
                [Entry::Answer(Answer::default()), Entry::Outcome(outcome)].map(Arc::new)
            };
            let mut entries: Vec<_> = sizes.iter().flat_map(turn).collect();
            let sent = |entries: &[Arc<Entry>]| -> usize {
                entries.iter().map(|entry| match &**entry {
                    Entry::Outcome(outcome) => clip(&outcome.text, outcome.size()).len(),
                    _ => 0,
                }).sum()
            };
            while let steps @ [_, ..] = &plan(&entries, 0)[..] {
                let before = sent(&entries);
                for (index, outcome) in steps {
                    entries[*index] = Arc::new(Entry::Outcome(outcome.clone()));
                }
                prop_assert!(sent(&entries) < before);
            }
            prop_assert!(sent(&entries) <= sizes.len() * (MIN_KEPT + 2 * MIN_SAVING));
        }
    }
}
