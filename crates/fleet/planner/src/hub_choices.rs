//! Values that the hub's control plane chose for a template, and that mean nothing in a member.

use serde_json::{Value, json};

use crate::json::{descend, remove, text};

/// Removes what the hub allocated rather than the user: a Service's node ports that no field manager owns, and the
/// rules of an aggregated ClusterRole. Each member then chooses its own. Also undoes what keeps the template from acting
/// on the hub.
///
/// Call it while the template still has its `managedFields`. Without them, every port counts as the user's.
pub fn forget_hub_choices(template: &mut Value) {
    navarch_api::members_only::restore(template);
    match (text(&template["apiVersion"]), text(&template["kind"])) {
        ("v1", "Service") => forget_node_ports(template),
        ("rbac.authorization.k8s.io/v1", "ClusterRole") if !template["aggregationRule"].is_null() => {
            remove(template, &[], &["rules"]);
        }
        _ => {}
    }
}

fn forget_node_ports(service: &mut Value) {
    let managers = service["metadata"]["managedFields"].as_array().into_iter().flatten();
    let owned: Vec<Value> = managers.map(|manager| manager["fieldsV1"]["f:spec"].clone()).collect();
    if owned.is_empty() {
        return;
    }
    if let Some(Value::Array(ports)) = descend(service, &["spec", "ports"]) {
        for port in ports {
            if !owned.iter().any(|spec| owns_node_port(spec, port)) {
                remove(port, &[], &["nodePort"]);
            }
        }
    }
    if owned.iter().all(|spec| spec["f:healthCheckNodePort"].is_null()) {
        remove(service, &["spec"], &["healthCheckNodePort"]);
    }
}

fn owns_node_port(owned: &Value, port: &Value) -> bool {
    let identity = |port: &Value| json!([port["port"], port["protocol"].as_str().unwrap_or("TCP")]);
    owned["f:ports"].as_object().into_iter().flatten().any(|(key, fields)| {
        let key = key.strip_prefix("k:").and_then(|key| serde_json::from_str::<Value>(key).ok());
        key.is_some_and(|key| identity(&key) == identity(port)) && !fields["f:nodePort"].is_null()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(mut template: Value, path: &str, expected: Value) {
        forget_hub_choices(&mut template);
        assert_eq!(template.pointer(path).unwrap_or(&Value::Null), &expected);
    }

    fn service(managed: Value) -> Value {
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"managedFields": managed}, "spec": {
            "healthCheckNodePort": 30003,
            "ports": [{"port": 53, "protocol": "TCP", "nodePort": 30001}, {"port": 53, "protocol": "UDP", "nodePort": 30002}],
        }})
    }

    #[test]
    fn only_the_port_that_the_user_chose_stays() {
        let managed = json!([{"fieldsV1": {"f:spec": {"f:ports": {
            r#"k:{"port":53,"protocol":"TCP"}"#: {"f:port": {}},
            r#"k:{"port":53,"protocol":"UDP"}"#: {"f:nodePort": {}},
        }}}}]);
        let ports = json!([{"port": 53, "protocol": "TCP"}, {"port": 53, "protocol": "UDP", "nodePort": 30002}]);
        check(service(managed), "/spec", json!({"ports": ports}));
    }

    #[test]
    fn a_chosen_health_check_port_stays() {
        let managed = json!([{"fieldsV1": {}}, {"fieldsV1": {"f:spec": {"f:healthCheckNodePort": {}}}}]);
        check(service(managed), "/spec/healthCheckNodePort", json!(30003));
    }

    #[test]
    fn a_service_from_a_file_keeps_every_port() {
        check(service(Value::Null), "/spec", service(Value::Null)["spec"].clone());
    }

    #[test]
    fn only_an_aggregated_role_loses_its_rules() {
        let role = |rule| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "aggregationRule": rule, "rules": [{}]});
        check(role(json!({})), "/rules", Value::Null);
        check(role(Value::Null), "/rules", json!([{}]));
    }
}
