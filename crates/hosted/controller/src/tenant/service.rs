//! The Service in front of a tenant's API server.

use k8s_openapi::api::core::v1::{ServicePort, ServiceSpec};
use navarch_controlplane::objects::{direct_service_port, string_map};
use serde_json::{Value, json};

use super::Pass;
use crate::api::{ServiceStatus, ServiceType, TenantControlPlane, TenantStatus};
use crate::names::label;
use crate::object::given;
use crate::owned::Place;

pub const API_PORT_NAME: &str = "kube-apiserver";
pub const KONNECTIVITY_PORT_NAME: &str = "konnectivity-server";

/// Returns the Service as stored.
pub(super) async fn ensure(pass: Pass<'_>, status: &mut TenantStatus) -> anyhow::Result<Value> {
    let Pass { host, tenant, .. } = pass;
    let place = Place { name: tenant.name(), component: "service" };
    let extra = &tenant.spec.control_plane.service.additional_metadata;
    let service = host.owned.apply(&host.owned.services, tenant, place, extra, json!(spec(tenant))).await?;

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

fn spec(tenant: &TenantControlPlane) -> ServiceSpec {
    let (service, network) = (&tenant.spec.control_plane.service, &tenant.spec.network_profile);
    let kind = service.service_type.unwrap_or(ServiceType::ClusterIP);
    let allocates = service.allocate_load_balancer_node_ports.unwrap_or(true);
    // Leaving the field out would keep a node port that has already been allocated.
    let cleared = (kind == ServiceType::LoadBalancer && !allocates).then_some(0);
    let own = |name: &str, port: u16| ServicePort {
        node_port: if kind == ServiceType::NodePort { Some(port.into()) } else { cleared },
        ..direct_service_port(name, port, "TCP")
    };
    let mut ports = vec![own(API_PORT_NAME, network.port)];
    if let Some(konnectivity) = &tenant.spec.addons.konnectivity {
        ports.push(own(KONNECTIVITY_PORT_NAME, konnectivity.server.port));
    }
    ports.extend(service.additional_ports.iter().map(|port| ServicePort {
        name: given(&port.name).cloned(),
        protocol: given(&port.protocol).cloned(),
        app_protocol: given(&port.app_protocol).cloned(),
        port: port.port,
        target_port: port.target_port.typed(),
        node_port: cleared,
    }));
    let mut spec = ServiceSpec {
        type_: Some(format!("{kind:?}")),
        selector: Some(string_map(&[(label::NAME, tenant.name())])),
        ports: Some(ports),
        ..Default::default()
    };
    if kind == ServiceType::LoadBalancer {
        spec.allocate_load_balancer_node_ports = Some(allocates);
        spec.load_balancer_class = given(&network.load_balancer_class).cloned();
        spec.load_balancer_source_ranges = given(&network.load_balancer_source_ranges).cloned();
    } else if network.allow_address_as_external_ip && !network.address.is_empty() {
        spec.external_ips = Some(vec![network.address.clone()]);
    }
    spec
}
