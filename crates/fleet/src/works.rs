//! Works as the hub stores them: held compactly, and written only when they would change.

use std::sync::Arc;

use anyhow::Context;
use navarch_api::condition::{Condition, find, set};
use navarch_api::keys::{annotation, condition, finalizer, label};
use navarch_api::rollout::PART_ANNOTATION;
use navarch_api::work::{Work, WorkSpec, WorkStatus, WorkloadTemplate};
use navarch_api::{Labels, ObjectMeta, OwnerReference, names};
use navarch_plan::standing::Leeway;
use navarch_runtime::{Cache, Client, Error, Key, Precondition, Subject};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::packed::{Packed, Packer};
use crate::resources;
use crate::templates::TemplateKey;
use navarch_runtime::finalizers;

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

/// The condition by which an agent tells the hub that a deleted Work's objects are dealt with.
const RELEASED: &str = "navarch.io/Released";

static PACKER: Packer = Packer::new();

/// A Work as its JSON text, beside the few facts that are asked of it often.
pub struct StoredWork {
    pub key: Key,
    pub uid: String,
    pub id: Option<String>,
    pub generation: i64,
    pub terminating: bool,
    pub suspended: bool,
    /// Whether it has the finalizer and the id that it needs before anything is applied for it.
    pub held: bool,
    /// The binding that it belongs to, if any.
    pub binding: Option<Key>,
    /// The FederatedResourceQuota that it belongs to, if any.
    pub quota: Option<Key>,
    /// The object of its first manifest.
    pub object: Option<TemplateKey>,
    /// The stored part of a revision that its manifest was made from, if a rollout has a say in it.
    pub part: Option<String>,
    /// Whether its member has answered for the current generation: applied, refused or suspended.
    pub answered: bool,
    /// Whether its member holds the current generation.
    pub applied: bool,
    /// The same, and the report names that generation, so the manifests need not be sent again.
    pub confirmed: bool,
    /// Whether its agent is done with the current generation.
    released: bool,
    json: Packed,
}

impl StoredWork {
    pub fn decode(json: &str) -> Result<Self, serde_json::Error> {
        let mut work: Work = serde_json::from_str(json)?;
        work.metadata.managed_fields = None;
        let namespaced = work.annotation(annotation::BINDING_NAMESPACE).zip(work.annotation(annotation::BINDING_NAME));
        let global = work.annotation(annotation::CLUSTER_BINDING_NAME).map(|name| ("", name));
        let current = |type_| current_condition(&work, type_);
        let answer = if work.spec.suspend_dispatching { condition::DISPATCHING } else { condition::APPLIED };
        let object = work.spec.workload.manifests.first().map(TemplateKey::of);
        Ok(Self {
            json: PACKER.pack(object.as_ref().map_or("", |it| &it.kind.kind), &serde_json::to_vec(&work)?),
            key: finalizers::key_of(&work.metadata),
            uid: work.metadata.uid.clone().unwrap_or_default(),
            id: work.permanent_id().map(str::to_owned),
            generation: work.metadata.generation.unwrap_or_default(),
            terminating: work.is_terminating(),
            held: finalizers::has(&work.metadata, finalizer::WORK) && work.permanent_id().is_some(),
            suspended: work.spec.suspend_dispatching,
            binding: namespaced.or(global).map(|(namespace, name)| Key::new(namespace, name)),
            quota: work.label(label::QUOTA_NAMESPACE).zip(work.label(label::QUOTA_NAME)).map(|(a, b)| Key::new(a, b)),
            object,
            part: work.annotation(PART_ANNOTATION).map(str::to_owned),
            answered: current(answer).is_some(),
            applied: current(condition::APPLIED).is_some_and(Condition::is_true),
            confirmed: current(condition::APPLIED).is_some_and(|it| it.is_true() && it.observed_generation.is_some()),
            released: current(RELEASED).is_some_and(Condition::is_true),
        })
    }

    pub fn cluster(&self) -> &str {
        names::cluster_of_namespace(&self.key.namespace).unwrap_or_default()
    }

    /// Whether an agent can do no more until the hub adds or removes the finalizer.
    pub fn awaits_hub(&self) -> bool {
        if self.terminating { self.released } else { !self.held }
    }

    pub fn subject(&self) -> Subject {
        crate::subject(&resources::WORKS, &self.key, &self.uid)
    }

    /// The Work with an empty spec, which takes a fraction of the time to read.
    pub fn without_spec(&self) -> Work {
        #[derive(Deserialize)]
        struct Rest {
            metadata: ObjectMeta,
            #[serde(default)]
            status: WorkStatus,
        }
        let Rest { metadata, status } = self.json.parse().expect("this text was written from a Work");
        Work { metadata, status, ..Work::default() }
    }

    pub fn full(&self) -> Work {
        self.json.parse().expect("this text was written from a Work")
    }
}

/// The condition, unless it describes an earlier generation. Karmada's agent names none, and is taken at its word.
pub fn current_condition<'a>(work: &'a Work, type_: &str) -> Option<&'a Condition> {
    find(&work.status.conditions, type_)
        .filter(|it| it.observed_generation.is_none() || it.observed_generation == work.metadata.generation)
}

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
        let (key, existing) = (wanted.key.clone(), existing.map(StoredWork::full));
        let work = wanted.over(existing.as_ref());
        let stored: Box<RawValue> = match existing {
            Some(existing) if is_same(&work, &existing) => return Ok(()),
            Some(_) => self.client.replace(&resources::WORKS.path(&key), &work).await?,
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
