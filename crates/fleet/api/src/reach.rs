//! The kinds that an override or rollout policy without selectors applies to: those that its author could have written.

use std::collections::BTreeSet;

use crate::keys::annotation::REACH;
use crate::{GroupKind, ObjectMeta};

const PREFIX: &str = "v1:";

/// The value of the annotation `navarch.io/reach`.
pub fn encode(kinds: &BTreeSet<GroupKind>) -> String {
    let kinds = Vec::from_iter(kinds.iter().map(|it| format!("{}/{}", it.group, it.kind)));
    format!("{PREFIX}{}", kinds.join(","))
}

/// For a policy without selectors. Without the annotation it reaches every kind, and with one of an unknown version none.
pub fn reaches(policy: &ObjectMeta, group: &str, kind: &str) -> bool {
    let Some(reach) = policy.annotations.as_ref().and_then(|all| all.get(REACH)) else { return true };
    let mut listed = reach.strip_prefix(PREFIX).unwrap_or_default().split(',');
    listed.any(|entry| entry.split_once('/') == Some((group, kind)))
}
