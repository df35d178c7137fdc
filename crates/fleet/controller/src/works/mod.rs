//! Works as the hub stores them: held compactly, and written only when they would change.

mod stored;

use std::sync::Arc;

use anyhow::Context;
use navarch_api::condition::{Condition, set};
use navarch_api::keys::{annotation, finalizer, label};
use navarch_api::rollout::PART_ANNOTATION;
use navarch_api::work::{Work, WorkSpec, WorkloadTemplate};
use navarch_api::{Labels, ObjectMeta, OwnerReference, names};
use navarch_planner::standing::Leeway;
use navarch_runtime::{Cache, Client, Error, Key, Precondition, finalizers};
use serde_json::Value;
use serde_json::value::RawValue;

use self::stored::RELEASED;
pub use self::stored::{StoredWork, current_condition};
use crate::resources;

/// The labels and annotations of a Work that are ours to remove when they no longer apply.
const OWN_KEYS: [&str; 9] = [
    label::BINDING_ID,
    label::CLUSTER_BINDING_ID,
    annotation::BINDING_NAMESPACE,
    annotation::BINDING_NAME,
    annotation::CLUSTER_BINDING_NAME,
    annotation::CONFLICT_RESOLUTION,
    annotation::APPLIED_OVERRIDES,
    annotation::APPLIED_CLUSTER_OVERRIDES,
    PART_ANNOTATION,
];

/// What a controller wants one Work to hold.
#[derive(Clone)]
pub struct WantedWork {
    pub key: Key,
    pub id: String,
    pub labels: Labels,
    pub annotations: Labels,
    pub owner: Option<OwnerReference>,
    pub spec: WorkSpec,
}

impl WantedWork {
    pub fn new(key: Key, id: String, manifest: Value) -> Self {
        let spec = WorkSpec { workload: WorkloadTemplate { manifests: vec![manifest] }, ..WorkSpec::default() };
        Self { key, id, labels: Labels::new(), annotations: Labels::new(), owner: None, spec }
    }

    /// Wants the manifest that `existing` has, if that differs by no more than `leeway`.
    pub fn sparing(mut self, existing: Option<&StoredWork>, template: &Value, leeway: Leeway) -> Self {
        let Some(existing) = existing.filter(|_| leeway.matters(template)) else { return self };
        let stored = existing.full().spec.workload;
        if matches!((&stored.manifests[..], &self.spec.workload.manifests[..]), ([stored], [wanted]) if leeway.allows(stored, wanted, template))
        {
            self.spec.workload = stored;
        }
        self
    }

    pub fn is_met_by(&self, existing: &StoredWork) -> bool {
        let existing = existing.full();
        is_same(&self.clone().over(Some(&existing)), &existing)
    }

    /// `existing` with everything wanted in place, and other people's metadata kept.
    fn over(self, existing: Option<&Work>) -> Work {
        let mut metadata = existing.map(|work| work.metadata.clone()).unwrap_or_else(|| ObjectMeta {
            namespace: Some(self.key.namespace),
            name: Some(self.key.name),
            ..ObjectMeta::default()
        });
        let merge = |held: Option<Labels>, wanted: Labels| {
            let foreign = held.into_iter().flatten().filter(|(key, _)| !OWN_KEYS.contains(&key.as_str()));
            Some(foreign.chain(wanted).collect::<Labels>()).filter(|merged| !merged.is_empty())
        };
        metadata.labels = merge(metadata.labels, self.labels);
        metadata.labels.get_or_insert_default().insert(label::WORK_ID.to_owned(), self.id);
        metadata.annotations = merge(metadata.annotations, self.annotations);
        if let Some(owner) = self.owner {
            metadata.owner_references = Some(vec![owner]);
        }
        // Finalizer first: a crash after the member is written would otherwise leak the copy.
        finalizers::insert(&mut metadata, finalizer::WORK);
        Work { metadata, spec: self.spec, ..Work::default() }
    }
}

fn is_same(a: &Work, b: &Work) -> bool {
    (&a.metadata, &a.spec) == (&b.metadata, &b.spec)
}

/// What this process may do to Works.
#[derive(Clone, Copy, PartialEq)]
pub enum Rights {
    Hub,
    /// It writes only their status.
    Agent,
}

