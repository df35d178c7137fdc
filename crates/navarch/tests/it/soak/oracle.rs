//! What must be true once the faults have ended: nothing lost, nothing leaked, nothing foreign touched, nothing stuck.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use navarch_membership::works::Wanted;
use serde_json::{Value, json};

use super::model::Model;
use super::rig::Rig;
use super::slot::{CRD, MEMBERS, NAMESPACE, RIVAL, Role, identify};
use crate::harness::{Api, condition, config_map, eventually, run, yaml};

const DATA_KINDS: [&str; 3] = ["PersistentVolumeClaim", "CustomResourceDefinition", "Namespace"];
/// How long a check waits before it says what for.
const PATIENCE: Duration = Duration::from_secs(40);
/// Leaves the processors to navarch.
const PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// Counted from 0.
    pub member: usize,
    pub kind: String,
    pub name: String,
}

#[derive(Default)]
pub struct Oracle {
    /// The metadata of each object of someone else's.
    foreign: BTreeMap<Place, Value>,
    /// What the last plan said.
    planned: BTreeMap<Place, Value>,
    /// Each object that held data at the last check, with its UID and whether it was placed there.
    data: BTreeMap<Place, (Value, bool)>,
    /// How many orphans have been pruned.
    pub pruned: usize,
}

/// What a check puts up with.
#[derive(Clone, Copy, PartialEq)]
pub enum Allowing {
    Nothing,
    /// Works that wait for a late write.
    LateWrites,
    /// Those, and after a restore the copies that `prune` lists as orphans and deletes.
    Orphans,
}

impl Place {
    fn new(cluster: &str, (kind, name): (String, String)) -> Self {
        Self { member: cluster.rsplit_once("member").unwrap().1.parse::<usize>().unwrap() - 1, kind, name }
    }

    pub fn holds_data(&self) -> bool {
        DATA_KINDS.contains(&self.kind.as_str())
    }

    /// Whether someone else has an object in it.
    fn is_occupied(&self) -> bool {
        self.member == 1 && [CRD, NAMESPACE].contains(&self.name.as_str())
    }
}

impl Oracle {
    /// Puts objects in the members that are not this hub's: one plain, one of another hub, and one in a template's way.
    pub fn new(rig: &Rig) -> Self {
        let mut oracle = Self::default();
        for api in rig.members.iter().map(|member| &member.api) {
            let mut lookalike = yaml(&config_map("lookalike", "{owner: another hub}"));
            lookalike["metadata"]["labels"] =
                json!({"karmada.io/managed": "true", "work.karmada.io/permanent-id": "other"});
            lookalike["metadata"]["annotations"] = json!({"work.karmada.io/namespace": format!("karmada-es-{}", api.name), "work.karmada.io/name": "other"});
            let rival = (api.name == "member2").then(|| config_map(RIVAL, "{owner: them}"));
            for object in [config_map("bystander", "{owner: them}"), lookalike.to_string()].into_iter().chain(rival) {
                oracle.add_foreign(api, &object);
            }
        }
        oracle
    }

    /// Two more, once the second member has the hub's CRD and namespace.
    pub fn add_occupants(&mut self, rig: &Rig) {
        let api = &rig.members[1].api;
        self.add_foreign(api, "{apiVersion: soak.example.com/v1, kind: Widget, metadata: {name: theirs}}");
        self.add_foreign(&api.within(NAMESPACE), &config_map("lodger", "{owner: them}"));
    }

    fn add_foreign(&mut self, api: &Api, object: &str) {
        let stored = api.apply(object);
        self.foreign.insert(Place::new(&api.name, identify(&stored)), stored["metadata"].clone());
    }

    /// Where the last check found a copy.
    pub fn places(&self) -> Vec<Place> {
        self.planned.keys().filter(|place| !self.foreign.contains_key(place)).cloned().collect()
    }

    /// Waits until all is as it must be, and returns the number of copies.
    pub fn check(&mut self, model: &Model, rig: &Rig, allowing: Allowing) -> usize {
        self.planned = plan(model, rig);
        let mut told = Instant::now();
        let held = eventually("the fleet to be as planned", || {
            std::thread::sleep(PAUSE);
            self.look(model, rig, allowing).inspect_err(|error| {
                if told.elapsed() > PATIENCE {
                    println!("still waiting: {error:#}");
                    told = Instant::now();
                }
            })
        });
        let data = held.into_iter().filter(|(place, _)| place.holds_data());
        let noted = |(place, copy): (Place, Value)| {
            (place.clone(), (copy["metadata"]["uid"].clone(), self.planned.contains_key(&place)))
        };
        self.data = data.map(noted).collect();
        assert!(!rig.pods[1..].iter().any(|pods| pods.has_seen_broken()), "a broken release has passed its canary");
        self.places().len()
    }

    fn look(&mut self, model: &Model, rig: &Rig, allowing: Allowing) -> anyhow::Result<BTreeMap<Place, Value>> {
        self.check_records(model, &rig.hub.api, allowing)?;
        let held = self.read_members(rig)?;
        self.check_data(model, &held)?;
        let checked = self.check_copies(&held);
        if checked.is_err() && allowing == Allowing::Orphans {
            self.prune_orphans(rig)?;
        }
        checked.map(|()| held)
    }

