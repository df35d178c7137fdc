//! Keeps scheduling priority among passes that run side by side.
//!
//! The queue starts them in order, but each writes its claim before it schedules, and those writes end in any order.

use std::time::Duration;

use parking_lot::Mutex;

/// A pass that is stuck, on a webhook for instance, holds back lower priorities no longer than this.
const MAX_WAIT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(5);

/// The priorities of the passes under way.
#[derive(Default)]
pub struct Precedence(Mutex<Vec<i32>>);

/// One pass, for as long as it runs.
pub struct Turn<'a> {
    all: &'a Precedence,
    priority: i32,
}

impl Precedence {
    pub fn enter(&self, priority: i32) -> Turn<'_> {
        self.0.lock().push(priority);
        Turn { all: self, priority }
    }
}

impl Turn<'_> {
    /// Returns once no pass of a higher priority is under way.
    pub async fn wait(&self) {
        let is_outranked = || self.all.0.lock().iter().any(|other| *other > self.priority);
        let started = tokio::time::Instant::now();
        while is_outranked() && started.elapsed() < MAX_WAIT {
            tokio::time::sleep(POLL).await;
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut all = self.all.0.lock();
        if let Some(index) = all.iter().position(|priority| *priority == self.priority) {
            all.swap_remove(index);
        }
    }
}
