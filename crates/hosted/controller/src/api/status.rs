//! What a TenantControlPlane reports.

use navarch_api::Time;
use navarch_api::condition::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AgentMode, DeploymentStatus, GatewayStatus, IngressStatus, ServiceStatus};
use crate::datastore::StorageStatus;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum State {
    #[default]
    Provisioning,
    CertificateAuthorityRotating,
    Upgrading,
    Migrating,
    Ready,
    NotReady,
    Sleeping,
    WriteLimited,
    Unknown,
}

record! {
    /// What has been made of a TenantControlPlane.
    pub struct TenantStatus {
        /// The generation whose objects have all been written.
        pub observed_generation: Option<i64>,
        /// Ready says whether the cluster can be used, and Reconciled whether its objects match the spec. Each says what
        /// it waits for.
        pub conditions: Vec<Condition>,
        /// The host:port of the Service, whatever Ingress or Gateway is in front of it.
        pub control_plane_endpoint: String,
        /// Where the cluster's data is.
        pub storage: StorageStatus,
        /// The Secrets with keys and certificates.
        pub certificates: CertificatesStatus,
        /// The Secrets with kubeconfigs.
        pub kubeconfig: KubeconfigsStatus,
        /// The ConfigMap with the kubeadm configuration.
        pub kubeadmconfig: KubeadmConfigStatus,
        /// What has been prepared inside the cluster for kubeadm.
        pub kubeadm_phase: KubeadmPhases,
        /// The state, and the objects that run and expose the control plane.
        pub kubernetes_resources: ResourcesStatus,
        /// The add-ons.
        pub addons: AddonsStatus,
    }

    /// One Secret.
    pub struct SecretStatus {
        /// Its name.
        pub secret_name: String,
        /// The MD5 sum of its data.
        pub checksum: String,
        /// When that last changed.
        pub last_update: Option<Time>,
    }

    /// The Secrets with keys and certificates.
    pub struct CertificatesStatus {
        /// The cluster's authority.
        pub ca: SecretStatus,
        /// The API server's serving certificate.
        pub api_server: SecretStatus,
        /// The certificate that the API server shows to kubelets.
        pub api_server_kubelet_client: SecretStatus,
        /// The authority of the front proxy.
        #[serde(rename = "frontProxyCA")]
        pub front_proxy_ca: SecretStatus,
        /// The certificate that the API server shows to aggregated servers.
        pub front_proxy_client: SecretStatus,
        /// The key that signs service-account tokens.
        pub sa: SecretStatus,
        /// Never set. See storage.certificate.
        pub etcd: EtcdCertificatesStatus,
    }

    /// Never set.
    pub struct EtcdCertificatesStatus {
        /// Never set.
        pub api_server: SecretStatus,
        /// Never set.
        pub ca: SecretStatus,
    }

    /// The Secrets with kubeconfigs.
    pub struct KubeconfigsStatus {
        /// The administrator's.
        pub admin: SecretStatus,
        /// The controller manager's.
        pub controller_manager: SecretStatus,
        /// The scheduler's.
        pub scheduler: SecretStatus,
    }

    /// The ConfigMap with the kubeadm configuration.
    pub struct KubeadmConfigStatus {
        /// Its name.
        pub configmap_name: String,
        /// The MD5 sum of its data.
        pub checksum: String,
        /// Its resource version.
        pub resource_version: String,
        /// When it last changed.
        pub last_update: Option<Time>,
    }

    /// What has been prepared inside the cluster for kubeadm.
    pub struct KubeadmPhases {
        /// The cluster-info ConfigMap, and the rights of bootstrap tokens.
        pub bootstrap_token: PhaseStatus,
    }

    /// One preparation.
    pub struct PhaseStatus {
        /// The MD5 sum of what was written.
        pub checksum: String,
        /// When that last changed.
        pub last_update: Option<Time>,
    }

    /// The state, and the objects that run and expose the control plane.
    pub struct ResourcesStatus {
        /// The state, and the version that runs.
        pub version: VersionStatus,
        /// The Deployment.
        pub deployment: DeploymentStatus,
        /// The Service.
        pub service: ServiceStatus,
        /// The Ingress.
        pub ingress: Option<IngressStatus>,
        /// The TLSRoute.
        pub gateway: Option<GatewayStatus>,
    }

    /// The state, and the version that runs.
    pub struct VersionStatus {
        /// The last version that was fully rolled out.
        pub version: String,
        /// The control plane's state in one word.
        #[schemars(extend("default" = "Provisioning"))]
        pub status: Option<State>,
    }

    /// The add-ons.
    pub struct AddonsStatus {
        /// CoreDNS.
        #[serde(rename = "coreDNS")]
        pub core_dns: AddonStatus,
        /// kube-proxy.
        pub kube_proxy: AddonStatus,
        /// Konnectivity.
        pub konnectivity: KonnectivityStatus,
    }

    /// One add-on.
    pub struct AddonStatus {
        /// Whether it is installed.
        pub enabled: Option<bool>,
        /// When that last changed.
        pub last_update: Option<Time>,
    }

    /// Konnectivity.
    pub struct KonnectivityStatus {
        /// Whether it is on.
        pub enabled: Option<bool>,
        /// The ConfigMap that sends the API server's traffic through the tunnel.
        pub config_map: ConfigMapStatus,
        /// The server's client certificate.
        pub certificate: SecretStatus,
        /// The server's kubeconfig.
        pub kubeconfig: SecretStatus,
        /// The agents' service account, inside the cluster.
        pub sa: InnerObjectStatus,
        /// The server's rights, inside the cluster.
        pub clusterrolebinding: InnerObjectStatus,
        /// The agents' workload, inside the cluster.
        pub agent: AgentStatus,
        /// The Service that agents connect to.
        pub service: ServiceStatus,
        /// The TLSRoute to that Service.
        pub gateway: Option<GatewayStatus>,
    }

    /// One ConfigMap.
    pub struct ConfigMapStatus {
        /// Its name.
        pub name: String,
        /// The MD5 sum of its data.
        pub checksum: String,
    }

    pub struct InnerObjectStatus {
        /// Its name.
        pub name: String,
        /// Its namespace.
        pub namespace: String,
        /// When it was installed.
        pub last_update: Option<Time>,
    }

    /// The agents' workload.
    pub struct AgentStatus {
        /// Its kind.
        pub mode: Option<AgentMode>,
        /// Which it is.
        #[serde(flatten)]
        pub object: InnerObjectStatus,
    }
}
