//! Rules that answer over HTTPS, in Karmada's `ResourceInterpreterContext` format.
//!
//! Once a hook has been unreachable a few times in a row, one call at a time tries it and the others fail at once, so
//! a hung hook holds up one caller and not all of them.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::BoxFuture;
use navarch_api::Gvk;
use navarch_api::binding::{AggregatedStatusItem, Component};
use navarch_api::config::{DependentObjectReference as Dependency, ResourceInterpreterWebhook, WebhookClientConfig};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::{Cause, Operation, Replicas, json};

const API_VERSION: &str = "config.karmada.io/v1alpha1";
const KIND: &str = "ResourceInterpreterContext";
const DEFAULT_TIMEOUT_SECONDS: i32 = 10;
const FAILURES_UNTIL_DOWN: u32 = 3;
const MAX_MESSAGE: usize = 500;

/// Carries a request to a hook.
pub trait Transport: Send + Sync {
    /// POSTs `body` as JSON and gives the body of a successful reply, all within `timeout`. The error is shown to
    /// users, and must quote neither body.
    fn post<'a>(
        &'a self,
        hook: &'a WebhookClientConfig,
        body: Vec<u8>,
        timeout: Duration,
    ) -> BoxFuture<'a, Result<Vec<u8>, String>>;
}

pub(crate) struct Hook {
    /// `configuration/hook`
    pub name: String,
    webhook: ResourceInterpreterWebhook,
    transport: Arc<dyn Transport>,
    /// How many calls in a row did not get through, and why the last one did not.
    failures: Mutex<(u32, String)>,
    probe: Semaphore,
}

impl PartialEq for Hook {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.webhook == other.webhook
    }
}

impl Hook {
    pub(crate) fn new(
        configuration: &str,
        webhook: &ResourceInterpreterWebhook,
        transport: Arc<dyn Transport>,
    ) -> Self {
        let name = format!("{configuration}/{}", webhook.name);
        Hook { name, webhook: webhook.clone(), transport, failures: Mutex::default(), probe: Semaphore::new(1) }
    }

    pub(crate) fn covers(&self, gvk: &Gvk, operation: Operation) -> bool {
        self.webhook.rules.iter().any(|rule| rule.matches(gvk, operation))
    }

    /// Whether a rule covers the operation by its name, and not only by `*`.
    pub(crate) fn names(&self, gvk: &Gvk, operation: Operation) -> bool {
        let mut covering = self.webhook.rules.iter().filter(|rule| rule.matches(gvk, operation));
        covering.any(|rule| rule.operations.iter().any(|name| name == operation.as_str()))
    }

    pub(crate) async fn replicas(&self, object: &Value) -> Result<Replicas, Cause> {
        let response = self.ask(Operation::InterpretReplica, object, None).await?;
        Ok(Replicas {
            count: required(&response, "replicas")?,
            requirements: optional(&response, "replicaRequirements")?,
        })
    }

    pub(crate) async fn components(&self, object: &Value) -> Result<Vec<Component>, Cause> {
        let response = self.ask(Operation::InterpretComponent, object, None).await?;
        Ok(optional(&response, "components")?.unwrap_or_default())
    }

    pub(crate) async fn revise_replicas(&self, object: &Value, replicas: i32) -> Result<Value, Cause> {
        patched(object, &self.ask(Operation::ReviseReplica, object, Some(("replicas", replicas.into()))).await?)
    }

    pub(crate) async fn retain(&self, desired: &Value, observed: &Value) -> Result<Value, Cause> {
        patched(desired, &self.ask(Operation::Retain, desired, Some(("observedObject", observed.clone()))).await?)
    }

    pub(crate) async fn status(&self, observed: &Value) -> Result<Value, Cause> {
        required(&self.ask(Operation::InterpretStatus, observed, None).await?, "rawStatus").map(Value::Object)
    }

    pub(crate) async fn aggregate(&self, template: &Value, items: &[AggregatedStatusItem]) -> Result<Value, Cause> {
        let items = (!items.is_empty()).then(|| ("aggregatedStatus", json!(items)));
        patched(template, &self.ask(Operation::AggregateStatus, template, items).await?)
    }

    pub(crate) async fn health(&self, observed: &Value) -> Result<bool, Cause> {
        required(&self.ask(Operation::InterpretHealth, observed, None).await?, "healthy")
    }

    pub(crate) async fn dependencies(&self, object: &Value) -> Result<Vec<Dependency>, Cause> {
        let response = self.ask(Operation::InterpretDependency, object, None).await?;
        Ok(optional(&response, "dependencies")?.unwrap_or_default())
    }

