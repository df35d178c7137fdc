//! The values of a template that its author did not write, and that a member would refuse, or has its own of.
//!
//! They stay in the template, so that an override can replace them, and leave a manifest only if none has.

use serde_json::{Value, json};

use crate::json::{group_kind, remove, text};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// A member chooses it only for a new object, so a copy that lost it would have none.
const CHOSEN_ONCE: &str = "/spec/ingressClassName";
const DAEMON_SET_GENERATION: &str = "/metadata/annotations/deprecated.daemonset.template.generation";

/// Each value with the JSON pointer to it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HubValues(Box<[(String, Value)]>);

impl HubValues {
    /// `template` still has its `managedFields`. Without them, as in a file, all of it is its author's.
    pub fn of(template: &Value) -> Self {
        let managers = template["metadata"]["managedFields"].as_array().map_or(&[][..], Vec::as_slice);
        let (chosen, defaults): (&[&str], Vec<(String, Value)>) = match group_kind(template) {
            _ if managers.is_empty() => return Self::default(),
            ("", "Service") => (&["ipFamilies", "ipFamilyPolicy"], vec![]),
            ("", "Pod") => (&["priority", "priorityClassName", "preemptionPolicy", "overhead", "tolerations"], vec![]),
            ("", "PersistentVolumeClaim") => (&["storageClassName"], vec![]),
            ("networking.k8s.io", "Ingress") => (&["ingressClassName"], vec![]),
            // A queue in the member suspends and resumes it.
            ("batch", "Job" | "CronJob") => (&[], vec![("/spec/suspend".into(), json!(false))]),
            // Its operator in the member fills in the conversion webhook.
            ("apiextensions.k8s.io", "CustomResourceDefinition") => {
                (&[], vec![("/spec/conversion".into(), json!({"strategy": "None"}))])
            }
            ("admissionregistration.k8s.io", _) => (&[], empty_selectors(template)),
            ("apps", "DaemonSet") => {
                let counter = template.pointer(DAEMON_SET_GENERATION).cloned();
                return Self(counter.map(|counter| (DAEMON_SET_GENERATION.to_owned(), counter)).into_iter().collect());
            }
            _ => return Self::default(),
        };
        // Admission and allocation come after a write's fields are recorded, so no manager has what they chose.
        let is_unowned =
            |field: &&&str| managers.iter().all(|it| it["fieldsV1"]["f:spec"][format!("f:{field}")].is_null());
        let chosen =
            chosen.iter().filter(is_unowned).map(|field| (format!("/spec/{field}"), template["spec"][field].clone()));
        let defaults = defaults
            .into_iter()
            .filter(|(path, default)| template.pointer(path) == Some(default) && !is_written(template, managers, path));
        Self(chosen.filter(|(_, value)| !value.is_null()).chain(defaults).collect())
    }

    /// Takes them out of a manifest whose overrides are applied. `last` is the one that the cluster has.
    pub fn withhold(&self, manifest: &mut Value, last: impl Fn() -> Option<Value>) {
        for (path, value) in &self.0 {
            if path != CHOSEN_ONCE || last().is_none_or(|last| last.pointer(path) != Some(value)) {
                remove_if_unchanged(manifest, path, value);
            }
        }
        remove_unfit(manifest);
    }

    /// What `stored` would be without them. `None` if it has none.
    pub fn without(&self, stored: &Value) -> Option<Value> {
        let mut without = (!self.0.is_empty()).then(|| stored.clone())?;
        self.withhold(&mut without, || Some(stored.clone()));
        (without != *stored).then_some(without)
    }
}

/// Some members' own admission keeps webhooks away from their system namespaces through these.
fn empty_selectors(configuration: &Value) -> Vec<(String, Value)> {
    let count = configuration["webhooks"].as_array().map_or(0, Vec::len);
    let both = |at| ["namespaceSelector", "objectSelector"].map(|field| (format!("/webhooks/{at}/{field}"), json!({})));
    (0..count).flat_map(both).collect()
}

