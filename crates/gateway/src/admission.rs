//! The admission webhooks: Kubernetes' wire format around [`mutate`] and [`validate`]. None of them writes anything.

mod mutate;
mod selectors;
mod validate;

use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_api::Gvk;
use navarch_api::keys::label;
use navarch_api::validate::Fault;
use navarch_plan::Skips;
use navarch_runtime::Client;
use serde::Deserialize;
use serde_json::{Value, json};

use self::selectors::Selectable;
use self::validate::Findings;
use crate::message::{self, Failure, MIB};

/// Room for an object and its previous version, each as large as the hub accepts.
const BODY_LIMIT: usize = 8 * MIB;
/// Well within the time that the hub gives a webhook.
const HUB_TIME_LIMIT: Duration = Duration::from_secs(3);

pub enum Stage {
    Mutate,
    Validate,
    Protect,
}

pub struct Admission {
    hub: Client,
    selectable: Selectable,
}

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    uid: String,
    kind: Gvk,
    name: String,
    /// Null on deletion.
    object: Value,
    /// Null on creation.
    old_object: Value,
}

impl Admission {
    pub fn new(hub: &Client, skips: Skips) -> Self {
        let hub = hub.with_timeout(HUB_TIME_LIMIT);
        Self { selectable: Selectable::new(hub.clone(), skips), hub }
    }

    pub async fn review(&self, stage: Stage, body: Body) -> Result<Response, Failure> {
        let Review { request } = message::read_json(body, BODY_LIMIT).await?;
        let mut response = match stage {
            Stage::Mutate => patched(&request),
            Stage::Validate => judged(&request, validate::check(self, &request).await?),
            Stage::Protect => protected(&request),
        };
        response["uid"] = request.uid.into();
        Ok(message::reply(
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
        ))
    }
}

fn patched(request: &Request) -> Value {
    let patch = json_patch::diff(&request.object, &mutate::complete(request, jiff::Timestamp::now().into()));
    if patch.is_empty() {
        return json!({"allowed": true});
    }
    json!({"allowed": true, "patchType": "JSONPatch", "patch": STANDARD.encode(json!(patch).to_string())})
}

fn judged(request: &Request, Findings { faults, warnings }: Findings) -> Value {
    let lines = |faults: &[Fault]| faults.iter().map(Fault::to_string).collect::<Vec<_>>();
    if faults.is_empty() {
        return json!({"allowed": true, "warnings": lines(&warnings)});
    }
    let cause = |fault: &Fault| json!({"reason": "FieldValueInvalid", "field": fault.field, "message": fault.problem});
    let Gvk { group, kind, .. } = &request.kind;
    json!({"allowed": false, "status": {
        "code": 422,
        "reason": "Invalid",
        "message": format!("{kind} {:?} is invalid: {}", request.name, lines(&faults).join(". ")),
        "details": {"group": group, "kind": kind, "name": request.name, "causes": faults.iter().map(cause).collect::<Value>()},
    }})
}

fn protected(request: &Request) -> Value {
    let metadata = &request.old_object["metadata"];
    if metadata["labels"][label::DELETION_PROTECTED] != label::DELETION_PROTECTED_ALWAYS {
        return json!({"allowed": true});
    }
    // The request itself has no name when a whole collection is deleted.
    let (kind, name, label) = (&request.kind.kind, &metadata["name"], label::DELETION_PROTECTED);
    let message = format!("{kind} {name} is protected from deletion; remove its label {label} first");
    json!({"allowed": false, "status": {"code": 403, "reason": "Forbidden", "message": message}})
}
