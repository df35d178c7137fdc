//! ServiceAccount and Secret, whose credentials each member issues for itself.

use serde_json::Value;

use super::{Kind, NO_RULES, Outcome};
use crate::json;

pub(super) static SERVICE_ACCOUNT: Kind = Kind { retain: Some(retain_references), ..NO_RULES };

pub(super) static SECRET: Kind = Kind { retain: Some(retain_token), ..NO_RULES };

fn retain_references(desired: &mut Value, observed: &Value) -> Outcome {
    for path in ["/secrets", "/imagePullSecrets"] {
        let ours = json::list(desired, path);
        let is_new = |theirs: &&Value| !ours.iter().any(|ours| ours["name"] == theirs["name"]);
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
