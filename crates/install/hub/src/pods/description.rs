//! Everything that can be chosen about a hub in pods.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use navarch_controlplane::LEAF_LIFETIME;
use navarch_controlplane::pods::{Settings, Storage};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Names;

/// Start from [`Hub::new`], and set what differs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Hub {
    pub names: Names,
    /// For every object in the host.
    pub labels: BTreeMap<String, String>,
    /// An owner reference for the objects in the namespace, but for those that stay with the data.
    pub owner: Option<Value>,
    /// The host's.
    pub dns_domain: String,
    pub images: Images,
    /// Its `replicas` are the members: 1 by default.
    pub etcd: Settings,
    pub storage: Storage,
    /// Takes the place of `etcd` and `storage`.
    pub external_etcd: Option<ExternalEtcd>,
    pub api_server: Settings,
    /// Flags of the API server that name a file, each with that file's text. They are not kept secret.
    pub api_server_files: BTreeMap<String, String>,
    /// The one in front of the API server.
    pub service: Service,
    /// The addresses from which the hub numbers the Services that it stores.
    pub service_subnet: String,
    pub kube_controller_manager: Settings,
    /// Replaces the controllers that kube-controller-manager runs on a hub.
    pub kube_controllers: Vec<String>,
    /// Of `navarch serve`: 2 replicas by default. navarch's other pods go to the same nodes.
    pub navarch: Settings,
    pub certificates: Certificates,
    /// Whether `serve` also runs the part `mesh`.
    pub mesh: bool,
    /// Whether the host also runs the part `hosted`, with an etcd for its tenants.
    pub hosting: bool,
}

/// The images of the workloads whose [`Settings`] name none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Images {
    pub navarch: String,
    /// Holds `kube-apiserver`, `kube-controller-manager` and `etcd`.
    pub kube_registry: String,
    pub kube_tag: String,
    pub etcd_tag: String,
    /// The names of Secrets in the hub's namespace.
    pub pull_secrets: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ExternalEtcd {
    pub endpoints: Vec<String>,
    /// A Secret in the hub's namespace with `ca.crt`, `tls.crt` and `tls.key`.
    pub secret: Option<String>,
    /// `/registry` by default, or [`AUTO`](Self::AUTO).
    pub prefix: Option<String>,
}

impl ExternalEtcd {
    /// As a prefix: the one that the hub has, and for a new hub one that nothing else uses.
    pub const AUTO: &str = "auto";
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Service {
    pub r#type: ServiceType,
    /// Without one, the host chooses.
    pub node_port: Option<u16>,
    pub load_balancer_class: Option<String>,
    pub annotations: BTreeMap<String, String>,
    /// The DNS name or address under which clients outside reach it. By default a node's, or the load balancer's.
    pub address: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ServiceType {
    #[default]
    ClusterIP,
    NodePort,
    LoadBalancer,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Certificates {
    /// Of every leaf, and at most of those that the hub signs for agents.
    pub lifetime: SignedDuration,
    /// A Secret whose `tls.crt` and `tls.key` are to be the hub's authority. It is copied at the first pass.
    pub authority: Option<SecretRef>,
    /// Further DNS names and addresses for the certificates of the API server, of etcd and of etcd's peers.
    pub api_server_hosts: Vec<String>,
    pub etcd_hosts: Vec<String>,
    pub etcd_peer_hosts: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecretRef {
    pub namespace: String,
    pub name: String,
}

impl Hub {
    /// A hub with one durable etcd member, behind a ClusterIP Service. `image` is navarch's.
    pub fn new(names: Names, image: &str) -> Self {
        Self {
            names,
            labels: BTreeMap::new(),
            owner: None,
            dns_domain: "cluster.local".into(),
            images: Images {
                navarch: image.into(),
                kube_registry: "registry.k8s.io".into(),
                kube_tag: "v1.34.3".into(),
                etcd_tag: "3.6.17-0".into(),
                pull_secrets: Vec::new(),
            },
            etcd: Settings::default(),
            storage: Storage::default(),
            external_etcd: None,
            api_server: Settings::default(),
            api_server_files: BTreeMap::new(),
            service: Service::default(),
            service_subnet: "10.96.0.0/12".into(),
            kube_controller_manager: Settings::default(),
            kube_controllers: Vec::new(),
            navarch: Settings::default(),
            certificates: Certificates {
                lifetime: LEAF_LIFETIME,
                authority: None,
                api_server_hosts: Vec::new(),
                etcd_hosts: Vec::new(),
                etcd_peer_hosts: Vec::new(),
            },
            mesh: false,
            hosting: false,
        }
    }

    pub(super) fn etcd_members(&self) -> u32 {
        self.etcd.replicas.unwrap_or(1)
    }

    /// Whether it runs an etcd, its own or its tenants', on an `emptyDir`.
    pub fn loses_data_with_pods(&self) -> bool {
        matches!(self.storage, Storage::EmptyDir(_)) && (self.external_etcd.is_none() || self.hosting)
    }

    /// The image whose CRDs the hub has.
    pub fn navarch_image(&self) -> &str {
        self.navarch.image.as_deref().unwrap_or(&self.images.navarch)
    }
}
