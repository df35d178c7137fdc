//! Write permissions, enforced by the tenant's API server alone, which may have no route to navarch.
//!
//! An admission policy refuses each blocked write with a clear message. Behind it stands a webhook with Kamaji's names
//! that can never be called, and so refuses the same writes where there are no policies, or none yet in force.

use k8s_openapi::api::admissionregistration::v1::{
    MatchCondition, MatchResources, RuleWithOperations, ValidatingAdmissionPolicy, ValidatingAdmissionPolicySpec,
    ValidatingWebhook, ValidatingWebhookConfiguration, WebhookClientConfig,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use navarch_controlplane::objects::{admission, strings};
use navarch_runtime::Resource;

use super::part::{Item, Part};
use super::{Cluster, SYSTEM};
use crate::access::USER;
use crate::api::WritePermissions;

const GROUP: &str = "admissionregistration.k8s.io";
const POLICIES: Resource = Resource::cluster(GROUP, "v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies");
pub const POLICY_BINDINGS: Resource =
    Resource::cluster(GROUP, "v1", "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings");

const NAME: &str = "kamaji-write-permissions";
const NODE_LEASES: &str = "kube-node-lease";
const MESSAGE: &str = "this cluster's TenantControlPlane blocks such writes in spec.writePermissions";

/// The first Kubernetes 1.x with ValidatingAdmissionPolicies.
const HAS_POLICIES: u32 = 30;

pub fn part(cluster: &Cluster<'_>) -> Part {
    let WritePermissions { block_creation, block_update, block_deletion } = cluster.tenant.spec.write_permissions;
    let verbs = [(block_creation, "CREATE"), (block_update, "UPDATE"), (block_deletion, "DELETE")];
    let blocked: Vec<_> = verbs.into_iter().filter_map(|(is_blocked, verb)| is_blocked.then_some(verb)).collect();
    let mut items = vec![Item::new(Resource::VALIDATING_WEBHOOKS, NAME, webhooks(cluster.site.port, &blocked))];
    if cluster.minor >= HAS_POLICIES {
        items.push(Item::new(POLICY_BINDINGS, NAME, admission::denying_binding(NAME)));
        items.push(Item::new(POLICIES, NAME, policy(&blocked)));
    }
    Part { is_on: !blocked.is_empty(), root: None, items }
}

fn webhooks(port: u16, blocked: &[&str]) -> ValidatingWebhookConfiguration {
    let webhook = |name: &str, rule, namespaces| {
        let name = format!("{name}.write-permissions.kamaji.clastix.io");
        // The API server itself, whose certificate no public authority signed.
        let url = format!("https://127.0.0.1:{port}/write-permission");
        let client = WebhookClientConfig { url: Some(url), ..Default::default() };
        ValidatingWebhook {
            timeout_seconds: Some(1),
            namespace_selector: Some(namespaces),
            ..admission::webhook(&name, client, vec![rule], exemptions())
        }
    };
    // An object without a namespace passes every namespace selector.
    let leases = RuleWithOperations { scope: Some("Namespaced".into()), ..any_resource(&["CREATE", "DELETE"]) };
    let webhooks = vec![
        webhook("leases", leases, namespaces("In", &[NODE_LEASES])),
        webhook("catchall", any_resource(blocked), guarded_namespaces()),
    ];
    ValidatingWebhookConfiguration { webhooks: Some(webhooks), ..Default::default() }
}

fn policy(blocked: &[&str]) -> ValidatingAdmissionPolicy {
    let spec = ValidatingAdmissionPolicySpec {
        failure_policy: Some("Fail".into()),
        match_constraints: Some(MatchResources {
            resource_rules: Some(vec![admission::policy_rule(any_resource(blocked))]),
            namespace_selector: Some(guarded_namespaces()),
            ..Default::default()
        }),
        match_conditions: Some(exemptions()),
        validations: Some(vec![admission::validation("false", MESSAGE)]),
        ..Default::default()
    };
    ValidatingAdmissionPolicy { spec: Some(spec), ..Default::default() }
}

fn any_resource(verbs: &[&str]) -> RuleWithOperations {
    admission::rule(verbs, "*", "*", &["*"])
}

fn guarded_namespaces() -> LabelSelector {
    namespaces("NotIn", &[SYSTEM, NODE_LEASES])
}

fn namespaces(operator: &str, names: &[&str]) -> LabelSelector {
    let requirement = LabelSelectorRequirement {
        key: "kubernetes.io/metadata.name".into(),
        operator: operator.into(),
        values: Some(strings(names)),
    };
    LabelSelector { match_expressions: Some(vec![requirement]), match_labels: None }
}

/// Reviews of tokens and access are created like objects, but store nothing, and kubelets depend on them.
fn exemptions() -> Vec<MatchCondition> {
    let is_no_review = "!(request.resource.group in ['authentication.k8s.io', 'authorization.k8s.io'])";
    vec![
        admission::condition("not-navarch", &format!("request.userInfo.username != '{USER}'")),
        admission::condition("not-a-review", is_no_review),
    ]
}
