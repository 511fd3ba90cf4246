//! Encodes one value as a message on a byte stream: a 32-bit length, then the value in postcard
//! format. Every reader checks the length against a limit before it allocates.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt};

/// Room for the largest file or request body that a call carries, and its envelope.
pub const MAX_SIZE: usize = 40 << 20;

pub(crate) const PREFIX_SIZE: usize = 4;

/// Writes one message to a blocking stream.
pub fn write(mut stream: impl Write, value: &impl Serialize) -> io::Result<()> {
    stream.write_all(&encode(value)?)
}

/// Reads one message from a blocking stream, and not a byte more.
pub fn read<T: DeserializeOwned>(mut stream: impl Read) -> io::Result<T> {
    let mut prefix = [0; PREFIX_SIZE];
    stream.read_exact(&mut prefix)?;
    let mut body = vec![0; body_size(prefix)?];
    stream.read_exact(&mut body)?;
    decode(&body)
}

/// Reads one message of at most `limit` bytes.
pub async fn read_within<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> io::Result<T> {
    let size = read_size(stream, limit).await?;
    read_body(stream, size).await
}

/// The first half of [`read_within`], for a reader that must find room for the message.
pub async fn read_size(stream: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<usize> {
    let size = stream.read_u32_le().await? as usize;
    if size > limit {
        return Err(invalid(format!("a message of {size} bytes, past the limit of {limit}")));
    }
    Ok(size)
}

pub async fn read_body<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    size: usize,
) -> io::Result<T> {
    let mut body = vec![0; size];
    stream.read_exact(&mut body).await?;
    decode(&body)
}

pub fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = postcard::to_extend(value, vec![0; PREFIX_SIZE]).map_err(io::Error::other)?;
    let size = within_limit(bytes.len() - PREFIX_SIZE)?;
    bytes[..PREFIX_SIZE].copy_from_slice(&(size as u32).to_le_bytes());
    Ok(bytes)
}

pub(crate) fn body_size(prefix: [u8; PREFIX_SIZE]) -> io::Result<usize> {
    within_limit(u32::from_le_bytes(prefix) as usize)
}

pub(crate) fn decode<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    postcard::from_bytes(body).map_err(|cause| invalid(format!("a malformed message: {cause}")))
}

pub(crate) fn invalid(what: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.into())
}

fn within_limit(size: usize) -> io::Result<usize> {
    if size > MAX_SIZE {
        return Err(invalid(format!("a message of {size} bytes, past the limit of {MAX_SIZE}")));
    }
    Ok(size)
}