    /// All that the members hold, but for the objects of others, which must be as they were.
    fn read_members(&self, rig: &Rig) -> anyhow::Result<BTreeMap<Place, Value>> {
        let mut held = BTreeMap::new();
        for api in rig.members.iter().map(|member| &member.api) {
            for kind in ["Deployment", "ConfigMap", "ClusterRole"].into_iter().chain(DATA_KINDS) {
                for object in api.select(kind, "slot")? {
                    let name = object["metadata"]["name"].as_str().unwrap().to_owned();
                    held.insert(Place::new(&api.name, (kind.to_owned(), name)), object);
                }
            }
        }
        for (place, metadata) in &self.foreign {
            let api = rig.members[place.member].api.within(metadata["namespace"].as_str().unwrap_or_default());
            let found = api.find(&place.kind, &place.name)?.unwrap_or_default();
            assert_eq!(found["metadata"], *metadata, "{place:?} is not ours, and has changed");
        }
        Ok(held)
    }

    fn check_data(&self, model: &Model, held: &BTreeMap<Place, Value>) -> anyhow::Result<()> {
        for (place, (uid, was_placed)) in &self.data {
            let is_there = held.get(place).is_some_and(|copy| copy["metadata"]["uid"] == *uid);
            match model.deleted.get(&(place.kind.clone(), place.name.clone())) {
                None => assert!(is_there, "{place:?} held data and is gone, though its template was not deleted"),
                Some(true) if !was_placed => {
                    assert!(is_there, "{place:?} was released, and has gone with its template")
                }
                Some(true) => ensure!(!is_there || place.is_occupied(), "{place:?} has outlived its template"),
                Some(false) => {}
            }
        }
        Ok(())
    }

    fn check_copies(&self, held: &BTreeMap<Place, Value>) -> anyhow::Result<()> {
        let mut copies = Vec::new();
        for (place, copy) in held {
            ensure!(copy["metadata"]["deletionTimestamp"].is_null(), "{place:?} is still being deleted");
            let labels = &copy["metadata"]["labels"];
            let (is_managed, is_released) =
                (labels["karmada.io/managed"] == "true", labels["navarch.io/released"] == "true");
            match self.planned.get(place).map(content) {
                Some(planned) => {
                    ensure!(content(copy) == planned, "{place:?} holds {}, not {planned}", content(copy));
                    ensure!(is_managed, "{place:?} has lost its label");
                }
                // An occupied orphan cannot be pruned.
                None if place.is_occupied() || (place.holds_data() && is_released && !is_managed) => continue,
                None => {}
            }
            copies.push(place.clone());
        }
        same("copies", copies, self.places())
    }

    fn prune_orphans(&mut self, rig: &Rig) -> anyhow::Result<()> {
        for member in MEMBERS {
            let prune = |args: &[&str]| {
                let printed =
                    rig.fleet.navarch(&[&["prune", member, "--cluster-context", member, "-o", "json"], args].concat());
                anyhow::Ok(serde_json::from_str::<Value>(&printed.result()?)?["objects"].as_array().unwrap().clone())
            };
            for orphan in prune(&["--dry-run"])?.iter().filter(|it| it["state"] == "Orphaned") {
                let (kind, name) = (orphan["kind"].as_str().unwrap(), orphan["name"].as_str().unwrap());
                let place = Place::new(member, (kind.to_owned(), name.to_owned()));
                assert!(!self.foreign.contains_key(&place), "{place:?} is not ours, and is listed as an orphan");
                if !place.is_occupied() {
                    self.data.remove(&place);
                    self.pruned += prune(&[&format!("{kind}/{name}"), "--yes"])?.len();
                }
            }
        }
        Ok(())
    }

