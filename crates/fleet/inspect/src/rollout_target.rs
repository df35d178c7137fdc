//! Finds the live rollouts that a command names: by an object, by a release, or by labels.

use std::collections::{BTreeMap, BTreeSet};

use navarch_api::rollout::{RELEASE_LABEL, STAGED_ROLLOUT, StagedRollout, is_release, release_ref};
use navarch_api::{GroupKind, Gvk, ObjectRef, names};
use navarch_runtime::{Client, Key, Resource, Scope};

use crate::hub::{Hub, is_forbidden};
use crate::{Error, spelling};

/// An object or a release that may have a rollout.
pub struct RolloutTarget {
    pub id: ObjectRef,
    /// Where the hub serves the object itself. For a release, its StagedRollout.
    pub resource: Resource,
}

impl RolloutTarget {
    pub const ROLLOUTS: Resource =
        Resource::namespaced(STAGED_ROLLOUT.group, STAGED_ROLLOUT.version, STAGED_ROLLOUT.kind, STAGED_ROLLOUT.plural);

    /// Each kind is `release`, or spelt as for `kubectl`. `namespace` is ignored for a cluster-scoped kind.
    pub async fn resolve(client: &Client, namespace: &str, named: &[(String, String)]) -> Result<Vec<Self>, Error> {
        let hub = Hub::connect(client).await?;
        let resolve = |(kind, name): &(String, String)| match means_release(kind) {
            true => Ok(Self { id: release_ref(namespace, name), resource: Self::ROLLOUTS }),
            false => Self::within(&hub, kind, namespace, name),
        };
        named.iter().map(resolve).collect()
    }

    pub(crate) fn within(hub: &Hub, kind: &str, namespace: &str, name: &str) -> Result<Self, Error> {
        let resource = spelling::resolve(&hub.discovery, kind)?.resource.clone();
        let gvk = Gvk::new(&resource.api_version(), &resource.kind);
        Ok(Self { id: ObjectRef::new(gvk, if resource.namespaced { namespace } else { "" }, name), resource })
    }

    /// What is rolled out with an object of the namespace that has these labels, and this kind if one is given.
    pub async fn select(
        client: &Client,
        namespace: &str,
        kind: Option<&str>,
        labels: &str,
    ) -> Result<Vec<Self>, Error> {
        let hub = Hub::connect(client).await?;
        let only =
            kind.filter(|kind| !means_release(kind)).map(|kind| Self::within(&hub, kind, namespace, "")).transpose()?;
        let mut by_kind = BTreeMap::<GroupKind, BTreeMap<Key, ObjectRef>>::new();
        for rollout in list(client, namespace, "").await? {
            let is_near = |it: &ObjectRef| it.namespace == namespace || (it.namespace.is_empty() && only.is_some());
            for object in
                rollout.members().filter(is_near).filter(|_| rollout.is_release() || !kind.is_some_and(means_release))
            {
                by_kind.entry(object.group_kind()).or_default().insert(object.key(), rollout.object());
            }
        }
        by_kind.retain(|kind, _| only.as_ref().is_none_or(|only| only.id.group_kind() == *kind));
        let mut found = BTreeMap::new();
        for (kind, subjects) in by_kind {
            let Some(resource) = hub.discovery.preferred(&kind.group, &kind.kind).map(|it| &it.resource) else {
                continue;
            };
            let scope = if resource.namespaced { Scope::namespace(namespace) } else { Scope::all() };
            let objects = match hub.list(resource, &scope.labels(labels)).await {
                // An approver may well be unable to list a release's Secrets.
                Err(error) if is_forbidden(&error) && only.is_none() => continue,
                objects => objects?,
            };
            for subject in objects.iter().filter_map(|object| subjects.get(&Key::of(object))) {
                found.insert(subject.clone(), if is_release(subject) { Self::ROLLOUTS } else { resource.clone() });
            }
        }
        Ok(found.into_iter().map(|(id, resource)| Self { id, resource }).collect())
    }

    /// An object's rollout may be that of its release. A release that the namespace lacks is a cluster-wide one.
    pub async fn rollout(&self, client: &Client) -> Result<Option<StagedRollout>, Error> {
        if let Some(rollout) = get(client, &self.id).await? {
            return Ok(Some(rollout));
        }
        if is_release(&self.id) {
            return match get(client, &release_ref("", &self.id.name)).await {
                Err(error) if is_forbidden(&error) => Ok(None),
                found => found,
            };
        }
        let mut releases = match list(client, &self.id.namespace, RELEASE_LABEL).await {
            Err(error) if is_forbidden(&error) => return Ok(None),
            releases => releases?,
        };
        let own = releases.iter().position(|release| release.members().any(|member| member == self.id));
        let position = own.or_else(|| releases.iter().position(|release| release.objects().any(|it| it == self.id)));
        Ok(position.map(|position| releases.swap_remove(position)))
    }

    /// The names of the releases that can be seen from a namespace.
    pub async fn releases(client: &Client, namespace: &str) -> Result<BTreeSet<String>, Error> {
        Ok(list(client, namespace, RELEASE_LABEL).await?.iter().map(|release| release.object().name).collect())
    }
}

/// Another kind of that name is given with its group.
pub(crate) fn means_release(kind: &str) -> bool {
    ["release", "releases", "release.navarch.io", "releases.navarch.io"].contains(&kind.to_lowercase().as_str())
}

async fn get(client: &Client, subject: &ObjectRef) -> Result<Option<StagedRollout>, Error> {
    let ObjectRef { namespace, kind, group, name } = subject;
    for candidate in [names::binding_name(kind, name), names::alternative_binding_name(group, kind, namespace, name)] {
        let key = Key::new(StagedRollout::home(namespace), candidate);
        let found = client.get::<StagedRollout>(&RolloutTarget::ROLLOUTS, &key).await;
        let found = found.map_err(|source| Error::Hub { what: format!("the rollout of {subject}"), source })?;
        if let Some(rollout) = found.filter(|it| it.object() == *subject) {
            return Ok(Some(rollout));
        }
    }
    Ok(None)
}

/// Those of the namespace, and the cluster-wide ones if they may be read.
async fn list(client: &Client, namespace: &str, labels: &str) -> Result<Vec<StagedRollout>, Error> {
    let within = async |namespace| {
        let home = StagedRollout::home(namespace);
        let listed =
            client.list::<StagedRollout>(&RolloutTarget::ROLLOUTS, &Scope::namespace(home).labels(labels)).await;
        listed.map_err(|source| Error::Hub { what: format!("the rollouts in namespace {home}"), source })
    };
    let mut rollouts = within(namespace).await?;
    if !namespace.is_empty() {
        rollouts
            .extend(within("").await.or_else(|error| if is_forbidden(&error) { Ok(Vec::new()) } else { Err(error) })?);
    }
    Ok(rollouts)
}
