//! OpenKruise.

use navarch_api::config::DependentObjectReference as Dependency;
use serde_json::Value;

use super::health::{has, is_current, is_stale, reaches};
use super::kind::Kind;
use super::merge::Merge::{Concatenated, Count, Dropped, Kept, Last, OrZero, With};
use super::merge::{self, NAME, Report};
use super::references::Reference::{self, Pod};
use super::status::{Instead, Reflect, Status};
use super::{conditions, pods, references};
use crate::rules::Replicas;
use crate::{json, pod};

pub(super) const KINDS: &[Kind] =
    &[ADVANCED_CRON_JOB, BROADCAST_JOB, CLONE_SET, DAEMON_SET, SIDECAR_SET, STATEFUL_SET, UNITED_DEPLOYMENT];

const POD: &str = "/spec/template/spec";
/// Inside whichever kind of job or workload the template describes.
const NESTED_POD: &str = "/spec/template/*/spec/template/spec";

const ADVANCED_CRON_JOB: Kind = Kind {
    status: Status::merged(&[(Concatenated, &["active"]), (NAME, &["type"]), (Last, &["lastScheduleTime"])])
        .reflecting(Reflect::Whole),
    references: &[Pod(NESTED_POD)],
    ..kind("AdvancedCronJob")
};

const BROADCAST_JOB: Kind = Kind {
    replicas: Some(|job| pods::replicas(pods::parallelism(job)?, pod_of(job))),
    revise: Some(pods::revise_parallelism),
    // The controller adds labels of its own, and the template cannot change afterwards.
    retained: &["/spec/template/metadata/labels"],
    status: Status::merged(&[
        (Count, &["active", "succeeded", "failed", "desired"]),
        (With(job_phase), &["phase"]),
        (With(job_outcome), &["conditions"]),
        (Dropped, &["startTime", "completionTime"]),
    ])
    .unplaced(Instead::Unchanged),
    healthy: Some(|job| {
        let some = |path| json::int(job, path) > 0;
        some("/status/desired") && !some("/status/failed") && (some("/status/active") || some("/status/succeeded"))
    }),
    references: &[Pod(POD)],
    ..kind("BroadcastJob")
};

const CLONE_COUNTS: &[&str] = &[
    "replicas",
    "readyReplicas",
    "availableReplicas",
    "updatedReplicas",
    "updatedReadyReplicas",
    "expectedUpdatedReplicas",
];
const CLONE_NAMES: &[&str] = &["currentRevision", "updateRevision", "labelSelector"];

const CLONE_SET: Kind = Kind {
    status: Status::merged(&[(Count, CLONE_COUNTS), (NAME, CLONE_NAMES), (Dropped, &["observedGeneration"])])
        .unplaced(Instead::Only(&[(Count, CLONE_COUNTS), (Kept, CLONE_NAMES)]))
        .with_generations(),
    healthy: Some(|set| is_rolled_out(set, "/status/availableReplicas") || is_at_partition(set)),
    references: &[Pod(POD)],
    ..scalable("CloneSet")
};

const DAEMON_SET: Kind = Kind {
    status: Status::merged(&[
        (Count, &["currentNumberScheduled", "desiredNumberScheduled", "updatedNumberScheduled"]),
        (Count, &["numberReady", "numberAvailable", "numberUnavailable", "numberMisscheduled"]),
        (OrZero(&Last), &["daemonSetHash"]),
        (Last, &["updateRevision"]),
        (Dropped, &["observedGeneration"]),
    ])
    .with_generations(),
    healthy: Some(|set| {
        let counts = ["/status/desiredNumberScheduled", "/status/updatedNumberScheduled", "/status/numberAvailable"];
        is_current(set) && reaches(set, &counts)
    }),
    references: &[Pod(POD)],
    ..kind("DaemonSet")
};

const SIDECAR_COUNTS: &[&str] = &["matchedPods", "updatedPods", "readyPods"];

const SIDECAR_SET: Kind = Kind {
    // It runs in other workloads' pods, so there is nothing to divide.
    replicas: Some(|_| Ok(Replicas::default())),
    // The member's webhook computes these.
    retained: &[
        "/metadata/annotations/kruise.io~1sidecarset-hash",
        "/metadata/annotations/kruise.io~1sidecarset-hash-without-image",
    ],
    status: Status::merged(&[(Count, SIDECAR_COUNTS)])
        .reflecting(Reflect::FieldsCounting(SIDECAR_COUNTS))
        .without_spec(),
    // Whether the pods are ready is up to the workloads that own them.
    healthy: Some(|set| {
        let matched = json::int(set, "/status/matchedPods");
        has(set, "/status") && !is_stale(set) && (matched == 0 || matched == json::int(set, "/status/updatedPods"))
    }),
    references: &[Reference::With(sidecar_dependencies)],
    ..kind("SidecarSet")
};

