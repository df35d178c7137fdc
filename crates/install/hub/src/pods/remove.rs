//! Takes a hub out of its host: the API server's clients first, then the API server, then etcd, then all else.
//!
//! Only objects with the hub's label are touched, and its members not at all.

use navarch_controlplane::pods::WORKLOAD_LABEL;
use navarch_runtime::{Client, Key, Resource, Scope};

use super::host::{self, BUDGETS, CLAIMS};
use super::record::Record;
use super::{Names, hosting};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    /// etcd's claims stay, with the keys and the description that it takes to use them again.
    Keep,
    Purge,
}

/// The order within a wave does not matter, but each wave is gone before the next is deleted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wave {
    Clients,
    ApiServer,
    Etcd,
    Volumes,
    Rest,
    /// Without these the volumes are of no use, so they go last.
    Keys,
}

/// One pass. Returns what it waits for, or `None` once the hub is gone.
pub async fn remove(host: &Client, names: &Names, data: Data) -> anyhow::Result<Option<String>> {
    let to_delete = to_delete(host, names, data).await?;
    for wave in [Wave::Clients, Wave::ApiServer, Wave::Etcd, Wave::Volumes, Wave::Rest, Wave::Keys] {
        let mut terminating = None;
        for (_, resource, key) in to_delete.iter().filter(|(it, ..)| *it == wave) {
            // Pods go with their workload.
            if *resource != Resource::PODS {
                host::delete(host, resource, key).await?;
                hosting::release(host, resource, key).await?;
            }
            if [Resource::PODS, CLAIMS].contains(resource) && host::get(host, resource, key).await?.is_some() {
                terminating = Some(format!("{} {key} to go", resource.kind));
            }
        }
        if terminating.is_some() {
            return Ok(terminating);
        }
    }
    Ok(None)
}

/// What [`remove`] would delete, as `KIND NAMESPACE/NAME`, in order.
pub async fn removable(host: &Client, names: &Names, data: Data) -> anyhow::Result<Vec<String>> {
    let to_delete =
        to_delete(host, names, data).await?.into_iter().filter(|(_, resource, _)| *resource != Resource::PODS);
    Ok(to_delete.map(|(_, resource, key)| format!("{} {key}", resource.kind)).collect())
}

async fn to_delete(host: &Client, names: &Names, data: Data) -> anyhow::Result<Vec<(Wave, Resource, Key)>> {
    // A claim has only the labels by which its StatefulSet selects pods.
    let claims = format!("{WORKLOAD_LABEL} in ({},{})", names.etcd(), names.datastore());
    let labelled = [
        Resource::DEPLOYMENTS,
        Resource::STATEFUL_SETS,
        Resource::PODS,
        Resource::SERVICES,
        BUDGETS,
        Resource::ROLE_BINDINGS,
        Resource::ROLES,
        Resource::SERVICE_ACCOUNTS,
        Resource::SECRETS,
        Resource::CONFIG_MAPS,
    ];
    let scopes = labelled.map(|resource| (resource, names.scope())).into_iter();
    let mut to_delete = Vec::new();
    for (resource, scope) in scopes.chain([(CLAIMS, Scope::namespace(&names.namespace).labels(claims))]) {
        for object in host::list(host, &resource, &scope).await? {
            let key = Key::of(&object);
            let wave = wave(names, &resource, &key.name, host::text(&object["metadata"]["labels"][WORKLOAD_LABEL]));
            if data == Data::Purge || !matches!(wave, Wave::Volumes | Wave::Keys) {
                to_delete.push((wave, resource.clone(), key));
            }
        }
    }
    // Without hosting, the caller may have no rights outside the namespace.
    let is_hosting = match Record::read(host, names).await {
        Ok(record) => record.is_some_and(|record| record.hub.hosting),
        Err(error) if error.is::<navarch_runtime::Error>() => return Err(error),
        Err(_unreadable) => true,
    };
    if is_hosting {
        to_delete.extend(
            hosting::remains(host, names).await?.into_iter().map(|(resource, key)| (Wave::Rest, resource, key)),
        );
    }
    to_delete.sort_by_key(|(wave, ..)| *wave);
    Ok(to_delete)
}

fn wave(names: &Names, resource: &Resource, name: &str, workload: &str) -> Wave {
    match &*resource.kind {
        "Deployment" | "StatefulSet" | "Pod" if workload == names.api_server() => Wave::ApiServer,
        "StatefulSet" | "Pod" if workload == names.etcd() || workload == names.datastore() => Wave::Etcd,
        "Deployment" | "Pod" => Wave::Clients,
        "PersistentVolumeClaim" => Wave::Volumes,
        "Secret" if names.kept_secrets().iter().any(|kept| kept == name) => Wave::Keys,
        "ConfigMap" if names.kept_config_maps().iter().any(|kept| kept == name) => Wave::Keys,
        _ => Wave::Rest,
    }
}
