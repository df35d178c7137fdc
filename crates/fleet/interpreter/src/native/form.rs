//! Which of two forms a template's status takes.

use navarch_api::keys::annotation::STATUS;
use navarch_api::tracking::is_managed_by_tool;
use serde_json::Value;

use super::Outcome;
use crate::Cause;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    /// The sums over the clusters, as Karmada has them: 6 of 2 for two replicas in each of three clusters.
    Sum,
    /// As if the fleet were one cluster: 2 of 2. Helm, Flux and Argo CD can wait for nothing else.
    Template,
}

impl Form {
    pub(super) fn of(template: &Value) -> Outcome<Self> {
        match template["metadata"]["annotations"][STATUS].as_str() {
            Some("sum") => Ok(Self::Sum),
            Some("template") => Ok(Self::Template),
            Some(other) => {
                Err(Cause::Malformed(format!("the annotation {STATUS} must be template or sum, and is {other:?}")))
            }
            None if is_managed_by_tool(template) => Ok(Self::Template),
            None => Ok(Self::Sum),
        }
    }
}
