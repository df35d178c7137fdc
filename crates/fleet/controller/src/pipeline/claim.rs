//! Finds a template's policy, and records the claim on the template.

use std::sync::Arc;

use anyhow::Context;
use navarch_api::binding::Binding;
use navarch_planner::{Activation, Claim, ClaimReason, Policies, Release, Skip, Template};
use navarch_runtime::Patch;
use serde_json::json;

use super::echoes::Target;
use crate::hub::Hub;
use crate::templates::{StoredTemplate, Watched};

/// A template with its claim written.
pub struct Claimed {
    pub template: Arc<StoredTemplate>,
    pub claim: Claim,
    pub activation: Activation,
    pub skip: Option<Skip>,
}

pub async fn claim(
    hub: &Hub,
    watched: &Watched,
    template: Arc<StoredTemplate>,
    binding: Option<&Binding>,
) -> anyhow::Result<Claimed> {
    let mut claim = choose(hub, &template.facts).await.context("cannot list the policies")?;
    let skip = hub.skips.template(&template.facts);
    if let Some(skip) = &skip {
        report_skip(hub, &template, &claim, skip);
        claim = navarch_planner::claim(&template.facts, &Policies::default());
    }
    let activation = claim.activation(&template.facts, binding);
    let changes = claim.template_changes(&template.facts, activation);
    if changes.is_empty() {
        return Ok(Claimed { template, claim, activation, skip });
    }
    let mut patch = json!({"metadata": changes});
    if template.facts.resource_version != 0 {
        patch["metadata"]["resourceVersion"] = template.facts.resource_version.to_string().into();
    }
    let (key, digest) = (template.template_key(), template.facts.digest);
    let path = watched.cache.resource().path(&key.key);
    let target = Target { hub, template: &key, cache: &watched.cache, key: &key.key };
    let stored = hub.template_echoes.write(&key, target, hub.client.patch(&path, Patch::Merge, &patch)).await;
    let stored = stored.inspect_err(|error| {
        if !error.is_transient() && !error.is_not_found() {
            hub.events.warn(
                template.subject(),
                "ApplyPolicyFailed",
                format!("cannot record the policy's claim: {error}"),
            );
        }
    });
    let template = stored.context("cannot record the policy's claim")?;
    // Only a first claim is sure to leave nothing for another pass to do.
    if binding.is_some()
        || claim.policy.is_none()
        || activation != Activation::Active
        || template.facts.digest != digest
    {
        super::enqueue(hub, key, super::Urgency::Fresh);
    }
    report_claim(hub, &template, &claim, binding);
    Ok(Claimed { template, claim, activation, skip })
}

/// A claim is sticky, so a new one must not miss a better policy that was written just before the template.
async fn choose(hub: &Hub, template: &Template) -> Result<Claim, navarch_runtime::Error> {
    let decide = || navarch_planner::claim(template, &hub.policy_index.read());
    let claim = decide();
    let Some(policy) = claim.policy.as_ref().filter(|_| !matches!(claim.why, ClaimReason::Kept { .. })) else {
        return Ok(claim);
    };
    if let Some(namespace) = &template.namespace {
        hub.policies.namespaced.catch_up(&hub.client, namespace, template.resource_version).await?;
    }
    if policy.namespace().is_none() {
        hub.policies.global.catch_up(&hub.client, "", template.resource_version).await?;
    }
    Ok(decide())
}

fn report_skip(hub: &Hub, template: &StoredTemplate, claim: &Claim, skip: &Skip) {
    // Kubernetes' own namespaces are skipped to nobody's surprise.
    let is_surprise = matches!(skip, Skip::SkippedNamespace { namespace, .. }
        if !["kube-system", "kube-public", "kube-node-lease"].contains(&namespace.as_str()));
    if let Some(policy) = claim.policy.as_ref().filter(|_| is_surprise) {
        let message = format!("{} {} selects it, but it is not propagated: {skip}", policy.kind(), policy.name());
        hub.events.warn(template.subject(), "PropagationSkipped", message);
    }
}

fn report_claim(hub: &Hub, template: &StoredTemplate, claim: &Claim, binding: Option<&Binding>) {
    match (&claim.policy, &claim.released, &claim.why) {
        (None, Some(released), _) if binding.is_some() => {
            let message =
                format!("{released} and no other policy matches; its copies stay, and no longer follow its changes");
            match released.why {
                Release::Deleted => hub.events.note(template.subject(), "PolicyReleased", message),
                _ => hub.events.warn(template.subject(), "PolicyReleased", message),
            }
        }
        (Some(policy), _, ClaimReason::Preempted { from }) => {
            let message = format!("{} {} has taken it over from {from}", policy.kind(), policy.name());
            hub.events.note(template.subject(), "PreemptPolicySucceed", message);
        }
        _ => {}
    }
}
