//! The form in which the API server stores a Secret.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_api::mask::is_secret;
use serde_json::{Map, Value};

/// Moves `stringData` into `data`. Other kinds are left alone.
pub fn store(object: &mut Value) {
    let Some(secret) = is_secret(object).then(|| object.as_object_mut()).flatten() else { return };
    let Some(Value::Object(texts)) = secret.remove("stringData") else { return };
    let mut data = secret.get("data").and_then(Value::as_object).cloned().unwrap_or_else(Map::new);
    data.extend(texts.into_iter().map(|(key, text)| (key, STANDARD.encode(text.as_str().unwrap_or_default()).into())));
    secret.insert("data".to_owned(), data.into());
}
