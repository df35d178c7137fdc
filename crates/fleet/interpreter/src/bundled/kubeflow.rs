//! Kubeflow's training jobs. Each has a map from roles to pod templates, and the same five conditions.

use navarch_api::binding::Component;
use serde_json::Value;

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
        let complete = roles(job, "mpiReplicaSpecs").filter(|(_, spec)| has(spec, "/template"));
        complete.map(|(role, spec)| component(role, spec, (role == "Launcher").into())).collect()
    }),
    status: Status::mirrored(&[
        (With(mpi_conditions), &["conditions"]),
        (With(mpi_counts), &["replicaStatuses"]),
        (Earliest, &["startTime"]),
        (With(|reports| completion_time(reports).filter(|_| is_over(reports))), &["completionTime"]),
        (Latest, &["lastReconcileTime"]),
    ]),
    ..training("MPIJob", &["v2beta1"])
};

const PYTORCH_JOB: Kind = Kind {
    components: Some(|job| components(job, "pytorchReplicaSpecs")),
    status: Status::merged(&[
        (With(pytorch_conditions), &["conditions"]),
        (With(nonzero_counts), &["replicaStatuses"]),
        (Earliest, &["startTime"]),
        (With(success_time), &["completionTime"]),
        (Latest, &["lastReconcileTime"]),
    ])
    .reflecting(Reflect::Whole),
    references: &[Pod("/spec/pytorchReplicaSpecs/*/template/spec")],
    ..training("PyTorchJob", &["v1"])
};

const TF_JOB: Kind = Kind {
    components: Some(|job| components(job, "tfReplicaSpecs")),
    status: Status::merged(&[
        (With(tf_conditions), &["conditions"]),
        (With(nonzero_counts), &["replicaStatuses"]),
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

fn components(job: &Value, field: &str) -> Result<Vec<Component>, Cause> {
    roles(job, field).map(|(role, spec)| component(&role.to_lowercase(), spec, 1)).collect()
}

fn roles<'a>(job: &'a Value, field: &str) -> impl Iterator<Item = (&'a String, &'a Value)> {
    job["spec"][field].as_object().into_iter().flatten()
}

fn component(name: &str, spec: &Value, default_count: i32) -> Result<Component, Cause> {
    pods::component(name, pods::count(spec, "/replicas")?.unwrap_or(default_count), &spec["template"]["spec"])
}

/// The newest condition of each type, but no success while a member is still at work.
fn mpi_conditions(reports: &[Report]) -> Option<Value> {
    let (finished, over) = (all_finished(reports), is_over(reports));
    let all = reports.iter().flat_map(|report| conditions::of(report.status));
    let shown = all.filter(|condition| finished || condition["type"] != "Succeeded");
    merge::listed(conditions::by_type(shown, |condition| {
        let still_running = !over && condition["type"] == "Running" && condition["status"] == "True";
        (still_running, merge::time(&condition["lastTransitionTime"]))
    }))
}

/// Every role shows all three counts.
fn mpi_counts(reports: &[Report]) -> Option<Value> {
    let sums = Sum.apply(reports, "replicaStatuses")?;
    let counts = |role| merge::counts(role, &["active", "succeeded", "failed"]);
    Some(sums.as_object()?.iter().map(|(name, role)| (name, counts(role))).collect())
}

/// The counts above 0, in the roles that have any.
fn nonzero_counts(reports: &[Report]) -> Option<Value> {
    let Value::Object(mut roles) = Sum.apply(reports, "replicaStatuses")? else { return None };
    roles.retain(|_, role| {
        role.as_object_mut().is_some_and(|counts| {
            counts.retain(|_, count| *count != 0);
            !counts.is_empty()
        })
    });
    (!roles.is_empty()).then(|| roles.into())
}

/// `Created` dates from the first start, `Running` from the last member, and the outcome from the last end.
fn pytorch_conditions(reports: &[Report]) -> Option<Value> {
    const TIMES: &[&str] = &["lastTransitionTime", "lastUpdateTime"];
    let at = |condition, time: Option<Value>| conditions::with_times(condition, TIMES, |_| time.as_ref());
    let reported = |name| reports.iter().rev().find_map(|report| json::condition(report.status, name));
    let created = conditions::new("Created", "PyTorchJobCreated", "PyTorchJob is created.");
    let created = reported("Created").map(|_| at(created, Earliest.apply(reports, "startTime")));
    let succeeded = conditions::new("Succeeded", "PyTorchJobSucceeded", "PyTorchJob is successfully completed.");
    let outcome = outcome(reports, "PyTorchJob", succeeded).map(|outcome| at(outcome, completion_time(reports)));
    let mut running = conditions::new("Running", "PyTorchJobRunning", "PyTorchJob is running.");
    if outcome.is_some() || conditions::holds_everywhere(reports, "Suspended") {
        running["status"] = "False".into();
    }
    let running = reported("Running").map(|source| conditions::with_times(running, TIMES, |time| source.get(time)));
    merge::listed([created, running, outcome].into_iter().flatten().collect())
}

fn tf_conditions(reports: &[Report]) -> Option<Value> {
    let succeeded = conditions::new("Succeeded", "Completed", "TFJob completed successfully");
    merge::listed(vec![conditions::dated(outcome(reports, "TFJob", succeeded)?, reports)])
}

/// One failure fails the job, and success needs every member.
fn outcome(reports: &[Report], kind: &str, succeeded: Value) -> Option<Value> {
    conditions::failed(kind, &format!("{kind}Failed"), &conditions::holding(reports, "Failed"))
        .or_else(|| conditions::holds_everywhere(reports, "Succeeded").then_some(succeeded))
}

fn is_over(reports: &[Report]) -> bool {
    all_finished(reports) || !conditions::holding(reports, "Failed").is_empty()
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
