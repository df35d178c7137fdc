//! Who may open a rollout's gate.
//!
//! The hub's API server enforces this itself, so it holds while navarch is down. Each rule closes a way around the
//! RBAC verb `approve`: writing the approval, forging or deleting the progress, or taking the gate out of its policy.

use navarch_api::rollout::{APPROVE_VERB, CLUSTER_POLICY, GROUP, POLICY, STAGED_ROLLOUT};
use navarch_join::objects::Object;
use navarch_runtime::{Key, Resource};
use serde_json::{Value, json};

const ADMISSION: &str = "admissionregistration.k8s.io";
const RULES: Resource = Resource::cluster(ADMISSION, "v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies");
const BINDINGS: Resource =
    Resource::cluster(ADMISSION, "v1", "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings");

const IS_NAMESPACE_ENDING: &str =
    "request.operation == 'DELETE' && variables.home != '' && namespaceObject.status.phase == 'Terminating'";
/// An owner that does not exist would have the garbage collector delete the object.
const KEEPS_OWNERS: &str = "request.operation == 'UPDATE' \
    && object.metadata.?ownerReferences.orValue([]) == oldObject.metadata.?ownerReferences.orValue([])";
const IS_GATED: &str = "(object != null && object.spec.stages.exists(it, it.?approval.orValue(false))) \
    || (oldObject != null && oldObject.spec.stages.exists(it, it.?approval.orValue(false)))";
const CHANGES_ONLY_REQUESTS: &str = "variables.keepsOwners && object.spec.resource == oldObject.spec.resource \
    && has(object.status) == has(oldObject.status) && (!has(object.status) || object.status == oldObject.status)";
const KEEPS_APPROVALS: &str =
    "request.operation != 'UPDATE' || object.spec.?approvals.orValue([]) == oldObject.spec.?approvals.orValue([])";

pub fn guards() -> Vec<Object> {
    let right = format!("the verb {APPROVE_VERB} on {}", STAGED_ROLLOUT.crd_name());
    let may_approve = |scope: &str| {
        format!(
            "authorizer.group('{GROUP}').resource('{}'){scope}.check('{APPROVE_VERB}').allowed()",
            STAGED_ROLLOUT.plural
        )
    };
    let (anywhere, here) = (may_approve(""), may_approve(".namespace(variables.home)"));
    let this_one = may_approve(".namespace(variables.home).name(oldObject.metadata.name)");
    let policies = [rule(
        format!(
            "!({IS_GATED}) || (variables.keepsOwners && object.spec == oldObject.spec) || ({IS_NAMESPACE_ENDING}) || {here}"
        ),
        format!("a policy in which a stage needs approval may be written or deleted only with {right}"),
    )];
    let rollouts = [
        rule(format!("{KEEPS_APPROVALS} || {this_one}"), format!("approving takes {right}")),
        rule(
            format!("({CHANGES_ONLY_REQUESTS}) || ({IS_NAMESPACE_ENDING}) || {anywhere}"),
            "navarch keeps this object; use `navarch rollout` to pause, resume, abort or approve it".into(),
        ),
    ];
    let status = format!("{}/status", STAGED_ROLLOUT.plural);
    let verbs = ["get", "list", "watch", "patch", APPROVE_VERB];
    let approver = json!([{"apiGroups": [GROUP], "resources": [STAGED_ROLLOUT.plural], "verbs": verbs}]);
    let policies = guard("navarch-rollout-policies", &[POLICY.plural, CLUSTER_POLICY.plural], &policies);
    let rollouts = guard("navarch-staged-rollouts", &[STAGED_ROLLOUT.plural, &status], &rollouts);
    policies.into_iter().chain(rollouts).chain([Object::cluster_role("navarch-rollout-approver", approver)]).collect()
}

fn rule(expression: String, message: String) -> Value {
    json!({"expression": expression, "message": message, "reason": "Forbidden"})
}

fn guard(name: &str, resources: &[&str], validations: &[Value]) -> [Object; 2] {
    let operations = ["CREATE", "UPDATE", "DELETE"];
    let covered = json!({"apiGroups": [GROUP], "apiVersions": ["*"], "operations": operations, "resources": resources, "scope": "*"});
    let spec = json!({
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [covered]},
        "variables": [
            {"name": "home", "expression": "has(request.namespace) ? request.namespace : ''"},
            {"name": "keepsOwners", "expression": KEEPS_OWNERS},
        ],
        "validations": validations,
    });
    let key = Key::cluster(name);
    [
        Object::new(RULES, &key, json!({"spec": spec})),
        Object::new(BINDINGS, &key, json!({"spec": {"policyName": name, "validationActions": ["Deny"]}})),
    ]
}
