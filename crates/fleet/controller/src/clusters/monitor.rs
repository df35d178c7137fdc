//! Keeps a Cluster's status, and the taints that follow from it, true to the member.
//!
//! Nothing is written while nothing changes. A Cluster turns Ready last of all, so whoever waits for that condition
//! finds its APIs and capacity listed and its taints gone.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use navarch_api::cluster::{ApiEnablement, ApiResource, Cluster, ClusterStatus, ClusterSyncMode, LimitedAccess};
use navarch_api::condition::{self, Condition};
use navarch_api::keys::condition::{AUTHORIZED, COMPLETE_API_ENABLEMENTS, READY, WATCHED};
use navarch_api::keys::reason;
use navarch_api::taint::follows_readiness;
use navarch_member::Member;
use navarch_membership::grant;
use navarch_runtime::{Client, Discovery, Error};
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::capacity::Capacity;
use super::entry::Entry;
use super::readiness::{Probing, Readiness};
use crate::time::now;

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// A failing member is probed this often, so that its return is noticed soon.
const FAILING_INTERVAL: Duration = Duration::from_secs(2);
/// Capacity is published no more often than this, however fast pods come and go.
const CAPACITY_INTERVAL: Duration = Duration::from_secs(2);
/// How long turning Ready waits for the first listing of nodes and pods.
const CAPACITY_WAIT: Duration = Duration::from_secs(5);
/// The time that a member is given to start serving a CRD that we wrote, before its APIs are read again.
const CRD_DELAY: Duration = Duration::from_millis(500);

pub struct Monitor {
    entry: Entry,
    /// With Pull, this runs in the agent.
    mode: ClusterSyncMode,
    probing: Probing,
    readiness: Readiness,
}

impl Monitor {
    pub fn new(entry: Entry, mode: ClusterSyncMode, probing: Probing) -> Self {
        Self { entry, mode, probing, readiness: Readiness::default() }
    }

    /// Probes the member, and publishes what it serves and has room for.
    pub async fn follow(&mut self, client: &Client, member: &Member) -> Infallible {
        let limit = self.entry.cluster().ok().and_then(|cluster| LimitedAccess::of(&cluster));
        member.set_limit(limit.clone());
        let (capacity, prober) = (Capacity::new(limit.as_ref()), client.with_timeout(PROBE_TIMEOUT));
        let probes = async {
            loop {
                let pause = match self.check(&prober, member, &capacity).await {
                    Ok(true) => self.probing.interval,
                    Ok(false) => FAILING_INTERVAL,
                    Err(error) => self.entry.complain(&error),
                };
                let deadline = Instant::now() + pause.min(self.probing.interval);
                tokio::select! {
                    () = self.publish_capacity_until(deadline, &capacity) => {}
                    () = member.wrote_crd.notified().then(|()| sleep(CRD_DELAY)) => {}
                }
            }
        };
        tokio::select! {
            never = capacity.run(client) => never,
            never = probes => never,
        }
    }

    /// Reports a push member for which no client can be built.
    pub async fn without_client(&mut self, problem: &str) -> Infallible {
        loop {
            let ready = Condition::new(READY, false, reason::STATUS_COLLECTION_FAILED, problem);
            if self.follows(false)
                && let Err(error) = self.set_ready(ready).await
            {
                self.entry.complain(&error);
            }
            sleep(FAILING_INTERVAL).await;
        }
    }

    /// One probe and all that follows from it. Returns whether the member is healthy.
    async fn check(&mut self, client: &Client, member: &Member, capacity: &Capacity) -> anyhow::Result<bool> {
        let ready = probe(client, self.mode).await;
        let healthy = ready.is_true();
        let follows = self.follows(healthy);
        member.set_reachable(healthy || !follows && self.entry.cluster()?.is_ready());
        member.objects.stop_idle_watches();
        // Its API server may answer lists from the same stale cache, and only a read of one object passes that by.
        if client.stalled_watch().is_some() {
            member.recheck();
        }
        if healthy && follows {
            let version: Value = client.read("/version").await.unwrap_or_default();
            let discovery = member.objects.discover(Duration::ZERO).await;
            if !self.entry.cluster()?.is_ready() {
                let _ = timeout(CAPACITY_WAIT, capacity.synced()).await;
            }
            let rights = match self.mode {
                ClusterSyncMode::Pull => agents_rights(client, &*self.entry.cluster()?).await,
                ClusterSyncMode::Push => None,
            };
            let before = self.entry.cluster()?;
            let describe = |cluster: &Cluster, status: &mut ClusterStatus| {
                if let Some(version) = version["gitVersion"].as_str() {
                    version.clone_into(&mut status.kubernetes_version);
                }
                describe_apis(discovery.as_deref(), status);
                describe_watches(client.stalled_watch(), status);
                if let Some(rights) = &rights {
                    condition::set(&mut status.conditions, rights.clone(), now());
                }
                status.reports_drift = self.mode == ClusterSyncMode::Pull;
                capacity.describe(cluster, status);
            };
            // Where no taint has to go first, one write will do. The API server keeps each version of a Cluster for long.
            match has_readiness_taint(&before) {
                true => self.entry.update(describe).await?,
                false => self.entry.set_ready_with(ready.clone(), describe).await?,
            }
            let after = self.entry.cluster()?;
            if !Arc::ptr_eq(&before, &after) && after.status.api_enablements != before.status.api_enablements {
                member.retry_failures();
            }
        }
        if follows {
            self.set_ready(ready).await?;
        }
        Ok(healthy)
    }

