//! Lays files over a live hub as `kubectl apply` would, without changing the hub.
//!
//! Each file is merged with its live object here. navarch's own kinds then pass admission here too. Any other result
//! goes to the API server as a dry run, for its defaults and its verdict, or else has its defaults guessed.
//!
//! What Helm, Flux or Argo CD applies is taken as they would apply it: it keeps their marks, and hooks are run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use navarch_api::ending::Sign;
use navarch_api::{Gvk, ObjectRef, tracking};
use navarch_manifests::Document;
use navarch_runtime::{Error as ApiError, Resource};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::admit::{admit, own_kind};
use crate::helm::Release;
use crate::hooks::Hook;
use crate::hub::{CONCURRENCY, Hub};
use crate::merge::{Defaults, LAST_APPLIED, merge};
use crate::scope::Scopes;
use crate::snapshot::Snapshot;
use crate::{Action, Error, built_in, dry_run};

/// What the API server sets, whatever a file says.
const SERVER_METADATA: [&str; 6] =
    ["uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "managedFields"];

/// An object that would be created, updated or deleted on the hub.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HubChange {
    #[serde(flatten)]
    pub id: ObjectRef,
    pub action: Action,
}

#[derive(Default)]
pub struct Applied {
    /// The objects that the files change, as the hub would store them.
    objects: BTreeMap<ObjectRef, (Action, Arc<Value>)>,
    /// Those among them that are deleted and made anew.
    remade: BTreeSet<ObjectRef>,
    /// The releases that the files were rendered for, if they are all Helm's.
    pub releases: BTreeSet<Release>,
}

impl Applied {
    pub fn changes(&self) -> Vec<HubChange> {
        self.objects.iter().map(|(id, (action, _))| HubChange { id: id.clone(), action: *action }).collect()
    }

    pub fn touches(&self, id: &ObjectRef) -> bool {
        self.objects.contains_key(id)
    }

    pub fn remakes(&self, id: &ObjectRef) -> bool {
        self.remade.contains(id)
    }

    pub fn over(&self, snapshot: &Snapshot) -> Snapshot {
        let mut snapshot = snapshot.clone();
        snapshot.objects.extend(self.objects.iter().map(|(id, (_, object))| (id.clone(), object.clone())));
        snapshot.live_bindings.retain(|_, binding| !self.remakes(&binding.template()));
        snapshot.works.retain(|work| !work.spec.workload.manifests.iter().any(|it| self.remakes(&ObjectRef::of(it))));
        snapshot
    }
}

/// Also adds the live versions of the changed objects to `before`.
pub async fn apply(
    hub: &Hub<'_>,
    files: &BTreeMap<ObjectRef, Document>,
    before: &mut Snapshot,
    warnings: &mut Vec<String>,
) -> Result<Applied, Error> {
    let mut overlay = Overlay { hub, defined: Scopes::default(), redefined: Scopes::default(), now: before.taken };
    files.iter().filter(|(id, _)| id.is_crd()).for_each(|(_, crd)| overlay.defined.learn_crd(&crd.value));
    let reads = stream::iter(files).map(|(id, document)| overlay.read(id, document));
    let mut entries: Vec<Entry> = reads.buffered(CONCURRENCY).try_collect().await?;
    let releases = Release::of_files(entries.iter().flat_map(|entry| &entry.live));
    entries.iter_mut().for_each(|entry| entry.add_marks(&releases));

    let (mut hooks, rest): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.hook().is_some());
    let (crds, rest): (Vec<_>, Vec<_>) = rest.into_iter().partition(|entry| entry.id.is_crd());
    let mut outcomes = overlay.all(&crds).await?;
    outcomes.iter().filter(|crd| !crd.is_unchanged()).for_each(|crd| overlay.redefined.learn_crd(&crd.stored));
    outcomes.extend(overlay.all(&rest).await?);

    let mut applied = Applied { releases, ..Applied::default() };
    let is_upgrade = !applied.releases.is_empty();
    hooks.retain(|entry| entry.hook().is_some_and(|it| it.runs_on_upgrade() || (!is_upgrade && it.runs_on_install())));
    // Hooks run at every upgrade, so they are worth showing only if there is something to upgrade.
    if outcomes.iter().any(|outcome| !outcome.is_unchanged()) || overlay.has_new_hook(&hooks).await? {
        for hook in hooks.iter_mut().filter(|hook| Sign::of(&hook.id.group, &hook.id.kind).is_some()) {
            if hook.live.take().is_some() {
                applied.remade.insert(hook.id.clone());
            }
        }
        outcomes.extend(overlay.all(&hooks).await?);
    }

    let mut warned = BTreeSet::from_iter(warnings.iter().cloned());
    for outcome in outcomes {
        let is_unchanged = outcome.is_unchanged();
        let Outcome { id, live, mut stored, warnings: own } = outcome;
        warnings.extend(own.into_iter().filter(|warning| warned.insert(warning.clone())));
        if is_unchanged {
            continue;
        }
        // It counts as newer than everything stored. A dry run's UID is not the one that the object will get.
        remove_metadata(&mut stored, if live.is_some() { &["resourceVersion"] } else { &["resourceVersion", "uid"] });
        applied.objects.insert(id, (if live.is_some() { Action::Update } else { Action::Create }, Arc::new(stored)));
        live.into_iter().for_each(|live| before.insert(live));
    }
    Ok(applied)
}

