//! How long to wait before sending again a request that a server has turned away for now.

use std::time::Duration;

use http::{HeaderMap, header};

use crate::Error;

/// For a proxy or a load balancer that limits the rate, and names no time.
const USUAL_PAUSE: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

/// `None` if the refusal is no request to come back. `waited` is the sum of this request's earlier pauses.
pub(crate) fn pause(refusal: &Error, headers: &HeaderMap, waited: Duration) -> Option<Duration> {
    // After any other code the request may have had its effect, or the caller needs to hear of it.
    let Error::Refused { code: code @ (429 | 503), reason, message } = refusal else { return None };
    let seconds = headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    match seconds.map(Duration::from_secs) {
        // The cache of a new kind fills in a few milliseconds, but the header counts in seconds.
        Some(asked) if message.contains("storage is (re)initializing") => Some(asked.min(waited).max(SHORTEST_PAUSE)),
        Some(asked) => Some(asked.max(SHORTEST_PAUSE)),
        None if *code == 429 && reason.is_empty() => Some(USUAL_PAUSE),
        None => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(code: u16, retry_after: Option<&str>, body: &str, expected_millis: Option<u128>) {
        let headers = retry_after.into_iter().map(|value| (header::RETRY_AFTER, value.parse().unwrap())).collect();
        let pause = pause(&Error::refused(code, body.as_bytes()), &headers, Duration::ZERO);
        assert_eq!(pause.map(|pause| pause.as_millis()), expected_millis);
    }

    #[test]
    fn only_a_request_to_come_back_is_followed() {
        check(429, Some("7"), "Too many requests", Some(7000));
        check(429, Some("0"), "", Some(100));
        check(429, None, "slow down", Some(1000));
        check(429, Some("1"), r#"{"reason": "TooManyRequests", "message": "storage is (re)initializing"}"#, Some(100));
        check(429, None, r#"{"reason": "TooManyRequests", "message": "Cannot evict pod"}"#, None);
        check(503, Some("5"), "", Some(5000));
        check(503, None, "", None);
        check(504, Some("1"), "Too large resource version", None);
    }
}
