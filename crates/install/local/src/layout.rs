//! Lays a fleet out in its folder: writes the credentials, and says which processes run with which arguments.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};
use navarch_api::keys::HUB_USER;
use navarch_controlplane::{
    Access, Bundle, Component, Credentials, Etcd, Plane, Program, Replication, Role, kubeconfig,
};
use navarch_hub::hub::CLUSTER_API_HOST;
use navarch_membership::account_token;
use navarch_pki::{Authority, Leaf, Validity};

use crate::folder::{self, Folder};
use crate::nodes;
use crate::process::{Executable, Launch, Stage};
use crate::profile::Profile;
use crate::state::{Nodes, Ports, State};

pub const SERVE: &str = "navarch";
pub const SIMULATOR: &str = "navarch-nodes";
const RENEWER: &str = "certificates";
pub const HUB: &str = "hub";
/// The user of each member's zone process, in that member.
pub const ZONE_USER: &str = "navarch:mesh";
const LOOPBACK: &str = "127.0.0.1";
const SERVE_HOSTS: [&str; 3] = [LOOPBACK, "localhost", CLUSTER_API_HOST];

pub struct Layout {
    /// The certificate of the authority that signs `serve`'s.
    pub hub_authority: String,
    pub hub_url: String,
    pub members: Vec<Profile>,
    pub nodes: Nodes,
    pub mesh: bool,
    /// With the mesh on, the health endpoint of each member's zone.
    pub zone_metrics: Vec<SocketAddr>,
    pub serve_port: u16,
    pub metrics: SocketAddr,
    pub token_lifetime: Duration,
    pub launches: Vec<Launch>,
    pki: PathBuf,
}

impl Layout {
    /// The controller managers and schedulers that have outlived their API server.
    pub fn stranded(&self, is_running: impl Fn(&str) -> bool) -> Vec<String> {
        let clusters = self.members.iter().map(|profile| profile.name.as_str()).chain([HUB]);
        let without_server = clusters.filter(|cluster| !is_running(&api_server(cluster)));
        let clients = without_server.flat_map(|cluster| [controller_manager(cluster), scheduler(cluster)]);
        clients.filter(|name| is_running(name)).collect()
    }

    /// Adds any ports that are missing to `state`. Writes only the files that are missing, wrong or near expiry.
    /// New leaves last for `lifetime`.
    pub fn write(folder: &Folder, state: &mut State, now: Timestamp, lifetime: SignedDuration) -> anyhow::Result<Self> {
        let (serve_port, metrics) = (state.ports.get(SERVE)?, loopback(state.ports.get("navarch-metrics")?));
        let usual_lifetime = state.certificate_lifetime();
        let (mesh, ports) = (state.mesh, &mut state.ports);
        let mut writer = Writer {
            folder,
            now,
            lifetime,
            usual_lifetime,
            mesh,
            ports,
            launches: Vec::new(),
            zone_metrics: Vec::new(),
        };
        let hub = writer.hub(serve_port, metrics)?;
        let members = writer.members(state.members, state.nodes)?;
        writer.renewer()?;
        let contexts = members.iter().map(|(profile, access)| (profile.name.as_str(), access));
        folder.write(folder::KUBECONFIG, &kubeconfig([(HUB, &hub)].into_iter().chain(contexts)))?;
        let pki = folder.path(folder::PKI).into();
        let members = members.into_iter().map(|(profile, _)| profile).collect();
        Ok(Self {
            hub_authority: hub.authority,
            hub_url: hub.server,
            members,
            nodes: state.nodes,
            mesh,
            zone_metrics: writer.zone_metrics,
            serve_port,
            metrics,
            token_lifetime: usual_lifetime.min(account_token::DEFAULT_LIFETIME),
            launches: writer.launches,
            pki,
        })
    }

    pub fn admin_kubeconfig(&self, cluster: &str) -> PathBuf {
        self.pki.join(cluster).join("admin.kubeconfig")
    }
}

