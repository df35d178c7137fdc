//! An etcd cluster as a StatefulSet. Its number of members is fixed at its first start.

use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::{ObjectFieldSelector, ServiceSpec};
use navarch_pki::Authority;
use serde_json::{Value, json};

use super::workload::run_as;
use super::{Gate, Probes, Settings, Site, Storage, Workload};
use crate::objects::{container, service_port};
use crate::{Bundle, Component, Error, Etcd};

const CLIENT_PORT: u16 = 2379;
const PEER_PORT: u16 = 2380;
const METRICS_PORT: u16 = 2381;
const CLAIM: &str = "etcd-data";
/// The volume with a member's data, unless that is on a claim.
pub const DATA_VOLUME: &str = "var-lib-etcd";
const FOLDER: &str = "/var/lib/etcd";
/// The kubelet fills this in.
const OWN_NAME: &str = "$(POD_NAME)";

pub struct EtcdCluster<'a> {
    pub site: &'a Site,
    pub name: String,
    pub dns_domain: &'a str,
    /// Its `replicas` are the members.
    pub settings: &'a Settings,
}

/// The place of one member in a cluster. It outlasts a member that is replaced.
#[derive(Clone, Debug)]
pub struct Seat {
    /// Also that of its pod.
    pub name: String,
    /// `HOST:PORT`, for clients.
    pub endpoint: String,
    pub peer_url: String,
}

impl EtcdCluster<'_> {
    pub fn seats(&self) -> Vec<Seat> {
        let seat = |name: String| {
            let host = self.host(&name);
            Seat { name, endpoint: format!("{host}:{CLIENT_PORT}"), peer_url: format!("https://{host}:{PEER_PORT}") }
        };
        self.members().map(seat).collect()
    }

    /// `HOST:PORT` of each member.
    pub fn endpoints(&self) -> Vec<String> {
        self.seats().into_iter().map(|seat| seat.endpoint).collect()
    }

    /// The value of `--initial-cluster` that founds it.
    pub fn founders(&self) -> String {
        Vec::from_iter(self.seats().iter().map(|seat| format!("{}={}", seat.name, seat.peer_url))).join(",")
    }

    /// The name of its [`Gate`]. A user who sets the flags of a gate has none.
    pub fn gate(&self) -> Option<String> {
        let is_overruled = self.settings.extra_args.keys().any(|flag| flag.starts_with("initial-cluster"));
        (!is_overruled).then(|| Self::gate_of(&self.name))
    }

    /// What the [`Gate`] of the cluster `name` is called, if it has one.
    pub fn gate_of(name: &str) -> String {
        format!("{name}-gate")
    }

    /// Brings `bundle` up to date, and returns the authority that lets clients in.
    pub fn credentials(
        &self,
        bundle: &mut Bundle,
        hosts: &[String],
        peer_hosts: &[String],
    ) -> Result<Authority, Error> {
        let members = Vec::from_iter(self.members().map(|member| self.host(&member)));
        let service = format!("{}.{}.svc", self.client_service(), self.site.namespace);
        let usual = ["localhost".into(), "127.0.0.1".into(), format!("{service}.{}", self.dns_domain), service];
        let hosts = [&members[..], &usual, hosts].concat();
        let peer_hosts = [&members[..], peer_hosts].concat();
        crate::etcd::credentials(bundle, &self.name, &hosts, &peer_hosts)
    }

    /// The Services, the StatefulSet and its disruption budget. `secret` holds the bundle.
    pub fn objects(&self, image: &str, secret: &str, storage: &Storage) -> Vec<Value> {
        let gate = self.gate();
        let initial_cluster = if gate.is_some() { Gate::flag() } else { self.founders() };
        let component = self.component().flag("initial-cluster", initial_cluster);
        let mut workload = Workload::of(self.site, &self.name, self.settings, image, component, secret)
            .role("etcd")
            .default_requests("50m", "128Mi")
            .port("client", CLIENT_PORT)
            .port("peer", PEER_PORT)
            .port("metrics", METRICS_PORT)
            // A restart cures neither a lost quorum nor a long replay.
            .probes(&Probes { port: METRICS_PORT, scheme: "HTTP", ready: "/health", live: None });
        let name = ObjectFieldSelector { api_version: Some("v1".into()), field_path: "metadata.name".into() };
        let mut variables = vec![container::field_variable("POD_NAME", name)];
        variables.extend(gate.iter().flat_map(|gate| Gate::variables(gate)));
        workload.container.env = Some(variables);
        let claims = add_storage(&mut workload, storage);

        let (client, peer) = (service_port("client", CLIENT_PORT), service_port("peer", PEER_PORT));
        let members = ServiceSpec {
            cluster_ip: Some("None".into()),
            // No member is ready before a quorum has started.
            publish_not_ready_addresses: Some(true),
            ports: Some(vec![client.clone(), peer]),
            ..Default::default()
        };
        let clients = ServiceSpec { ports: Some(vec![client]), ..Default::default() };
        let services = [
            self.site.object(&self.name, workload.service(members)),
            self.site.object(&self.client_service(), workload.service(clients)),
        ];
        // On an `emptyDir` not even a newer navarch, or `kubectl rollout restart`, may replace a pod.
        let strategy = if matches!(storage, Storage::EmptyDir(_)) { "OnDelete" } else { "RollingUpdate" };
        services.into_iter().chain(workload.stateful_set(claims, strategy)).collect()
    }

    fn component(&self) -> Component {
        let member = Etcd {
            name: OWN_NAME.to_owned(),
            host: self.host(OWN_NAME),
            bind_address: Ipv4Addr::UNSPECIFIED.into(),
            client_port: CLIENT_PORT,
            peer_port: PEER_PORT,
            // Members on one node may share a host path.
            data_dir: format!("{FOLDER}/{OWN_NAME}"),
        };
        member.component().flag("listen-metrics-urls", format!("http://0.0.0.0:{METRICS_PORT}"))
    }

    fn members(&self) -> impl Iterator<Item = String> {
        (0..self.settings.replicas.unwrap_or(1)).map(|ordinal| format!("{}-{ordinal}", self.name))
    }

    fn host(&self, member: &str) -> String {
        format!("{member}.{}.{}.svc.{}", self.name, self.site.namespace, self.dns_domain)
    }

    fn client_service(&self) -> String {
        format!("{}-client", self.name)
    }
}

/// Mounts the storage, whose fields are as the user wrote them, and returns the claim templates that it needs.
fn add_storage(workload: &mut Workload<'_>, storage: &Storage) -> Vec<Value> {
    let volume = match storage {
        Storage::Claim(spec) => {
            workload.mount(FOLDER, CLAIM);
            return vec![json!({"metadata": {"name": CLAIM}, "spec": spec})];
        }
        Storage::EmptyDir(source) => json!({"name": DATA_VOLUME, "emptyDir": source}),
        Storage::HostPath(source) => {
            // The kubelet makes such a folder for root alone.
            workload.pod.security_context = Some(run_as(0));
            json!({"name": DATA_VOLUME, "hostPath": source})
        }
    };
    workload.mount(FOLDER, DATA_VOLUME);
    workload.extra_volumes.insert(0, volume);
    Vec::new()
}
