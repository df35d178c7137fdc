//! Removes from a manifest what the hub wrote and a member must decide for itself.
//!
//! Pruning is idempotent, goes by group and kind, and accepts any JSON value.

use navarch_api::keys::annotation::DIGEST_KEY;
use serde_json::Value;

use crate::json::{remove, text};
use crate::secret_copies;

const HUB_METADATA: [&str; 10] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

pub(crate) const DEPLOYMENT_REVISIONS: [&str; 2] =
    ["deployment.kubernetes.io/revision", "deployment.kubernetes.io/revision-history"];

/// Strips status, server-set metadata, and the fields that the hub allocated for the manifest's kind.
pub fn prune(manifest: &mut Value) {
    remove(manifest, &[], &["status"]);
    remove(manifest, &["metadata"], &HUB_METADATA);
    match crate::json::group_kind(manifest) {
        ("apps", "Deployment") => remove_annotations(manifest, &DEPLOYMENT_REVISIONS),
        ("batch", "Job") => job(manifest),
        // `kubectl debug` on the hub adds these, and no pod can be created with one.
        ("", "Pod") => remove(manifest, &["spec"], &["ephemeralContainers"]),
        ("", "Service") => service(manifest),
        ("", "ServiceAccount") => service_account(manifest),
        ("", "Secret") => secret(manifest),
        ("", "PersistentVolumeClaim") => remove_annotations(manifest, &["volume.kubernetes.io/selected-node"]),
        _ => {}
    }
}

fn remove_annotations(manifest: &mut Value, keys: &[&str]) {
    remove(manifest, &["metadata", "annotations"], keys);
}

fn job(manifest: &mut Value) {
    const UID: [&str; 2] = ["controller-uid", "batch.kubernetes.io/controller-uid"];
    const POD_LABELS: [&str; 4] = ["spec", "template", "metadata", "labels"];
    // A member that deleted its finished Job would be given it again, and run it again.
    remove(manifest, &["spec"], &["ttlSecondsAfterFinished"]);
    if manifest["spec"]["manualSelector"] != true {
        remove(manifest, &["spec", "selector", "matchLabels"], &UID);
        remove(manifest, &POD_LABELS, &UID);
        remove(manifest, &POD_LABELS, &["job-name", "batch.kubernetes.io/job-name"]);
    }
}

fn secret(manifest: &mut Value) {
    secret_copies::withhold(manifest);
    remove_annotations(manifest, &[DIGEST_KEY]);
    if manifest["type"] == "kubernetes.io/service-account-token" {
        remove(manifest, &[], &["data"]);
        remove_annotations(manifest, &["kubernetes.io/service-account.uid"]);
    }
}

fn service(manifest: &mut Value) {
    if manifest["spec"]["clusterIP"].as_str().is_some_and(|address| address != "None") {
        remove(manifest, &["spec"], &["clusterIP", "clusterIPs"]);
    }
}

fn service_account(manifest: &mut Value) {
    let generated = format!("{}-token-", text(&manifest["metadata"]["name"]));
    if let Some(Value::Array(secrets)) = manifest.get_mut("secrets") {
        secrets.retain(|secret| !text(&secret["name"]).starts_with(&generated));
    }
}
