//! OverridePolicy and ClusterOverridePolicy: how an object differs from one member to the next.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::object;
use crate::policy::{ClusterAffinity, ResourceSelector};
use crate::{Labels, is_default, keys, kinds};

object! {
    /// Changes objects on their way to some member clusters.
    pub struct Override {
        /// What to change, and for which clusters.
        pub spec: OverrideSpec,
    }
    kind = |namespaced| if namespaced { &kinds::OVERRIDE_POLICY } else { &kinds::CLUSTER_OVERRIDE_POLICY };
}

impl Override {
    /// Whether the policy has asked for `${cluster...}` in its values to be filled in.
    pub fn expands_variables(&self) -> bool {
        self.annotation(keys::annotation::CLUSTER_VARIABLES) == Some("true")
    }
}

/// What to change, and for which clusters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OverrideSpec {
    /// The objects to change: those that match any entry, or all if there is none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resource_selectors: Vec<ResourceSelector>,
    /// The changes, applied in order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub override_rules: Vec<RuleWithCluster>,
    /// The clusters of an older, single-rule form. Use overrideRules.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target_cluster: Option<ClusterAffinity>,
    /// The changes of an older, single-rule form. Use overrideRules.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overriders: Overriders,
}

/// Changes for some clusters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RuleWithCluster {
    /// The clusters that get these changes. Absent means all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target_cluster: Option<ClusterAffinity>,
    /// The changes.
    #[serde(default)]
    #[schemars(!default)]
    pub overriders: Overriders,
}

/// Changes, applied in this order: image, command, args, labels, annotations, field, plaintext.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Overriders {
    /// Changes at any path, as in a JSON patch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub plaintext: Vec<PlaintextOverrider>,
    /// Changes to parts of container images.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image_overrider: Vec<ImageOverrider>,
    /// Changes to containers' commands.
    #[serde(default, skip_serializing_if = "is_default")]
    pub command_overrider: Vec<CommandArgsOverrider>,
    /// Changes to containers' arguments.
    #[serde(default, skip_serializing_if = "is_default")]
    pub args_overrider: Vec<CommandArgsOverrider>,
    /// Changes to the object's own labels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels_overrider: Vec<LabelAnnotationOverrider>,
    /// Changes to the object's own annotations.
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotations_overrider: Vec<LabelAnnotationOverrider>,
    /// Changes inside JSON or YAML that the object holds as a string.
    #[serde(default, skip_serializing_if = "is_default")]
    pub field_overrider: Vec<FieldOverrider>,
}

/// What a change does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OverriderOperator {
    #[default]
    Add,
    Remove,
    Replace,
}

/// One operation of a JSON patch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlaintextOverrider {
    /// A JSON pointer, such as /spec/replicas.
    #[serde(default)]
    #[schemars(!default)]
    pub path: String,
    /// Whether to add, remove or replace what is at the path.
    pub operator: OverriderOperator,
    /// The value to add or replace with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: Option<Value>,
}

/// Changes one part of image references.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImageOverrider {
    /// Where the image is. Absent means every container of the usual workload kinds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub predicate: Option<ImagePredicate>,
    /// The part of `registry/repository:tag` to change. Tag also covers a digest.
    pub component: ImageComponent,
    /// add appends to the part, replace sets it, and remove clears it.
    pub operator: OverriderOperator,
    /// The text to append or set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: String,
}

/// Locates an image reference.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImagePredicate {
    /// A JSON pointer, such as /spec/template/spec/containers/0/image.
    #[serde(default)]
    #[schemars(!default)]
    pub path: String,
}

/// A part of an image reference.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ImageComponent {
    #[default]
    Registry,
    Repository,
    Tag,
}

/// Changes one container's command or arguments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CommandArgsOverrider {
    /// The container to change.
    #[serde(default)]
    #[schemars(!default)]
    pub container_name: String,
    /// add appends the values, and remove drops every element equal to one of them.
    #[schemars(extend("enum" = ["add", "remove"]))]
    pub operator: OverriderOperator,
    /// The elements to append or drop.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: Vec<String>,
}

/// Changes labels or annotations.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LabelAnnotationOverrider {
    /// add sets each key, replace sets only keys that exist, and remove deletes each key.
    pub operator: OverriderOperator,
    /// The keys and their values.
    pub value: Labels,
}

/// Changes a JSON or YAML document that is held as a string, as in a ConfigMap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FieldOverrider {
    /// A JSON pointer to the string, such as /data/config.yaml.
    #[serde(default)]
    #[schemars(!default)]
    pub field_path: String,
    /// The changes, if the string is JSON.
    #[serde(default, skip_serializing_if = "is_default")]
    pub json: Vec<PatchOperation>,
    /// The changes, if the string is YAML. Its comments and key order are lost.
    #[serde(default, skip_serializing_if = "is_default")]
    pub yaml: Vec<PatchOperation>,
}

/// One change inside an embedded document.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PatchOperation {
    /// A JSON pointer within the document.
    #[serde(default)]
    #[schemars(!default)]
    pub sub_path: String,
    /// Whether to add, remove or replace what is at the path.
    pub operator: OverriderOperator,
    /// The value to add or replace with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: Option<Value>,
}
