//! Bindings at `v1alpha1`, and conversion to and from the stored version.
//!
//! What the old version cannot express travels in an annotation, so a client that reads, edits and writes back an old
//! binding loses nothing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::condition::Condition;
use crate::{ResourceList, is_default, kinds};

pub const VERSION: &str = "v1alpha1";
const NEWER_FIELDS: &str = "navarch.io/v1alpha2-fields";

type Object = Map<String, Value>;

#[derive(Debug, thiserror::Error)]
pub enum ConversionError {
    #[error("cannot convert a binding from {from:?} to {to:?}")]
    UnknownVersion { from: String, to: String },
    #[error("annotation {NEWER_FIELDS} is damaged; read the binding again and leave that annotation as it is")]
    Damaged,
}

/// Converts a binding of either kind to `api_version`.
pub fn convert(binding: &mut Object, api_version: &str) -> Result<(), ConversionError> {
    let from = binding.insert("apiVersion".into(), api_version.into()).unwrap_or_default();
    let from = from.as_str().unwrap_or_default();
    let (old, new) = (format!("{}/{VERSION}", kinds::WORK_GROUP), kinds::RESOURCE_BINDING.api_version());
    if from == new && api_version == old {
        downgrade(binding);
    } else if from == old && api_version == new {
        upgrade(binding)?;
    } else if from != api_version {
        return Err(ConversionError::UnknownVersion { from: from.into(), to: api_version.into() });
    }
    Ok(())
}

/// The content of [`NEWER_FIELDS`].
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct NewerFields {
    version: u32,
    #[serde(skip_serializing_if = "is_default")]
    spec: Object,
    #[serde(skip_serializing_if = "is_default")]
    resource: Object,
    #[serde(skip_serializing_if = "is_default")]
    status: Object,
    /// By cluster.
    #[serde(skip_serializing_if = "is_default")]
    health: Object,
    /// By cluster.
    #[serde(skip_serializing_if = "is_default")]
    components: Object,
}

fn downgrade(binding: &mut Object) {
    let mut newer = NewerFields::default();
    if let Some(Value::Object(spec)) = binding.get_mut("spec") {
        newer.spec = keep_only(spec, &["resource", "clusters"]);
        newer.components =
            targets(spec).filter_map(|(cluster, it)| Some((cluster, it.remove("components")?))).collect();
        let resource = child(spec, "resource");
        newer.resource = keep_only(resource, &["apiVersion", "kind", "namespace", "name", "resourceVersion"]);
        resource.extend(newer.spec.remove_entry("replicas"));
        let requirements = newer.spec.get_mut("replicaRequirements").and_then(Value::as_object_mut);
        resource.extend(
            requirements.and_then(|it| it.remove("resourceRequest")).map(|it| ("resourcePerReplicas".into(), it)),
        );
    }
    if let Some(Value::Object(status)) = binding.get_mut("status") {
        newer.status = keep_only(status, &["conditions", "aggregatedStatus"]);
        newer.health = reports(status).filter_map(|(cluster, item)| Some((cluster, item.remove("health")?))).collect();
    }
    if !is_default(&newer) {
        let text = serde_json::json!(NewerFields { version: 1, ..newer }).to_string();
        child(child(binding, "metadata"), "annotations").insert(NEWER_FIELDS.into(), text.into());
    }
}

fn upgrade(binding: &mut Object) -> Result<(), ConversionError> {
    let mut newer = take_newer_fields(child(binding, "metadata"))?;
    if let Some(Value::Object(spec)) = binding.get_mut("spec") {
        for (cluster, target) in targets(spec) {
            target.extend(newer.components.remove(&cluster).map(|components| ("components".into(), components)));
        }
        let resource = child(spec, "resource");
        resource.append(&mut newer.resource);
        newer.spec.extend(resource.remove_entry("replicas"));
        if let Some(request) = resource.remove("resourcePerReplicas") {
            child(&mut newer.spec, "replicaRequirements").insert("resourceRequest".into(), request);
        }
        newer.spec.append(spec);
        *spec = newer.spec;
    }
    if let Some(Value::Object(status)) = binding.get_mut("status") {
        for (cluster, item) in reports(status) {
            item.extend(newer.health.remove(&cluster).map(|health| ("health".into(), health)));
        }
        status.append(&mut newer.status);
    }
    Ok(())
}

fn take_newer_fields(metadata: &mut Object) -> Result<NewerFields, ConversionError> {
    let Some(Value::Object(annotations)) = metadata.get_mut("annotations") else { return Ok(NewerFields::default()) };
    let Some(text) = annotations.remove(NEWER_FIELDS) else { return Ok(NewerFields::default()) };
    if annotations.is_empty() {
        metadata.remove("annotations");
    }
    let newer = text.as_str().and_then(|text| serde_json::from_str::<NewerFields>(text).ok());
    newer.filter(|newer| newer.version == 1).ok_or(ConversionError::Damaged)
}

/// Removes and returns all other fields.
fn keep_only(object: &mut Object, fields: &[&str]) -> Object {
    let kept = fields.iter().filter_map(|field| object.remove_entry(*field)).collect();
    std::mem::replace(object, kept)
}

