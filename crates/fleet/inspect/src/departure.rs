//! What a drain, or leaving the fleet, would do to each copy in one cluster. It is the controllers' own plan.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::keys::condition::SCHEDULED;
use navarch_api::keys::taint;
use navarch_api::{ObjectRef, condition, kinds};
use navarch_membership::works::Wanted;
use navarch_planner::Skips;
use navarch_runtime::Client;
use serde::Serialize;
use serde_json::{Value, json};

use crate::findings::Departure;
use crate::hub::{Hub, Reach};
use crate::trial::Trial;
use crate::world::World;
use crate::{Error, Story};

#[derive(Clone, Copy, PartialEq)]
pub enum Leave {
    Drain,
    Fleet,
}

/// What becomes of one copy.
#[derive(Debug, Serialize)]
pub struct Outlook {
    pub object: String,
    pub action: Verb,
    pub why: String,
    /// Whether it should leave and cannot, so that a drain would not end.
    #[serde(skip)]
    pub is_stuck: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Verb {
    Delete,
    /// It stays in the cluster, and is no longer managed.
    Release,
    Keep,
}

/// Deletions come first. New copies are taken to turn healthy.
pub async fn outlook(client: &Client, cluster: &str, leave: Leave, now: Timestamp) -> Result<Vec<Outlook>, Error> {
    let (mut hub, skips) = (Hub::connect(client).await?, Skips::default());
    let mut snapshot = hub.read_rules(&Reach::Everything, now).await?;
    let rules = snapshot.clone();
    hub.read_templates(&Reach::Everything, &mut snapshot, &rules, &skips).await?;
    let works = hub.works_in(cluster, Wanted::All).await?.into_iter();
    snapshot.works.extend(works.filter(|work| !work.is_terminating()).map(Arc::new));
    let id = ObjectRef::new(kinds::CLUSTER.gvk(), "", cluster);
    let Some(stored) = snapshot.live_clusters.get(&id) else { return Ok(Vec::new()) };
    snapshot.insert(leaving(json!(stored), leave, now));

    let world = World::of(&snapshot, &skips);
    let mut trial = Trial::only(&world, |id| is_concerned(&world, id, cluster)).without_manifests();
    let copies = trial.copies_in(cluster);
    let (is_ready, stories) = (trial.is_ready(cluster), trial.settle().await.stories);
    let mut departures: BTreeMap<_, _> =
        stories.iter().filter_map(|(id, story)| Some((id.clone(), *story.departures.get(cluster)?))).collect();
    if leave == Leave::Fleet {
        departures.extend(trial.remove_cluster(cluster));
    }
    let mut outlooks = Vec::new();
    for (object, template) in copies {
        let id = template.as_ref().unwrap_or(&object);
        let (action, why) = match departures.get(&object).or(departures.get(id)) {
            // Synced namespaces and the like are no workloads, and a drain leaves them alone.
            None if template.is_none() && leave == Leave::Drain => continue,
            _ if leave == Leave::Fleet && !is_ready => (Verb::Release, "the cluster cannot be reached".into()),
            Some(Departure::Removed) => (Verb::Delete, String::new()),
            Some(Departure::Released) => (Verb::Release, "it holds data".into()),
            Some(Departure::Preserved) => (Verb::Release, "its policy preserves it".into()),
            Some(Departure::Kept(why)) => (Verb::Keep, format!("it stays {why}")),
            None => (Verb::Keep, why_it_stays(stories.get(id), cluster)),
        };
        let is_troubled = stories.get(id).is_some_and(|it| it.policy.is_some() && trouble(it).is_some());
        outlooks.push(Outlook {
            object: object.to_string(),
            action,
            why,
            is_stuck: action == Verb::Keep && is_troubled,
        });
    }
    outlooks.sort_by(|a, b| (a.action, &a.object).cmp(&(b.action, &b.object)));
    Ok(outlooks)
}

/// Whether the template is in the cluster, or is not placed yet and so competes for the room that is left.
fn is_concerned(world: &World, id: &ObjectRef, cluster: &str) -> bool {
    let Some(binding) = world.bindings.get(id) else { return !id.is_namespace() };
    let is_waiting = binding.spec.placement.is_some() && !condition::is_true(&binding.status.conditions, SCHEDULED);
    is_waiting
        || navarch_planner::is_moving(binding)
        || binding.spec.target_names().any(|name| name == cluster)
        || binding.status.aggregated_status.iter().any(|report| report.cluster_name == cluster)
}

fn leaving(mut cluster: Value, leave: Leave, now: Timestamp) -> Value {
    match leave {
        Leave::Fleet => cluster["metadata"]["deletionTimestamp"] = json!(navarch_api::Time::from(now)),
        Leave::Drain => {
            let mut taints = cluster["spec"]["taints"].as_array().cloned().unwrap_or_default();
            let added = navarch_api::Time::from(now);
            taints.push(json!({"key": taint::UNSCHEDULABLE, "effect": "NoSchedule", "timeAdded": added}));
            taints.push(json!({"key": taint::DRAINING, "effect": "NoExecute", "timeAdded": added}));
            cluster["spec"]["taints"] = taints.into();
        }
    }
    cluster
}

fn trouble(story: &Story) -> Option<&String> {
    story.warnings.iter().chain(story.why.iter().map(|why| &why.message)).next_back()
}

fn why_it_stays(story: Option<&Story>, cluster: &str) -> String {
    let Some(story) = story else { return "its template is not on the hub".into() };
    match (trouble(story), story.cluster(cluster)) {
        (Some(why), _) => why.clone(),
        (None, Some(placed)) if story.policy.is_none() && placed.why.reason == "Required" => placed.why.message.clone(),
        (None, _) if story.policy.is_none() => "no policy claims it".into(),
        (None, _) => "its policy tolerates the taint".into(),
    }
}
