//! Makes a binding's Work for one cluster, or finds what blocks it.

use std::cell::RefCell;
use std::sync::Arc;

use navarch_api::binding::{Binding, BindingSpec, TargetCluster};
use navarch_api::cluster::Cluster;
use navarch_api::ending::Sign;
use navarch_api::keys::annotation;
use navarch_api::rollout::PART_ANNOTATION;
use navarch_api::{Key, Labels, ObjectRef, names};
use serde_json::Value;

use super::claiming::is_unclaimed;
use super::dependencies::Awaited;
use super::dropped_secrets::name_dropped_secrets;
use super::models::{Likeness, Model, Models};
use super::scale_down::spare_claims;
use super::snapshot::Snapshot;
use super::staging::{Source, Staging};
use super::unbound::is_synced_namespace;
use crate::action::{Action, Manifest, Step, Terms};
use crate::brake::HeldRemovals;
use crate::index::TrackedWork;
use crate::pass::Needs;
use crate::reason::{MAX_DEPTH, Reason};
use crate::render::{Rendered, Revision, Share, render, render_traced};
use crate::reschedule::hand_over_state;
use crate::rollout::Attempt;
use crate::schedule::{Completions, has_finished, runs_per_cluster};
use crate::stamp::{BindingStamp, Stamp, stamp};
use crate::tolerance::Tolerance;
use crate::wanted::WantedWork;

/// The annotations of a manifest that its Work has too.
const SHARED_ANNOTATIONS: [&str; 4] = [
    annotation::BINDING_NAMESPACE,
    annotation::BINDING_NAME,
    annotation::CLUSTER_BINDING_NAME,
    annotation::CONFLICT_RESOLUTION,
];

/// What all clusters of one binding share.
pub struct Renderer<'a> {
    snapshot: &'a Snapshot<'a>,
    binding: &'a Binding,
    key: Key,
    pub staging: Staging<'a>,
    awaited: Awaited<'a>,
    tolerance: Tolerance,
    held: HeldRemovals,
    /// Whether no policy stands behind the copies any more, so that none may change.
    is_unclaimed: bool,
    completions: Option<Completions>,
    fixed_shares: Option<Vec<TargetCluster>>,
    is_wide: bool,
    /// `None` where each cluster must be rendered by itself.
    models: Option<RefCell<Models<'a>>>,
}

impl<'a> Renderer<'a> {
    pub fn new(snapshot: &'a Snapshot<'a>, binding: &'a Binding) -> Result<Self, Needs> {
        let (staging, awaited) = (Staging::of(snapshot)?, Awaited::by(snapshot.index, binding));
        let (held, is_unclaimed) = (HeldRemovals::of(binding), is_unclaimed(snapshot, binding));
        let tolerance = if is_unclaimed { Tolerance::Claim } else { Tolerance::of(binding, snapshot.facts()) };
        let (key, completions) = (binding.key(), Completions::of(binding));
        let hands_over = binding.spec.graceful_eviction_tasks.iter().any(|it| !it.preserved_label_state.is_empty());
        let differs_by_cluster = hands_over || Sign::of(&snapshot.reference.group, &snapshot.reference.kind).is_some();
        let models = (!differs_by_cluster).then(RefCell::default);
        let is_wide = snapshot.index.is_wide(binding);
        Ok(Self {
            snapshot,
            binding,
            key,
            staging,
            awaited,
            tolerance,
            held,
            is_unclaimed,
            fixed_shares: completions.as_ref().map(Completions::as_assignment),
            completions,
            is_wide,
            models,
        })
    }

    /// A hold on the cluster's copy, or the brake's on its removal.
    pub fn held_in(&self, cluster: &str) -> Option<Reason> {
        let removal = || self.held.get(cluster).map(|held| Reason::RemovalHeld(held.describe(cluster)));
        self.binding.hold_in(cluster).map(|hold| Reason::Held(Box::new(hold))).or_else(removal)
    }

