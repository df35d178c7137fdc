//! The story of one live object, and how its delivery stands.

use jiff::Timestamp;
use navarch_api::binding::AggregatedStatusItem;
use navarch_api::keys::condition::APPLIED;
use navarch_api::mask::Secrets;
use navarch_api::rollout::RolloutStatus;
use navarch_api::work::Work;
use navarch_api::{ObjectRef, condition, names};
use navarch_manifests::suggest;
use navarch_membership::works::Wanted;
use navarch_planner::{NearMisses, Skips, by_cluster};
use navarch_runtime::{Client, Resource, Scope};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::admit::own_kind;
use crate::autoscalers::{self, Autoscaling};
use crate::delivery::unreadiness;
use crate::hub::{Hub, Reach, is_forbidden};
use crate::plan::find_nearest;
use crate::related::Extent;
use crate::rollout_target::means_release;
use crate::trial::Trial;
use crate::world::World;
use crate::{Delivery, DeliveryState, Error, ExplainRequest, Placed, RolloutTarget, State, Story, ask};

const NAMESAKES_SHOWN: usize = 5;

#[derive(Debug, Serialize, Deserialize)]
pub struct Explanation {
    #[serde(flatten)]
    pub story: Story,
    pub delivery: Vec<Delivery>,
    /// How its staged rollout stands, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<RolloutStatus>,
    #[serde(default, skip_serializing_if = "navarch_api::is_default")]
    pub autoscaling: Autoscaling,
}

/// `kind` is spelt as for `kubectl`. `namespace` is ignored for a cluster-scoped kind.
pub async fn explain(
    client: &Client,
    kind: &str,
    namespace: &str,
    name: &str,
    skips: &Skips,
    secrets: Secrets,
    now: Timestamp,
) -> Result<Explanation, Error> {
    let hub = Hub::connect(client).await?;
    let target = RolloutTarget::within(&hub, kind, namespace, name).ok().filter(|_| secrets == Secrets::Masked);
    let asked = match target.as_ref().and_then(|target| ask::home(&target.id)) {
        Some(home) if !ask::reads_everything(client).await => {
            Some(ask::explain(client, home, ExplainRequest { kind: kind.into(), name: name.into() }).await)
        }
        _ => None,
    };
    ask::or_else(asked, read(hub, kind, namespace, name, skips, secrets, now)).await
}

pub(crate) async fn read(
    mut hub: Hub<'_>,
    kind: &str,
    namespace: &str,
    name: &str,
    skips: &Skips,
    secrets: Secrets,
    now: Timestamp,
) -> Result<Explanation, Error> {
    let (client, team) = (hub.client, hub.team);
    let target = RolloutTarget::within(&hub, kind, namespace, name).map_err(|error| match means_release(kind) {
        true => Error::Argument(format!(
            "a release is not one object; see `navarch rollout status release/{name} -n {namespace}`"
        )),
        false => error,
    })?;
    let named = target.id.clone();
    let target = autoscalers::workload(&mut hub, target).await?;
    let (resource, id) = (target.resource.clone(), target.id.clone());
    if own_kind(&id).is_some() {
        return Err(Error::Argument(format!(
            "a {} is not propagated itself; name an object such as deploy/web",
            id.kind
        )));
    }
    team.map_or(Ok(()), |team| team.check_owns(&id))?;
    let reach = Reach::Namespaces([id.namespace.clone()].into_iter().filter(|it| !it.is_empty()).collect());
    let mut snapshot = hub.read_policies(&reach, now).await?;
    hub.read_own_binding(&id, &mut snapshot).await?;
    if let Some(team) = team
        && !snapshot.bindings().iter().any(|binding| binding.template() == id)
        && !team.may_read(&hub, &id.group_kind()).await?
    {
        return Err(Error::Failed(format!("the hub delivers no {id}, and you may not get {}", resource.plural)));
    }
    let served = hub.to_read(&id.group, &id.kind);
    let fetched = fetch(&hub, served.map_or(&resource, |served| &served.resource), &id).await;
    snapshot.insert(fetched.map_err(|error| autoscalers::blame(&named, &id, error))?);
    let planned = hub.read_related(&id, &mut snapshot, skips).await?;

    // Without the controllers, no binding can be taken to be up to date.
    let stopped = crate::status::controllers_down(&hub, now).await;
    let mut extent = if stopped.is_some() { Extent::Namespace } else { Extent::Related };
    let (world, mut settled) = loop {
        if extent >= Extent::AllBindings {
            hub.read_all_bindings(&reach, &mut snapshot).await?;
        }
        if extent == Extent::Namespace {
            hub.read_definitions(&Scope::all(), &mut snapshot).await?;
            let rules = snapshot.clone();
            hub.read_templates(&reach, &mut snapshot, &rules, skips).await?;
        }
        let world = World::of(&snapshot, skips).showing(secrets);
        team.filter(|_| extent == Extent::Namespace).map_or(Ok(()), |team| team.check_size(&world))?;
        let is_planned =
            |it: &ObjectRef| planned.contains(it) || (extent == Extent::Namespace && it.namespace == id.namespace);
        let settled = Trial::only(&world, is_planned).settle().await;
        let needed = Extent::needed(&world, &settled, &id);
        if needed <= extent {
            break (world, settled);
        }
        extent = needed;
    };
    let mut story = settled.stories.remove(&id).ok_or_else(|| Error::NotFound(format!("{id} is not on the hub")))?;
    find_nearest(&mut story, &world, &NearMisses::of(&world.policies));
    story.mask_manifests(secrets);
    if let Some(team) = team {
        let mut stories = vec![story];
        team.mask(&hub, &world, &mut stories, |_| true).await?;
        story = stories.pop().expect("the team owns the object, and has named it");
    }
    let reports = match world.bindings.get(&id) {
        _ if story.state == State::Synced => namespace_reports(&mut hub, name).await?,
        binding => binding.map(|it| it.status.aggregated_status.clone()).unwrap_or_default(),
    };
    let reports = by_cluster::reports(&reports);
    let delivery = |placed: &Placed| delivery(&story, placed, &world, reports.get(placed.name.as_str()).copied());
    let delivery = story.clusters.iter().map(delivery).collect();
    let autoscaling = autoscalers::of(&hub, &id).await?;
    story.warnings.extend(autoscalers::idle(&hub, &id).await?);
    story.warnings.extend(stopped.into_iter().chain(hub.warnings));
    let progress = match target.rollout(client).await {
        Err(error) if is_forbidden(&error) => None,
        // A cluster-wide release names other namespaces' objects.
        Ok(Some(rollout)) if team.is_some_and(|team| !rollout.objects().all(|it| team.owns(&it))) => None,
        rollout => rollout?.and_then(|it| it.recorded().cloned()),
    };
    Ok(Explanation { story, delivery, progress, autoscaling })
}

