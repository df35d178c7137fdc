//! Rules for ResourceBinding and ClusterResourceBinding.

use std::collections::BTreeSet;

use crate::binding::Binding;
use crate::config::DependentObjectReference;
use crate::drift::Rules;
use crate::hold::Holds;
use crate::keys::annotation;
use crate::validate::{Fault, Field};

pub fn binding(binding: &Binding) -> Vec<Fault> {
    let spec = &binding.spec;
    Field::faults("", |field| {
        if let Some(own) = binding.namespace().filter(|own| spec.resource.namespace != *own) {
            field.at("spec.resource.namespace").report(format_args!(
                "a binding in namespace {own:?} can deliver only that namespace's objects; set it to {own:?}"
            ));
        }
        if let Some(text) = binding.annotation(annotation::DEPENDENCIES).filter(|text| !text.is_empty()) {
            field.at(&format!("metadata.annotations[{}]", annotation::DEPENDENCIES)).require(
                serde_json::from_str::<Option<Vec<DependentObjectReference>>>(text).is_ok(),
                "is not a JSON list of object references; remove it, and it will be written again",
            );
        }
        Holds::validate(field, binding);
        Rules::validate_mode(field, binding.annotation(annotation::DRIFT));
        // Only among several does a component need a name.
        if spec.components.len() > 1 {
            let mut names = BTreeSet::new();
            for (field, component) in field.each("spec.components", &spec.components) {
                field.at("name").require_text(&component.name);
                field.at("name").require_unique(&mut names, &component.name);
            }
        }
    })
}
