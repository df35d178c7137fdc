//! One term of the hub's controllers: builds each from what it reads, and runs them while this process leads.
//!
//! Nothing here outlives a term, and all of it can be rebuilt from the hub.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join4};
use navarch_api::keys::{LEADER_LEASE, namespace};
use navarch_planner::{Index, Skips};
use navarch_runtime::{Cache, Client, Controller, Health, Key, Manager, Recorder, Resource, Scope, Term};
use navarch_runtime::{drive, drive_several, together};
use serde::de::IgnoredAny;
use tokio_util::sync::CancellationToken;

use crate::autoscalers::Autoscalers;
use crate::autoscaling::Autoscaling;
use crate::caches::Caches;
use crate::clusters::{Clusters, Credentials, Linker, Probing};
use crate::executor::Executor;
use crate::feed::{Feed, Feeds};
use crate::index::SharedIndex;
use crate::kinds::Kinds;
use crate::members::Members;
use crate::metrics::Metrics;
use crate::pipeline::Pipeline;
use crate::policies::Policies;
use crate::preview::Preview;
use crate::queues::{Queues, Task};
use crate::reactions::Reactions;
use crate::rebalancers::Rebalancers;
use crate::rollouts::{Rollouts, Store};
use crate::rules::Rules;
use crate::services::Services;
use crate::shared_works::{self, SharedWorks};
use crate::status::{Statuses, TemplateStatus};
use crate::unified_auth::UnifiedAuth;
use crate::works::Works;
use crate::{approval, namespaces, profiles, quotas, successes};

const WORKERS: usize = 8;
/// The queues of a replica that waits collect the key of every object that comes and goes, so it starts afresh at times.
const STANDBY_LIMIT: Duration = Duration::from_secs(6 * 3600);

pub struct Options {
    /// This process's name in the leader election. A process that finds it on the Lease resumes at once.
    pub identity: String,
    pub skips: Skips,
    pub probing: Probing,
    pub preview: Preview,
}

/// Runs the controllers whenever this process leads, until `stop` is cancelled.
pub fn run(client: Client, options: Options, health: Health, stop: CancellationToken) -> impl Future<Output = ()> {
    let metrics = Metrics::register(&health);
    let manager = Manager::new(&client, Key::new(namespace::SYSTEM, LEADER_LEASE), options.identity.clone(), &health)
        .unready_until_synced("the hub's objects are still being listed")
        .with_standby_limit(STANDBY_LIMIT);
    let client = manager.fence(&client);
    async move { manager.run(&stop, |term| run_term(term, &client, &options, &metrics)).await }
}

async fn run_term(term: Term, client: &Client, options: &Options, metrics: &Metrics) {
    let (events, event_writer) = Recorder::new(client.clone());
    // Apart from the other Events, so that a burst of successes delays no warning.
    let (successes, success_writer) = Recorder::new(client.clone());
    let hub = Hub::new(client, options, events, metrics);
    let feeds = hub.feeds();
    let synced = async {
        feeds.synced().await;
        hub.kinds.hub_synced.cancel();
        options.preview.follow(&hub.executor.index);
    };
    // Watching writes nothing, so a replica that waits has the templates at hand when its turn comes.
    let watches = join4(feeds.run(client), hub.watch_templates(), event_writer, success_writer);
    term.watch_and_lead(watches, synced, hub.lead(options.probing, successes)).await;
    metrics.stopped_leading();
}

/// What must exist before the caches are listed. No controller is handed this.
struct Hub<'a> {
    metrics: &'a Metrics,
    queues: Arc<Queues>,
    members: Arc<Members>,
    caches: Caches,
    api_services: Cache<IgnoredAny>,
    revisions: Arc<Store>,
    executor: Arc<Executor>,
    kinds: Arc<Kinds>,
    autoscaling: Arc<Autoscaling>,
    policies: Arc<Policies>,
    reactions: Arc<Reactions>,
    rebalancers: Arc<Rebalancers>,
    rollouts: Arc<Rollouts>,
    services: Arc<Services>,
    unified_auth: Arc<UnifiedAuth>,
}

