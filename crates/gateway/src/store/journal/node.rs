//! Encodes a [`Node`], which says what was at a path, for the journal. The journal has an encoding of
//! its own, because the protocol's may change between releases.
//!
//! ```text
//! d MODE              MODE is 4 bytes and SIZE 8, both little-endian
//! f MODE SIZE HASH…
//! l TARGET
//! o VERSION REASON    left out; VERSION is 8 bytes
//! ```

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};
use toolgate_protocol::tracking::{Content, Node};

/// The SQL for whether a row of `changes` is only about a folder.
pub(super) const IS_FOLDER_CHANGE: &str = "substr(coalesce(before, after), 1, 1) = x'64' AND substr(coalesce(after, before), 1, 1) = x'64'";

pub(in crate::store) struct Stored(pub(in crate::store) Node);

pub(in crate::store) fn encode(node: &Node) -> Vec<u8> {
    match node {
        Node::Folder { mode } => [&b"d"[..], &mode.to_le_bytes()].concat(),
        Node::File { mode, content: Content { size, pieces } } => {
            [&b"f"[..], &mode.to_le_bytes(), &size.to_le_bytes(), pieces.as_flattened()].concat()
        }
        Node::Link { target } => [&b"l"[..], target].concat(),
        Node::LeftOut { why, version } => {
            [&b"o"[..], &version.to_le_bytes(), why.to_string().as_bytes()].concat()
        }
    }
}

fn decode(bytes: &[u8]) -> Option<Node> {
    Some(match bytes.split_first()? {
        (b'd', mode) => Node::Folder { mode: u32::from_le_bytes(mode.try_into().ok()?) },
        (b'f', rest) => {
            let (mode, rest) = rest.split_first_chunk()?;
            let (size, pieces) = rest.split_first_chunk()?;
            let content =
                Content { size: u64::from_le_bytes(*size), pieces: pieces.as_chunks().0.into() };
            Node::File { mode: u32::from_le_bytes(*mode), content }
        }
        (b'l', target) => Node::Link { target: target.to_vec().into() },
        (b'o', rest) => {
            let (version, why) = rest.split_first_chunk()?;
            Node::LeftOut {
                why: str::from_utf8(why).ok()?.parse().ok()?,
                version: u64::from_le_bytes(*version),
            }
        }
        _ => return None,
    })
}

impl FromSql for Stored {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        decode(value.as_blob()?).map(Self).ok_or(FromSqlError::InvalidType)
    }
}
