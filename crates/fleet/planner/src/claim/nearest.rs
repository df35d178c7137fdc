//! For an object that no policy selects, finds the policy that was probably meant to.

use serde::Serialize;

use super::Policies;
use crate::selector::Subject;
use crate::{PolicyRef, SelectorMiss, Template};

/// A policy that almost selects an object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{policy} comes nearest, in resourceSelectors[{selector}]: {miss}")]
pub struct Nearest {
    pub policy: PolicyRef,
    /// The position in `spec.resourceSelectors`.
    pub selector: usize,
    pub miss: SelectorMiss,
}

/// The selector that needs the smallest correction. This looks at every policy, so it is for reports only.
pub fn nearest(template: &Template, policies: &Policies) -> Option<Nearest> {
    let subject = Subject::template(template);
    let near_misses = policies.iter().flat_map(|policy| {
        let selectors = policy.spec.resource_selectors.iter().enumerate();
        selectors.map(|(index, selector)| (&**policy, index, subject.misses(policy.namespace(), selector)))
    });
    let (policy, selector, misses) = near_misses
        .filter(|(policy, _, misses)| !misses.is_empty() || policy.is_terminating())
        .min_by_key(|(policy, _, misses)| (misses.iter().map(distance).sum::<u32>(), policy.namespace().is_none()))?;
    let miss = misses.into_iter().next().unwrap_or(SelectorMiss::Terminating);
    Some(Nearest { policy: policy.into(), selector, miss })
}

/// How unlikely it is that a selector with this miss was written for the object.
fn distance(miss: &SelectorMiss) -> u32 {
    match miss {
        SelectorMiss::Terminating | SelectorMiss::HelmRelease => 0,
        SelectorMiss::Kind { wanted, found } if wanted.eq_ignore_ascii_case(found) => 1,
        SelectorMiss::ApiVersion { .. } => 1,
        SelectorMiss::Labels { .. } => 2,
        SelectorMiss::Name { .. } => 3,
        SelectorMiss::Namespace { .. } => 5,
        SelectorMiss::Kind { .. } => 6,
    }
}
