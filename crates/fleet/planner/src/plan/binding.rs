//! Works out what a template's own binding should say, from its policy and from the workloads that depend on it.

use std::sync::Arc;

use navarch_api::binding::{Binding, BindingSnapshot, BindingStatus};
use navarch_api::interpretation::Division;
use navarch_api::policy::Policy;
use navarch_api::{Key, ObjectMeta};

use super::claiming::Claimed;
use super::deletion::has_preserving_parent;
use super::snapshot::Snapshot;
use crate::action::Plan;
use crate::annotation::TEMPLATE_DIGEST;
use crate::bind::{add_finalizer, alternative_name, attached, bind, safeguard};
use crate::claim::Activation;
use crate::dependency::record_parents;
use crate::digest_key::rekey;
use crate::index::Index;
use crate::pass::Needs;
use crate::reason::Reason;
use crate::tolerance::counts_by_rule_only;

/// A binding on its way to the scheduler.
pub struct Draft<'a> {
    pub binding: Binding,
    pub stored: Option<&'a Arc<Binding>>,
    /// What holds back every cluster.
    pub hold: Option<Reason>,
}

impl<'a> Draft<'a> {
    pub fn hand_written(stored: &'a Arc<Binding>, claimed: &Claimed) -> Self {
        Self { binding: without_status(stored), stored: Some(stored), hold: claimed.skip.clone().map(Reason::Skipped) }
    }
}

/// `None` if the template needs no binding of its own, cannot get one yet, or the pass is done with it.
pub fn draft_own<'a>(
    snapshot: &Snapshot,
    claimed: &Claimed,
    stored: Option<&'a Arc<Binding>>,
    plan: &mut Plan,
) -> Result<Option<Draft<'a>>, Needs> {
    if stored.is_some_and(|stored| snapshot.pass.has_finished(&stored.key())) {
        return Ok(None);
    }
    let (policy, existing) = (claimed.claim.policy.as_deref(), stored.map(|stored| without_status(stored)));
    let bound = match policy {
        Some(policy) if claimed.activation == Activation::Active => {
            Some(bind_to_policy(snapshot, policy, existing.as_ref(), plan)?)
        }
        Some(policy) => {
            explain_lazy_policy(snapshot, policy, existing.as_ref(), plan)?;
            None
        }
        None => None,
    };
    let parents = snapshot.index.parents_of(snapshot.template());
    let (mut binding, failure) = match (bound, existing) {
        (Some(Ok(binding)), _) => (binding, None),
        (bound, Some(existing)) => (keep_terms(existing, claimed), bound.and_then(Result::err)),
        (bound, None) if !parents.is_empty() => (attached(snapshot.facts()), bound.and_then(Result::err)),
        (Some(Err(failure)), None) => {
            plan.report(snapshot.template(), &failure);
            if let Some(explanation) = &mut plan.explanation {
                explanation.hold = Some(failure);
            }
            return Ok(None);
        }
        (None, None) => return Ok(None),
    };
    rekey(&mut binding, snapshot.facts());
    if stored.is_none() && snapshot.index.binding(&binding.key()).is_some() {
        binding.metadata.name = Some(alternative_name(snapshot.facts()));
    }
    if let (Some(policy), Some(_)) = (policy, &failure) {
        safeguard(&mut binding.spec, policy);
    }
    // A dependency keeps the terms of its last workloads, so it must have their latest.
    if has_preserving_parent(snapshot.index, &binding) {
        binding.spec.preserve_resources_on_deletion = true;
    }
    let unbound = unbound_parents(snapshot.index, &binding);
    if let Some(conflict) = record_parents(&mut binding, &parents, unbound) {
        for subject in stored.map(|stored| stored.subject()).into_iter().chain([snapshot.template().subject()]) {
            plan.warn(subject, "DependencyPolicyConflict", &conflict);
        }
    }
    let skip = claimed.skip.clone().map(Reason::Skipped);
    let hold = failure.or(skip).or_else(|| why_outdated(snapshot, claimed, &binding));
    Ok(Some(Draft { binding, stored, hold }))
}

/// The template's binding as it was before someone deleted it. One that started afresh would forget its moves and the
/// removals that it holds, and so take copies away.
pub fn revived(snapshot: &Snapshot, draft: &Binding) -> Option<Binding> {
    let deleted =
        snapshot.index.deleted_binding(&draft.key()).filter(|it| it.spec.resource.uid == snapshot.facts().uid)?;
    let ObjectMeta { namespace, name, labels, annotations, .. } = deleted.metadata.clone();
    let metadata = ObjectMeta { namespace, name, labels, annotations, ..draft.metadata.clone() };
    Some(Binding { metadata, ..without_status(deleted) })
}

