//! Which requests the hub sends to navarch for admission.

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, RuleWithOperations, ValidatingWebhook, ValidatingWebhookConfiguration,
};
use navarch_api::autoscaling::{CRON_FEDERATED_HPA, FEDERATED_HPA};
use navarch_api::keys::{annotation, label, namespace, webhook};
use navarch_api::kinds::{self, Kind};
use navarch_api::refusals::{self, Refusal};
use navarch_api::rollout;
use navarch_api::shared_work::Sharing;
use navarch_controlplane::objects::{admission, selector, string_map};
use navarch_membership::objects::Object;
use navarch_runtime::{Key, Resource};
use serde_json::json;

use crate::hub::{API_SERVICE, HubOptions};

const MUTATED_AND_VALIDATED: [Kind; 8] = [
    kinds::PROPAGATION_POLICY,
    kinds::CLUSTER_PROPAGATION_POLICY,
    kinds::OVERRIDE_POLICY,
    kinds::CLUSTER_OVERRIDE_POLICY,
    kinds::RESOURCE_BINDING,
    kinds::CLUSTER_RESOURCE_BINDING,
    kinds::CLUSTER,
    kinds::MULTI_CLUSTER_SERVICE,
];

/// Lets an administrator remove a finalizer while navarch is down.
const NOT_JUST_FINALIZING: &str = "oldObject == null || !has(oldObject.metadata.deletionTimestamp) \
                                   || !has(object.spec) || object.spec != oldObject.spec \
                                   || object.metadata.?annotations.orValue({}) != oldObject.metadata.?annotations.orValue({})";

/// They delete an object only after its owner or its namespace.
const COLLECTORS: [&str; 3] = [
    "system:kube-controller-manager",
    "system:serviceaccount:kube-system:generic-garbage-collector",
    "system:serviceaccount:kube-system:namespace-controller",
];

/// `karmadactl register` overlooks a denial, and would wait five minutes for its certificate. It names its requests itself.
const IS_FROM_KARMADACTL: &str =
    "!has(object.metadata.generateName) && object.metadata.name.startsWith('agent-rbac-generator-')";

pub fn configurations(options: &HubOptions, further_validating: Vec<ValidatingWebhook>) -> Vec<Object> {
    let only_validated = [
        kinds::INTERPRETER_CUSTOMIZATION,
        kinds::INTERPRETER_WEBHOOK_CONFIGURATION,
        rollout::POLICY,
        rollout::CLUSTER_POLICY,
        FEDERATED_HPA,
        CRON_FEDERATED_HPA,
        kinds::QUOTA,
        kinds::TAINT_POLICY,
        kinds::REMEDY,
        kinds::SHARED_WORK,
        navarch_api::search::REGISTRY,
    ];
    let further_mutated = [kinds::WORK, rollout::POLICY, rollout::CLUSTER_POLICY, FEDERATED_HPA];
    let mutating = [
        on_writes("defaults.navarch.io", options, webhook::MUTATE, &further_mutated),
        on_members_only(options),
        on_add_ons_api_service(options),
        on_rollout_requests(options),
        marking_join_secrets(options),
    ];
    let mutating = mutating.map(admission::mutating).into();
    let mut validating = vec![
        on_writes("validation.navarch.io", options, webhook::VALIDATE, &only_validated),
        on_authors(options),
        on_exports_and_imports(options),
        on_protected_deletion(options),
        on_own_deletion(options),
        on_shared_work_deletion(options),
        on_bad_sharing(options),
        on_join_secrets(options),
        refusing(
            options,
            &refusals::KARMADACTL_REGISTER,
            rule(&["CREATE"], "certificates.k8s.io", "v1", &["certificatesigningrequests"]),
            IS_FROM_KARMADACTL,
        ),
    ];
    validating.extend(further_validating);
    let mutating = MutatingWebhookConfiguration { webhooks: Some(mutating), ..Default::default() };
    let validating = ValidatingWebhookConfiguration { webhooks: Some(validating), ..Default::default() };
    vec![
        Object::new(Resource::MUTATING_WEBHOOKS, &Key::cluster("mutating-config"), json!(mutating)),
        Object::new(Resource::VALIDATING_WEBHOOKS, &Key::cluster("validating-config"), json!(validating)),
    ]
}

