//! What a zone may do: in its own cluster, and on the hub.

use navarch_runtime::{Key, Resource};
use serde_json::{Value, json};

use crate::kinds::{self, GROUP, Kind, SUMMARIES};
use crate::{admission, announcement, crds, global, leader, summary};

const READ: &[&str] = &["get", "list", "watch"];
const WRITE: &[&str] = &["get", "list", "watch", "create", "update", "patch", "delete"];
/// A server-side apply names its object even when it creates it, so these can be granted by name.
const APPLY: &[&str] = &["get", "create", "patch"];
/// Where `serve --parts mesh` keeps its certificate.
const SERVING_SECRET: &str = "navarch-mesh-serving";

/// The rules of the ClusterRole for `serve --parts mesh` in a zone.
pub fn rights() -> Vec<Value> {
    let plurals = |kinds: &[Kind]| Vec::from_iter(kinds.iter().map(|kind| kind.plural()));
    let own = [Kind::Dataplane, Kind::DataplaneInsight, Kind::ZoneIngress, Kind::ZoneEgress];
    let definitions = Vec::from_iter(crds().iter().map(|crd| Key::of(crd).name));
    vec![
        rule("", &["pods", "services", "namespaces"], READ),
        rule("", &["nodes"], &["list"]),
        rule("", &["events", "secrets"], &["create"]),
        // An owner reference that blocks a pod's deletion needs this where the API server enforces it.
        rule("", &["pods/finalizers"], &["update"]),
        rule("apps", &["replicasets"], &["get"]),
        rule("batch", &["jobs"], &["get"]),
        rule("authentication.k8s.io", &["tokenreviews"], &["create"]),
        rule(GROUP, &plurals(&kinds::delivered()), READ),
        rule(GROUP, &[Kind::Mesh.plural()], &["create"]),
        rule(GROUP, &plurals(&own), WRITE),
        rule(&SUMMARIES.group, &[&SUMMARIES.plural], WRITE),
        rule(&Resource::LEASES.group, &["leases"], &["create"]),
        named(&Resource::LEASES, json!([leader::LEASE]), &["get", "update"]),
        named(&Resource::SECRETS, json!([SERVING_SECRET]), &["get", "update"]),
        named(&Resource::SECRETS, json!([global::credential_key().name]), READ),
        named(&Resource::CONFIG_MAPS, json!([announcement::key().name]), APPLY),
        named(&Resource::CRDS, json!(definitions), APPLY),
        named(&Resource::MUTATING_WEBHOOKS, json!([admission::CONFIGURATION]), APPLY),
        named(&Resource::VALIDATING_WEBHOOKS, json!([admission::CONFIGURATION]), APPLY),
    ]
}

/// What a zone may read anywhere on the hub.
pub fn on_hub() -> Value {
    json!([rule(GROUP, &[Kind::Zone.plural()], READ), rule(&SUMMARIES.group, &[&SUMMARIES.plural], READ)])
}

/// What a zone may write in its execution namespace. The names bound how much that can be.
pub fn in_execution_namespace() -> Value {
    let names =
        (0..summary::SHARDS).map(summary::shard_name).chain([summary::CLIENTS, summary::HEARTBEAT].map(str::to_owned));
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
