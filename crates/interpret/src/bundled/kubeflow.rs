//! Kubeflow's training jobs. Each has a map from roles to pod templates, and the same five conditions.

use navarch_api::binding::Component;
use serde_json::{Map, Value};

use super::health::{has, holds};
use super::kind::Kind;
use super::merge::Merge::{Earliest, Latest, Sum, With};
use super::merge::{self, Report};
use super::references::Reference::Pod;
use super::status::{Reflect, Status};
use super::{conditions, pods};
use crate::{Cause, json};

pub(super) const KINDS: &[Kind] = &[MPI_JOB, PYTORCH_JOB, TF_JOB];

const MPI_JOB: Kind = Kind {
    components: Some(|job| {
        roles(&job["spec"]["mpiReplicaSpecs"], |role| (role.to_owned(), (role == "Launcher").into()))
    }),
    status: Status::mirrored(&[
        (With(mpi_conditions), &["conditions"]),
        (With(mpi_counts), &["replicaStatuses"]),
        (Earliest, &["startTime"]),
        (With(|reports| completion_time(reports).filter(|_| all_finished(reports))), &["completionTime"]),
        (Latest, &["lastReconcileTime"]),
    ]),
    ..training("MPIJob", &["v2beta1"])
};

const PYTORCH_JOB: Kind = Kind {
    components: Some(|job| roles(&job["spec"]["pytorchReplicaSpecs"], |role| (role.to_lowercase(), 1))),
    status: Status::mirrored(&[
        (With(pytorch_conditions), &["conditions"]),
        (Sum, &["replicaStatuses"]),
        (Earliest, &["startTime"]),
        (With(success_time), &["completionTime"]),
        (Latest, &["lastReconcileTime"]),
    ])
    .reflecting(Reflect::Whole),
    references: &[Pod("/spec/pytorchReplicaSpecs/*/template/spec")],
    ..training("PyTorchJob", &["v1"])
};

const TF_JOB: Kind = Kind {
    components: Some(|job| roles(&job["spec"]["tfReplicaSpecs"], |role| (role.to_lowercase(), 1))),
    status: Status::mirrored(&[
        (With(tf_conditions), &["conditions"]),
        (Sum, &["replicaStatuses"]),
        (Earliest, &["startTime"]),
        (With(success_time), &["completionTime"]),
        (Latest, &["lastReconcileTime"]),
    ])
    .reflecting(Reflect::Whole),
    references: &[Pod("/spec/tfReplicaSpecs/*/template/spec")],
    ..training("TFJob", &["v1"])
};

const fn training(name: &'static str, versions: &'static [&'static str]) -> Kind {
    Kind {
        healthy: Some(|job| has(job, "/status/conditions/0") && !holds(job, "Failed")),
        ..Kind::new("kubeflow.org", versions, name)
    }
}

/// A component for each role that has a template. `describe` gives its name and its default count.
fn roles(specs: &Value, describe: fn(&str) -> (String, i32)) -> Result<Vec<Component>, Cause> {
    let roles = specs.as_object().into_iter().flatten().filter(|(_, spec)| has(spec, "/template"));
    let components = roles.map(|(role, spec)| {
        let (name, default) = describe(role);
        pods::component(&name, pods::count(spec, "/replicas")?.unwrap_or(default), &spec["template"]["spec"])
    });
    components.collect()
}

/// The newest condition of each type, but no success while a member is still at work.
fn mpi_conditions(reports: &[Report]) -> Option<Value> {
    let finished = all_finished(reports);
    let all = reports.iter().flat_map(|report| conditions::of(report.status));
    let shown = all.filter(|condition| finished || condition["type"] != "Succeeded");
    merge::listed(conditions::by_type(shown, |condition| {
        let still_running = condition["type"] == "Running" && condition["status"] == "True";
        (still_running, merge::time(&condition["lastTransitionTime"]))
    }))
}

/// Every role shows all three counts.
fn mpi_counts(reports: &[Report]) -> Option<Value> {
    let sums = Sum.apply(reports, "replicaStatuses")?;
    let counts = |role: &Value| -> Value {
        let count = |name: &str| (name.to_owned(), role[name].as_i64().unwrap_or(0).into());
        Map::from_iter(["active", "succeeded", "failed"].map(count)).into()
    };
    Some(sums.as_object()?.iter().map(|(name, role)| (name.clone(), counts(role))).collect::<Map<_, _>>().into())
}

fn pytorch_conditions(reports: &[Report]) -> Option<Value> {
    let succeeded = conditions::new("Succeeded", "PyTorchJobSucceeded", "PyTorchJob is successfully completed.");
    let created = stage(reports, "PyTorchJob", "Created");
    let all = created.into_iter().chain(outcome(reports, "PyTorchJob", succeeded));
    let times = ["lastTransitionTime", "lastUpdateTime"];
    merge::listed(all.map(|condition| conditions::dated(condition, reports, &times)).collect())
}

fn tf_conditions(reports: &[Report]) -> Option<Value> {
    let succeeded = conditions::new("Succeeded", "Completed", "TFJob completed successfully");
    merge::listed(vec![conditions::dated(outcome(reports, "TFJob", succeeded)?, reports, &["lastTransitionTime"])])
}

/// One failure fails the job, and success needs every member.
fn outcome(reports: &[Report], kind: &str, succeeded: Value) -> Option<Value> {
    conditions::failed(kind, &format!("{kind}Failed"), &conditions::holding(reports, "Failed"))
        .or_else(|| conditions::holds_everywhere(reports, "Succeeded").then_some(succeeded))
        .or_else(|| ["Restarting", "Running", "Suspended"].iter().find_map(|name| stage(reports, kind, name)))
}

/// A stage that at least one member is in.
fn stage(reports: &[Report], kind: &str, name: &str) -> Option<Value> {
    let reached = reports.iter().any(|report| json::is_true(report.status, name));
    reached.then(|| conditions::new(name, &format!("{kind}{name}"), &format!("{kind} is {}.", name.to_lowercase())))
}

fn all_finished(reports: &[Report]) -> bool {
    reports.iter().all(|report| json::is_true(report.status, "Succeeded") || json::is_true(report.status, "Failed"))
}

fn success_time(reports: &[Report]) -> Option<Value> {
    completion_time(reports).filter(|_| conditions::holds_everywhere(reports, "Succeeded"))
}

fn completion_time(reports: &[Report]) -> Option<Value> {
    Latest.apply(reports, "completionTime")
}
