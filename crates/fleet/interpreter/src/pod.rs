//! What a pod needs: room on a node, and other objects. Both functions take a pod's `spec`.

use navarch_api::binding::{NodeClaim, ReplicaRequirements};
use navarch_api::config::DependentObjectReference as Dependency;
use navarch_api::pod_requests::PodSpec;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Cause, json};

/// Where a name can stand, and the kind that it names.
type Places = &'static [(&'static str, &'static str)];

const IN_ENV: Places = &[("/valueFrom/configMapKeyRef/name", "ConfigMap"), ("/valueFrom/secretKeyRef/name", "Secret")];
const IN_ENV_FROM: Places = &[("/configMapRef/name", "ConfigMap"), ("/secretRef/name", "Secret")];
const IN_PROJECTION: Places = &[("/configMap/name", "ConfigMap"), ("/secret/name", "Secret")];
const IN_VOLUME: Places = &[
    ("/configMap/name", "ConfigMap"),
    ("/persistentVolumeClaim/claimName", "PersistentVolumeClaim"),
    ("/secret/secretName", "Secret"),
    ("/azureFile/secretName", "Secret"),
    ("/cephfs/secretRef/name", "Secret"),
    ("/cinder/secretRef/name", "Secret"),
    ("/csi/nodePublishSecretRef/name", "Secret"),
    ("/flexVolume/secretRef/name", "Secret"),
    ("/iscsi/secretRef/name", "Secret"),
    ("/rbd/secretRef/name", "Secret"),
    ("/scaleIO/secretRef/name", "Secret"),
    ("/storageos/secretRef/name", "Secret"),
];

/// `None` if the pod asks for nothing.
pub(crate) fn requirements(spec: &Value) -> Result<Option<ReplicaRequirements>, Cause> {
    let claim = NodeClaim {
        hard_node_affinity: read(spec, "/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution")?,
        node_selector: read(spec, "/nodeSelector")?,
        tolerations: read(spec, "/tolerations")?,
    };
    let resource_request = read::<PodSpec>(spec, "")?.requests();
    let node_claim = (claim != NodeClaim::default()).then_some(claim);
    let requirements = ReplicaRequirements { node_claim, resource_request, ..Default::default() };
    Ok((requirements != ReplicaRequirements::default()).then_some(requirements))
}

/// In any order, with repeats.
pub(crate) fn dependencies(spec: &Value, namespace: &str) -> Vec<Dependency> {
    let mut found = Vec::new();
    let mut search = |entries: &[Value], places: Places| {
        for entry in entries {
            found.extend(places.iter().filter_map(|(path, kind)| named(kind, namespace, json::text(entry, path))));
        }
    };
    for list in ["/initContainers", "/containers", "/ephemeralContainers"] {
        for container in json::list(spec, list) {
            search(json::list(container, "/env"), IN_ENV);
            search(json::list(container, "/envFrom"), IN_ENV_FROM);
        }
    }
    search(json::list(spec, "/imagePullSecrets"), &[("/name", "Secret")]);
    search(json::list(spec, "/volumes"), IN_VOLUME);
    for volume in json::list(spec, "/volumes") {
        search(json::list(volume, "/projected/sources"), IN_PROJECTION);
    }
    // Every namespace has its own default account.
    found.extend(
        named("ServiceAccount", namespace, json::text(spec, "/serviceAccountName")).filter(|it| it.name != "default"),
    );
    found
}

/// A dependency on one object of the core group, or none if `name` is empty.
pub(crate) fn named(kind: &str, namespace: &str, name: &str) -> Option<Dependency> {
    (!name.is_empty()).then(|| Dependency {
        api_version: "v1".to_owned(),
        kind: kind.to_owned(),
        namespace: namespace.to_owned(),
        name: name.to_owned(),
        label_selector: None,
    })
}

fn read<T: DeserializeOwned + Default>(value: &Value, path: &str) -> Result<T, Cause> {
    let malformed = |error| {
        Cause::Malformed(match path {
            "" => format!("resources in the pod template: {error}"),
            path => format!("{} in the pod template: {error}", json::dotted(path)),
        })
    };
    json::get(value, path).map_or_else(|| Ok(T::default()), |found| T::deserialize(found).map_err(malformed))
}
