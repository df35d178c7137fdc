//! Checks a KamajiControlPlane by the rules of the tenant that it would become. What depends on its Cluster or on
//! objects other than that tenant is left to the controller, which reports it in a condition.

use navarch_runtime::admission::{Answer, Request};
use navarch_runtime::serving::Failure;
use navarch_runtime::{Client, Key};

use super::rules;
use crate::api::{KamajiControlPlane, TENANTS, TenantControlPlane, TenantSpec};
use crate::cluster_api::{Cluster, spec};

pub(super) const PATH: &str = "/validate-kamajicontrolplane";

/// A tenant's field, and the one that it comes from.
const FIELDS: [(&str, &str); 12] = [
    ("metadata", "metadata"),
    ("spec.kubernetes.version", "spec.version"),
    ("spec.kubernetes.kubelet", "spec.kubelet"),
    ("spec.dataStoreSchema", "spec.dataStoreSchema"),
    ("spec.dataStoreUsername", "spec.dataStoreUsername"),
    ("spec.dataStoreOverrides", "spec.dataStoreOverrides"),
    ("spec.networkProfile.address", "spec.network.serviceAddress"),
    ("spec.networkProfile.advertiseAddress", "spec.network.advertiseAddress"),
    ("spec.networkProfile.certSANs", "spec.network.certSANs"),
    ("spec.networkProfile.loadBalancerSourceRanges", "spec.network.loadBalancerConfig.loadBalancerSourceRanges"),
    ("spec.controlPlane.ingress", "spec.network.ingress"),
    ("spec.controlPlane.gateway", "spec.network.gateway"),
];

pub(super) async fn review(client: Client, request: Request) -> Result<Answer, Failure> {
    let (new, old) = (&request.object, &request.old_object);
    let names_storage = ["dataStoreSchema", "dataStoreUsername"].iter().any(|it| new["spec"][it] != old["spec"][it]);
    let mut live = None;
    if names_storage && !request.name.is_empty() {
        // Without an answer, the tenant's own webhook still refuses the change.
        let key = Key::new(&request.namespace, &request.name);
        live = client.get::<TenantControlPlane>(&TENANTS, &key).await.ok().flatten();
    }
    Ok(judge(&request, live.filter(|live| !live.is_terminating())))
}

fn judge(request: &Request, live: Option<TenantControlPlane>) -> Answer {
    let plane = match serde_json::from_value::<KamajiControlPlane>(request.object.clone()) {
        Ok(plane) if plane.is_terminating() => return Answer::allow([]),
        Ok(plane) => plane,
        Err(error) => return Answer::invalid(request, [("spec", error.to_string().as_str())]),
    };
    let old = serde_json::from_value(request.old_object.clone()).ok().map(as_tenant);
    let has_kine = !navarch_api::is_default(&plane.spec.settings.kine);
    let tenant = as_tenant(plane);
    let mut faults = rules::faults(&tenant, old.as_ref());
    if let Some(live) = live {
        faults.extend(rules::renamed_storage(&tenant.spec, &old.unwrap_or_default().spec, &live));
    }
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_control_plane_may_name_only_the_storage_that_its_tenant_has() {
        let is_allowed = |schema: &str| {
            let plane = |schema: &str| json!({"metadata": {"name": "eu"}, "spec": {"version": "v1.33.0", "dataStoreSchema": schema}});
            let request = json!({
                "operation": "UPDATE", "kind": {"group": "", "kind": ""}, "userInfo": {"username": "ann"},
                "object": plane(schema), "oldObject": plane(""),
            });
            let mut live = TenantControlPlane::default();
            live.status.storage.setup.schema = "a".into();
            judge(&serde_json::from_value(request).unwrap(), Some(live)).as_json()["allowed"] == true
        };
        assert!(is_allowed("a") && !is_allowed("b"));
    }
}
