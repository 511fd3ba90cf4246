//! [`Clip`] limits output of any length to its head and its tail, and keeps both valid UTF-8.

use std::collections::VecDeque;

use crate::text::whole_characters;

/// The head is passed on as it comes. The tail is known only at the end.
pub(super) struct Clip {
    head_room: usize,
    /// The start of a character whose other bytes have yet to come.
    unfinished: Vec<u8>,
    tail: VecDeque<u8>,
    tail_size: usize,
    omitted: u64,
}

impl Clip {
    pub(super) fn new(limit: usize) -> Self {
        let head_room = limit / 2;
        let (unfinished, tail) = Default::default();
        Self { head_room, unfinished, tail, tail_size: limit - head_room, omitted: 0 }
    }

    /// Takes more output, and returns what can be shown now.
    pub(super) fn push(&mut self, bytes: &[u8]) -> String {
        let (head, rest) = bytes.split_at(bytes.len().min(self.head_room));
        self.head_room -= head.len();
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(self.tail_size);
        self.tail.drain(..excess);
        self.omitted += excess as u64;

        self.unfinished.extend(head);
        let whole = whole_characters(&self.unfinished);
        String::from_utf8_lossy(self.unfinished.drain(..whole).as_slice()).into_owned()
    }

    /// All that has not been shown.
    pub(super) fn finish(self) -> String {
        let tail = Vec::from(self.tail);
        if self.omitted == 0 {
            return String::from_utf8_lossy(&[self.unfinished, tail].concat()).into_owned();
        }
        let torn = tail.iter().take(3).take_while(|&&byte| byte & 0xC0 == 0x80).count();
        let omitted = self.omitted + (self.unfinished.len() + torn) as u64;
        let tail = String::from_utf8_lossy(&tail[torn..]);
        format!("\n[output truncated] {omitted} bytes left out\n{tail}")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn every_byte_is_shown_or_counted_however_it_arrives(
            text in "[aé€😀]{0,40}",
            limit in 1usize..80,
            chunk in 1usize..9,
        ) {
            let mut clip = Clip::new(limit);
            let head: String = text.as_bytes().chunks(chunk).map(|bytes| clip.push(bytes)).collect();
            let rest = clip.finish();
            if text.len() <= limit {
                prop_assert_eq!(head + &rest, text);
            } else {
                let rest = rest.strip_prefix("\n[output truncated] ").unwrap();
                let (omitted, tail) = rest.split_once(" bytes left out\n").unwrap();
                prop_assert!(text.starts_with(&head) && text.ends_with(tail));
                prop_assert_eq!(head.len() + omitted.parse::<usize>().unwrap() + tail.len(), text.len());
            }
        }
    }
}
