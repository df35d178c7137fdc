//! Which templates each release's policy selects, and which of those wait to be planned.
//!
//! One change, such as a cluster that joins, marks all that it concerns at once. So a release whose templates have all
//! been planned knows every placement that follows from it.

use std::collections::{BTreeSet, HashMap};

use navarch_api::ObjectRef;
use navarch_api::rollout::is_release;

use super::Index;
use super::multimap::MultiMap;

#[derive(Default)]
pub(super) struct Releases {
    of_template: HashMap<ObjectRef, ObjectRef>,
    candidates: MultiMap<ObjectRef, ObjectRef>,
    unplanned: HashMap<ObjectRef, BTreeSet<ObjectRef>>,
}

impl Index {
    pub(crate) fn has_releases(&self) -> bool {
        !self.releases.of_template.is_empty()
    }

    /// Some of them may not be propagated.
    pub(crate) fn release_candidates(&self, release: &ObjectRef) -> &[ObjectRef] {
        self.releases.candidates.get(release)
    }

    pub(crate) fn has_unplanned(&self, release: &ObjectRef) -> bool {
        self.releases.unplanned.contains_key(release)
    }

    pub(crate) fn is_unplanned(&self, release: &ObjectRef, template: &ObjectRef) -> bool {
        self.releases.unplanned.get(release).is_some_and(|templates| templates.contains(template))
    }

    /// A pass over the template has made its last plan. Call this under the lock that the plan was made under.
    pub fn planned(&mut self, template: &ObjectRef) {
        let Some(release) = self.releases.of_template.get(template).cloned() else { return };
        let Some(unplanned) = self.releases.unplanned.get_mut(&release) else { return };
        if unplanned.remove(template) && unplanned.is_empty() {
            self.releases.unplanned.remove(&release);
            self.mark_rollout(release);
        }
    }

    /// The template has just been marked dirty.
    pub(super) fn file_in_release(&mut self, template: &ObjectRef) {
        let new =
            self.template(template).and_then(|it| self.rollout_policies().subject_of(&it.facts)).filter(is_release);
        let old = self.releases.of_template.get(template).cloned();
        if old != new {
            self.planned(template);
            self.releases.candidates.refile(template, old.clone(), new.clone());
            match &new {
                Some(release) => self.releases.of_template.insert(template.clone(), release.clone()),
                None => self.releases.of_template.remove(template),
            };
            old.into_iter().for_each(|release| self.mark_rollout(release));
        }
        if let Some(release) = new {
            self.releases.unplanned.entry(release).or_default().insert(template.clone());
        }
    }
}
