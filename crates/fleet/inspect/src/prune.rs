//! Takes the files for the whole of their namespaces, and removes the rest from a snapshot.
//!
//! Files that Helm has rendered stand only for their releases.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use navarch_api::keys::label;
use navarch_api::{GroupKind, ObjectRef, kinds};
use navarch_manifests::Document;
use navarch_runtime::{Resource, Scope};
use serde_json::Value;

use crate::admit::own_kind;
use crate::helm::{self, Release};
use crate::hooks::Hook;
use crate::hub::Hub;
use crate::snapshot::Snapshot;
use crate::world::BINDINGS;
use crate::{Action, Error, HubChange};

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Prune {
    /// Limits pruning to objects with these labels. Cluster-scoped objects are pruned only with one.
    pub selector: Option<String>,
}

pub async fn apply(
    hub: &mut Hub<'_>,
    prune: &Prune,
    files: &BTreeMap<ObjectRef, Document>,
    releases: &BTreeSet<Release>,
    before: &mut Snapshot,
    after: &mut Snapshot,
) -> Result<Vec<HubChange>, Error> {
    let is_covered =
        |object: &Value| releases.is_empty() || Release::of(object).is_some_and(|it| releases.contains(&it));
    let is_left_over = |object: &Value| {
        let is_spared = is_automatic(object) || Hook::of(object).is_some() || helm::outlives_upgrades(object);
        is_covered(object) && !files.contains_key(&ObjectRef::of(object)) && !is_spared
    };
    let mut pruned = BTreeSet::new();
    for (resource, namespace) in places(hub, prune, files, before) {
        if let Some(team) = hub.team
            && !team.may_read(hub, &GroupKind::new(&resource.api_version(), &resource.kind)).await?
        {
            // A kind that the files lack, and that the team cannot read, is the platform's to prune.
            if files.keys().any(|id| id.is(&resource.group, &resource.kind)) {
                hub.leave_out(&resource.plural);
            }
            continue;
        }
        let scope = Scope::namespace(namespace).labels(prune.selector.clone().unwrap_or_default());
        let listed = match hub.list(&resource, &scope).await {
            Err(Error::Hub { source, .. }) if source.code() == Some(400) => {
                return Err(Error::Argument(format!("the selector is not valid: {source}")));
            }
            listed => hub.tolerate(listed)?,
        };
        for object in listed.into_iter().filter(is_left_over) {
            let id = ObjectRef::of(&object);
            if object["metadata"]["labels"][label::DELETION_PROTECTED] == label::DELETION_PROTECTED_ALWAYS {
                hub.warnings.push(format!("{id} is not in the files, but is protected from deletion"));
            } else {
                before.objects.entry(id.clone()).or_insert_with(|| Arc::new(object));
                pruned.insert(id);
            }
        }
    }
    remove(after, &pruned);
    Ok(pruned.into_iter().map(|id| HubChange { id, action: Action::Delete }).collect())
}

/// In the files' namespaces: their kinds, policies, and whatever is propagated. Outside them: only their kinds.
fn places(hub: &Hub, prune: &Prune, files: &BTreeMap<ObjectRef, Document>, live: &Snapshot) -> Vec<(Resource, String)> {
    let namespaces: BTreeSet<_> =
        files.keys().map(|id| if id.is_namespace() { &id.name } else { &id.namespace }).collect();
    let present = live.objects.keys().filter(|id| !id.namespace.is_empty() && namespaces.contains(&id.namespace));
    let ids = files.keys().chain(present).filter(|id| !BINDINGS.iter().any(|kind| kind.includes(id)));
    let mut places = Vec::new();
    for id in ids.map(|id| ((&id.group, &id.kind), id)).collect::<BTreeMap<_, _>>().into_values() {
        let served = hub.discovery.preferred(&id.group, &id.kind).map(|served| served.resource.clone());
        match own_kind(id).map(|kind| hub.own(&kind)).or(served) {
            Some(resource) if resource.namespaced => {
                places
                    .extend(namespaces.iter().filter(|it| !it.is_empty()).map(|it| (resource.clone(), it.to_string())));
            }
            Some(resource) if prune.selector.is_some() && !kinds::CLUSTER.includes(id) => {
                places.push((resource, String::new()))
            }
            _ => {}
        }
    }
    places
}

/// Whether a controller made the object, so that no file should hold it.
fn is_automatic(object: &Value) -> bool {
    let id = ObjectRef::of(object);
    object["metadata"]["ownerReferences"].as_array().is_some_and(|owners| !owners.is_empty())
        || matches!(
            (id.group.as_str(), id.kind.as_str(), id.name.as_str()),
            ("", "ServiceAccount", "default") | ("", "ConfigMap", "kube-root-ca.crt") | ("", "Service", "kubernetes")
        )
}

/// A Namespace takes its contents with it. The bindings stay, for the planner to end.
fn remove(snapshot: &mut Snapshot, pruned: &BTreeSet<ObjectRef>) {
    let is_gone = |id: &ObjectRef| pruned.contains(id) || pruned.contains(&ObjectRef::of_namespace(&id.namespace));
    let is_binding = |id: &ObjectRef| BINDINGS.iter().any(|kind| kind.includes(id));
    let gone = snapshot.objects.extract_if(.., |id, _| is_gone(id) && !is_binding(id)).map(|(id, _)| id);
    snapshot.deleted = gone.filter(|id| own_kind(id).is_none()).collect();
}
