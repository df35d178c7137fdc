//! The CoreDNS add-on. Its Corefile is written once, and is the user's from then on.

use navarch_runtime::Resource;
use serde_json::{Value, json};

use super::Cluster;
use super::part::{Item, Part, account};
use crate::api::AddonImage;
use crate::object::given;

const NAME: &str = "coredns";
const ROLE: &str = "system:coredns";
const PORTS: [(&str, u16, &str); 3] = [("dns", 53, "UDP"), ("dns-tcp", 53, "TCP"), ("metrics", 9153, "TCP")];

pub fn part(cluster: &Cluster<'_>) -> Part {
    let (addon, network) = (&cluster.tenant.spec.addons.core_dns, &cluster.tenant.spec.network_profile);
    let rules = json!([
        {"apiGroups": [""], "resources": ["endpoints", "services", "pods", "namespaces"], "verbs": ["list", "watch"]},
        {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]},
    ]);
    let corefile = json!({"data": {"Corefile": corefile(&network.cluster_domain)}});
    let items = vec![
        Item::new(Resource::CLUSTER_ROLES, ROLE, json!({"rules": rules})),
        Item::new(Resource::SERVICE_ACCOUNTS, NAME, json!({})),
        Item { is_seed: true, ..Item::new(Resource::CONFIG_MAPS, NAME, corefile) },
        Item::new(Resource::SERVICES, "kube-dns", service(&network.dns_ips())),
        Item::new(Resource::DEPLOYMENTS, NAME, deployment(&image(&addon.clone().unwrap_or_default(), cluster.minor))),
    ];
    Part { is_on: addon.is_some(), root: Some(Item::cluster_binding(ROLE, ROLE, account(NAME))), items }
}

/// By default, the release that the same version of kubeadm installs.
fn image(addon: &AddonImage, minor: u32) -> String {
    let usual = match minor {
        ..=32 => "v1.11.3",
        33 => "v1.12.0",
        34 => "v1.12.1",
        _ => "v1.13.1",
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

fn service(addresses: &[String]) -> Value {
    // A Service has at most one address of each family.
    let first = addresses.first();
    let other = addresses.iter().find(|it| first.is_some_and(|first| first.contains(':') != it.contains(':')));
    let port = |(name, port, protocol)| json!({"name": name, "port": port, "targetPort": port, "protocol": protocol});
    json!({
        "metadata": {
            "labels": {"k8s-app": "kube-dns", "kubernetes.io/cluster-service": "true", "kubernetes.io/name": "CoreDNS"},
            "annotations": {"prometheus.io/port": "9153", "prometheus.io/scrape": "true"},
        },
        "spec": {
            "selector": {"k8s-app": "kube-dns"},
            "clusterIP": first,
            "clusterIPs": Vec::from_iter(first.into_iter().chain(other)),
            "ipFamilyPolicy": (addresses.len() > 1).then_some("PreferDualStack"),
            "ports": PORTS.map(port),
        },
    })
}

fn deployment(image: &str) -> Value {
    let labels = json!({"k8s-app": "kube-dns"});
    let container = json!({
        "name": NAME,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["/coredns"],
        "args": ["-conf", "/etc/coredns/Corefile"],
        "ports": PORTS.map(|(name, port, protocol)| json!({"name": name, "containerPort": port, "protocol": protocol})),
        "resources": {"limits": {"memory": "170Mi"}, "requests": {"cpu": "100m", "memory": "70Mi"}},
        "volumeMounts": [{"name": "config-volume", "mountPath": "/etc/coredns", "readOnly": true}],
        "livenessProbe": {
            "httpGet": {"path": "/health", "port": 8080},
            "initialDelaySeconds": 60,
            "timeoutSeconds": 5,
            "failureThreshold": 5,
        },
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8181}},
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": {"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]},
            "readOnlyRootFilesystem": true,
        },
    });
    let apart = json!({"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"});
    let pod = json!({
        "serviceAccountName": NAME,
        "priorityClassName": "system-cluster-critical",
        "dnsPolicy": "Default",
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [
            {"key": "CriticalAddonsOnly", "operator": "Exists"},
            {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"},
        ],
        "affinity": {"podAntiAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart}],
        }},
        "containers": [container],
        // The whole ConfigMap, so that a Corefile can import files that the user adds to it.
        "volumes": [{"name": "config-volume", "configMap": {"name": NAME}}],
    });
    json!({
        "metadata": {"labels": labels},
        "spec": {
            "replicas": 2,
            "selector": {"matchLabels": labels},
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1}},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    })
}
