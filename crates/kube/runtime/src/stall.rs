//! Which of a client's watches deliver nothing although their server answers, and why.
//!
//! A leader repeats this on its Lease, where `doctor` and `status` find it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde_json::{Value, json};

const ANNOTATION: &str = "navarch.io/stalled-watch";
const VERSION: &str = "v1:";

#[derive(Default)]
pub(crate) struct Stalls {
    watches: AtomicU64,
    reasons: Mutex<BTreeMap<u64, String>>,
}

/// One watch's entry, which goes when the watch does.
pub(crate) struct Stall<'a> {
    stalls: &'a Stalls,
    id: u64,
}

impl Stalls {
    pub fn entry(&self) -> Stall<'_> {
        Stall { stalls: self, id: self.watches.fetch_add(1, Ordering::Relaxed) }
    }

    pub fn first(&self) -> Option<String> {
        self.reasons.lock().values().next().cloned()
    }
}

impl Stall<'_> {
    pub fn begin(&self, reason: String) {
        let mut reasons = self.stalls.reasons.lock();
        if reasons.is_empty() {
            tracing::warn!("a cluster cannot be watched: {reason}");
        }
        reasons.insert(self.id, reason);
    }

    pub fn end(&self) {
        self.stalls.reasons.lock().remove(&self.id);
    }
}

impl Drop for Stall<'_> {
    fn drop(&mut self) {
        self.end();
    }
}

/// The annotations of a Lease whose holder has a watch that is stalled for `reason`.
pub(crate) fn annotations(reason: &str) -> Value {
    json!({ANNOTATION: format!("{VERSION}{reason}")})
}

/// Why the holder of `lease` cannot watch the cluster that stores it, if it cannot.
pub fn stalled_watch(lease: &Value) -> Option<&str> {
    lease["metadata"]["annotations"][ANNOTATION].as_str()?.strip_prefix(VERSION)
}
