//! Hides a Secret's content from every command, page, Event, condition and log.
//!
//! What may be shown is its name, its labels, its type and its keys. Tools keep copies of it in annotations, and an
//! admission webhook may quote it, so those are hidden whatever they look like.

use serde_json::{Map, Value};

use crate::keys::{BOOKKEEPING_ANNOTATIONS, annotation};

pub const HIDDEN: &str = "***";
pub const WITHHELD: &str = "the message is withheld, since it might quote the Secret";

/// Annotations that only name other objects.
const HARMLESS: [&str; 4] = [
    annotation::READ_FROM,
    "kubernetes.io/service-account.name",
    "meta.helm.sh/release-name",
    "meta.helm.sh/release-namespace",
];

/// Whether the reader has asked to see Secrets' values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Secrets {
    #[default]
    Masked,
    Shown,
}

impl Secrets {
    /// Masks `object` if it is a Secret, or holds some as a Work does. Returns whether anything was hidden.
    pub fn apply(self, object: &mut Value) -> bool {
        if self == Self::Shown {
            return false;
        }
        if object["kind"] == "SharedWork" {
            return hide_shared_secret(object);
        }
        let mut holds_secret = false;
        if object["kind"] == "Work"
            && let Some(Value::Array(manifests)) = object.pointer_mut("/spec/workload/manifests")
        {
            manifests.iter_mut().for_each(|manifest| holds_secret |= self.apply(manifest));
        }
        let is_sensitive = holds_secret || is_secret(object);
        if is_sensitive {
            hide(object, &Value::Null, HIDDEN);
        }
        is_sensitive
    }
}

/// A patch can replace any part of the Work, so all of its values are hidden.
fn hide_shared_secret(shared: &mut Value) -> bool {
    let Some(work) = shared.pointer_mut("/spec/work") else { return false };
    if !Secrets::Masked.apply(work) {
        return false;
    }
    let groups = shared["spec"]["groups"].as_array_mut().into_iter().flatten();
    let operations = groups.filter_map(|group| group.get_mut("patch")?.as_array_mut()).flatten();
    operations.filter_map(|operation| operation.get_mut("value")).for_each(|value| *value = HIDDEN.into());
    true
}

pub fn is_secret(object: &Value) -> bool {
    object["apiVersion"] == "v1" && object["kind"] == "Secret"
}

/// Masks two versions of a Secret so that their diff still shows which values changed.
pub fn pair(before: &mut Value, after: &mut Value) {
    if is_secret(before) || is_secret(after) {
        let original = before.clone();
        hide(before, after, "*** (before)");
        hide(after, &original, "*** (after)");
    }
}

fn hide(secret: &mut Value, other: &Value, changed: &str) {
    let hide_one = |value: &mut Value, counterpart: &Value| {
        *value = if counterpart.is_null() || counterpart == value { HIDDEN } else { changed }.into();
    };
    // A mistyped `data` holds the same values. A Work's other fields hold none.
    let fields = secret.as_object().filter(|_| secret["kind"] != "Work").into_iter().flat_map(Map::keys);
    let fields =
        fields.filter(|field| !["apiVersion", "kind", "metadata", "type", "immutable"].contains(&field.as_str()));
    let paths = fields.map(|field| format!("/{}", field.replace('~', "~0").replace('/', "~1")));
    for path in Vec::from_iter(paths.chain(["/metadata/annotations".to_owned()])) {
        let counterparts = other.pointer(&path).unwrap_or(&Value::Null);
        match secret.pointer_mut(&path) {
            Some(Value::Object(values)) => {
                // YAML takes `key:value` without its space for a key.
                values.retain(|key, _| !key.contains([':', '=', ' ']));
                let hidden = values.iter_mut().filter(|(key, _)| !is_harmless(key));
                hidden.for_each(|(key, value)| hide_one(value, &counterparts[key]));
            }
            None | Some(Value::Null) => {}
            Some(malformed) => hide_one(malformed, counterparts),
        }
    }
}

