//! What navarch's own user and the hub's admin may do, and how the hub queues navarch's requests.

use k8s_openapi::api::flowcontrol::v1::{
    FlowDistinguisherMethod, FlowSchema, FlowSchemaSpec, PolicyRulesWithSubjects, PriorityLevelConfigurationReference,
    ResourcePolicyRule, Subject, UserSubject,
};
use navarch_api::keys::{self, namespace};
use navarch_api::kinds;
use navarch_controlplane::ADMIN_USER;
use navarch_controlplane::objects::{rbac, strings};
use navarch_membership::objects::{Object, subject};
use navarch_runtime::{Key, Resource};
use serde_json::json;

use super::PROXY_ADMIN;

const FLOW_SCHEMAS: Resource = Resource::cluster("flowcontrol.apiserver.k8s.io", "v1", "FlowSchema", "flowschemas");

/// `user` is the one as whom `navarch serve` acts.
pub fn objects(user: &str) -> Vec<Object> {
    let proxy = rbac::rule(kinds::CLUSTER_GROUP, &["clusters/proxy"], &["*"]);
    vec![
        // Any kind may be propagated, and the Cluster API acts as any caller, so no narrower role would do.
        Object::cluster_role_binding(keys::HUB_USER, "cluster-admin", subject("User", user)),
        Object::cluster_role(PROXY_ADMIN, json!([proxy])),
        Object::cluster_role_binding(PROXY_ADMIN, PROXY_ADMIN, subject("User", ADMIN_USER)),
        Object::cluster_role(keys::JOINER_ROLE, json!([rbac::rule(kinds::CLUSTER_GROUP, &["clusters"], &["join"])])),
        Object::new(FLOW_SCHEMAS, &Key::cluster("navarch-leader-election"), json!(lease_flow(user))),
    ]
}

/// Keeps renewals of the Lease from queueing behind the controllers' own requests when the hub is busy.
fn lease_flow(user: &str) -> FlowSchema {
    let user = Subject { kind: "User".into(), user: Some(UserSubject { name: user.into() }), ..Default::default() };
    let leases = ResourcePolicyRule {
        verbs: strings(["*"]),
        api_groups: strings([Resource::LEASES.group]),
        resources: strings([Resource::LEASES.plural]),
        namespaces: Some(strings([namespace::SYSTEM])),
        cluster_scope: None,
    };
    let rule =
        PolicyRulesWithSubjects { subjects: vec![user], resource_rules: Some(vec![leases]), non_resource_rules: None };
    let spec = FlowSchemaSpec {
        priority_level_configuration: PriorityLevelConfigurationReference { name: "leader-election".into() },
        matching_precedence: Some(100),
        distinguisher_method: Some(FlowDistinguisherMethod { type_: "ByUser".into() }),
        rules: Some(vec![rule]),
    };
    FlowSchema { spec: Some(spec), ..Default::default() }
}
