//! Which objects hold data, and the marks by which a hub orders a removal and knows its own copies.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ObjectRef;
use crate::keys::annotation;

/// Starts the value of each annotation here. One with another prefix reads as absent.
const VERSION: &str = "v1:";

/// By group and kind. A Namespace and a CRD take along all that is in them.
const DATA_KINDS: [(&str, &str); 6] = [
    ("", "PersistentVolumeClaim"),
    ("", "PersistentVolume"),
    ("", "Namespace"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    ("snapshot.storage.k8s.io", "VolumeSnapshot"),
    ("snapshot.storage.k8s.io", "VolumeSnapshotContent"),
];

/// Whether deleting the object takes data along. Its annotation has the last word, and only `false` makes it disposable.
pub fn holds_data(object: &Value) -> bool {
    if let Some(said) = object["metadata"]["annotations"][annotation::HOLDS_DATA].as_str() {
        return !said.eq_ignore_ascii_case("false");
    }
    let (reference, retention) = (ObjectRef::of(object), &object["spec"]["persistentVolumeClaimRetentionPolicy"]);
    is_data_kind(&reference) || (reference.is("apps", "StatefulSet") && retention["whenDeleted"] == "Delete")
}

pub fn is_data_kind(object: &ObjectRef) -> bool {
    DATA_KINDS.iter().any(|(group, kind)| object.is(group, kind))
}

/// Whether an operator may have made volume claims that the object owns, which only its cluster can tell.
pub fn may_own_claims(object: &ObjectRef) -> bool {
    object.group.contains('.') && !object.group.ends_with(".k8s.io") && !object.namespace.is_empty()
}

/// Why a copy leaves its cluster. These names are stored, so none ever changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum Removal {
    /// The only one that deletes data.
    #[error("its template was deleted")]
    TemplateDeleted,
    #[error("it is no longer placed or needed there")]
    Moved,
    #[error("it left with purgeMode: Directly")]
    Purged,
    #[error("the cluster left the fleet")]
    ClusterRemoved,
    #[error("its binding was deleted")]
    BindingDeleted,
    /// The hub gave no order: someone deleted the Work, or took the object out of it.
    #[error("its Work was deleted")]
    #[serde(other)]
    WorkDeleted,
}

impl Removal {
    /// The value of [`annotation::REMOVAL`].
    pub fn encode(self) -> String {
        format!("{VERSION}{self:?}")
    }

    pub fn decode(text: &str) -> Option<Self> {
        serde_json::from_value(text.strip_prefix(VERSION)?.into()).ok()
    }
}

/// The value of [`annotation::RELEASED`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Released {
    pub hub: String,
    pub reason: Removal,
    /// For a claim that was not delivered: the StatefulSet that made it.
    #[serde(default, rename = "statefulSet", skip_serializing_if = "Option::is_none")]
    pub stateful_set: Option<String>,
}

impl Released {
    pub fn encode(&self) -> String {
        VERSION.to_owned() + &serde_json::to_string(self).expect("it serializes")
    }

    pub fn decode(text: &str) -> Option<Self> {
        serde_json::from_str(text.strip_prefix(VERSION)?).ok()
    }
}

/// The value of [`annotation::DELIVERED_BY`]. It names the Work too, so it is void once another hub takes the copy over.
pub fn delivered_by(hub: &str, work_id: &str) -> String {
    format!("{VERSION}{hub}/{work_id}")
}

/// Whether the pods of a StatefulSet that stays in a member could need the object.
pub fn may_serve_stateful_set(object: &ObjectRef) -> bool {
    ["ConfigMap", "Secret", "ServiceAccount", "Service"].iter().any(|kind| object.is("", kind))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_holds_data_follows_from_its_kind_its_spec_and_its_annotation() {
        let deletes_claims = json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}});
        for (api_version, kind, said, spec, expected) in [
            ("v1", "PersistentVolumeClaim", None, json!({}), true),
            ("v1", "PersistentVolumeClaim", Some("false"), json!({}), false),
            ("example.com/v1", "PersistentVolumeClaim", None, json!({}), false),
            ("apps/v1", "StatefulSet", None, json!({}), false),
            ("apps/v1", "StatefulSet", None, deletes_claims, true),
            ("v1", "Secret", None, json!({}), false),
            ("v1", "Secret", Some("true"), json!({}), true),
            ("v1", "Secret", Some("yes"), json!({}), true),
        ] {
            let metadata = json!({"annotations": {annotation::HOLDS_DATA: said}});
            let object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
            assert_eq!(holds_data(&object), expected, "{object}");
        }
    }

    #[test]
    fn an_order_that_this_release_does_not_know_deletes_no_data() {
        assert_eq!(Removal::decode(&Removal::TemplateDeleted.encode()), Some(Removal::TemplateDeleted));
        assert_eq!(Removal::decode("v1:SomethingNew"), Some(Removal::WorkDeleted));
        assert_eq!(Removal::decode("v2:TemplateDeleted"), None);
    }
}