/// The hub records a default as its writer's own, except under server-side apply. So only that and `kubectl apply` can tell.
fn is_written(template: &Value, managers: &[Value], path: &str) -> bool {
    let applied = serde_json::from_str::<Value>(text(&template["metadata"]["annotations"][LAST_APPLIED]));
    let owned = path.replace('/', "/f:");
    applied.is_ok_and(|applied| applied.pointer(path).is_some())
        || managers.iter().any(|it| it["operation"] == "Apply" && it["fieldsV1"].pointer(&owned).is_some())
}

fn remove_if_unchanged(manifest: &mut Value, path: &str, value: &Value) {
    if manifest.pointer(path) == Some(value)
        && let Some((parent, field)) = path.rsplit_once('/')
        && let Some(Value::Object(parent)) = manifest.pointer_mut(parent)
    {
        parent.remove(field);
    }
}

/// An override that chooses another type leaves behind the defaults of the template's, which the member would refuse.
fn remove_unfit(manifest: &mut Value) {
    let spec = &manifest["spec"];
    match group_kind(manifest) {
        ("apps", "Deployment") if spec["strategy"]["type"] == "Recreate" => {
            remove(manifest, &["spec", "strategy"], &["rollingUpdate"]);
        }
        ("apps", "StatefulSet") if spec["updateStrategy"]["type"] == "OnDelete" => {
            remove(manifest, &["spec", "updateStrategy"], &["rollingUpdate"]);
        }
        ("", "Service") if spec["type"].as_str().is_some_and(|type_| type_ != "LoadBalancer") => {
            let is_internal = spec["type"] != "NodePort" && spec["externalIPs"].is_null();
            remove(manifest, &["spec"], &["allocateLoadBalancerNodePorts"]);
            if is_internal {
                remove(manifest, &["spec"], &["externalTrafficPolicy"]);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `overridden` is merged into the manifest, whose spec must then be `expected`.
    #[track_caller]
    fn check(kind: &str, manager: Value, spec: Value, overridden: Value, expected: Value) {
        let (api_version, kind) = kind.rsplit_once('/').unwrap();
        let mut object =
            json!({"apiVersion": api_version, "kind": kind, "metadata": {"managedFields": [manager]}, "spec": spec});
        let values = HubValues::of(&object);
        json_patch::merge(&mut object["spec"], &overridden);
        values.withhold(&mut object, || None);
        assert_eq!(object["spec"], expected);
    }

    fn owning(operation: &str, field: &str) -> Value {
        json!({"operation": operation, "fieldsV1": {"f:spec": {format!("f:{field}"): {}}}})
    }

    #[test]
    fn what_the_hub_chose_goes_unless_its_author_or_an_override_did() {
        let (spec, none) = (json!({"ipFamilies": ["IPv4"], "ipFamilyPolicy": "SingleStack"}), json!({}));
        check("v1/Service", owning("Update", "ports"), spec.clone(), none.clone(), none.clone());
        check("v1/Service", owning("Update", "ipFamilies"), spec.clone(), none, json!({"ipFamilies": ["IPv4"]}));
        let six = json!({"ipFamilies": ["IPv6"]});
        check("v1/Service", owning("Update", "ports"), spec, six.clone(), six);
    }

    #[test]
    fn a_default_goes_unless_it_is_known_to_be_written() {
        let (resumed, none) = (json!({"suspend": false}), json!({}));
        check("batch/v1/Job", owning("Update", "suspend"), resumed.clone(), none.clone(), none.clone());
        check("batch/v1/Job", owning("Apply", "suspend"), resumed.clone(), none.clone(), resumed);
        check("batch/v1/Job", owning("Update", "suspend"), json!({"suspend": true}), none, json!({"suspend": true}));
    }

    #[test]
    fn the_defaults_of_a_type_go_with_it() {
        let (rolling, recreate) =
            (json!({"strategy": {"rollingUpdate": {}}}), json!({"strategy": {"type": "Recreate"}}));
        check("apps/v1/Deployment", json!({}), rolling, recreate.clone(), recreate);
        let balanced =
            json!({"type": "LoadBalancer", "externalTrafficPolicy": "Cluster", "allocateLoadBalancerNodePorts": true});
        check("v1/Service", json!({}), balanced, json!({"type": "ClusterIP"}), json!({"type": "ClusterIP"}));
    }
}
