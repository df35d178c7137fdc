//! A Work as its JSON text or as its entry in a SharedWork, beside the few facts that are asked of it often.

use std::borrow::Cow;
use std::sync::Arc;

use navarch_api::autoscaling::report::{REQUEST, Request};
use navarch_api::condition::find;
use navarch_api::drift::Rules;
use navarch_api::keys::{annotation, condition, finalizer, label};
use navarch_api::observation::{Observation, Outcome};
use navarch_api::removal::{self, Removal};
use navarch_api::rollout::PART_ANNOTATION;
use navarch_api::work::{Work, WorkStatus};
use navarch_api::{Gvk, Key, ObjectMeta, ObjectRef, Subject, Time, kinds, names};
use navarch_object::{FIELD_MANAGER, Outline, Packed, Packer};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Address, Content, EndpointsWork};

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
    /// Why the hub removes it, if it has said so.
    pub removal: Option<Removal>,
    /// Whether deleting the object of its first manifest takes data along.
    pub holds_data: bool,
    /// Whether its object has run to its end.
    pub has_finished: bool,
    /// Whether nobody else is recorded as having written to it.
    pub is_ours_alone: bool,
    /// Whether it has the finalizer and the id that it needs before anything is applied for it.
    pub has_finalizer: bool,
    pub(crate) has_foreign_finalizer: bool,
    /// The binding that it belongs to, if any.
    pub binding: Option<Key>,
    /// The FederatedResourceQuota that it belongs to, if any.
    pub quota: Option<Box<Key>>,
    /// What it has to do with the endpoints of a shared Service, if anything.
    pub(crate) endpoints: Option<Box<EndpointsWork>>,
    /// The object of its first manifest.
    pub object: Option<ObjectRef>,
    /// The stored part of a revision that its manifest was made from, if a rollout has a say in it.
    pub part: Option<String>,
    /// What to do about drift, if its policy has said.
    pub drift: Option<Arc<Rules>>,
    /// The id of what a FederatedHPA has asked its agent to measure.
    pub measure: Option<u32>,
    /// What its status says of its current generation.
    pub(crate) checkpoint: WorkState,
    /// Whether its status names the generation that it describes, which Karmada's does not.
    pub(crate) names_generation: bool,
    body: Body,
}

enum Body {
    Own(Packed),
    Shared { entry: Entry, cluster_uid: Box<str> },
}

/// What a SharedWork holds of one cluster's Work, besides its address and generation.
#[derive(Clone)]
pub(crate) struct Entry {
    pub content: Arc<Content>,
    pub status: Arc<WorkStatus>,
    pub deleted: Option<Time>,
}

/// How a member has answered for one generation of a Work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WorkState {
    Unanswered,
    Applied,
    Refused,
    /// Dispatching is suspended, so the member has not tried it.
    Suspended,
    Vacated,
    Removed,
}

impl WorkState {
    pub fn of(observation: &Observation, is_suspended: bool) -> Self {
        match observation.outcome {
            Some(Outcome::Applied { .. }) => Self::Applied,
            Some(Outcome::Failed { .. }) => Self::Refused,
            Some(Outcome::Vacated) => Self::Vacated,
            Some(Outcome::Removed) => Self::Removed,
            None if is_suspended && observation.generation != 0 => Self::Suspended,
            None => Self::Unanswered,
        }
    }
}

