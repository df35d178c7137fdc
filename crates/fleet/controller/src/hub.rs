//! All that the controllers know of the hub: its caches, the indexes beside them, and the queues that they feed.
//!
//! Nothing here outlives a term as leader, and all of it can be rebuilt from the hub.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use futures::FutureExt;
use futures::future::BoxFuture;
use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::kinds;
use navarch_api::overrides::Override;
use navarch_api::policy::Policy;
use navarch_api::quota::Quota;
use navarch_api::reaction::{Remedy, TaintPolicy};
use navarch_api::rebalancer::Rebalancer;
use navarch_planner::{Fleet, Overrides, Policies, Skips};
use navarch_runtime::{Cache, Client, Error, Key, Queue, Recorder, Resource, Scope, Served, Subject, together};
use parking_lot::{Mutex, RwLock};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::backlog::Backlog;
use crate::clusters::Probing;
use crate::clusters::impersonation::{ProxyGrant, RoleBinding};
use crate::index::Index;
use crate::member::{Member, Pace, Upstream};
use crate::metrics::Metrics;
use crate::namespaces::StoredNamespace;
use crate::pipeline::{Echoes, Ledger, Precedence};
use crate::rollouts::Rollouts;
use crate::rules::Rules;
use crate::scoped::{Scoped, typed};
use crate::status::{self, Progress};
use crate::templates::{GroupKind, TemplateKey, Templates};
use crate::works::{Rights, StoredWork, Works};
use crate::{Options, STATUS_WORKERS, resources, triggers};

pub struct Hub {
    pub client: Client,
    pub skips: Skips,
    pub probing: Probing,
    pub events: Arc<Recorder>,
    /// Apart from `events`, so that a burst of successes delays no warning.
    pub successes: Recorder,
    pub metrics: Metrics,
    pub queues: Queues,
    /// Holds status back while templates wait to be delivered.
    pub backlog: Backlog<Key>,

    pub clusters: Arc<Cache<Cluster>>,
    pub policies: Scoped<Policy>,
    pub overrides: Scoped<Override>,
    pub bindings: Scoped<Binding>,
    pub works: Arc<Works>,
    pub templates: Templates,
    pub namespaces: Cache<StoredNamespace>,
    pub quotas: Cache<Quota>,
    pub taint_policies: Cache<TaintPolicy>,
    pub remedies: Cache<Remedy>,
    pub rebalancers: Cache<Rebalancer>,
    pub priority_classes: Cache<PriorityClass>,
    pub roles: Cache<ProxyGrant>,
    pub role_bindings: Cache<RoleBinding>,
    pub api_services: Cache<IgnoredAny>,
    pub rules: Arc<Rules>,
    pub rollouts: Rollouts,

    pub fleet: RwLock<Fleet>,
    pub policy_index: RwLock<Policies>,
    pub override_index: RwLock<Overrides>,
    pub bindings_by_template: Index<TemplateKey, Key>,
    /// The bindings that depend on an object. One that selects by label is filed under an empty name.
    pub parents_by_dependency: Index<TemplateKey, Key>,
    pub works_by_binding: Index<Key, Key>,
    /// The policies that name a priority class.
    pub prioritised: RwLock<BTreeSet<Key>>,

    pub precedence: Precedence,
    pub template_echoes: Echoes<TemplateKey>,
    pub binding_echoes: Echoes<Key>,
    /// Counts the changes that looked for the bindings that they concern, which misses one that is being created.
    pub searches: AtomicU64,
    pub ledger: Mutex<Ledger>,
    pub progress: Mutex<HashMap<Key, Progress>>,
    pub members: RwLock<HashMap<String, Weak<Member>>>,
}

#[derive(Default)]
pub struct Queues {
    pub templates: Arc<Queue<TemplateKey>>,
    /// Bindings whose status may be out of date.
    pub statuses: Arc<Queue<Key>>,
    /// Bindings that Works name, and that may not exist.
    pub orphans: Arc<Queue<Key>>,
    /// Bindings whose reservations may have ended.
    pub ledger: Arc<Queue<Key>>,
    /// Works whose finalizer an agent may be waiting for the hub to add or remove.
    pub finalizers: Arc<Queue<Key>>,
    pub policies: Arc<Queue<Key>>,
    pub namespaces: Arc<Queue<String>>,
    /// Clusters that may lack a namespace, or need it rendered again.
    pub unfurnished: Arc<Queue<String>>,
    pub clusters: Arc<Queue<String>>,
    pub impersonation: Arc<Queue<String>>,
    /// Clusters whose taints or remedy actions may be out of date.
    pub reactions: Arc<Queue<String>>,
    pub quotas: Arc<Queue<Key>>,
    pub rebalancers: Arc<Queue<Key>>,
    /// Namespaces whose templates may have to follow an autoscaler.
    pub autoscalers: Arc<Queue<String>>,
    pub kinds: Arc<Queue<All>>,
    pub rules: Arc<Queue<All>>,
}

