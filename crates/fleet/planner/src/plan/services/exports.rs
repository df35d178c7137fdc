//! ServiceExport and ServiceImport: the exporters' slices are put on the hub, from where they follow the import.

use std::collections::{BTreeMap, BTreeSet};

use navarch_api::cluster::Cluster;
use navarch_api::condition::{self, Condition};
use navarch_api::keys::condition::READY;
use navarch_api::service::clusterset::{
    CONFLICT, ExportingCluster, ImportType, ServiceExport, ServiceImport, VALID, derived_name,
};
use navarch_api::service::endpoints::{self, Exported, ExportedType, port_name};
use navarch_api::service::is_api_server;
use navarch_api::{Key, names};
use serde_json::json;

use super::derived::{self, Obstacle};
use super::providers::{self, Provider, Source, admit, has_karmadas_agent};
use super::{Context, ServicePlan, SliceChange, list, with_remarks};
use crate::index::is_export;
use crate::stored::EndpointsWork;

/// A reason and a message.
type Finding = (&'static str, String);

pub fn plan(context: Context, plan: &mut ServicePlan) {
    let Context { index, key, .. } = context;
    let (export, import) = (index.services().exports.get(key), index.services().imports.get(key));
    let import = import.map(|it| &**it).filter(|it| !it.is_terminating());
    let mut providers = providers(context);
    providers::combine(&mut providers, export.map(|it| it.subject()), plan);

    // The hub takes nothing new there, and deletes it all.
    if index.namespace(&key.namespace).is_none_or(|it| it.template.terminating) {
        return;
    }
    let obstacle = derived::obstacle(context);
    if obstacle == Some(Obstacle::Unlisted) && (import.is_some() || export.is_some()) {
        return;
    }
    let obstacle = obstacle.filter(|it| *it != Obstacle::Unlisted);
    plan.derived = import.filter(|_| obstacle.is_none()).and_then(|import| derived::change(context, import));
    match obstacle {
        None => plan_slices(context, &providers, import, plan),
        // It may only have lost its owner, so the slices that it has stay true.
        Some(Obstacle::Stranger { has_selector: false, .. }) => {
            plan_slices(context, &providers, import, plan);
            plan.slices.retain(|change| !matches!(change, SliceChange::Create(_)));
        }
        Some(_) => plan_slices(context, &[], import, plan),
    }

    let survey = Survey::of(context, &providers, import, obstacle);
    if let Some(export) = export.filter(|it| !it.is_terminating()) {
        plan.export = survey.export_status(export);
    }
    if let Some(import) = import {
        plan.import = survey.import_status(import);
        match &survey.obstacle {
            Some(obstacle) => plan.works.warn(import.subject(), "SyncDerivedServiceFailed", obstacle),
            None if plan.derived.is_none() && plan.import.is_some() => {
                context.note_success(
                    plan,
                    import.subject(),
                    "SyncDerivedServiceSucceed",
                    "its derived Service is written",
                );
            }
            None => {}
        }
    }
}

/// The clusters that the hub delivers the export to. If there are none, an export that was made in a member counts,
/// where the hub delivers another of the same namespace. So no cluster can add itself to what others export.
fn providers<'a>(context: Context<'a>) -> Vec<Provider<'a>> {
    let Context { index, key, .. } = context;
    let delivered = index.works_of_service(key).filter(|work| is_export(work));
    let mut names = BTreeSet::from_iter(delivered.filter(|work| !work.terminating).map(|work| work.cluster()));
    if names.is_empty() && !index.services().exports.contains_key(key) {
        let clusters = index.fleet().clusters().filter(|cluster| exports_by_itself(context, cluster));
        names.extend(clusters.map(|cluster| cluster.name()));
    }
    let admitted = names.into_iter().filter_map(|name| admit(index, &key.namespace, name).ok());
    let provider = |cluster: &'a Cluster| {
        let written = index.imported_slices(key).filter(|it| it.provider == cluster.name());
        Provider::of(context, cluster, "imported-", || written.map(|it| it.slice.clone()).collect())
    };
    admitted.filter(|_| !is_api_server(key)).map(provider).collect()
}

