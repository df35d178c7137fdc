//! Refuses to delete a CRD that tenants depend on. Their objects would go with it, and then their data.

use navarch_api::keys::label;
use navarch_runtime::admission::{Answer, Request};
use navarch_runtime::serving::Failure;
use navarch_runtime::{Client, Key, Scope};
use serde_json::{Value, json};

use crate::api::TENANTS;
use crate::datastore::DATA_STORES;

pub(super) const PATH: &str = "/validate-hosted-crd-deletion";

/// The CEL condition under which the API server asks. The label lifts the protection, also while navarch is down.
pub(super) fn condition() -> String {
    let names = [TENANTS, DATA_STORES].map(|kind| format!("{}.{}", kind.plural, kind.group));
    format!(
        "oldObject.metadata.name in {} && oldObject.metadata.?labels[?'{}'].orValue('') != 'true'",
        json!(names),
        label::UNPROTECTED
    )
}

pub(super) async fn review(client: Client, request: Request) -> Result<Answer, Failure> {
    let tenants: Vec<Value> = match client.list(&TENANTS, &Scope::all()).await {
        Err(error) if error.is_not_found() => Vec::new(),
        listed => listed?,
    };
    let Some(tenant) = tenants.first().map(Key::of) else { return Ok(Answer::allow([])) };
    let message = format!(
        "CRD {} is in use: TenantControlPlane {tenant} depends on it; delete every tenant first, with `navarch cluster \
         delete`",
        Key::of(&request.old_object)
    );
    Ok(Answer::refuse(json!({"code": 403, "reason": "Forbidden", "message": message})))
}
