//! Tells a member which Secrets a ServiceAccount's template no longer names.
//!
//! A member keeps the references that it has added itself, and cannot otherwise tell those from the ones that an earlier
//! manifest brought.

use navarch_api::ObjectRef;
use navarch_api::keys::annotation::DROPPED_SECRETS;
use serde_json::Value;

use crate::json::{map_at, text};
use crate::stored::StoredWork;

/// The latest are kept, for a member that has missed some manifests.
const REMEMBERED: usize = 32;

pub fn name_dropped_secrets(manifest: &mut Value, existing: Option<&StoredWork>) {
    let Some(existing) = existing.filter(|_| ObjectRef::of(manifest).is("", "ServiceAccount")) else { return };
    let Some(last) = existing.full().spec.workload.manifests.pop() else { return };
    let earlier = text(&last["metadata"]["annotations"][DROPPED_SECRETS]).strip_prefix("v1:");
    let earlier = earlier.into_iter().flat_map(|list| list.split(',')).map(str::to_owned);
    let named = references(manifest);
    let dropped = references(&last).into_iter().chain(earlier).filter(|it| !named.contains(it));
    let dropped = Vec::from_iter(dropped.take(REMEMBERED));
    if !dropped.is_empty() {
        let value = format!("v1:{}", dropped.join(","));
        map_at(manifest, &["metadata", "annotations"]).insert(DROPPED_SECRETS.to_owned(), value.into());
    }
}

/// Such as `imagePullSecrets/registry`.
fn references(account: &Value) -> Vec<String> {
    let of = |field: &'static str| {
        account[field].as_array().into_iter().flatten().map(move |it| format!("{field}/{}", text(&it["name"])))
    };
    of("secrets").chain(of("imagePullSecrets")).collect()
}
