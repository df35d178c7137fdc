//! The labels and annotations that tie a member's object to its Work, binding and template.
//!
//! They are exactly Karmada's, so taking over its objects changes none of them. Whatever a template's author put
//! under these keys is overwritten or removed.

use navarch_api::keys::{annotation, label};
use navarch_api::policy::ConflictResolution;
use serde_json::Value;

use crate::annotation::AWAITING_CHANGE;
use crate::json::{map_at, text};

/// Where a manifest comes from.
#[derive(Clone, Copy, Debug)]
pub struct Stamp<'a> {
    pub work_namespace: &'a str,
    pub work_name: &'a str,
    pub work_id: &'a str,
    /// `None` for a synced Namespace.
    pub binding: Option<BindingStamp<'a>>,
    /// The binding's field, which the manifest's own annotation overrules. `None` adds no annotation.
    pub conflict_resolution: Option<ConflictResolution>,
    pub template_uid: &'a str,
    pub template_generation: i64,
}

/// The binding that a manifest is delivered for.
#[derive(Clone, Copy, Debug)]
pub struct BindingStamp<'a> {
    /// `None` for a ClusterResourceBinding.
    pub namespace: Option<&'a str>,
    pub name: &'a str,
    pub id: &'a str,
}

/// Marks a rendered manifest. Stamping it again changes nothing.
pub fn stamp(manifest: &mut Value, stamp: &Stamp) {
    let namespaced = stamp.binding.filter(|binding| binding.namespace.is_some());
    let cluster_wide = stamp.binding.filter(|binding| binding.namespace.is_none());
    let generation = (stamp.template_generation > 0).then(|| stamp.template_generation.to_string());
    let labels = [
        (label::MANAGED, Some("true")),
        (label::WORK_ID, Some(stamp.work_id)),
        (label::BINDING_ID, namespaced.map(|binding| binding.id)),
        (label::CLUSTER_BINDING_ID, cluster_wide.map(|binding| binding.id)),
    ];
    let annotations = [
        (annotation::WORK_NAMESPACE, Some(stamp.work_namespace)),
        (annotation::WORK_NAME, Some(stamp.work_name)),
        (annotation::BINDING_NAMESPACE, namespaced.and_then(|binding| binding.namespace)),
        (annotation::BINDING_NAME, namespaced.map(|binding| binding.name)),
        (annotation::CLUSTER_BINDING_NAME, cluster_wide.map(|binding| binding.name)),
        (annotation::TEMPLATE_UID, Some(stamp.template_uid)),
        (annotation::TEMPLATE_GENERATION, generation.as_deref()),
        (AWAITING_CHANGE, None),
    ];
    set(manifest, "labels", &labels);
    set(manifest, "annotations", &annotations);
    if let Some(fallback) = stamp.conflict_resolution {
        let resolution = conflict_resolution(manifest, fallback).as_annotation();
        set(manifest, "annotations", &[(annotation::CONFLICT_RESOLUTION, Some(resolution))]);
    }
    record_managed_keys(manifest);
}

/// The generation of the template that a stamped manifest was made from.
pub fn template_generation(manifest: &Value) -> Option<i64> {
    text(&manifest["metadata"]["annotations"][annotation::TEMPLATE_GENERATION]).parse().ok()
}

/// What the manifest's own annotation asks for, if that is valid, or else `fallback`.
fn conflict_resolution(manifest: &Value, fallback: ConflictResolution) -> ConflictResolution {
    let asked = text(&manifest["metadata"]["annotations"][annotation::CONFLICT_RESOLUTION]);
    ConflictResolution::from_annotation(asked).unwrap_or(fallback)
}

/// Lists the manifest's label and annotation keys in its two `managed-*` annotations.
pub fn record_managed_keys(manifest: &mut Value) {
    let keys = |manifest: &Value, field: &str| {
        let map = manifest["metadata"][field].as_object();
        map.into_iter().flatten().map(|(key, _)| key.as_str()).collect::<Vec<_>>().join(",")
    };
    let labels = keys(manifest, "labels");
    // The second list names both of these.
    let lists = [(annotation::MANAGED_LABELS, Some(labels.as_str())), (annotation::MANAGED_ANNOTATIONS, Some(""))];
    set(manifest, "annotations", &lists);
    let annotations = keys(manifest, "annotations");
    set(manifest, "annotations", &[(annotation::MANAGED_ANNOTATIONS, Some(&annotations))]);
}

fn set(manifest: &mut Value, field: &str, entries: &[(&str, Option<&str>)]) {
    let map = map_at(manifest, &["metadata", field]);
    for &(key, value) in entries {
        match value {
            Some(value) => map.insert(key.into(), value.into()),
            None => map.remove(key),
        };
    }
}
