//! Writes one manifest to the member with server-side apply.
//!
//! An object is written only if it does not exist, is this hub's, or may be overwritten. No write
//! is sent while the object already holds everything that the manifest sets.

use std::sync::Arc;

use navarch_api::drift::{Difference, Drift};
use navarch_api::ending::Sign;
use navarch_api::keys::{annotation, label};
use navarch_api::policy::ConflictResolution;
use navarch_api::removal::delivered_by;
use navarch_api::{Gvk, ObjectRef, mask};
use navarch_runtime::{Cache, Error, Key, Patch, covers};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::adopt::Taking;
use crate::delivery::Delivery;
use crate::drift::Findings;
use crate::late_writes::IN_FLIGHT;
use crate::objects::{Observed, REDISCOVER_AFTER, key_in};
use crate::record::Delivered;
use crate::{Member, immutable, replace};

/// An apply that names a version creates an object that is absent, but conflicts with one that is there unless it has
/// that version, and none has this one. So an object that someone else creates at the same moment is never touched.
const NO_VERSION: &str = "1";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    None,
    Updated,
    Created,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("a manifest needs apiVersion, kind and metadata.name")]
    Incomplete,
    #[error("the cluster does not serve {0}; install its CRD there, or propagate it")]
    NotServed(String),
    #[error(
        "the cluster serves its kind only as {0}, to which the hub cannot convert it; serve the same version there, or \
         name that one in the policy"
    )]
    OtherVersion(String),
    #[error(
        "it already exists in the cluster and was not created by this hub; delete it there, or adopt it with \
         conflictResolution: Overwrite in the policy"
    )]
    Foreign,
    #[error("Work {0} delivers the same object; remove one of the two")]
    Contested(Key),
    #[error("another hub has taken it over; stop propagating it from one of the two")]
    TakenOver,
    #[error("the copy in the cluster is being deleted; it is created again once it is gone")]
    Terminating,
    #[error(transparent)]
    Retain(#[from] navarch_interpreter::Error),
    #[error(transparent)]
    Create(Error),
    #[error(transparent)]
    Api(#[from] Error),
}

impl Failure {
    /// In words that those may read who cannot read the object.
    pub fn describe(&self, object: &ObjectRef) -> String {
        let cause = match self {
            Self::Create(error @ Error::Refused { .. }) | Self::Api(error @ Error::Refused { .. })
                if object.is("", "Secret") =>
            {
                mask::refusal(&error.to_string())
            }
            // A diff of the whole spec may follow.
            Self::Api(error) if immutable::is_refusal(error) => error.to_string().lines().take(1).collect(),
            _ => self.to_string(),
        };
        let fix = match self {
            _ if self.lacks_right() => "; give navarch that right in the cluster, or place it elsewhere",
            Self::Api(error) if immutable::is_refusal(error) => {
                "; the cluster cannot change that in place, so undo the edit, or delete the copy there to have it made anew"
            }
            _ => "",
        };
        format!("cannot apply {object}: {cause}{fix}")
    }

    pub fn lacks_right(&self) -> bool {
        matches!(self, Self::Create(error) | Self::Api(error) if error.lacks_right())
    }

    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Create(error) | Self::Api(error) if error.is_transient())
    }

    pub fn is_inconclusive(&self) -> bool {
        matches!(self, Self::Create(error) | Self::Api(error) if error.is_inconclusive())
    }
}

impl Member {
    pub(crate) async fn apply(
        &self,
        delivery: &Delivery,
        mut manifest: Value,
        copy: &mut Delivered,
    ) -> Result<Change, Failure> {
        if copy.object.name.is_empty() || mark(&mut manifest, delivery).is_none() {
            return Err(Failure::Incomplete);
        }
        let namespace = &copy.object.namespace.clone();
        let gvk = &self.version_for(Gvk::of(&manifest), namespace).await?;
        manifest["apiVersion"] = gvk.api_version().into();
        copy.version.clone_from(&gvk.version);
        // A change goes before the listing of its whole kind. Its report comes after.
        let cache = match copy.applied {
            true => self.objects.watch(gvk, namespace).await?,
            false => self.objects.cache_for(gvk, namespace).await?,
        };
        let cache = cache.ok_or_else(|| Failure::NotServed(gvk.to_string()))?;
        let change = self.create_or_update(delivery, manifest, &cache, copy).await;
        // This also ends a watch that the member forbids.
        if change.as_ref().err().is_none_or(Failure::lacks_right) {
            let watched = self.objects.watch(gvk, namespace).await;
            return change.and_then(|change| Ok(watched.map(|_| change)?));
        }
        self.objects.start_listing(gvk, namespace);
        change
    }

