//! Finds what is held, on the hub, and what is released or orphaned, in the member.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use navarch_api::binding::Binding;
use navarch_api::keys::{annotation, label};
use navarch_api::removal::{self, Released};
use navarch_api::work::Work;
use navarch_api::{Key, ObjectRef, kinds};
use navarch_member::occupants::{Listed, list_everything, owns_claims};
use navarch_membership::works::{self, Wanted};
use navarch_planner::brake::HeldRemovals;
use navarch_runtime::{Discovery, Scope};
use serde_json::Value;

use super::{Handle, Leftover, Pruner, State, resource};

impl Pruner {
    /// By state, and then by name.
    pub async fn find(&self) -> anyhow::Result<Vec<Leftover>> {
        let mut found = self.held().await?;
        found.extend(self.unmanaged().await?);
        found.sort_by(|a, b| (a.state, &a.object).cmp(&(b.state, &b.object)));
        Ok(found)
    }

    pub(super) async fn works(&self) -> anyhow::Result<Vec<Work>> {
        works::list_in(&self.hub, &[&self.cluster], Wanted::All).await.context("cannot list the cluster's Works")
    }

    async fn held(&self) -> anyhow::Result<Vec<Leftover>> {
        let (works, mut bindings) = (self.works().await?, BTreeMap::new());
        for kind in [kinds::RESOURCE_BINDING, kinds::CLUSTER_RESOURCE_BINDING] {
            let listed = self.hub.list::<Binding>(&resource(&kind), &Scope::all()).await;
            bindings.extend(listed.context("cannot list the bindings")?.into_iter().map(|it| (it.key(), it)));
        }
        let (mut found, hub_kinds) = (Vec::new(), Discovery::read(&self.hub).await?);
        for work in works.iter().filter(|work| !work.is_terminating()) {
            let (Some(manifest), Some(binding)) = (work.spec.workload.manifests.first(), binding_of(work)) else {
                continue;
            };
            let object = ObjectRef::of(manifest);
            let held = match bindings.get(&binding) {
                Some(binding) => self.braked(work, binding, &bindings),
                None if self.is_unclaimed(&hub_kinds, &object).await? => {
                    let (key, uid) = (work.key(), work.metadata.uid.clone().unwrap_or_default());
                    Some(("no policy claims it, and its binding was deleted".into(), Handle::Work { key, uid }))
                }
                None => None,
            };
            if let Some((why, handle)) = held {
                found.push(Leftover {
                    object,
                    state: State::Held,
                    holds_data: removal::holds_data(manifest),
                    why,
                    handle,
                });
            }
        }
        Ok(found)
    }

    fn braked(&self, work: &Work, binding: &Binding, all: &BTreeMap<Key, Binding>) -> Option<(String, Handle)> {
        let cluster = &self.cluster;
        if let Some(held) = HeldRemovals::of(binding).get(cluster) {
            let earlier =
                binding.annotation(annotation::CONFIRM_REMOVAL).map(|it| format!("{it},")).unwrap_or_default();
            let confirmation = format!("{earlier}{}@{cluster}", held.code);
            let why = format!("an edit of {} takes {} objects out of the cluster", held.edited, held.objects);
            return Some((why, Handle::Confirm { binding: binding.key(), confirmation, work: work.key() }));
        }
        // A parent that has a reason to stay lists the cluster, and holds no removal from it.
        let (mut parents, mut stays) = (Vec::new(), binding.spec.clusters.iter().any(|target| target.name == *cluster));
        for parent in &binding.spec.required_by {
            let bound = all.get(&Key::new(&parent.namespace, &parent.name));
            let holds = bound.is_some_and(|parent| HeldRemovals::of(parent).get(cluster).is_some());
            parents.extend(bound.filter(|_| holds).map(Binding::key));
            stays |= !holds && parent.clusters.iter().any(|target| target.name == *cluster);
        }
        (!parents.is_empty() && !stays)
            .then(|| ("only workloads that are held need it".into(), Handle::Follow { work: work.key(), parents }))
    }

