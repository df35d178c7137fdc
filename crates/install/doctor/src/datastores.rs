//! Whether each DataStore keeps its tenants apart. Only the controller reaches their etcds, so its report is read.

use navarch_api::{condition, kinds};
use navarch_hosted::datastore::{AUTHENTICATION_DISABLED, DATA_STORES, DataStore, ISOLATED};
use navarch_runtime::{Client, Scope};
use serde::de::IgnoredAny;

use crate::{Check, Finding};

const CHECK: Check = Check::DataStores;

/// Whether the cluster hosts control planes and is no hub, so that there is nothing else to check.
pub async fn is_only_a_host(client: &Client) -> bool {
    let hosting = client.read::<IgnoredAny>(&format!("/apis/{}", DATA_STORES.group)).await;
    let fleet = client.read::<IgnoredAny>(&format!("/apis/{}", kinds::WORK_GROUP)).await;
    hosting.is_ok() && fleet.is_err_and(|error| error.is_not_found())
}

/// Nothing in a cluster that hosts no control planes.
pub async fn all(client: &Client) -> Vec<Finding> {
    // Anyone may ask this, so a hub without DataStores has no check to skip.
    if client.read::<IgnoredAny>(&format!("/apis/{}", DATA_STORES.group)).await.is_err() {
        return Vec::new();
    }
    match client.list::<DataStore>(&DATA_STORES, &Scope::all()).await {
        Ok(stores) => stores.iter().map(judge).collect(),
        Err(error) if error.is_not_found() => Vec::new(),
        Err(error) => vec![CHECK.refused(&error, "check the API server's log")],
    }
}

fn judge(store: &DataStore) -> Finding {
    let (name, status) = (store.name(), &store.status);
    let Some(isolated) = condition::find(&status.conditions, ISOLATED).filter(|_| status.ready) else {
        return CHECK.failed(format!("{name} is not ready"), format!("`kubectl describe datastore {name}` says why"));
    };
    if status.versions.is_empty() && isolated.reason != AUTHENTICATION_DISABLED {
        return CHECK.skipped(format!("the controller has not reported which etcd {name} runs"));
    }
    if isolated.is_true() {
        return CHECK.ok(format!("{name} runs etcd {}, which keeps tenants apart", status.versions.join(" and ")));
    }
    let (cause, fix) =
        isolated.message.split_once("; ").unwrap_or((&isolated.message, "see docs/reference/datastores.md"));
    let message = format!("{name}: {cause}");
    let is_exposed = isolated.status == condition::FALSE && status.used_by.len() > 1;
    if is_exposed { CHECK.failed(message, fix) } else { CHECK.warning(message, fix) }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::Outcome;

    /// `change` is merged into the status of a DataStore that two tenants use.
    #[track_caller]
    fn check(isolated: &str, change: Value, expected: Outcome) {
        let conditions = json!([{"type": ISOLATED, "status": isolated, "message": "cause; fix"}]);
        let mut status = json!({"ready": true, "usedBy": ["a/a", "a/b"], "navarch.io/versions": ["3.6.5"], "conditions": conditions});
        status.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        let store = DataStore { status: serde_json::from_value(status).unwrap(), ..DataStore::default() };
        assert_eq!(judge(&store).outcome, expected);
    }

    #[test]
    fn a_store_that_does_not_isolate_fails_once_it_is_shared() {
        check("True", json!({}), Outcome::Ok);
        check("False", json!({}), Outcome::Failed);
        check("False", json!({"usedBy": ["a/a"]}), Outcome::Warning);
        check("Unknown", json!({}), Outcome::Warning);
    }

    #[test]
    fn a_report_that_is_old_or_names_no_version_does_not_pass() {
        check("True", json!({"ready": false}), Outcome::Failed);
        check("True", json!({"navarch.io/versions": []}), Outcome::Skipped);
    }
}
