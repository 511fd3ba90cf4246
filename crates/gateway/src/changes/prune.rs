//! Deletes the copies that nothing needs any more and, when the store is full, the oldest of the rest.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use toolgate_protocol::tracking::{Hash, Node};

use super::copies::{Copies, Picture, StoreError};
use crate::journal::{DEFAULT_RETENTION, Ledger};
use crate::lease::Lease;
use crate::state::State;

/// A piece is stored before the snapshot that needs it is.
const GRACE: Duration = Duration::from_secs(600);
/// Small, since other processes wait meanwhile.
const BATCH: usize = 2000;
const IN_USE: i64 = i64::MAX;

/// The store is over its cap.
pub(super) struct Pressure {
    pub(super) excess: u64,
    /// When the snapshot that needs the room began.
    pub(super) since_us: i64,
}

pub(super) fn prune(
    copies: &mut Copies,
    ledger: &Ledger,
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
    let mut trees = trees(copies, state)?;
    for (tree, _) in
        trees.extract_if(|_, &mut used| used < (now - DEFAULT_RETENTION).as_microsecond())
    {
        copies.forget(tree)?;
    }
    for (&tree, &used) in &trees {
        for (_, listing) in
            copies.picture(tree, Picture::Latest)?.chain(copies.picture(tree, Picture::Marked)?)
        {
            listing.values().for_each(|entry| need(&entry.node, used));
        }
    }
    ledger.each_node(&mut need)?;

    // A running call's worker may count on pieces that another process's picture has let go.
    let is_calm = !ledger.has_unsettled()?;
    let (mut excess, since_us) =
        pressure.map_or((0, 0), |pressure| (pressure.excess, pressure.since_us));
    let mut pieces: Vec<(Hash, u32, i64)> = copies
        .0
        .prepare("SELECT hash, size, seen_us FROM pieces")?
        .query_map([], |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    let worth = |&(hash, _, seen): &(Hash, u32, i64)| match needed.get(&hash) {
        None if seen < (now - GRACE).as_microsecond() => 0,
        time => time.map_or(seen, |&time| time.max(seen)),
    };
    pieces.sort_by_cached_key(worth);
    let is_doomed = |piece: &&(Hash, u32, i64)| {
        let is_doomed = (is_calm && worth(piece) == 0) || (excess > 0 && worth(piece) < since_us);
        excess = excess.saturating_sub(piece.1.into());
        is_doomed
    };
    let doomed: Vec<_> = pieces.iter().take_while(is_doomed).collect();

    // A picture that lacks pieces would keep its files from ever being copied again.
    let newest = doomed.last().map_or(0, |piece| worth(piece));
    trees
        .iter()
        .filter(|&(_, &used)| used <= newest)
        .try_for_each(|(&tree, _)| copies.forget(tree))?;
    for some in doomed.chunks(BATCH) {
        let batch = copies.begin()?;
        for (hash, _, seen) in some {
            // Unless it has been sent again since.
            let same = "FROM pieces WHERE hash = ? AND seen_us = ?";
            batch
                .prepare_cached(&format!("DELETE FROM bodies WHERE id = (SELECT body {same})"))?
                .execute((hash, seen))?;
            batch.prepare_cached(&format!("DELETE {same}"))?.execute((hash, seen))?;
        }
        batch.commit()?;
    }
    if !doomed.is_empty() {
        // It frees one page for each step.
        copies.0.prepare("PRAGMA incremental_vacuum")?.query_map([], |_| Ok(()))?.count();
        copies.0.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
    }
    Ok(())
}

/// When each was last in use. One that ended with its runtime never was.
fn trees(copies: &Copies, state: &State) -> Result<HashMap<i64, i64>, StoreError> {
    let (mut select, mut trees) =
        (copies.0.prepare("SELECT tree, lease, is_lasting, since_us FROM users")?, HashMap::new());
    for user in select.query_map([], |row| row.try_into())? {
        let (tree, lease, is_lasting, since): (i64, String, bool, i64) = user?;
        let used =
            if Lease::is_held(state, &lease) { IN_USE } else { since * i64::from(is_lasting) };
        trees.entry(tree).and_modify(|known: &mut i64| *known = used.max(*known)).or_insert(used);
    }
    Ok(trees)
}
