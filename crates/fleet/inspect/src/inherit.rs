//! What the controllers would do with a hub as Karmada left it: the copies that its Works describe, against those that
//! navarch would deliver.
//!
//! Karmada does not record which state of a template it last bound. Where that matters, because a policy is Lazy or
//! gone, it is worked out here. So is what navarch would count or place otherwise. Both are handed back as [`Mark`]s,
//! which the answer takes as written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::binding::Binding;
use navarch_api::keys::{annotation, condition, label};
use navarch_api::work::Work;
use navarch_api::{Labels, ObjectRef, kinds};
use navarch_interpreter::{Layer, Operation};
use navarch_planner::annotation::{AWAITING_CHANGE, COUNT_BY_RULE_ONLY};
use navarch_planner::{Activation, Skips, Template, tolerance};
use navarch_runtime::{Client, Key, Resource, Scope};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::compare::changes;
use crate::hub::{Hub, Reach};
use crate::snapshot::Snapshot;
use crate::tell::{Settled, drop_bookkeeping};
use crate::trial::settle;
use crate::world::World;
use crate::{Action, Change, Error, Note, Placed, State, Story};

#[derive(Debug, Default)]
pub struct Inheritance {
    /// How many copies were compared.
    pub copies: usize,
    pub differences: Vec<Difference>,
    /// The objects that Karmada delivers and navarch could not, each with the reason. Their copies stay as they are.
    pub stuck: Vec<(ObjectRef, String)>,
    /// The kinds whose replicas a webhook sets, so that only their placement was compared.
    pub unrendered: BTreeSet<String>,
    /// The objects whose replicas navarch would count otherwise, and goes on counting as Karmada did.
    pub counted_by_rule: BTreeSet<ObjectRef>,
    /// Those that navarch would place otherwise, and leaves where they are until something changes.
    pub pinned: BTreeSet<ObjectRef>,
    pub marks: Vec<Mark>,
    pub warnings: Vec<String>,
}

/// An object whose copies would change.
#[derive(Debug, Serialize)]
pub struct Difference {
    #[serde(flatten)]
    pub id: ObjectRef,
    pub changes: Vec<Change>,
}

/// Annotations that a binding or a template must have before the controllers first see it.
#[derive(Debug)]
pub struct Mark {
    pub resource: Resource,
    pub key: Key,
    pub annotations: Labels,
}

/// The Works that are not on their way out, by the object that they are for and their cluster.
type Copies = BTreeMap<ObjectRef, BTreeMap<String, Work>>;

pub async fn inherit(client: &Client, skips: &Skips, now: Timestamp) -> Result<Inheritance, Error> {
    let mut hub = Hub::connect(client).await?;
    let mut stored = hub.read_rules(&Reach::Everything, now).await?;
    let unedited = Snapshot::new(stored.source, now);
    hub.read_templates(&Reach::Everything, &mut stored, &unedited, skips).await?;
    let works = hub.list(&hub.own(&kinds::WORK), &Scope::all()).await?;
    let world = World::of(&stored, skips);
    let (copies, orphans) = sort(works, &world);

    let mut special = Special::default();
    let (marks, settled) = loop {
        let (marks, held) = marks(&world, &copies, &special);
        let marked = marked(&stored, &marks);
        let marked = World::of(&marked, skips);
        let settled = settle(&marked).await;
        if !special.learn(&world, &settled, &copies, held) {
            break (marks, settled);
        }
    };

    let mut inheritance = Inheritance {
        copies: copies.values().map(BTreeMap::len).sum(),
        counted_by_rule: special.counted_by_rule,
        pinned: special.pinned,
        ..Inheritance::default()
    };
    inheritance.pinned.retain(|id| !has_moved(&world, &settled, id));
    settled.stories.values().for_each(|story| inheritance.add(&world, &settled, &copies, story));
    for (id, works) in copies.iter().filter(|(id, _)| !settled.stories.contains_key(*id)) {
        let is_doomed = match world.bindings.get(id) {
            // The template's kind was listed, unless it is skipped or no longer served.
            Some(binding) => is_controlled(binding) && skips.api(&binding.spec.resource.gvk()).is_none(),
            None => orphans.contains(id) && !exists(&hub, id).await?,
        };
        if is_doomed {
            inheritance.differences.push(Difference { id: id.clone(), changes: works.iter().map(removal).collect() });
        }
    }
    for (id, annotations) in marks {
        let resource = hub.discovery.preferred(&id.group, &id.kind).map(|served| served.resource.clone());
        inheritance.marks.extend(resource.map(|resource| Mark { resource, key: id.key(), annotations }));
    }
    inheritance.warnings = hub.warnings;
    Ok(inheritance)
}

