//! Turns a member's object into a template that would suit any cluster.
//!
//! What is taken out here stays in the member: its own controllers hold those fields, or a rule retains them.

use navarch_api::keys::annotation::PROMOTED_FROM;
use navarch_api::keys::{BOOKKEEPING_ANNOTATIONS, BOOKKEEPING_LABELS};
use navarch_api::{Gvk, abridge};
use serde_json::Value;

/// Records of what has happened to the object in its cluster.
const LOCAL_ANNOTATIONS: [&str; 8] = [
    PROMOTED_FROM,
    "kubectl.kubernetes.io/last-applied-configuration",
    "deprecated.daemonset.template.generation",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    "pv.kubernetes.io/provisioned-by",
    "volume.kubernetes.io/storage-provisioner",
    "volume.beta.kubernetes.io/storage-provisioner",
];

/// The label or annotation by which each tool knows its objects.
const TOOLS: [(&str, &str, &str); 4] = [
    ("Helm", "annotations", "meta.helm.sh/release-name"),
    ("Argo CD", "annotations", "argocd.argoproj.io/tracking-id"),
    ("Flux", "labels", "kustomize.toolkit.fluxcd.io/name"),
    ("Flux", "labels", "helm.toolkit.fluxcd.io/name"),
];

const SHOWN_FIELDS: usize = 3;

pub fn of(live: &Value) -> Value {
    let mut object = live.clone();
    navarch_planner::forget_hub_choices(&mut object);
    navarch_planner::prune(&mut object);
    remove(&mut object, "/metadata", &["generateName"]);
    remove(&mut object, "/metadata/labels", &BOOKKEEPING_LABELS);
    remove(&mut object, "/metadata/annotations", &[&BOOKKEEPING_ANNOTATIONS[..], &LOCAL_ANNOTATIONS].concat());
    // The same tool, if it also looks after the hub, would prune a template that bears its mark.
    TOOLS.iter().for_each(|(_, part, key)| remove(&mut object, &format!("/metadata/{part}"), &[*key]));
    let gvk = Gvk::of(live);
    match (gvk.group.as_str(), gvk.kind.as_str()) {
        ("", "PersistentVolumeClaim") => remove(&mut object, "/spec", &["volumeName"]),
        ("", "PersistentVolume") => remove(&mut object, "/spec", &["claimRef"]),
        ("", "Pod") => unbind_pod(&mut object),
        _ => {}
    }
    object
}

/// Takes out its node, and the volume with the member's own authority that admission gave it.
fn unbind_pod(pod: &mut Value) {
    remove(pod, "/spec", &["nodeName"]);
    let drop_access = |list: Option<&mut Value>| {
        let is_access = |it: &Value| it["name"].as_str().is_some_and(|name| name.starts_with("kube-api-access-"));
        list.and_then(Value::as_array_mut).into_iter().for_each(|list| list.retain(|it| !is_access(it)));
    };
    drop_access(pod.pointer_mut("/spec/volumes"));
    for path in ["/spec/containers", "/spec/initContainers"] {
        let containers = pod.pointer_mut(path).and_then(Value::as_array_mut).into_iter().flatten();
        containers.for_each(|container| drop_access(container.get_mut("volumeMounts")));
    }
}

fn remove(object: &mut Value, path: &str, keys: &[&str]) {
    if let Some(Value::Object(fields)) = object.pointer_mut(path) {
        fields.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

/// The owner that controls the object, as `Kind name`.
pub fn controller(live: &Value) -> Option<String> {
    let owner = live["metadata"]["ownerReferences"].as_array()?.iter().find(|owner| owner["controller"] == true)?;
    Some(format!("{} {}", owner["kind"].as_str()?, owner["name"].as_str()?))
}

/// A warning, if a tool other than the hub applies the object.
pub fn other_tool(live: &Value) -> Option<String> {
    let (tool, ..) = TOOLS.iter().rev().find(|(_, part, key)| live["metadata"][part][key].is_string())?;
    Some(format!("{tool} applies it too; have that let go of it, or the two will undo each other's changes"))
}

/// The first few fields outside the metadata in which two objects differ. It names no value.
pub fn differences(a: &Value, b: &Value) -> Option<String> {
    some_of(
        navarch_inspect::changed_fields(a, b, navarch_api::mask::Secrets::Masked)
            .iter()
            .map(|change| change.path.as_str()),
    )
}

/// The first few of these paths that are outside the metadata, if any is.
pub fn some_of<'a>(paths: impl Iterator<Item = &'a str>) -> Option<String> {
    let paths = Vec::from_iter(paths.filter(|path| !path.starts_with("metadata.")));
    (!paths.is_empty()).then(|| abridge(&paths, SHOWN_FIELDS))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn check(kind: &str, metadata: Value, spec: Value, expected: Value) {
        let template = of(&json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec, "status": {}}));
        assert_eq!(json!([template["metadata"], template["spec"], template["status"]]), expected);
    }

    #[test]
    fn a_claim_forgets_its_volume() {
        let metadata = json!({"uid": "u", "annotations": {"pv.kubernetes.io/bind-completed": "yes", "team": "a"}});
        let spec = json!({"volumeName": "pvc-1", "storageClassName": "fast"});
        let expected = json!([{"annotations": {"team": "a"}}, {"storageClassName": "fast"}, null]);
        check("PersistentVolumeClaim", metadata, spec, expected);
    }

    #[test]
    fn a_pod_forgets_its_node_and_its_clusters_authority() {
        let volumes = json!([{"name": "data"}, {"name": "kube-api-access-x1"}]);
        let spec = json!({"nodeName": "n", "volumes": volumes, "containers": [{"volumeMounts": volumes}]});
        let kept = json!([{"name": "data"}]);
        check("Pod", json!({}), spec, json!([{}, {"volumes": kept, "containers": [{"volumeMounts": kept}]}, null]));
    }

    #[test]
    fn secrets_differ_without_showing_how() {
        let secret = |value: &str, team: &str| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"labels": {"team": team}}, "data": {"key": value}});
        assert_eq!(differences(&secret("YQ==", "a"), &secret("YQ==", "b")), None);
        assert_eq!(differences(&secret("YQ==", "a"), &secret("Yg==", "a")).as_deref(), Some("data.key"));
    }
}
