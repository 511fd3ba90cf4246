//! Bounds the memory that a runtime's plugin calls hold in the gateway, which `--memory` does not
//! cover.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MAX_HELD: usize = 128 << 20;

#[derive(Clone)]
pub(super) struct MemoryBudget(Arc<Semaphore>);

impl Default for MemoryBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_HELD)))
    }
}

impl MemoryBudget {
    pub(super) fn claim(&self, size: usize) -> Result<OwnedSemaphorePermit, String> {
        let claimed = self.0.clone().try_acquire_many_owned(size.try_into().unwrap_or(u32::MAX));
        claimed.map_err(|_| format!("the plugin calls here would hold over {} MiB", MAX_HELD >> 20))
    }
}
