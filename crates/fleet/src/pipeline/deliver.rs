//! Renders a binding's Work for each of its clusters, and removes those that it no longer needs.
//!
//! A cluster that meets an obstacle keeps its last good Work. Until every cluster has its new Work, no old one goes.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::keys::annotation;
use navarch_api::policy::PurgeMode;
use navarch_api::work::WorkSpec;
use navarch_api::{Labels, names};
use navarch_plan::{BindingStamp, Rendered, Revision, Share, Stamp};
use navarch_runtime::{Key, aside};
use serde_json::Value;

use super::obstacle::Obstacle;
use super::{Pass, cleanup, dependencies};
use crate::finalizers::{self, key_of};
use crate::templates::TemplateKey;
use crate::works::{StoredWork, WantedWork};

/// The clusters that should have the template, each with what keeps it from the latest version.
pub struct Delivery {
    clusters: BTreeMap<String, Option<Obstacle>>,
    /// What holds back all of them.
    hold: Option<Obstacle>,
}

impl Delivery {
    pub fn obstacles(&self) -> impl Iterator<Item = &Obstacle> {
        self.hold.iter().chain(self.clusters.values().flatten())
    }

    pub fn into_messages(self) -> BTreeMap<String, Option<String>> {
        self.clusters.into_iter().map(|(cluster, obstacle)| (cluster, obstacle.map(|it| it.to_string()))).collect()
    }
}

/// Either a cluster cannot be served for now, or the hub could not be written and the pass is to be repeated.
enum Stop {
    Obstacle(Obstacle),
    Error(anyhow::Error),
}

impl From<Obstacle> for Stop {
    fn from(obstacle: Obstacle) -> Self {
        Self::Obstacle(obstacle)
    }
}

