//! Encodes and decodes the header of a [`Frame`].
//!
//! A header is a stream id (8 bytes), a kind (1 byte) and a number (4 bytes), all little-endian.
//! For `Data`, the number counts the bytes that follow.

use std::io;

use crate::message::invalid;

pub(super) const HEADER_SIZE: usize = 13;
pub(super) const MAX_PAYLOAD: usize = 64 << 10;

pub(super) type StreamId = u64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Frame {
    Open,
    /// This many bytes follow.
    Data(usize),
    /// The receiver has room for this many more bytes.
    Credit(usize),
    /// The sender will send no more.
    End,
    /// The receiver will read no more.
    Stop,
}

impl Frame {
    pub(super) fn encode(self, stream: StreamId, out: &mut Vec<u8>) {
        let (kind, number) = match self {
            Self::Open => (0, 0),
            Self::Data(size) => (1, size),
            Self::Credit(size) => (2, size),
            Self::End => (3, 0),
            Self::Stop => (4, 0),
        };
        out.extend(stream.to_le_bytes());
        out.push(kind);
        out.extend((number as u32).to_le_bytes());
    }

    pub(super) fn decode(header: [u8; HEADER_SIZE]) -> io::Result<(StreamId, Self)> {
        let [stream @ .., kind, a, b, c, d] = header;
        let number = u32::from_le_bytes([a, b, c, d]) as usize;
        let frame = match kind {
            0 => Self::Open,
            1 if number <= MAX_PAYLOAD => Self::Data(number),
            1 => return Err(invalid(format!("a frame of {number} bytes"))),
            2 => Self::Credit(number),
            3 => Self::End,
            4 => Self::Stop,
            _ => return Err(invalid(format!("a frame of unknown kind {kind}"))),
        };
        Ok((StreamId::from_le_bytes(stream), frame))
    }
}
