//! What the Works say of a rollout: how each cluster stands with its revision, and which objects may change there next.

mod after;

use std::collections::{BTreeMap, BTreeSet};

use navarch_api::ObjectRef;
use navarch_api::ending::Ending;
use navarch_api::hold::Hold;
use navarch_api::keys::taint::{NOT_READY, UNREACHABLE, UNSCHEDULABLE};
use navarch_api::rollout::{Deleted, Part, Revision, RolloutStatus, StagedRollout};
use navarch_api::work::{ManifestStatus, ResourceHealth, ResourceIdentifier};

use self::after::Awaited;
use super::copies::{Copies, opponent};
use super::whereabouts::listed_clusters;
use crate::affinity::names_cluster;
use crate::index::{Index, TrackedWork};
use crate::rollout::{Attempt, Gate, Gates, Health, MissingDependency, Report};
use crate::schedule::runs_per_cluster;

pub struct Survey<'a> {
    index: &'a Index,
    rollout: &'a StagedRollout,
    status: &'a RolloutStatus,
    objects: BTreeMap<ObjectRef, Presence<'a>>,
    /// Each revision's stored parts, the lowest wave first.
    revisions: BTreeMap<u32, Vec<Entry<'a>>>,
    /// Those in which some object is placed.
    pub clusters: BTreeSet<&'a str>,
}

struct Presence<'a> {
    copies: Copies<'a>,
    /// Where it was, if it has left the hub.
    deleted: Option<&'a Deleted>,
}

pub struct Entry<'a> {
    pub part: &'a Part,
    pub object: ObjectRef,
    pub is_member: bool,
    pub dependents: Vec<ObjectRef>,
    /// The CRD of its kind, if the revision brings that.
    definition: Option<ObjectRef>,
}

/// How one object stands in one cluster, the most telling first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Opposed(ObjectRef),
    Failed,
    /// The text says by whom and until when.
    Held(String),
    Unhealthy,
    Pending,
    Healthy,
}

#[derive(Default)]
pub struct Findings {
    pub reports: BTreeMap<String, Option<Report>>,
    pub notes: BTreeMap<String, String>,
    pub gates: Gates,
    /// Each Job that has newly completed, and where.
    pub runs: Vec<(String, String)>,
}

impl<'a> Survey<'a> {
    pub fn of(index: &'a Index, rollout: &'a StagedRollout, status: &'a RolloutStatus) -> Self {
        let mut objects = BTreeMap::new();
        let own = (!rollout.is_release()).then_some(&rollout.spec.resource);
        for resource in status.parts().map(|part| &part.resource).chain(own) {
            objects.entry(rollout.locate(resource)).or_insert_with_key(|object| Presence {
                copies: Copies::of(index, object),
                deleted: status.deleted.iter().find(|it| it.resource.is(resource)),
            });
        }
        let revisions = status.revisions.iter().map(|revision| (revision.number, entries(rollout, revision))).collect();
        let mut survey = Self { index, rollout, status, objects, revisions, clusters: BTreeSet::new() };
        survey.clusters = survey.find_clusters();
        survey
    }

