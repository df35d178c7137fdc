//! The stages that an object's changes go through, and the live rollout of one object.

use std::collections::BTreeMap;

use navarch_api::rollout::{STAGED_ROLLOUT, StagedRollout};
use navarch_api::{Gvk, ObjectRef, names};
use navarch_interpreter::Operation;
use navarch_planner::rollout::{Outline, outline};
use navarch_planner::{Fleet, PolicyRef, Template};
use navarch_runtime::{Client, Key, Resource};
use serde::Serialize;

use crate::hub::Hub;
use crate::world::World;
use crate::{Error, Story, spelling};

/// How any change of an object is staged.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stages {
    pub policy: PolicyRef,
    /// The workload that the policy selects, if the object is only its dependency.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub with: Option<ObjectRef>,
    /// Whether its first delivery, and its deletion, go through the stages too.
    pub first_delivery: bool,
    pub deletion: bool,
    pub stages: Vec<Outline>,
}

pub(crate) fn add_stages(world: &World, fleet: &Fleet, template: &Template, story: &mut Story) {
    let Some(policy) = world.rollout_policies.select(template).filter(|_| !story.clusters.is_empty()) else { return };
    let stages = outline(&policy.spec, fleet, story.clusters.iter().map(|placed| placed.name.as_str()));
    let (namespace, name) = (policy.namespace().map(str::to_owned), policy.name().to_owned());
    story.rollout = Some(Stages {
        policy: PolicyRef { kind: policy.kind(), namespace, name },
        with: None,
        first_delivery: policy.spec.stage_first_delivery,
        deletion: policy.spec.stage_deletion,
        stages,
    });
    if world.interpreter.layer(&template.gvk, Operation::InterpretHealth).is_none() {
        story.warn("its kind has no health rule, so its rollout takes a copy for healthy once it is applied");
    }
}

/// ConfigMaps and Secrets change together with the staged workloads that need them.
pub(crate) fn stage_dependencies(stories: &mut BTreeMap<ObjectRef, Story>) {
    let mut followers = Vec::new();
    for (id, story) in &*stories {
        let Some(stages) = &story.rollout else { continue };
        let staged = story.dependencies.iter().filter(|it| it.api_version == "v1");
        for dependency in staged.filter(|it| matches!(it.kind.as_str(), "ConfigMap" | "Secret")) {
            let follower = ObjectRef::new(Gvk::new("v1", &dependency.kind), &id.namespace, &dependency.name);
            followers.push((follower, Stages { with: Some(id.clone()), ..stages.clone() }));
        }
    }
    for (id, stages) in followers {
        stories.entry(id).and_modify(|story| _ = story.rollout.get_or_insert(stages));
    }
}

/// An object that may have a rollout.
pub struct RolloutTarget {
    pub id: ObjectRef,
    /// Where the hub serves the object itself.
    pub resource: Resource,
}

impl RolloutTarget {
    pub const ROLLOUTS: Resource =
        Resource::namespaced(STAGED_ROLLOUT.group, STAGED_ROLLOUT.version, STAGED_ROLLOUT.kind, STAGED_ROLLOUT.plural);

    /// `kind` is spelt as for `kubectl`. `namespace` is ignored for a cluster-scoped kind.
    pub async fn resolve(client: &Client, kind: &str, namespace: &str, name: &str) -> Result<Self, Error> {
        Self::within(&Hub::connect(client).await?, kind, namespace, name)
    }

    pub(crate) fn within(hub: &Hub, kind: &str, namespace: &str, name: &str) -> Result<Self, Error> {
        let resource = spelling::resolve(&hub.discovery, kind)?.resource.clone();
        let gvk = Gvk::new(&resource.api_version(), &resource.kind);
        Ok(Self { id: ObjectRef::new(gvk, if resource.namespaced { namespace } else { "" }, name), resource })
    }

    pub async fn rollout(&self, client: &Client) -> Result<Option<StagedRollout>, Error> {
        let ObjectRef { namespace, kind, group, name } = &self.id;
        for candidate in
            [names::binding_name(kind, name), names::alternative_binding_name(group, kind, namespace, name)]
        {
            let found = client
                .get::<StagedRollout>(&Self::ROLLOUTS, &Key::new(StagedRollout::home(namespace), candidate))
                .await;
            let found = found.map_err(|source| Error::Hub { what: format!("the rollout of {}", self.id), source })?;
            if let Some(rollout) = found.filter(|it| it.object() == self.id) {
                return Ok(Some(rollout));
            }
        }
        Ok(None)
    }
}
