//! What a KamajiControlPlane reports, in the fields of Cluster API's contract and the conditions of Kamaji's provider.

use navarch_api::condition::{self, Condition};
use navarch_runtime::{Error, Recorder};

use crate::api::{ControlPlaneStatus, KamajiControlPlane, State, TenantControlPlane, VersionCount};
use crate::manage::unmet_condition;
use crate::names::label;
use crate::tenant::{blocked, now};
use crate::version::with_v;

const AVAILABLE: &str = "Available";
const PAUSED: &str = "Paused";
const INITIALIZED: &str = "KamajiControlPlaneIsInitialized";
const READY: &str = "KamajiControlPlaneIsReady";

#[derive(Clone, Copy)]
pub enum Step {
    Tenant,
    Address,
    Endpoint,
    Infrastructure,
    Secrets,
}

impl Step {
    fn condition(self) -> &'static str {
        match self {
            Self::Tenant => "TenantControlPlaneCreated",
            Self::Address => "TenantControlPlaneAddressReady",
            Self::Endpoint => "ControlPlaneEndpointPatched",
            Self::Infrastructure => "InfrastructureClusterPatched",
            Self::Secrets => "KubeadmResourcesCreated",
        }
    }
}

/// How the steps of one pass ended. A step is left out only after an earlier one has failed.
#[derive(Default)]
pub struct Steps {
    conditions: Vec<Condition>,
    errors: Vec<anyhow::Error>,
    pub awaits_infrastructure: bool,
}

impl Steps {
    pub fn record<T>(&mut self, step: Step, result: anyhow::Result<T>) -> Option<T> {
        let value = result.map_err(|error| self.fail(step, error)).ok()?;
        self.conditions.push(Condition::new(step.condition(), true, "Succeeded", ""));
        Some(value)
    }

    pub fn fail(&mut self, step: Step, error: anyhow::Error) {
        self.conditions.push(blocked(step.condition(), &error));
        self.errors.push(error);
    }

    /// Whether the pass lost a race with another writer, which says nothing about the control plane.
    pub fn has_conflict(&self) -> bool {
        self.errors.iter().any(|error| error.downcast_ref().is_some_and(Error::is_conflict))
    }

    pub fn into_errors(self) -> Vec<anyhow::Error> {
        self.errors
    }
}

pub fn paused(plane: &KamajiControlPlane, cause: &str) -> ControlPlaneStatus {
    let mut status = plane.status.clone();
    let paused = Condition::new(PAUSED, true, "Paused", cause).observed(plane.metadata.generation);
    condition::set(&mut status.conditions, paused, now());
    status
}

pub fn report(plane: &KamajiControlPlane, tenant: Option<&TenantControlPlane>, steps: &Steps) -> ControlPlaneStatus {
    let was_initialized = plane.status.initialization.control_plane_initialized == Some(true);
    let failed = steps.conditions.iter().find(|it| !it.is_true());
    let not = |reason: &str, message: &str| Condition::new(AVAILABLE, false, reason, message);
    let available = match (tenant, failed) {
        // Once it is initialized, a step that fails does not make a running API server unavailable.
        (Some(tenant), _) if was_initialized && serves(tenant) => Condition::new(AVAILABLE, true, "Available", ""),
        (_, Some(failed)) => not(&failed.reason, &failed.message),
        (Some(tenant), None) if !matches!(tenant.state(), State::Ready | State::WriteLimited) => {
            not(&format!("{:?}", tenant.state()), &unmet_condition(tenant))
        }
        (None, None) => not("Provisioning", "there is no TenantControlPlane"),
        _ if steps.awaits_infrastructure => {
            not("WaitingForInfrastructure", "the Cluster's infrastructure is not provisioned")
        }
        _ => Condition::new(AVAILABLE, true, "Available", ""),
    };
    let mut status = ControlPlaneStatus {
        observed_generation: plane.metadata.generation,
        conditions: plane.status.conditions.clone(),
        ready: Some(available.is_true()),
        external_managed_control_plane: Some(true),
        version: plane.status.version.clone(),
        selector: format!("{}={}", label::NAME, plane.name()),
        ..ControlPlaneStatus::default()
    };
    status.initialization.control_plane_initialized = Some(was_initialized || available.is_true());
    count_pods(tenant.unwrap_or(&TenantControlPlane::default()), &mut status);

    let like_available = |type_: &str| Condition { type_: type_.to_owned(), ..available.clone() };
    let initialized = if was_initialized || available.is_true() {
        Condition::new(INITIALIZED, true, "Succeeded", "")
    } else {
        like_available(INITIALIZED)
    };
    let summary =
        [like_available(AVAILABLE), Condition::new(PAUSED, false, "NotPaused", ""), initialized, like_available(READY)];
    for condition in summary.into_iter().chain(steps.conditions.iter().cloned()) {
        condition::set(&mut status.conditions, condition.observed(plane.metadata.generation), now());
    }
    status
}

