//! One namespace's flood of edits does not hold up another namespace.
//!
//! The test asserts only that each change gets through while the flood runs. With `--nocapture` it prints how long each
//! took, so it is also the measurement.
//!
//! | Setting | Meaning |
//! |---|---|
//! | `NAVARCH_FLOOD_DEPLOYMENTS` | How many Deployments are edited, each with a copy in two members |
//! | `NAVARCH_FLOOD_RATE` | The edits a second to aim at |
//! | `NAVARCH_FLOOD_HEAD_START` | How many edits are made before the other namespace's first change |
//! | `NAVARCH_FLOOD_SECONDS` | When the flood ends, if the other namespace is not done by then |
//! | `NAVARCH_BENCH_PROGRAM` | Another build to measure |

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::json;

use crate::harness::{Api, Fleet, Namespace, deployment, eventually, eventually_eq, only, policy, setting};

/// Enough requests at once to keep the hub busy when it cannot take the rate.
const EDITORS: usize = 8;

#[test]
fn another_namespace_gets_through_a_flood_of_edits() {
    let fleet = Fleet::benchmarked(&["--members", "3", "--no-nodes"]);
    let (noisy, quiet) = (fleet.namespace("noisy"), fleet.namespace("quiet"));
    let deployments = setting("NAVARCH_FLOOD_DEPLOYMENTS", 200);
    fill(&noisy, deployments);
    prepare(&quiet);

    let flood = Flood::new(noisy.hub.clone(), deployments);
    thread::scope(|scope| {
        let _stop = StopOnDrop(&flood);
        for _ in 0..EDITORS {
            scope.spawn(|| flood.edit());
        }
        let head_start = setting("NAVARCH_FLOOD_HEAD_START", 3 * deployments);
        eventually("the flood's head start", || {
            ensure!(flood.edits() >= head_start, "{} edits", flood.edits());
            Ok(())
        });

        flood.measure("first delivery", || {
            quiet.hub.apply(&deployment("new", 1));
            quiet.wait_placed("deployment", "new", "member1=1");
        });
        flood.measure("policy edit", || {
            quiet.hub.apply(&policy("moved", "Deployment/moved", &only("member2")));
            quiet.wait_placed("deployment", "moved", "member2=1");
        });
        flood.measure("failover", || fail_over(&quiet));
        flood.measure("status", || {
            let member = quiet.member(1);
            member.report_ready(&member.get("deployment", "watched").unwrap()).unwrap();
            quiet.hub.wait_for("deployment", "watched", |template| template["status"]["readyReplicas"] == 1);
        });
        let (edits, seconds) = (flood.edits(), flood.start.elapsed().as_secs_f64());
        println!(
            "{edits} edits of {deployments} Deployments in {seconds:.1} s: {:.0} a second",
            edits as f64 / seconds
        );
    });
}

fn fill(noisy: &Namespace, deployments: u64) {
    noisy.hub.apply(&policy("all", "Deployment", &only("member1, member2")));
    for number in 0..deployments {
        noisy.hub.apply(&deployment(&format!("app-{number}"), 1));
    }
    for member in &noisy.members[..2] {
        eventually_eq("the flood's Deployments", deployments as usize, || Ok(member.list("deployment")?.len()));
    }
}

/// Every change ends in a member that the flood reaches too.
fn prepare(quiet: &Namespace) {
    let third_then_first = "{placement: {clusterAffinities: [{affinityName: home, clusterNames: [member3]},
                                                             {affinityName: spare, clusterNames: [member1]}]}}";
    quiet.hub.apply(&policy("evicted", "Deployment/evicted", third_then_first));
    for name in ["new", "moved", "watched"] {
        quiet.hub.apply(&policy(name, &format!("Deployment/{name}"), &only("member1")));
    }
    for (name, placed) in [("evicted", "member3=1"), ("moved", "member1=1"), ("watched", "member1=1")] {
        quiet.hub.apply(&deployment(name, 1));
        quiet.wait_placed("deployment", name, placed);
    }
}

/// From the taint until the old copy is gone, which takes a delivery, a status and a removal.
fn fail_over(quiet: &Namespace) {
    let taint = json!({"key": "example.com/outage", "effect": "NoExecute"});
    quiet.hub.patch("cluster", "member3", json!({"spec": {"taints": [taint]}}));
    let replacement = quiet.member(1).wait_for("deployment", "evicted", |_| true);
    quiet.member(1).report_ready(&replacement).unwrap();
    quiet.member(3).wait_gone("deployment", "evicted");
}

struct Flood {
    hub: Api,
    deployments: u64,
    rate: u64,
    start: Instant,
    limit: Duration,
    begun: AtomicU64,
    accepted: AtomicU64,
    is_stopped: AtomicBool,
}

/// Ends the flood however the test ends.
struct StopOnDrop<'a>(&'a Flood);

impl Flood {
    fn new(hub: Api, deployments: u64) -> Self {
        Self {
            hub,
            deployments,
            rate: setting("NAVARCH_FLOOD_RATE", 100),
            start: Instant::now(),
            // Longer than all of the test's deadlines together, so that by default only those can fail it.
            limit: Duration::from_secs(setting("NAVARCH_FLOOD_SECONDS", 900)),
            begun: AtomicU64::default(),
            accepted: AtomicU64::default(),
            is_stopped: AtomicBool::default(),
        }
    }

    /// Gives one Deployment after another a new image.
    fn edit(&self) {
        let _stop = StopOnDrop(self);
        while self.is_running() {
            let number = self.begun.fetch_add(1, Ordering::Relaxed);
            let due = Duration::from_secs_f64(number as f64 / self.rate as f64);
            sleep(due.saturating_sub(self.start.elapsed()));
            let image = format!("example.com/app:edit-{number}");
            let patch = json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": image}]);
            self.hub.patch("deployment", &format!("app-{}", number % self.deployments), patch);
            self.accepted.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn measure(&self, what: &str, change: impl FnOnce()) {
        let (start, edits) = (Instant::now(), self.edits());
        change();
        println!("{what}: {:.2} s, beside {} edits", start.elapsed().as_secs_f64(), self.edits() - edits);
        assert!(self.is_running(), "the {what} got through only after the flood");
    }

    fn edits(&self) -> u64 {
        self.accepted.load(Ordering::Relaxed)
    }

    fn is_running(&self) -> bool {
        !self.is_stopped.load(Ordering::Relaxed) && self.start.elapsed() < self.limit
    }
}

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.is_stopped.store(true, Ordering::Relaxed);
    }
}
