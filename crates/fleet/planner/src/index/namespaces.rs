//! The Namespaces, and which of them are synced to the members.

use std::sync::Arc;

use navarch_api::keys::{annotation, label, namespace};
use navarch_api::{ObjectRef, names};

use super::{Dirty, Index, Urgency, replace};
use crate::plan::work_key;
use crate::skips::Skip;
use crate::stored::StoredNamespace;

/// Why a Namespace is not created in every cluster.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NotSynced {
    #[error("every cluster has its own")]
    Default,
    #[error("it has the label {}=true", label::SKIP_AUTO_PROPAGATION)]
    OptedOut,
    #[error("it is being deleted")]
    Deleted,
    #[error(transparent)]
    Skipped(Skip),
}

impl Index {
    pub fn namespace(&self, name: &str) -> Option<&Arc<StoredNamespace>> {
        self.namespaces.get(name)
    }

    pub fn namespace_names(&self) -> Vec<String> {
        self.namespaces.keys().cloned().collect()
    }

    pub fn synced_namespace(&self, name: &str) -> Result<&StoredNamespace, NotSynced> {
        let namespace = self.namespace(name).filter(|it| !it.template.terminating).ok_or(NotSynced::Deleted)?;
        let opt_out = namespace.template.facts.labels.get(label::SKIP_AUTO_PROPAGATION);
        if name == "default" {
            Err(NotSynced::Default)
        } else if opt_out.is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            Err(NotSynced::OptedOut)
        } else if let Some(skip) = self.skips.namespace(name) {
            Err(NotSynced::Skipped(skip))
        } else {
            Ok(namespace)
        }
    }

    /// Whether a namespace turns on the annotation `switch`. If it does not say, the system namespace decides.
    pub fn asks_for(&self, namespace: &str, switch: &str) -> bool {
        let setting = |name: &str| self.namespace(name)?.switch(switch);
        setting(namespace).or_else(|| setting(namespace::SYSTEM)).unwrap_or_default()
    }

    pub fn set_namespace(&mut self, name: &str, new: Option<Arc<StoredNamespace>>) {
        let old = replace(&mut self.namespaces, &name.to_owned(), new.clone());
        self.dirty.push(Dirty::Namespace(name.to_owned()));
        if let Some(cluster) = names::cluster_of_namespace(name) {
            self.dirty.push(Dirty::Cluster(cluster.to_owned()));
            self.mark_unbound_works(cluster);
            self.mark_services_in(cluster);
        }
        let uid = |it: &Option<Arc<StoredNamespace>>| it.as_ref().map(|it| it.template.facts.uid.clone());
        if uid(&old) != uid(&new) && !namespace::is_reserved(name) {
            let object = ObjectRef::of_namespace(name);
            let works = self.fleet.clusters().filter_map(|cluster| self.work(&work_key(cluster.name(), &object)));
            let works = Vec::from_iter(works);
            let dirty = [self.finalizers_due(works.iter().copied()), self.misfiled_among(works.into_iter())];
            self.dirty.extend(dirty.into_iter().flatten());
        }
        if name == namespace::SYSTEM && old.as_ref().map(|it| it.sharing) != new.as_ref().map(|it| it.sharing) {
            self.mark_misfiled_works();
            self.dirty.extend(Vec::from_iter(self.bindings().map(|binding| Dirty::Status(binding.key()))));
        }
        // A template waits for its namespace, whose annotation may confine it.
        if old.as_ref().map(|it| &it.allowed) != new.as_ref().map(|it| &it.allowed) {
            let templates: Vec<_> = self.templates_in(name).into_iter().map(|it| it.reference()).collect();
            self.mark_templates(templates, Urgency::New);
            self.mark_quotas(name);
        }
        let state = |it: &Arc<StoredNamespace>| (it.allowed.clone(), it.template.terminating);
        if old.as_ref().map(state) != new.as_ref().map(state) {
            self.mark_services_of_namespace(name);
        }
        let terms = |it: &Option<Arc<StoredNamespace>>| it.as_ref().map(|it| (it.removal_limit, it.allowed.clone()));
        if old.is_some() && terms(&old) != terms(&new) {
            self.brake.counts.clear();
            self.mark_held();
        }
        let concerned = if name == namespace::SYSTEM { self.namespace_names() } else { vec![name.to_owned()] };
        for namespace in concerned {
            self.mark_autoscalers(&namespace);
        }
    }

    pub(super) fn mark_autoscalers(&mut self, namespace: &str) {
        if !namespace.is_empty() && self.asks_for(namespace, annotation::FOLLOW_AUTOSCALERS) {
            self.dirty.push(Dirty::Autoscalers(namespace.to_owned()));
        }
    }
}
