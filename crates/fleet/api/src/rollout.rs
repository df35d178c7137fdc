//! RolloutPolicy and ClusterRolloutPolicy: the order in which clusters get a change.

mod release;
mod requests;
mod revision;
mod staged;
mod windows;

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::release::*;
pub use self::requests::*;
pub use self::revision::*;
pub use self::staged::*;
pub use self::windows::*;
use crate::crds::{self, column};
use crate::kinds::Kind;
use crate::policy::{ClusterAffinity, ResourceSelector};
use crate::validate::{self, Fault, Field};
use crate::{is_default, names, object};

pub const GROUP: &str = "navarch.io";
pub const POLICY: Kind = Kind::namespaced(GROUP, "RolloutPolicy", "rolloutpolicies");
pub const CLUSTER_POLICY: Kind = Kind::global(GROUP, "ClusterRolloutPolicy", "clusterrolloutpolicies");
pub const STAGED_ROLLOUT: Kind = Kind::namespaced(GROUP, "StagedRollout", "stagedrollouts");

/// The RBAC verb on [`STAGED_ROLLOUT`] that opens a gate.
pub const APPROVE_VERB: &str = "approve";
/// On a Work: the stored part of a revision that its manifest was made from.
pub const PART_ANNOTATION: &str = "navarch.io/revision-part";
/// On the Work of a release's Job, as `v1:RUN:RETRIES`: which [`Part::run`] it is, and which try.
pub const RUN_ANNOTATION: &str = "navarch.io/run";
/// On the binding of a release's Job, as `"true"`: it goes to further clusters even when it has finished.
pub const PER_CLUSTER_ANNOTATION: &str = "navarch.io/runs-per-cluster";

object! {
    /// Sends each change of the selected objects to their clusters stage by stage.
    pub struct RolloutPolicy {
        /// The objects, the stages, and what to do when one fails.
        pub spec: RolloutSpec,
    }
    kind = |namespaced| if namespaced { &POLICY } else { &CLUSTER_POLICY };
}

/// The objects, the stages, and what to do when one fails.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutSpec {
    /// The objects whose changes are staged: those that match any entry. With release, none means all that are propagated.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resource_selectors: Vec<ResourceSelector>,
    /// Move the objects through the stages together, as one revision. Absent means each by itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub release: Option<ReleaseSpec>,
    /// In order. A cluster belongs to the first stage that matches it, and those that match none come last.
    #[schemars(length(max = 64))]
    pub stages: Vec<Stage>,
    /// How long a cluster may be unhealthy on a change before it has failed.
    #[serde(default = "default_deadline")]
    pub progress_deadline_seconds: u32,
    /// When a stage fails, Pause leaves every cluster as it is, and Rollback restores the last good revision.
    #[serde(default)]
    pub on_failure: OnFailure,
    /// Also stage an object's first delivery.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage_first_delivery: bool,
    /// Also stage the removal of the copies when the object is deleted from the hub.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage_deletion: bool,
}

fn default_deadline() -> u32 {
    600
}

impl RolloutSpec {
    /// Whether any stage needs approval.
    pub fn is_gated(&self) -> bool {
        self.stages.iter().any(|stage| stage.approval)
    }
}

/// Clusters that get a change together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stage {
    /// The name by which the stage is shown and approved.
    pub name: String,
    /// The stage's clusters. Absent means all that remain.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clusters: Option<ClusterAffinity>,
    /// How long each cluster must stay healthy on the change before the next stage starts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub soak_seconds: u32,
    /// How many clusters may be updating at once. Absent means all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_concurrent: Option<u32>,
    /// How many clusters may have failed or be unreachable while the stage still passes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_failures: u32,
    /// Start the stage only once it has been approved for the revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: bool,
    /// The times at which the stage may start. None means any time.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub windows: Vec<Window>,
    /// The periods in which no further cluster of the stage gets a change.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub freezes: Vec<Freeze>,
    /// The time zone of windows and freezes, such as Europe/Oslo. Absent means UTC.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_zone: String,
}

/// What to do when a stage fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    #[default]
    Pause,
    Rollback,
}

pub(crate) fn definitions() -> [Value; 3] {
    let policy = [column("On-Failure", "string", ".spec.onFailure"), crds::first_kind(), crds::first_name()];
    let rollout = [
        column("Phase", "string", ".status.phase"),
        column("Revision", "integer", ".status.revision"),
        column("Message", "string", ".status.message"),
    ];
    [
        crds::of::<RolloutPolicy>(&POLICY, &[], &policy),
        crds::of::<RolloutPolicy>(&CLUSTER_POLICY, &[], &policy),
        crds::of::<StagedRollout>(&STAGED_ROLLOUT, &[], &rollout),
    ]
}

