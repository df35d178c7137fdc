//! The watches whose objects the planner reads, each feeding the index. Those of templates are in `kinds`.

use std::sync::Arc;

use jiff::Timestamp;
use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::kinds;
use navarch_api::overrides::Override;
use navarch_api::policy::Policy;
use navarch_api::quota::Quota;
use navarch_api::rollout::{self, RolloutPolicy, StagedRollout};
use navarch_planner::StoredNamespace;
use navarch_runtime::{Cache, Resource};
use serde::Deserialize;

use crate::feed::Feed;
use crate::index::SharedIndex;
use crate::resources;
use crate::scoped::{Scoped, typed};
use crate::templates::typed_value;

pub struct Caches {
    pub clusters: Arc<Cache<Cluster>>,
    pub namespaces: Arc<Cache<StoredNamespace>>,
    pub policies: Arc<Scoped<Policy>>,
    pub bindings: Arc<Scoped<Binding>>,
    pub quotas: Arc<Cache<Quota>>,
    pub rollouts: Arc<Cache<StagedRollout>>,
    overrides: Scoped<Override>,
    rollout_policies: Scoped<RolloutPolicy>,
    priority_classes: Cache<PriorityClass>,
}

#[derive(Deserialize)]
struct PriorityClass {
    #[serde(default)]
    value: i32,
}

impl Caches {
    pub fn new(index: &Arc<SharedIndex>) -> Self {
        let decode_namespace = |json: &str| Ok(StoredNamespace::new(typed_value(&Resource::NAMESPACES, json)?));
        let decode_binding = |json: &str| serde_json::from_str(json).map(navarch_planner::condense);
        let caches = Self {
            clusters: Arc::new(Cache::decoding(resources::CLUSTERS, navarch_membership::decode_cluster)),
            namespaces: Arc::new(Cache::decoding(Resource::NAMESPACES, decode_namespace)),
            policies: Arc::new(Scoped::new(
                &kinds::PROPAGATION_POLICY,
                &kinds::CLUSTER_PROPAGATION_POLICY,
                |it: &mut Policy| &mut it.metadata,
            )),
            bindings: Arc::new(Scoped {
                namespaced: Cache::decoding(resources::of(&kinds::RESOURCE_BINDING), decode_binding),
                global: Cache::decoding(resources::of(&kinds::CLUSTER_RESOURCE_BINDING), decode_binding),
            }),
            quotas: Arc::new(typed(&kinds::QUOTA, |it: &mut Quota| &mut it.metadata)),
            rollouts: Arc::new(typed(&rollout::STAGED_ROLLOUT, |it: &mut StagedRollout| &mut it.metadata)),
            overrides: Scoped::new(&kinds::OVERRIDE_POLICY, &kinds::CLUSTER_OVERRIDE_POLICY, |it: &mut Override| {
                &mut it.metadata
            }),
            rollout_policies: Scoped::new(&rollout::POLICY, &rollout::CLUSTER_POLICY, |it: &mut RolloutPolicy| {
                &mut it.metadata
            }),
            priority_classes: Cache::new(resources::PRIORITY_CLASSES),
        };
        caches.feed(index);
        caches
    }

    pub fn all(&self) -> [&dyn Feed; 13] {
        [
            &*self.clusters,
            &*self.namespaces,
            &self.policies.namespaced,
            &self.policies.global,
            &self.bindings.namespaced,
            &self.bindings.global,
            &*self.quotas,
            &*self.rollouts,
            &self.overrides.namespaced,
            &self.overrides.global,
            &self.rollout_policies.namespaced,
            &self.rollout_policies.global,
            &self.priority_classes,
        ]
    }

    fn feed(&self, index: &Arc<SharedIndex>) {
        index.follow(&self.clusters, |index, key, cluster| index.set_cluster(&key.name, cluster));
        index.follow(&self.namespaces, |index, key, namespace| index.set_namespace(&key.name, namespace));
        index.follow(&self.quotas, |index, key, quota| index.set_quota(key, quota));
        index.follow(&self.rollouts, |index, key, rollout| index.set_rollout(key, rollout));
        index.follow(&self.priority_classes, |index, key, class| {
            index.set_priority_class(&key.name, class.map(|it| it.value))
        });
        for cache in self.policies.both() {
            // A claim needs the policy's permanent id, which the policy controller adds if admission has not.
            index.follow(cache, |index, key, policy| {
                index.set_policy(key, policy.filter(|it| it.permanent_id().is_some()))
            });
        }
        for cache in self.bindings.both() {
            index.follow(cache, |index, key, binding| index.set_binding(key, binding, Timestamp::now()));
        }
        for cache in self.overrides.both() {
            index.follow(cache, |index, key, policy| index.set_override(key, policy));
        }
        for cache in self.rollout_policies.both() {
            index.follow(cache, |index, key, policy| index.set_rollout_policy(key, policy));
        }
    }
}
