//! Completes an object that is being written: defaults, permanent ids, finalizers, and who has asked for a hold or of a rollout.
//!
//! Only what a default changes is touched. An object that cannot be read is left for the schema to refuse.

use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::hold::Holds;
use navarch_api::keys::{annotation, label};
use navarch_api::overrides::Override;
use navarch_api::policy::Policy;
use navarch_api::rollout::StagedRollout;
use navarch_api::service::MultiClusterService;
use navarch_api::work::Work;
use navarch_api::{ObjectMeta, Time, defaults};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::admission::Request;

pub(super) fn complete(request: &Request, now: Time) -> Value {
    let (mut object, old) = (request.object.clone(), &request.old_object);
    match request.kind.kind.as_str() {
        "PropagationPolicy" | "ClusterPropagationPolicy" => {
            edit(&mut object, |it| policy(it, old));
            round_trip::<Policy>(&mut object);
        }
        // Karmada completes only the namespaced kind.
        "OverridePolicy" => {
            edit::<Override>(&mut object, defaults::overrides);
            round_trip::<Override>(&mut object);
        }
        "ResourceBinding" | "ClusterResourceBinding" => edit(&mut object, |binding: &mut Binding| {
            let key = binding.id_label();
            identify(&mut binding.metadata, key, old);
            keep_usage(&mut binding.metadata, old);
            if let Some(mut holds) = binding.annotation(annotation::HOLDS).and_then(Holds::decode) {
                let before = old["metadata"]["annotations"][annotation::HOLDS].as_str().and_then(Holds::decode);
                holds.sign(&before.unwrap_or_default(), &request.user_info.username, now);
                holds.store(&mut binding.metadata);
            }
        }),
        "FederatedHPA" => {
            object.get_mut("spec").into_iter().for_each(quote_fractions);
            edit(&mut object, navarch_api::autoscaling::default);
        }
        "MultiClusterService" => edit(&mut object, |it: &mut MultiClusterService| {
            identify(&mut it.metadata, label::SERVICE_ID, old);
        }),
        "Work" => edit(&mut object, |it| work(it, old)),
        "StagedRollout" => {
            let before = StagedRollout::deserialize(old).unwrap_or_default();
            let user = &request.user_info.username;
            edit(&mut object, |it: &mut StagedRollout| it.spec.sign(&before.spec, &before.status, user, Some(now)));
        }
        "Cluster" if old.is_null() => edit::<Cluster>(&mut object, |it| defaults::new_cluster(it, now)),
        "Cluster" => edit::<Cluster>(&mut object, |it| defaults::cluster(it, now)),
        _ => {}
    }
    object
}

fn policy(policy: &mut Policy, old: &Value) {
    defaults::policy(policy);
    let (key, finalizer) = (policy.id_label(), policy.finalizer());
    // A policy that is created from an export of another must not inherit that one's claims.
    if old.is_null() {
        policy.metadata.labels.get_or_insert_default().remove(key);
    }
    // Without an id the object comes straight from a file, as with `kubectl replace`, and lacks the finalizer too.
    if policy.permanent_id().is_none() && old["metadata"]["deletionTimestamp"].is_null() {
        let finalizers = policy.metadata.finalizers.get_or_insert_default();
        if !finalizers.iter().any(|it| it == finalizer) {
            finalizers.push(finalizer.into());
        }
    }
    identify(&mut policy.metadata, key, old);
}

/// Makes the manifests of a hand-written Work look like those that the controllers write.
fn work(work: &mut Work, old: &Value) {
    let id = identify(&mut work.metadata, label::WORK_ID, old);
    for manifest in &mut work.spec.workload.manifests {
        navarch_planner::prune(manifest);
        json_patch::merge(manifest, &json!({"metadata": {"labels": {label::WORK_ID: id}}}));
        navarch_planner::record_managed_keys(manifest);
    }
}

/// A quantity such as `0.05` is a number in YAML, and the schema takes only whole numbers or text.
fn quote_fractions(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => *value = number.to_string().into(),
        Value::Array(items) => items.iter_mut().for_each(quote_fractions),
        Value::Object(fields) => fields.values_mut().for_each(quote_fractions),
        _ => {}
    }
}

/// Whoever could lower it would make room in the namespace's quotas.
fn keep_usage(metadata: &mut ObjectMeta, old: &Value) {
    if let Some(usage) = old["metadata"]["annotations"][annotation::QUOTA_USAGE].as_str() {
        metadata.annotations.get_or_insert_default().insert(annotation::QUOTA_USAGE.into(), usage.into());
    } else if let Some(annotations) = &mut metadata.annotations {
        annotations.remove(annotation::QUOTA_USAGE);
    }
}

/// Gives an object without a permanent id the one that it had before, or else a new one.
fn identify(metadata: &mut ObjectMeta, key: &str, old: &Value) -> String {
    let id = metadata.labels.get_or_insert_default().entry(key.into()).or_default();
    if id.is_empty() {
        *id = old["metadata"]["labels"][key].as_str().map_or_else(|| Uuid::new_v4().to_string(), str::to_owned);
    }
    id.clone()
}

