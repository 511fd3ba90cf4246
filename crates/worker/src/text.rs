//! Detects and converts the encodings of text files: UTF-8 with or without a BOM, UTF-16, or one
//! byte a character.
//!
//! [`Encoding`] converts a whole file to UTF-8 and back, for edits. [`Text`] decodes a file as it
//! is read, for reads and searches.

use std::borrow::Cow;
use std::io::{self, Read};

use encoding_rs::{UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// How much of a file decides its encoding, when it is not read whole.
pub(crate) const SAMPLE_SIZE: usize = 8 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Encoding {
    /// Stray bytes are tolerated and kept.
    Utf8,
    Utf8WithBom,
    Utf16Le,
    Utf16Be,
    /// Not UTF-8, so read as Windows-1252. That encoding maps every byte to a distinct character,
    /// so a file in any other single-byte encoding also survives an edit.
    Legacy,
}

impl Encoding {
    /// `None` for a binary file. Unless `is_whole`, the last character may be cut short.
    pub(crate) fn detect(bytes: &[u8], is_whole: bool) -> Option<Self> {
        match bytes {
            [0xFF, 0xFE, 0, 0, ..] => None,
            [0xFF, 0xFE, ..] => Some(Self::Utf16Le),
            [0xFE, 0xFF, ..] => Some(Self::Utf16Be),
            _ if memchr::memchr(0, &bytes[..bytes.len().min(SAMPLE_SIZE)]).is_some() => None,
            [0xEF, 0xBB, 0xBF, ..] => Some(Self::Utf8WithBom),
            // This is much faster than validating UTF-8.
            _ if bytes.is_ascii() => Some(Self::Utf8),
            _ => {
                let is_broken = str::from_utf8(bytes)
                    .is_err_and(|error| is_whole || error.error_len().is_some());
                let is_legacy =
                    is_broken && bytes.utf8_chunks().all(|chunk| chunk.valid().is_ascii());
                Some(if is_legacy { Self::Legacy } else { Self::Utf8 })
            }
        }
    }

    fn bom(self) -> &'static [u8] {
        match self {
            Self::Utf8 | Self::Legacy => b"",
            Self::Utf8WithBom => b"\xEF\xBB\xBF",
            Self::Utf16Le => b"\xFF\xFE",
            Self::Utf16Be => b"\xFE\xFF",
        }
    }

    fn decoder(self) -> Option<&'static encoding_rs::Encoding> {
        match self {
            Self::Utf8 | Self::Utf8WithBom => None,
            Self::Utf16Le => Some(UTF_16LE),
            Self::Utf16Be => Some(UTF_16BE),
            Self::Legacy => Some(WINDOWS_1252),
        }
    }

    /// The file's text as UTF-8, or `None` if it could not be written back unchanged.
    pub(crate) fn decode(self, file: &[u8]) -> Option<Cow<'_, [u8]>> {
        let body = &file[self.bom().len()..];
        let Some(decoder) = self.decoder() else { return Some(body.into()) };
        let text = decoder.decode_without_bom_handling_and_without_replacement(body)?;
        Some(text.into_owned().into_bytes().into())
    }

    /// As [`Self::decode`], for a file that may be damaged or cut short.
    pub(crate) fn decode_lossy(self, file: &[u8]) -> Cow<'_, [u8]> {
        let body = &file[self.bom().len()..];
        let Some(decoder) = self.decoder() else { return body.into() };
        decoder.decode_without_bom_handling(body).0.into_owned().into_bytes().into()
    }

    /// The file that holds `text`, or the first character that it cannot hold.
    pub(crate) fn encode(self, text: &[u8]) -> Result<Cow<'_, [u8]>, char> {
        let mut file = self.bom().to_vec();
        let string = || String::from_utf8_lossy(text);
        match self {
            Self::Utf8 => return Ok(text.into()),
            Self::Utf8WithBom => file.extend(text),
            Self::Utf16Le => file.extend(string().encode_utf16().flat_map(u16::to_le_bytes)),
            Self::Utf16Be => file.extend(string().encode_utf16().flat_map(u16::to_be_bytes)),
            Self::Legacy => {
                let is_foreign = |c: &char| WINDOWS_1252.encode(c.encode_utf8(&mut [0; 4])).2;
                if let Some(foreign) = string().chars().filter(|c| !c.is_ascii()).find(is_foreign) {
                    return Err(foreign);
                }
                file.extend(WINDOWS_1252.encode(&string()).0.iter());
            }
        }
        Ok(file.into())
    }
}

/// A file's content as UTF-8, without a BOM.
pub(crate) enum Text<'a> {
    Whole(&'a [u8]),
    Stream(Box<dyn Read + 'a>),
}

impl<'a> Text<'a> {
    /// `None` for a binary file. The file's start is read into `buffer`; if it all fits, and needs no
    /// decoding, it is never copied again.
    pub(crate) fn new(mut file: impl Read + 'a, buffer: &'a mut [u8]) -> io::Result<Option<Self>> {
        let mut size = 0;
        while size < buffer.len()
            && let more @ 1.. = file.read(&mut buffer[size..])?
        {
            size += more;
        }
        let sample = &buffer[..size.min(SAMPLE_SIZE)];
        let Some(encoding) = Encoding::detect(sample, size < SAMPLE_SIZE) else { return Ok(None) };

        let start = &buffer[encoding.bom().len()..size];
        Ok(Some(match encoding.decoder() {
            None if size < buffer.len() => Self::Whole(start),
            None => Self::Stream(Box::new(start.chain(file))),
            decoder => {
                let decoded =
                    DecodeReaderBytesBuilder::new().encoding(decoder).build(start.chain(file));
                Self::Stream(Box::new(decoded))
            }
        }))
    }
}

/// Text for a reply. Stray bytes are shown as Windows-1252, the likeliest thing that they meant.
pub(crate) fn display(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return text.into();
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text += chunk.valid();
        text += &WINDOWS_1252.decode_without_bom_handling(chunk.invalid()).0;
    }
    text.into()
}

/// The nearest place at or before `at` that does not split a character.
pub(crate) fn boundary_before(bytes: &[u8], at: usize) -> usize {
    let at = at.min(bytes.len());
    let splits = |&at: &usize| bytes.get(at).is_some_and(|byte| byte & 0xC0 == 0x80);
    (at.saturating_sub(3)..=at).rev().find(|at| !splits(at)).unwrap_or(at)
}

/// The size of `bytes`, less a last character that is cut off.
pub(crate) fn whole_characters(bytes: &[u8]) -> usize {
    let last = boundary_before(bytes, bytes.len().saturating_sub(1));
    let is_cut = str::from_utf8(&bytes[last..]).is_err_and(|error| error.error_len().is_none());
    if is_cut { last } else { bytes.len() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..Default::default() })]

        #[test]
        fn whatever_decodes_encodes_to_the_same_bytes(
            bom in prop::sample::select(vec![&b""[..], b"\xEF\xBB\xBF", b"\xFF\xFE", b"\xFE\xFF"]),
            body in prop::collection::vec(1u8.., 0..24),
        ) {
            let file = [bom, &body].concat();
            let encoding = Encoding::detect(&file, true).unwrap();
            if let Some(text) = encoding.decode(&file) {
                prop_assert_eq!(encoding.encode(&text).unwrap(), &file[..]);
            }
        }
    }
}
