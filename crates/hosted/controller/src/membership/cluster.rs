//! What a tenant's Cluster says about its tenant.

use navarch_api::cluster::Cluster;
use navarch_api::{Digest, Labels};
use navarch_membership::follow::{Marks, is_karmadas_label};
use navarch_runtime::Key;
use serde_json::json;

use crate::api::TenantControlPlane;

pub(super) const HOST: &str = "navarch.io/tenant-host";
const NAMESPACE: &str = "navarch.io/tenant-namespace";
const NAME: &str = "navarch.io/tenant-name";
const UID: &str = "navarch.io/tenant-uid";
/// `access` is the [`access_digest`] under which the hub was given its credentials.
pub(super) const MARKS: Marks = Marks { copied: "navarch.io/tenant-labels", access: "navarch.io/tenant-access" };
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

/// Changes with whatever could make the hub's endpoint, authority or tokens wrong.
pub(super) fn access_digest(tenant: &TenantControlPlane) -> String {
    let status = &tenant.status;
    let (ca, tokens) = (&status.certificates.ca.checksum, &status.certificates.sa.checksum);
    let inputs = json!([status.kubeconfig.admin.checksum, ca, tokens, status.storage.restored, tenant.annotation(VIA)]);
    format!("v1:{}", Digest::of(&inputs))
}

pub(super) fn labels(tenant: &TenantControlPlane, host_id: &str) -> Labels {
    let mut labels = tenant.labels().clone();
    labels.retain(|key, _| !is_karmadas_label(key));
    let Key { namespace, name } = tenant.key();
    let marks = [(HOST, host_id.into()), (NAMESPACE, namespace), (NAME, name), (UID, tenant.uid().into())];
    labels.extend(marks.map(|(key, value)| (key.to_owned(), value)));
    labels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_cannot_pose_as_another_or_set_karmadas_labels() {
        let given = json!({"env": "prod", UID: "other", "resourcetemplate.karmada.io/deletion-protected": "Always"});
        let metadata = json!({"namespace": "shop", "name": "eu", "uid": "own", "labels": given});
        let tenant = TenantControlPlane { metadata: serde_json::from_value(metadata).unwrap(), ..Default::default() };
        let expected = json!({"env": "prod", UID: "own", HOST: "host", NAMESPACE: "shop", NAME: "eu"});
        assert_eq!(json!(labels(&tenant, "host")), expected);
    }
}
