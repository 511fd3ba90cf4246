//! The three-way merge of one text file.

use similar::TextMerge;

use crate::base::text;

pub(crate) const MAX_SIZE: u64 = 4 << 20;

/// `now`, less what turned `before` into `after`. `None` if the edits touch, or it is not text.
pub(super) fn unapply(before: &[u8], after: &[u8], now: &[u8]) -> Option<Vec<u8>> {
    merge([after, now, before], None)
}

/// Merges two edits of `base`. Where the edits touch, both go between git's conflict markers, with these
/// `labels`. `None` if they touch and there are no labels, or if it is not text.
pub(crate) fn merge(
    [base, ours, theirs]: [&[u8]; 3],
    labels: Option<[&str; 2]>,
) -> Option<Vec<u8>> {
    let form = Form::of(ours);
    let [base, ours, theirs] =
        [base, ours, theirs].map(|bytes| form.decode(bytes).filter(|_| Form::of(bytes) == form));
    let (base, ours, theirs) = (base?, ours?, theirs?);
    let mut merged = TextMerge::from_lines(&base[..], &ours[..], &theirs[..]);
    if merged.is_conflicted() {
        let [ours, theirs] = labels?;
        merged.labels("base", ours, theirs);
    }
    Some(form.encode(&merged.to_string()))
}

/// Only line ends matter, so any encoding that has ASCII's is taken a byte at a time.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Bytes,
    Utf16 { is_little_endian: bool },
}

impl Form {
    fn of(bytes: &[u8]) -> Self {
        match bytes {
            [0xFF, 0xFE, ..] => Self::Utf16 { is_little_endian: true },
            [0xFE, 0xFF, ..] => Self::Utf16 { is_little_endian: false },
            _ => Self::Bytes,
        }
    }

    fn decode(self, bytes: &[u8]) -> Option<String> {
        let text: String = match self {
            Self::Bytes => bytes.iter().map(|&byte| char::from(byte)).collect(),
            Self::Utf16 { .. } => format!("\u{FEFF}{}", text::decode(bytes)?),
        };
        (!text.contains('\0')).then_some(text)
    }

    fn encode(self, text: &str) -> Vec<u8> {
        match self {
            Self::Bytes => text.chars().map(|character| character as u8).collect(),
            Self::Utf16 { is_little_endian: true } => {
                text.encode_utf16().flat_map(u16::to_le_bytes).collect()
            }
            Self::Utf16 { .. } => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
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
        fn the_later_edit_stays_in_every_encoding_and_undoing_twice_is_the_same(
            early in 1..9usize, late in 11..20usize, end in "\n|\r\n", last in "|\n", form in 0..3usize,
        ) {
            let form = [Form::Bytes, Form::Utf16 { is_little_endian: true }, Form::Utf16 { is_little_endian: false }][form];
            let file = |edited: &[usize]| {
                let lines = (0..20).map(|n| format!("{}ü {n}", if edited.contains(&n) { "new " } else { "" }));
                let bom = if form == Form::Bytes { "" } else { "\u{FEFF}" };
                form.encode(&format!("{bom}{}{last}", lines.collect::<Vec<_>>().join(&end)))
            };
            let (before, after) = (file(&[]), file(&[early]));
            prop_assert_eq!(unapply(&before, &after, &file(&[early, late])), Some(file(&[late])));
            prop_assert_eq!(unapply(&before, &after, &file(&[late])), Some(file(&[late])));
        }
    }
}
