//! ResourceInterpreterCustomization and ResourceInterpreterWebhookConfiguration: what a kind means.

mod webhook;

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::webhook::*;
use crate::object;
use crate::selector::LabelSelector;
use crate::{Gvk, is_default, kinds};

object! {
    /// Teaches the hub the structure of one kind, in Lua.
    pub struct ResourceInterpreterCustomization {
        /// The kind and its scripts.
        pub spec: ResourceInterpreterCustomizationSpec,
    }
    kind = |_| &kinds::INTERPRETER_CUSTOMIZATION;
}

/// A kind and its scripts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceInterpreterCustomizationSpec {
    /// The kind that the scripts describe.
    pub target: CustomizationTarget,
    /// A script for each operation to define.
    pub customizations: CustomizationRules,
}

/// One kind at one version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CustomizationTarget {
    /// Its apiVersion.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
}

impl CustomizationTarget {
    pub fn gvk(&self) -> Gvk {
        Gvk::new(&self.api_version, &self.kind)
    }
}

/// A script for each operation to define.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CustomizationRules {
    /// Defines `Retain(desired, observed)`, which keeps the fields that a member owns.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retention: Option<Script>,
    /// Defines `GetReplicas(object)`, which returns the replica count and what one replica needs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replica_resource: Option<Script>,
    /// Defines `GetComponents(object)`, which lists the parts of a workload with several pod templates.
    #[serde(default, skip_serializing_if = "is_default")]
    pub component_resource: Option<Script>,
    /// Defines `ReviseReplica(object, replicas)`, which writes one cluster's share into the object.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replica_revision: Option<Script>,
    /// Defines `ReflectStatus(observed)`, which picks the status to report to the hub.
    #[serde(default, skip_serializing_if = "is_default")]
    pub status_reflection: Option<Script>,
    /// Defines `AggregateStatus(template, items)`, which merges the clusters' reports.
    #[serde(default, skip_serializing_if = "is_default")]
    pub status_aggregation: Option<Script>,
    /// Defines `InterpretHealth(observed)`, which says whether a copy works.
    #[serde(default, skip_serializing_if = "is_default")]
    pub health_interpretation: Option<Script>,
    /// Defines `GetDependencies(object)`, which lists the objects that must go with it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dependency_interpretation: Option<Script>,
}

impl CustomizationRules {
    /// The Lua source for an operation. An empty script counts as none.
    pub fn script(&self, operation: Operation) -> Option<&str> {
        let script = match operation {
            Operation::InterpretReplica => &self.replica_resource,
            Operation::InterpretComponent => &self.component_resource,
            Operation::ReviseReplica => &self.replica_revision,
            Operation::Retain => &self.retention,
            Operation::InterpretStatus => &self.status_reflection,
            Operation::AggregateStatus => &self.status_aggregation,
            Operation::InterpretHealth => &self.health_interpretation,
            Operation::InterpretDependency => &self.dependency_interpretation,
        };
        Some(script.as_ref()?.lua_script.as_str()).filter(|source| !source.is_empty())
    }
}

/// The rule for one operation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Script {
    /// Lua 5.1 source that defines the operation's function.
    pub lua_script: String,
}

/// A question that the interpreter answers about a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Operation {
    InterpretReplica,
    InterpretComponent,
    ReviseReplica,
    Retain,
    InterpretStatus,
    AggregateStatus,
    InterpretHealth,
    InterpretDependency,
}

impl Operation {
    pub const ALL: [Self; 8] = [
        Self::InterpretReplica,
        Self::InterpretComponent,
        Self::ReviseReplica,
        Self::Retain,
        Self::InterpretStatus,
        Self::AggregateStatus,
        Self::InterpretHealth,
        Self::InterpretDependency,
    ];

    pub fn as_str(self) -> &'static str {
        self.spellings().0
    }

    /// The field of `spec.customizations` that holds this operation's script.
    pub fn field(self) -> &'static str {
        self.spellings().1
    }

    fn spellings(self) -> (&'static str, &'static str) {
        match self {
            Self::InterpretReplica => ("InterpretReplica", "replicaResource"),
            Self::InterpretComponent => ("InterpretComponent", "componentResource"),
            Self::ReviseReplica => ("ReviseReplica", "replicaRevision"),
            Self::Retain => ("Retain", "retention"),
            Self::InterpretStatus => ("InterpretStatus", "statusReflection"),
            Self::AggregateStatus => ("AggregateStatus", "statusAggregation"),
            Self::InterpretHealth => ("InterpretHealth", "healthInterpretation"),
            Self::InterpretDependency => ("InterpretDependency", "dependencyInterpretation"),
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not an operation; use one of {all}", all = Operation::ALL.map(Operation::as_str).join(", "))]
pub struct UnknownOperation(String);

/// Accepts any letter case.
impl FromStr for Operation {
    type Err = UnknownOperation;

    fn from_str(text: &str) -> Result<Self, UnknownOperation> {
        Self::ALL
            .into_iter()
            .find(|it| it.as_str().eq_ignore_ascii_case(text))
            .ok_or_else(|| UnknownOperation(text.into()))
    }
}

/// Objects that another needs beside it, by name or by label.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DependentObjectReference {
    /// Their apiVersion.
    #[serde(default)]
    pub api_version: String,
    /// Their kind.
    #[serde(default)]
    pub kind: String,
    /// Their namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    /// The name of one object. The label selector is then ignored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: String,
    /// Selects objects by their labels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub label_selector: Option<LabelSelector>,
}
