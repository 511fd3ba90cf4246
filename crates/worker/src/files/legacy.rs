//! Keeps an edit from putting a second encoding into a file that is not Unicode.
//!
//! Such a file does not name its encoding, and toolgate does not guess among Shift-JIS, GBK and the
//! rest. All of them agree with ASCII, so an edit may change the ASCII text, and may move or delete
//! the rest. The one exception is Western text, which is read and written as Latin-1.

use std::collections::HashMap;

use crate::text::Encoding;

pub(super) const ADVICE: &str =
    "Keep the change to ASCII, or convert the file to UTF-8 first, with `iconv -f ENCODING`";

/// Fails if `edited` may not be in the encoding of `file`.
pub(super) fn check(encoding: Encoding, file: &[u8], edited: &[u8]) -> Result<(), String> {
    let foreign_byte = match encoding {
        Encoding::Utf8WithBom | Encoding::Utf16Le | Encoding::Utf16Be => None,
        Encoding::Legacy if is_western(file) => None,
        Encoding::Utf8 | Encoding::Legacy => first_foreign_byte(file),
    };
    match foreign_byte {
        Some(at) if adds_non_ascii(file, edited) => Err(format!(
            "it is not UTF-8 (see line {}) and its encoding is unknown, so new characters outside \
             ASCII could mix two encodings. {ADVICE}",
            memchr::memchr_iter(b'\n', &file[..at]).count() + 1
        )),
        _ => Ok(()),
    }
}

fn first_foreign_byte(file: &[u8]) -> Option<usize> {
    match str::from_utf8(file) {
        Err(error) => Some(error.valid_up_to()),
        // ISO-2022 uses only ASCII's bytes, and announces other characters with this sequence.
        Ok(_) => memchr::memmem::find(file, b"\x1B$").filter(|_| file.is_ascii()),
    }
}

/// Whether `edited` has any run of non-ASCII bytes more often than `file` has it.
fn adds_non_ascii(file: &[u8], edited: &[u8]) -> bool {
    let mut counts = HashMap::<_, usize>::new();
    runs(file).for_each(|run| *counts.entry((run.bytes, run.second_byte())).or_default() += 1);
    runs(edited).any(|run| match counts.get_mut(&(run.bytes, run.second_byte())) {
        Some(count @ 1..) => {
            *count -= 1;
            false
        }
        _ => true,
    })
}

/// Western text has its accented letters and its signs one or two at a time, among ASCII letters.
/// Text in other scripts has whole words of non-ASCII bytes.
fn is_western(file: &[u8]) -> bool {
    let (mut western, mut all) = (0, 0);
    for run in runs(file) {
        all += run.bytes.len();
        western += if run.is_western() { run.bytes.len() } else { 0 };
    }
    4 * western > 3 * all
}

/// Consecutive non-ASCII bytes, and the ASCII bytes next to them.
struct Run<'a> {
    before: Option<u8>,
    bytes: &'a [u8],
    after: Option<u8>,
}

fn runs(file: &[u8]) -> impl Iterator<Item = Run<'_>> {
    let mut end = 0;
    file.chunk_by(|a, b| a.is_ascii() == b.is_ascii()).filter_map(move |bytes| {
        let before = file[..end].last().copied();
        end += bytes.len();
        (!bytes[0].is_ascii()).then(|| Run { before, bytes, after: file.get(end).copied() })
    })
}

impl Run<'_> {
    /// The next byte, if Shift-JIS, GBK or Big5 could use it as the second byte of a character.
    fn second_byte(&self) -> Option<u8> {
        self.after.filter(|byte| (0x40..=0x7E).contains(byte))
    }

    fn is_western(&self) -> bool {
        // In Windows-1252: „ ‘ ’ “ – — ¡ « ° µ ¿ and the no-break space.
        const BEFORE_LETTERS: &[u8] = b"\x84\x91\x92\x93\x96\x97\xA1\xAB\xB0\xB5\xBF\xA0";
        let is_letter = |byte: Option<u8>| byte.is_some_and(|byte| byte.is_ascii_alphabetic());
        match self.bytes {
            [0xC0..=0xFF] => true,
            [sign] => self.second_byte().is_none() || BEFORE_LETTERS.contains(sign),
            [_, _] => is_letter(self.before) || is_letter(self.after),
            _ => false,
        }
    }
}
