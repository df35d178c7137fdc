//! Whether certificates are being renewed in time.

use jiff::{SignedDuration, Timestamp};
use navarch_hub::expiries::{self, Expiries, Expiry};
use navarch_pki::Validity;
use navarch_runtime::Client;

use crate::finding::relative;
use crate::{Check, Finding};

const CHECK: Check = Check::Certificates;
const RENEWER: &str =
    "whatever renews them is not running: run `navarch init` or `navarch up` again, or look at the operator";
/// Replacing an authority takes planning.
const AUTHORITY_NOTICE: SignedDuration = SignedDuration::from_hours(365 * 24);

/// The caller's own certificate, if it needs attention.
pub fn own(pem: &str, now: Timestamp) -> Option<Finding> {
    let validity = Validity::of(pem).ok()?;
    let (end, fix) = (relative(validity.end, now), "get a current kubeconfig; a copy is not renewed");
    if now >= validity.end {
        return Some(CHECK.failed(format!("your kubeconfig's certificate expired {end}"), fix));
    }
    is_overdue(validity.renewal(), validity.end, now)
        .then(|| CHECK.warning(format!("your kubeconfig's certificate expires {end}"), fix))
}

pub async fn of_hub(hub: &Client, now: Timestamp) -> Vec<Finding> {
    match expiries::read(hub).await {
        Ok(Some(expiries)) => judge(&expiries, now),
        Ok(None) => vec![CHECK.skipped("navarch does not renew this hub's certificates, so it has no record of them")],
        Err(error) => vec![CHECK.skipped(format!("{error:#}"))],
    }
}

fn judge(expiries: &Expiries, now: Timestamp) -> Vec<Finding> {
    let first_of = |chosen: &dyn Fn(&Expiry) -> bool| {
        let chosen: Vec<_> = expiries.iter().filter(|(_, expiry)| chosen(expiry)).collect();
        let (name, expiry) = chosen.iter().min_by_key(|(_, expiry)| expiry.expires)?;
        let verb = if expiry.expires <= now { "expired" } else { "expires" };
        let others = if chosen.len() > 1 { format!(", the first of {}", chosen.len()) } else { String::new() };
        Some((format!("{name} {verb} {}{others}", relative(expiry.expires, now)), expiry.expires <= now))
    };
    let trouble = |(message, has_expired), fix| {
        if has_expired { CHECK.failed(message, fix) } else { CHECK.warning(message, fix) }
    };
    let leaves = first_of(&|it| it.renewal.is_some_and(|renewal| is_overdue(renewal, it.expires, now)));
    let authorities = first_of(&|it| it.renewal.is_none() && it.expires.duration_since(now) < AUTHORITY_NOTICE);
    let replace = "an authority is not renewed: `navarch rotate authority` replaces the hub's own; for another, move to a new hub";
    let found: Vec<_> =
        leaves.map(|it| trouble(it, RENEWER)).into_iter().chain(authorities.map(|it| trouble(it, replace))).collect();
    if found.is_empty() { Vec::from_iter(first_of(&|_| true).map(|(message, _)| CHECK.ok(message))) } else { found }
}

/// A renewal that is due has a tenth of the remaining time in which to happen.
pub fn is_overdue(renewal: Timestamp, expiry: Timestamp, now: Timestamp) -> bool {
    now.duration_since(renewal) > expiry.duration_since(renewal) / 10
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(number: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + number * 86_400).unwrap()
    }

    #[track_caller]
    fn check(today: i64, expected: &[&str]) {
        let leaf = |renewal, end| Expiry { expires: day(end), renewal: Some(day(renewal)) };
        let authority = Expiry { expires: day(1000), renewal: None };
        let expiries = [("a".into(), leaf(200, 300)), ("b".into(), leaf(250, 350)), ("ca".into(), authority)].into();
        let found = judge(&expiries, day(today));
        assert_eq!(Vec::from_iter(found.iter().map(|it| format!("{:?}: {}", it.outcome, it.message))), expected);
    }

    #[test]
    fn a_missed_renewal_is_told_long_before_the_expiry() {
        check(205, &["Ok: a expires in 95 days, the first of 3"]);
        check(220, &["Warning: a expires in 80 days"]);
        check(310, &["Failed: a expired 10 days ago, the first of 2"]);
        check(700, &["Failed: a expired 400 days ago, the first of 2", "Warning: ca expires in 300 days"]);
    }
}