fn on_writes(name: &str, options: &HubOptions, path: &str, further_kinds: &[Kind]) -> ValidatingWebhook {
    let rules = MUTATED_AND_VALIDATED.iter().chain(further_kinds);
    let rules = rules.map(|kind| rule(&["CREATE", "UPDATE"], kind.group, kind.version, &[kind.plural])).collect();
    hook(name, options, path, rules, &[NOT_JUST_FINALIZING])
}

/// The API server itself lets through whoever may do everything in the namespace, so they never wait for navarch.
fn on_authors(options: &HubOptions) -> ValidatingWebhook {
    let kinds = [
        kinds::PROPAGATION_POLICY,
        kinds::CLUSTER_PROPAGATION_POLICY,
        kinds::OVERRIDE_POLICY,
        kinds::CLUSTER_OVERRIDE_POLICY,
        kinds::RESOURCE_BINDING,
        kinds::CLUSTER_RESOURCE_BINDING,
        rollout::POLICY,
        rollout::CLUSTER_POLICY,
        rollout::STAGED_ROLLOUT,
        kinds::MULTI_CLUSTER_SERVICE,
    ];
    let rules = kinds.map(|kind| rule(&["CREATE", "UPDATE", "DELETE"], kind.group, kind.version, &[kind.plural]));
    let here = "namespace(has(request.namespace) ? request.namespace : '')";
    let staged = rollout::STAGED_ROLLOUT.plural;
    let not_collector = format!("!(request.userInfo.username in {})", json!(COLLECTORS));
    let (rollout, governing) =
        ("(oldObject == null ? object : oldObject)", json!(navarch_planner::affected::GOVERNING_KINDS));
    // Whoever may patch a rollout may pause and abort it, unless that would hold back a change of their own limits.
    let not_approver = format!(
        "request.resource.resource != '{staged}' \
         || ({rollout}.spec.resource.kind in {governing} || {rollout}.?status.?revisions.orValue([]).exists(revision, \
         revision.?parts.orValue([]).exists(part, part.resource.kind in {governing}))) && !authorizer.group('{}').resource('{staged}').{here}\
         .name(has(request.name) ? request.name : '').check('{}').allowed()",
        rollout::GROUP,
        rollout::APPROVE_VERB,
    );
    let not_administrator = format!("!authorizer.group('*').resource('*').{here}.check('*').allowed()");
    let conditions = [&*not_collector, &not_administrator, &not_approver];
    hook("rights.navarch.io", options, webhook::AUTHORIZE, rules.into(), &conditions)
}

/// It only warns, and these are templates, which can be written while navarch is down.
fn on_exports_and_imports(options: &HubOptions) -> ValidatingWebhook {
    let rules = [kinds::SERVICE_EXPORT, kinds::SERVICE_IMPORT]
        .map(|it| rule(&["CREATE", "UPDATE"], it.group, it.version, &[it.plural]));
    ValidatingWebhook {
        failure_policy: Some("Ignore".into()),
        ..hook("services.navarch.io", options, webhook::VALIDATE, rules.into(), &[])
    }
}

/// Signs each request. A rollout can be paused while navarch is down, and the guards then keep the log honest.
fn on_rollout_requests(options: &HubOptions) -> ValidatingWebhook {
    let Kind { group, version, plural, .. } = rollout::STAGED_ROLLOUT;
    let (rules, changes_spec) = (vec![rule(&["UPDATE"], group, version, &[plural])], "object.spec != oldObject.spec");
    ValidatingWebhook {
        failure_policy: Some("Ignore".into()),
        ..hook("rollout-requests.navarch.io", options, webhook::MUTATE, rules, &[changes_spec])
    }
}

