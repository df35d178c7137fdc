//! The CustomResourceDefinitions, generated from the Rust types.
//!
//! Whatever a schema here admits, the type that it came from can read.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::binding::{Binding, legacy};
use crate::cluster::Cluster;
use crate::config::{ResourceInterpreterCustomization, ResourceInterpreterWebhookConfiguration};
use crate::keys::condition;
use crate::kinds::{self, Kind};
use crate::overrides::Override;
use crate::policy::Policy;
use crate::quota::Quota;
use crate::reaction::{Remedy, TaintPolicy};
use crate::rebalancer::Rebalancer;
use crate::shared_work::SharedWork;
use crate::work::Work;

/// Every CRD of a hub. Those with [`needs_conversion`] still lack the address of their conversion webhook.
pub fn crds() -> Vec<Value> {
    let policy = Version::of::<Policy>(&[
        column("Conflict-Resolution", "string", ".spec.conflictResolution"),
        column("Priority", "string", ".spec.priority"),
        first_kind(),
        first_name(),
        wide("Scheduling", ".spec.placement.replicaScheduling.replicaSchedulingType"),
        wide("Cluster-Names", ".spec.placement.clusterAffinity.clusterNames"),
        wide("Cluster-Labels", ".spec.placement.clusterAffinity.labelSelector.matchLabels"),
    ]);
    let overrides = Version::of::<Override>(&[first_kind(), first_name()]);
    let binding_columns = [
        condition_column("Scheduled", condition::SCHEDULED),
        condition_column("FullyApplied", condition::FULLY_APPLIED),
        wide("Clusters", ".spec.clusters"),
        message_column(condition::FULLY_APPLIED),
    ];
    let binding = Version::of::<Binding>(&binding_columns);
    let work = Version::of::<Work>(&[
        column("Workload-Kind", "string", ".spec.workload.manifests[*].kind"),
        condition_column("Applied", condition::APPLIED),
        wide("Health", ".status.manifestStatuses[0].health"),
        message_column(condition::APPLIED),
    ]);
    let customization = Version::of::<ResourceInterpreterCustomization>(&[
        column("Target-API-Version", "string", ".spec.target.apiVersion"),
        column("Target-Kind", "string", ".spec.target.kind"),
    ]);
    let webhooks = Version::of::<ResourceInterpreterWebhookConfiguration>(&[
        column("First-Webhook", "string", ".webhooks[0].name"),
        column("First-Kinds", "string", ".webhooks[0].rules[0].kinds"),
    ]);
    let old_binding = Version::of::<legacy::Binding>(&binding_columns).named(legacy::VERSION, Role::Served);

    let single = |kind: &Kind, short_names, version: &Version| {
        definition(kind, short_names, &[version.named(kind.version, Role::Both)])
    };
    let converted = |kind: &Kind, short_names| {
        definition(kind, short_names, &[old_binding.clone(), binding.named(kind.version, Role::Both)])
    };
    let karmadas = [
        cluster(),
        crate::search::definition(),
        single(&kinds::PROPAGATION_POLICY, &["pp"], &policy),
        single(&kinds::CLUSTER_PROPAGATION_POLICY, &["cpp"], &policy),
        single(&kinds::OVERRIDE_POLICY, &["op"], &overrides),
        single(&kinds::CLUSTER_OVERRIDE_POLICY, &["cop"], &overrides),
        of::<Quota>(
            &kinds::QUOTA,
            &[],
            &[column("Overall", "string", ".status.overall"), column("Overall_Used", "string", ".status.overallUsed")],
        ),
        of::<TaintPolicy>(&kinds::TAINT_POLICY, &[], &[column("Taints", "string", ".spec.taints[*].key")]),
        of::<Remedy>(&kinds::REMEDY, &[], &[column("Actions", "string", ".spec.actions")]),
        of::<Rebalancer>(
            &kinds::REBALANCER,
            &[],
            &[
                column("First-Workload", "string", ".spec.workloads[0].name"),
                column("Finished", "date", ".status.finishTime"),
            ],
        ),
        converted(&kinds::RESOURCE_BINDING, &["rb"]),
        converted(&kinds::CLUSTER_RESOURCE_BINDING, &["crb"]),
        single(&kinds::WORK, &["wk"], &work),
        single(&kinds::INTERPRETER_CUSTOMIZATION, &["ric"], &customization),
        single(&kinds::INTERPRETER_WEBHOOK_CONFIGURATION, &[], &webhooks),
    ];
    let shared_work = of::<SharedWork>(
        &kinds::SHARED_WORK,
        &[],
        &[
            column("Workload-Kind", "string", ".spec.work.spec.workload.manifests[*].kind"),
            column("Workload-Namespace", "string", ".spec.work.spec.workload.manifests[*].metadata.namespace"),
            column("Workload-Name", "string", ".spec.work.spec.workload.manifests[*].metadata.name"),
        ],
    );
    let karmadas = karmadas.into_iter().chain(crate::autoscaling::definitions()).chain(crate::service::definitions());
    karmadas.chain([shared_work]).chain(crate::rollout::definitions()).collect()
}