/// The hub's Works.
pub struct Works {
    client: Client,
    rights: Rights,
    pub cache: Cache<StoredWork>,
}

impl Works {
    pub fn new(client: Client, rights: Rights) -> Self {
        Self { client, rights, cache: Cache::decoding(resources::WORKS, StoredWork::decode) }
    }

    pub fn get(&self, key: &Key) -> Option<Arc<StoredWork>> {
        self.cache.get(key)
    }

    pub fn in_cluster(&self, cluster: &str) -> Vec<Arc<StoredWork>> {
        self.cache.in_namespace(&names::execution_namespace(cluster))
    }

    /// Creates the Work, or updates `existing` if it differs.
    pub async fn write(&self, wanted: WantedWork, existing: Option<&StoredWork>) -> Result<(), Error> {
        let is_ours_alone = existing.is_some_and(|it| it.is_ours_alone);
        let (key, existing) = (wanted.key.clone(), existing.map(StoredWork::full));
        let mut work = wanted.over(existing.as_ref());
        let stored: Box<RawValue> = match existing {
            Some(existing) if is_same(&work, &existing) => return Ok(()),
            Some(_) => {
                // One empty entry ends the server's tracking of who set which field, in this write and in later ones.
                work.metadata.managed_fields = is_ours_alone.then(|| vec![Default::default()]);
                self.client.replace(&resources::WORKS.path(&key), &work).await?
            }
            None => self.client.create(&resources::WORKS, &key.namespace, &work).await?,
        };
        self.cache.put(&stored).map(drop)
    }

    /// Changes how a Work is delivered, and leaves its manifests as they are.
    pub async fn set_terms(&self, stored: &StoredWork, change: impl FnOnce(&mut WorkSpec)) -> anyhow::Result<()> {
        let mut work = stored.full();
        let before = work.spec.clone();
        change(&mut work.spec);
        if work.spec != before && !stored.terminating {
            let updated = self.client.replace::<Box<RawValue>>(&resources::WORKS.path(&stored.key), &work).await;
            self.cache.put(&updated.with_context(|| format!("cannot update Work {}", stored.key))?)?;
        }
        Ok(())
    }

    /// Stores `work`'s status. The server ignores a spec here, so none is sent.
    pub async fn write_status(&self, mut work: Work) -> anyhow::Result<()> {
        work.spec = WorkSpec::default();
        let path = resources::WORKS.status_path(&finalizers::key_of(&work.metadata));
        let stored: Box<RawValue> =
            self.client.replace(&path, &work).await.context("cannot write the Work's status")?;
        self.cache.put(&stored)?;
        Ok(())
    }

    pub async fn delete(&self, work: &StoredWork) -> anyhow::Result<()> {
        if work.terminating {
            return Ok(());
        }
        let deleted = self.client.delete(&resources::WORKS, &work.key, Precondition::Uid(&work.uid)).await;
        deleted.with_context(|| format!("cannot delete Work {}", work.key))?;
        // Whoever reads the cache next must not take it for a Work that will stay.
        if let Some(stored) = self.client.get::<Box<RawValue>>(&resources::WORKS, &work.key).await? {
            self.cache.put(&stored)?;
        }
        Ok(())
    }

    /// Gives a hand-written Work the finalizer and permanent id that ours are born with.
    pub async fn hold(&self, work: &Work) -> anyhow::Result<()> {
        if self.rights == Rights::Agent {
            return Ok(());
        }
        let held = finalizers::hold(&self.client, &self.cache, &work.metadata, finalizer::WORK, Some(label::WORK_ID));
        held.await.context("cannot add the Work's finalizer")
    }

    /// Lets a deleted Work go.
    pub async fn release(&self, work: &Work) -> anyhow::Result<()> {
        if self.rights == Rights::Agent {
            let mut work = work.clone();
            let released = Condition::new(RELEASED, true, "Released", "the agent is done with the Work's objects");
            let is_news = set(&mut work.status.conditions, released.observed(work.metadata.generation), crate::now());
            return if is_news { self.write_status(work).await } else { Ok(()) };
        }
        let released = finalizers::release(&self.client, &self.cache, &work.metadata, &[finalizer::WORK]).await;
        released.context("cannot remove the Work's finalizer")
    }
}
