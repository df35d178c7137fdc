//! `release.after`: the releases that must be healthy in a cluster before this one changes anything there.

use std::cell::OnceCell;

use navarch_api::ObjectRef;
use navarch_api::rollout::{Phase, RolloutStatus, StagedRollout, find_cycle, show_cycle};

use super::Survey;
use crate::index::Index;

pub struct Awaited<'a> {
    index: &'a Index,
    own: ObjectRef,
    /// Each is surveyed only if some cluster is about to change.
    releases: Vec<(ObjectRef, OnceCell<Option<Survey<'a>>>)>,
}

impl<'a> Awaited<'a> {
    pub fn by(index: &'a Index, rollout: &StagedRollout, status: &RolloutStatus) -> Self {
        let own = rollout.object();
        let releases = if rollout.is_release() { named(index, &own, status) } else { Vec::new() };
        Self { index, own, releases: releases.into_iter().map(|release| (release, OnceCell::new())).collect() }
    }

    /// The first that the cluster waits for, and what to say of it.
    pub fn missing_in(&self, cluster: &str) -> Option<(ObjectRef, String)> {
        let index = self.index;
        self.releases.iter().find_map(|(release, survey)| {
            let survey = survey.get_or_init(|| index.rollout_for(release).map(|it| Survey::of(index, it, &it.status)));
            let note = match survey {
                Some(survey) if is_ready(survey, cluster) => return None,
                Some(_) => self.cycle().unwrap_or_else(|| format!("release {} to be healthy", release.name)),
                None => format!("release {}, which does not exist, to be healthy", release.name),
            };
            Some((release.clone(), note))
        })
    }

    fn cycle(&self) -> Option<String> {
        let index = self.index;
        let awaited = |release: &ObjectRef| {
            index.rollout_for(release).map(|rollout| named(index, release, &rollout.status)).unwrap_or_default()
        };
        let path = find_cycle(&self.own, awaited)?;
        Some(format!("a policy's release.after to be corrected, since it puts {}", show_cycle(&path)))
    }
}

fn named(index: &Index, release: &ObjectRef, status: &RolloutStatus) -> Vec<ObjectRef> {
    let entries = status.policy.spec.release.iter().flat_map(|spec| spec.awaited_by(release));
    let resolve = |meanings: Vec<ObjectRef>| {
        meanings.iter().find(|release| index.rollout_for(release).is_some()).or(meanings.first()).cloned()
    };
    entries.filter_map(resolve).collect()
}

/// A change that is on its way to the cluster goes first. A release that is not placed there holds nothing up.
fn is_ready(survey: &Survey, cluster: &str) -> bool {
    let status = survey.status;
    if status.latest().is_none() || status.settling.is_some() || survey.index.has_unplanned(&survey.rollout.object()) {
        return false;
    }
    let is_withdrawn = matches!(status.phase, Phase::RollingBack | Phase::RolledBack);
    let has_latest = status.revision_of(cluster).is_some_and(|revision| revision.number == status.revision);
    !survey.clusters.contains(cluster) || ((has_latest || is_withdrawn) && survey.is_healthy_in(cluster))
}