    fn check_records(&mut self, model: &Model, hub: &Api, allowing: Allowing) -> anyhow::Result<()> {
        let lasting = |kinds: &[&str]| lasting(hub, kinds, allowing);
        lasting(&["namespace", "customresourcedefinition"])?;
        let policies = lasting(&["propagationpolicy", "clusterpropagationpolicy"])?;
        same("policies", policies.iter().map(identify), model.slots().iter().flat_map(|it| &it.policy).map(identify))?;

        let bindings = lasting(&["resourcebinding", "clusterresourcebinding"])?;
        let is_for =
            |binding: &Value, template: &Value| binding["spec"]["resource"]["uid"] == template["metadata"]["uid"];
        for binding in &bindings {
            let mut templates = model.slots().iter().flat_map(|slot| &slot.template);
            ensure!(templates.any(|template| is_for(binding, template)), "its template is gone: {binding}");
        }
        for slot in model.slots().iter().filter(|slot| slot.role != Role::Rival) {
            let Some(template) = slot.claimed() else { continue };
            let binding = bindings.iter().find(|binding| is_for(binding, template));
            let binding = binding.with_context(|| format!("{:?} has no binding", identify(template)))?;
            let applied = if slot.is_broken { "False" } else { "True" };
            ensure!(says(binding, "FullyApplied", applied), "FullyApplied is not {applied}: {binding}");
            ensure!(condition(binding, "navarch.io/Settled")["status"] != "False", "it is on the move: {binding}");
            if slot.role == Role::Staged {
                let rollouts = Value::from(lasting(&["stagedrollout"])?);
                let is_complete = rollouts[0]["status"]["phase"] == "Complete";
                ensure!(is_complete != slot.is_broken && rollouts[1].is_null(), "the rollouts are {rollouts}");
            }
        }

        let mut places = Vec::new();
        for work in lasting(&["work"])? {
            let manifest = &work["spec"]["workload"]["manifests"][0];
            if manifest["metadata"]["labels"]["slot"].is_string() {
                let place = Place::new(work["metadata"]["namespace"].as_str().unwrap(), identify(manifest));
                let applied = if self.foreign.contains_key(&place) { "False" } else { "True" };
                ensure!(says(&work, "Applied", applied), "Applied is not {applied}: {work}");
                if is_frozen(model, &bindings, &place) {
                    self.planned.entry(place.clone()).and_modify(|planned| *planned = manifest.clone());
                }
                places.push(place);
            }
        }
        same("Works", places, self.planned.keys().cloned())
    }
}

fn plan(model: &Model, rig: &Rig) -> BTreeMap<Place, Value> {
    let mut command = rig.fleet.navarch_command();
    command.args(["plan", "-o", "json", "-n", &rig.hub.api.namespace, "-f", "-"]);
    let plan = run(&mut command, &Value::from(model.files()).to_string()).json();
    let stories = ["workloads", "unclaimed"].into_iter().flat_map(|list| plan[list].as_array().unwrap());
    let copies = stories.flat_map(|story| story["clusters"].as_array().unwrap());
    let copies = copies.map(|it| (it["name"].as_str().unwrap(), &it["manifest"]));
    let namespaces = model.slots().iter().filter(|slot| slot.role == Role::Namespace).flat_map(|slot| &slot.template);
    let synced = namespaces.flat_map(|namespace| MEMBERS.map(|member| (member, namespace)));
    copies.chain(synced).map(|(member, manifest)| (Place::new(member, identify(manifest)), manifest.clone())).collect()
}

/// A dependency that only unclaimed workloads need stays as it was last delivered, which depends on timing.
fn is_frozen(model: &Model, bindings: &[Value], place: &Place) -> bool {
    let bound = |binding: &Value| binding["spec"]["resource"]["name"].clone();
    let is_unclaimed = |parent: &Value| {
        let workload = bindings.iter().find(|it| it["metadata"]["name"] == parent["name"]).map(bound);
        model
            .slots()
            .iter()
            .flat_map(|slot| &slot.unclaimed)
            .any(|[it, _]| workload.as_ref() == Some(&it["metadata"]["name"]))
    };
    let binding = bindings.iter().find(|it| bound(it) == place.name && it["spec"]["placement"].is_null());
    binding.and_then(|it| it["spec"]["requiredBy"].as_array()).is_some_and(|parents| parents.iter().all(is_unclaimed))
}

/// All objects of these kinds, unless one of them waits for a finalizer.
fn lasting(hub: &Api, kinds: &[&str], allowing: Allowing) -> anyhow::Result<Vec<Value>> {
    let list = |kind: &&str| if *kind == "work" { hub.works(Wanted::Labelled("")) } else { hub.within("").list(kind) };
    let mut objects = kinds.iter().map(list).collect::<anyhow::Result<Vec<_>>>()?.concat();
    objects.retain(|it| allowing == Allowing::Nothing || condition(it, "navarch.io/Released")["status"] != "False");
    for object in &mut objects {
        object["metadata"]["managedFields"].take();
        ensure!(object["metadata"]["deletionTimestamp"].is_null(), "it is still being deleted: {object}");
    }
    Ok(objects)
}

fn says(object: &Value, kind: &str, status: &str) -> bool {
    let condition = condition(object, kind);
    condition["status"] == status && condition["observedGeneration"] == object["metadata"]["generation"]
}

/// All of an object that comes from its template and overrides.
fn content(object: &Value) -> Value {
    let mut labels = object["metadata"]["labels"].as_object().cloned().unwrap_or_default();
    labels.retain(|key, _| !key.contains("karmada.io/") && key != "kubernetes.io/metadata.name");
    json!([labels, object["spec"], object["data"], object["rules"]])
}

fn same<T: Ord + Debug>(
    what: &str,
    found: impl IntoIterator<Item = T>,
    wanted: impl IntoIterator<Item = T>,
) -> anyhow::Result<()> {
    let (found, wanted) = (BTreeSet::from_iter(found), BTreeSet::from_iter(wanted));
    let (lost, leaked) = (Vec::from_iter(wanted.difference(&found)), Vec::from_iter(found.difference(&wanted)));
    ensure!(found == wanted, "{what} lost: {lost:?}; leaked: {leaked:?}");
    Ok(())
}
