//! Stops the writes of a process whose Lease has run out, even in the moment before its controllers are dropped.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Until when the holder may write. It starts closed.
#[derive(Clone, Default)]
pub(crate) struct Fence(Arc<Mutex<Option<Instant>>>);

impl Fence {
    pub fn open_until(&self, deadline: Option<Instant>) {
        *self.0.lock() = deadline;
    }

    pub fn is_open(&self) -> bool {
        self.0.lock().is_some_and(|deadline| Instant::now() < deadline)
    }
}
