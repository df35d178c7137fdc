//! Matches a policy's resource selectors against an object, and says which part missed.

use navarch_api::ObjectMeta;
use navarch_api::policy::ResourceSelector;
use navarch_api::reach::reaches;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Template;
use crate::json::text;

/// How narrowly a selector picks an object. Narrower is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, thiserror::Error)]
pub enum Specificity {
    #[error("kind")]
    Kind,
    #[error("labels")]
    Labels,
    #[error("name")]
    Name,
}

/// The part of a resource selector that an object does not meet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "reason", rename_all_fields = "camelCase")]
pub enum SelectorMiss {
    #[error("it selects kind {wanted}, not {found}")]
    Kind { wanted: String, found: String },
    #[error("it selects apiVersion {wanted}, but the object is read as {found}")]
    ApiVersion { wanted: String, found: String },
    #[error("it selects only in namespace {wanted}")]
    Namespace { wanted: String },
    #[error("it selects the name {wanted}, not {found}")]
    Name { wanted: String, found: String },
    #[error("it selects the labels {wanted}, which the object does not have")]
    Labels { wanted: String },
    #[error("the Secret is Helm's record of a release, which is selected only by its name")]
    HelmRelease,
    #[error("it matches, but is being deleted")]
    Terminating,
}

/// An object as selectors see it.
pub(crate) struct Subject<'a> {
    group: &'a str,
    version: &'a str,
    kind: &'a str,
    namespace: &'a str,
    name: &'a str,
    labels: SubjectLabels<'a>,
}

enum SubjectLabels<'a> {
    Template(&'a Template),
    Json(&'a Value),
}

impl<'a> Subject<'a> {
    pub(crate) fn template(template: &'a Template) -> Self {
        Self {
            group: &template.gvk.group,
            version: &template.gvk.version,
            kind: &template.gvk.kind,
            namespace: template.namespace.as_deref().unwrap_or_default(),
            name: &template.name,
            labels: SubjectLabels::Template(template),
        }
    }

    pub(crate) fn manifest(manifest: &'a Value) -> Self {
        let metadata = &manifest["metadata"];
        let (group, version) = split(text(&manifest["apiVersion"]));
        Self {
            group,
            version,
            kind: text(&manifest["kind"]),
            namespace: text(&metadata["namespace"]),
            name: text(&metadata["name"]),
            labels: SubjectLabels::Json(&metadata["labels"]),
        }
    }

    /// Whether a policy in `scope` may select this object at all. A cluster-wide policy has no scope.
    pub(crate) fn is_in(&self, scope: Option<&str>) -> bool {
        scope.is_none_or(|namespace| namespace == self.namespace)
    }

    /// The specificity of the narrowest selector that matches.
    pub(crate) fn matched_by(&self, scope: Option<&str>, selectors: &[ResourceSelector]) -> Option<Specificity> {
        let matching = selectors.iter().filter(|selector| {
            selector.kind == self.kind
                && self.has_group(selector)
                && self.has_namespace(scope, selector)
                && self.has_identity(selector)
        });
        matching.map(specificity).max()
    }

    /// Every part of the selector that does not hold, the most basic first.
    pub(crate) fn misses(&self, scope: Option<&str>, selector: &ResourceSelector) -> Vec<SelectorMiss> {
        let mut misses = Vec::new();
        if selector.kind != self.kind {
            misses.push(SelectorMiss::Kind { wanted: selector.kind.clone(), found: self.kind.into() });
        }
        if !self.has_group(selector) {
            let found = format!("{}/{}", self.group, self.version).trim_start_matches('/').to_owned();
            misses.push(SelectorMiss::ApiVersion { wanted: selector.api_version.clone(), found });
        }
        if !self.has_namespace(scope, selector) {
            let wanted = scope.filter(|_| !self.is_in(scope)).unwrap_or(&selector.namespace);
            misses.push(SelectorMiss::Namespace { wanted: wanted.into() });
        }
        if !self.has_identity(selector) {
            misses.push(match &selector.label_selector {
                _ if selector.name.is_empty() && self.is_helm_release() => SelectorMiss::HelmRelease,
                Some(labels) if selector.name.is_empty() => SelectorMiss::Labels { wanted: labels.to_string() },
                _ => SelectorMiss::Name { wanted: selector.name.clone(), found: self.name.into() },
            });
        }
        misses
    }

    /// Whether a policy without selectors applies to the object.
    pub(crate) fn is_reached_by(&self, policy: &ObjectMeta) -> bool {
        self.is_in(policy.namespace.as_deref()) && reaches(policy, self.group, self.kind)
    }

    /// It holds the whole release, with its values and every Secret, whichever clusters those are meant for.
    fn is_helm_release(&self) -> bool {
        (self.group, self.kind) == ("", "Secret") && self.name.starts_with("sh.helm.release.v1.")
    }

    fn has_group(&self, selector: &ResourceSelector) -> bool {
        split(&selector.api_version).0 == self.group
    }

    fn has_namespace(&self, scope: Option<&str>, selector: &ResourceSelector) -> bool {
        self.is_in(scope) && (selector.namespace.is_empty() || selector.namespace == self.namespace)
    }

    fn has_identity(&self, selector: &ResourceSelector) -> bool {
        if !selector.name.is_empty() {
            return selector.name == self.name;
        }
        if self.is_helm_release() {
            return false;
        }
        selector.label_selector.as_ref().is_none_or(|wanted| match self.labels {
            SubjectLabels::Template(template) => template.has_labels(wanted),
            SubjectLabels::Json(labels) => wanted.matches_with(|key| labels[key].as_str()),
        })
    }
}

fn split(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

fn specificity(selector: &ResourceSelector) -> Specificity {
    match (selector.name.is_empty(), &selector.label_selector) {
        (false, _) => Specificity::Name,
        (true, Some(_)) => Specificity::Labels,
        (true, None) => Specificity::Kind,
    }
}