struct Writer<'a> {
    folder: &'a Folder,
    now: Timestamp,
    /// Of the leaves that are issued now.
    lifetime: SignedDuration,
    /// The one that the fleet is set to.
    usual_lifetime: Duration,
    mesh: bool,
    ports: &'a mut Ports,
    launches: Vec<Launch>,
    zone_metrics: Vec<SocketAddr>,
}

/// An etcd, as its clients see it.
struct Store {
    url: String,
    authority: Authority,
}

impl Writer<'_> {
    fn hub(&mut self, serve_port: u16, metrics: SocketAddr) -> anyhow::Result<Access> {
        let store = self.etcd("hub-etcd")?;
        let Credentials { admin, authority } = self.cluster(HUB, Role::Hub, &store)?;
        self.bundle(SERVE, |bundle| {
            bundle.leaf("server", &authority, &Leaf::server(SERVE, SERVE_HOSTS))?;
            bundle.client("hub", &authority, &Leaf::client(HUB_USER), &admin.server).map(drop)
        })?;
        let pki = self.pki(SERVE);
        let mut args = vec![
            "serve".to_owned(),
            format!("--kubeconfig={pki}/hub.kubeconfig"),
            format!("--listen={}", loopback(serve_port)),
            format!("--tls-cert-file={pki}/server.crt"),
            format!("--tls-private-key-file={pki}/server.key"),
            format!("--metrics-listen={metrics}"),
            "--identity=navarch-local".to_owned(),
        ];
        args.extend(self.mesh.then(|| "--parts=fleet,mesh".to_owned()));
        let launch = Launch::new(SERVE, Executable::Navarch, Stage::Client, args, [admin.authority.clone()].iter());
        self.launches.push(launch.listening_on([serve_port, metrics.port()]));
        Ok(admin)
    }

    fn members(&mut self, count: u8, nodes: Nodes) -> anyhow::Result<Vec<(Profile, Access)>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        let store = self.etcd("member-etcd")?;
        let role = match nodes {
            Nodes::Simulated => Role::SimulatedNodes,
            Nodes::None => Role::NoNodes,
        };
        let mut members = Vec::new();
        for profile in (1..=count).map(Profile::of) {
            let cluster = self.cluster(&profile.name, role, &store)?;
            if self.mesh {
                self.zone(&profile.name, &cluster)?;
            }
            members.push((profile, cluster));
        }
        if nodes == Nodes::Simulated {
            self.simulator(&members)?;
        }
        Ok(members.into_iter().map(|(profile, cluster)| (profile, cluster.admin)).collect())
    }

    /// It gets its way to the hub as a real member's does: through the fleet.
    fn zone(&mut self, member: &str, Credentials { admin, authority }: &Credentials) -> anyhow::Result<()> {
        let name = zone(member);
        self.bundle(&name, |bundle| {
            bundle.client(member, authority, &Leaf::client(ZONE_USER), &admin.server).map(drop)
        })?;
        let (https, metrics) = (self.ports.get(&name)?, self.ports.get(&format!("{name}-metrics"))?);
        let xds = self.ports.get(&format!("{member}-xds"))?;
        let ingress = self.ports.get(&format!("{member}-ingress"))?;
        let args = vec![
            "serve".to_owned(),
            "--parts=mesh".to_owned(),
            format!("--zone={member}"),
            "--federated".to_owned(),
            format!("--kubeconfig={}/{member}.kubeconfig", self.pki(&name)),
            format!("--namespace={}", navarch_mesh::SYSTEM_NAMESPACE),
            format!("--listen={}", loopback(https)),
            format!("--xds-listen={}", loopback(xds)),
            format!("--ingress-listen={}", loopback(ingress)),
            format!("--metrics-listen={}", loopback(metrics)),
            "--identity=navarch-local".to_owned(),
        ];
        let launch = Launch::new(&name, Executable::Navarch, Stage::Client, args, [&admin.authority].into_iter());
        self.launches.push(launch.listening_on([https, xds, ingress, metrics]));
        self.zone_metrics.push(loopback(metrics));
        Ok(())
    }

    fn simulator(&mut self, members: &[(Profile, Credentials)]) -> anyhow::Result<()> {
        self.bundle(SIMULATOR, |bundle| {
            members.iter().try_for_each(|(profile, Credentials { admin, authority })| {
                bundle.client(&profile.name, authority, &Leaf::client(nodes::USER), &admin.server).map(drop)
            })
        })?;
        let ports = members.iter().map(|(profile, _)| self.ports.get(&format!("{}-kubelet", profile.name)));
        let ports = ports.collect::<anyhow::Result<Vec<_>>>()?;
        let args = vec![
            "simulate-nodes".to_owned(),
            format!("--kubeconfigs={}", self.pki(SIMULATOR)),
            format!("--ports={}", Vec::from_iter(ports.iter().map(u16::to_string)).join(",")),
        ];
        let authorities = members.iter().map(|(_, cluster)| &cluster.admin.authority);
        // The simulator of a build that needed other rights does other things, so it is replaced.
        let rights = nodes::rules().to_string();
        let launch = Launch::new(SIMULATOR, Executable::Navarch, Stage::Client, args, authorities.chain([&rights]));
        self.launches.push(launch.listening_on(ports));
        Ok(())
    }

    fn renewer(&mut self) -> anyhow::Result<()> {
        let metrics = loopback(self.ports.get("certificates-metrics")?);
        let args = vec![
            "renew-certificates".to_owned(),
            // Its working folder, which stays right if the fleet is moved.
            "--dir=.".to_owned(),
            format!("--lifetime={}s", self.usual_lifetime.as_secs()),
            format!("--metrics-listen={metrics}"),
        ];
        let launch = Launch::new(RENEWER, Executable::Navarch, Stage::Client, args, [].iter());
        self.launches.push(launch.listening_on([metrics.port()]));
        Ok(())
    }

    fn etcd(&mut self, name: &str) -> anyhow::Result<Store> {
        let etcd = Etcd {
            name: name.to_owned(),
            host: LOOPBACK.to_owned(),
            bind_address: Ipv4Addr::LOCALHOST.into(),
            client_port: self.ports.get(name)?,
            peer_port: self.ports.get(&format!("{name}-peer"))?,
            data_dir: self.folder.path(&format!("{}/{name}", folder::DATA)),
        };
        let (authority, files) = self.bundle(name, |bundle| etcd.credentials(bundle))?;
        let launch = self.launch(name, &etcd.component(), &files);
        self.launches.push(launch.listening_on([etcd.client_port, etcd.peer_port]));
        Ok(Store { url: etcd.client_url(), authority })
    }

    fn cluster(&mut self, name: &str, role: Role, store: &Store) -> anyhow::Result<Credentials> {
        let listen = loopback(self.ports.get(&api_server(name))?);
        let plane = Plane {
            name: name.to_owned(),
            role,
            replication: Replication::Single,
            listen,
            url: format!("https://{listen}"),
            hosts: Vec::new(),
            service_range: "10.96.0.0/16".to_owned(),
            etcd_urls: vec![store.url.clone()],
            etcd_prefix: if role == Role::Hub { "/registry".to_owned() } else { format!("/{name}") },
        };
        let (credentials, files) = self.bundle(name, |bundle| plane.credentials(bundle, &store.authority))?;
        for mut component in plane.components() {
            if component.program == Program::ControllerManager {
                component = component.flag("cluster-signing-duration", format!("{}s", self.usual_lifetime.as_secs()));
            }
            let port = (component.program == Program::ApiServer).then_some(listen.port());
            self.launches.push(self.launch(name, &component, &files).listening_on(port));
        }
        Ok(credentials)
    }

    fn launch(&self, owner: &str, component: &Component, files: &BTreeMap<String, String>) -> Launch {
        let (name, stage) = match component.program {
            Program::Etcd => (owner.to_owned(), Stage::Store),
            Program::ApiServer => (api_server(owner), Stage::ApiServer),
            Program::ControllerManager => (controller_manager(owner), Stage::Client),
            Program::Scheduler => (scheduler(owner), Stage::Client),
        };
        // Servers read their leaves again by themselves.
        let is_read_once = |file: &&str| stage == Stage::Client || !is_of_leaf(file, files);
        let inputs = component.files().into_iter().filter(is_read_once).filter_map(|file| files.get(file));
        Launch::new(&name, Executable::Found(component.program), stage, component.args(&self.pki(owner)), inputs)
    }

    /// Lets `update` bring the bundle of `owner` up to date, and stores what changed.
    fn bundle<T>(
        &self,
        owner: &str,
        update: impl FnOnce(&mut Bundle) -> Result<T, navarch_controlplane::Error>,
    ) -> anyhow::Result<(T, BTreeMap<String, String>)> {
        let subfolder = format!("{}/{owner}", folder::PKI);
        let stored = self.folder.read_all(&subfolder)?;
        let outlasts = |text: &str| Validity::of(text).is_ok_and(|it| it.end.duration_since(self.now) > self.lifetime);
        let mut kept = stored.clone();
        kept.retain(|file, text| !(is_of_leaf(file, &stored) && outlasts(text)));
        let mut bundle = Bundle::new(kept, self.now).with_lifetime(self.lifetime);
        let made = update(&mut bundle).with_context(|| {
            format!("the keys in {} are damaged (delete that folder to have new ones made)", self.pki(owner))
        })?;
        // In reverse order, each `.key` comes before its `.crt`.
        for (name, text) in bundle.files().iter().rev().filter(|(name, text)| stored.get(*name) != Some(text)) {
            self.folder.write(&format!("{subfolder}/{name}"), text)?;
        }
        Ok((made, bundle.files().clone()))
    }

    fn pki(&self, owner: &str) -> String {
        self.folder.path(&format!("{}/{owner}", folder::PKI))
    }
}

