//! What the members hold, and whether they got there as a plan said.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use super::files::Id;
use crate::harness::Fleet;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub object: Id,
    pub cluster: String,
}

#[derive(Debug, PartialEq)]
pub struct MemberCopy {
    uid: Value,
    pub is_managed: bool,
    fields: Fields,
}

pub type Copies = BTreeMap<Place, MemberCopy>;

/// Each scalar of an object, under its path as a plan spells it.
type Fields = BTreeMap<String, Value>;

/// The entries of a plan's `changes`, each with the manifest for its cluster.
pub struct Prediction(BTreeMap<Place, (Value, Value)>);

pub fn read(fleet: &Fleet, namespaces: &[String]) -> anyhow::Result<Copies> {
    let mut copies = Copies::new();
    for member in fleet.members() {
        for kind in ["Deployment", "ConfigMap"] {
            for object in member.within("").list(kind)? {
                let metadata = &object["metadata"];
                let id = Id::new(kind, metadata["namespace"].as_str().unwrap(), metadata["name"].as_str().unwrap());
                if !namespaces.contains(&id.namespace) || id.name == "kube-root-ca.crt" {
                    continue;
                }
                let is_managed = metadata["labels"]["karmada.io/managed"] == "true";
                let copy = MemberCopy { uid: metadata["uid"].clone(), is_managed, fields: content(&object) };
                copies.insert(Place { object: id, cluster: member.name.clone() }, copy);
            }
        }
    }
    Ok(copies)
}

impl Prediction {
    pub fn new(plan: &Value) -> Self {
        let mut changes = BTreeMap::new();
        for story in items(&plan["workloads"]).chain(items(&plan["unclaimed"])) {
            for change in items(&story["changes"]) {
                let placed = items(&story["clusters"]).find(|placed| placed["name"] == change["cluster"]);
                let manifest = placed.map_or(Value::Null, |placed| placed["manifest"].clone());
                let place = Place { object: Id::named_in(story), cluster: change["cluster"].as_str().unwrap().into() };
                changes.insert(place, (change.clone(), manifest));
            }
        }
        Self(changes)
    }

    pub fn actions(&self) -> impl Iterator<Item = String> {
        self.0.values().map(|(change, _)| action(change).to_owned())
    }

    /// Fails with every place that did not go from `before` to `after` as predicted.
    pub fn check(&self, before: &Copies, after: &Copies) -> anyhow::Result<()> {
        let places: BTreeSet<_> = self.0.keys().chain(before.keys()).chain(after.keys()).collect();
        let mut faults = Vec::new();
        for place in places {
            let (before, after) = (before.get(place), after.get(place));
            let (said, verdict) = match self.0.get(place) {
                Some((change, manifest)) => (action(change), check_change(change, manifest, before, after)),
                None => ("nothing", check_unchanged(before, after)),
            };
            if let Err(error) = verdict {
                faults.push(format!("{} in {}: the plan says {said}, but {error}", place.object, place.cluster));
            }
        }
        ensure!(faults.is_empty(), "{}", faults.join("\n"));
        Ok(())
    }
}

impl fmt::Display for Prediction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (Place { object, cluster }, (change, _)) in &self.0 {
            writeln!(f, "    {} {object} in {cluster}: {}", action(change), change["why"]["message"])?;
        }
        Ok(())
    }
}

fn check_change(
    change: &Value,
    manifest: &Value,
    before: Option<&MemberCopy>,
    after: Option<&MemberCopy>,
) -> anyhow::Result<()> {
    match action(change) {
        "Hold" => return check_unchanged(before, after),
        "Create" => {
            ensure!(before.is_none(), "the copy was there before");
            check_manifest(manifest, after.context("there is no copy")?)?;
        }
        "Update" => {
            let (before, after) = same_object(before, after)?;
            check_manifest(manifest, after)?;
            // A suspended Work holds the latest manifest, so the hub cannot know what the member has missed.
            if change["why"]["message"].as_str().is_some_and(|why| why.ends_with("that the cluster has missed")) {
                return check_replicas(&change["replicasAfter"], Some(after));
            }
            let (said, done) = (changed_fields(change), differences(&before.fields, &after.fields));
            ensure!(said == done, "what changed is {done:?}, not {said:?}");
        }
        "Delete" => {
            ensure!(before.is_some(), "there was no copy");
            ensure!(after.is_none(), "the copy is still there");
        }
        "Release" => {
            let (before, after) = same_object(before, after)?;
            ensure!(!after.is_managed, "the copy is still managed");
            ensure!(before.fields == after.fields, "it changed: {:?}", differences(&before.fields, &after.fields));
            return check_replicas(&change["replicasBefore"], Some(before));
        }
        other => bail!("{other} does not follow from editing files"),
    }
    check_replicas(&change["replicasBefore"], before)?;
    check_replicas(&change["replicasAfter"], after)
}

