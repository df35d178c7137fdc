//! The spec of a KamajiControlPlane's tenant, and that tenant's endpoint.

use serde_json::json;

use super::Cluster;
use crate::api::{
    Addons, ComponentArguments, ComponentMounts, ComponentProbes, ComponentResources, ControlPlaneSettings,
    ControlPlaneSpec, DeploymentSpec, Endpoint, GatewaySpec, IngressSpec, IntOrString, KubernetesSpec, Metadata,
    NetworkProfile, NetworkSettings, ParentReference, RegistrySettings, RollingUpdate, RouteSettings, ServiceSpec,
    ServiceType, Strategy, TenantControlPlane, TenantSpec,
};
use crate::manage::unmet_condition;
use crate::object::given;
use crate::tenant::split_hostname;
use crate::version::with_v;
use crate::wait::Wait;

const ROUTE_PORT: u16 = 443;

/// `live` keeps the fields that a KamajiControlPlane lacks, and those that a running cluster cannot do without. The
/// result has the defaults that the API server would add, so it equals a stored spec that needs no change.
pub fn of_tenant(plane: &ControlPlaneSpec, cluster: &Cluster, live: TenantSpec) -> TenantSpec {
    let (settings, mut spec) = (&plane.settings, live);
    replace_if_given(&mut spec.data_store, &settings.data_store_name);
    replace_if_given(&mut spec.data_store_schema, &settings.data_store_schema);
    replace_if_given(&mut spec.data_store_username, &settings.data_store_username);
    spec.data_store_overrides = settings.data_store_overrides.clone();
    spec.kubernetes = KubernetesSpec {
        version: with_v(&plane.version),
        kubelet: settings.kubelet.clone(),
        admission_controllers: settings.admission_controllers.clone(),
    };
    spec.addons = Addons {
        core_dns: settings.addons.core_dns.as_ref().map(|dns| dns.image.clone()),
        kube_proxy: settings.addons.kube_proxy.clone(),
        konnectivity: settings.addons.konnectivity.clone(),
    };
    spec.network_profile = network(settings, cluster, spec.network_profile);
    spec.control_plane.deployment = deployment(plane, spec.control_plane.deployment);
    spec.control_plane.service = service(&settings.network, &spec.control_plane.service);
    spec.control_plane.ingress = settings.network.ingress.as_ref().map(|ingress| IngressSpec {
        additional_metadata: route_metadata(&ingress.route),
        ingress_class_name: ingress.class_name.clone(),
        hostname: with_port(&ingress.route.hostname),
    });
    spec.control_plane.gateway = settings.network.gateway.as_ref().map(|gateway| GatewaySpec {
        additional_metadata: route_metadata(&gateway.route),
        parent_refs: vec![ParentReference {
            name: gateway.name.clone(),
            namespace: gateway.namespace.clone(),
            section_name: gateway.section_name.clone(),
            port: gateway.port,
            ..ParentReference::default()
        }],
        hostname: with_port(&gateway.route.hostname),
    });
    // What is empty is left out of the JSON, and comes back as its default.
    serde_json::from_value(json!(spec)).expect("a spec can be read as it was written")
}

fn network(settings: &ControlPlaneSettings, cluster: &Cluster, live: NetworkProfile) -> NetworkProfile {
    let (exposure, inner) = (&settings.network, &cluster.spec.cluster_network);
    let routes = exposure.ingress.iter().map(|it| &it.route).chain(exposure.gateway.iter().map(|it| &it.route));
    let hosts = routes.map(|route| split_hostname(&route.hostname).0.to_owned());
    let mut network = NetworkProfile {
        address: exposure.service_address.clone(),
        advertise_address: exposure.advertise_address.clone(),
        port: inner.api_server_port.filter(|port| *port != 0).unwrap_or(live.port),
        cert_sans: exposure
            .cert_sans
            .iter()
            .cloned()
            .chain(hosts.filter(|it| !exposure.cert_sans.contains(it)))
            .collect(),
        load_balancer_source_ranges: exposure.load_balancer_config.load_balancer_source_ranges.clone(),
        load_balancer_class: exposure.load_balancer_config.load_balancer_class.clone(),
        service_cidrs: live.service_ranges(),
        pod_cidrs: live.pod_ranges(),
        dns_service_ips: exposure.dns_service_ips.clone(),
        ..live
    };
    replace_if_given(&mut network.cluster_domain, &inner.service_domain);
    replace_if_given(&mut network.service_cidrs, &inner.services.cidr_blocks);
    replace_if_given(&mut network.pod_cidrs, &inner.pods.cidr_blocks);
    if let Some(dns) = &settings.addons.core_dns {
        replace_if_given(&mut network.dns_service_ips, &dns.dns_service_ips);
    }
    network.dns_service_ips = network.dns_ips();
    network
}