fn exports_by_itself(Context { index, key, .. }: Context, cluster: &Cluster) -> bool {
    let name = cluster.name();
    let is_exported = if has_karmadas_agent(cluster) {
        let mut works = index.works_of_service(key).filter(|work| work.cluster() == name && !work.terminating);
        works.any(|work| matches!(work.endpoints.as_deref(), Some(EndpointsWork::Collected { is_exported: true, .. })))
    } else {
        match index.endpoints_report(cluster, &key.namespace).and_then(|report| report.exports.as_ref()) {
            Some(exports) => exports.contains_key(&key.name),
            None => index.imported_slices(key).any(|slice| slice.provider == name),
        }
    };
    is_exported
        && index.works_in(name).any(|it| is_export(it) && !it.terminating && it.object_namespace() == key.namespace)
}

fn plan_slices(context: Context, providers: &[Provider], import: Option<&ServiceImport>, plan: &mut ServicePlan) {
    let Context { index, key, .. } = context;
    // Only a headless import is resolved by the labels, so Karmada's slices of any other get them with their next change.
    let needs_labels = import.is_some_and(|import| import.spec.type_ == ImportType::Headless);
    let mut unwanted = BTreeMap::from_iter(index.imported_slices(key).map(|stored| (&stored.key.name, stored)));
    for provider in providers {
        let labels = json!({
            endpoints::SERVICE_NAME: derived_name(&key.name),
            endpoints::MANAGED_BY: endpoints::IMPORTED,
            endpoints::IMPORT_NAME: key.name,
            endpoints::SOURCE_CLUSTER: provider.name(),
        });
        for slice in &provider.slices {
            let mut slice = slice.clone();
            // Another Service's slice can have the name.
            let holder = index.imported_slice(&Key::new(&key.namespace, &slice.name));
            if holder.is_some_and(|it| it.service.as_ref() != Some(key)) {
                slice.name = names::alternative_slice_name(provider.name(), &slice.name);
            }
            let Some(stored) = unwanted.remove(&slice.name) else {
                plan.slices.push(SliceChange::Create(slice.manifest(&key.namespace, labels.clone())));
                continue;
            };
            if stored.slice.address_type != slice.address_type {
                plan.slices.push(SliceChange::Delete(stored.clone()));
            } else if stored.slice != slice
                || stored.provider != provider.name()
                || (needs_labels && !stored.has_dns_labels)
            {
                let patch = json!({"metadata": {"labels": labels}, "endpoints": slice.endpoints, "ports": slice.ports});
                plan.slices.push(SliceChange::Update(stored.key.clone(), patch));
            }
        }
    }
    plan.slices.extend(unwanted.into_values().cloned().map(SliceChange::Delete));
}

/// What the status of an export and of its import is made from.
struct Survey<'a> {
    context: Context<'a>,
    providers: &'a [Provider<'a>],
    /// The clusters that have a Service to export, or slices of one.
    exporters: Vec<&'a str>,
    obstacle: Option<Obstacle>,
    faults: Vec<Finding>,
    conflict: Option<Finding>,
}

