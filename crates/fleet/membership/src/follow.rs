//! For the controllers that keep a Cluster true to another object: a hosted tenant, or a Secret.

use std::collections::HashSet;

use navarch_api::cluster::Cluster;
use navarch_api::{Labels, condition, keys};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

/// The annotations in which a Cluster records what it took from its source.
pub struct Marks {
    /// The keys of the labels that came from there. Those that others add to the Cluster stay.
    pub copied: &'static str,
    /// A digest of what the hub's credentials were made from.
    pub access: &'static str,
}

impl Marks {
    /// The merge patch that gives `cluster` these labels and this digest, unless it has them.
    pub fn update(&self, cluster: &Cluster, labels: &Labels, access: Option<&str>) -> Option<Value> {
        let earlier = cluster.annotation(self.copied).unwrap_or_default().split(',');
        let dropped = earlier.filter(|key| !labels.contains_key(*key) && cluster.label(key).is_some());
        let changed = labels.iter().filter(|(key, value)| cluster.label(key) != Some(value));
        let changes: Map<_, _> = dropped
            .map(|key| (key.to_owned(), Value::Null))
            .chain(changed.map(|(key, value)| (key.clone(), json!(value))))
            .collect();
        let copied = Vec::from_iter(labels.keys().map(String::as_str)).join(",");
        let is_current = cluster.annotation(self.copied) == Some(&copied) && cluster.annotation(self.access) == access;
        let annotations = json!({self.copied: copied, self.access: access});
        (!changes.is_empty() || !is_current)
            .then(|| json!({"metadata": {"uid": cluster.metadata.uid, "labels": changes, "annotations": annotations}}))
    }
}

/// Karmada's own labels change what the hub does, so no source can set them.
pub fn is_karmadas_label(key: &str) -> bool {
    key.split_once('/').is_some_and(|(domain, _)| domain.ends_with("karmada.io"))
}

/// Whether the hub has tried the cluster, and failed.
pub fn is_failing(cluster: &Cluster) -> bool {
    condition::find(&cluster.status.conditions, keys::condition::READY).is_some_and(|ready| !ready.is_true())
}

/// The names that a worker is joining or removing. Two sources may want the same.
#[derive(Default)]
pub struct NameLocks(Mutex<HashSet<String>>);

pub struct NameLock<'a> {
    locks: &'a NameLocks,
    name: &'a str,
}

impl NameLocks {
    pub fn try_lock<'a>(&'a self, name: &'a str) -> Option<NameLock<'a>> {
        let is_free = self.0.lock().insert(name.to_owned());
        is_free.then(|| NameLock { locks: self, name })
    }
}

impl Drop for NameLock<'_> {
    fn drop(&mut self) {
        self.locks.0.lock().remove(self.name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(has: Value, copied: &str, wanted: Value, changes: Option<Value>) {
        let marks = Marks { copied: "copied", access: "access" };
        let metadata = json!({"labels": has, "annotations": {"copied": copied}});
        let cluster = Cluster { metadata: serde_json::from_value(metadata).unwrap(), ..Cluster::default() };
        let patch = marks.update(&cluster, &serde_json::from_value(wanted).unwrap(), None);
        assert_eq!(patch.map(|patch| patch["metadata"]["labels"].clone()), changes);
    }

    #[test]
    fn only_the_sources_own_labels_follow_it() {
        check(json!({"a": "1", "theirs": "x"}), "a", json!({"a": "1"}), None);
        check(json!({"a": "1", "theirs": "x"}), "a", json!({"a": "2"}), Some(json!({"a": "2"})));
        check(json!({"a": "1", "theirs": "x"}), "a", json!({"b": "1"}), Some(json!({"a": null, "b": "1"})));
    }
}