fn service(exposure: &NetworkSettings, live: &ServiceSpec) -> ServiceSpec {
    let is_balanced = exposure.service_type == Some(ServiceType::LoadBalancer);
    ServiceSpec {
        service_type: exposure.service_type,
        additional_metadata: Metadata {
            labels: exposure.service_labels.clone(),
            annotations: exposure.service_annotations.clone(),
        },
        allocate_load_balancer_node_ports: live.allocate_load_balancer_node_ports.filter(|_| is_balanced),
        additional_ports: exposure.additional_service_ports.clone(),
    }
}

fn deployment(plane: &ControlPlaneSpec, live: DeploymentSpec) -> DeploymentSpec {
    let ControlPlaneSettings { api_server, controller_manager, scheduler, kine, registry, deployment: pods, .. } =
        plane.settings.clone();
    DeploymentSpec {
        replicas: plane.replicas,
        strategy: given(&pods.strategy).cloned().unwrap_or_else(surge),
        registry_settings: RegistrySettings {
            registry,
            tag_suffix: live.registry_settings.tag_suffix.clone(),
            api_server_image: api_server.container_image_name,
            controller_manager_image: controller_manager.container_image_name,
            scheduler_image: scheduler.container_image_name,
        },
        additional_metadata: pods.additional_metadata,
        pod_additional_metadata: pods.pod_additional_metadata,
        node_selector: pods.node_selector,
        runtime_class_name: pods.runtime_class_name,
        tolerations: pods.tolerations,
        affinity: pods.affinity,
        topology_spread_constraints: pods.topology_spread_constraints,
        service_account_name: pods.service_account_name,
        additional_init_containers: pods.extra_init_containers,
        additional_containers: pods.extra_containers,
        additional_volumes: pods.extra_volumes,
        additional_volume_mounts: ComponentMounts {
            api_server: api_server.extra_volume_mounts,
            controller_manager: controller_manager.extra_volume_mounts,
            scheduler: scheduler.extra_volume_mounts,
        },
        resources: ComponentResources {
            api_server: api_server.resources,
            controller_manager: controller_manager.resources,
            scheduler: scheduler.resources,
            kine: kine.resources.filter(|resources| !navarch_api::is_default(resources)),
        },
        extra_args: ComponentArguments {
            api_server: api_server.extra_args,
            controller_manager: controller_manager.extra_args,
            scheduler: scheduler.extra_args,
            kine: kine.extra_args,
        },
        probes: ComponentProbes {
            liveness: pods.probes.liveness,
            readiness: pods.probes.readiness,
            startup: pods.probes.startup,
            api_server: api_server.probes,
            controller_manager: controller_manager.probes,
            scheduler: scheduler.probes,
        },
        ..live
    }
}

/// The default of a tenant's schema.
fn surge() -> Strategy {
    let pace = RollingUpdate { max_surge: IntOrString(json!("100%")), max_unavailable: IntOrString(json!(0)) };
    Strategy { type_: "RollingUpdate".into(), rolling_update: Some(pace) }
}

fn route_metadata(route: &RouteSettings) -> Metadata {
    Metadata { labels: route.extra_labels.clone(), annotations: route.extra_annotations.clone() }
}

/// A tenant would give a bare hostname its Service's port, and kubelets would dial another port than Cluster API does.
fn with_port(hostname: &str) -> String {
    if hostname.contains(':') { hostname.to_owned() } else { format!("{hostname}:{ROUTE_PORT}") }
}

fn replace_if_given<T: Clone + Default + PartialEq>(field: &mut T, wanted: &T) {
    if let Some(wanted) = given(wanted) {
        field.clone_from(wanted);
    }
}

