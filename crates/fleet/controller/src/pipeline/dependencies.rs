//! `propagateDeps`: the objects that a workload needs go wherever it goes, and get there first.
//!
//! A workload's binding (the parent) declares its dependencies in an annotation. Each dependency's own pass then reads
//! its parents off those annotations, so nothing has to be undone when a parent or a reference goes. A dependency is
//! always looked for in its parent's namespace.

use std::sync::Arc;

use navarch_api::binding::{Binding, BindingSnapshot, BindingSpec, ObjectReference};
use navarch_api::config::DependentObjectReference;
use navarch_api::keys::{annotation, finalizer, label};
use navarch_api::policy::ConflictResolution;
use navarch_api::{ObjectMeta, names};
use navarch_interpreter::Operation;
use navarch_planner::annotation::TEMPLATE_DIGEST;
use navarch_runtime::{Key, aside};

use super::obstacle::{Obstacle, UNFIT};
use super::{Pass, Urgency, enqueue, enqueue_binding};
use crate::hub::Hub;
use crate::templates::{GroupKind, StoredTemplate, TemplateKey};
use navarch_runtime::finalizers::{self, key_of};

/// One reference of a parent, within the parent's namespace.
pub struct Dependency(DependentObjectReference);

impl Dependency {
    /// The name is empty if the reference selects by label.
    pub fn key(&self) -> TemplateKey {
        GroupKind::new(&self.0.api_version, &self.0.kind).object(Key::new(&self.0.namespace, &self.0.name))
    }

    pub fn enqueue(&self, hub: &Hub) {
        self.existing(hub).iter().for_each(|template| enqueue(hub, template.template_key(), Urgency::Fresh));
    }

    pub fn existing(&self, hub: &Hub) -> Vec<Arc<StoredTemplate>> {
        let TemplateKey { kind, key } = self.key();
        let mut templates = hub.templates.select(&kind, &key.namespace, &key.name);
        templates.retain(|template| self.matches(template));
        templates
    }

    fn matches(&self, template: &StoredTemplate) -> bool {
        let (wanted, found) = (self.key(), template.template_key());
        let is_selected =
            || self.0.label_selector.as_ref().is_some_and(|selector| selector.matches(&template.facts.labels));
        (&wanted.kind, &wanted.key.namespace) == (&found.kind, &found.key.namespace)
            && if wanted.key.name.is_empty() { is_selected() } else { wanted.key.name == found.key.name }
    }
}

/// What a binding's annotation says that it depends on.
pub fn declared(binding: &Binding) -> Vec<Dependency> {
    binding.namespace().map(|namespace| within(namespace, listed(binding))).unwrap_or_default()
}

/// Those of a parent's references that stay in its namespace.
pub fn within(namespace: &str, references: Vec<DependentObjectReference>) -> Vec<Dependency> {
    let within = references.into_iter().filter(|it| it.namespace.is_empty() || it.namespace == namespace);
    within.map(|it| Dependency(DependentObjectReference { namespace: namespace.to_owned(), ..it })).collect()
}

