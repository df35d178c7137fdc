//! Keeps a staged workload and the dependencies of its revision together in each cluster.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use navarch_api::binding::Binding;
use navarch_runtime::Key;

use super::obstacle::Obstacle;
use super::staging::Staging;
use super::work::Stop;
use super::{Pass, dependencies};
use crate::hub::Hub;
use crate::rollouts::{Copies, StoredPart, Tracked};
use crate::templates::{StoredTemplate, TemplateKey};
use crate::works::StoredWork;
use navarch_runtime::finalizers::key_of;

impl Pass<'_> {
    /// A dependency that must be in the cluster as its revision has it, before `work` moves to that revision.
    pub(super) fn awaited_part(&self, cluster: &str, work: Option<&StoredWork>) -> Option<String> {
        let rollout = self.staging.rollout()?;
        let revision = rollout.status().revision_of(cluster)?;
        if work.is_some_and(|work| revision.parts.first().is_some_and(|own| own.stored_as == work.part)) {
            return None;
        }
        // Only a step forward may be held up by another rollout, and never a rollback or a failover.
        let is_forward = work.is_some() && Some(revision.number) != rollout.status().stable_revision;
        revision.dependencies().iter().filter(|part| part.stored_as.is_some()).find_map(|part| {
            let object = rollout.locate(&part.resource);
            let has_arrived = Copies::of(self.hub, &object).holding(cluster, part).is_some_and(|work| work.answered);
            (!has_arrived && (is_forward || !rollout.is_opposed(self.hub, cluster, part))).then(|| object.to_string())
        })
    }
}

/// Delivers, from what is stored, the dependencies that a cluster's revision has and that no longer follow the
/// workload by themselves. A generated ConfigMap, for one, is pruned from the hub as soon as its successor is there.
pub async fn restore_dependencies(hub: &Hub, rollout: &Tracked) -> anyhow::Result<()> {
    let workload = rollout.object();
    let Some(parent) = hub.bindings_of(&workload).into_iter().find(|binding| !binding.is_terminating()) else {
        return Ok(());
    };
    let is_following = |object: &TemplateKey| {
        let parents = hub.templates.get(object).filter(|it| !it.terminating).map(|it| dependencies::parents(hub, &it));
        parents.iter().flatten().any(|it| TemplateKey::referenced(&it.spec.resource) == workload)
    };
    for part in rollout.status().revisions.iter().flat_map(|revision| revision.dependencies()) {
        let object = rollout.locate(&part.resource);
        let stored = part.stored_as.as_ref().and_then(|name| hub.rollouts.store.get(name, &object));
        let is_left = || hub.templates.of_kind(&object.kind).is_some() && !is_following(&object);
        let Some(stored) = stored.filter(|_| is_left()) else { continue };
        let copies = Copies::of(hub, &object);
        let mut clusters = Copies::of(hub, &workload).placed;
        clusters.retain(|it| rollout.part_in(it, &object) == Some(part) && copies.holding(it, part).is_none());
        for cluster in clusters {
            restore(hub, &parent, &stored, &cluster).await?;
        }
    }
    Ok(())
}

async fn restore(hub: &Hub, parent: &Binding, part: &StoredPart, cluster: &str) -> anyhow::Result<()> {
    let (key, object) = (&part.object, part.content().object);
    let Some(watched) = hub.templates.of_kind(&key.kind) else { return Ok(()) };
    let Some(namespace) = hub.namespaces.get(&Key::cluster(&key.key.namespace)) else { return Ok(()) };
    let template = Arc::new(StoredTemplate::decode(watched.cache.resource(), &object.to_string())?);
    // It is never stored. The Work names it, so that the template's next binding takes the Work over.
    let mut binding = dependencies::attached(&template);
    binding.spec.conflict_resolution = parent.spec.conflict_resolution;
    binding.spec.preserve_resources_on_deletion = parent.spec.preserve_resources_on_deletion;
    let (staging, works) = (Staging::of(hub, &template).await, hub.works_of(&key_of(&binding.metadata)));
    let searches = hub.searches.load(Ordering::SeqCst);
    let pass = Pass { hub, key, template, object, allowed: namespace.allowed.clone(), staging, searches };
    match pass.write_work(&binding, cluster, None, &works).await {
        Ok(_) | Err(Stop::Obstacle(Obstacle::Replacing | Obstacle::NoCluster | Obstacle::NotAllowed(_))) => Ok(()),
        Err(Stop::Obstacle(obstacle)) => anyhow::bail!("cannot restore {key} in {cluster}: {obstacle}"),
        Err(Stop::Error(error)) => Err(error),
    }
}
