//! What stays in a member when a StatefulSet leaves it: the claims that it has made, and what it needs if it stays too.

use navarch_api::keys::{annotation, label};
use navarch_api::removal::{Released, Removal, holds_data, may_serve_stateful_set};
use navarch_api::{Key, ObjectRef};
use navarch_runtime::{Error, Patch, Resource, Scope, aside};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::Member;
use crate::delivery::Intent;
use crate::occupants::{CLAIMS, Listed, list};

impl Member {
    /// Marks the claims that a StatefulSet leaves behind, so that `prune` lists them and their namespace stays.
    pub(crate) async fn release_claims(&self, set: &Value, reason: Removal) -> Result<(), Error> {
        let is_disposable = set["metadata"]["annotations"][annotation::HOLDS_DATA] == "false";
        let Some(hub) = self.context.hub.clone().filter(|_| !is_disposable) else { return Ok(()) };
        for claim in self.claims_of(set).await? {
            if claim.label(label::MANAGED).is_none() && claim.label(label::RELEASED).is_none() {
                let mark = Released { hub: hub.clone(), reason, stateful_set: Some(Key::of(set).name) };
                self.mark_claim(&claim, Some(mark)).await?;
            }
        }
        Ok(())
    }

    /// Takes that mark off, before the StatefulSet is made again.
    pub(crate) async fn take_claims_back(&self, set: &Value) -> Result<(), Error> {
        for claim in self.claims_of(set).await? {
            let mark = claim.annotation(annotation::RELEASED).and_then(Released::decode);
            if mark.is_some_and(|mark| mark.stateful_set.is_some()) {
                self.mark_claim(&claim, None).await?;
            }
        }
        Ok(())
    }

    /// The StatefulSet that is released, or about to be, and whose pods cannot run without the object.
    pub(crate) async fn released_user_of(&self, object: &ObjectRef) -> anyhow::Result<Option<ObjectRef>> {
        if !may_serve_stateful_set(object) {
            return Ok(None);
        }
        for listed in self.visible(&Resource::STATEFUL_SETS, &object.namespace).await? {
            let delivery = listed.annotation(annotation::WORK_NAME).and_then(|it| self.context.deliveries.get(it));
            let is_leaving =
                delivery.is_some_and(|it| it.intent == Intent::Remove && it.removal != Removal::TemplateDeleted);
            if !is_leaving && listed.label(label::RELEASED).is_none() {
                continue;
            }
            let set = self.client.get::<Value>(&listed.resource, &listed.object.key()).await?;
            let Some(set) = set.filter(holds_data) else { continue };
            let needed = aside(self.rules().dependencies(&set)).await?;
            let is_governing = object.kind == "Service" && set["spec"]["serviceName"] == object.name.as_str();
            if is_governing || needed.iter().any(|it| it.kind == object.kind && it.name == object.name) {
                return Ok(Some(listed.object));
            }
        }
        Ok(None)
    }

    /// Nothing for another kind. A claim is named after its template, its StatefulSet and its pod's ordinal.
    async fn claims_of(&self, set: &Value) -> Result<Vec<Listed>, Error> {
        let (object, templates) = (ObjectRef::of(set), set["spec"]["volumeClaimTemplates"].as_array());
        let Some(templates) = templates.filter(|_| object.is("apps", "StatefulSet")) else { return Ok(Vec::new()) };
        let names = templates.iter().filter_map(|template| template["metadata"]["name"].as_str());
        let prefixes = Vec::from_iter(names.map(|name| format!("{name}-{}-", object.name)));
        let mut claims = self.visible(&CLAIMS, &object.namespace).await?;
        claims.retain(|it| {
            prefixes
                .iter()
                .filter_map(|prefix| it.object.name.strip_prefix(prefix))
                .any(|ordinal| ordinal.parse::<u32>().is_ok())
        });
        Ok(claims)
    }

    /// What we may not list, we have neither delivered nor marked.
    async fn visible(&self, resource: &Resource, namespace: &str) -> Result<Vec<Listed>, Error> {
        match list(&self.client, resource, &Scope::namespace(namespace)).await {
            Err(error) if error.lacks_right() => Ok(Vec::new()),
            listed => listed,
        }
    }

    async fn mark_claim(&self, claim: &Listed, mark: Option<Released>) -> Result<(), Error> {
        let labels = json!({label::RELEASED: mark.as_ref().map(|_| "true")});
        let annotations = json!({annotation::RELEASED: mark.as_ref().map(Released::encode)});
        let patch = json!({"metadata": {"uid": claim.metadata.uid, "labels": labels, "annotations": annotations}});
        self.count_write("release");
        self.client.patch::<IgnoredAny>(&CLAIMS.path(&claim.object.key()), Patch::Merge, &patch).await.map(drop)
    }
}
