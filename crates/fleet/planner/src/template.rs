//! The few facts about a hub object that matching and binding need.

use std::collections::BTreeMap;

use navarch_api::binding::Binding;
use navarch_api::keys::{annotation, label};
use navarch_api::kinds::MULTI_CLUSTER_SERVICE;
use navarch_api::rollout::WAVE_ANNOTATION;
use navarch_api::selector::LabelSelector;
use navarch_api::tracking::HELM_HOOK;
use navarch_api::{Digest, Gvk};
use serde_json::Value;

use crate::annotation::{AWAITING_CHANGE, TEMPLATE_DIGEST};
use crate::json::{entries, owned, text};
use crate::prune::DEPLOYMENT_REVISIONS;
use crate::small_map::SmallMap;

const KEPT_ANNOTATIONS: [&str; 11] = [
    label::SERVICE_NAMESPACE,
    label::SERVICE_NAME,
    annotation::DIGEST_KEY,
    annotation::JOIN_ADMITTED,
    annotation::POLICY_NAMESPACE,
    annotation::POLICY_NAME,
    annotation::CLUSTER_POLICY_NAME,
    annotation::CONFLICT_RESOLUTION,
    AWAITING_CHANGE,
    HELM_HOOK,
    WAVE_ANNOTATION,
];

/// An object on the hub, small enough to cache for every one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template {
    pub gvk: Gvk,
    /// `None` for a cluster-scoped object.
    pub namespace: Option<String>,
    pub name: String,
    pub uid: String,
    /// Zero for an object that has not been stored.
    pub resource_version: u64,
    pub generation: i64,
    pub labels: SmallMap<String>,
    /// Only the claim, the conflict resolution, the key of its digest, its wave, its hooks, the mark of a join and [`AWAITING_CHANGE`].
    pub annotations: SmallMap<&'static str>,
    /// Changes when a user changes the object, and not when the hub or navarch does.
    pub digest: Digest,
}

impl Template {
    /// Whatever is missing or malformed reads as empty.
    pub fn of(object: &Value) -> Self {
        let metadata = &object["metadata"];
        let annotation = |key| Some((key, metadata["annotations"][key].as_str()?.to_owned()));
        Self {
            gvk: Gvk::of(object),
            namespace: metadata["namespace"].as_str().filter(|name| !name.is_empty()).map(str::to_owned),
            name: text(&metadata["name"]).to_owned(),
            uid: text(&metadata["uid"]).to_owned(),
            resource_version: text(&metadata["resourceVersion"]).parse().unwrap_or_default(),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            labels: owned(entries(&metadata["labels"])).into(),
            annotations: BTreeMap::from_iter(KEPT_ANNOTATIONS.into_iter().filter_map(annotation)).into(),
            digest: digest(object),
        }
    }

    pub fn is_service(&self) -> bool {
        self.gvk.group.is_empty() && self.gvk.kind == "Service"
    }

    /// Whether it carries the claim of a MultiClusterService.
    pub fn is_claimed_by_service(&self) -> bool {
        self.is_service() && self.labels.get(label::CLAIMED_BY).is_some_and(|it| it == MULTI_CLUSTER_SERVICE.kind)
    }

    pub fn has_labels(&self, selector: &LabelSelector) -> bool {
        selector.matches_with(|key| self.labels.get(key).map(String::as_str))
    }

    /// Whether the binding was made from the template as it is now.
    pub fn is_bound_in(&self, binding: &Binding) -> bool {
        binding.annotation(TEMPLATE_DIGEST).is_some_and(|mark| self.is_marked_by(mark, self.digest))
    }

    /// The digest as its own annotations store it, behind the version of its definition.
    pub(crate) fn stored_digest(&self) -> String {
        format!("v1:{}", self.digest)
    }
}

fn digest(object: &Value) -> Digest {
    let metadata = &object["metadata"];
    let labels: BTreeMap<_, _> = entries(&metadata["labels"])
        .filter(|(key, _)| !key.contains(".karmada.io") || *key == label::SKIP_AUTO_PROPAGATION)
        .collect();
    let annotations: BTreeMap<_, _> = entries(&metadata["annotations"])
        .filter(|(key, _)| !key.contains(".karmada.io") && ![AWAITING_CHANGE, annotation::DIGEST_KEY].contains(key))
        .filter(|(key, _)| !DEPLOYMENT_REVISIONS.contains(key))
        .collect();
    // Some lists leave the type fields out of their items, so those cannot count.
    let body: BTreeMap<_, _> = (object.as_object().into_iter().flatten())
        .filter(|(key, _)| !matches!(key.as_str(), "apiVersion" | "kind" | "metadata" | "status"))
        .collect();
    Digest::of_bytes(&serde_json::to_vec(&(labels, annotations, body)).expect("JSON with string keys serializes"))
}
