//! Many workloads in a few real members.
//!
//! | Phase | What is timed |
//! |---|---|
//! | `burst` | Creating every Deployment at once, each divided over all members by one policy |
//! | `update` | Changing one image at a time on the loaded hub, until every member has it |
//! | `restart` | Killing the controllers, starting them, and changing one image |
//! | `floor` | The burst and the updates, written straight to the members with no hub |
//!
//! The members run no Deployment controller. The driver reports each copy ready, once for each generation.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::slice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::channel::mpsc;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::api::Api;
use super::arrivals::Arrivals;
use super::figures::{self, Report, each, mib, milliseconds, seconds, seconds_between};
use super::hub::{Hub, Restart};
use super::wait;
use super::workload::{self, Deployment, Workloads, image};
use super::writes::Writes;
use crate::bench_args::NarrowArgs;

const QUIET: Duration = Duration::from_secs(3);
const UPDATES: usize = 60;
const UPDATE_PAUSE: Duration = Duration::from_millis(400);
/// A restarted hub may be quiet for a while before it rewrites what it finds.
const AFTER_RESTART: Duration = Duration::from_secs(10);
/// How many status writes to the members are in flight.
const REPORTERS: usize = 4;
const PREFIX: &str = "app";

struct Narrow<'a> {
    hub: &'a Hub<'a>,
    members: Vec<Api>,
    workloads: Workloads,
    names: Vec<String>,
    delivered: Arc<Arrivals>,
    /// What the hub shows ready.
    ready: Arc<Arrivals>,
}

pub async fn measure(hub: &Hub<'_>, args: &NarrowArgs) -> anyhow::Result<Report> {
    let members = hub.members().await?;
    let mut report = Report::new(members.len(), args.workloads.get());
    let narrow = Narrow {
        hub,
        workloads: Workloads { namespace: format!("bench-{}", std::process::id()), replicas: 2 * members.len() },
        members,
        names: workload::names(PREFIX, args.workloads.get()),
        delivered: Arc::default(),
        ready: Arc::default(),
    };
    let _watches = narrow.watch();
    narrow.prepare().await?;
    report.record("idle_mib", mib(hub.usage()?.controllers.peak_kib()).into());
    report.record("burst", narrow.burst().await?);
    report.record("update", narrow.updates(narrow.only_hub(), &narrow.names).await?);
    if let Some(restart) = &hub.restart {
        report.record("restart", narrow.restart(restart).await?);
    }
    report.record("floor", narrow.floor().await?);
    Ok(report)
}

