//! Makes an object that someone else wrote ours, as if we had applied it.
//!
//! Server-side apply removes a field only when no other manager holds it. Without this step, whatever the object's
//! first author set would outlive its removal from the template. A copy that Karmada wrote goes through it just before
//! its first change, so that a takeover itself writes nothing to the members.

use navarch_api::drift::is_karmadas;
use navarch_api::keys::annotation;
use navarch_runtime::{Cache, Error, FIELD_MANAGER, Key, Patch};
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use crate::Member;
use crate::objects::Observed;

/// The member's own controllers keep what they set, such as a claim's volume or a pod's node.
pub const MEMBER_MANAGERS: [&str; 3] = ["kube-controller-manager", "kube-scheduler", "kubelet"];

/// Whose fields become ours.
#[derive(Clone, Copy, PartialEq)]
pub enum Taking {
    All,
    /// Karmada writes objects whole, so it answers for all that was there at its last write, whoever set it first.
    /// What others have added since stays theirs.
    Karmadas,
}

pub fn is_members(entry: &Value) -> bool {
    !entry["subresource"].is_null() || MEMBER_MANAGERS.iter().any(|name| entry["manager"] == *name)
}

impl Member {
    /// Moves to our field manager the fields that `desired` is about to replace.
    pub(crate) async fn adopt(
        &self,
        cache: &Cache<Observed>,
        key: &Key,
        desired: &Value,
        taking: Taking,
    ) -> Result<(), Error> {
        let path = cache.resource().path(key);
        let mut live: Value = self.client.read(&path).await?;
        if live["metadata"]["managedFields"].is_null() {
            // The server starts to track an object at its first apply, and credits all that was there to a stand-in.
            let metadata = json!({"name": key.name, "uid": desired["metadata"]["uid"]});
            let empty = json!({"apiVersion": desired["apiVersion"], "kind": desired["kind"], "metadata": metadata});
            self.count_write("adopt");
            live = self.client.patch(&path, Patch::Apply, &empty).await?;
        }
        let metadata = json!({
            "managedFields": transferred(&live, desired, taking),
            "uid": desired["metadata"]["uid"],
            "resourceVersion": live["metadata"]["resourceVersion"],
        });
        self.count_write("adopt");
        self.client.patch::<IgnoredAny>(&path, Patch::Merge, &json!({"metadata": metadata})).await.map(drop)
    }
}

/// `live`'s managers, with all of its content ours. Of its metadata, only the labels and annotations move that
/// `desired` sets or that an earlier hub set.
fn transferred(live: &Value, desired: &Value, taking: Taking) -> Vec<Value> {
    let entries = || live["metadata"]["managedFields"].as_array().into_iter().flatten();
    // These times are all in UTC and to the second, so they sort as text.
    let last_whole = entries().filter(|entry| is_karmadas(entry)).filter_map(|entry| entry["time"].as_str()).max();
    let (mut ours, mut managers) = (Map::new(), Vec::new());
    for mut entry in entries().cloned() {
        let (is_ours, is_spent) = (entry["manager"] == FIELD_MANAGER, is_karmadas(&entry));
        let is_later = taking == Taking::Karmadas && !is_ours && entry["time"].as_str() > last_whole;
        // Whoever reports the object's status is its controller, whatever the member's distribution calls it.
        let reports = |other: &Value| other["manager"] == entry["manager"] && other["subresource"] == "status";
        let stays = is_members(&entry) || is_later || (!is_ours && !is_spent && entries().any(reports));
        let Some(Value::Object(fields)) = entry.get_mut("fieldsV1").filter(|_| !stays) else {
            managers.push(entry);
            continue;
        };
        merge(&mut ours, if is_ours { std::mem::take(fields) } else { take_content(fields, live, desired) });
        if !fields.is_empty() && !is_spent {
            managers.push(entry);
        }
    }
    managers.push(json!({
        "manager": FIELD_MANAGER,
        "operation": "Apply",
        "apiVersion": desired["apiVersion"],
        "fieldsType": "FieldsV1",
        "fieldsV1": ours,
    }));
    managers
}

