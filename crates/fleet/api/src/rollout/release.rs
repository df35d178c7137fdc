//! A release: the objects that one policy moves through its stages together.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{GROUP, RolloutPolicy};
use crate::validate::{Fault, Field, is_label_key};
use crate::{Gvk, ObjectRef, is_default};

/// What a StagedRollout names in place of an object. No such kind is served.
pub const RELEASE_KIND: &str = "Release";
/// On the StagedRollout of a release, as `"true"`.
pub const RELEASE_LABEL: &str = "navarch.io/release";
/// On a template: an integer that orders it among its release's objects in each cluster.
pub const WAVE_ANNOTATION: &str = "navarch.io/wave";
/// The wave of Namespaces and CRDs that name none.
pub const FIRST_WAVE: i32 = i32::MIN;

const LONGEST_SETTLE: u32 = 3600;

/// How the selected objects form releases.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseSpec {
    /// Make one release for each value of this label. Absent means one release, named as the policy is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group_by_label: String,
    /// Edits become one revision once there has been no further one for this long.
    #[serde(default = "default_settle")]
    pub settle_seconds: u32,
    /// The releases that must be healthy in a cluster before this one changes anything there.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub after: Vec<String>,
}

fn default_settle() -> u32 {
    5
}

/// The namespace is empty for the release of a ClusterRolloutPolicy.
pub fn release_ref(namespace: &str, name: &str) -> ObjectRef {
    ObjectRef::new(Gvk::new(&format!("{GROUP}/v1alpha1"), RELEASE_KIND), namespace, name)
}

pub fn is_release(subject: &ObjectRef) -> bool {
    subject.is(GROUP, RELEASE_KIND)
}

/// The object's own wave. The error is the text that is no integer.
pub fn wave_of(object: &Value) -> Result<i32, &str> {
    let id = ObjectRef::of(object);
    match object["metadata"]["annotations"][WAVE_ANNOTATION].as_str() {
        Some(text) => text.trim().parse().map_err(|_| text),
        None if id.is_namespace() || id.is_crd() => Ok(FIRST_WAVE),
        None => Ok(0),
    }
}

/// What to say of a policy without `release` that covers several objects of one such application.
pub fn split_release(application: &str, objects: usize) -> String {
    format!(
        "stages {objects} objects of {application} separately, so a cluster can be left with a mix of old and new; \
         add `release: {{}}` to move them as one"
    )
}

impl ReleaseSpec {
    /// For each entry of `after` that `release` waits for, the releases that it can mean, the nearest first. A release
    /// that is listed itself waits only for those before it.
    pub fn awaited_by(&self, release: &ObjectRef) -> Vec<Vec<ObjectRef>> {
        let meanings = |entry: &String| match entry.split_once('/') {
            Some((namespace, name)) => vec![release_ref(namespace, name)],
            None if release.namespace.is_empty() => vec![release_ref("", entry)],
            None => vec![release_ref(&release.namespace, entry), release_ref("", entry)],
        };
        self.after.iter().map(meanings).take_while(|meanings| meanings.first() != Some(release)).collect()
    }

    pub(super) fn check(&self, spec: &Field, policy: &RolloutPolicy) {
        let (field, label) = (spec.at("release"), &self.group_by_label);
        let takes_all = policy.namespace().is_none() && policy.spec.resource_selectors.is_empty() && label.is_empty();
        let problem =
            "is empty, so the whole hub would be one release; select its objects, or set release.groupByLabel";
        spec.at("resourceSelectors").require(!takes_all, problem);
        let problem = "is not a label's key; use one such as app.kubernetes.io/instance";
        field.at("groupByLabel").require(label.is_empty() || is_label_key(label), problem);
        let problem = format_args!("is more than an hour; use at most {LONGEST_SETTLE}");
        field.at("settleSeconds").require(self.settle_seconds <= LONGEST_SETTLE, problem);
        let mut seen = BTreeSet::new();
        for (field, entry) in field.each("after", &self.after) {
            field.require_text(entry);
            field.require_unique(&mut seen, entry);
            let problem = "has a '/'; give just the name of a release of this namespace, or of a cluster-wide one";
            field.require(policy.namespace().is_none() || !entry.contains('/'), problem);
        }
        let follows_itself = label.is_empty() && self.after.iter().any(|entry| entry == policy.name());
        field.at("after").require(!follows_itself, "names the release itself, which would wait for ever; remove that");
    }
}

