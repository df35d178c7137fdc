//! What one workload's page reads on demand: the template, and its Events. Watching every one would cost too much.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use navarch_api::binding::ObjectReference;
use navarch_api::keys::annotation::DIGEST_KEY;
use navarch_api::keys::{BOOKKEEPING_ANNOTATIONS, BOOKKEEPING_LABELS};
use navarch_api::mask::{Secrets, WITHHELD};
use navarch_planner::annotation::AWAITING_CHANGE;
use navarch_runtime::{Discovery, Error, Key, Resource, Scope};
use serde::Serialize;
use serde_json::Value;

use super::overrides::text;
use crate::hub::Hub;

const EVENTS: usize = 20;
/// Tools keep a copy of the whole object in these.
const COPIES: [&str; 2] = ["kubectl.kubernetes.io/last-applied-configuration", "kapp.k14s.io/original"];

/// All that is shown of a template.
#[derive(Serialize)]
pub struct Facts {
    created: Value,
    images: Vec<String>,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Serialize)]
pub struct Event {
    warning: bool,
    reason: String,
    message: String,
    count: i64,
    time: Option<String>,
}

/// The template, if it exists, and the CRD of its kind, if it has one that may be read.
pub async fn read(hub: &Hub, object: &ObjectReference) -> Result<(Option<Value>, Option<Value>), Error> {
    let gvk = object.gvk();
    let find = || hub.discovery.lock().preferred(&gvk.group, &gvk.kind).map(|served| served.resource.clone());
    if find().is_none() {
        let discovery = Discovery::read(&hub.client).await?;
        *hub.discovery.lock() = Arc::new(discovery);
    }
    let Some(resource) = find() else { return Ok((None, None)) };
    let template = hub.client.get(&resource, &Key::new(&object.namespace, &object.name)).await?;
    if !gvk.group.contains('.') {
        return Ok((template, None));
    }
    let crd = hub.client.get(&Resource::CRDS, &Key::cluster(format!("{}.{}", resource.plural, gvk.group))).await;
    Ok((template, crd.ok().flatten()))
}

impl Facts {
    pub fn of(mut template: Value) -> Self {
        Secrets::Masked.apply(&mut template);
        let metadata = &template["metadata"];
        let entries = |field: &str, hidden: &[&str]| -> BTreeMap<_, _> {
            let entries = metadata[field].as_object().into_iter().flatten();
            entries
                .filter(|(key, _)| !hidden.contains(&key.as_str()))
                .map(|(key, value)| (key.clone(), text(value)))
                .collect()
        };
        let annotations =
            entries("annotations", &[&BOOKKEEPING_ANNOTATIONS[..], &COPIES, &[AWAITING_CHANGE, DIGEST_KEY]].concat());
        let containers = template["spec"]["template"]["spec"]["containers"].as_array().into_iter().flatten();
        Self {
            created: metadata["creationTimestamp"].clone(),
            images: containers.filter_map(|container| container.get("image")).map(text).collect(),
            labels: entries("labels", &BOOKKEEPING_LABELS),
            annotations,
        }
    }
}

/// Newest first.
pub async fn events(hub: &Hub, object: &ObjectReference) -> Result<Vec<Event>, Error> {
    if object.uid.is_empty() {
        return Ok(vec![]);
    }
    let namespace = if object.namespace.is_empty() { "default" } else { &object.namespace };
    let scope = Scope::namespace(namespace).fields(format!("involvedObject.uid={}", object.uid));
    let event = |event: &Value| Event {
        warning: event["type"] == "Warning",
        reason: event["reason"].as_str().unwrap_or_default().into(),
        message: if object.kind == "Secret" { WITHHELD } else { event["message"].as_str().unwrap_or_default() }.into(),
        count: event["count"].as_i64().or(event["series"]["count"].as_i64()).unwrap_or(1),
        time: [&event["series"]["lastObservedTime"], &event["lastTimestamp"], &event["metadata"]["creationTimestamp"]]
            .into_iter()
            .find_map(|time| time.as_str().map(str::to_owned)),
    };
    let mut events: Vec<_> = hub.client.list::<Value>(&Resource::EVENTS, &scope).await?.iter().map(event).collect();
    events.sort_by_key(|event| Reverse(event.time.clone()));
    events.truncate(EVENTS);
    Ok(events)
}
