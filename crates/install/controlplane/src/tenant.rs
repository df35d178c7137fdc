//! A [`Plane`] that real machines join with kubeadm. Its files and users have kubeadm's names, and its components
//! share one pod.

use std::net::{IpAddr, Ipv4Addr};

use navarch_pki::Leaf;

use crate::identity::IN_CLUSTER_HOSTS;
use crate::plane::advertise;
use crate::{Component, Plane, Program, Replication, Role};

/// Where the components find the files that their flags name.
pub const PKI: &str = "/etc/kubernetes/pki";
/// Where the controller manager and the scheduler each find their kubeconfig.
pub const KUBECONFIGS: &str = "/etc/kubernetes";
pub const CONTROLLER_MANAGER_KUBECONFIG: &str = "controller-manager.conf";
pub const SCHEDULER_KUBECONFIG: &str = "scheduler.conf";

pub struct Tenant {
    pub name: String,
    pub port: u16,
    /// The endpoint of the `kubernetes` Service.
    pub advertise: IpAddr,
    pub service_ranges: Vec<String>,
    pub pod_ranges: Vec<String>,
    pub admission_plugins: Vec<String>,
    pub kubelet_address_types: Vec<String>,
    pub etcd_urls: Vec<String>,
    pub etcd_prefix: String,
    /// The file with every authority that is trusted: `ca.crt`, unless the authority is being replaced.
    pub trust_file: &'static str,
}

impl Tenant {
    pub fn api_server(&self) -> Component {
        let server = (self.plane().api_server())
            .without("bind-address")
            .without("disable-admission-plugins")
            .without("profiling")
            .flag("advertise-address", self.advertise)
            .flag("enable-admission-plugins", self.admission_plugins.join(","))
            .file("client-ca-file", self.trust_file)
            .flag("service-account-issuer", "https://kubernetes.default.svc.cluster.local")
            .file("service-account-key-file", "sa.pub")
            .file("service-account-signing-key-file", "sa.key")
            .file("kubelet-client-certificate", "apiserver-kubelet-client.crt")
            .file("kubelet-client-key", "apiserver-kubelet-client.key")
            .flag("kubelet-preferred-address-types", self.kubelet_address_types.join(","))
            .file("etcd-cafile", "etcd/ca.crt")
            .file("etcd-certfile", "etcd/server.crt")
            .file("etcd-keyfile", "etcd/server.key")
            // The etcd is shared, and compacts itself.
            .flag("etcd-compaction-interval", 0);
        advertise(server, self.advertise)
    }

    pub fn controller_manager(&self) -> Component {
        probed(self.plane().controller_manager(), CONTROLLER_MANAGER_KUBECONFIG)
            .flag("cluster-name", &self.name)
            .flag("allocate-node-cidrs", true)
            .flag("cluster-cidr", self.pod_ranges.join(","))
            .flag("service-cluster-ip-range", self.service_ranges.join(","))
            .file("client-ca-file", self.trust_file)
            .file("root-ca-file", self.trust_file)
            .file("requestheader-client-ca-file", "front-proxy-ca.crt")
            .file("service-account-private-key-file", "sa.key")
    }

    pub fn scheduler(&self) -> Component {
        probed(self.plane().api_client(Program::Scheduler, SCHEDULER_KUBECONFIG), SCHEDULER_KUBECONFIG)
    }

    fn plane(&self) -> Plane {
        Plane {
            name: self.name.clone(),
            role: Role::Tenant,
            replication: Replication::Replicated,
            listen: (Ipv4Addr::UNSPECIFIED, self.port).into(),
            url: local_url(self.port),
            hosts: Vec::new(),
            service_range: self.service_ranges.join(","),
            etcd_urls: self.etcd_urls.clone(),
            etcd_prefix: self.etcd_prefix.clone(),
        }
    }
}

/// How the components of a pod reach the API server beside them.
pub fn local_url(port: u16) -> String {
    format!("https://127.0.0.1:{port}")
}

/// Serves its health on its usual port, and keeps to Kubernetes' own request rates, since its etcd has other users.
fn probed(component: Component, kubeconfig: &str) -> Component {
    let component = component.without("secure-port").without("kube-api-qps").without("kube-api-burst");
    ["kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig"]
        .into_iter()
        .fold(component, |component, flag| component.flag(flag, format!("{KUBECONFIGS}/{kubeconfig}")))
        .flag("bind-address", Ipv4Addr::UNSPECIFIED)
}

/// The API server's certificate, for `hosts` and the names that the cluster's own pods use.
pub fn server_leaf(cluster_domain: &str, hosts: impl IntoIterator<Item = String>) -> Leaf {
    let inner = IN_CLUSTER_HOSTS.map(String::from);
    Leaf::server(
        "kube-apiserver",
        hosts.into_iter().chain(inner).chain([format!("kubernetes.default.svc.{cluster_domain}")]),
    )
}