    async fn publish_capacity_until(&self, deadline: Instant, capacity: &Capacity) {
        loop {
            tokio::select! {
                biased;
                () = sleep_until(deadline) => return,
                () = capacity.changed() => {}
            }
            let describe = |cluster: &Cluster, status: &mut ClusterStatus| {
                if cluster.is_ready() {
                    capacity.describe(cluster, status);
                }
            };
            if let Err(error) = self.entry.update(describe).await {
                self.entry.complain(&error);
            }
            sleep(CAPACITY_INTERVAL).await;
        }
    }

    fn follows(&mut self, healthy: bool) -> bool {
        let published = self.entry.cluster().is_ok_and(|cluster| cluster.is_ready());
        self.readiness.follows(healthy, published, &self.probing, Instant::now())
    }

    async fn set_ready(&self, ready: Condition) -> anyhow::Result<()> {
        // An agent may not change the spec, so the hub taints a Pull cluster when it sees the condition.
        if self.mode == ClusterSyncMode::Push {
            self.entry.set_taints(Some(&ready)).await?;
        }
        self.entry.set_ready(ready).await
    }
}

fn has_readiness_taint(cluster: &Cluster) -> bool {
    cluster.spec.taints.iter().any(|taint| follows_readiness(&taint.key, taint.effect))
}

async fn probe(client: &Client, mode: ClusterSyncMode) -> Condition {
    let not_ready = |message: String| Condition::new(READY, false, reason::CLUSTER_NOT_READY, message);
    match client.fetch("/readyz", "*/*").await {
        Ok(_) => Condition::new(READY, true, reason::CLUSTER_READY, "the API server is ready"),
        Err(Error::Refused { code: 401 | 403, .. }) => not_ready(match mode {
            ClusterSyncMode::Push => "the API server does not accept the hub's token; run `navarch join` again".into(),
            ClusterSyncMode::Pull => "the API server does not accept its agent's credentials".into(),
        }),
        Err(Error::Refused { code, message, .. }) => {
            let checks: Vec<_> = message.lines().filter_map(|line| line.strip_prefix("[-]")).collect();
            not_ready(
                format!("the API server's readiness check answers {code} {}", checks.join(", ")).trim_end().into(),
            )
        }
        Err(error) => Condition::new(READY, false, reason::CLUSTER_NOT_REACHABLE, error.to_string()),
    }
}

/// The hub can ask a Push member itself.
async fn agents_rights(client: &Client, cluster: &Cluster) -> Option<Condition> {
    let limit = LimitedAccess::of(cluster);
    let (holds, reason, rest) = match grant::mismatch(client, limit.as_ref()).await.ok()? {
        Some(lack) => (false, reason::RIGHTS_MISSING, lack),
        None => (true, reason::RIGHTS_HELD, format!("has {}", grant::describe(limit.as_ref()))),
    };
    Some(Condition::new(AUTHORIZED, holds, reason, format!("its agent {rest}")))
}

/// The member still takes writes, so it stays Ready, and nothing fails over.
fn describe_watches(stalled: Option<String>, status: &mut ClusterStatus) {
    match stalled {
        Some(why) => {
            condition::set(&mut status.conditions, Condition::new(WATCHED, false, reason::WATCH_STALLED, why), now());
        }
        None => status.conditions.retain(|condition| condition.type_ != WATCHED),
    }
}

/// A group that does not answer keeps what was known of it.
fn describe_apis(discovery: Result<&Discovery, &Error>, status: &mut ClusterStatus) {
    let complete = |holds, reason, message: String| Condition::new(COMPLETE_API_ENABLEMENTS, holds, reason, message);
    let outcome = match discovery {
        Err(error) if status.api_enablements.is_empty() => complete(false, reason::EMPTY, error.to_string()),
        Err(error) => complete(false, reason::PARTIAL, error.to_string()),
        Ok(discovery) => {
            status.api_enablements = enablements(discovery, &status.api_enablements);
            match discovery.unavailable.as_slice() {
                [] => complete(true, reason::COMPLETE, "every API group answered".to_owned()),
                silent => complete(false, reason::PARTIAL, format!("no answer from {}", silent.join(", "))),
            }
        }
    };
    condition::set(&mut status.conditions, outcome, now());
}

fn enablements(discovery: &Discovery, earlier: &[ApiEnablement]) -> Vec<ApiEnablement> {
    let mut groups = BTreeMap::<String, Vec<ApiResource>>::new();
    for resource in discovery.served.iter().map(|served| &served.resource) {
        let entry = ApiResource { name: resource.plural.to_string(), kind: resource.kind.to_string() };
        groups.entry(resource.api_version()).or_default().push(entry);
    }
    for silent in earlier.iter().filter(|it| discovery.unavailable.contains(&it.group_version)) {
        groups.insert(silent.group_version.clone(), silent.resources.clone());
    }
    let sorted = |(group_version, mut resources): (String, Vec<ApiResource>)| {
        resources.sort_by(|a, b| a.name.cmp(&b.name));
        ApiEnablement { group_version, resources }
    };
    groups.into_iter().map(sorted).collect()
}