impl StoredWork {
    pub fn decode(json: &str) -> Result<Self, serde_json::Error> {
        let mut outline = Outline::of(json)?;
        let is_ours_alone = outline.managers.drain(..).all(|it| it.role.manager == FIELD_MANAGER);
        let json = outline.to_json(&kinds::WORK.api_version(), kinds::WORK.kind)?;
        if may_not_parse(&json) {
            serde_json::from_slice::<Work>(&json)?;
        }
        let work: Work = serde_json::from_slice::<Rest>(&json)?.into();
        let spec: Terms = outline.field("spec")?;
        let namespaced = work.annotation(annotation::BINDING_NAMESPACE).zip(work.annotation(annotation::BINDING_NAME));
        let global = work.annotation(annotation::CLUSTER_BINDING_NAME).map(|name| ("", name));
        let quota = work.label(label::QUOTA_NAMESPACE).zip(work.label(label::QUOTA_NAME));
        let (object, holds_data) = spec.workload.manifests.first().map(|manifest| identify(manifest)).unzip();
        let generation = work.metadata.generation.unwrap_or_default();
        let has_finalizer = work.metadata.finalizers.iter().flatten().any(|it| it == finalizer::WORK);
        let (checkpoint, names_generation) = read_status(&work.status, generation, spec.suspend_dispatching);
        let endpoints = EndpointsWork::of(&work, object.as_ref(), spec.workload.manifests.first().copied());
        Ok(Self {
            endpoints: endpoints.map(Box::new),
            body: Body::Own(PACKER.pack(object.as_ref().map_or("", |it| &it.kind), &json)),
            has_foreign_finalizer: work.metadata.finalizers.iter().flatten().any(|it| it != finalizer::WORK),
            key: work.key(),
            uid: work.metadata.uid.clone().unwrap_or_default(),
            id: work.permanent_id().map(str::to_owned),
            generation,
            terminating: work.is_terminating(),
            has_finalizer: has_finalizer && work.permanent_id().is_some(),
            suspended: spec.suspend_dispatching,
            preserves: spec.preserve_resources_on_deletion,
            removal: work.annotation(annotation::REMOVAL).and_then(Removal::decode),
            holds_data: holds_data.unwrap_or_default(),
            has_finished: work.annotation(annotation::FINISHED).is_some(),
            is_ours_alone,
            binding: namespaced.or(global).map(|(namespace, name)| Key::new(namespace, name)),
            quota: quota.map(|(namespace, name)| Box::new(Key::new(namespace, name))),
            object,
            part: work.annotation(PART_ANNOTATION).map(str::to_owned),
            drift: Rules::of(Rules::ANNOTATIONS.map(|key| work.annotation(key))).map(Arc::new),
            measure: work.annotation(REQUEST).map(Request::id),
            names_generation,
            checkpoint,
        })
    }

    /// Its permanent id stands in for the UID that only a stored Work has.
    pub(crate) fn shared(Address { key, id, cluster_uid }: Address, generation: i64, entry: Entry) -> Self {
        let blank = &entry.content.blank;
        let (checkpoint, names_generation) = read_status(&entry.status, generation, blank.suspended);
        Self {
            key,
            uid: id.clone(),
            id: Some(id),
            generation,
            terminating: entry.deleted.is_some(),
            has_finalizer: true,
            binding: blank.binding.clone(),
            quota: blank.quota.clone(),
            endpoints: None,
            object: blank.object.clone(),
            part: blank.part.clone(),
            drift: blank.drift.clone(),
            checkpoint,
            names_generation,
            body: Body::Shared { entry: entry.clone(), cluster_uid: cluster_uid.into() },
            ..*blank
        }
    }

    /// Whether it is stored in a SharedWork.
    pub fn is_shared(&self) -> bool {
        self.entry().is_some()
    }

    pub(crate) fn entry(&self) -> Option<&Entry> {
        match &self.body {
            Body::Shared { entry, .. } => Some(entry),
            Body::Own(_) => None,
        }
    }

    pub(crate) fn address(&self) -> Address {
        match &self.body {
            Body::Shared { cluster_uid, .. } => {
                Address { key: self.key.clone(), id: self.uid.clone(), cluster_uid: cluster_uid.to_string() }
            }
            Body::Own(_) => Address::take(&mut self.without_spec()),
        }
    }

    /// Whether both are the same entry of a SharedWork, whatever their statuses.
    pub(crate) fn is_same_entry(&self, other: &Self) -> bool {
        let version = |work: &Self| work.entry().map(|entry| (entry.content.digest, entry.deleted, work.generation));
        self.is_shared() && self.uid == other.uid && version(self) == version(other) && self.owner() == other.owner()
    }

