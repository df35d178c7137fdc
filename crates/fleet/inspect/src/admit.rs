//! Judges the objects in files as a hub would: scope, unknown fields, admission's defaults and its validation.

use std::collections::BTreeMap;

use jiff::Timestamp;
use navarch_api::autoscaling::cron::CronFederatedHpa;
use navarch_api::autoscaling::{self, CRON_FEDERATED_HPA, FEDERATED_HPA, FederatedHpa};
use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::config::{ResourceInterpreterCustomization, ResourceInterpreterWebhookConfiguration};
use navarch_api::kinds::{self, Kind};
use navarch_api::overrides::Override;
use navarch_api::policy::Policy;
use navarch_api::quota::Quota;
use navarch_api::rollout::{self, RolloutPolicy};
use navarch_api::service::MultiClusterService;
use navarch_api::validate::{self, Fault};
use navarch_api::{Gvk, ObjectMeta, ObjectRef, defaults, names, warnings};
use navarch_manifests::{Document, Problem};
use navarch_planner::autoscale::mistakes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::scope::{Scopes, is_built_in};
use crate::snapshot::Snapshot;
use crate::{Options, built_in, secret};

/// The kinds that control propagation.
pub const OWN_KINDS: [Kind; 14] = [
    kinds::PUBLIC_CLUSTER,
    kinds::PROPAGATION_POLICY,
    kinds::CLUSTER_PROPAGATION_POLICY,
    kinds::OVERRIDE_POLICY,
    kinds::CLUSTER_OVERRIDE_POLICY,
    kinds::QUOTA,
    kinds::MULTI_CLUSTER_SERVICE,
    kinds::RESOURCE_BINDING,
    kinds::CLUSTER_RESOURCE_BINDING,
    kinds::INTERPRETER_CUSTOMIZATION,
    kinds::INTERPRETER_WEBHOOK_CONFIGURATION,
    rollout::POLICY,
    rollout::CLUSTER_POLICY,
    rollout::STAGED_ROLLOUT,
];

/// Whether the fields of Kubernetes' own kinds are checked. Those of navarch's kinds always are.
#[derive(Clone, Copy, PartialEq, Serialize, serde::Deserialize)]
pub enum Validation {
    Strict,
    Off,
}

pub fn own_kind(id: &ObjectRef) -> Option<Kind> {
    OWN_KINDS.into_iter().find(|kind| kind.includes(id))
}

/// Gives each object its namespace and checks its fields. Of an object given twice, the last counts.
pub fn identify(
    documents: Vec<Document>,
    mut scopes: Scopes,
    options: &Options,
    warnings: &mut Vec<String>,
) -> Result<BTreeMap<ObjectRef, Document>, Problem> {
    documents.iter().filter(|it| ObjectRef::of(&it.value).is_crd()).for_each(|crd| scopes.learn_crd(&crd.value));
    let mut objects = BTreeMap::<ObjectRef, Document>::new();
    for mut document in documents {
        check_type(&document)?;
        set_namespace(&mut document, &scopes, options)?;
        if options.validation == Validation::Strict {
            built_in::check(&document)?;
        }
        secret::store(&mut document.value);
        let id = ObjectRef::of(&document.value);
        if let Some(earlier) = objects.get(&id) {
            warnings.push(document.problem("", format!("replaces the one at {}", earlier.location())).to_string());
            inherit_identity(&mut document.value, &earlier.value);
        }
        objects.insert(id, document);
    }
    Ok(objects)
}

fn set_namespace(document: &mut Document, scopes: &Scopes, options: &Options) -> Result<(), Problem> {
    let metadata = document.decode_field::<Option<ObjectMeta>>("metadata")?.unwrap_or_default();
    check_metadata(document, &metadata)?;
    let namespace = match (metadata.namespace.filter(|it| !it.is_empty()), &options.namespace) {
        _ if !scopes.is_namespaced(&Gvk::of(&document.value)) => None,
        (Some(own), Some(chosen)) if own != *chosen => {
            return Err(document.problem("metadata.namespace", format!("differs from -n {chosen}; leave out one")));
        }
        (own, chosen) => own.or(chosen.clone()).or(Some(options.default_namespace.clone())),
    };
    if let Some(Value::Object(metadata)) = document.value.get_mut("metadata") {
        match namespace {
            Some(namespace) => metadata.insert("namespace".into(), namespace.into()),
            None => metadata.remove("namespace"),
        };
    }
    Ok(())
}

