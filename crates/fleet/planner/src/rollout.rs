//! Staged rollouts: which revision of an object each cluster is to have.
//!
//! 1. [`RolloutPolicies::govern`] finds the policy in force.
//! 2. [`Content`] tells whether an object has changed, and [`begin`] and [`revise`] number its revisions.
//! 3. [`advance`] lets the latest revision into the clusters whose turn it is, or takes it back.
//!
//! All that these remember is in the [`RolloutStatus`] that they return. It is stored before anything is delivered.

mod advance;
mod content;
mod policies;
mod stages;

use navarch_api::rollout::{Part, Phase, Revision, RolloutStatus, STATUS_VERSION};

pub use self::advance::{Advanced, Health, Report, Situation, advance};
pub use self::content::Content;
pub use self::policies::{Activity, RolloutPolicies};
pub use self::stages::{Outline, outline};

/// What the clusters have when an object comes under a policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Baseline {
    /// The object as it is, or nothing while its first delivery needs no staging.
    Current,
    /// Something of which there is no revision, or nothing. They keep that until their stage's turn.
    Unknown,
}

/// The status of an object's first revision.
pub fn begin(parts: Vec<Part>, baseline: Baseline) -> RolloutStatus {
    RolloutStatus {
        version: STATUS_VERSION,
        revision: 1,
        stable_revision: (baseline == Baseline::Current).then_some(1),
        revisions: vec![Revision { number: 1, parts }],
        ..RolloutStatus::default()
    }
}

/// Takes `parts` for the object as it is now, or for its deletion if there are none. A change starts a revision from
/// the first stage, and every cluster keeps what it has until its turn.
pub fn revise(status: &mut RolloutStatus, parts: Vec<Part>) {
    admit_arrivals(status, &parts);
    if status.latest().is_some_and(|latest| is_made_of(latest, &parts)) {
        return;
    }
    let number = status.revision.saturating_add(1);
    // Going back to the last good state is a rollback, which waits for nothing.
    if status.stable().is_some_and(|stable| is_made_of(stable, &parts)) {
        status.stable_revision = Some(number);
    }
    status.revisions.push(Revision { number, parts });
    (status.revision, status.phase, status.failure) = (number, Phase::Progressing, String::new());
}

/// A dependency that has only just appeared is a first delivery: the revisions that lacked it get it at once.
fn admit_arrivals(status: &mut RolloutStatus, parts: &[Part]) {
    let is_new = |part: &&Part| status.parts().all(|known| known.resource != part.resource);
    let arrivals: Vec<_> = parts.iter().skip(1).filter(is_new).cloned().collect();
    for revision in status.revisions.iter_mut().filter(|revision| revision.parts.first() == parts.first()) {
        revision.parts.extend_from_slice(&arrivals);
    }
}

fn is_made_of(revision: &Revision, parts: &[Part]) -> bool {
    revision.parts.len() == parts.len() && parts.iter().all(|part| revision.parts.contains(part))
}
