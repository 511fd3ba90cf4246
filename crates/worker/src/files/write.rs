//! Performs a [`Write`].
//!
//! `read_file` shows neither a BOM nor UTF-16, so a caller cannot ask for them, and a write keeps
//! them. The caller does see line ends, so they are written as given, with a note if they change.

use std::borrow::Cow;
use std::io::Read;
use std::path::Path;

use toolgate_protocol::call::{Failure, Write, Written};

use super::atomic::{Parents, WriteLock};
use super::read;
use crate::cancel::Cancel;
use crate::paths::Folder;
use crate::text::Encoding;

/// How much of the old file decides its encoding and its line ends.
const SAMPLE_SIZE: u64 = 1 << 20;

pub(crate) fn write(request: Write, folder: &Folder, _: &Cancel) -> Result<Written, Failure> {
    let target = folder.resolve(&request.path);
    let failed = |cause| target.failure("write", &cause);
    let lock = WriteLock::new(&target.path, Parents::Create).map_err(failed)?;
    let old = start_of(&lock.path);
    let (content, note) = in_form_of(&old, &request.content);
    lock.replace(&content).map_err(failed)?;
    Ok(Written { note })
}

/// Empty for a file that is missing or cannot be read.
fn start_of(path: &Path) -> Vec<u8> {
    let mut start = Vec::new();
    let _ = read::open(path).and_then(|(file, _)| file.take(SAMPLE_SIZE).read_to_end(&mut start));
    start
}

/// The bytes to write over a file that starts with `old`, and the note for the caller.
fn in_form_of<'a>(old: &[u8], text: &'a [u8]) -> (Cow<'a, [u8]>, Option<String>) {
    let is_whole = (old.len() as u64) < SAMPLE_SIZE;
    let Some(encoding) = Encoding::detect(old, is_whole) else { return (text.into(), None) };
    let mut notes = Vec::new();
    let content = match encoding {
        Encoding::Utf8 | Encoding::Legacy => {
            let is_broken = str::from_utf8(old).is_err_and(|e| is_whole || e.error_len().is_some());
            if is_broken && !text.is_ascii() {
                notes.push("the file was not UTF-8, and now it is".to_owned());
            }
            text.into()
        }
        _ => {
            let text = text.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(text);
            encoding.encode(text).expect("Unicode holds every character")
        }
    };
    if let Some((before, after)) = line_ends(&encoding.decode_lossy(old)).zip(line_ends(text))
        && before != after
    {
        notes.push(format!("the line ends changed from {before} to {after}"));
    }
    (content, (!notes.is_empty()).then(|| notes.join("; ")))
}

/// `None` for text without a line end.
fn line_ends(text: &[u8]) -> Option<&'static str> {
    let all = memchr::memchr_iter(b'\n', text).count();
    match memchr::memmem::find_iter(text, b"\r\n").count() {
        _ if all == 0 => None,
        0 => Some("LF"),
        crlf if crlf == all => Some("CRLF"),
        _ => Some("a mix of LF and CRLF"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(14), ..Default::default() })]

        #[test]
        fn writing_back_what_was_read_changes_no_byte(
            text in "[aé値😀\r\n]{0,12}",
            encoding in prop::sample::select(vec![
                Encoding::Utf8, Encoding::Utf8WithBom, Encoding::Utf16Le, Encoding::Utf16Be,
            ]),
        ) {
            let file = encoding.encode(text.as_bytes()).unwrap();
            prop_assert_eq!(in_form_of(&file, text.as_bytes()), (file.clone(), None));
        }
    }
}