    /// The manifest's own version, or else one that the member serves and that differs from it only in name.
    async fn version_for(&self, own: Gvk, namespace: &str) -> Result<Gvk, Failure> {
        if self.objects.watched(&own, namespace).is_some() {
            return Ok(own);
        }
        let discovery = self.objects.discover(REDISCOVER_AFTER).await?;
        let served = discovery.versions(&own.group, &own.kind);
        let served = Vec::from_iter(served.map(|it| Gvk { version: it.resource.version.to_string(), ..own.clone() }));
        match served.first() {
            Some(preferred) if !served.contains(&own) => {
                let alike = served.iter().find(|other| self.rules().are_alike(&own, other));
                alike.cloned().ok_or_else(|| Failure::OtherVersion(preferred.api_version()))
            }
            _ => Ok(own),
        }
    }

    /// Work that has ended would be done again.
    pub(crate) fn has_finished(&self, delivery: &Delivery, object: &ObjectRef) -> bool {
        let has_ended = || {
            let observed = self.context.deliveries.observation(&delivery.key.name).objects;
            observed.iter().any(|it| it.identifier.name == object.name && it.ending().is_some())
        };
        delivery.has_finished || (Sign::of(&object.group, &object.kind).is_some() && has_ended())
    }

    async fn create_or_update(
        &self,
        delivery: &Delivery,
        manifest: Value,
        cache: &Cache<Observed>,
        copy: &mut Delivered,
    ) -> Result<Change, Failure> {
        let key = key_in(cache.resource(), &copy.object);
        let is_current = cache.is_synced() && !copy.failed && self.client.stalled_watch().is_none();
        let may_stay_deleted = copy.applied && delivery.only_reports_drift();
        let live = match cache.get(&key).filter(|_| is_current) {
            None if !is_current || may_stay_deleted => self.read(cache, &key).await?,
            cached => cached,
        };
        if copy.drift.as_ref().is_some_and(|drift| live.is_none() || drift.is_deleted()) {
            copy.set_drift(Drift::default());
        }
        let live = match live {
            Some(live) => live,
            None if self.has_finished(delivery, &copy.object) => {
                copy.applied = true;
                return Ok(Change::None);
            }
            None if may_stay_deleted => {
                copy.settled = None;
                copy.set_drift(Drift::deleted());
                return Ok(Change::None);
            }
            None => {
                let was_deleted = copy.applied;
                self.take_claims_back(&manifest).await?;
                let new = with(self.signed(manifest.clone(), &manifest, delivery, copy), "resourceVersion", NO_VERSION);
                match self.write(cache, &key, new, copy).await {
                    Ok(()) => {
                        copy.undone = was_deleted.then(|| Box::new(Drift::deleted()));
                        return Ok(Change::Created);
                    }
                    Err(error) if error.is_conflict() => self.read(cache, &key).await?.ok_or(error)?,
                    Err(error) => return Err(Failure::Create(error)),
                }
            }
        };
        let change = self.update(delivery, &manifest, cache, &live, copy).await?;
        // The cache may have been behind a release, whose mark only shows in the answer.
        match cache.get(&key).filter(|written| written.is_marked_released()) {
            Some(written) => self.update(delivery, &manifest, cache, &written, copy).await,
            None => Ok(change),
        }
    }

