//! Keeps a template that configures an API server from acting on the hub, where its pods never run.
//!
//! Such a template has the label [`LABEL`]. A webhook gains a condition that never holds. An APIService or a conversion
//! webhook points at navarch, and an annotation keeps what it said. [`restore`] gives the object that the members get.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::keys::label;
use crate::{Gvk, Key};

pub const LABEL: &str = "navarch.io/members-only";
const REPLACED: &str = "navarch.io/replaced-fields";
const CONVERSION: &str = "/spec/conversion/webhook/clientConfig";

/// Where the hub reaches navarch.
pub struct StandIn {
    /// As an APIService's `spec.service`.
    pub service: Value,
    /// As a conversion webhook's `clientConfig`.
    pub converter: Value,
}

#[derive(Serialize, Deserialize)]
struct Replaced {
    path: String,
    hub: Value,
    members: Value,
}

pub fn is_marked(object: &Value) -> bool {
    object["metadata"]["labels"][LABEL] == "true"
}

pub fn is_webhook_configuration(object: &Value) -> bool {
    object["kind"] == "ValidatingWebhookConfiguration" || object["kind"] == "MutatingWebhookConfiguration"
}

/// The Services that an API server would call because of the object.
pub fn services(object: &Value) -> Vec<Key> {
    let hooks = object["webhooks"].as_array().into_iter().flatten().map(|hook| &hook["clientConfig"]["service"]);
    let others = [&object["spec"]["service"], &object["spec"]["conversion"]["webhook"]["clientConfig"]["service"]];
    hooks.chain(others).filter_map(|it| Some(Key::new(it["namespace"].as_str()?, it["name"].as_str()?))).collect()
}

/// navarch can stand in for a conversion webhook only between versions that have the same fields.
pub fn can_be_silenced(object: &Value) -> bool {
    let versions = object["spec"]["versions"].as_array().into_iter().flatten();
    let schemas = Vec::from_iter(versions.map(|version| without_descriptions(&version["schema"])));
    schemas.windows(2).all(|pair| pair[0] == pair[1])
}

/// The versions of a CRD that only its conversion webhook, which is out of the hub's reach, could show.
pub fn unreadable_versions(crd: &Value) -> Vec<Gvk> {
    let (spec, is_cut_off) = (&crd["spec"], is_marked(crd) && !can_be_silenced(crd));
    let versions = spec["versions"].as_array().into_iter().flatten().filter(|it| is_cut_off && it["storage"] != true);
    let kind = |version: &Value| {
        Some(Gvk::new(
            &format!("{}/{}", spec["group"].as_str()?, version["name"].as_str()?),
            spec["names"]["kind"].as_str()?,
        ))
    };
    versions.filter_map(kind).collect()
}

fn without_descriptions(schema: &Value) -> Value {
    let Value::Object(fields) = schema else { return schema.clone() };
    let kept = fields.iter().filter(|(name, inner)| *name != "description" || !inner.is_string());
    kept.map(|(name, inner)| (name.clone(), without_descriptions(inner))).collect()
}

/// Acts if someone has written an add-on's APIService over the hub's own of that name, as metrics-server's manifests do.
/// It becomes their template: what is left of the hub's goes, and it is marked, so that the hub goes on answering.
pub fn hand_over(object: &mut Value, hubs: &Value) {
    let is_hubs_own = hubs["kind"] == "APIService" && hubs["metadata"]["labels"][label::SYSTEM] == "true";
    if !is_hubs_own || object["spec"]["service"]["namespace"] == hubs["spec"]["service"]["namespace"] {
        return;
    }
    for (path, default) in [("/spec/caBundle", Value::Null), ("/spec/service/port", json!(443))] {
        if object.pointer(path) == hubs.pointer(path) {
            set(object, path, default);
        }
    }
    set(object, &format!("/metadata/labels/{}", escaped(label::SYSTEM)), Value::Null);
    set(object, &format!("/metadata/labels/{}", escaped(LABEL)), json!("true"));
    for key in ["navarch.io/applied-digest", "navarch.io/probed-at"] {
        set(object, &format!("/metadata/annotations/{}", escaped(key)), Value::Null);
    }
}

