//! Which stored certificates are kept, and when each is next looked at.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use navarch_pki::{Authority, Credential, Leaf, Validity};
use navarch_runtime::Next;
use parking_lot::Mutex;

use crate::keys::KeyPool;
use crate::names::annotation;
use crate::stored::Stored;

/// A certificate that has less than this left is renewed, unless navarch itself makes them shorter.
pub const DEADLINE: SignedDuration = SignedDuration::from_hours(24);
/// A timer does not count the time that a machine is suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(6 * 3600);

/// The earliest moment at which any step of a pass wants another.
#[derive(Default)]
pub struct Requeue(Mutex<Option<Duration>>);

impl Requeue {
    pub fn after(&self, delay: Duration) {
        let mut earliest = self.0.lock();
        *earliest = Some(earliest.unwrap_or(LONGEST_SLEEP).min(delay));
    }

    pub fn at(&self, moment: Timestamp) {
        self.after(moment.duration_since(Timestamp::now()).try_into().unwrap_or_default());
    }

    pub fn next(&self) -> Next {
        self.0.lock().map_or(Next::Done, Next::After)
    }
}

pub struct Issuer<'a> {
    pub authority: &'a Authority,
    pub lifetime: SignedDuration,
    pub keys: &'a KeyPool,
    pub requeue: &'a Requeue,
}

impl Issuer<'_> {
    /// `held`, which was read from `secret`, if it is still good for `leaf`. Otherwise a new one.
    pub async fn ensure(&self, secret: &Stored, held: Option<Credential>, leaf: &Leaf) -> anyhow::Result<Credential> {
        if let Some(held) = held
            && self.can_keep(secret, &held, leaf)
        {
            return Ok(held);
        }
        // The write of this one starts another pass, which schedules its renewal.
        Ok(self.authority.issue_for(self.keys.take().await?, leaf, Timestamp::now(), self.lifetime)?)
    }

    /// Also schedules the renewal of a certificate that is not due yet.
    fn can_keep(&self, secret: &Stored, held: &Credential, leaf: &Leaf) -> bool {
        if secret.wants_rotation() {
            return false;
        }
        let now = Timestamp::now();
        let Ok(validity) = self.authority.accept(held, leaf, now) else { return false };
        // Renewing a certificate that ends with its authority would gain nothing, and so would never stop.
        if validity.end >= self.authority.expiry() || secret.annotation(annotation::PAUSED).is_some() {
            return true;
        }
        let due = due(validity, self.lifetime);
        if now >= due {
            return false;
        }
        self.requeue.at(due);
        true
    }
}

/// When a third of the certificate's life is left, or at the deadline if that comes first.
fn due(validity: Validity, next_lifetime: SignedDuration) -> Timestamp {
    validity.renewal().min(validity.end.checked_sub(DEADLINE.min(next_lifetime / 3)).unwrap_or(validity.end))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// All in hours from the certificate's issue.
    #[track_caller]
    fn check(life: i64, next_life: i64, expected: i64) {
        let hour = |count: i64| Timestamp::from_second(1_800_000_000 + count * 3600).unwrap();
        let validity = Validity { start: hour(0) - SignedDuration::from_mins(5), end: hour(life) };
        assert_eq!(due(validity, SignedDuration::from_hours(next_life)), hour(expected));
    }

    #[test]
    fn a_certificate_is_due_early_enough_and_a_new_one_never_at_once() {
        check(9000, 9000, 6000);
        check(30, 9000, 6);
        check(3, 3, 2);
    }
}
