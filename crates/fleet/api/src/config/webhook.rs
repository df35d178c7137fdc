//! Interpreters that answer over HTTPS.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::Operation;
use crate::object;
use crate::{Gvk, is_default, kinds};

object! {
    /// Teaches the hub the structure of some kinds, through webhooks.
    pub struct ResourceInterpreterWebhookConfiguration {
        /// The webhooks, and what each answers.
        pub webhooks: Vec<ResourceInterpreterWebhook>,
    }
    kind = |_| &kinds::INTERPRETER_WEBHOOK_CONFIGURATION;
}

/// One webhook, and what it answers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceInterpreterWebhook {
    /// A domain-style name of at least two parts, such as workloads.example.com.
    pub name: String,
    /// How to reach it.
    pub client_config: WebhookClientConfig,
    /// It is called for whatever matches any of these.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rules: Vec<RuleWithOperations>,
    /// How long to wait for an answer, from 1 to 30. The default is 10.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout_seconds: Option<i32>,
    /// The versions of ResourceInterpreterContext that it speaks. Must include v1alpha1.
    pub interpreter_context_versions: Vec<String>,
}

/// How to reach a webhook: by exactly one of url and service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WebhookClientConfig {
    /// An https URL.
    #[serde(default, skip_serializing_if = "is_default")]
    pub url: Option<String>,
    /// A Service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service: Option<ServiceReference>,
    /// The PEM certificates that sign the webhook's own, in base64. Empty means the system's.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("format" = "byte"))]
    pub ca_bundle: String,
}

/// The Service behind which a webhook runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceReference {
    /// The Service's namespace.
    pub namespace: String,
    /// The Service's name.
    pub name: String,
    /// The URL path to call.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<String>,
    /// The port to call. The default is 443.
    #[serde(default, skip_serializing_if = "is_default")]
    pub port: Option<i32>,
}

/// Operations on kinds. In each list, `*` alone means all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RuleWithOperations {
    /// The operations, such as InterpretReplica.
    pub operations: Vec<String>,
    /// The API groups. The core group is the empty string.
    pub api_groups: Vec<String>,
    /// The API versions, without the group.
    pub api_versions: Vec<String>,
    /// The kinds.
    pub kinds: Vec<String>,
}

impl RuleWithOperations {
    pub fn matches(&self, gvk: &Gvk, operation: Operation) -> bool {
        let covers = |list: &[String], value: &str| list.iter().any(|it| it == "*" || it == value);
        covers(&self.operations, operation.as_str())
            && covers(&self.api_groups, &gvk.group)
            && covers(&self.api_versions, &gvk.version)
            && covers(&self.kinds, &gvk.kind)
    }
}
