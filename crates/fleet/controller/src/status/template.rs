//! Writes the members' statuses, merged by the kind's rule, to the template on the hub.

use anyhow::Context;
use navarch_api::Digest;
use navarch_api::binding::{AggregatedStatusItem, Binding};
use navarch_runtime::{Comparison, Next, Patch, aside};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::hub::Hub;
use crate::pipeline::is_own;
use crate::templates::TemplateKey;

/// What was last sent, and what the hub made of it.
pub type LastWrite = Option<(Digest, Digest)>;

pub async fn update(
    hub: &Hub,
    binding: &Binding,
    items: &[AggregatedStatusItem],
    last: &mut LastWrite,
) -> anyhow::Result<Next> {
    let key = TemplateKey::referenced(&binding.spec.resource);
    let Some(watched) = hub.templates.of_kind(&key.kind) else { return Ok(Next::Done) };
    let Some(template) = watched.cache.get(&key.key).filter(|template| !template.terminating) else {
        return Ok(Next::Done);
    };
    // Two bindings of one template would overwrite each other's status without end.
    if !is_own(&template, binding) && hub.bindings_by_template.get(&key).len() > 1 {
        return Ok(Next::Done);
    }
    let object = template.value();
    let failed = |cause: &dyn std::fmt::Display| {
        hub.events.warn(template.subject(), "AggregateStatusFailed", cause.to_string());
        Ok(Next::Retry)
    };
    let status = match aside(hub.rules.current().aggregate(&object, items)).await {
        Ok(aggregated) => {
            let mut aggregated = aggregated.unwrap_or_default();
            navarch_interpreter::make_storable(&mut aggregated);
            aggregated["status"].clone()
        }
        Err(error) => return failed(&error),
    };
    let is_built_in = !key.kind.group.contains('.') || key.kind.group.ends_with(".k8s.io");
    let comparison = if is_built_in { Comparison::REPLACE.omitting_zeros() } else { Comparison::REPLACE };
    // A CRD's schema may prune part of the status, which writing it again would not change.
    let outcome = |stored: &Value| Some((Digest::of(&status), Digest::of(stored)));
    if status.is_null() || comparison.matches(&object["status"], &status) || *last == outcome(&object["status"]) {
        return Ok(Next::Done);
    }
    if !watched.has_status {
        return failed(&"its status cannot be written, because its kind has no status subresource; add one to the CRD");
    }
    let patch = json!([
        {"op": "replace", "path": "/metadata/uid", "value": template.facts.uid},
        {"op": "add", "path": "/status", "value": status},
    ]);
    match hub.client.patch::<Box<RawValue>>(&watched.cache.resource().status_path(&key.key), Patch::Json, &patch).await
    {
        Ok(stored) => {
            *last = outcome(&watched.cache.put(&stored)?.value()["status"]);
            Ok(Next::Done)
        }
        Err(error) if error.is_transient() || error.is_not_found() => {
            Err(error).context("cannot write the template's status")
        }
        Err(error) => failed(&format!("the hub refuses the merged status: {error}")),
    }
}
