//! The version at which the hub's objects of a kind are read.
//!
//! A kind is the same at every version, so a selector matches at any. But overrides and rules are written for one, and
//! the hub may be unable to convert. So a kind is read as its users name it, and a new version changes nothing.

use std::collections::BTreeSet;

use navarch_api::Gvk;
use navarch_api::binding::Binding;
use navarch_api::policy::Policy;

#[derive(Default)]
pub struct VersionsInUse {
    pub unreadable: BTreeSet<Gvk>,
    selected: BTreeSet<Gvk>,
    bound: BTreeSet<Gvk>,
}

impl VersionsInUse {
    pub fn add_policy(&mut self, policy: &Policy) {
        let selectors = policy.spec.resource_selectors.iter().filter(|it| may_be_custom(&it.api_version));
        self.selected.extend(selectors.map(|it| Gvk::new(&it.api_version, &it.kind)));
    }

    pub fn add_binding(&mut self, binding: &Binding) {
        let resource = &binding.spec.resource;
        self.bound.extend(may_be_custom(&resource.api_version).then(|| resource.gvk()));
    }

    /// Of a kind's served versions, the one to read has the lowest rank. Among equals it is the one that the hub prefers.
    pub fn rank(&self, api_version: &str, kind: &str) -> impl Ord + use<> {
        let gvk = Gvk::new(api_version, kind);
        (self.unreadable.contains(&gvk), !self.selected.contains(&gvk), !self.bound.contains(&gvk))
    }
}

/// The hub converts its oldest kinds without loss, and navarch's rules know their latest version.
fn may_be_custom(api_version: &str) -> bool {
    api_version.contains('.')
}
