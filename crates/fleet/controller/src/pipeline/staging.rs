//! Which state of a template each cluster gets, as the stored rollouts have it.
//!
//! A template that is part of a rollout is rendered from the hub's own object only while that is the same as the part
//! which the cluster has been given. A dependency that several rollouts share changes only when all of them allow it.

use std::collections::BTreeMap;
use std::sync::Arc;

use navarch_api::keys::waiting;
use navarch_api::overrides::Override;
use navarch_api::rollout::{Phase, RolloutStatus};
use navarch_planner::rollout::Content;
use serde_json::Value;

use super::obstacle::Obstacle;
use crate::hub::Hub;
use crate::rollouts::{Copies, StoredPart, Tracked, is_same};
use crate::templates::{StoredTemplate, TemplateKey};
use crate::works::StoredWork;

const UNRECORDED: &str = "it has yet to be recorded as a revision";

/// The rollouts' say in one pass over one template.
pub struct Staging {
    object: TemplateKey,
    /// Read once, so that what is rendered is what was compared.
    overrides: Vec<Arc<Override>>,
    own: Option<Tracked>,
    /// The rollouts that depend on the template, each with its workload's copies.
    parents: Vec<(Tracked, Copies)>,
    /// The template's stored parts, by name.
    parts: BTreeMap<String, Known>,
    /// What keeps all clusters from any change.
    hold: Option<Obstacle>,
}

struct Known {
    stored: Arc<StoredPart>,
    /// Whether the hub's object is the same.
    is_live: bool,
}

/// What one cluster's manifest is made from.
pub struct Source {
    /// `None` for the hub's own object.
    pub older: Option<Value>,
    pub overrides: Vec<Arc<Override>>,
    pub part: Option<String>,
}

impl Staging {
    pub async fn of(hub: &Hub, template: &StoredTemplate) -> Self {
        let object = template.template_key();
        let overrides = hub.override_index.read().select(&template.facts);
        let (own, parents): (Vec<_>, Vec<_>) =
            hub.rollouts.involving(&object).into_iter().partition(|rollout| rollout.object() == object);
        let parents = parents.into_iter().map(|it| (it.clone(), Copies::of(hub, &it.object()))).collect();
        let own = own.into_iter().next();
        let is_recorded = match &own {
            Some(own) => own.0.recorded().is_some_and(|status| status.template_uid == template.facts.uid),
            None => hub.rollouts.policy_index.read().select(&template.facts).is_none(),
        };
        let mut staging = Self { object, overrides, own, parents, parts: BTreeMap::new(), hold: None };
        staging.hold = match is_recorded {
            true => staging.compare(hub, template).await.err(),
            false => Some(Obstacle::Staged(UNRECORDED.into())),
        };
        staging
    }

    async fn compare(&mut self, hub: &Hub, template: &StoredTemplate) -> Result<(), Obstacle> {
        let rollouts = self.own.iter().chain(self.parents.iter().map(|(rollout, _)| rollout));
        let names = rollouts.flat_map(|rollout| rollout.status().parts()).filter_map(|part| part.stored_as.as_ref());
        let stored = names.filter_map(|name| Some((name.clone(), hub.rollouts.store.get(name, &self.object)?)));
        let stored: BTreeMap<_, _> = stored.collect();
        if stored.is_empty() {
            return Ok(());
        }
        let (live, rules) = (Content::new(template.value(), &self.overrides), hub.rules.current());
        for (name, stored) in stored {
            let is_live = is_same(&rules, &live, &stored.content()).await;
            let is_live = is_live.map_err(|error| Obstacle::Rule("SyncWorkFailed", error))?;
            self.parts.insert(name, Known { stored, is_live });
        }
        Ok(())
    }

    /// The template's own rollout.
    pub fn rollout(&self) -> Option<&Tracked> {
        self.own.as_ref()
    }

    /// Whether a rollback could still bring back what the template no longer has.
    pub fn is_under_way(&self) -> bool {
        self.own.as_ref().is_some_and(|own| own.status().phase != Phase::Complete)
    }

    /// `works` are the template's.
    pub fn source(&self, cluster: &str, works: &[Arc<StoredWork>]) -> Result<Source, Obstacle> {
        let chosen = self.choose(cluster)?;
        let part = chosen.map(|known| known.stored.name.clone());
        let Some(older) = chosen.filter(|known| !known.is_live) else {
            return Ok(Source { older: None, overrides: self.overrides.clone(), part });
        };
        let content = older.stored.content();
        let work = works.iter().find(|work| work.cluster() == cluster && work.part == part);
        let manifest = work.and_then(|work| work.full().spec.workload.manifests.into_iter().next());
        let older = Some(content.marked_like(&manifest.unwrap_or_default()));
        Ok(Source { older, overrides: content.overrides(), part })
    }

    /// Why a cluster whose Work is as it should be does not have the template's latest state.
    pub fn lag(&self, cluster: &str) -> Option<String> {
        let is_behind =
            |status: &&RolloutStatus| status.revision_of(cluster).map(|it| it.number) != Some(status.revision);
        let why = match self.own.as_ref().map(Tracked::status).filter(is_behind) {
            Some(status) if status.phase.has_failed() => format!("revision {} has failed", status.revision),
            Some(status) => not_reached(status),
            None if self.choose(cluster).ok()??.is_live => return None,
            None if self.parents.is_empty() => UNRECORDED.into(),
            None => "it changes together with the workloads that need it".into(),
        };
        Some(format!("{}: {why}", waiting::EARLIER_REVISION))
    }

    /// `None` if no rollout has a say in the cluster.
    fn choose(&self, cluster: &str) -> Result<Option<&Known>, Obstacle> {
        self.hold.clone().map_or(Ok(()), Err)?;
        let mut wanted = Vec::new();
        if let Some(own) = &self.own {
            wanted.push(own.part_in(cluster, &self.object).ok_or_else(|| Obstacle::Staged(not_reached(own.status())))?);
        }
        for (parent, _) in self.parents.iter().filter(|(_, copies)| copies.reaches(cluster)) {
            // A revision that does not name the template leaves it as the oldest one that does.
            let oldest = || parent.status().parts().find(|part| parent.locate(&part.resource) == self.object);
            wanted.extend(parent.part_in(cluster, &self.object).or_else(oldest));
        }
        let names = wanted.iter().filter_map(|part| part.stored_as.as_ref());
        let known = names.map(|name| self.parts.get(name).ok_or_else(|| Obstacle::LostRevision(name.clone())));
        Ok(known.collect::<Result<Vec<_>, _>>()?.into_iter().min_by_key(|it| (it.is_live, it.stored.order)))
    }
}

fn not_reached(status: &RolloutStatus) -> String {
    format!("revision {} has not reached this stage", status.revision)
}
