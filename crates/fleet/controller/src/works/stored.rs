//! A Work as its JSON text, beside the few facts that are asked of it often.

use navarch_api::condition::{Condition, find};
use navarch_api::keys::{annotation, condition, finalizer, label};
use navarch_api::rollout::PART_ANNOTATION;
use navarch_api::work::{Work, WorkStatus};
use navarch_api::{ObjectMeta, names};
use navarch_runtime::{FIELD_MANAGER, Key, Subject, finalizers};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::outline::Outline;
use crate::packed::{Packed, Packer};
use crate::resources;
use crate::templates::{GroupKind, TemplateKey};

/// The condition by which an agent tells the hub that a deleted Work's objects are dealt with.
pub(super) const RELEASED: &str = "navarch.io/Released";

static PACKER: Packer = Packer::new();

pub struct StoredWork {
    pub key: Key,
    pub uid: String,
    pub id: Option<String>,
    pub generation: i64,
    pub terminating: bool,
    pub suspended: bool,
    /// Whether its objects stay when it is deleted.
    pub preserves: bool,
    /// Whether nobody else is recorded as having written to it.
    pub(super) is_ours_alone: bool,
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
        let mut outline = Outline::of(json)?;
        let is_ours_alone = outline.managers.drain(..).all(|it| it.role.manager == FIELD_MANAGER);
        let json = outline.to_json(&resources::WORKS.api_version(), &resources::WORKS.kind)?;
        if may_not_parse(&json) {
            serde_json::from_slice::<Work>(&json)?;
        }
        let (mut work, spec): (Work, Terms) = (serde_json::from_slice::<Rest>(&json)?.into(), outline.field("spec")?);
        work.spec.suspend_dispatching = spec.suspend_dispatching;
        let namespaced = work.annotation(annotation::BINDING_NAMESPACE).zip(work.annotation(annotation::BINDING_NAME));
        let global = work.annotation(annotation::CLUSTER_BINDING_NAME).map(|name| ("", name));
        let current = |type_| current_condition(&work, type_);
        let answer = if work.spec.suspend_dispatching { condition::DISPATCHING } else { condition::APPLIED };
        let object = spec.workload.manifests.first().map(|manifest| identify(manifest));
        Ok(Self {
            json: PACKER.pack(object.as_ref().map_or("", |it| &it.kind.kind), &json),
            key: finalizers::key_of(&work.metadata),
            uid: work.metadata.uid.clone().unwrap_or_default(),
            id: work.permanent_id().map(str::to_owned),
            generation: work.metadata.generation.unwrap_or_default(),
            terminating: work.is_terminating(),
            held: finalizers::has(&work.metadata, finalizer::WORK) && work.permanent_id().is_some(),
            suspended: spec.suspend_dispatching,
            preserves: spec.preserve_resources_on_deletion,
            is_ours_alone,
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

    /// Whether it is as it was created, and no rollout waits for its first report.
    pub fn is_new(&self) -> bool {
        self.generation == 1 && !self.answered && self.part.is_none()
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
        self.json.parse::<Rest>().expect("decoding it has read this").into()
    }

    pub fn full(&self) -> Work {
        self.json.parse().expect("decoding it has made sure of this")
    }
}

#[derive(Deserialize)]
struct Rest {
    metadata: ObjectMeta,
    #[serde(default)]
    status: WorkStatus,
}

impl From<Rest> for Work {
    fn from(Rest { metadata, status }: Rest) -> Self {
        Self { metadata, status, ..Self::default() }
    }
}

/// A [`WorkSpec`] whose manifests stay text.
#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Terms<'a> {
    #[serde(borrow)]
    workload: Manifests<'a>,
    suspend_dispatching: bool,
    preserve_resources_on_deletion: bool,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Manifests<'a> {
    #[serde(borrow)]
    manifests: Vec<&'a RawValue>,
}

/// A malformed manifest names no object.
fn identify(manifest: &RawValue) -> TemplateKey {
    #[derive(Deserialize, Default)]
    #[serde(default, rename_all = "camelCase")]
    struct Head {
        api_version: String,
        kind: String,
        metadata: Name,
    }
    #[derive(Deserialize, Default)]
    #[serde(default)]
    struct Name {
        namespace: Option<String>,
        name: String,
    }
    let Head { api_version, kind, metadata } = serde_json::from_str(manifest.get()).unwrap_or_default();
    GroupKind::new(&api_version, &kind).object(Key::new(metadata.namespace.unwrap_or_default(), metadata.name))
}

/// Valid JSON fails to become a tree only if it is 128 levels deep, or has a key that the parser reserves for itself.
fn may_not_parse(json: &[u8]) -> bool {
    memchr::memchr2_iter(b'{', b'[', json).count() >= 128 || memchr::memmem::find(json, b"\"$serde_json").is_some()
}

/// The condition, unless it describes an earlier generation. Karmada's agent names none, and is taken at its word.
pub fn current_condition<'a>(work: &'a Work, type_: &str) -> Option<&'a Condition> {
    find(&work.status.conditions, type_)
        .filter(|it| it.observed_generation.is_none() || it.observed_generation == work.metadata.generation)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn decode(manifest: &str) -> Result<StoredWork, serde_json::Error> {
        let metadata = json!({"name": "a", "namespace": "karmada-es-b", "managedFields": [{"manager": "kubectl"}]});
        StoredWork::decode(&format!(r#"{{"metadata":{metadata},"spec":{{"workload":{{"manifests":[{manifest}]}}}}}}"#))
    }

    #[test]
    fn a_work_names_its_object_and_keeps_its_manifest() {
        let manifest = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {}});
        let work = decode(&manifest.to_string()).unwrap();
        assert_eq!((&work.object, work.is_ours_alone), (&Some(TemplateKey::of(&manifest)), false));
        assert_eq!(work.full().spec.workload.manifests, [manifest]);
    }

    #[test]
    fn a_work_is_taken_only_if_it_can_be_read_whole_later() {
        let nested = |depth: usize| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
        let odd = [r#"{"metadata":7}"#, r#"{"$serde_json::private::RawValue":1}"#].map(str::to_owned);
        let taken = Vec::from_iter((100..140).map(nested).chain(odd).filter_map(|manifest| decode(&manifest).ok()));
        assert!((20..40).contains(&taken.len()));
        assert!(taken.iter().all(|work| matches!(work.full().spec.workload.manifests[..], [Value::Object(_)])));
    }
}
