//! One pass that takes the host towards a description.
//!
//! A workload that is missing is created at once, so that all images are pulled side by side. One that exists gets
//! no new image while an earlier one is still rolling out, so an upgrade goes in order, and stops where it goes wrong.

use std::fmt;

use navarch_membership::objects;
use navarch_runtime::wait::Progress;
use navarch_runtime::{Client, Key, Resource};
use serde_json::Value;

use super::backup::Stage;
use super::cause::{self, Rollout};
use super::credentials::{self, Keys};
use super::endpoint::Endpoint;
use super::etcd::{external, gate, update};
use super::record::Record;
use super::{Hub, Reach, ServiceType, Step, host, hosting, hub_objects, preflight, render, stuck_pods, versions};
use crate::hub;

pub struct Report {
    /// The first thing that is not ready, if any.
    pub waiting: Option<Waiting>,
    /// Of the API server, as in `admin_kubeconfig`.
    pub url: String,
    pub admin_kubeconfig: String,
    /// What the API server says it is, once it answers.
    pub kubernetes_version: Option<String>,
}

impl Report {
    pub(super) fn ready(mut self) -> Result<Self, Waiting> {
        self.waiting.take().map_or(Ok(self), Err)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Waiting {
    pub step: Step,
    pub cause: String,
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "waiting for {}: {}", self.step, self.cause)
    }
}

/// Fails with an [`InvalidRequest`](navarch_membership::InvalidRequest), and before it writes, if `hub` is invalid or changes
/// what is fixed.
pub async fn converge(host: &Client, hub: &Hub, reach: &Reach) -> anyhow::Result<Report> {
    let restored = Stage::check_may_start(host, &hub.names).await?;
    let (before, record, keys) = prepare(host, hub, reach, &Endpoint::default()).await?;
    let (stored, hub) = (before.as_ref().map(|record| &record.hub), &record.hub);
    let mut pass = Pass { host, before: stored, record: &record, keys: &keys, waiting: None, is_held: false };
    let (stages, mut client) = (render::stages(&record, &keys.revisions), None);
    for (step, objects) in &stages {
        pass.roll_out(*step, objects).await?;
        if *step == Step::ApiServer && pass.waiting.is_none() {
            client = pass.install(reach).await;
        }
    }
    let mut kubernetes_version = None;
    if let Some(client) = client {
        kubernetes_version = client.read::<Value>("/version").await.ok().map(|it| host::text(&it["gitVersion"]).into());
        pass.await_cluster_api(&client).await;
    }
    if hub.hosting && pass.waiting.is_none() {
        // The controller's own webhook may still be out of reach.
        let cause = hosting::await_data_store(host, hub).await.unwrap_or_else(|error| Some(format!("{error:#}")));
        pass.waiting = cause.map(|cause| Waiting { step: Step::DefaultDataStore, cause });
    }
    if !pass.is_held {
        prune(host, &record, &Vec::from_iter(stages.iter().flat_map(|(_, objects)| objects))).await?;
    }
    if let (Some(secret), None) = (restored, &pass.waiting) {
        secret.annotate(host, Stage::ANNOTATION, None).await?;
    }
    let (url, admin_kubeconfig) = (keys.admin.server.clone(), credentials::kubeconfig_of(&keys.admin));
    Ok(Report { waiting: pass.waiting, url, admin_kubeconfig, kubernetes_version })
}

/// One pass that brings up etcd and nothing else, for a restore. Returns the description as it is stored.
pub(super) async fn start_etcd(
    host: &Client,
    hub: &Hub,
    reach: &Reach,
    earlier: &Endpoint,
) -> anyhow::Result<Result<Hub, Waiting>> {
    let (before, record, keys) = prepare(host, hub, reach, earlier).await?;
    let before = before.as_ref().map(|record| &record.hub);
    let mut pass = Pass { host, before, record: &record, keys: &keys, waiting: None, is_held: false };
    for (step, objects) in render::stages(&record, &keys.revisions).iter().filter(|(step, _)| *step == Step::Etcd) {
        pass.roll_out(*step, objects).await?;
    }
    Ok(pass.waiting.map_or_else(|| Ok(record.hub.clone()), Err))
}

/// Checks a description, and writes all that comes before the workloads. Returns the record as it was and as it is.
/// A new hub has the `earlier` address if it can.
async fn prepare(
    host: &Client,
    hub: &Hub,
    reach: &Reach,
    earlier: &Endpoint,
) -> anyhow::Result<(Option<Record>, Record, Keys)> {
    hub.validate()?;
    let before = Record::read(host, &hub.names).await?;
    let stored = before.as_ref().map(|record| &record.hub);
    let hub = &external::settle_prefix(host, hub, stored, reach).await?;
    let ran = versions::check(host, hub, before.as_ref()).await?;
    if let Some(stored) = stored
        && ran.has_served()
    {
        external::check_has_data(host, hub, stored, reach).await?;
    }
    let supplied = preflight::check(host, hub, stored).await?;
    if before.is_none() {
        objects::ensure_namespace(host, &hub.names.namespace).await?;
    }
    host::ensure(host, &render::api_service(hub)).await?;
    let endpoint = before.as_ref().map_or(earlier, |record| &record.endpoint);
    let mut record = Record::new(hub, Endpoint::find(host, hub, reach, endpoint).await?);
    record.ran = Some(ran);
    // A change is stored before the certificates follow it, or the rotator would undo them. But a new hub's keys come
    // first, so that a description without keys always means that they were lost.
    if before.is_some() {
        host::ensure(host, &record.object()).await?;
    }
    let keys = credentials::ensure(host, &record, supplied).await?;
    if before.is_none() {
        host::ensure(host, &record.object()).await?;
    }
    gate::ensure(host, hub).await?;
    Ok((before, record, keys))
}

