//! The Ingress or the TLSRoutes in front of a tenant's Service.

use std::time::Duration;

use k8s_openapi::api::networking::v1::{
    HTTPIngressPath, HTTPIngressRuleValue, IngressBackend, IngressRule, IngressServiceBackend, IngressSpec,
    ServiceBackendPort,
};
use navarch_api::condition;
use navarch_runtime::{Error, Key, Resource};
use serde_json::{Value, json};

use super::service::KONNECTIVITY_PORT_NAME;
use super::{Pass, split_hostname};
use crate::api::{AccessPoint, GatewaySpec, GatewayStatus, IngressStatus, ParentReference, RouteParent, TenantStatus};
use crate::object::given;
use crate::owned::Place;
use crate::wait::Wait;

const GATEWAYS: Resource = Resource::namespaced("gateway.networking.k8s.io", "v1", "Gateway", "gateways");
/// Gateways are not watched.
const GATEWAY_RECHECK: Duration = Duration::from_secs(30);

pub(super) async fn ensure(pass: Pass<'_>, status: &mut TenantStatus) -> anyhow::Result<()> {
    let (name, spec) = (pass.tenant.name(), &pass.tenant.spec);
    status.kubernetes_resources.ingress = ingress(pass).await?;

    let gateway = spec.control_plane.gateway.clone();
    let wanted = gateway.clone().map(|gateway| (gateway, spec.network_profile.port));
    status.kubernetes_resources.gateway = route(pass, Place { name, component: "gateway_routes" }, wanted).await?;

    let wanted = gateway.zip(spec.addons.konnectivity.as_ref()).map(|(mut gateway, konnectivity)| {
        for parent in &mut gateway.parent_refs {
            (parent.section_name, parent.port) = (KONNECTIVITY_PORT_NAME.into(), Some(konnectivity.server.port.into()));
        }
        (gateway, konnectivity.server.port)
    });
    let place = Place { name: &format!("{name}-konnectivity"), component: "konnectivity_gateway_routes" };
    status.addons.konnectivity.gateway = route(pass, place, wanted).await?;
    Ok(())
}

async fn ingress(Pass { host, tenant, .. }: Pass<'_>) -> anyhow::Result<Option<IngressStatus>> {
    let (owned, Key { namespace, name }) = (&host.owned, tenant.key());
    let Some(wanted) = &tenant.spec.control_plane.ingress else {
        return owned.remove(&owned.ingresses, tenant, &name).await.map(|()| None);
    };
    let rule = ingress_rule(host_of("ingress", &wanted.hostname)?, &name, tenant.spec.network_profile.port);
    let spec = IngressSpec {
        ingress_class_name: given(&wanted.ingress_class_name).cloned(),
        rules: Some(vec![rule]),
        ..Default::default()
    };
    let place = Place { name: &name, component: "ingress" };
    let mut stored = owned.apply(&owned.ingresses, tenant, place, &wanted.additional_metadata, json!(spec)).await?;
    Ok(Some(IngressStatus { name, namespace, ..serde_json::from_value(stored["status"].take()).unwrap_or_default() }))
}

/// Sends all that is asked of `host` to one port of a Service.
fn ingress_rule(host: &str, service: &str, port: u16) -> IngressRule {
    let port = ServiceBackendPort { number: Some(port.into()), name: None };
    let service = IngressServiceBackend { name: service.to_owned(), port: Some(port) };
    let path = HTTPIngressPath {
        path: Some("/".into()),
        path_type: "Prefix".into(),
        backend: IngressBackend { service: Some(service), resource: None },
    };
    IngressRule { host: Some(host.to_owned()), http: Some(HTTPIngressRuleValue { paths: vec![path] }) }
}

async fn route(
    pass: Pass<'_>,
    place: Place<'_>,
    wanted: Option<(GatewaySpec, u16)>,
) -> anyhow::Result<Option<GatewayStatus>> {
    let (owned, tenant, name) = (&pass.host.owned, pass.tenant, place.name);
    let Some((gateway, port)) = wanted else { return owned.remove(&owned.routes, tenant, name).await.map(|()| None) };
    let hostname = host_of("gateway", &gateway.hostname)?;
    let spec = json!({
        "parentRefs": gateway.parent_refs,
        "hostnames": [hostname],
        "rules": [{"backendRefs": [{"name": tenant.name(), "port": port}]}],
    });
    let stored = owned.apply(&owned.routes, tenant, place, &gateway.additional_metadata, spec).await;
    if stored.as_ref().is_err_and(|error| error.downcast_ref().is_some_and(Error::is_not_found)) {
        let message = "this cluster does not serve gateway.networking.k8s.io/v1 TLSRoutes; install the Gateway API";
        return Err(Wait::new("NoGatewayApi", message).retry(GATEWAY_RECHECK).into());
    }
    let mut seen: GatewayStatus = serde_json::from_value(stored?["status"].take()).unwrap_or_default();
    seen.route_ref.name = name.to_owned();
    for parent in &seen.parents {
        seen.access_points.extend(access_points(pass, parent, hostname).await?);
    }
    Ok(Some(seen))
}

async fn access_points(pass: Pass<'_>, parent: &RouteParent, hostname: &str) -> anyhow::Result<Vec<AccessPoint>> {
    if !condition::is_true(&parent.conditions, "Accepted") {
        return Ok(Vec::new());
    }
    pass.requeue.after(GATEWAY_RECHECK);
    let reference = &parent.parent_ref;
    let namespace = given(&reference.namespace).cloned().unwrap_or(pass.tenant.key().namespace);
    let gateway: Option<Value> = pass.host.client.get(&GATEWAYS, &Key::new(namespace, &reference.name)).await?;
    let point = |port| AccessPoint {
        type_: "Hostname".into(),
        value: format!("https://{hostname}:{port}"),
        port,
        urls: Vec::new(),
    };
    Ok(listener_ports(&gateway.unwrap_or_default(), reference).map(point).collect())
}

/// Those of a Programmed Gateway's TLS listeners that `reference` selects.
fn listener_ports(gateway: &Value, reference: &ParentReference) -> impl Iterator<Item = i32> {
    let mut conditions = gateway["status"]["conditions"].as_array().into_iter().flatten();
    let is_programmed = conditions.any(|it| it["type"] == "Programmed" && it["status"] == "True");
    let is_selected = move |listener: &&Value| {
        is_programmed
            && listener["protocol"] == "TLS"
            && given(&reference.section_name).is_none_or(|name| listener["name"] == *name)
            && reference.port.is_none_or(|port| listener["port"] == port)
    };
    let listeners = gateway["spec"]["listeners"].as_array().into_iter().flatten();
    listeners.filter(is_selected).filter_map(|listener| listener["port"].as_i64()?.try_into().ok())
}

fn host_of<'a>(field: &str, hostname: &'a str) -> Result<&'a str, Wait> {
    let host = Some(split_hostname(hostname).0).filter(|host| !host.is_empty());
    host.ok_or_else(|| Wait::new("NoHostname", format!("set spec.controlPlane.{field}.hostname")))
}