/// navarch's own writes pass through this one too.
fn on_members_only(options: &HubOptions) -> ValidatingWebhook {
    let rules =
        [Resource::CRDS, Resource::API_SERVICES].map(|it| rule(&["CREATE", "UPDATE"], &it.group, "v1", &[&it.plural]));
    ValidatingWebhook {
        object_selector: Some(selector(string_map(&[(navarch_api::members_only::LABEL, "true")]))),
        match_conditions: None,
        ..hook("members-only.navarch.io", options, webhook::SILENCE, rules.into(), &[])
    }
}

/// An add-on's APIService that is written over the hub's own becomes a template.
fn on_add_ons_api_service(options: &HubOptions) -> ValidatingWebhook {
    let Resource { group, plural, .. } = Resource::API_SERVICES;
    let leads_elsewhere = format!(
        "request.name in {} && object.spec.?service.?namespace.orValue('{system}') != '{system}'",
        json!(super::apis::metrics_names()),
        system = namespace::SYSTEM,
    );
    let rules = vec![rule(&["UPDATE"], &group, "v1", &[&plural])];
    ValidatingWebhook {
        object_selector: Some(selector(string_map(&[(label::SYSTEM, "true")]))),
        ..hook("add-ons.navarch.io", options, webhook::SILENCE, rules, &[&leads_elsewhere])
    }
}

fn on_protected_deletion(options: &HubOptions) -> ValidatingWebhook {
    let mut hook = hook(
        "deletion-protection.navarch.io",
        options,
        webhook::PROTECT,
        vec![rule(&["DELETE"], "*", "*", &["*"])],
        &[],
    );
    hook.object_selector = Some(selector(string_map(&[(label::DELETION_PROTECTED, label::DELETION_PROTECTED_ALWAYS)])));
    hook
}

/// Only what may be the hub's own is asked about, so that all else can be deleted while navarch is down.
fn on_own_deletion(options: &HubOptions) -> ValidatingWebhook {
    let rules = [Resource::NAMESPACES, Resource::CRDS, Resource::API_SERVICES]
        .map(|resource| rule(&["DELETE"], &resource.group, "*", &[&resource.plural]));
    let has_label = |key: &str| format!("oldObject.metadata.?labels[?'{key}'].orValue('') == 'true'");
    let apis = Vec::from_iter(navarch_api::crds().iter().map(|crd| Key::of(crd).name).chain([API_SERVICE.to_owned()]));
    // `join` labels a namespace that it makes for credentials.
    let is_own = format!(
        "request.resource.resource == 'namespaces' \
         ? (oldObject.metadata.name in {} || oldObject.metadata.name.startsWith('{}') || {}) \
         : oldObject.metadata.name in {}",
        json!([namespace::SYSTEM, namespace::CLUSTER, namespace::REVISIONS]),
        namespace::EXECUTION_PREFIX,
        has_label(label::SYSTEM),
        json!(apis),
    );
    let is_protected = format!("!has(oldObject.metadata.deletionTimestamp) && !({})", has_label(label::UNPROTECTED));
    let conditions = [is_own.as_str(), &is_protected];
    hook("hub-protection.navarch.io", options, webhook::PROTECT, rules.into(), &conditions)
}

fn on_shared_work_deletion(options: &HubOptions) -> ValidatingWebhook {
    let Kind { group, version, plural, .. } = kinds::SHARED_WORK;
    let is_protected = format!("oldObject.metadata.?labels[?'{}'].orValue('') != 'true'", label::UNPROTECTED);
    refusing(options, &refusals::SHARED_WORK_DELETION, rule(&["DELETE"], group, version, &[plural]), &is_protected)
}

