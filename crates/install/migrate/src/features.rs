//! What a hub's objects ask for that navarch would not do, or would do unasked by a feature gate.

use navarch_api::autoscaling::cron::CronFederatedHpa;
use navarch_api::autoscaling::{self, FederatedHpa};
use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::config::{ResourceInterpreterCustomization, ResourceInterpreterWebhookConfiguration};
use navarch_api::keys::DEFAULT_SCHEDULER;
use navarch_api::keys::annotation::FOLLOW_AUTOSCALERS;
use navarch_api::keys::namespace::SYSTEM;
use navarch_api::overrides::Override;
use navarch_api::policy::Policy;
use navarch_api::quota::Quota;
use navarch_api::reaction::{Remedy, TaintPolicy};
use navarch_api::service::MultiClusterService;
use navarch_api::service::clusterset::{ServiceExport, ServiceImport};
use navarch_api::validate::{self, Fault};
use navarch_api::work::Work;
use navarch_api::{kinds, warnings};
use navarch_membership::pull::csr::has_karmadas_agent;
use navarch_runtime::{Key, Resource};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::hub::{items, text};
use crate::inventory::Inventory;
use crate::{Finding, Severity, services};

pub fn examine(inventory: &Inventory) -> Vec<Finding> {
    let (crds, clusters) = (navarch_api::crds(), navarch_membership::objects::resource(&kinds::PUBLIC_CLUSTER));
    let listed = inventory.kinds.iter().map(|(resource, objects)| (resource, &objects[..]));
    let mut findings = Vec::new();
    for (resource, objects) in listed.chain([(&clusters, inventory.of(&kinds::CLUSTER))]) {
        let schema = schema(&crds, resource);
        objects.iter().for_each(|object| findings.extend(Examined::new(object).against(schema)));
    }
    findings.extend(gated(inventory));
    findings.extend(crate::autoscalers::differences(inventory));
    findings.extend(services::uncollected(inventory));
    let is_autoscaler = |binding: &Value| binding["spec"]["resource"]["kind"] == "HorizontalPodAutoscaler";
    if inventory.of(&kinds::RESOURCE_BINDING).iter().any(is_autoscaler) {
        let message = format!(
            "if Karmada ran hpaScaleTargetMarker or deploymentReplicasSyncer, annotate namespace {SYSTEM} with {FOLLOW_AUTOSCALERS}=true"
        );
        findings.push(Severity::Note.of("HorizontalPodAutoscalers", message));
    }
    findings
}

fn schema<'a>(crds: &'a [Value], resource: &Resource) -> Option<&'a Value> {
    let crd = crds.iter().find(|crd| crd["metadata"]["name"] == format!("{}.{}", resource.plural, resource.group))?;
    let version = items(&crd["spec"]["versions"]).find(|version| version["name"] == *resource.version)?;
    Some(&version["schema"]["openAPIV3Schema"])
}

struct Examined<'a> {
    object: &'a Value,
    findings: Vec<Finding>,
}

impl<'a> Examined<'a> {
    fn new(object: &'a Value) -> Self {
        Self { object, findings: Vec::new() }
    }

    fn against(mut self, schema: Option<&Value>) -> Vec<Finding> {
        let Some(schema) = schema else {
            let finalizers = match items(&self.object["metadata"]["finalizers"]).next() {
                Some(_) => "; to delete it, or its namespace, remove its finalizers",
                None => "",
            };
            let message = format!(
                "navarch has no controller for this kind; it and what it has made stay as they are{finalizers}"
            );
            self.find(Severity::NotHonoured, message);
            return self.findings;
        };
        let mut unknown = Vec::new();
        unknown_fields("spec", &self.object["spec"], &schema["properties"]["spec"], &mut unknown);
        for field in unknown {
            self.find(Severity::NotHonoured, format!("{field}: navarch does not know this field, and drops it"));
        }
        self.by_kind();
        self.findings
    }

