//! The Service `derived-NAME`, by which clients call an import. The import owns it, so the garbage collector removes it.

use std::sync::Arc;

use navarch_api::service::clusterset::{ImportPort, ImportType, ServiceImport, derived_name};
use navarch_api::service::service;
use navarch_api::{Key, ObjectRef};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Context, DerivedChange};
use crate::skips::Skip;
use crate::stored::{Derivation, StoredTemplate};

const DEFAULT_AFFINITY_SECONDS: i32 = 10800;

/// Why there is to be no derived Service, and so no slice for one.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("the hub's Services are not listed yet")]
    Unlisted,
    #[error("no Service can be named derived-{0}; use a name of at most 55 characters, without dots")]
    Name(String),
    #[error("{service} was not made for this import, and is left alone; delete it, or use another name")]
    Stranger { service: ObjectRef, has_selector: bool },
    #[error("the derived Service would not be propagated: {0}")]
    Skipped(Skip),
}

pub fn obstacle(context: Context) -> Option<Obstacle> {
    let Context { index, key, .. } = context;
    let Some(reference) = reference(key) else { return Some(Obstacle::Name(key.name.clone())) };
    let (skips, kind) = (index.skips(), reference.group_kind());
    if let Some(skip) = skips.namespace(&key.namespace).or_else(|| skips.api(&kind.at("v1"))) {
        return Some(Obstacle::Skipped(skip));
    }
    if !index.is_listed(&kind) {
        return Some(Obstacle::Unlisted);
    }
    let service = index.template(&reference)?;
    match service.derivation {
        Derivation::Owned => None,
        // Karmada names no owner, and an earlier release's takeover has added none.
        Derivation::Possible if index.imported_slices(key).any(|it| !it.has_dns_labels) => None,
        _ => Some(Obstacle::Stranger {
            service: reference,
            has_selector: !service.value()["spec"]["selector"].is_null(),
        }),
    }
}

fn reference(import: &Key) -> Option<ObjectRef> {
    Some(service(&Key::new(&import.namespace, derived_name(&import.name)?)))
}

/// `None` if it is as it should be, or on its way out.
pub fn change(Context { index, key, .. }: Context, import: &ServiceImport) -> Option<DerivedChange> {
    let (reference, owner) = (reference(key)?, import.subject().into_owner());
    let (mut spec, is_headless) = (spec(import), import.spec.type_ == ImportType::Headless);
    let Some(stored) = index.template(&reference) else {
        if is_headless {
            spec["clusterIP"] = "None".into();
        }
        let metadata = json!({"namespace": key.namespace, "name": reference.name, "ownerReferences": [owner]});
        return Some(DerivedChange::Create(
            json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}),
        ));
    };
    update(stored, spec, json!(owner), is_headless)
}

fn update(stored: &Arc<StoredTemplate>, spec: Value, owner: Value, is_headless: bool) -> Option<DerivedChange> {
    let live = stored.value();
    if stored.terminating {
        return None;
    }
    if (live["spec"]["clusterIP"] == "None") != is_headless {
        return Some(DerivedChange::Delete(stored.clone()));
    }
    // The hub adds a `targetPort`, which means nothing without a selector.
    let ports = |spec: &Value| Vec::<ImportPort>::deserialize(&spec["ports"]).unwrap_or_default();
    let mut fields = spec.as_object().into_iter().flatten().filter(|(field, _)| *field != "ports");
    let mut owners = live["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    let is_current = ports(&live["spec"]) == ports(&spec)
        && fields.all(|(field, value)| live["spec"][field] == *value)
        && owners.any(|it| it["uid"] == owner["uid"]);
    (!is_current)
        .then(|| DerivedChange::Update(stored.clone(), json!({"metadata": {"ownerReferences": [owner]}, "spec": spec})))
}

fn spec(ServiceImport { spec: import, .. }: &ServiceImport) -> Value {
    let port = |port: &ImportPort| ImportPort { protocol: port.protocol().to_owned(), ..port.clone() };
    let ports = Vec::from_iter(import.ports.iter().map(port));
    let mut spec = json!({
        "type": "ClusterIP", "selector": null, "ports": ports, "sessionAffinity": "None", "sessionAffinityConfig": null,
    });
    if import.session_affinity == "ClientIP" {
        let seconds = import.session_affinity_config.client_ip.timeout_seconds.unwrap_or(DEFAULT_AFFINITY_SECONDS);
        spec["sessionAffinity"] = "ClientIP".into();
        spec["sessionAffinityConfig"] = json!({"clientIP": {"timeoutSeconds": seconds}});
    }
    if import.ip_families.len() > 1 {
        spec["ipFamilyPolicy"] = "PreferDualStack".into();
    }
    spec
}
