//! A fleet is changed at random while parts of it fail. After each round, the members hold exactly what `plan` says.
//!
//! The seed fixes the changes, the faults and their order. How they fall among navarch's own steps differs each time.

mod faults;
mod model;
mod oracle;
mod pods;
mod process;
mod proxy;
mod pull;
mod rig;
mod slot;

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;

use self::faults::{DECK, Fault, Side};
use self::model::Model;
use self::oracle::{Allowing, Oracle};
use self::rig::Rig;
use crate::harness::{Fleet, setting};

const CHANGES_PER_ROUND: usize = 18;
/// How long a round's faults last after its last step.
const AFTERMATH: Duration = Duration::from_millis(1500);
/// How long a Work waits for a late write.
const IN_FLIGHT: Duration = Duration::from_secs(120);
/// A process needs a few rounds to have met everything once, so fewer than this say nothing of its memory.
const ROUNDS_TO_JUDGE_MEMORY: usize = 16;
const TOLERATED_GROWTH: f64 = 1.1;

#[test]
fn one_of_each_fault() {
    soak(1, DECK.len(), Allowing::LateWrites);
}

#[test]
#[ignore = "takes twenty minutes; see docs/reference/reliability.md"]
fn long() {
    check_flat(&soak(setting("NAVARCH_SOAK_SEED", 1), setting("NAVARCH_SOAK_FAULTS", 340) as usize, Allowing::Nothing));
}

/// Returns the memory of navarch's last process after each of its rounds.
fn soak(seed: u64, faults: usize, at_the_end: Allowing) -> Vec<f64> {
    let fleet = Fleet::benchmarked(&["--members", "3", "--no-nodes"]);
    fleet.hub().share_works_as_asked();
    let (mut random, mut rig) = (Rng::with_seed(seed), Rig::new(&fleet, seed));
    let mut oracle = Oracle::new(&rig);
    let mut model = Model::new(&mut random, &mut rig);
    oracle.check(&model, &rig, Allowing::LateWrites);
    oracle.add_occupants(&rig);

    let (started, rounds) = (Instant::now(), faults::deal(faults, &mut random));
    let mut memory = Vec::new();
    for (number, round) in (1..).zip(&rounds) {
        println!("round {number}: {round:?}");
        let mut steps = Vec::from_iter(round.iter().map(Some).chain([None; CHANGES_PER_ROUND]));
        random.shuffle(&mut steps);
        model.begin_round();
        let mut allowing = Allowing::LateWrites;
        for side in [Side::Hub, Side::Members].into_iter().filter(|side| round.contains(&Fault::Restore(*side))) {
            rig.take_snapshot(side);
            allowing = Allowing::Orphans;
        }
        for step in steps {
            match step {
                Some(fault) => fault.strike(&mut random, &mut rig, &mut model, &oracle),
                None => model.change(&mut random, &mut rig),
            }
            sleep(Duration::from_millis(random.u64(..150)));
        }
        sleep(AFTERMATH);
        rig.recover();
        let recovered = Instant::now();
        let copies = oracle.check(&model, &rig, allowing);
        if round.contains(&Fault::KillNavarch) {
            memory.clear();
        }
        let (mebibytes, seconds) = (rig.navarch.memory(), recovered.elapsed().as_secs_f64());
        memory.push(mebibytes);
        println!("round {number}: {copies} copies right after {seconds:.1} s; {mebibytes:.1} MiB");
    }

    model.begin_round();
    model.clear(&mut rig);
    if at_the_end == Allowing::Nothing {
        sleep(IN_FLIGHT / 2);
    }
    assert_eq!(oracle.check(&model, &rig, at_the_end), 0);
    assert!(!(fleet.log("navarch") + &fleet.log("agent")).contains("panicked"), "navarch has panicked");
    let (tally, struck) = (rig.tally(), rounds.concat().len());
    println!(
        "seed {seed}: {struck} faults in {} s; {} orphans pruned; {tally:?}",
        started.elapsed().as_secs(),
        oracle.pruned
    );
    for answer in proxy::ANSWERS {
        assert!(tally.contains_key(answer), "the faults did not bite: navarch was never told {answer}");
    }
    memory
}

/// Compares the last quarter of a process's life with the second.
fn check_flat(memory: &[f64]) {
    assert!(
        memory.len() >= ROUNDS_TO_JUDGE_MEMORY,
        "the run was too short to judge memory; ask for 200 faults or more"
    );
    let quarter = memory.len() / 4;
    let mean = |from: usize| memory[from..from + quarter].iter().sum::<f64>() / quarter as f64;
    let (early, late) = (mean(quarter), mean(memory.len() - quarter));
    println!("one process over {} rounds: {early:.1} MiB early, {late:.1} MiB late", memory.len());
    assert!(late <= early * TOLERATED_GROWTH, "its memory grows");
}