    fn by_kind(&mut self) -> Option<()> {
        match text(&self.object["kind"]) {
            "Cluster" => {
                let cluster: Cluster = self.decode()?;
                if has_karmadas_agent(&cluster) {
                    let message = "its karmada-agent goes on delivering, but its reports do not say which change they are \
                                   about; after the takeover, replace it with `navarch register --replace-agent`";
                    self.find(Severity::NotHonoured, message);
                }
            }
            "PropagationPolicy" | "ClusterPropagationPolicy" => {
                let policy: Policy = self.decode()?;
                self.judge(validate::policy(&policy), warnings::policy(&policy));
                let scheduler = policy.spec.scheduler_name.as_str();
                if !["", DEFAULT_SCHEDULER].contains(&scheduler) {
                    self.find(
                        Severity::Note,
                        format!("navarch leaves its placement to {scheduler}, which must keep running"),
                    );
                }
            }
            "OverridePolicy" | "ClusterOverridePolicy" => {
                let policy: Override = self.decode()?;
                self.judge(validate::overrides(&policy), warnings::overrides(&policy));
            }
            "ResourceBinding" | "ClusterResourceBinding" => {
                let binding: Binding = self.decode()?;
                self.judge(validate::binding(&binding), vec![]);
            }
            "FederatedResourceQuota" => {
                let quota: Quota = self.decode()?;
                self.judge(validate::quota(&quota), warnings::quota(&quota));
            }
            "MultiClusterService" => {
                let service: MultiClusterService = self.decode()?;
                self.judge(validate::service(&service), warnings::service(&service));
            }
            "ServiceExport" => {
                let export: ServiceExport = self.decode()?;
                self.judge(vec![], warnings::service_export(&export));
            }
            "ServiceImport" => {
                let import: ServiceImport = self.decode()?;
                self.judge(vec![], warnings::service_import(&import));
                self.find(Severity::Note, services::newly_honoured(&import)?);
            }
            "ClusterTaintPolicy" => {
                let policy: TaintPolicy = self.decode()?;
                self.judge(validate::taint_policy(&policy), warnings::taint_policy(&policy));
            }
            "ResourceRegistry" => {
                let registry: navarch_api::search::Registry = self.decode()?;
                self.judge(navarch_api::search::faults(&registry), navarch_api::search::warnings(&registry));
                if registry.spec.backend_store.is_some_and(|store| store.open_search.is_some()) {
                    self.find(Severity::NotHonoured, "its index in OpenSearch will no longer be updated");
                }
            }
            "FederatedHPA" => {
                let mut autoscaler: FederatedHpa = self.decode()?;
                autoscaling::default(&mut autoscaler);
                self.judge(validate::federated_hpa(&autoscaler), vec![]);
            }
            "CronFederatedHPA" => {
                let cron: CronFederatedHpa = self.decode()?;
                self.judge(validate::cron_federated_hpa(&cron), vec![]);
            }
            "Remedy" => {
                let remedy: Remedy = self.decode()?;
                self.judge(vec![], warnings::remedy(&remedy));
            }
            "ResourceInterpreterCustomization" => {
                let rules: ResourceInterpreterCustomization = self.decode()?;
                self.judge(vec![], warnings::customization(&rules));
                let error = navarch_interpreter::check_customization(&rules).err()?;
                self.find(Severity::NotHonoured, format!("{}: {}", error.operation.field(), error.cause));
            }
            "ResourceInterpreterWebhookConfiguration" => {
                let hooks: ResourceInterpreterWebhookConfiguration = self.decode()?;
                self.judge(validate::webhook_configuration(&hooks), vec![]);
            }
            "Work" => _ = self.decode::<Work>(),
            _ => {}
        }
        Some(())
    }

    /// The controllers act as if an object that they cannot read did not exist.
    fn decode<T: DeserializeOwned>(&mut self) -> Option<T> {
        let decoded = T::deserialize(self.object);
        decoded.map_err(|error| self.find(Severity::Blocker, format!("navarch cannot read it: {error}"))).ok()
    }

    fn judge(&mut self, faults: Vec<Fault>, warnings: Vec<Fault>) {
        faults.into_iter().for_each(|fault| self.find(Severity::NotHonoured, fault));
        warnings.into_iter().for_each(|warning| self.find(Severity::Note, warning));
    }

    fn find(&mut self, severity: Severity, message: impl std::fmt::Display) {
        self.findings
            .push(severity.of(format_args!("{} {}", text(&self.object["kind"]), Key::of(self.object)), message));
    }
}

/// The fields of a newer Karmada.
fn unknown_fields(path: &str, value: &Value, schema: &Value, found: &mut Vec<String>) {
    for (index, item) in items(value).enumerate() {
        unknown_fields(&format!("{path}[{index}]"), item, &schema["items"], found);
    }
    let Some((fields, known)) = value.as_object().zip(schema["properties"].as_object()) else { return };
    for (name, value) in fields {
        match known.get(name) {
            Some(schema) => unknown_fields(&format!("{path}.{name}"), value, schema, found),
            None if schema["x-kubernetes-preserve-unknown-fields"] == true => {}
            None => found.push(format!("{path}.{name}")),
        }
    }
}

