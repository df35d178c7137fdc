//! Takes down an object or a release, with its dependencies, as the parts of a revision.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use navarch_api::binding::Binding;
use navarch_api::interpretation::RuleError;
use navarch_api::rollout::{LocalReference, Part, StagedRollout, WAVE_ANNOTATION, is_release, wave_of};
use navarch_api::{Digest, ObjectRef};
use serde_json::json;

use crate::annotation::TEMPLATE_DIGEST;
use crate::dependency::Dependency;
use crate::index::Index;
use crate::pass::{Document, Loaded, Needs, Pass};
use crate::rollout::{Content, run_id};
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
    /// The objects, then their dependencies.
    pub parts: Vec<Part>,
    /// Those that must be stored before a rollout may name them.
    pub unstored: Vec<NewPart>,
}

pub struct NewPart {
    pub name: String,
    pub object: ObjectRef,
    pub content: Content,
}

/// One object of the revision that is being made.
struct Found<'a> {
    template: &'a Arc<StoredTemplate>,
    /// The objects that refer to it, and whether each takes it along.
    users: BTreeMap<ObjectRef, bool>,
}

pub struct Capturer<'a> {
    pub index: &'a Index,
    pub pass: &'a Pass,
    pub subject: &'a ObjectRef,
    /// The subject's rollout. Rollouts share the parts of a shared dependency, and so agree on them.
    pub own: Option<&'a StagedRollout>,
}

impl<'a> Capturer<'a> {
    /// `None` while the kind of a dependency is being listed.
    pub fn capture(&self, members: &[&'a Loaded]) -> Result<Option<Capture>, Stop> {
        let Some(mut found) = self.references(members)? else { return Ok(None) };
        let mut objects = Vec::new();
        for member in members {
            let users = found.remove(&member.stored.reference()).map(|it| it.users).unwrap_or_default();
            objects.push(Found { template: &member.stored, users });
        }
        objects.extend(found.into_values().filter(|it| it.users.values().any(|takes_it| *takes_it)));
        let known = self.known_parts(&objects);
        let parts = objects.iter().enumerate().map(|(position, it)| {
            let names = known.get(it.template.facts.name.as_str()).map_or(&[][..], Vec::as_slice);
            self.part(it.template, position < members.len(), names)
        });
        let mut capture = Capture::default();
        for made in Needs::gather(parts)? {
            let (part, unstored) = made?;
            capture.parts.push(part);
            capture.unstored.extend(unstored);
        }
        if is_release(self.subject) {
            relate(&mut capture.parts, &objects);
        }
        Ok(Some(capture))
    }

    /// The objects on the hub that the members refer to. A release's waves depend on those even without `propagateDeps`.
    fn references(&self, members: &[&Loaded]) -> Result<Option<BTreeMap<ObjectRef, Found<'a>>>, Stop> {
        let (index, mut found) = (self.index, BTreeMap::new());
        let takes_along =
            |own: &ObjectRef| index.bindings_of(own).any(|it| !it.is_terminating() && it.spec.propagate_deps);
        let members = members.iter().map(|member| (member.stored.reference(), member));
        let members =
            members.filter(|(own, _)| !own.namespace.is_empty() && (is_release(self.subject) || takes_along(own)));
        let answers = members.map(|(own, member)| Ok((own, self.pass.dependencies(member.document())?)));
        for (own, references) in Needs::gather(answers)? {
            let takes_them = takes_along(&own);
            let references = if takes_them { references? } else { references.unwrap_or_default() };
            for dependency in references.into_iter().flatten().filter_map(|it| Dependency::of(&own, it)) {
                if takes_them && index.awaits_listing(&dependency.object.group_kind()) {
                    return Ok(None);
                }
                let mut templates = index.resolve(&dependency);
                templates.retain(|it| {
                    it.reference() != own && !it.terminating && index.skips().template(&it.facts).is_none()
                });
                for template in templates {
                    let entry = found.entry(template.reference()).or_insert(Found { template, users: BTreeMap::new() });
                    entry.users.insert(own.clone(), takes_them);
                }
            }
        }
        Ok(Some(found))
    }