/// The CRD of a kind with one version. Its category is Karmada's, and an Age column is added.
pub fn of<T: JsonSchema>(kind: &Kind, short_names: &[&str], columns: &[Value]) -> Value {
    definition(kind, short_names, &[Version::of::<T>(columns).named(kind.version, Role::Both)])
}

/// Whether the CRD's versions differ in shape, so that it needs [`legacy::convert`] as a webhook.
pub fn needs_conversion(crd: &Value) -> bool {
    [kinds::RESOURCE_BINDING, kinds::CLUSTER_RESOURCE_BINDING]
        .iter()
        .any(|kind| crd["spec"]["names"]["kind"] == kind.kind)
}

/// The CRD behind an aggregated API. It stores the public version, as Karmada's own server does, and leaves it unserved.
pub(crate) fn behind_gateway<T: JsonSchema>(public: &Kind, columns: &[Value]) -> Value {
    let (version, direct) = (Version::of::<T>(columns), public.direct());
    definition(
        &direct,
        &[],
        &[version.named(public.version, Role::Stored), version.named(direct.version, Role::Served)],
    )
}

fn cluster() -> Value {
    behind_gateway::<Cluster>(
        &kinds::PUBLIC_CLUSTER,
        &[
            column("Version", "string", ".status.kubernetesVersion"),
            column("Mode", "string", ".spec.syncMode"),
            condition_column("Ready", condition::READY),
            wide("Zones", ".spec.zones"),
            wide("Region", ".spec.region"),
            wide("Provider", ".spec.provider"),
            wide("API-Endpoint", ".spec.apiEndpoint"),
            wide("Proxy-URL", ".spec.proxyURL"),
        ],
    )
}

fn definition(kind: &Kind, short_names: &[&str], versions: &[Value]) -> Value {
    let mut names = json!({
        "kind": kind.kind,
        "listKind": format!("{}List", kind.kind),
        "plural": kind.plural,
        "singular": kind.kind.to_lowercase(),
    });
    if !short_names.is_empty() {
        names["shortNames"] = json!(short_names);
    }
    if ![kinds::CLUSTER, crate::search::REGISTRY, kinds::TAINT_POLICY, kinds::REBALANCER].contains(kind) {
        names["categories"] = json!(["karmada-io"]);
    }
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.crd_name()},
        "spec": {
            "group": kind.group,
            "names": names,
            "scope": if kind.namespaced { "Namespaced" } else { "Cluster" },
            "versions": versions,
        },
    })
}

struct Version {
    schema: Value,
    columns: Vec<Value>,
}

#[derive(PartialEq)]
enum Role {
    Stored,
    Served,
    Both,
}

impl Version {
    /// Age follows the narrow columns.
    fn of<T: JsonSchema>(columns: &[Value]) -> Self {
        let mut columns = columns.to_vec();
        let narrow = columns.iter().take_while(|column| column["priority"].is_null()).count();
        columns.insert(narrow, column("Age", "date", ".metadata.creationTimestamp"));
        Self { schema: schema::<T>(), columns }
    }

    fn named(&self, name: &str, role: Role) -> Value {
        let mut version = json!({
            "name": name,
            "served": role != Role::Stored,
            "storage": role != Role::Served,
            "schema": {"openAPIV3Schema": self.schema},
            "additionalPrinterColumns": self.columns,
        });
        if self.schema["properties"]["status"].is_object() {
            version["subresources"] = json!({"status": {}});
        }
        version
    }
}

pub fn column(name: &str, type_: &str, path: &str) -> Value {
    json!({"name": name, "type": type_, "jsonPath": path})
}

/// A column that only `-o wide` shows. These come last.
pub fn wide(name: &str, path: &str) -> Value {
    json!({"name": name, "type": "string", "jsonPath": path, "priority": 1})
}

/// A column shows one value, so of a policy's selectors only the first.
pub(crate) fn first_kind() -> Value {
    column("First-Kind", "string", ".spec.resourceSelectors[0].kind")
}

pub(crate) fn first_name() -> Value {
    wide("First-Name", ".spec.resourceSelectors[0].name")
}

pub fn message_column(condition: &str) -> Value {
    wide("Message", &format!(".status.conditions[?(@.type==\"{condition}\")].message"))
}

pub fn condition_column(name: &str, condition: &str) -> Value {
    column(name, "string", &format!(".status.conditions[?(@.type==\"{condition}\")].status"))
}

