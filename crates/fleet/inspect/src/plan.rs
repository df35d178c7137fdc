//! What a set of files would do, on their own or laid over a hub.

use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::mask::Secrets;
use navarch_manifests::{Input, suggest};
use navarch_planner::{NearMisses, Skips, Template};
use navarch_runtime::Client;
use serde::{Deserialize, Serialize};

use crate::compare::compare;
use crate::hub::{Hub, Reach};
use crate::scope::Scopes;
use crate::snapshot::{Snapshot, Source};
use crate::tell::Settled;
use crate::trial::Trial;
use crate::world::World;
use crate::{
    Action, Error, HubChange, Prune, State, Story, Validation, admit, ask, held, overlay, prune, quotas, waves,
};

pub struct Options {
    /// As with `kubectl -n`: objects in other namespaces are refused.
    pub namespace: Option<String>,
    /// For objects that name no namespace, if `namespace` is not set.
    pub default_namespace: String,
    pub validation: Validation,
    /// Clusters to take out of the fleet once everything is placed.
    pub without: Vec<String>,
    pub skips: Skips,
    pub secrets: Secrets,
    pub now: Timestamp,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// The objects that a policy claims.
    pub workloads: Vec<Story>,
    /// The rest: dependencies, Namespaces, and objects that go nowhere.
    pub unclaimed: Vec<Story>,
    /// What would change on the hub itself. Only a live plan has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hub: Option<Vec<HubChange>>,
    pub warnings: Vec<String>,
}

/// Plans a hub that holds exactly these files.
pub async fn plan_files(input: Input, options: &Options) -> Result<Plan, Error> {
    let mut plan = Plan { warnings: input.warnings.iter().map(ToString::to_string).collect(), ..Plan::default() };
    let files = admit::identify(input.documents, Scopes::default(), options, &mut plan.warnings)?;
    let mut snapshot = Snapshot::new(Source::Files, options.now);
    for document in files.values() {
        snapshot.insert(admit::admit(document, None, options.now, &mut plan.warnings)?);
    }
    admit::check_rivals(&files, &snapshot)?;
    let world = World::of(&snapshot, &options.skips).showing(options.secrets);
    if world.clusters.is_empty() {
        plan.warnings
            .push("the files hold no Cluster; add the output of `kubectl get clusters -o yaml`, or use --live".into());
    }
    let mut trial = Trial::new(&world).with_quotas();
    if options.without.is_empty() {
        let settled = trial.settle_once().await;
        plan.warnings.extend(settled.warnings);
        plan.add(settled.stories.into_values(), &world);
    } else {
        let settled = trial.settle().await;
        plan.warnings.extend_from_slice(&settled.warnings);
        let reduced = lose(&world, &mut trial, options).await?;
        let compared = compare(settled, reduced, &options.without, options.secrets);
        plan.add(compared.into_iter().map(|(story, _)| story), &world);
    }
    Ok(plan)
}

/// Plans what would change if these files were applied to the hub.
pub async fn plan_live(client: &Client, input: Input, prune: Option<Prune>, options: &Options) -> Result<Plan, Error> {
    let hub = Hub::connect(client).await?;
    let is_team = options.secrets == Secrets::Masked && !ask::reads_everything(client).await;
    let asked = if is_team { ask::plan(&hub, &input, &prune, options).await } else { None };
    ask::or_else(asked, over_hub(hub, input, prune, options)).await
}

