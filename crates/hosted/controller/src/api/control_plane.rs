//! KamajiControlPlane and its template: a TenantControlPlane in the shape that Cluster API expects.

use navarch_api::condition::Condition;
use navarch_api::crds::{column, message_column};
use navarch_api::kinds::Kind;
use navarch_api::{Labels, is_default, object};
use navarch_membership::objects::resource;
use navarch_runtime::Resource;
use schemars::JsonSchema;
use serde_json::{Value, json};

use super::{
    AdditionalPort, AddonImage, DataStoreOverride, FreeForm, Konnectivity, KubeletSpec, Metadata, Probes, Resources,
    ServiceType, Strategy, Toleration, VolumeMount,
};

pub const CONTROL_PLANE: Kind = kind("KamajiControlPlane", "kamajicontrolplanes");
pub const CONTROL_PLANES: Resource = resource(&CONTROL_PLANE);
const TEMPLATE: Kind = kind("KamajiControlPlaneTemplate", "kamajicontrolplanetemplates");

/// Has the same fields.
const OLD_VERSION: &str = "v1alpha1";

const fn kind(kind: &'static str, plural: &'static str) -> Kind {
    Kind { version: "v1alpha2", ..Kind::namespaced("controlplane.cluster.x-k8s.io", kind, plural) }
}

pub(crate) fn control_plane_crds() -> [Value; 2] {
    let columns = [
        column("Version", "string", ".spec.version"),
        column("Initialized", "boolean", ".status.initialization.controlPlaneInitialized"),
        column("Ready", "boolean", ".status.ready"),
        message_column("Available"),
    ];
    let mut plane = crd::<KamajiControlPlane>(&CONTROL_PLANE, "ktcp", &columns);
    for version in plane["spec"]["versions"].as_array_mut().into_iter().flatten() {
        version["subresources"]["scale"] = json!({
            "specReplicasPath": ".spec.replicas",
            "statusReplicasPath": ".status.replicas",
            "labelSelectorPath": ".status.selector",
        });
    }
    let columns = [column("Datastore", "string", ".spec.template.spec.dataStoreName")];
    [plane, crd::<KamajiControlPlaneTemplate>(&TEMPLATE, "ktcpt", &columns)]
}

fn crd<T: JsonSchema>(kind: &Kind, short_name: &str, columns: &[Value]) -> Value {
    let mut crd = super::crd::<T>(kind, &[short_name], columns);
    crd["spec"]["names"]["categories"] = json!(["cluster-api", "kamaji"]);
    // The first names the version that meets Cluster API's contract. The second shows the objects to `clusterctl move`.
    crd["metadata"]["labels"] = json!({"cluster.x-k8s.io/v1beta2": kind.version, "clusterctl.cluster.x-k8s.io": ""});
    let current = crd["spec"]["versions"][0].take();
    let mut old = current.clone();
    (old["name"], old["storage"]) = (json!(OLD_VERSION), json!(false));
    crd["spec"]["versions"] = json!([current, old]);
    crd
}

object! {
    /// The control plane of a Cluster of Cluster API, which runs as pods of this cluster.
    pub struct KamajiControlPlane {
        /// The control plane that is wanted.
        pub spec: ControlPlaneSpec,
        /// What has been made of it.
        #[serde(default, skip_serializing_if = "is_default")]
        pub status: ControlPlaneStatus,
    }
    kind = |_| &CONTROL_PLANE;
}

object! {
    /// What a ClusterClass makes KamajiControlPlanes from.
    pub struct KamajiControlPlaneTemplate {
        /// Holds the template.
        pub spec: TemplateSpec,
    }
    kind = |_| &TEMPLATE;
}

impl KamajiControlPlane {
    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }
}

record! {
    /// Holds the template.
    #[schemars(extend("required" = ["template"]))]
    pub struct TemplateSpec {
        /// What each control plane starts from.
        pub template: Template,
    }

    /// What each control plane starts from.
    #[schemars(extend("required" = ["spec"]))]
    pub struct Template {
        /// Its labels and annotations.
        pub metadata: Metadata,
        /// Its spec, but for the version and the replicas, which the Cluster's topology has.
        pub spec: ControlPlaneSettings,
    }

    /// The control plane that is wanted.
    #[schemars(extend("required" = ["version"]))]
    pub struct ControlPlaneSpec {
        /// The Kubernetes version, such as v1.34.3. It may rise by one minor version at a time.
        pub version: String,
        /// How many pods run.
        #[schemars(range(min = 0))]
        pub replicas: Option<i32> = Some(2),
        /// Where the API server is reached. navarch sets it.
        pub control_plane_endpoint: Endpoint,
        /// What a template can have too.
        #[serde(flatten)]
        pub settings: ControlPlaneSettings,
    }