/// The only key of a controller that looks at everything each time.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct All;

impl fmt::Display for All {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("all")
    }
}

#[derive(Deserialize)]
pub struct PriorityClass {
    #[serde(default)]
    pub value: i32,
}

impl Hub {
    pub fn new(
        client: Client,
        options: &Options,
        events: Recorder,
        successes: Recorder,
        metrics: Metrics,
    ) -> Arc<Self> {
        let hub = Arc::new(Self {
            skips: options.skips.clone(),
            probing: options.probing,
            events: Arc::new(events),
            successes,
            metrics,
            queues: Queues::default(),
            backlog: Backlog::default(),
            clusters: Arc::new(Cache::decoding(resources::CLUSTERS, navarch_membership::decode_cluster)),
            policies: Scoped::new(&kinds::PROPAGATION_POLICY, &kinds::CLUSTER_PROPAGATION_POLICY, |it: &mut Policy| {
                &mut it.metadata
            }),
            overrides: Scoped::new(&kinds::OVERRIDE_POLICY, &kinds::CLUSTER_OVERRIDE_POLICY, |it: &mut Override| {
                &mut it.metadata
            }),
            bindings: Scoped::new(&kinds::RESOURCE_BINDING, &kinds::CLUSTER_RESOURCE_BINDING, |it: &mut Binding| {
                &mut it.metadata
            }),
            works: Arc::new(Works::new(client.clone(), Rights::Hub)),
            templates: Templates::default(),
            namespaces: Cache::decoding(Resource::NAMESPACES, StoredNamespace::decode),
            quotas: typed(&kinds::QUOTA, |it: &mut Quota| &mut it.metadata),
            taint_policies: typed(&kinds::TAINT_POLICY, |it: &mut TaintPolicy| &mut it.metadata),
            remedies: typed(&kinds::REMEDY, |it: &mut Remedy| &mut it.metadata),
            rebalancers: typed(&kinds::REBALANCER, |it: &mut Rebalancer| &mut it.metadata),
            priority_classes: Cache::new(resources::PRIORITY_CLASSES),
            roles: Cache::decoding(Resource::CLUSTER_ROLES, ProxyGrant::decode),
            role_bindings: Cache::new(Resource::CLUSTER_ROLE_BINDINGS),
            api_services: Cache::new(Resource::API_SERVICES),
            rules: Arc::new(Rules::new(Some(client.clone()))),
            rollouts: Rollouts::default(),
            fleet: RwLock::default(),
            policy_index: RwLock::default(),
            override_index: RwLock::default(),
            bindings_by_template: Index::default(),
            parents_by_dependency: Index::default(),
            works_by_binding: Index::default(),
            prioritised: RwLock::default(),
            precedence: Precedence::default(),
            template_echoes: Echoes::default(),
            binding_echoes: Echoes::default(),
            searches: AtomicU64::default(),
            ledger: Mutex::default(),
            progress: Mutex::default(),
            members: RwLock::default(),
            client,
        });
        triggers::subscribe(&hub);
        crate::rollouts::subscribe(&hub);
        crate::autoscalers::subscribe(&hub);
        hub
    }

    /// Keeps every cache current.
    pub async fn watch(&self) -> Infallible {
        let scope = Scope::all();
        together(self.feeds().into_iter().map(|feed| feed.run(&self.client, &scope)).collect()).await
    }

    /// Returns once every cache has been listed. Before that, an object that is missing means nothing.
    pub async fn synced(&self) {
        for feed in self.feeds() {
            feed.synced().await;
        }
    }

