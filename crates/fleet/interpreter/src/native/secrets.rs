//! ServiceAccount and Secret, whose credentials each member issues for itself.

use navarch_api::keys::annotation::DROPPED_SECRETS;
use serde_json::Value;

use super::{Kind, NO_RULES, Outcome};
use crate::json;

pub(super) static SERVICE_ACCOUNT: Kind = Kind { retain: Some(retain_references), ..NO_RULES };

pub(super) static SECRET: Kind = Kind { retain: Some(retain_token), ..NO_RULES };

/// Keeps what the member has added. What an earlier manifest brought is not the member's.
fn retain_references(desired: &mut Value, observed: &Value) -> Outcome {
    let dropped = desired["metadata"]["annotations"][DROPPED_SECRETS].as_str().and_then(|it| it.strip_prefix("v1:"));
    let dropped = Vec::from_iter(dropped.unwrap_or_default().split(',').map(str::to_owned));
    for field in ["secrets", "imagePullSecrets"] {
        let path = &format!("/{field}");
        let ours = json::list(desired, path);
        let is_new = |theirs: &&Value| {
            let was_ours = dropped.contains(&format!("{field}/{}", json::text(theirs, "/name")));
            !was_ours && !ours.iter().any(|ours| ours["name"] == theirs["name"])
        };
        let all: Vec<Value> = ours.iter().chain(json::list(observed, path).iter().filter(is_new)).cloned().collect();
        if all.len() > ours.len() {
            json::set(desired, path, all)?;
        }
    }
    Ok(())
}

fn retain_token(desired: &mut Value, observed: &Value) -> Outcome {
    if desired["type"] == "kubernetes.io/service-account-token" {
        json::copy(observed, desired, "/data")
    } else {
        Ok(())
    }
}
