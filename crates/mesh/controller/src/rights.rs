//! What a zone may do: in its own cluster, and on the hub.

use navarch_membership::objects::Object;
use navarch_runtime::{Key, Resource};
use serde_json::{Value, json};

use crate::kinds::{self, AUTHORIZATION_POLICIES, GROUP, Kind, SUMMARIES};
use crate::{admission, announcement, crds, leader, summary};

const READ: &[&str] = &["get", "list", "watch"];
const WRITE: &[&str] = &["get", "list", "watch", "create", "update", "patch", "delete"];
/// A server-side apply names its object even when it creates it, so these can be granted by name.
const APPLY: &[&str] = &["get", "create", "patch"];

/// The rules of the ClusterRole for `serve --parts mesh` in a zone.
pub fn rights() -> Vec<Value> {
    let plurals = |kinds: &[Kind]| Vec::from_iter(kinds.iter().map(|kind| kind.plural()));
    let own = [Kind::Dataplane, Kind::DataplaneInsight, Kind::ZoneIngress, Kind::ZoneEgress];
    let definitions = Vec::from_iter(crds().iter().map(|crd| Key::of(crd).name));
    vec![
        rule("", &["pods", "services", "namespaces"], READ),
        rule("", &["nodes"], &["list"]),
        rule("", &["events"], &["create"]),
        // Each ServiceAccount of the mesh has a Secret, and RBAC cannot tell Secrets apart by their type.
        rule("", &["secrets"], WRITE),
        rule("", &["serviceaccounts"], &["get"]),
        // An owner reference that blocks a pod's deletion needs this where the API server enforces it.
        rule("", &["pods/finalizers"], &["update"]),
        rule("apps", &["replicasets"], &["get"]),
        rule("batch", &["jobs"], &["get"]),
        rule("authentication.k8s.io", &["tokenreviews"], &["create"]),
        rule(GROUP, &plurals(&kinds::delivered()), READ),
        rule(&AUTHORIZATION_POLICIES.group, &[&AUTHORIZATION_POLICIES.plural], READ),
        rule(GROUP, &[Kind::Mesh.plural()], &["create"]),
        rule(GROUP, &plurals(&own), WRITE),
        rule(&SUMMARIES.group, &[&SUMMARIES.plural], WRITE),
        rule(&Resource::LEASES.group, &["leases"], &["create"]),
        named(&Resource::LEASES, json!([leader::LEASE]), &["get", "update"]),
        named(&Resource::CONFIG_MAPS, json!([announcement::key().name]), APPLY),
        named(&Resource::CRDS, json!(definitions), APPLY),
        named(&Resource::MUTATING_WEBHOOKS, json!([admission::CONFIGURATION]), APPLY),
        named(&Resource::VALIDATING_WEBHOOKS, json!([admission::CONFIGURATION]), APPLY),
    ]
}

/// What Kubernetes' roles `view` and `edit` gain on the hub, as they do for NetworkPolicies.
pub fn user_roles() -> [Object; 2] {
    [("view", READ.to_vec()), ("edit", [WRITE, &["deletecollection"]].concat())].map(|(name, verbs)| {
        let label = format!("{}/aggregate-to-{name}", Resource::CLUSTER_ROLES.group);
        let rules = [rule(&AUTHORIZATION_POLICIES.group, &[&AUTHORIZATION_POLICIES.plural], &verbs)];
        let role = json!({"metadata": {"labels": {label: "true"}}, "rules": rules});
        Object::new(Resource::CLUSTER_ROLES, &Key::cluster(format!("navarch-mesh-{name}")), role)
    })
}

/// What a zone may read anywhere on the hub.
pub fn on_hub() -> Value {
    json!([rule(GROUP, &[Kind::Zone.plural()], READ), rule(&SUMMARIES.group, &[&SUMMARIES.plural], READ)])
}

/// What a zone may write in its execution namespace. The names bound how much that can be.
pub fn in_execution_namespace() -> Value {
    let names = (0..summary::SHARDS)
        .map(summary::shard_name)
        .chain([summary::CLIENTS, summary::HEARTBEAT, summary::REQUESTS].map(str::to_owned));
    json!([named(&SUMMARIES, names.collect(), &["create", "patch", "delete"])])
}

fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

fn named(resource: &Resource, names: Value, verbs: &[&str]) -> Value {
    let mut rule = rule(&resource.group, &[&resource.plural], verbs);
    rule["resourceNames"] = names;
    rule
}
