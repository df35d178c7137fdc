//! Stores objects in the shapes that Karmada v1.18 leaves them in, on a hub where no controller runs.

use navarch_api::names;
use navarch_runtime::Key;
use serde_json::{Value, json};

use crate::harness::*;

const NEVER: &str = "2025-01-01T00:00:00Z";

/// Creates an object as Karmada's controller manager does: whole, and not by an apply.
#[track_caller]
pub fn create(api: &Api, object: &Value) -> Value {
    let (resource, key) = (api.resource(object["kind"].as_str().unwrap()).unwrap(), Key::of(object));
    let namespace = if key.namespace.is_empty() { &api.namespace } else { &key.namespace };
    let request =
        http::Request::post(format!("{}?fieldManager=karmada-controller-manager", resource.collection(namespace)));
    let request = request.header("content-type", "application/json").body(object.to_string().into_bytes()).unwrap();
    serde_json::from_slice(&block_on(api.client.call(request)).unwrap()).unwrap()
}

/// Leaves the hub without admission, so that anything can be stored.
pub fn remove_webhooks(hub: &Api) {
    hub.delete("mutatingwebhookconfiguration", "mutating-config");
    hub.delete("validatingwebhookconfiguration", "validating-config");
    let probe = policy("probe", "ConfigMap/probe", "{}");
    eventually("the webhooks to be dropped", || hub.try_apply(&probe));
    hub.patch("propagationpolicy", "probe", json!({"metadata": {"finalizers": null}}));
    hub.delete("propagationpolicy", "probe");
}

/// Wires the hub as Karmada's installer does, in the ways that differ from navarch's.
pub fn install(hub: &Api) {
    // The address of the hub's stopped `serve`, so that calls fail as when Karmada's webhook is down.
    let crd = hub.get("crd", "resourcebindings.work.karmada.io").unwrap();
    let stopped = &crd["spec"]["conversion"]["webhook"]["clientConfig"];
    let rule = json!({"operations": ["CREATE", "UPDATE"], "apiGroups": ["policy.karmada.io", "work.karmada.io"],
        "apiVersions": ["*"], "resources": ["propagationpolicies", "resourcebindings", "works"]});
    let webhook = json!({"name": "propagationpolicy.karmada.io", "clientConfig": stopped, "rules": [rule],
        "sideEffects": "None", "admissionReviewVersions": ["v1"]});
    for (kind, name) in [("Mutating", "mutating-config"), ("Validating", "validating-config")] {
        let kind = format!("{kind}WebhookConfiguration");
        let metadata = json!({"name": name, "labels": {"app": "karmada-webhook"}});
        create(
            hub,
            &json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "webhooks": [webhook]}),
        );
    }
    for binding in ["system:navarch", "system:karmada:agent-bootstrap"] {
        hub.delete("clusterrolebinding", binding);
    }
    hub.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: 'system:karmada:agent-bootstrap'},
          roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: 'system:node-bootstrapper'}}",
    );
    hub.patch("apiservice", "v1alpha1.cluster.karmada.io", json!({"spec": {"versionPriority": 10}}));
    hub.patch(
        "apiservice",
        "v1beta1.metrics.k8s.io",
        json!({"spec": {"service": {"name": "karmada-metrics-adapter"}}}),
    );
    for absent in ["v1alpha1.search.karmada.io", "v1beta2.custom.metrics.k8s.io"] {
        hub.delete("apiservice", absent);
    }
    hub.within("karmada-system").delete("lease", "navarch");
}

/// Holds the Lease of Karmada's scheduler, or gives it up.
pub fn lead(hub: &Api, holder: &str) {
    let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 3600, "renewTime": format!("{:.6}", jiff::Timestamp::now())});
    let metadata = json!({"namespace": "karmada-system", "name": "karmada-scheduler"});
    hub.apply(
        &json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})
            .to_string(),
    );
}

/// Stores a policy with what admission would add.
pub fn store_policy(hub: &Api, policy: &str) -> Value {
    let mut policy = yaml(policy);
    policy["metadata"]["labels"] =
        json!({"propagationpolicy.karmada.io/permanent-id": format!("id-of-{}", Key::of(&policy).name)});
    policy["metadata"]["finalizers"] = json!(["karmada.io/propagation-policy-controller"]);
    policy["spec"]["resourceSelectors"][0]["namespace"] = hub.namespace.as_str().into();
    create(hub, &policy)
}

fn claim(policy: &Value) -> Value {
    let Key { namespace, name } = Key::of(policy);
    let annotations =
        json!({"propagationpolicy.karmada.io/namespace": namespace, "propagationpolicy.karmada.io/name": name});
    json!({"labels": policy["metadata"]["labels"], "annotations": annotations})
}

pub fn store_claimed(hub: &Api, template: &str, policy: &Value) -> Value {
    let mut template = yaml(template);
    json_patch::merge(&mut template["metadata"], &claim(policy));
    create(hub, &template)
}

