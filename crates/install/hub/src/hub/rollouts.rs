//! Who may open a rollout's gate.
//!
//! The hub's API server enforces this itself, so it holds while navarch is down. Each rule closes a way around the
//! RBAC verb `approve`: writing the approval, forging or deleting the progress, or taking the gate out of its policy.

use anyhow::Context;
use k8s_openapi::api::admissionregistration::v1::{
    MatchResources, RuleWithOperations, ValidatingAdmissionPolicy, ValidatingAdmissionPolicySpec, ValidatingWebhook,
    Variable,
};
use navarch_api::keys::HUB_USER;
use navarch_api::refusals::{self, Refusal};
use navarch_api::rollout::{APPROVE_VERB, CLUSTER_POLICY, GROUP, LOG_LIMIT, POLICY, STAGED_ROLLOUT};
use navarch_controlplane::objects::{admission, rbac};
use navarch_membership::objects::Object;
use navarch_runtime::{Client, Key, Resource};
use serde_json::{Value, json};

use super::{HubOptions, webhooks};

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
const LOSES_NO_GATE: &str = "request.operation != 'DELETE' || oldObject.?status.?phase.orValue('Complete') == 'Complete' \
    || oldObject.?status.?policy.?deletedAt.hasValue()";
const HOME: &str = "has(request.namespace) ? request.namespace : ''";
/// A webhook's conditions cannot see the namespace, so its end is known by who deletes.
const IS_NAMESPACE_CONTROLLER: &str = "request.operation == 'DELETE' && request.userInfo.username == 'system:serviceaccount:kube-system:namespace-controller'";

/// What must hold of each write to some resources.
struct Guard {
    name: &'static str,
    covered: RuleWithOperations,
    rules: Vec<(String, Refusal)>,
}

/// The objects that guard the gates, and the webhooks that do so on a hub without admission policies (Kubernetes 1.29).
pub async fn guards(hub: &Client, options: &HubOptions) -> anyhow::Result<(Vec<Object>, Vec<ValidatingWebhook>)> {
    let verbs = ["get", "list", "watch", "patch", APPROVE_VERB];
    let approver = json!([rbac::rule(GROUP, &[STAGED_ROLLOUT.plural], &verbs)]);
    let approver = Object::cluster_role("navarch-rollout-approver", approver);
    let served: Value =
        hub.read(&format!("/apis/{ADMISSION}/v1")).await.context("cannot list the hub's admission APIs")?;
    Ok(match served["resources"].as_array().into_iter().flatten().any(|it| it["name"] == *RULES.plural) {
        true => (all().iter().flat_map(as_policy).chain([approver]).collect(), Vec::new()),
        false => (vec![approver], all().iter().flat_map(|guard| as_webhooks(guard, options)).collect()),
    })
}

fn all() -> [Guard; 2] {
    let may_approve = |scope: &str| {
        format!(
            "authorizer.group('{GROUP}').resource('{}'){scope}.check('{APPROVE_VERB}').allowed()",
            STAGED_ROLLOUT.plural
        )
    };
    let (anywhere, here) = (may_approve(""), may_approve(".namespace(variables.home)"));
    let this_one = may_approve(".namespace(variables.home).name(oldObject.metadata.name)");
    let policies = vec![(
        format!(
            "!({IS_GATED}) || (variables.keepsOwners && object.spec == oldObject.spec) || ({IS_NAMESPACE_ENDING}) || {here}"
        ),
        refusals::GATED_POLICY,
    )];
    let rollouts = vec![
        (format!("{KEEPS_APPROVALS} || {this_one}"), refusals::APPROVAL),
        (keeps_log(), refusals::ROLLOUT_LOG),
        (format!("({CHANGES_ONLY_REQUESTS}) || ({IS_NAMESPACE_ENDING}) || {anywhere}"), refusals::ROLLOUT_EDIT),
        (
            format!("{LOSES_NO_GATE} || ({IS_NAMESPACE_ENDING}) || request.userInfo.username == '{HUB_USER}'"),
            refusals::ROLLOUT_DELETION,
        ),
    ];
    let operations = ["CREATE", "UPDATE", "DELETE"];
    let covered = |resources: [&str; 2]| webhooks::rule(&operations, GROUP, "*", &resources);
    let status = format!("{}/status", STAGED_ROLLOUT.plural);
    [
        Guard {
            name: "navarch-rollout-policies",
            covered: covered([POLICY.plural, CLUSTER_POLICY.plural]),
            rules: policies,
        },
        Guard { name: "navarch-staged-rollouts", covered: covered([STAGED_ROLLOUT.plural, &status]), rules: rollouts },
    ]
}

/// New entries are in the writer's own name, and old ones go only from a log that is full.
fn keeps_log() -> String {
    let (new, old) = ("object.spec.?log.orValue([])", "oldObject.spec.?log.orValue([])");
    format!(
        "request.operation != 'UPDATE' || {new} == {old} \
         || ({new}.all(it, it.user == request.userInfo.username || it in {old}) \
         && (size({new}) == {LOG_LIMIT} || {old}.all(it, it in {new})))"
    )
}

fn as_policy(Guard { name, covered, rules }: &Guard) -> [Object; 2] {
    let variable = |name: &str, expression: &str| Variable { name: name.into(), expression: expression.into() };
    let validations = rules.iter().map(|(expression, refusal)| admission::validation(expression, refusal.message));
    let covered = vec![admission::policy_rule(covered.clone())];
    let spec = ValidatingAdmissionPolicySpec {
        failure_policy: Some("Fail".into()),
        match_constraints: Some(MatchResources { resource_rules: Some(covered), ..Default::default() }),
        variables: Some(vec![variable("home", HOME), variable("keepsOwners", KEEPS_OWNERS)]),
        validations: Some(validations.collect()),
        ..Default::default()
    };
    let policy = ValidatingAdmissionPolicy { spec: Some(spec), ..Default::default() };
    let key = Key::cluster(*name);
    [Object::new(RULES, &key, json!(policy)), Object::new(BINDINGS, &key, json!(admission::denying_binding(name)))]
}

/// The API server still decides, in each webhook's condition. navarch is called only to word the refusal.
fn as_webhooks(guard: &Guard, options: &HubOptions) -> Vec<ValidatingWebhook> {
    let webhook = |(expression, refusal): &(String, Refusal)| {
        let holds = expression
            .replace(IS_NAMESPACE_ENDING, IS_NAMESPACE_CONTROLLER)
            .replace("variables.home", &format!("({HOME})"))
            .replace("variables.keepsOwners", &format!("({KEEPS_OWNERS})"));
        webhooks::refusing(options, refusal, guard.covered.clone(), &format!("!({holds})"))
    };
    guard.rules.iter().map(webhook).collect()
}