/// The fault of a policy whose release would wait for itself, given the hub's `others`.
///
/// The releases of a `groupByLabel` have no names yet, so a cycle through one shows only in its rollout's status.
pub fn cycle<'a>(policy: &'a RolloutPolicy, others: impl Iterator<Item = &'a RolloutPolicy>) -> Option<Fault> {
    let name = |policy: &RolloutPolicy| release_ref(policy.namespace().unwrap_or_default(), policy.name());
    let mut specs = BTreeMap::from_iter(others.chain([policy]).map(|it| (name(it), it.spec.release.as_ref())));
    specs.retain(|_, spec| spec.is_some_and(|spec| spec.group_by_label.is_empty()));
    let awaited = |release: &ObjectRef| {
        let entries = specs.get(release).copied().flatten().map(|spec| spec.awaited_by(release)).unwrap_or_default();
        entries.into_iter().filter_map(|meanings| meanings.into_iter().find(|it| specs.contains_key(it))).collect()
    };
    let path = find_cycle(&name(policy), awaited)?;
    let problem = format!("makes releases wait for each other: {}; remove one of those entries", show_cycle(&path));
    Some(Fault { field: "spec.release.after".into(), problem })
}

/// A path from `start` that comes to some release a second time, from that release's first place on.
pub fn find_cycle(start: &ObjectRef, awaited: impl Fn(&ObjectRef) -> Vec<ObjectRef>) -> Option<Vec<ObjectRef>> {
    let (mut path, mut cleared) = (vec![(start.clone(), awaited(start))], BTreeSet::new());
    while let Some((_, remaining)) = path.last_mut() {
        let Some(next) = remaining.pop() else {
            cleared.extend(path.pop().map(|(release, _)| release));
            continue;
        };
        if let Some(first) = path.iter().position(|(release, _)| *release == next) {
            return Some(path.drain(first..).map(|(release, _)| release).chain([next]).collect());
        }
        if !cleared.contains(&next) {
            let further = awaited(&next);
            path.push((next, further));
        }
    }
    None
}

pub fn show_cycle(path: &[ObjectRef]) -> String {
    Vec::from_iter(path.iter().map(|release| release.name.as_str())).join(" after ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each policy is `[namespace/]name[*]: after after`, where `*` groups by a label. The last one is being written.
    #[track_caller]
    fn check(policies: &[&str], expected: Option<&str>) {
        let parse = |text: &&str| -> RolloutPolicy {
            let (key, after) = text.split_once(':').unwrap();
            let (namespace, name) =
                key.split_once('/').map_or((None, key), |(namespace, name)| (Some(namespace), name));
            let label = if name.ends_with('*') { "app" } else { "" };
            let release = json!({"groupByLabel": label, "after": Vec::from_iter(after.split_whitespace())});
            let metadata = json!({"namespace": namespace, "name": name.trim_end_matches('*')});
            serde_json::from_value(json!({"metadata": metadata, "spec": {"release": release, "stages": []}})).unwrap()
        };
        let policies = Vec::from_iter(policies.iter().map(parse));
        let found = cycle(policies.last().unwrap(), policies.iter()).map(|fault| fault.problem);
        assert_eq!(found.as_deref().and_then(|it| it.split([':', ';']).nth(1)).map(str::trim), expected);
    }

    #[test]
    fn releases_that_wait_for_each_other_are_found() {
        check(&["n/db:", "n/api: db", "n/web: api db"], None);
        check(&["n/api: db", "n/web: api", "n/db: web"], Some("db after web after api after db"));
        check(&["n/api: db", "m/db: api"], None);
        check(&["n/api: cni", "cni: n/api"], Some("cni after api after cni"));
        check(&["n/db: api", "n/api: db", "n/api:"], None);
        check(&["n/charts*: db cache"], None);
    }
}
