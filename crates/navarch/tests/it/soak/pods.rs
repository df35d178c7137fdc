//! Stands in for a member's workload controllers and nodes: each Deployment turns ready, unless its image is broken.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use crate::harness::Api;

pub const BROKEN: &str = "app:broken";
const PAUSE: Duration = Duration::from_millis(400);

/// They stop when this is dropped.
pub struct Pods {
    has_seen_broken: Arc<AtomicBool>,
}

impl Pods {
    pub fn run(member: Api) -> Self {
        let has_seen_broken = Arc::<AtomicBool>::default();
        let handle = Arc::downgrade(&has_seen_broken);
        thread::spawn(move || {
            while let Some(has_seen_broken) = handle.upgrade() {
                for deployment in member.list("deployment").unwrap_or_default() {
                    if deployment["spec"]["template"]["spec"]["containers"][0]["image"] == BROKEN {
                        has_seen_broken.store(true, Ordering::SeqCst);
                    } else {
                        drop(member.report_ready(&deployment));
                    }
                }
                thread::sleep(PAUSE);
            }
        });
        Self { has_seen_broken }
    }

    pub fn has_seen_broken(&self) -> bool {
        self.has_seen_broken.load(Ordering::SeqCst)
    }
}