fn listed(binding: &Binding) -> Vec<DependentObjectReference> {
    binding.annotation(annotation::DEPENDENCIES).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// Writes the template's dependencies into its binding. If the rule fails, the last answer stands.
///
/// What the template no longer needs stays listed, because its copies still do. If there is any, this returns the
/// annotation without it, to be written once every copy has been updated.
pub(super) async fn declare(pass: &Pass<'_>, binding: &mut Binding) -> Result<Option<String>, Obstacle> {
    let rules = pass.hub.rules.current();
    let has_rule = || rules.layer(&pass.template.facts.gvk, Operation::InterpretDependency).is_some();
    let Some(namespace) = binding.namespace().filter(|_| binding.spec.propagate_deps && has_rule()) else {
        binding.metadata.annotations.as_mut().and_then(|annotations| annotations.remove(annotation::DEPENDENCIES));
        binding.metadata.annotations.take_if(|annotations| annotations.is_empty());
        binding.metadata.finalizers.iter_mut().for_each(|all| all.retain(|it| it != finalizer::DEPENDENCIES));
        return Ok(None);
    };
    let references = aside(rules.dependencies(&pass.object)).await;
    let references = references.map_err(|error| Obstacle::Rule("GetDependenciesFailed", error))?;
    for outside in references.iter().filter(|it| !it.namespace.is_empty() && it.namespace != namespace) {
        let DependentObjectReference { kind, namespace, name, .. } = outside;
        let message = format!(
            "its dependency {kind} {namespace}/{name} is in another namespace; give that object a policy of its own"
        );
        pass.hub.events.warn(pass.template.subject(), "GetDependenciesFailed", message);
    }
    let encode =
        |references: &[DependentObjectReference]| serde_json::to_string(references).expect("references serialize");
    let mut dropped = listed(binding);
    dropped.retain(|reference| !references.contains(reference));
    let trimmed = (!dropped.is_empty()).then(|| encode(&references));
    let json = encode(&[references, dropped].concat());
    binding.metadata.annotations.get_or_insert_default().insert(annotation::DEPENDENCIES.to_owned(), json);
    finalizers::insert(&mut binding.metadata, finalizer::DEPENDENCIES);
    Ok(trimmed)
}

/// The bindings that depend on the template, by name.
pub fn parents(hub: &Hub, template: &StoredTemplate) -> Vec<Arc<Binding>> {
    let key = template.template_key();
    let mut parents = candidates(hub, &key);
    parents.retain(|parent| {
        !parent.is_terminating()
            && TemplateKey::referenced(&parent.spec.resource) != key
            && declared(parent).iter().any(|dependency| dependency.matches(template))
    });
    parents
}

pub fn enqueue_parents(hub: &Hub, template: &TemplateKey) {
    candidates(hub, template).iter().for_each(|parent| enqueue_binding(hub, parent, Urgency::Fresh));
}

fn candidates(hub: &Hub, template: &TemplateKey) -> Vec<Arc<Binding>> {
    let by_label = template.kind.object(Key::new(&template.key.namespace, ""));
    let mut keys = [hub.parents_by_dependency.get(template), hub.parents_by_dependency.get(&by_label)].concat();
    keys.sort();
    keys.dedup();
    keys.iter().filter_map(|key| hub.bindings.get(key)).collect()
}

/// The binding of a dependency that has no policy of its own.
pub fn attached(template: &StoredTemplate) -> Binding {
    let (facts, Key { namespace, name }) = (&template.facts, template.key());
    let metadata = ObjectMeta {
        name: Some(names::binding_name(&facts.gvk.kind, &name)),
        namespace: Some(namespace.clone()),
        owner_references: Some(vec![crate::owner(&template.subject())]),
        ..ObjectMeta::default()
    };
    let (api_version, kind, uid) = (facts.gvk.api_version(), facts.gvk.kind.clone(), facts.uid.clone());
    let resource = ObjectReference {
        api_version,
        kind,
        namespace,
        name,
        uid,
        resource_version: facts.resource_version.to_string(),
    };
    Binding { metadata, spec: BindingSpec { resource, ..BindingSpec::default() }, ..Binding::default() }
}

/// Lists `parents` in a dependency's binding. If no policy has ever bound it, it also takes its terms from them.
pub(super) fn record_parents(pass: &Pass<'_>, binding: &mut Binding, parents: &[Arc<Binding>]) {
    let namespace = pass.key.key.namespace.as_str();
    let labels = binding.metadata.labels.get_or_insert_default();
    labels.retain(|key, _| !key.starts_with(label::DEPENDED_BY_PREFIX));
    let label = |it: &Binding| {
        (names::depended_by_label(namespace, it.name()), it.permanent_id().unwrap_or_default().to_owned())
    };
    labels.extend(parents.iter().map(|parent| label(parent)));
    let snapshot = |parent: &Arc<Binding>| BindingSnapshot {
        namespace: namespace.to_owned(),
        name: parent.name().to_owned(),
        clusters: parent.spec.clusters.clone(),
    };
    binding.spec.required_by = parents.iter().map(snapshot).collect();
    let Some(first) = parents.first().filter(|_| binding.annotation(TEMPLATE_DIGEST).is_none()) else { return };
    let terms = |it: &Binding| {
        (it.spec.conflict_resolution == ConflictResolution::Overwrite, it.spec.preserve_resources_on_deletion)
    };
    let overwrite = parents.iter().any(|parent| terms(parent).0);
    binding.spec.conflict_resolution =
        if overwrite { ConflictResolution::Overwrite } else { ConflictResolution::Abort };
    binding.spec.preserve_resources_on_deletion = parents.iter().any(|parent| terms(parent).1);
    let Some(other) = parents.iter().find(|parent| terms(parent) != terms(first)) else { return };
    // Tools look for these two phrases, so they are Karmada's.
    let conflicts = [
        (parents.iter().any(|it| terms(it).0 != terms(first).0), "ConflictResolution conflicted (Overwrite vs Abort)"),
        (
            parents.iter().any(|it| terms(it).1 != terms(first).1),
            "PreserveResourcesOnDeletion conflicted (true vs false)",
        ),
    ];
    let conflicts = Vec::from_iter(conflicts.into_iter().filter_map(|(holds, text)| holds.then_some(text))).join(", ");
    let message =
        format!("{} and {} depend on it, and {conflicts}; Overwrite and true win", first.name(), other.name());
    let stored = binding.metadata.uid.is_some().then(|| pass.hub.binding_subject(binding));
    for subject in stored.into_iter().chain([pass.template.subject()]) {
        pass.hub.events.warn(subject, "DependencyPolicyConflict", &message);
    }
}

/// A dependency that exists on the hub, and for which the cluster has not answered yet. A refusal is an answer too,
/// and so is not fitting in a Work: the workload may well run with what the cluster has.
pub fn awaited(hub: &Hub, parent: &Binding, cluster: &str) -> Option<String> {
    let has_arrived = |template: &StoredTemplate| {
        hub.bindings_of(&template.template_key()).iter().any(|binding| {
            // Waiting for a dependency that waits in turn could go round in a circle.
            !declared(binding).is_empty()
                || crate::status::obstacle(hub, binding, cluster).is_some_and(|it| it.starts_with(UNFIT))
                || hub
                    .works_of(&key_of(&binding.metadata))
                    .iter()
                    .any(|it| it.cluster() == cluster && it.answered && !it.terminating)
        })
    };
    declared(parent).iter().find_map(|dependency| {
        let key = dependency.key();
        if hub.templates.of_kind(&key.kind).is_none() {
            return hub.will_list(&key.kind).then(|| key.to_string());
        }
        let mut templates = dependency.existing(hub).into_iter();
        let late = templates.find(|it| !it.terminating && hub.skips.template(&it.facts).is_none() && !has_arrived(it));
        late.map(|template| template.template_key().to_string())
    })
}

/// Whether a parent that has been moved away still has its copy in the cluster.
pub fn is_still_used(hub: &Hub, dependency: &Binding, cluster: &str) -> bool {
    let parents = dependency.spec.required_by.iter().map(|parent| Key::new(&parent.namespace, &parent.name));
    parents.flat_map(|parent| hub.works_of(&parent)).any(|work| work.cluster() == cluster && !work.terminating)
}
