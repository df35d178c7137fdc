//! What a release has that a lone object does not: its objects come and go, and their edits are gathered first.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use navarch_api::Digest;
use navarch_api::rollout::{LocalReference, Part, Phase, RELEASE_KIND, RolloutStatus, STAGED_ROLLOUT, StagedRollout};
use serde_json::json;

use super::{Delivered, Planner, RolloutChange, RolloutPlan, change, end};
use crate::action::Plan;
use crate::pass::Loaded;
use crate::plan::membership::{Membership, is_in_release};
use crate::plan::revisions::{Capture, Stop};
use crate::plan::whereabouts::note_deletions;
use crate::rollout::{Activity, begin, revise, settle, start_over};
use crate::stored::StoredTemplate;

/// An interpreter's webhook can recover without any change on the hub.
const RETRY: SignedDuration = SignedDuration::from_secs(10);

/// Its StagedRollout lists them for each revision, and must fit in one object of the hub.
const MOST_OBJECTS: usize = 1000;

/// How far the hub's objects are from being the latest revision.
enum Edits {
    None,
    /// They are not known yet, or are to be looked at again at that time.
    Settling(Option<Timestamp>),
    Settled(Capture),
}

impl<'a> Planner<'a> {
    pub(super) fn follow_release(&self, rollout: Option<&'a Arc<StagedRollout>>) -> Result<RolloutPlan, Stop> {
        let Self { index, subject, .. } = *self;
        let members = Membership::of(index, subject, rollout.map(Arc::as_ref));
        let Some(rollout) = rollout else {
            let (api_version, name) = (STAGED_ROLLOUT.api_version(), subject.name.clone());
            let resource = LocalReference { api_version, kind: RELEASE_KIND.into(), name, namespace: String::new() };
            return Ok(if members.selected.is_empty() { RolloutPlan::default() } else { self.create(resource) });
        };
        // Its objects would seem to have been deleted.
        if rollout.objects().any(|object| index.awaits_listing(&object.group_kind())) {
            return Ok(RolloutPlan::default());
        }
        let mut status = rollout.status.clone();
        let leading = index.rollout_policies().leading(members.selected.iter().map(|it| &it.facts));
        let leading = members.all().find(|it| leading.is_none_or(|facts| *facts == it.facts));
        if status.revision == 0 {
            match leading.and_then(|template| self.govern(template, None, Activity::Settled)) {
                Some(policy) => status.policy = policy,
                None => return Ok(end(rollout)),
            }
        }
        note_deletions(index, rollout, &mut status);
        self.forget_strangers(rollout, &mut status);

        let (mut activity, mut wake) = (Activity::Changing, None);
        match self.edits(rollout, &members, &mut status)? {
            Edits::None if status.phase == Phase::Complete => activity = Activity::Settled,
            Edits::None => {}
            Edits::Settling(due) => wake = due,
            Edits::Settled(captured) if is_uninstalled(&status, &captured.parts, &members) => {
                let mut left = captured.parts;
                left.retain(|part| {
                    status.stable().is_some_and(|stable| stable.parts.iter().any(|it| it.stored_as == part.stored_as))
                });
                if !left.iter().any(|part| part.released) {
                    return self.follow_deletion(rollout, status);
                }
                status.settling = None;
                start_over(&mut status, left);
            }
            Edits::Settled(captured) if !captured.unstored.is_empty() => {
                return Ok(change(RolloutChange::StoreParts(captured.unstored)));
            }
            Edits::Settled(Capture { parts, .. }) if status.revision == 0 => {
                let baseline = self.baseline(&members.selected, &status.policy);
                status = RolloutStatus { policy: status.policy, ..begin(parts, baseline) };
            }
            Edits::Settled(Capture { parts, .. }) if self.is_installed(rollout, &status, &parts) => {
                status.settling = None;
                start_over(&mut status, parts);
            }
            Edits::Settled(Capture { parts, .. }) => {
                status.settling = None;
                self.admit_running(rollout, &mut status, &parts);
                revise(&mut status, parts);
            }
        }
        if status.revision == 0 {
            status.message = "the first revision waits for its objects".into();
            let waiting =
                || RolloutPlan { plan: Plan { requeue_at: wake, ..Plan::default() }, ..RolloutPlan::default() };
            return Ok(self.update(rollout, status).unwrap_or_else(waiting));
        }
        if let Some(template) = leading {
            let Some(policy) = self.govern(template, Some(&status.policy), activity) else { return Ok(end(rollout)) };
            status.policy = policy;
        }
        if activity == Activity::Settled && !members.selected.is_empty() {
            let leaves = |part: &Part| members.leaving.iter().any(|it| rollout.names(&part.resource, &it.reference()));
            status
                .revisions
                .iter_mut()
                .for_each(|revision| revision.parts.retain(|part| !part.released || !leaves(part)));
        }
        self.step(rollout, status, wake)
    }

