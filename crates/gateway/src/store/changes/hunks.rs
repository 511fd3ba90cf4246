//! Splits the difference between two texts into [`Hunks`], prints them, and applies some of them.

use std::time::{Duration, Instant};

use similar::{Algorithm, ChangeTag, DiffOp};

const CONTEXT: usize = 3;
/// The time limit for one file's diff. After it, the diff is still correct but may not be the shortest.
const DIFF_LIMIT: Duration = Duration::from_secs(1);

pub(crate) struct Hunks<'a> {
    old: Vec<&'a [u8]>,
    new: Vec<&'a [u8]>,
    groups: Vec<Vec<DiffOp>>,
}

impl<'a> Hunks<'a> {
    pub(crate) fn new(before: &'a [u8], after: &'a [u8]) -> Self {
        let [old, new]: [Vec<_>; 2] =
            [before, after].map(|text| text.split_inclusive(|&byte| byte == b'\n').collect());
        let deadline = Some(Instant::now() + DIFF_LIMIT);
        let steps = similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
        Self { groups: similar::group_diff_ops(steps, CONTEXT), old, new }
    }

    /// All hunks, in the unified format.
    pub(crate) fn text(&self) -> Vec<u8> {
        self.each().flatten().collect()
    }

    pub(crate) fn each(&self) -> impl Iterator<Item = Vec<u8>> {
        self.groups.iter().map(|hunk| {
            let mut out =
                format!("{}\n", similar::udiff::UnifiedHunkHeader::new(hunk)).into_bytes();
            for line in hunk.iter().flat_map(|step| step.iter_changes(&self.old, &self.new)) {
                out.push(match line.tag() {
                    ChangeTag::Equal => b' ',
                    ChangeTag::Delete => b'-',
                    ChangeTag::Insert => b'+',
                });
                out.extend(line.value());
                if !out.ends_with(b"\n") {
                    out.extend(b"\n\\ No newline at end of file\n");
                }
            }
            out
        })
    }

    /// The old text, with the hunks for which `is_chosen` holds true.
    pub(crate) fn apply(&self, is_chosen: &[bool]) -> Vec<u8> {
        let chosen = self.groups.iter().zip(is_chosen).filter(|(_, is_chosen)| **is_chosen);
        let (mut lines, mut next) = (Vec::new(), 0);
        for step in chosen.flat_map(|(hunk, _)| hunk) {
            lines.extend_from_slice(&self.old[next..step.old_range().start.max(next)]);
            lines.extend_from_slice(&self.new[step.new_range()]);
            next = step.old_range().end.max(next);
        }
        lines.extend_from_slice(&self.old[next..]);
        lines.concat()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(15), ..Default::default() })]

        #[test]
        fn all_hunks_give_the_new_text_and_none_the_old(old in "([abc]\n){0,40}a?", new in "([abc]\n){0,40}b?") {
            let hunks = Hunks::new(old.as_bytes(), new.as_bytes());
            prop_assert_eq!(hunks.apply(&[true; 40]), new.as_bytes());
            prop_assert_eq!(hunks.apply(&[false; 40]), old.as_bytes());
        }

        #[test]
        fn a_chosen_hunk_changes_only_its_own_lines(edits in prop::collection::vec((0..3usize, any::<bool>()), 1..6)) {
            let text = |is_edited: &dyn Fn(bool) -> bool| -> String {
                let block = |(at, &(count, is_chosen)): (usize, &(usize, bool))| {
                    let middle = if is_edited(is_chosen) { format!("new {at}\n").repeat(count) } else { format!("old {at}\n") };
                    (0..8).map(|line| format!("{at}.{line}\n")).collect::<String>() + &middle
                };
                edits.iter().enumerate().map(block).collect()
            };
            let (old, new) = (text(&|_| false), text(&|_| true));
            let choices: Vec<_> = edits.iter().map(|(_, is_chosen)| *is_chosen).collect();
            prop_assert_eq!(Hunks::new(old.as_bytes(), new.as_bytes()).apply(&choices), text(&|is_chosen| is_chosen).into_bytes());
        }
    }
}
