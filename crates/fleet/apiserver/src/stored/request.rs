//! Turns a request's body for the public version into one for the stored version.

use http::{HeaderMap, HeaderValue, StatusCode, header};
use navarch_api::kinds::Kind;
use serde_json::Value;

use navarch_runtime::serving::{Failure, JSON};

const MERGE_PATCH: &str = "application/merge-patch+json";

/// The document to send as JSON, or `None` if the body should pass as it is. Sets the content type to match.
pub(super) fn translate(public: Kind, headers: &mut HeaderMap, body: &[u8]) -> Result<Option<Value>, Failure> {
    let content_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or(JSON);
    let json = serde_json::from_slice::<Value>(body).ok();
    let (document, content_type) = match content_type.split(';').next().unwrap_or_default().trim() {
        "application/yaml" => (json.or_else(|| yaml(body)), Some(JSON)),
        "application/apply-patch+yaml" => (json.or_else(|| yaml(body)), None),
        "application/strategic-merge-patch+json" => {
            json.as_ref().map_or(Ok(()), check_plain_merge)?;
            (json, Some(MERGE_PATCH))
        }
        _ => (json, None),
    };
    // The hub has the better words for a body that is malformed.
    let Some(mut document) = document else { return Ok(None) };
    if let Some(content_type) = content_type {
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    }
    relabel(public, &mut document);
    Ok(Some(document))
}

fn yaml(body: &[u8]) -> Option<Value> {
    serde_saphyr::from_slice(body).ok()
}

fn relabel(public: Kind, document: &mut Value) {
    let relabel = |version: Option<&mut Value>| {
        if let Some(version) = version.filter(|version| **version == public.api_version()) {
            *version = public.direct().api_version().into();
        }
    };
    if let Value::Array(operations) = document {
        let on_version = operations.iter_mut().filter(|operation| operation["path"] == "/apiVersion");
        return on_version.for_each(|operation| relabel(operation.get_mut("value")));
    }
    relabel(document.get_mut("apiVersion"));
    let managers = document.pointer_mut("/metadata/managedFields").and_then(Value::as_array_mut);
    managers.into_iter().flatten().for_each(|manager| relabel(manager.get_mut("apiVersion")));
}

/// Refuses the few strategic patches that a merge patch would misread. On this status, controllers fall back by themselves.
fn check_plain_merge(patch: &Value) -> Result<(), Failure> {
    let merges_list = |name: &str| patch["metadata"][name].as_array().is_some_and(|list| !list.is_empty());
    if has_directive(patch) || merges_list("finalizers") || merges_list("ownerReferences") {
        let message = "a strategic patch of this kind cannot use $ directives, or add finalizers or owners; \
                       use --type=merge or --type=json";
        return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    Ok(())
}

fn has_directive(patch: &Value) -> bool {
    match patch {
        Value::Object(fields) => fields.iter().any(|(key, value)| key.starts_with('$') || has_directive(value)),
        Value::Array(items) => items.iter().any(has_directive),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(content_type: &'static str, body: &str, expected: &str) {
        let mut headers = HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static(content_type))]);
        let outcome = match translate(navarch_api::kinds::PUBLIC_CLUSTER, &mut headers, body.as_bytes()) {
            Ok(document) => {
                format!("{} {}", headers[header::CONTENT_TYPE].to_str().unwrap(), document.unwrap_or_default())
            }
            Err(failure) => failure.code.as_u16().to_string(),
        };
        assert_eq!(outcome, expected);
    }

    #[test]
    fn every_format_is_relabelled() {
        check(
            "application/yaml",
            "apiVersion: cluster.karmada.io/v1alpha1",
            r#"application/json {"apiVersion":"cluster.karmada.io/direct"}"#,
        );
        check(
            "application/json-patch+json",
            r#"[{"path":"/apiVersion","value":"cluster.karmada.io/v1alpha1"}]"#,
            r#"application/json-patch+json [{"path":"/apiVersion","value":"cluster.karmada.io/direct"}]"#,
        );
        check("application/json", "{", "application/json null");
    }

    #[test]
    fn a_strategic_patch_passes_only_where_a_merge_means_the_same() {
        const STRATEGIC: &str = "application/strategic-merge-patch+json";
        check(
            STRATEGIC,
            r#"{"metadata":{"finalizers":null}}"#,
            r#"application/merge-patch+json {"metadata":{"finalizers":null}}"#,
        );
        check(STRATEGIC, r#"{"metadata":{"finalizers":["a"]}}"#, "415");
        check(STRATEGIC, r#"{"spec":{"taints":[{"$patch":"replace"}]}}"#, "415");
    }
}
