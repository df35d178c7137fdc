//! What a pass amounts to: the tenant's state in one word, its conditions, and its Events.

use navarch_api::Time;
use navarch_api::condition::{self, Condition};
use navarch_runtime::{Error, Recorder};

use super::deployment::Rollout;
use crate::api::{State, TenantControlPlane, TenantStatus};
use crate::names::condition::{ASLEEP, AUTHORITY_SETTLED, READY, RECONCILED};
use crate::wait::Wait;

#[derive(Default)]
pub struct Outcome {
    /// What kept some object in the hosting cluster from being written.
    pub error: Option<anyhow::Error>,
    pub rollout: Option<Rollout>,
    /// `None` if the tenant was not entered.
    pub inside: Option<anyhow::Result<()>>,
    pub is_migrating: bool,
    pub is_rotating: bool,
    /// The Service leads to navarch, because the tenant sleeps or is waking.
    pub is_diverted: bool,
}

impl Outcome {
    /// Keeps a step's error, unless an earlier step has failed.
    pub fn record(&mut self, result: anyhow::Result<()>) {
        if self.error.is_none() {
            self.error = result.err();
        }
    }

    /// Whether the pass lost a race with another writer.
    pub fn is_conflict(&self) -> bool {
        let Some(error) = &self.error else { return false };
        error.downcast_ref().is_some_and(Error::is_conflict)
    }

    /// Whether no pod and nothing inside is behind the Deployment's template.
    pub fn is_settled(&self) -> bool {
        self.rollout.as_ref().is_some_and(|rollout| rollout.is_complete && (rollout.wanted == 0 || self.is_prepared()))
    }

    pub fn has_never_run(&self, tenant: &TenantControlPlane) -> bool {
        self.rollout.as_ref().is_none_or(|rollout| rollout.ready == 0)
            && tenant.status.kubernetes_resources.version.version.is_empty()
    }

    pub fn errors(self) -> impl Iterator<Item = anyhow::Error> {
        self.error.into_iter().chain(self.inside.and_then(Result::err))
    }

    fn is_prepared(&self) -> bool {
        matches!(self.inside, Some(Ok(())))
    }
}

pub fn now() -> Time {
    jiff::Timestamp::now().into()
}

pub fn report(tenant: &TenantControlPlane, outcome: &Outcome, status: &mut TenantStatus) {
    let (version, generation) = (&mut status.kubernetes_resources.version, tenant.metadata.generation);
    if let Some(rollout) = &outcome.rollout {
        let is_asleep = rollout.wanted == 0;
        let is_rolled_out = rollout.is_complete && outcome.is_prepared();
        if !outcome.is_migrating && (is_asleep || is_rolled_out) {
            version.version = rollout.version.clone();
        }
    }
    let state = state(tenant, outcome, &version.version);
    version.status = Some(state);

    let reconciled = match &outcome.error {
        Some(error) => blocked(RECONCILED, error),
        None => Condition::new(RECONCILED, true, "Reconciled", "every object matches the spec"),
    };
    if reconciled.is_true() {
        status.observed_generation = generation;
    }
    for condition in [ready(state, outcome), reconciled] {
        condition::set(&mut status.conditions, condition.observed(generation), now());
    }
}

fn state(tenant: &TenantControlPlane, outcome: &Outcome, installed: &str) -> State {
    let is_limited = !navarch_api::is_default(&tenant.spec.write_permissions);
    match &outcome.rollout {
        _ if outcome.is_migrating => State::Migrating,
        None if installed.is_empty() => State::Provisioning,
        Some(Rollout { wanted: 0, .. }) => State::Sleeping,
        None | Some(Rollout { ready: 0, .. }) => State::NotReady,
        _ if outcome.is_rotating => State::CertificateAuthorityRotating,
        Some(Rollout { is_complete: false, .. }) if tenant.state() == State::CertificateAuthorityRotating => {
            tenant.state()
        }
        _ if installed.is_empty() => State::Provisioning,
        _ if is_limited && outcome.is_prepared() => State::WriteLimited,
        _ if installed != tenant.spec.kubernetes.version => State::Upgrading,
        Some(Rollout { is_complete: false, .. }) => State::Unknown,
        _ if outcome.is_prepared() => State::Ready,
        _ => State::NotReady,
    }
}