/// That of the tenant's Ingress or Gateway, or else that of its Service.
pub fn endpoint(tenant: &TenantControlPlane) -> Result<Endpoint, Wait> {
    let plane = &tenant.spec.control_plane;
    let mut hostnames = plane.ingress.iter().map(|it| &it.hostname).chain(plane.gateway.iter().map(|it| &it.hostname));
    let address = hostnames.next().unwrap_or(&tenant.status.control_plane_endpoint);
    let endpoint = address.rsplit_once(':').and_then(|(host, port)| {
        Some(Endpoint { host: host.trim_matches(['[', ']']).to_owned(), port: port.parse().ok()? })
    });
    endpoint
        .ok_or_else(|| Wait::new("NoAddress", format!("the tenant has no address yet: {}", unmet_condition(tenant))))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn yaml<T: serde::de::DeserializeOwned>(text: &str) -> T {
        serde_json::from_value(serde_saphyr::from_str::<Value>(text).unwrap()).unwrap()
    }

    /// Also checks that mapping the result again changes nothing.
    #[track_caller]
    fn check(plane: &str, network: &str, live: &str, expected: &str) {
        let cluster =
            Cluster::decode(&json!({"spec": {"clusterNetwork": yaml::<Value>(network)}}).to_string()).unwrap();
        let spec = of_tenant(&yaml(plane), &cluster, yaml(live));
        assert!(navarch_runtime::covers(&json!(spec), &yaml(expected)), "{:#}", json!(spec));
        assert_eq!(of_tenant(&yaml(plane), &cluster, spec.clone()), spec);
    }

    #[test]
    fn what_is_left_out_gets_a_tenants_default() {
        let deployment = "{replicas: 2, serviceAccountName: default, strategy: {rollingUpdate: {maxUnavailable: 0}}}";
        let plane = format!("{{service: {{serviceType: LoadBalancer}}, deployment: {deployment}}}");
        check("version: 1.34.3", "{}", "{}", &format!("{{kubernetes: {{version: v1.34.3}}, controlPlane: {plane}}}"));
        let spec = of_tenant(&yaml("version: v1.34.3"), &Cluster::default(), TenantSpec::default());
        assert_eq!(spec.kubernetes.admission_controllers, KubernetesSpec::default().admission_controllers);
        assert_eq!(spec.control_plane.deployment.registry_settings, RegistrySettings::default());
    }

    #[test]
    fn the_networks_are_the_clusters_and_dns_follows_them() {
        let network = "{apiServerPort: 7443, serviceDomain: a.local, services: {cidrBlocks: [10.1.0.0/16]}}";
        let profile = "networkProfile: {port: 7443, clusterDomain: a.local, serviceCidrs: [10.1.0.0/16], dnsServiceIPs: [10.1.0.10]}";
        check("{}", network, "networkProfile: {dnsServiceIPs: [10.96.0.10]}", profile);
        let dns = |ip: &str| format!("networkProfile: {{dnsServiceIPs: [{ip}]}}");
        let own = "network: {dnsServiceIPs: [10.96.0.2]}";
        check(&format!("{{{own}, addons: {{coreDNS: {{}}}}}}"), "{}", "{}", &dns("10.96.0.2"));
        check(
            &format!("{{{own}, addons: {{coreDNS: {{dnsServiceIPs: [10.96.0.3]}}}}}}"),
            "{}",
            "{}",
            &dns("10.96.0.3"),
        );
    }

    #[test]
    fn a_running_tenant_keeps_its_store_its_networks_and_what_only_it_can_say() {
        let live = "{dataStore: a, dataStoreSchema: b, writePermissions: {blockCreation: true},
            networkProfile: {port: 7443, clusterDomain: a.local, podCidrs: [10.2.0.0/16]},
            controlPlane: {deployment: {podSecurityContext: {runAsUser: 1}}}}";
        check("{}", "{}", live, live);
        check("dataStoreName: c", "{}", live, "dataStore: c");
    }

    #[test]
    fn each_component_gets_its_own_settings() {
        let plane = "{registry: r.example, replicas: 0, apiServer: {extraArgs: [--a], containerImageName: api},
            scheduler: {probes: {liveness: {periodSeconds: 3}}, extraVolumeMounts: [{name: v, mountPath: /v}]},
            controllerManager: {resources: {limits: {cpu: 1}}}, deployment: {extraVolumes: [{name: v}]}}";
        let deployment = "{replicas: 0, registrySettings: {registry: r.example, apiServerImage: api, schedulerImage: kube-scheduler},
            extraArgs: {apiServer: [--a]}, probes: {scheduler: {liveness: {periodSeconds: 3}}}, additionalVolumes: [{name: v}],
            additionalVolumeMounts: {scheduler: [{name: v}]}, resources: {controllerManager: {limits: {cpu: 1}}}}";
        check(plane, "{}", "{}", &format!("{{controlPlane: {{deployment: {deployment}}}}}"));
    }

    #[test]
    fn the_endpoint_is_a_routes_host_or_the_services_address() {
        let found = |network: &str, address: &str| {
            let spec = of_tenant(&yaml(&format!("network: {network}")), &Cluster::default(), TenantSpec::default());
            let names = spec.network_profile.cert_sans.join(",");
            let mut tenant = TenantControlPlane { spec, ..Default::default() };
            tenant.status.control_plane_endpoint = address.into();
            endpoint(&tenant)
                .map_or_else(|wait| wait.reason.to_owned(), |it| format!("{} {} {names}", it.host, it.port))
        };
        assert_eq!(found("{}", ""), "NoAddress");
        assert_eq!(found("{}", "[fd00::1]:40443"), "fd00::1 40443 ");
        assert_eq!(found("{ingress: {hostname: a.example}}", "192.0.2.1:6443"), "a.example 443 a.example");
        assert_eq!(found("{gateway: {hostname: 'a.example:8443'}, certSANs: [b]}", ""), "a.example 8443 b,a.example");
    }
}
