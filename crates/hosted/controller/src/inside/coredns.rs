//! The CoreDNS add-on. Its Corefile is written once, and is the user's from then on.

use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec};
use k8s_openapi::api::core::v1::{
    Affinity, Container, PodAffinityTerm, PodAntiAffinity, PodSpec, PodTemplateSpec, Probe, ResourceRequirements,
    Service, ServiceAccount, ServiceSpec, Toleration, WeightedPodAffinityTerm,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use navarch_api::{Labels, ObjectMeta};
use navarch_controlplane::objects::{
    config_map, container, direct_service_port, labelled, rbac, rolling_update, selector, string_map, strings, volume,
};
use navarch_runtime::Resource;

use super::part::{Item, Part, linux_nodes};
use super::{Cluster, SYSTEM};
use crate::api::AddonImage;
use crate::names::annotation;
use crate::object::given;

const NAME: &str = "coredns";
const ROLE: &str = "system:coredns";
const VOLUME: &str = "config-volume";
const PORTS: [(&str, u16, &str); 3] = [("dns", 53, "UDP"), ("dns-tcp", 53, "TCP"), ("metrics", 9153, "TCP")];

pub fn part(cluster: &Cluster<'_>) -> Part {
    let (addon, network) = (&cluster.tenant.spec.addons.core_dns, &cluster.tenant.spec.network_profile);
    let rules = vec![
        rbac::rule("", &["endpoints", "services", "pods", "namespaces"], &["list", "watch"]),
        rbac::rule("discovery.k8s.io", &["endpointslices"], &["list", "watch"]),
    ];
    let corefile = config_map(string_map(&[("Corefile", &corefile(&network.cluster_domain))]));
    let items = vec![
        Item::new(Resource::CLUSTER_ROLES, ROLE, rbac::cluster_role(rules)),
        Item::new(Resource::SERVICE_ACCOUNTS, NAME, ServiceAccount::default()),
        Item { is_create_only: true, ..Item::new(Resource::CONFIG_MAPS, NAME, corefile) },
        Item::new(Resource::SERVICES, "kube-dns", service(&network.dns_ips())),
        workload(&addon.clone().unwrap_or_default(), cluster.version, cluster.minor),
    ];
    Part {
        is_on: addon.is_some(),
        root: Some(Item::cluster_binding(ROLE, ROLE, rbac::service_account(SYSTEM, NAME))),
        items,
    }
}

/// navarch 0.1 gave 1.36 the CoreDNS of 1.35. The annotation tells such a tenant from one that is being upgraded.
fn workload(addon: &AddonImage, version: &str, minor: u32) -> Item {
    let item = |minor| Item::new(Resource::DEPLOYMENTS, NAME, deployment(&image(addon, minor)));
    let mut workload = Item { earlier: (minor == 36).then(|| item(35).json), ..item(minor) };
    if minor >= 35 {
        workload.json["metadata"]["annotations"][annotation::VERSION] = version.into();
    }
    workload
}

/// By default, the release that the same version of kubeadm installs.
fn image(addon: &AddonImage, minor: u32) -> String {
    let usual = match minor {
        ..=32 => "v1.11.3",
        33 => "v1.12.0",
        34 => "v1.12.1",
        35 => "v1.13.1",
        _ => "v1.14.2",
    };
    let repository = match addon.image_repository.as_str() {
        "" | "registry.k8s.io" => "registry.k8s.io/coredns",
        other => other,
    };
    format!("{repository}/coredns:{}", given(&addon.image_tag).map_or(usual, String::as_str))
}

fn corefile(domain: &str) -> String {
    format!(
        ".:53 {{
    errors
    health {{
        lameduck 5s
    }}
    ready
    kubernetes {domain} in-addr.arpa ip6.arpa {{
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
        ttl 30
    }}
    prometheus :9153
    forward . /etc/resolv.conf {{
        max_concurrent 1000
    }}
    cache 30
    loop
    reload
    loadbalance
}}
"
    )
}

