//! The connection to one member: reads its credentials, and runs its [`Member`] and its monitor for as long as they
//! hold.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use futures::FutureExt;
use navarch_api::cluster::{Cluster, ClusterSyncMode, LimitedAccess};
use navarch_api::keys::{namespace, secret};
use navarch_member::{Context, Member};
use navarch_membership::pull::Identity;
use navarch_runtime::{Cache, Client, Crowd, Key, Recorder, Scope, TokenAccess, together};
use serde_json::Value;

use super::credentials::Credentials;
use super::entry::Entry;
use super::monitor::Monitor;
use super::readiness::Probing;
use super::{pull, tokens};
use crate::index::SharedIndex;
use crate::members::{ClusterWorks, Members};
use crate::metrics::Metrics;
use crate::rules::Rules;

const PROMPT_CLUSTERS: usize = 16;
const STAGGER_PER_CLUSTER: Duration = Duration::from_millis(30);

/// What every link needs.
pub struct Linker {
    pub client: Client,
    pub index: Arc<SharedIndex>,
    pub clusters: Arc<Cache<Cluster>>,
    pub members: Arc<Members>,
    pub rules: Arc<Rules>,
    pub events: Arc<Recorder>,
    pub metrics: Metrics,
    pub probing: Probing,
    pub crowd: Crowd,
    pub credentials: Credentials,
    /// Those of the agents.
    pub leases: Cache<pull::Lease>,
}

/// The part of a Cluster that says how to reach it.
#[derive(Clone, PartialEq)]
pub struct Address {
    uid: Option<String>,
    mode: ClusterSyncMode,
    agent: Option<Identity>,
    limit: Option<LimitedAccess>,
    secret: Option<Key>,
    /// Without the credentials.
    access: TokenAccess,
}

impl Address {
    pub fn of(cluster: &Cluster) -> Self {
        let spec = &cluster.spec;
        Self {
            uid: cluster.metadata.uid.clone(),
            mode: spec.sync_mode,
            agent: Identity::of(cluster),
            limit: LimitedAccess::of(cluster),
            secret: spec.secret_ref.as_ref().map(|secret| Key::new(&secret.namespace, &secret.name)),
            access: navarch_membership::address(spec),
        }
    }
}

impl Linker {
    pub fn entry(&self, name: &str) -> Entry {
        let (client, clusters, events) = (self.client.clone(), self.clusters.clone(), Some(self.events.clone()));
        Entry { name: name.to_owned(), client, clusters, events }
    }

    /// Runs the watches that all links share.
    pub async fn watch(&self) -> Infallible {
        let scope = Scope::namespace(namespace::CLUSTER);
        together(vec![self.credentials.run(&self.client).boxed(), self.leases.run(&self.client, &scope).boxed()]).await
    }

    pub async fn run(self: Arc<Self>, name: String, address: Address) -> Infallible {
        let mut monitor = Monitor::new(self.entry(&name), address.mode, self.probing);
        let key = match (address.mode, &address.secret) {
            (ClusterSyncMode::Pull, _) => return pull::supervise(self.entry(&name), &self.leases).await,
            (ClusterSyncMode::Push, None) => return monitor.without_client("the Cluster has no spec.secretRef").await,
            (ClusterSyncMode::Push, Some(key)) => key,
        };
        let credential = self.credentials.follow(key);
        let connected = async {
            loop {
                let first = credential.get().await;
                let client = connect(&address, key, first.as_deref());
                let session = async {
                    match &client {
                        Ok(client) => self.serve(&name, client.clone(), &mut monitor).await,
                        Err(problem) => monitor.without_client(problem).await,
                    }
                };
                // A working member takes a new token in place, and keeps its watches. Any other change starts afresh.
                let outdated = async {
                    let mut latest = first.clone();
                    loop {
                        latest = credential.changed_from(latest.as_deref()).await;
                        let keeps_authority = authority(first.as_deref()) == authority(latest.as_deref());
                        let is_ready = self.entry(&name).cluster().is_ok_and(|cluster| cluster.is_ready());
                        match (&client, connect(&address, key, latest.as_deref())) {
                            (Ok(client), Ok(renewed)) if keeps_authority && is_ready => client.renew(&renewed),
                            _ => return,
                        }
                    }
                };
                tokio::select! {
                    never = session => match never {},
                    () = outdated => {}
                }
            }
        };
        tokio::select! {
            never = credential.run(&self.client) => never,
            never = connected => never,
        }
    }

    async fn serve(&self, name: &str, client: Client, monitor: &mut Monitor) -> Infallible {
        let (client, entry) = (client.fenced_like(&self.client), self.entry(name));
        let hub = self.index.read().namespace(namespace::SYSTEM).map(|system| system.template.facts.uid.clone());
        let stagger = self.stagger(name);
        let context = Context {
            hub,
            deliveries: Box::new(ClusterWorks { index: self.index.clone(), cluster: name.to_owned() }),
            rules: self.rules.subscribe(),
            events: self.events.clone(),
            metrics: self.metrics.members.clone(),
            crowd: self.crowd.clone(),
            stagger,
        };
        let member = Member::new(name, client.clone(), context);
        self.members.insert(name, &member);
        if let Ok(cluster) = entry.cluster() {
            member.set_limit(LimitedAccess::of(&cluster));
            member.set_reachable(cluster.is_ready());
            if cluster.is_terminating() {
                member.set_leaving();
            }
        }
        let tokens = tokens::rotate(&entry, &client, &self.credentials, &self.events, &self.metrics.health).boxed();
        let probes = tokio::time::sleep(stagger).then(|()| monitor.follow(&client, &member)).boxed();
        let endpoints = crate::services::collectors::on_hub(&self.index, name, &client, &member).boxed();
        together(vec![member.clone().run().boxed(), probes, tokens, endpoints]).await
    }

    /// After a start, every member is to be probed, listed and looked over. In a large fleet that is spread out, so
    /// that changes get through meanwhile. A cluster that is not Ready is not kept waiting.
    fn stagger(&self, name: &str) -> Duration {
        let index = self.index.read();
        let many = index.fleet().clusters().len().saturating_sub(PROMPT_CLUSTERS);
        let spread = STAGGER_PER_CLUSTER.mul_f64(if index.is_ready(name) { many as f64 } else { 0.0 });
        spread.mul_f64(0.3 + 0.7 * fastrand::f64())
    }
}

fn authority(secret: Option<&Value>) -> Option<&Value> {
    secret?["data"].get(secret::CA_BUNDLE)
}

fn connect(address: &Address, key: &Key, secret: Option<&Value>) -> Result<Client, String> {
    let data = &secret.ok_or_else(|| format!("Secret {key} does not exist; run `navarch join` again"))?["data"];
    let entry = |name| data[name].as_str().and_then(|text| base64::engine::general_purpose::STANDARD.decode(text).ok());
    let token = entry(secret::TOKEN).and_then(|token| String::from_utf8(token).ok()).filter(|it| !it.is_empty());
    let token = token.ok_or_else(|| format!("Secret {key} has no `token`; run `navarch join` again"))?;
    let access =
        TokenAccess { token, ca_bundle: entry(secret::CA_BUNDLE).unwrap_or_default(), ..address.access.clone() };
    Client::from_token(&access).map_err(|error| format!("cannot use the Cluster's spec with Secret {key}: {error}"))
}
