use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

/// A file that a user wrote: UTF-8, or what a BOM says, since Windows tools save both.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (encoding, bom_size) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    encoding.decode_without_bom_handling_and_without_replacement(&bytes[bom_size..])
}