/// Whether `file` is a leaf's certificate or key, as opposed to an authority's or a bare key.
fn is_of_leaf(file: &str, files: &BTreeMap<String, String>) -> bool {
    let name = file.strip_suffix(".crt").or_else(|| file.strip_suffix(".key"));
    name.is_some_and(|name| !name.ends_with("ca") && files.contains_key(&format!("{name}.crt")))
}

/// The name of a cluster's API server process.
pub fn api_server(cluster: &str) -> String {
    format!("{cluster}-apiserver")
}

fn controller_manager(cluster: &str) -> String {
    format!("{cluster}-controller-manager")
}

fn scheduler(cluster: &str) -> String {
    format!("{cluster}-scheduler")
}

/// The name of the process that runs the mesh in a member.
pub fn zone(member: &str) -> String {
    format!("{member}-mesh")
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

#[cfg(test)]
mod tests {
    use navarch_controlplane::LEAF_LIFETIME;

    use super::*;
    use crate::Shape;

    /// Lays out one member, then `members` after `days`, and lists the processes that must be started anew.
    async fn check(members: u8, days: i64, expected: &str) {
        let dir = tempfile::tempdir().unwrap();
        let folder = Folder::claim(dir.path()).await.unwrap();
        let mut state = State::load(&folder, Shape { members: Some(1), ..Shape::default() }).unwrap();
        let now = Timestamp::now();
        let before = Layout::write(&folder, &mut state, now, LEAF_LIFETIME).unwrap().launches;
        state.members = members;
        let after = Layout::write(&folder, &mut state, now + SignedDuration::from_hours(24 * days), LEAF_LIFETIME)
            .unwrap()
            .launches;
        let fresh = after.iter().filter(|new| !before.iter().any(|old| old.fingerprint == new.fingerprint));
        assert_eq!(fresh.map(|launch| launch.name.as_str()).collect::<Vec<_>>().join(" "), expected);
    }

    #[tokio::test]
    async fn only_processes_whose_inputs_changed_start_anew() {
        check(1, 100, "").await;
        check(2, 0, "member2-apiserver member2-controller-manager member2-scheduler navarch-nodes").await;
    }

    #[tokio::test]
    async fn renewed_certificates_restart_no_server() {
        let all = "hub-controller-manager member1-controller-manager member1-scheduler";
        check(1, 300, all).await;
        check(1, 400, all).await;
    }
}
