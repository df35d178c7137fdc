//! The Service in front of a tenant's API server.

use serde_json::{Value, json};

use super::Pass;
use crate::api::{ServiceStatus, ServiceType, TenantControlPlane, TenantStatus};
use crate::names::label;
use crate::object::given;
use crate::owned::Place;

pub const KONNECTIVITY_PORT_NAME: &str = "konnectivity-server";

/// Returns the Service as stored.
pub(super) async fn ensure(pass: Pass<'_>, status: &mut TenantStatus) -> anyhow::Result<Value> {
    let Pass { host, tenant, .. } = pass;
    let place = Place { name: tenant.name(), component: "service" };
    let extra = &tenant.spec.control_plane.service.additional_metadata;
    let service = host.owned.apply(&host.owned.services, tenant, place, extra, spec(tenant)).await?;

    let mut seen: ServiceStatus = serde_json::from_value(service["status"].clone()).unwrap_or_default();
    seen.load_balancer.ingress.iter_mut().for_each(|it| it.entrance.ports.clear());
    let key = tenant.key();
    let on = |port: u16| ServiceStatus {
        name: key.name.clone(),
        namespace: key.namespace.clone(),
        port: port.into(),
        ..seen.clone()
    };
    status.kubernetes_resources.service = on(tenant.spec.network_profile.port);
    status.addons.konnectivity.service =
        tenant.spec.addons.konnectivity.as_ref().map(|it| on(it.server.port)).unwrap_or_default();
    Ok(service)
}

fn spec(tenant: &TenantControlPlane) -> Value {
    let (service, network) = (&tenant.spec.control_plane.service, &tenant.spec.network_profile);
    let kind = service.service_type.unwrap_or(ServiceType::ClusterIP);
    let allocates = service.allocate_load_balancer_node_ports.unwrap_or(true);
    // Leaving the field out would keep a node port that has already been allocated.
    let cleared = (kind == ServiceType::LoadBalancer && !allocates).then_some(0);
    let own = |name: &str, port: u16| {
        let node_port = if kind == ServiceType::NodePort { Some(port) } else { cleared };
        json!({"name": name, "protocol": "TCP", "port": port, "targetPort": port, "nodePort": node_port})
    };
    let mut ports = vec![own("kube-apiserver", network.port)];
    ports.extend(tenant.spec.addons.konnectivity.as_ref().map(|it| own(KONNECTIVITY_PORT_NAME, it.server.port)));
    for additional in &service.additional_ports {
        let mut port = json!(additional);
        port["nodePort"] = json!(cleared);
        ports.push(port);
    }
    let mut spec = json!({"type": kind, "selector": {label::NAME: tenant.name()}, "ports": ports});
    if kind == ServiceType::LoadBalancer {
        spec["allocateLoadBalancerNodePorts"] = allocates.into();
        spec["loadBalancerClass"] = json!(given(&network.load_balancer_class));
        spec["loadBalancerSourceRanges"] = json!(given(&network.load_balancer_source_ranges));
    } else if network.allow_address_as_external_ip && !network.address.is_empty() {
        spec["externalIPs"] = json!([network.address]);
    }
    spec
}
