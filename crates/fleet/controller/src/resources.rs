//! Where the hub serves the kinds that the controllers watch.

use navarch_api::kinds::{self, Kind};
use navarch_runtime::Resource;

pub const CLUSTERS: Resource = of(&kinds::CLUSTER);
pub const WORKS: Resource = of(&kinds::WORK);
pub const SHARED_WORKS: Resource = of(&kinds::SHARED_WORK);
pub const PRIORITY_CLASSES: Resource = Resource::cluster("scheduling.k8s.io", "v1", "PriorityClass", "priorityclasses");

pub const fn of(kind: &Kind) -> Resource {
    let mut resource = Resource::cluster(kind.group, kind.version, kind.kind, kind.plural);
    resource.namespaced = kind.namespaced;
    resource
}
