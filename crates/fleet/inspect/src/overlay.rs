//! Lays files over a live hub as `kubectl apply` would, without changing the hub.
//!
//! Each file is merged with its live object here. navarch's own kinds then pass admission here too. Any other result
//! goes to the API server as a dry run, for its defaults and its verdict, or else has its defaults guessed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, Request, header};
use jiff::Timestamp;
use navarch_api::Gvk;
use navarch_api::ObjectRef;
use navarch_manifests::Document;
use navarch_runtime::{Error as ApiError, Resource};
use serde::Serialize;
use serde_json::Value;

use crate::admit::{admit, own_kind};
use crate::hub::{CONCURRENCY, Hub};
use crate::merge::{Defaults, LAST_APPLIED, merge};
use crate::scope::{Scopes, is_built_in};
use crate::snapshot::Snapshot;
use crate::{Action, Error, built_in};

/// What the API server sets, whatever a file says.
const SERVER_METADATA: [&str; 6] =
    ["uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "managedFields"];

/// An object that would be created, updated or deleted on the hub.
#[derive(Clone, Debug, Serialize)]
pub struct HubChange {
    #[serde(flatten)]
    pub id: ObjectRef,
    pub action: Action,
}

/// The objects that the files change, as the hub would store them.
pub struct Applied(BTreeMap<ObjectRef, (Action, Arc<Value>)>);

impl Applied {
    pub fn changes(&self) -> Vec<HubChange> {
        self.0.iter().map(|(id, (action, _))| HubChange { id: id.clone(), action: *action }).collect()
    }

    pub fn touches(&self, id: &ObjectRef) -> bool {
        self.0.contains_key(id)
    }

    pub fn over(&self, snapshot: &Snapshot) -> Snapshot {
        let mut snapshot = snapshot.clone();
        snapshot.objects.extend(self.0.iter().map(|(id, (_, object))| (id.clone(), object.clone())));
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
    let mut defined = Scopes::default();
    files.iter().filter(|(id, _)| id.is_crd()).for_each(|(_, crd)| defined.learn_crd(&crd.value));
    let overlay = Overlay { hub, defined, now: before.taken };
    let outcomes = stream::iter(files).map(|(id, document)| overlay.one(id, document)).buffered(CONCURRENCY);
    let (mut applied, mut warned) = (BTreeMap::new(), BTreeSet::from_iter(warnings.iter().cloned()));
    for (id, outcome) in files.keys().zip(outcomes.try_collect::<Vec<_>>().await?) {
        let is_unchanged = outcome.is_unchanged();
        let Outcome { live, mut stored, warnings: own } = outcome;
        warnings.extend(own.into_iter().filter(|warning| warned.insert(warning.clone())));
        if is_unchanged {
            continue;
        }
        // It counts as newer than everything stored. A dry run's UID is not the one that the object will get.
        remove_metadata(&mut stored, if live.is_some() { &["resourceVersion"] } else { &["resourceVersion", "uid"] });
        applied.insert(id.clone(), (if live.is_some() { Action::Update } else { Action::Create }, Arc::new(stored)));
        live.into_iter().for_each(|live| before.insert(live));
    }
    Ok(Applied(applied))
}

struct Overlay<'a> {
    hub: &'a Hub<'a>,
    /// The kinds that CRDs among the files define.
    defined: Scopes,
    now: Timestamp,
}

#[derive(Default)]
struct Outcome {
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
    async fn one(&self, id: &ObjectRef, document: &Document) -> Result<Outcome, Error> {
        let mut file = document.clone();
        remove_metadata(&mut file.value, &SERVER_METADATA);
        // kubectl puts its own record there, so a null deletes nothing.
        if file.value["metadata"]["annotations"].is_null() {
            remove_metadata(&mut file.value, &["annotations"]);
        }
        file.value.as_object_mut().and_then(|fields| fields.remove("status"));
        if let Some(kind) = own_kind(id) {
            let live = self.hub.get(&self.hub.own(&kind), &id.key()).await?;
            return self.own(file, live);
        }
        let gvk = Gvk::of(&file.value);
        match self.hub.discovery.find(&gvk.group, &gvk.version, &gvk.kind) {
            Some(served) => self.template(id, &file, &served.resource).await,
            None if self.defined.has_learnt(&gvk) => Ok(Outcome { stored: file.value, ..Outcome::default() }),
            None => Err(file.problem("kind", format!("the hub does not serve {gvk}; add its CRD to the files")).into()),
        }
    }

    fn own(&self, mut file: Document, live: Option<Value>) -> Result<Outcome, Error> {
        let mut outcome = Outcome::default();
        if let Some(live) = &live {
            // Defaults are filled in afterwards, on both sides, so that the two are spelt alike.
            let merged = merge(live, &file.value, Defaults::ByServer);
            file.value = live.clone();
            outcome.live = Some(admit(&file, Some(live), self.now, &mut Vec::new()).unwrap_or_else(|_| live.clone()));
            file.value = merged;
        }
        outcome.stored = admit(&file, live.as_ref(), self.now, &mut outcome.warnings)?;
        Ok(outcome)
    }

    async fn template(&self, id: &ObjectRef, file: &Document, resource: &Resource) -> Result<Outcome, Error> {
        let live = self.hub.get(resource, &id.key()).await?;
        let merged =
            |defaults| live.as_ref().map_or_else(|| file.value.clone(), |live| merge(live, &file.value, defaults));
        let (mut stored, mut warnings) = (merged(Defaults::ByServer), Vec::new());
        if live.as_ref() != Some(&stored) {
            let answer = if live.is_some() {
                self.try_update(id, resource, stored).await
            } else {
                self.try_create(id, resource, stored).await
            };
            stored = match answer {
                Ok(stored) => stored,
                Err(error) if matches!(error.code(), Some(400 | 422)) => {
                    return Err(file.problem("", format!("the hub would refuse it: {}", quoted(id, &error))).into());
                }
                Err(error) => {
                    warnings.push(unchecked(id, &error));
                    built_in::with_counts(merged(Defaults::Guessed))
                }
            };
        }
        let mut outcome = Outcome { live, stored, warnings };
        self.relabel(file, &mut outcome);
        Ok(outcome)
    }

    async fn try_update(&self, id: &ObjectRef, resource: &Resource, mut object: Value) -> Result<Value, ApiError> {
        // A status write since the read must not turn the dry run into a conflict. Custom kinds insist on a version.
        if is_built_in(&id.group) && !id.is_crd() {
            remove_metadata(&mut object, &["resourceVersion"]);
        }
        self.dry_run(Method::PUT, &resource.path(&id.key()), &object).await
    }

    /// Where the namespace is yet to be made, the context's own gives the same defaults.
    async fn try_create(&self, id: &ObjectRef, resource: &Resource, mut object: Value) -> Result<Value, ApiError> {
        let absent = match self.dry_run(Method::POST, &resource.collection(&id.namespace), &object).await {
            Err(error) if error.is_not_found() && resource.namespaced => error,
            answer => return answer,
        };
        remove_metadata(&mut object, &["namespace"]);
        let elsewhere = resource.collection(&self.hub.client.default_namespace());
        let answer = self.dry_run(Method::POST, &elsewhere, &object).await;
        let mut stored = answer.map_err(|error| if error.code() == Some(422) { error } else { absent })?;
        if let Some(namespace) = stored.pointer_mut("/metadata/namespace") {
            *namespace = id.namespace.as_str().into();
        }
        Ok(stored)
    }

    async fn dry_run(&self, method: Method, path: &str, object: &Value) -> Result<Value, ApiError> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{path}?dryRun=All&fieldValidation=Strict&fieldManager=kubectl-client-side-apply"))
            .header(header::CONTENT_TYPE, "application/json")
            .body(object.to_string().into_bytes())
            .map_err(|error| ApiError::Malformed(error.to_string()))?;
        Ok(serde_json::from_slice(&self.hub.client.call(request).await?)?)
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
        Some(403) if error.to_string().contains(" cannot ") => "you have no right to a dry run".to_owned(),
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
