//! Makes the manifest that one cluster gets. The result depends only on the arguments, so an older revision renders
//! as it did.

use std::sync::Arc;

use navarch_api::Labels;
use navarch_api::binding::{BindingSpec, TargetCluster};
use navarch_api::cluster::Cluster;
use navarch_api::keys::annotation::{APPLIED_CLUSTER_OVERRIDES, APPLIED_OVERRIDES};
use navarch_api::overrides::{Override, Overriders};
use navarch_api::policy::Placement;
use serde::Serialize;
use serde_json::Value;

use crate::json::{descend, group_kind, text};
use crate::overrides::{self, Tracing};
use crate::schedule::Completions;
use crate::{AppliedRule, OverrideError, TraceStep, Warning, prune, withhold_tracking};

/// A template with its overrides.
#[derive(Clone, Copy, Debug)]
pub struct Revision<'a> {
    /// As the hub has it, but with the cluster's replicas already set by the interpreter.
    pub template: &'a Value,
    /// From [`crate::Overrides::select`].
    pub overrides: &'a [Arc<Override>],
}

/// How much of the workload a cluster runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Share<'a> {
    /// All of it, as with a Duplicated workload, a ConfigMap or a synced Namespace.
    Whole,
    /// Its entry in this assignment.
    Divided(&'a [TargetCluster]),
}

impl<'a> Share<'a> {
    /// The share of any of the binding's clusters.
    pub fn of(spec: &'a BindingSpec) -> Self {
        if spec.placement.as_ref().is_some_and(Placement::is_divided) {
            Self::Divided(&spec.clusters)
        } else {
            Self::Whole
        }
    }
}

/// One cluster's manifest, and how it came about.
#[derive(Clone, Debug, PartialEq)]
pub struct Rendered {
    /// Overridden and pruned, and not yet stamped.
    pub manifest: Value,
    /// In the order applied.
    pub applied: Vec<AppliedRule>,
    pub warnings: Vec<Warning>,
    /// One step for each of `applied`, if made by [`render_traced`].
    pub trace: Vec<TraceStep>,
}

/// Divides a Job's completions, applies the overrides, prunes, and withholds GitOps tracking marks.
pub fn render(revision: &Revision, cluster: &Cluster, share: Share) -> Result<Rendered, OverrideError> {
    run(revision, cluster, share, Tracing::Off)
}

/// As [`render`], and keeps the manifest as it was before and after each rule.
pub fn render_traced(revision: &Revision, cluster: &Cluster, share: Share) -> Result<Rendered, OverrideError> {
    run(revision, cluster, share, Tracing::On)
}

fn run(revision: &Revision, cluster: &Cluster, share: Share, tracing: Tracing) -> Result<Rendered, OverrideError> {
    let mut manifest = revision.template.clone();
    if let (Share::Divided(assignment), ("batch", "Job")) = (share, group_kind(&manifest)) {
        divide_completions(&mut manifest, cluster.name(), assignment);
    }
    let mut rendered = Rendered { manifest, applied: vec![], warnings: vec![], trace: vec![] };
    overrides::apply(&mut rendered, revision.overrides, cluster, tracing)?;
    prune(&mut rendered.manifest);
    withhold_tracking(&mut rendered.manifest, revision.template);
    Ok(rendered)
}

fn divide_completions(job: &mut Value, cluster: &str, assignment: &[TargetCluster]) {
    let Some(total) = job["spec"]["completions"].as_i64().and_then(|total| i32::try_from(total).ok()) else { return };
    let own = Completions::share_in(cluster, total, assignment, text(&job["metadata"]["uid"]));
    if let Some((share, completions)) = own.zip(descend(job, &["spec", "completions"])) {
        *completions = share.into();
    }
}

impl Rendered {
    /// The Work's record of the overrides applied. A key is absent if no policy of its scope was.
    pub fn work_annotations(&self) -> Labels {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Entry<'a> {
            policy_name: &'a str,
            overriders: &'a Overriders,
        }
        let record = |(key, namespaced): (&str, bool)| {
            let rules = self.applied.iter().filter(|it| it.policy.namespace().is_some() == namespaced);
            let mut entries: Vec<_> =
                rules.map(|it| Entry { policy_name: it.policy.name(), overriders: it.overriders() }).collect();
            entries.sort_by_key(|entry| entry.policy_name);
            (!entries.is_empty()).then(|| (key.to_owned(), serde_json::to_string(&entries).expect("rules serialize")))
        };
        [(APPLIED_CLUSTER_OVERRIDES, false), (APPLIED_OVERRIDES, true)].into_iter().filter_map(record).collect()
    }
}
