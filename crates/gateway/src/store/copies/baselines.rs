//! Handles a separate sandbox's *baseline*, which is the marked snapshot that its diff starts from.
//!
//! Replicas share no store. So a baseline can be written to a file, which is kept in the sandbox's pod: the number of the
//! format, then each folder's listing, then each piece that those listings name. `None` ends each of the two lists.

use std::collections::HashSet;
use std::io::{self, Read, Write};

use serde_bytes::ByteBuf;
use toolgate_protocol::message;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Listing, Piece};

use super::snapshots::compact_all;
use super::{Copies, Snapshot, StoreError};

const FORMAT: u32 = 1;
const PIECES_IN_BATCH: usize = 64;

impl Copies {
    /// Makes the latest snapshot the baseline.
    pub(crate) fn mark(&mut self, tree: i64) -> Result<(), StoreError> {
        let batch = self.begin()?;
        compact_all(&batch, tree)?;
        batch.execute("DELETE FROM folders WHERE tree = ? AND is_mark", [tree])?;
        batch.execute(
            "INSERT INTO folders SELECT tree, 1, path, NULL, listing FROM folders WHERE tree = ?",
            [tree],
        )?;
        Ok(batch.commit()?)
    }

    pub(crate) fn is_in_baseline(&self, tree: i64, folder: &Relative) -> Result<bool, StoreError> {
        let sql = "SELECT 1 FROM folders WHERE tree = ? AND is_mark = 1 AND path = ?";
        Ok(self.0.prepare_cached(sql)?.exists((tree, &folder.0))?)
    }

    /// Gives a new tree the baseline and the latest snapshot of `from`.
    pub(crate) fn fork(&mut self, tree: i64, from: i64) -> Result<(), StoreError> {
        let batch = self.begin()?;
        compact_all(&batch, from)?;
        let sql = "INSERT INTO folders SELECT ?1, is_mark, path, left_out, listing FROM folders WHERE tree = ?2";
        batch.execute(sql, [tree, from])?;
        Ok(batch.commit()?)
    }

    pub(crate) fn write_baseline(&self, tree: i64, mut out: impl Write) -> Result<(), StoreError> {
        let mut hashes = HashSet::new();
        message::write(&mut out, &FORMAT)?;
        for (folder, listing) in self.snapshot(tree, Snapshot::Marked)? {
            let contents = listing.values().filter_map(|entry| entry.node.content());
            hashes.extend(contents.flat_map(|content| content.pieces.iter().copied()));
            message::write(&mut out, &Some((folder, listing)))?;
        }
        message::write(&mut out, &None::<()>)?;
        for hash in hashes {
            message::write(&mut out, &Some(ByteBuf::from(self.piece(&hash)?)))?;
        }
        message::write(&mut out, &None::<()>)?;
        Ok(out.flush()?)
    }

    /// Replaces the tree's baseline. The caller has checked that `input` is what [`Self::write_baseline`] wrote.
    pub(crate) fn read_baseline(
        &mut self,
        tree: i64,
        mut input: impl Read,
    ) -> Result<(), StoreError> {
        if message::read::<u32>(&mut input)? != FORMAT {
            return Err(io::Error::other(
                "a later toolgate has written the baseline; upgrade this one",
            )
            .into());
        }
        let (mut listings, mut pieces) = (Vec::new(), Vec::<Piece>::new());
        while let Some(listing) = message::read::<Option<(Relative, Listing)>>(&mut input)? {
            listings.push(listing);
        }
        while let Some(bytes) = message::read::<Option<ByteBuf>>(&mut input)? {
            pieces.push(bytes.into_vec().into());
            if pieces.len() == PIECES_IN_BATCH {
                self.put(&std::mem::take(&mut pieces))?;
            }
        }
        self.put(&pieces)?;
        let batch = self.begin()?;
        batch.execute("DELETE FROM folders WHERE tree = ? AND is_mark", [tree])?;
        for (folder, listing) in listings {
            let row = (tree, folder.0, message::encode(&listing)?);
            batch.prepare_cached("INSERT INTO folders VALUES (?, 1, ?, NULL, ?)")?.execute(row)?;
        }
        Ok(batch.commit()?)
    }
}
