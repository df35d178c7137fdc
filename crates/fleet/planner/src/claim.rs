//! Decides which propagation policy an object belongs to.
//!
//! The answer depends only on the object and the policies that exist, never on the order of past events, so it is
//! the same after a restart. Once its changes are written, asking again yields the same policy and no changes.

mod activation;
mod changes;
mod nearest;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use navarch_api::Key;
use navarch_api::keys::{annotation, label};
use navarch_api::policy::{Policy, PreemptionBehavior};
use serde::Serialize;

pub use self::activation::Activation;
pub use self::changes::MetadataChanges;
pub use self::nearest::{NearMisses, Nearest, nearest};
use crate::policy_index::PolicyIndex;
use crate::selector::Subject;
use crate::{PolicyRef, Specificity, Template};

/// Picks the template's policy: the one that has claimed it, unless that no longer applies or is preempted.
pub fn claim(template: &Template, policies: &Policies) -> Claim {
    if let Some(policy) = policies.of_service(template) {
        return Claim { policy: Some(policy.clone()), why: ClaimReason::MultiClusterService, released: None };
    }
    let ranked = ranked(template, policies);
    if template.is_claimed_by_service() {
        let policy = PolicyRef::service(template.namespace.as_deref(), &template.name);
        return first_claim(&ranked, Some(Released { policy, why: Release::Deleted }));
    }
    let Some(recorded) = recorded_claim(template) else { return first_claim(&ranked, None) };
    let is_holder =
        |it: &&Match| (it.policy.namespace(), it.policy.name()) == (recorded.namespace.as_deref(), &recorded.name);
    let Some(holder) = ranked.iter().find(is_holder) else {
        let why = release(template, &recorded, policies);
        return first_claim(&ranked, Some(Released { policy: recorded, why }));
    };
    match ranked.iter().find(|rival| rival.preempts(holder)) {
        Some(rival) => rival.wins(ClaimReason::Preempted { from: recorded }, None),
        None => {
            let despite = ranked.first().filter(|best| !is_holder(best)).map(Match::reference);
            let besides = despite.is_none().then(|| Box::new(first_claim(&ranked, None).why));
            holder.wins(ClaimReason::Kept { despite, besides }, None)
        }
    }
}

/// All propagation policies, indexed by what they select. A namespace of `None` means a cluster-wide policy.
#[derive(Clone, Debug, Default)]
pub struct Policies {
    selecting: PolicyIndex<Policy>,
    /// The terms of each MultiClusterService, by its Service.
    services: BTreeMap<Key, Arc<Policy>>,
}

impl Policies {
    /// Adds a policy, and returns the version that it replaces.
    pub fn insert(&mut self, policy: Arc<Policy>) -> Option<Arc<Policy>> {
        if policy.spec.is_of_service {
            self.services.insert(policy.key(), policy)
        } else {
            self.selecting.insert(policy)
        }
    }

    pub fn remove(&mut self, namespace: Option<&str>, name: &str) -> Option<Arc<Policy>> {
        self.selecting.remove(namespace, name)
    }

    pub fn get(&self, namespace: Option<&str>, name: &str) -> Option<&Arc<Policy>> {
        self.selecting.get(namespace, name)
    }

    pub(crate) fn remove_service(&mut self, key: &Key) {
        self.services.remove(key);
    }

    fn of_service(&self, template: &Template) -> Option<&Arc<Policy>> {
        let namespace = template.namespace.as_deref().filter(|_| template.is_service())?;
        self.services.get(&Key::new(namespace, &template.name))
    }

    /// By namespace and name.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Policy>> {
        self.selecting.iter()
    }
}

impl FromIterator<Arc<Policy>> for Policies {
    fn from_iter<I: IntoIterator<Item = Arc<Policy>>>(all: I) -> Self {
        let mut policies = Self::default();
        all.into_iter().for_each(|policy| drop(policies.insert(policy)));
        policies
    }
}

/// A template's policy, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub policy: Option<Arc<Policy>>,
    pub why: ClaimReason,
    /// The claim that the template carries, if it no longer holds.
    pub released: Option<Released>,
}

