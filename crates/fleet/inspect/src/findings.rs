//! What is worth telling from all the plans that were made for one template.

use std::collections::BTreeMap;

use navarch_api::Key;
use navarch_api::mask::Secrets;
use navarch_planner::{Action, Claim, Explanation, Keep, Outcome, Placement, Plan, Reason, Step};

use crate::rendering::{Rendering, Renderings};

#[derive(Default)]
pub struct Findings {
    pub passes: usize,
    /// As it was first made. From then on the policy merely keeps it, which says less.
    pub claim: Option<Claim>,
    pub explanation: Option<Explanation>,
    /// The last that chose clusters, or else the first. The plans after it merely find nothing to change.
    pub placement: Option<Placement>,
    pub copies: BTreeMap<String, Copy>,
    pub departures: BTreeMap<String, Departure>,
    pub warnings: Vec<String>,
    /// The template's own binding comes first, and is the one that is told of.
    binding: Option<Key>,
    is_looking_ahead: bool,
}

/// What one cluster gets.
pub struct Copy {
    /// `None` if the cluster is not in the fleet.
    pub rendered: Option<Result<Rendering, Reason>>,
    pub blocker: Option<Reason>,
    pub is_suspended: bool,
    share: Option<i32>,
}

/// What becomes of a copy that is no longer wanted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Departure {
    Kept(Keep),
    /// It stays because it holds data.
    Released,
    /// It stays because its policy asks for that.
    Preserved,
    Removed,
}

impl Departure {
    pub fn of(action: &Action) -> Option<Self> {
        match action {
            Action::Apply(_) | Action::Blocked(_) => None,
            Action::Keep { why, .. } => Some(Self::Kept(*why)),
            Action::Release(work, _) if work.holds_data => Some(Self::Released),
            Action::Release(..) => Some(Self::Preserved),
            Action::Remove(..) => Some(Self::Removed),
        }
    }
}

impl Findings {
    pub fn record(&mut self, plan: Plan, secrets: Secrets) {
        if let Some(explanation) = plan.explanation {
            self.claim.get_or_insert_with(|| explanation.claim.clone());
            self.explanation = Some(explanation);
        }
        let shares = plan.placement.iter().flat_map(|placement| navarch_planner::shares(&placement.binding));
        let shares: BTreeMap<_, _> = shares.map(|share| (share.name, share.replicas)).collect();
        let mut renderings = Renderings::new(secrets);
        for step in plan.clusters {
            let share = shares.get(&step.cluster).copied();
            self.record_step(step, share, &mut renderings);
        }
        let Some(placement) = plan.placement else { return };
        let key = placement.binding.key();
        let has_chosen = matches!(placement.decision.schedule.outcome, Outcome::Placed(_));
        if *self.binding.get_or_insert_with(|| key.clone()) == key && (has_chosen || self.placement.is_none()) {
            self.placement = Some(placement);
        }
    }

    /// From here on the plans rest on a hope, that a move succeeds. They show where it ends, and a copy keeps the manifest
    /// that it got on the way, with any state that was handed over, unless its share changes.
    pub fn look_ahead(&mut self) {
        self.is_looking_ahead = true;
    }

    pub fn warn(&mut self, warning: &str) {
        self.warnings.push(warning.to_owned());
    }

    /// Hands over all that was found, and keeps only the claim.
    pub fn take(&mut self) -> Self {
        let claim = self.claim.clone().map(|claim| Claim { released: None, ..claim });
        std::mem::replace(self, Self { claim, ..Self::default() })
    }

    fn record_step(
        &mut self,
        Step { cluster, action, rendered }: Step,
        share: Option<i32>,
        renderings: &mut Renderings,
    ) {
        let (blocker, is_suspended) = match action {
            // A Namespace's Work that goes back to namespace sync is told of with that.
            Action::Apply(_) if rendered.is_none() => return,
            Action::Apply(manifest) => (None, manifest.model.spec.suspend_dispatching),
            Action::Blocked(reason) => (Some(reason), false),
            Action::Keep { .. } | Action::Release(..) | Action::Remove(..) => {
                return self.departures.extend(Departure::of(&action).map(|departure| (cluster, departure)));
            }
        };
        let is_delivered = |copy: &Copy| copy.share == share && copy.blocker.is_none();
        if !(self.is_looking_ahead && self.copies.get(&cluster).is_some_and(is_delivered)) {
            let rendered = rendered.map(|rendered| renderings.add(rendered));
            self.copies.insert(cluster, Copy { rendered, blocker, is_suspended, share });
        }
    }
}