    async fn ask(&self, operation: Operation, object: &Value, extra: Option<(&str, Value)>) -> Result<Value, Cause> {
        let uid = uuid::Uuid::new_v4().to_string();
        let mut request = json!({
            "uid": uid, "kind": Gvk::of(object), "operation": operation, "object": object, "replicas": 0,
            "name": json::text(object, "/metadata/name"),
        });
        let namespace = json::get(object, "/metadata/namespace").map(|namespace| ("namespace", namespace.clone()));
        for (field, value) in namespace.into_iter().chain(extra) {
            request[field] = value;
        }
        let body = json!({"apiVersion": API_VERSION, "kind": KIND, "request": request}).to_string();
        response(&self.send(body.into_bytes()).await?, &uid)
    }

    async fn send(&self, body: Vec<u8>) -> Result<Vec<u8>, Cause> {
        let (failures, last) = self.failures.lock().clone();
        let probe = (failures >= FAILURES_UNTIL_DOWN).then(|| self.probe.try_acquire());
        let _probe = probe.transpose().map_err(|_| Cause::Unreachable(last))?;
        let seconds = self.webhook.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).clamp(1, 30).unsigned_abs();
        let reply = self.transport.post(&self.webhook.client_config, body, Duration::from_secs(seconds.into())).await;
        let mut failures = self.failures.lock();
        *failures =
            reply.as_ref().map_or_else(|why| (failures.0.saturating_add(1), why.clone()), |_| Default::default());
        reply.map_err(Cause::Unreachable)
    }
}

fn response(reply: &[u8], uid: &str) -> Result<Value, Cause> {
    let wrong = |what: &str| Err(Cause::WrongResult(what.to_owned()));
    let Ok(mut reply) = serde_json::from_slice::<Value>(reply) else { return wrong("the reply is not JSON") };
    // Hooks built on Karmada's library leave out both.
    let is_or_omits = |field: &str, expected: &str| reply[field].is_null() || reply[field] == expected;
    if !is_or_omits("apiVersion", API_VERSION) || !is_or_omits("kind", KIND) {
        return wrong(&format!("the reply is not a {KIND} of {API_VERSION}"));
    }
    let Some(response) = reply.get_mut("response").map(Value::take).filter(Value::is_object) else {
        return wrong("the reply has no response");
    };
    if response["successful"] != true && response["status"].is_null() {
        return wrong("response.successful is not true, and no response.status says why");
    }
    if response["successful"] != true {
        let message: String = json::text(&response, "/status/message").chars().take(MAX_MESSAGE).collect();
        return Err(Cause::Refused(format!("{message} (code {})", json::int(&response, "/status/code"))));
    }
    if response["uid"] == uid { Ok(response) } else { wrong("response.uid is not the request's") }
}

fn optional<T: DeserializeOwned>(response: &Value, field: &str) -> Result<Option<T>, Cause> {
    let value = serde_path_to_error::deserialize(&response[field]);
    value.map_err(|error| Cause::WrongResult(format!("response.{field}: {error}")))
}

fn required<T: DeserializeOwned>(response: &Value, field: &str) -> Result<T, Cause> {
    optional(response, field)?.ok_or_else(|| Cause::WrongResult(format!("response.{field} is missing")))
}

fn patched(object: &Value, response: &Value) -> Result<Value, Cause> {
    let mut object = object.clone();
    let patch = match (json::text(response, "/patch"), json::text(response, "/patchType")) {
        ("", "") => return Ok(object),
        (patch, "JSONPatch") if !patch.is_empty() => patch,
        _ => return Err(Cause::WrongResult("response.patch and patchType JSONPatch must come together".to_owned())),
    };
    let wrong = |error: &dyn std::fmt::Display| Cause::WrongResult(format!("response.patch: {error}"));
    let patch = BASE64_STANDARD.decode(patch).map_err(|error| wrong(&error))?;
    // Go writes an empty list of operations as null.
    let patch: Option<json_patch::Patch> = serde_json::from_slice(&patch).map_err(|error| wrong(&error))?;
    let patch = patch.unwrap_or_default();
    // Each copy can double the object.
    if patch.iter().filter(|step| matches!(step, json_patch::PatchOperation::Copy(_))).count() > 8 {
        return Err(wrong(&"it has more than 8 copy operations"));
    }
    json_patch::patch(&mut object, &patch).map_err(|error| wrong(&error))?;
    Ok(object)
}
