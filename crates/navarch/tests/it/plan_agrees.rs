//! `plan --live` says exactly what the controllers then do, for random workloads and random edits of their files.
//!
//! | Setting | Meaning |
//! |---|---|
//! | `NAVARCH_PLAN_SEED` | Fixes the workloads and the edits |
//! | `NAVARCH_PLAN_ROUNDS` | How many times the files are edited, planned and applied |
//! | `NAVARCH_PLAN_KEEP_GOING` | Seconds after which a round that disagrees is only noted, to list every disagreement |

mod copies;
mod files;

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::ensure;
use fastrand::Rng;
use serde_json::Value;

use self::copies::{Copies, Prediction};
use self::files::{Files, Id};
use crate::harness::{Fleet, eventually, run, setting};

const SEED: u64 = 1;
const ROUNDS: u64 = 20;
const NAMESPACES: usize = 3;
/// A round ends once the hub and the members have stood still for this long. A later change fails the next round.
const QUIET: Duration = Duration::from_millis(300);

#[test]
fn the_controllers_do_what_a_live_plan_says() {
    let (seed, rounds) = (setting("NAVARCH_PLAN_SEED", SEED), setting("NAVARCH_PLAN_ROUNDS", ROUNDS));
    let fleet = Fleet::unstarted();
    fleet.up(&["--members", "3", "--no-nodes"]).ok();
    let namespaces: Vec<_> = (0..NAMESPACES).map(|_| fleet.namespace("agree").name.clone()).collect();
    let mut trial = Trial::new(&fleet, &namespaces);

    let mut files = Files::without_workloads(Rng::with_seed(seed), &namespaces);
    trial.round("policies", &files);
    files.add_workloads();
    trial.round("workloads", &files);
    for number in 1..=rounds {
        let edits = files.edit();
        trial.round(&format!("seed {seed}, round {number}: {edits}"), &files);
    }

    assert!(trial.disagreements.is_empty(), "{}", trial.disagreements.join("\n\n"));
    assert_eq!(copies::read(&fleet, &namespaces).unwrap(), trial.copies, "a copy changed after the last round");
    if (seed, rounds) == (SEED, ROUNDS) {
        assert_eq!(Vec::from_iter(trial.actions), ["Create", "Delete", "Hold", "Release", "Update"]);
    }
}

struct Trial<'a> {
    fleet: &'a Fleet,
    namespaces: &'a [String],
    /// What the hub was last given.
    applied: files::Objects,
    /// What the members held at the end of the last round.
    copies: Copies,
    /// Every action that a plan has had.
    actions: BTreeSet<String>,
    disagreements: Vec<String>,
}

impl<'a> Trial<'a> {
    fn new(fleet: &'a Fleet, namespaces: &'a [String]) -> Self {
        let (applied, copies, actions, disagreements) = Default::default();
        Self { fleet, namespaces, applied, copies, actions, disagreements }
    }

    fn round(&mut self, title: &str, files: &Files) {
        println!("{title}");
        let plan = self.plan(files);
        let prediction = Prediction::new(&plan);
        println!("{prediction}");
        self.actions.extend(prediction.actions());
        self.apply(files, &plan);
        self.copies = self.wait_for(title, &prediction);

        // A released copy would be in the way of a later one, which a plan cannot know.
        for (place, _) in self.copies.extract_if(.., |_, copy| !copy.is_managed) {
            let member = self.fleet.members().into_iter().find(|member| member.name == place.cluster).unwrap();
            member.within(&place.object.namespace).delete(&place.object.kind, &place.object.name);
        }
    }

    fn plan(&self, files: &Files) -> Value {
        let mut command = self.fleet.navarch_command();
        command.args(["plan", "--live", "--prune", "-o", "json", "-f", "-"]);
        let outcome = run(&mut command, &documents(files.objects.values()));
        // It exits with 1 if it shows a workload that cannot be delivered.
        assert!(matches!(outcome.code, Some(0 | 1)), "{outcome:#?}");
        serde_json::from_str(&outcome.stdout).unwrap_or_else(|error| panic!("{error}: {outcome:#?}"))
    }

    fn apply(&mut self, files: &Files, plan: &Value) {
        let hub = self.fleet.hub();
        let changed = files.objects.iter().filter(|(id, object)| self.applied.get(id) != Some(object));
        let changed = documents(changed.map(|(_, object)| object));
        if !changed.is_empty() {
            let apply = ["apply", "--validate=false", "-f", "-"];
            run(hub.within("").kubectl_command().args(apply), &changed).ok();
        }

        let pruned: BTreeSet<_> = self.applied.keys().filter(|id| !files.objects.contains_key(id)).cloned().collect();
        let deletions = plan["hub"].as_array().unwrap().iter().filter(|change| change["action"] == "Delete");
        assert_eq!(BTreeSet::from_iter(deletions.map(Id::named_in)), pruned, "the plan prunes other objects");
        for Id { kind, namespace, name } in &pruned {
            hub.within(namespace).delete(kind, name);
        }
        for Id { kind, namespace, name } in &pruned {
            hub.within(namespace).wait_gone(kind, name);
        }
        self.applied = files.objects.clone();
    }

    /// Waits until the fleet has come to rest as predicted, and returns what the members then hold.
    fn wait_for(&mut self, title: &str, prediction: &Prediction) -> Copies {
        let (start, keep_going) = (Instant::now(), setting("NAVARCH_PLAN_KEEP_GOING", u64::MAX));
        eventually(&format!("the members to be as planned in {title}"), || {
            let (bindings, copies) = self.observe()?;
            let verdict = prediction.check(&self.copies, &copies);
            if let Err(error) = &verdict
                && start.elapsed().as_secs() >= keep_going
            {
                self.disagreements.push(format!("{title}\n{error}"));
                return Ok(copies);
            }
            verdict?;
            sleep(QUIET);
            let (later_bindings, later_copies) = self.observe()?;
            ensure!(later_bindings == bindings && later_copies == copies, "the fleet is still changing");
            Ok(copies)
        })
    }

    /// The versions of the bindings, and the members' copies. A graceful move waits for health, so this gives it.
    fn observe(&self) -> anyhow::Result<(Vec<Value>, Copies)> {
        for member in self.fleet.members() {
            for deployment in member.within("").list("deployment")? {
                member.report_ready(&deployment)?;
            }
        }
        let bindings = self.fleet.hub().within("").list("resourcebinding")?;
        let versions = bindings.iter().map(|binding| binding["metadata"]["resourceVersion"].clone()).collect();
        Ok((versions, copies::read(self.fleet, self.namespaces)?))
    }
}

fn documents<'a>(objects: impl Iterator<Item = &'a Value>) -> String {
    objects.map(|object| format!("{object}\n")).collect()
}
