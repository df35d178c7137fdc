//! Finds a template's policy, and plans the write that records the claim on the template.

use std::sync::Arc;

use navarch_api::Key;
use navarch_api::binding::Binding;

use super::deletion::is_claimed;
use super::snapshot::Snapshot;
use crate::action::{ClaimChange, Explanation, Plan};
use crate::annotation::TEMPLATE_DIGEST;
use crate::claim::{Activation, Claim, ClaimReason, Policies, Release, claim};
use crate::pass::{Need, Needs};
use crate::skips::Skip;

pub struct Claimed {
    pub claim: Claim,
    pub activation: Activation,
    pub skip: Option<Skip>,
}

/// `own` is the template's own binding.
pub fn claim_template(snapshot: &Snapshot, own: Option<&Arc<Binding>>, plan: &mut Plan) -> Result<Claimed, Needs> {
    let facts = snapshot.facts();
    let mut chosen = claim(facts, snapshot.index.policies());
    let skip = snapshot.index.skips().template(facts);
    match &skip {
        Some(skip) => {
            report_skip(snapshot, &chosen, skip, plan);
            chosen = claim(facts, &Policies::default());
        }
        None => await_policies(snapshot, &chosen)?,
    }
    let activation = chosen.activation(facts, own.map(Arc::as_ref));
    let mut changes = chosen.template_changes(facts, activation);
    if !changes.is_empty() {
        report_claim(snapshot, &chosen, own.is_some(), plan);
    }
    if chosen.policy.is_some() || own.is_some_and(|own| own.annotation(TEMPLATE_DIGEST).is_some()) {
        let key = facts.missing_digest_key(|| snapshot.pass.new_id("digest key"));
        changes.annotations.extend(key.map(|(name, value)| (name, Some(value))));
    }
    if !changes.is_empty() {
        plan.claim = Some(ClaimChange { template: snapshot.template().clone(), changes });
    }
    if snapshot.pass.explains_decisions {
        plan.explanation = Some(Explanation {
            claim: chosen.clone(),
            activation,
            skip: skip.clone(),
            hold: None,
            missing_priority_class: None,
            has_held_changes: false,
        });
    }
    Ok(Claimed { claim: chosen, activation, skip })
}

/// Whether the binding has lost its policy, and every workload that depends on its template its policy or binding.
pub fn is_unclaimed(snapshot: &Snapshot, binding: &Binding) -> bool {
    let index = snapshot.index;
    let has_lost_policy = |binding: &Binding| {
        let template = index.template(&binding.template());
        binding.annotation(TEMPLATE_DIGEST).is_some() && template.is_some_and(|it| !is_claimed(index, it))
    };
    let parents = &binding.spec.required_by;
    let is_wanted = match binding.annotation(TEMPLATE_DIGEST) {
        Some(_) => !has_lost_policy(binding),
        None => parents.is_empty() || binding.spec.placement.is_some(),
    };
    let mut parents = parents.iter().map(|parent| index.binding(&Key::new(&parent.namespace, &parent.name)));
    !is_wanted && parents.all(|parent| parent.is_none_or(|parent| has_lost_policy(parent)))
}

/// A claim is sticky, so a new one must not miss a better policy that was written just before the template.
fn await_policies(snapshot: &Snapshot, claim: &Claim) -> Result<(), Needs> {
    let Some(policy) = &claim.policy else { return Ok(()) };
    if matches!(claim.why, ClaimReason::Kept { .. } | ClaimReason::MultiClusterService) {
        return Ok(());
    }
    let facts = snapshot.facts();
    let mut scopes = Vec::from_iter(facts.namespace.clone());
    // No cluster-wide policy comes before a namespaced one.
    if policy.namespace().is_none() {
        scopes.push(String::new());
    }
    scopes.retain(|namespace| !snapshot.pass.has_listed_policies(namespace));
    if scopes.is_empty() {
        return Ok(());
    }
    let version = facts.resource_version;
    Err(Needs(scopes.into_iter().map(|namespace| Need::Policies { namespace, version }).collect()))
}

fn report_skip(snapshot: &Snapshot, claim: &Claim, skip: &Skip, plan: &mut Plan) {
    let (Some(policy), Skip::SkippedNamespace { namespace, .. }) = (&claim.policy, skip) else { return };
    // Kubernetes' own namespaces are skipped to nobody's surprise.
    if !["kube-system", "kube-public", "kube-node-lease"].contains(&namespace.as_str()) {
        let message = format!("{} {} selects it, but it is not propagated: {skip}", policy.kind(), policy.name());
        plan.warn(snapshot.template().subject(), "PropagationSkipped", message);
    }
}

fn report_claim(snapshot: &Snapshot, claim: &Claim, has_binding: bool, plan: &mut Plan) {
    let subject = snapshot.template().subject();
    match (&claim.policy, &claim.released, &claim.why) {
        (None, Some(released), _) if has_binding => {
            let message =
                format!("{released} and no other policy matches; its copies stay, and no longer follow its changes");
            match released.why {
                Release::Deleted => plan.note(subject, "PolicyReleased", message),
                _ => plan.warn(subject, "PolicyReleased", message),
            }
        }
        (Some(policy), _, ClaimReason::Preempted { from }) => {
            let message = format!("{} {} has taken it over from {from}", policy.kind(), policy.name());
            plan.note(subject, "PreemptPolicySucceed", message);
        }
        _ => {}
    }
}
