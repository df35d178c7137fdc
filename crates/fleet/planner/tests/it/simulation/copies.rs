//! Members that run what a release sends them, and object if it comes out of order.
//!
//! Every object has a `spec.version`. It is unhealthy, or its Job fails, where its `spec.breaks` names the cluster. A
//! `spec.needs` lists the objects that must be there first, at that version, and complete if they are Jobs.

use std::collections::{BTreeMap, BTreeSet};

use navarch_api::Key;
use navarch_api::observation::{Observation, Outcome};
use navarch_api::work::{ManifestStatus, ResourceHealth, ResourceIdentifier};
use serde_json::{Value, json};

use crate::hub::Hub;

#[derive(Default)]
pub struct Copies {
    /// By cluster and name.
    all: BTreeMap<(String, String), Copy>,
    /// The cluster, name and version of each Job that has completed.
    pub completed: BTreeSet<(String, String, u64)>,
    /// The same for each start of one, in order.
    pub started: Vec<(String, String, u64)>,
    /// Each cluster, name and version that there has been. What comes back keeps no order.
    known: BTreeSet<(String, String, u64)>,
    /// Whether nothing has to keep an order, because no release is there yet.
    pub is_unordered: bool,
    /// Whether `spec.breaks` has no effect, as after someone has mended the cause.
    pub is_mended: bool,
}

struct Copy {
    version: u64,
    /// For a Job: whether it has succeeded, once it has ended.
    ending: Option<bool>,
}

impl Copies {
    /// The cluster's objects, as `api@2 web@2`.
    pub fn list(&self, cluster: &str) -> String {
        let copies = self.all.iter().filter(|((at, _), _)| at == cluster);
        Vec::from_iter(copies.map(|((_, name), copy)| format!("{name}@{}", copy.version))).join(" ")
    }

    pub fn versions(&self, cluster: &str) -> impl Iterator<Item = u64> {
        self.all.iter().filter(move |((at, _), _)| at == cluster).map(|(_, copy)| copy.version)
    }

    /// Does as the Work asks. Returns whether the copy has more to report.
    pub fn deliver(&mut self, hub: &mut Hub, key: &Key, log: &mut Vec<String>) -> Result<bool, String> {
        let work = hub.index().work(key).expect("the caller has it").work.clone();
        let (object, cluster) = (work.object.as_ref().expect("it has an object"), work.cluster());
        let id = (cluster.to_owned(), object.name.clone());
        if work.terminating {
            self.all.remove(&id).inspect(|_| log.push(format!("    {cluster} loses {}", object.name)));
            hub.dry_run.answer(key, ResourceHealth::Healthy);
            return Ok(false);
        }
        let spec = work.full().spec.workload.manifests.remove(0)["spec"].take();
        let (version, is_job) = (spec["version"].as_u64().expect("it has a version"), object.kind == "Job");
        let is_broken = !self.is_mended && spec["breaks"].as_str().is_some_and(|names| names.contains(cluster));
        let run = (cluster.to_owned(), object.name.clone(), version);
        match self.all.get_mut(&id) {
            Some(copy) if copy.version == version => {
                if is_job && copy.ending.is_none() {
                    copy.ending = Some(!is_broken);
                    self.completed.extend((!is_broken).then_some(run));
                }
            }
            Some(_) if is_job => return Err(format!("{cluster} cannot change Job {} in place", object.name)),
            _ => {
                log.push(format!("    {cluster} gets {}@{version}", object.name));
                if self.known.insert(run.clone()) && !self.is_unordered {
                    self.check_order(cluster, &object.name, version, &spec["needs"])?;
                }
                if is_job && (work.has_finished || self.completed.contains(&run)) {
                    return Err(format!("{cluster} runs {}@{version} again", object.name));
                }
                self.started.extend(is_job.then_some(run));
                self.all.insert(id.clone(), Copy { version, ending: None });
            }
        }
        let ending = self.all[&id].ending;
        let condition =
            |has_succeeded| json!({"type": if has_succeeded { "Complete" } else { "Failed" }, "status": "True"});
        let is_healthy = if is_job { ending != Some(false) } else { !is_broken };
        let status = ManifestStatus {
            identifier: ResourceIdentifier {
                group: object.group.clone(),
                kind: object.kind.clone(),
                ..Default::default()
            },
            status: ending.map(|it| json!({"conditions": [condition(it)]})),
            health: Some(if is_healthy { ResourceHealth::Healthy } else { ResourceHealth::Unhealthy }),
            drift: None,
        };
        let outcome = Some(Outcome::Applied { recreated: false });
        let observation = Observation { generation: work.generation, outcome, objects: vec![status] };
        hub.dry_run.index.observe(key, &work.uid, observation, hub.dry_run.now);
        Ok(is_job && ending.is_none())
    }

    fn check_order(&self, cluster: &str, name: &str, version: u64, needs: &Value) -> Result<(), String> {
        let is_there = |needed: &str| match needed.starts_with("migrate") {
            true => self.completed.contains(&(cluster.to_owned(), needed.to_owned(), version)),
            false => self.all.get(&(cluster.to_owned(), needed.to_owned())).is_some_and(|it| it.version >= version),
        };
        let mut needs = needs.as_array().into_iter().flatten().filter_map(Value::as_str);
        match needs.find(|needed| !is_there(needed)) {
            Some(needed) => Err(format!("{cluster} gets {name}@{version} before {needed}")),
            None => Ok(()),
        }
    }
}
