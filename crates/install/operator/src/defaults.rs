//! The defaults that are written back into an object.
//!
//! They pin the versions of etcd and Kubernetes, so that a newer operator upgrades neither. navarch's image and the
//! repositories are left out, so that they go on following the operator and `privateRegistry`.

use navarch_hub::pods::{Hub, Storage};
use serde_json::{Map, Value, json};

use crate::karmada::Karmada;

/// A merge patch for the spec, or `None` if it lacks nothing.
pub fn missing(karmada: &Karmada) -> Option<Value> {
    without(defaults(karmada), &json!(karmada.spec))
}

fn defaults(karmada: &Karmada) -> Value {
    let usual = Hub::new(karmada.names(), "");
    let mut components = json!({
        "karmadaAPIServer": {
            "serviceSubnet": usual.service_subnet,
            "serviceType": if karmada.is_remote() { "NodePort" } else { "ClusterIP" },
        },
    });
    let given = &karmada.spec.components;
    let workload = |defaults: &mut Value, repository: &str, tag: Option<&str>| {
        defaults["replicas"] = json!(1);
        defaults["imagePullPolicy"] = json!("IfNotPresent");
        if let Some(tag) = tag.filter(|_| crate::describe::version_of(repository).is_none()) {
            defaults["imageTag"] = json!(tag);
        }
    };
    for (name, component, tag) in [
        ("karmadaAPIServer", &given.karmada_api_server.component, Some(&*usual.images.kube_tag)),
        // A controller manager may not be newer than its API server.
        ("kubeControllerManager", &given.kube_controller_manager.component, None),
        ("karmadaControllerManager", &given.karmada_controller_manager.component, None),
    ] {
        workload(&mut components[name], &component.workload.image_repository, tag);
    }
    if given.etcd.external.is_none() {
        let (local, defaults) = (given.etcd.local.clone().unwrap_or_default(), &mut components["etcd"]["local"]);
        workload(defaults, &local.workload.image_repository, Some(&usual.images.etcd_tag));
        if let (true, Storage::Claim(claim)) = (local.volume_data.is_empty(), usual.storage) {
            defaults["volumeData"] = json!({"volumeClaim": {"spec": claim}});
        }
    }
    json!({"hostCluster": {"networking": {"dnsDomain": usual.dns_domain}}, "components": components})
}

/// The parts of `defaults` where `given` has nothing.
fn without(defaults: Value, given: &Value) -> Option<Value> {
    match (defaults, given) {
        (defaults, Value::Null) => Some(defaults),
        (Value::Object(defaults), given) => {
            let lacking = |(name, default): (String, Value)| without(default, &given[&name]).map(|it| (name, it));
            let rest: Map<_, _> = defaults.into_iter().filter_map(lacking).collect();
            (!rest.is_empty()).then_some(rest.into())
        }
        _ => None,
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// The object `shop/demo` with this spec, as the operator leaves it.
    pub fn defaulted(spec: &str) -> Karmada {
        let spec: Value = serde_saphyr::from_str(spec).unwrap();
        let mut object = json!({"metadata": {"namespace": "shop", "name": "demo"}, "spec": spec});
        let patch = missing(&serde_json::from_value(object.clone()).unwrap());
        json_patch::merge(&mut object["spec"], &patch.unwrap());
        let karmada = serde_json::from_value(object).unwrap();
        assert_eq!(missing(&karmada), None, "a second pass adds nothing");
        karmada
    }

    #[track_caller]
    fn check(spec: &str, pointer: &str, expected: Value) {
        assert_eq!(json!(defaulted(spec).spec).pointer(pointer).unwrap_or(&Value::Null), &expected);
    }

    #[test]
    fn etcd_is_durable_unless_the_object_chooses() {
        let data = "/components/etcd/local/volumeData";
        check("{}", &format!("{data}/volumeClaim/spec/resources/requests/storage"), json!("5Gi"));
        check("components: {etcd: {local: {volumeData: {emptyDir: {}}}}}", data, json!({"emptyDir": {}}));
        check("components: {etcd: {external: {endpoints: [a]}}}", "/components/etcd/local", Value::Null);
    }

    #[test]
    fn what_is_given_stays_and_what_is_blank_is_filled() {
        let server = "components: {karmadaAPIServer: {replicas: 0, serviceType: ''}}";
        check(server, "/components/karmadaAPIServer/replicas", json!(0));
        check(server, "/components/karmadaAPIServer/serviceType", json!("ClusterIP"));
        check("hostCluster: {secretRef: {name: far}}", "/components/karmadaAPIServer/serviceType", json!("NodePort"));
    }

    #[test]
    fn no_priority_class_is_chosen_and_a_stored_one_stays() {
        let class = "/components/karmadaAPIServer/priorityClassName";
        check("{}", class, Value::Null);
        let stored = "components: {karmadaAPIServer: {priorityClassName: system-node-critical}}";
        check(stored, class, json!("system-node-critical"));
    }

    #[test]
    fn navarchs_image_is_not_pinned() {
        check("{}", "/components/karmadaControllerManager/imageTag", Value::Null);
    }
}
