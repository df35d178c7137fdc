//! Rules for OverridePolicy and ClusterOverridePolicy.

use crate::overrides::{FieldOverrider, Override, OverriderOperator, Overriders};
use crate::validate::placement::cluster_affinity;
use crate::validate::policy::resource_selectors;
use crate::validate::{Fault, Field};
use crate::{Labels, is_default};

const ANNOTATION_BYTES: usize = 256 * 1024;

pub fn overrides(policy: &Override) -> Vec<Fault> {
    let spec = &policy.spec;
    Field::faults("spec", |field| {
        resource_selectors(field, &spec.resource_selectors, policy.namespace());
        if !spec.override_rules.is_empty() {
            let problem = "cannot be combined with overrideRules; move it into a rule";
            field.at("targetCluster").require(spec.target_cluster.is_none(), problem);
            // Karmada overlooks a field overrider here, so that one draws only a warning.
            let others = Overriders { field_overrider: Vec::new(), ..spec.overriders.clone() };
            field.at("overriders").require(is_default(&others), problem);
        }
        if let Some(clusters) = &spec.target_cluster {
            cluster_affinity(&field.at("targetCluster"), clusters);
        }
        for (field, rule) in field.each("overrideRules", &spec.override_rules) {
            if let Some(clusters) = &rule.target_cluster {
                cluster_affinity(&field.at("targetCluster"), clusters);
            }
            overriders(&field.at("overriders"), &rule.overriders, policy);
        }
    })
}

pub(crate) fn overriders(field: &Field, overriders: &Overriders, policy: &Override) {
    for (field, labels) in field.each("labelsOverrider", &overriders.labels_overrider) {
        for (key, value) in &labels.value {
            field.at("value").label_key(key);
            // A value with variables is known only once they are filled in for a cluster.
            if !(policy.expands_variables() && value.contains("${")) {
                field.at("value").label_value(value);
            }
        }
    }
    for (field, overrider) in field.each("annotationsOverrider", &overriders.annotations_overrider) {
        annotations(&field.at("value"), &overrider.value);
    }
    for (field, image) in field.each("imageOverrider", &overriders.image_overrider) {
        if let Some(predicate) = &image.predicate {
            pointer(&field.at("predicate.path"), &predicate.path);
        }
    }
    let commands = field.each("commandOverrider", &overriders.command_overrider);
    for (field, overrider) in commands.chain(field.each("argsOverrider", &overriders.args_overrider)) {
        field
            .at("operator")
            .require(overrider.operator != OverriderOperator::Replace, "a list cannot be replaced; use add or remove");
    }
    for (field, overrider) in field.each("fieldOverrider", &overriders.field_overrider) {
        embedded(&field, overrider);
    }
}

fn annotations(field: &Field, annotations: &Labels) {
    // Unlike a label's, an annotation's prefix may be in upper case.
    annotations.keys().for_each(|key| field.label_key(&key.to_ascii_lowercase()));
    let size: usize = annotations.iter().map(|(key, value)| key.len() + value.len()).sum();
    field.require(
        size <= ANNOTATION_BYTES,
        "is larger than the 256 KiB that an object's annotations may hold; shorten it",
    );
}

fn embedded(field: &Field, overrider: &FieldOverrider) {
    pointer(&field.at("fieldPath"), &overrider.field_path);
    field.require(
        overrider.json.is_empty() != overrider.yaml.is_empty(),
        "needs exactly one of json and yaml; use the one that the string is written in",
    );
    for (field, operation) in field.each("json", &overrider.json).chain(field.each("yaml", &overrider.yaml)) {
        pointer(&field.at("subPath"), &operation.sub_path);
        if operation.operator == OverriderOperator::Remove {
            field.at("value").require(operation.value.is_none(), "remove takes no value; leave it out");
        } else {
            field.at("value").require(operation.value.is_some(), "add and replace need a value; give one");
        }
    }
}

pub(crate) fn pointer(field: &Field, path: &str) {
    field.require(
        path.is_empty() || path.starts_with('/'),
        format_args!("{path:?} is not a JSON pointer; start it with a slash, as in /spec/replicas"),
    );
}
