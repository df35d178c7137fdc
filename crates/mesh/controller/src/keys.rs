//! The labels, annotations, tags and names that the mesh reads and writes.

/// Names an object's Mesh: an annotation of Pods and Namespaces, and a label of the mesh's own kinds.
pub const MESH: &str = "dubbo.io/mesh";
pub const DEFAULT_MESH: &str = "default";
/// The name of the container that the annotation for the relay adds.
pub const RELAY_CONTAINER: &str = "navarch-mesh-relay";
/// The label that says whether an object was written on the hub or in a zone.
pub const ORIGIN: &str = "dubbo.io/origin";
/// The annotation of a Zone that holds its Cluster's region.
pub const REGION: &str = "topology.kubernetes.io/region";

pub mod annotation {
    pub const INGRESS: &str = "dubbo.io/ingress";
    pub const EGRESS: &str = "dubbo.io/egress";
    pub const SIDECAR_INJECTED: &str = "dubbo.io/sidecar-injected";
    pub const XDS_ENABLE: &str = "dubbo.io/xds-enable";
    pub const ADMIN_PORT: &str = "dubbo.io/envoy-admin-port";
    pub const PUBLIC_ADDRESS: &str = "dubbo.io/ingress-public-address";
    pub const PUBLIC_PORT: &str = "dubbo.io/ingress-public-port";
    pub const IGNORE: &str = "dubbo.io/ignore";
    /// Follows a Service port's number.
    pub const PROTOCOL_SUFFIX: &str = ".service.dubbo.io/protocol";
    /// Where other zones reach a Service.
    pub const MESH_ADDRESS: &str = "navarch.io/mesh-address";
    /// On a pod: `disabled` keeps the webhook from it.
    pub const INJECT: &str = "navarch.io/mesh-inject";
    /// On a pod: adds the relay.
    pub const RELAY: &str = "navarch.io/mesh-relay";
    /// On a pod: the Mesh whose files the webhook gave it.
    pub const INJECTED: &str = "navarch.io/mesh-injected";
    /// On a Secret of files: whose they are.
    pub const ACCOUNT: &str = "navarch.io/service-account";
    /// On a Namespace: the Meshes that it may use besides its own.
    pub const ALLOWED_MESHES: &str = "navarch.io/allowed-meshes";
    /// On a Namespace: the services, of those whose names hold no namespace, that its Dataplanes may offer.
    pub const ALLOWED_SERVICES: &str = "navarch.io/allowed-mesh-services";
}

pub mod tag {
    pub const SERVICE: &str = "dubbo.io/service";
    pub const PROTOCOL: &str = "dubbo.io/protocol";
    pub const ZONE: &str = "dubbo.io/zone";
    pub const INSTANCE: &str = "dubbo.io/instance";
    pub const NAMESPACE: &str = "k8s.dubbo.io/namespace";
    pub const SERVICE_NAME: &str = "k8s.dubbo.io/service-name";
    pub const SERVICE_PORT: &str = "k8s.dubbo.io/service-port";
}

/// Reads an annotation that turns something on or off.
pub fn switch(value: &str) -> Option<bool> {
    match value {
        "enabled" | "true" => Some(true),
        "disabled" | "false" => Some(false),
        _ => None,
    }
}
