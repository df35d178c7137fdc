//! Durations in flags, written as `kubectl` takes them.

use std::time::Duration;

pub fn parse(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse::<jiff::SignedDuration>().ok().and_then(|duration| duration.try_into().ok());
    parsed.ok_or("write a duration such as 30s or 5m")
}

pub fn positive(text: &str) -> Result<Duration, &'static str> {
    Some(parse(text)?).filter(|duration| !duration.is_zero()).ok_or("write a duration above zero, such as 30s")
}

/// The life of a certificate or token.
pub fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let lifetime = parse(text)?;
    let is_sensible = (Duration::from_secs(60)..=Duration::from_secs(87_600 * 3600)).contains(&lifetime);
    if is_sensible {
        Ok(Duration::from_secs(lifetime.as_secs()))
    } else {
        Err("write a duration between 1m and 87600h")
    }
}