    fn members(&self) -> impl Iterator<Item = &Presence<'a>> {
        let own = (!self.rollout.is_release()).then(|| self.rollout.object());
        let released = self.status.parts().filter(|part| part.released).map(|part| self.rollout.locate(&part.resource));
        BTreeSet::from_iter(released.chain(own)).into_iter().filter_map(|object| self.objects.get(&object))
    }

    fn find_clusters(&self) -> BTreeSet<&'a str> {
        let (status, mut clusters) = (self.status, BTreeSet::new());
        let is_deletion = status.latest().is_some_and(|latest| latest.is_deletion());
        for Presence { copies, deleted } in self.members() {
            if is_deletion {
                clusters.extend(copies.works().map(|work| work.cluster()));
            } else {
                clusters.extend(&copies.placed);
                clusters.extend(deleted.iter().flat_map(|deleted| listed_clusters(status, deleted)));
            }
        }
        let emptied = status.clusters.iter().filter(|it| is_deletion && it.revision == status.revision);
        clusters.extend(emptied.map(|it| it.name.as_str()));
        clusters.retain(|cluster| self.index.open_cluster(cluster).is_some());
        clusters
    }

    /// The parts of the cluster's revision that it is to have.
    pub fn entries_in(&self, cluster: &str) -> impl Iterator<Item = &Entry<'a>> {
        let entries = self.status.revision_of(cluster).and_then(|revision| self.revisions.get(&revision.number));
        entries.into_iter().flatten().filter(move |entry| self.is_placed(entry, cluster))
    }

    pub fn copies(&self, entry: &Entry) -> &Copies<'a> {
        &self.objects[&entry.object].copies
    }

    /// The replicas that an object which has left the hub had in the cluster.
    pub fn former_share(&self, object: &ObjectRef, cluster: &str) -> Option<i32> {
        self.status.former_share(self.objects.get(object)?.deleted?, cluster, self.clusters.contains(cluster))
    }

    fn is_placed(&self, entry: &Entry, cluster: &str) -> bool {
        (entry.is_member && self.has(&entry.object, cluster))
            || entry.dependents.iter().any(|workload| self.has(workload, cluster))
            || self.awaits_definition(entry, cluster)
            || self.awaits_recovery(entry, cluster)
    }

    fn has(&self, object: &ObjectRef, cluster: &str) -> bool {
        self.objects.get(object).is_some_and(|it| it.copies.placed.contains(cluster))
            || self.former_share(object, cluster).is_some()
    }

    /// An object is placed only where its kind is served, which shows some seconds after its CRD is applied.
    fn awaits_definition(&self, entry: &Entry, cluster: &str) -> bool {
        let (index, resource) = (self.index, &entry.part.resource);
        entry.definition.as_ref().is_some_and(|definition| self.has(definition, cluster))
            && index.template(&entry.object).is_some()
            && (!index.fleet().serves(cluster, &resource.api_version, &resource.kind)
                || index.is_unplanned(&self.rollout.object(), &entry.object))
    }

    /// A new Job is not placed in a cluster that is down or cordoned, whereas the code that needs it is there already.
    fn awaits_recovery(&self, entry: &Entry, name: &str) -> bool {
        let (index, job) = (self.index, &entry.object);
        let Some(cluster) = index.fleet().get(name).filter(|_| entry.part.run.is_some()) else { return false };
        let is_for_now = |key: &str| [NOT_READY, UNREACHABLE, UNSCHEDULABLE].contains(&key);
        let is_closed = !cluster.is_ready() || cluster.spec.taints.iter().any(|taint| is_for_now(&taint.key));
        let mut bindings = index.bindings_of(job).filter(|it| runs_per_cluster(it) && !it.is_terminating());
        let placement = bindings.find_map(|binding| binding.spec.placement.as_ref());
        placement.is_some_and(|placement| placement.spread_constraints.is_empty() && names_cluster(placement, cluster))
            && (is_closed || index.is_unplanned(&self.rollout.object(), job))
    }

    pub fn findings(&self) -> Findings {
        let (awaited, mut found) = (Awaited::by(self.index, self.rollout, self.status), Findings::default());
        // A lone object has nothing to wait for.
        let has_gates = self.rollout.is_release() || self.revisions.values().any(|entries| entries.len() > 1);
        for cluster in &self.clusters {
            let Some(revision) = self.status.revision_of(cluster) else {
                found.reports.insert((*cluster).to_owned(), None);
                continue;
            };
            let (gate, health, note) = self.stand(cluster, revision, &awaited);
            found
                .reports
                .insert((*cluster).to_owned(), health.map(|health| Report { revision: revision.number, health }));
            found.notes.extend(note.map(|note| ((*cluster).to_owned(), note)));
            found.gates.clusters.extend(has_gates.then(|| ((*cluster).to_owned(), gate)));
            found.runs.extend(self.completed_runs(cluster).map(|run| (run.clone(), (*cluster).to_owned())));
        }
        found.gates.is_fresh = !self.index.has_unplanned(&self.rollout.object());
        found
    }

    /// The cluster's gate, its health unless it has yet to answer, and what it waits for.
    fn stand(&self, cluster: &str, revision: &Revision, awaited: &Awaited) -> (Gate, Option<Health>, Option<String>) {
        let is_assigned = self.status.assignment(cluster).is_some();
        let mut gate =
            Gate { revision: revision.number, dependency: self.missing_dependency(cluster), ..Gate::default() };
        gate.is_delivered = is_assigned && self.entries_in(cluster).all(|entry| self.has_arrived(entry, cluster));
        if revision.is_deletion() {
            let is_empty = !self.members().any(|it| it.copies.has_work_in(cluster));
            return (gate, is_empty.then_some(Health::Healthy), None);
        }
        if is_assigned && Some(revision.number) == self.status.stable_revision {
            // A rollback changes all at once, and is over when the cluster has answered for all.
            let states = Vec::from_iter(self.entries_in(cluster).map(|entry| self.state(entry, cluster)));
            let health = states.iter().min().filter(|_| !states.contains(&State::Pending));
            gate.is_healthy = states.iter().all(|state| *state == State::Healthy);
            return (
                gate,
                if states.is_empty() { Some(Health::Healthy) } else { health.and_then(State::health) },
                None,
            );
        }

        let last_due = self.entries_in(cluster).filter(|it| self.is_due(it, cluster)).map(|it| it.part.wave).last();
        if let Some((release, note)) = last_due.and_then(|_| awaited.missing_in(cluster)) {
            gate.after = Some(release);
            return (gate, Some(Health::Blocked), Some(note));
        }
        // Nobody asks about the health of a cluster that no stage is updating, but for the waves that are still due.
        let below = if is_assigned { None } else { Some(last_due.unwrap_or(i32::MIN)) };
        let Some((state, entry)) = self.first_unhealthy(cluster, below) else {
            gate.is_healthy = is_assigned;
            return (gate, is_assigned.then_some(Health::Healthy), None);
        };
        gate.wave = Some(entry.part.wave).filter(|wave| Some(*wave) < last_due);
        let name = format!("{} {}", entry.object.kind, entry.object.name);
        let note = match &state {
            State::Opposed(other) => Some(format!("the rollout of {other} to allow the change of {name}")),
            State::Held(hold) => Some(format!("{name}, which is {hold}")),
            _ if !self.has(&entry.object, cluster) && self.awaits_recovery(entry, cluster) => {
                Some(format!("{name}, which is placed there once the cluster is Ready and not cordoned"))
            }
            _ => self.rollout.is_release().then_some(name),
        };
        (gate, state.health(), note)
    }

    /// The most telling object of the lowest wave that is not healthy.
    fn first_unhealthy(&self, cluster: &str, below: Option<i32>) -> Option<(State, &Entry<'a>)> {
        let mut worst = None::<(State, &Entry)>;
        for entry in self.entries_in(cluster).take_while(|entry| below.is_none_or(|wave| entry.part.wave < wave)) {
            if worst.as_ref().is_some_and(|(_, earlier)| earlier.part.wave < entry.part.wave) {
                break;
            }
            let state = self.state(entry, cluster);
            if state < *worst.as_ref().map_or(&State::Healthy, |(earlier, _)| earlier) {
                worst = Some((state, entry));
            }
        }
        worst
    }

    /// Whether every object of the cluster's revision is healthy there.
    fn is_healthy_in(&self, cluster: &str) -> bool {
        self.first_unhealthy(cluster, None).is_none()
    }

    /// Whether the object has yet to change in the cluster.
    pub fn is_due(&self, entry: &Entry, cluster: &str) -> bool {
        self.copies(entry).holding(cluster, entry.part).is_none() && !self.status.has_run(entry.part, cluster)
    }

    pub fn hold_on(&self, entry: &Entry, cluster: &str) -> Option<Hold> {
        let work = self.copies(entry).get(cluster).filter(|work| work.suspended)?;
        self.index.binding(work.binding.as_ref()?)?.hold_in(cluster)
    }

    fn has_arrived(&self, entry: &Entry, cluster: &str) -> bool {
        self.copies(entry).holding(cluster, entry.part).is_some_and(|work| work.is_answered())
            || self.status.has_run(entry.part, cluster)
    }

    fn missing_dependency(&self, cluster: &str) -> Option<MissingDependency> {
        let missing =
            self.entries_in(cluster).filter(|it| goes_first(it.part, it.is_member) && !self.has_arrived(it, cluster));
        let describe = |Entry { part, object, .. }: &Entry| MissingDependency {
            object: object.clone(),
            wave: part.wave,
            is_opposed: opponent(self.index, self.rollout, cluster, part).is_some(),
        };
        missing.map(describe).min_by_key(|missing| (missing.wave, missing.is_opposed))
    }

    fn state(&self, entry: &Entry, cluster: &str) -> State {
        let part = entry.part;
        if self.status.has_run(part, cluster) {
            return State::Healthy;
        }
        // A copy that is mended by hand says nothing of a change, for better or worse.
        if let Some(hold) = self.hold_on(entry, cluster) {
            let is_unchanged = self.status.stable().is_some_and(|stable| stable.parts.contains(part));
            if !is_unchanged || !self.copies(entry).holding(cluster, part).is_some_and(TrackedWork::is_applied) {
                return State::Held(hold.to_string());
            }
        }
        let Some(work) = self.copies(entry).holding(cluster, part) else {
            return opponent(self.index, self.rollout, cluster, part).map_or(State::Pending, State::Opposed);
        };
        if !work.is_answered() {
            return State::Pending;
        }
        if !entry.is_member {
            let is_changed = || self.status.stable().is_some_and(|stable| !stable.parts.contains(part));
            return if !work.is_applied() && is_changed() { State::Unhealthy } else { State::Healthy };
        }
        if !work.is_applied() {
            // A suspended Work has answered without having been tried.
            return if work.suspended { State::Pending } else { State::Unhealthy };
        }
        if part.run.is_some() {
            return self.state_of_job(work);
        }
        match work.observation().first() {
            Some(observed) if has_old_pods(observed) => State::Unhealthy,
            Some(ManifestStatus { health: Some(ResourceHealth::Healthy), .. }) => State::Healthy,
            Some(ManifestStatus { health: Some(ResourceHealth::Unhealthy), .. }) => State::Unhealthy,
            _ => State::Pending,
        }
    }

    fn state_of_job(&self, work: &TrackedWork) -> State {
        let is_retried = || Attempt::of(work).is_some_and(|attempt| attempt.retries != self.rollout.spec.retries);
        match work.observation().ending() {
            Some(Ending::Succeeded) => State::Healthy,
            Some(Ending::Failed) if is_retried() => State::Pending,
            Some(Ending::Failed) => State::Failed,
            None => State::Unhealthy,
        }
    }

    /// Also those of a revision that the cluster has just been taken off.
    fn completed_runs(&self, cluster: &str) -> impl Iterator<Item = &'a String> {
        let jobs = self.revisions.values().flatten().filter(|entry| entry.part.run.is_some());
        let has_completed = move |entry: &&Entry| {
            let work = self.copies(entry).holding(cluster, entry.part);
            !self.status.has_run(entry.part, cluster)
                && work.is_some_and(|work| work.observation().ending() == Some(Ending::Succeeded))
        };
        jobs.filter(has_completed).filter_map(|entry| entry.part.run.as_ref())
    }
}