    /// A template that a policy claims is about to get its binding back.
    async fn is_unclaimed(&self, hub_kinds: &Discovery, object: &ObjectRef) -> anyhow::Result<bool> {
        let Some(served) = hub_kinds.preferred(&object.group, &object.kind) else { return Ok(false) };
        let template = self.hub.get::<Value>(&served.resource, &object.key()).await?;
        let is_claimed = |it: &Value| {
            [label::POLICY_ID, label::CLUSTER_POLICY_ID].iter().any(|key| it["metadata"]["labels"][key].is_string())
        };
        Ok(template.is_some_and(|template| !is_claimed(&template)))
    }

    /// What is released or orphaned.
    pub(super) async fn unmanaged(&self) -> anyhow::Result<Vec<Leftover>> {
        let mut found = Vec::new();
        for listed in self.labelled(label::RELEASED).await? {
            let released = listed.annotation(annotation::RELEASED).and_then(Released::decode);
            let Some(Released { reason, stateful_set, .. }) = released.filter(|it| it.hub == self.hub_id) else {
                continue;
            };
            let why = match stateful_set {
                Some(set) => format!("StatefulSet {set} has left it behind, since {reason}"),
                None if listed.object.is("apps", "StatefulSet") => format!("{reason}; its claims may go with it"),
                None => reason.to_string(),
            };
            found.push(leftover(listed, State::Released, true, why));
        }
        let copies = self.labelled(label::MANAGED).await?;
        // Read second: a Work exists before its copy, so a new copy cannot pass for an orphan.
        let works = self.works().await?;
        let delivered: BTreeSet<_> = works
            .iter()
            .filter(|work| !work.is_terminating())
            .flat_map(|work| &work.spec.workload.manifests)
            .map(ObjectRef::of)
            .collect();
        let ids: BTreeSet<_> = works.iter().filter_map(Work::permanent_id).collect();
        for listed in copies.into_iter().filter(|listed| !delivered.contains(&listed.object)) {
            let Some(id) = listed.label(label::WORK_ID).filter(|id| !ids.contains(id)) else { continue };
            let is_ours = listed.annotation(annotation::DELIVERED_BY) == Some(&removal::delivered_by(&self.hub_id, id));
            let is_for_cluster = listed.annotation(annotation::WORK_NAMESPACE) == Some(&self.execution_namespace());
            // What a controller makes from a copy can inherit its marks.
            let is_derived = listed.metadata.owner_references.iter().flatten().any(|it| it.controller == Some(true));
            if is_ours && is_for_cluster && !is_derived {
                let holds_data = self.holds_data(&listed).await?;
                found.push(leftover(listed, State::Orphaned, holds_data, "the hub has no Work for it".into()));
            }
        }
        found.retain(|it| !delivered.contains(&it.object));
        Ok(found)
    }

    async fn labelled(&self, label: &str) -> anyhow::Result<Vec<Listed>> {
        let scope = Scope::all().labels(format!("{label}=true"));
        let mut listed = list_everything(&self.member, &self.discovery, &scope, |_| true).await;
        // A CRD may have been deleted since the kinds were read.
        if listed.as_ref().is_err_and(|error| error.downcast_ref().is_some_and(navarch_runtime::Error::is_not_found)) {
            listed = list_everything(&self.member, &Discovery::read(&self.member).await?, &scope, |_| true).await;
        }
        let mut listed = listed.with_context(|| format!("cannot look through {}", self.cluster))?;
        listed.retain(|it| it.metadata.deletion_timestamp.is_none());
        Ok(listed)
    }

    async fn holds_data(&self, Listed { resource, object, metadata }: &Listed) -> anyhow::Result<bool> {
        let live = self.member.get::<Value>(resource, &object.key()).await?.unwrap_or_default();
        let uid = metadata.uid.as_deref().unwrap_or_default();
        Ok(removal::holds_data(&live)
            || (removal::may_own_claims(object) && owns_claims(&self.member, &object.namespace, uid).await?))
    }
}

fn leftover(Listed { resource, object, metadata }: Listed, state: State, holds_data: bool, why: String) -> Leftover {
    Leftover { object, state, holds_data, why, handle: Handle::Object { resource, listed: Box::new(metadata) } }
}

fn binding_of(work: &Work) -> Option<Key> {
    let name = work.annotation(annotation::BINDING_NAME).or(work.annotation(annotation::CLUSTER_BINDING_NAME))?;
    Some(Key::new(work.annotation(annotation::BINDING_NAMESPACE).unwrap_or_default(), name))
}
