//! The clock, in the forms that stored objects and queues take.

use std::time::Duration;

use jiff::Timestamp;
use navarch_api::Time;

pub fn now() -> Time {
    Timestamp::now().into()
}

/// Zero if the moment has passed.
pub fn until(moment: Timestamp) -> Duration {
    moment.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}
