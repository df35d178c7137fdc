//! Takes down an object and its dependencies as they are now, as the parts of a revision.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use navarch_api::binding::Binding;
use navarch_api::rollout::{LocalReference, Part};
use navarch_interpreter::{Error, Interpreter};
use navarch_planner::annotation::TEMPLATE_DIGEST;
use navarch_planner::rollout::Content;
use navarch_runtime::aside;

use super::Tracked;
use crate::hub::Hub;
use crate::pipeline::dependencies;
use crate::templates::{GroupKind, StoredTemplate, TemplateKey};

/// The object, then its dependencies.
pub struct Capture(Vec<Piece>);

struct Piece {
    object: TemplateKey,
    resource: LocalReference,
    /// `None` for a dependency whose changes are not staged.
    content: Option<Content>,
}

impl Capture {
    /// `None` while the pipeline would deliver no change, or has yet to look at this one. Its next pass queues us.
    pub async fn take(hub: &Hub, template: &StoredTemplate, bindings: &[Arc<Binding>]) -> anyhow::Result<Option<Self>> {
        let is_current = |binding: &&Arc<Binding>| {
            binding.annotation(TEMPLATE_DIGEST).is_none()
                || !binding.spec.required_by.is_empty()
                || template.facts.is_bound_in(binding)
        };
        if !bindings.iter().any(|binding| is_current(&binding)) {
            return Ok(None);
        }
        let (own, mut needed) = (template.template_key(), BTreeMap::new());
        if bindings.iter().any(|binding| binding.spec.propagate_deps) && !own.key.namespace.is_empty() {
            let references = aside(hub.rules.current().dependencies(&template.value())).await?;
            for dependency in dependencies::within(&own.key.namespace, references) {
                let kind = dependency.key().kind;
                if hub.templates.of_kind(&kind).is_none() && hub.will_list(&kind) {
                    return Ok(None);
                }
                needed.extend(dependency.existing(hub).into_iter().map(|it| (it.template_key(), it)));
            }
        }
        needed.retain(|key, it| *key != own && !it.terminating && hub.skips.template(&it.facts).is_none());
        let is_staged =
            |key: &TemplateKey| ["ConfigMap", "Secret"].iter().any(|it| key.kind == GroupKind::new("v1", it));
        let content = |it: &StoredTemplate| Content::new(it.value(), &hub.override_index.read().select(&it.facts));
        let dependencies = needed.iter().map(|(key, it)| Piece::new(it, is_staged(key).then(|| content(it))));
        Ok(Some(Self([Piece::new(template, Some(content(template)))].into_iter().chain(dependencies).collect())))
    }

    /// The parts, if `rollout` holds all of their content already.
    pub async fn find_in(&self, hub: &Hub, rollout: &Tracked) -> anyhow::Result<Option<Vec<Part>>> {
        let mut parts = Vec::new();
        for piece in &self.0 {
            let stored_as = piece.find(hub, std::slice::from_ref(rollout)).await?;
            if stored_as.is_none() && piece.content.is_some() {
                return Ok(None);
            }
            parts.push(Part { resource: piece.resource.clone(), stored_as });
        }
        Ok(Some(parts))
    }

    /// Stores what no rollout holds yet. Rollouts share the parts of a shared dependency, and so agree on them.
    pub async fn store(&self, hub: &Hub, rollout: Option<&Tracked>) -> anyhow::Result<Vec<Part>> {
        let mut parts = Vec::new();
        for piece in &self.0 {
            let holders: Vec<_> = rollout.cloned().into_iter().chain(hub.rollouts.involving(&piece.object)).collect();
            let stored_as = match (piece.find(hub, &holders).await?, &piece.content) {
                (None, Some(content)) => {
                    let added = hub.rollouts.store.add(&hub.client, &piece.object, content).await;
                    Some(added.with_context(|| format!("cannot store a revision of {}", piece.object))?)
                }
                (found, _) => found,
            };
            parts.push(Part { resource: piece.resource.clone(), stored_as });
        }
        Ok(parts)
    }
}

impl Piece {
    fn new(template: &StoredTemplate, content: Option<Content>) -> Self {
        let (gvk, name) = (&template.facts.gvk, template.facts.name.clone());
        let resource = LocalReference { api_version: gvk.api_version(), kind: gvk.kind.clone(), name };
        Self { object: template.template_key(), resource, content }
    }

    async fn find(&self, hub: &Hub, holders: &[Tracked]) -> Result<Option<String>, Error> {
        let Some(content) = &self.content else { return Ok(None) };
        let names: Vec<_> = holders.iter().flat_map(|rollout| rollout.stored_parts().into_iter().rev()).collect();
        for name in names {
            if let Some(stored) = hub.rollouts.store.get(&name, &self.object)
                && is_same(&hub.rules.current(), content, &stored.content()).await?
            {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }
}

/// Whether the two differ at most in their count of replicas.
pub async fn is_same(rules: &Interpreter, a: &Content, b: &Content) -> Result<bool, Error> {
    if a.is_like(b) {
        return Ok(true);
    }
    let (mut a, mut b) = (a.clone(), b.clone());
    for content in [&mut a, &mut b] {
        let Some(unscaled) = aside(rules.revise_replicas(&content.object, 1)).await? else { return Ok(false) };
        content.object = unscaled;
    }
    Ok(a.is_like(&b))
}
