//! The Services that are shared between clusters, and what their providers have reported.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use navarch_api::cluster::{Cluster, ClusterSyncMode};
use navarch_api::service::clusterset::{ServiceExport, ServiceImport, import_of};
use navarch_api::service::endpoints::Report;
use navarch_api::service::{MultiClusterService, service};
use navarch_api::{Key, ObjectRef, kinds};

use super::multimap::MultiMap;
use super::{Dirty, Index, TrackedWork, Urgency, replace};
use crate::stored::{EndpointsWork, ImportedSlice, StoredWork};

/// By namespace and cluster.
type Reports = BTreeMap<Key, Report>;

#[derive(Default)]
pub(crate) struct Services {
    pub shared: BTreeMap<Key, Arc<MultiClusterService>>,
    pub exports: BTreeMap<Key, Arc<ServiceExport>>,
    pub imports: BTreeMap<Key, Arc<ServiceImport>>,
    slices: BTreeMap<Key, Arc<ImportedSlice>>,
    slices_by_service: MultiMap<Key, Key>,
    /// Those of a Service's endpoints, and those that deliver its export.
    works_by_service: MultiMap<Key, Key>,
    /// Apart, so that a cluster's change of mode cannot have the old way erase what the new one has found.
    watched: Reports,
    of_agents: Reports,
}

impl Services {
    /// Whether the hub's Services must be watched.
    pub(super) fn need_services(&self) -> bool {
        !self.shared.is_empty() || !self.imports.is_empty() || !self.exports.is_empty()
    }

    fn keys(&self) -> impl Iterator<Item = &Key> {
        let objects = self.shared.keys().chain(self.exports.keys()).chain(self.imports.keys());
        objects.chain(self.slices_by_service.keys()).chain(self.works_by_service.keys())
    }
}

impl Index {
    pub(crate) fn services(&self) -> &Services {
        &self.services
    }

