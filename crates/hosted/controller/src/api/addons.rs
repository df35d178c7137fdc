//! What can be installed inside a tenant.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Resources, SecurityContext, Toleration};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AgentMode {
    DaemonSet,
    Deployment,
}

record! {
    /// What is installed inside the cluster. An add-on is on if its field is present, even as {}.
    pub struct Addons {
        /// The cluster's DNS server. Edits of its Corefile are kept.
        #[serde(rename = "coreDNS")]
        pub core_dns: Option<AddonImage>,
        /// The proxy that makes Services work on each node.
        pub kube_proxy: Option<AddonImage>,
        /// A tunnel through which the API server reaches nodes that it cannot dial.
        pub konnectivity: Option<Konnectivity>,
    }

    /// Where an add-on's image comes from.
    pub struct AddonImage {
        /// The registry, with any path in it.
        pub image_repository: String,
        /// The tag. By default, one that suits the Kubernetes version.
        pub image_tag: String,
    }

    /// The two ends of the tunnel.
    pub struct Konnectivity {
        /// The end beside the API server.
        #[schemars(extend("default" = {}))]
        pub server: KonnectivityServer,
        /// The end on the nodes.
        #[schemars(extend("default" = {}))]
        pub agent: KonnectivityAgent,
    }

    /// The end beside the API server.
    pub struct KonnectivityServer {
        /// The port that agents connect to, and for a NodePort Service also the node port.
        #[schemars(range(min = 1, max = 65535), extend("format" = "int32"))]
        pub port: u16 = 8132,
        /// The image, without a tag.
        pub image: String = "registry.k8s.io/kas-network-proxy/proxy-server".into(),
        /// The image's tag. By default, v0.MINOR.0 for Kubernetes 1.MINOR.
        pub version: String,
        /// Its requests and limits.
        pub resources: Option<Resources>,
        /// Further arguments. Those that navarch sets are dropped.
        pub extra_args: Vec<String>,
        /// Its security settings.
        pub security_context: Option<SecurityContext>,
    }

    /// The end on the nodes.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!has(self.replicas) || (self.mode == 'DaemonSet' ? self.replicas == 0 : self.replicas > 0)",
        "message": "replicas must be unset or 0 for a DaemonSet, and above 0 for a Deployment",
    }]))]
    pub struct KonnectivityAgent {
        /// The image, without a tag.
        pub image: String = "registry.k8s.io/kas-network-proxy/proxy-agent".into(),
        /// The image's tag. By default, v0.MINOR.0 for Kubernetes 1.MINOR.
        pub version: String,
        /// The taints that agents tolerate.
        pub tolerations: Vec<Toleration> =
            vec![Toleration { key: "CriticalAddonsOnly".into(), operator: "Exists".into(), ..Toleration::default() }],
        /// Further arguments. They replace navarch's own.
        pub extra_args: Vec<String>,
        /// Use the node's network, so that the tunnel works before pod networking does.
        #[schemars(extend("default" = false))]
        pub host_network: bool,
        /// Whether there is an agent on every node, or a number of them.
        pub mode: Option<AgentMode> = Some(AgentMode::DaemonSet),
        /// That number.
        pub replicas: Option<i32>,
    }
}
