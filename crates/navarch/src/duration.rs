//! Durations in flags, written as `kubectl` takes them.

use std::time::Duration;

pub fn parse(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse::<jiff::SignedDuration>().ok().and_then(|duration| duration.try_into().ok());
    parsed.ok_or("write a duration such as 30s or 5m")
}
