//! Takes a member out of service for a while, by its taints, and tells what has yet to leave it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::keys::condition::SETTLED;
use navarch_api::keys::{annotation, reason, taint as key};
use navarch_api::taint::{self, Taint, TaintEffect};
use navarch_api::work::Work;
use navarch_api::{condition, kinds};
use navarch_runtime::wait::{self, Progress};
use navarch_runtime::{Client, Error, Key, Patch, Scope};
use serde::Serialize;
use serde_json::{Value, json};

use crate::InvalidRequest;
use crate::join::{self, CLUSTERS};
use crate::objects::resource;
use crate::works::{self, Wanted};

/// The hub writes a Cluster's status often, so a change of its taints may have to be tried again.
const CONFLICT_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maintenance {
    Open,
    /// Nothing new is placed there.
    Cordoned,
    /// What runs there is moved as well.
    Draining,
}

/// An object that the hub still has in a cluster.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Remaining {
    pub object: String,
    /// Whether a drain is complete with it there.
    pub stays: bool,
    pub why: String,
}

pub async fn enter(hub: &Client, name: &str, state: Maintenance, dry_run: bool) -> anyhow::Result<()> {
    let known = join::list(hub).await?;
    if known.iter().all(|cluster| cluster.name() != name) {
        return Err(
            InvalidRequest(format!("the hub has no cluster {name:?}; `kubectl get clusters` lists them")).into()
        );
    }
    let path = CLUSTERS.path(&Key::cluster(name));
    let write = || async {
        let cluster: Cluster = hub.read(&path).await?;
        let taints = tainted(&cluster.spec.taints, state);
        if taints != cluster.spec.taints && !dry_run {
            let taints = Some(taints).filter(|taints| !taints.is_empty());
            let patch =
                json!({"metadata": {"resourceVersion": cluster.metadata.resource_version}, "spec": {"taints": taints}});
            hub.patch::<Value>(&path, Patch::Merge, &patch).await?;
        }
        Ok(Progress::Done(()))
    };
    wait::until(CONFLICT_LIMIT, write).await.with_context(|| format!("cannot change the taints of cluster {name}"))
}

/// Cordoning a cluster that is draining leaves it draining.
fn tainted(current: &[Taint], state: Maintenance) -> Vec<Taint> {
    let own =
        [own_taint(key::UNSCHEDULABLE, TaintEffect::NoSchedule), own_taint(key::DRAINING, TaintEffect::NoExecute)];
    let is_same = |a: &Taint, b: &Taint| (&a.key, a.effect) == (&b.key, b.effect);
    let wanted = match state {
        Maintenance::Open => {
            return current.iter().filter(|it| !own.iter().any(|own| is_same(own, it))).cloned().collect();
        }
        Maintenance::Cordoned => &own[..1],
        Maintenance::Draining => &own[..],
    };
    current.iter().chain(wanted.iter().filter(|own| !current.iter().any(|it| is_same(own, it)))).cloned().collect()
}

fn own_taint(key: &str, effect: TaintEffect) -> Taint {
    Taint { key: key.to_owned(), effect, time_added: Some(Timestamp::now().into()), ..Taint::default() }
}

/// The bound objects that have a Work for the cluster, in order.
pub async fn remaining(hub: &Client, cluster: &str) -> Result<Vec<Remaining>, Error> {
    let works = works::list_in(hub, &[cluster], Wanted::All).await?;
    let mut bindings = BTreeMap::new();
    for kind in [kinds::RESOURCE_BINDING, kinds::CLUSTER_RESOURCE_BINDING] {
        let listed: Vec<Binding> = hub.list(&resource(&kind), &Scope::all()).await?;
        bindings.extend(listed.into_iter().map(|binding| (binding.key(), binding)));
    }
    let standing = |Work { metadata, .. }: &Work| {
        let annotation = |key: &str| metadata.annotations.as_ref()?.get(key).cloned();
        let name = annotation(annotation::BINDING_NAME).or_else(|| annotation(annotation::CLUSTER_BINDING_NAME))?;
        let binding = bindings.get(&Key::new(annotation(annotation::BINDING_NAMESPACE).unwrap_or_default(), name))?;
        Some(describe(binding, cluster, metadata.deletion_timestamp.is_some()))
    };
    let mut remaining: Vec<_> = works.iter().filter_map(standing).collect();
    remaining.sort_by(|(a, _), (b, _)| a.object.cmp(&b.object));
    // An object that only others need stays only if one of those does.
    let is_any_kept = remaining.iter().any(|(object, need)| object.stays && *need == Need::Own);
    for (object, need) in &mut remaining {
        if *need == Need::Others && !is_any_kept {
            object.stays = false;
        }
    }
    Ok(remaining.into_iter().map(|(object, _)| object).collect())
}

/// On whose account an object is in a cluster.
#[derive(PartialEq)]
enum Need {
    Own,
    /// It goes once nothing else is there.
    Others,
}

fn describe(binding: &Binding, cluster: &str, is_being_removed: bool) -> (Remaining, Need) {
    let spec = &binding.spec;
    let tolerations = spec.placement.as_ref().map_or(&[][..], |placement| &placement.cluster_tolerations);
    let is_target = spec.clusters.iter().any(|target| target.name == cluster);
    let is_evicted = spec.graceful_eviction_tasks.iter().any(|task| task.from_cluster == cluster);
    let tolerates_drain = taint::evicts_at(tolerations, &own_taint(key::DRAINING, TaintEffect::NoExecute)).is_none();
    let (stays, need, why) = match condition::find(&binding.status.conditions, SETTLED) {
        _ if is_being_removed => (false, Need::Own, "its copy is being deleted"),
        _ if is_target && tolerates_drain => (true, Need::Own, "it stays, since its policy tolerates the taint"),
        _ if is_target && !binding.is_claimed() => (true, Need::Own, "it stays, since no policy claims it"),
        _ if !is_target && !is_evicted && !spec.required_by.is_empty() => {
            (true, Need::Others, "it stays while a workload needs it")
        }
        Some(wait) if wait.reason == reason::STILL_NEEDED => (true, Need::Others, wait.message.as_str()),
        Some(wait) => (false, Need::Own, wait.message.as_str()),
        None if is_target => (false, Need::Own, "it is to be moved"),
        None => (false, Need::Own, "it is being moved"),
    };
    let resource = &spec.resource;
    let object = format!("{} {}", resource.kind, Key::new(&resource.namespace, &resource.name));
    (Remaining { object, stays, why: why.to_owned() }, need)
}
