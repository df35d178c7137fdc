//! TenantControlPlane: a Kubernetes control plane that runs as pods.

use navarch_api::{Labels, is_default, object};
use navarch_runtime::Key;
use serde_json::Value;

use super::{Addons, DeploymentSpec, GatewaySpec, IngressSpec, NetworkProfile, ServiceSpec, State, TenantStatus};
use crate::names::annotation;

const DEFAULT_REPLICAS: i32 = 2;

const DEFAULT_ADMISSION: [&str; 17] = [
    "CertificateApproval",
    "CertificateSigning",
    "CertificateSubjectRestriction",
    "DefaultIngressClass",
    "DefaultStorageClass",
    "DefaultTolerationSeconds",
    "LimitRanger",
    "MutatingAdmissionWebhook",
    "NamespaceLifecycle",
    "PersistentVolumeClaimResize",
    "Priority",
    "ResourceQuota",
    "RuntimeClass",
    "ServiceAccount",
    "StorageObjectInUseProtection",
    "TaintNodesByCondition",
    "ValidatingAdmissionWebhook",
];

const OTHER_ADMISSION: [&str; 20] = [
    "AlwaysAdmit",
    "AlwaysDeny",
    "AlwaysPullImages",
    "DenyEscalatingExec",
    "DenyExecOnPrivileged",
    "DenyServiceExternalIPs",
    "EventRateLimit",
    "ExtendedResourceToleration",
    "ImagePolicyWebhook",
    "LimitPodHardAntiAffinityTopology",
    "NamespaceAutoProvision",
    "NamespaceExists",
    "NodeRestriction",
    "OwnerReferencesPermissionEnforcement",
    "PersistentVolumeLabel",
    "PodNodeSelector",
    "PodSecurity",
    "PodSecurityPolicy",
    "PodTolerationRestriction",
    "SecurityContextDeny",
];

object! {
    /// A Kubernetes control plane that runs as pods of this cluster.
    pub struct TenantControlPlane {
        /// The control plane that is wanted.
        pub spec: TenantSpec,
        /// What has been made of it.
        #[serde(default, skip_serializing_if = "is_default")]
        pub status: TenantStatus,
    }
    kind = |_| &super::TENANT;
}

impl TenantControlPlane {
    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    /// Where the Secret or ConfigMap of one [component](crate::names::component) is.
    pub fn key_of(&self, component: &str) -> Key {
        Key::new(self.namespace().unwrap_or_default(), format!("{}-{component}", self.name()))
    }

    pub fn state(&self) -> State {
        self.status.kubernetes_resources.version.status.unwrap_or_default()
    }

    pub fn is_paused(&self) -> bool {
        self.annotation(annotation::PAUSED).is_some()
    }

    /// The name under which pods of the hosting cluster reach the API server.
    pub fn service_host(&self) -> String {
        format!("{}.{}.svc", self.name(), self.namespace().unwrap_or_default())
    }
}

impl TenantSpec {
    pub fn replicas(&self) -> i32 {
        self.control_plane.deployment.replicas.unwrap_or(DEFAULT_REPLICAS)
    }
}

