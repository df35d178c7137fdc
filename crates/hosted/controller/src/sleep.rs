//! Tenants that sleep when idle, and wake on a request.
//!
//! ```text
//! Awake    the API servers' own counters tell whether anyone uses the tenant
//! Asleep   an EndpointSlice leads its Service to a listener here, and the Deployment has no pods
//! Waking   the pods start, while the listener asks clients to come back; then the EndpointSlice goes
//! ```
//!
//! Only the condition `Asleep` is stored. The time of the last use is not, so a restart can delay sleep and never
//! hasten it.

mod callers;
mod listener;
mod usage;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use navarch_api::condition;
use navarch_runtime::Key;
use parking_lot::Mutex;

pub use self::callers::Callers;
pub use self::listener::Listener;
pub use self::usage::{Sample, Usage};
use crate::api::{State, TenantControlPlane};
use crate::membership::JOIN;
use crate::names::annotation::SLEEP_AFTER;
use crate::names::condition::ASLEEP;
use crate::wait::Wait;

/// Where this process answers for tenants that sleep.
#[derive(Clone, Copy)]
pub struct WakeAddress {
    /// The address of its HTTPS server.
    pub listen: IpAddr,
    /// Under which the hosting cluster's nodes reach `listen`, if the user has said.
    pub advertised: Option<IpAddr>,
}

/// What is held in memory for the tenants that may sleep.
#[derive(Default)]
pub struct Sleepers {
    pub usage: Mutex<HashMap<Key, Usage>>,
    /// One stays while its tenant is awake, because nodes take a moment to stop sending connections to it.
    pub listeners: Mutex<HashMap<Key, Arc<Listener>>>,
}

impl Sleepers {
    pub fn listener(&self, tenant: &Key) -> Option<Arc<Listener>> {
        self.listeners.lock().get(tenant).cloned()
    }

    pub fn forget(&self, tenant: &Key) {
        self.usage.lock().remove(tenant);
        self.listeners.lock().remove(tenant);
    }
}

/// Whether the tenant asks for sleep, or may still have something from when it did.
pub fn concerns(tenant: &TenantControlPlane) -> bool {
    tenant.annotation(SLEEP_AFTER).is_some() || condition::find(&tenant.status.conditions, ASLEEP).is_some()
}

pub fn is_asleep(tenant: &TenantControlPlane) -> bool {
    condition::is_true(&tenant.status.conditions, ASLEEP)
}

/// How long the tenant must be idle to sleep, or why it never does.
pub fn idle_limit(tenant: &TenantControlPlane) -> Result<Duration, Wait> {
    let Some(text) = tenant.annotation(SLEEP_AFTER) else {
        return Err(Wait::new("NotRequested", format!("it has no annotation {SLEEP_AFTER}")));
    };
    let limit =
        parse_limit(text).map_err(|problem| Wait::new("InvalidAnnotation", format!("{SLEEP_AFTER}: {problem}")))?;
    if tenant.label(JOIN) == Some("true") {
        return Err(fleet_member(&format!("it has the label {JOIN}")));
    }
    if tenant.spec.replicas() == 0 {
        return Err(Wait::new("NoReplicas", "its spec has no replicas, so no request wakes it"));
    }
    Ok(limit)
}

pub fn parse_limit(text: &str) -> Result<Duration, String> {
    let signed = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let limit = signed.ok().and_then(|limit| Duration::try_from(limit).ok());
    limit.filter(|limit| !limit.is_zero()).ok_or_else(|| {
        format!("{text:?} is not a duration above zero; write one such as 30m, 2h or 1d, or remove the annotation")
    })
}

pub fn fleet_member(evidence: &str) -> Wait {
    Wait::new("FleetMember", format!("a member of a fleet never sleeps, and {evidence}"))
}

/// Why a tenant that is asleep must wake although nobody has called it.
pub fn reason_to_wake(tenant: &TenantControlPlane) -> Option<String> {
    let asleep = condition::find(&tenant.status.conditions, ASLEEP)?;
    match idle_limit(tenant) {
        Err(never) => Some(never.message),
        // Otherwise it could be upgraded twice without ever running the version between.
        Ok(_) if asleep.observed_generation != tenant.metadata.generation => Some("its spec has changed".into()),
        Ok(_) if tenant.state() == State::Migrating => Some("its data is being replaced".into()),
        Ok(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ASLEEP: &str = "
        metadata: {generation: 3, annotations: {navarch.io/sleep-after: 30m}}
        spec: {}
        status: {conditions: [{type: Asleep, status: 'True', observedGeneration: 3}]}";

    #[track_caller]
    fn check(change: &str, expected: Option<&str>) {
        let mut tenant = serde_saphyr::from_str(ASLEEP).unwrap();
        json_patch::merge(&mut tenant, &serde_saphyr::from_str(change).unwrap());
        let reason = reason_to_wake(&serde_json::from_value(tenant).unwrap());
        assert_eq!(reason.is_some(), expected.is_some(), "{reason:?}");
        assert!(reason.as_ref().zip(expected).is_none_or(|(reason, words)| reason.contains(words)), "{reason:?}");
    }

    #[test]
    fn a_tenant_wakes_for_whatever_needs_its_pods() {
        check("metadata: {labels: {env: dev}, annotations: {navarch.io/sleep-after: 2h}}", None);
        check("metadata: {labels: {navarch.io/join: 'true'}}", Some("never sleeps"));
        check("metadata: {annotations: null}", Some("no annotation"));
        check("metadata: {annotations: {navarch.io/sleep-after: soon}}", Some("not a duration"));
        check("metadata: {generation: 4}", Some("spec has changed"));
        check("status: {kubernetesResources: {version: {status: Migrating}}}", Some("being replaced"));
    }

    #[test]
    fn a_limit_is_a_duration_above_zero() {
        assert_eq!(parse_limit("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(parse_limit("1d12h"), Ok(Duration::from_secs(36 * 3600)));
        assert_eq!(parse_limit("1.5h"), Ok(Duration::from_secs(5400)));
        for text in ["", "30", "0s", "-5m", "0d", "1mo", "never"] {
            assert!(parse_limit(text).is_err(), "{text}");
        }
    }
}