impl<'a> Hub<'a> {
    fn new(client: &Client, options: &Options, events: Recorder, metrics: &'a Metrics) -> Self {
        let (queues, members) = (Arc::<Queues>::default(), Arc::<Members>::default());
        let (routed, notified) = (queues.clone(), members.clone());
        let index = SharedIndex::new(Index::new(options.skips.clone()), move |index, dirty| {
            routed.route(&notified, index, dirty)
        });
        let (caches, api_services) = (Caches::new(&index), Cache::new(Resource::API_SERVICES));
        let works = Works::new(client.clone(), &index);
        let executor = Arc::new(Executor {
            client: client.clone(),
            index: index.clone(),
            shared_works: SharedWorks::new(client.clone(), &index, works.clone()),
            works,
            templates: Arc::default(),
            policies: caches.policies.clone(),
            rules: Arc::new(Rules::new(Some(client.clone()))),
            events: Arc::new(events),
        });
        let kinds = Kinds::new(
            client.clone(),
            index.clone(),
            executor.templates.clone(),
            executor.rules.clone(),
            queues.kinds.clone(),
        );
        caches.policies.both().into_iter().for_each(|policies| kinds.follow_selectors(policies));
        kinds.rediscover_on(&api_services);
        kinds.rediscover_on(&executor.rules.crds);
        let revisions = Store::new(&index, &queues.revisions);
        Self {
            autoscaling: Autoscaling::new(executor.clone(), members.clone()),
            policies: Policies::new(executor.clone(), queues.policies.clone()),
            reactions: Reactions::new(client.clone(), caches.clusters.clone()),
            rebalancers: Rebalancers::new(client.clone(), index, caches.bindings.clone()),
            rollouts: Rollouts::new(
                executor.clone(),
                caches.rollouts.clone(),
                revisions.clone(),
                metrics.rollouts.clone(),
            ),
            services: Services::new(executor.clone()),
            unified_auth: UnifiedAuth::new(executor.clone(), &caches.clusters, &queues.unified_auth),
            metrics,
            queues,
            members,
            caches,
            api_services,
            revisions,
            executor,
            kinds,
        }
    }

