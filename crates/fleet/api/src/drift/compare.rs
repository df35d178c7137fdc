//! Finds the fields in which a copy has drifted, and makes the edits by which they are kept or removed.

use std::collections::{BTreeMap, BTreeSet};

use navarch_object::FIELD_MANAGER;
use serde_json::{Map, Value, json};

use super::Change;
use super::managers::{Manager, Role, managers};
use super::path::{Path, Step};
use crate::keys::{BOOKKEEPING_ANNOTATIONS, BOOKKEEPING_LABELS};
use crate::{ObjectRef, Time, removal};

/// Never written as one value, so a manager that holds one of these holds nothing in it.
const CONTAINERS: [&str; 6] = ["metadata", "spec", "labels", "annotations", "data", "binaryData"];
/// What tools note of their own work. Removing the second would restart the pods once more.
const NOTES: [&str; 4] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "kubectl.kubernetes.io/restartedAt",
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
];
/// The fields by which Kubernetes' lists tell their items apart.
const ITEM_KEYS: [&str; 5] = ["mountPath", "containerPort", "port", "name", "ip"];
const STORAGE: [&str; 4] = ["volumes", "volumeMounts", "volumeDevices", "volumeClaimTemplates"];

#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    pub path: Path,
    pub change: Change,
    /// Empty if it is not known. Kubernetes keeps no record of who removed a field.
    pub manager: String,
    pub time: Option<Time>,
    pub is_by_controller: bool,
}

impl Difference {
    /// Whether it is known to be the work of someone other than a controller.
    pub fn is_attributed(&self) -> bool {
        !self.is_by_controller && !self.manager.is_empty()
    }
}

/// Where `live` differs from `desired` by someone's doing, in the order of the paths. What controllers add is left out.
///
/// A field that `live` lacks counts as removed unless the hub's own entry in `managedFields` still has it.
pub fn differences(desired: &Value, live: &Value) -> Vec<Difference> {
    let (managers, mut found) = (managers(live), BTreeMap::new());
    for manager in managers.iter().filter(|it| it.role != Role::Hub) {
        let counts = |it: &Difference| !(it.is_by_controller && it.change == Change::Added);
        found.extend(set_by(manager, desired, live).into_iter().filter(counts).map(|it| (it.path.to_string(), it)));
    }
    let mut missing = Vec::new();
    find_missing(&Path::default(), desired, live, &mut missing);
    for path in missing {
        // The server has omitted it or admission has dropped it, or else it is part of a value that was compared above.
        if is_content(&path) && !managers.iter().any(|it| holds(it.fields, &path.0)) {
            let (change, manager) = (Change::Removed, String::new());
            found.insert(path.to_string(), Difference { path, change, manager, time: None, is_by_controller: false });
        }
    }
    found.into_values().collect()
}

/// The fields that one manager holds, and in which `live` is not as `desired`.
pub(super) fn set_by(manager: &Manager, desired: &Value, live: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    walk(&Path::default(), manager.fields, desired, live, &mut found);
    let (time, is_by_controller) = (manager.time, manager.role == Role::Controller);
    let describe = |(path, change)| Difference { path, change, manager: manager.name.into(), time, is_by_controller };
    found.into_iter().filter(|(path, _)| is_content(path)).map(describe).collect()
}

fn walk(path: &Path, held: &Value, desired: &Value, live: &Value, found: &mut Vec<(Path, Change)>) {
    let Some(held) = held.as_object().filter(|_| !live.is_null()) else { return };
    let is_container = path.0.is_empty() || CONTAINERS.contains(&path.last_field());
    if held.is_empty() {
        if !(is_container && live.is_object()) {
            compare(path, desired, live, found);
        }
        return;
    }
    // A new container or probe is one addition, with the defaults that it was given.
    let is_item = matches!(path.0.last(), Some(Step::Item(_)));
    let is_struct = live.as_object().is_some_and(|fields| !fields.values().all(Value::is_string));
    if desired.is_null() && held.contains_key(".") && (is_item || (is_struct && !is_container)) {
        return found.push((path.clone(), Change::Added));
    }
    for (step, inner) in held.iter().filter_map(|(key, inner)| Some((Step::parse(key)?, inner))) {
        let (desired, live) = (step.of(desired), step.of(live));
        walk(&path.join(step), inner, desired, live, found);
    }
}

/// Looks into a value that is written as a whole.
fn compare(path: &Path, desired: &Value, live: &Value, found: &mut Vec<(Path, Change)>) {
    let steps: Vec<_> = match (desired, live) {
        _ if desired == live || (is_blank(desired) && is_blank(live)) => return,
        (Value::Null, _) => return found.push((path.clone(), Change::Added)),
        (_, Value::Null) => return found.push((path.clone(), Change::Removed)),
        (Value::Object(ours), Value::Object(theirs)) => {
            BTreeSet::from_iter(ours.keys().chain(theirs.keys())).into_iter().cloned().map(Step::Field).collect()
        }
        (Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() && ours[0].is_object() => {
            match item_steps(ours) {
                Some(steps) if item_steps(theirs).as_ref() == Some(&steps) => steps,
                _ => (0..ours.len()).map(Step::Index).collect(),
            }
        }
        _ => return found.push((path.clone(), Change::Changed)),
    };
    for step in steps {
        let (desired, live) = (step.of(desired), step.of(live));
        compare(&path.join(step), desired, live, found);
    }
}

fn find_missing(path: &Path, desired: &Value, live: &Value, missing: &mut Vec<Path>) {
    let steps = match desired {
        _ if desired == live || is_blank(desired) => return,
        Value::Object(fields) if live.is_object() || CONTAINERS.contains(&path.last_field()) => {
            fields.keys().cloned().map(Step::Field).collect()
        }
        _ if live.is_null() => return missing.push(path.clone()),
        Value::Array(items) => item_steps(items).unwrap_or_default(),
        _ => return,
    };
    for step in steps {
        let (desired, live) = (step.of(desired), step.of(live));
        find_missing(&path.join(step), desired, live, missing);
    }
}

/// `None` if no field tells the items apart.
fn item_steps(items: &[Value]) -> Option<Vec<Step>> {
    let is_key = |key: &&str| {
        let values = items.iter().filter_map(|item| item.get(key)).map(Value::to_string);
        BTreeSet::from_iter(values).len() == items.len()
    };
    let key = ITEM_KEYS.into_iter().find(is_key)?;
    Some(items.iter().map(|item| Step::Item(json!({key: item[key]}))).collect())
}

/// The server may leave these out. `false` and `0` are no such values where a field is optional.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(Value::is_null),
        _ => false,
    }
}

