//! A [`Backlog`] buffers a background process's output until a call reads it. It drops the oldest
//! output when it is full, and strips a terminal's escape sequences.

use std::collections::VecDeque;

use anstream::adapter::StripBytes;

use super::clip::Clip;
use crate::text::whole_characters;

/// Beyond this size the oldest output is dropped, so the program never has to wait for a reader.
const CAPACITY: usize = 1 << 20;
const REPLY_SIZE: usize = 16 << 10;

pub(super) struct Backlog {
    unread: VecDeque<u8>,
    dropped: u64,
    /// For a terminal, whose escape sequences and `\r` mean nothing to a model.
    cleaner: Option<StripBytes>,
    /// Whether the last byte was a `\r`. A `\r` becomes a line end, unless another line end follows
    /// it.
    has_returned: bool,
}

impl Backlog {
    pub(super) fn new(is_terminal: bool) -> Self {
        let cleaner = is_terminal.then(StripBytes::new);
        Self { unread: VecDeque::new(), dropped: 0, cleaner, has_returned: false }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        match &mut self.cleaner {
            None => self.unread.extend(bytes),
            Some(cleaner) => {
                for &byte in cleaner.strip_next(bytes).flatten() {
                    if self.has_returned && !matches!(byte, b'\r' | b'\n') {
                        self.unread.push_back(b'\n');
                    }
                    self.has_returned = byte == b'\r';
                    self.unread.extend((byte != b'\r').then_some(byte));
                }
            }
        }
        let excess = self.unread.len().saturating_sub(CAPACITY);
        self.unread.drain(..excess);
        self.dropped += excess as u64;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unread.is_empty()
    }

    pub(super) fn peek(&mut self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(self.unread.make_contiguous())
    }

    /// Removes and returns the unread output. If `more_may_come`, an incomplete last character
    /// stays for the next read.
    pub(super) fn take(&mut self, more_may_come: bool) -> String {
        let bytes = self.unread.make_contiguous();
        let size = if more_may_come { whole_characters(bytes) } else { bytes.len() };
        let mut clip = Clip::new(REPLY_SIZE);
        let text = clip.push(&bytes[..size]) + &clip.finish();
        self.unread = self.unread.split_off(size);
        match std::mem::take(&mut self.dropped) {
            0 => text,
            dropped => format!("[{dropped} earlier bytes were dropped unread]\n{text}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(12), ..Default::default() })]

        #[test]
        fn a_terminals_text_comes_out_plain_wherever_it_is_cut(text in "[a€😀\n]{0,12}", size in 1..9usize) {
            let dressed = format!("\x1b[1;32m{}\x1b]0;title\x07", text.replace('\n', "\x1b[K\r\n"));
            let mut backlog = Backlog::new(true);
            let read = |chunk| {
                backlog.push(chunk);
                backlog.take(true)
            };
            prop_assert_eq!(dressed.as_bytes().chunks(size).map(read).collect::<String>(), text);
        }
    }
}