/// The structural schema of a stored object.
pub fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    make_structural(&mut schema);
    let properties = &mut schema["properties"];
    properties["apiVersion"] = json!({"type": "string", "description": "The group and version of this object."});
    properties["kind"] = json!({"type": "string", "description": "The kind of this object."});
    properties["metadata"] = json!({"type": "object"});
    schema
}

/// Rewrites JSON Schema into the subset that Kubernetes accepts.
fn make_structural(schema: &mut Value) {
    if schema.is_boolean() {
        *schema = json!({});
    }
    let Some(schema) = schema.as_object_mut() else { return };
    schema.remove("title");
    forbid_null(schema);
    bound_integer(schema);
    let typed = match schema.get("type").and_then(Value::as_str) {
        Some("object") => schema.contains_key("properties") || schema.contains_key("additionalProperties"),
        Some(_) => true,
        None => schema.contains_key("x-kubernetes-int-or-string"),
    };
    if !typed {
        schema.insert("x-kubernetes-preserve-unknown-fields".into(), true.into());
    }
    for (keyword, child) in schema {
        match (keyword.as_str(), child) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(make_structural),
            ("items" | "additionalProperties", child) => make_structural(child),
            _ => {}
        }
    }
}

/// The API server then drops a null field, so that no reader meets one.
fn forbid_null(schema: &mut Map<String, Value>) {
    // An optional quantity has no one type, so it comes as a choice between itself and null.
    if let Some([Value::Object(present), null]) = schema.get("anyOf").and_then(Value::as_array).map(Vec::as_slice)
        && null["type"] == "null"
    {
        let present = present.clone();
        schema.remove("anyOf");
        schema.extend(present);
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(type_) = schema.get("type").and_then(|types| types.get(0)).cloned() {
        schema.insert("type".into(), type_);
    }
}

/// Not every version of Kubernetes takes an integer's format for a limit.
fn bound_integer(schema: &mut Map<String, Value>) {
    let (format, minimum, maximum): (_, i64, i64) = match schema.get("format").and_then(Value::as_str) {
        Some("int32") => ("int32", i32::MIN.into(), i32::MAX.into()),
        Some("uint32") => ("int64", 0, u32::MAX.into()),
        _ => return,
    };
    schema.insert("format".into(), format.into());
    schema.entry("minimum").or_insert(minimum.into());
    schema.entry("maximum").or_insert(maximum.into());
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Calls `visit` with the path and schema of every field of every version.
    fn each_field(mut visit: impl FnMut(&str, &Value)) {
        fn walk(path: &str, schema: &Value, visit: &mut dyn FnMut(&str, &Value)) {
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                visit(&format!("{path}.{name}"), field);
                walk(&format!("{path}.{name}"), field.get("items").unwrap_or(field), visit);
            }
        }
        for crd in crds() {
            for version in crd["spec"]["versions"].as_array().unwrap() {
                walk(crd["spec"]["names"]["kind"].as_str().unwrap(), &version["schema"]["openAPIV3Schema"], &mut visit);
            }
        }
    }

    #[test]
    fn every_field_is_described_and_structural() {
        each_field(|path, field| {
            assert!(field["description"].is_string() || path.ends_with(".metadata"), "{path} has no description");
            let open =
                field["x-kubernetes-preserve-unknown-fields"] == true || field["x-kubernetes-int-or-string"] == true;
            assert!(field["type"].is_string() || open, "{path} has no type: {field}");
            assert!(field.get("$ref").or(field.get("oneOf")).or(field.get("allOf")).is_none(), "{path}: {field}");
        });
    }

    #[test]
    fn a_policy_has_exactly_these_schema_defaults() {
        let mut defaults = Vec::new();
        each_field(|path, field| {
            if let Some((path, default)) = path.strip_prefix("PropagationPolicy.spec.").zip(field.get("default")) {
                defaults.push(format!("{path}={default}"));
            }
        });
        insta::assert_snapshot!(defaults.join("\n"), @r#"
        conflictResolution="Abort"
        failover.application.decisionConditions.tolerationSeconds=300
        failover.application.purgeMode="Gracefully"
        failover.cluster.purgeMode="Gracefully"
        placement.replicaScheduling.replicaSchedulingType="Divided"
        preemption="Never"
        priority=0
        schedulerName="default-scheduler"
        "#);
    }

    #[test]
    fn clusters_are_stored_in_a_version_that_the_crd_does_not_serve() {
        let crd = cluster();
        let roles = crd["spec"]["versions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| json!([it["name"], it["served"], it["storage"]]));
        assert_eq!(roles.collect::<Value>(), json!([["v1alpha1", false, true], ["direct", true, false]]));
        let spec = &crd["spec"]["versions"][1]["schema"]["openAPIV3Schema"]["properties"]["spec"];
        assert_eq!(spec["required"], json!(["syncMode"]));
    }
}