/// The workloads that have lost their binding and kept their copies, as when someone deletes the binding by hand. Those
/// copies still need the dependency.
pub fn unbound_parents(index: &Index, dependency: &Binding) -> Vec<BindingSnapshot> {
    let remaining = |parent: &BindingSnapshot| {
        let key = Some(Key::new(&parent.namespace, &parent.name)).filter(|key| index.is_unbound(key))?;
        let mut parent = parent.clone();
        parent.clusters.retain(|cluster| index.works_of_in(&key, &cluster.name).any(|work| !work.terminating));
        Some(parent)
    };
    dependency.spec.required_by.iter().filter_map(remaining).collect()
}

/// Gives a binding its finalizer and permanent id, which a hand-written or attached one lacks.
pub fn add_bookkeeping(snapshot: &Snapshot, binding: &mut Binding) {
    let (finalizer, id_label, key) = (binding.finalizer(), binding.id_label(), binding.key());
    add_finalizer(&mut binding.metadata, finalizer);
    let labels = binding.metadata.labels.get_or_insert_default();
    labels.entry(id_label.to_owned()).or_insert_with(|| snapshot.pass.new_id(&format!("binding {key}")));
}

pub fn without_status(binding: &Binding) -> Binding {
    Binding { metadata: binding.metadata.clone(), spec: binding.spec.clone(), status: BindingStatus::default() }
}

fn bind_to_policy(
    snapshot: &Snapshot,
    policy: &Policy,
    existing: Option<&Binding>,
    plan: &mut Plan,
) -> Result<Result<Binding, Reason>, Needs> {
    let Snapshot { index, pass, .. } = snapshot;
    let missing = index.overrides().missing(policy);
    if !missing.is_empty() {
        return Ok(Err(Reason::MissingOverrides(missing)));
    }
    let division = if existing.is_some_and(counts_by_rule_only) {
        Division::ByRuleOnly
    } else if policy.spec.placement.is_divided() {
        Division::Divided
    } else {
        Division::Other
    };
    let mut shape = match pass.shape(snapshot.document(), division)? {
        Ok(shape) => shape,
        Err(error) => return Ok(Err(Reason::InterpreterFailed { event: "GetReplicasFailed", error })),
    };
    // Karmada names the namespace too, but only where quotas are counted.
    if let Some(requirements) = &mut shape.requirements
        && index.fleet().clusters().any(|cluster| cluster.status.quotas.is_some())
    {
        requirements.namespace.clone_from(&snapshot.reference.namespace);
    }
    let priority = priority(snapshot, policy, plan);
    Ok(Ok(bind(snapshot.facts(), policy, shape, priority, existing, &pass.new_id("own binding"))))
}

fn priority(snapshot: &Snapshot, policy: &Policy, plan: &mut Plan) -> Option<i32> {
    let class = &policy.spec.schedule_priority.as_ref()?.priority_class_name;
    let priority = snapshot.index.priority_class(class);
    if priority.is_none() {
        let message = format!("PriorityClass {class} of its policy does not exist on the hub, so it has no priority");
        plan.warn(snapshot.template().subject(), "ApplyPolicyFailed", message);
        if let Some(explanation) = &mut plan.explanation {
            explanation.missing_priority_class = Some(class.clone());
        }
    }
    priority
}

fn explain_lazy_policy(
    snapshot: &Snapshot,
    policy: &Policy,
    existing: Option<&Binding>,
    plan: &mut Plan,
) -> Result<(), Needs> {
    if let (Some(explanation), Some(held)) = (&mut plan.explanation, existing) {
        let refreshed = bind_to_policy(snapshot, policy, existing, &mut Plan::default())?;
        explanation.has_held_changes = refreshed.is_ok_and(|refreshed| refreshed.spec != held.spec);
    }
    Ok(())
}

/// A binding that no policy refreshes keeps its terms, and only follows the claim.
fn keep_terms(mut binding: Binding, claimed: &Claimed) -> Binding {
    if binding.annotation(TEMPLATE_DIGEST).is_some() {
        claimed.claim.binding_changes(&binding).apply_to(&mut binding.metadata);
    }
    binding
}

/// A template that has changed since it was last bound is not delivered on the old terms. A dependency, and the
/// template of a hand-written binding, have no terms that could be outdated.
fn why_outdated(snapshot: &Snapshot, claimed: &Claimed, binding: &Binding) -> Option<Reason> {
    let has_terms = binding.annotation(TEMPLATE_DIGEST).is_some() && binding.spec.required_by.is_empty();
    if !has_terms || snapshot.facts().is_bound_in(binding) {
        return None;
    }
    Some(if claimed.claim.policy.is_some() { Reason::Lazy } else { Reason::Unclaimed })
}
