//! Finds text despite the details that models copy wrongly: trailing blanks, line ends, and
//! typographic quotes, dashes and spaces. [`Normalized`] removes those differences from both texts,
//! and maps each match back to the original.

use std::ops::Range;

use super::replace::occurrences;

/// Text with those differences removed, and each byte's position in the original.
pub(super) struct Normalized<'a> {
    source: &'a [u8],
    plain: Vec<u8>,
    /// Where each byte of `plain` starts in `source`.
    starts: Vec<u32>,
}

impl<'a> Normalized<'a> {
    pub(super) fn new(source: &'a [u8]) -> Self {
        let (mut plain, mut starts) = (Vec::new(), Vec::new());
        let mut at = 0;
        while at < source.len() {
            let (byte, size) = plain_unit(&source[at..]);
            if byte == b'\n' {
                plain.truncate(without_blanks(&plain).len());
                starts.truncate(plain.len());
            }
            plain.push(byte);
            starts.push(at as u32);
            at += size;
        }
        Self { source, plain, starts }
    }

    /// The places in the original that match `needle`.
    pub(super) fn find(&self, needle: &str) -> impl Iterator<Item = Range<usize>> {
        let needle = Normalized::new(needle.as_bytes()).plain;
        let core = without_blanks(&needle);
        let starts = occurrences(&self.plain, core).take_while(|_| !core.is_empty());
        let places = starts.filter_map(|start| {
            let rest = &self.plain[start..];
            // The needle's trailing blanks must match, except at the end of a line, where blanks
            // are ignored.
            let size = match rest.get(core.len()) {
                _ if rest.starts_with(&needle) => needle.len(),
                None | Some(b'\n') => core.len(),
                Some(_) => return None,
            };
            let last = self.starts[start + size - 1] as usize;
            Some(self.starts[start] as usize..last + plain_unit(&self.source[last..]).1)
        });
        // Two matches already make the edit ambiguous, so there is no need to find them all.
        places.take(100).collect::<Vec<_>>().into_iter()
    }
}

fn without_blanks(text: &[u8]) -> &[u8] {
    let blanks = text.iter().rev().take_while(|byte| matches!(byte, b' ' | b'\t' | b'\r')).count();
    &text[..text.len() - blanks]
}

/// The plain byte that replaces the start of `text`, and how many bytes of `text` it replaces.
fn plain_unit(text: &[u8]) -> (u8, usize) {
    if text.starts_with(b"\r\n") {
        return (b'\n', 2);
    }
    if text[0].is_ascii() {
        return (text[0], 1);
    }
    let first =
        text[..text.len().min(3)].utf8_chunks().next().and_then(|c| c.valid().chars().next());
    let plain = first.and_then(|character| Some((plain_form(character)?, character.len_utf8())));
    plain.unwrap_or((text[0], 1))
}

fn plain_form(character: char) -> Option<u8> {
    match character {
        '\u{2018}'..='\u{201B}' => Some(b'\''),
        '\u{201C}'..='\u{201F}' => Some(b'"'),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => Some(b'-'),
        '\u{A0}' | '\u{2000}'..='\u{200A}' | '\u{202F}' | '\u{205F}' | '\u{3000}' => Some(b' '),
        _ => None,
    }
}