/// Stores the template, its binding and its Works, and makes the copies. Each share is a member's number and replicas.
pub fn deliver(test: &Namespace, template: &str, policy: &Value, shares: &[(usize, u32)]) {
    let terms = json!({"metadata": claim(policy), "spec": {"placement": policy["spec"]["placement"]}});
    bind(test, &store_claimed(&test.hub, template, policy), &terms, shares);
}

/// The same for a stored template. `terms` is merged into its binding.
pub fn bind(test: &Namespace, template: &Value, terms: &Value, shares: &[(usize, u32)]) {
    let (kind, name, uid) = (template["kind"].as_str().unwrap(), Key::of(template).name, &template["metadata"]["uid"]);
    let (binding, placement) = (format!("{name}-{}", kind.to_lowercase()), &terms["spec"]["placement"]);
    let resource = json!({"apiVersion": template["apiVersion"], "kind": kind, "name": name, "uid": uid});
    let mut object = json!({"apiVersion": "work.karmada.io/v1alpha2", "kind": "ResourceBinding"});
    let clusters =
        shares.iter().map(|(member, replicas)| json!({"name": format!("member{member}"), "replicas": replicas}));
    json_patch::merge(
        &mut object,
        &json!({
            "metadata": {
                "name": binding,
                "labels": {"resourcebinding.karmada.io/permanent-id": binding},
                "annotations": {"policy.karmada.io/applied-placement": placement.to_string()},
                "finalizers": ["karmada.io/binding-controller"],
                "ownerReferences": [resource],
            },
            "spec": {"resource": resource, "replicas": template["spec"]["replicas"], "placement": placement, "clusters": clusters.collect::<Value>()},
        }),
    );
    object["metadata"]["ownerReferences"][0]["controller"] = true.into();
    object["spec"]["resource"]["namespace"] = test.name.as_str().into();
    json_patch::merge(&mut object, terms);
    create(&test.hub, &object);
    test.hub.patch_status("resourcebinding", &binding, json!({"conditions": [holds("Scheduled", "Success")]}));

    for (member, replicas) in shares {
        let (space, work) = (format!("karmada-es-member{member}"), names::work_name(kind, &test.name, &name));
        let labels = json!({"resourcebinding.karmada.io/permanent-id": binding, "work.karmada.io/permanent-id": format!("{work}-{member}")});
        let annotations = json!({
            "resourcebinding.karmada.io/namespace": test.name,
            "resourcebinding.karmada.io/name": binding,
            "work.karmada.io/conflict-resolution": terms["spec"]["conflictResolution"].as_str().unwrap_or("Abort").to_lowercase(),
        });
        let metadata = json!({"namespace": space, "name": work, "labels": labels, "annotations": annotations,
            "finalizers": ["karmada.io/execution-controller"]});
        let manifest = manifest(template, &metadata, *replicas);
        let spec = json!({"workload": {"manifests": [manifest]}});
        create(
            &test.hub,
            &json!({"apiVersion": "work.karmada.io/v1alpha1", "kind": "Work", "metadata": metadata, "spec": spec}),
        );
        test.hub.within(&space).patch_status(
            "work",
            &work,
            json!({"conditions": [holds("Applied", "AppliedSuccessful")]}),
        );
        create(test.member(*member), &manifest);
    }
}

/// Karmada names no generation in its conditions.
pub fn holds(kind: &str, reason: &str) -> Value {
    json!({"type": kind, "status": "True", "reason": reason, "message": "done", "lastTransitionTime": NEVER})
}

fn manifest(template: &Value, work: &Value, replicas: u32) -> Value {
    let (mut manifest, own) = (template.clone(), &template["metadata"]);
    manifest.as_object_mut().unwrap().remove("status");
    if template["kind"] == "Service" {
        manifest["spec"].as_object_mut().unwrap().retain(|field, _| !field.starts_with("clusterIP"));
    }
    manifest.pointer_mut("/spec/replicas").into_iter().for_each(|it| *it = replicas.into());
    let mut metadata = json!({"namespace": own["namespace"], "name": own["name"], "labels": own["labels"], "annotations": own["annotations"]});
    json_patch::merge(&mut metadata, &json!({"labels": work["labels"], "annotations": work["annotations"]}));
    json_patch::merge(
        &mut metadata,
        &json!({"labels": {"karmada.io/managed": "true"}, "annotations": {
            "work.karmada.io/namespace": work["namespace"],
            "work.karmada.io/name": work["name"],
            "resourcetemplate.karmada.io/uid": own["uid"],
            "resourcetemplate.karmada.io/generation": own["generation"].as_i64().map(|it| it.to_string()),
            "resourcetemplate.karmada.io/managed-labels": "",
            "resourcetemplate.karmada.io/managed-annotations": "",
        }}),
    );
    for part in ["labels", "annotations"] {
        let keys = Vec::from_iter(metadata[part].as_object().unwrap().keys().cloned()).join(",");
        metadata["annotations"][format!("resourcetemplate.karmada.io/managed-{part}")] = keys.into();
    }
    manifest["metadata"] = metadata;
    manifest
}
