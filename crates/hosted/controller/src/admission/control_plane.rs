//! Checks a KamajiControlPlane by the rules of the tenant that it would become. What depends on its Cluster or on other
//! objects is left to the controller, which reports it in a condition.

use navarch_runtime::admission::{Answer, Request};

use super::rules;
use crate::api::{KamajiControlPlane, TenantControlPlane, TenantSpec};
use crate::cluster_api::{Cluster, spec};

pub(super) const PATH: &str = "/validate-kamajicontrolplane";

/// A tenant's field, and the one that it comes from.
const FIELDS: [(&str, &str); 10] = [
    ("metadata", "metadata"),
    ("spec.kubernetes.version", "spec.version"),
    ("spec.kubernetes.kubelet", "spec.kubelet"),
    ("spec.dataStoreOverrides", "spec.dataStoreOverrides"),
    ("spec.networkProfile.address", "spec.network.serviceAddress"),
    ("spec.networkProfile.advertiseAddress", "spec.network.advertiseAddress"),
    ("spec.networkProfile.certSANs", "spec.network.certSANs"),
    ("spec.networkProfile.loadBalancerSourceRanges", "spec.network.loadBalancerConfig.loadBalancerSourceRanges"),
    ("spec.controlPlane.ingress", "spec.network.ingress"),
    ("spec.controlPlane.gateway", "spec.network.gateway"),
];

pub(super) fn review(request: &Request) -> Answer {
    let plane = match serde_json::from_value::<KamajiControlPlane>(request.object.clone()) {
        Ok(plane) if plane.is_terminating() => return Answer::allow([]),
        Ok(plane) => plane,
        Err(error) => return Answer::invalid(request, [("spec", error.to_string().as_str())]),
    };
    let old = serde_json::from_value(request.old_object.clone()).ok().map(as_tenant);
    let has_kine = !navarch_api::is_default(&plane.spec.settings.kine);
    let tenant = as_tenant(plane);
    let faults = rules::faults(&tenant, old.as_ref());
    let faults = Vec::from_iter(faults.iter().filter_map(|it| Some((own_field(&it.field)?, it.problem.as_str()))));
    if !faults.is_empty() {
        return Answer::invalid(request, faults.iter().map(|(field, problem)| (field.as_str(), *problem)));
    }
    let warnings = [
        has_kine.then(|| "spec.kine has no effect, since only etcd DataStores are supported".to_owned()),
        crate::version::warning(&tenant.spec.kubernetes.version).map(|warning| format!("spec.version: {warning}")),
        rules::sleep_warning(&tenant),
    ];
    Answer::allow(warnings.into_iter().flatten())
}

fn as_tenant(plane: KamajiControlPlane) -> TenantControlPlane {
    let spec = spec::of_tenant(&plane.spec, &Cluster::default(), TenantSpec::default());
    let mut tenant = TenantControlPlane { metadata: plane.metadata, spec, ..TenantControlPlane::default() };
    tenant.status.kubernetes_resources.version.version = plane.status.version;
    tenant
}

fn own_field(field: &str) -> Option<String> {
    FIELDS.iter().find_map(|(theirs, own)| Some(format!("{own}{}", field.strip_prefix(theirs)?)))
}
