//! The metrics APIs that the hub answers for the whole fleet.

pub const RESOURCE_GROUP: &str = "metrics.k8s.io";
pub const CUSTOM_GROUP: &str = "custom.metrics.k8s.io";
/// Each group and version. Within a group, the later is preferred.
pub const SERVED: [(&str, &str); 3] =
    [(RESOURCE_GROUP, "v1beta1"), (CUSTOM_GROUP, "v1beta1"), (CUSTOM_GROUP, "v1beta2")];
/// On each sample of a pod or a node: the cluster that has it.
pub const SOURCE_ANNOTATION: &str = "resource.karmada.io/query-from-cluster";
