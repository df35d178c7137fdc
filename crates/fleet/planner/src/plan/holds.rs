//! Ends the holds whose time is up. Every later step takes the binding's holds as they stand, and reads no clock for them.

use jiff::Timestamp;
use navarch_api::binding::Binding;
use navarch_api::hold::Holds;

use super::snapshot::Snapshot;
use crate::action::Plan;

/// Returns when the next one ends.
pub fn expire(snapshot: &Snapshot, binding: &mut Binding, plan: &mut Plan) -> Option<Timestamp> {
    let mut holds = Holds::of(binding);
    let over = Vec::from_iter(holds.0.extract_if(.., |_, hold| hold.until().0 <= snapshot.now));
    if !over.is_empty() {
        holds.store(&mut binding.metadata);
    }
    for (cluster, hold) in over {
        let message = format!("{cluster}: the hold by {} ended at {}", hold.by, hold.until());
        plan.note(snapshot.template().subject(), "HoldExpired", message);
    }
    holds.next_end()
}
