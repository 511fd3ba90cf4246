//! Tells blocking work that its caller has gone.
//!
//! [`pair`] returns a [`Cancel`] flag for the blocking thread to check, and an [`OnDrop`] for the
//! calling task to hold. Dropping the task sets the flag.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Clone, Default)]
pub(crate) struct Cancel(Arc<AtomicBool>);

/// Cancels when dropped.
pub(crate) struct OnDrop(Cancel);

pub(crate) fn pair() -> (Cancel, OnDrop) {
    let cancel = Cancel::default();
    (cancel.clone(), OnDrop(cancel))
}

impl Cancel {
    pub(crate) fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// A reader that fails once cancelled, however much is left to read.
    pub(crate) fn wrap<R: Read>(&self, reader: R) -> impl Read {
        CancellableReader { reader, cancel: self }
    }
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.0.store(true, Ordering::Relaxed);
    }
}

struct CancellableReader<'a, R> {
    reader: R,
    cancel: &'a Cancel,
}

impl<R: Read> Read for CancellableReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.cancel.is_set() {
            return Err(io::Error::other("cancelled"));
        }
        self.reader.read(buffer)
    }
}
