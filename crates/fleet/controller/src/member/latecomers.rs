//! Removes a copy that arrives after its Work has gone.
//!
//! A write that timed out, or whose sender was killed, may still be on its way. If the Work is deleted meanwhile, its
//! removal finds nothing in the member, and nothing would stand for the object that then appears.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use navarch_runtime::{Cache, Key, Precondition};
use tokio::time::Instant;

use super::Member;
use super::objects::Observed;

/// How long a write of unknown outcome is expected. An API server gives up on a request after half of this.
pub const IN_FLIGHT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_secs(2);

/// Where a removed Work's object was, or would have been.
#[derive(Clone)]
pub struct Vacancy {
    /// Holding it keeps the kind watched.
    pub cache: Arc<Cache<Observed>>,
    pub key: Key,
    pub work_id: String,
    pub since: Instant,
}

impl Vacancy {
    fn latecomer(&self) -> Option<Arc<Observed>> {
        self.cache.get(&self.key).filter(|live| live.work_id.as_ref() == Some(&self.work_id) && !live.terminating)
    }
}

impl Member {
    /// It looks only at the caches, so it sends nothing while nothing comes.
    pub(super) async fn remove_latecomers(&self) -> Infallible {
        loop {
            while self.vacancies.lock().is_empty() {
                self.vacated.notified().await;
            }
            tokio::time::sleep(POLL).await;
            let mut taken = Vec::new();
            self.vacancies.lock().retain(|vacancy| {
                // A Work that is restored from its export has its old id.
                let has_work =
                    |live: &Observed| self.upstream.works.get(&live.work).is_some_and(|it| it.id == live.work_id);
                let latecomer = vacancy.latecomer().filter(|live| !has_work(live));
                taken.extend(latecomer.clone().map(|live| (vacancy.clone(), live)));
                latecomer.is_some() || vacancy.since.elapsed() < IN_FLIGHT
            });
            for (Vacancy { cache, key, .. }, live) in taken {
                // A new Work of the same template may have taken it over since.
                let object = live.value();
                let unchanged =
                    Precondition::Version(object["metadata"]["resourceVersion"].as_str().unwrap_or_default());
                self.count_write("delete");
                if let Err(error) = self.client.delete(cache.resource(), &key, unchanged).await {
                    tracing::debug!(cluster = self.name, object = %key, %error, "cannot remove a late copy yet");
                }
            }
        }
    }
}