/// `object` has been restored.
pub fn silence(object: &mut Value, stand_in: &StandIn) {
    set(object, &format!("/metadata/labels/{}", escaped(LABEL)), json!("true"));
    let hooks = object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten();
    for hook in hooks.filter(|hook| hook["clientConfig"]["service"].is_object()) {
        let others = hook["matchConditions"].as_array().into_iter().flatten().cloned();
        hook["matchConditions"] = others.chain([json!({"name": LABEL, "expression": "false"})]).collect();
    }
    let wanted: Vec<(String, Value)> = if object["spec"]["service"].is_object() {
        let service =
            ["namespace", "name", "port"].map(|it| (format!("/spec/service/{it}"), stand_in.service[it].clone()));
        // Its author's manifest may say this again, and an APIService cannot have both.
        let trust =
            [("/spec/caBundle".to_owned(), Value::Null), ("/spec/insecureSkipTLSVerify".to_owned(), json!(true))];
        service.into_iter().chain(trust).collect()
    } else if object.pointer(&format!("{CONVERSION}/service")).is_some() && can_be_silenced(object) {
        let fields = ["url", "service", "caBundle"];
        fields.map(|field| (format!("{CONVERSION}/{field}"), stand_in.converter[field].clone())).into()
    } else {
        return;
    };
    let replace = |(path, hub): (String, Value)| Replaced { members: set(object, &path, hub.clone()), path, hub };
    let replaced = format!("v1:{}", json!(Vec::from_iter(wanted.into_iter().map(replace))));
    set(object, &format!("/metadata/annotations/{}", escaped(REPLACED)), replaced.into());
}

/// Undoes [`silence`]. A field that has been written since keeps its new value.
pub fn restore(object: &mut Value) {
    if !is_webhook_configuration(object)
        && object["kind"] != "APIService"
        && object["kind"] != "CustomResourceDefinition"
    {
        return;
    }
    set(object, &format!("/metadata/labels/{}", escaped(LABEL)), Value::Null);
    for hook in object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
        let conditions = hook["matchConditions"].as_array().into_iter().flatten();
        let others = Vec::from_iter(conditions.filter(|it| it["name"] != LABEL).cloned());
        set(hook, "/matchConditions", if others.is_empty() { Value::Null } else { others.into() });
    }
    let recorded = set(object, &format!("/metadata/annotations/{}", escaped(REPLACED)), Value::Null);
    let recorded = recorded.as_str().and_then(|it| serde_json::from_str::<Vec<Replaced>>(it.strip_prefix("v1:")?).ok());
    let has_new_bundle = object["spec"]["caBundle"].is_string();
    for Replaced { path, hub, members } in recorded.into_iter().flatten() {
        let has_parent = path.rsplit_once('/').is_some_and(|(parent, _)| object.pointer(parent).is_some());
        if has_parent && *object.pointer(&path).unwrap_or(&Value::Null) == hub {
            let is_outdated = has_new_bundle && path.ends_with("/insecureSkipTLSVerify");
            set(object, &path, if is_outdated { Value::Null } else { members });
        }
    }
    for part in ["labels", "annotations"] {
        if object["metadata"][part].as_object().is_some_and(|entries| entries.is_empty()) {
            set(object, &format!("/metadata/{part}"), Value::Null);
        }
    }
}

fn escaped(key: &str) -> String {
    key.replace('/', "~1")
}

/// Returns what was there. Null removes it.
fn set(object: &mut Value, path: &str, value: Value) -> Value {
    let Some((parent, field)) = path.rsplit_once('/') else { return Value::Null };
    if !value.is_null() && object.pointer(parent).is_none() {
        set(object, parent, json!({}));
    }
    let (Some(Value::Object(parent)), field) = (object.pointer_mut(parent), field.replace("~1", "/")) else {
        return Value::Null;
    };
    if value.is_null() { parent.remove(&field) } else { parent.insert(field, value) }.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn silenced(object: &Value) -> Value {
        let service = json!({"namespace": "hub", "name": "navarch", "port": 443});
        let mut object = object.clone();
        silence(
            &mut object,
            &StandIn { service, converter: json!({"url": "https://navarch.test", "caBundle": "ours"}) },
        );
        object
    }

    fn restored(mut object: Value) -> Value {
        restore(&mut object);
        object
    }

    #[test]
    fn members_get_what_was_written_also_after_an_edit_on_the_hub() {
        let theirs = json!({"namespace": "a", "name": "b", "port": 6443});
        let (config, own) =
            (json!({"service": theirs, "caBundle": "theirs"}), json!([{"name": "own", "expression": "true"}]));
        let hooks = json!([{"clientConfig": config}, {"clientConfig": config, "matchConditions": own}]);
        let api = json!({"kind": "APIService", "metadata": {}, "spec": config});
        let conversion = json!({"conversion": {"webhook": {"clientConfig": config}}});
        let crd = json!({"kind": "CustomResourceDefinition", "metadata": {}, "spec": conversion});
        for object in [
            json!({"kind": "MutatingWebhookConfiguration", "metadata": {}, "webhooks": hooks}),
            api.clone(),
            crd.clone(),
        ] {
            assert!(is_marked(&silenced(&object)));
            assert_eq!(restored(silenced(&object)), object);
        }

        let (mut edited, mut expected) = (silenced(&api), api);
        (edited["spec"]["service"]["name"], expected["spec"]["service"]["name"]) = (json!("new"), json!("new"));
        assert_eq!(restored(edited), expected);
        let mut edited = silenced(&crd);
        edited["spec"]["conversion"] = json!({"strategy": "None"});
        assert_eq!(restored(edited)["spec"]["conversion"], json!({"strategy": "None"}));
    }
}