    /// `replicas` is the cluster's share, if it has one. `hold` is what blocks every cluster.
    pub fn step(&self, name: &str, replicas: Option<i32>, hold: Option<&Reason>) -> Result<Step, Needs> {
        let blocked = |reason| Step::new(name, Action::Blocked(reason));
        let Some(cluster) = self.snapshot.index.open_cluster(name) else {
            return Ok(blocked(hold.cloned().unwrap_or(Reason::ClusterNotFound)));
        };
        let obstacle = self.held_in(name).or(hold.cloned());
        let obstacle = obstacle.or_else(|| self.snapshot.allowed.check(cluster).err().map(Reason::NotAllowed));
        // An explanation shows what a blocked cluster would get.
        let explains = self.snapshot.pass.explains;
        if let (Some(reason), false) = (&obstacle, explains) {
            return Ok(blocked(reason.clone()));
        }
        let likeness = self.likeness(name, replicas).filter(|_| obstacle.is_none());
        if let Some((manifest, shown)) = likeness.and_then(|likeness| self.copy_model(&likeness, cluster)) {
            let action = self.admit(name, manifest).map_or_else(Action::Blocked, apply);
            return Ok(Step { rendered: shown.map(Ok), ..Step::new(name, action) });
        }
        let source = match self.staging.source(name, self.works_in(name)) {
            Ok(source) => source,
            Err(reason) => return Ok(blocked(obstacle.unwrap_or(reason))),
        };
        let spec = &self.binding.spec;
        let division = self.fixed_shares.as_deref().map_or(Share::of(spec), Share::Divided);
        let mut rendered = render_for(self.snapshot, spec, division, cluster, replicas, &source)?;
        if let Ok(Rendered { manifest, .. }) = &mut rendered {
            self.snapshot.template().hub_values.withhold(manifest, || self.last_manifest(name));
        }
        let shown = explains.then(|| rendered.clone().map(Arc::new));
        let manifest = match obstacle {
            Some(reason) => Err(reason),
            None => rendered.and_then(|rendered| {
                self.work(cluster, likeness, rendered, source, shown.clone().and_then(Result::ok))
            }),
        };
        let action = manifest.and_then(|manifest| self.admit(name, manifest)).map_or_else(Action::Blocked, apply);
        Ok(Step { rendered: shown, ..Step::new(name, action) })
    }

