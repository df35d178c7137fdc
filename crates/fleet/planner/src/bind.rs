//! Joins a template and its policy in a binding.
//!
//! Binding again with the same inputs changes nothing, and whatever the scheduler, failover or another binding
//! wrote is kept.

use navarch_api::binding::{
    Binding, BindingSpec, ObjectReference, SchedulePriority, Suspension, WorkloadAffinityGroups,
};
use navarch_api::drift::Rules;
use navarch_api::interpretation::Shape;
use navarch_api::policy::{Policy, WorkloadAffinityTerm};
use navarch_api::rollout::WAVE_ANNOTATION;
use navarch_api::{ObjectMeta, OwnerReference, names};

use crate::annotation::{FAILBACK_AFTER, INHERITED, STRICT_SPREAD, TEMPLATE_DIGEST, is_on};
use crate::reschedule::is_job;
use crate::tolerance::Tolerance;
use crate::{MetadataChanges, Template};

/// The binding that should exist. `priority` is the value of the policy's priority class, and `new_id` becomes the
/// permanent id unless `existing` has one.
pub fn bind(
    template: &Template,
    policy: &Policy,
    shape: Shape,
    priority: Option<i32>,
    existing: Option<&Binding>,
    new_id: &str,
) -> Binding {
    let mut binding = existing.cloned().unwrap_or_else(|| named_after(template));
    binding.spec.resource = reference(template, existing);
    binding.spec.schedule_priority = priority.map(|priority| SchedulePriority { priority });
    binding.spec.workload_affinity_groups = workload_groups(template, policy);
    set_shape(&mut binding.spec, shape);
    set_terms(&mut binding.spec, policy);
    // A migration has one pod, which cannot be divided, and the later waves of every cluster rely on it.
    let is_migration =
        is_job(&binding.spec) && binding.spec.replicas <= 1 && template.annotations.get(WAVE_ANNOTATION).is_some();
    if let Some(placement) = binding.spec.placement.as_mut().filter(|it| is_migration && it.is_divided()) {
        placement.replica_scheduling = None;
    }
    set_metadata(&mut binding, template, policy, new_id);
    binding
}

/// Whether `binding` differs from `stored` in nothing but the version of the template that it names.
pub fn only_follows_edit(stored: &Binding, binding: &Binding) -> bool {
    let version = &binding.spec.resource.resource_version;
    let Some(digest) = binding.annotation(TEMPLATE_DIGEST).filter(|it| stored.annotation(TEMPLATE_DIGEST) != Some(it))
    else {
        return false;
    };
    let (mut metadata, mut spec) = (stored.metadata.clone(), stored.spec.clone());
    metadata.annotations.get_or_insert_default().insert(TEMPLATE_DIGEST.to_owned(), digest.to_owned());
    spec.resource.resource_version.clone_from(version);
    (&metadata, &spec) == (&binding.metadata, &binding.spec)
}

/// Whether the binding is the one that the template's policy fills in, rather than a hand-written one beside it.
pub fn is_own(template: &Template, binding: &Binding) -> bool {
    binding.namespace() == template.namespace.as_deref()
        && (binding.name() == names::binding_name(&template.gvk.kind, &template.name)
            || binding.name() == alternative_name(template))
}

/// Binding names leave out the API group, so another kind's object can have this one's.
pub(crate) fn alternative_name(template: &Template) -> String {
    let namespace = template.namespace.as_deref().unwrap_or_default();
    names::alternative_binding_name(&template.gvk.group, &template.gvk.kind, namespace, &template.name)
}

/// The binding of a dependency that has no policy of its own.
pub(crate) fn attached(template: &Template) -> Binding {
    let mut binding = named_after(template);
    binding.metadata.owner_references = Some(vec![owner(template)]);
    binding.spec.resource = reference(template, None);
    binding
}

pub(crate) fn add_finalizer(metadata: &mut ObjectMeta, finalizer: &str) {
    let finalizers = metadata.finalizers.get_or_insert_default();
    if !finalizers.iter().any(|held| held == finalizer) {
        finalizers.push(finalizer.to_owned());
    }
}

fn named_after(template: &Template) -> Binding {
    let name = Some(names::binding_name(&template.gvk.kind, &template.name));
    let metadata = ObjectMeta { name, namespace: template.namespace.clone(), ..ObjectMeta::default() };
    Binding { metadata, ..Binding::default() }
}