fn check_unchanged(before: Option<&MemberCopy>, after: Option<&MemberCopy>) -> anyhow::Result<()> {
    if before.is_none() {
        ensure!(after.is_none(), "a copy was made");
        return Ok(());
    }
    let (before, after) = same_object(before, after)?;
    ensure!(after.is_managed, "the copy was released");
    ensure!(before.fields == after.fields, "it changed: {:?}", differences(&before.fields, &after.fields));
    Ok(())
}

fn same_object<'a>(
    before: Option<&'a MemberCopy>,
    after: Option<&'a MemberCopy>,
) -> anyhow::Result<(&'a MemberCopy, &'a MemberCopy)> {
    let (before, after) = (before.context("there was no copy")?, after.context("the copy was deleted")?);
    ensure!(before.uid == after.uid, "the copy was deleted and made again");
    Ok((before, after))
}

fn check_manifest(manifest: &Value, copy: &MemberCopy) -> anyhow::Result<()> {
    ensure!(copy.is_managed, "the copy is not managed");
    let differences = differences(&content(manifest), &copy.fields);
    ensure!(differences.is_empty(), "from the manifest to the copy: {differences:?}");
    Ok(())
}

fn check_replicas(said: &Value, copy: Option<&MemberCopy>) -> anyhow::Result<()> {
    let replicas = match copy {
        None => &Value::Null,
        Some(copy) => match copy.fields.get("spec.replicas") {
            Some(replicas) => replicas,
            None => return Ok(()),
        },
    };
    ensure!(said == replicas, "the replicas are {replicas}, not {said}");
    Ok(())
}

/// All of an object that comes from its template and overrides.
fn content(object: &Value) -> Fields {
    let mut fields = Fields::new();
    flatten("metadata.labels", &object["metadata"]["labels"], &mut fields);
    fields.retain(|path, _| !path.contains("karmada.io/") && !path.contains("navarch.io/"));
    flatten("spec", &object["spec"], &mut fields);
    flatten("data", &object["data"], &mut fields);
    fields
}

/// The `fields` of a change, in the form of [`differences`].
fn changed_fields(change: &Value) -> Vec<String> {
    let (mut before, mut after) = (Fields::new(), Fields::new());
    for field in items(&change["fields"]) {
        let path = field["path"].as_str().unwrap();
        flatten(path, &field["before"], &mut before);
        flatten(path, &field["after"], &mut after);
    }
    differences(&before, &after)
}

fn differences(before: &Fields, after: &Fields) -> Vec<String> {
    let show = |fields: &Fields, path: &str| fields.get(path).map_or("-".to_owned(), Value::to_string);
    let paths: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let changed = paths.into_iter().filter(|path| before.get(*path) != after.get(*path));
    changed.map(|path| format!("{path}: {} -> {}", show(before, path), show(after, path))).collect()
}

fn flatten(path: &str, value: &Value, fields: &mut Fields) {
    match value {
        Value::Null => {}
        Value::Object(entries) => {
            for (key, entry) in entries {
                flatten(&format!("{path}.{key}"), entry, fields);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                let name = item["name"].as_str().map_or(index.to_string(), str::to_owned);
                flatten(&format!("{path}[{name}]"), item, fields);
            }
        }
        scalar => drop(fields.insert(path.to_owned(), scalar.clone())),
    }
}

fn action(change: &Value) -> &str {
    change["action"].as_str().unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
