//! The annotations that planning adds to Karmada's. A switch is on when its value is `"true"`.

pub use navarch_api::keys::annotation::FAILBACK_AFTER;

/// On a binding: the timers and the progress of its failover and failback.
pub const MOVES: &str = "navarch.io/moves";
/// On a binding: the [`crate::Template::digest`] that was last bound.
pub const TEMPLATE_DIGEST: &str = "navarch.io/template-digest";
/// On a template that a Lazy policy has claimed but not bound: the digest that must change first.
pub const AWAITING_CHANGE: &str = "navarch.io/awaiting-change";

/// A switch on a propagation policy: cluster and region spread constraints also bind static weights.
pub const STRICT_SPREAD: &str = "navarch.io/strict-spread";

/// A switch on an override policy: image, command and argument rules reach init containers and CronJobs.
pub const ALL_CONTAINERS: &str = "navarch.io/all-containers";

pub(crate) fn is_on(metadata: &navarch_api::ObjectMeta, switch: &str) -> bool {
    metadata.annotations.as_ref().and_then(|annotations| annotations.get(switch)).is_some_and(|value| value == "true")
}
