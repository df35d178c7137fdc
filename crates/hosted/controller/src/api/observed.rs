//! The statuses of a tenant's objects, as its own status repeats them. Each reads the object's status directly, and so
//! drops the fields that the schema would prune.

use navarch_api::Time;
use navarch_api::condition::Condition;

use super::ParentReference;

record! {
    /// The Deployment.
    pub struct DeploymentStatus {
        /// Its name.
        pub name: String,
        /// Its namespace.
        pub namespace: String,
        /// The label selector of its pods.
        pub selector: String,
        /// When its status last changed.
        pub last_update: Option<Time>,
        /// The generation that its controller has seen.
        pub observed_generation: i64,
        /// Pods that exist and are not being deleted.
        pub replicas: i32,
        /// Pods of the current template.
        pub updated_replicas: i32,
        /// Pods that are ready.
        pub ready_replicas: i32,
        /// Pods that are available.
        pub available_replicas: i32,
        /// Pods that are wanted and not available.
        pub unavailable_replicas: i32,
        /// Pods that are being deleted.
        pub terminating_replicas: Option<i32>,
        /// How often the names of its ReplicaSets collided.
        pub collision_count: Option<i32>,
        /// Its conditions.
        pub conditions: Vec<DeploymentCondition>,
    }

    /// One aspect of the Deployment's state.
    pub struct DeploymentCondition {
        /// The aspect.
        #[serde(rename = "type")]
        pub type_: String,
        /// Whether it holds.
        pub status: String,
        /// Why, as one word.
        pub reason: String,
        /// Why, for a person to read.
        pub message: String,
        /// When the status last changed.
        pub last_transition_time: Option<Time>,
        /// When anything here last changed.
        pub last_update_time: Option<Time>,
    }

    /// The Service.
    pub struct ServiceStatus {
        /// Its name.
        pub name: String,
        /// Its namespace.
        pub namespace: String,
        /// The port.
        pub port: i32,
        /// Its load balancer.
        pub load_balancer: ServiceBalancer,
        /// Its conditions.
        pub conditions: Vec<Condition>,
    }

    /// A Service's load balancer.
    pub struct ServiceBalancer {
        /// Where it is reached.
        pub ingress: Vec<ServiceEntrance>,
    }

    /// One address of a Service's load balancer.
    pub struct ServiceEntrance {
        /// Whether traffic arrives with that address as its destination.
        pub ip_mode: String,
        /// The address.
        #[serde(flatten)]
        pub entrance: Entrance,
    }

    pub struct Entrance {
        /// The IP address.
        pub ip: String,
        /// The DNS name.
        pub hostname: String,
        /// The state of its ports.
        pub ports: Vec<PortStatus>,
    }

    /// One port of a load balancer.
    pub struct PortStatus {
        /// Its number.
        pub port: i32,
        /// Its IP protocol.
        pub protocol: String,
        /// What is wrong with it.
        pub error: String,
    }

    /// The Ingress.
    pub struct IngressStatus {
        /// Its name.
        pub name: String,
        /// Its namespace.
        pub namespace: String,
        /// Its load balancer.
        pub load_balancer: IngressBalancer,
    }

    /// An Ingress's load balancer.
    pub struct IngressBalancer {
        /// Where it is reached.
        pub ingress: Vec<Entrance>,
    }

    /// A TLSRoute.
    pub struct GatewayStatus {
        /// The route.
        pub route_ref: RouteReference,
        /// What each of its Gateways says of it.
        pub parents: Vec<RouteParent>,
        /// Where it can be reached.
        pub access_points: Vec<AccessPoint>,
    }

    /// A route in the same namespace.
    pub struct RouteReference {
        /// Its name.
        pub name: String,
    }

    /// What one Gateway says of a route.
    pub struct RouteParent {
        /// The Gateway.
        pub parent_ref: ParentReference,
        /// The controller that says it.
        pub controller_name: String,
        /// Whether it accepted the route.
        pub conditions: Vec<Condition>,
    }

    /// One listener through which a route can be reached.
    pub struct AccessPoint {
        /// The kind of address.
        #[serde(rename = "type")]
        pub type_: String,
        /// The URL.
        pub value: String,
        /// The listener's port.
        pub port: i32,
        /// Never set.
        pub urls: Vec<String>,
    }
}
