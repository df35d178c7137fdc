//! Gathers the edits that arrive together, as from one `helm upgrade`.

use jiff::Timestamp;
use navarch_api::rollout::Settling;

use super::advance::{after, timer_start};

/// Edits that never pause become a revision all the same, after this many times the policy's `settleSeconds`.
const LONGEST: u32 = 12;

/// Notes `edits`, which stands for all that differs from the latest revision. Returns when that is to become the next.
pub fn settle(settling: &mut Option<Settling>, edits: String, seconds: u32, now: Timestamp) -> Timestamp {
    let start = if seconds == 0 { now.into() } else { timer_start(now) };
    // Time spent on a fault does not count.
    settling.take_if(|it| it.is_stalled());
    let settling = settling.get_or_insert_with(|| Settling { since: start, ..Settling::default() });
    if settling.edits != edits {
        (settling.edits, settling.last_edit) = (edits, start);
    }
    settling.waits_for = format!("the edits to pause for {seconds}s");
    after(settling.last_edit, seconds).min(after(settling.since, seconds.saturating_mul(LONGEST)))
}
