//! Keeps an edit from putting a second encoding into a file that is not Unicode.
//!
//! Such a file does not name its encoding, and toolgate does not guess among Shift-JIS, GBK and the
//! rest. All of them agree with ASCII, so an edit may change the ASCII text, and may move or delete
//! the rest. The one exception is Western text, which is read and written as Latin-1.

use std::collections::HashMap;

use crate::text::Encoding;

pub(super) const ADVICE: &str = "Change only ASCII text that stands apart from the rest, or convert the file to UTF-8 first, with `iconv -f ENCODING`";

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

/// Latin-2 and its relatives look like Latin-1, so the caller is told what was assumed.
pub(super) fn note(file: &[u8], edited: &[u8]) -> Option<String> {
    (Encoding::detect(file, true) == Some(Encoding::Legacy) && adds_non_ascii(file, edited))
        .then(|| "the file is not UTF-8, so the new characters were written as Latin-1".into())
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
/// Text in other scripts has whole words of non-ASCII bytes. A pair can also be one Chinese, Japanese
/// or Korean character, so pairs alone are not enough.
fn is_western(file: &[u8]) -> bool {
    let (mut western, mut all) = (0, 0);
    for run in runs(file) {
        all += run.bytes.len();
        western += if run.is_western() { run.bytes.len() } else { 0 };
    }
    4 * western > 3 * all && runs(file).any(|run| run.is_one_byte_character())
}

/// Consecutive non-ASCII bytes, and the rest of the file on each side.
struct Run<'a> {
    before: &'a [u8],
    bytes: &'a [u8],
    after: &'a [u8],
}

fn runs(file: &[u8]) -> impl Iterator<Item = Run<'_>> {
    let mut end = 0;
    file.chunk_by(|a, b| a.is_ascii() == b.is_ascii()).filter_map(move |bytes| {
        let before = &file[..end];
        end += bytes.len();
        (!bytes[0].is_ascii()).then(|| Run { before, bytes, after: &file[end..] })
    })
}

impl Run<'_> {
    /// The next byte, if Shift-JIS, GBK or Big5 could use it as the second byte of a character.
    fn second_byte(&self) -> Option<u8> {
        self.after.first().copied().filter(|byte| (0x40..=0x7E).contains(byte))
    }

    /// How many letters of a word stand before the run, and how many after it. The letter of `%d`, `%02d` or
    /// `\n` is no word.
    fn letters_around(&self) -> (usize, usize) {
        let is_letter = |byte: &&u8| byte.is_ascii_alphabetic();
        let before = self.before.iter().rev().take_while(is_letter).count();
        let is_code =
            matches!(self.before.iter().rev().nth(before), Some(b'%' | b'\\' | b'0'..=b'9'));
        (if is_code { 0 } else { before }, self.after.iter().take_while(is_letter).count())
    }

    /// A byte that could begin a two-byte character counts only as a part of a longer word.
    fn is_one_byte_character(&self) -> bool {
        let (before, after) = self.letters_around();
        self.bytes.len() == 1 && (self.second_byte().is_none() || before + after > 1)
    }

    fn is_western(&self) -> bool {
        // In Windows-1252: „ ‘ ’ “ – — ¡ « ° µ ¿ and the no-break space.
        const BEFORE_LETTERS: &[u8] = b"\x84\x91\x92\x93\x96\x97\xA1\xAB\xB0\xB5\xBF\xA0";
        match self.bytes {
            [0xC0..=0xFF] => true,
            [sign] => self.second_byte().is_none() || BEFORE_LETTERS.contains(sign),
            [_, _] => matches!(self.letters_around(), (1.., 1..)),
            _ => false,
        }
    }
}
