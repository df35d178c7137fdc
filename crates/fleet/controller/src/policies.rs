//! Looks after propagation policies themselves: their finalizer, and selectors that can match nothing.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use navarch_api::Gvk;
use navarch_api::policy::{Policy, ResourceSelector};
use navarch_runtime::{Discovery, Key, Next};

use crate::hub::Hub;
use crate::templates::GroupKind;
use navarch_runtime::finalizers;

/// How often a deleted policy is checked for claims that the pipeline has yet to release.
const RELEASE_POLL: Duration = Duration::from_millis(100);

pub async fn reconcile(hub: Arc<Hub>, key: Key) -> anyhow::Result<Next> {
    let Some(policy) = hub.policies.get(&key) else { return Ok(Next::Done) };
    let (client, cache, metadata) = (&hub.client, hub.policies.cache(&key), &policy.metadata);
    if policy.is_terminating() {
        if policy.spec.resource_selectors.iter().any(|selector| may_hold_claims(&hub, &policy, selector)) {
            return Ok(Next::After(RELEASE_POLL));
        }
        let released = finalizers::release(client, cache, metadata, &[policy.finalizer()]).await;
        return released.map(|()| Next::Done).context("cannot remove the policy's finalizer");
    }
    let held = finalizers::hold(client, cache, metadata, policy.finalizer(), Some(policy.id_label())).await;
    held.context("cannot add the policy's finalizer")?;
    let discovery = hub.templates.discovery();
    for problem in policy.spec.resource_selectors.iter().filter_map(|selector| wrong_version(&discovery, selector)) {
        let subject = crate::subject(cache.resource(), &key, metadata.uid.as_deref().unwrap_or_default());
        hub.events.warn(subject, "SelectorMatchesNothing", problem);
    }
    Ok(Next::Done)
}

fn may_hold_claims(hub: &Hub, policy: &Policy, selector: &ResourceSelector) -> bool {
    let kind = GroupKind::new(&selector.api_version, &selector.kind);
    if hub.templates.of_kind(&kind).is_none() {
        return hub.will_list(&kind);
    }
    let templates = hub.templates.select(&kind, policy.namespace().unwrap_or(&selector.namespace), &selector.name);
    let mut claims =
        templates.iter().filter(|it| !it.terminating).filter_map(|it| it.facts.labels.get(policy.id_label()));
    claims.any(|id| Some(id.as_str()) == policy.permanent_id())
}

fn wrong_version(discovery: &Discovery, selector: &ResourceSelector) -> Option<String> {
    let Gvk { group, version, kind } = Gvk::new(&selector.api_version, &selector.kind);
    let preferred = &discovery.preferred(&group, &kind)?.resource;
    (preferred.version != version).then(|| {
        format!(
            "the selector for {} {kind} matches nothing, because only the hub's preferred version is propagated; \
             set its apiVersion to {}",
            selector.api_version,
            preferred.api_version()
        )
    })
}
