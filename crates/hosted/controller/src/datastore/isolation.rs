//! Whether a DataStore keeps its tenants apart: that takes authentication, and members that enforce it.

use std::collections::BTreeSet;

use navarch_api::condition::{Condition, UNKNOWN};
use navarch_etcd::{FIXED_VERSIONS, Versions, enforces_roles};

use super::ENABLE_AUTHENTICATION;

/// A DataStore's condition.
pub const ISOLATED: &str = "navarch.io/Isolated";
/// One of its reasons.
pub const AUTHENTICATION_DISABLED: &str = "AuthenticationDisabled";

/// For a tenant that is held.
pub(super) const ADVICE: &str = "; choose another DataStore, or annotate this one navarch.io/enable-authentication=true, \
                                 or navarch.io/share-without-authentication=true if its tenants trust each other";

pub(super) fn condition(authenticates: bool, versions: &Versions) -> Condition {
    if !authenticates {
        let message = format!(
            "etcd's authentication is off, so every tenant can read and change the keys of all others; \
             run etcd with --client-cert-auth, and annotate this DataStore {ENABLE_AUTHENTICATION}=true"
        );
        return Condition::new(ISOLATED, false, AUTHENTICATION_DISABLED, message);
    }
    let mut vulnerable = distinct(versions);
    vulnerable.retain(|version| enforces_roles(version) == Some(false));
    if !vulnerable.is_empty() {
        let message = format!(
            "etcd {} lets a tenant get past its role to the keys of others; upgrade every member to at least \
             {FIXED_VERSIONS}",
            vulnerable.join(" and ")
        );
        return Condition::new(ISOLATED, false, "VulnerableVersion", message);
    }
    let is_known = |version: &Option<String>| version.as_deref().and_then(enforces_roles).is_some();
    if versions.is_empty() || !versions.values().all(is_known) {
        let message =
            "not every member of etcd tells its version; start those that are down, and list each in spec.endpoints";
        return Condition { status: UNKNOWN.into(), ..Condition::new(ISOLATED, false, "VersionUnknown", message) };
    }
    Condition::new(ISOLATED, true, "AuthenticationEnabled", "etcd keeps each tenant to its own keys")
}

/// Each version that some member runs.
pub(super) fn distinct(versions: &Versions) -> Vec<String> {
    BTreeSet::from_iter(versions.values().flatten()).into_iter().cloned().collect()
}

/// A member that is away keeps the version that it last told, so that its restart changes no condition.
pub(super) fn updated(before: &Versions, mut now: Versions) -> Versions {
    for (member, version) in &mut now {
        if version.is_none() {
            *version = before.get(member).cloned().flatten();
        }
    }
    now
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each probe lists its members' versions, with `-` for one that is away.
    #[track_caller]
    fn check(authenticates: bool, probes: &[&str], expected: &str) {
        let mut versions = Versions::new();
        for probe in probes {
            let told = probe.split_whitespace().map(|version| (version != "-").then(|| version.to_owned()));
            versions = updated(&versions, (0..).zip(told).collect());
        }
        let Condition { status, reason, .. } = condition(authenticates, &versions);
        assert_eq!(format!("{status} {reason}"), expected);
    }

    #[test]
    fn the_weakest_member_decides() {
        check(true, &["3.6.14 3.6.16 3.5.33"], "True AuthenticationEnabled");
        check(true, &["3.6.16 3.6.5 3.6.16"], "False VulnerableVersion");
        check(true, &["- 3.6.5"], "False VulnerableVersion");
        check(false, &["3.6.16"], "False AuthenticationDisabled");
    }

    #[test]
    fn a_member_that_never_answered_is_not_taken_to_be_sound() {
        check(true, &[], "Unknown VersionUnknown");
        check(true, &["3.6.16 -"], "Unknown VersionUnknown");
        check(true, &["3.6.16 custom"], "Unknown VersionUnknown");
    }

    #[test]
    fn a_member_keeps_its_version_until_it_tells_another_or_is_removed() {
        check(true, &["3.6.16 3.6.16", "3.6.16 -"], "True AuthenticationEnabled");
        check(true, &["3.6.16 3.6.5", "3.6.16 -"], "False VulnerableVersion");
        check(true, &["3.6.16 3.6.5", "3.6.16 3.6.16"], "True AuthenticationEnabled");
        check(true, &["3.6.16 3.6.5", "3.6.16"], "True AuthenticationEnabled");
    }
}