pub(crate) async fn over_hub(
    mut hub: Hub<'_>,
    input: Input,
    prune: Option<Prune>,
    options: &Options,
) -> Result<Plan, Error> {
    let mut plan = Plan { warnings: input.warnings.iter().map(ToString::to_string).collect(), ..Plan::default() };
    let team = hub.team;
    let files = admit::identify(input.documents, hub.scopes(), options, &mut plan.warnings)?;
    let only =
        options.namespace.as_ref().filter(|_| team.is_some() || (files.is_empty() && !options.without.is_empty()));
    let reach = match only {
        Some(namespace) => Reach::Namespaces([namespace.clone()].into()),
        None if options.without.is_empty() => Reach::of(files.keys()),
        None => Reach::Everything,
    };
    let mut before = hub.read_rules(&reach, options.now).await?;
    let comparable = match team {
        Some(team) => Some(team.comparable(&hub, &files, &mut plan.warnings).await?),
        None => None,
    };
    let applied = overlay::apply(&hub, comparable.as_ref().unwrap_or(&files), &mut before, &mut plan.warnings).await?;
    let mut changes = applied.changes();
    let preliminary = applied.over(&before);
    hub.read_templates(&reach, &mut before, &preliminary, &options.skips).await?;
    held::read_works(&hub, &mut before).await?;
    let mut after = applied.over(&before);
    if let Some(prune) = prune {
        changes.extend(prune::apply(&mut hub, &prune, &files, &applied.releases, &mut before, &mut after).await?);
    }
    admit::check_rivals(&files, &after)?;

    let (old_world, world) =
        (World::of(&before, &options.skips), World::of(&after, &options.skips).showing(options.secrets));
    team.map_or(Ok(()), |team| team.check_size(&old_world).and(team.check_size(&world)))?;
    let mut old = Trial::new(&old_world).with_quotas().settle().await;
    old.stories.retain(|id, _| !applied.remakes(id));
    held::add_running(&mut old, &before);
    let mut trial = Trial::new(&world).with_quotas();
    let mut new = trial.settle().await;
    plan.warnings.append(&mut hub.warnings);
    plan.warnings.append(&mut new.warnings);
    if !options.without.is_empty() {
        new = Settled { deleted: new.deleted, ..lose(&world, &mut trial, options).await? };
    }
    let is_news = |story: &Story, differs: bool| {
        only.is_none_or(|namespace| story.id.namespace == *namespace || applied.touches(&story.id))
            && (differs || (story.has_failed() && applied.touches(&story.id)))
    };
    let compared = compare(old, new, &options.without, options.secrets);
    plan.add(compared.into_iter().filter(|(story, differs)| is_news(story, *differs)).map(|(story, _)| story), &world);
    plan.hub = Some(changes);
    if let Some(team) = team {
        let is_known = |id: &_| files.contains_key(id);
        let mut left_out = team.mask(&hub, &old_world, &mut plan.workloads, is_known).await?;
        left_out.extend(team.mask(&hub, &old_world, &mut plan.unclaimed, is_known).await?);
        left_out.iter().for_each(|kind| hub.leave_out(&format!("the kind {kind}")));
        plan.warnings.append(&mut hub.warnings);
    }
    Ok(plan)
}

/// Settles again, without some clusters.
async fn lose(world: &World<'_>, trial: &mut Trial<'_>, options: &Options) -> Result<Settled, Error> {
    let clusters = || world.clusters.iter().map(|cluster| cluster.name());
    if let Some(unknown) = options.without.iter().find(|name| world.cluster(name).is_none()) {
        return Err(Error::Argument(format!(
            "there is no cluster {unknown} to do without{}",
            suggest(unknown, clusters())
        )));
    }
    trial.lose(&options.without);
    Ok(trial.settle().await)
}

impl Plan {
    pub fn stories(&self) -> impl Iterator<Item = &Story> {
        self.workloads.iter().chain(&self.unclaimed)
    }

    /// The objects that should fail a check. On a live hub, waiting on purpose is no failure.
    pub fn failures(&self) -> impl Iterator<Item = &Story> {
        self.stories().filter(|story| story.has_failed() || (self.hub.is_none() && story.state == State::Waiting))
    }

    /// How many copies the action applies to.
    pub fn count(&self, action: Action) -> usize {
        self.stories().flat_map(|story| story.changes.iter().flatten()).filter(|it| it.action == action).count()
    }

    pub fn changes_anything(&self) -> bool {
        self.hub.iter().any(|changes| !changes.is_empty())
            || self.stories().flat_map(|story| &story.changes).any(|changes| !changes.is_empty())
    }

    fn add(&mut self, stories: impl Iterator<Item = Story>, world: &World) {
        let near_misses = NearMisses::of(&world.policies);
        for mut story in stories.filter(|story| !quotas::is_idle(story)) {
            if let Some(object) = world.snapshot.get(&story.id) {
                waves::warn_of_split(&mut story, object);
            }
            find_nearest(&mut story, world, &near_misses);
            story.mask_manifests(world.secrets);
            if story.policy.is_some() { &mut self.workloads } else { &mut self.unclaimed }.push(story);
        }
    }
}

pub fn find_nearest(story: &mut Story, world: &World, near_misses: &NearMisses) {
    let object = world.snapshot.objects.get(&story.id).filter(|_| story.state == State::Unclaimed).map(Arc::as_ref);
    story.nearest = object.and_then(|object| near_misses.nearest(&Template::of(object)));
}
