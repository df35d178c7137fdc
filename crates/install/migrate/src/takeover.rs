//! The takeover, step by step. Each step can be repeated, and the hub keeps working between any two.
//!
//! 1. Save the backup, and the record.
//! 2. Take Karmada's Leases and navarch's, so that nothing acts.
//! 3. Add what Karmada has no use for, open the Clusters, and copy the ResourceRegistries.
//! 4. Start `serve`, which answers and does not lead.
//! 5. Point the APIServices at it, and only once that works, the webhooks and CRDs.
//! 6. Adopt the bindings and Works, and let `serve` lead.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use navarch_api::keys::{label, namespace};
use navarch_api::kinds;
use navarch_hub::hub::{self as install, Endpoint, HubOptions, Serving};
use navarch_local::Note;
use navarch_membership::InvalidRequest;
use navarch_membership::objects::{self, Object};
use navarch_membership::pull::bootstrap;
use navarch_planner::Skips;
use navarch_runtime::{Key, Resource};
use serde_json::{Value, json};

use crate::backup::Backup;
use crate::check::survey;
use crate::inventory::Inventory;
use crate::leases::{self, Karmadas};
use crate::record::{Phase, Progress, Record};
use crate::site::Ready;
use crate::swap::{self, Saved};
use crate::{Hub, Ownership, Report, Severity, Site, account, adopt, clusters, registries};

const AVAILABLE_LIMIT: Duration = Duration::from_secs(120);

pub struct Takeover<'a> {
    pub site: Site,
    /// Where to save the backup, if not in the usual place.
    pub backup: Option<PathBuf>,
    pub skips: Skips,
    /// Further flags for `serve`, which give it the same `skips`.
    pub flags: BTreeMap<String, String>,
    /// Is shown what the takeover means before it is begun, and stops it with an error. If no member object could be
    /// compared at first, it is asked again once they have been.
    pub review: &'a dyn Fn(&Report) -> anyhow::Result<()>,
    pub note: Note,
}

/// Returns the path of the backup. On a hub that is taken over already, it starts or upgrades `serve`.
pub async fn take_over(mut hub: Hub, request: Takeover<'_>) -> anyhow::Result<PathBuf> {
    let Takeover { site, backup, skips, flags, review, note } = request;
    let ownership = hub.ownership();
    if ownership == Ownership::Navarchs {
        bail!(InvalidRequest(format!("navarch already runs the hub at {}", hub.url())));
    }
    if let Some(file) = backup.as_ref().filter(|file| ownership == Ownership::Karmadas && file.exists()) {
        bail!(InvalidRequest(format!("{} exists; give --backup a new name", file.display())));
    }
    let (karmadas, running) = Karmadas::read(&hub.client).await?;
    if !running.is_empty() {
        let leases: Vec<_> = running.iter().map(|it| format!("{}: {}", it.subject, it.message)).collect();
        bail!("Karmada's controllers still hold their leases, so nothing was changed. {}", leases.join(". "));
    }
    let (mut inventory, mut is_compared) = (None, true);
    if ownership != Ownership::TakenOver {
        let read = Inventory::read(&hub.client).await?;
        let report = survey(&hub.client, &read, Vec::new(), &skips).await?;
        consider(&report, review)?;
        (inventory, is_compared) = (Some(read), report.compared.is_some());
    }
    let known = inventory.as_ref().map(|it| it.of(&kinds::CLUSTER).to_vec()).unwrap_or_default();
    let mut site = site.prepare(&hub).await?;

    let unserved = Serving { endpoint: Endpoint::Loopback { port: 0 }, authority: String::new() };
    let wanted = wanted(&hub, &unserved).await?;
    let mut record = match hub.record.take() {
        Some(record) => record,
        None => begin(&hub, &wanted, inventory, &site, backup.as_deref(), note).await?,
    };
    // A newer navarch may install more.
    for object in &wanted {
        if !record.replaced.iter().any(|saved| saved.is_of(object)) {
            record.replaced.push(Saved::read(&hub.client, object).await?);
        }
    }
    let is_done = ownership == Ownership::TakenOver;
    let phase = if is_done { Phase::Complete } else { Phase::TakingOver };
    record.progress = Progress { phase, place: Some(site.place()), flags, ..record.progress };
    record.store(&hub.client).await?;

    let mut run = Run { hub: &hub, record, is_done, note };
    let steps = async {
        karmadas.acquire(&hub.client).await?;
        if !is_done {
            leases::stop_navarch(&hub.client).await?;
        }
        run.add(&wanted).await?;
        if !is_done {
            run.open_clusters(&known).await?;
        }
        registries::take(&hub.client, note).await?;
        if !is_compared {
            consider(&survey(&hub.client, &Inventory::read(&hub.client).await?, Vec::new(), &skips).await?, review)?;
        }
        run.serve(&mut site).await?;
        if !is_done {
            note("Adopting the bindings and Works");
            adopt::adopt(&hub.client, &skips).await?;
            run.record.progress.phase = Phase::Complete;
            run.record.store(&hub.client).await?;
        }
        leases::let_navarch_lead(&hub.client).await
    };
    steps.await.context("the takeover is not finished (run the same command again to carry on, or --rollback)")?;
    Ok(run.record.progress.backup)
}

fn consider(report: &Report, review: &dyn Fn(&Report) -> anyhow::Result<()>) -> anyhow::Result<()> {
    match report.findings.iter().find(|finding| finding.severity == Severity::Blocker) {
        Some(first) => {
            bail!("{}: {}; `navarch migrate --check` lists all that is in the way", first.subject, first.message)
        }
        None => review(report),
    }
}

