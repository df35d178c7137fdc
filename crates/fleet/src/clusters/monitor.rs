//! Keeps a Cluster's status, and the taints that follow from it, true to the member.
//!
//! Nothing is written while nothing changes. A Cluster turns Ready last of all, so whoever waits for that condition
//! finds its APIs and capacity listed and its taints gone.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::FutureExt;
use navarch_api::cluster::{ApiEnablement, ApiResource, Cluster, ClusterStatus};
use navarch_api::condition::{self, Condition};
use navarch_api::keys::condition::{COMPLETE_API_ENABLEMENTS, READY};
use navarch_api::keys::{namespace, reason, taint};
use navarch_api::taint::{Taint, TaintEffect};
use navarch_runtime::{Client, Discovery, Error, Key, Patch, Resource};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::capacity::Capacity;
use super::readiness::Readiness;
use crate::hub::Hub;
use crate::member::Member;
use crate::now;
use crate::resources::CLUSTERS;

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// A failing member is probed this often, so that its return is noticed soon.
const FAILING_INTERVAL: Duration = Duration::from_secs(2);
/// Capacity is published no more often than this, however fast pods come and go.
pub const CAPACITY_INTERVAL: Duration = Duration::from_secs(2);
/// How long turning Ready waits for the first listing of nodes and pods.
const CAPACITY_WAIT: Duration = Duration::from_secs(5);
/// The time that a member is given to start serving a CRD that we wrote, before its APIs are read again.
const CRD_DELAY: Duration = Duration::from_millis(500);
const AGENT_SILENCE: Duration = Duration::from_secs(40);
const AGENT_STARTUP: Duration = Duration::from_secs(60);

pub struct Monitor {
    hub: Arc<Hub>,
    name: String,
    readiness: Readiness,
}

impl Monitor {
    pub fn new(hub: Arc<Hub>, name: String) -> Self {
        Self { hub, name, readiness: Readiness::default() }
    }

    /// Probes a push member, and publishes what it serves and has room for.
    pub async fn follow(&mut self, client: &Client, member: &Member) -> Infallible {
        let (capacity, prober) = (Capacity::new(), client.with_timeout(PROBE_TIMEOUT));
        let probes = async {
            loop {
                let pause = match self.check(&prober, member, &capacity).await {
                    Ok(true) => self.hub.probing.interval,
                    Ok(false) => FAILING_INTERVAL,
                    Err(error) => self.complain(&error),
                };
                let deadline = Instant::now() + pause.min(self.hub.probing.interval);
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
                self.complain(&error);
            }
            sleep(FAILING_INTERVAL).await;
        }
    }

    /// A pull member's agent writes its status. The hub only notices when the agent falls silent.
    pub async fn await_agent(&mut self) -> Infallible {
        let mut heard = (Value::Null, Instant::now());
        loop {
            if let Err(error) = self.check_agent(&mut heard).await {
                self.complain(&error);
            }
            sleep(self.hub.probing.interval / 2).await;
        }
    }

