//! Finds the few policies that could select an object, without looking at the rest.
//!
//! Each selector is filed under its namespace, its kind, and its name or one of its labels. A lookup yields
//! every policy that matches, and may yield others, so callers still match what they get.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use navarch_api::kinds;
use navarch_api::overrides::Override;
use navarch_api::policy::{Policy, ResourceSelector};
use serde::{Deserialize, Serialize};

use crate::Template;

/// Names a propagation or override policy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PolicyRef {
    #[serde(deserialize_with = "policy_kind")]
    pub kind: KindName,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
}

/// Behind an alias, serde does not try to borrow it from the input.
type KindName = &'static str;

fn policy_kind<'de, D: serde::Deserializer<'de>>(input: D) -> Result<KindName, D::Error> {
    let name = String::deserialize(input)?;
    let all = [
        kinds::PROPAGATION_POLICY,
        kinds::CLUSTER_PROPAGATION_POLICY,
        kinds::OVERRIDE_POLICY,
        kinds::CLUSTER_OVERRIDE_POLICY,
        kinds::MULTI_CLUSTER_SERVICE,
        navarch_api::rollout::POLICY,
        navarch_api::rollout::CLUSTER_POLICY,
    ];
    let known = all.into_iter().map(|it| it.kind).find(|kind| *kind == name);
    known.ok_or_else(|| serde::de::Error::custom(format!("{name} is not a kind of policy")))
}

impl PolicyRef {
    pub(crate) fn propagation(namespace: Option<&str>, name: &str) -> Self {
        let api = if namespace.is_some() { kinds::PROPAGATION_POLICY } else { kinds::CLUSTER_PROPAGATION_POLICY };
        Self { kind: api.kind, namespace: namespace.map(str::to_owned), name: name.into() }
    }

    pub(crate) fn service(namespace: Option<&str>, name: &str) -> Self {
        Self { kind: kinds::MULTI_CLUSTER_SERVICE.kind, ..Self::propagation(namespace, name) }
    }

    pub(crate) fn overriding(namespace: Option<&str>, name: &str) -> Self {
        let api = if namespace.is_some() { kinds::OVERRIDE_POLICY } else { kinds::CLUSTER_OVERRIDE_POLICY };
        Self { kind: api.kind, ..Self::propagation(namespace, name) }
    }
}

impl From<&Policy> for PolicyRef {
    fn from(policy: &Policy) -> Self {
        let make = if policy.spec.is_of_service { Self::service } else { Self::propagation };
        make(policy.namespace(), policy.name())
    }
}

impl From<&Override> for PolicyRef {
    fn from(policy: &Override) -> Self {
        Self::overriding(policy.namespace(), policy.name())
    }
}

impl fmt::Display for PolicyRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

/// A policy of either sort.
pub(crate) trait Selecting {
    fn key(&self) -> (Option<&str>, &str);
    fn selectors(&self) -> &[ResourceSelector];
}

impl Selecting for Policy {
    fn key(&self) -> (Option<&str>, &str) {
        (self.namespace(), self.name())
    }

    fn selectors(&self) -> &[ResourceSelector] {
        &self.spec.resource_selectors
    }
}

impl Selecting for Override {
    fn key(&self) -> (Option<&str>, &str) {
        (self.namespace(), self.name())
    }

    fn selectors(&self) -> &[ResourceSelector] {
        &self.spec.resource_selectors
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct PolicyIndex<P> {
    /// By namespace, which is empty for cluster-wide policies, and by name.
    stored: BTreeMap<String, BTreeMap<String, Arc<P>>>,
    filed: HashMap<u64, Vec<Arc<P>>>,
}

#[derive(Hash)]
enum Heading<'a> {
    Everything,
    Kind(&'a str),
    Name(&'a str, &'a str),
    Label(&'a str, &'a str, &'a str),
}

impl<P: Selecting> PolicyIndex<P> {
    pub(crate) fn insert(&mut self, policy: Arc<P>) -> Option<Arc<P>> {
        let (namespace, name) = policy.key();
        let replaced = self.remove(namespace, name);
        for slot in slots(&*policy) {
            self.filed.entry(slot).or_default().push(policy.clone());
        }
        self.stored.entry(namespace.unwrap_or_default().into()).or_default().insert(name.into(), policy.clone());
        replaced
    }

    pub(crate) fn remove(&mut self, namespace: Option<&str>, name: &str) -> Option<Arc<P>> {
        let namespace = namespace.unwrap_or_default();
        let siblings = self.stored.get_mut(namespace)?;
        let policy = siblings.remove(name)?;
        if siblings.is_empty() {
            self.stored.remove(namespace);
        }
        for slot in slots(&*policy) {
            let filed = self.filed.entry(slot).or_default();
            filed.retain(|other| !Arc::ptr_eq(other, &policy));
            if filed.is_empty() {
                self.filed.remove(&slot);
            }
        }
        Some(policy)
    }

    pub(crate) fn get(&self, namespace: Option<&str>, name: &str) -> Option<&Arc<P>> {
        self.stored.get(namespace.unwrap_or_default())?.get(name)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<P>> {
        self.stored.values().flat_map(BTreeMap::values)
    }

    pub(crate) fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &Arc<P>> {
        self.stored.get(namespace).into_iter().flat_map(BTreeMap::values)
    }

    /// The policies that might select the template, each once, by namespace and name.
    pub(crate) fn candidates(&self, template: &Template) -> Vec<&Arc<P>> {
        let kind = template.gvk.kind.as_str();
        let labels = template.labels.iter().map(|(key, value)| Heading::Label(kind, key, value));
        let mut found = Vec::new();
        for heading in labels.chain([Heading::Everything, Heading::Kind(kind), Heading::Name(kind, &template.name)]) {
            for namespace in template.namespace.as_deref().into_iter().chain([""]) {
                found.extend(self.filed.get(&slot(namespace, &heading)).into_iter().flatten());
            }
        }
        found.sort_unstable_by_key(|policy: &&Arc<P>| P::key(policy));
        found.dedup_by_key(|policy| Arc::as_ptr(policy));
        found
    }
}

impl<P: Selecting + Default> FromIterator<Arc<P>> for PolicyIndex<P> {
    fn from_iter<I: IntoIterator<Item = Arc<P>>>(policies: I) -> Self {
        let mut index = Self::default();
        for policy in policies {
            index.insert(policy);
        }
        index
    }
}

fn slots(policy: &impl Selecting) -> Vec<u64> {
    let (scope, _) = policy.key();
    if policy.selectors().is_empty() {
        return vec![slot(scope.unwrap_or_default(), &Heading::Everything)];
    }
    policy.selectors().iter().map(|selector| slot(scope.unwrap_or(&selector.namespace), &heading(selector))).collect()
}

fn heading(selector: &ResourceSelector) -> Heading<'_> {
    match selector.label_selector.as_ref().and_then(|labels| labels.match_labels.first_key_value()) {
        _ if !selector.name.is_empty() => Heading::Name(&selector.kind, &selector.name),
        Some((key, value)) => Heading::Label(&selector.kind, key, value),
        None => Heading::Kind(&selector.kind),
    }
}

fn slot(namespace: &str, heading: &Heading) -> u64 {
    let mut hasher = DefaultHasher::new();
    (namespace, heading).hash(&mut hasher);
    hasher.finish()
}
