//! The annotations that planning adds to Karmada's. A switch is on when its value is `"true"`.

pub use navarch_api::keys::annotation::FAILBACK_AFTER;

/// On a binding: the timers and the progress of its failover and failback.
pub const MOVES: &str = "navarch.io/moves";
/// On the binding of a divided Job: each cluster's completions, which a member cannot change.
pub const COMPLETIONS: &str = "navarch.io/completions";
/// On a binding: the [`crate::Template::digest`] that was last bound.
pub const TEMPLATE_DIGEST: &str = "navarch.io/template-digest";
/// On a binding that was taken over from Karmada: the state of its template for which its Works stand as they are.
pub const INHERITED: &str = "navarch.io/inherited";
/// On a binding that was taken over, and that navarch would place otherwise: the circumstances in which it stays put.
pub const INHERITED_PLACEMENT: &str = "navarch.io/inherited-placement";
/// A switch on a binding: its template's replicas are counted only by a rule for them, as Karmada counted them.
pub const COUNT_BY_RULE_ONLY: &str = "navarch.io/count-by-rule-only";
/// On a template that a Lazy policy has claimed but not bound: the digest that must change first.
pub const AWAITING_CHANGE: &str = "navarch.io/awaiting-change";

/// A switch on a propagation policy: cluster and region spread constraints also bind static weights.
pub const STRICT_SPREAD: &str = "navarch.io/strict-spread";

/// A switch on an override policy: image, command and argument rules reach init containers and CronJobs.
pub const ALL_CONTAINERS: &str = "navarch.io/all-containers";

pub(crate) fn is_on(metadata: &navarch_api::ObjectMeta, switch: &str) -> bool {
    metadata.annotations.as_ref().and_then(|annotations| annotations.get(switch)).is_some_and(|value| value == "true")
}
