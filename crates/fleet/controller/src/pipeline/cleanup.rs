//! The end of a binding and its Works.
//!
//! A cache can lag, so nothing is deleted for being absent from one: the hub itself is asked first.

use std::sync::Arc;

use anyhow::Context;
use futures::future::join_all;
use navarch_api::binding::Binding;
use navarch_api::keys::{annotation, finalizer, label};
use navarch_runtime::{Key, Next, Precondition};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::is_own;
use super::obstacle::Obstacle;
use crate::hub::Hub;
use crate::status::Awaits;
use crate::templates::{GroupKind, StoredTemplate, TemplateKey, Watched};
use crate::works::StoredWork;
use crate::{namespaces, status};
use navarch_runtime::finalizers::{self, key_of};

/// Asks for the deletion of a deleted binding's Works, and lets the binding go. Each Work sees to its own objects.
pub async fn retire(hub: &Hub, binding: &Binding) -> anyhow::Result<()> {
    let key = key_of(&binding.metadata);
    let template = hub.templates.get(&TemplateKey::referenced(&binding.spec.resource));
    let template =
        template.filter(|it| !it.terminating && it.facts.uid == binding.spec.resource.uid && is_own(it, binding));
    let keeper = template.as_deref().filter(|template| keeps_copies(hub, template));
    if !is_live(hub, keeper).await? {
        if is_preserved(hub, binding) {
            for work in hub.works_of(&key) {
                hub.works.set_terms(&work, |spec| spec.preserve_resources_on_deletion = true).await?;
            }
        }
        remove_works(hub, &key).await?;
        if template.is_some() && keeper.is_none() {
            status::clear_template(hub, binding).await;
        }
    }
    let ours = [binding.finalizer(), finalizer::DEPENDENCIES];
    let released = finalizers::release(&hub.client, hub.bindings.cache(&key), &binding.metadata, &ours).await;
    released.with_context(|| format!("cannot remove the finalizer of binding {key}"))
}

/// Whether a template that has outlived its binding is about to get another, or must not lose its copies. Its Works
/// then stay, until the next binding takes them over or [`sweep`] finds the template gone.
fn keeps_copies(hub: &Hub, template: &StoredTemplate) -> bool {
    let facts = &template.facts;
    let is_protected =
        facts.labels.get(label::DELETION_PROTECTED).is_some_and(|it| it == label::DELETION_PROTECTED_ALWAYS);
    let is_claimed =
        hub.skips.template(facts).is_none() && navarch_planner::claim(facts, &hub.policy_index.read()).policy.is_some();
    is_protected || is_claimed
}

/// The garbage collector may know of a template's deletion before our watch does.
async fn is_live(hub: &Hub, template: Option<&StoredTemplate>) -> anyhow::Result<bool> {
    let Some(template) = template else { return Ok(false) };
    let TemplateKey { kind, key } = template.template_key();
    let watched = hub.templates.of_kind(&kind).context("its kind is no longer watched")?;
    let live = hub.client.get::<Value>(watched.cache.resource(), &key).await?;
    Ok(live.is_some_and(|live| live["metadata"]["uid"] == template.facts.uid.as_str()))
}

/// A deletion can overtake the edit that made its policy preserve, so the policy itself is asked too.
fn is_preserved(hub: &Hub, binding: &Binding) -> bool {
    let namespaced = binding.annotation(annotation::POLICY_NAME).map(|name| (binding.namespace(), name));
    let claim = namespaced.or(binding.annotation(annotation::CLUSTER_POLICY_NAME).map(|name| (None, name)));
    let policy = claim.and_then(|(namespace, name)| hub.policy_index.read().get(namespace, name).cloned());
    binding.spec.preserve_resources_on_deletion
        || policy.is_some_and(|policy| policy.spec.preserve_resources_on_deletion)
}

