//! What happens to one object, and why. These types are the JSON of `plan` and `explain`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use navarch_api::ObjectRef;
use navarch_api::binding::ReasonCode;
use navarch_api::mask::Secrets;
use navarch_planner::{Nearest, PolicyRef, RuleRef};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::findings::Departure;
use crate::held::Running;
use crate::{Change, FieldChange, Note, Stages};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Story {
    pub api_version: String,
    #[serde(flatten)]
    pub id: ObjectRef,
    pub policy: Option<PolicyRef>,
    /// Why that policy has the object, or why none has.
    pub claim: Note,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nearest: Option<Nearest>,
    pub scheduled: bool,
    pub state: State,
    /// What is behind a state other than `Scheduled`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<Note>,
    /// Absent for an object that has no replicas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i32>,
    /// The term of `clusterAffinities` in use.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub affinity_name: String,
    /// In name order, as is `left_out`.
    pub clusters: Vec<Placed>,
    pub left_out: Vec<LeftOut>,
    pub dependencies: Vec<Dependency>,
    /// Set if a rollout policy stages its changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Stages>,
    pub warnings: Vec<String>,
    /// Set where two plans are compared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Vec<Change>>,
    /// What becomes of the copies that it no longer needs, by cluster.
    #[serde(skip)]
    pub(crate) departures: BTreeMap<String, Departure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// Its clusters are what its policy asks for.
    Scheduled,
    /// Its policy cannot be met. It keeps the clusters that it has.
    Failed,
    /// It is left as it is on purpose: by a Lazy policy, a suspension or another scheduler.
    Waiting,
    /// It has no policy, and follows the workloads that depend on it.
    Dependency,
    /// A Namespace or a FederatedResourceQuota, which need no policy.
    Synced,
    /// It has no policy. Copies from an earlier one stay.
    Unclaimed,
    /// It is never propagated.
    Skipped,
    /// It would be deleted from the hub.
    Deleted,
}

/// The copy in one cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Placed {
    pub name: String,
    /// Zero for an object that has no replicas.
    pub replicas: i32,
    pub why: Note,
    /// What keeps the cluster from receiving the manifest. It keeps the one that it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked: Option<Note>,
    pub overrides: Vec<AppliedOverride>,
    /// Without the labels and annotations that tie it to the hub. `None` if it cannot be rendered.
    pub manifest: Option<Arc<Value>>,
    /// The code of `blocked`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<ReasonCode>,
    /// Whether it comes from namespace sync.
    #[serde(skip)]
    pub(crate) is_synced: bool,
    #[serde(skip)]
    pub(crate) running: Running,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppliedOverride {
    #[serde(flatten)]
    pub rule: RuleRef,
    pub fields: Vec<FieldChange>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeftOut {
    pub name: String,
    pub why: Note,
}

/// An object that follows a workload.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Dependency {
    pub api_version: String,
    pub kind: String,
    /// Empty if a label selector finds nothing.
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<String>,
    pub found: bool,
}

impl Story {
    pub(crate) fn new(id: ObjectRef, api_version: String, claim: Note) -> Self {
        Self {
            api_version,
            id,
            policy: None,
            claim,
            nearest: None,
            scheduled: false,
            state: State::Unclaimed,
            why: None,
            replicas: None,
            affinity_name: String::new(),
            clusters: vec![],
            left_out: vec![],
            dependencies: vec![],
            rollout: None,
            warnings: vec![],
            changes: None,
            departures: BTreeMap::new(),
        }
    }

    /// Whether it cannot be placed, or cannot be delivered to one of its clusters.
    pub fn has_failed(&self) -> bool {
        self.state == State::Failed || self.clusters.iter().any(Placed::has_failed)
    }

    pub fn cluster(&self, name: &str) -> Option<&Placed> {
        let position = self.clusters.binary_search_by(|placed| placed.name.as_str().cmp(name)).ok()?;
        Some(&self.clusters[position])
    }

    pub(crate) fn why_left_out(&self, cluster: &str) -> Option<&Note> {
        let position = self.left_out.binary_search_by(|it| it.name.as_str().cmp(cluster)).ok()?;
        Some(&self.left_out[position].why)
    }

    /// Call this once all copies are added. A cluster that the policy leaves out may have one for another reason.
    pub(crate) fn tidy_left_out(&mut self) {
        let mut left_out = std::mem::take(&mut self.left_out);
        left_out.retain(|it| self.cluster(&it.name).is_none());
        left_out.sort_by(|a, b| a.name.cmp(&b.name));
        self.left_out = left_out;
    }

    pub(crate) fn set_state(&mut self, state: State, why: Option<Note>) {
        (self.state, self.scheduled, self.why) = (state, state == State::Scheduled, why);
    }

    /// Adds a copy without replicas, unless the cluster has one.
    pub(crate) fn add_cluster(&mut self, name: &str, why: &Note) {
        if self.cluster(name).is_none() {
            self.add_copy(Placed::new(name, 0, why.clone()));
        }
    }

    pub(crate) fn add_copy(&mut self, copy: Placed) {
        if let Err(position) = self.clusters.binary_search_by(|placed| placed.name.cmp(&copy.name)) {
            self.clusters.insert(position, copy);
        }
    }

    pub(crate) fn warn(&mut self, warning: impl ToString) {
        let warning = warning.to_string();
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// The last step, since comparing two stories needs the values.
    pub(crate) fn mask_manifests(&mut self, secrets: Secrets) {
        // Clusters that share a manifest share the masked one. The original is kept, so that its address stays unique.
        let mut masked = HashMap::new();
        for manifest in self.clusters.iter_mut().flat_map(|placed| &mut placed.manifest) {
            let (_, shown) = masked.entry(Arc::as_ptr(manifest)).or_insert_with(|| {
                let mut copy = Value::clone(manifest);
                (manifest.clone(), if secrets.apply(&mut copy) { Arc::new(copy) } else { manifest.clone() })
            });
            *manifest = shown.clone();
        }
    }
}

impl Placed {
    pub(crate) fn new(name: &str, replicas: i32, why: Note) -> Self {
        Self {
            name: name.into(),
            running: Running::Unknown,
            replicas,
            why,
            blocked: None,
            overrides: vec![],
            manifest: None,
            code: None,
            is_synced: false,
        }
    }

    pub(crate) fn block(&mut self, code: ReasonCode, why: Note) {
        (self.code, self.blocked) = (Some(code), Some(why));
    }

    /// Whether a fault keeps the manifest from the cluster, rather than something that was asked for.
    pub(crate) fn has_failed(&self) -> bool {
        let is_refused = |code| matches!(code, ReasonCode::NotAllowed | ReasonCode::WorkConflict | ReasonCode::TooDeep);
        self.manifest.is_none() || self.code.is_some_and(is_refused)
    }
}