/// Writes the backup file, and returns the record that goes with it.
async fn begin(
    hub: &Hub,
    wanted: &[Object],
    inventory: Option<Inventory>,
    site: &Ready,
    file: Option<&Path>,
    note: Note,
) -> anyhow::Result<Record> {
    let inventory = inventory.context("the hub's objects were not read")?;
    let mut replaced = Vec::new();
    for object in wanted {
        replaced.push(Saved::read(&hub.client, object).await?);
    }
    let lacks_clusters = inventory.clusters.is_err();
    let backup = Backup::new(&hub.id, replaced, inventory.into_objects(&hub.client).await?);
    let path = match file {
        Some(file) => backup.write(file)?,
        None => backup.write(&Backup::path_in(&site.backup_dir()?))?,
    };
    note(&format!("Saved a backup in {}", path.display()));
    objects::ensure_namespace(&hub.client, namespace::SYSTEM).await?;
    Ok(Record::new(Progress { backup: path, lacks_clusters, ..Progress::default() }, backup.replaced))
}

/// navarch's objects, less those that say something of this hub which only its administrator knows: who may use the
/// proxy, and under which address members reach it.
async fn wanted(hub: &Hub, serving: &Serving) -> anyhow::Result<Vec<Object>> {
    let options = HubOptions {
        ca_bundle: serving.authority.clone().into_bytes(),
        endpoint: serving.endpoint.clone(),
        url: hub.address.url.clone(),
        user: account::USER.into(),
    };
    let mut all = install::objects(&hub.client, &options).await?;
    all.extend(bootstrap::objects(&hub.address.url, hub.address.authority.as_bytes()));
    let info = hub.client.get::<Value>(&Resource::CONFIG_MAPS, &bootstrap::cluster_info()).await;
    let has_info = info.context("cannot read ConfigMap cluster-info")?.is_some();
    let keys = [Some(Key::cluster(install::PROXY_ADMIN)), has_info.then(bootstrap::cluster_info)];
    all.retain(|object| !keys.contains(&Some(Key::of(object.json()))));
    Ok(all)
}

#[derive(PartialEq)]
enum Stage {
    /// It does not lead to `serve`.
    Added,
    ClusterApi,
    Admission,
}

struct Run<'a> {
    hub: &'a Hub,
    record: Record,
    /// Whether an earlier run has finished, so that the hub's objects are navarch's.
    is_done: bool,
    note: Note,
}

impl Run<'_> {
    async fn add(&self, wanted: &[Object]) -> anyhow::Result<()> {
        let hub = &self.hub.client;
        for name in [namespace::CLUSTER, &bootstrap::cluster_info().namespace] {
            objects::ensure_namespace(hub, name).await?;
        }
        // After a rollback, Karmada would take it for a user's namespace.
        let unsynced = json!({"metadata": {"labels": {label::SKIP_AUTO_PROPAGATION: "true"}}});
        Object::new(Resource::NAMESPACES, &Key::cluster(namespace::REVISIONS), unsynced).ensure(hub).await?;
        self.write(wanted, Stage::Added).await?;
        install::await_established(hub, &navarch_api::crds()).await
    }

    async fn open_clusters(&mut self, known: &[Value]) -> anyhow::Result<()> {
        let clusters = clusters::open(&self.hub.client, known).await?;
        (self.note)(&format!("Opened the Clusters where they lie: there are {}", clusters.len()));
        let progress = &mut self.record.progress;
        let file = progress.backup.with_extension("clusters.json");
        // On another machine there is no backup to complete.
        if progress.lacks_clusters && progress.backup.exists() && !file.exists() {
            Backup::new(&self.hub.id, self.record.replaced.clone(), clusters).write(&file)?;
            (self.note)(&format!("Saved them in {}", file.display()));
        }
        Ok(())
    }

    async fn serve(&self, site: &mut Ready) -> anyhow::Result<()> {
        let token = account::open(&self.hub.client).await?;
        let serving = site.start(self.hub, &token, &self.record.progress.flags, self.note).await?;
        let wanted = wanted(self.hub, &serving).await?;
        (self.note)("Pointing the APIServices, the webhooks and the CRDs at navarch");
        self.write(&wanted, Stage::ClusterApi).await?;
        install::apis::open_to_add_ons(&self.hub.client).await?;
        install::await_available(&self.hub.client, AVAILABLE_LIMIT).await?;
        self.write(&wanted, Stage::Admission).await
    }

    async fn write(&self, wanted: &[Object], stage: Stage) -> anyhow::Result<()> {
        for object in wanted {
            let was_there = self.record.replaced.iter().any(|saved| saved.is_of(object) && saved.object.is_some());
            // An earlier release left search and metrics to Karmada's servers.
            let may_be_karmadas = !self.is_done || *object.resource() == Resource::API_SERVICES;
            match (stage_of(object, was_there) == stage, was_there && may_be_karmadas) {
                (false, _) => {}
                (true, true) => swap::replace(&self.hub.client, object).await?,
                (true, false) => object.ensure(&self.hub.client).await?,
            }
        }
        Ok(())
    }
}

fn stage_of(object: &Object, was_there: bool) -> Stage {
    let (resource, json) = (object.resource(), object.json());
    let is_karmadas_crd = *resource == Resource::CRDS
        && (was_there || navarch_api::crds::needs_conversion(json))
        && !clusters::is_behind_gateway(&Key::of(json).name);
    if [Resource::SERVICES, Resource::API_SERVICES].contains(resource) {
        Stage::ClusterApi
    } else if is_karmadas_crd || [Resource::MUTATING_WEBHOOKS, Resource::VALIDATING_WEBHOOKS].contains(resource) {
        Stage::Admission
    } else {
        Stage::Added
    }
}