fn ready(state: State, outcome: &Outcome) -> Condition {
    let not = |reason, message: &str| Condition::new(READY, false, reason, message);
    match (state, &outcome.error, &outcome.inside, &outcome.rollout) {
        (State::Ready, ..) => Condition::new(READY, true, "Ready", "admin.conf works, and nodes can join"),
        (State::WriteLimited, ..) => {
            Condition::new(READY, true, "WriteLimited", "spec.writePermissions blocks some writes")
        }
        (State::Sleeping, ..) if outcome.is_diverted => not("Sleeping", "it was idle; a request wakes it"),
        (State::Sleeping, ..) => not("Sleeping", "there are no replicas; scale it up to wake it"),
        (State::Migrating, ..) => not("Migrating", "the data is being moved or restored"),
        (_, Some(error), ..) | (_, _, Some(Err(error)), _) => blocked(READY, error),
        (.., Some(Rollout { failure: Some(failure), .. })) => not("RolloutStuck", failure),
        (.., None | Some(Rollout { ready: 0, .. })) => not("PodsNotReady", "no pod of the Deployment is ready"),
        (State::Upgrading, ..) => not("Upgrading", "the pods are being replaced by those of the new version"),
        _ => not("RollingOut", "the Deployment's pods are being replaced or scaled"),
    }
}

pub fn blocked(kind: &str, error: &anyhow::Error) -> Condition {
    match error.downcast_ref::<Wait>() {
        Some(wait) => Condition::new(kind, false, wait.reason, &wait.message),
        None => Condition::new(kind, false, "Failed", format!("{error:#}")),
    }
}

/// Records an Event for each condition whose reason is new.
pub fn announce(events: &Recorder, tenant: &TenantControlPlane, status: &TenantStatus) {
    let is_news = |it: &&Condition| {
        condition::find(&tenant.status.conditions, &it.type_).is_none_or(|old| old.reason != it.reason)
    };
    for Condition { type_, reason, message, .. } in status.conditions.iter().filter(is_news) {
        match (type_.as_str(), reason.as_str()) {
            (RECONCILED, "Reconciled") => {}
            (RECONCILED, _)
            | (READY, "RolloutStuck" | "BootstrapFailed")
            | (ASLEEP, "CannotBeWoken" | "UsageUnknown" | "InvalidAnnotation") => {
                events.warn(tenant.subject(), "Waiting", format!("{reason}: {message}"));
            }
            (READY, "Ready") => events.note(tenant.subject(), "Ready", message),
            (READY, "Sleeping" | "Upgrading" | "WriteLimited" | "PodsNotReady") | (ASLEEP, "Waking") => {
                events.note(tenant.subject(), "StateChanged", format!("{reason}: {message}"));
            }
            (AUTHORITY_SETTLED, _) => events.note(tenant.subject(), "CertificateAuthorityRotating", message),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `facts` are words that hold of a tenant whose spec says v2. `expected` is its state, installed version and reason.
    #[track_caller]
    fn check(facts: &str, expected: &str) {
        let has = |word| facts.split(' ').any(|fact| fact == word);
        let mut tenant = TenantControlPlane::default();
        tenant.spec.kubernetes.version = "v2".into();
        tenant.spec.write_permissions.block_update = has("limited");
        tenant.status.kubernetes_resources.version.version =
            ["v1", "v2"].into_iter().find(|it| has(it)).unwrap_or("").into();
        let rollout = Rollout {
            wanted: (!has("zero")).into(),
            ready: (has("rolling") || has("complete")).into(),
            is_current: true,
            is_complete: has("complete"),
            version: "v2".into(),
            failure: None,
        };
        let inside = if has("unreachable") { Err(Wait::new("Unreachable", "").into()) } else { Ok(()) };
        let outcome = Outcome {
            error: has("failed").then(|| Wait::new("NoAddress", "").into()),
            inside: (rollout.ready > 0).then_some(inside),
            rollout: (!has("undeployed")).then_some(rollout),
            is_migrating: has("migrating"),
            is_rotating: has("rotating"),
            is_diverted: false,
        };
        let mut status = tenant.status.clone();
        report(&tenant, &outcome, &mut status);
        let version = status.kubernetes_resources.version;
        assert_eq!(
            format!("{:?} {} {}", version.status.unwrap(), version.version, status.conditions[0].reason),
            expected
        );
    }

    #[test]
    fn a_new_tenant_is_ready_only_once_its_inside_is_prepared() {
        check("undeployed failed", "Provisioning  NoAddress");
        check("starting", "NotReady  PodsNotReady");
        check("rolling", "Provisioning  RollingOut");
        check("complete unreachable", "Provisioning  Unreachable");
        check("complete", "Ready v2 Ready");
    }

    #[test]
    fn a_version_is_installed_at_the_end_of_its_rollout_or_at_once_when_asleep() {
        check("v1 rolling", "Upgrading v1 Upgrading");
        check("v1 complete", "Ready v2 Ready");
        check("v1 zero", "Sleeping v2 Sleeping");
        check("v1 zero migrating", "Migrating v1 Migrating");
    }

    #[test]
    fn a_running_tenant_says_what_it_is_going_through() {
        check("v2 rolling", "Unknown v2 RollingOut");
        check("v2 rolling rotating", "CertificateAuthorityRotating v2 RollingOut");
        check("v2 complete limited", "WriteLimited v2 WriteLimited");
        check("v2 complete limited unreachable", "NotReady v2 Unreachable");
        check("v2 complete failed", "Ready v2 Ready");
    }
}
