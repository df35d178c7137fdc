//! Decides whether a Lazy policy acts on a template yet. All its memory is in annotations, so a restart activates
//! nothing.

use navarch_api::binding::Binding;
use navarch_api::policy::Policy;
use serde::Serialize;

use super::{Claim, ClaimReason};
use crate::Template;
use crate::annotation::AWAITING_CHANGE;

/// Whether to call [`crate::bind`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
pub enum Activation {
    /// Create or refresh the binding, if there is a policy.
    #[error("its policy applies now")]
    Active,
    /// Create no binding. One that exists is still scheduled and delivered on the terms that it has.
    #[error("its policy is Lazy, and the object has not changed since it was last bound")]
    Unchanged,
    /// As [`Self::Unchanged`], but no binding records the digest, so the template carries [`AWAITING_CHANGE`].
    #[error("its policy is Lazy, and applies when the object next changes")]
    AwaitingChange,
}

impl Activation {
    pub fn is_held(self) -> bool {
        self != Self::Active
    }
}

impl Claim {
    /// `template` is the one that this claim was made for, and `binding` its stored binding.
    pub fn activation(&self, template: &Template, binding: Option<&Binding>) -> Activation {
        let Some(policy) = self.policy.as_ref().filter(|policy| policy.spec.activation_preference.is_some()) else {
            return Activation::Active;
        };
        let is_new = !matches!(self.why, ClaimReason::Kept { .. });
        match template.annotations.get(AWAITING_CHANGE) {
            Some(marker) if *marker == template.stored_digest() => Activation::AwaitingChange,
            Some(_) => Activation::Active,
            None if binding.is_some_and(|it| template.is_bound_in(it)) => Activation::Unchanged,
            None if is_new && predates(template, policy) => Activation::AwaitingChange,
            None => Activation::Active,
        }
    }
}

/// Versions are revisions of the hub's one etcd, so they order objects of different kinds. What is not stored yet
/// is newer than all that is.
fn predates(template: &Template, policy: &Policy) -> bool {
    let policy_version = policy.metadata.resource_version.as_deref().and_then(|version| version.parse().ok());
    (1..policy_version.unwrap_or(u64::MAX)).contains(&template.resource_version)
}
