//! The marks by which Argo CD and Flux know an object as theirs. They stay on the hub: on a copy, an instance that runs
//! in the member would take them for its own, and prune the copy.
//!
//! `app.kubernetes.io/instance` is not among them, since charts set it too and selectors rely on it.

use serde_json::Value;

use crate::json::remove;

const LABELS: [&str; 5] = [
    "argocd.argoproj.io/instance",
    "helm.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/namespace",
    "kustomize.toolkit.fluxcd.io/name",
    "kustomize.toolkit.fluxcd.io/namespace",
];
const ANNOTATIONS: [&str; 3] =
    ["argocd.argoproj.io/installation-id", "argocd.argoproj.io/tracking-id", "kustomize.toolkit.fluxcd.io/checksum"];

/// Removes from `manifest` the marks that it has from `template`. One that an override has set is meant for the member.
pub fn withhold_tracking(manifest: &mut Value, template: &Value) {
    for (part, key) in marks(template) {
        if manifest["metadata"][part][key] == template["metadata"][part][key] {
            remove(manifest, &["metadata", part], &[key]);
        }
    }
}

pub(crate) fn is_tracked(template: &Value) -> bool {
    marks(template).next().is_some()
}

fn marks(object: &Value) -> impl Iterator<Item = (&'static str, &'static str)> {
    let all = LABELS.map(|key| ("labels", key)).into_iter().chain(ANNOTATIONS.map(|key| ("annotations", key)));
    all.filter(move |(part, key)| object["metadata"][*part][*key].is_string())
}