/// No key of a Secret's data has a slash, so none passes for one of these.
fn is_harmless(key: &str) -> bool {
    HARMLESS.contains(&key) || (BOOKKEEPING_ANNOTATIONS.contains(&key) && key != annotation::MANIFEST_DIGEST)
}

/// What may be repeated of an API server's refusal to store a Secret: its own words, up to where they could quote.
pub fn refusal(message: &str) -> String {
    const OTHERS_WORDS: [&str; 2] = [" denied the request", " denied request"];
    const OWN_WORDS: [&str; 6] = [
        " is forbidden: User \"",
        " is forbidden: exceeded quota: ",
        " is forbidden: unable to create new content in namespace ",
        " is invalid: data: Forbidden: field is immutable when `immutable` is set",
        " is invalid: type: Invalid value: ",
        " is invalid: data: Too long: ",
    ];
    const CAUSES: [(&str, &str); 6] = [
        ("illegal base64 data", "a value in data is not base64"),
        ("not declared in schema", "it has a field that a Secret does not have"),
        ("expected string", "a value is not text"),
        ("cannot unmarshal", "a value is of the wrong type"),
        ("a valid config key must", "a key has other characters than letters, digits, '-', '_' and '.'"),
        ("Required value", "it lacks a key or an annotation that its type requires"),
    ];
    if let Some(end) = OTHERS_WORDS.iter().filter_map(|words| Some(message.find(words)? + words.len())).min() {
        return format!("{}; {WITHHELD}", &message[..end]);
    }
    let (subject, rest) = message.split_at(message.find(" is ").unwrap_or(message.len()));
    let names_object = subject.split(' ').count() <= 2;
    let is_absent = message.starts_with("namespaces \"") && message.ends_with("\" not found");
    match is_absent || (names_object && OWN_WORDS.iter().any(|words| rest.starts_with(words))) {
        true => message.to_owned(),
        false => match CAUSES.iter().find(|(words, _)| message.contains(words)) {
            Some((_, cause)) => format!("the API server refuses it, since {cause}"),
            None => format!("the API server refuses it; {WITHHELD}"),
        },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn secret(value: &str) -> Value {
        let annotations = json!({
            "kapp.k14s.io/original": value, "note": value, annotation::MANIFEST_DIGEST: value, annotation::WORK_NAME: "db",
        });
        let metadata = json!({"name": "db", "annotations": annotations});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"a": value}, "stringData": value, "dta": {"a": value}})
    }

    #[test]
    fn a_value_is_hidden_wherever_it_stands() {
        let annotations = json!({annotation::APPLIED_OVERRIDES: "hunter2"});
        let spec = json!({"workload": {"manifests": [{"kind": "ConfigMap"}, secret("hunter2")]}});
        for mut object in
            [secret("hunter2"), json!({"kind": "Work", "metadata": {"annotations": annotations}, "spec": spec})]
        {
            assert!(!Secrets::Shown.apply(&mut object) && object.to_string().contains("hunter2"));
            assert!(Secrets::Masked.apply(&mut object));
            let text = object.to_string();
            assert!(!text.contains("hunter2") && text.contains(r#""work.karmada.io/name":"db""#), "{text}");
        }
    }

    #[track_caller]
    fn check(message: &str, kept: &str) {
        let repeated = refusal(message);
        assert!(repeated.starts_with(kept) && !repeated.contains("hunter2"), "{repeated}");
    }

    #[test]
    fn a_refusal_is_repeated_up_to_where_it_could_quote() {
        check(r#"admission webhook "a.io" denied the request: hunter2 is short"#, r#"admission webhook "a.io" denied"#);
        let policy = r#"secrets "db" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'b' denied request"#;
        check(&format!("{policy}: hunter2 denied the request"), policy);
        check("failed to create typed patch object: .data.a: got hunter2", "the API server refuses it");
        check(
            "data[pw:hunter2]: Invalid value: a valid config key must consist",
            "the API server refuses it, since a key",
        );
        check(r#"Internal error: hunter2 x is forbidden: User "a""#, "the API server refuses it");
        for safe in [r#"namespaces "shop" not found"#, r#"secrets "db" is forbidden: User "hub" cannot patch"#] {
            check(safe, safe);
        }
    }
}
