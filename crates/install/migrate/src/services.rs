//! What Karmada has made for ServiceExports and ServiceImports.
//!
//! The controllers find its Works and slices by their labels. Only a derived Service shows nothing of its origin.

use anyhow::Context;
use navarch_api::keys::label;
use navarch_api::service::clusterset::{ImportType, ServiceImport, derived_name};
use navarch_api::work::Work;
use navarch_api::{ObjectRef, kinds};
use navarch_membership::objects::resource;
use navarch_runtime::{Client, Key, Patch, Resource, Scope};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::inventory::Inventory;
use crate::{Finding, Severity};

/// Makes each import the owner of its derived Service. An owner is not delivered, so no member changes.
pub async fn adopt(hub: &Client) -> anyhow::Result<()> {
    let imports = match hub.list::<ServiceImport>(&resource(&kinds::SERVICE_IMPORT), &Scope::all()).await {
        Err(error) if error.is_not_found() => Vec::new(),
        listed => listed.context("cannot list the ServiceImports")?,
    };
    // Karmada derives nothing from a headless import.
    for import in imports.iter().filter(|it| it.spec.type_ == ImportType::ClusterSetIp && !it.is_terminating()) {
        let Some(name) = derived_name(import.name()) else { continue };
        let key = Key { name, ..import.key() };
        let service = hub.get::<Value>(&Resource::SERVICES, &key).await;
        let Some(service) = service.with_context(|| format!("cannot read Service {key}"))? else { continue };
        if service["spec"]["selector"].is_null() && service["metadata"]["ownerReferences"].is_null() {
            let patch = json!({"metadata": {"ownerReferences": [import.subject().into_owner()]}});
            let written = hub.patch::<IgnoredAny>(&Resource::SERVICES.path(&key), Patch::Merge, &patch).await;
            written.with_context(|| format!("cannot give Service {key} its owner"))?;
        }
    }
    Ok(())
}

/// What Karmada ignored of an import, and navarch will deliver.
pub fn newly_honoured(import: &ServiceImport) -> Option<&'static str> {
    if import.spec.type_ == ImportType::Headless {
        Some("Karmada ignored it; its clusters will get a headless derived Service")
    } else {
        (import.spec.session_affinity == "ClientIP").then_some("its derived Service will get its sessionAffinity")
    }
}

/// The exports that were made in a member and that navarch would not collect.
pub fn uncollected(inventory: &Inventory) -> Vec<Finding> {
    let works = Vec::from_iter(inventory.of(&kinds::WORK).iter().filter_map(|work| Work::deserialize(work).ok()));
    let export = |work: &Work| {
        let object = ObjectRef::of(work.spec.workload.manifests.first()?);
        kinds::SERVICE_EXPORT.includes(&object).then_some((work.cluster()?.to_owned(), object.key()))
    };
    let delivered = Vec::from_iter(works.iter().filter_map(export));

    let uncollected = |work: &Work| {
        let (cluster, key) =
            (work.cluster()?, Key::new(work.label(label::EXPORT_NAMESPACE)?, work.label(label::EXPORT_NAME)?));
        let is_on_hub = inventory.of(&kinds::SERVICE_EXPORT).iter().any(|export| Key::of(export) == key);
        let mut there = delivered.iter().filter(|(target, _)| target == cluster).map(|(_, export)| export);
        if there.any(|export| *export == key || (!is_on_hub && export.namespace == key.namespace)) {
            return None;
        }
        let message = format!(
            "it was made in {cluster}, whose endpoints its clients would lose; create it on the hub, and propagate it \
             there with conflictResolution: Overwrite"
        );
        Some(Severity::NotHonoured.of(format_args!("ServiceExport {key}"), message))
    };
    let mut findings = Vec::from_iter(works.iter().filter_map(uncollected));
    findings.sort();
    findings.dedup();
    findings
}
