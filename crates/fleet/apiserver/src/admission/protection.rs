//! Refuses to delete what the hub itself stands on.
//!
//! Each of these deletions would take Works, credentials or revisions with it, and the members' objects would follow.
//! The Clusters are read from the API server, and if they cannot be, nothing is deleted.

use navarch_api::cluster::Cluster;
use navarch_api::keys::{label, namespace};
use navarch_api::{kinds, names};
use navarch_membership::objects::resource;
use navarch_runtime::admission::Request;
use navarch_runtime::serving::Failure;
use navarch_runtime::{Client, Resource, Scope};
use serde_json::value::RawValue;

enum Guarded<'a> {
    Namespace(&'a str),
    Crd(&'a str),
    ClusterApi(&'a str),
}

/// Why the deletion must not go ahead, if it must not.
pub(super) async fn objection(hub: &Client, request: &Request) -> Result<Option<String>, Failure> {
    let Some(guarded) = guarded(request) else { return Ok(None) };
    let listed: Vec<Box<RawValue>> = match hub.list(&resource(&kinds::CLUSTER), &Scope::all()).await {
        Err(error) if error.is_not_found() => Vec::new(),
        listed => listed?,
    };
    let clusters: Result<Vec<_>, _> = listed.iter().map(|it| navarch_membership::decode_cluster(it.get())).collect();
    Ok(judge(&guarded, &clusters.map_err(navarch_runtime::Error::from)?))
}

fn guarded(request: &Request) -> Option<Guarded<'_>> {
    // The request itself has no name when a whole collection is deleted.
    let metadata = &request.old_object["metadata"];
    let name = metadata["name"].as_str()?;
    if metadata["labels"][label::UNPROTECTED] == "true" || !metadata["deletionTimestamp"].is_null() {
        return None;
    }
    let is = |resource: Resource| request.kind.group == resource.group && request.kind.kind == resource.kind;
    if is(Resource::NAMESPACES) {
        Some(Guarded::Namespace(name))
    } else if is(Resource::CRDS) && navarch_api::crds().iter().any(|crd| crd["metadata"]["name"] == name) {
        Some(Guarded::Crd(name))
    } else if is(Resource::API_SERVICES) && name == kinds::PUBLIC_CLUSTER.api_service() {
        Some(Guarded::ClusterApi(name))
    } else {
        None
    }
}

fn judge(guarded: &Guarded, clusters: &[Cluster]) -> Option<String> {
    let (kind, name, cause, user) = match *guarded {
        Guarded::Namespace(name) if let Some(content) = own_content(name) => {
            return Some(format!(
                "namespace {name} is part of the hub, and holds {content}; to remove the hub, run `navarch deinit` or \
                 `navarch down --purge`"
            ));
        }
        Guarded::Namespace(name) if let Some(owner) = names::cluster_of_namespace(name) => {
            let owner = clusters.iter().find(|cluster| cluster.name() == owner && !cluster.is_terminating())?;
            ("namespace", name, "it holds the Works of", owner)
        }
        Guarded::Namespace(name) => {
            let keeps_secrets_here = |cluster: &&Cluster| {
                let mut secrets = cluster.spec.secret_ref.iter().chain(&cluster.spec.impersonator_secret_ref);
                secrets.any(|secret| secret.namespace == name)
            };
            ("namespace", name, "it holds the credentials of", clusters.iter().find(keeps_secrets_here)?)
        }
        Guarded::Crd(name) => ("CRD", name, "the hub needs its objects to run", clusters.first()?),
        // The garbage collector would take every Cluster for deleted, and remove what they own.
        Guarded::ClusterApi(name) => ("APIService", name, "it serves", clusters.first()?),
    };
    let fix = match guarded {
        Guarded::Namespace(_) => "remove that cluster",
        Guarded::Crd(_) | Guarded::ClusterApi(_) => "remove every cluster",
    };
    Some(format!(
        "{kind} {name} is in use: {cause} Cluster {}; {fix} first, with `navarch unjoin` or `navarch unregister`",
        user.name()
    ))
}

/// What the hub keeps in a namespace that it needs even without a cluster.
fn own_content(name: &str) -> Option<&'static str> {
    match name {
        namespace::SYSTEM => Some("its Lease and the Service of its Cluster API"),
        namespace::CLUSTER => Some("the members' credentials and the agents' Leases"),
        namespace::REVISIONS => Some("the revisions of staged rollouts"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// `clusters` holds `eu`, `leaving`, both or neither. An empty `expected` is for a deletion that is allowed.
    #[track_caller]
    fn check(resource: Resource, metadata: Value, clusters: &[&str], expected: &str) {
        let cluster = |name: &&str| {
            let deleted = (*name == "leaving").then_some("2025-01-01T00:00:00Z");
            let spec = json!({"syncMode": "Push", "secretRef": {"namespace": "keys", "name": name}});
            serde_json::from_value(json!({"metadata": {"name": name, "deletionTimestamp": deleted}, "spec": spec}))
        };
        let clusters: Vec<Cluster> = clusters.iter().map(cluster).collect::<Result<_, _>>().unwrap();
        let request =
            json!({"kind": {"group": resource.group, "kind": resource.kind}, "oldObject": {"metadata": metadata}});
        let request = serde_json::from_value(request).unwrap();
        let objection = guarded(&request).and_then(|guarded| judge(&guarded, &clusters)).unwrap_or_default();
        assert!(objection.contains(expected) && objection.is_empty() == expected.is_empty(), "{objection:?}");
    }

    #[test]
    fn a_namespace_stays_while_the_hub_or_a_cluster_needs_it() {
        let check =
            |name: &str, clusters, expected| check(Resource::NAMESPACES, json!({"name": name}), clusters, expected);
        check("karmada-es-eu", &["eu"], "namespace karmada-es-eu is in use: it holds the Works of Cluster eu; remove");
        check("karmada-es-leaving", &["eu", "leaving"], "");
        check("karmada-es-gone", &["eu"], "");
        check("keys", &["leaving"], "it holds the credentials of Cluster leaving");
        check("shop", &["eu"], "");
        for name in [namespace::SYSTEM, namespace::CLUSTER, namespace::REVISIONS] {
            check(name, &[], "is part of the hub");
        }
    }

    #[test]
    fn the_hubs_apis_stay_until_the_last_cluster_is_gone() {
        let (works, api) =
            (|| json!({"name": "works.work.karmada.io"}), json!({"name": "v1alpha1.cluster.karmada.io"}));
        check(Resource::CRDS, works(), &["leaving"], "CRD works.work.karmada.io is in use");
        check(Resource::CRDS, works(), &[], "");
        check(Resource::CRDS, json!({"name": "multiclusteringresses.networking.karmada.io"}), &["eu"], "");
        check(Resource::API_SERVICES, api, &["eu"], "remove every cluster first");
    }

    #[test]
    fn the_label_lifts_the_protection() {
        let metadata = json!({"name": "karmada-es-eu", "labels": {label::UNPROTECTED: "true"}});
        check(Resource::NAMESPACES, metadata, &["eu"], "");
    }
}
