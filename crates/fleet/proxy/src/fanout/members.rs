//! Which clusters a command asks, and whose silence leaves a gap in its answer.
//!
//! Someone who may use three clusters of a hundred means those three. So a cluster that was not named, and is not the
//! caller's or the namespace's to use, fails without a word, unless no member answers at all.

use std::collections::BTreeSet;

use anyhow::Context;
use futures::{StreamExt, stream};
use navarch_api::names;
use navarch_planner::AllowedClusters;
use navarch_runtime::{Client, Error, Key, Resource};
use serde_json::Value;

use super::{CONCURRENCY, Source, why};
use crate::{BadArgument, clusters};

/// Stands where a member's name would. No Cluster can have it.
pub const HUB: &str = "(hub)";

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Hub,
    Members,
    Both,
}

#[derive(Clone, Default)]
pub struct Members {
    pub(crate) sources: Vec<Source>,
    /// Those that are meant and not asked, each with the reason.
    pub(super) not_ready: Vec<(Source, String)>,
    pub(crate) are_named: bool,
    /// Those that the caller or the namespace is known not to use.
    pub(super) foreign: BTreeSet<String>,
}

impl Members {
    /// Without `named` members, all that are Ready. `namespace` is empty for all namespaces.
    pub async fn choose(hub: &Client, side: Side, named: &[String], namespace: &str) -> anyhow::Result<Self> {
        let mut members = Self::default();
        members.sources.extend((side != Side::Members).then(|| Source { name: HUB.into(), client: hub.clone() }));
        if side == Side::Hub {
            return Ok(members);
        }
        let named: BTreeSet<&str> = named.iter().map(String::as_str).collect();
        let listed = clusters::list(hub, namespace).await?;
        let has = |name: &str| listed.iter().flatten().any(|cluster| cluster.name() == name);
        members.are_named = !(named.is_empty() || named.contains("*") || (named.contains("all") && !has("all")));
        if members.are_named {
            for name in named {
                match &listed {
                    Some(all) => _ = clusters::find(all, name)?,
                    None if names::is_dns_label(name) => {}
                    None => return Err(BadArgument(format!("{name:?} cannot name a cluster")).into()),
                }
                members.sources.push(Source::member(hub, name));
            }
            return Ok(members);
        }
        let all = listed.context(
            "you may not list the hub's clusters; name the ones to ask with --clusters. A team's are found for it, \
             with the ClusterRole navarch-team and `view` in the namespace that -n names",
        )?;
        let allowed = allowed_clusters(hub, namespace).await;
        for cluster in all {
            let source = Source::member(hub, cluster.name());
            members.foreign.extend((!allowed.keeps(&cluster)).then(|| source.name.clone()));
            match clusters::why_not_ready(&cluster) {
                Some(why) => members.not_ready.push((source, format!("{why}; name it in --clusters to ask it anyway"))),
                None => members.sources.push(source),
            }
        }
        let reviews = Vec::from_iter(members.not_ready.iter().map(|(source, _)| closed(hub, source.name.clone())));
        let closed: Vec<_> = stream::iter(reviews).buffer_unordered(CONCURRENCY).collect().await;
        members.foreign.extend(closed.into_iter().flatten());
        Ok(members)
    }

    /// How many clusters are meant, the hub included.
    pub fn count(&self) -> usize {
        self.sources.len() + self.not_ready.len()
    }

    /// Whether a cluster's failure goes without saying while others answer.
    pub(super) fn is_expected(&self, cluster: &str, error: Option<&Error>) -> bool {
        let is_refused = error.is_some_and(|error| error.code() == Some(403));
        !self.are_named && cluster != HUB && (is_refused || self.foreign.contains(cluster))
    }

    /// What the answer lacks, by cluster. `answered` has those that gave at least a part of theirs.
    pub(crate) fn gaps(&self, errors: &[(String, Error)], answered: &BTreeSet<String>) -> Vec<(String, String)> {
        let any_answered = answered.iter().any(|name| name != HUB);
        let is_gap = |cluster: &str, error: Option<&Error>| {
            !any_answered || answered.contains(cluster) || !self.is_expected(cluster, error)
        };
        let failed = errors.iter().filter(|(cluster, error)| is_gap(cluster, Some(error)));
        let failed = failed.map(|(cluster, error)| (cluster.clone(), why(cluster, error)));
        let left_out = self.not_ready.iter().filter(|(source, _)| is_gap(&source.name, None));
        let left_out = left_out.map(|(source, why)| (source.name.clone(), why.clone()));
        Vec::from_iter(BTreeSet::from_iter(failed.chain(left_out)))
    }
}

/// Every cluster, if the namespace cannot be read.
async fn allowed_clusters(hub: &Client, namespace: &str) -> AllowedClusters {
    if namespace.is_empty() {
        return AllowedClusters::default();
    }
    let found = hub.get::<Value>(&Resource::NAMESPACES, &Key::cluster(namespace)).await;
    AllowedClusters::of(found.ok().flatten().as_ref())
}

/// The cluster's name, if the hub says that its proxy is closed to the caller.
async fn closed(hub: &Client, name: String) -> Option<String> {
    let is_open = hub.may_with(navarch_membership::proxy_use("get"), &name).await.ok()?;
    (!is_open).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `failed` has each cluster's status code. The namespace may not use the cluster `foreign`.
    #[track_caller]
    fn check(are_named: bool, answered: &[&str], failed: &[(&str, u16)], expected: &[&str]) {
        let members = Members { are_named, foreign: ["foreign".to_owned()].into(), ..Members::default() };
        let refused = |code| Error::Refused { code, reason: String::new(), message: "no".into() };
        let errors = Vec::from_iter(failed.iter().map(|(name, code)| (name.to_string(), refused(*code))));
        let gaps = members.gaps(&errors, &answered.iter().map(|name| name.to_string()).collect());
        assert_eq!(Vec::from_iter(gaps.iter().map(|(name, _)| name.as_str())), expected);
    }

    #[test]
    fn a_cluster_that_is_not_the_callers_leaves_no_gap() {
        check(false, &["a"], &[("b", 403), ("foreign", 503)], &[]);
        check(false, &["a"], &[("b", 403), ("c", 503), (HUB, 403)], &[HUB, "c"]);
    }

    #[test]
    fn it_does_if_it_is_named_or_answers_in_part_or_no_member_answers() {
        check(true, &["a"], &[("b", 403)], &["b"]);
        check(false, &["a"], &[("a", 403), ("b", 403)], &["a"]);
        check(false, &[HUB], &[("b", 403), ("foreign", 503)], &["b", "foreign"]);
    }
}
