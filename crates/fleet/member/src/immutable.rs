//! The parts of a copy that cannot change once it exists.
//!
//! A member's admission may have completed or rewritten them. So while the manifest says of them what it first did, the
//! copy keeps what it has.

use navarch_api::keys::annotation::IMMUTABLE_DIGEST;
use navarch_api::{Digest, Gvk};
use navarch_runtime::{Comparison, Error};
use serde_json::Value;

const CONTAINERS: [&str; 2] = ["containers", "initContainers"];
const REFUSALS: [&str; 5] = [
    "is immutable",
    "may not change fields other than",
    "updates to statefulset spec for fields other than",
    "cannot change roleRef",
    "may not change once set",
];
/// For a copy without a digest, whose lists may have gained items.
const GROWN: Comparison =
    Comparison::APPLY.merging_lists(&["containers", "initContainers", "env", "tolerations", "volumeMounts", "volumes"]);

/// Where the part is, and its fields that can change all the same.
fn place(manifest: &Value) -> Option<(&'static str, &'static [&'static str])> {
    let Gvk { group, kind, .. } = Gvk::of(manifest);
    Some(match (group.as_str(), kind.as_str()) {
        ("", "Pod") => ("/spec", &["activeDeadlineSeconds"]),
        ("", "PersistentVolumeClaim") => ("/spec", &["resources", "volumeAttributesClassName"]),
        ("apps", "StatefulSet") => ("/spec/volumeClaimTemplates", &[]),
        ("batch", "Job") => ("/spec/template", &[]),
        _ => return None,
    })
}

/// A Pod's images can change too, and it can gain tolerations.
fn fixed_part(manifest: &Value) -> Option<Value> {
    let (path, mutable) = place(manifest)?;
    let mut part = manifest.pointer(path)?.clone();
    if let Value::Object(fields) = &mut part {
        fields.retain(|field, _| !mutable.contains(&field.as_str()) && field != "tolerations");
        for containers in fields.iter_mut().filter(|(field, _)| CONTAINERS.contains(&field.as_str())) {
            containers
                .1
                .as_array_mut()
                .into_iter()
                .flatten()
                .filter_map(Value::as_object_mut)
                .for_each(|it| drop(it.remove("image")));
        }
    }
    Some(part)
}

/// The value of the copy's annotation, for a kind that has such a part.
pub fn digest(manifest: &Value) -> Option<String> {
    Some(format!("v1:{}", Digest::of(&fixed_part(manifest)?)))
}

/// `desired` with that part as `live` has it. `None` if `manifest` changes it, which is for the member to refuse.
pub fn retained(manifest: &Value, desired: &Value, live: &Value) -> Option<Value> {
    let ((path, mutable), ours) = (place(manifest)?, desired.pointer(place(manifest)?.0)?);
    let is_as_before = match live["metadata"]["annotations"][IMMUTABLE_DIGEST].as_str() {
        Some(first) => digest(manifest)? == first,
        None => GROWN.matches(live.pointer(path)?, &fixed_part(manifest)?),
    };
    let mut theirs = live.pointer(path).filter(|_| is_as_before)?.clone();
    if let Value::Object(fields) = &mut theirs {
        fields.extend(mutable.iter().filter_map(|field| Some(((*field).to_owned(), ours.get(field)?.clone()))));
        fields.remove("ephemeralContainers");
    }
    if manifest["kind"] == "Pod" {
        edit_pod(&mut theirs, ours);
    }
    let mut desired = desired.clone();
    *desired.pointer_mut(path)? = theirs;
    Some(desired)
}

fn edit_pod(theirs: &mut Value, ours: &Value) {
    let items = |list: &str| ours[list].as_array().into_iter().flatten();
    for list in CONTAINERS {
        for container in theirs.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(own) = items(list).find(|own| own["name"] == container["name"]) {
                container["image"] = own["image"].clone();
            }
        }
    }
    let mut tolerations = theirs["tolerations"].as_array().cloned().unwrap_or_default();
    for own in items("tolerations") {
        match tolerations
            .iter_mut()
            .find(|it| ["key", "operator", "value", "effect"].iter().all(|at| it[at] == own[at]))
        {
            Some(same) => same.clone_from(own),
            None => tolerations.push(own.clone()),
        }
    }
    if !tolerations.is_empty() {
        theirs["tolerations"] = tolerations.into();
    }
}

pub fn is_refusal(error: &Error) -> bool {
    error.code() == Some(422) && REFUSALS.iter().any(|words| error.to_string().contains(words))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(image: &str, command: &str) -> Value {
        let container = json!({"name": "app", "image": image, "command": [command], "imagePullPolicy": "IfNotPresent"});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": {"containers": [container]}})
    }

    #[test]
    fn what_admission_changed_stays_until_the_manifest_itself_changes_it() {
        let mut live = pod("app:1", "a");
        live["spec"]["tolerations"] = json!([{"key": "boxed"}]);
        let keeps = |manifest: Value, live: &Value| retained(&manifest, &manifest, live).map(|it| it["spec"].clone());
        assert_eq!(keeps(pod("app:1", "a"), &live).unwrap(), live["spec"]);

        live["metadata"]["annotations"] = json!({IMMUTABLE_DIGEST: digest(&pod("app:1", "a"))});
        live["spec"]["containers"][0]["imagePullPolicy"] = "Always".into();
        let edited = keeps(pod("app:2", "a"), &live).unwrap();
        live["spec"]["containers"][0]["image"] = "app:2".into();
        assert_eq!(edited, live["spec"]);
        assert_eq!(keeps(pod("app:2", "b"), &live), None);
    }
}