/// Deletes the bindings whose owner was an earlier object of the template's name, and returns whether there are any.
/// The garbage collector would too, but it can take half a minute to learn of a new kind.
pub async fn delete_outlived(
    hub: &Hub,
    watched: &Watched,
    template: Option<&StoredTemplate>,
    bindings: &[Arc<Binding>],
) -> anyhow::Result<bool> {
    let mut any = false;
    for binding in bindings {
        let resource = &binding.spec.resource;
        let mut owners = binding.metadata.owner_references.iter().flatten();
        let owner =
            owners.find(|it| it.controller == Some(true) && (&it.kind, &it.name) == (&resource.kind, &resource.name));
        let Some(owner) = owner.filter(|owner| template.is_none_or(|template| template.facts.uid != owner.uid)) else {
            continue;
        };
        any = true;
        let live =
            hub.client.get::<Value>(watched.cache.resource(), &Key::new(&resource.namespace, &resource.name)).await?;
        if live.is_none_or(|live| live["metadata"]["uid"] != owner.uid.as_str()) {
            // A deletion that orphans removes the owner first, which this version would not show.
            let (key, version) = (key_of(&binding.metadata), binding.metadata.resource_version.as_deref());
            let unchanged = Precondition::Version(version.unwrap_or_default());
            let deleted = hub.client.delete(hub.bindings.cache(&key).resource(), &key, unchanged).await;
            deleted.with_context(|| format!("cannot delete binding {key}"))?;
        }
    }
    Ok(any)
}

pub fn report_missing_template(hub: &Hub, binding: &Binding) {
    if binding.metadata.owner_references.iter().flatten().all(|owner| owner.controller != Some(true)) {
        let clusters = binding.spec.clusters.iter().map(|it| (it.name.clone(), Some(Obstacle::NoTemplate.to_string())));
        status::note_delivery(hub, binding, clusters.collect(), Awaits::Nothing);
    }
}

/// Removes the Works of a binding that went without retiring them: its finalizer was stripped, or a write that had
/// timed out landed after all. While their template exists they stay, for its next binding to take over.
pub async fn sweep(hub: Arc<Hub>, binding: Key) -> anyhow::Result<Next> {
    let works = hub.works_of(&binding);
    let Some(object) = works.iter().filter(|work| !work.terminating).find_map(|work| work.object.as_ref()) else {
        return Ok(Next::Done);
    };
    if hub.bindings.get(&binding).is_some() {
        return Ok(Next::Done);
    }
    let discovery = hub.templates.discovery();
    let template_exists = match discovery.preferred(&object.kind.group, &object.kind.kind) {
        Some(served) => hub.client.get::<IgnoredAny>(&served.resource, &object.key).await?.is_some(),
        None => discovery.served.is_empty() || !discovery.unavailable.is_empty(),
    };
    let resource = hub.bindings.cache(&binding).resource();
    if template_exists || hub.client.get::<IgnoredAny>(resource, &binding).await?.is_some() {
        return Ok(Next::Retry);
    }
    remove_works(&hub, &binding).await?;
    Ok(Next::Done)
}

async fn remove_works(hub: &Hub, binding: &Key) -> anyhow::Result<()> {
    let mut works = hub.works_of(binding);
    works.retain(|work| !crate::rollouts::holds(hub, work));
    join_all(works.iter().map(|work| remove_work(hub, work))).await.into_iter().collect()
}

/// Deletes a binding's Work. That of a namespace which is also synced goes back to namespace sync instead, because
/// deleting it would empty the namespace.
pub async fn remove_work(hub: &Hub, work: &StoredWork) -> anyhow::Result<()> {
    let name = work.object.as_ref().filter(|_| is_synced_namespace(work)).map(|object| &object.key.name);
    match name.and_then(|name| namespaces::synced(hub, name)).zip(hub.open_cluster(work.cluster())) {
        Some((namespace, cluster)) => namespaces::deliver(hub, &namespace, &cluster).await,
        None => hub.works.delete(work).await,
    }
}

/// Whether namespace sync would write this very Work.
pub fn is_synced_namespace(work: &StoredWork) -> bool {
    work.object.as_ref().is_some_and(|object| {
        object.kind == GroupKind::namespace()
            && work.key == crate::unbound::Unbound::key(work.cluster(), "Namespace", &object.key.name)
    })
}