fn take_content(fields: &mut Map<String, Value>, live: &Value, desired: &Value) -> Map<String, Value> {
    // No manifest has an aggregated role's rules, so an apply would empty them until the member filled them in again.
    let is_aggregated = desired["kind"] == "ClusterRole" && !desired["aggregationRule"].is_null();
    let stays = |field: &str| field == "f:metadata" || field == "f:status" || is_aggregated && field == "f:rules";
    let (kept, mut taken): (Map<_, _>, Map<_, _>) =
        std::mem::take(fields).into_iter().partition(|(field, _)| stays(field.as_str()));
    *fields = kept;
    for (part, list) in [("labels", annotation::MANAGED_LABELS), ("annotations", annotation::MANAGED_ANNOTATIONS)] {
        let field = format!("f:{part}");
        let held = fields.get_mut("f:metadata").and_then(|metadata| metadata.get_mut(&field));
        let Some(Value::Object(held)) = held else { continue };
        let earlier = live["metadata"]["annotations"][list].as_str().unwrap_or_default().split(',');
        let wanted = desired["metadata"][part].as_object().into_iter().flat_map(Map::keys).map(String::as_str);
        let moved: Map<_, _> = earlier.chain(wanted).filter_map(|key| held.remove_entry(&format!("f:{key}"))).collect();
        if !moved.is_empty() {
            merge(&mut taken, Map::from_iter([("f:metadata".to_owned(), json!({field: moved}))]));
        }
    }
    taken
}

pub fn merge(into: &mut Map<String, Value>, from: Map<String, Value>) {
    for (key, value) in from {
        match (into.get_mut(&key), value) {
            (Some(Value::Object(into)), Value::Object(from)) => merge(into, from),
            (_, value) => drop(into.insert(key, value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use navarch_api::keys::label;

    use super::*;

    #[test]
    fn content_moves_while_foreign_metadata_and_controllers_fields_stay() {
        let labels = json!({"f:app": {}, "f:team": {}, "f:old": {}});
        let live = json!({"metadata": {"annotations": {annotation::MANAGED_LABELS: "old"}, "managedFields": [
            {"manager": "kubectl", "fieldsV1": {"f:metadata": {"f:labels": labels}, "f:spec": {"f:a": {}}}},
            {"manager": "helm", "fieldsV1": {"f:spec": {"f:b": {}}}},
            {"manager": "hpa", "subresource": "scale", "fieldsV1": {"f:spec": {"f:replicas": {}}}},
            {"manager": "kube-controller-manager", "fieldsV1": {"f:spec": {"f:volumeName": {}}}},
        ]}});
        let desired = json!({"apiVersion": "v1", "metadata": {"labels": {"app": "web"}}});

        let managers = transferred(&live, &desired, Taking::All);

        let fields: Map<_, _> =
            managers.iter().map(|it| (it["manager"].as_str().unwrap().to_owned(), it["fieldsV1"].clone())).collect();
        let expected = json!({
            "kubectl": {"f:metadata": {"f:labels": {"f:team": {}}}},
            "hpa": {"f:spec": {"f:replicas": {}}},
            "kube-controller-manager": {"f:spec": {"f:volumeName": {}}},
            "navarch": {"f:metadata": {"f:labels": {"f:app": {}, "f:old": {}}}, "f:spec": {"f:a": {}, "f:b": {}}},
        });
        assert_eq!(Value::Object(fields), expected);
    }

    #[test]
    fn the_rules_of_an_aggregated_role_are_not_taken() {
        let fields = json!({"f:aggregationRule": {}, "f:rules": {}});
        let entry = json!({"manager": "karmada-controller-manager", "operation": "Update", "fieldsV1": fields});
        let live = json!({"metadata": {"managedFields": [entry]}});
        let taken = |desired: Value| transferred(&live, &desired, Taking::Karmadas)[0]["fieldsV1"].clone();

        assert_eq!(taken(json!({"kind": "ClusterRole", "aggregationRule": {}})), json!({"f:aggregationRule": {}}));
        assert_eq!(taken(json!({"kind": "ClusterRole"})), fields);
    }

    #[test]
    fn karmada_leaves_no_entry_and_what_was_added_after_it_stays() {
        let entry = |manager: &str, time: &str, fields: Value| json!({"manager": manager, "operation": "Update", "time": time, "fieldsV1": fields});
        let id = json!({"f:labels": {".": {}, format!("f:{}", label::WORK_ID): {}}});
        let live = json!({"metadata": {"annotations": {annotation::MANAGED_LABELS: label::WORK_ID}, "managedFields": [
            entry("helm", "2025-01-01T00:00:00Z", json!({"f:spec": {"f:a": {}}})),
            entry("renamed", "2025-02-01T00:00:00Z", json!({"f:metadata": id, "f:spec": {"f:b": {}}})),
            entry("operator", "2025-03-01T00:00:00Z", json!({"f:spec": {"f:c": {}}})),
        ]}});

        let managers = transferred(&live, &json!({"apiVersion": "v1"}), Taking::Karmadas);

        let held = |entry: &Value| json!([entry["manager"], entry["fieldsV1"]["f:spec"]]);
        let expected = json!([["operator", {"f:c": {}}], ["navarch", {"f:a": {}, "f:b": {}}]]);
        assert_eq!(managers.iter().map(held).collect::<Value>(), expected);
    }
}
