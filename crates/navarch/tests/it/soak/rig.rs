//! A fleet whose navarch reaches every API server through a [`Proxy`], and whose processes the soak can take away.

use std::collections::BTreeMap;
use std::fs;

use navarch_etcd::{Address, Etcd, Tls, direct};
use navarch_runtime::{Client, load_config};
use serde_json::{Value, json};

use super::faults::Side;
use super::pods::Pods;
use super::process::Process;
use super::proxy::Proxy;
use super::pull::Agent;
use crate::harness::{self, Api, Fleet, Snapshot, block_on, eventually};

const PULL_MEMBER: &str = "member3";
/// Short enough for a member to turn not Ready, and Ready again, within one round.
const PROBING: [&str; 3] =
    ["--cluster-status-update-frequency=2s", "--cluster-failure-threshold=2s", "--cluster-success-threshold=0s"];

pub struct Rig<'a> {
    pub fleet: &'a Fleet,
    pub navarch: Process,
    pub agent: Agent,
    pub hub: Cluster,
    pub members: Vec<Cluster>,
    /// Each member's.
    pub pods: Vec<Pods>,
    pub hub_etcd: Store,
    pub member_etcd: Store,
}

pub struct Cluster {
    /// Goes straight to the server.
    pub api: Api,
    pub server: Process,
    controllers: Process,
    pub proxy: Proxy,
}

pub struct Store {
    pub process: Process,
    which: harness::Etcd,
    client: Etcd,
    snapshot: Option<Snapshot>,
}

impl<'a> Rig<'a> {
    pub fn new(fleet: &'a Fleet, seed: u64) -> Self {
        let test = fleet.namespace("soak");
        let own = fleet.dir.join("pki/navarch/hub.kubeconfig");
        let cluster = |api: &Api, upstream| Cluster {
            api: api.clone(),
            server: Process::adopt(fleet, &format!("{}-apiserver", api.name)),
            controllers: Process::adopt(fleet, &format!("{}-controller-manager", api.name)),
            proxy: Proxy::start(upstream, &fleet.dir.join("pki").join(&api.name), seed),
        };
        let hub = cluster(&test.hub, block_on(Client::from_kubeconfig(Some(&own), None)).unwrap());
        let members = Vec::from_iter(test.members.iter().map(|api| match api.name == PULL_MEMBER {
            true => cluster(api, api.client.clone()),
            false => cluster(api, without_credentials(fleet, &api.name)),
        }));
        let (mut navarch, (pull, push)) = (Process::adopt(fleet, "navarch"), members.split_last().unwrap());
        let agent = Agent::start(fleet, pull, &navarch.args[0], seed);
        for Cluster { api, proxy, .. } in push {
            test.hub.patch("cluster", &api.name, json!({"spec": {"apiEndpoint": proxy.url}}));
        }

        let kubeconfig = serde_json::from_slice(&fs::read(own).unwrap()).unwrap();
        let proxied = fleet.dir.with_file_name("proxied.kubeconfig");
        fs::write(&proxied, proxied_kubeconfig(kubeconfig, &hub.proxy)).unwrap();
        navarch.args.retain(|arg| !arg.starts_with("--kubeconfig="));
        navarch
            .args
            .extend(PROBING.map(str::to_owned).into_iter().chain([format!("--kubeconfig={}", proxied.display())]));
        navarch.kill();
        navarch.revive();
        let pods = test.members.iter().cloned().map(Pods::run).collect();
        let hub_etcd = Store::of(fleet, harness::Etcd::Hub, "hub");
        let member_etcd = Store::of(fleet, harness::Etcd::Members, "member1");
        Self { fleet, navarch, agent, hub, members, pods, hub_etcd, member_etcd }
    }

    pub fn proxies(&self, side: Side) -> impl Iterator<Item = &Proxy> {
        let clusters = if side == Side::Hub { std::slice::from_ref(&self.hub) } else { &self.members };
        clusters.iter().map(|cluster| &cluster.proxy).chain((side == Side::Hub).then_some(&self.agent.to_hub))
    }

    /// An etcd, and the clusters that it holds.
    pub fn side(&mut self, side: Side) -> (&mut Store, &mut [Cluster]) {
        match side {
            Side::Hub => (&mut self.hub_etcd, std::slice::from_mut(&mut self.hub)),
            Side::Members => (&mut self.member_etcd, &mut self.members),
        }
    }

    pub fn take_snapshot(&mut self, side: Side) {
        let (fleet, (store, _)) = (self.fleet, self.side(side));
        store.process.freeze();
        store.snapshot = Some(Snapshot::take(fleet, store.which));
        store.process.revive();
    }