struct Overlay<'a> {
    hub: &'a Hub<'a>,
    /// The kinds that CRDs among the files define, and those of them whose CRD changes.
    defined: Scopes,
    redefined: Scopes,
    now: Timestamp,
}

/// One object of the files, beside what the hub has of it.
struct Entry {
    id: ObjectRef,
    file: Document,
    live: Option<Value>,
    /// `None` if the hub does not serve its kind yet.
    resource: Option<Resource>,
}

impl Entry {
    fn hook(&self) -> Option<Hook<'_>> {
        Hook::of(&self.file.value)
    }

    /// A tool adds its marks as it applies an object, so no file has them and they are not being removed.
    fn add_marks(&mut self, releases: &BTreeSet<Release>) {
        let Some(live) = &self.live else {
            if let Some(release) = releases.first().filter(|_| releases.len() == 1 && self.hook().is_none()) {
                release.mark(&mut self.file.value);
            }
            return;
        };
        if let Some(release) = Release::of(live) {
            release.mark(&mut self.file.value);
        }
        for (part, key) in tracking::marks(live) {
            let mark = &mut self.file.value["metadata"][part][key];
            if mark.is_null() {
                mark.clone_from(&live["metadata"][part][key]);
            }
        }
    }
}

struct Outcome {
    id: ObjectRef,
    live: Option<Value>,
    stored: Value,
    warnings: Vec<String>,
}

impl Outcome {
    fn is_unchanged(&self) -> bool {
        self.live.as_ref().is_some_and(|live| content(live) == content(&self.stored))
    }
}