/// Why a policy has a template. `over` is the runner-up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "reason", rename_all_fields = "camelCase")]
pub enum ClaimReason {
    #[error("no policy selects it")]
    NoMatch,
    #[error("it is the only policy that matches")]
    OnlyMatch,
    #[error("it has the name of this Service, and comes before any policy")]
    MultiClusterService,
    #[error("a namespaced policy comes before {over}")]
    Namespaced { over: PolicyRef },
    #[error("its priority {priority} is above the {other} of {over}")]
    Priority { priority: i32, other: i32, over: PolicyRef },
    #[error("it selects by {by}, and {over} only by {other}")]
    Specificity { by: Specificity, other: Specificity, over: PolicyRef },
    #[error("it ties with {over}, and its name sorts first")]
    Name { over: PolicyRef },
    /// `despite` is the policy that would win an unclaimed object. If that is this one, `besides` says why.
    #[error("it already holds the claim{}{}", outranked_by(despite.as_ref()), also(besides.as_deref()))]
    Kept { despite: Option<PolicyRef>, besides: Option<Box<ClaimReason>> },
    #[error("it preempts {from}")]
    Preempted { from: PolicyRef },
}

fn outranked_by(policy: Option<&PolicyRef>) -> String {
    let Some(policy) = policy else { return String::new() };
    format!("; {policy} ranks higher, but takes a claim only with a higher priority or scope and preemption: Always")
}

fn also(why: Option<&ClaimReason>) -> String {
    why.map(|why| format!(", and {why}")).unwrap_or_default()
}

/// A claim that has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{policy} {why}")]
pub struct Released {
    pub policy: PolicyRef,
    pub why: Release,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
pub enum Release {
    #[error("has been deleted")]
    Deleted,
    #[error("is in another namespace")]
    OtherNamespace,
    #[error("no longer selects it")]
    NoLongerMatches,
}

struct Match<'a> {
    policy: &'a Arc<Policy>,
    specificity: Specificity,
}

impl Match<'_> {
    /// What preemption compares.
    fn rank(&self) -> (bool, i32) {
        (self.policy.namespace().is_some(), self.policy.spec.priority)
    }

    fn preempts(&self, holder: &Self) -> bool {
        self.policy.spec.preemption == PreemptionBehavior::Always
            && self.specificity == Specificity::Name
            && self.rank() > holder.rank()
    }

    fn beats(&self, second: &Self) -> ClaimReason {
        let over = second.reference();
        let ((namespaced, priority), (also_namespaced, other)) = (self.rank(), second.rank());
        if namespaced != also_namespaced {
            ClaimReason::Namespaced { over }
        } else if priority != other {
            ClaimReason::Priority { priority, other, over }
        } else if self.specificity != second.specificity {
            ClaimReason::Specificity { by: self.specificity, other: second.specificity, over }
        } else {
            ClaimReason::Name { over }
        }
    }

    fn wins(&self, why: ClaimReason, released: Option<Released>) -> Claim {
        Claim { policy: Some(self.policy.clone()), why, released }
    }

    fn reference(&self) -> PolicyRef {
        PolicyRef::from(&**self.policy)
    }
}

/// The live policies that select the template, best first.
fn ranked<'a>(template: &Template, policies: &'a Policies) -> Vec<Match<'a>> {
    let subject = Subject::template(template);
    let live = policies.selecting.candidates(template).into_iter().filter(|policy| !policy.is_terminating());
    let mut matches: Vec<_> = live
        .filter_map(|policy| {
            let specificity = subject.matched_by(policy.namespace(), &policy.spec.resource_selectors)?;
            Some(Match { policy, specificity })
        })
        .collect();
    // Candidates come in name order, which the stable sort keeps for ties.
    matches.sort_by_key(|it| Reverse((it.rank(), it.specificity)));
    matches
}

fn first_claim(ranked: &[Match], released: Option<Released>) -> Claim {
    match ranked {
        [] => Claim { policy: None, why: ClaimReason::NoMatch, released },
        [only] => only.wins(ClaimReason::OnlyMatch, released),
        [best, second, ..] => best.wins(best.beats(second), released),
    }
}

fn recorded_claim(template: &Template) -> Option<PolicyRef> {
    let text = |key: &str| template.annotations.get(key).map(String::as_str);
    let name = |id_label: &str, key: &str| text(key).filter(|_| template.labels.contains_key(id_label));
    match (name(label::POLICY_ID, annotation::POLICY_NAME), text(annotation::POLICY_NAMESPACE)) {
        (Some(name), Some(namespace)) => Some(PolicyRef::propagation(Some(namespace), name)),
        _ => Some(PolicyRef::propagation(None, name(label::CLUSTER_POLICY_ID, annotation::CLUSTER_POLICY_NAME)?)),
    }
}

fn release(template: &Template, claim: &PolicyRef, policies: &Policies) -> Release {
    if claim.namespace.is_some() && claim.namespace != template.namespace {
        return Release::OtherNamespace;
    }
    match policies.get(claim.namespace.as_deref(), &claim.name) {
        Some(policy) if !policy.is_terminating() => Release::NoLongerMatches,
        _ => Release::Deleted,
    }
}
