//! What a custom kind tells about itself, with no rule: replicas through its `scale` subresource, and health through
//! standard conditions.

use navarch_api::Gvk;
use navarch_api::binding::{AggregatedStatusItem, Component};
use navarch_api::config::DependentObjectReference as Dependency;
use serde_json::Value;

use crate::rules::Rules;
use crate::{Cause, Interpreter, Operation, Replicas, json, pod};

/// Summed beside the scale subresource's own count, where the schema has them.
const USUAL_COUNTERS: [&str; 4] = ["readyReplicas", "availableReplicas", "updatedReplicas", "unavailableReplicas"];

/// The little that the interpreter needs of a CustomResourceDefinition, so that its schema need not be kept.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CrdFacts {
    pub(crate) versions: Vec<(Gvk, Inferred)>,
    /// Its versions, if it has several and no conversion webhook.
    pub(crate) alike: Vec<Gvk>,
    pub unreadable: Vec<Gvk>,
}

impl CrdFacts {
    pub fn of(crd: &Value) -> Self {
        let (group, kind) = (json::text(crd, "/spec/group"), json::text(crd, "/spec/names/kind"));
        let gvk = |version| Gvk::new(&format!("{group}/{}", json::text(version, "/name")), kind);
        let versions = json::list(crd, "/spec/versions").iter().map(|version| (gvk(version), Inferred::of(version)));
        let are_alike = versions.len() > 1 && crd["spec"]["conversion"]["strategy"] != "Webhook";
        let alike = json::list(crd, "/spec/versions").iter().filter(|_| are_alike).map(gvk).collect();
        CrdFacts {
            versions: versions.filter(|(_, inferred)| inferred != Inferred::WITHOUT_CRD).collect(),
            alike,
            unreadable: navarch_api::members_only::unreadable_versions(crd),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Inferred {
    /// The field that the scale subresource writes.
    spec_replicas: Option<String>,
    /// The fields to sum, from within `status`.
    counters: Vec<String>,
    /// The schema has `conditions` and `observedGeneration`, so an object without a status has not been seen yet.
    promises_status: bool,
}

impl Inferred {
    pub(crate) const WITHOUT_CRD: &'static Inferred =
        &Inferred { spec_replicas: None, counters: Vec::new(), promises_status: false };

    fn of(version: &Value) -> Self {
        let pointer = |field: &str| version["subresources"]["scale"][field].as_str().map(|path| path.replace('.', "/"));
        let status = &version["schema"]["openAPIV3Schema"]["properties"]["status"];
        let declares = |field: &str| !status["properties"][field].is_null();
        let mut counters: Vec<String> = Vec::new();
        if let Some(main) = pointer("statusReplicasPath").as_deref().and_then(|path| path.strip_prefix("/status")) {
            let usual = USUAL_COUNTERS.iter().filter(|field| status["properties"][**field]["type"] == "integer");
            counters.extend(usual.map(|field| format!("/{field}")).chain([main.to_owned()]));
        }
        // The hub would refuse sums alone, or take them for a change of the spec.
        let is_summed = |field: &Value| counters.iter().any(|path| path.strip_prefix('/') == field.as_str());
        if version["subresources"]["status"].is_null() || !json::list(status, "/required").iter().all(is_summed) {
            counters.clear();
        }
        let promises_status = declares("conditions") && declares("observedGeneration");
        Inferred { spec_replicas: pointer("specReplicasPath"), counters, promises_status }
    }
}

impl Interpreter {
    /// Whether an object of one version of a kind becomes one of the other by its `apiVersion` alone.
    pub fn are_alike(&self, a: &Gvk, b: &Gvk) -> bool {
        self.alike.contains(a) && self.alike.contains(b)
    }

    /// The path and value of the field that the object's scale subresource writes, if it is set.
    pub(crate) fn scale_field<'a>(&self, object: &'a Value) -> Option<(&str, &'a Value)> {
        let path = self.crds.get(&Gvk::of(object))?.spec_replicas.as_deref()?;
        Some((path, json::get(object, path)?))
    }
}

impl Rules for Inferred {
    fn has(&self, operation: Operation) -> bool {
        match operation {
            Operation::InterpretReplica | Operation::ReviseReplica => self.spec_replicas.is_some(),
            Operation::AggregateStatus => !self.counters.is_empty(),
            _ => operation == Operation::InterpretHealth,
        }
    }

    fn replicas(&self, object: &Value) -> Result<Replicas, Cause> {
        let count = self.spec_replicas.as_ref().map_or(Ok(None), |path| json::count(object, path))?;
        // A pod template in the usual place is only a guess, so one that cannot be read is no error.
        let requirements = pod::requirements(&object["spec"]["template"]["spec"]).unwrap_or_default();
        Ok(Replicas { count: count.unwrap_or(0), requirements })
    }

    fn components(&self, _: &Value) -> Result<Vec<Component>, Cause> {
        Ok(Vec::new())
    }

    fn revise_replicas(&self, object: &mut Value, replicas: i32) -> Result<(), Cause> {
        if let Some(share) = self.spec_replicas.as_ref().and_then(|path| object.pointer_mut(path)) {
            *share = replicas.into();
        }
        Ok(())
    }

    fn retain(&self, _: &mut Value, _: &Value) -> Result<(), Cause> {
        Ok(())
    }

    fn status(&self, observed: &Value) -> Result<Option<Value>, Cause> {
        Ok(json::get(observed, "/status").cloned())
    }

    fn aggregate(&self, template: &mut Value, items: &[AggregatedStatusItem]) -> Result<(), Cause> {
        self.counters.iter().try_for_each(|path| {
            let sum = json::total(items.iter().filter_map(|item| item.status.as_deref()), path)?;
            json::set(template, &format!("/status{path}"), sum)
        })
    }

    fn health(&self, observed: &Value) -> Result<bool, Cause> {
        let status = &observed["status"];
        if status.as_object().is_none_or(|fields| fields.is_empty()) {
            return Ok(!self.promises_status);
        }
        let generation = json::int(observed, "/metadata/generation");
        let is_stale = |part: &Value| part["observedGeneration"].as_i64().is_some_and(|seen| seen < generation);
        let verdict = json::condition(status, "Ready").or_else(|| json::condition(status, "Available"));
        Ok(!is_stale(status)
            && !json::is_true(status, "Stalled")
            && !json::is_true(status, "Reconciling")
            && verdict.is_none_or(|condition| condition["status"] == "True" && !is_stale(condition)))
    }

    fn dependencies(&self, _: &Value) -> Result<Vec<Dependency>, Cause> {
        Ok(Vec::new())
    }
}
