//! An etcd cluster as a StatefulSet. Its members are fixed at its first start.

use std::net::Ipv4Addr;

use navarch_pki::Authority;
use serde_json::{Value, json};

use super::{Probes, Settings, Site, Storage, Workload};
use crate::{Bundle, Component, Error, Etcd};

const CLIENT_PORT: u16 = 2379;
const PEER_PORT: u16 = 2380;
const METRICS_PORT: u16 = 2381;
const VOLUME: &str = "etcd-data";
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

impl EtcdCluster<'_> {
    /// `HOST:PORT` of each member.
    pub fn endpoints(&self) -> Vec<String> {
        self.members().map(|member| format!("{}:{CLIENT_PORT}", self.host(&member))).collect()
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
        let mut workload = Workload::of(self.site, &self.name, self.settings, image, self.component(), secret)
            .role("etcd")
            .default_requests("50m", "128Mi")
            .port("client", CLIENT_PORT)
            .port("peer", PEER_PORT)
            .port("metrics", METRICS_PORT)
            // A restart cures neither a lost quorum nor a long replay.
            .probes(&Probes { port: METRICS_PORT, scheme: "HTTP", ready: "/health", live: None });
        workload.container["env"] = json!([{"name": "POD_NAME", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}}}]);
        // No member is ready before a quorum has started.
        let mut spec = json!({"serviceName": self.name, "podManagementPolicy": "Parallel"});
        let workload = match storage {
            Storage::Claim(claim) => {
                spec["volumeClaimTemplates"] = json!([{"metadata": {"name": VOLUME}, "spec": claim}]);
                workload.mount(FOLDER, VOLUME)
            }
            Storage::EmptyDir(source) => workload.volume(FOLDER, json!({"emptyDir": source})),
            Storage::HostPath(source) => {
                // The kubelet makes such a folder for root alone.
                workload.pod["securityContext"] = json!({"runAsUser": 0, "seccompProfile": {"type": "RuntimeDefault"}});
                workload.volume(FOLDER, json!({"hostPath": source}))
            }
        };
        let (client, peer) =
            (json!({"name": "client", "port": CLIENT_PORT}), json!({"name": "peer", "port": PEER_PORT}));
        let members = json!({"clusterIP": "None", "publishNotReadyAddresses": true, "ports": [client, peer]});
        let services = [
            workload.service(&self.name, members),
            workload.service(&self.client_service(), json!({"ports": [client]})),
        ];
        services.into_iter().chain(workload.objects("StatefulSet", spec)).collect()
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
        let peers = Vec::from_iter(self.members().map(|it| format!("{it}=https://{}:{PEER_PORT}", self.host(&it))));
        member
            .component()
            .flag("initial-cluster", peers.join(","))
            .flag("listen-metrics-urls", format!("http://0.0.0.0:{METRICS_PORT}"))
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