    /// Keeps `status.settling` current.
    fn edits(
        &self,
        rollout: &'a StagedRollout,
        members: &Membership,
        status: &mut RolloutStatus,
    ) -> Result<Edits, Stop> {
        let index = self.index;
        // Until then, neither its clusters nor its dependencies are known.
        if index.has_unplanned(self.subject) {
            return Ok(Edits::Settling(None));
        }
        if members.all().nth(MOST_OBJECTS).is_some() {
            let fix = "narrow its policy's resourceSelectors, or set release.groupByLabel";
            return Ok(self.stall(status, format!("the release to have at most {MOST_OBJECTS} objects; {fix}")));
        }
        for object in members.selected.iter().map(|template| template.reference()) {
            if index.bindings_of(&object).next().is_none() {
                let explain = format!("`navarch explain {}`", object.arguments());
                return Ok(self.stall(status, format!("{object} to get its binding; see {explain}")));
            }
            // It has been made again, and its predecessor's binding is about to go.
            if index.bindings_of(&object).all(|binding| binding.is_terminating()) {
                return Ok(Edits::Settling(None));
            }
        }
        let loaded = Vec::from_iter(members.all().cloned().map(Loaded::new));
        let captured = match self.capturer(Some(rollout)).capture(&Vec::from_iter(&loaded)) {
            Ok(Some(captured)) => captured,
            Ok(None) => return Ok(Edits::Settling(None)),
            Err(Stop::Failed(error)) => return Ok(self.stall(status, format!("a fault to be mended: {error}"))),
            Err(needs) => return Err(needs),
        };
        let mut revised = status.clone();
        self.admit_running(rollout, &mut revised, &captured.parts);
        revise(&mut revised, captured.parts.clone());
        let is_running = || members.all().all(|template| self.delivered(template) == Delivered::Current);
        let is_known_deletion = captured.parts.is_empty() && revised.revision == status.revision;
        if revised.revisions == status.revisions && !is_known_deletion {
            status.settling = None;
            return Ok(Edits::None);
        }
        if revised.revision == status.revision || (status.revision == 0 && is_running()) {
            return Ok(Edits::Settled(captured));
        }
        let seconds = status.policy.spec.release.as_ref().map_or(0, |release| release.settle_seconds);
        let edits = self.fingerprint(rollout, status, &captured.parts);
        let due = settle(&mut status.settling, edits, seconds, self.now);
        Ok(if due <= self.now { Edits::Settled(captured) } else { Edits::Settling(Some(due)) })
    }

    /// Whether `parts` are the first delivery of an application of which there are only hooks or leftovers so far.
    fn is_installed(&self, rollout: &StagedRollout, status: &RolloutStatus, parts: &[Part]) -> bool {
        let is_leftover = |part: &Part| {
            part.run.is_some() || self.index.template(&rollout.locate(&part.resource)).is_some_and(|it| it.holds_data)
        };
        let known = status.latest().map_or(&[][..], |latest| latest.members());
        let is_unchanged = |part: &Part| part.run.is_some() || parts.iter().any(|it| it.stored_as == part.stored_as);
        let is_open =
            !status.policy.spec.stage_first_delivery && !rollout.spec.paused && status.phase == Phase::Complete;
        is_open
            && !known.is_empty()
            && known.iter().all(|part| is_leftover(part) && is_unchanged(part))
            && !parts.iter().filter(|part| part.released).all(is_leftover)
    }

