//! The end of a binding, of Works that have lost theirs, and of a Cluster.
//!
//! A cache can lag, so nothing is deleted for being absent from the index: the hub itself is asked first.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::binding::Binding;
use navarch_api::keys::{annotation, finalizer, label};
use navarch_api::{Key, ObjectRef};

use super::binding::unbound_parents;
use super::placement::place_stored;
use super::removal::{self, Cause};
use super::snapshot::{Snapshot, local_bindings};
use super::whereabouts::is_unnoted;
use crate::action::{Action, BindingChange, Plan, Progress, Step, Then};
use crate::annotation::TEMPLATE_DIGEST;
use crate::bind::is_own;
use crate::claim::claim;
use crate::dependency::declared_dependencies;
use crate::index::{Index, TrackedWork};
use crate::pass::{Existence, Needs, Pass};
use crate::reason::Reason;
use crate::reschedule::Record;
use crate::schedule::runs_per_cluster;
use crate::stored::StoredTemplate;

/// `None` if the template exists, and none of its bindings is ending.
pub fn plan_deletions(index: &Index, reference: &ObjectRef, pass: &Pass) -> Result<Option<Plan>, Needs> {
    let kind = reference.group_kind();
    if index.awaits_listing(&kind) {
        return Ok(Some(Plan::default()));
    }
    let template = pass.template.as_ref().map(|loaded| &*loaded.stored);
    let mut ending: Vec<_> = index.bindings_of(reference).filter(|binding| binding.is_terminating()).collect();
    if index.is_listed(&kind) {
        let is_ownerless = |binding: &&Arc<Binding>| match (owner_uid(binding), template) {
            (Some(owner), Some(template)) => owner != template.facts.uid,
            (_, template) => template.is_none(),
        };
        ending.extend(local_bindings(index, reference).filter(|it| !it.is_terminating()).filter(is_ownerless));
    }
    if ending.is_empty() {
        return Ok(None);
    }
    let mut remaining = ending.into_iter().filter(|binding| !pass.has_finished(&binding.key()));
    let Some(binding) = remaining.next() else { return Ok(Some(Plan::default())) };
    let mut plan = match owner_uid(binding) {
        _ if binding.is_terminating() => finalize(index, pass, binding, template)?,
        Some(owner) => delete_outlived(pass, binding, owner)?,
        None => report_missing_template(binding),
    };
    if remaining.next().is_some() {
        plan.then = Then::NextBinding(binding.key());
    }
    Ok(Some(plan))
}

/// Removes the Works of a binding that went without doing so: its finalizer was stripped, or a write that had timed out
/// landed after all. While their template exists they stay, for its next binding to take over.
pub fn plan_orphans(index: &Index, binding: &Key, pass: &Pass) -> Result<Plan, Needs> {
    let template = index.works_of(binding).filter(|work| !work.terminating).find_map(|work| work.object.as_ref());
    let (Some(template), None) = (template, index.binding(binding)) else { return Ok(Plan::default()) };
    let kind = Binding::kind_in(&binding.namespace);
    for object in [template, &ObjectRef::new(kind.gvk(), &binding.namespace, &binding.name)] {
        if *pass.lookup(object)? != Existence::Absent {
            return Ok(Plan { retry: true, ..Plan::default() });
        }
    }
    let clusters = remove_all(index, pass, index.works_of(binding), |_| Cause::TemplateDeleted { is_preserved: false });
    Ok(Plan { clusters, ..Plan::default() })
}

/// Empties a Cluster that is being deleted. A copy whose replacement is on its way is left to its template's plan.
pub fn plan_cluster_removal(index: &Index, cluster: &str, pass: &Pass, now: Timestamp) -> Plan {
    let is_moving = |work: &TrackedWork| {
        let binding = work.binding.as_ref().and_then(|key| index.binding(key)).filter(|it| !it.is_terminating());
        binding.is_some_and(|binding| is_moving_from(index, binding, cluster, now))
    };
    let cause = |work: &TrackedWork| Cause::ClusterDeleted { is_moving: is_moving(work) };
    Plan { clusters: remove_all(index, pass, index.works_in(cluster), cause), ..Plan::default() }
}

