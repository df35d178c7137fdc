//! Which objects a release is made of.
//!
//! An object belongs to one rollout at a time. One that a release no longer selects stays in it until no change is under
//! way, so that neither a label nor another policy takes an edit past a gate.

use std::collections::BTreeSet;
use std::sync::Arc;

use navarch_api::ObjectRef;
use navarch_api::rollout::{StagedRollout, is_release};

use super::deletion::is_claimed;
use crate::annotation::TEMPLATE_DIGEST;
use crate::bind::is_own;
use crate::index::Index;
use crate::stored::StoredTemplate;

pub struct Membership<'a> {
    pub selected: Vec<&'a Arc<StoredTemplate>>,
    /// Those that a revision has, and that are still on the hub.
    pub leaving: Vec<&'a Arc<StoredTemplate>>,
}

impl<'a> Membership<'a> {
    pub fn of(index: &'a Index, release: &ObjectRef, rollout: Option<&StagedRollout>) -> Self {
        let live = |object: &ObjectRef| index.template(object).filter(|template| !template.terminating);
        let is_selected = |template: &&Arc<StoredTemplate>| {
            is_in_release(index, template, release)
                && index.rollout_of(&template.reference()).is_none_or(|holder| holder.object() == *release)
        };
        let selected = index.release_candidates(release).iter().filter_map(live).filter(is_selected).collect();
        let members = BTreeSet::from_iter(rollout.into_iter().flat_map(StagedRollout::members));
        Self { selected, leaving: members.iter().filter_map(live).filter(|it| !is_selected(it)).collect() }
    }

    pub fn all(&self) -> impl Iterator<Item = &'a Arc<StoredTemplate>> {
        self.selected.iter().chain(&self.leaving).copied()
    }
}

pub fn is_in_release(index: &Index, template: &StoredTemplate, release: &ObjectRef) -> bool {
    subject_of(index, template).as_ref() == Some(release)
}

/// The object or release whose rollout is to stage the template. What is propagated only as the dependency of a
/// release's workload is staged as that, and what is not propagated at all is in no release.
pub fn subject_of(index: &Index, template: &StoredTemplate) -> Option<ObjectRef> {
    let policies = index.rollout_policies();
    let subject = policies.subject_of(&template.facts)?;
    if !is_release(&subject) || is_placed_itself(index, template) {
        return Some(subject);
    }
    let parents = index.parents_of(template);
    let mut workloads = parents.iter().filter_map(|parent| index.template(&parent.template()));
    let follows_release = workloads.any(|workload| policies.subject_of(&workload.facts).as_ref() == Some(&subject));
    (!parents.is_empty() && !follows_release).then_some(subject)
}

/// Whether it goes only where the workloads of releases take it.
pub fn only_follows_releases(index: &Index, template: &StoredTemplate) -> bool {
    let is_released = |workload: &ObjectRef| match index.rollout_of(workload) {
        Some(rollout) => rollout.is_release(),
        None => index.template(workload).and_then(|it| subject_of(index, it)).is_some_and(|it| is_release(&it)),
    };
    let parents = if index.has_releases() { index.parents_of(template) } else { Vec::new() };
    !parents.is_empty() && parents.iter().all(|it| is_released(&it.template())) && !is_placed_itself(index, template)
}

fn is_placed_itself(index: &Index, template: &StoredTemplate) -> bool {
    let mut bindings = index.bindings_of(&template.reference());
    bindings.any(|binding| binding.annotation(TEMPLATE_DIGEST).is_some() || !is_own(&template.facts, binding))
        || is_claimed(index, template)
}