    /// One probe and all that follows from it. Returns whether the member is healthy.
    async fn check(&mut self, client: &Client, member: &Member, capacity: &Capacity) -> anyhow::Result<bool> {
        let ready = probe(client).await;
        let healthy = ready.is_true();
        let follows = self.follows(healthy);
        member.set_reachable(healthy || !follows && self.cluster()?.is_ready());
        member.objects.stop_idle_watches();
        if healthy && follows {
            let version: Value = client.read("/version").await.unwrap_or_default();
            let discovery = member.objects.discover(Duration::ZERO).await;
            if !self.cluster()?.is_ready() {
                let _ = timeout(CAPACITY_WAIT, capacity.synced()).await;
            }
            let apis = self.cluster()?.status.api_enablements.clone();
            self.update(|cluster, status| {
                if let Some(version) = version["gitVersion"].as_str() {
                    version.clone_into(&mut status.kubernetes_version);
                }
                describe_apis(discovery.as_deref(), status);
                capacity.describe(cluster, status);
            })
            .await?;
            if self.cluster()?.status.api_enablements != apis {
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
            if let Err(error) = self.update(describe).await {
                self.complain(&error);
            }
            sleep(CAPACITY_INTERVAL).await;
        }
    }

    async fn check_agent(&self, heard: &mut (Value, Instant)) -> anyhow::Result<()> {
        let lease = self.hub.client.get::<Value>(&Resource::LEASES, &Key::new(namespace::CLUSTER, &self.name)).await?;
        let cluster = self.cluster()?;
        let ready = condition::find(&cluster.status.conditions, READY);
        let reported = ready.filter(|ready| ready.status != condition::UNKNOWN);
        let signs = json!([lease.unwrap_or_default()["spec"]["renewTime"], reported]);
        if signs != heard.0 {
            *heard = (signs, Instant::now());
        }
        let (limit, reason, message) = match ready {
            None => {
                (AGENT_STARTUP, reason::CLUSTER_STATUS_NEVER_UPDATED, "no agent has ever reported for this cluster")
            }
            Some(_) => (AGENT_SILENCE, reason::CLUSTER_STATUS_UNKNOWN, "the cluster's agent has stopped reporting"),
        };
        if heard.1.elapsed() >= limit && ready == reported {
            let unknown =
                Condition { status: condition::UNKNOWN.into(), ..Condition::new(READY, false, reason, message) };
            return self.set_ready(unknown).await;
        }
        self.set_taints(ready).await
    }

    fn follows(&mut self, healthy: bool) -> bool {
        let published = self.hub.cluster(&self.name).is_some_and(|cluster| cluster.is_ready());
        self.readiness.follows(healthy, published, &self.hub.probing, Instant::now())
    }

    async fn set_ready(&self, ready: Condition) -> anyhow::Result<()> {
        self.set_taints(Some(&ready)).await?;
        let cluster = self.cluster()?;
        if cluster.is_ready() != ready.is_true() {
            tracing::info!(cluster = self.name, ready = ready.is_true(), "{}", ready.message);
            if !ready.is_true() {
                self.hub.events.warn(super::subject(&cluster), reason::CLUSTER_NOT_READY, &ready.message);
            }
        }
        self.update(|_, status| _ = condition::set(&mut status.conditions, ready, now())).await
    }

    async fn set_taints(&self, ready: Option<&Condition>) -> anyhow::Result<()> {
        let cluster = self.cluster()?;
        let taints = taints(&cluster.spec.taints, ready);
        if taints != cluster.spec.taints {
            let taints = Some(taints).filter(|taints| !taints.is_empty());
            let patch =
                json!({"metadata": {"resourceVersion": cluster.metadata.resource_version}, "spec": {"taints": taints}});
            let path = CLUSTERS.path(&Key::cluster(&self.name));
            let stored = self.hub.client.patch::<Box<RawValue>>(&path, Patch::Merge, &patch).await;
            self.hub.clusters.put(&stored.context("cannot write the Cluster's taints")?)?;
        }
        Ok(())
    }

    async fn update(&self, change: impl FnOnce(&Cluster, &mut ClusterStatus)) -> anyhow::Result<()> {
        let cluster = self.cluster()?;
        let mut status = cluster.status.clone();
        change(&cluster, &mut status);
        if status != cluster.status {
            let updated = Cluster { metadata: cluster.metadata.clone(), spec: cluster.spec.clone(), status };
            let path = CLUSTERS.status_path(&Key::cluster(&self.name));
            let stored = self.hub.client.replace::<Box<RawValue>>(&path, &updated).await;
            self.hub.clusters.put(&stored.context("cannot write the Cluster's status")?)?;
        }
        Ok(())
    }

    fn cluster(&self) -> anyhow::Result<Arc<Cluster>> {
        self.hub.cluster(&self.name).context("the Cluster is gone")
    }

    /// Logs an error, and returns how soon to try again.
    fn complain(&self, error: &anyhow::Error) -> Duration {
        if error.downcast_ref::<Error>().is_some_and(Error::is_conflict) {
            return Duration::from_millis(100);
        }
        tracing::warn!(cluster = self.name, "{error:#}");
        FAILING_INTERVAL
    }
}

async fn probe(client: &Client) -> Condition {
    let answer = match client.fetch("/readyz", "*/*").await {
        Err(error) if error.is_not_found() => client.fetch("/healthz", "*/*").await,
        answer => answer,
    };
    let not_ready = |message: String| Condition::new(READY, false, reason::CLUSTER_NOT_READY, message);
    match answer {
        Ok(_) => Condition::new(READY, true, reason::CLUSTER_READY, "the API server is ready"),
        Err(Error::Refused { code: 401 | 403, .. }) => {
            not_ready("the API server does not accept the hub's token; run `navarch join` again".to_owned())
        }
        Err(Error::Refused { code, message, .. }) => {
            let checks: Vec<_> = message.lines().filter_map(|line| line.strip_prefix("[-]")).collect();
            not_ready(
                format!("the API server's readiness check answers {code} {}", checks.join(", ")).trim_end().into(),
            )
        }
        Err(error) => Condition::new(READY, false, reason::CLUSTER_NOT_REACHABLE, error.to_string()),
    }
}

fn taints(current: &[Taint], ready: Option<&Condition>) -> Vec<Taint> {
    let wanted = match ready.map(|ready| ready.status.as_str()) {
        Some(condition::TRUE) => None,
        Some(condition::UNKNOWN) => Some(taint::UNREACHABLE),
        _ => Some(taint::NOT_READY),
    };
    let is_automatic = |it: &Taint| {
        it.effect == TaintEffect::NoSchedule && [taint::NOT_READY, taint::UNREACHABLE].contains(&it.key.as_str())
    };
    let mut taints = current.to_vec();
    taints.retain(|it| !is_automatic(it) || Some(it.key.as_str()) == wanted);
    if let Some(key) = wanted.filter(|_| !taints.iter().any(is_automatic)) {
        taints.push(Taint {
            key: key.into(),
            effect: TaintEffect::NoSchedule,
            time_added: Some(now()),
            ..Taint::default()
        });
    }
    taints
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