/// Whether the binding's next plan keeps its copy in the cluster until others are healthy.
fn is_moving_from(index: &Index, binding: &Binding, cluster: &str, now: Timestamp) -> bool {
    let reference = binding.template();
    if index.awaits_listing(&reference.group_kind()) {
        return true;
    }
    let pass = Pass::over(index, &reference, 0);
    let Some(snapshot) = Snapshot::of(index, &reference, &pass, now) else { return false };
    let placed = place_stored(index, binding, snapshot.allowed, false, now).binding;
    let is_held = Record::of(&placed).held.contains_key(cluster);
    is_held || removal::is_evicted_gracefully(&placed, cluster)
}

/// Asks for the deletion of a deleted binding's Works, and lets the binding go. Each Work sees to its own objects.
fn finalize(
    index: &Index,
    pass: &Pass,
    binding: &Arc<Binding>,
    template: Option<&StoredTemplate>,
) -> Result<Plan, Needs> {
    if is_unnoted(index, &binding.template()) {
        return Ok(Plan::default());
    }
    let survivor = template.filter(|template| {
        !template.terminating && template.facts.uid == binding.spec.resource.uid && is_own(&template.facts, binding)
    });
    let kept = survivor.filter(|template| keeps_copies(index, template, binding));
    // The garbage collector may know of a template's deletion before the index does.
    let keeps_works = match kept {
        Some(template) => match pass.lookup(&template.reference())? {
            Existence::Present { uid } => *uid == template.facts.uid,
            Existence::Absent => false,
            Existence::Unknown => return Ok(Plan { retry: true, ..Plan::default() }),
        },
        None => false,
    };
    let mut plan = Plan::default();
    if !keeps_works {
        let is_preserved = is_preserved(index, binding) || has_preserving_parent(index, binding);
        if is_preserved && has_unpreserved_dependency(index, binding) {
            return Ok(Plan { retry: true, ..plan });
        }
        let cause = match is_template_deleted(index, pass, binding, template)? {
            Some(true) => Cause::TemplateDeleted { is_preserved },
            Some(false) => Cause::BindingDeleted { is_preserved },
            None => return Ok(Plan { retry: true, ..plan }),
        };
        plan.clusters = remove_all(index, pass, index.works_of(&binding.key()), |_| cause);
        // A deletion in the foreground waits for the binding, and so the binding waits for its copies.
        // A release keeps a finished Job's copies for as long as its revision.
        let is_kept_job =
            runs_per_cluster(binding) && plan.clusters.iter().all(|it| matches!(it.action, Action::Keep { .. }));
        let has_copies = index.works_of(&binding.key()).next().is_some();
        if template.is_some_and(|it| it.awaits_dependents) && has_copies && !is_kept_job {
            return Ok(plan);
        }
    }
    let ours = [binding.finalizer(), finalizer::DEPENDENCIES];
    if binding.metadata.finalizers.iter().flatten().any(|held| ours.contains(&held.as_str())) {
        let clears_status = survivor.is_some() && kept.is_none();
        plan.binding = Some(BindingChange::Finalize { binding: binding.clone(), clears_status });
    }
    Ok(plan)
}

/// `None` if the hub cannot tell. It is asked only where data depends on the answer.
fn is_template_deleted(
    index: &Index,
    pass: &Pass,
    binding: &Binding,
    template: Option<&StoredTemplate>,
) -> Result<Option<bool>, Needs> {
    let bound = binding.spec.resource.uid.as_str();
    let is_bound = |uid: &str| bound.is_empty() || uid == bound;
    let is_terminating = template.is_some_and(|template| template.terminating);
    if is_terminating || !index.works_of(&binding.key()).any(|work| removal::may_hold_data(work)) {
        return Ok(Some(template.is_none_or(|template| template.terminating || !is_bound(&template.facts.uid))));
    }
    Ok(match pass.lookup(&binding.template())? {
        Existence::Present { uid } => Some(!is_bound(uid)),
        Existence::Absent => Some(true),
        Existence::Unknown => None,
    })
}

/// Whether a template that has outlived its binding is about to get another, or must not lose its copies. Its Works
/// then stay, until the next binding takes them over or [`plan_orphans`] finds the template gone.
fn keeps_copies(index: &Index, template: &StoredTemplate, binding: &Binding) -> bool {
    let protection = template.facts.labels.get(label::DELETION_PROTECTED);
    let is_needed = !index.parents_of(template).is_empty() || !unbound_parents(index, binding).is_empty();
    let had_policy = binding.annotation(TEMPLATE_DIGEST).is_some();
    is_claimed(index, template)
        || had_policy
        || is_needed
        || protection.is_some_and(|value| value == label::DELETION_PROTECTED_ALWAYS)
}

