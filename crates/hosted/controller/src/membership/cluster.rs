//! What a tenant's Cluster says about its tenant.

use navarch_api::cluster::Cluster;
use navarch_api::{Digest, Labels, condition, keys};
use navarch_runtime::Key;
use serde_json::{Map, Value, json};

use crate::api::TenantControlPlane;

pub(super) const HOST: &str = "navarch.io/tenant-host";
const NAMESPACE: &str = "navarch.io/tenant-namespace";
const NAME: &str = "navarch.io/tenant-name";
const UID: &str = "navarch.io/tenant-uid";
/// The keys of the labels that came from the tenant. Those that others add to the Cluster stay.
const COPIED: &str = "navarch.io/tenant-labels";
/// The [`access_digest`] under which the hub was given its credentials.
pub(super) const ACCESS: &str = "navarch.io/tenant-access";
/// A tenant's annotation. It chooses the address under which the hub reaches the tenant.
pub(super) const VIA: &str = "navarch.io/join-via";

pub(super) fn tenant_of(cluster: &Cluster) -> Key {
    Key::new(cluster.label(NAMESPACE).unwrap_or_default(), cluster.label(NAME).unwrap_or_default())
}

pub(super) fn belongs_to(cluster: &Cluster, tenant: &TenantControlPlane) -> bool {
    cluster.label(UID) == Some(tenant.uid())
}

pub(super) fn is_wanted(cluster: &Cluster, tenant: &TenantControlPlane) -> bool {
    belongs_to(cluster, tenant) && super::wanted_name(tenant) == Some(cluster.name())
}

/// Whether the hub has tried the cluster, and failed.
pub(super) fn is_failing(cluster: &Cluster) -> bool {
    condition::find(&cluster.status.conditions, keys::condition::READY).is_some_and(|ready| !ready.is_true())
}

/// Changes with whatever could make the hub's endpoint, authority or tokens wrong.
pub(super) fn access_digest(tenant: &TenantControlPlane) -> String {
    let status = &tenant.status;
    let (ca, tokens) = (&status.certificates.ca.checksum, &status.certificates.sa.checksum);
    let inputs = json!([status.kubeconfig.admin.checksum, ca, tokens, status.storage.restored, tenant.annotation(VIA)]);
    format!("v1:{}", Digest::of(&inputs))
}

/// Karmada's own labels change what the hub does, so a tenant cannot set them.
pub(super) fn labels(tenant: &TenantControlPlane, host_id: &str) -> Labels {
    let is_karmadas = |key: &str| key.split_once('/').is_some_and(|(domain, _)| domain.ends_with("karmada.io"));
    let mut labels = tenant.labels().clone();
    labels.retain(|key, _| !is_karmadas(key));
    let Key { namespace, name } = tenant.key();
    let marks = [(HOST, host_id.into()), (NAMESPACE, namespace), (NAME, name), (UID, tenant.uid().into())];
    labels.extend(marks.map(|(key, value)| (key.to_owned(), value)));
    labels
}

/// The merge patch that gives `cluster` these labels and this digest, unless it has them.
pub(super) fn update(cluster: &Cluster, labels: &Labels, access: Option<&str>) -> Option<Value> {
    let earlier = cluster.annotation(COPIED).unwrap_or_default().split(',');
    let dropped = earlier.filter(|key| !labels.contains_key(*key) && cluster.label(key).is_some());
    let changed = labels.iter().filter(|(key, value)| cluster.label(key) != Some(value));
    let changes: Map<_, _> = dropped
        .map(|key| (key.to_owned(), Value::Null))
        .chain(changed.map(|(key, value)| (key.clone(), json!(value))))
        .collect();
    let copied = Vec::from_iter(labels.keys().map(String::as_str)).join(",");
    let is_current = cluster.annotation(COPIED) == Some(&copied) && cluster.annotation(ACCESS) == access;
    let annotations = json!({COPIED: copied, ACCESS: access});
    (!changes.is_empty() || !is_current)
        .then(|| json!({"metadata": {"uid": cluster.metadata.uid, "labels": changes, "annotations": annotations}}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(has: Value, copied: &str, wanted: Value, changes: Option<Value>) {
        let metadata = json!({"labels": has, "annotations": {COPIED: copied}});
        let cluster = Cluster { metadata: serde_json::from_value(metadata).unwrap(), ..Cluster::default() };
        let patch = update(&cluster, &serde_json::from_value(wanted).unwrap(), None);
        assert_eq!(patch.map(|patch| patch["metadata"]["labels"].clone()), changes);
    }

    #[test]
    fn only_the_tenants_own_labels_follow_it() {
        check(json!({"a": "1", "theirs": "x"}), "a", json!({"a": "1"}), None);
        check(json!({"a": "1", "theirs": "x"}), "a", json!({"a": "2"}), Some(json!({"a": "2"})));
        check(json!({"a": "1", "theirs": "x"}), "a", json!({"b": "1"}), Some(json!({"a": null, "b": "1"})));
    }

    #[test]
    fn a_tenant_cannot_pose_as_another_or_set_karmadas_labels() {
        let given = json!({"env": "prod", UID: "other", "resourcetemplate.karmada.io/deletion-protected": "Always"});
        let metadata = json!({"namespace": "shop", "name": "eu", "uid": "own", "labels": given});
        let tenant = TenantControlPlane { metadata: serde_json::from_value(metadata).unwrap(), ..Default::default() };
        let expected = json!({"env": "prod", UID: "own", HOST: "host", NAMESPACE: "shop", NAME: "eu"});
        assert_eq!(json!(labels(&tenant, "host")), expected);
    }
}
