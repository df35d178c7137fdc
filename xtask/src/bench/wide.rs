//! Workloads that are copied to each of many members.
//!
//! | Phase | What is timed |
//! |---|---|
//! | `burst` | Creating every Deployment at once, each copied to every member by one policy |
//! | `update` | Changing one image, until every member has it, and until the hub shows it ready |
//! | `join` | Adding one member, until it has everything |
//! | `restart` | Killing the controllers, starting them, and changing one image |
//!
//! The members are [light](super::light), so only the hub's side is measured, and all of it: the controllers, the API
//! server, etcd and the controller manager.

use std::convert::Infallible;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::ensure;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::arrivals::Arrivals;
use super::figures::{Report, each, median, mib, milliseconds, milliseconds_each, seconds, seconds_between};
use super::hub::{Hub, Restart};
use super::usage::Usage;
use super::workload::{self, Deployment, Workloads, image};
use super::writes::Writes;
use super::{light, wait};
use crate::bench_args::WideArgs;

const CLUSTERS: &str = "/apis/cluster.karmada.io/v1alpha1/clusters";
const SECRETS_NAMESPACE: &str = "karmada-cluster";
const QUIET: Duration = Duration::from_secs(5);
/// The pause between lists of the hub, which are not free for it.
const LIST_PAUSE: Duration = Duration::from_secs(2);
const UPDATES: usize = 5;

struct Wide<'a> {
    hub: &'a Hub<'a>,
    fleet: light::Fleet,
    /// The size of `fleet`, for the watch of the hub.
    joined: Arc<AtomicUsize>,
    workloads: Workloads,
    names: Vec<String>,
    delivered: Arc<Arrivals>,
    /// What the hub shows ready in every member.
    ready: Arc<Arrivals>,
}

#[derive(Deserialize)]
struct Cluster {
    spec: ClusterSpec,
    #[serde(default)]
    status: ClusterStatus,
}

#[derive(Deserialize)]
struct ClusterSpec {
    #[serde(default)]
    taints: Vec<IgnoredAny>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct ClusterStatus {
    api_enablements: Vec<IgnoredAny>,
}

/// Also returns the members, which serve until they are dropped.
pub async fn measure(hub: &Hub<'_>, args: &WideArgs) -> anyhow::Result<(Report, light::Fleet)> {
    let has_no_members = hub.api.list::<IgnoredAny>(CLUSTERS).await?.is_empty();
    ensure!(has_no_members, "the hub already has Clusters; start a new one, as with `navarch up --members 0`");
    let delivered = Arc::new(Arrivals::default());
    let mut wide = Wide {
        hub,
        fleet: light::Fleet::like(&hub.api, delivered.clone()).await?,
        joined: Arc::default(),
        workloads: Workloads { namespace: "wide".to_owned(), replicas: 1 },
        names: workload::names("app", args.workloads.get()),
        delivered,
        ready: Arc::default(),
    };
    let _watch = wide.watch();
    wide.prepare(args.members.get()).await?;

    let mut report = Report::new(args.members.get(), args.workloads.get());
    report.record("idle", json!({"peak_mib": peaks(&hub.usage()?)}));
    report.record("burst", wide.burst().await?);
    report.record("update", wide.updates().await?);
    report.record("join", wide.late_join().await?);
    if let Some(restart) = &hub.restart {
        report.record("restart", wide.restart(restart).await?);
    }
    Ok((report, wide.fleet))
}

impl Wide<'_> {
    fn watch(&self) -> JoinSet<Infallible> {
        let (ready, joined) = (self.ready.clone(), self.joined.clone());
        JoinSet::from_iter([self.hub.api.clone().watch(self.workloads.path(), move |template: Deployment| {
            if template.is_observed() && template.status.ready_replicas == joined.load(Ordering::Relaxed) {
                ready.record(&template.metadata.name, template.spec.image(), 0, Instant::now());
            }
        })])
    }

    async fn prepare(&mut self, members: usize) -> anyhow::Result<()> {
        let api = &self.hub.api;
        api.ensure_namespace(SECRETS_NAMESPACE).await?;
        api.ensure_namespace(&self.workloads.namespace).await?;
        for number in 0..members {
            self.join(&format!("light{number}")).await?;
        }
        for member in self.fleet.members() {
            let has_namespace = async || Ok(member.has_namespace(&self.workloads.namespace));
            wait::until("the namespace in every member", wait::BRIEFLY, has_namespace).await?;
        }
        let are_schedulable = async || Ok(api.list(CLUSTERS).await?.iter().all(Cluster::is_schedulable));
        wait::until("every Cluster to have its APIs and no taint", LIST_PAUSE, are_schedulable).await?;
        self.workloads.place(api, json!({})).await?;
        self.quiet().await.map(drop)
    }

