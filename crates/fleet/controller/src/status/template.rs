//! Writes the members' statuses, merged by the kind's rule, to the template on the hub.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use navarch_api::binding::{AggregatedStatusItem, Binding};
use navarch_api::{Digest, Key};
use navarch_planner::job_ttl::{self, Ttl};
use navarch_planner::{StoredTemplate, is_own};
use navarch_runtime::{Client, Comparison, Next, Patch, Recorder, aside};
use parking_lot::Mutex;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::index::SharedIndex;
use crate::rules::Rules;
use crate::templates::Templates;

/// How often a Job whose TTL is deferred looks at its release.
const RELEASE_POLL: Duration = Duration::from_secs(2);

pub struct TemplateStatus {
    pub client: Client,
    pub index: Arc<SharedIndex>,
    pub templates: Arc<Templates>,
    pub rules: Arc<Rules>,
    pub events: Arc<Recorder>,
    /// By binding, what was last sent and what the hub made of it, if those differ. A CRD's schema may prune part of the
    /// status, which writing it again would not change.
    pub pruned: Mutex<HashMap<Key, (Digest, Digest)>>,
}

impl TemplateStatus {
    pub async fn update(&self, binding: &Binding, items: &[AggregatedStatusItem]) -> anyhow::Result<Next> {
        let reference = binding.template();
        let (Some(template), Some(watched)) =
            (self.template_of(binding), self.templates.of_kind(&reference.group_kind()))
        else {
            return Ok(Next::Done);
        };
        let failed = |cause: &dyn std::fmt::Display| {
            self.events.warn(template.subject(), "AggregateStatusFailed", cause.to_string());
            Ok(Next::Retry)
        };
        let object = template.value();
        let mut status = match aside(self.rules.current().aggregate(&object, items)).await {
            Ok(aggregated) => {
                let mut aggregated = aggregated.unwrap_or_default();
                navarch_interpreter::make_storable(&mut aggregated);
                aggregated["status"].clone()
            }
            Err(error) => return failed(&error),
        };
        let ttl = job_ttl::defer(&self.index.read(), &object, &mut status, Timestamp::now());
        let next = if ttl == Ttl::Deferred { Next::After(RELEASE_POLL) } else { Next::Done };
        let is_built_in = !reference.group.contains('.') || reference.group.ends_with(".k8s.io");
        let comparison = if is_built_in { Comparison::REPLACE.omitting_zeros() } else { Comparison::REPLACE };
        let digests = |stored: &Value| (Digest::of(&status), Digest::of(stored));
        let is_pruned =
            || self.pruned.lock().get(&binding.key()).is_some_and(|last| *last == digests(&object["status"]));
        if status.is_null() || comparison.matches(&object["status"], &status) || is_pruned() {
            return Ok(next);
        }
        if !watched.has_status {
            return failed(
                &"its status cannot be written, because its kind has no status subresource; add one to the CRD",
            );
        }
        let patch = json!([
            {"op": "replace", "path": "/metadata/uid", "value": template.facts.uid},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let path = watched.cache.resource().status_path(&reference.key());
        match self.client.patch::<Box<RawValue>>(&path, Patch::Json, &patch).await {
            Ok(stored) => {
                let stored = watched.cache.put(&stored)?.value();
                if !comparison.matches(&stored["status"], &status) {
                    self.pruned.lock().insert(binding.key(), digests(&stored["status"]));
                }
                Ok(next)
            }
            Err(error) if error.is_transient() || error.is_not_found() => {
                Err(error).context("cannot write the template's status")
            }
            Err(error) => failed(&format!("the hub refuses the merged status: {error}")),
        }
    }

    /// Shows on a template that has lost its binding that it runs nowhere.
    pub async fn clear(&self, binding: &Binding) {
        if let Err(error) = self.update(binding, &[]).await {
            tracing::debug!(binding = binding.name(), "{error:#}");
        }
    }

    pub fn forget(&self, binding: &Key) {
        self.pruned.lock().remove(binding);
    }

    /// The template, if its status is this binding's to write.
    fn template_of(&self, binding: &Binding) -> Option<Arc<StoredTemplate>> {
        let (index, reference) = (self.index.read(), binding.template());
        let template = index.template(&reference).filter(|template| !template.terminating)?;
        // What an earlier object of this name reported, such as a Job's end, says nothing of this one.
        let mut owners = binding.metadata.owner_references.iter().flatten();
        if owners.any(|it| (&it.kind, &it.name) == (&reference.kind, &reference.name) && it.uid != template.facts.uid) {
            return None;
        }
        // Two bindings of one template would overwrite each other's status without end.
        let is_only_one = index.bindings_of(&reference).count() == 1;
        (is_only_one || is_own(&template.facts, binding)).then(|| template.clone())
    }
}
