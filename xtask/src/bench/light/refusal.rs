//! The ways in which a light member says no, sent as a Kubernetes `Status`.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::json;

#[derive(Debug, PartialEq)]
pub enum Refusal {
    BadRequest(String),
    NotFound,
    MethodNotAllowed,
    AlreadyExists,
    Conflict,
    /// The member keeps too little history for the version that was asked for.
    Expired,
}

impl From<serde_json::Error> for Refusal {
    fn from(error: serde_json::Error) -> Self {
        Self::BadRequest(format!("a light member reads only JSON objects: {error}"))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (code, reason, message) = match &self {
            Self::BadRequest(message) => (StatusCode::BAD_REQUEST, "BadRequest", message.as_str()),
            Self::NotFound => (StatusCode::NOT_FOUND, "NotFound", "the requested resource was not found"),
            Self::MethodNotAllowed => (StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", "the method is not allowed"),
            Self::AlreadyExists => (StatusCode::CONFLICT, "AlreadyExists", "the object already exists"),
            Self::Conflict => (StatusCode::CONFLICT, "Conflict", "the object has been modified"),
            Self::Expired => (StatusCode::GONE, "Expired", "too old resource version"),
        };
        let status = json!({
            "apiVersion": "v1",
            "kind": "Status",
            "status": "Failure",
            "code": code.as_u16(),
            "reason": reason,
            "message": message,
        });
        (code, Json(status)).into_response()
    }
}
