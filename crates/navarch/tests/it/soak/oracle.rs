//! What must be true once the faults have ended: nothing lost, nothing leaked, nothing foreign touched, nothing stuck.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::model::{Model, RIVAL, identify};
use super::rig::Rig;
use crate::harness::{Api, condition, config_map, eventually, run, yaml};

/// Leaves the processors to navarch.
const PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// Counted from 0.
    pub member: usize,
    pub kind: String,
    pub name: String,
}

pub struct Oracle {
    /// The version of each object of someone else's.
    foreign: BTreeMap<Place, Value>,
    /// What the last plan said.
    planned: BTreeMap<Place, Value>,
}

impl Place {
    fn new(cluster: &str, (kind, name): (String, String)) -> Self {
        Self { member: cluster.rsplit_once("member").unwrap().1.parse::<usize>().unwrap() - 1, kind, name }
    }
}

impl Oracle {
    /// Puts objects in the members that are not this hub's: one plain, one of another hub, and one in a template's way.
    pub fn new(rig: &Rig) -> Self {
        let mut foreign = BTreeMap::new();
        for api in rig.members.iter().map(|member| &member.api) {
            let mut lookalike = yaml(&config_map("lookalike", "{owner: another hub}"));
            lookalike["metadata"]["labels"] =
                json!({"karmada.io/managed": "true", "work.karmada.io/permanent-id": "other"});
            lookalike["metadata"]["annotations"] = json!({"work.karmada.io/namespace": format!("karmada-es-{}", api.name), "work.karmada.io/name": "other"});
            let rival = (api.name == "member2").then(|| config_map(RIVAL, "{owner: them}"));
            for object in [config_map("bystander", "{owner: them}"), lookalike.to_string()].into_iter().chain(rival) {
                let stored = api.apply(&object);
                foreign.insert(Place::new(&api.name, identify(&stored)), stored["metadata"]["resourceVersion"].clone());
            }
        }
        Self { foreign, planned: BTreeMap::new() }
    }

    /// Where the last check found a copy.
    pub fn places(&self) -> Vec<Place> {
        self.planned.keys().filter(|place| !self.foreign.contains_key(place)).cloned().collect()
    }

    /// Waits until all is as it must be, and returns the number of copies.
    pub fn check(&mut self, model: &Model, rig: &Rig) -> usize {
        self.planned = plan(model, rig);
        eventually("the fleet to be as planned", || {
            std::thread::sleep(PAUSE);
            self.check_records(model, &rig.hub.api)?;
            self.check_members(rig)
        });
        self.places().len()
    }

    fn check_members(&self, rig: &Rig) -> anyhow::Result<()> {
        let mut held = BTreeMap::new();
        for (member, api) in rig.members.iter().map(|member| &member.api).enumerate() {
            for (kind, labels) in [("Deployment", ""), ("ConfigMap", ""), ("ClusterRole", "slot")] {
                for object in api.select(kind, labels)? {
                    let name = object["metadata"]["name"].as_str().unwrap().to_owned();
                    held.insert(Place { member, kind: kind.to_owned(), name }, object);
                }
            }
        }
        for (place, version) in &self.foreign {
            let found = held.remove(place).unwrap_or_default();
            assert_eq!(found["metadata"]["resourceVersion"], *version, "{place:?} is not ours, and has become {found}");
        }
        same("copies", held.keys().cloned(), self.places())?;
        for (place, copy) in &held {
            let (found, planned) = (content(copy), content(&self.planned[place]));
            ensure!(found == planned, "{place:?} holds {found}, not {planned}");
            ensure!(copy["metadata"]["labels"]["karmada.io/managed"] == "true", "{place:?} has lost its label");
        }
        Ok(())
    }

    fn check_records(&self, model: &Model, hub: &Api) -> anyhow::Result<()> {
        let policies = lasting(hub, &["propagationpolicy", "clusterpropagationpolicy"])?;
        same("policies", policies.iter().map(identify), model.policies().map(identify))?;

        let bindings = lasting(hub, &["resourcebinding", "clusterresourcebinding"])?;
        let is_for =
            |binding: &Value, template: &Value| binding["spec"]["resource"]["uid"] == template["metadata"]["uid"];
        for binding in &bindings {
            ensure!(model.templates().any(|template| is_for(binding, template)), "its template is gone: {binding}");
        }
        for template in model.claimed().filter(|template| template["metadata"]["name"] != RIVAL) {
            let binding = bindings.iter().find(|binding| is_for(binding, template));
            let binding = binding.with_context(|| format!("{:?} has no binding", identify(template)))?;
            ensure!(says(binding, "FullyApplied", "True"), "it is not reported as applied: {binding}");
        }

        let mut places = Vec::new();
        for work in lasting(hub, &["work"])? {
            let manifest = &work["spec"]["workload"]["manifests"][0];
            if manifest["metadata"]["labels"]["slot"].is_string() {
                let place = Place::new(work["metadata"]["namespace"].as_str().unwrap(), identify(manifest));
                let applied = if self.foreign.contains_key(&place) { "False" } else { "True" };
                ensure!(says(&work, "Applied", applied), "Applied is not {applied}: {work}");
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
    copies
        .map(|it| (Place::new(it["name"].as_str().unwrap(), identify(&it["manifest"])), it["manifest"].clone()))
        .collect()
}

/// All objects of these kinds, unless one of them waits for a finalizer.
fn lasting(hub: &Api, kinds: &[&str]) -> anyhow::Result<Vec<Value>> {
    let mut objects = kinds.iter().map(|kind| hub.within("").list(kind)).collect::<anyhow::Result<Vec<_>>>()?.concat();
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
    labels.retain(|key, _| !key.contains("karmada.io/"));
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