/// The templates that need a mark, as each trial run of the controllers' steps shows.
#[derive(Default)]
struct Special {
    /// Since Karmada last bound them. Each is first taken to be as it was bound, until its copies turn out to differ.
    edited: BTreeSet<ObjectRef>,
    counted_by_rule: BTreeSet<ObjectRef>,
    pinned: BTreeSet<ObjectRef>,
}

impl Special {
    /// Returns whether there was anything new. The sets only grow, so that ends.
    fn learn(&mut self, world: &World, settled: &Settled, copies: &Copies, held: Vec<ObjectRef>) -> bool {
        let known = self.len();
        self.edited.extend(held.into_iter().filter(|id| is_edited(world, settled, copies, id)));
        let placed = || world.bindings.iter().filter(|(_, stored)| is_placed(stored));
        let is_recounted = |(id, stored): &(&ObjectRef, &Arc<Binding>)| {
            let counter = world.interpreter.layer(&stored.spec.resource.gvk(), Operation::InterpretReplica);
            settled.bindings.get(*id).is_some_and(|ours| match ours.spec.components.is_empty() {
                true => counter == Some(Layer::Inferred) && ours.spec.has_replicas() && !stored.spec.has_replicas(),
                false => stored.spec.components.is_empty(),
            })
        };
        self.counted_by_rule.extend(placed().filter(is_recounted).map(|(id, _)| id.clone()));
        // Either of those may explain a move.
        if self.len() == known {
            self.pinned.extend(placed().map(|(id, _)| id).filter(|id| has_moved(world, settled, id)).cloned());
        }
        self.len() > known
    }

    fn len(&self) -> usize {
        self.edited.len() + self.counted_by_rule.len() + self.pinned.len()
    }
}

/// Whether Karmada's scheduler had finished with it.
fn is_placed(binding: &Binding) -> bool {
    let wanted = i64::from(binding.spec.replicas);
    let shares = || binding.spec.clusters.iter().map(|it| i64::from(it.replicas));
    navarch_api::condition::is_true(&binding.status.conditions, condition::SCHEDULED)
        && (shares().sum::<i64>() == wanted || shares().next().is_some() && shares().all(|share| share == wanted))
}

fn has_moved(world: &World, settled: &Settled, id: &ObjectRef) -> bool {
    let shares =
        |it: &Arc<Binding>| BTreeMap::from_iter(it.spec.clusters.iter().map(|it| (it.name.clone(), it.replicas)));
    world.bindings.get(id).map(shares) != settled.bindings.get(id).map(shares)
}

/// Also gives the objects whose Works name a binding that is gone.
fn sort(works: Vec<Value>, world: &World) -> (Copies, BTreeSet<ObjectRef>) {
    let bound: BTreeMap<_, _> = world.bindings.iter().map(|(id, it)| ((it.namespace(), it.name()), id)).collect();
    let (mut copies, mut orphans) = (Copies::new(), BTreeSet::new());
    for work in works.into_iter().filter_map(|work| Work::deserialize(work).ok()).filter(|it| !it.is_terminating()) {
        let Some((cluster, manifest)) = work.cluster().zip(work.spec.workload.manifests.first()) else { continue };
        let binding = work.annotation(annotation::BINDING_NAME).or(work.annotation(annotation::CLUSTER_BINDING_NAME));
        let template = binding.map(|name| bound.get(&(work.annotation(annotation::BINDING_NAMESPACE), name)));
        let id = template.flatten().map_or_else(|| ObjectRef::of(manifest), |id| (*id).clone());
        match template {
            Some(None) => _ = orphans.insert(id.clone()),
            // Hand-written Works, and those of quotas and of the proxy, come from no template.
            None if !id.is_namespace() => continue,
            _ => {}
        }
        let cluster = cluster.to_owned();
        copies.entry(id).or_default().insert(cluster, work);
    }
    (copies, orphans)
}

