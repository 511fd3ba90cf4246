//! Replaces the secrets in a stream of bytes, even a secret that is split between two chunks.
//!
//! A [`Scrubber`] holds the state of one stream. Its clones share the [`Spellings`] to search for.

use std::borrow::Cow;
use std::sync::Arc;

use aho_corasick::AhoCorasick;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::secrets::{self, MIN_SIZE};

const URL_RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// Each line of a secret is also searched for alone, because a chunk may end between the lines. Lines
/// shorter than this, such as `},`, are too common for that.
const MIN_LINE_SIZE: usize = 12;

/// Each stream needs its own clone of an unused scrubber.
#[derive(Clone)]
pub(crate) struct Scrubber {
    spellings: Arc<Spellings>,
    held: Vec<u8>,
}

/// Each way that a secret may be written, paired with its replacement.
struct Spellings {
    finder: AhoCorasick,
    pairs: Vec<(String, String)>,
    /// LF, and also CR and space if no spelling contains them. No byte before one of these is held back.
    separators: Vec<u8>,
}

impl Scrubber {
    /// Takes pairs of `(replacement, secret)`.
    pub(crate) fn new(secrets: impl IntoIterator<Item = (String, String)>) -> Self {
        Self::of(Vec::new(), secrets)
    }

    pub(crate) fn none() -> Self {
        Self::new([])
    }

    /// A scrubber that also replaces the secrets in `more`.
    pub(crate) fn and(&self, more: Vec<(String, String)>) -> Self {
        if more.is_empty() { self.clone() } else { Self::of(self.spellings.pairs.clone(), more) }
    }

    /// A scrubber that writes as many asterisks as a secret has bytes.
    pub(crate) fn keeping_sizes(&self) -> Self {
        let pairs =
            self.spellings.pairs.iter().map(|(text, _)| (text.clone(), "*".repeat(text.len())));
        let Spellings { finder, separators, .. } = &*self.spellings;
        let spellings = Spellings {
            finder: finder.clone(),
            pairs: pairs.collect(),
            separators: separators.clone(),
        };
        Self { spellings: spellings.into(), held: Vec::new() }
    }

    fn of(
        mut pairs: Vec<(String, String)>,
        secrets: impl IntoIterator<Item = (String, String)>,
    ) -> Self {
        for (replacement, secret) in
            secrets.into_iter().filter(|(_, secret)| secret.len() >= MIN_SIZE)
        {
            pairs.extend(spellings(&secret).map(|text| (text, replacement.clone())));
        }
        let is_unused = |blank: &u8| pairs.iter().all(|(text, _)| !text.as_bytes().contains(blank));
        let separators = b"\r ".iter().copied().filter(is_unused).chain([b'\n']).collect();
        let finder =
            secrets::finder(&pairs.iter().map(|(spelling, _)| spelling).collect::<Vec<_>>());
        Self { spellings: Arc::new(Spellings { finder, pairs, separators }), held: Vec::new() }
    }

    /// Scrubs the next chunk. While `more_may_come`, the last word is held back, since it may be the
    /// start of a secret. Text that ends in a separator, such as an event or a prompt, is not delayed.
    ///
    /// The word is held back whatever it is. Otherwise the chunk boundaries would tell an agent whether
    /// its guess at the start of a secret was right.
    pub(crate) fn pass(&mut self, bytes: &[u8], more_may_come: bool) -> Vec<u8> {
        if self.spellings.pairs.is_empty() {
            return bytes.into();
        }
        let Spellings { finder, pairs, separators } = &*self.spellings;
        let text: Cow<[u8]> =
            if self.held.is_empty() { bytes.into() } else { [&self.held, bytes].concat().into() };
        let end = text.iter().rev().take(finder.max_pattern_len());
        let held_size = if more_may_come {
            end.take_while(|byte| !separators.contains(byte)).count()
        } else {
            0
        };
        let safe = text.len() - held_size;

        let (mut clean, mut done) = (Vec::with_capacity(text.len()), 0);
        for found in finder.find_iter(&text).take_while(|found| found.start() < safe) {
            clean.extend(&text[done..found.start()]);
            clean.extend(pairs[found.pattern().as_usize()].1.as_bytes());
            done = found.end();
        }
        clean.extend(&text[done..safe.max(done)]);
        self.held = text[safe.max(done)..].into();
        clean
    }
}

/// The forms of `value` to search for: the value itself, each of its long lines, and its encodings in
/// JSON, in a URL, and in base64 at each of the three offsets.
fn spellings(value: &str) -> impl Iterator<Item = String> {
    let json = serde_json::json!(value).to_string();
    let json = &json[1..json.len() - 1];
    let url = utf8_percent_encode(value, URL_RESERVED).to_string();
    let mut all = vec![value.into(), json.into(), json.replace('/', "\\/")];
    all.extend(
        value.lines().map(str::trim).filter(|line| line.len() >= MIN_LINE_SIZE).map(String::from),
    );
    all.extend([url.replace("%2F", "/"), url.replace("%20", "+"), url]);
    for offset in 0..3_usize {
        let padded = [&[0; 2][..offset], value.as_bytes()].concat();
        // The digits at either end also depend on the neighbouring bytes, so they are left out.
        let own = (offset * 4).div_ceil(3)..padded.len() * 4 / 3;
        all.push(BASE64_STANDARD_NO_PAD.encode(&padded)[own.clone()].into());
        all.push(BASE64_URL_SAFE_NO_PAD.encode(&padded)[own].into());
    }
    all.sort();
    all.dedup();
    all.into_iter()
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn scrubber(value: &str) -> Scrubber {
        Scrubber::new([("<gone>".into(), value.into())])
    }

    #[test]
    fn the_cuts_are_the_same_for_a_right_guess_and_a_wrong_one() {
        let passed = |text: &str| scrubber("sesame").pass(text.as_bytes(), true);
        assert_eq!([passed("try ses"), passed("try set")], [b"try "; 2]);
        assert_eq!(passed("data: s\n\n"), b"data: s\n\n");
    }

    #[test]
    fn a_secret_with_spaces_or_lines_is_found_across_a_cut() {
        let mut scrubber = scrubber("open, sesame\nif-you-please");
        let pieces = ["say open, ", "sesame\n", "if-you-ple", "ase\n"];
        let clean = pieces.map(|piece| scrubber.pass(piece.as_bytes(), true)).concat();
        assert_eq!(clean, b"say <gone>\n<gone>\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(14), ..Default::default() })]

        #[test]
        fn a_stream_is_scrubbed_as_the_whole_would_be(text in "(xyxz|x|y|z| |\n){0,12}", size in 1..9usize) {
            let mut scrubber = scrubber("xyxz");
            let mut clean: Vec<_> = text.as_bytes().chunks(size).flat_map(|c| scrubber.pass(c, true)).collect();
            clean.extend(scrubber.pass(&[], false));
            prop_assert_eq!(clean, text.replace("xyxz", "<gone>").into_bytes());
        }

        #[test]
        fn a_secret_is_found_anywhere_in_base64(before in ".{0,4}", value in "[!-~]{8,12}", after in ".{0,4}") {
            let encoded = BASE64_STANDARD.encode(format!("{before}{value}{after}"));
            let clean = scrubber(&value).pass(encoded.as_bytes(), false);
            prop_assert!(String::from_utf8(clean).unwrap().contains("<gone>"));
        }
    }
}
