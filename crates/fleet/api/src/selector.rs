//! Label and node selectors, with Kubernetes' meaning. A requirement that cannot be evaluated matches nothing.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::validate::{is_label_key, is_label_value};
use crate::{Labels, is_default};

/// Selects by labels. Every part must hold, so an empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LabelSelector {
    /// Labels that must be present with exactly these values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub match_labels: Labels,
    /// Further requirements, with the operators In, NotIn, Exists and DoesNotExist.
    #[serde(default, skip_serializing_if = "is_default")]
    pub match_expressions: Vec<Requirement>,
}

impl LabelSelector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.matches_with(|key| labels.get(key).map(String::as_str))
    }

    /// As [`Self::matches`], for labels held in any other form.
    pub fn matches_with<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.match_labels.iter().all(|(key, value)| label(key) == Some(value))
            && self.match_expressions.iter().all(|it| it.matches(label(&it.key)) && it.suits_labels())
    }
}

/// Prints in the syntax of `kubectl --selector`.
impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = self.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
        let parts: Vec<_> = labels.chain(self.match_expressions.iter().map(Requirement::to_string)).collect();
        f.write_str(&parts.join(","))
    }
}

/// A test of one label or field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Requirement {
    /// The label or field to test.
    #[serde(default)]
    #[schemars(!default)]
    pub key: String,
    /// In, NotIn, Exists or DoesNotExist. Node selectors also have Gt and Lt.
    #[serde(default)]
    #[schemars(!default)]
    pub operator: String,
    /// At least one value for In and NotIn, one integer for Gt and Lt, and none otherwise.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: Vec<String>,
}

impl Requirement {
    /// Whether the requirement holds of the key's value, which is `None` if the key is absent.
    pub fn matches(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|it| it == value));
        let ordering = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match (self.operator.as_str(), self.values.len()) {
            ("In", 1..) => listed(),
            ("NotIn", 1..) => !listed(),
            ("Exists", 0) => value.is_some(),
            ("DoesNotExist", 0) => value.is_none(),
            ("Gt", 1) => ordering().is_some_and(|it| it.is_gt()),
            ("Lt", 1) => ordering().is_some_and(|it| it.is_lt()),
            _ => false,
        }
    }

    /// Otherwise a misspelt key, which no object has, would pass every negative test.
    fn suits_labels(&self) -> bool {
        !matches!(self.operator.as_str(), "Gt" | "Lt")
            && is_label_key(&self.key)
            && self.values.iter().all(|value| is_label_value(value))
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, values) = (&self.key, self.values.join(","));
        match self.operator.as_str() {
            "Exists" => write!(f, "{key}"),
            "DoesNotExist" => write!(f, "!{key}"),
            "Gt" => write!(f, "{key}>{values}"),
            "Lt" => write!(f, "{key}<{values}"),
            operator => write!(f, "{key} {} ({values})", operator.to_lowercase()),
        }
    }
}

/// Selects nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeSelector {
    /// Alternatives: a node must match at least one.
    #[serde(default)]
    #[schemars(!default)]
    pub node_selector_terms: Vec<NodeSelectorTerm>,
}

impl NodeSelector {
    pub fn matches(&self, node_name: &str, labels: &Labels) -> bool {
        self.matches_with(node_name, |key| labels.get(key).map(String::as_str))
    }

    /// As [`Self::matches`], for labels held in any other form.
    pub fn matches_with<'a>(&self, node_name: &str, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.node_selector_terms.iter().any(|term| {
            !is_default(term)
                && term.match_expressions.iter().all(|it| it.matches(label(&it.key)))
                && term.match_fields.iter().all(|it| it.matches((it.key == "metadata.name").then_some(node_name)))
        })
    }
}

/// Requirements that must all hold of a node. An empty term matches no node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeSelectorTerm {
    /// Requirements on the node's labels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub match_expressions: Vec<Requirement>,
    /// Requirements on the node's `metadata.name`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub match_fields: Vec<Requirement>,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[track_caller]
    fn check(requirement: Value, as_label_selector: bool, as_node_selector: bool) {
        let labels = Labels::from([("cores".into(), "8".into())]);
        let term = json!({"matchExpressions": [requirement]});
        assert_eq!(from_value::<LabelSelector>(term.clone()).unwrap().matches(&labels), as_label_selector);
        let nodes: NodeSelector = from_value(json!({"nodeSelectorTerms": [{}, term]})).unwrap();
        assert_eq!(nodes.matches("node", &labels), as_node_selector);
    }

    #[test]
    fn an_absent_key_passes_only_negative_tests() {
        check(json!({"key": "gpu", "operator": "NotIn", "values": ["a"]}), true, true);
        check(json!({"key": "gpu", "operator": "DoesNotExist"}), true, true);
        check(json!({"key": "gpu", "operator": "In", "values": [""]}), false, false);
    }

    #[test]
    fn only_nodes_are_compared_as_numbers() {
        check(json!({"key": "cores", "operator": "Lt", "values": ["10"]}), false, true);
        check(json!({"key": "cores", "operator": "Gt", "values": ["8"]}), false, false);
    }

    #[test]
    fn a_malformed_requirement_matches_nothing() {
        check(json!({"key": "cores", "operator": "NotIn"}), false, false);
        check(json!({"key": "cores", "operator": "exists"}), false, false);
        check(json!({"key": "no key", "operator": "DoesNotExist"}), false, true);
        check(json!({"key": "cores", "operator": "NotIn", "values": ["4, 8"]}), false, true);
    }
}