    async fn update(
        &self,
        delivery: &Delivery,
        manifest: &Value,
        cache: &Cache<Observed>,
        live: &Observed,
        copy: &mut Delivered,
    ) -> Result<Change, Failure> {
        let ours = is_ours(delivery, live, copy.uid.as_deref()) || self.inherits(manifest, live, copy)?;
        if live.terminating {
            return Err(Failure::Terminating);
        }
        if ours && copy.settled == Some(live.content) && !live.is_marked_released() {
            return Ok(Change::None);
        }
        let key = key_in(cache.resource(), &copy.object);
        if live.is_abridged {
            // If it has gone meanwhile, the watch is about to say so.
            let Some(whole) = self.read(cache, &key).await? else { return Err(Failure::Terminating) };
            return Box::pin(self.update(delivery, manifest, cache, &whole, copy)).await;
        }
        let observed = live.value();
        let retained = self.retained(manifest, &observed).await?;
        let unedited = retained.as_ref().unwrap_or(manifest);
        let is_in_care = ours && !live.is_marked_released();
        let found = match is_in_care {
            true => self.find_drift(delivery, cache, copy, live, [unedited, &observed]).await?,
            false => Findings::default(),
        };
        // Until this pass has dealt with it, the next must not take the copy for settled.
        copy.settled = None;
        copy.set_drift(found.report(unedited));
        // The late write of an earlier manifest may have brought back a field that only an apply removes.
        let may_be_overwritten = copy.outcome_unknown.is_some_and(|since| since.elapsed() < IN_FLIGHT);
        // So may a restore of the hub or the member, after which the copy is of another manifest than the Work says.
        let is_of_another = !live.manifest_digest.is_empty() && *live.manifest_digest != copy.manifest_digest();
        let only_reports = is_in_care && delivery.only_reports_drift() && copy.has_written(live);
        let kept = found.keeping(unedited, only_reports);
        let (is_retained, desired) = (retained.is_some() || kept.is_some(), kept.as_ref().unwrap_or(unedited));
        let is_covered = is_in_care && !is_of_another && covers(&observed, desired);
        // Without our marks the watch would not show the copy, so those are put back in any mode.
        let is_left_alone = only_reports && has_marks(delivery, live, &observed);
        if (is_left_alone || (is_covered && copy.applied && !found.has_unwanted())) && !may_be_overwritten {
            (copy.applied, copy.uid, copy.settled) = (true, Some(live.uid.clone()), Some(live.content));
            return Ok(Change::None);
        }
        let mut desired = with(desired.clone(), "uid", &live.uid);
        // A copy that lacks the hub's mark gets it with its next real change.
        if !is_covered || !live.delivered_by.is_empty() {
            desired = self.signed(desired, manifest, delivery, copy);
        }
        let mut version = observed["metadata"]["resourceVersion"].clone();
        if found.has_unwanted() {
            version = self.take_additions(cache, &key, &found, &version).await?;
            // Nothing shows them as additions any more, so the apply must follow even if it fails at first.
            copy.applied = false;
        }
        if !ours || live.replaced || live.inherited {
            // The patch that released it has replaced nothing, so what others have set since stays theirs.
            let spares_others = ours && (!live.replaced || live.released_by.is_some());
            self.adopt(cache, &key, &desired, if spares_others { Taking::Karmadas } else { Taking::All }).await?;
        } else if let (true, Some(version)) = (is_retained, version.as_str()) {
            // Values copied from the member must not undo a change that it made since.
            desired = with(desired, "resourceVersion", version);
        }
        if let Err(refusal) = self.write(cache, &key, desired.clone(), copy).await {
            if !self.take_intrusions(cache.resource(), &key, &refusal).await? {
                return Err(refusal.into());
            }
            desired["metadata"].as_object_mut().map(|metadata| metadata.remove("resourceVersion"));
            self.write(cache, &key, desired, copy).await?;
        }
        // What an adoption leaves to others is drift from now on.
        if found.has_drifted() || (!is_in_care && live.is_edited) {
            let left = self.read_drift(delivery, cache, &key, unedited, Difference::is_attributed).await;
            let left = left.inspect_err(|_| copy.settled = None)?;
            copy.set_drift(left.report(unedited));
            copy.undone = found.undone(&left).filter(|_| !only_reports).map(Box::new);
        }
        Ok(Change::Updated)
    }

    /// `desired` with the marks by which a later pass knows the `manifest` that it was made from.
    fn signed(&self, mut desired: Value, manifest: &Value, delivery: &Delivery, copy: &Delivered) -> Value {
        let Some(Value::Object(annotations)) = desired.pointer_mut("/metadata/annotations") else { return desired };
        let mut mark =
            |key: &str, value: Option<String>| annotations.extend(value.map(|it| (key.to_owned(), it.into())));
        if let (Some(hub), Some(id)) = (&self.context.hub, &delivery.id) {
            mark(annotation::DELIVERED_BY, Some(delivered_by(hub, id)));
            mark(annotation::MANIFEST_DIGEST, Some(copy.manifest_digest()));
        }
        mark(annotation::REPLICAS, manifest["spec"]["replicas"].as_i64().map(|count| format!("v1:{count}")));
        mark(annotation::IMMUTABLE_DIGEST, immutable::digest(manifest));
        desired
    }

    /// Whether this hub has released the object, or wrote it for a Work that it has lost, as by a restore.
    fn is_left_by_this_hub(&self, live: &Observed) -> bool {
        let Some(hub) = &self.context.hub else { return false };
        match &live.work_id {
            Some(id) => *live.delivered_by == delivered_by(hub, id),
            None => live.released_by.as_ref() == Some(hub),
        }
    }

