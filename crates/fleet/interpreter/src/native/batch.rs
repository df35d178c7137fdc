//! Job and CronJob.
//!
//! kube-apiserver accepts a Job's status only if its counters never fall, its start time never moves, a final
//! condition comes with its interim one, and a finished Job has a start time and no active pod.

use navarch_api::binding::{AggregatedStatusItem, ReasonCode};
use serde_json::Value;

use super::summary::{self, Condition, name_some, report, reports, times, write};
use super::{Kind, NO_RULES, Outcome, workloads};
use crate::json::{self, is_true};
use crate::{Replicas, pod};

pub(super) static JOB: Kind = Kind {
    replicas: Some(replicas),
    share: Some("/spec/parallelism"),
    retain: Some(retain),
    status: Some(|observed| Some(json::pick(&observed["status"], &REFLECTED).into())),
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
    for field in ["succeeded", "failed"] {
        let before = template["status"][field].as_i64().unwrap_or(0);
        write(template, field, before.max(summary::sum(items, field)?.into()))?;
    }
    let having = |kind| -> Vec<&str> {
        let found = items.iter().filter(|item| report(item).is_some_and(|status| is_true(status, kind)));
        found.map(|item| item.cluster_name.as_str()).collect()
    };
    let everywhere = |kind| !items.is_empty() && having(kind).len() == items.len();
    let failed = having("Failed");
    if !failed.is_empty() {
        let message = format!("The Job failed in {}{}", name_some(failed), first_failure(items));
        finish(template, items, [("FailureTarget", "JobFailed"), ("Failed", "JobFailed")], &message)
    } else if everywhere("Complete") && items.iter().all(|item| item.reason != Some(ReasonCode::Unscaled)) {
        let conditions = [("SuccessCriteriaMet", "CompletionsReached"), ("Complete", "Completed")];
        finish(template, items, conditions, "The Job completed in every cluster.")?;
        // Members' clocks differ, and a Job may not complete before it starts.
        let end = times(items, "completionTime").chain(template["status"]["startTime"].as_str()).max();
        write(template, "completionTime", end.map(str::to_owned))
    } else {
        write(template, "active", summary::sum(items, "active")?)?;
        if times(items, "startTime").count() == items.len() {
            start(template, times(items, "startTime").min())?;
        }
        if !everywhere("Suspended") {
            return summary::remove_condition(template, "Suspended");
        }
        let message = "The Job is suspended in every cluster.".to_owned();
        Condition { kind: "Suspended", status: "True", reason: "JobSuspended", message }.write(template, items, PROBED)
    }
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
