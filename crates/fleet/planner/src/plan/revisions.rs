//! Takes down an object and its dependencies as they are now, as the parts of a revision.

use std::collections::BTreeMap;
use std::sync::Arc;

use navarch_api::binding::Binding;
use navarch_api::interpretation::RuleError;
use navarch_api::rollout::{LocalReference, Part, StagedRollout};
use navarch_api::{Digest, ObjectRef};
use serde_json::json;

use crate::annotation::TEMPLATE_DIGEST;
use crate::dependency::Dependency;
use crate::index::Index;
use crate::pass::{Document, Loaded, Needs, Pass};
use crate::rollout::Content;
use crate::stored::StoredTemplate;

/// The interpreter must be asked, or has failed.
pub enum Stop {
    Needs(Needs),
    Failed(RuleError),
}

impl From<Needs> for Stop {
    fn from(needs: Needs) -> Self {
        Self::Needs(needs)
    }
}

impl From<RuleError> for Stop {
    fn from(error: RuleError) -> Self {
        Self::Failed(error)
    }
}

#[derive(Default)]
pub struct Capture {
    /// The object, then its dependencies.
    pub parts: Vec<Part>,
    /// Those that must be stored before a rollout may name them.
    pub unstored: Vec<NewPart>,
}

pub struct NewPart {
    pub name: String,
    pub object: ObjectRef,
    pub content: Content,
}

/// `None` while no change would be delivered, or the template's plan has yet to see this one.
///
/// `own` is the template's rollout. Rollouts share the parts of a shared dependency, and so agree on them.
pub fn capture(
    index: &Index,
    pass: &Pass,
    template: &Loaded,
    own: Option<&StagedRollout>,
) -> Result<Option<Capture>, Stop> {
    let Some(dependencies) = current_dependencies(index, pass, template)? else { return Ok(None) };
    let mut capture = Capture::default();
    for (position, object) in [&template.stored].into_iter().chain(dependencies).enumerate() {
        let (facts, reference) = (&object.facts, object.reference());
        let resource = LocalReference {
            api_version: facts.gvk.api_version(),
            kind: facts.gvk.kind.clone(),
            name: facts.name.clone(),
        };
        // Of its dependencies, only the changes of ConfigMaps and Secrets are staged.
        if position > 0 && !reference.is("", "ConfigMap") && !reference.is("", "Secret") {
            capture.parts.push(Part { resource, stored_as: None });
            continue;
        }
        let content = Content::new(object.value(), &index.overrides().select(facts));
        let holders = own.into_iter().chain(index.rollouts_involving(&reference).map(Arc::as_ref));
        let name = match find_part(index, pass, &reference, &content, holders)? {
            Some(name) => name,
            None => {
                // The name follows from the content, so that the pass finds the part again once it has stored it.
                let name = pass.new_id(&Digest::of(&json!(content)).to_string());
                if index.part(&name, &reference).is_none() {
                    capture.unstored.push(NewPart { name: name.clone(), object: reference, content });
                }
                name
            }
        };
        capture.parts.push(Part { resource, stored_as: Some(name) });
    }
    Ok(Some(capture))
}

fn current_dependencies<'a>(
    index: &'a Index,
    pass: &Pass,
    template: &Loaded,
) -> Result<Option<Vec<&'a Arc<StoredTemplate>>>, Stop> {
    let own = template.stored.reference();
    let bindings: Vec<_> = index.bindings_of(&own).filter(|binding| !binding.is_terminating()).collect();
    let is_current = |binding: &&Arc<Binding>| {
        binding.annotation(TEMPLATE_DIGEST).is_none()
            || !binding.spec.required_by.is_empty()
            || template.stored.facts.is_bound_in(binding)
    };
    if !bindings.iter().any(is_current) {
        return Ok(None);
    }
    let mut needed = BTreeMap::new();
    if !own.namespace.is_empty() && bindings.iter().any(|binding| binding.spec.propagate_deps) {
        let references = pass.dependencies(template.document())??.unwrap_or_default();
        for dependency in references.iter().filter_map(|reference| Dependency::within(&own.namespace, reference)) {
            if index.awaits_listing(&dependency.object.group_kind()) {
                return Ok(None);
            }
            needed.extend(index.resolve(&dependency).into_iter().map(|it| (it.reference(), it)));
        }
    }
    needed.retain(|key, it| *key != own && !it.terminating && index.skips().template(&it.facts).is_none());
    Ok(Some(needed.into_values().collect()))
}

/// The newest part of the first of `holders` that has this content.
fn find_part<'a>(
    index: &Index,
    pass: &Pass,
    object: &ObjectRef,
    content: &Content,
    holders: impl Iterator<Item = &'a StagedRollout>,
) -> Result<Option<String>, Stop> {
    for name in holders.flat_map(|rollout| rollout.status.stored_parts().rev()) {
        if let Some(stored) = index.part(name, object)
            && is_same(pass, content, &stored.content())??
        {
            return Ok(Some(name.clone()));
        }
    }
    Ok(None)
}

/// Whether the two differ at most in their count of replicas.
pub fn is_same(pass: &Pass, a: &Content, b: &Content) -> Result<Result<bool, RuleError>, Needs> {
    if a.is_like(b) {
        return Ok(Ok(true));
    }
    let mut unscaled = [a.clone(), b.clone()];
    for content in &mut unscaled {
        match pass.revised(&Document::of(std::mem::take(&mut content.object)), 1)? {
            Ok(Some(object)) => content.object = object.clone(),
            Ok(None) => return Ok(Ok(false)),
            Err(error) => return Ok(Err(error)),
        }
    }
    Ok(Ok(unscaled[0].is_like(&unscaled[1])))
}
