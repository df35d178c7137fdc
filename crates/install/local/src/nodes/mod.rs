//! Simulated nodes: they register with their member, and report on its pods as a kubelet would, but run nothing.
//!
//! All that the simulator knows is in the API server, so it can be killed at any time. The API server finds
//! made-up logs and metrics at a port on loopback.

mod kubelet;
pub mod metrics;
mod node;
mod pod;
mod usage;

use std::collections::HashSet;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use navarch_runtime::kubeconfig::Following;
use navarch_runtime::{Cache, Client, Error, Key, Next, Patch, Queue, Resource, Scope};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use self::kubelet::Kubelet;
pub use self::node::names;
use self::pod::{Pod, Step};
use self::usage::Calls;
use crate::profile::Profile;

const JOBS: Resource = Resource::namespaced("batch", "v1", "Job", "jobs");

/// The simulator's user in each member.
pub const USER: &str = "navarch:nodes";

/// What [`USER`] must be allowed.
pub fn rules() -> Value {
    json!([
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["create", "get", "list"]},
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch", "delete"]},
        {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["list", "watch"]},
        {"apiGroups": [""], "resources": ["services"], "verbs": ["get"]},
        {"apiGroups": [""], "resources": ["services"], "resourceNames": [metrics::SERVICE], "verbs": ["create", "patch"]},
        {
            "apiGroups": [Resource::API_SERVICES.group],
            "resources": ["apiservices"],
            "resourceNames": [metrics::API_SERVICE],
            "verbs": ["get", "create", "patch"],
        },
        {"apiGroups": [""], "resources": ["nodes/status", "pods/status"], "verbs": ["patch"]},
    ])
}

/// Simulates the nodes of `member1` to `memberN`, whose `NAME.kubeconfig` files are in `kubeconfigs`, for ever. Each
/// member's logs and metrics are served on one of `ports`.
pub async fn simulate(kubeconfigs: &Path, ports: &[u16]) -> anyhow::Result<()> {
    let mut tasks = JoinSet::new();
    for (profile, &port) in (1..=u8::MAX).map(Profile::of).zip(ports) {
        let kubeconfig = kubeconfigs.join(format!("{}.kubeconfig", profile.name));
        let following = Following::open(Some(kubeconfig), None).await?;
        let client = following.client.clone();
        tasks.spawn(following.follow(|_| {}));
        let kubelet = Kubelet::bind(port).await?;
        let nodes = names(&profile);
        let front_proxy_authority = kubeconfigs.with_file_name(&profile.name).join("front-proxy-ca.crt");
        let jobs = Cache::decoding(JOBS, |json| Ok(Calls::of(&serde_json::from_str(json)?)));
        let pods = Cache::new(Resource::PODS);
        let member = Arc::new(Member { nodes, profile, client, port, front_proxy_authority, pods, jobs });
        tasks.spawn(kubelet.serve(member.clone()));
        tasks.spawn(member.run());
    }
    tasks.join_next().await.transpose()?;
    Ok(())
}

struct Member {
    profile: Profile,
    nodes: Vec<String>,
    client: Client,
    /// Where its [`Kubelet`] listens.
    port: u16,
    /// Signs the certificate with which the API server asks for metrics.
    front_proxy_authority: PathBuf,
    pods: Cache<Pod>,
    jobs: Cache<Calls>,
}

impl Member {
    async fn run(self: Arc<Self>) -> Infallible {
        while let Err(error) = self.register().await {
            tracing::warn!(member = %self.profile.name, %error, "cannot register the nodes");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        let queue = Arc::new(Queue::default());
        let changed = queue.clone();
        self.pods.subscribe(move |key, _, _| changed.add(key.clone()));
        let work = async {
            // An address is free only if no pod has it, which takes all the pods, and one worker, to know.
            self.pods.synced().await;
            queue.run(1, |key| self.clone().reconcile(key)).await
        };
        let (all, bound) = (Scope::all(), Scope::all().fields("spec.nodeName!="));
        tokio::select! {
            never = self.pods.run(&self.client, &bound) => never,
            never = self.jobs.run(&self.client, &all) => never,
            never = work => never,
        }
    }

    /// A node that is already there stays as it is, with whatever labels, taints and status a user gave it.
    /// Only its port is new.
    async fn register(&self) -> Result<(), Error> {
        let version: Value = self.client.read("/version").await?;
        for node in node::objects(&self.profile, version["gitVersion"].as_str().unwrap_or_default(), Timestamp::now()) {
            match self.client.create::<IgnoredAny>(&Resource::NODES, "", &node).await {
                Err(error) if !error.is_conflict() => return Err(error),
                _ => {}
            }
            let path = Resource::NODES.status_path(&Key::of(&node));
            self.client.patch::<IgnoredAny>(&path, Patch::Merge, &kubelet::advertisement(self.port)).await?;
        }
        metrics::register(&self.client, self.port).await
    }

    async fn reconcile(self: Arc<Self>, key: Key) -> Next {
        let Some(pod) = self.pods.get(&key).filter(|pod| self.nodes.contains(&pod.spec.node_name)) else {
            return Next::Done;
        };
        let written = match pod.next_step(Timestamp::now(), || self.free_address()) {
            Step::Rest => return Next::Done,
            Step::Wait(delay) => return Next::After(delay),
            Step::Report(status) => self.report(&key, &pod, status).await,
            Step::Remove => self.remove(&key, &pod).await,
        };
        match written {
            Err(error) if !error.is_not_found() => {
                if !error.is_conflict() {
                    tracing::warn!(member = %self.profile.name, pod = %key, %error, "cannot update the pod");
                }
                Next::Retry
            }
            _ => Next::Done,
        }
    }

    async fn report(&self, key: &Key, pod: &Pod, status: Value) -> Result<(), Error> {
        let patch = json!({"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": status});
        let stored: Box<RawValue> = self.client.patch(&Resource::PODS.status_path(key), Patch::Merge, &patch).await?;
        self.pods.put(&stored).map(drop)
    }

    async fn remove(&self, key: &Key, pod: &Pod) -> Result<(), Error> {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}});
        let request = http::Request::delete(Resource::PODS.path(key)).header("content-type", "application/json");
        let request = request.body(options.to_string().into_bytes());
        self.client.call(request.map_err(|error| Error::Malformed(error.to_string()))?).await.map(drop)
    }

    /// Endpoints may not be on loopback, so pods get addresses that are reserved for documentation (RFC 5737).
    fn free_address(&self) -> Option<Ipv4Addr> {
        let taken: HashSet<_> = self.pods.values().iter().filter_map(|pod| pod.address_in_use()).collect();
        let range = |[a, b, c]: [u8; 3]| (1..=254).map(move |host| Ipv4Addr::new(a, b, c, host));
        range([198, 51, 100]).chain(range([203, 0, 113])).find(|address| !taken.contains(address))
    }
}