fn reference(template: &Template, existing: Option<&Binding>) -> ObjectReference {
    // The version moves only with the digest, so that a status write does not become a new binding generation.
    let up_to_date =
        existing.filter(|binding| binding.spec.resource.uid == template.uid && template.is_bound_in(binding));
    let resource_version = match (up_to_date, template.resource_version) {
        (Some(binding), _) => binding.spec.resource.resource_version.clone(),
        (None, 0) => String::new(),
        (None, version) => version.to_string(),
    };
    ObjectReference {
        api_version: template.gvk.api_version(),
        kind: template.gvk.kind.clone(),
        namespace: template.namespace.clone().unwrap_or_default(),
        name: template.name.clone(),
        uid: template.uid.clone(),
        resource_version,
    }
}

fn workload_groups(template: &Template, policy: &Policy) -> Option<WorkloadAffinityGroups> {
    let terms = policy.spec.placement.workload_affinity.as_ref().filter(|_| template.namespace.is_some())?;
    let group = |term: &Option<WorkloadAffinityTerm>| {
        let key = &term.as_ref()?.group_by_label_key;
        Some(format!("{key}={}", template.labels.get(key)?))
    };
    let groups = WorkloadAffinityGroups {
        affinity_group: group(&terms.affinity).unwrap_or_default(),
        anti_affinity_group: group(&terms.anti_affinity).unwrap_or_default(),
    };
    (groups != WorkloadAffinityGroups::default()).then_some(groups)
}

fn set_shape(spec: &mut BindingSpec, shape: Shape) {
    (spec.replicas, spec.replica_requirements) = match shape.replicas {
        _ if !shape.components.is_empty() => (0, None),
        // Without requirements, a workload at zero would read as an object that goes to every cluster.
        Some(..=0) => (0, Some(shape.requirements.unwrap_or_default())),
        replicas => (replicas.unwrap_or_default(), shape.requirements),
    };
    spec.components = shape.components;
}

fn set_terms(spec: &mut BindingSpec, policy: &Policy) {
    let terms = &policy.spec;
    spec.placement = Some(terms.placement.clone());
    spec.propagate_deps = terms.propagate_deps;
    spec.scheduler_name.clone_from(&terms.scheduler_name);
    spec.failover.clone_from(&terms.failover);
    if let Some(application) = spec.failover.as_mut().and_then(|failover| failover.application.as_mut()) {
        application.purge_mode = application.purge_mode.respelled();
    }
    spec.conflict_resolution = terms.conflict_resolution;
    safeguard(spec, policy);
}

/// Copies only the terms that protect what runs, which apply even while a template cannot be bound.
pub fn safeguard(spec: &mut BindingSpec, policy: &Policy) {
    let terms = &policy.spec;
    spec.preserve_resources_on_deletion = terms.preserve_resources_on_deletion;
    let delivery = terms.suspension.clone().unwrap_or_default();
    let suspension = Suspension {
        dispatching: delivery.dispatching,
        dispatching_on_clusters: delivery.dispatching_on_clusters,
        scheduling: spec.suspension.as_ref().is_some_and(|suspension| suspension.scheduling),
    };
    spec.suspension = (suspension != Suspension::default()).then_some(suspension);
}

fn set_metadata(binding: &mut Binding, template: &Template, policy: &Policy, new_id: &str) {
    let mut changes = MetadataChanges::claiming_binding(Some(policy), binding);
    let id = binding.permanent_id().filter(|id| !id.is_empty()).unwrap_or(new_id);
    changes.labels.insert(binding.id_label(), Some(id.into()));
    changes.annotations.insert(TEMPLATE_DIGEST, Some(template.mark(template.digest)));
    changes.annotations.insert(STRICT_SPREAD, is_on(&policy.metadata, STRICT_SPREAD).then(|| "true".into()));
    changes.annotations.insert(FAILBACK_AFTER, policy.annotation(FAILBACK_AFTER).map(Into::into));
    changes.annotations.extend(Rules::ANNOTATIONS.map(|key| (key, policy.annotation(key).map(Into::into))));
    if Tolerance::of(binding, template) != Tolerance::Claim {
        changes.annotations.insert(INHERITED, None);
    }
    changes.apply_to(&mut binding.metadata);

    // The API server refuses a new finalizer on an object that is being deleted.
    if !binding.is_terminating() {
        let finalizer = binding.finalizer();
        add_finalizer(&mut binding.metadata, finalizer);
    }

    let owners = binding.metadata.owner_references.get_or_insert_default();
    owners.retain(|owner| owner.controller != Some(true) && owner.uid != template.uid);
    owners.insert(0, owner(template));
}

fn owner(template: &Template) -> OwnerReference {
    OwnerReference {
        api_version: template.gvk.api_version(),
        kind: template.gvk.kind.clone(),
        name: template.name.clone(),
        uid: template.uid.clone(),
        controller: Some(true),
        block_owner_deletion: Some(true),
    }
}