fn service(addresses: &[String]) -> Service {
    // A Service has at most one address of each family.
    let first = addresses.first();
    let other = addresses.iter().find(|it| first.is_some_and(|first| first.contains(':') != it.contains(':')));
    let labels =
        [("k8s-app", "kube-dns"), ("kubernetes.io/cluster-service", "true"), ("kubernetes.io/name", "CoreDNS")];
    let annotations = string_map(&[("prometheus.io/port", "9153"), ("prometheus.io/scrape", "true")]);
    let spec = ServiceSpec {
        selector: Some(pod_labels()),
        cluster_ip: first.cloned(),
        cluster_ips: Some(strings(first.into_iter().chain(other))),
        ip_family_policy: (addresses.len() > 1).then(|| "PreferDualStack".into()),
        ports: Some(PORTS.map(|(name, port, protocol)| direct_service_port(name, port, protocol)).into()),
        ..Default::default()
    };
    let metadata = ObjectMeta { annotations: Some(annotations), ..labelled(string_map(&labels)) };
    Service { metadata, spec: Some(spec), status: None }
}

fn deployment(image: &str) -> Deployment {
    let tolerations = vec![
        Toleration { key: Some("CriticalAddonsOnly".into()), operator: Some("Exists".into()), ..Default::default() },
        Toleration {
            key: Some("node-role.kubernetes.io/control-plane".into()),
            effect: Some("NoSchedule".into()),
            ..Default::default()
        },
    ];
    let pod = PodSpec {
        service_account_name: Some(NAME.into()),
        priority_class_name: Some("system-cluster-critical".into()),
        dns_policy: Some("Default".into()),
        node_selector: Some(linux_nodes()),
        tolerations: Some(tolerations),
        affinity: Some(on_different_nodes()),
        containers: vec![server(image)],
        // The whole ConfigMap, so that a Corefile can import files that the user adds to it.
        volumes: Some(vec![volume::config_map(VOLUME, NAME, None)]),
        ..Default::default()
    };
    let spec = DeploymentSpec {
        replicas: Some(2),
        selector: selector(pod_labels()),
        strategy: Some(rolling_update(None, IntOrString::Int(1))),
        template: PodTemplateSpec { metadata: Some(labelled(pod_labels())), spec: Some(pod) },
        ..Default::default()
    };
    Deployment { metadata: labelled(pod_labels()), spec: Some(spec), status: None }
}

fn server(image: &str) -> Container {
    Container {
        args: Some(strings(["-conf", "/etc/coredns/Corefile"])),
        ports: Some(PORTS.map(|(name, port, protocol)| container::port(name, port, Some(protocol))).into()),
        resources: Some(ResourceRequirements {
            limits: Some(container::quantities(&[("memory", "170Mi")])),
            requests: Some(container::quantities(&[("cpu", "100m"), ("memory", "70Mi")])),
            claims: None,
        }),
        volume_mounts: Some(vec![volume::read_only_mount(VOLUME, "/etc/coredns")]),
        liveness_probe: Some(Probe {
            initial_delay_seconds: Some(60),
            timeout_seconds: Some(5),
            failure_threshold: Some(5),
            ..container::http_probe(None, 8080, "/health")
        }),
        readiness_probe: Some(container::http_probe(None, 8181, "/ready")),
        security_context: Some(container::restricted(Some("NET_BIND_SERVICE"))),
        ..container::new(NAME, image, &["/coredns"])
    }
}

fn on_different_nodes() -> Affinity {
    let term = PodAffinityTerm {
        label_selector: Some(selector(pod_labels())),
        topology_key: "kubernetes.io/hostname".into(),
        ..Default::default()
    };
    let preferred = WeightedPodAffinityTerm { weight: 100, pod_affinity_term: term };
    let apart = PodAntiAffinity {
        preferred_during_scheduling_ignored_during_execution: Some(vec![preferred]),
        ..Default::default()
    };
    Affinity { pod_anti_affinity: Some(apart), ..Default::default() }
}

fn pod_labels() -> Labels {
    string_map(&[("k8s-app", "kube-dns")])
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn at(minor: u32) -> Item {
        workload(&AddonImage::default(), &format!("v1.{minor}.0"), minor)
    }

    #[track_caller]
    fn check(minor: u32, live: Option<Value>, tag: &str) {
        let wanted = at(minor).wanted(|| live).clone();
        assert_eq!(
            wanted["spec"]["template"]["spec"]["containers"][0]["image"],
            format!("registry.k8s.io/coredns/coredns:{tag}")
        );
    }

    #[test]
    fn a_tenant_gets_its_versions_release_when_it_is_created_or_upgraded() {
        let from_an_earlier_navarch = || Some(json!(deployment("registry.k8s.io/coredns/coredns:v1.13.1")));
        check(36, None, "v1.14.2");
        check(36, Some(at(35).json), "v1.14.2");
        check(36, from_an_earlier_navarch(), "v1.13.1");
        check(37, from_an_earlier_navarch(), "v1.14.2");
    }
}