fn edit<T: Serialize + DeserializeOwned>(object: &mut Value, change: impl FnOnce(&mut T)) {
    let Ok(mut typed) = T::deserialize(&*object) else { return };
    let before = json!(typed);
    change(&mut typed);
    replay_changes(&before, &json!(typed), object);
}

/// Makes in `target` the changes that turn `before` into `after`.
fn replay_changes(before: &Value, after: &Value, target: &mut Value) {
    match (before, after, target) {
        _ if before == after => {}
        (Value::Object(old), Value::Object(new), Value::Object(target)) => {
            target.retain(|key, _| new.contains_key(key) || !old.contains_key(key));
            for (key, value) in new.iter().filter(|(key, value)| before[*key] != **value) {
                replay_changes(&before[key], value, target.entry(key).or_insert(Value::Null));
            }
        }
        (_, _, target) => *target = after.clone(),
    }
}

/// Karmada's webhook writes a spec back from its Go type before the schema judges it. So its users' YAML may leave out
/// fields that the schema requires, and leave choices blank.
fn round_trip<T: Serialize + DeserializeOwned>(object: &mut Value) {
    if let (Ok(typed), Some(spec)) = (T::deserialize(&*object), object.get_mut("spec")) {
        fill_blanks(&json!(typed)["spec"], spec);
    }
}

fn fill_blanks(full: &Value, target: &mut Value) {
    match (full, target) {
        (Value::Object(full), Value::Object(target)) => {
            target.retain(|_, value| value != "");
            for (key, value) in full {
                fill_blanks(value, target.entry(key).or_insert_with(|| value.clone()));
            }
        }
        (Value::Array(full), Value::Array(target)) => full.iter().zip(target).for_each(|(a, b)| fill_blanks(a, b)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use navarch_api::keys::finalizer;
    use navarch_runtime::admission::Kind;

    use super::*;

    fn completed(kind: &str, object: Value, old_object: Value) -> Value {
        complete(
            &Request { kind: Kind { kind: kind.into(), ..Kind::default() }, object, old_object, ..Request::default() },
            Time::default(),
        )
    }

    fn policy(labels: Value) -> Value {
        let spec = json!({"resourceSelectors": [{"apiVersion": "v1", "kind": "Pod"}], "propagateDeps": false});
        json!({"metadata": {"namespace": "shop", "labels": labels}, "spec": spec})
    }

    #[test]
    fn a_new_policy_gets_its_own_id_and_keeps_what_no_default_changes() {
        let created = completed("PropagationPolicy", policy(json!({label::POLICY_ID: "copied"})), Value::Null);
        assert!(Uuid::parse_str(created["metadata"]["labels"][label::POLICY_ID].as_str().unwrap()).is_ok());
        assert_eq!(created["metadata"]["finalizers"], json!([finalizer::POLICY]));
        let selectors = json!([{"apiVersion": "v1", "kind": "Pod", "namespace": "shop"}]);
        assert_eq!(
            (&created["spec"]["resourceSelectors"], &created["spec"]["propagateDeps"]),
            (&selectors, &json!(false))
        );
    }

    #[test]
    fn blank_text_in_an_override_is_kept_where_it_means_something() {
        let rule = json!({"overriders": {
            "plaintext": [{"path": "/a", "operator": "add", "value": ""}, {"path": "/b", "operator": "add", "value": {"c": ""}}],
            "labelsOverrider": [{"operator": "add", "value": {"a": ""}}],
        }});
        let object = json!({"metadata": {"namespace": "shop"}, "spec": {"overrideRules": [rule, {}]}});
        let rules = &completed("OverridePolicy", object, Value::Null)["spec"]["overrideRules"];
        assert_eq!(rules, &json!([rule, {"overriders": {}}]));
    }

    #[test]
    fn a_replaced_policy_gets_its_id_and_finalizer_back_but_a_finalizer_alone_can_be_removed() {
        let created = completed("PropagationPolicy", policy(json!({})), Value::Null);
        assert_eq!(completed("PropagationPolicy", policy(json!({})), created.clone()), created);
        let released = completed("PropagationPolicy", policy(created["metadata"]["labels"].clone()), created);
        assert_eq!(released["metadata"]["finalizers"], Value::Null);
    }

    #[test]
    fn a_hand_written_work_is_pruned_and_marked() {
        let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "uid": "u"}});
        let work =
            json!({"metadata": {"labels": {label::WORK_ID: "1"}}, "spec": {"workload": {"manifests": [manifest]}}});
        let created = completed("Work", work, Value::Null);
        let metadata = &created["spec"]["workload"]["manifests"][0]["metadata"];
        assert_eq!((&metadata["uid"], &metadata["labels"]), (&Value::Null, &json!({label::WORK_ID: "1"})));
        assert_eq!(completed("Work", created.clone(), created.clone()), created);
    }

    #[test]
    fn a_clusters_zone_moves_and_a_missing_mode_stays_missing() {
        let cluster = json!({"metadata": {}, "spec": {"zone": "a"}});
        assert_eq!(completed("Cluster", cluster.clone(), cluster)["spec"], json!({"zones": ["a"]}));
    }

    #[test]
    fn an_unreadable_object_is_left_alone() {
        let broken = json!({"spec": {"priority": "high"}});
        assert_eq!(completed("PropagationPolicy", broken.clone(), Value::Null), broken);
    }
}
