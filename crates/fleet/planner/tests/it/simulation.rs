//! The whole planner under random edits, mistakes, outages and restarts, with only dirty keys and due timers replanned.
//!
//! A failure is shrunk, and prints its seed, its events and every write. `PROPTEST_CASES` asks for more runs, and
//! `PROPTEST_RNG_SEED` for other ones.

mod controllers;
mod copies;
mod events;
mod mistakes;
mod releases;
mod safety;
mod settled;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use self::controllers::Controllers;
use self::events::{Event, Outage};
use crate::hub::CLUSTERS;

/// Each event is followed by up to so many turns of the controllers.
fn simulate(run: &mut Controllers, opening: &[Event], events: &[(Event, usize)]) -> Result<(), String> {
    for event in opening {
        event.happen(run)?;
    }
    run.settle()?;
    for (event, turns) in events {
        event.happen(run)?;
        run.take_turns(*turns)?;
    }
    Event::Settle.happen(run)?;

    // Once all is well for long enough, nothing is left over.
    for cluster in CLUSTERS {
        Event::Cluster(cluster, Outage::None).happen(run)?;
    }
    Event::Limit(usize::MAX).happen(run)?;
    for _ in 0..4 {
        run.settle()?;
        Event::Wait(400).happen(run)?;
    }
    Event::SettleAndRestart.happen(run)?;
    settled::works_match_bindings(&run.hub)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 50, max_shrink_iters: 200, ..Config::default() })]

    #[test]
    fn a_hub_destroys_nothing_and_always_settles(
        seed in any::<u64>().no_shrink(),
        opening in events::opening(),
        events in prop::collection::vec((events::any_event(), prop::sample::select(vec![500, 0, 2, 6, 20])), 1..30),
    ) {
        let mut run = Controllers::new(seed);
        if let Err(broken) = simulate(&mut run, &opening, &events) {
            return Err(TestCaseError::fail(format!("seed {seed}:\n{}\nbroken: {broken}\n", run.log.join("\n"))));
        }
    }
}