    async fn burst(&self) -> anyhow::Result<Value> {
        let (count, members) = (self.names.len(), self.fleet.members().len());
        let (writes_before, before, start) = (Writes::read(&self.hub.api).await?, self.hub.usage()?, Instant::now());
        self.workloads.create(slice::from_ref(&self.hub.api), &self.names).await?;
        let delivered = self.delivered.wait(&self.names, &image(0), members).await?;
        let ready = self.ready.wait(&self.names, &image(0), 1).await?;
        let writes = self.quiet().await?.since(&writes_before).less_own(count);
        let after = self.hub.usage()?;
        let controllers = after.controllers.cpu_since(&before.controllers);
        let kubernetes = after.kubernetes.cpu_since(&before.kubernetes);
        Ok(json!({
            "deliver_s": seconds_between(start, delivered),
            "ready_s": seconds_between(start, ready),
            "peak_mib": peaks(&after),
            "cpu_s": {"controllers": seconds(controllers), "kubernetes": seconds(kubernetes)},
            "controllers_cpu_ms_each_copy": milliseconds_each(controllers, count * members),
            "driver_cpu_s": seconds(after.driver.cpu_since(&before.driver)),
            "hub_writes_each": each(writes.total_without_heartbeats(), count),
        }))
    }

    async fn updates(&self) -> anyhow::Result<Value> {
        let before = Writes::read(&self.hub.api).await?;
        let (mut to_deliver, mut to_ready, mut after) = (Vec::new(), Vec::new(), Writes::default());
        for (tag, name) in (1..=UPDATES).zip(self.names.iter().cycle()) {
            let start = Instant::now();
            let (delivered, ready) = self.change(name, &image(tag)).await?;
            to_deliver.push(delivered - start);
            to_ready.push(ready - start);
            after = self.quiet().await?;
        }
        Ok(json!({
            "deliver_ms": milliseconds(median(&to_deliver)),
            "ready_ms": milliseconds(median(&to_ready)),
            "hub_writes": each(after.since(&before).less_own(UPDATES).total_without_heartbeats(), UPDATES),
        }))
    }

    async fn late_join(&mut self) -> anyhow::Result<Value> {
        let (before, start) = (Writes::read(&self.hub.api).await?, Instant::now());
        let member = self.join("late").await?;
        let is_filled = async || Ok(member.deployments() == self.names.len());
        wait::until("the new member's copies", wait::BRIEFLY, is_filled).await?;
        let filled = start.elapsed();
        let is_reported = async || {
            let templates: Vec<Deployment> = self.hub.api.list(&self.workloads.path()).await?;
            Ok(templates.iter().all(|template| template.status.ready_replicas == self.fleet.members().len()))
        };
        wait::until("the new member's status", LIST_PAUSE, is_reported).await?;
        let writes = self.quiet().await?.since(&before);
        Ok(json!({"deliver_s": seconds(filled), "hub_writes": writes.total_without_heartbeats()}))
    }

    async fn restart(&self, restart: &Restart<'_>) -> anyhow::Result<Value> {
        let (before, member_writes, start) = (Writes::read(&self.hub.api).await?, self.fleet.writes(), Instant::now());
        restart.run().await?;
        let (delivered, _) = self.change(&self.names[self.names.len() - 1], &image("restart")).await?;
        let writes = self.quiet().await?.since(&before);
        Ok(json!({
            "first_change_s": seconds_between(start, delivered),
            "hub_writes": writes.total_without_heartbeats(),
            "member_writes": self.fleet.writes() - member_writes,
        }))
    }

    /// Starts a member, and registers it in Push mode.
    async fn join(&mut self, name: &str) -> anyhow::Result<Arc<light::Member>> {
        let member = self.fleet.add().await?;
        self.joined.store(self.fleet.members().len(), Ordering::Relaxed);
        let secret = json!({
            "metadata": {"name": name},
            "data": {"token": STANDARD.encode("light"), "caBundle": STANDARD.encode(&self.fleet.authority)},
        });
        self.hub.api.create(&format!("/api/v1/namespaces/{SECRETS_NAMESPACE}/secrets"), &secret).await?;
        let cluster = json!({
            "apiVersion": "cluster.karmada.io/v1alpha1",
            "kind": "Cluster",
            "metadata": {"name": name},
            "spec": {
                "syncMode": "Push",
                "id": name,
                "apiEndpoint": format!("https://{}", member.address),
                "secretRef": {"namespace": SECRETS_NAMESPACE, "name": name},
            },
        });
        self.hub.api.create(CLUSTERS, &cluster).await?;
        Ok(member)
    }

    /// Returns when the last member got the image, and when the hub showed it ready.
    async fn change(&self, name: &String, image: &str) -> anyhow::Result<(Instant, Instant)> {
        self.workloads.set_image(slice::from_ref(&self.hub.api), name, image).await?;
        let delivered = self.delivered.wait(slice::from_ref(name), image, self.fleet.members().len()).await?;
        Ok((delivered, self.ready.wait(slice::from_ref(name), image, 1).await?))
    }

    async fn quiet(&self) -> anyhow::Result<Writes> {
        Writes::once_quiet(&self.hub.api, QUIET).await
    }
}

impl Cluster {
    fn is_schedulable(&self) -> bool {
        !self.status.api_enablements.is_empty() && self.spec.taints.is_empty()
    }
}

fn peaks(usage: &Usage) -> Value {
    json!({"controllers": mib(usage.controllers.peak_kib()), "kubernetes": mib(usage.kubernetes.peak_kib())})
}
