//! Counting the pods of a workload, and sizing them.

use navarch_api::Digest;
use navarch_api::binding::{Component, ComponentReplicaRequirements, ReplicaRequirements};
use serde_json::{Map, Value, json};

use crate::rules::Replicas;
use crate::{Cause, json, pod};

/// A count at `path`. It may be written as text, in which case a blank one is absent.
pub(super) fn count(value: &Value, path: &str) -> Result<Option<i32>, Cause> {
    match json::get(value, path).and_then(Value::as_str).map(str::trim) {
        Some("") => Ok(None),
        Some(text) if let Ok(count @ 0..) = text.parse() => Ok(Some(count)),
        _ => json::count(value, path),
    }
}

pub(super) fn replicas(count: i32, pod: &Value) -> Result<Replicas, Cause> {
    Ok(Replicas { count, requirements: pod::requirements(pod)? })
}

pub(super) fn component(name: &str, replicas: i32, pod: &Value) -> Result<Component, Cause> {
    let replica_requirements = pod::requirements(pod)?.map(|needs| ComponentReplicaRequirements {
        node_claim: needs.node_claim,
        resource_request: needs.resource_request,
        priority_class_name: needs.priority_class_name,
    });
    Ok(Component { name: shortened(name), replicas, replica_requirements })
}

/// As [`component`], with the pod's priority class too.
pub(super) fn prioritised_component(name: &str, replicas: i32, pod: &Value) -> Result<Component, Cause> {
    let mut component = component(name, replicas, pod)?;
    let class = json::text(pod, "/priorityClassName");
    component.replica_requirements.get_or_insert_default().priority_class_name = class.to_owned();
    Ok(component)
}

/// A binding holds component names of at most 32 characters.
fn shortened(name: &str) -> String {
    if name.chars().count() <= 32 {
        return name.to_owned();
    }
    format!("{name:.23}-{:.8}", Digest::of_bytes(name.as_bytes()).to_string())
}

/// `spec.parallelism`, where having no limit and having a percentage both count as 1.
pub(super) fn parallelism(object: &Value) -> Result<i32, Cause> {
    if json::text(object, "/spec/parallelism").ends_with('%') {
        return Ok(1);
    }
    Ok(count(object, "/spec/parallelism")?.unwrap_or(1))
}

/// A share that is the whole changes nothing: writing 1 would serialise a job that has no limit.
pub(super) fn revise_parallelism(object: &mut Value, replicas: i32) -> Result<(), Cause> {
    if parallelism(object)? == replicas {
        return Ok(());
    }
    json::set(object, "/spec/parallelism", replicas)
}

/// The pod that an operator would make: these requests, placed as `layers` say. A later layer wins, field by field,
/// except that node selectors add up.
pub(super) fn synthesise(requests: Map<String, Value>, layers: &[&Value]) -> Value {
    let placement = |layer: &&Value| json::pick(layer, &["affinity", "tolerations", "priorityClassName"]);
    let mut pod: Map<_, _> = layers.iter().flat_map(placement).collect();
    let selectors = layers.iter().filter_map(|layer| layer["nodeSelector"].as_object());
    pod.insert("nodeSelector".into(), selectors.flat_map(Map::clone).collect::<Map<_, _>>().into());
    pod.insert("containers".into(), json!([{"resources": {"requests": requests}}]));
    pod.into()
}

/// Room for any one of these pods: the most of each resource, on the nodes that the first pod asks for.
pub(super) fn largest<'a>(pods: impl IntoIterator<Item = &'a Value>) -> Result<Option<ReplicaRequirements>, Cause> {
    let mut pods = pods.into_iter().map(pod::requirements);
    let mut largest = pods.next().transpose()?.flatten();
    for requirements in pods {
        for (resource, wanted) in requirements?.into_iter().flat_map(|found| found.resource_request) {
            let requests = &mut largest.get_or_insert_default().resource_request;
            if requests.get(&resource).is_none_or(|most| *most < wanted) {
                requests.insert(resource, wanted);
            }
        }
    }
    Ok(largest)
}
