//! Gives each of a binding's clusters its Work, and removes the Works that it no longer needs.
//!
//! A cluster that meets an obstacle keeps its last good Work. An old Work goes only when every new one is written and
//! one of them is applied, so a move that fails never takes away the last copy.

use std::collections::BTreeMap;

use futures::future::join_all;
use navarch_api::binding::{Binding, TargetCluster};
use navarch_api::policy::PurgeMode;
use navarch_runtime::Key;

use super::obstacle::{Keep, Obstacle};
use super::work::{Stop, set_terms};
use super::{Pass, cleanup, dependencies};
use crate::hub::Hub;
use crate::works::StoredWork;
use navarch_runtime::finalizers::key_of;

/// How a pass has left a binding's Works.
#[derive(Default)]
pub struct Delivery {
    /// The clusters that have or should have the template, each with what keeps it from the latest version.
    clusters: BTreeMap<String, Option<Obstacle>>,
    /// The Works that hold the latest version.
    current: Vec<Key>,
    /// What holds back all clusters.
    hold: Option<Obstacle>,
    /// The clusters that a rollout keeps on an earlier revision, with the reason. Their Works count as current.
    lagging: BTreeMap<String, String>,
    is_rolling_out: bool,
}

impl Delivery {
    pub fn obstacles(&self) -> impl Iterator<Item = &Obstacle> {
        self.hold.iter().chain(self.clusters.values().flatten())
    }

    /// Whether no cluster is known to run anything but the latest version.
    pub fn is_complete(&self, hub: &Hub) -> bool {
        self.is_plain() && self.current.iter().all(|key| is_applied(hub, key))
    }

    /// Whether every cluster has been given the latest version.
    pub fn is_plain(&self) -> bool {
        !self.is_rolling_out && self.lagging.is_empty() && self.obstacles().next().is_none()
    }

    /// Says of every cluster that has no other obstacle that it lacks something.
    pub fn fall_short(&mut self, obstacle: &Obstacle) {
        self.clusters.values_mut().for_each(|it| _ = it.get_or_insert_with(|| obstacle.clone()));
    }

    pub fn into_messages(mut self) -> BTreeMap<String, Option<String>> {
        let tell = |(cluster, obstacle): (String, Option<Obstacle>)| {
            let message = obstacle.map(|it| it.to_string()).or(self.lagging.remove(&cluster));
            (cluster, message)
        };
        self.clusters.into_iter().map(tell).collect()
    }
}

impl Pass<'_> {
    pub(super) async fn deliver(&self, binding: &Binding, hold: Option<Obstacle>) -> anyhow::Result<Delivery> {
        let targets = navarch_planner::shares(binding);
        let hold = hold.or(self.purge_directly(binding, &targets).await?);
        let works = self.hub.works_of(&key_of(&binding.metadata));
        let mut shares: BTreeMap<&str, Option<i32>> = BTreeMap::new();
        shares.extend(binding.spec.required_by.iter().flat_map(|it| &it.clusters).map(|it| (it.name.as_str(), None)));
        shares.extend(targets.iter().map(|it| (it.name.as_str(), Some(it.replicas))));

        let written = join_all(shares.iter().map(async |(cluster, replicas)| match &hold {
            Some(hold) => Err(hold.clone().into()),
            None => self.write_work(binding, cluster, *replicas, &works).await,
        }));
        let written = written.await;
        let mut delivery = Delivery { hold, is_rolling_out: self.staging.is_under_way(), ..Delivery::default() };
        for (cluster, written) in shares.keys().zip(written) {
            let obstacle = match written {
                Ok(key) => {
                    delivery.current.push(key);
                    delivery.lagging.extend(self.staging.lag(cluster).map(|why| ((*cluster).to_owned(), why)));
                    None
                }
                Err(Stop::Obstacle(obstacle)) => Some(obstacle),
                Err(Stop::Error(error)) => return Err(error),
            };
            delivery.clusters.insert((*cluster).to_owned(), obstacle);
        }

        let others: Vec<_> = works.iter().filter(|it| !it.terminating && !delivery.current.contains(&it.key)).collect();
        let kept = join_all(others.iter().map(|work| self.keep_or_remove(binding, work, &delivery))).await;
        for (work, kept) in others.iter().zip(kept) {
            if let Some(why) = kept? {
                delivery.clusters.entry(work.cluster().to_owned()).or_default().get_or_insert(Obstacle::Kept(why));
            }
        }
        Ok(delivery)
    }

    /// Deletes the copies that must go before their replacements come. While one is left, nothing is written.
    async fn purge_directly(&self, binding: &Binding, targets: &[TargetCluster]) -> anyhow::Result<Option<Obstacle>> {
        let tasks = &binding.spec.graceful_eviction_tasks;
        let is_purged = |cluster: &str| {
            tasks.iter().any(|task| task.from_cluster == cluster && task.purge_mode.is_some_and(PurgeMode::is_direct))
                && targets.iter().all(|target| target.name != cluster)
        };
        let works = if tasks.is_empty() { Vec::new() } else { self.hub.works_of(&key_of(&binding.metadata)) };
        let mut hold = None;
        for work in works.iter().filter(|work| is_purged(work.cluster())) {
            if !work.terminating && !binding.spec.suspends(work.cluster()) {
                cleanup::remove_work(self.hub, work).await?;
            }
            hold = Some(Obstacle::Purging(work.cluster().to_owned()));
        }
        Ok(hold)
    }

    /// Deals with a Work that this pass has not rendered.
    async fn keep_or_remove(
        &self,
        binding: &Binding,
        work: &StoredWork,
        delivery: &Delivery,
    ) -> anyhow::Result<Option<Keep>> {
        // Suspension and preservation are for emergencies, so they apply whatever else is held back.
        self.hub.works.set_terms(work, |spec| set_terms(binding, work.cluster(), spec)).await?;
        let keep = self.reason_to_keep(binding, work.cluster(), delivery);
        let keep = keep.or_else(|| crate::rollouts::holds(self.hub, work).then_some(Keep::InUse));
        if keep.is_none() {
            cleanup::remove_work(self.hub, work).await?;
        }
        Ok(keep)
    }

    fn reason_to_keep(&self, binding: &Binding, cluster: &str, delivery: &Delivery) -> Option<Keep> {
        let is_replaced = delivery.clusters.get(cluster).is_none_or(Option::is_none)
            && !delivery.clusters.values().flatten().any(Obstacle::is_passing)
            && (delivery.clusters.is_empty() || delivery.current.iter().any(|key| is_applied(self.hub, key)));
        let mut evictions = binding.spec.graceful_eviction_tasks.iter();
        if binding.spec.suspends(cluster) {
            Some(Keep::Suspended)
        } else if !is_replaced {
            Some(Keep::Unreplaced)
        } else if evictions.any(|it| it.from_cluster == cluster && !it.purge_mode.is_some_and(PurgeMode::is_direct)) {
            Some(Keep::Evicting)
        } else if !delivery.clusters.contains_key(cluster) && dependencies::is_still_used(self.hub, binding, cluster) {
            Some(Keep::InUse)
        } else {
            None
        }
    }
}

fn is_applied(hub: &Hub, work: &Key) -> bool {
    hub.works.get(work).is_some_and(|work| work.applied)
}
