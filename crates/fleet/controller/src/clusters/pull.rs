//! The hub's side of a Pull cluster: it gives the agent its rights, sets the taints that the agent may not, and
//! notices when it falls silent.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use navarch_api::condition::{self, Condition};
use navarch_api::keys::condition::READY;
use navarch_api::keys::reason;
use navarch_membership::pull::{Identity, rights};
use navarch_runtime::{Cache, Resource, Timing};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::entry::Entry;

const LOOK_EVERY: Duration = Duration::from_secs(5);
const AGENT_SILENCE: Duration = Duration::from_secs(40);
/// An agent that is cut off stops, and a second replica takes over, before [`AGENT_SILENCE`] has passed.
pub const AGENT_LEASE: Timing = Timing {
    duration: Duration::from_secs(33),
    renew_deadline: Duration::from_secs(28),
    renew_every: Duration::from_secs(16),
    retry_every: Duration::from_secs(2),
};
const AGENT_STARTUP: Duration = Duration::from_secs(60);
/// An agent that is silent may have lost a right, so its rights are looked over this often.
const REGRANT_EVERY: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
pub struct Lease {
    #[serde(default)]
    spec: LeaseSpec,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase")]
struct LeaseSpec {
    renew_time: Option<String>,
}

pub(super) async fn supervise(entry: Entry, leases: &Cache<Lease>) -> Infallible {
    let (mut silence, mut granted) = (Silence::default(), None::<Instant>);
    loop {
        if granted.is_none_or(|granted| silence.is_overdue() && granted.elapsed() > REGRANT_EVERY) {
            granted = grant(&entry).await.map(|()| Instant::now()).map_err(|error| entry.complain(&error)).ok();
        }
        if let Err(error) = listen(&entry, leases, &mut silence).await {
            entry.complain(&error);
        }
        sleep(LOOK_EVERY).await;
    }
}

/// Sets the taints that follow from what the agent last reported.
pub(super) async fn follow_readiness(entry: &Entry) -> anyhow::Result<()> {
    entry.set_taints(condition::find(&entry.cluster()?.status.conditions, READY)).await
}

async fn grant(entry: &Entry) -> anyhow::Result<()> {
    let cluster = entry.cluster()?;
    match Identity::of(&cluster).filter(|_| !cluster.is_terminating()) {
        Some(agent) => rights::grant(&entry.client, &cluster, &agent).await,
        None => Ok(()),
    }
}

async fn listen(entry: &Entry, leases: &Cache<Lease>, silence: &mut Silence) -> anyhow::Result<()> {
    let key = rights::lease(&entry.name);
    // The watch may be what has fallen silent.
    let lease = match silence.is_overdue() {
        true => entry.client.get::<Lease>(&Resource::LEASES, &key).await.map(|lease| lease.map(Arc::new)),
        false => Ok(leases.get(&key)),
    };
    // An agent cannot renew on a hub that cannot be read either.
    let renewed = lease.inspect_err(|_| *silence = Silence::default())?.and_then(|it| it.spec.renew_time.clone());
    let cluster = entry.cluster()?;
    let ready = condition::find(&cluster.status.conditions, READY);
    let reported = ready.filter(|ready| ready.status != condition::UNKNOWN);
    silence.look(json!([renewed, reported]), Instant::now());
    let (limit, reason, message) = match ready {
        None => (AGENT_STARTUP, reason::CLUSTER_STATUS_NEVER_UPDATED, "no agent has ever reported for this cluster"),
        Some(_) => (AGENT_SILENCE, reason::CLUSTER_STATUS_UNKNOWN, "the cluster's agent has stopped reporting"),
    };
    if silence.length >= limit && ready == reported {
        let unknown = Condition { status: condition::UNKNOWN.into(), ..Condition::new(READY, false, reason, message) };
        entry.set_ready(unknown).await?;
    }
    Ok(())
}

/// For how long the hub has watched an agent show no sign of life. No clock of the agent's is read, and time in which
/// the hub was not looking does not count.
#[derive(Default)]
struct Silence {
    last: Option<(Value, Instant)>,
    length: Duration,
}

impl Silence {
    fn is_overdue(&self) -> bool {
        self.length > AGENT_LEASE.renew_every + LOOK_EVERY
    }

    fn look(&mut self, signs: Value, now: Instant) {
        self.length = match &self.last {
            Some((seen, then)) if *seen == signs => self.length + (now - *then).min(2 * LOOK_EVERY),
            _ => Duration::ZERO,
        };
        self.last = Some((signs, now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each look is the second at which it is made, and what it finds.
    #[track_caller]
    fn check(looks: &[(u64, &str)], expected_seconds: u64) {
        let (mut silence, start) = (Silence::default(), Instant::now());
        looks.iter().for_each(|(second, signs)| silence.look(json!(signs), start + Duration::from_secs(*second)));
        assert_eq!(silence.length.as_secs(), expected_seconds);
    }

    #[test]
    fn any_change_is_a_sign_of_life_whatever_the_agents_clock_says() {
        check(&[(0, "2030"), (5, "2030"), (10, "2030")], 10);
        check(&[(0, "2030"), (5, "2030"), (10, "1999"), (15, "1999")], 5);
    }

    #[test]
    fn an_agent_stops_and_is_replaced_before_the_hub_gives_it_up() {
        let Timing { duration, renew_deadline, retry_every, .. } = AGENT_LEASE;
        assert!(renew_deadline < duration && duration + 2 * retry_every < AGENT_SILENCE);
    }

    #[test]
    fn the_hubs_own_absence_does_not_count() {
        check(&[(3600, "1999")], 0);
        check(&[(0, "a"), (3600, "a")], 10);
    }
}
