//! For a user whose rights end at one namespace, the hub's own view of the fleet stands in for the cluster-wide watches.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use navarch_inspect::{Error, FleetView, fleet_view, own_namespace, reads_everything};
use navarch_runtime::Client;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::access::Access;

const POLL: Duration = Duration::from_secs(3);

pub struct Team {
    pub namespace: String,
    latest: Mutex<(Arc<FleetView>, Access)>,
}

impl Team {
    /// `None` if the user needs no such view, or the hub gives them none.
    pub async fn find(hub: &Client, namespace: Option<&str>) -> Option<Self> {
        let namespace = match namespace {
            Some(_) if reads_everything(hub).await => return None,
            Some(namespace) => namespace.to_owned(),
            None => own_namespace(hub).await?,
        };
        let view = fleet_view(hub, &namespace).await.ok()?;
        Some(Self { namespace, latest: Mutex::new((Arc::new(view), Access::Granted)) })
    }

    pub fn latest(&self) -> (Arc<FleetView>, Access) {
        self.latest.lock().clone()
    }

    /// `changes` is raised whenever the view does change.
    pub async fn run(&self, hub: &Client, changes: &AtomicU64) -> Infallible {
        let mut pause = POLL;
        loop {
            sleep(pause).await;
            let started = Instant::now();
            let next = match fleet_view(hub, &self.namespace).await {
                Ok(view) => (Arc::new(view), Access::Granted),
                Err(Error::NotInTeam(_)) => (Arc::default(), Access::Forbidden),
                Err(Error::Hub { source, .. }) if source.code() == Some(403) => (Arc::default(), Access::Forbidden),
                Err(Error::Hub { source, .. }) => {
                    (self.latest().0, Access::Failing(format!("navarch serve does not answer: {source}")))
                }
                Err(error) => (self.latest().0, Access::Failing(error.to_string())),
            };
            if std::mem::replace(&mut *self.latest.lock(), next.clone()) != next {
                changes.fetch_add(1, Ordering::SeqCst);
            }
            // A large fleet must not keep the hub busy.
            pause = POLL + (started.elapsed() * 10).min(POLL * 10);
        }
    }
}
