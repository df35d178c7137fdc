//! Works that belong to no binding: synced namespaces, quotas, and the impersonator's role.
//!
//! Each is owned by the hub object that it stands for, so the garbage collector removes it along with that object.
//! An owner cannot be in another namespace, so a quota's Works have labels instead.

use anyhow::Context;
use navarch_api::policy::ConflictResolution;
use navarch_api::{Gvk, Labels, OwnerReference, names};
use navarch_planner::Stamp;
use navarch_planner::standing::Leeway;
use navarch_runtime::Key;
use serde_json::Value;

use crate::hub::Hub;
use crate::works::WantedWork;
use navarch_runtime::finalizers;

pub struct Unbound {
    pub manifest: Value,
    pub owner: OwnerReference,
    pub conflict: Option<ConflictResolution>,
    pub labels: Labels,
    pub annotations: Labels,
}

impl Unbound {
    pub fn key(cluster: &str, kind: &str, name: &str) -> Key {
        Key::new(names::execution_namespace(cluster), names::work_name(kind, "", name))
    }

    /// Writes the Work, unless it is on its way out. Its removal brings the caller back.
    pub async fn deliver(self, hub: &Hub, cluster: &str) -> anyhow::Result<()> {
        self.deliver_from(hub, cluster, &Value::Null).await
    }

    /// The same, for a manifest that was rendered from `template`.
    pub async fn deliver_from(mut self, hub: &Hub, cluster: &str, template: &Value) -> anyhow::Result<()> {
        let (kind, object) = (Gvk::of(&self.manifest).kind, Key::of(&self.manifest));
        let key =
            Key::new(names::execution_namespace(cluster), names::work_name(&kind, &object.namespace, &object.name));
        let existing = hub.works.get(&key);
        if existing.as_ref().is_some_and(|work| work.terminating) {
            return Ok(());
        }
        let id = existing.as_ref().and_then(|work| work.id.clone()).unwrap_or_else(finalizers::new_id);
        let stamp = Stamp {
            work_namespace: &key.namespace,
            work_name: &key.name,
            work_id: &id,
            binding: None,
            conflict_resolution: self.conflict,
            template_uid: &self.owner.uid,
            template_generation: 0,
        };
        navarch_planner::stamp(&mut self.manifest, &stamp);
        let wanted = WantedWork::new(key.clone(), id, self.manifest);
        let wanted = wanted.sparing(existing.as_deref(), template, Leeway::Tracking);
        let wanted = WantedWork {
            owner: Some(self.owner).filter(|_| object.namespace.is_empty()),
            labels: self.labels,
            annotations: self.annotations,
            ..wanted
        };
        hub.works.write(wanted, existing.as_deref()).await.with_context(|| format!("cannot write Work {key}"))
    }
}