const STATEFUL_SET: Kind = Kind {
    status: Status::merged(&[
        (Count, &["replicas", "readyReplicas", "availableReplicas", "currentReplicas"]),
        (Count, &["updatedReplicas", "updatedReadyReplicas"]),
        (NAME, &["currentRevision", "updateRevision"]),
        (Dropped, &["observedGeneration"]),
    ])
    .with_generations(),
    healthy: Some(|set| is_rolled_out(set, "/status/availableReplicas")),
    references: &[Pod(POD)],
    ..scalable("StatefulSet")
};

const UNITED_DEPLOYMENT: Kind = Kind {
    status: Status::merged(&[
        (Count, &["replicas", "readyReplicas", "updatedReplicas", "availableReplicas", "unavailableReplicas"]),
        (With(last_of_each_type), &["conditions"]),
        (Dropped, &["observedGeneration"]),
    ])
    .with_generations(),
    healthy: Some(|united| {
        // Kruise's own schema counts only the ready pods of this kind.
        let available = Some("/status/availableReplicas").filter(|path| has(united, path));
        is_rolled_out(united, available.unwrap_or("/status/readyReplicas"))
    }),
    references: &[Pod(NESTED_POD), Pod(POD)],
    ..scalable("UnitedDeployment")
};

const fn kind(name: &'static str) -> Kind {
    Kind::new("apps.kruise.io", &["v1beta1", "v1alpha1"], name)
}

const fn scalable(name: &'static str) -> Kind {
    Kind {
        replicas: Some(|set| pods::replicas(pods::count(set, "/spec/replicas")?.unwrap_or(1), pod_of(set))),
        revise: Some(|set, replicas| json::set(set, "/spec/replicas", replicas)),
        ..kind(name)
    }
}

fn pod_of(workload: &Value) -> &Value {
    [POD, NESTED_POD].iter().flat_map(|path| references::select(workload, path)).next().unwrap_or(&Value::Null)
}

fn is_rolled_out(set: &Value, available: &str) -> bool {
    is_current(set) && reaches(set, &["/spec/replicas", "/status/updatedReplicas", available])
}

/// A canary keeps some pods on the old revision on purpose.
fn is_at_partition(set: &Value) -> bool {
    (has(set, "/spec/updateStrategy/partition") || has(set, "/spec/updateStrategy/rollingUpdate/partition"))
        && is_current(set)
        && reaches(set, &["/status/expectedUpdatedReplicas", "/status/updatedReplicas"])
        && reaches(set, &["/spec/replicas", "/status/availableReplicas"])
}

fn job_outcome(reports: &[Report]) -> Option<Value> {
    let failed = conditions::failed("Job", "JobFailed", &conditions::holding(reports, "Failed"));
    let complete = conditions::holds_everywhere(reports, "Complete")
        .then(|| conditions::new("Completed", "Completed", "Job completed"));
    merge::listed(failed.into_iter().chain(complete).collect())
}

/// The last member's, but `completed` needs every member.
fn job_phase(reports: &[Report]) -> Option<Value> {
    let done = reports.iter().all(|report| report.status["phase"] == "completed");
    let phase = merge::values(reports, "phase").rfind(|phase| done || *phase != "completed");
    Some(phase.cloned().unwrap_or_else(|| "".into()))
}

fn last_of_each_type(reports: &[Report]) -> Option<Value> {
    let all = reports.iter().flat_map(|report| conditions::of(report.status));
    merge::listed(conditions::by_key(all, "type", |_, _| true))
}

/// The set is cluster-scoped, and its names resolve beside the pods that it joins. Unless `spec.namespace` pins those
/// down, no particular object is meant.
fn sidecar_dependencies(set: &Value, namespace: &str) -> Vec<Dependency> {
    let namespace = [namespace, json::text(set, "/spec/namespace")].into_iter().find(|name| !name.is_empty());
    namespace.map_or_else(Vec::new, |namespace| pod::dependencies(&set["spec"], namespace))
}
