//! Refuses to delete a CRD that tenants depend on. Their objects would go with it, and then their data.

use navarch_api::keys::label;
use navarch_runtime::admission::{Answer, Request};
use navarch_runtime::serving::Failure;
use navarch_runtime::{Client, Key, Scope};
use serde_json::{Value, json};

use crate::api::{CONTROL_PLANE, CONTROL_PLANES, TENANTS};
use crate::datastore::DATA_STORES;

pub(super) const PATH: &str = "/validate-hosted-crd-deletion";

/// The CEL condition under which the API server asks. The label lifts the protection, also while navarch is down.
pub(super) fn condition() -> String {
    let names = [TENANTS, DATA_STORES, CONTROL_PLANES].map(|kind| format!("{}.{}", kind.plural, kind.group));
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
    let crd = Key::of(&request.old_object);
    let is_of_control_planes = crd.name == CONTROL_PLANE.crd_name();
    let depends = |tenant: &&Value| {
        let mut owners = tenant["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        !is_of_control_planes || owners.any(|owner| owner["kind"] == CONTROL_PLANE.kind)
    };
    let Some(tenant) = tenants.iter().find(depends).map(Key::of) else { return Ok(Answer::allow([])) };
    let how = if is_of_control_planes { "by deleting its Cluster" } else { "with `navarch cluster delete`" };
    let message =
        format!("CRD {crd} is in use: TenantControlPlane {tenant} depends on it; delete every tenant first, {how}");
    Ok(Answer::refuse(json!({"code": 403, "reason": "Forbidden", "message": message})))
}