    fn owner(&self) -> Option<&str> {
        match &self.body {
            Body::Shared { cluster_uid, .. } => Some(cluster_uid),
            Body::Own(_) => None,
        }
    }

    pub fn cluster(&self) -> &str {
        names::cluster_of_namespace(&self.key.namespace).unwrap_or_default()
    }

    /// The namespace of the object that it delivers.
    pub fn object_namespace(&self) -> &str {
        self.object.as_ref().map_or("", |object| &object.namespace)
    }

    pub fn subject(&self) -> Subject {
        Subject::new(kinds::WORK.gvk(), self.key.clone(), &self.uid)
    }

    pub fn status(&self) -> Cow<'_, WorkStatus> {
        #[derive(Deserialize)]
        struct Status {
            #[serde(default)]
            status: WorkStatus,
        }
        match &self.body {
            Body::Own(json) => Cow::Owned(json.parse::<Status>().expect("decoding it has read this").status),
            Body::Shared { entry, .. } => Cow::Borrowed(&entry.status),
        }
    }

    /// The Work with an empty spec, which takes a fraction of the time to read.
    pub fn without_spec(&self) -> Work {
        match &self.body {
            Body::Own(json) => json.parse::<Rest>().expect("decoding it has read this").into(),
            Body::Shared { entry, .. } => self.filled(entry.content.blank.without_spec(), entry),
        }
    }

    pub fn full(&self) -> Work {
        match &self.body {
            Body::Own(json) => json.parse().expect("decoding it has made sure of this"),
            Body::Shared { entry, .. } => self.filled(entry.content.blank.full(), entry),
        }
    }

    fn filled(&self, blank: Work, entry: &Entry) -> Work {
        let mut work = self.address().fill(blank);
        work.metadata.uid = Some(self.uid.clone());
        work.metadata.generation = Some(self.generation);
        work.metadata.deletion_timestamp = entry.deleted.map(|time| time.0.into());
        Work { status: WorkStatus::clone(&entry.status), ..work }
    }
}

/// What a status says of a generation, and whether it names one.
fn read_status(status: &WorkStatus, generation: i64, is_suspended: bool) -> (WorkState, bool) {
    let applied = find(&status.conditions, condition::APPLIED);
    let state = WorkState::of(&Observation::outcome_in(status, generation), is_suspended);
    (state, applied.is_some_and(|applied| applied.observed_generation.is_some()))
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

/// The manifest's object, and whether that holds data. A malformed manifest names no object.
fn identify(manifest: &RawValue) -> (ObjectRef, bool) {
    #[derive(Deserialize, Default)]
    #[serde(default, rename_all = "camelCase")]
    struct Head {
        api_version: String,
        kind: String,
        metadata: Metadata,
    }
    #[derive(Deserialize, Default)]
    #[serde(default)]
    struct Metadata {
        namespace: Option<String>,
        name: String,
    }
    let Head { api_version, kind, metadata } = serde_json::from_str(manifest.get()).unwrap_or_default();
    let object = ObjectRef::new(Gvk::new(&api_version, &kind), &metadata.namespace.unwrap_or_default(), &metadata.name);
    // Few manifests have to be read whole for this.
    let holds_data = match kind == "StatefulSet" || manifest.get().contains(annotation::HOLDS_DATA) {
        true => serde_json::from_str(manifest.get()).is_ok_and(|manifest| removal::holds_data(&manifest)),
        false => removal::is_data_kind(&object),
    };
    (object, holds_data)
}

/// Valid JSON fails to become a tree only if it is 128 levels deep, or has a key that the parser reserves for itself.
fn may_not_parse(json: &[u8]) -> bool {
    memchr::memchr2_iter(b'{', b'[', json).count() >= 128 || memchr::memmem::find(json, b"\"$serde_json").is_some()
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
        assert_eq!((&work.object, work.is_ours_alone), (&Some(ObjectRef::of(&manifest)), false));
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
