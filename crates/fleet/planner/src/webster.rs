//! Divides a whole number among weighted parties by Webster's method.
//!
//! Shares sum to the total unless no weight is positive, no share shrinks as the total grows, and the
//! cost does not depend on the total.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use navarch_api::names::fnv1a;

/// Returns one share for each of `parties`, in their order.
///
/// `uid` decides whether exact ties favour the first or the last name, so that the odd replicas of many
/// workloads do not all land on one cluster.
pub(crate) fn divide(total: i32, parties: &[(&str, i64)], uid: &str) -> Vec<i32> {
    let weighted = || parties.iter().enumerate().filter(|(_, (_, weight))| *weight > 0);
    let sum: i128 = weighted().map(|(_, (_, weight))| i128::from(*weight)).sum();
    // Rounding takes less than one seat from each party, so this many can be handed out pro rata at once.
    let certain = (i128::from(total) - weighted().count() as i128).max(0);
    let last_name_first = !uid.is_empty() && fnv1a(uid.as_bytes()) % 2 == 1;
    let mut bids: BinaryHeap<Bid> = weighted()
        .map(|(index, &(name, weight))| {
            let seats = (i128::from(weight) * certain / sum) as i32;
            Bid { index, name, weight, seats, last_name_first }
        })
        .collect();
    for _ in bids.iter().map(|bid| bid.seats).sum()..total {
        let Some(mut winner) = bids.peek_mut() else { break };
        winner.seats += 1;
    }
    let mut shares = vec![0; parties.len()];
    for bid in bids {
        shares[bid.index] = bid.seats;
    }
    shares
}

/// A party's claim to the next seat. The greatest wins.
#[derive(PartialEq, Eq)]
struct Bid<'a> {
    index: usize,
    name: &'a str,
    weight: i64,
    seats: i32,
    last_name_first: bool,
}

impl Bid<'_> {
    fn quotient(&self) -> f64 {
        self.weight as f64 / (2.0 * f64::from(self.seats) + 1.0)
    }
}

impl Ord for Bid<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_name = || if self.last_name_first { self.name.cmp(other.name) } else { other.name.cmp(self.name) };
        self.quotient().total_cmp(&other.quotient()).then(other.seats.cmp(&self.seats)).then_with(by_name)
    }
}

impl PartialOrd for Bid<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(total: i32, weights: &[i64], uid: &str, expected: &[i32]) {
        let parties: Vec<_> = ["a", "b", "c"].into_iter().zip(weights.iter().copied()).collect();
        assert_eq!(divide(total, &parties, uid), expected);
    }

    #[test]
    fn shares_follow_the_weights() {
        check(6, &[1, 2, 3], "", &[1, 2, 3]);
        check(9, &[1, 3], "", &[2, 7]);
        check(5, &[0, 1, -4], "", &[0, 5, 0]);
        check(5, &[0, 0], "", &[0, 0]);
    }

    #[test]
    fn a_tie_goes_to_fewer_seats_and_then_by_uid() {
        check(2, &[1, 3], "", &[1, 1]);
        check(3, &[1, 1], "", &[2, 1]);
        check(3, &[1, 1], "a", &[2, 1]);
        check(3, &[1, 1], "b", &[1, 2]);
    }

    #[test]
    fn extreme_numbers_neither_overflow_nor_take_long() {
        check(i32::MAX, &[i64::MAX, i64::MAX], "", &[1 << 30, (1 << 30) - 1]);
        check(-3, &[1], "", &[0]);
    }
}
