//! The kinds that an override policy without selectors applies to: those that its author could have written.

use std::collections::BTreeSet;

use crate::GroupKind;
use crate::keys::annotation::REACH;
use crate::overrides::Override;

const PREFIX: &str = "v1:";

/// The value of the annotation `navarch.io/reach`.
pub fn encode(kinds: &BTreeSet<GroupKind>) -> String {
    let kinds = Vec::from_iter(kinds.iter().map(|it| format!("{}/{}", it.group, it.kind)));
    format!("{PREFIX}{}", kinds.join(","))
}

impl Override {
    /// For a policy without selectors. Without the annotation it reaches every kind, and with one of an unknown version
    /// none.
    pub fn reaches(&self, group: &str, kind: &str) -> bool {
        let Some(reach) = self.annotation(REACH) else { return true };
        let mut listed = reach.strip_prefix(PREFIX).unwrap_or_default().split(',');
        listed.any(|entry| entry.split_once('/') == Some((group, kind)))
    }
}