impl State {
    fn health(&self) -> Option<Health> {
        match self {
            Self::Opposed(_) | Self::Held(_) => Some(Health::Blocked),
            Self::Failed => Some(Health::Failed),
            Self::Unhealthy => Some(Health::Unhealthy),
            Self::Pending => None,
            Self::Healthy => Some(Health::Healthy),
        }
    }
}

/// Whether the rest of its wave waits until the cluster has it. A pod reads its settings only as it starts.
pub fn goes_first(part: &Part, is_member: bool) -> bool {
    let is_settings = part.resource.group().is_empty() && matches!(part.resource.kind.as_str(), "ConfigMap" | "Secret");
    !is_member || (part.released && (is_settings || !part.needed_by.is_empty()))
}

fn entries<'a>(rollout: &StagedRollout, revision: &'a Revision) -> Vec<Entry<'a>> {
    let members = revision.members();
    let definitions = Vec::from_iter(members.iter().map(|it| rollout.locate(&it.resource)).filter(ObjectRef::is_crd));
    let describe = |(position, part): (usize, &'a Part)| {
        let object = rollout.locate(&part.resource);
        let definition = definitions.iter().find(|definition| defines(definition, &object)).cloned();
        Entry { part, object, is_member: position < members.len(), dependents: rollout.dependents(part), definition }
    };
    let stored = revision.parts.iter().enumerate().filter(|(_, part)| part.stored_as.is_some());
    let mut entries = Vec::from_iter(stored.map(describe));
    entries.sort_by_key(|entry| entry.part.wave);
    entries
}

/// A CRD is named for its kind's plural and group, and a plural may change the kind's last letter.
fn defines(definition: &ObjectRef, object: &ObjectRef) -> bool {
    let kind = object.kind.to_lowercase();
    let is_plural = |plural: &str| plural.strip_prefix(kind.trim_end_matches('y')).is_some_and(|end| end.len() <= 3);
    definition.name.split_once('.').is_some_and(|(plural, group)| group == object.group && is_plural(plural))
}

/// Karmada's agent counts a Deployment's available pods of all versions, so it calls a single replica healthy whose
/// successor never starts.
fn has_old_pods(observed: &ManifestStatus) -> bool {
    let count = |field: &str| observed.status.as_ref().and_then(|status| status[field].as_i64()).unwrap_or_default();
    let ResourceIdentifier { group, kind, .. } = &observed.identifier;
    (group.as_str(), kind.as_str()) == ("apps", "Deployment") && count("replicas") > count("updatedReplicas")
}
