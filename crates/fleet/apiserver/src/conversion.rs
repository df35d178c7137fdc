//! The conversion webhook of the two binding kinds.

use axum::body::Body;
use axum::response::Response;
use navarch_api::binding::legacy;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use navarch_runtime::serving::{self, Failure, MIB};

/// The hub converts a whole list in one call.
const BODY_LIMIT: usize = 256 * MIB;

#[derive(Deserialize)]
struct Review {
    request: Request,
}

/// The objects stay text but for the one in hand, since a JSON tree is many times larger.
#[derive(Deserialize)]
struct Request {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired_api_version: String,
    objects: Vec<Box<RawValue>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    api_version: &'static str,
    kind: &'static str,
    response: Outcome,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    uid: String,
    result: Value,
    converted_objects: Vec<Box<RawValue>>,
}

pub async fn review(body: Body) -> Result<Response, Failure> {
    let Review { request } = serving::read_json(body, BODY_LIMIT).await?;
    let converted = request.objects.into_iter().map(|object| convert(&object, &request.desired_api_version));
    let (result, converted_objects) = match converted.collect() {
        Ok(objects) => (json!({"status": "Success"}), objects),
        Err(error) => (json!({"status": "Failure", "message": format!("{error}")}), Vec::new()),
    };
    let response = Outcome { uid: request.uid, result, converted_objects };
    Ok(serving::reply(Answer { api_version: "apiextensions.k8s.io/v1", kind: "ConversionReview", response }))
}

fn convert(object: &RawValue, api_version: &str) -> anyhow::Result<Box<RawValue>> {
    let mut object: Map<String, Value> = serde_json::from_str(object.get())?;
    legacy::convert(&mut object, api_version)?;
    Ok(to_raw_value(&object)?)
}
