//! Reads and plans only what one object's story depends on: its binding, its dependencies and its parents.
//!
//! That is all for an object that stays where it is. One that is short of room competes with every binding, and one
//! whose clusters are about to change does so together with the rest of its namespace. So the story is first told from
//! little, and told again from more if it turns out to be such a one.

use std::collections::{BTreeMap, BTreeSet};

use navarch_api::binding::{Binding, ReasonCode};
use navarch_api::keys::condition::SETTLED;
use navarch_api::keys::reason;
use navarch_api::{GroupKind, Gvk, Key, ObjectRef, condition, kinds, names};
use navarch_planner::{Dependency, Skips, Template, declared_dependencies, is_moving};
use navarch_runtime::Scope;

use crate::hub::{Hub, dependencies};
use crate::snapshot::Snapshot;
use crate::tell::Settled;
use crate::world::World;
use crate::{Error, State};

/// More objects of one kind than this are read with one list of their namespace.
const MOST_BY_NAME: usize = 16;

/// How much of a hub a story needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    Related,
    /// Also every binding, for the room that it has reserved.
    AllBindings,
    /// Also the templates of its namespace.
    Namespace,
}

impl Extent {
    /// What the object's story needs, going by how it has turned out so far.
    pub fn needed(world: &World, settled: &Settled, id: &ObjectRef) -> Self {
        let (stored, planned) = (world.bindings.get(id), settled.bindings.get(id));
        let targets = |binding: &Binding| (binding.spec.clusters.clone(), binding.spec.required_by.clone());
        if stored.map(|it| targets(it)).unwrap_or_default() != planned.map(|it| targets(it)).unwrap_or_default() {
            return Self::Namespace;
        }
        let Some(story) = settled.stories.get(id) else { return Self::Related };
        let mut reports = stored.iter().flat_map(|binding| &binding.status.aggregated_status);
        let has_rival = reports.any(|report| report.reason == Some(ReasonCode::WorkConflict));
        // What runs no pods leaves a cluster only after the workloads beside it.
        let follows_others = stored.is_some_and(|it| !it.spec.runs_pods() && is_moving(it));
        if has_rival || follows_others {
            return Self::Namespace;
        }
        let lacks_room = story.state == State::Failed
            && story.why.iter().any(|why| [reason::UNSCHEDULABLE, reason::SCHEDULER_ERROR].contains(&&*why.reason));
        let is_waiting = stored.is_some_and(|it| condition::find(&it.status.conditions, SETTLED).is_some());
        if lacks_room || is_waiting { Self::AllBindings } else { Self::Related }
    }
}