/// A slip would otherwise count as `never`, and have every SharedWork expanded.
fn on_bad_sharing(options: &HubOptions) -> ValidatingWebhook {
    let setting = format!("object.metadata.?annotations[?'{}'].orValue('never')", annotation::SHARE_WORKS);
    let is_bad = format!(
        "!{setting}.matches('{}') || 'navarch.io/shared-works' in object.metadata.?annotations.orValue({{}})",
        Sharing::PATTERN
    );
    ValidatingWebhook {
        object_selector: Some(selector(string_map(&[("kubernetes.io/metadata.name", namespace::SYSTEM)]))),
        ..refusing(options, &refusals::BAD_SHARING, rule(&["UPDATE"], "", "v1", &["namespaces"]), &is_bad)
    }
}

/// The selector matches if the Secret has the label before or after the write.
fn on_join_secrets(options: &HubOptions) -> ValidatingWebhook {
    let changes =
        |field: &str, empty: &str| format!("object.{field}.orValue({empty}) != oldObject.{field}.orValue({empty})");
    let steers = ["?data", "metadata.?labels", "metadata.?annotations"].map(|field| changes(field, "{}")).join(" || ");
    // An owner that does not exist would have the Secret collected.
    let owners = changes("metadata.?ownerReferences", "[]");
    let not_collector = format!("!(request.userInfo.username in {})", json!(COLLECTORS));
    let is_forbidden = format!(
        "(request.operation == 'CREATE' \
         || (request.operation == 'DELETE' ? {not_collector} : ({steers} || ({owners} && {not_collector})))) \
         && !authorizer.group('{}').resource('clusters').check('join').allowed()",
        kinds::CLUSTER_GROUP
    );
    let secrets = rule(&["CREATE", "UPDATE", "DELETE"], "", "v1", &["secrets"]);
    ValidatingWebhook {
        object_selector: Some(selector(string_map(&[(label::JOIN, "true")]))),
        ..refusing(options, &refusals::JOIN_SECRET, secrets, &is_forbidden)
    }
}

/// A Secret that has its mark can be rotated while navarch is down.
fn marking_join_secrets(options: &HubOptions) -> ValidatingWebhook {
    let is_labelled = |object: &str| format!("{object}.metadata.?labels[?'{}'].orValue('') == 'true'", label::JOIN);
    let is_new = format!(
        "oldObject == null || !({}) || object.metadata.?annotations[?'{}'].orValue('') == ''",
        is_labelled("oldObject"),
        annotation::JOIN_ADMITTED
    );
    let secrets = vec![rule(&["CREATE", "UPDATE"], "", "v1", &["secrets"])];
    ValidatingWebhook {
        object_selector: Some(selector(string_map(&[(label::JOIN, "true")]))),
        ..hook("join-secrets.navarch.io", options, webhook::ADMIT_JOIN, secrets, &[&is_labelled("object"), &is_new])
    }
}

/// A webhook that refuses each request under `rule` for which the CEL `condition` holds.
pub fn refusing(
    options: &HubOptions,
    refusal: &Refusal,
    rule: RuleWithOperations,
    condition: &str,
) -> ValidatingWebhook {
    let name = format!("{}.navarch.io", refusal.path.trim_start_matches('/'));
    hook(&name, options, refusal.path, vec![rule], &[condition])
}

fn hook(
    name: &str,
    options: &HubOptions,
    path: &str,
    rules: Vec<RuleWithOperations>,
    conditions: &[&str],
) -> ValidatingWebhook {
    let not_navarch = format!("request.userInfo.username != '{}'", options.user);
    // As one expression, since the API server evaluates every condition even if an earlier one is false.
    let all = Vec::from_iter([not_navarch.as_str()].iter().chain(conditions).map(|it| format!("({it})")));
    let conditions = vec![admission::condition("applies", &all.join(" && "))];
    ValidatingWebhook {
        // A binding that is written at its old version arrives converted.
        match_policy: Some("Equivalent".into()),
        timeout_seconds: Some(10),
        ..admission::webhook(name, options.client_config(path), rules, conditions)
    }
}

/// A rule for objects inside and outside namespaces.
pub fn rule(operations: &[&str], group: &str, version: &str, resources: &[&str]) -> RuleWithOperations {
    RuleWithOperations { scope: Some("*".into()), ..admission::rule(operations, group, version, resources) }
}
