//! Job and CronJob.
//!
//! kube-apiserver accepts a Job's status only if its counters never fall, its start time never moves, a final
//! condition comes with its interim one, and a finished Job has a start time and no active pod.

use navarch_api::binding::{AggregatedStatusItem, ReasonCode};
use serde_json::Value;

use super::form::Form;
use super::rollout::is_waiting;
use super::scaled::{Part, scale};
use super::summary::{self, Condition, name_some, ran_earlier, report, reports, times, write};
use super::{Kind, NO_RULES, Outcome, workloads};
use crate::json::{self, int, is_true};
use crate::{Replicas, pod};

pub(super) static JOB: Kind = Kind {
    replicas: Some(replicas),
    share: Some("/spec/parallelism"),
    retain: Some(retain),
    status: Some(reflect),
    aggregate: Some(aggregate_job),
    health: Some(|observed| !["Failed", "FailureTarget"].iter().any(|kind| is_true(&observed["status"], kind))),
    dependencies: Some(workloads::dependencies),
};

pub(super) static CRON_JOB: Kind = Kind {
    aggregate: Some(aggregate_cron_job),
    dependencies: Some(|object| {
        let spec = &object["spec"]["jobTemplate"]["spec"]["template"]["spec"];
        pod::dependencies(spec, json::text(object, "/metadata/namespace"))
    }),
    ..NO_RULES
};

const REFLECTED: [&str; 6] = ["active", "succeeded", "failed", "conditions", "startTime", "completionTime"];
const DEFAULT_BACKOFF_LIMIT: i64 = 6;

fn reflect(observed: &Value) -> Option<Value> {
    let mut status = json::pick(&observed["status"], &REFLECTED);
    if let Some(completions) = observed["spec"]["completions"].as_i64() {
        status.insert("specCompletions".to_owned(), completions.into());
    }
    Some(status.into())
}

fn replicas(job: &Value) -> Outcome<Replicas> {
    let parallelism = json::count(job, "/spec/parallelism")?.unwrap_or(0);
    let count = json::count(job, "/spec/completions")?.map_or(parallelism, |completions| completions.min(parallelism));
    Ok(Replicas { count, requirements: pod::requirements(&job["spec"]["template"]["spec"])? })
}

/// The member generated these from its own Job's uid, and refuses any change to them.
fn retain(desired: &mut Value, observed: &Value) -> Outcome {
    json::copy(observed, desired, "/spec/selector/matchLabels")?;
    json::copy(observed, desired, "/spec/template/metadata/labels")
}

fn aggregate_job(template: &mut Value, items: &[AggregatedStatusItem]) -> Outcome {
    if is_true(&template["status"], "Complete") || is_true(&template["status"], "Failed") {
        return Ok(());
    }
    let form = Form::of(template)?;
    let items = &match form {
        Form::Sum => items.to_vec(),
        Form::Template => items.iter().map(without_earlier_status).collect(),
    };
    let having = |kind| -> Vec<&str> {
        let found = items.iter().filter(|item| report(item).is_some_and(|status| is_true(status, kind)));
        found.map(|item| item.cluster_name.as_str()).collect()
    };
    let failed = having("Failed");
    let is_complete = !items.is_empty() && items.iter().all(has_completed);
    let counts = match form {
        Form::Sum => Counts::summed(template, items, is_complete)?,
        Form::Template => Counts::scaled(template, items, is_complete)?,
    };
    write(template, "succeeded", counts.succeeded.max(int(template, "/status/succeeded")))?;
    write(template, "failed", counts.failed.max(int(template, "/status/failed")))?;
    if !failed.is_empty() {
        let message = format!("The Job failed in {}{}", name_some(failed), first_failure(items));
        finish(template, items, [("FailureTarget", "JobFailed"), ("Failed", "JobFailed")], &message)
    } else if is_complete {
        let conditions = [("SuccessCriteriaMet", "CompletionsReached"), ("Complete", "Completed")];
        finish(template, items, conditions, "The Job completed in every cluster.")?;
        // Members' clocks differ, and a Job may not complete before it starts.
        let end = times(items, "completionTime").chain(template["status"]["startTime"].as_str()).max();
        write(template, "completionTime", end.map(str::to_owned))
    } else {
        write(template, "active", counts.active)?;
        let to_run = items.iter().filter(|item| !ran_earlier(item)).count();
        if times(items, "startTime").count() == to_run {
            start(template, times(items, "startTime").min())?;
        }
        if items.is_empty() || having("Suspended").len() < to_run {
            return summary::remove_condition(template, "Suspended");
        }
        let message = "The Job is suspended in every cluster.".to_owned();
        Condition { kind: "Suspended", status: "True", reason: "JobSuspended", message }.write(template, items, PROBED)
    }
}