    /// `None` if the cluster has a stored Work, whose metadata is its own, or more than one Work.
    fn likeness(&self, cluster: &str, replicas: Option<i32>) -> Option<Likeness<'a>> {
        self.models.as_ref()?;
        let mut works = self.works_in(cluster);
        let (existing, None) = (works.next(), works.next()) else { return None };
        Some(Likeness {
            part: self.staging.part_for(cluster).ok()?,
            replicas,
            existing: match existing {
                Some(work) => Some(work.entry().filter(|_| !work.terminating)?.content.digest),
                None => None,
            },
            is_refused: existing.is_some_and(TrackedWork::is_refused),
            has_finished: self.has_finished_in(cluster),
            is_suspended: self.binding.spec.suspends(cluster),
        })
    }

    fn copy_model(&self, likeness: &Likeness<'a>, cluster: &Cluster) -> Option<(Manifest, Option<Arc<Rendered>>)> {
        let models = self.models.as_ref()?.borrow();
        let Model { object, manifest: model, shown } = models.get(likeness, cluster)?;
        let (key, existing) = self.find_work(cluster.name(), object).ok()?;
        if key.name != model.key.name || !is_as_expected(likeness, existing) {
            return None;
        }
        let manifest = Manifest {
            id: self.id_of(&key, existing),
            is_shared: existing.is_some() || self.shares_in(cluster.name()),
            existing: existing.map(|tracked| tracked.work.clone()),
            key,
            model: model.model.clone(),
            is_stored: model.is_stored,
        };
        Some((manifest, shown.clone()))
    }

    fn work(
        &self,
        cluster: &Cluster,
        likeness: Option<Likeness<'a>>,
        rendered: Rendered,
        source: Source,
        shown: Option<Arc<Rendered>>,
    ) -> Result<Manifest, Reason> {
        // The hub would store such a Work, and no controller could read it again, not even to remove it.
        if is_deeper(&rendered.manifest, MAX_DEPTH) {
            return Err(Reason::TooDeep);
        }
        let object = ObjectRef::of(&rendered.manifest);
        let (key, existing) = self.find_work(cluster.name(), &object)?;
        let manifest = self.stamp(cluster.name(), key, existing, rendered, &source);
        if let Some((models, likeness)) = self.models.as_ref().zip(likeness)
            && is_as_expected(&likeness, existing)
        {
            let model = Model { object, manifest: manifest.clone(), shown };
            models.borrow_mut().insert(likeness, source.overrides, cluster, model);
        }
        Ok(manifest)
    }

    /// The Work, unless the cluster is not to have it yet, or not at all.
    fn admit(&self, cluster: &str, manifest: Manifest) -> Result<Manifest, Reason> {
        if manifest.existing.is_none() && self.has_finished_in(cluster) {
            // What has finished may be an earlier Job of this name.
            return Err(self.staging.lag(cluster).unwrap_or(Reason::Finished));
        }
        if let Some(rejection) = self.snapshot.pass.rejection(&manifest.key) {
            return Err(rejection.clone());
        }
        if self.is_unclaimed && !manifest.is_stored && self.changes_copy(cluster, &manifest) {
            return Err(Reason::Unclaimed);
        }
        if manifest.is_stored || manifest.model.spec.suspend_dispatching {
            return Ok(manifest);
        }
        match self.awaited.missing_in(cluster).filter(|_| !self.staging.is_in_release()) {
            Some(dependency) => Err(Reason::AwaitingDependency(Box::new(dependency.clone()))),
            None => Ok(manifest),
        }
    }

    fn id_of(&self, key: &Key, existing: Option<&TrackedWork>) -> String {
        let Snapshot { index, pass, .. } = self.snapshot;
        existing.and_then(|work| work.id.clone()).unwrap_or_else(|| pass.new_work_id(index, key))
    }

    fn shares_in(&self, cluster: &str) -> bool {
        self.is_wide && self.snapshot.index.may_share(cluster)
    }

    fn has_finished_in(&self, cluster: &str) -> bool {
        let has_run = self.staging.has_run(cluster);
        let is_for_release_to_say = has_run.is_some() && runs_per_cluster(self.binding);
        has_run == Some(true)
            || (has_finished(self.binding) && !is_for_release_to_say)
            || self.completions.as_ref().is_some_and(|it| it.done.contains(cluster))
    }

    fn last_manifest(&self, cluster: &str) -> Option<Value> {
        self.works_in(cluster).find(|work| !work.terminating)?.full().spec.workload.manifests.pop()
    }

    /// A Work without an id is one that a dry run has only assumed, and says nothing of the copy.
    fn changes_copy(&self, cluster: &str, wanted: &Manifest) -> bool {
        let mut works = self.works_in(cluster).filter(|work| !work.terminating && work.id.as_deref() != Some(""));
        works.any(|work| work.full().spec.workload != wanted.work().spec.workload)
    }

    /// Where the Work for `object` is or belongs.
    fn find_work(&self, cluster: &str, object: &ObjectRef) -> Result<(Key, Option<&'a TrackedWork>), Reason> {
        let index = self.snapshot.index;
        let ObjectRef { namespace, kind, group, name } = object;
        let holds_it = |work: &TrackedWork| work.object.as_ref() == Some(object);
        let is_ours = |work: &TrackedWork| work.binding.as_ref() == Some(&self.key);
        let key = match self.works_in(cluster).find(|work| holds_it(work)) {
            Some(work) => work.key.clone(),
            None => {
                let usual = Key::new(names::execution_namespace(cluster), names::work_name(kind, namespace, name));
                // Work names leave out the API group and are hashed, so another object can have this one's.
                match index.work(&usual).is_some_and(|work| !holds_it(work) && !is_ours(work)) {
                    true => Key { name: names::alternative_work_name(group, kind, namespace, name), ..usual },
                    false => usual,
                }
            }
        };
        let Some(existing) = index.work(&key) else { return Ok((key, None)) };
        // A policy takes a Namespace's Work over from namespace sync.
        let is_synced = existing.binding.is_none() && holds_it(existing) && is_synced_namespace(existing);
        if !is_ours(existing) && !is_synced {
            Err(Reason::WorkConflict(key))
        } else if existing.terminating {
            Err(Reason::Replacing)
        } else {
            Ok((key, Some(existing)))
        }
    }

    fn stamp(
        &self,
        cluster: &str,
        key: Key,
        existing: Option<&TrackedWork>,
        rendered: Rendered,
        source: &Source,
    ) -> Manifest {
        let (binding, facts) = (self.binding, self.snapshot.facts());
        let template = &source.older.as_ref().unwrap_or(self.snapshot.document()).value;
        let id = self.id_of(&key, existing);
        let binding_id = binding.permanent_id().unwrap_or_default();
        let (mut annotations, mut manifest) = (rendered.work_annotations(), rendered.manifest);
        // The member would refuse to change what has run, as after an edit of an override.
        if self.staging.has_run(cluster) == Some(true) {
            manifest = self.last_manifest(cluster).unwrap_or(manifest);
        }
        spare_claims(&mut manifest, &mut annotations, existing.map(|it| &*it.work), binding.spec.replicas);
        name_dropped_secrets(&mut manifest, existing.map(|it| &*it.work));
        let marks = Stamp {
            work_namespace: &key.namespace,
            work_name: &key.name,
            work_id: &id,
            binding: Some(BindingStamp { namespace: binding.namespace(), name: binding.name(), id: binding_id }),
            conflict_resolution: Some(binding.spec.conflict_resolution),
            template_uid: &facts.uid,
            template_generation: template["metadata"]["generation"].as_i64().unwrap_or_default(),
        };
        stamp(&mut manifest, &marks);
        for key in SHARED_ANNOTATIONS {
            if let Some(value) = manifest["metadata"]["annotations"][key].as_str() {
                annotations.insert(key.to_owned(), value.to_owned());
            }
        }
        annotations.extend(crate::drift::work_annotations(binding));
        annotations.extend(source.part.clone().map(|part| (PART_ANNOTATION.to_owned(), part)));
        annotations.extend(source.attempt.as_ref().map(Attempt::annotation));
        annotations.extend(self.has_finished_in(cluster).then(|| (annotation::FINISHED.to_owned(), "true".to_owned())));
        let labels = Labels::from([(binding.id_label().to_owned(), binding_id.to_owned())]);
        let terms = Terms::for_cluster(binding, cluster);
        let wanted = WantedWork {
            key,
            id,
            labels,
            annotations,
            owner: None,
            manifest,
            terms,
            is_shared: self.shares_in(cluster),
        };
        // A copy that the member has refused gains nothing from being spared a write.
        let hub_values =
            Some(&self.snapshot.template().hub_values).filter(|_| existing.is_some_and(|it| !it.is_refused()));
        wanted.over(existing.map(|tracked| &tracked.work), template, self.tolerance, hub_values)
    }

    fn works_in(&self, cluster: &str) -> impl Iterator<Item = &'a TrackedWork> + use<'a> {
        self.snapshot.index.works_of_in(&self.key, cluster)
    }
}

