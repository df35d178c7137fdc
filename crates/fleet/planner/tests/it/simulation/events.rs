//! What can happen to a hub: its user's edits, its clusters' outages, time, and restarts.

use navarch_api::Key;
use proptest::bool::weighted;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::controllers::{Controllers, Member};
use super::settled;
use crate::fixture::{AGGREGATED, DYNAMIC, EVEN};
use crate::hub::{CLUSTERS, Hub, NAMESPACE, claim, config_map, deployment};

type Name = &'static str;

const WORKLOADS: [Name; 2] = ["web", "api"];
const CONFIGS: [Name; 2] = ["env", "tls"];
const TAINT: &str = "taints: [{key: down, effect: NoExecute, timeAdded: NOW}]";
const ONE_CLUSTER: &str = "spreadConstraints: [{spreadByField: cluster, minGroups: 1, maxGroups: 1}]";

#[derive(Clone, Debug)]
pub enum Event {
    Deploy {
        name: Name,
        replicas: i32,
        cpu: i32,
        config: Name,
    },
    Scale(Name, i32),
    Edit(Name, u8),
    Configure(Name, u8),
    Delete(Name),
    /// Each template has a policy of its own name.
    SetPolicy(Name, Terms),
    DeletePolicy(Name),
    /// Adds a label in one cluster.
    Override(Option<Name>),
    Quota(Option<i32>),
    Confine(Option<&'static str>),
    Cluster(Name, Outage),
    /// Creates the claim that both workloads mount, or deletes it.
    Claim(bool),
    /// Deletes the bindings, or the Works, whose position is in the mask. All bits are a whole folder.
    DeleteBindings(u8),
    DeleteWorks(u16),
    /// Every policy and override at once.
    DeleteRules,
    Limit(usize),
    Confirm(Name),
    Wait(i64),
    Restart,
    /// A restart after only some of the next plan's writes.
    Crash,
    Settle,
    SettleAndRestart,
}

#[derive(Clone, Copy, Debug)]
pub enum Outage {
    None,
    NotReady,
    NotReadyAndTainted,
    Tainted,
    /// It is Ready, and does not answer.
    Silent,
    /// It applies its Works, and nothing there turns healthy.
    Unhealthy,
    Mislabelled,
    /// Its Cluster is deleted. It joins again with the next event for it.
    Deleted,
}

#[derive(Clone, Debug)]
pub struct Terms {
    clusters: Vec<Name>,
    /// Whether each cluster is a term of `clusterAffinities`.
    is_ordered: bool,
    /// Whether the clusters are selected by their label, if they are not ordered.
    is_by_label: bool,
    strategy: &'static str,
    failover: &'static str,
    propagates_deps: bool,
    preserves: bool,
    is_lazy: bool,
    suspended: Option<Name>,
}

/// Two workloads with their policies, and their ConfigMaps.
pub fn opening() -> impl Strategy<Value = Vec<Event>> {
    let configs = CONFIGS.map(|name| Just(Event::Configure(name, 0)).boxed());
    let policies = WORKLOADS.map(|name| terms().prop_map(move |terms| Event::SetPolicy(name, terms)).boxed());
    let workloads = WORKLOADS.map(|name| deploy(name).boxed());
    let limit = select(vec![1, 2, 20]).prop_map(Event::Limit).boxed();
    [[limit, Just(Event::Claim(true)).boxed()], configs, policies, workloads].concat()
}

pub fn any_event() -> impl Strategy<Value = Event> {
    let workload = || select(&WORKLOADS[..]);
    let template = || select([WORKLOADS, CONFIGS].concat());
    let outages = [Outage::NotReady, Outage::NotReadyAndTainted, Outage::Tainted, Outage::Silent, Outage::Unhealthy];
    let selectors = vec!["name!=a", "name=b", "name=none", "not a selector"];
    prop_oneof![
        4 => (1..200i64).prop_map(Event::Wait),
        3 => Just(Event::Settle),
        1 => Just(Event::Restart),
        2 => Just(Event::Crash),
        1 => Just(Event::SettleAndRestart),
        3 => workload().prop_flat_map(deploy),
        2 => (workload(), 0..16).prop_map(|(name, replicas)| Event::Scale(name, replicas)),
        2 => (workload(), 0..9u8).prop_map(|(name, version)| Event::Edit(name, version)),
        2 => (select(&CONFIGS[..]), 0..9u8).prop_map(|(name, version)| Event::Configure(name, version)),
        2 => template().prop_map(Event::Delete),
        6 => (workload(), terms()).prop_map(|(name, terms)| Event::SetPolicy(name, terms)),
        1 => (select(&CONFIGS[..]), terms()).prop_map(|(name, terms)| Event::SetPolicy(name, terms)),
        1 => template().prop_map(Event::DeletePolicy),
        1 => option::of(cluster()).prop_map(Event::Override),
        2 => option::weighted(0.7, 2..30).prop_map(Event::Quota),
        1 => option::of(select(selectors)).prop_map(Event::Confine),
        5 => (cluster(), select(outages.to_vec())).prop_map(|(name, outage)| Event::Cluster(name, outage)),
        3 => cluster().prop_map(|name| Event::Cluster(name, Outage::None)),
        2 => (cluster(), select(vec![Outage::Mislabelled, Outage::Deleted])).prop_map(|(name, it)| Event::Cluster(name, it)),
        1 => any::<bool>().prop_map(Event::Claim),
        1 => prop_oneof![any::<u8>(), Just(u8::MAX)].prop_map(Event::DeleteBindings),
        1 => prop_oneof![any::<u16>(), Just(u16::MAX)].prop_map(Event::DeleteWorks),
        1 => Just(Event::DeleteRules),
        2 => cluster().prop_map(Event::Confirm),
    ]
}

fn cluster() -> impl Strategy<Value = Name> {
    select(&CLUSTERS[..])
}

fn deploy(name: Name) -> impl Strategy<Value = Event> {
    let event = move |(replicas, cpu, config)| Event::Deploy { name, replicas, cpu, config };
    (1..7, 1..3, select(&CONFIGS[..])).prop_map(event)
}

fn terms() -> impl Strategy<Value = Terms> {
    let clusters = prop_oneof![9 => subsequence(&CLUSTERS[..], 1..=3), 1 => Just(vec!["absent"])];
    let strategy = select(vec!["", EVEN, DYNAMIC, AGGREGATED, ONE_CLUSTER]);
    let failover = select(vec![
        "",
        "cluster: {purgeMode: Gracefully}",
        "cluster: {purgeMode: Directly}",
        "application: {decisionConditions: {tolerationSeconds: 30}, purgeMode: Gracefully}",
    ]);
    let switches = (weighted(0.7), weighted(0.3), weighted(0.1), option::weighted(0.15, cluster()));
    (clusters, (weighted(0.25), weighted(0.5)), strategy, failover, switches).prop_map(
        |(clusters, (is_ordered, is_by_label), strategy, failover, switches)| {
            let (propagates_deps, preserves, is_lazy, suspended) = switches;
            Terms {
                clusters,
                is_ordered,
                is_by_label,
                strategy,
                failover,
                propagates_deps,
                preserves,
                is_lazy,
                suspended,
            }
        },
    )
}

impl Event {
    pub fn happen(&self, run: &mut Controllers) -> Result<(), String> {
        run.log.push(format!("{self:?}"));
        let hub = &mut run.hub;
        match *self {
            Self::Deploy { name, replicas, cpu, config } => {
                hub.apply(
                    &deployment(name),
                    &format!("spec: {{replicas: {replicas}, cpu: {cpu}, config: {config}, claim: disk}}"),
                );
            }
            Self::Scale(name, replicas) => hub.apply(&deployment(name), &format!("spec: {{replicas: {replicas}}}")),
            Self::Edit(name, version) => hub.apply(&deployment(name), &format!("spec: {{image: v{version}}}")),
            Self::Configure(name, version) => hub.apply(&config_map(name), &format!("data: {{key: v{version}}}")),
            Self::Delete(name) if CONFIGS.contains(&name) => hub.delete(&config_map(name)),
            Self::Delete(name) => hub.delete(&deployment(name)),
            Self::SetPolicy(name, ref terms) => hub.set_policy(&format!("{NAMESPACE}/{name}"), &terms.spec(name)),
            Self::DeletePolicy(name) => hub.dry_run.index.set_policy(&Key::new(NAMESPACE, name), None),
            Self::Override(cluster) => hub.set_override(Key::new(NAMESPACE, "label"), cluster.map(label_in).as_deref()),
            Self::Quota(cores) => hub.set_quota(cores.map(|cores| format!("overall: {{cpu: {cores}}}")).as_deref()),
            Self::Confine(selector) => hub.confine(selector),
            Self::Cluster(name, outage) => {
                let member = outage.begin(hub, name);
                run.set_member(name, member);
            }
            Self::Claim(true) => hub.apply(&claim("disk"), ""),
            Self::Claim(false) => hub.delete(&claim("disk")),
            Self::DeleteBindings(mask) => {
                let keys = Vec::from_iter(hub.index().bindings().map(|binding| binding.key()));
                let chosen = keys.iter().enumerate().filter(|(at, _)| mask >> at & 1 == 1);
                chosen.for_each(|(_, key)| hub.dry_run.delete_binding(key));
            }
            Self::DeleteWorks(mask) => {
                let works = hub.works();
                let chosen = works.iter().enumerate().filter(|(at, _)| mask >> at & 1 == 1);
                chosen.for_each(|(_, work)| hub.dry_run.delete_work(&work.key));
            }
            Self::DeleteRules => {
                for name in [WORKLOADS, CONFIGS].concat() {
                    hub.dry_run.index.set_policy(&Key::new(NAMESPACE, name), None);
                }
                hub.set_override(Key::new(NAMESPACE, "label"), None);
            }
            Self::Limit(limit) => hub.set_removal_limit(limit),
            Self::Confirm(cluster) => crate::brake::confirm(hub, cluster),
            Self::Wait(seconds) => hub.wait(seconds),
            Self::Restart => run.restart(),
            Self::Crash => run.crashes = true,
            Self::Settle => {
                run.settle()?;
                settled::nothing_is_left_to_do(&mut run.hub)?;
            }
            Self::SettleAndRestart => {
                Self::Settle.happen(run)?;
                settled::restart_changes_no_work(run)?;
            }
        }
        Ok(())
    }
}

impl Outage {
    fn begin(self, hub: &mut Hub, cluster: &str) -> Member {
        let (is_ready, fields, member) = match self {
            Self::None => (true, "", Member::Healthy),
            Self::NotReady => (false, "", Member::Silent),
            Self::NotReadyAndTainted => (false, TAINT, Member::Silent),
            Self::Tainted => (true, TAINT, Member::Healthy),
            Self::Silent => (true, "", Member::Silent),
            Self::Unhealthy => (true, "", Member::Unhealthy),
            Self::Mislabelled => (true, "labels: {name: typo}", Member::Healthy),
            Self::Deleted => (true, "terminating: true", Member::Healthy),
        };
        hub.set_cluster(cluster, is_ready, fields);
        member
    }
}

impl Terms {
    fn spec(&self, name: Name) -> String {
        let Self { clusters, strategy, failover, propagates_deps, preserves, .. } = self;
        let is_config = CONFIGS.contains(&name);
        let kind = if is_config { "apiVersion: v1, kind: ConfigMap" } else { "apiVersion: apps/v1, kind: Deployment" };
        let affinity = if self.is_ordered {
            let terms = clusters.iter().map(|name| format!("{{affinityName: {name}, clusterNames: [{name}]}}"));
            format!("clusterAffinities: [{}]", Vec::from_iter(terms).join(", "))
        } else if self.is_by_label {
            let requirement = format!("{{key: name, operator: In, values: {clusters:?}}}");
            format!("clusterAffinity: {{labelSelector: {{matchExpressions: [{requirement}]}}}}")
        } else {
            format!("clusterAffinity: {{clusterNames: {clusters:?}}}")
        };
        let mut fields = vec![
            format!("resourceSelectors: [{{{kind}, name: {name}}}]"),
            format!("placement: {{{affinity}, {strategy}}}"),
            format!("propagateDeps: {propagates_deps}, preserveResourcesOnDeletion: {preserves}"),
        ];
        if !failover.is_empty() {
            fields.push(format!("failover: {{{failover}}}"));
        }
        if self.is_lazy {
            fields.push("activationPreference: Lazy".into());
        }
        if let Some(cluster) = self.suspended {
            fields.push(format!("suspension: {{dispatchingOnClusters: {{clusterNames: [{cluster}]}}}}"));
        }
        fields.join(", ")
    }
}

fn label_in(cluster: Name) -> String {
    let overriders = "labelsOverrider: [{operator: add, value: {overridden: here}}]";
    format!("overrideRules: [{{targetCluster: {{clusterNames: [{cluster}]}}, overriders: {{{overriders}}}}}]")
}