    /// Goes back to the snapshot, and restarts what docs/reference/operating.md says to.
    pub fn restore(&mut self, side: Side) {
        let (fleet, (store, clusters)) = (self.fleet, self.side(side));
        for cluster in &mut *clusters {
            cluster.server.kill();
            cluster.controllers.kill();
        }
        store.process.kill();
        store.snapshot.take().unwrap().put_back(fleet);
        store.process.revive();
        clusters.iter_mut().for_each(|cluster| cluster.server.revive());
    }

    /// A write to a hub that is down could land later than the next one, so none is tried.
    pub fn ready_hub(&mut self) -> Api {
        self.hub_etcd.process.revive();
        self.hub.revived()
    }

    /// Returns the object as the hub stores it.
    pub fn apply(&mut self, object: &Value) -> Value {
        let hub = self.hub_for(object);
        eventually("a write to the hub", || hub.try_apply(&object.to_string()))
    }

    pub fn delete(&mut self, object: &Value) {
        let (hub, kind, name) = (self.hub_for(object), &object["kind"], &object["metadata"]["name"]);
        eventually("a deletion on the hub", || hub.try_delete(kind.as_str().unwrap(), name.as_str().unwrap()));
    }

    /// Only the usual templates can be written while navarch is down.
    pub fn hub_for(&mut self, object: &Value) -> Api {
        if !["Deployment", "ConfigMap", "ClusterRole", "PersistentVolumeClaim"].iter().any(|it| object["kind"] == *it) {
            self.navarch.revive();
        }
        self.ready_hub()
    }

    /// Ends every fault, and returns once the API servers answer.
    pub fn recover(&mut self) {
        self.navarch.revive();
        self.agent.process.revive();
        self.members.iter_mut().for_each(|member| member.server.revive());
        self.ready_hub();
        self.members.iter_mut().for_each(|member| drop(member.revived()));
        self.proxies(Side::Hub).chain(self.proxies(Side::Members)).for_each(Proxy::calm);
    }

    /// How often navarch was given each of [`ANSWERS`](super::proxy::ANSWERS).
    pub fn tally(&self) -> BTreeMap<&'static str, usize> {
        let mut sums = BTreeMap::new();
        for (answer, count) in self.proxies(Side::Hub).chain(self.proxies(Side::Members)).flat_map(Proxy::tally) {
            *sums.entry(answer).or_default() += count;
        }
        sums
    }
}

impl Drop for Rig<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for process in ["navarch", "agent"] {
                let log = self.fleet.log(process);
                let lines = Vec::from_iter(log.lines());
                eprintln!("the end of {process}'s log:\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
            }
        }
    }
}

impl Cluster {
    pub fn revived(&mut self) -> Api {
        self.server.revive();
        eventually(&format!("{} to be ready", self.api.name), || self.api.raw("/readyz"));
        self.controllers.revive();
        self.api.clone()
    }
}

impl Store {
    fn of(fleet: &Fleet, which: harness::Etcd, user: &str) -> Self {
        let file = |file: &str| fs::read_to_string(fleet.dir.join("pki").join(user).join(file)).unwrap();
        let tls =
            Tls { authority: file("etcd-ca.crt"), certificate: file("etcd-client.crt"), key: file("etcd-client.key") };
        let address = Address { host: "127.0.0.1".into(), port: fleet.port(which.process()) };
        let client = block_on(async { Etcd::new(&[address], &tls, &direct()) }).unwrap();
        Self { process: Process::adopt(fleet, which.process()), which, client, snapshot: None }
    }

    /// Compaction spares a watch that is up to date, so etcd is restarted too. The API servers then cannot resume
    /// theirs and list again, and with that forget the history that their own clients need.
    pub fn compact(&mut self) {
        self.process.revive();
        let revision = eventually("etcd to answer", || Ok(block_on(self.client.revision())?));
        block_on(self.client.compact(revision)).unwrap();
        self.process.kill();
        self.process.revive();
    }
}

pub fn proxied_kubeconfig(mut kubeconfig: Value, proxy: &Proxy) -> String {
    kubeconfig["clusters"][0]["cluster"]["server"] = json!(proxy.url);
    kubeconfig.to_string()
}

/// It passes on the token that navarch sends.
fn without_credentials(fleet: &Fleet, member: &str) -> Client {
    block_on(async {
        let mut config = load_config(Some(&fleet.kubeconfig()), Some(member)).await.unwrap();
        config.auth_info = Default::default();
        Client::from_config(config).unwrap()
    })
}