/// The annotations by the object that gets them, and the templates whose bindings no policy is refreshing.
fn marks(world: &World, copies: &Copies, special: &Special) -> (BTreeMap<ObjectRef, Labels>, Vec<ObjectRef>) {
    let (mut marks, mut held) = (BTreeMap::<ObjectRef, Labels>::new(), Vec::new());
    let mut mark = |id: &ObjectRef, (key, value): (&str, String)| {
        _ = marks.entry(id.clone()).or_default().insert(key.into(), value)
    };
    for (id, object) in world.templates() {
        let template = facts(object);
        let claim = navarch_planner::claim(&template, &world.policies);
        let is_lazy = claim.policy.as_ref().is_some_and(|policy| policy.spec.activation_preference.is_some());
        let binding = world.bindings.get(id).filter(|it| it.spec.resource.uid == template.uid);
        let was_bound = binding.is_some_and(|it| it.spec.placement.is_some() && is_controlled(it));
        let is_claimed = [label::POLICY_ID, label::CLUSTER_POLICY_ID].iter().any(|it| template.labels.contains_key(it));
        if is_lazy && is_claimed && !was_bound && !template.annotations.contains_key(AWAITING_CHANGE) {
            mark(id, (AWAITING_CHANGE, tolerance::bound_from(Some(&template)).1));
        }
        let Some(binding) = binding else { continue };
        let binding_id = ObjectRef::new(binding.api().gvk(), binding.namespace().unwrap_or_default(), binding.name());
        if was_bound && (is_lazy || claim.policy.is_none() && binding.spec.required_by.is_empty()) {
            mark(&binding_id, tolerance::bound_from(Some(&template).filter(|_| !special.edited.contains(id))));
            held.push(id.clone());
        }
        if special.counted_by_rule.contains(id) {
            mark(&binding_id, (COUNT_BY_RULE_ONLY, "true".into()));
        }
        if special.pinned.contains(id) {
            mark(&binding_id, tolerance::pinned(binding, world.clusters.iter().map(Arc::as_ref)));
        }
        let mut manifests = copies.get(id).into_iter().flat_map(BTreeMap::values).map(manifest);
        if manifests.any(|manifest| !tolerance::shows_claim(manifest, &template)) {
            mark(&binding_id, tolerance::inherited(&template));
        }
    }
    (marks, held)
}

fn marked(stored: &Snapshot, marks: &BTreeMap<ObjectRef, Labels>) -> Snapshot {
    let mut marked = stored.clone();
    for (id, annotations) in marks {
        if let Some(binding) = marked.live_bindings.get_mut(id) {
            Arc::make_mut(binding).metadata.annotations.get_or_insert_default().extend(annotations.clone());
        }
        let Some(mut object) = stored.get(id).cloned() else { continue };
        annotations.iter().for_each(|(key, value)| object["metadata"]["annotations"][key] = json!(value));
        marked.insert(object);
    }
    marked
}

fn is_edited(world: &World, settled: &Settled, copies: &Copies, id: &ObjectRef) -> bool {
    let Some((story, binding)) = settled.stories.get(id).zip(world.bindings.get(id)) else { return false };
    let replicas = world.snapshot.get(id).and_then(|template| template["spec"]["replicas"].as_i64());
    let is_scaled = binding.spec.has_replicas() && replicas.is_some_and(|it| it != i64::from(binding.spec.replicas));
    let is_content = |it: &Change| it.replicas_before == it.replicas_after && !it.fields.is_empty();
    is_scaled || differences(world, settled, copies, story).iter().any(is_content)
}

impl Inheritance {
    fn add(&mut self, world: &World, settled: &Settled, copies: &Copies, story: &Story) {
        if story.has_failed() && world.bindings.get(&story.id).is_some_and(|it| is_placed(it)) {
            let blocked = story.clusters.iter().filter(|it| it.has_failed()).find_map(|it| it.blocked.as_ref());
            self.stuck.extend(story.why.as_ref().or(blocked).map(|why| (story.id.clone(), why.message.clone())));
        }
        if copies.contains_key(&story.id) && is_unrendered(world, story) {
            self.unrendered.insert(story.id.kind.clone());
        }
        let changes = differences(world, settled, copies, story);
        if !changes.is_empty() {
            self.differences.push(Difference { id: story.id.clone(), changes });
        }
    }
}

