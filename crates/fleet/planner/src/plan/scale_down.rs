//! A StatefulSet with `whenScaled: Delete` keeps its claims when its replicas only move to another cluster.
//!
//! Its copy shrinks with `Retain`. That stays until the template itself is scaled down, since the member decides about
//! each claim only as its pod ends.

use navarch_api::keys::annotation::TOTAL_REPLICAS;
use navarch_api::{Labels, ObjectRef};
use serde_json::Value;

use crate::stored::StoredWork;

const WHEN_SCALED: &str = "/spec/persistentVolumeClaimRetentionPolicy/whenScaled";

/// `total` is the template's count, which goes into the Work's `annotations`.
pub fn spare_claims(manifest: &mut Value, annotations: &mut Labels, existing: Option<&StoredWork>, total: i32) {
    let deletes_claims = manifest.pointer(WHEN_SCALED).is_some_and(|it| it == "Delete");
    if !deletes_claims || !ObjectRef::of(manifest).is("apps", "StatefulSet") {
        return;
    }
    annotations.insert(TOTAL_REPLICAS.to_owned(), format!("v1:{total}"));
    let Some(existing) = existing.map(StoredWork::full) else { return };
    let Some(last) = existing.spec.workload.manifests.first() else { return };
    let last_total = existing.annotation(TOTAL_REPLICAS).and_then(|it| it.strip_prefix("v1:")?.parse::<i32>().ok());
    let retains = match manifest["spec"]["replicas"].as_i64() < last["spec"]["replicas"].as_i64() {
        true => last_total.is_none_or(|last_total| last_total <= total),
        false => last_total.is_some() && last.pointer(WHEN_SCALED).is_some_and(|it| it == "Retain"),
    };
    if let Some(policy) = manifest.pointer_mut(WHEN_SCALED).filter(|_| retains) {
        *policy = "Retain".into();
    }
}
