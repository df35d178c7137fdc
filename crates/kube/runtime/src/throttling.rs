//! How long to wait before sending again a request that a server has turned away for now.

use std::time::Duration;

use http::{HeaderMap, header};

use crate::Error;

/// For a proxy or a load balancer that limits the rate, and names no time.
const USUAL_PAUSE: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

/// What to do while the server's own cache of a kind is filling.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Filling {
    Wait,
    /// For a watch, which can list from etcd instead, and has its own backoff.
    Fail,
}

/// `None` if the refusal is no request to come back. `waited` is the sum of this request's earlier pauses.
pub(crate) fn pause(refusal: &Error, headers: &HeaderMap, waited: Duration, filling: Filling) -> Option<Duration> {
    // After any other code the request may have had its effect, or the caller needs to hear of it.
    let Error::Refused { code: code @ (429 | 503), reason, message } = refusal else { return None };
    let seconds = headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    match seconds.map(Duration::from_secs) {
        // The cache of a new kind fills in a few milliseconds, but the header counts in seconds.
        Some(asked) if message.contains("storage is (re)initializing") => {
            (filling == Filling::Wait).then(|| asked.min(waited).max(SHORTEST_PAUSE))
        }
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
        let pause = pause(&Error::refused(code, body.as_bytes()), &headers, Duration::ZERO, Filling::Wait);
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

    #[test]
    fn a_watch_does_not_wait_for_the_servers_cache() {
        let headers = HeaderMap::from_iter([(header::RETRY_AFTER, 2.into())]);
        let pause = |body: &[u8]| pause(&Error::refused(429, body), &headers, Duration::ZERO, Filling::Fail);
        assert_eq!(pause(b"storage is (re)initializing"), None);
        assert_eq!(pause(b"Too many requests"), Some(Duration::from_secs(2)));
    }
}
