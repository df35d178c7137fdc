//! Each built-in kind ends in a member as it would had its file been applied there.

use std::collections::{BTreeMap, BTreeSet};

use navarch_api::keys::{BOOKKEEPING_ANNOTATIONS, BOOKKEEPING_LABELS};
use navarch_runtime::Discovery;
use serde_json::{Value, json};

use crate::harness::*;

/// Each document is a minimal object, and under `full` what makes a second one with most of what its kind has.
const OBJECTS: &str = include_str!("every_kind.yaml");

/// Those that a cluster makes for itself, that are never propagated, or that have their own tests.
const LEFT_OUT: [&str; 14] = [
    "APIService",
    "CSINode",
    "CSIStorageCapacity",
    "CertificateSigningRequest",
    "ControllerRevision",
    "Event",
    "IPAddress",
    "Lease",
    "Namespace",
    "Node",
    "ResourceClaim",
    "ResourceSlice",
    "ServiceCIDR",
    "VolumeAttachment",
];

fn objects(stage: &str) -> Vec<Value> {
    let variants = |mut minimal: Value| {
        let additions = minimal.as_object_mut().unwrap().remove("full").unwrap();
        json_patch::merge(&mut minimal, &json!({"metadata": {"labels": {"stage": stage, stage: "true"}}}));
        let mut full = minimal.clone();
        json_patch::merge(&mut full, &additions);
        [(minimal, "minimal"), (full, "full")].map(|(mut object, name)| {
            object["metadata"].as_object_mut().unwrap().entry("name").or_insert(name.into());
            object
        })
    };
    serde_saphyr::from_multiple::<Value>(OBJECTS).unwrap().into_iter().flat_map(variants).collect()
}

/// Without navarch's marks, and what each cluster allocates or counts for itself.
fn comparable(mut object: Value) -> Value {
    let uid = object["metadata"]["uid"].as_str().unwrap().to_owned();
    let own = ["kubectl.kubernetes.io/last-applied-configuration"];
    let mut metadata = json!({"labels": {}, "annotations": {}, "finalizers": object["metadata"]["finalizers"]});
    for (part, marks) in
        [("labels", BOOKKEEPING_LABELS.to_vec()), ("annotations", [&BOOKKEEPING_ANNOTATIONS[..], &own].concat())]
    {
        let entries = object["metadata"][part].as_object().into_iter().flatten();
        metadata[part] =
            entries.filter(|(key, _)| !marks.contains(&key.as_str())).map(|(key, it)| (key, it.clone())).collect();
    }
    object["metadata"] = metadata;
    json_patch::merge(&mut object, &json!({"status": null}));
    if object["kind"] == "Service" {
        json_patch::merge(&mut object, &json!({"spec": {"clusterIP": null, "clusterIPs": null}}));
    }
    let text = object.to_string().replace(&uid, "UID");
    // A Pod's token volume has a random name.
    let random = text.split("kube-api-access-").nth(1).map(|rest| format!("kube-api-access-{}", &rest[..5]));
    serde_json::from_str(&random.map_or(text.clone(), |name| text.replace(&name, "token"))).unwrap()
}

#[test]
fn create_edit_drift_and_delete_end_as_a_direct_apply_does() {
    let fleet = Fleet::unstarted();
    fleet.up(&["--members=2", "--no-nodes"]).ok();
    let test = fleet.namespace("every-kind");
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let names = Vec::from_iter(objects("a").iter().map(|it| (text(&it["kind"]), text(&it["metadata"]["name"]))));
    let served = block_on(Discovery::read(&test.hub.client)).unwrap().served;
    let is_built_in = |group: &str| !group.contains('.') || group.ends_with(".k8s.io");
    let built_in =
        served.iter().filter(|it| it.watchable && is_built_in(&it.resource.group)).map(|it| &*it.resource.kind);
    let covered = BTreeSet::from_iter(names.iter().map(|(kind, _)| kind.as_str()).chain(LEFT_OUT));
    assert_eq!(Vec::from_iter(built_in.filter(|kind| !covered.contains(kind))), [] as [&str; 0]);

    let selector =
        |it: &Value| json!({"apiVersion": it["apiVersion"], "kind": it["kind"], "name": it["metadata"]["name"]});
    let terms = json!({"resourceSelectors": Value::from_iter(objects("a").iter().map(selector)), "placement": {"clusterAffinity": {"clusterNames": ["member1"]}}});
    test.hub.apply(&any_policy("ClusterPropagationPolicy", "all", "Pod", &terms.to_string()));
    let kubectl = |verb: &[&str], stage: &str| {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects(stage)}).to_string();
        [&test.hub, test.member(2)].map(|api| run(api.kubectl_command().args(verb).arg("-f-"), &list).ok())
    };
    let wait_alike = |what: &str| {
        eventually(what, || {
            let mut differences = BTreeMap::new();
            for (kind, name) in &names {
                let [copy, direct] = [1, 2].map(|member| test.member(member).find(kind, name).unwrap().map(comparable));
                let patch = json_patch::diff(&json!(direct), &json!(copy));
                differences.extend((!patch.is_empty()).then(|| (format!("{kind} {name}"), json!(patch))));
            }
            anyhow::ensure!(differences.is_empty(), "{}", json!(differences));
            Ok(())
        });
    };

    kubectl(&["apply"], "created");
    wait_alike("the copies");
    kubectl(&["apply"], "edited");
    wait_alike("the edits");
    for (kind, name) in &names {
        test.member(1).patch(kind, name, json!({"metadata": {"labels": {"stage": "drifted", "edited": null}}}));
    }
    wait_alike("the repairs");
    kubectl(&["delete", "--wait=false"], "edited");
    wait_alike("the deletions");
    assert_eq!(test.member(1).find("deployment", "full").unwrap(), None);
}