fn check_metadata(document: &Document, metadata: &ObjectMeta) -> Result<(), Problem> {
    let name = metadata.name.as_deref().unwrap_or_default();
    let group = Gvk::of(&document.value).group;
    // Some of the other groups allow nearly any name, as RBAC does.
    let is_dns = matches!(group.as_str(), "" | "apps" | "batch") || !is_built_in(&group);
    let mut labels = metadata.labels.iter().flatten();
    let bad_label = labels.find(|(key, value)| !validate::is_label_key(key) || !validate::is_label_value(value));
    let (field, cause) = match bad_label {
        _ if name.is_empty() && document.kind() == "Kustomization" => {
            (String::new(), "it is not an object; pipe `kubectl kustomize` to `-f -`")
        }
        _ if name.is_empty() => ("metadata.name".into(), "required, but missing"),
        _ if is_dns && document.kind() != "Event" && !names::is_dns_subdomain(name) => {
            ("metadata.name".into(), "use at most 253 lower-case letters, digits, '-' and '.'")
        }
        Some((key, _)) => (
            format!("metadata.labels.{key}"),
            "a label's name and value take at most 63 letters, digits, '-', '_' and '.'",
        ),
        None => return Ok(()),
    };
    Err(document.problem(&field, cause))
}

fn check_type(document: &Document) -> Result<(), Problem> {
    let gvk = Gvk::of(&document.value);
    if !gvk.group.ends_with("karmada.io") && gvk.group != rollout::GROUP {
        return Ok(());
    }
    let meant = navarch_manifests::nearest(&gvk.kind, OWN_KINDS.iter().map(|it| it.kind).chain(UNPLANNED_KINDS));
    match OWN_KINDS.iter().find(|it| Some(it.kind) == meant) {
        Some(own) if own.kind != gvk.kind => {
            Err(document.problem("kind", format!("unknown kind; did you mean {}?", own.kind)))
        }
        Some(own) if gvk != own.gvk() && gvk != kinds::CLUSTER.gvk() => {
            Err(document.problem("apiVersion", format!("must be {}", own.api_version())))
        }
        _ => Ok(()),
    }
}

/// Karmada's kinds whose names could pass for a misspelling of one of [`OWN_KINDS`].
const UNPLANNED_KINDS: [&str; 1] = ["ClusterTaintPolicy"];

/// What the API server owns survives a second apply.
fn inherit_identity(object: &mut Value, earlier: &Value) {
    let Some(fields) = object.as_object_mut() else { return };
    if let Some(status) = earlier.get("status") {
        fields.entry("status").or_insert_with(|| status.clone());
    }
    if let (Some(Value::Object(metadata)), Some(uid)) = (fields.get_mut("metadata"), earlier["metadata"].get("uid")) {
        metadata.entry("uid").or_insert_with(|| uid.clone());
    }
}

