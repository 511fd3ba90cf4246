//! Stores and reads the pieces of files' contents. Every piece is checked against its hash when it is read.
//!
//! A piece is the start of a *body*. When a file grows, its last piece's body is replaced by the longer one,
//! which the old and the new piece then share. So appending to a file stores only what was appended.

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension};
use toolgate_protocol::tracking::{Content, Hash, PIECE_SIZE, Piece};

use super::{Copies, StoreError};

/// Bounds what a worker is asked to send again.
const MAX_DAMAGED: u32 = 100_000;

impl Copies {
    /// Stores pieces. Their hashes are computed here, so a worker cannot store false content under a
    /// hash.
    pub(crate) fn put(&mut self, pieces: &[Piece]) -> Result<Vec<Hash>, StoreError> {
        let hashes: Vec<Hash> =
            pieces.iter().map(|piece| blake3::hash(&piece.bytes).into()).collect();
        let (batch, now) = (self.begin()?, Timestamp::now().as_microsecond());
        for (hash, piece) in hashes.iter().zip(pieces) {
            let sql = "UPDATE pieces SET seen_us = ? WHERE hash = ?";
            if batch.prepare_cached(sql)?.execute((now, hash))? > 0 {
                batch.prepare_cached("DELETE FROM damaged WHERE hash = ?")?.execute([hash])?;
                if stored_bytes(&batch, hash)?.is_some_and(|stored| stored == *piece.bytes) {
                    continue;
                }
                delete(&batch, hash, now)?;
            }
            let shared = extended_body(&batch, piece)?;
            if let Some(body) = shared {
                // Deleting first lets SQLite reuse the pages.
                batch.prepare_cached("DELETE FROM bodies WHERE id = ?")?.execute([body])?;
            }
            let body = (batch.prepare_cached("INSERT INTO bodies VALUES (?, ?)")?)
                .insert((shared, &piece.bytes[..]))?;
            batch.prepare_cached("INSERT INTO pieces VALUES (?, ?, ?, ?)")?.execute((
                hash,
                body,
                piece.bytes.len() as i64,
                now,
            ))?;
        }
        batch.commit()?;
        Ok(hashes)
    }

    /// Returns the pieces that are not stored, or are known to be damaged. The others count as stored just now.
    pub(crate) fn missing(&mut self, hashes: Vec<Hash>) -> Result<Vec<Hash>, StoreError> {
        let (batch, now) = (self.begin()?, Timestamp::now().as_microsecond());
        let sql = "UPDATE pieces SET seen_us = ? WHERE hash = ? AND hash NOT IN damaged";
        let mut missing = Vec::new();
        for hash in hashes {
            if batch.prepare_cached(sql)?.execute((now, hash))? == 0 {
                missing.push(hash);
            }
        }
        batch.commit()?;
        Ok(missing)
    }

    pub(crate) fn put_whole(&mut self, bytes: &[u8]) -> Result<Content, StoreError> {
        let pieces: Vec<_> = bytes.chunks(PIECE_SIZE).map(|piece| piece.to_vec().into()).collect();
        Ok(Content { size: bytes.len() as u64, pieces: self.put(&pieces)? })
    }

    pub(crate) fn piece(&self, hash: &Hash) -> Result<Vec<u8>, StoreError> {
        let bytes = stored_bytes(&self.0, hash)?.ok_or(StoreError::Pruned)?;
        if blake3::hash(&bytes) != *hash {
            // The note only brings the repair forward, so a failure to write it changes nothing.
            let _ = self.0.execute("INSERT OR IGNORE INTO damaged VALUES (?)", [hash]);
            return Err(StoreError::Damaged);
        }
        Ok(bytes)
    }

    /// Reads a file's content. The worker supplied the list of pieces, so reading stops with an error
    /// once they exceed the declared size.
    pub(crate) fn read(&self, content: &Content) -> Result<Vec<u8>, StoreError> {
        let mut bytes = Vec::new();
        for hash in &content.pieces {
            bytes.extend(self.piece(hash)?);
            if bytes.len() as u64 > content.size {
                return Err(std::io::Error::other("its copy has the wrong size").into());
            }
        }
        Ok(bytes)
    }

    /// The pieces that have failed their hash, and have not been stored again since.
    pub(crate) fn damaged(&self) -> Result<Vec<Hash>, StoreError> {
        let mut select = self.0.prepare("SELECT hash FROM damaged LIMIT ?")?;
        Ok(select.query_map([MAX_DAMAGED], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }
}

/// Deletes a piece, and the part of its body that no other piece needs. A piece that a worker has sent
/// again since `seen_us` is spared.
pub(crate) fn delete(batch: &Connection, hash: &Hash, seen_us: i64) -> rusqlite::Result<()> {
    let sql = "DELETE FROM pieces WHERE hash = ? AND seen_us = ? RETURNING body";
    let body = batch.prepare_cached(sql)?.query_row((hash, seen_us), |row| row.get::<_, i64>(0));
    let Some(body) = body.optional()? else { return Ok(()) };
    batch.prepare_cached("DELETE FROM damaged WHERE hash = ?")?.execute([hash])?;
    let needed: Option<i64> = (batch
        .prepare_cached("SELECT max(size) FROM pieces WHERE body = ?")?)
    .query_row([body], |row| row.get(0))?;
    let cut = "UPDATE bodies SET bytes = substr(bytes, 1, ?2) WHERE id = ?1 AND length(bytes) > ?2";
    match needed {
        Some(size) => batch.prepare_cached(cut)?.execute([body, size]),
        None => batch.prepare_cached("DELETE FROM bodies WHERE id = ?")?.execute([body]),
    }
    .map(drop)
}

/// Unchecked.
fn stored_bytes(connection: &Connection, hash: &Hash) -> rusqlite::Result<Option<Vec<u8>>> {
    let sql = "SELECT bytes, size FROM pieces JOIN bodies ON id = body WHERE hash = ?";
    let read = |row: &rusqlite::Row| {
        let mut bytes: Vec<u8> = row.get(0)?;
        bytes.truncate(row.get::<_, i64>(1)? as usize);
        Ok(bytes)
    };
    connection.prepare_cached(sql)?.query_row([hash], read).optional()
}

/// The body of the piece that `piece` replaces, if `piece` starts with that whole body.
fn extended_body(batch: &Connection, piece: &Piece) -> rusqlite::Result<Option<i64>> {
    let Some(old) = piece.replaces else { return Ok(None) };
    let sql = "SELECT body, size FROM pieces JOIN bodies ON id = body
        WHERE hash = ? AND size = length(bytes)";
    let found: Option<(i64, i64)> =
        batch.prepare_cached(sql)?.query_row([old], |row| row.try_into()).optional()?;
    let starts_with_old = |size: i64| {
        piece.bytes.get(..size as usize).is_some_and(|start| blake3::hash(start) == old)
    };
    Ok(found.filter(|&(_, size)| starts_with_old(size)).map(|(body, _)| body))
}