    /// Where an API server is reached.
    pub struct Endpoint {
        /// A DNS name or an IP address.
        pub host: String,
        /// The port.
        pub port: i32,
    }

    pub struct ControlPlaneSettings {
        /// The DataStore that holds the cluster's data. Changing it moves the data.
        pub data_store_name: String,
        /// The name of the cluster's key prefix in the DataStore. By default, the TenantControlPlane's UID.
        #[schemars(extend("x-kubernetes-validations" = [
            {"rule": "self == oldSelf", "message": "dataStoreSchema cannot be changed"},
        ]))]
        pub data_store_schema: String,
        /// The cluster's user in the DataStore. By default, the TenantControlPlane's UID.
        #[schemars(extend("x-kubernetes-validations" = [
            {"rule": "self == oldSelf", "message": "dataStoreUsername cannot be changed"},
        ]))]
        pub data_store_username: String,
        /// Built-in resources that are kept in other DataStores.
        pub data_store_overrides: Vec<DataStoreOverride>,
        /// What is installed inside the cluster.
        pub addons: ControlPlaneAddons,
        /// The admission plug-ins that the API server enables besides its own defaults. By default, a TenantControlPlane's.
        pub admission_controllers: Vec<String>,
        /// The registry of the components' images, with any path in it.
        pub registry: String = "registry.k8s.io".into(),
        /// Settings of the API server.
        pub api_server: ComponentSettings,
        /// Settings of the controller manager.
        pub controller_manager: ComponentSettings,
        /// Settings of the scheduler.
        pub scheduler: ComponentSettings,
        /// Not used, since only etcd DataStores are supported.
        pub kine: KineSettings,
        /// How kubelets are configured and reached.
        #[schemars(extend("default" = {}))]
        pub kubelet: KubeletSpec,
        /// How the API server is exposed. The port and the cluster's own networks are in the Cluster's clusterNetwork.
        #[schemars(extend("default" = {}))]
        pub network: NetworkSettings,
        /// The pods.
        pub deployment: PodSettings,
    }

    /// What is installed inside the cluster. An add-on is on if its field is present, even as {}.
    pub struct ControlPlaneAddons {
        /// The cluster's DNS server.
        #[serde(rename = "coreDNS")]
        pub core_dns: Option<DnsAddon>,
        /// The proxy that makes Services work on each node.
        pub kube_proxy: Option<AddonImage>,
        /// A tunnel through which the API server reaches nodes that it cannot dial.
        pub konnectivity: Option<Konnectivity>,
    }

    /// The cluster's DNS server.
    pub struct DnsAddon {
        /// The addresses of its Service. They win over network.dnsServiceIPs.
        #[serde(rename = "dnsServiceIPs")]
        pub dns_service_ips: Vec<String>,
        /// Its image.
        #[serde(flatten)]
        pub image: AddonImage,
    }

    /// Settings of one of Kubernetes' components.
    pub struct ComponentSettings {
        /// Further arguments, each written --name=value.
        pub extra_args: Vec<String>,
        /// Where it mounts deployment.extraVolumes.
        pub extra_volume_mounts: Vec<VolumeMount>,
        /// Its requests and limits.
        pub resources: Option<Resources>,
        /// The name of its image in the registry.
        pub container_image_name: String,
        /// The timing of its probes. It wins over deployment.probes, field by field.
        pub probes: Probes,
    }

    /// Not used.
    pub struct KineSettings {
        /// Not used.
        pub extra_args: Vec<String>,
        /// Not used.
        pub resources: Option<Resources>,
    }

    /// How the API server is exposed.
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "!(has(self.ingress) && has(self.gateway))", "message": "use either ingress or gateway, not both"},
        {
            "rule": "self.serviceType == 'LoadBalancer' || !has(self.loadBalancerConfig) || !has(self.loadBalancerConfig.loadBalancerClass) && (!has(self.loadBalancerConfig.loadBalancerSourceRanges) || size(self.loadBalancerConfig.loadBalancerSourceRanges) == 0)",
            "message": "loadBalancerConfig needs the serviceType LoadBalancer",
        },
    ]))]
    pub struct NetworkSettings {
        /// The Service's type.
        pub service_type: Option<ServiceType> = Some(ServiceType::LoadBalancer),
        /// Where the API server is reached. By default, the Service's cluster IP or load balancer. A NodePort needs one.
        pub service_address: String,
        /// The IP address that nodes and pods of the cluster use, if it is not that one.
        pub advertise_address: String,
        /// Labels for the Service.
        pub service_labels: Labels,
        /// Annotations for the Service.
        pub service_annotations: Labels,
        /// Further ports of the Service, for extra containers.
        pub additional_service_ports: Vec<AdditionalPort>,
        /// Further DNS names and addresses, without ports, for the API server's certificate.
        #[serde(rename = "certSANs")]
        pub cert_sans: Vec<String>,
        /// The addresses of the cluster's DNS Service. By default, the tenth of each Service range.
        #[serde(rename = "dnsServiceIPs")]
        pub dns_service_ips: Vec<String>,
        /// Settings of a LoadBalancer Service.
        pub load_balancer_config: LoadBalancerSettings,
        /// An Ingress to the Service. Its controller must pass TLS through.
        pub ingress: Option<IngressSettings>,
        /// A TLSRoute to the Service.
        pub gateway: Option<GatewaySettings>,
    }

    /// Settings of a LoadBalancer Service.
    pub struct LoadBalancerSettings {
        /// The CIDRs from which it accepts connections.
        pub load_balancer_source_ranges: Vec<String>,
        /// Its implementation.
        #[schemars(length(min = 1), extend("x-kubernetes-validations" = [
            {"rule": "self == oldSelf", "message": "loadBalancerClass cannot be changed"},
        ]))]
        pub load_balancer_class: String,
    }

    /// An Ingress to the API server.
    #[schemars(extend("required" = ["hostname"]))]
    pub struct IngressSettings {
        /// The class of the Ingress.
        pub class_name: String,
        /// Its host and metadata.
        #[serde(flatten)]
        pub route: RouteSettings,
    }

    /// A TLSRoute to the API server.
    #[schemars(extend("required" = ["hostname", "name", "namespace"]))]
    pub struct GatewaySettings {
        /// The Gateway's name.
        pub name: String,
        /// The Gateway's namespace.
        pub namespace: String,
        /// The name of one of its listeners.
        pub section_name: String,
        /// The port of its listeners.
        #[schemars(range(min = 1, max = 65535))]
        pub port: Option<i32>,
        /// Its host and metadata.
        #[serde(flatten)]
        pub route: RouteSettings,
    }

    pub struct RouteSettings {
        /// The host, or host:port, that is the cluster's endpoint. The port is 443 by default.
        #[schemars(length(min = 1))]
        pub hostname: String,
        /// Labels for the object.
        pub extra_labels: Labels,
        /// Annotations for the object.
        pub extra_annotations: Labels,
    }

    /// The pods.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!has(self.externalClusterReference)",
        "message": "externalClusterReference is not supported; run Cluster API in the cluster that is to host the pods",
    }]))]
    pub struct PodSettings {
        /// Labels that a node must have to run them.
        pub node_selector: Labels,
        /// Their RuntimeClass.
        pub runtime_class_name: String,
        /// Labels and annotations for the Deployment.
        pub additional_metadata: Metadata,
        /// Labels and annotations for the pods.
        pub pod_additional_metadata: Metadata,
        /// Their service account.
        pub service_account_name: String,
        /// How they are replaced. By default all new ones start before an old one stops.
        pub strategy: Strategy,
        /// Their affinity, as in a pod's spec.
        pub affinity: Option<FreeForm>,
        /// The taints that they tolerate.
        pub tolerations: Vec<Toleration>,
        /// How they are spread. A constraint without a labelSelector gets the Deployment's.
        pub topology_spread_constraints: Vec<FreeForm>,
        /// Init containers to add.
        pub extra_init_containers: Vec<FreeForm>,
        /// Containers to add.
        pub extra_containers: Vec<FreeForm>,
        /// Volumes to add.
        pub extra_volumes: Vec<FreeForm>,
        /// The timing of every component's probes.
        pub probes: Probes,
        /// Refused: the pods cannot run in another cluster.
        pub external_cluster_reference: Option<FreeForm>,
    }

    /// What has been made of a KamajiControlPlane.
    pub struct ControlPlaneStatus {
        /// The generation that this describes.
        pub observed_generation: Option<i64>,
        /// Available says whether the API server can be used, or what it waits for. The others are steps towards that.
        pub conditions: Vec<Condition>,
        /// What has happened once, and is never taken back.
        pub initialization: Initialization,
        /// The same as the condition Available.
        pub ready: Option<bool>,
        /// Always true: the control plane has no Machines.
        pub external_managed_control_plane: Option<bool>,
        /// The last version that was fully rolled out.
        pub version: String,
        /// The versions of the pods, the oldest first.
        pub versions: Vec<VersionCount>,
        /// The label selector of the pods.
        pub selector: String,
        /// Pods that exist.
        pub replicas: Option<i32>,
        /// Pods that are ready.
        pub ready_replicas: Option<i32>,
        /// Pods that are available.
        pub available_replicas: Option<i32>,
        /// Pods of the current spec.
        pub up_to_date_replicas: Option<i32>,
    }

    /// What has happened once.
    pub struct Initialization {
        /// Whether machines can join.
        pub control_plane_initialized: Option<bool>,
    }

    /// The pods of one version.
    pub struct VersionCount {
        /// The version.
        pub version: String,
        /// How many there are.
        pub replicas: i32,
    }
}