/// Karmada ignores these unless a gate or flag is on, and nothing on the hub says whether it is.
fn gated(inventory: &Inventory) -> impl Iterator<Item = Finding> {
    let policies = [inventory.of(&kinds::PROPAGATION_POLICY), inventory.of(&kinds::CLUSTER_PROPAGATION_POLICY)];
    let asking = |pointer: &str, unless: &str| -> Vec<&Value> {
        policies.into_iter().flatten().filter(|it| it.pointer(pointer).is_some_and(|it| it != unless)).collect()
    };
    let evicts = |cluster: &&Value| items(&cluster["spec"]["taints"]).any(|taint| taint["effect"] == "NoExecute");
    let uses = [
        ("Failover", "failover", asking("/spec/failover", "")),
        ("Failover", "NoExecute taints", inventory.of(&kinds::CLUSTER).iter().filter(evicts).collect()),
        ("Failover", "taint policies", inventory.of(&kinds::TAINT_POLICY).iter().collect()),
        ("PropagationPolicyPreemption", "preemption", asking("/spec/preemption", "Never")),
        ("PriorityBasedScheduling", "schedulePriority", asking("/spec/schedulePriority", "")),
        ("WorkloadAffinity", "workloadAffinity", asking("/spec/placement/workloadAffinity", "")),
        ("MultiClusterService", "MultiClusterServices", inventory.of(&kinds::MULTI_CLUSTER_SERVICE).iter().collect()),
        ("FederatedQuotaEnforcement", "overall quotas", inventory.of(&kinds::QUOTA).iter().collect()),
    ];
    uses.into_iter().filter_map(|(gate, feature, users): (_, _, Vec<&Value>)| {
        let first = users.first()?;
        let others = if users.len() > 1 { format!(" and {} more", users.len() - 1) } else { String::new() };
        let message = format!("navarch acts on {feature}, even if Karmada's feature gate {gate} was off");
        Some(Severity::Note.of(format_args!("{} {}{others}", text(&first["kind"]), Key::of(first)), message))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn check(resource: Resource, mut object: Value, expected: &[(Severity, &str)]) {
        object["metadata"]["name"] = "a".into();
        resource.set_type(object.as_object_mut().unwrap());
        let findings = examine(&Inventory {
            kinds: vec![(resource, vec![object])],
            clusters: Ok(vec![]),
            unread_registries: None,
        });
        let matches = |(found, (severity, text)): (&Finding, &(Severity, &str))| {
            found.severity == *severity && found.message.contains(text)
        };
        assert!(findings.len() == expected.len() && findings.iter().zip(expected).all(matches), "{findings:#?}");
    }

    #[track_caller]
    fn check_policy(mut spec: Value, expected: &[(Severity, &str)]) {
        spec["resourceSelectors"] = json!([{"apiVersion": "v1", "kind": "Pod"}]);
        check(
            navarch_membership::objects::resource(&kinds::CLUSTER_PROPAGATION_POLICY),
            json!({"spec": spec}),
            expected,
        );
    }

    #[test]
    fn a_policy_is_judged_by_what_navarch_would_make_of_it() {
        check_policy(json!({"preemption": "Never"}), &[]);
        check_policy(json!({"association": true}), &[(Severity::Note, "has no effect")]);
        check_policy(json!({"failover": {"cluster": {}}}), &[(Severity::Note, "gate Failover")]);
        check_policy(json!({"placement": {"future": 1}}), &[(Severity::NotHonoured, "spec.placement.future")]);
        check_policy(json!({"conflictResolution": "Merge"}), &[(Severity::Blocker, "cannot read it")]);
    }

    #[test]
    fn a_kind_without_a_controller_and_karmadas_agent_are_not_honoured() {
        let unknown = Resource::cluster("networking.karmada.io", "v1alpha1", "Gadget", "gadgets");
        check(unknown, json!({"metadata": {"finalizers": ["a"]}}), &[(Severity::NotHonoured, "remove its finalizers")]);
        let clusters = navarch_membership::objects::resource(&kinds::PUBLIC_CLUSTER);
        check(clusters, json!({"spec": {"syncMode": "Pull"}}), &[(Severity::NotHonoured, "karmada-agent")]);
    }
}
