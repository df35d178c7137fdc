//! KubeRay. Each kind holds the spec of one Ray cluster: a head, and groups of workers.

use navarch_api::binding::Component;
use serde_json::{Map, Value};

use super::health::{has, holds};
use super::kind::Kind;
use super::merge::Merge::{Concatenated, Count, First, Largest, Latest, OrZero, Quantities, With, Worst};
use super::merge::{self, Ranking, Report};
use super::pods;
use super::references::Reference::{self, Pod, Secret, Selectors, Within};
use super::status::{Fields, Reflect, Status};
use crate::rules::Replicas;
use crate::{Cause, json};

pub(super) const GROUP: &str = "ray.io";
pub(super) const KINDS: &[Kind] = &[RAY_CLUSTER, RAY_JOB, RAY_SERVICE];

const RAY_CLUSTER: Kind = Kind {
    components: Some(|cluster| components(&cluster["spec"])),
    status: status(&[
        (Concatenated, &["conditions"]),
        (Count, &["readyWorkerReplicas", "availableWorkerReplicas", "desiredWorkerReplicas"]),
        (Count, &["minWorkerReplicas", "maxWorkerReplicas"]),
        (Quantities, &["desiredCPU", "desiredMemory", "desiredGPU", "desiredTPU"]),
        (Latest, &["lastUpdateTime"]),
        (First, &["endpoints", "head", "state", "stateTransitionTimes"]),
    ]),
    healthy: Some(|cluster| {
        let failing = holds(cluster, "ReplicaFailure") || holds(cluster, "RayClusterReplicaFailure");
        holds(cluster, "HeadPodReady") && holds(cluster, "RayClusterProvisioned") && !failing
    }),
    ..Kind::new(GROUP, &["v1"], "RayCluster")
};

const RAY_JOB: Kind = Kind {
    components: Some(|job| components(&job["spec"]["rayClusterSpec"])),
    status: status(&[
        (Worst(&Ranking("/jobStatus", &["FAILED", "STOPPED", "RUNNING", "PENDING", "SUCCEEDED"])), &["jobStatus"]),
        (Worst(&JOB_DEPLOYMENT), &["jobDeploymentStatus", "reason", "message"]),
    ]),
    healthy: Some(|job| {
        let status = &job["status"];
        status["jobDeploymentStatus"] == "Running"
            || status["jobDeploymentStatus"] == "Complete" && status["jobStatus"] == "SUCCEEDED"
    }),
    references: &[Within("/spec/rayClusterSpec", CLUSTER_REFERENCES), Pod("/spec/submitterPodTemplate/spec")],
    ..Kind::new(GROUP, &["v1"], "RayJob")
};

const JOB_DEPLOYMENT: Ranking = Ranking(
    "/jobDeploymentStatus",
    &[
        "Failed",
        "ValidationFailed",
        "Running",
        "Retrying",
        "Suspending Suspended",
        "Waiting",
        "Initializing",
        "Complete",
    ],
);

const RAY_SERVICE: Kind = Kind {
    replicas: Some(|service| replicas(&service["spec"]["rayClusterConfig"])),
    revise: Some(revise_workers),
    status: status(&[
        (Concatenated, &["conditions"]),
        (Count, &["numServeEndpoints"]),
        (Latest, &["lastUpdateTime"]),
        (OrZero(&Largest), &["observedGeneration"]),
        (With(service_state), &["serviceStatus"]),
        (With(active_service), &["activeServiceStatus"]),
        (First, &["pendingServiceStatus"]),
    ]),
    healthy: Some(|service| holds(service, "Ready")),
    references: &[Within("/spec/rayClusterConfig", CLUSTER_REFERENCES)],
    ..Kind::new(GROUP, &["v1"], "RayService")
};

const CLUSTER_REFERENCES: &[Reference] = &[
    Pod("/headGroupSpec/template/spec"),
    Pod("/workerGroupSpecs/*/template/spec"),
    Secret("/authOptions/secretName"),
    Secret("/headGroupSpec/ingressOptions/tls/*/secretName"),
    Selectors("/autoscalerOptions"),
    Selectors("/gcsFaultToleranceOptions"),
    Selectors("/historyServerOptions"),
];

const fn status(fields: Fields) -> Status {
    Status::mirrored(fields).reflecting(Reflect::Whole).without_spec()
}

