//! FlowSchemas by which the API server counts users' requests apart from navarch's and from anonymous ones.
//!
//! Each request keeps the priority level that it would have without them.

use k8s_openapi::api::flowcontrol::v1::FlowSchema;
use navarch_runtime::Resource;
use serde_json::{Value, json};

use super::Cluster;
use super::part::{Item, Part};
use crate::access::USER;
use crate::sleep;

pub const NAVARCH: &str = "navarch-hosted";
const USERS: &str = "navarch-users";

const FLOW_SCHEMAS: Resource = Resource::cluster("flowcontrol.apiserver.k8s.io", "v1", "FlowSchema", "flowschemas");
/// The first Kubernetes 1.x that serves them.
const HAS_FLOW_SCHEMAS: u32 = 29;

/// `None` for a tenant that has nothing to do with sleep.
pub fn part(cluster: &Cluster<'_>) -> Option<Part> {
    if !sleep::concerns(cluster.tenant) || cluster.minor < HAS_FLOW_SCHEMAS {
        return None;
    }
    let items = vec![
        schema(NAVARCH, 3, "exempt", json!({"kind": "User", "user": {"name": USER}})),
        // Just ahead of `global-default`, which is left with the anonymous.
        schema(USERS, 9899, "global-default", json!({"kind": "Group", "group": {"name": "system:authenticated"}})),
    ];
    Some(Part { is_on: sleep::idle_limit(cluster.tenant).is_ok(), root: None, items })
}

fn schema(name: &str, precedence: i32, level: &str, subject: Value) -> Item {
    let all = ["*"];
    let spec = json!({
        "matchingPrecedence": precedence,
        "priorityLevelConfiguration": {"name": level},
        "distinguisherMethod": {"type": "ByUser"},
        "rules": [{
            "subjects": [subject],
            "resourceRules": [{"verbs": all, "apiGroups": all, "resources": all, "namespaces": all, "clusterScope": true}],
            "nonResourceRules": [{"verbs": all, "nonResourceURLs": all}],
        }],
    });
    let spec = serde_json::from_value(spec).expect("it is a FlowSchema's spec");
    Item::new(FLOW_SCHEMAS, name, FlowSchema { spec, ..Default::default() })
}
