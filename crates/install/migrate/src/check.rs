//! Says what a takeover would mean. Nothing here stores anything.

use anyhow::Context;
use jiff::Timestamp;
use navarch_api::keys::{IMPERSONATOR, namespace};
use navarch_api::kinds;
use navarch_hub::hub::{API_SERVICE, apis};
use navarch_inspect::Difference;
use navarch_planner::Skips;
use navarch_planner::annotation::COUNT_BY_RULE_ONLY;
use navarch_runtime::{Action, Client, Key, Resource, Scope};
use serde::Serialize;
use serde_json::Value;

use crate::hub::text;
use crate::inventory::Inventory;
use crate::leases::Karmadas;
use crate::{Finding, Hub, Severity, features, registries, searchers};

const OLDEST_MINOR: u32 = 29;

#[derive(Debug, Serialize)]
pub struct Report {
    /// The gravest first.
    pub findings: Vec<Finding>,
    /// How many member objects were compared. `None` if the Clusters could not be read, so that none was.
    pub compared: Option<usize>,
    /// The objects whose copies would change.
    pub changes: Vec<Difference>,
}

impl Report {
    pub fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|finding| finding.severity == severity).count()
    }

    /// How many member objects would change.
    pub fn changed(&self) -> usize {
        self.changes.iter().map(|it| it.changes.len()).sum()
    }
}

pub async fn check(hub: &Hub, skips: &Skips) -> anyhow::Result<Report> {
    let (_, running) = Karmadas::read(&hub.client).await?;
    survey(&hub.client, &Inventory::read(&hub.client).await?, running, skips).await
}

pub(crate) async fn survey(
    hub: &Client,
    inventory: &Inventory,
    mut findings: Vec<Finding>,
    skips: &Skips,
) -> anyhow::Result<Report> {
    findings.extend(platform(hub).await?.into_iter().chain(features::examine(inventory)));
    findings.extend(searchers::examine(hub, inventory).await?);
    if let Some(error) = &inventory.unread_registries {
        let message = format!("it does not answer ({error}); {}", registries::how_to_read());
        findings.push(Severity::Blocker.of("karmada-search", message));
    }
    let mut report = Report { findings, compared: None, changes: Vec::new() };
    match &inventory.clusters {
        Ok(_) => compare(hub, skips, &mut report).await?,
        Err(error) => report.findings.push(Severity::Note.of(
            format_args!("APIService {API_SERVICE}"),
            format_args!("the Clusters cannot be read while karmada-aggregated-apiserver is down ({error})"),
        )),
    }
    let own = "in each member, their annotations change, and navarch's user joins the names that the role lists";
    let is_proxied = |cluster: &Value| cluster["spec"]["impersonatorSecretRef"].is_object();
    if inventory.of(&kinds::CLUSTER).iter().any(is_proxied) {
        report.findings.push(Severity::Note.of(format_args!("ClusterRole and ClusterRoleBinding {IMPERSONATOR}"), own));
    }
    for quota in inventory.of(&kinds::QUOTA).iter().filter(|quota| quota["spec"]["staticAssignments"].is_array()) {
        let subject = format!("ResourceQuota {}", Key::of(quota));
        report.findings.push(Severity::Note.of(subject, "in each member, an annotation that names its origin changes"));
    }
    report.findings.sort();
    Ok(report)
}

async fn compare(hub: &Client, skips: &Skips, report: &mut Report) -> anyhow::Result<()> {
    let inheritance = navarch_inspect::inherit(hub, skips, Timestamp::now()).await?;
    let stuck = inheritance.stuck.iter().map(|(id, why)| {
        Severity::NotHonoured.of(id, format_args!("its copies stay, but navarch could not deliver it: {why}"))
    });
    let unrendered = inheritance.unrendered.iter().map(|kind| {
        Severity::Note.of(kind, "a webhook sets its replicas and was not called, so only its placement was compared")
    });
    let counted = inheritance.counted_by_rule.iter().map(|id| {
        Severity::Note
            .of(id, format_args!("its replicas are counted as Karmada did, while its binding has {COUNT_BY_RULE_ONLY}"))
    });
    let pinned = inheritance.pinned.iter().map(|id| {
        Severity::Note
            .of(id, "it stays put; navarch places it otherwise once its replicas, its placement or a Cluster changes")
    });
    let unread = inheritance.warnings.iter().map(|warning| Severity::Blocker.of("The hub", warning));
    report.findings.extend(stuck.chain(unrendered).chain(counted).chain(pinned).chain(unread));
    (report.compared, report.changes) = (Some(inheritance.copies), inheritance.differences);
    Ok(())
}

/// The hub's version, the user's rights, and the servers beside Karmada that navarch does not replace.
async fn platform(hub: &Client) -> anyhow::Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let version: Value = hub.read("/version").await.context("cannot read the hub's version")?;
    let minor = text(&version["gitVersion"]).split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok());
    if minor.is_some_and(|minor| minor < OLDEST_MINOR) {
        let message = format!("it is {}; upgrade it to 1.{OLDEST_MINOR} or later first", text(&version["gitVersion"]));
        findings.push(Severity::Blocker.of("The hub's kube-apiserver", message));
    }
    if !hub.may(Action::everything_in("")).await.context("cannot ask for your rights")? {
        findings.push(Severity::Blocker.of("Your user", "it lacks full rights on the hub; use the admin's kubeconfig"));
    }
    let services = hub.list::<Value>(&Resource::API_SERVICES, &Scope::all()).await;
    for service in services.context("cannot list the APIServices")? {
        let spec = &service["spec"];
        if spec["service"]["namespace"] == namespace::SYSTEM && !apis::names().contains(&Key::of(&service).name) {
            let message = "navarch does not serve it; keep its server running, or delete the APIService with it";
            findings.push(Severity::Note.of(format_args!("APIService {}", Key::of(&service)), message));
        }
    }
    Ok(findings)
}
