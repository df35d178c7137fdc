//! What `kubectl apply` makes of a live object and a file: a three-way merge with what was applied before.
//!
//! The file's fields win, fields that left the file go, and fields that others set stay.

use navarch_api::{Gvk, Quantity};
use serde_json::{Map, Value};

use crate::scope::is_built_in;

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Who fills in defaults and rewrites values after the merge.
#[derive(Clone, Copy, PartialEq)]
pub enum Defaults {
    /// The API server will, in a dry run.
    ByServer,
    /// Nobody will, so the live value is kept wherever it looks like the stored form of the file's.
    Guessed,
}

pub fn merge(live: &Value, file: &Value, defaults: Defaults) -> Value {
    let gvk = Gvk::of(file);
    let merger = Merger { built_in: is_built_in(&gvk.group), service: gvk.kind == "Service", defaults };
    merger.value("", &applied_before(live, defaults), live, file)
}

/// What the last apply set: kubectl's own record, or else the fields of the only server-side applier, or Helm 3's.
fn applied_before(live: &Value, defaults: Defaults) -> Value {
    let record = live["metadata"]["annotations"][LAST_APPLIED].as_str();
    if let Some(mut applied) = record.and_then(|text| serde_json::from_str(text).ok()) {
        crate::secret::store(&mut applied);
        return applied;
    }
    let managers = live["metadata"]["managedFields"].as_array().into_iter().flatten();
    let applies = |entry: &&Value| {
        // Helm 3 also owns the defaults, which only the server can put back.
        (entry["operation"] == "Apply" || (entry["manager"] == "helm" && defaults == Defaults::ByServer))
            && entry["subresource"].is_null()
            && entry["manager"] != navarch_runtime::FIELD_MANAGER
    };
    match managers.filter(applies).collect::<Vec<_>>()[..] {
        [only] => skeleton(&only["fieldsV1"]),
        _ => Value::Null,
    }
}

/// Turns a `managedFields` set into an object with the same fields and list keys, and empty maps for values.
fn skeleton(fields: &Value) -> Value {
    let (mut map, mut items) = (Map::new(), Vec::new());
    for (step, inner) in fields.as_object().into_iter().flatten() {
        if let Some(name) = step.strip_prefix("f:") {
            map.insert(name.to_owned(), skeleton(inner));
        } else if let Some(Ok(key)) = step.strip_prefix("k:").map(serde_json::from_str::<Map<_, _>>) {
            let owned = skeleton(inner).as_object().cloned().unwrap_or_default();
            items.push(Value::Object(owned.into_iter().chain(key).collect()));
        }
    }
    if items.is_empty() { map.into() } else { items.into() }
}

struct Merger {
    built_in: bool,
    service: bool,
    defaults: Defaults,
}

impl Merger {
    fn value(&self, field: &str, before: &Value, live: &Value, file: &Value) -> Value {
        match (file, self.merge_key(field)) {
            (Value::Object(file), _) => self.map(field, before, live, file),
            (Value::Array(file), Some(key)) if file.iter().all(|item| !item[key].is_null()) => {
                self.list(key, before, live, file)
            }
            _ if self.defaults == Defaults::Guessed && !lost_fields(before, file) && self.stores(field, live, file) => {
                live.clone()
            }
            _ => file.clone(),
        }
    }

    fn map(&self, field: &str, before: &Value, live: &Value, file: &Map<String, Value>) -> Value {
        let mut merged = live.as_object().cloned().unwrap_or_default();
        for (key, applied) in before.as_object().into_iter().flatten().filter(|(key, _)| !file.contains_key(*key)) {
            // Labels and annotations that others added outlive the file's own.
            let rest = matches!((field, key.as_str()), ("metadata", "labels" | "annotations"))
                .then(|| self.map(key, applied, &live[key], &Map::new()));
            match rest.filter(|rest| !is_zero(rest)) {
                Some(rest) => merged.insert(key.clone(), rest),
                None => merged.remove(key),
            };
        }
        // A change of a Deployment's strategy clears the other strategy's settings.
        if self.built_in && field == "strategy" && file.get("type").is_some_and(|chosen| *chosen != live["type"]) {
            merged.clear();
        }
        for (key, value) in file {
            let omitted =
                self.defaults == Defaults::Guessed && self.built_in && is_zero(value) && before[key] == *value;
            if value.is_null() || (omitted && live[key].is_null()) {
                merged.remove(key);
            } else {
                let field = if holds_quantities(field) { field } else { key };
                merged.insert(key.clone(), self.value(field, &before[key], &live[key], value));
            }
        }
        merged.into()
    }

    fn list(&self, key: &str, before: &Value, live: &Value, file: &[Value]) -> Value {
        let (before, live) = (items(before), items(live));
        let mut merged: Vec<_> =
            file.iter().map(|item| self.value("", twin(before, key, item), twin(live, key, item), item)).collect();
        for (index, item) in live.iter().enumerate() {
            if twin(file, key, item).is_null() && twin(before, key, item).is_null() {
                merged.insert(index.min(merged.len()), item.clone());
            }
        }
        merged.into()
    }

