//! The options of a tenant's Deployment.

use navarch_api::Labels;

use super::{FreeForm, IntOrString, Metadata, PodSecurityContext, Resources, SecurityContext, Toleration, VolumeMount};

record! {
    /// The Deployment that runs the components.
    pub struct DeploymentSpec {
        /// How many pods run. At zero the cluster sleeps, and keeps its data.
        #[schemars(range(min = 0))]
        pub replicas: Option<i32> = Some(2),
        /// How pods are replaced. By default all new ones start before an old one stops.
        #[schemars(extend("default" = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0}}))]
        pub strategy: Strategy,
        /// Where the components' images come from.
        #[schemars(extend("default" = {}))]
        pub registry_settings: RegistrySettings,
        /// Labels and annotations for the Deployment.
        pub additional_metadata: Metadata,
        /// Labels and annotations for its pods.
        pub pod_additional_metadata: Metadata,
        /// Labels that a node must have to run the pods.
        pub node_selector: Labels,
        /// The pods' RuntimeClass.
        pub runtime_class_name: String,
        /// The taints that the pods tolerate.
        pub tolerations: Vec<Toleration>,
        /// The pods' affinity, as in a pod's spec.
        pub affinity: Option<FreeForm>,
        /// How the pods are spread. A constraint without a labelSelector gets the Deployment's.
        pub topology_spread_constraints: Vec<FreeForm>,
        /// The pods' service account.
        pub service_account_name: String = "default".into(),
        /// Whether the pods get that account's token.
        pub automount_service_account_token: Option<bool>,
        /// The pods' security settings.
        pub pod_security_context: Option<PodSecurityContext>,
        /// Init containers to add.
        pub additional_init_containers: Vec<FreeForm>,
        /// Containers to add.
        pub additional_containers: Vec<FreeForm>,
        /// Volumes to add.
        pub additional_volumes: Vec<FreeForm>,
        /// Where the components mount those volumes.
        pub additional_volume_mounts: ComponentMounts,
        /// The components' requests and limits.
        pub resources: ComponentResources,
        /// Further arguments for the components.
        pub extra_args: ComponentArguments,
        /// The components' security settings.
        pub container_security_contexts: ComponentSecurity,
        /// The timing of the components' probes.
        pub probes: ComponentProbes,
    }

    /// How pods are replaced.
    pub struct Strategy {
        /// RollingUpdate or Recreate.
        #[serde(rename = "type")]
        pub type_: String,
        /// The pace of a rolling update.
        pub rolling_update: Option<RollingUpdate>,
    }

    /// The pace of a rolling update.
    pub struct RollingUpdate {
        /// How many pods, or what share, may run beyond the wanted number.
        pub max_surge: IntOrString,
        /// How many pods, or what share, may be unavailable.
        pub max_unavailable: IntOrString,
    }

    /// An image is REGISTRY/IMAGE:VERSION, followed by the tag suffix.
    pub struct RegistrySettings {
        /// The registry, with any path in it.
        pub registry: String = "registry.k8s.io".into(),
        /// Text to put after the version in the tag.
        pub tag_suffix: String,
        /// The API server's image.
        pub api_server_image: String = "kube-apiserver".into(),
        /// The controller manager's image.
        pub controller_manager_image: String = "kube-controller-manager".into(),
        /// The scheduler's image.
        pub scheduler_image: String = "kube-scheduler".into(),
    }

    /// Volume mounts for each component.
    pub struct ComponentMounts {
        /// Of the API server.
        pub api_server: Vec<VolumeMount>,
        /// Of the controller manager.
        pub controller_manager: Vec<VolumeMount>,
        /// Of the scheduler.
        pub scheduler: Vec<VolumeMount>,
    }

    /// Requests and limits for each component.
    pub struct ComponentResources {
        /// Of the API server.
        pub api_server: Option<Resources>,
        /// Of the controller manager.
        pub controller_manager: Option<Resources>,
        /// Of the scheduler.
        pub scheduler: Option<Resources>,
        /// Not used, since only etcd DataStores are supported.
        pub kine: Option<Resources>,
    }

    /// Arguments, each written --name=value, for each component.
    pub struct ComponentArguments {
        /// Of the API server. Those about its address, certificates and storage are dropped.
        pub api_server: Vec<String>,
        /// Of the controller manager. They replace navarch's own.
        pub controller_manager: Vec<String>,
        /// Of the scheduler. Those that navarch sets are dropped.
        pub scheduler: Vec<String>,
        /// Not used, since only etcd DataStores are supported.
        pub kine: Vec<String>,
    }

    /// Security settings for each component.
    pub struct ComponentSecurity {
        /// Of the API server.
        pub api_server: Option<SecurityContext>,
        /// Of the controller manager.
        pub controller_manager: Option<SecurityContext>,
        /// Of the scheduler.
        pub scheduler: Option<SecurityContext>,
    }

    /// The timing of probes. A component's own values win, field by field.
    pub struct ComponentProbes {
        /// Of every component's liveness probe.
        pub liveness: Probe,
        /// Of every component's readiness probe.
        pub readiness: Probe,
        /// Of every component's startup probe.
        pub startup: Probe,
        /// Of the API server's probes.
        pub api_server: Probes,
        /// Of the controller manager's probes.
        pub controller_manager: Probes,
        /// Of the scheduler's probes.
        pub scheduler: Probes,
    }

    /// The timing of one component's probes.
    pub struct Probes {
        /// Of the probe that restarts it.
        pub liveness: Probe,
        /// Of the probe that sends it traffic.
        pub readiness: Probe,
        /// Of the probe that waits for its start.
        pub startup: Probe,
    }

    /// The timing of one probe.
    pub struct Probe {
        /// How long after the start the first try comes.
        #[schemars(range(min = 0))]
        pub initial_delay_seconds: Option<i32>,
        /// How long a try may take.
        #[schemars(range(min = 1))]
        pub timeout_seconds: Option<i32>,
        /// The time between tries.
        #[schemars(range(min = 1))]
        pub period_seconds: Option<i32>,
        /// How many successes in a row end a failure.
        #[schemars(range(min = 1))]
        pub success_threshold: Option<i32>,
        /// How many failed tries in a row make a failure.
        #[schemars(range(min = 1))]
        pub failure_threshold: Option<i32>,
    }
}