    fn feeds(&self) -> Vec<&dyn Feed> {
        let own: Vec<&dyn Feed> = vec![
            &*self.clusters,
            &self.policies.namespaced,
            &self.policies.global,
            &self.overrides.namespaced,
            &self.overrides.global,
            &self.bindings.namespaced,
            &self.bindings.global,
            &self.works.cache,
            &self.namespaces,
            &self.quotas,
            &self.taint_policies,
            &self.remedies,
            &self.rebalancers,
            &self.priority_classes,
            &self.roles,
            &self.role_bindings,
            &self.api_services,
            &self.rules.customizations,
            &self.rules.webhooks,
            &self.rules.crds,
        ];
        own.into_iter().chain(self.rollouts.feeds()).collect()
    }

    pub fn cluster(&self, name: &str) -> Option<Arc<Cluster>> {
        self.clusters.get(&Key::cluster(name))
    }

    /// The Cluster, unless it is leaving the fleet and so takes no more Works.
    pub fn open_cluster(&self, name: &str) -> Option<Arc<Cluster>> {
        self.cluster(name).filter(|cluster| !cluster.is_terminating())
    }

    pub fn member(&self, cluster: &str) -> Option<Arc<Member>> {
        self.members.read().get(cluster)?.upgrade()
    }

    pub fn bindings_of(&self, template: &TemplateKey) -> Vec<Arc<Binding>> {
        self.bindings_by_template.get(template).iter().filter_map(|key| self.bindings.get(key)).collect()
    }

    pub fn binding_subject(&self, binding: &Binding) -> Subject {
        let key = navarch_runtime::finalizers::key_of(&binding.metadata);
        crate::subject(self.bindings.cache(&key).resource(), &key, binding.metadata.uid.as_deref().unwrap_or_default())
    }

    /// In the order of their clusters' names.
    pub fn works_of(&self, binding: &Key) -> Vec<Arc<StoredWork>> {
        self.works_by_binding.get(binding).iter().filter_map(|key| self.works.get(key)).collect()
    }

    /// Whether a kind that has been named, and whose templates are not all known yet, is worth waiting for.
    pub fn will_list(&self, kind: &GroupKind) -> bool {
        let discovery = self.templates.discovery();
        let is_propagated = |it: &Served| it.watchable && self.skips.api(&kind.at(&it.resource.version)).is_none();
        discovery.served.is_empty() || discovery.preferred(&kind.group, &kind.kind).is_some_and(is_propagated)
    }

    pub fn is_busy(&self) -> bool {
        self.queues.templates.depth() > 0
    }

    /// Falls each time that a part of the fleet has got through its deliveries.
    pub fn load(&self) -> usize {
        let members = self.members.read();
        let delivering = members.values().filter_map(Weak::upgrade).filter(|member| member.is_delivering());
        if self.is_busy() { usize::MAX } else { delivering.count() }
    }

    pub fn upstream(self: &Arc<Self>) -> Upstream {
        Upstream {
            works: self.works.clone(),
            rules: self.rules.clone(),
            events: self.events.clone(),
            metrics: self.metrics.clone(),
            hub: Some(self.clone()),
        }
    }
}

impl Pace for Hub {
    fn is_busy(&self) -> bool {
        self.is_busy()
    }

    fn is_foretelling(&self) -> bool {
        self.queues.statuses.depth() > STATUS_WORKERS
    }

    fn can_wait(&self, binding: &Key) -> bool {
        status::can_wait(self, binding)
    }

    fn reconsider(&self, binding: &Key) {
        if status::is_foretold(self, binding) {
            self.queues.statuses.add(binding.clone());
        }
    }
}

/// A cache, whatever it holds.
pub trait Feed: Sync {
    fn run<'a>(&'a self, client: &'a Client, scope: &'a Scope) -> BoxFuture<'a, Infallible>;
    fn synced(&self) -> BoxFuture<'_, ()>;
}

impl<T: Send + Sync + 'static> Feed for Cache<T> {
    fn run<'a>(&'a self, client: &'a Client, scope: &'a Scope) -> BoxFuture<'a, Infallible> {
        Cache::run(self, client, scope).boxed()
    }

    fn synced(&self) -> BoxFuture<'_, ()> {
        let wait = async {
            if let Err(error) = self.try_synced().await {
                let hint = if Error::is_not_found(&error) { "; is this a hub that navarch installed?" } else { "" };
                tracing::warn!("cannot list the hub's {} yet: {error}{hint}", self.resource().plural);
            }
            Cache::synced(self).await;
        };
        wait.boxed()
    }
}
