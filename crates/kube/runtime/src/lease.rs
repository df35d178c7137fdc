//! Leader election on a Lease, by compare-and-swap.
//!
//! Clocks are never compared: a Lease has expired when this process has seen it unchanged for its whole duration. A
//! leader gives up before that can happen to its own. A process that finds its own identity on the Lease resumes at
//! once, so identities must differ between processes that run at the same time. A Lease that a
//! restore of etcd has taken back says nothing of who leads, so it is left to expire.

use std::convert::Infallible;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::fence::{Fence, State};
use crate::watch::ordinal;
use crate::{Client, Error, Health, Key, Resource, stall};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// The pace of one Lease.
#[derive(Clone, Copy)]
pub struct Timing {
    pub duration: Duration,
    /// How long after its last renewal a leader stops. The rest of `duration` lets its writes in flight land.
    pub renew_deadline: Duration,
    pub renew_every: Duration,
    pub retry_every: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        let [duration, renew_deadline, renew_every, retry_every] = [15, 10, 3, 1].map(Duration::from_secs);
        Self { duration, renew_deadline, renew_every, retry_every }
    }
}

pub(crate) struct Elector {
    client: Client,
    pub timing: Timing,
    key: Key,
    identity: String,
    /// The Lease as last seen, and since when it has been so.
    seen: Option<(Value, Instant)>,
    /// The answer to the last renewal, which spares the next one a read. Its version guards that write.
    written: Option<Value>,
    /// The Lease's latest known version, and the history's epoch at that time.
    latest: (u64, u64),
    renewed: Instant,
    /// Until then, a process that the Lease no longer names may still be leading.
    contested_until: Instant,
    fence: Fence,
}

/// However a term ends, the fence closes and the `navarch_leader` metric says so.
struct Leading<'a>(&'a Health, Fence);

impl<'a> Leading<'a> {
    fn begin(health: &'a Health, fence: Fence) -> Self {
        health.metrics.leading(1);
        Self(health, fence)
    }
}

impl Drop for Leading<'_> {
    fn drop(&mut self) {
        self.1.set(State::Closed);
        self.0.metrics.leading(-1);
    }
}

impl Elector {
    pub fn new(client: &Client, key: Key, identity: String) -> Self {
        Self {
            client: client.with_timeout(REQUEST_TIMEOUT),
            timing: Timing::default(),
            key,
            identity,
            seen: None,
            written: None,
            latest: (0, 0),
            renewed: Instant::now(),
            contested_until: Instant::now(),
            fence: Fence::default(),
        }
    }

    /// Open only while this process leads.
    pub fn fence(&self) -> Fence {
        self.fence.clone()
    }

    /// Runs `controllers` under the Lease that was just acquired. Returns when it is lost, having dropped them.
    pub async fn lead(&mut self, health: &Health, controllers: impl Future<Output = Infallible>) {
        tracing::info!(lease = %self.key, identity = self.identity, "leading: the controllers are running");
        self.fence.set(State::OpenUntil(self.renewed + self.timing.renew_deadline));
        let _leading = Leading::begin(health, self.fence.clone());
        tokio::select! {
            // A process that wakes from a long pause learns of its loss before a controller can act.
            biased;
            () = self.hold() => {}
            never = controllers => match never {},
        }
        tracing::warn!(lease = %self.key, "lost the Lease; the controllers have stopped until it is ours again");
    }

    /// Lets another process take over without waiting for expiry. The controllers must have stopped.
    pub async fn resign(&mut self) {
        if let Err(error) = self.release().await {
            tracing::warn!(lease = %self.key, %error, "cannot release the Lease; the next leader waits for it to expire");
        }
    }

    /// Returns once this process holds the Lease.
    pub async fn acquire(&mut self) {
        let mut reported = String::new();
        loop {
            let obstacle = match self.claim().await {
                Ok(true) => return,
                Ok(false) => format!("{} holds it", self.holder()),
                Err(error) => error.to_string(),
            };
            if obstacle != reported {
                tracing::info!(lease = %self.key, "waiting for the Lease: {obstacle}");
                reported = obstacle;
            }
            sleep(self.timing.retry_every).await;
        }
    }

    /// Renews the Lease, and returns when leadership is lost. The caller must then stop writing.
    async fn hold(&mut self) {
        // Counted from the start of the last renewal, so that a slow one leaves time for the next.
        let mut due = self.renewed + self.timing.renew_every;
        loop {
            let deadline = self.renewed + self.timing.renew_deadline;
            let renewal = async {
                sleep_until(due).await;
                self.claim().await
            };
            due = match timeout_at(deadline, renewal).await {
                Ok(Ok(true)) => {
                    self.fence.set(State::OpenUntil(self.renewed + self.timing.renew_deadline));
                    self.renewed + self.timing.renew_every
                }
                Ok(Err(error)) => {
                    self.fence.set(State::Paused);
                    tracing::warn!(lease = %self.key, %error, "cannot renew the Lease");
                    Instant::now() + self.timing.retry_every
                }
                Ok(Ok(false)) | Err(_) => return,
            };
        }
    }