    /// Whether an object without this Work's id is the hub's all the same. `false` is for someone else's object that may
    /// be overwritten.
    fn inherits(&self, manifest: &Value, live: &Observed, copy: &Delivered) -> Result<bool, Failure> {
        if self.is_delivered(live) {
            return Err(Failure::Contested(live.work.clone()));
        }
        if self.is_left_by_this_hub(live) {
            return Ok(true);
        }
        // Two hubs that both claim it would otherwise take it from each other without end.
        if copy.applied && live.work_id.is_some() {
            return Err(Failure::TakenOver);
        }
        let template = |object: &Value| object["metadata"]["annotations"][annotation::TEMPLATE_UID].clone();
        if live.work.namespace == self.namespace
            && template(manifest).is_string()
            && template(manifest) == template(&live.value())
        {
            return Ok(true);
        }
        let resolution = manifest["metadata"]["annotations"][annotation::CONFLICT_RESOLUTION].as_str();
        if resolution.and_then(ConflictResolution::from_annotation) != Some(ConflictResolution::Overwrite) {
            return Err(Failure::Foreign);
        }
        Ok(false)
    }

    /// Whether the delivery that the object names exists, and has its id.
    pub(crate) fn is_delivered(&self, live: &Observed) -> bool {
        if live.work.namespace != self.namespace || live.work_id.is_none() {
            return false;
        }
        self.context.deliveries.get(&live.work.name).is_some_and(|delivery| delivery.id == live.work_id)
    }

    /// Asks the member itself, because the watch shows only objects that carry our label.
    pub(crate) async fn read(&self, cache: &Cache<Observed>, key: &Key) -> Result<Option<Arc<Observed>>, Error> {
        let Some(object) = self.client.get::<Box<RawValue>>(cache.resource(), key).await? else { return Ok(None) };
        Ok(Some(Arc::new(Observed::decode(cache.resource(), object.get())?)))
    }

    async fn write(&self, cache: &Cache<Observed>, key: &Key, body: Value, copy: &mut Delivered) -> Result<(), Error> {
        let path = cache.resource().path(key);
        let apply = async |body: &Value| {
            self.count_write("apply");
            self.client.patch::<Box<RawValue>>(&path, Patch::Apply, body).await
        };
        let mut applied = apply(&body).await;
        if applied.as_ref().is_err_and(replace::is_needed) {
            let mut plain = body.clone();
            replace::remove_shadowed(&mut plain);
            if plain != body {
                applied = apply(&plain).await;
            }
        }
        let stored = match applied {
            Err(refusal) if replace::is_needed(&refusal) => {
                self.count_write("replace");
                replace::write(&self.client, cache.resource(), key, body).await?
            }
            applied => applied?,
        };
        let stored = cache.put(&stored)?;
        (copy.applied, copy.uid, copy.settled) = (true, Some(stored.uid.clone()), Some(stored.content));
        Ok(())
    }
}

/// The permanent id proves ownership. An object that has lost it is still ours if it is the very one that this Work
/// wrote (`written_uid`), or still names this Work.
pub fn is_ours(delivery: &Delivery, live: &Observed, written_uid: Option<&str>) -> bool {
    match &live.work_id {
        Some(id) => Some(id) == delivery.id.as_ref(),
        None => written_uid == Some(&live.uid) || live.work == delivery.key,
    }
}

fn has_marks(delivery: &Delivery, live: &Observed, observed: &Value) -> bool {
    observed["metadata"]["labels"][label::MANAGED] == "true" && live.work_id == delivery.id && live.work == delivery.key
}

/// Adds what the watch and [`is_ours`] rely on, which a hand-written Work may lack.
fn mark(manifest: &mut Value, delivery: &Delivery) -> Option<()> {
    let metadata = manifest.get_mut("metadata")?.as_object_mut()?;
    let labels = child(metadata, "labels")?;
    labels.insert(label::MANAGED.to_owned(), json!("true"));
    labels.insert(label::WORK_ID.to_owned(), json!(delivery.id));
    let annotations = child(metadata, "annotations")?;
    annotations.insert(annotation::WORK_NAMESPACE.to_owned(), json!(delivery.key.namespace));
    annotations.insert(annotation::WORK_NAME.to_owned(), json!(delivery.key.name));
    Some(())
}

fn child<'a>(parent: &'a mut Map<String, Value>, key: &str) -> Option<&'a mut Map<String, Value>> {
    let child = parent.entry(key).or_insert(Value::Null);
    if child.is_null() {
        *child = json!({});
    }
    child.as_object_mut()
}

/// `manifest` with a precondition in its metadata.
fn with(mut manifest: Value, field: &str, value: &str) -> Value {
    if let Some(metadata) = manifest.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.insert(field.to_owned(), value.into());
    }
    manifest
}
