//! A fleet whose navarch reaches every API server through a [`Proxy`], and whose processes the soak can take away.

use std::collections::BTreeMap;
use std::fs;

use navarch_etcd::{Address, Etcd, Tls, direct};
use navarch_runtime::{Client, load_config};
use serde_json::{Value, json};

use super::faults::Side;
use super::process::Process;
use super::proxy::Proxy;
use crate::harness::{Api, Fleet, block_on, eventually};

/// Short enough for a member to turn not Ready, and Ready again, within one round.
const PROBING: [&str; 3] =
    ["--cluster-status-update-frequency=2s", "--cluster-failure-threshold=2s", "--cluster-success-threshold=0s"];

pub struct Rig<'a> {
    pub fleet: &'a Fleet,
    pub navarch: Process,
    pub hub: Cluster,
    pub members: Vec<Cluster>,
    pub hub_etcd: Store,
    pub member_etcd: Store,
}

pub struct Cluster {
    /// Goes straight to the server.
    pub api: Api,
    pub server: Process,
    proxy: Proxy,
}

pub struct Store {
    pub process: Process,
    client: Etcd,
}

impl<'a> Rig<'a> {
    pub fn new(fleet: &'a Fleet, seed: u64) -> Self {
        let test = fleet.namespace("soak");
        let own = fleet.dir.join("pki/navarch/hub.kubeconfig");
        let cluster = |api: &Api, upstream| Cluster {
            api: api.clone(),
            server: Process::adopt(fleet, &format!("{}-apiserver", api.name)),
            proxy: Proxy::start(upstream, &fleet.dir.join("pki").join(&api.name), seed),
        };
        let hub = cluster(&test.hub, block_on(Client::from_kubeconfig(Some(&own), None)).unwrap());
        let members =
            Vec::from_iter(test.members.iter().map(|api| cluster(api, without_credentials(fleet, &api.name))));
        for Cluster { api, proxy, .. } in &members {
            test.hub.patch("cluster", &api.name, json!({"spec": {"apiEndpoint": proxy.url}}));
        }

        let mut kubeconfig: Value = serde_json::from_slice(&fs::read(own).unwrap()).unwrap();
        kubeconfig["clusters"][0]["cluster"]["server"] = json!(hub.proxy.url);
        let proxied = fleet.dir.with_file_name("proxied.kubeconfig");
        fs::write(&proxied, kubeconfig.to_string()).unwrap();
        let mut navarch = Process::adopt(fleet, "navarch");
        navarch.args.retain(|arg| !arg.starts_with("--kubeconfig="));
        navarch
            .args
            .extend(PROBING.map(str::to_owned).into_iter().chain([format!("--kubeconfig={}", proxied.display())]));
        navarch.kill();
        navarch.revive();
        let (hub_etcd, member_etcd) = (Store::of(fleet, "hub-etcd", "hub"), Store::of(fleet, "member-etcd", "member1"));
        Self { fleet, navarch, hub, members, hub_etcd, member_etcd }
    }

    pub fn proxies(&self, side: Side) -> impl Iterator<Item = &Proxy> {
        let clusters = if side == Side::Hub { std::slice::from_ref(&self.hub) } else { &self.members };
        clusters.iter().map(|cluster| &cluster.proxy)
    }

    /// A write to a hub that is down could land later than the next one, so none is tried.
    pub fn ready_hub(&mut self) -> Api {
        self.hub_etcd.process.revive();
        self.hub.revived()
    }

    /// Returns the object as the hub stores it.
    pub fn apply(&mut self, object: &Value) -> Value {
        if object["apiVersion"] == "policy.karmada.io/v1alpha1" {
            // It needs admission.
            self.navarch.revive();
        }
        let hub = self.ready_hub();
        eventually("a write to the hub", || hub.try_apply(&object.to_string()))
    }

    pub fn delete(&mut self, object: &Value) {
        let (hub, kind, name) = (self.ready_hub(), &object["kind"], &object["metadata"]["name"]);
        eventually("a deletion on the hub", || hub.try_delete(kind.as_str().unwrap(), name.as_str().unwrap()));
    }

    /// Ends every fault, and returns once the API servers answer.
    pub fn recover(&mut self) {
        self.navarch.revive();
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
            let log = self.fleet.log("navarch");
            let lines = Vec::from_iter(log.lines());
            eprintln!("the end of navarch's log:\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}

impl Cluster {
    pub fn revived(&mut self) -> Api {
        self.server.revive();
        eventually(&format!("{} to be ready", self.api.name), || self.api.raw("/readyz"));
        self.api.clone()
    }
}

impl Store {
    fn of(fleet: &Fleet, name: &str, user: &str) -> Self {
        let file = |file: &str| fs::read_to_string(fleet.dir.join("pki").join(user).join(file)).unwrap();
        let tls =
            Tls { authority: file("etcd-ca.crt"), certificate: file("etcd-client.crt"), key: file("etcd-client.key") };
        let address = Address { host: "127.0.0.1".into(), port: fleet.port(name) };
        let client = block_on(async { Etcd::new(&[address], &tls, &direct()) }).unwrap();
        Self { process: Process::adopt(fleet, name), client }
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

/// It passes on the token that navarch sends.
fn without_credentials(fleet: &Fleet, member: &str) -> Client {
    block_on(async {
        let mut config = load_config(Some(&fleet.kubeconfig()), Some(member)).await.unwrap();
        config.auth_info = Default::default();
        Client::from_config(config).unwrap()
    })
}
