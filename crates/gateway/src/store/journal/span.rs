//! The time in which one call may change the files of a tracked tree.
//!
//! The runtime opens a [`ChangeSpan`] just before it sends the call to the worker, and closes the span once
//! the call's changes are stored. The journal only reads it: a call that ends with its span still open
//! stays unsettled.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Its clones share one state.
#[derive(Clone)]
pub(crate) struct ChangeSpan(Arc<Shared>);

struct Shared {
    tree: i64,
    tracker: i64,
    is_open: AtomicBool,
    /// False once the worker turns out to have started in a folder that is never tracked.
    is_tracked: AtomicBool,
}

impl ChangeSpan {
    pub(crate) fn new(tree: i64, tracker: i64) -> Self {
        Self(Arc::new(Shared { tree, tracker, is_open: false.into(), is_tracked: true.into() }))
    }

    pub(crate) fn open(&self, is_tracked: bool) {
        self.0.is_tracked.store(is_tracked, Relaxed);
        self.0.is_open.store(is_tracked, Relaxed);
    }

    pub(crate) fn close(&self) {
        self.0.is_open.store(false, Relaxed);
    }

    pub(super) fn is_open(&self) -> bool {
        self.0.is_open.load(Relaxed)
    }

    /// The ids of the tree and of its tracker.
    pub(super) fn ids(&self) -> Option<(i64, i64)> {
        self.0.is_tracked.load(Relaxed).then_some((self.0.tree, self.0.tracker))
    }
}
