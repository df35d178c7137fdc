//! Who may make a tenant a member of the fleet, and choose its name and labels there.
//!
//! A member receives the workloads and Secrets that its name and labels select, so this is a right of its own. It is in
//! a group of its own too, so that `*` on Kamaji's kinds does not grant it. The API server decides, in the webhook's
//! condition, and calls navarch only to word a refusal. Whoever has the right therefore never waits for navarch.

use k8s_openapi::api::rbac::v1::PolicyRule;
use navarch_api::kinds::Kind;
use navarch_controlplane::objects::rbac;
use navarch_controlplane::pods::Site;
use navarch_runtime::admission::{Answer, Request};
use serde_json::{Value, json};

use crate::api::CONTROL_PLANE;
use crate::cluster_api::CLUSTER_LABEL;
use crate::membership::{CLUSTER_NAME, JOIN};

pub(super) const PATH: &str = "/refuse-hosted-join";

const ROLE: &str = "navarch-tenant-joiner";
const GROUP: &str = "hosted.navarch.io";
/// Each is named as on the hub, so `resourceNames` can limit the names that someone may take.
const RESOURCE: &str = "clusters";
const VERB: &str = "join";

/// The ClusterRole that grants the right, and nothing else.
pub fn joiner_role(site: &Site) -> Value {
    site.cluster_object(ROLE, rbac::cluster_role(vec![joiner_rule()]))
}

pub fn joiner_rule() -> PolicyRule {
    rbac::rule(GROUP, &[RESOURCE], &[VERB])
}

/// The CEL condition that holds for a write that needs the right, by someone who lacks it. Leaving needs none.
pub(super) fn condition(kind: &Kind) -> String {
    let name_of = |object| format!("{object}.metadata.?annotations[?'{CLUSTER_NAME}'].orValue({object}.metadata.name)");
    let (name, old_name) = (name_of("object"), name_of("oldObject"));
    let joins = format!("object.metadata.?labels[?'{JOIN}'].orValue('') == 'true'");
    let (labels, old) = ("object.metadata.labels", "oldObject.metadata.labels");
    let has_same_labels = if *kind == CONTROL_PLANE {
        // Cluster API adds its label when the Cluster takes ownership.
        format!(
            "{old}.all(key, key in {labels} && {labels}[key] == {old}[key]) \
             && {labels}.all(key, key in {old} || key == '{CLUSTER_LABEL}')"
        )
    } else {
        format!("{labels} == {old}")
    };
    let is_as_before = format!("oldObject != null && has({old}) && {has_same_labels} && {name} == {old_name}");
    let may_join = format!(
        "authorizer.group('{GROUP}').resource('{RESOURCE}').namespace(request.namespace).name({name}).check('{VERB}')\
         .allowed()"
    );
    format!("{joins} && !({is_as_before}) && !{may_join}")
}

pub(super) fn refuse(request: &Request) -> Answer {
    let (metadata, namespace) = (&request.object["metadata"], &request.namespace);
    let tenant = metadata["name"].as_str().unwrap_or_default();
    let name = metadata["annotations"][CLUSTER_NAME].as_str().unwrap_or(tenant);
    let message = format!(
        "{} may not join {} {namespace}/{tenant} to the hub as {name}, or change its labels while it is \
         joined; that takes the verb {VERB} on {RESOURCE}.{GROUP}, so ask for a RoleBinding to the ClusterRole {ROLE} \
         in namespace {namespace}",
        request.user_info.username, request.kind.kind
    );
    Answer::refuse(json!({"code": 403, "reason": "Forbidden", "message": message}))
}
