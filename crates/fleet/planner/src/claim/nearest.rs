//! For an object that no policy selects, finds the policy that was probably meant to.

use std::collections::{BTreeSet, HashMap};

use navarch_api::policy::Policy;
use serde::{Deserialize, Serialize};

use super::Policies;
use crate::selector::Subject;
use crate::{PolicyRef, SelectorMiss, Template};

/// A policy that almost selects an object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{policy} comes nearest, in resourceSelectors[{selector}]: {miss}")]
pub struct Nearest {
    pub policy: PolicyRef,
    /// The position in `spec.resourceSelectors`.
    pub selector: usize,
    pub miss: SelectorMiss,
}

/// A policy, and the position of one of its selectors.
type Entry<'a> = (&'a Policy, usize);

/// The selector that needs the smallest correction. This looks at every policy: for many objects, use [`NearMisses`].
pub fn nearest(template: &Template, policies: &Policies) -> Option<Nearest> {
    nearest_among(template, entries(policies))
}

/// The few selectors that can be nearest to an object, however many policies there are.
///
/// Selectors of one [`Shape`] are equally far from an object, unless they have its namespace, its name or its labels.
/// The first wins a tie, so only the first of each shape is kept: of all, of each namespace, of each name or label, and
/// of each such pair.
pub struct NearMisses<'a> {
    entries: Vec<Entry<'a>>,
    first: HashMap<(Option<&'a str>, Identity<'a>), HashMap<Shape<'a>, usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Identity<'a> {
    Any,
    Name(&'a str),
    /// One of the labels that it asks for.
    Label(&'a str, &'a str),
    /// It asks for no name, and no label with a value.
    Open,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Shape<'a> {
    api_version: &'a str,
    kind: &'a str,
    has_name: bool,
    is_cluster_wide: bool,
    is_terminating: bool,
    /// Set where it can match, and so tells selectors apart.
    labels: Option<String>,
}

impl<'a> NearMisses<'a> {
    pub fn of(policies: &'a Policies) -> Self {
        let entries: Vec<_> = entries(policies).collect();
        let mut first = HashMap::<_, HashMap<_, _>>::new();
        for (position, &(policy, index)) in entries.iter().enumerate() {
            let selector = &policy.spec.resource_selectors[index];
            let shape = Shape {
                api_version: &selector.api_version,
                kind: &selector.kind,
                has_name: !selector.name.is_empty(),
                is_cluster_wide: policy.namespace().is_none(),
                is_terminating: policy.is_terminating(),
                labels: None,
            };
            let labels = selector.label_selector.as_ref().filter(|_| !shape.has_name);
            let identity = match labels.and_then(|labels| labels.match_labels.first_key_value()) {
                _ if shape.has_name => Identity::Name(&selector.name),
                Some((key, value)) => Identity::Label(key, value),
                None => Identity::Open,
            };
            let exact = Shape { labels: labels.map(ToString::to_string), ..shape.clone() };
            // It selects in no namespace at all if it names another than its policy's.
            let namespace = policy.namespace().unwrap_or(&selector.namespace);
            let own = (selector.namespace.is_empty() || selector.namespace == namespace).then_some(namespace);
            for namespace in [None, own] {
                first.entry((namespace, Identity::Any)).or_default().entry(shape.clone()).or_insert(position);
                first.entry((namespace, identity)).or_default().entry(exact.clone()).or_insert(position);
            }
        }
        Self { entries, first }
    }

    /// As [`nearest`], for an object that no policy selects.
    pub fn nearest(&self, template: &Template) -> Option<Nearest> {
        nearest_among(template, self.candidates(template).into_iter().map(|position| self.entries[position]))
    }

    /// The positions of the selectors that are compared with the object.
    pub fn candidates(&self, template: &Template) -> BTreeSet<usize> {
        let labels = template.labels.iter().map(|(key, value)| Identity::Label(key, value));
        let mut found = BTreeSet::new();
        for identity in labels.chain([Identity::Any, Identity::Open, Identity::Name(&template.name)]) {
            for namespace in [None, Some(""), template.namespace.as_deref()] {
                found.extend(self.first.get(&(namespace, identity)).into_iter().flat_map(HashMap::values));
            }
        }
        found
    }
}

fn entries(policies: &Policies) -> impl Iterator<Item = Entry<'_>> {
    policies.iter().flat_map(|policy| (0..policy.spec.resource_selectors.len()).map(move |index| (&**policy, index)))
}

fn nearest_among<'a>(template: &Template, entries: impl Iterator<Item = Entry<'a>>) -> Option<Nearest> {
    let subject = Subject::template(template);
    let near_misses = entries.map(|(policy, index)| {
        (policy, index, subject.misses(policy.namespace(), &policy.spec.resource_selectors[index]))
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