impl Overlay<'_> {
    async fn read(&self, id: &ObjectRef, document: &Document) -> Result<Entry, Error> {
        let mut file = document.clone();
        remove_metadata(&mut file.value, &SERVER_METADATA);
        // kubectl puts its own record there, so a null deletes nothing.
        if file.value["metadata"]["annotations"].is_null() {
            remove_metadata(&mut file.value, &["annotations"]);
        }
        file.value.as_object_mut().and_then(|fields| fields.remove("status"));
        let (gvk, discovery) = (Gvk::of(&file.value), &self.hub.discovery);
        let resource = match (own_kind(id), discovery.find(&gvk.group, &gvk.version, &gvk.kind)) {
            (Some(kind), _) => Some(self.hub.own(&kind)),
            (None, Some(served)) => Some(served.resource.clone()),
            // The hub may hold it in a version that it serves already.
            (None, None) if self.defined.has_learnt(&gvk) => {
                discovery.preferred(&gvk.group, &gvk.kind).map(|served| served.resource.clone())
            }
            (None, None) => {
                let cause = format!("the hub does not serve {gvk}; add its CRD to the files");
                return Err(file.problem("kind", cause).into());
            }
        };
        let live = match &resource {
            Some(resource) => self.hub.get(resource, &id.key()).await?,
            None => None,
        };
        Ok(Entry { id: id.clone(), file, live, resource })
    }

    async fn all(&self, entries: &[Entry]) -> Result<Vec<Outcome>, Error> {
        stream::iter(entries).map(|entry| self.one(entry)).buffered(CONCURRENCY).try_collect().await
    }

    /// Whether some hook differs from the one that last ran, as far as the hub can tell.
    async fn has_new_hook(&self, hooks: &[Entry]) -> Result<bool, Error> {
        for entry in hooks {
            let is_new = match &entry.live {
                None => entry.hook().is_some_and(|hook| !hook.leaves_no_trace()),
                Some(_) => match self.one(entry).await {
                    Ok(outcome) => !outcome.is_unchanged(),
                    // Most of a Job cannot be updated.
                    Err(Error::File(_)) => true,
                    Err(error) => return Err(error),
                },
            };
            if is_new {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn one(&self, entry: &Entry) -> Result<Outcome, Error> {
        let (id, live, stored) = (entry.id.clone(), entry.live.clone(), entry.file.value.clone());
        let mut outcome = Outcome { id, live, stored, warnings: Vec::new() };
        if own_kind(&entry.id).is_some() {
            self.own(entry, &mut outcome)?;
        } else if let Some(resource) = &entry.resource {
            self.template(entry, resource, &mut outcome).await?;
            self.relabel(&entry.file, &mut outcome);
        }
        Ok(outcome)
    }

    fn own(&self, entry: &Entry, outcome: &mut Outcome) -> Result<(), Error> {
        let mut file = entry.file.clone();
        if let Some(live) = &entry.live {
            // Defaults are filled in afterwards, on both sides, so that the two are spelt alike.
            let merged = merge(live, &file.value, Defaults::ByServer);
            file.value = live.clone();
            outcome.live = Some(admit(&file, Some(live), self.now, &mut Vec::new()).unwrap_or_else(|_| live.clone()));
            file.value = merged;
        }
        outcome.stored = admit(&file, entry.live.as_ref(), self.now, &mut outcome.warnings)?;
        Ok(())
    }

    async fn template(&self, entry: &Entry, resource: &Resource, outcome: &mut Outcome) -> Result<(), Error> {
        let Entry { id, file, live, .. } = entry;
        let merged =
            |defaults| live.as_ref().map_or_else(|| file.value.clone(), |live| merge(live, &file.value, defaults));
        let sent = merged(Defaults::ByServer);
        let answer = match live {
            Some(live) if *live == sent => Ok(sent),
            Some(_) => dry_run::update(self.hub, id, resource, sent).await,
            None => dry_run::create(self.hub, id, resource, sent).await,
        };
        let warning = match answer {
            Ok(stored) => {
                outcome.stored = stored;
                return Ok(());
            }
            Err(error) if !matches!(error.code(), Some(400 | 422)) => unchecked(id, &error),
            Err(error) if self.redefined.has_learnt(&Gvk::of(&file.value)) => {
                format!("{id} cannot be validated until the hub has the new CRD; the present one refuses it: {error}")
            }
            Err(error) => {
                return Err(file.problem("", format!("the hub would refuse it: {}", quoted(id, &error))).into());
            }
        };
        outcome.warnings.push(warning);
        outcome.stored = built_in::with_counts(merged(Defaults::Guessed));
        Ok(())
    }

    /// The controllers read a kind at one version, and only a stored object can be read in that one.
    fn relabel(&self, file: &Document, outcome: &mut Outcome) {
        let gvk = Gvk::of(&file.value);
        let preferred = self.hub.to_read(&gvk.group, &gvk.kind).map(|it| it.resource.api_version());
        let Some(preferred) = preferred.filter(|it| *it != gvk.api_version()) else { return };
        let cause = format!("the hub delivers it as {preferred}; its fields are shown unconverted");
        if !outcome.is_unchanged() {
            outcome.warnings.push(file.problem("apiVersion", cause).to_string());
        }
        for object in outcome.live.iter_mut().chain([&mut outcome.stored]).filter_map(Value::as_object_mut) {
            object.insert("apiVersion".into(), preferred.as_str().into());
        }
    }
}

fn quoted(id: &ObjectRef, error: &ApiError) -> String {
    if id.is("", "Secret") { navarch_api::mask::refusal(&error.to_string()) } else { error.to_string() }
}

fn unchecked(id: &ObjectRef, error: &ApiError) -> String {
    let cause = match error.code() {
        Some(404) => format!("namespace {} does not exist yet", id.namespace),
        _ if dry_run::lacks_right(error) => "you have no right to a dry run".to_owned(),
        _ => format!("the dry run of {id} failed ({})", quoted(id, error)),
    };
    format!("{cause}, so {} objects were not validated by the hub, and their defaults are guessed", id.kind)
}

/// What a user would call the object: all but its status and the API server's and kubectl's records.
fn content(object: &Value) -> Value {
    let mut object = object.clone();
    remove_metadata(&mut object, &SERVER_METADATA);
    if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
        annotations.remove(LAST_APPLIED);
        if annotations.is_empty() {
            remove_metadata(&mut object, &["annotations"]);
        }
    }
    object.as_object_mut().and_then(|fields| fields.remove("status"));
    object
}

fn remove_metadata(object: &mut Value, fields: &[&str]) {
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.retain(|field, _| !fields.contains(&field.as_str()));
    }
}