fn apply(manifest: Manifest) -> Action {
    Action::Apply(Box::new(manifest))
}

/// The Work that a manifest replaces need not be the binding's own: it may be a synced Namespace's, or none at all.
fn is_as_expected(likeness: &Likeness, existing: Option<&TrackedWork>) -> bool {
    existing.map(|work| work.entry().map(|entry| entry.content.digest)) == likeness.existing.map(Some)
}

/// The manifest of one cluster of `spec`, before it is stamped.
pub fn render_for(
    snapshot: &Snapshot,
    spec: &BindingSpec,
    division: Share,
    cluster: &Cluster,
    share: Option<i32>,
    source: &Source,
) -> Result<Result<Rendered, Reason>, Needs> {
    let (pass, live) = (snapshot.pass, snapshot.document());
    let object = source.older.as_ref().unwrap_or(live);
    let replicas = match share.filter(|_| spec.has_replicas()) {
        // Scaling is never staged, so an older revision follows the template's count even where it has no share.
        None if source.older.is_some() => pass.replicas(live)?.unwrap_or_default(),
        share => share,
    };
    let revised = match replicas.map(|replicas| pass.revised(object, replicas)).transpose()? {
        Some(Ok(revised)) => revised,
        Some(Err(error)) => return Ok(Err(Reason::InterpreterFailed { event: "SyncWorkFailed", error })),
        None => None,
    };
    let revision = Revision { template: revised.unwrap_or(&object.value), overrides: &source.overrides };
    let make = if pass.explains { render_traced } else { render };
    Ok(match make(&revision, cluster, division) {
        Ok(mut rendered) => {
            hand_over_state(&mut rendered.manifest, spec, cluster.name());
            Ok(rendered)
        }
        Err(error) => Err(Reason::OverrideFailed(Box::new(error))),
    })
}

fn is_deeper(value: &Value, levels: usize) -> bool {
    match value {
        Value::Object(fields) => levels == 0 || fields.values().any(|it| is_deeper(it, levels - 1)),
        Value::Array(items) => levels == 0 || items.iter().any(|it| is_deeper(it, levels - 1)),
        _ => false,
    }
}
