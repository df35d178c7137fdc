//! What is wrong with a rollout policy that only the rest of the hub can show.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use navarch_api::Gvk;
use navarch_api::config::ResourceInterpreterCustomization as Customization;
use navarch_api::kinds::INTERPRETER_CUSTOMIZATION as KIND;
use navarch_api::policy::ResourceSelector;
use navarch_api::rollout::{CLUSTER_POLICY, POLICY, RolloutPolicy, cycle, split_release};
use navarch_api::tracking::deployed_with;
use navarch_api::validate::Fault;
use navarch_interpreter::{Interpreter, Operation};
use navarch_runtime::{Client, Error, Key, METADATA_ONLY, Resource, Scope};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::Admission;
use crate::kinds::AGE_TO_PASS;
use crate::members::CLUSTERS;

const CLUSTERS_CHECKED: usize = 32;

impl Admission {
    pub(super) async fn release_cycle(&self, policy: &RolloutPolicy) -> Result<Option<Fault>, Error> {
        if policy.spec.release.as_ref().is_none_or(|release| release.after.is_empty()) {
            return Ok(None);
        }
        let mut others = Vec::new();
        for kind in [POLICY, CLUSTER_POLICY] {
            let resource = Resource::cluster(kind.group, kind.version, kind.kind, kind.plural);
            others.extend(self.hub.list::<RolloutPolicy>(&resource, &Scope::all()).await?);
        }
        Ok(cycle(policy, others.iter()))
    }

    /// A slip in the canary's name would make the next stage the first.
    pub(super) async fn unknown_clusters(&self, policy: &RolloutPolicy) -> Vec<Fault> {
        let stages = policy.spec.stages.iter().enumerate();
        let named = stages
            .flat_map(|(index, it)| it.clusters.iter().flat_map(|it| &it.cluster_names).map(move |name| (index, name)));
        let check = async |(index, name): (usize, &String)| {
            let found = self.hub.get::<IgnoredAny>(&CLUSTERS, &Key::cluster(name)).await;
            let problem = format!(
                "there is no cluster {name}; check the spelling, since a stage without clusters is passed over"
            );
            matches!(found, Ok(None)).then(|| Fault { field: format!("spec.stages[{index}].clusters"), problem })
        };
        join_all(named.take(CLUSTERS_CHECKED).map(check)).await.into_iter().flatten().collect()
    }

    /// For a policy without `release`. One page of each kind is looked at.
    pub(super) async fn split_releases(&self, policy: &RolloutPolicy) -> Vec<Fault> {
        let selectors = &policy.spec.resource_selectors;
        let selected = join_all(selectors.iter().map(|selector| self.selected(policy, selector))).await;
        let mut applications = BTreeMap::<String, BTreeSet<_>>::new();
        for (selector, objects) in selectors.iter().zip(selected) {
            for object in objects.unwrap_or_default() {
                let Some(application) = deployed_with(&object) else { continue };
                applications.entry(application).or_default().insert((&selector.kind, Key::of(&object)));
            }
        }
        let split = applications.into_iter().filter(|(_, objects)| objects.len() > 1).take(3);
        split
            .map(|(name, objects)| Fault { field: "spec".into(), problem: split_release(&name, objects.len()) })
            .collect()
    }

    async fn selected(&self, policy: &RolloutPolicy, selector: &ResourceSelector) -> Option<Vec<Value>> {
        let (kinds, gvk) = (self.kinds.as_of(AGE_TO_PASS).await.ok()?, Gvk::new(&selector.api_version, &selector.kind));
        let resource = &kinds.preferred(&gvk.group, &gvk.kind)?.resource;
        let scope = match policy.namespace().unwrap_or(&selector.namespace) {
            "" => Scope::all(),
            namespace if resource.namespaced => Scope::namespace(namespace),
            _ => return None,
        };
        let scope = match (&selector.label_selector, selector.name.as_str()) {
            (Some(labels), "") => scope.labels(labels.to_string()),
            (None, "") => scope,
            (_, name) => scope.fields(format!("metadata.name={name}")),
        };
        let page = self.hub.page_as(resource, &scope, "", METADATA_ONLY).await.ok()?;
        serde_json::from_value(serde_json::from_slice::<Value>(&page).ok()?["items"].take()).ok()
    }
}

/// A warning is not worth failing a request for, so customizations that cannot be listed are left out.
pub(super) async fn without_health_rule(hub: &Client, policy: &RolloutPolicy) -> Vec<Fault> {
    let resource = Resource::cluster(KIND.group, KIND.version, KIND.kind, KIND.plural);
    let custom: Vec<Customization> = hub.list(&resource, &Scope::all()).await.unwrap_or_default();
    let built_in = Interpreter::default();
    let rules = custom.iter().fold(built_in.builder(), |builder, rules| builder.customization(rules)).build();
    let selected = policy.spec.resource_selectors.iter().map(|it| Gvk::new(&it.api_version, &it.kind)).enumerate();
    let unjudged = selected.filter(|(_, gvk)| rules.layer(gvk, Operation::InterpretHealth).is_none());
    let warning = |(index, gvk): (usize, Gvk)| Fault {
        field: format!("spec.resourceSelectors[{index}]"),
        problem: format!(
            "{} has no built-in or scripted health rule; without a webhook for it, a copy counts as healthy once applied",
            gvk.kind
        ),
    };
    unjudged.map(warning).collect()
}
