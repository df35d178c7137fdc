//! The label and annotation edits that record a claim. They are empty when the record is already right.

use std::collections::BTreeMap;

use navarch_api::ObjectMeta;
use navarch_api::binding::Binding;
use navarch_api::keys::{annotation, label};
use navarch_api::kinds::MULTI_CLUSTER_SERVICE;
use navarch_api::policy::Policy;
use serde::Serialize;
use serde_json::Value;

use super::{Activation, Claim};
use crate::Template;
use crate::annotation::AWAITING_CHANGE;
use crate::json::map_at;

/// Keys to set, or with `None` to remove. It serializes as the `metadata` of a JSON merge patch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct MetadataChanges {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<&'static str, Option<String>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<&'static str, Option<String>>,
}

impl Claim {
    /// Writes or removes the claim and the Lazy marker.
    pub fn template_changes(&self, template: &Template, activation: Activation) -> MetadataChanges {
        let mut changes = MetadataChanges::claiming(self.policy.as_deref());
        changes.claim_for_service(self.policy.as_deref(), label::CLAIMED_BY, template.is_claimed_by_service());
        let marker = (activation == Activation::AwaitingChange).then(|| template.stored_digest());
        changes.annotations.insert(AWAITING_CHANGE, marker);
        changes.needed(|key| template.labels.get(key), |key| template.annotations.get(key))
    }

    /// Writes or removes the claim on a binding that [`crate::bind`] is not refreshing.
    pub fn binding_changes(&self, binding: &Binding) -> MetadataChanges {
        let metadata = &binding.metadata;
        MetadataChanges::claiming_binding(self.policy.as_deref(), binding)
            .needed(|key| metadata.labels.as_ref()?.get(key), |key| metadata.annotations.as_ref()?.get(key))
    }
}

impl MetadataChanges {
    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.annotations.is_empty()
    }

    /// Makes the edits in a whole object.
    pub fn apply(&self, object: &mut Value) {
        for (field, changes) in [("labels", &self.labels), ("annotations", &self.annotations)] {
            for (key, value) in changes {
                let map = map_at(object, &["metadata", field]);
                match value {
                    Some(value) => map.insert((*key).into(), value.as_str().into()),
                    None => map.remove(*key),
                };
            }
        }
    }

    pub fn apply_to(&self, metadata: &mut ObjectMeta) {
        for (field, changes) in [(&mut metadata.labels, &self.labels), (&mut metadata.annotations, &self.annotations)] {
            for (key, value) in changes {
                match value {
                    Some(value) => field.get_or_insert_default().insert((*key).into(), value.clone()),
                    None => field.as_mut().and_then(|map| map.remove(*key)),
                };
            }
            field.take_if(|map| map.is_empty());
        }
    }

    pub(crate) fn claiming_binding(policy: Option<&Policy>, binding: &Binding) -> Self {
        let mut changes = Self::claiming(policy);
        let was_claimed = binding.label(label::BINDING_MANAGED_BY) == Some(MULTI_CLUSTER_SERVICE.kind);
        changes.claim_for_service(policy, label::BINDING_MANAGED_BY, was_claimed);
        changes
    }

    /// Sets the keys of a MultiClusterService, or removes them. Others use the label `owner` too, for their own claims.
    fn claim_for_service(&mut self, policy: Option<&Policy>, owner: &'static str, was_claimed: bool) {
        let service = policy.filter(|policy| policy.spec.is_of_service);
        if service.is_none() && !was_claimed {
            return;
        }
        self.labels.insert(owner, service.map(|_| MULTI_CLUSTER_SERVICE.kind.to_owned()));
        self.labels.insert(label::SERVICE_ID, service.and_then(Policy::permanent_id).map(str::to_owned));
        self.annotations.insert(label::SERVICE_NAMESPACE, service.and_then(Policy::namespace).map(str::to_owned));
        self.annotations.insert(label::SERVICE_NAME, service.map(|it| it.name().to_owned()));
    }

    /// Sets the policy's own keys, and removes those of the other scope.
    fn claiming(policy: Option<&Policy>) -> Self {
        let policy = policy.filter(|policy| !policy.spec.is_of_service);
        let namespaced = policy.filter(|policy| policy.namespace().is_some());
        let cluster_wide = policy.filter(|policy| policy.namespace().is_none());
        let id = |policy: &Policy| policy.permanent_id().unwrap_or_default().to_owned();
        let name = |policy: &Policy| policy.name().to_owned();
        Self {
            labels: [(label::POLICY_ID, namespaced.map(id)), (label::CLUSTER_POLICY_ID, cluster_wide.map(id))].into(),
            annotations: BTreeMap::from([
                (annotation::POLICY_NAMESPACE, namespaced.and_then(Policy::namespace).map(str::to_owned)),
                (annotation::POLICY_NAME, namespaced.map(name)),
                (annotation::CLUSTER_POLICY_NAME, cluster_wide.map(name)),
            ]),
        }
    }

    fn needed<'a>(
        mut self,
        label: impl Fn(&str) -> Option<&'a String>,
        annotation: impl Fn(&str) -> Option<&'a String>,
    ) -> Self {
        self.labels.retain(|key, value| label(key) != value.as_ref());
        self.annotations.retain(|key, value| annotation(key) != value.as_ref());
        self
    }
}
