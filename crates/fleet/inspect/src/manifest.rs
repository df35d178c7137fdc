//! The manifest that the hub has recorded for one object in one cluster.

use navarch_api::binding::Binding;
use navarch_api::{ObjectRef, kinds, names};
use navarch_membership::works::Wanted;
use navarch_runtime::{Client, Key};
use serde::Deserialize;
use serde_json::Value;

use crate::hub::Hub;
use crate::related::binding_names;
use crate::{Error, RolloutTarget};

pub struct Recorded {
    /// There is more than one only while an override renames the copy.
    pub manifests: Vec<Value>,
    pub is_suspended: bool,
}

/// `kind` is spelt as for `kubectl`.
pub async fn manifests(
    client: &Client,
    kind: &str,
    namespace: &str,
    name: &str,
    cluster: &str,
) -> Result<Recorded, Error> {
    let hub = Hub::connect(client).await?;
    let RolloutTarget { id, .. } = RolloutTarget::within(&hub, kind, namespace, name)?;
    if hub.get(&hub.own(&kinds::CLUSTER), &Key::cluster(cluster)).await?.is_none() {
        return Err(Error::NotFound(format!("the hub has no cluster {cluster}; `navarch status` lists them")));
    }
    let mut works = Vec::new();
    for binding in bindings_of(&hub, &id).await? {
        let selector = format!("{}={}", binding.id_label(), binding.permanent_id().unwrap_or_default());
        works.extend(hub.works_in(cluster, Wanted::Labelled(&selector)).await?);
    }
    if works.is_empty() {
        works = hub.works_in(cluster, Wanted::Named(&names::work_name(&id.kind, &id.namespace, &id.name))).await?;
        works.retain(|work| work.spec.workload.manifests.iter().any(|manifest| ObjectRef::of(manifest) == id));
    }
    works.retain(|work| !work.is_terminating());
    if works.is_empty() {
        let place = if id.namespace.is_empty() { String::new() } else { format!(" -n {}", id.namespace) };
        let hint = format!("`navarch explain {kind}/{name}{place}` says where it goes, and why");
        return Err(Error::NotFound(format!("the hub sends no {id} to {cluster}; {hint}")));
    }
    let is_suspended = works.iter().any(|work| work.spec.suspend_dispatching);
    Ok(Recorded { manifests: works.into_iter().flat_map(|work| work.spec.workload.manifests).collect(), is_suspended })
}

async fn bindings_of(hub: &Hub<'_>, id: &ObjectRef) -> Result<Vec<Binding>, Error> {
    let kind = Binding::kind_in(&id.namespace);
    let mut found = Vec::new();
    for name in binding_names(id) {
        let stored = hub.get(&hub.own(kind), &Key::new(&id.namespace, name)).await?;
        found.extend(stored.and_then(|it| Binding::deserialize(it).ok()).filter(|binding| binding.template() == *id));
    }
    Ok(found)
}