record! {
    /// The control plane that is wanted.
    #[schemars(extend("required" = ["controlPlane", "kubernetes"], "x-kubernetes-validations" = [
        {"rule": "!has(oldSelf.dataStore) || has(self.dataStore)", "message": "dataStore cannot be unset"},
        {
            "rule": "!has(oldSelf.dataStoreSchema) || has(self.dataStoreSchema) && self.dataStoreSchema == oldSelf.dataStoreSchema",
            "message": "dataStoreSchema cannot be changed or unset",
        },
        {
            "rule": "!has(oldSelf.dataStoreUsername) || has(self.dataStoreUsername) && self.dataStoreUsername == oldSelf.dataStoreUsername",
            "message": "dataStoreUsername cannot be changed or unset",
        },
        {
            "rule": "self.controlPlane.service.serviceType == 'LoadBalancer' || !has(self.networkProfile.loadBalancerClass) && (!has(self.networkProfile.loadBalancerSourceRanges) || size(self.networkProfile.loadBalancerSourceRanges) == 0)",
            "message": "loadBalancerClass and loadBalancerSourceRanges need the serviceType LoadBalancer",
        },
        {
            "rule": "self.controlPlane.service.serviceType != 'LoadBalancer' || oldSelf.controlPlane.service.serviceType != 'LoadBalancer' || has(self.networkProfile.loadBalancerClass) == has(oldSelf.networkProfile.loadBalancerClass)",
            "message": "loadBalancerClass cannot be added to or removed from a load balancer that exists",
        },
    ]))]
    pub struct TenantSpec {
        /// The DataStore that holds the cluster's data. Changing it moves the data.
        pub data_store: String,
        /// The name of the cluster's key prefix in the DataStore. By default, this object's UID.
        pub data_store_schema: String,
        /// The cluster's user in the DataStore. By default, this object's UID.
        pub data_store_username: String,
        /// Built-in resources that are kept in other DataStores. Once the cluster has run, only /events can move.
        pub data_store_overrides: Vec<DataStoreOverride>,
        /// Kinds of writes that the cluster refuses.
        pub write_permissions: WritePermissions,
        /// The pods, and how they are exposed.
        pub control_plane: ControlPlane,
        /// The Kubernetes version, and settings of its components.
        pub kubernetes: KubernetesSpec,
        /// The API server's address, and the cluster's own networks.
        #[schemars(extend("default" = {}))]
        pub network_profile: NetworkProfile,
        /// What is installed inside the cluster.
        pub addons: Addons,
    }

    /// Keeps one resource in another DataStore.
    pub struct DataStoreOverride {
        /// The group and resource, such as /events.
        pub resource: String,
        /// The name of the DataStore.
        pub data_store: String,
    }

    /// Kinds of writes that are refused everywhere but in kube-system.
    pub struct WritePermissions {
        /// Refuse to create objects.
        pub block_creation: bool,
        /// Refuse to change objects.
        pub block_update: bool,
        /// Refuse to delete objects.
        pub block_deletion: bool,
    }

    /// The pods, and how they are exposed.
    #[schemars(extend("required" = ["service"], "x-kubernetes-validations" = [
        {"rule": "!(has(self.ingress) && has(self.gateway))", "message": "use either ingress or gateway, not both"},
    ]))]
    pub struct ControlPlane {
        /// The Deployment that runs the components.
        #[schemars(extend("default" = {}))]
        pub deployment: DeploymentSpec,
        /// The Service in front of the API server.
        pub service: ServiceSpec,
        /// An Ingress to that Service. Its controller must pass TLS through.
        pub ingress: Option<IngressSpec>,
        /// A TLSRoute to that Service.
        pub gateway: Option<GatewaySpec>,
    }

    /// Labels and annotations.
    pub struct Metadata {
        /// Labels to add.
        pub labels: Labels,
        /// Annotations to add.
        pub annotations: Labels,
    }

    /// The Kubernetes version, and settings of its components.
    #[schemars(extend("required" = ["version"]))]
    pub struct KubernetesSpec {
        /// The version, such as v1.34.3, which is also the images' tag. It may rise by one minor version at a time.
        pub version: String,
        /// How kubelets are configured and reached.
        #[schemars(extend("default" = {}))]
        pub kubelet: KubeletSpec,
        /// The admission plug-ins that the API server enables besides its own defaults.
        #[schemars(extend("items" = {"type": "string", "enum": ([DEFAULT_ADMISSION.as_slice(), &OTHER_ADMISSION].concat())}))]
        pub admission_controllers: Vec<String> = DEFAULT_ADMISSION.map(String::from).into(),
    }

    /// How kubelets are configured and reached.
    pub struct KubeletSpec {
        /// The kinds of node address that the API server dials, in order of preference.
        #[schemars(length(min = 1), extend("x-kubernetes-list-type" = "set", "items" = {
            "type": "string", "enum": ["Hostname", "InternalIP", "ExternalIP", "InternalDNS", "ExternalDNS"],
        }))]
        pub preferred_address_types: Vec<String> = ["InternalIP", "ExternalIP", "Hostname"].map(String::from).into(),
        /// The kubelets' cgroup driver. Deprecated in favour of configurationJSONPatches.
        #[schemars(extend("enum" = ["systemd", "cgroupfs"]))]
        pub cgroupfs: String,
        /// A JSON patch of the KubeletConfiguration that joining nodes download.
        #[serde(rename = "configurationJSONPatches")]
        pub configuration_json_patches: Vec<PatchOperation>,
    }

    /// One operation of a JSON patch.
    #[schemars(extend("required" = ["op", "path"]))]
    pub struct PatchOperation {
        /// What to do.
        #[schemars(extend("enum" = ["add", "remove", "replace", "move", "copy", "test"]))]
        pub op: String,
        /// A JSON pointer to the field.
        pub path: String,
        /// A JSON pointer to the source of a move or copy.
        pub from: String,
        /// The value to set or test.
        pub value: Value,
    }
}