    /// The field by which the items of a built-in list are matched. Other lists are replaced whole.
    fn merge_key(&self, field: &str) -> Option<&'static str> {
        Some(match field {
            _ if !self.built_in => return None,
            "containers" | "initContainers" | "env" | "volumes" | "imagePullSecrets" | "resourceClaims"
            | "schedulingGates" | "secrets" | "webhooks" => "name",
            "ports" if self.service => "port",
            "ports" => "containerPort",
            "volumeMounts" => "mountPath",
            "volumeDevices" => "devicePath",
            "hostAliases" => "ip",
            "topologySpreadConstraints" => "topologyKey",
            _ => return None,
        })
    }

    /// Whether `live` could be `file` with defaults added, zeros dropped and quantities respelt.
    fn stores(&self, field: &str, live: &Value, file: &Value) -> bool {
        let quantity = |value: &Value| serde_json::from_value::<Quantity>(value.clone()).ok();
        match (live, file) {
            (Value::Null, file) => {
                self.built_in && file != "" && is_zero(file) && !file.is_boolean() && !file.is_number()
            }
            (Value::Array(live), Value::Array(file)) => {
                live.len() == file.len() && live.iter().zip(file).all(|(live, file)| self.stores("", live, file))
            }
            (Value::Object(_), Value::Object(file)) => file.iter().all(|(key, value)| {
                let field = if holds_quantities(field) { field } else { key };
                (live[key].is_null() && is_zero(value)) || self.stores(field, &live[key], value)
            }),
            _ if self.built_in && holds_quantities(field) => {
                quantity(live).is_some_and(|it| Some(it) == quantity(file))
            }
            _ => live == file,
        }
    }
}

/// Whether the file dropped a field from inside a list, which the live list then has without its being a default.
fn lost_fields(before: &Value, file: &Value) -> bool {
    match before {
        Value::Array(before) => before.iter().zip(items(file)).any(|(before, file)| lost_fields(before, file)),
        Value::Object(before) => before
            .iter()
            .any(|(key, value)| (file[key].is_null() && !value.is_null()) || lost_fields(value, &file[key])),
        _ => false,
    }
}

fn holds_quantities(field: &str) -> bool {
    matches!(field, "requests" | "limits" | "hard" | "capacity" | "overhead" | "sizeLimit")
}

/// What Go leaves out when it writes an object.
fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        scalar => *scalar == false || *scalar == 0 || *scalar == "",
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The same item in another list. A port may be listed once per protocol.
fn twin<'a>(list: &'a [Value], key: &str, item: &Value) -> &'a Value {
    let protocol = |item: &Value| item["protocol"].as_str().unwrap_or("TCP").to_owned();
    list.iter().find(|other| other[key] == item[key] && protocol(other) == protocol(item)).unwrap_or(&Value::Null)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn yaml(text: &str) -> Value {
        navarch_manifests::parse("test", text.as_bytes()).unwrap().documents.remove(0).value
    }

    /// Each argument is the `spec` of a Deployment.
    #[track_caller]
    fn check(before: &str, live: &str, file: &str, expected: &str) {
        let object = |spec| json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": yaml(spec)});
        let mut live = object(live);
        live["metadata"] = json!({"annotations": {LAST_APPLIED: object(before).to_string()}});
        assert_eq!(merge(&live, &object(file), Defaults::Guessed)["spec"], yaml(expected));
    }

    #[test]
    fn a_field_that_left_the_file_goes_and_one_that_others_set_stays() {
        check("{a: 1, b: 1}", "{a: 1, b: 1, c: 1}", "{a: 2}", "{a: 2, c: 1}");
        check("{}", "{a: 1, b: 1}", "{a: null}", "{b: 1}");
    }

    #[test]
    fn keyed_lists_merge_item_by_item() {
        check(
            "containers: [{name: a}, {name: b}]",
            "containers: [{name: injected}, {name: a, image: x, stdin: true}, {name: b}]",
            "containers: [{name: a, image: z}, {name: c}]",
            "containers: [{name: injected}, {name: a, image: z, stdin: true}, {name: c}]",
        );
    }

    #[test]
    fn the_stored_form_of_an_unchanged_file_is_no_change() {
        let file = "{hostNetwork: false, args: [], limits: {cpu: 0.5}, claims: [{requests: {storage: 1024Mi}}]}";
        let live = "{limits: {cpu: 500m}, claims: [{requests: {storage: 1Gi}, volumeMode: Filesystem}]}";
        check(file, live, file, live);
    }

    #[test]
    fn a_field_dropped_inside_a_whole_list_is_not_taken_for_a_default() {
        check("rules: [{a: 1, b: 1}]", "rules: [{a: 1, b: 1}]", "rules: [{a: 1}]", "rules: [{a: 1}]");
    }

    #[test]
    fn a_new_strategy_clears_the_old_one() {
        let recreate = "strategy: {type: Recreate}";
        check("{}", "strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1}}", recreate, recreate);
    }

    #[test]
    fn a_server_side_applier_loses_the_fields_that_it_drops() {
        let live = yaml(
            r#"
            apiVersion: v1
            kind: Pod
            metadata:
              managedFields:
              - {manager: flux, operation: Apply, fieldsV1: {"f:spec": {"f:env": {'k:{"name":"A"}': {}, 'k:{"name":"B"}': {"f:value": {}}}}}}
            spec: {env: [{name: A}, {name: B, value: b}, {name: C}]}"#,
        );
        let merged = merge(&live, &yaml("{apiVersion: v1, kind: Pod, spec: {env: [{name: B}]}}"), Defaults::ByServer);
        assert_eq!(merged["spec"], yaml("env: [{name: B}, {name: C}]"));
    }
}