    pub(crate) fn works_of_service(&self, service: &Key) -> impl Iterator<Item = &TrackedWork> + use<'_> {
        self.services.works_by_service.get(service).iter().filter_map(|key| self.work(key))
    }

    pub(crate) fn imported_slices(&self, service: &Key) -> impl Iterator<Item = &Arc<ImportedSlice>> + use<'_> {
        self.services.slices_by_service.get(service).iter().filter_map(|key| self.services.slices.get(key))
    }

    pub(crate) fn imported_slice(&self, key: &Key) -> Option<&Arc<ImportedSlice>> {
        self.services.slices.get(key)
    }

    pub(crate) fn endpoints_report(&self, cluster: &Cluster, namespace: &str) -> Option<&Report> {
        let key = Key::new(namespace, cluster.name());
        match cluster.spec.sync_mode {
            ClusterSyncMode::Push => self.services.watched.get(&key),
            ClusterSyncMode::Pull => self.services.of_agents.get(&key),
        }
    }

    pub fn set_multi_cluster_service(&mut self, key: &Key, new: Option<Arc<MultiClusterService>>) {
        let old = replace(&mut self.services.shared, key, new.clone());
        self.mark_service_object(key);
        let terms = |it: &Arc<MultiClusterService>| {
            let id = it.permanent_id().map(str::to_owned);
            (it.spec.clone(), it.is_terminating(), id, it.metadata.annotations.clone())
        };
        if old.as_ref().map(terms) == new.as_ref().map(terms) {
            return;
        }
        match new.and_then(|it| it.as_policy()) {
            Some(policy) => drop(self.policies.insert(Arc::new(policy))),
            None => self.policies.remove_service(key),
        }
        self.brake.counts.clear();
        self.mark_template(service(key), Urgency::Recheck);
        self.mark_collections();
    }

    pub fn set_service_export(&mut self, key: &Key, new: Option<Arc<ServiceExport>>) {
        replace(&mut self.services.exports, key, new);
        self.mark_service_object(key);
    }

    pub fn set_service_import(&mut self, key: &Key, new: Option<Arc<ServiceImport>>) {
        replace(&mut self.services.imports, key, new);
        self.mark_service_object(key);
    }

    pub fn set_imported_slice(&mut self, key: &Key, new: Option<Arc<ImportedSlice>>) {
        let old = replace(&mut self.services.slices, key, new.clone());
        let [old, new] = [old, new].map(|slice| slice?.service.clone());
        self.services.slices_by_service.refile(key, old.clone(), new.clone());
        self.dirty.extend(old.into_iter().chain(new).map(Dirty::Service));
    }

    /// The hub's own watch of a Push member has found this. `None` once it has ended.
    pub fn set_endpoints_report(&mut self, cluster: &str, namespace: &str, new: Option<Report>) {
        self.store_report(ClusterSyncMode::Push, Key::new(namespace, cluster), new);
    }

    fn store_report(&mut self, mode: ClusterSyncMode, key: Key, new: Option<Report>) {
        let all = if mode == ClusterSyncMode::Push { &mut self.services.watched } else { &mut self.services.of_agents };
        let old = replace(all, &key, new).unwrap_or_default();
        let nothing = Report::default();
        let new = all.get(&key).unwrap_or(&nothing);

        let differs = |name: &&String| {
            let [before, after] =
                [&old, new].map(|it| (it.slices.get(*name), it.exports.as_ref().map(|it| it.get(*name))));
            before != after
        };
        let changed = BTreeSet::from_iter(old.services().chain(new.services()).filter(differs));
        self.dirty.extend(changed.into_iter().map(|name| Dirty::Service(Key::new(&key.namespace, name))));
        if old.error != new.error || old.exports.is_some() != new.exports.is_some() {
            self.mark_services(Some(&key.namespace));
        }
    }

    /// A Work has been stored, changed or removed.
    pub(super) fn file_service_work(&mut self, key: &Key, old: Option<&StoredWork>, new: Option<&StoredWork>) {
        let (before, after) = (old.and_then(service_of), new.and_then(service_of));
        self.services.works_by_service.refile(key, before.clone(), after.clone());
        self.dirty.extend(before.into_iter().chain(after).map(Dirty::Service));

        let Some(work) = new.or(old).filter(|work| !work.cluster().is_empty()) else { return };
        let order = |work: &StoredWork| match work.endpoints.as_deref() {
            Some(EndpointsWork::Request { request, .. }) => Some((work.terminating, Some(request.clone()))),
            _ => is_export(work).then_some((work.terminating, None)),
        };
        if old.and_then(order) != new.and_then(order) {
            self.dirty.push(Dirty::Collection(work.cluster().to_owned()));
            // It decides whether the exports that were made in the member count.
            if is_export(work) {
                self.mark_services(Some(work.object_namespace()));
            }
        }
        if let Some(EndpointsWork::Request { namespace, .. }) = work.endpoints.as_deref() {
            let report = new.and_then(|work| Report::decode(&work.status()));
            self.store_report(ClusterSyncMode::Pull, Key::new(namespace, work.cluster()), report);
        }
    }

    /// A Work's member has answered for it.
    pub(super) fn mark_service_of_work(&mut self, work: &StoredWork) {
        self.dirty.extend(service_of(work).map(Dirty::Service));
        if let Some(object) = &work.object {
            self.mark_service_of(object);
        }
    }

    /// Marks what a Service is shared by, or derived from.
    pub(super) fn mark_service_of(&mut self, object: &ObjectRef) {
        if !object.is("", "Service") {
            return;
        }
        let (key, services) = (object.key(), &self.services);
        let import =
            import_of(&key).filter(|it| services.imports.contains_key(it) || services.exports.contains_key(it));
        let shared = services.shared.contains_key(&key).then_some(key);
        self.dirty.extend(import.into_iter().chain(shared).map(Dirty::Service));
    }

    /// Those of one namespace, or of the whole hub.
    pub(super) fn mark_services(&mut self, namespace: Option<&str>) {
        let keys = self.services.keys().filter(|key| namespace.is_none_or(|it| key.namespace == it));
        self.dirty.extend(BTreeSet::from_iter(keys).into_iter().cloned().map(Dirty::Service));
    }

    /// A cluster has come or gone, or changed in what it may provide and consume.
    pub(super) fn mark_services_in(&mut self, cluster: &str) {
        if self.fleet.get(cluster).is_none() {
            self.services.watched.retain(|key, _| key.name != cluster);
        }
        if self.services.keys().next().is_some() {
            self.mark_services(None);
            self.dirty.push(Dirty::Collection(cluster.to_owned()));
        }
    }

    /// A namespace has come or gone, or changed in which clusters it may use.
    pub(super) fn mark_services_of_namespace(&mut self, namespace: &str) {
        if self.services.keys().any(|key| key.namespace == namespace) {
            self.mark_services(Some(namespace));
            self.mark_collections();
        }
    }

    fn mark_collections(&mut self) {
        self.dirty.extend(self.fleet.clusters().map(|cluster| Dirty::Collection(cluster.name().to_owned())));
    }

    fn mark_service_object(&mut self, key: &Key) {
        self.want_kind(&service(key).group_kind());
        self.dirty.push(Dirty::Service(key.clone()));
    }
}

pub(crate) fn is_export(work: &StoredWork) -> bool {
    work.object.as_ref().is_some_and(|object| kinds::SERVICE_EXPORT.includes(object))
}

fn service_of(work: &StoredWork) -> Option<Key> {
    match work.endpoints.as_deref() {
        Some(role) => role.service().cloned(),
        None => work.object.as_ref().filter(|_| is_export(work)).map(ObjectRef::key),
    }
}
