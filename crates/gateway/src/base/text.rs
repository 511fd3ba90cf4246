//! Decodes the text files that users write, and clips text that quotes them.

use std::borrow::Cow;
use std::fmt::{self, Display, Write};

use encoding_rs::{Encoding, UTF_8};

/// Decodes as UTF-8, unless a byte order mark names another encoding: Windows tools also save UTF-16.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (encoding, bom_size) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    encoding.decode_without_bom_handling_and_without_replacement(&bytes[bom_size..])
}

/// The first `limit` bytes of `value` as text. Unlike `to_string`, this never builds the whole text, which
/// for a parser's error can be several times as large as the input that the error quotes.
pub fn start_of(value: &dyn Display, limit: usize) -> String {
    struct Clipped(String, usize);

    impl Write for Clipped {
        fn write_str(&mut self, piece: &str) -> fmt::Result {
            let kept = &piece[..piece.floor_char_boundary(self.1 - self.0.len())];
            self.0 += kept;
            if kept.len() == piece.len() { Ok(()) } else { Err(fmt::Error) }
        }
    }

    let mut clipped = Clipped(String::new(), limit);
    let _ = write!(clipped, "{value}");
    clipped.0
}
