//! Renders and writes a binding's Work for one cluster.

use std::sync::Arc;

use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::keys::annotation;
use navarch_api::rollout::PART_ANNOTATION;
use navarch_api::work::WorkSpec;
use navarch_api::{Labels, names};
use navarch_planner::standing::Leeway;
use navarch_planner::{BindingStamp, Rendered, Revision, Share, Stamp};
use navarch_runtime::{Key, aside};
use serde_json::Value;

use super::obstacle::{MAX_DEPTH, Obstacle};
use super::staging::Source;
use super::{Pass, cleanup, dependencies};
use crate::templates::TemplateKey;
use crate::works::{StoredWork, WantedWork};
use navarch_runtime::finalizers::{self, key_of};

/// Either a cluster cannot be served for now, or the hub could not be written and the pass is to be repeated.
pub enum Stop {
    Obstacle(Obstacle),
    Error(anyhow::Error),
}

impl From<Obstacle> for Stop {
    fn from(obstacle: Obstacle) -> Self {
        Self::Obstacle(obstacle)
    }
}

impl Pass<'_> {
    pub(super) async fn write_work(
        &self,
        binding: &Binding,
        cluster: &str,
        replicas: Option<i32>,
        works: &[Arc<StoredWork>],
    ) -> Result<Key, Stop> {
        let cluster = self.hub.open_cluster(cluster).ok_or(Obstacle::NoCluster)?;
        self.allowed.check(&cluster).map_err(Obstacle::NotAllowed)?;
        let source = self.staging.source(cluster.name(), works)?;
        let rendered = self.render(binding, &cluster, replicas, &source).await?;
        // The hub would store such a Work, and no controller could read it again, not even to remove it.
        if is_deeper(&rendered.manifest, MAX_DEPTH) {
            return Err(Obstacle::TooDeep.into());
        }
        let (key, existing) = self.find_work(binding, cluster.name(), &rendered.manifest, works)?;
        let wanted = self.stamp(binding, cluster.name(), key.clone(), existing.as_deref(), rendered, source);
        if !wanted.spec.suspend_dispatching
            && let Some(dependency) = dependencies::awaited(self.hub, binding, cluster.name())
                .or_else(|| self.awaited_part(cluster.name(), existing.as_deref()))
            && !existing.as_ref().is_some_and(|existing| wanted.is_met_by(existing))
        {
            return Err(Obstacle::Dependency(dependency).into());
        }
        match self.hub.works.write(wanted, existing.as_deref()).await {
            Ok(()) => Ok(key),
            Err(error) if error.is_too_large() => Err(Obstacle::TooLarge.into()),
            Err(error) if error.is_transient() || error.is_not_found() => {
                Err(Stop::Error(anyhow::Error::new(error).context(format!("cannot write Work {key}"))))
            }
            Err(error) => Err(Obstacle::Refused(key, error).into()),
        }
    }

    async fn render(
        &self,
        binding: &Binding,
        cluster: &Cluster,
        replicas: Option<i32>,
        source: &Source,
    ) -> Result<Rendered, Obstacle> {
        let (object, rules) = (source.older.as_ref().unwrap_or(&self.object), self.hub.rules.current());
        let failed = |error| Obstacle::Rule("SyncWorkFailed", error);
        let replicas = match replicas.filter(|_| binding.spec.has_replicas()) {
            // Scaling is never staged, so an older revision follows the template's count even where it has no share.
            None if source.older.is_some() => {
                aside(rules.replicas(&self.object)).await.ok().flatten().map(|replicas| replicas.count)
            }
            share => share,
        };
        let revised = match replicas {
            Some(replicas) => aside(rules.revise_replicas(object, replicas)).await.map_err(failed)?,
            None => None,
        };
        let revision = Revision { template: revised.as_ref().unwrap_or(object), overrides: &source.overrides };
        Ok(navarch_planner::render(&revision, cluster, Share::of(&binding.spec))?)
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
        source: Source,
    ) -> WantedWork {
        let template = source.older.as_ref().unwrap_or(&self.object);
        let generation =
            source.older.as_ref().map(|older| older["metadata"]["generation"].as_i64().unwrap_or_default());
        let id = existing.and_then(|work| work.id.clone()).unwrap_or_else(finalizers::new_id);
        let binding_id = binding.permanent_id().unwrap_or_default();
        let (mut annotations, mut manifest) = (rendered.work_annotations(), rendered.manifest);
        navarch_planner::hand_over_state(&mut manifest, &binding.spec, cluster);
        navarch_planner::stamp(
            &mut manifest,
            &Stamp {
                work_namespace: &key.namespace,
                work_name: &key.name,
                work_id: &id,
                binding: Some(BindingStamp { namespace: binding.namespace(), name: binding.name(), id: binding_id }),
                conflict_resolution: Some(binding.spec.conflict_resolution),
                template_uid: &self.template.facts.uid,
                template_generation: generation.unwrap_or(self.template.facts.generation),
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
        annotations.extend(source.part.map(|part| (PART_ANNOTATION.to_owned(), part)));
        let labels = Labels::from([(binding.id_label().to_owned(), binding_id.to_owned())]);
        let mut wanted = WantedWork { labels, annotations, ..WantedWork::new(key, id, manifest) };
        set_terms(binding, cluster, &mut wanted.spec);
        wanted.sparing(existing, template, Leeway::of(binding, &self.template.facts))
    }
}

fn is_deeper(value: &Value, levels: usize) -> bool {
    match value {
        Value::Object(fields) => levels == 0 || fields.values().any(|it| is_deeper(it, levels - 1)),
        Value::Array(items) => levels == 0 || items.iter().any(|it| is_deeper(it, levels - 1)),
        _ => false,
    }
}

pub fn set_terms(binding: &Binding, cluster: &str, spec: &mut WorkSpec) {
    spec.suspend_dispatching = binding.spec.suspends(cluster);
    spec.preserve_resources_on_deletion = binding.spec.preserve_resources_on_deletion;
}