async fn fetch(hub: &Hub<'_>, resource: &Resource, id: &ObjectRef) -> Result<Value, Error> {
    if let Some(object) = hub.get(resource, &id.key()).await? {
        return Ok(object);
    }
    // The hints are a courtesy, so a failure to list is no error.
    let namesakes = hub.list(resource, &Scope::all().fields(format!("metadata.name={}", id.name))).await;
    let flag = |namesake| format!("-n {}", ObjectRef::of(namesake).namespace);
    let namesakes = namesakes.unwrap_or_default();
    let hint = match &namesakes.iter().take(NAMESAKES_SHOWN).map(flag).collect::<Vec<_>>()[..] {
        flags @ [_, ..] => format!("; did you mean {}?", flags.join(" or ")),
        [] => {
            let siblings = hub.list(resource, &Scope::namespace(&id.namespace)).await.unwrap_or_default();
            suggest(&id.name, siblings.iter().filter_map(|it| it["metadata"]["name"].as_str()))
        }
    };
    Err(Error::NotFound(format!("{id} is not on the hub{hint}")))
}

fn delivery(story: &Story, placed: &Placed, world: &World, report: Option<&AggregatedStatusItem>) -> Delivery {
    let failed = placed.has_failed() || (story.state == State::Failed && placed.blocked == story.why);
    let blocked =
        placed.blocked.as_ref().map(|why| (if failed { DeliveryState::Failed } else { DeliveryState::Held }, why));
    Delivery::of(&placed.name, unreadiness(world.cluster(&placed.name)), blocked, report)
}

/// A synced Namespace has no binding to sum up its Works.
async fn namespace_reports(hub: &mut Hub<'_>, name: &str) -> Result<Vec<AggregatedStatusItem>, Error> {
    let listed = hub.works(Wanted::Named(&names::work_name("Namespace", "", name))).await;
    let works = hub.tolerate(listed)?.into_iter();
    let report = |work: Work| {
        let applied = condition::find(&work.status.conditions, APPLIED)?;
        Some(AggregatedStatusItem {
            cluster_name: work.cluster()?.into(),
            applied: applied.is_true(),
            applied_message: applied.message.clone(),
            health: work.status.manifest_statuses.first().and_then(|status| status.health),
            ..AggregatedStatusItem::default()
        })
    };
    Ok(works.filter_map(report).collect())
}
