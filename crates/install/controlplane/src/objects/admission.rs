//! Admission webhooks and policies. All of them fail closed.

use k8s_openapi::api::admissionregistration::v1::{
    MatchCondition, MutatingWebhook, NamedRuleWithOperations, RuleWithOperations, ValidatingAdmissionPolicyBinding,
    ValidatingAdmissionPolicyBindingSpec, ValidatingWebhook, Validation, WebhookClientConfig,
};

use super::strings;

pub fn rule(operations: &[&str], group: &str, version: &str, resources: &[&str]) -> RuleWithOperations {
    RuleWithOperations {
        operations: Some(strings(operations)),
        api_groups: Some(strings([group])),
        api_versions: Some(strings([version])),
        resources: Some(strings(resources)),
        scope: None,
    }
}

/// The same rule, as a policy takes it.
pub fn policy_rule(rule: RuleWithOperations) -> NamedRuleWithOperations {
    let RuleWithOperations { api_groups, api_versions, operations, resources, scope } = rule;
    NamedRuleWithOperations { api_groups, api_versions, operations, resources, scope, resource_names: None }
}

pub fn condition(name: &str, expression: &str) -> MatchCondition {
    MatchCondition { name: name.to_owned(), expression: expression.to_owned() }
}

pub fn webhook(
    name: &str,
    client_config: WebhookClientConfig,
    rules: Vec<RuleWithOperations>,
    conditions: Vec<MatchCondition>,
) -> ValidatingWebhook {
    ValidatingWebhook {
        name: name.to_owned(),
        client_config,
        rules: Some(rules),
        match_conditions: Some(conditions),
        failure_policy: Some("Fail".into()),
        side_effects: "None".into(),
        admission_review_versions: strings(["v1"]),
        ..Default::default()
    }
}

/// The same webhook, allowed to change what it admits.
pub fn mutating(webhook: ValidatingWebhook) -> MutatingWebhook {
    MutatingWebhook {
        admission_review_versions: webhook.admission_review_versions,
        client_config: webhook.client_config,
        failure_policy: webhook.failure_policy,
        match_conditions: webhook.match_conditions,
        match_policy: webhook.match_policy,
        name: webhook.name,
        namespace_selector: webhook.namespace_selector,
        object_selector: webhook.object_selector,
        reinvocation_policy: None,
        rules: webhook.rules,
        side_effects: webhook.side_effects,
        timeout_seconds: webhook.timeout_seconds,
    }
}

/// Refuses a request as Forbidden unless the CEL `expression` holds.
pub fn validation(expression: &str, message: &str) -> Validation {
    Validation {
        expression: expression.to_owned(),
        message: Some(message.to_owned()),
        message_expression: None,
        reason: Some("Forbidden".into()),
    }
}

/// Puts a policy into force.
pub fn denying_binding(policy: &str) -> ValidatingAdmissionPolicyBinding {
    let spec = ValidatingAdmissionPolicyBindingSpec {
        policy_name: Some(policy.to_owned()),
        validation_actions: Some(strings(["Deny"])),
        ..Default::default()
    };
    ValidatingAdmissionPolicyBinding { spec: Some(spec), ..Default::default() }
}