fn has_completed(item: &AggregatedStatusItem) -> bool {
    let has_its_share = item.reason != Some(ReasonCode::Unscaled);
    ran_earlier(item) || (has_its_share && report(item).is_some_and(|status| is_true(status, "Complete")))
}

/// A cluster that waits for this version may still hold an earlier Job of the same name, whose end is not this one's.
fn without_earlier_status(item: &AggregatedStatusItem) -> AggregatedStatusItem {
    use ReasonCode::{Finished, Leaving, RemovalHeld, Unscaled};
    let is_this_job = !is_waiting(item) || matches!(item.reason, Some(Finished | Leaving | RemovalHeld | Unscaled));
    if is_this_job { item.clone() } else { AggregatedStatusItem { status: None, ..item.clone() } }
}

struct Counts {
    active: i64,
    succeeded: i64,
    failed: i64,
}

impl Counts {
    fn summed(template: &Value, items: &[AggregatedStatusItem], is_complete: bool) -> Outcome<Self> {
        let sum = |field| summary::sum(items, field).map(i64::from);
        let mut succeeded = sum("succeeded")?;
        if is_complete && items.iter().any(ran_earlier) {
            succeeded = succeeded.max(completions(template));
        }
        Ok(Self { active: sum("active")?, succeeded, failed: sum("failed")? })
    }

    /// Helm 3 reads no condition: a Job is done when `succeeded` reaches `completions`, and has failed when `failed`
    /// passes `backoffLimit`.
    fn scaled(template: &Value, items: &[AggregatedStatusItem], is_complete: bool) -> Outcome<Self> {
        let wanted = completions(template);
        let part = |item| {
            if ran_earlier(item) {
                return Some(Part { has: wanted, asked_for: wanted });
            }
            let status = report(item)?;
            Some(Part {
                has: int(status, "/succeeded"),
                asked_for: status["specCompletions"].as_i64().unwrap_or(wanted),
            })
        };
        let progress = scale(&Vec::from_iter(items.iter().map(part)), wanted);
        let succeeded = if is_complete { wanted } else { progress.min(wanted.saturating_sub(1)) };

        // Each copy has the whole limit to itself, or another that an override gave it.
        let mut failed = reports(items).map(|status| int(status, "/failed")).max().unwrap_or(0);
        if !reports(items).any(|status| is_true(status, "Failed")) {
            failed = failed.min(template["spec"]["backoffLimit"].as_i64().unwrap_or(DEFAULT_BACKOFF_LIMIT));
        }
        let parallelism = template["spec"]["parallelism"].as_i64().unwrap_or(1);
        Ok(Self { active: parallelism.min(summary::sum(items, "active")?.into()), succeeded, failed })
    }
}

/// A Job that names no number is done with its first success.
fn completions(job: &Value) -> i64 {
    job["spec"]["completions"].as_i64().unwrap_or(1)
}

const PROBED: &str = "lastProbeTime";

fn first_failure(items: &[AggregatedStatusItem]) -> String {
    let failure = reports(items).filter(|status| is_true(status, "Failed")).find_map(|s| json::condition(s, "Failed"));
    failure.and_then(|failure| failure["message"].as_str()).map_or(".".to_owned(), |message| format!(": {message}"))
}

fn finish(
    template: &mut Value,
    items: &[AggregatedStatusItem],
    conditions: [(&'static str, &'static str); 2],
    message: &str,
) -> Outcome {
    let created = template["metadata"]["creationTimestamp"].as_str().map(str::to_owned);
    start(template, times(items, "startTime").min().or(created.as_deref()))?;
    write(template, "active", 0)?;
    summary::remove_condition(template, "Suspended")?;
    conditions.into_iter().try_for_each(|(kind, reason)| {
        Condition { kind, status: "True", reason, message: message.to_owned() }.write(template, items, PROBED)
    })
}

fn start(template: &mut Value, time: Option<&str>) -> Outcome {
    if template["status"]["startTime"].is_null() { write(template, "startTime", time) } else { Ok(()) }
}

fn aggregate_cron_job(template: &mut Value, items: &[AggregatedStatusItem]) -> Outcome {
    let active: Vec<Value> = reports(items).flat_map(|status| json::list(status, "/active")).cloned().collect();
    write(template, "active", active)?;
    write(template, "lastScheduleTime", times(items, "lastScheduleTime").max())?;
    write(template, "lastSuccessfulTime", times(items, "lastSuccessfulTime").max())
}
