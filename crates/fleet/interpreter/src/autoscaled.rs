//! Leaves the replica count to an autoscaler in the member, for any kind that has a count.

use navarch_api::keys::annotation::TEMPLATE_GENERATION;
use navarch_api::keys::label::RETAIN_REPLICAS;
use serde_json::Value;

use crate::{Error, Interpreter, json};

/// The field managers under which the HorizontalPodAutoscaler (on GKE, too) and KEDA scale a workload.
const AUTOSCALERS: [&str; 3] = ["kube-controller-manager", "vpa-recommender", "keda"];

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

/// Without the label, an autoscaler's count stands until the template next changes, as under `kubectl apply`. Its
/// entry in `managedFields` outlives the autoscaler, so it cannot stand for ever.
fn was_autoscaled(desired: &Value, observed: &Value) -> bool {
    let generations = [desired, observed].map(|object| &object["metadata"]["annotations"][TEMPLATE_GENERATION]);
    let is_autoscaler =
        |entry: &Value| entry["subresource"] == "scale" && AUTOSCALERS.contains(&json::text(entry, "/manager"));
    desired["metadata"]["labels"][RETAIN_REPLICAS] != "false"
        && generations[0] == generations[1]
        && json::list(observed, "/metadata/managedFields").iter().any(is_autoscaler)
}
