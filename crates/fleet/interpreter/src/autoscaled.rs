//! Leaves the replica count to an autoscaler in the member, for any kind that has a count.

use navarch_api::keys::annotation::{REPLICAS, TEMPLATE_GENERATION};
use navarch_api::keys::label::RETAIN_REPLICAS;
use serde_json::Value;

use crate::{Error, Interpreter, json};

impl Interpreter {
    /// `desired` with the count of `observed`, if that is the member's to decide.
    pub(crate) async fn with_member_replicas(&self, desired: &Value, observed: &Value) -> Result<Option<Value>, Error> {
        if !keeps_member_replicas(desired) && !was_autoscaled(desired, observed) {
            return Ok(None);
        }
        if let Some((path, theirs)) = self.scale_field(observed) {
            let mut desired = desired.clone();
            return Ok(desired.pointer_mut(path).map(|ours| ours.clone_from(theirs)).map(|()| desired));
        }
        match self.replicas(observed).await? {
            Some(theirs) => self.revise_replicas(desired, theirs.count).await,
            None => Ok(None),
        }
    }
}

pub(crate) fn keeps_member_replicas(object: &Value) -> bool {
    object["metadata"]["labels"][RETAIN_REPLICAS] == "true"
}

/// Without the label, an autoscaler's count stands until the hub asks for another than it did. Autoscalers go by many
/// names, and all write the scale subresource. So does `kubectl scale`, which is drift.
fn was_autoscaled(desired: &Value, observed: &Value) -> bool {
    let annotations = [desired, observed].map(|object| &object["metadata"]["annotations"]);
    let asks_the_same = match annotations[1][REPLICAS].as_str() {
        Some(last) => last == format!("v1:{}", desired["spec"]["replicas"]),
        None => annotations[0][TEMPLATE_GENERATION] == annotations[1][TEMPLATE_GENERATION],
    };
    let is_autoscaler =
        |entry: &Value| entry["subresource"] == "scale" && !json::text(entry, "/manager").starts_with("kubectl");
    desired["metadata"]["labels"][RETAIN_REPLICAS] != "false"
        && asks_the_same
        && json::list(observed, "/metadata/managedFields").iter().any(is_autoscaler)
}
