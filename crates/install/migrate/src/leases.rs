//! Who may run controllers. A Lease that this command holds keeps a side still, whatever restarts its processes.

use std::time::Duration;

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};
use navarch_api::keys::{LEADER_LEASE, namespace};
use navarch_runtime::wait::{self, Progress};
use navarch_runtime::{Client, Error, Key, Precondition, Resource, Scope};
use serde_json::{Value, json};

use crate::hub::text;
use crate::{Finding, Severity};

const KARMADAS: [&str; 3] = ["karmada-controller-manager", "karmada-scheduler", "karmada-descheduler"];
const HOLDER: &str = "navarch-migrate";
const TEN_YEARS: i64 = 10 * 365 * 24 * 3600;
/// Karmada renews every 2 s.
const RENEWAL_WATCH: Duration = Duration::from_secs(5);
/// How far this machine's clock may be ahead of the holder's.
const SKEW: SignedDuration = SignedDuration::from_hours(24);
/// After this, a navarch that has not renewed its Lease writes nothing.
const FENCE: Duration = Duration::from_secs(10);
const LEADER_LIMIT: Duration = Duration::from_secs(120);

/// Karmada's Leases, in whichever namespace its flags name.
pub struct Karmadas(Vec<Value>);

impl Karmadas {
    /// The Leases, and a finding for each that is held.
    pub async fn read(hub: &Client) -> anyhow::Result<(Self, Vec<Finding>)> {
        let first = Self::list(hub).await?;
        let held: Vec<_> = first.iter().filter_map(|lease| held(lease, Timestamp::now())).collect();
        let looks_lapsed = |lease: &Value| expiry(lease).is_some_and(|end| Timestamp::now().duration_since(end) < SKEW);
        if !held.is_empty() || !first.iter().any(looks_lapsed) {
            return Ok((Self(first), held));
        }
        tokio::time::sleep(RENEWAL_WATCH).await;
        let second = Self::list(hub).await?;
        let renewed = second.iter().filter(|lease| !first.contains(lease) && expiry(lease).is_some());
        let held = renewed.map(|lease| running(lease, "and is renewing it")).collect();
        Ok((Self(second), held))
    }

    /// Takes them, provided that nobody has since they were read.
    pub async fn acquire(&self, hub: &Client) -> anyhow::Result<()> {
        for lease in self.0.iter().filter(|lease| holder(lease) != HOLDER) {
            let key = Key::of(lease);
            match hold(hub, &key, lease).await {
                Err(error) if error.is_conflict() => {
                    anyhow::bail!("Karmada has taken Lease {key} again; stop it first")
                }
                held => held.with_context(|| format!("cannot take Lease {key}"))?,
            }
        }
        Ok(())
    }

    pub async fn release(hub: &Client) -> anyhow::Result<()> {
        for lease in Self::list(hub).await?.iter().filter(|lease| holder(lease) == HOLDER) {
            delete(hub, &Key::of(lease)).await?;
        }
        Ok(())
    }

    async fn list(hub: &Client) -> anyhow::Result<Vec<Value>> {
        let mut leases = Vec::new();
        for name in KARMADAS {
            let named = hub.list(&Resource::LEASES, &Scope::object(&Key::cluster(name))).await;
            leases.extend(named.context("cannot list the Leases")?);
        }
        Ok(leases)
    }
}

/// Returns once no controller of navarch's writes, and none will until [`let_navarch_lead`].
pub async fn stop_navarch(hub: &Client) -> anyhow::Result<()> {
    let take = || async {
        let lease = hub.get::<Value>(&Resource::LEASES, &own()).await?.unwrap_or_default();
        hold(hub, &own(), &lease).await?;
        Ok(Progress::Done(expiry(&lease).is_some()))
    };
    if wait::until(FENCE, take).await.with_context(|| format!("cannot take Lease {}", own()))? {
        tokio::time::sleep(FENCE).await;
    }
    Ok(())
}

