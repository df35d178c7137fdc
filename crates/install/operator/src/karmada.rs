//! The `Karmada` object, which asks for a hub.
//!
//! An empty text, list or map means the same as an absent one, as it does to Karmada.

mod components;
mod workload;

use std::collections::BTreeMap;

use navarch_api::condition::Condition;
use navarch_api::kinds::Kind;
use navarch_api::{crds, is_default, object};
use navarch_hub::pods::Names;
use navarch_runtime::{Key, Resource};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::components::Components;
pub use self::components::{Component, LocalEtcd};
pub use self::workload::Workload;

const KIND: Kind = Kind::namespaced("operator.karmada.io", "Karmada", "karmadas");
pub const KARMADAS: Resource = navarch_membership::objects::resource(&KIND);

pub const FINALIZER: &str = "operator.karmada.io/finalizer";
/// Any value but `false` leaves the hub running when its object is deleted.
pub const KEEP_LABEL: &str = "operator.karmada.io/disable-cascading-deletion";
/// With `true`, the hub's data is deleted with its object.
pub const PURGE_ANNOTATION: &str = "navarch.io/purge-data";
pub const READY: &str = "Ready";

pub type Gates = BTreeMap<String, bool>;

pub fn crd() -> Value {
    let columns = [
        crds::condition_column("Ready", READY),
        crds::column("Version", "string", ".status.karmadaVersion"),
        crds::column("Kubernetes", "string", ".status.kubernetesVersion"),
        crds::wide("Kubeconfig", ".status.secretRef.name"),
        crds::message_column(READY),
    ];
    crds::of::<Karmada>(&KIND, &[], &columns)
}

object! {
    /// A hub that runs as pods: etcd, kube-apiserver, kube-controller-manager and navarch.
    pub struct Karmada {
        /// The hub to run. Every field has a default.
        #[serde(default, skip_serializing_if = "is_default")]
        pub spec: Spec,
        /// How the hub is doing, and how to reach it.
        #[serde(default, skip_serializing_if = "is_default")]
        pub status: Status,
    }
    kind = |_| &KIND;
}

impl Karmada {
    /// What the hub's objects are called in the host.
    pub fn names(&self) -> Names {
        let Key { namespace, name } = self.key();
        let prefix = if name.contains("karmada") { name } else { format!("{name}-karmada") };
        Names { namespace, prefix: Some(prefix) }
    }

    pub fn is_remote(&self) -> bool {
        !self.spec.host_cluster.secret_ref.name.is_empty()
    }

    /// Whether anything may have been made for this object. The status says so before the first write to the host.
    pub fn has_hub(&self) -> bool {
        !self.status.secret_ref.name.is_empty()
    }
}

/// The hub to run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// The cluster that runs the pods. By default it is this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host_cluster: HostCluster,
    /// A mirror for the default images of etcd and Kubernetes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub private_registry: PrivateRegistry,
    /// Settings for each of the hub's programs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub components: Components,
    /// Accepted without effect: navarch has no feature gates.
    #[serde(default, skip_serializing_if = "is_default")]
    pub feature_gates: Gates,
    /// Accepted without effect: the CRDs are part of navarch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub crd_tarball: CrdTarball,
    /// The root authority, and the lifetime of what it signs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub custom_certificate: CustomCertificate,
    /// Leave the hub as it is: change and repair nothing. Certificates are still renewed, and deletion goes ahead.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspend: bool,
}

/// The cluster that runs the pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostCluster {
    /// Accepted without effect: the address is the one in the kubeconfig.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_endpoint: String,
    /// A Secret whose entry `kubeconfig` leads to another cluster. It may name no file and no plug-in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_ref: SecretRef,
    /// The host's network.
    #[serde(default, skip_serializing_if = "is_default")]
    pub networking: Networking,
}

/// The host's network.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Networking {
    /// The suffix of Service names in the host. The default is cluster.local.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dns_domain: String,
}

/// A mirror for default images.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PrivateRegistry {
    /// The host and path below which etcd, kube-apiserver and kube-controller-manager are.
    #[serde(default, skip_serializing_if = "is_default")]
    pub registry: String,
}

/// Where Karmada would download its CRDs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CrdTarball {
    /// Where Karmada would download them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub http_source: HttpSource,
    /// When Karmada would download them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub crd_download_policy: String,
}

/// An archive on a web server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpSource {
    /// The archive's address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub url: String,
    /// The proxy on the way to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub proxy: Proxy,
}

/// An HTTP proxy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Proxy {
    /// The proxy's address.
    #[serde(default, skip_serializing_if = "is_default", rename = "proxyURL")]
    pub proxy_url: String,
}

/// Choices about certificates.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CustomCertificate {
    /// A Secret whose `tls.crt` and `tls.key` are the root authority. By default one is made.
    #[serde(default, skip_serializing_if = "is_default", rename = "apiServerCACert")]
    pub api_server_ca_cert: SecretRef,
    /// How many days a certificate lasts. Each is renewed well before its end. The default is 365.
    #[serde(default, skip_serializing_if = "is_default")]
    pub leaf_cert_validity_days: Option<i32>,
}

/// A Secret beside the Karmada object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretRef {
    /// Its namespace, which can only be the Karmada object's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    /// Its name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: String,
}

/// How the hub is doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The generation of the object that the rest describes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    /// Ready, and SettingsHonoured, which lists the settings that have no effect.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// The Secret whose entry `karmada.config` is an administrator's kubeconfig.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_ref: SecretRef,
    /// The Service of the hub's API server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_server_service: ServiceRef,
    /// The version of navarch that the hub is to run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub karmada_version: String,
    /// The version that the hub's API server reports, or until then its image's tag.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kubernetes_version: String,
}

/// A Service in the hub's namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceRef {
    /// Its name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: String,
}