fn child<'a>(parent: &'a mut Object, key: &str) -> &'a mut Object {
    let child = parent.entry(key).or_insert(Value::Null);
    if !child.is_object() {
        *child = Object::new().into();
    }
    child.as_object_mut().expect("it was just made an object")
}

fn reports(status: &mut Object) -> impl Iterator<Item = (String, &mut Object)> {
    by_cluster(status.get_mut("aggregatedStatus"), "clusterName")
}

fn targets(spec: &mut Object) -> impl Iterator<Item = (String, &mut Object)> {
    by_cluster(spec.get_mut("clusters"), "name")
}

/// The items of a list, each with the cluster that its field `key` names.
fn by_cluster<'a>(list: Option<&'a mut Value>, key: &'static str) -> impl Iterator<Item = (String, &'a mut Object)> {
    let items = list.and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut);
    items.filter_map(move |item| Some((item.get(key)?.as_str()?.to_owned(), item)))
}

/// Records which member clusters get one object of the hub. Version v1alpha2 says more.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Binding {
    /// The object, and the clusters chosen.
    pub spec: BindingSpec,
    /// What the members report.
    #[serde(default, skip_serializing_if = "is_default")]
    pub status: BindingStatus,
}

/// An object, and the clusters chosen for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BindingSpec {
    /// The object on the hub.
    pub resource: ObjectReference,
    /// The clusters chosen, each with its share of the replicas.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clusters: Vec<TargetCluster>,
}

/// A cluster, and its share of a workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TargetCluster {
    /// The cluster's name.
    pub name: String,
    /// How many replicas it runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replicas: i32,
}

/// Identifies an object on the hub, and says how large it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectReference {
    /// The object's apiVersion.
    pub api_version: String,
    /// The object's kind.
    pub kind: String,
    /// The object's namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The version of the object that this binding describes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resource_version: String,
    /// The resources that one replica requests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resource_per_replicas: ResourceList,
    /// How many replicas the object asks for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replicas: i32,
}

/// What the members report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BindingStatus {
    /// Scheduled says whether clusters were found, and FullyApplied whether all have the object.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// The state of the copy in each cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub aggregated_status: Vec<AggregatedStatusItem>,
}

/// The state of the copy in one cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AggregatedStatusItem {
    /// The cluster's name.
    pub cluster_name: String,
    /// The part of the copy's status that is reported to the hub.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("type" = "object"))]
    pub status: Option<Value>,
    /// Whether the cluster accepted the object.
    #[serde(default, skip_serializing_if = "is_default")]
    pub applied: bool,
    /// Why it did not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub applied_message: String,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const OLD: &str = "work.karmada.io/v1alpha1";
    const NEW: &str = "work.karmada.io/v1alpha2";

    fn converted(binding: &Value, api_version: &str) -> Value {
        let mut binding = binding.as_object().unwrap().clone();
        convert(&mut binding, api_version).unwrap();
        binding.into()
    }

    fn stored() -> Value {
        json!({
            "apiVersion": NEW,
            "metadata": {"name": "web-deployment"},
            "spec": {
                "resource": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "u"},
                "replicas": 3,
                "replicaRequirements": {"resourceRequest": {"cpu": "1"}, "nodeClaim": {"nodeSelector": {"a": "b"}}},
                "clusters": [{"name": "eu", "replicas": 3, "components": [{"name": "worker", "replicas": 2}]}],
                "placement": {"clusterAffinity": {"clusterNames": ["eu"]}},
            },
            "status": {"schedulerObservedGeneration": 2, "aggregatedStatus": [{"clusterName": "eu", "health": "Healthy"}]},
        })
    }

    #[test]
    fn the_old_version_shows_only_its_own_fields() {
        let old = converted(&stored(), OLD);
        let resource = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "replicas": 3, "resourcePerReplicas": {"cpu": "1"}});
        assert_eq!(old["spec"], json!({"resource": resource, "clusters": [{"name": "eu", "replicas": 3}]}));
        assert_eq!(old["status"], json!({"aggregatedStatus": [{"clusterName": "eu"}]}));
    }

    #[test]
    fn a_round_trip_keeps_everything_and_takes_edits() {
        let mut old = converted(&stored(), OLD);
        assert_eq!(converted(&old, NEW), stored());
        assert_eq!(converted(&converted(&old, NEW), OLD), old);

        let mut edited = stored();
        (old["spec"]["resource"]["replicas"], edited["spec"]["replicas"]) = (5.into(), 5.into());
        assert_eq!(converted(&old, NEW), edited);
    }

    #[test]
    fn a_damaged_annotation_or_unknown_version_is_an_error() {
        let mut old = json!({"apiVersion": OLD, "metadata": {"annotations": {NEWER_FIELDS: "{"}}});
        assert!(matches!(convert(old.as_object_mut().unwrap(), NEW), Err(ConversionError::Damaged)));
        assert!(convert(stored().as_object_mut().unwrap(), "work.karmada.io/v9").is_err());
    }
}
