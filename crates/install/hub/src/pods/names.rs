//! What a hub's objects are called in the host. Where Karmada has such an object, the name is Karmada's.

use navarch_controlplane::pods::EtcdCluster;
use navarch_runtime::{Key, Scope};
use serde::{Deserialize, Serialize};

/// Marks every object and pod of a hub, with [`Names::id`].
pub const HUB_LABEL: &str = "navarch.io/hub";
/// The entry of a Secret that holds a kubeconfig.
pub const KUBECONFIG_KEY: &str = "karmada.config";

/// Tells a hub from the others in its host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Names {
    pub namespace: String,
    /// With one, names are those of Karmada's operator, `PREFIX-etcd`. Without, they are those of `karmadactl init`.
    pub prefix: Option<String>,
}

impl Names {
    /// The value of [`HUB_LABEL`].
    pub fn id(&self) -> &str {
        self.prefix.as_deref().unwrap_or("navarch")
    }

    /// What names the hub to `navarch backup`, `navarch restore` and `navarch rotate`.
    pub fn arguments(&self) -> String {
        let prefix = self.prefix.as_ref().map(|prefix| format!(" --prefix {prefix}")).unwrap_or_default();
        format!("-n {}{prefix}", self.namespace)
    }

    pub fn etcd(&self) -> String {
        self.name("", "etcd")
    }

    /// Also that of its Service.
    pub fn api_server(&self) -> String {
        self.name("karmada-", "apiserver")
    }

    pub fn kube_controller_manager(&self) -> String {
        self.name("", "kube-controller-manager")
    }

    /// The Deployment of `navarch serve`.
    pub fn navarch(&self) -> String {
        self.name("karmada-", "controller-manager")
    }

    /// The Secret that holds the admin's kubeconfig, under [`KUBECONFIG_KEY`].
    pub fn admin_config(&self) -> String {
        self.name("karmada-", "admin-config")
    }

    /// The Service of `navarch serve`.
    pub(super) fn webhook(&self) -> String {
        self.name("karmada-", "webhook")
    }

    pub(super) fn certificate_rotator(&self) -> String {
        self.name("navarch-", "keeper")
    }

    pub(super) fn hosted(&self) -> String {
        self.name("navarch-", "hosted")
    }

    /// The etcd of hosted control planes.
    pub(super) fn datastore(&self) -> String {
        self.name("navarch-", "datastore")
    }

    /// The ConfigMap that holds the description.
    pub(super) fn record(&self) -> String {
        self.name("navarch-", "hub")
    }

    /// The Secret that holds the hub's authorities and its encryption key.
    pub(super) fn keys(&self) -> String {
        self.name("karmada-", "cert")
    }

    /// The Secrets that cannot be made again, and so stay with the data.
    pub(super) fn kept_secrets(&self) -> [String; 3] {
        [self.keys(), certificates_of(&self.etcd()), certificates_of(&self.datastore())]
    }

    /// The ConfigMaps that stay with the data.
    pub(super) fn kept_config_maps(&self) -> [String; 3] {
        [self.record(), EtcdCluster::gate_of(&self.etcd()), EtcdCluster::gate_of(&self.datastore())]
    }

    pub(super) fn key(&self, name: impl Into<String>) -> Key {
        Key::new(&self.namespace, name)
    }

    /// The hub's objects in its namespace.
    pub(super) fn scope(&self) -> Scope {
        Scope::namespace(&self.namespace).labels(format!("{HUB_LABEL}={}", self.id()))
    }

    fn name(&self, bare_prefix: &str, suffix: &str) -> String {
        self.prefix.as_ref().map_or_else(|| format!("{bare_prefix}{suffix}"), |prefix| format!("{prefix}-{suffix}"))
    }
}

/// The Secret with the certificates of a workload or Service.
pub(super) fn certificates_of(name: &str) -> String {
    format!("{name}-cert")
}

/// The Secret with the kubeconfig of a workload.
pub(super) fn config_of(name: &str) -> String {
    format!("{name}-config")
}
