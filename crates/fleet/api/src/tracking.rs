//! The marks by which Helm, Flux and Argo CD know an object as theirs.
//!
//! `app.kubernetes.io/instance` is not among them, since charts set it too and selectors rely on it.

use serde_json::Value;

pub const HELM_RELEASE_NAME: &str = "meta.helm.sh/release-name";
pub const HELM_RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";
/// A hook belongs to no release, so this is all that Helm leaves on one.
pub const HELM_HOOK: &str = "helm.sh/hook";
const ARGO_CD_PREFIX: &str = "argocd.argoproj.io/";

const LABELS: [&str; 5] = [
    "argocd.argoproj.io/instance",
    "helm.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/namespace",
    "kustomize.toolkit.fluxcd.io/name",
    "kustomize.toolkit.fluxcd.io/namespace",
];
const ANNOTATIONS: [&str; 3] =
    ["argocd.argoproj.io/installation-id", "argocd.argoproj.io/tracking-id", "kustomize.toolkit.fluxcd.io/checksum"];

/// Argo CD's and Flux's tracking marks on the object, each as `labels` or `annotations`, and its key.
pub fn marks(object: &Value) -> impl Iterator<Item = (&'static str, &'static str)> {
    let all = LABELS.map(|key| ("labels", key)).into_iter().chain(ANNOTATIONS.map(|key| ("annotations", key)));
    all.filter(move |(part, key)| object["metadata"][*part][*key].is_string())
}

/// Whether Helm, Flux or Argo CD applies the object, and so may wait for its status.
pub fn is_managed_by_tool(object: &Value) -> bool {
    let mut annotations = object["metadata"]["annotations"].as_object().into_iter().flatten().map(|(key, _)| key);
    annotations.any(|key| key == HELM_RELEASE_NAME || key == HELM_HOOK || key.starts_with(ARGO_CD_PREFIX))
        || marks(object).next().is_some()
}

/// What Helm, Argo CD or Flux deploys the object with, such as `Helm release shop`.
pub fn deployed_with(object: &Value) -> Option<String> {
    let (labels, annotations) = (&object["metadata"]["labels"], &object["metadata"]["annotations"]);
    // `helm template` sets no annotation.
    let of_chart =
        labels["app.kubernetes.io/instance"].as_str().filter(|_| labels["app.kubernetes.io/managed-by"] == "Helm");
    let tracked = annotations["argocd.argoproj.io/tracking-id"].as_str().and_then(|id| id.split(':').next());
    let marks = [
        ("Argo CD application", tracked.or(labels["argocd.argoproj.io/instance"].as_str())),
        ("Helm release", annotations[HELM_RELEASE_NAME].as_str().or(of_chart)),
        ("Flux Kustomization", labels["kustomize.toolkit.fluxcd.io/name"].as_str()),
    ];
    marks.into_iter().find_map(|(tool, name)| Some(format!("{tool} {}", name?)))
}