/// The document as the hub would store it. Of a template's defaults, only those that placement needs are known.
pub fn admit(
    document: &Document,
    stored: Option<&Value>,
    now: Timestamp,
    warnings: &mut Vec<String>,
) -> Result<Value, Problem> {
    let mut judge = Judge { document, warnings };
    let id = ObjectRef::of(&document.value);
    match own_kind(&id) {
        Some(kinds::PUBLIC_CLUSTER) => judge.admit(|cluster: &mut Cluster| {
            let default = if stored.is_some() { defaults::cluster } else { defaults::new_cluster };
            default(cluster, now.into());
            (validate::cluster(cluster), vec![])
        }),
        Some(kinds::PROPAGATION_POLICY | kinds::CLUSTER_PROPAGATION_POLICY) => judge.admit(|policy: &mut Policy| {
            defaults::policy(policy);
            let old = stored.and_then(|stored| serde_json::from_value(stored.clone()).ok());
            let immutable = old.map(|old| validate::policy_update(&old, policy)).unwrap_or_default();
            ([validate::policy(policy), immutable].concat(), warnings::policy(policy))
        }),
        Some(kinds::OVERRIDE_POLICY | kinds::CLUSTER_OVERRIDE_POLICY) => judge.admit(|policy: &mut Override| {
            defaults::overrides(policy);
            (validate::overrides(policy), warnings::overrides(policy))
        }),
        Some(kinds::RESOURCE_BINDING | kinds::CLUSTER_RESOURCE_BINDING) => {
            judge.admit(|binding: &mut Binding| (validate::binding(binding), vec![]))
        }
        Some(rollout::POLICY | rollout::CLUSTER_POLICY) => {
            judge.admit(|policy: &mut RolloutPolicy| (rollout::faults(policy), vec![]))
        }
        Some(kinds::MULTI_CLUSTER_SERVICE) => judge.admit(|service: &mut MultiClusterService| {
            let old = stored.and_then(|stored| serde_json::from_value(stored.clone()).ok());
            let immutable = old.map(|old| validate::service_update(&old, service)).unwrap_or_default();
            ([validate::service(service), immutable].concat(), warnings::service(service))
        }),
        Some(kinds::QUOTA) => judge.admit(|quota: &mut Quota| (validate::quota(quota), warnings::quota(quota))),
        Some(kinds::INTERPRETER_CUSTOMIZATION) => judge.admit(|rules: &mut ResourceInterpreterCustomization| {
            (broken_script(rules).into_iter().collect(), warnings::customization(rules))
        }),
        Some(kinds::INTERPRETER_WEBHOOK_CONFIGURATION) => {
            judge.admit(|hooks: &mut ResourceInterpreterWebhookConfiguration| {
                (validate::webhook_configuration(hooks), vec![])
            })
        }
        None if FEDERATED_HPA.includes(&id) => judge.admit(|autoscaler: &mut FederatedHpa| {
            autoscaling::default(autoscaler);
            (validate::federated_hpa(autoscaler), mistakes::warnings(autoscaler))
        }),
        None if CRON_FEDERATED_HPA.includes(&id) => {
            judge.admit(|cron: &mut CronFederatedHpa| (mistakes::cron_faults(cron), vec![]))
        }
        _ => Ok(built_in::with_counts(document.value.clone())),
    }
}

/// Refuses a customization in the files that defines what another in `snapshot` already does.
pub fn check_rivals(files: &BTreeMap<ObjectRef, Document>, snapshot: &Snapshot) -> Result<(), Problem> {
    let all: Vec<ResourceInterpreterCustomization> = snapshot.decoded(&[kinds::INTERPRETER_CUSTOMIZATION]).collect();
    all.iter().try_for_each(|rules| {
        let document = files.get(&ObjectRef::new(rules.api().gvk(), "", rules.name()));
        let fault = validate::customization_among(rules, &all).into_iter().next();
        document.zip(fault).map_or(Ok(()), |(document, fault)| Err(document.problem(&fault.field, fault.problem)))
    })
}

fn broken_script(rules: &ResourceInterpreterCustomization) -> Option<Fault> {
    let error = navarch_interpreter::check_customization(rules).err()?;
    let field = format!("spec.customizations.{}.luaScript", error.operation.field());
    Some(Fault { field, problem: error.cause.to_string() })
}

struct Judge<'a> {
    document: &'a Document,
    warnings: &'a mut Vec<String>,
}

impl Judge<'_> {
    /// `admission` applies the defaults, and returns the faults and the warnings.
    fn admit<T: Serialize + DeserializeOwned>(
        &mut self,
        admission: impl FnOnce(&mut T) -> (Vec<Fault>, Vec<Fault>),
    ) -> Result<Value, Problem> {
        let mut object = self.document.decode()?;
        let (faults, warnings) = admission(&mut object);
        let locate = |fault: Fault| self.document.problem(&fault.field, fault.problem);
        if let Some(fault) = faults.into_iter().next() {
            return Err(locate(fault));
        }
        self.warnings.extend(warnings.into_iter().map(|warning| locate(warning).to_string()));
        Ok(serde_json::to_value(object).expect("API types serialize"))
    }
}