    fn feeds(&self) -> Feeds<'_> {
        let others: [&dyn Feed; 8] = [
            &self.executor.shared_works.cache,
            &self.executor.works.cache,
            &self.api_services,
            &self.reactions.taint_policies,
            &self.reactions.remedies,
            &self.rebalancers.cache,
            &*self.unified_auth.roles,
            &*self.unified_auth.role_bindings,
        ];
        let whole = self.caches.all().into_iter().chain(others).chain(self.executor.rules.feeds());
        Feeds(
            whole.map(|feed| (feed, Scope::all())).chain(self.revisions.feeds()).chain(self.services.feeds()).collect(),
        )
    }

    async fn watch_templates(&self) -> Infallible {
        // Templates are listed beside the Works, which take longest.
        for cache in self.caches.policies.both() {
            cache.synced().await;
        }
        let reconcile = |_| self.kinds.clone().reconcile();
        drive(Controller::named("kinds"), &self.metrics.health, &self.queues.kinds, 1, reconcile).await
    }

    async fn lead(&self, probing: Probing, successes: Recorder) -> Infallible {
        let Self { queues, caches, executor, .. } = self;
        let Executor { client, index, works, rules, events, templates, .. } = &**executor;
        rules.rebuild();
        queues.start_draining();
        index.update(Index::mark_misfiled_works);
        successes::subscribe(caches, executor, successes);
        let linker = Linker {
            client: client.clone(),
            index: index.clone(),
            clusters: caches.clusters.clone(),
            members: self.members.clone(),
            rules: rules.clone(),
            events: events.clone(),
            metrics: self.metrics.clone(),
            probing,
            crowd: Default::default(),
            credentials: Credentials::new(),
            leases: Cache::new(Resource::LEASES),
        };
        let role_bindings = self.unified_auth.role_bindings.clone();
        let clusters = Clusters::new(executor.clone(), linker, caches.namespaces.clone(), role_bindings);
        let autoscalers =
            Arc::new(Autoscalers { client: client.clone(), index: index.clone(), templates: templates.clone() });

        let (health, named) = (&self.metrics.health, Controller::named);
        let sync_namespace = |name| namespaces::reconcile(executor.clone(), name);
        let sync_cluster = |_| namespaces::reconcile_clusters(executor.clone(), queues.clone());
        let quota = |key| quotas::reconcile(executor.clone(), caches.quotas.clone(), key);
        let finalizer = |key| works.clone().settle_finalizer(key);
        let unified_auth = |_| self.unified_auth.clone().reconcile();
        let controllers: Vec<BoxFuture<'_, Infallible>> = vec![
            self.propagate().boxed(),
            self.rollouts.clone().run(health, &queues.rollouts, &queues.revisions).boxed(),
            self.autoscaling.clone().run(health).boxed(),
            self.policies.clone().run(health).boxed(),
            self.reactions.clone().run(health).boxed(),
            self.rebalancers.clone().run(health).boxed(),
            self.services.clone().run(health, queues).boxed(),
            drive(named("namespace"), health, &queues.namespaces, 4, sync_namespace).boxed(),
            drive(named("cluster-namespaces"), health, &queues.cluster_namespaces.queue, 1, sync_cluster).boxed(),
            drive(named("cluster"), health, &queues.clusters, 4, |it| clusters.clone().reconcile(it)).boxed(),
            clusters.watch().boxed(),
            drive(named("work-finalizer"), health, &queues.work_finalizers, WORKERS, finalizer).boxed(),
            drive(named("unified-auth"), health, &queues.unified_auth.queue, 1, unified_auth).boxed(),
            drive(named("quota"), health, &queues.quotas, 2, quota).boxed(),
            drive(named("autoscalers"), health, &queues.autoscalers, 2, |it| autoscalers.clone().reconcile(it)).boxed(),
            approval::run(client, &caches.clusters, health).boxed(),
            crate::join_secrets::run(client, &caches.clusters, events, health).boxed(),
            crate::members_only::run(client, health).boxed(),
            crate::registries::run(client, &caches.clusters, health).boxed(),
            profiles::run(client, &caches.clusters, rules, events, health).boxed(),
            rules.follow(|changes| index.update(|index| index.rules_changed(|gvk| changes.covers(gvk)))).boxed(),
        ];
        together(controllers).await
    }

    /// Delivers templates, and writes their status.
    async fn propagate(&self) -> Infallible {
        let Executor { client, index, works, rules, events, templates, .. } = &*self.executor;
        let (bindings, queues, health) = (&self.caches.bindings, &self.queues, &self.metrics.health);
        let template_status = Arc::new(TemplateStatus {
            client: client.clone(),
            index: index.clone(),
            templates: templates.clone(),
            rules: rules.clone(),
            events: events.clone(),
            pruned: Default::default(),
        });
        let statuses = Arc::new(Statuses {
            client: client.clone(),
            index: index.clone(),
            bindings: bindings.clone(),
            template_status: template_status.clone(),
            events: events.clone(),
            queue: queues.tasks.clone(),
            waits: Default::default(),
        });
        let pipeline = Arc::new(Pipeline {
            executor: self.executor.clone(),
            bindings: bindings.clone(),
            template_status,
            queue: queues.tasks.clone(),
            metrics: self.metrics.clone(),
        });
        let controllers = ["pipeline", "binding-status", "work-status"].map(Controller::named);
        let owner = |task: &Task| match task {
            Task::Template(_) => 0,
            Task::TemplateStatus(_) | Task::BindingStatus(_) => 1,
            Task::Checkpoint(_) | Task::Upkeep(_) => 2,
        };
        let reconcile = |task| match task {
            Task::Template(template) => pipeline.clone().reconcile(template).boxed(),
            Task::TemplateStatus(binding) => statuses.clone().reconcile_template(binding).boxed(),
            Task::BindingStatus(binding) => statuses.clone().reconcile_binding(binding).boxed(),
            Task::Checkpoint(work) => works.clone().checkpoint(work).boxed(),
            Task::Upkeep(name) => shared_works::keep_up(self.executor.clone(), name).boxed(),
        };
        let orphans = |binding| pipeline.clone().reconcile_orphans(binding);
        let reservations = |binding| pipeline.clone().refresh_reservation(binding);
        let all = vec![
            drive_several(&controllers, owner, health, &queues.tasks, WORKERS, reconcile).boxed(),
            drive(Controller::named("orphans"), health, &queues.orphans, 2, orphans).boxed(),
            drive(Controller::named("ledger"), health, &queues.reservations, 1, reservations).boxed(),
        ];
        together(all).await
    }
}
