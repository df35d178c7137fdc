//! How many requests are on their way to the members at once.
//!
//! Each takes a connection, which costs both sides a handshake and memory. So a member has one slot of its own, which
//! nothing can take from it, and borrows more while the rest of the fleet leaves some.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

const SPARE_SLOTS: usize = 64;
/// A request that has waited this long may be behind one that hangs.
const PATIENCE: Duration = Duration::from_secs(1);

/// The slots that all members of a process share.
#[derive(Clone)]
pub struct SpareSlots(Arc<Semaphore>);

impl Default for SpareSlots {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(SPARE_SLOTS)))
    }
}

pub struct Slots {
    own: Semaphore,
    spare: SpareSlots,
}

impl Slots {
    pub fn new(spare: SpareSlots) -> Self {
        Self { own: Semaphore::new(1), spare }
    }

    pub async fn take(&self) -> SemaphorePermit<'_> {
        if let Ok(slot) = self.own.try_acquire().or_else(|_| self.spare.0.try_acquire()) {
            return slot;
        }
        let borrowed = async {
            tokio::time::sleep(PATIENCE).await;
            self.spare.0.acquire().await
        };
        let slot = tokio::select! {
            slot = self.own.acquire() => slot,
            slot = borrowed => slot,
        };
        slot.expect("the semaphores are never closed")
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn members_that_hang_leave_another_its_own_slot_and_a_freed_one_is_found() {
        let spare = SpareSlots::default();
        let (hanging, other) = (Slots::new(spare.clone()), Slots::new(spare));
        let mut held = Vec::from_iter(std::iter::from_fn(|| hanging.take().now_or_never()));
        assert_eq!(held.len(), 1 + SPARE_SLOTS);
        let _own = other.take().now_or_never().unwrap();
        let mut waiting = Box::pin(other.take());
        assert!((&mut waiting).now_or_never().is_none());
        held.pop();
        assert!(tokio::time::timeout(2 * PATIENCE, waiting).await.is_ok());
    }
}