fn differences(world: &World, settled: &Settled, copies: &Copies, story: &Story) -> Vec<Change> {
    let Some(template) = world.snapshot.get(&story.id).filter(|_| story.state != State::Skipped) else { return vec![] };
    let shares = world.bindings.get(&story.id).map(|it| navarch_planner::shares(it)).unwrap_or_default();
    let works = copies.get(&story.id);
    let shares = navarch_planner::by_cluster::replicas(&shares);
    let delivered = |(cluster, work): (&String, &Work)| {
        let mut manifest = manifest(work).clone();
        navarch_planner::withhold_tracking(&mut manifest, template);
        manifest = navarch_planner::HubValues::of(template).without(&manifest).unwrap_or(manifest);
        drop_bookkeeping(&mut manifest);
        let replicas = shares.get(cluster.as_str()).copied().unwrap_or(0);
        let why = Note::new("Delivered", "Karmada has delivered it");
        Placed { manifest: Some(Arc::new(manifest)), is_synced: is_synced(work), ..Placed::new(cluster, replicas, why) }
    };
    let clusters = works.into_iter().flatten().map(delivered).collect();
    let before = Story { clusters, departures: BTreeMap::new(), ..story.clone() };
    let mut after = story.clone();
    let resolution = settled.bindings.get(&story.id).map(|it| it.spec.conflict_resolution.as_annotation());
    for placed in &mut after.clusters {
        let old = before.cluster(&placed.name).and_then(|it| it.manifest.as_ref());
        let Some((new, old)) = placed.manifest.as_mut().zip(old) else { continue };
        let key = annotation::CONFLICT_RESOLUTION;
        let is_stamped = old["metadata"]["annotations"][key].is_string();
        if let Some(resolution) = resolution.filter(|_| is_stamped && new["metadata"]["annotations"][key].is_null()) {
            Arc::make_mut(new)["metadata"]["annotations"][key] = resolution.into();
        }
        if is_unrendered(world, story) {
            new.clone_from(old);
        }
    }

    let mut changes = changes(Some(&before), &after, &[], world.secrets);
    changes
        .iter_mut()
        .for_each(|change| change.fields.retain(|it| it.after.is_some() || !is_members_choice(template, &it.path)));
    changes.retain(|change| match change.action {
        Action::Update => !change.fields.is_empty() || change.replicas_before != change.replicas_after,
        Action::Create | Action::Delete => true,
        Action::Release => change.why.reason != "NotSynced",
        Action::Hold | Action::Lose => false,
    });
    // With no clusters left to go to, the controllers keep what there is.
    if story.state == State::Unclaimed && !world.bindings.contains_key(&story.id) {
        changes.clear();
    }
    if changes.is_empty() && is_reclaimed(world, template) {
        let relabelled = |placed: &Placed| Change {
            cluster: placed.name.clone(),
            action: Action::Update,
            replicas_before: Some(placed.replicas),
            replicas_after: Some(placed.replicas),
            why: Note::new("Reclaimed", "the labels and annotations that name its policy change"),
            fields: vec![],
        };
        changes.extend(story.clusters.iter().filter(|it| it.blocked.is_none()).map(relabelled));
    }
    changes
}

/// Karmada passes on what the hub chose for these. navarch leaves them out, and a member keeps the values that it has.
fn is_members_choice(template: &Value, path: &str) -> bool {
    match template["kind"].as_str() {
        Some("Service") => path.ends_with("].nodePort") || path == "spec.healthCheckNodePort",
        Some("ClusterRole") => !template["aggregationRule"].is_null() && path == "rules",
        _ => false,
    }
}

fn is_reclaimed(world: &World, template: &Value) -> bool {
    let template = facts(template);
    let mut changes =
        navarch_planner::claim(&template, &world.policies).template_changes(&template, Activation::Active);
    changes.annotations.remove(AWAITING_CHANGE);
    !changes.is_empty()
}

fn is_unrendered(world: &World, story: &Story) -> bool {
    let gvk = navarch_api::Gvk::new(&story.api_version, &story.id.kind);
    world.interpreter.layer(&gvk, Operation::ReviseReplica) == Some(Layer::Webhook)
}

fn removal((cluster, work): (&String, &Work)) -> Change {
    Change {
        cluster: cluster.clone(),
        action: if work.spec.preserve_resources_on_deletion { Action::Release } else { Action::Delete },
        replicas_before: Some(0),
        replicas_after: None,
        why: Note::new("TemplateGone", "its template is no longer on the hub"),
        fields: vec![],
    }
}

async fn exists(hub: &Hub<'_>, id: &ObjectRef) -> Result<bool, Error> {
    let Some(served) = hub.discovery.preferred(&id.group, &id.kind) else { return Ok(false) };
    Ok(hub.get(&served.resource, &id.key()).await?.is_some())
}

/// As the controllers see it.
fn facts(object: &Value) -> Template {
    let mut object = object.clone();
    navarch_planner::forget_hub_choices(&mut object);
    Template::of(&object)
}

fn manifest(work: &Work) -> &Value {
    work.spec.workload.manifests.first().unwrap_or(&Value::Null)
}

fn is_synced(work: &Work) -> bool {
    work.annotation(annotation::BINDING_NAME).or(work.annotation(annotation::CLUSTER_BINDING_NAME)).is_none()
}

fn is_controlled(binding: &Binding) -> bool {
    binding.metadata.owner_references.iter().flatten().any(|owner| owner.controller == Some(true))
}