/// `Running` needs every member. The field is deprecated, so `Ready` stands in for it.
fn service_state(reports: &[Report]) -> Option<Value> {
    let mut states = reports.iter().map(|report| match report.status["serviceStatus"].as_str() {
        None if json::is_true(report.status, "Ready") => "Running",
        state => state.unwrap_or(""),
    });
    Some(states.find(|state| *state != "Running").unwrap_or("Running").into())
}

/// The first member's, with the applications of all, each in its worst state.
fn active_service(reports: &[Report]) -> Option<Value> {
    const STATES: &[&str] = &["DEPLOY_FAILED", "UNHEALTHY", "DELETING", "DEPLOYING", "NOT_STARTED", "RUNNING"];
    let rank = |application: &Value| merge::rank(STATES, json::text(application, "/status"));
    let services = || merge::values(reports, "activeServiceStatus");
    let mut worst = Map::new();
    for (name, application) in services().filter_map(|service| service["applicationStatuses"].as_object()).flatten() {
        if worst.get(name).is_none_or(|held| rank(application) < rank(held)) {
            worst.insert(name.clone(), application.clone());
        }
    }
    let mut service = services().next()?.as_object()?.clone();
    service.extend((!worst.is_empty()).then(|| ("applicationStatuses".to_owned(), worst.into())));
    Some(service.into())
}

fn components(cluster: &Value) -> Result<Vec<Component>, Cause> {
    let head = json::get(cluster, "/headGroupSpec/template").map(|head| pods::component("ray-head", 1, &head["spec"]));
    let workers = groups(cluster).iter().zip(1..).map(|(group, number)| {
        let name = group["groupName"].as_str().filter(|name| !name.is_empty());
        let name = name.map_or_else(|| format!("worker-{number}"), str::to_owned);
        let hosts = pods::count(group, "/numOfHosts")?.unwrap_or(1).max(1);
        pods::component(&name, size(group)?.saturating_mul(hosts), pod_of(group))
    });
    head.into_iter().chain(workers).collect()
}

fn replicas(cluster: &Value) -> Result<Replicas, Cause> {
    if !has(cluster, "/headGroupSpec/template") {
        return Ok(Replicas::default());
    }
    let count = sizes(groups(cluster))?.into_iter().fold(1, i32::saturating_add);
    let all = json::get(cluster, "/headGroupSpec").into_iter().chain(groups(cluster));
    Ok(Replicas { count, requirements: pods::largest(all.map(pod_of))? })
}

/// One replica is the head, and the worker groups share the rest.
fn revise_workers(service: &mut Value, replicas: i32) -> Result<(), Cause> {
    let Some(Value::Array(groups)) = service.pointer_mut("/spec/rayClusterConfig/workerGroupSpecs") else {
        return Ok(());
    };
    let shares = apportion(replicas.max(1) - 1, &sizes(groups)?);
    groups.iter_mut().zip(shares).try_for_each(|(group, share)| json::set(group, "/replicas", share))
}

/// Shares of `total` in proportion to `sizes`, or equal ones if all are 0. Each is rounded, and the last takes the rest.
fn apportion(total: i32, sizes: &[i32]) -> Vec<i64> {
    let all_empty = sizes.iter().all(|size| *size == 0);
    let weights = sizes.iter().map(|size| if all_empty { 1 } else { i64::from(*size) });
    let (total, whole) = (i64::from(total), weights.clone().sum::<i64>());
    let (mut left, mut weight_left) = (total, whole);
    let shares = weights.map(|weight| {
        weight_left -= weight;
        // The rest goes to the last group that has workers, so that an empty group stays empty.
        let share = if weight_left == 0 { left } else { ((total * weight + whole / 2) / whole).min(left) };
        left -= share;
        share
    });
    shares.collect()
}

fn groups(cluster: &Value) -> &[Value] {
    json::list(cluster, "/workerGroupSpecs")
}

fn sizes(groups: &[Value]) -> Result<Vec<i32>, Cause> {
    groups.iter().map(size).collect()
}

fn size(group: &Value) -> Result<i32, Cause> {
    Ok(pods::count(group, "/replicas")?.unwrap_or(0))
}

fn pod_of(group: &Value) -> &Value {
    &group["template"]["spec"]
}
