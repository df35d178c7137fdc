//! Argo CD's and Flux's tracking marks stay on the hub: on a copy, an instance that runs in the member would take them
//! for its own, and prune the copy.

use navarch_api::tracking::marks;
use serde_json::Value;

use crate::json::remove;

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
