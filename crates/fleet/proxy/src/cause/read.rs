//! Reads one member's evidence: the copy, then its pods and the warnings in its namespace.

use navarch_runtime::{Client, Error, Key, Resource, Scope};
use serde_json::Value;

use super::{Evidence, pod};
use crate::workload::{self, JOBS, items, text};

/// More pods than these add no new cause.
const MAX_PODS: usize = 500;
const MAX_EVENTS: usize = 5000;

/// Fills `evidence` as far as the member lets it.
pub(super) async fn gather(
    client: &Client,
    resource: &Resource,
    key: &Key,
    evidence: &mut Evidence,
) -> Result<(), Error> {
    let Some(copy) = client.get::<Value>(resource, key).await? else { return Ok(()) };
    evidence.copy = copy;
    let here = Scope::namespace(&key.namespace);
    if resource.kind == "CronJob" {
        let (mut jobs, uid) = (Vec::new(), &evidence.copy["metadata"]["uid"]);
        let is_own = |job: &Value| workload::controller(job)["uid"] == *uid;
        collect(client, &JOBS, &here, is_own, MAX_PODS, &mut jobs).await?;
        evidence.job = jobs.into_iter().max_by_key(|job| text(&job["metadata"]["creationTimestamp"]).to_owned());
    }
    let Evidence { copy, job, pods, events } = evidence;
    let owner = job.as_ref().unwrap_or(copy);
    let pods = async {
        if *resource == Resource::PODS {
            pods.push(owner.clone());
        } else if let Some(selector) = workload::selector(owner).filter(|_| resource.namespaced) {
            let is_telling = |it: &Value| workload::owns(owner, it) && !pod::is_well(it);
            collect(client, &Resource::PODS, &here.clone().labels(selector), is_telling, MAX_PODS, pods).await?;
        }
        Ok(())
    };
    let subject = text(&owner["metadata"]["uid"]);
    let warnings = match resource.namespaced {
        true => here.clone().fields("type=Warning"),
        false => Scope::all().fields(format!("type=Warning,involvedObject.uid={subject}")),
    };
    let events = async { collect(client, &Resource::EVENTS, &warnings, |_| true, MAX_EVENTS, events).await };
    let (pods, events): (Result<(), Error>, _) = tokio::join!(pods, events);
    pods.and(events)
}

/// Holds one page at a time, and of that what is `wanted`.
async fn collect(
    client: &Client,
    resource: &Resource,
    scope: &Scope,
    wanted: impl Fn(&Value) -> bool,
    limit: usize,
    kept: &mut Vec<Value>,
) -> Result<(), Error> {
    let mut next = String::new();
    loop {
        let page: Value = serde_json::from_slice(&client.page_as(resource, scope, &next, "application/json").await?)?;
        for mut object in items(&page["items"]).filter(|object| wanted(object)).cloned() {
            if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
                metadata.remove("managedFields");
            }
            object.as_object_mut().into_iter().for_each(|fields| resource.set_type(fields));
            kept.push(object);
        }
        next = text(&page["metadata"]["continue"]).to_owned();
        if next.is_empty() || kept.len() >= limit {
            return Ok(());
        }
    }
}