impl Pass<'_> {
    pub(super) async fn deliver(&self, binding: &Binding, hold: Option<Obstacle>) -> anyhow::Result<Delivery> {
        let works = self.hub.works_of(&key_of(&binding.metadata));
        let mut shares: BTreeMap<&str, Option<i32>> = BTreeMap::new();
        shares.extend(binding.spec.required_by.iter().flat_map(|it| &it.clusters).map(|it| (it.name.as_str(), None)));
        shares.extend(binding.spec.clusters.iter().map(|it| (it.name.as_str(), Some(it.replicas))));

        let written = join_all(shares.iter().map(async |(cluster, replicas)| match &hold {
            Some(hold) => Err(hold.clone().into()),
            None => self.write_work(binding, cluster, *replicas, &works).await,
        }));
        let (mut clusters, mut current) = (BTreeMap::new(), Vec::new());
        for (cluster, written) in shares.keys().zip(written.await) {
            let obstacle = match written {
                Ok(key) => {
                    current.push(key);
                    None
                }
                Err(Stop::Obstacle(obstacle)) => Some(obstacle),
                Err(Stop::Error(error)) => return Err(error),
            };
            clusters.insert((*cluster).to_owned(), obstacle);
        }
        let delivery = Delivery { clusters, hold };
        let others = works.iter().filter(|work| !work.terminating && !current.contains(&work.key));
        join_all(others.map(|work| self.keep_or_remove(binding, work, &delivery)))
            .await
            .into_iter()
            .collect::<anyhow::Result<()>>()?;
        Ok(delivery)
    }

    async fn write_work(
        &self,
        binding: &Binding,
        cluster: &str,
        replicas: Option<i32>,
        works: &[Arc<StoredWork>],
    ) -> Result<Key, Stop> {
        let cluster = self.hub.open_cluster(cluster).ok_or(Obstacle::NoCluster)?;
        self.allowed.check(&cluster).map_err(Obstacle::NotAllowed)?;
        let rendered = self.render(binding, &cluster, replicas).await?;
        let (key, existing) = self.find_work(binding, cluster.name(), &rendered.manifest, works)?;
        let wanted = self.stamp(binding, cluster.name(), key.clone(), existing.as_deref(), rendered);
        if !wanted.spec.suspend_dispatching
            && let Some(dependency) = dependencies::awaited(self.hub, binding, cluster.name())
            && !existing.as_ref().is_some_and(|existing| wanted.is_met_by(existing))
        {
            return Err(Obstacle::Dependency(dependency).into());
        }
        match self.hub.works.write(wanted, existing.as_deref()).await {
            Ok(()) => Ok(key),
            Err(error) if error.is_transient() || error.is_not_found() => {
                Err(Stop::Error(anyhow::Error::new(error).context(format!("cannot write Work {key}"))))
            }
            Err(error) => Err(Obstacle::Refused(key, error).into()),
        }
    }

    async fn render(&self, binding: &Binding, cluster: &Cluster, replicas: Option<i32>) -> Result<Rendered, Obstacle> {
        let revised =
            match replicas.filter(|_| binding.spec.replicas > 0 || binding.spec.replica_requirements.is_some()) {
                Some(replicas) => aside(self.hub.rules.current().revise_replicas(&self.object, replicas)).await,
                None => Ok(None),
            };
        let revised = revised.map_err(|error| Obstacle::Rule("SyncWorkFailed", error))?;
        let overrides = self.hub.override_index.read().select(&self.template.facts);
        let revision = Revision { template: revised.as_ref().unwrap_or(&self.object), overrides: &overrides };
        Ok(navarch_plan::render(&revision, cluster, Share::of(&binding.spec))?)
    }

    /// Where the manifest's Work is or belongs.
    fn find_work(
        &self,
        binding: &Binding,
        cluster: &str,
        manifest: &Value,
        works: &[Arc<StoredWork>],
    ) -> Result<(Key, Option<Arc<StoredWork>>), Obstacle> {
        let object = TemplateKey::of(manifest);
        let holds_it = |work: &StoredWork| work.object.as_ref() == Some(&object);
        let (group, kind, Key { namespace, name }) = (&object.kind.group, &object.kind.kind, &object.key);
        let named = |name| Key::new(names::execution_namespace(cluster), name);
        let usual = named(names::work_name(kind, namespace, name));
        let (key, existing) = match works.iter().find(|work| work.cluster() == cluster && holds_it(work)) {
            Some(work) => (work.key.clone(), Some(work.clone())),
            None => match self.hub.works.get(&usual) {
                // Work names leave out the API group and are hashed, so another object can have this one's.
                Some(work) if !holds_it(&work) && work.binding != Some(key_of(&binding.metadata)) => {
                    let key = named(names::alternative_work_name(group, kind, namespace, name));
                    (key.clone(), self.hub.works.get(&key))
                }
                work => (usual, work),
            },
        };
        let is_free = |work: &StoredWork| match &work.binding {
            Some(owner) => *owner == key_of(&binding.metadata),
            None => holds_it(work) && cleanup::is_synced_namespace(work),
        };
        match existing {
            Some(work) if work.terminating && is_free(&work) => Err(Obstacle::Replacing),
            Some(work) if !is_free(&work) => Err(Obstacle::Contested(key)),
            existing => Ok((key, existing)),
        }
    }

    fn stamp(
        &self,
        binding: &Binding,
        cluster: &str,
        key: Key,
        existing: Option<&StoredWork>,
        rendered: Rendered,
    ) -> WantedWork {
        let id = existing.and_then(|work| work.id.clone()).unwrap_or_else(finalizers::new_id);
        let binding_id = binding.permanent_id().unwrap_or_default();
        let (mut annotations, mut manifest) = (rendered.work_annotations(), rendered.manifest);
        navarch_plan::stamp(
            &mut manifest,
            &Stamp {
                work_namespace: &key.namespace,
                work_name: &key.name,
                work_id: &id,
                binding: Some(BindingStamp { namespace: binding.namespace(), name: binding.name(), id: binding_id }),
                conflict_resolution: Some(binding.spec.conflict_resolution),
                template_uid: &self.template.facts.uid,
                template_generation: self.template.facts.generation,
            },
        );
        let shared = [
            annotation::BINDING_NAMESPACE,
            annotation::BINDING_NAME,
            annotation::CLUSTER_BINDING_NAME,
            annotation::CONFLICT_RESOLUTION,
        ];
        let stamped = |key: &str| Some((key.to_owned(), manifest["metadata"]["annotations"][key].as_str()?.to_owned()));
        annotations.extend(shared.into_iter().filter_map(stamped));
        let labels = Labels::from([(binding.id_label().to_owned(), binding_id.to_owned())]);
        let mut wanted = WantedWork { labels, annotations, ..WantedWork::new(key, id, manifest) };
        set_terms(binding, cluster, &mut wanted.spec);
        wanted
    }

    /// Deals with a Work that this pass has not rendered.
    async fn keep_or_remove(&self, binding: &Binding, work: &StoredWork, delivery: &Delivery) -> anyhow::Result<()> {
        let cluster = work.cluster();
        // Suspension and preservation are for emergencies, so they apply whatever else is held back.
        self.hub.works.set_terms(work, |spec| set_terms(binding, cluster, spec)).await?;
        let is_evicting = binding
            .spec
            .graceful_eviction_tasks
            .iter()
            .any(|task| task.from_cluster == cluster && !task.purge_mode.is_some_and(PurgeMode::is_direct));
        let stays = delivery.clusters.get(cluster).is_some_and(Option::is_some)
            || delivery.clusters.values().flatten().any(Obstacle::is_passing)
            || is_evicting
            || is_suspended(binding, cluster)
            || !delivery.clusters.contains_key(cluster) && dependencies::is_still_used(self.hub, binding, cluster);
        if stays { Ok(()) } else { cleanup::remove_work(self.hub, work).await }
    }
}

fn set_terms(binding: &Binding, cluster: &str, spec: &mut WorkSpec) {
    spec.suspend_dispatching = is_suspended(binding, cluster);
    spec.preserve_resources_on_deletion = binding.spec.preserve_resources_on_deletion;
}

fn is_suspended(binding: &Binding, cluster: &str) -> bool {
    binding.spec.suspension.as_ref().is_some_and(|suspension| suspension.suspends(cluster))
}