impl<'a> Survey<'a> {
    fn of(
        context: Context<'a>,
        providers: &'a [Provider<'a>],
        import: Option<&ServiceImport>,
        obstacle: Option<Obstacle>,
    ) -> Self {
        let Context { index, key, .. } = context;
        let (mut exporters, mut faults, mut services) = (Vec::new(), Vec::new(), Vec::new());
        for provider in providers {
            let (name, report) = (provider.name(), index.endpoints_report(provider.cluster, &key.namespace));
            match report.and_then(|report| report.exports.as_ref()?.get(&key.name)) {
                Some(None) => faults.push(("NoService", format!("{name} has no Service {key}"))),
                Some(Some(service)) if service.type_ == ExportedType::ExternalName => {
                    faults.push(("InvalidServiceType", format!("the Service in {name} is an ExternalName")));
                }
                Some(Some(service)) => {
                    services.push((name, service));
                    exporters.push(name);
                }
                None => exporters.extend((!provider.slices.is_empty()).then_some(name)),
            }
        }
        Self { context, providers, exporters, obstacle, faults, conflict: conflict(&services, import) }
    }

    /// Whether a condition that is up to date is to stay, because the watches have only just started.
    fn is_premature(&self, conditions: &[Condition], generation: Option<i64>) -> bool {
        let Context { index, key, .. } = self.context;
        // A cluster that has listed its exports and lacks this one may never get it.
        let has_listed =
            |it: &Provider| index.endpoints_report(it.cluster, &key.namespace).is_some_and(|it| it.exports.is_some());
        condition::find(conditions, READY).is_some_and(|it| it.is_true() && it.observed_generation == generation)
            && self.providers.iter().any(|it| it.is_being_listed() && !has_listed(it))
    }

    fn ready(&self, reason: &str) -> Condition {
        let faults = self.faults.iter().map(|(_, message)| message.clone());
        let remarks = Vec::from_iter(faults.chain(self.providers.iter().filter_map(Provider::remark)));
        let has_failed =
            !self.faults.is_empty() || self.providers.iter().any(|it| matches!(it.source, Source::Failed(_)));
        let (holds, reason, summary) = match &self.obstacle {
            Some(obstacle) => (false, "Failed", obstacle.to_string()),
            None if !self.exporters.is_empty() => {
                (true, reason, format!("it is exported by {}", list(self.exporters.iter().copied())))
            }
            None if self.providers.is_empty() => {
                (false, "Pending", "no cluster exports it; propagate its ServiceExport with a policy".to_owned())
            }
            None => (false, if has_failed { "Failed" } else { "Pending" }, "no cluster exports it".to_owned()),
        };
        Condition::new(READY, holds, reason, with_remarks(summary, &remarks))
    }

    fn export_status(&self, export: &ServiceExport) -> Option<ServiceExport> {
        let (mut updated, generation) = (export.clone(), export.metadata.generation);
        if self.is_premature(&export.status.conditions, generation) {
            return None;
        }
        let valid = match self.faults.first() {
            Some((reason, message)) => Condition::new(VALID, false, reason, message),
            None if self.exporters.is_empty() => {
                let pending = Condition::new(VALID, false, "Pending", "no cluster has reported a Service yet");
                Condition { status: condition::UNKNOWN.into(), ..pending }
            }
            None => Condition::new(VALID, true, VALID, "there is a Service to export"),
        };
        let conflict = match &self.conflict {
            Some((reason, message)) => Condition::new(CONFLICT, true, reason, message),
            None => Condition::new(CONFLICT, false, "NoConflicts", "no types or ports disagree"),
        };
        for condition in [valid, self.ready("Exported"), conflict] {
            self.context.set(&mut updated.status.conditions, generation, condition);
        }
        (updated.status != export.status).then_some(updated)
    }

    fn import_status(&self, import: &ServiceImport) -> Option<ServiceImport> {
        let (mut updated, generation) = (import.clone(), import.metadata.generation);
        if self.is_premature(&import.status.conditions, generation) {
            return None;
        }
        let mut ready = self.ready(READY);
        if let Some((_, conflict)) = &self.conflict {
            ready.message = format!("{}; {conflict}", ready.message);
        }
        self.context.set(&mut updated.status.conditions, generation, ready);
        updated.status.clusters =
            self.exporters.iter().map(|it| ExportingCluster { cluster: (*it).to_owned() }).collect();
        (updated.status != import.status).then_some(updated)
    }
}

/// The first way in which the exported Services disagree, with each other or with the import.
fn conflict(services: &[(&str, &Exported)], import: Option<&ServiceImport>) -> Option<Finding> {
    let (first, model) = services.first()?;
    if let Some((other, _)) = services.iter().find(|(_, it)| it.type_ != model.type_) {
        return Some(("TypeConflict", format!("the Service is headless in only one of {first} and {other}")));
    }
    if let Some((other, _)) = services.iter().find(|(_, it)| it.ports != model.ports) {
        return Some(("PortConflict", format!("the Service has other ports in {other} than in {first}")));
    }
    let mut imported = import?.spec.ports.iter().map(|port| port_name(&port.name, port.protocol()));
    let missing = imported.find(|name| !model.ports.contains_key(name))?;
    let known = list(model.ports.keys().map(String::as_str));
    Some((
        "PortConflict",
        format!("the import's port {missing} has no endpoints, since the Service has only [{known}]"),
    ))
}
