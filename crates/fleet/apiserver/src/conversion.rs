//! The conversion webhooks: of the two binding kinds, and the one that stands in for a webhook which only members have.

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

type Conversion = fn(&mut Map<String, Value>, &str) -> anyhow::Result<()>;

pub async fn review(body: Body, conversion: Conversion) -> Result<Response, Failure> {
    let Review { request } = serving::read_json(body, BODY_LIMIT).await?;
    let converted =
        request.objects.into_iter().map(|object| convert(&object, &request.desired_api_version, conversion));
    let (result, converted_objects) = match converted.collect() {
        Ok(objects) => (json!({"status": "Success"}), objects),
        Err(error) => (json!({"status": "Failure", "message": format!("{error}")}), Vec::new()),
    };
    let response = Outcome { uid: request.uid, result, converted_objects };
    Ok(serving::reply(Answer { api_version: "apiextensions.k8s.io/v1", kind: "ConversionReview", response }))
}

fn convert(object: &RawValue, api_version: &str, conversion: Conversion) -> anyhow::Result<Box<RawValue>> {
    let mut object: Map<String, Value> = serde_json::from_str(object.get())?;
    conversion(&mut object, api_version)?;
    Ok(to_raw_value(&object)?)
}

pub fn of_binding(object: &mut Map<String, Value>, api_version: &str) -> anyhow::Result<()> {
    Ok(legacy::convert(object, api_version)?)
}

pub fn relabel(object: &mut Map<String, Value>, api_version: &str) -> anyhow::Result<()> {
    object.insert("apiVersion".to_owned(), api_version.into());
    Ok(())
}