struct Pass<'a> {
    host: &'a Client,
    /// The description as it was stored before this pass.
    before: Option<&'a Hub>,
    record: &'a Record,
    keys: &'a Keys,
    waiting: Option<Waiting>,
    /// Whether an earlier workload is rolling out.
    is_held: bool,
}

impl Pass<'_> {
    async fn roll_out(&mut self, step: Step, objects: &[Value]) -> anyhow::Result<()> {
        for object in objects {
            if !host::is_workload(object) {
                host::ensure(self.host, object).await?;
                continue;
            }
            let (resource, key) = (host::resource_of(object), Key::of(object));
            let is_upgrade = |live: Value| live.pointer(host::IMAGE) != object.pointer(host::IMAGE);
            if self.is_held && host::get(self.host, &resource, &key).await?.is_some_and(is_upgrade) {
                continue;
            }
            if resource == Resource::STATEFUL_SETS {
                update::write(self.host, object, self.before).await?;
            } else {
                host::ensure(self.host, object).await?;
            }
            let live = host::get(self.host, &resource, &key).await?.unwrap_or_else(|| object.clone());
            let rollout = Rollout::of(&live);
            // An etcd that keeps its pods is not being upgraded, and may need a newer navarch to mend it.
            if rollout == Rollout::Underway && !self.is_held && !cause::keeps_old_pods(&live) {
                self.is_held = !host::list(self.host, &Resource::PODS, &cause::selected_by(&key)).await?.is_empty();
            }
            if rollout == Rollout::Down {
                self.replace_stuck_pods(step, &live).await?;
            }
            if rollout != Rollout::Done && self.waiting.is_none() {
                self.wait(step, cause::explain(self.host, &live).await?);
            }
        }
        Ok(())
    }

    async fn replace_stuck_pods(&self, step: Step, workload: &Value) -> anyhow::Result<()> {
        match step {
            _ if workload["kind"] == "StatefulSet" => stuck_pods::replace_etcd_pods(self.host, workload).await,
            Step::ApiServer if self.waiting.is_none() => {
                stuck_pods::replace_api_servers(self.host, &self.record.hub.names).await
            }
            _ => Ok(()),
        }
    }

    /// Writes the hub's own objects. Whatever goes wrong there is waited out, since the hub may still be settling.
    async fn install(&mut self, reach: &Reach) -> Option<Client> {
        let (record, admin) = (self.record, &self.keys.admin);
        if record.hub.service.r#type != ServiceType::ClusterIP && record.endpoint.outside.is_none() {
            let service = record.hub.names.key(record.hub.names.api_server());
            self.wait(Step::ApiServer, format!("Service {service} has no address outside the host yet"));
            return None;
        }
        let connected = hub_objects::connect(record, admin, reach).await;
        let client = connected.map_err(|error| self.wait(Step::ApiServer, format!("{error:#}"))).ok()?;
        let installed = hub_objects::install(&client, record, self.keys).await;
        installed.map_err(|error| self.wait(Step::HubObjects, format!("{error:#}"))).ok()?;
        Some(client)
    }

    async fn await_cluster_api(&mut self, client: &Client) {
        if self.waiting.is_none() {
            match hub::availability(client).await {
                Ok(Progress::Done(())) => {}
                Ok(Progress::Waiting(cause)) => self.wait(Step::ClusterApi, cause),
                Err(error) => self.wait(Step::ClusterApi, error.to_string()),
            }
        }
    }

    fn wait(&mut self, step: Step, cause: String) {
        self.waiting.get_or_insert(Waiting { step, cause });
    }
}

/// Deletes the objects that only some descriptions have, if this one does not.
async fn prune(host: &Client, record: &Record, wanted: &[&Value]) -> anyhow::Result<()> {
    let names = &record.hub.names;
    for resource in [host::BUDGETS, Resource::CONFIG_MAPS] {
        for key in host::list(host, &resource, &names.scope()).await?.iter().map(Key::of) {
            let is_wanted = wanted.iter().any(|object| object["kind"] == *resource.kind && Key::of(object) == key);
            if !is_wanted && !names.kept_config_maps().contains(&key.name) {
                host::delete(host, &resource, &key).await?;
            }
        }
    }
    Ok(())
}
