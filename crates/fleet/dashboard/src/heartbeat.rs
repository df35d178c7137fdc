//! Notices when the hub stops answering, or its controllers stop running. A watch cache says neither.

use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use navarch_api::keys;
use navarch_runtime::{Client, Key, Resource};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;

const INTERVAL: Duration = Duration::from_secs(2);
/// The Lease is read at one beat in this many.
const LEASE_BEATS: u32 = 5;

#[derive(Clone, Default, Serialize)]
pub struct Vitals {
    pub lost: Option<Lost>,
    /// Set while no controller runs.
    pub stopped: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct Lost {
    pub since: Timestamp,
    pub why: String,
}

#[derive(Default)]
pub struct Heartbeat(Mutex<Vitals>);

impl Heartbeat {
    pub fn vitals(&self) -> Vitals {
        self.0.lock().clone()
    }

    pub async fn run(&self, client: &Client) -> Infallible {
        let lease = Key::new(keys::namespace::SYSTEM, keys::LEADER_LEASE);
        loop {
            let found = client.get::<Value>(&Resource::LEASES, &lease).await.ok().flatten();
            self.0.lock().stopped = found.and_then(|it| navarch_inspect::controllers_stopped(&it, Timestamp::now()));
            for _ in 0..LEASE_BEATS {
                self.beat(client).await;
                tokio::time::sleep(INTERVAL).await;
            }
        }
    }

    async fn beat(&self, client: &Client) {
        let asked = Timestamp::now();
        let why = match client.fetch("/version", "*/*").await {
            Err(error) if error.code() == Some(401) => {
                Some("it no longer accepts your credentials; log in, and start the dashboard again".to_owned())
            }
            Err(error) if error.code() != Some(403) => Some(error.to_string()),
            _ => None,
        };
        let mut vitals = self.0.lock();
        let since = vitals.lost.as_ref().map_or(asked, |lost| lost.since);
        vitals.lost = why.map(|why| Lost { since, why });
    }
}
