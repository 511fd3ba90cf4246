//! Deletes the copies that nothing needs any more and, when the store is full, the oldest of the rest.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use toolgate_protocol::tracking::{Hash, Node};

use super::copies::claim::{self, Claimed};
use super::copies::{Copies, Snapshot, StoreError, pieces};
use super::journal::{ChangeLog, DEFAULT_RETENTION};
use crate::base::state::State;

/// An unreferenced piece is kept this long, because a piece is stored before the snapshot that refers to
/// it.
const GRACE: Duration = Duration::from_secs(600);
/// The most pieces to delete in one transaction. It is small, because other processes wait meanwhile.
const BATCH: usize = 2000;

/// A piece's hash, size, `seen_us` and body.
type Stored = (Hash, u32, i64, i64);

/// The store is over its cap.
pub(super) struct Pressure {
    pub(super) excess: u64,
    /// When the snapshot that needs the room began.
    pub(super) since_us: i64,
}

pub(super) fn prune(
    copies: &mut Copies,
    change_log: &ChangeLog,
    state: &State,
    pressure: Option<Pressure>,
) -> Result<(), StoreError> {
    let now = Timestamp::now();
    // For each piece, when it was last of use.
    let mut needed = HashMap::<Hash, i64>::new();
    let mut need = |node: &Node, time: i64| {
        for hash in node.content().into_iter().flat_map(|content| &content.pieces) {
            needed.entry(*hash).and_modify(|known| *known = time.max(*known)).or_insert(time);
        }
    };
    let (mut trees, pinned) = (claim::all(state)?, copies.pinned()?);
    trees.retain(|claimed| pinned.iter().all(|&(tree, _)| tree != claimed.tree));
    for stale in
        trees.extract_if(.., |tree| tree.used_us < (now - DEFAULT_RETENTION).as_microsecond())
    {
        forget(copies, &stale)?;
    }
    copies.each_draft_node(|node| need(node, i64::MAX))?;
    let claimed = trees.iter().map(|claimed| (claimed.tree, claimed.used_us));
    for (tree, used) in claimed.chain(pinned.into_iter().map(|(tree, _)| (tree, i64::MAX))) {
        for (_, listing) in
            copies.snapshot(tree, Snapshot::Latest)?.chain(copies.snapshot(tree, Snapshot::Marked)?)
        {
            listing.values().for_each(|entry| need(&entry.node, used));
        }
    }
    change_log.each_node(&mut need)?;

    // A running call's worker may rely on pieces that another process has dropped from the stored
    // snapshot.
    let is_idle = !change_log.has_unsettled()?;
    let (mut excess, since_us) =
        pressure.map_or((0, 0), |pressure| (pressure.excess, pressure.since_us));
    let mut all: Vec<Stored> = copies
        .0
        .prepare("SELECT hash, size, seen_us, body FROM pieces")?
        .query_map([], |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    let last_used = |&(hash, _, seen, _): &Stored| match needed.get(&hash) {
        None if seen < (now - GRACE).as_microsecond() => 0,
        time => time.map_or(seen, |&time| time.max(seen)),
    };
    all.sort_by_cached_key(last_used);
    // For each body, its size and the number of pieces that share it. Its room is free once they are gone.
    let mut bodies = HashMap::<i64, (u32, u32)>::new();
    for &(_, size, _, body) in &all {
        let (longest, sharers) = bodies.entry(body).or_default();
        (*longest, *sharers) = (size.max(*longest), *sharers + 1);
    }
    let is_evicted = |piece: &&Stored| {
        let is_evicted =
            (is_idle && last_used(piece) == 0) || (excess > 0 && last_used(piece) < since_us);
        let (size, sharers) = bodies.entry(piece.3).or_default();
        *sharers -= 1;
        excess = excess.saturating_sub(if *sharers == 0 { (*size).into() } else { 0 });
        is_evicted
    };
    let evicted: Vec<_> = all.iter().take_while(is_evicted).collect();

    // A snapshot that loses pieces is deleted too. Otherwise its files would count as copied, and would
    // never be copied again.
    let newest = evicted.last().map_or(0, |piece| last_used(piece));
    trees.iter().filter(|tree| tree.used_us <= newest).try_for_each(|tree| forget(copies, tree))?;
    for some in evicted.chunks(BATCH) {
        let batch = copies.begin()?;
        some.iter().try_for_each(|(hash, _, seen, _)| pieces::delete(&batch, hash, *seen))?;
        batch.commit()?;
    }
    if !evicted.is_empty() {
        // This pragma frees one page for each row that is read, so all rows must be read.
        copies.0.prepare("PRAGMA incremental_vacuum")?.query_map([], |_| Ok(()))?.count();
        copies.checkpoint(state);
    }
    Ok(())
}

fn forget(copies: &Copies, claimed: &Claimed) -> Result<(), StoreError> {
    copies.forget(claimed.tree)?;
    let _ = std::fs::remove_file(&claimed.path);
    Ok(())
}