    /// The revision that is under way goes on meanwhile.
    fn stall(&self, status: &mut RolloutStatus, waits_for: String) -> Edits {
        let settling = status.settling.get_or_insert_default();
        settling.edits.clear();
        settling.waits_for = waits_for;
        Edits::Settling(self.now.checked_add(RETRY).ok())
    }

    /// Changes with each further edit. It is made of versions, since a digest of contents would tell of a Secret's.
    fn fingerprint(&self, rollout: &StagedRollout, status: &RolloutStatus, parts: &[Part]) -> String {
        let known = BTreeSet::from_iter(status.latest().iter().flat_map(|it| &it.parts).map(|part| &part.stored_as));
        let edited = parts.iter().filter(|part| !known.contains(&part.stored_as));
        let version = |part: &Part| {
            let facts = &self.index.template(&rollout.locate(&part.resource))?.facts;
            let overrides = self.index.overrides().select(facts);
            let overrides = Vec::from_iter(overrides.iter().map(|it| it.metadata.resource_version.clone()));
            // A generation, where there is one, stands still while the status changes.
            let version = u64::try_from(facts.generation).ok().filter(|it| *it > 0).unwrap_or(facts.resource_version);
            Some(json!([facts.uid, version, overrides]))
        };
        Digest::of(&json!([parts.len(), Vec::from_iter(edited.map(version))])).to_string()
    }

    /// An object that joins the release while it runs is no change. Every revision gets it, so that none removes it.
    fn admit_running(&self, rollout: &StagedRollout, status: &mut RolloutStatus, parts: &[Part]) {
        let members =
            BTreeSet::from_iter(rollout.status.parts().filter(|it| it.released).map(|it| it.resource.identity()));
        for part in parts.iter().filter(|part| part.released && !members.contains(&part.resource.identity())) {
            let is_known = status.kept_parts().any(|known| known.resource.is(&part.resource));
            for revision in status.revisions.iter_mut().chain(&mut status.previous) {
                // It has been a mere dependency so far.
                if let Some(at) = revision.parts.iter().position(|it| !it.released && it.resource.is(&part.resource)) {
                    let promoted = Part { released: true, ..revision.parts.remove(at) };
                    revision.parts.insert(0, promoted);
                }
            }
            let Some(template) = self.index.template(&rollout.locate(&part.resource)).filter(|_| !is_known) else {
                continue;
            };
            let admitted = match self.delivered(template) {
                Delivered::Nowhere => continue,
                Delivered::Behind => Part { stored_as: None, ..part.clone() },
                Delivered::Current => part.clone(),
            };
            let revisions = status.revisions.iter_mut().chain(&mut status.previous);
            revisions.filter(|it| !it.is_deletion()).for_each(|revision| revision.parts.insert(0, admitted.clone()));
        }
    }

    /// `undo` must not touch an object that has gone to another rollout, or to none.
    fn forget_strangers(&self, rollout: &StagedRollout, status: &mut RolloutStatus) {
        let is_stranger = |part: &Part| {
            let (index, object) = (self.index, rollout.locate(&part.resource));
            let is_held = index.rollout_of(&object).is_some_and(|holder| holder.key() == rollout.key());
            part.released
                && !is_held
                && index.template(&object).is_some_and(|it| !is_in_release(index, it, self.subject))
        };
        status.previous.iter_mut().for_each(|previous| previous.parts.retain(|part| !is_stranger(part)));
        status.previous.take_if(|previous| !previous.parts.iter().any(|part| part.released));
    }
}

/// `helm uninstall` leaves hooks and kept volume claims behind, and they do not keep a release alive.
fn is_uninstalled(status: &RolloutStatus, parts: &[Part], members: &Membership) -> bool {
    let Some(latest) = status.latest() else { return false };
    let is_leftover = |(template, part): (&Arc<StoredTemplate>, &Part)| part.run.is_some() || template.holds_data;
    let is_left = |part: &Part| part.run.is_some() || parts.iter().any(|it| it.resource.is(&part.resource));
    let has_lost_all = !status.policy.spec.stage_deletion
        && members.all().zip(parts).all(is_leftover)
        && !latest.members().iter().all(is_left);
    parts.is_empty() || has_lost_all
}