/// Whether a template's author decides this field.
fn is_content(path: &Path) -> bool {
    let last = path.last_field();
    match (path.field(0), path.field(1)) {
        ("status" | "apiVersion" | "kind" | "stringData", _) | ("spec", "ephemeralContainers") => false,
        _ if NOTES.contains(&last) => false,
        ("metadata", "labels") => !BOOKKEEPING_LABELS.contains(&last),
        ("metadata", "annotations") => !BOOKKEEPING_ANNOTATIONS.contains(&last),
        (first, _) => first != "metadata",
    }
}

/// Whether a set of fields has this place, something in it, or a value of which it is a part.
fn holds(fields: &Value, steps: &[Step]) -> bool {
    let (Some(held), Some((step, rest))) = (fields.as_object(), steps.split_first()) else { return fields.is_object() };
    let mut inner = held.iter().filter(|(key, _)| step.is(key)).map(|(_, inner)| inner);
    let is_container = matches!(step, Step::Field(name) if CONTAINERS.contains(&name.as_str()));
    inner.any(|inner| (!is_container && inner.as_object().is_some_and(Map::is_empty)) || holds(inner, rest))
}

/// Gives `desired` what `live` has at `path`, so that applying it leaves that place alone.
pub fn keep(desired: &mut Value, live: &Value, path: &Path) {
    let Some((last, parents)) = path.0.split_last() else { return };
    let parent = parents.iter().try_fold(desired, |value, step| match step {
        Step::Field(name) => value.get_mut(name),
        item => item.position(value).and_then(|position| value.get_mut(position)),
    });
    let Some(parent) = parent else { return };
    let (position, theirs) = (last.position(parent), path.of(live).clone());
    match (last, parent, position) {
        (Step::Field(name), Value::Object(fields), _) if theirs.is_null() => drop(fields.remove(name)),
        (Step::Field(name), Value::Object(fields), _) => drop(fields.insert(name.clone(), theirs)),
        (_, Value::Array(items), Some(position)) if theirs.is_null() => drop(items.remove(position)),
        (_, Value::Array(items), Some(position)) => items[position] = theirs,
        _ => {}
    }
}

/// Whether it is an addition that a person has made, in which no controller has a part, and on which no data hangs.
/// A key of a Secret may be the only copy of its value, and a version of a CRD may be the one that objects are stored in.
pub fn is_removable(difference: &Difference, live: &Value) -> bool {
    let (object, path) = (ObjectRef::of(live), &difference.path);
    let is_data = removal::holds_data(live)
        || ((object.is("", "Secret") || object.is_crd()) && path.field(0) != "metadata")
        || path.fields().any(|field| STORAGE.contains(&field));
    let managers = managers(live);
    let is_held_by = |role| managers.iter().any(|it| it.role == role && holds(it.fields, &path.0));
    let is_a_persons = is_held_by(Role::Person) && !is_held_by(Role::Controller) && !is_held_by(Role::Other);
    difference.change == Change::Added && is_a_persons && !is_data
}

/// `live`'s `managedFields`, with the fields at these paths held by the hub alone, whose next apply then removes them.
pub fn hand_over(live: &Value, paths: &[&Path]) -> Value {
    let mut entries = live["metadata"]["managedFields"].as_array().cloned().unwrap_or_default();
    let is_ours = |entry: &Value| entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply";
    let ours = entries.iter().position(is_ours).unwrap_or_else(|| {
        let (version, kind) = (&live["apiVersion"], "FieldsV1");
        entries
            .push(json!({"manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": version, "fieldsType": kind}));
        entries.len() - 1
    });
    let mut taken = entries[ours]["fieldsV1"].take();
    for manager in managers(live).iter().filter(|it| it.role == Role::Person) {
        for path in paths {
            transfer(&mut entries[manager.position]["fieldsV1"], &mut taken, &path.0);
        }
    }
    entries[ours]["fieldsV1"] = if taken.is_null() { json!({}) } else { taken };
    entries.into()
}

fn transfer(from: &mut Value, to: &mut Value, steps: &[Step]) {
    let (Some(held), Some((step, rest))) = (from.as_object_mut(), steps.split_first()) else { return };
    if !holds(&Value::Object(held.clone()), steps) {
        return;
    }
    held.retain(|key, inner| {
        if !step.is(key) {
            return true;
        }
        // An apply overwrites a value that is written as a whole, whoever holds it.
        if !rest.is_empty() && inner.as_object().is_none_or(Map::is_empty) {
            return true;
        }
        if rest.is_empty() {
            to[key] = inner.take();
            return false;
        }
        transfer(inner, &mut to[key], rest);
        if to[key].is_null() {
            to.as_object_mut().map(|fields| fields.remove(key));
        }
        inner.as_object().is_some_and(|left| left.keys().any(|key| key != "."))
    });
    if to.as_object().is_some_and(Map::is_empty) {
        *to = Value::Null;
    }
}
