//! Decodes the text files that users write.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

/// Decodes as UTF-8, unless a byte order mark names another encoding: Windows tools also save UTF-16.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (encoding, bom_size) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    encoding.decode_without_bom_handling_and_without_replacement(&bytes[bom_size..])
}