    async fn release(&mut self) -> Result<(), Error> {
        let lease = self.client.get::<Value>(&Resource::LEASES, &self.key).await?;
        if let Some(mut lease) = lease.filter(|lease| lease["spec"]["holderIdentity"] == self.identity.as_str()) {
            lease["spec"]["holderIdentity"] = Value::Null;
            self.client.replace::<Value>(&Resource::LEASES.path(&self.key), &lease).await?;
        }
        Ok(())
    }

    /// Takes or renews the Lease, unless another process holds it.
    async fn claim(&mut self) -> Result<bool, Error> {
        let started = Instant::now();
        let current = match self.written.take() {
            Some(lease) => Some(lease),
            None => self.client.get::<Value>(&Resource::LEASES, &self.key).await?,
        };
        let Some(lease) = current else {
            self.client.create::<Value>(&Resource::LEASES, &self.key.namespace, &self.held(&Value::Null)).await?;
            self.renewed = started;
            return Ok(true);
        };
        self.note_version(&lease);
        if self.seen.as_ref().is_some_and(|(seen, _)| forgets_holder(seen, &lease, &self.identity)) {
            self.contested_until = Instant::now() + self.timing.duration;
        }
        let unchanged_since = match self.seen.take() {
            Some((seen, since)) if seen == lease => since,
            _ => Instant::now(),
        };
        let duration = lease["spec"]["leaseDurationSeconds"].as_u64().map_or(self.timing.duration, Duration::from_secs);
        let claimed = self.held(&lease);
        self.seen = Some((lease, unchanged_since));
        let is_anothers =
            !["", self.identity.as_str()].contains(&self.holder()) && unchanged_since.elapsed() < duration;
        if is_anothers || Instant::now() < self.contested_until {
            return Ok(false);
        }
        let written = self.client.replace(&Resource::LEASES.path(&self.key), &claimed).await?;
        self.note_version(&written);
        (self.written, self.renewed) = (Some(written), started);
        Ok(true)
    }

    /// The Lease is written all the time, so it shows a restore even if etcd has caught up, or has been compacted.
    fn note_version(&mut self, lease: &Value) {
        let ((latest, epoch), history) = (self.latest, &self.client.history);
        if version(lease) < latest {
            history.end(epoch, &Resource::LEASES.kind);
        }
        self.latest = (version(lease), history.epoch());
    }

    fn holder(&self) -> &str {
        self.seen.as_ref().and_then(|(lease, _)| lease["spec"]["holderIdentity"].as_str()).unwrap_or_default()
    }

    /// `lease` with this process as its holder.
    fn held(&self, lease: &Value) -> Value {
        let now = json!(format!("{:.6}", jiff::Timestamp::now()));
        let spec = &lease["spec"];
        let ours = spec["holderIdentity"] == self.identity.as_str();
        let mut held = json!({
            "metadata": {"name": self.key.name, "resourceVersion": lease["metadata"]["resourceVersion"]},
            "spec": {
                "holderIdentity": self.identity,
                "leaseDurationSeconds": self.timing.duration.as_secs(),
                "acquireTime": if ours { &spec["acquireTime"] } else { &now },
                "renewTime": now,
                "leaseTransitions": spec["leaseTransitions"].as_i64().map_or(0, |n| n + i64::from(!ours)),
            },
        });
        if let Some(reason) = self.client.stalled_watch() {
            held["metadata"]["annotations"] = stall::annotations(&reason);
        }
        held
    }
}

fn version(lease: &Value) -> u64 {
    ordinal(lease["metadata"]["resourceVersion"].as_str().unwrap_or_default())
}

/// Whether another process held the Lease when it was `seen`, and a restore has since undone that.
fn forgets_holder(seen: &Value, current: &Value, identity: &str) -> bool {
    let was_anothers = !["", identity].contains(&seen["spec"]["holderIdentity"].as_str().unwrap_or_default());
    was_anothers && version(current) < version(seen)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each Lease is its holder and its version. This process is `me`.
    #[track_caller]
    fn check(seen: (&str, &str), current: (&str, &str), expected: bool) {
        let lease = |(holder, version): (&str, &str)| json!({"metadata": {"resourceVersion": version}, "spec": {"holderIdentity": holder}});
        assert_eq!(forgets_holder(&lease(seen), &lease(current), "me"), expected);
    }

    #[test]
    fn a_restored_lease_does_not_make_a_second_leader() {
        check(("other", "50"), ("me", "20"), true);
        check(("other", "50"), ("", "20"), true);
        check(("other", "50"), ("", "51"), false);
        check(("me", "50"), ("me", "20"), false);
    }
}