/// Every reason to refuse the policy.
pub fn faults(policy: &RolloutPolicy) -> Vec<Fault> {
    let spec = &policy.spec;
    Field::faults("spec", |field| {
        let selectors = &spec.resource_selectors;
        match &spec.release {
            Some(release) => release.check(field, policy),
            None => {
                let problem = "is empty; select at least one kind, or set release to stage everything together";
                field.at("resourceSelectors").require(!selectors.is_empty(), problem);
            }
        }
        validate::resource_selectors(field, selectors, policy.namespace());
        for (field, selector) in field.each("resourceSelectors", selectors) {
            field.at("apiVersion").require_text(&selector.api_version);
            field.at("kind").require_text(&selector.kind);
            field.at("labelSelector").label_selector(selector.label_selector.as_ref());
        }
        field.at("progressDeadlineSeconds").require(spec.progress_deadline_seconds > 0, "is 0; use 1 or more");
        stages(field, &spec.stages);
    })
}

fn stages(spec: &Field, stages: &[Stage]) {
    spec.at("stages").require(!stages.is_empty(), "is empty; list at least one stage");
    let (mut seen, mut catch_all) = (BTreeSet::new(), None);
    for (field, stage) in spec.each("stages", stages) {
        let problem = "is not a valid name; use at most 63 lower-case letters, digits and '-'";
        field.at("name").require(names::is_dns_label(&stage.name), problem);
        field.at("name").require_unique(&mut seen, &stage.name);
        let problem = "is 0; use 1 or more, or leave it out for no limit";
        field.at("maxConcurrent").require(stage.max_concurrent != Some(0), problem);
        stage.check_times(&field);
        if let Some(earlier) = catch_all {
            field.report(format_args!("can have no cluster, since stage {earlier} takes all; move that one last"));
        }
        match stage.clusters.as_ref().filter(|clusters| !is_default(*clusters)) {
            Some(clusters) => {
                validate::cluster_affinity(&field.at("clusters"), clusters);
                field.at("clusters.labelSelector").label_selector(clusters.label_selector.as_ref());
            }
            None => catch_all = Some(&stage.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn check(change: Value, expected: &[&str]) {
        let mut spec = json!({"resourceSelectors": [{"apiVersion": "v1", "kind": "Pod"}], "stages": [{"name": "a"}]});
        spec.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        let policy =
            serde_json::from_value(json!({"metadata": {"namespace": "shop", "name": "web"}, "spec": spec})).unwrap();
        assert_eq!(faults(&policy).iter().map(|fault| fault.field.as_str()).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_policy_selects_within_its_namespace() {
        check(json!({}), &[]);
        check(json!({"resourceSelectors": []}), &["spec.resourceSelectors"]);
        let outside = json!({"apiVersion": "v1", "kind": "Pod", "namespace": "bank"});
        check(json!({"resourceSelectors": [outside]}), &["spec.resourceSelectors[0].namespace"]);
    }

    #[test]
    fn every_stage_can_be_named_and_reached() {
        check(json!({"stages": []}), &["spec.stages"]);
        check(json!({"stages": [{"name": "A b"}]}), &["spec.stages[0].name"]);
        check(json!({"stages": [{"name": "a"}, {"name": "a"}]}), &["spec.stages[1].name", "spec.stages[1]"]);
    }

    #[test]
    fn a_release_needs_no_selectors_and_does_not_follow_itself() {
        check(json!({"resourceSelectors": [], "release": {}}), &[]);
        check(json!({"release": {"groupByLabel": "a b"}}), &["spec.release.groupByLabel"]);
        check(json!({"release": {"settleSeconds": 4000}}), &["spec.release.settleSeconds"]);
        check(
            json!({"release": {"after": ["db", "db", "bank/db"]}}),
            &["spec.release.after[1]", "spec.release.after[2]"],
        );
        check(json!({"release": {"after": ["web"]}}), &["spec.release.after"]);
    }

    #[test]
    fn times_must_be_readable() {
        let stage = |times: Value| json!({"stages": [{"name": "a", "windows": [times], "freezes": [times]}]});
        let window = ["spec.stages[0].windows[0].start", "spec.stages[0].windows[0].end"];
        check(stage(json!({"start": "2030-01-01", "end": "2030-01-01"})), &window);
        let freeze = ["spec.stages[0].freezes[0].start", "spec.stages[0].freezes[0].end"];
        check(stage(json!({"start": "22:00", "end": "02:00"})), &freeze);
        check(json!({"stages": [{"name": "a", "timeZone": "Europe/Olso"}]}), &["spec.stages[0].timeZone"]);
    }

    #[test]
    fn limits_leave_room_to_proceed() {
        check(json!({"stages": [{"name": "a", "maxConcurrent": 0}]}), &["spec.stages[0].maxConcurrent"]);
        check(json!({"progressDeadlineSeconds": 0}), &["spec.progressDeadlineSeconds"]);
    }
}