pub(super) fn is_claimed(index: &Index, template: &StoredTemplate) -> bool {
    index.skips().template(&template.facts).is_none() && claim(&template.facts, index.policies()).policy.is_some()
}

/// A deletion can overtake the edit that made its policy preserve, so the policy itself is asked too.
fn is_preserved(index: &Index, binding: &Binding) -> bool {
    let policy = match binding.annotation(annotation::POLICY_NAME) {
        Some(name) => index.policies().get(binding.namespace(), name),
        None => binding.annotation(annotation::CLUSTER_POLICY_NAME).and_then(|name| index.policies().get(None, name)),
    };
    binding.spec.preserve_resources_on_deletion
        || policy.is_some_and(|policy| policy.spec.preserve_resources_on_deletion)
}

/// Whether the binding takes its terms from workloads of which one is preserved, even one that is being deleted.
pub(super) fn has_preserving_parent(index: &Index, dependency: &Binding) -> bool {
    let keys = dependency.spec.required_by.iter().map(|parent| Key::new(&parent.namespace, &parent.name));
    let mut parents = keys.filter_map(|key| index.binding(&key));
    dependency.annotation(TEMPLATE_DIGEST).is_none() && parents.any(|parent| is_preserved(index, parent))
}

/// Whether a dependency has yet to learn that it is preserved, which it cannot once the workload's binding is gone.
fn has_unpreserved_dependency(index: &Index, parent: &Binding) -> bool {
    let declared = declared_dependencies(parent);
    let templates = declared.iter().flat_map(|dependency| index.resolve(dependency)).filter(|it| !it.terminating);
    let mut bindings = templates.filter_map(|it| index.bindings_of(&it.reference()).find(|own| is_own(&it.facts, own)));
    bindings.any(|binding| {
        let lists_parent = binding.spec.required_by.iter().any(|listed| listed.name == parent.name());
        let follows_parents = binding.annotation(TEMPLATE_DIGEST).is_none() && !binding.is_terminating();
        lists_parent && follows_parents && !binding.spec.preserve_resources_on_deletion
    })
}

/// Deletes a binding whose owner is gone, or was an earlier object of the template's name. The garbage collector would
/// too, but it can take half a minute to learn of a new kind.
fn delete_outlived(pass: &Pass, binding: &Arc<Binding>, owner: &str) -> Result<Plan, Needs> {
    Ok(match pass.lookup(&binding.template())? {
        // The index is behind, and is about to hear of it.
        Existence::Present { uid } if uid == owner => Plan::default(),
        Existence::Unknown => Plan { retry: true, ..Plan::default() },
        _ => Plan { binding: Some(BindingChange::Delete(binding.clone())), ..Plan::default() },
    })
}

/// A hand-written binding outlasts its template, and so do its copies.
fn report_missing_template(binding: &Binding) -> Plan {
    if binding.metadata.owner_references.iter().flatten().any(|owner| owner.controller == Some(true)) {
        return Plan::default();
    }
    let names: BTreeSet<_> = binding.spec.clusters.iter().map(|target| &target.name).collect();
    let clusters = names.into_iter().map(|name| (name.clone(), Some(Reason::TemplateNotFound))).collect();
    Plan { progress: Some(Progress { clusters, ..Progress::of(binding) }), ..Plan::default() }
}

/// The UID of the template that owns the binding, if one does.
fn owner_uid(binding: &Binding) -> Option<&str> {
    let resource = &binding.spec.resource;
    let mut owners = binding.metadata.owner_references.iter().flatten().filter(|it| it.controller == Some(true));
    Some(&owners.find(|owner| owner.kind == resource.kind && owner.name == resource.name)?.uid)
}

fn remove_all<'a>(
    index: &Index,
    pass: &Pass,
    works: impl Iterator<Item = &'a TrackedWork>,
    cause: impl Fn(&TrackedWork) -> Cause<'a>,
) -> Vec<Step> {
    let decide = |work| -> Action { removal::decide(index, pass, work, cause(work)) };
    works.filter(|work| !work.terminating).map(|work| Step::new(work.cluster(), decide(work))).collect()
}