impl Narrow<'_> {
    /// Starts the tasks that note arrivals and play the members' Deployment controllers.
    fn watch(&self) -> JoinSet<Infallible> {
        let mut tasks = JoinSet::new();
        // It holds no more than one entry for each write to a copy.
        let (to_report, unreported) = mpsc::unbounded();
        for (number, member) in self.members.iter().enumerate() {
            let (api, delivered, to_report) = (member.clone(), self.delivered.clone(), to_report.clone());
            tasks.spawn(member.clone().watch(self.workloads.path(), move |copy: Deployment| {
                delivered.record(&copy.metadata.name, copy.spec.image(), number, Instant::now());
                if copy.metadata.name.starts_with(PREFIX) && !copy.is_observed() {
                    // The receiver goes only when the benchmark ends.
                    let _ = to_report.unbounded_send((api.clone(), copy));
                }
            }));
        }
        let path = self.workloads.path();
        tasks.spawn(async move {
            unreported.for_each_concurrent(REPORTERS, |(member, copy)| report_ready(member, &path, copy)).await;
            std::future::pending().await
        });
        let (ready, replicas) = (self.ready.clone(), self.workloads.replicas);
        tasks.spawn(self.hub.api.clone().watch(self.workloads.path(), move |template: Deployment| {
            if template.status.ready_replicas == replicas {
                ready.record(&template.metadata.name, template.spec.image(), 0, Instant::now());
            }
        }));
        tasks
    }

    async fn prepare(&self) -> anyhow::Result<()> {
        let namespace = &self.workloads.namespace;
        self.hub.api.ensure_namespace(namespace).await?;
        for member in &self.members {
            let what = format!("the namespace in {}", member.name);
            wait::until(&what, Duration::from_millis(100), async || member.has_namespace(namespace).await).await?;
        }
        let scheduling = json!({"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted"});
        self.workloads.place(&self.hub.api, json!({"replicaScheduling": scheduling})).await?;
        self.quiet().await.map(drop)
    }

    async fn burst(&self) -> anyhow::Result<Value> {
        let count = self.names.len();
        let (writes_before, before, start) = (Writes::read(&self.hub.api).await?, self.hub.usage()?, Instant::now());
        self.workloads.create(self.only_hub(), &self.names).await?;
        let delivered = self.delivered.wait(&self.names, &image(0), self.members.len()).await?;
        let ready = self.ready.wait(&self.names, &image(0), 1).await?;
        let writes = self.quiet().await?.since(&writes_before).less_own(count);
        let after = self.hub.usage()?;
        let frequent = writes.by_resource().filter(|(_, writes)| writes * 20 >= count as u64);
        let by_resource = BTreeMap::from_iter(frequent.map(|(resource, writes)| (resource, each(writes, count))));
        Ok(json!({
            "deliver_s": seconds_between(start, delivered),
            "ready_s": seconds_between(start, ready),
            "cpu_s": seconds(after.controllers.cpu_since(&before.controllers)),
            "driver_cpu_s": seconds(after.driver.cpu_since(&before.driver)),
            "peak_mib": mib(after.controllers.peak_kib()),
            "hub_writes_each": each(writes.total(), count),
            "hub_writes_by_resource": by_resource,
        }))
    }

    /// Changes one of `names` at a time, by writing to `clusters`.
    async fn updates(&self, clusters: &[Api], names: &[String]) -> anyhow::Result<Value> {
        let mut samples = Vec::new();
        for (tag, name) in (1..=UPDATES).zip(names.iter().cycle()) {
            let start = Instant::now();
            samples.push(self.change(clusters, name, &image(tag)).await? - start);
            tokio::time::sleep(UPDATE_PAUSE).await;
        }
        Ok(json!({"p50_ms": milliseconds(figures::median(&samples)), "p90_ms": milliseconds(figures::p90(&samples))}))
    }

    async fn restart(&self, restart: &Restart<'_>) -> anyhow::Result<Value> {
        let (writes_before, member_writes_before) = (self.quiet().await?, self.member_writes().await?);
        let (before, start) = (self.hub.usage()?, Instant::now());
        restart.run().await?;
        let delivered = self.change(self.only_hub(), &self.names[self.names.len() - 1], &image("restart")).await?;
        tokio::time::sleep(AFTER_RESTART).await;
        let writes = self.quiet().await?.since(&writes_before);
        Ok(json!({
            "first_change_s": seconds_between(start, delivered),
            "cpu_s": seconds(self.hub.usage()?.controllers.cpu_since(&before.controllers)),
            "hub_writes": writes.total(),
            "member_writes": self.member_writes().await?.saturating_sub(member_writes_before),
        }))
    }

    async fn floor(&self) -> anyhow::Result<Value> {
        let (names, start) = (workload::names("direct", self.names.len()), Instant::now());
        self.workloads.create(&self.members, &names).await?;
        let delivered = self.delivered.wait(&names, &image(0), self.members.len()).await?;
        let mut figures = self.updates(&self.members, &names).await?;
        figures["deliver_s"] = seconds_between(start, delivered).into();
        Ok(figures)
    }

    /// Returns when the last member got the image.
    async fn change(&self, clusters: &[Api], name: &String, image: &str) -> anyhow::Result<Instant> {
        self.workloads.set_image(clusters, name, image).await?;
        self.delivered.wait(slice::from_ref(name), image, self.members.len()).await
    }

    async fn member_writes(&self) -> anyhow::Result<u64> {
        let mut total = 0;
        for member in &self.members {
            total += Writes::read(member).await?.total();
        }
        Ok(total)
    }

    async fn quiet(&self) -> anyhow::Result<Writes> {
        Writes::once_quiet(&self.hub.api, QUIET).await
    }

    fn only_hub(&self) -> &[Api] {
        slice::from_ref(&self.hub.api)
    }
}

async fn report_ready(member: Api, deployments: &str, copy: Deployment) {
    let patch = json!({"status": workload::rolled_out(copy.metadata.generation, copy.spec.replicas())});
    if let Err(error) = member.merge_patch(&format!("{deployments}/{}/status", copy.metadata.name), &patch).await {
        eprintln!("A copy may never turn ready: {error:#}");
    }
}
