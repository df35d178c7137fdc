//! Lets deliveries go before status reports.
//!
//! The API servers' CPU bounds how fast a burst is delivered. A report that waits takes none of it, and is usually
//! replaced by a later one in the meantime.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Under a load that never lets up, reports resume after this long.
const MAX_WAIT: Duration = Duration::from_secs(60);
/// How long what only records a delivery waits, so that it does not compete with the deliveries to other clusters.
pub const HEAD_START: Duration = Duration::from_millis(60);
const POLL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Backlog {
    busy_since: Mutex<Option<Instant>>,
}

impl Backlog {
    /// Returns once `is_busy` is false, or has been true for too long.
    pub async fn give_way(&self, is_busy: impl Fn() -> bool) {
        while is_busy() {
            if self.busy_since.lock().get_or_insert_with(Instant::now).elapsed() > MAX_WAIT {
                return;
            }
            tokio::time::sleep(POLL).await;
        }
        *self.busy_since.lock() = None;
    }
}