impl Hub<'_> {
    /// Adds the object's own binding, and its kind's CRD. These tell at which version to read it.
    pub async fn read_own_binding(&mut self, id: &ObjectRef, snapshot: &mut Snapshot) -> Result<(), Error> {
        self.read_definition(&id.group_kind(), snapshot).await?;
        self.read_named_bindings(&id.namespace, &binding_names(id).into(), snapshot).await
    }

    /// Adds what the story of a template in `snapshot` depends on. Returns the templates that must be planned for it.
    pub async fn read_related(
        &mut self,
        id: &ObjectRef,
        snapshot: &mut Snapshot,
        skips: &Skips,
    ) -> Result<BTreeSet<ObjectRef>, Error> {
        let Some(object) = snapshot.objects.get(id).cloned() else { return Ok(BTreeSet::new()) };
        let world = World::of(snapshot, skips);
        let (own, references) = (world.bindings.get(id).cloned(), dependencies(&world, id, &object).await);
        let needs = references.iter().filter_map(|reference| Dependency::of(id, reference));
        let needs: Vec<_> = needs.map(|dependency| dependency.object).collect();

        // Quotas and affinity groups span a namespace, and a hand-written binding can have any name.
        let has_quota = snapshot.objects.keys().any(|rule| kinds::QUOTA.includes(rule));
        match own.filter(|own| !has_quota && own.spec.workload_affinity_groups.is_none()) {
            Some(own) => {
                let parents = own.spec.required_by.iter().map(|parent| parent.name.clone()).collect();
                self.read_named_bindings(&id.namespace, &parents, snapshot).await?;
            }
            None => self.read_bindings(&id.namespace, &[Scope::namespace(&id.namespace)], snapshot).await?,
        }
        let may_name_it =
            |it: &Dependency| it.object == *id || it.object == ObjectRef { name: String::new(), ..id.clone() };
        let bindings = snapshot.bindings();
        let parents = bindings.iter().filter(|binding| declared_dependencies(binding).iter().any(may_name_it));
        let parents: Vec<_> = parents.map(|binding| binding.template()).collect();

        // A LimitRange sets the requests that a quota counts.
        let limit_ranges = has_quota.then(|| ObjectRef::new(Gvk::new("v1", "LimitRange"), &id.namespace, ""));
        self.read_named(&id.namespace, needs.iter().chain(&parents).chain(&limit_ranges), snapshot, skips).await?;
        let is_needed = |template: &&ObjectRef| {
            let is_it = |it: &ObjectRef| it.name.is_empty() || it.name == template.name;
            template.namespace == id.namespace
                && needs.iter().any(|it| it.is(&template.group, &template.kind) && is_it(it))
        };
        let mut planned: BTreeSet<_> = snapshot.objects.keys().filter(is_needed).cloned().collect();
        self.read_named_bindings(&id.namespace, &planned.iter().flat_map(binding_names).collect(), snapshot).await?;
        planned.extend(first_staged(&World::of(snapshot, skips), parents));
        planned.insert(id.clone());
        Ok(planned)
    }

    async fn read_named_bindings(
        &mut self,
        namespace: &str,
        names: &BTreeSet<String>,
        snapshot: &mut Snapshot,
    ) -> Result<(), Error> {
        self.read_bindings(namespace, &scopes(namespace, names), snapshot).await
    }

    async fn read_bindings(&mut self, namespace: &str, scopes: &[Scope], snapshot: &mut Snapshot) -> Result<(), Error> {
        let listed = self.list_decoded(Binding::kind_in(namespace), scopes).await;
        self.add_bindings(listed, snapshot)
    }

    /// An empty name stands for all of its kind.
    async fn read_named(
        &mut self,
        namespace: &str,
        templates: impl Iterator<Item = &ObjectRef>,
        snapshot: &mut Snapshot,
        skips: &Skips,
    ) -> Result<(), Error> {
        let mut by_kind = BTreeMap::<GroupKind, BTreeSet<String>>::new();
        // Only what has a namespace has dependencies.
        for template in templates.filter(|_| !namespace.is_empty()) {
            by_kind.entry(template.group_kind()).or_default().insert(template.name.clone());
        }
        for (kind, names) in by_kind {
            self.read_definition(&kind, snapshot).await?;
            let served = self.to_read(&kind.group, &kind.kind).filter(|it| it.watchable && it.resource.namespaced);
            let Some(resource) = served.map(|served| served.resource.clone()) else { continue };
            if skips.api(&kind.at(&resource.version)).is_none() {
                let listed = self.list_each(&resource, &scopes(namespace, &names)).await;
                self.tolerate(listed)?.into_iter().for_each(|object| snapshot.insert(object));
            }
        }
        Ok(())
    }

    async fn read_definition(&mut self, kind: &GroupKind, snapshot: &mut Snapshot) -> Result<(), Error> {
        let custom = self.discovery.preferred(&kind.group, &kind.kind).filter(|_| kind.group.contains('.'));
        let Some(name) = custom.map(|served| format!("{}.{}", served.resource.plural, kind.group)) else {
            return Ok(());
        };
        self.read_definitions(&Scope::object(&Key::cluster(name)), snapshot).await
    }
}

/// A dependency's changes are staged with the first of its workloads that has a rollout policy.
fn first_staged(world: &World, parents: Vec<ObjectRef>) -> Option<ObjectRef> {
    let is_staged = |parent: &ObjectRef| {
        let is_placed = world.bindings.get(parent).is_some_and(|binding| !binding.spec.clusters.is_empty());
        let template = world.snapshot.get(parent);
        is_placed && template.is_some_and(|it| world.rollout_policies.select(&Template::of(it)).is_some())
    };
    parents.into_iter().filter(is_staged).min()
}

pub fn binding_names(ObjectRef { namespace, kind, group, name }: &ObjectRef) -> [String; 2] {
    [names::binding_name(kind, name), names::alternative_binding_name(group, kind, namespace, name)]
}

/// The lists that find these names. They need the same right as a list of all does.
fn scopes(namespace: &str, names: &BTreeSet<String>) -> Vec<Scope> {
    // A field selector cannot hold every name as it is.
    let is_awkward = |name: &String| name.is_empty() || name.contains([',', '=', '!', '\\']);
    if names.len() > MOST_BY_NAME || names.iter().any(is_awkward) {
        return vec![Scope::namespace(namespace)];
    }
    names.iter().map(|name| Scope::object(&Key::new(namespace, name))).collect()
}