/// Gives up navarch's Lease, if this command holds it, and waits until a `serve` has it.
pub async fn let_navarch_lead(hub: &Client) -> anyhow::Result<()> {
    let led = || async {
        let lease = hub.get::<Value>(&Resource::LEASES, &own()).await?.unwrap_or_default();
        if holder(&lease) == HOLDER {
            let unchanged = Precondition::Version(text(&lease["metadata"]["resourceVersion"]));
            hub.delete(&Resource::LEASES, &own(), unchanged).await?;
        }
        Ok(expiry(&lease).map_or_else(|| Progress::Waiting("nobody holds it".into()), |_| Progress::Done(())))
    };
    wait::until(LEADER_LIMIT, led).await.with_context(|| format!("`navarch serve` has not taken Lease {}", own()))
}

/// Whether a takeover or rollback that was cut off still keeps either side from leading.
pub async fn are_held(hub: &Client) -> anyhow::Result<bool> {
    let mut leases = Karmadas::list(hub).await?;
    let navarchs = hub.get::<Value>(&Resource::LEASES, &own()).await;
    leases.extend(navarchs.with_context(|| format!("cannot read Lease {}", own()))?);
    Ok(leases.iter().any(|lease| holder(lease) == HOLDER))
}

pub async fn forget_navarch(hub: &Client) -> anyhow::Result<()> {
    delete(hub, &own()).await
}

fn own() -> Key {
    Key::new(namespace::SYSTEM, LEADER_LEASE)
}

/// `read` is the Lease as it must still be, or null.
async fn hold(hub: &Client, key: &Key, read: &Value) -> Result<(), Error> {
    let now = format!("{:.6}", Timestamp::now());
    let lease = json!({
        "metadata": {"name": key.name, "resourceVersion": read["metadata"]["resourceVersion"]},
        "spec": {"holderIdentity": HOLDER, "leaseDurationSeconds": TEN_YEARS, "acquireTime": now, "renewTime": now},
    });
    match read.is_null() {
        true => hub.create::<Value>(&Resource::LEASES, &key.namespace, &lease).await.map(drop),
        false => hub.replace::<Value>(&Resource::LEASES.path(key), &lease).await.map(drop),
    }
}

async fn delete(hub: &Client, key: &Key) -> anyhow::Result<()> {
    hub.delete(&Resource::LEASES, key, Precondition::None).await.with_context(|| format!("cannot delete Lease {key}"))
}

fn holder(lease: &Value) -> &str {
    text(&lease["spec"]["holderIdentity"])
}

/// By its holder's clock. `None` if nobody holds it but, perhaps, this command.
fn expiry(lease: &Value) -> Option<Timestamp> {
    if ["", HOLDER].contains(&holder(lease)) {
        return None;
    }
    let spec = &lease["spec"];
    let times = [&spec["renewTime"], &spec["acquireTime"], &lease["metadata"]["creationTimestamp"]];
    let renewed: Timestamp = times.into_iter().find_map(|time| text(time).parse().ok())?;
    renewed.checked_add(SignedDuration::from_secs(spec["leaseDurationSeconds"].as_i64().unwrap_or(15))).ok()
}

fn held(lease: &Value, now: Timestamp) -> Option<Finding> {
    let left = Some(expiry(lease)?.duration_since(now)).filter(SignedDuration::is_positive)?;
    Some(running(lease, &format!("for {} s more unless it renews it", left.as_secs() + 1)))
}

fn running(lease: &Value, how: &str) -> Finding {
    let key = Key::of(lease);
    let message = format!("{} holds it, {how}; scale {} to zero before the takeover", holder(lease), key.name);
    Severity::Running.of(format_args!("Lease {key}"), message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_is_held_until_it_lapses_or_is_given_up() {
        let is_held = |holder: &str, now: &str| {
            let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": "2025-01-01T00:00:00.000000Z"});
            held(&json!({"spec": spec}), format!("2025-01-01T00:00:{now}Z").parse().unwrap()).is_some()
        };
        assert_eq!(
            [is_held("a", "14"), is_held("a", "15"), is_held("", "01"), is_held(HOLDER, "01")],
            [true, false, false, false]
        );
    }
}