/// The API stays up while pods are replaced.
fn serves(tenant: &TenantControlPlane) -> bool {
    !tenant.is_terminating()
        && !matches!(tenant.state(), State::Provisioning | State::NotReady | State::Sleeping | State::Migrating)
}

fn count_pods(tenant: &TenantControlPlane, status: &mut ControlPlaneStatus) {
    let resources = &tenant.status.kubernetes_resources;
    let (pods, installed) = (&resources.deployment, &resources.version.version);
    let is_observed = tenant.status.observed_generation == tenant.metadata.generation;
    let updated = if is_observed { pods.updated_replicas } else { 0 };
    (status.replicas, status.up_to_date_replicas) = (Some(pods.replicas), Some(updated));
    (status.ready_replicas, status.available_replicas) = (Some(pods.ready_replicas), Some(pods.available_replicas));
    if installed.is_empty() {
        return;
    }
    // Cluster API upgrades the machines once this is the version of the spec.
    status.version = with_v(installed);
    let wanted = with_v(&tenant.spec.kubernetes.version);
    let new = if wanted == status.version { 0 } else { updated };
    status.versions = vec![VersionCount { version: status.version.clone(), replicas: (pods.replicas - new).max(0) }];
    status.versions.extend((new > 0).then_some(VersionCount { version: wanted, replicas: new }));
}

/// Records an Event when the control plane becomes available, and when a step fails anew.
pub fn announce(events: &Recorder, plane: &KamajiControlPlane, status: &ControlPlaneStatus) {
    for Condition { type_, reason, message, .. } in &status.conditions {
        if condition::find(&plane.status.conditions, type_).is_some_and(|old| old.reason == *reason) {
            continue;
        }
        match (type_.as_str(), reason.as_str()) {
            (AVAILABLE, "Available") => events.note(plane.subject(), "Available", "the API server can be used"),
            (AVAILABLE | INITIALIZED | READY, _) => {}
            (_, "Failed" | "NameTaken" | "WrongEndpoint" | "NoKubeconfig") => {
                events.warn(plane.subject(), "Waiting", format!("{reason}: {message}"));
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::wait::Wait;

    fn tenant(state: &str, installed: &str, replicas: i32, updated: i32) -> TenantControlPlane {
        let resources = json!({
            "version": {"status": state, "version": installed},
            "deployment": {"replicas": replicas, "updatedReplicas": updated},
        });
        let tenant = json!({"spec": {"kubernetes": {"version": "v2"}}, "status": {"kubernetesResources": resources}});
        serde_json::from_value(tenant).unwrap()
    }

    /// `expected` is whether it is initialized, and the reason of `Available`.
    #[track_caller]
    fn check(state: &str, facts: &str, expected: &str) {
        let (mut plane, mut steps) = (KamajiControlPlane::default(), Steps::default());
        plane.status.initialization.control_plane_initialized = Some(facts.contains("initialized"));
        steps.awaits_infrastructure = facts.contains("unprovisioned");
        if facts.contains("failed") {
            steps.fail(Step::Secrets, Wait::new("NameTaken", "").into());
        }
        let status = report(&plane, Some(&tenant(state, "v2", 2, 2)), &steps);
        let available = condition::find(&status.conditions, AVAILABLE).unwrap();
        assert_eq!(status.ready, Some(available.is_true()));
        assert_eq!(
            format!("{} {}", status.initialization.control_plane_initialized.unwrap(), available.reason),
            expected
        );
    }

    #[test]
    fn it_is_initialized_once_machines_could_join_and_for_good() {
        check("Provisioning", "", "false Provisioning");
        check("Ready", "failed", "false NameTaken");
        check("Ready", "unprovisioned", "false WaitingForInfrastructure");
        check("Ready", "", "true Available");
        check("NotReady", "initialized", "true NotReady");
        check("Sleeping", "initialized", "true Sleeping");
    }

    #[test]
    fn it_stays_available_while_its_api_is_up() {
        for state in ["Upgrading", "Unknown", "WriteLimited", "CertificateAuthorityRotating"] {
            check(state, "initialized failed", "true Available");
        }
    }

    #[test]
    fn the_version_is_the_oldest_that_runs() {
        let versions = |tenant: TenantControlPlane| {
            let status = report(&KamajiControlPlane::default(), Some(&tenant), &Steps::default());
            let counts = status.versions.iter().map(|it| format!(" {}={}", it.version, it.replicas));
            format!("{}{}", status.version, String::from_iter(counts))
        };
        assert_eq!(versions(tenant("Provisioning", "", 2, 2)), "");
        assert_eq!(versions(tenant("Upgrading", "v1", 3, 1)), "v1 v1=2 v2=1");
        assert_eq!(versions(tenant("Unknown", "v2", 4, 2)), "v2 v2=4");
    }
}
