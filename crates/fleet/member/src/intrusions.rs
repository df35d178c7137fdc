//! Repairs the drift that an apply cannot undo.
//!
//! An apply leaves what others have set. If they changed a list item's key, or chose the other side of an either-or, the
//! two versions together are invalid. Their fields at the place that the refusal names then become ours, so that the next
//! apply removes them.

use navarch_runtime::{Error, FIELD_MANAGER, Key, Patch, Resource};
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use crate::adopt::{is_members, merge};
use crate::{Member, immutable};

impl Member {
    /// Returns whether anyone else had a field there.
    pub(crate) async fn take_intrusions(&self, resource: &Resource, key: &Key, refusal: &Error) -> Result<bool, Error> {
        if refusal.code() != Some(422) || immutable::is_refusal(refusal) {
            return Ok(false);
        }
        let Some(mut live) = self.client.get::<Value>(resource, key).await? else { return Ok(false) };
        let Some(managers) = without_intrusions(live["metadata"]["managedFields"].take(), &refusal.to_string()) else {
            return Ok(false);
        };
        let metadata = json!({"managedFields": managers, "resourceVersion": live["metadata"]["resourceVersion"]});
        self.count_write("adopt");
        self.client.patch::<IgnoredAny>(&resource.path(key), Patch::Merge, &json!({"metadata": metadata})).await?;
        Ok(true)
    }
}

fn without_intrusions(mut managers: Value, refusal: &str) -> Option<Value> {
    let is_ours = |entry: &Value| entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply";
    let (entries, mut taken) = (managers.as_array_mut()?, Map::new());
    for entry in entries.iter_mut().filter(|entry| !is_ours(entry) && !is_members(entry)) {
        for place in places(refusal) {
            merge(&mut taken, entry["fieldsV1"].as_object_mut().map(|fields| take(fields, &place)).unwrap_or_default());
        }
    }
    let ours = entries.iter_mut().find(|entry| is_ours(entry)).filter(|_| !taken.is_empty())?;
    merge(ours["fieldsV1"].as_object_mut()?, taken);
    Some(managers)
}

/// For `spec.ports[1].name: Duplicate value`, that is `spec`, `ports`: the list or struct with the field that is at fault.
fn places(refusal: &str) -> impl Iterator<Item = Vec<&str>> {
    let causes = refusal.split_once(" is invalid: ").map_or("", |(_, causes)| causes.trim_start_matches('['));
    let paths = causes.split(", ").filter_map(|cause| Some(cause.split_once(": ")?.0)).filter(|it| !it.contains(' '));
    let place = |path| {
        let parent = str::rsplit_once(path, '.').filter(|(parent, _)| !path.ends_with(']') && parent.contains('.'));
        parent.map_or(path, |(parent, _)| parent).split('.').filter_map(|field| field.split('[').next()).collect()
    };
    paths.filter(|path| !path.starts_with("metadata")).map(place)
}

/// Removes from a set of fields those at `place`, in any item of the lists on the way, and returns them.
fn take(fields: &mut Map<String, Value>, place: &[&str]) -> Map<String, Value> {
    let Some((first, rest)) = place.split_first() else { return std::mem::take(fields) };
    let mut taken = Map::new();
    fields.retain(|key, inner| {
        let onward =
            if key.starts_with("k:") { Some(place) } else { (key.strip_prefix("f:") == Some(first)).then_some(rest) };
        let Some((onward, inner)) = onward.zip(inner.as_object_mut()) else { return true };
        let part = take(inner, onward);
        let is_taken = onward.is_empty() || !part.is_empty();
        taken.extend(is_taken.then(|| (key.clone(), part.into())));
        !is_taken || !inner.is_empty()
    });
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_fields_at_the_place_of_the_fault_change_hands() {
        let containers = |fields: Value| json!({"f:spec": {"f:containers": {r#"k:{"name":"app"}"#: fields}}});
        let env = |field: &str| json!({r#"k:{"name":"A"}"#: {field: {}}});
        let managers = |ours: Value, theirs: Value| {
            let ours = json!({"manager": FIELD_MANAGER, "operation": "Apply", "fieldsV1": containers(ours)});
            json!([ours, {"manager": "kubectl", "operation": "Update", "fieldsV1": containers(theirs)}])
        };
        let before = managers(json!({"f:image": {}}), json!({"f:env": env("f:value"), "f:args": {}}));
        let refusal =
            r#"Pod "a" is invalid: spec.containers[0].env[0].valueFrom: Invalid value: "": may not be, if so"#;
        let after = managers(json!({"f:image": {}, "f:env": env("f:value")}), json!({"f:args": {}}));
        assert_eq!(without_intrusions(before, refusal), Some(after.clone()));
        assert_eq!(without_intrusions(after, refusal), None);
    }
}
