//! What Helm adds to the objects that `helm template` prints, and what it keeps on the hub for itself.

use std::collections::BTreeSet;

use navarch_api::ObjectRef;
use navarch_api::tracking::{HELM_RELEASE_NAME, HELM_RELEASE_NAMESPACE};
use serde_json::Value;

use crate::hooks::Hook;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    name: String,
    namespace: String,
}

impl Release {
    pub fn of(object: &Value) -> Option<Self> {
        let annotation = |key| object["metadata"]["annotations"][key].as_str().map(str::to_owned);
        Some(Self { name: annotation(HELM_RELEASE_NAME)?, namespace: annotation(HELM_RELEASE_NAMESPACE)? })
    }

    /// The releases that the files were rendered for, given those of their objects that the hub has. Empty if any of
    /// these is not Helm's.
    pub fn of_files<'a>(live: impl Iterator<Item = &'a Value>) -> BTreeSet<Self> {
        // Helm marks neither its hooks nor what is in a chart's `crds` folder.
        let marked = live.filter(|object| Hook::of(object).is_none() && !ObjectRef::of(object).is_crd());
        marked.map(Self::of).collect::<Option<_>>().unwrap_or_default()
    }

    /// Adds what Helm adds to each object as it applies it.
    pub fn mark(&self, file: &mut Value) {
        let metadata = &mut file["metadata"];
        metadata["labels"]["app.kubernetes.io/managed-by"] = "Helm".into();
        metadata["annotations"][HELM_RELEASE_NAME] = self.name.as_str().into();
        metadata["annotations"][HELM_RELEASE_NAMESPACE] = self.namespace.as_str().into();
    }
}

/// Whether an upgrade leaves the object though no chart renders it: the record of a release, or what asks to be kept.
pub fn outlives_upgrades(object: &Value) -> bool {
    let metadata = &object["metadata"];
    let is_record = object["type"] == "helm.sh/release.v1"
        || (object["kind"] == "ConfigMap" && metadata["labels"]["owner"] == "helm");
    is_record || (Release::of(object).is_some() && metadata["annotations"]["helm.sh/resource-policy"] == "keep")
}
