//! Rules for the two interpreter kinds. Whether a script compiles is for the interpreter to say.

use std::collections::BTreeSet;

use crate::config::{
    Operation, ResourceInterpreterCustomization, ResourceInterpreterWebhook, ResourceInterpreterWebhookConfiguration,
    RuleWithOperations, ServiceReference, WebhookClientConfig,
};
use crate::names::{is_dns_label, is_dns_subdomain};
use crate::validate::{Fault, Field};

const CONTEXT_VERSION: &str = "v1alpha1";

/// The operations that another customization already defines for the same kind. Dependency scripts add up.
pub fn customization_among(
    new: &ResourceInterpreterCustomization,
    all: &[ResourceInterpreterCustomization],
) -> Vec<Fault> {
    Field::faults("spec.customizations", |field| {
        for other in all.iter().filter(|other| other.name() != new.name() && other.spec.target == new.spec.target) {
            for operation in Operation::ALL.into_iter().filter(|it| *it != Operation::InterpretDependency) {
                field.at(operation.field()).require(
                    [new, other].iter().any(|it| it.spec.customizations.script(operation).is_none()),
                    format_args!(
                        "customization {:?} already defines {operation} for this kind; edit that one instead",
                        other.name()
                    ),
                );
            }
        }
    })
}

pub fn webhook_configuration(configuration: &ResourceInterpreterWebhookConfiguration) -> Vec<Fault> {
    Field::faults("", |field| {
        let mut names = BTreeSet::new();
        for (field, hook) in field.each("webhooks", &configuration.webhooks) {
            field.at("name").require_unique(&mut names, &hook.name);
            webhook(&field, hook);
        }
    })
}

fn webhook(field: &Field, hook: &ResourceInterpreterWebhook) {
    let domain = hook.name.strip_suffix('.').unwrap_or(&hook.name);
    field.at("name").require(
        is_dns_subdomain(domain) && domain.contains('.') && domain.split('.').all(is_dns_label),
        format_args!("{:?} is not a domain of two or more parts; use one like workloads.example.com", hook.name),
    );
    field
        .at("timeoutSeconds")
        .require(hook.timeout_seconds.is_none_or(|it| (1..=30).contains(&it)), "is out of range; use 1 to 30");
    client_config(&field.at("clientConfig"), &hook.client_config);
    field.each("rules", &hook.rules).for_each(|(field, it)| rule(&field, it));

    let versions = &hook.interpreter_context_versions;
    field.at("interpreterContextVersions").require(
        versions.iter().any(|version| version == CONTEXT_VERSION),
        format_args!("lists no version that the hub speaks; add {CONTEXT_VERSION}"),
    );
    let mut seen = BTreeSet::new();
    for (field, version) in field.each("interpreterContextVersions", versions) {
        field.require_unique(&mut seen, version);
        field.require(
            is_dns_label(version) && version.starts_with(|c: char| c.is_ascii_lowercase()),
            format_args!("{version:?} cannot name a version; write it like {CONTEXT_VERSION}"),
        );
    }
}

fn client_config(field: &Field, config: &WebhookClientConfig) {
    match (&config.url, &config.service) {
        (Some(url), None) => {
            let field = field.at("url");
            field
                .require(field.plain_url(url).is_none_or(|url| url.scheme() == "https"), "is not encrypted; use https");
        }
        (None, Some(reference)) => service(&field.at("service"), reference),
        _ => field.report("needs exactly one of url and service; keep one"),
    }
}

fn service(field: &Field, service: &ServiceReference) {
    field.at("namespace").require_text(&service.namespace);
    field.at("name").require_text(&service.name);
    field
        .at("port")
        .require(service.port.is_none_or(|it| (1..=65535).contains(&it)), "is out of range; use 1 to 65535");
    if let Some(path) = service.path.as_deref().filter(|path| !path.is_empty()) {
        field.at("path").require(
            path.strip_prefix('/').is_some_and(|rest| rest.split_terminator('/').all(is_dns_subdomain)),
            "is not a plain path; start it with a slash, and use lower-case letters, digits, '-' and '.'",
        );
    }
}

fn rule(field: &Field, rule: &RuleWithOperations) {
    let lists = [
        ("operations", &rule.operations),
        ("apiGroups", &rule.api_groups),
        ("apiVersions", &rule.api_versions),
        ("kinds", &rule.kinds),
    ];
    for (name, list) in lists {
        field.at(name).require(!list.is_empty(), "is empty, so the rule matches nothing; list a value, or `*` for all");
        field
            .at(name)
            .require(list.len() == 1 || !list.iter().any(|it| it == "*"), "`*` already means all; list it alone");
    }
    for (field, value) in field.each("apiVersions", &rule.api_versions).chain(field.each("kinds", &rule.kinds)) {
        field.require_text(value);
    }
    for (field, name) in field.each("operations", &rule.operations).filter(|(_, name)| *name != "*") {
        match name.parse::<Operation>() {
            Ok(operation) => field
                .require(operation.as_str() == name, format_args!("{name:?} is in the wrong case; write {operation}")),
            Err(unknown) => field.report(unknown),
        }
    }
}