    fn part(
        &self,
        template: &StoredTemplate,
        is_member: bool,
        known: &[&String],
    ) -> Result<Result<(Part, Option<NewPart>), RuleError>, Needs> {
        let (index, facts, object) = (self.index, &template.facts, template.reference());
        let (is_release, resource) = (is_release(self.subject), self.local(template));
        // Of a lone object's dependencies, only the changes of ConfigMaps and Secrets are staged.
        if !is_member && !is_release && !object.is("", "ConfigMap") && !object.is("", "Secret") {
            return Ok(Ok((Part { resource, ..Part::default() }, None)));
        }
        let content = Content::new(template.value(), &index.overrides().select(facts));
        let mut part = Part { resource, released: is_member && is_release, ..Part::default() };
        if is_release {
            part.run = run_id(&content.object).filter(|_| is_member);
            part.wave = match wave_of(&content.object) {
                Ok(wave) => wave,
                Err(text) => {
                    let message = format!("{object} has {WAVE_ANNOTATION}: {text:?}; write an integer such as \"-1\"");
                    return Ok(Err(RuleError(message)));
                }
            };
        }
        // The name follows from the content, so that the pass finds the part again once it has stored it.
        let name = match self.find_part(&object, &content, known)? {
            Ok(name) => name.unwrap_or_else(|| self.pass.new_id(&Digest::of(&json!(content)).to_string())),
            Err(error) => return Ok(Err(error)),
        };
        part.stored_as = Some(name.clone());
        let is_new = index.part(&name, &object).is_none();
        Ok(Ok((part, is_new.then_some(NewPart { name, object, content }))))
    }

    fn local(&self, template: &StoredTemplate) -> LocalReference {
        let facts = &template.facts;
        let namespace = facts.namespace.clone().filter(|_| self.subject.namespace.is_empty()).unwrap_or_default();
        LocalReference {
            api_version: facts.gvk.api_version(),
            kind: facts.gvk.kind.clone(),
            name: facts.name.clone(),
            namespace,
        }
    }

    /// The names of the stored parts that the objects may have, by object name. The subject's newest come first.
    fn known_parts(&self, objects: &[Found]) -> BTreeMap<&'a str, Vec<&'a String>> {
        let others = objects.iter().flat_map(|it| self.index.rollouts_involving(&it.template.reference()));
        let (mut known, mut seen) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for rollout in self.own.into_iter().chain(others.map(Arc::as_ref)).filter(|it| seen.insert(it.key())) {
            for part in rollout.status.kept_parts().rev() {
                let names = known.entry(part.resource.name.as_str()).or_default();
                names.extend(part.stored_as.as_ref().filter(|name| !names.contains(name)));
            }
        }
        known
    }

    /// The first of the `known` parts that has this content.
    fn find_part(
        &self,
        object: &ObjectRef,
        content: &Content,
        known: &[&String],
    ) -> Result<Result<Option<String>, RuleError>, Needs> {
        for stored in known.iter().filter_map(|name| self.index.part(name, object)) {
            match is_same(self.pass, content, &stored.content())? {
                Ok(false) => {}
                found => return Ok(found.map(|_| Some(stored.name.clone()))),
            }
        }
        Ok(Ok(None))
    }
}

/// What a workload refers to comes no later than its wave, or a Job in an early one could never start.
fn relate(parts: &mut [Part], objects: &[Found]) {
    let known =
        objects.iter().zip(&*parts).map(|(it, part)| (it.template.reference(), (part.resource.clone(), part.wave)));
    let known = BTreeMap::from_iter(known);
    for (part, Found { users, .. }) in parts.iter_mut().zip(objects) {
        for (user, takes_it) in users {
            let Some((resource, wave)) = known.get(user) else { continue };
            part.wave = part.wave.min(*wave);
            part.needed_by.extend(takes_it.then(|| resource.clone()));
        }
    }
}

/// Whether a change would be delivered, and the template's plan has seen this one.
pub fn is_bound(index: &Index, template: &StoredTemplate) -> bool {
    let is_current = |binding: &Arc<Binding>| {
        binding.annotation(TEMPLATE_DIGEST).is_none()
            || !binding.spec.required_by.is_empty()
            || template.facts.is_bound_in(binding)
    };
    index.bindings_of(&template.reference()).any(|binding| !binding.is_terminating() && is_current(binding))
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
