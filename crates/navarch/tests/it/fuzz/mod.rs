//! Valid inputs, changed at random, for the parsers written here. Each is taken or refused, and none causes a panic.
//!
//! `NAVARCH_FUZZ_SEED` chooses other cases, and `NAVARCH_FUZZ_SCALE` multiplies their number.

mod files;
mod mutate;
mod requests;
mod values;

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

use crate::harness::setting;

/// Runs `check`, which says whether its input was taken, on `cases` inputs from `make`.
#[track_caller]
fn fuzz<T: Debug>(cases: u64, mut make: impl FnMut(&mut Rng) -> T, mut check: impl FnMut(&T) -> bool) {
    let (seed, cases) = (setting("NAVARCH_FUZZ_SEED", 1), cases * setting("NAVARCH_FUZZ_SCALE", 1));
    let (mut random, mut taken) = (Rng::with_seed(seed), 0);
    for case in 0..cases {
        let input = make(&mut random);
        match catch_unwind(AssertUnwindSafe(|| check(&input))) {
            Ok(is_taken) => taken += u64::from(is_taken),
            Err(_) => panic!("case {case} of seed {seed} fails: {input:?}"),
        }
    }
    println!("{}: {taken} of {cases} taken", std::panic::Location::caller());
    // Otherwise the cases stop at the parser's first check, or never meet one.
    assert!((cases / 100).max(1) <= taken && taken < cases, "{taken} of {cases} inputs were taken");
}
