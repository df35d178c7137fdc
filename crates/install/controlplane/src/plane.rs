//! The Kubernetes components of one cluster, and the credentials that they read.

use std::net::{IpAddr, SocketAddr};

use navarch_pki::{Algorithm, Authority, Leaf};

use crate::identity::{FRONT_PROXY_USER, IN_CLUSTER_HOSTS};
use crate::{Access, Bundle, Component, Error, Identity, Program, Role};

/// The default limits, of 20 to 50 requests a second, make a namespace's deletion or a large rollout crawl.
const CLIENT_QPS: u32 = 500;

#[derive(Clone, Debug)]
pub struct Plane {
    pub name: String,
    pub role: Role,
    pub replication: Replication,
    /// Where the API server listens.
    pub listen: SocketAddr,
    /// The URL under which the other components and the admin reach the API server.
    pub url: String,
    /// The DNS names and addresses in the API server's certificate, besides the loopback and in-cluster ones.
    pub hosts: Vec<String>,
    pub service_range: String,
    pub etcd_urls: Vec<String>,
    pub etcd_prefix: String,
}

/// Whether two copies of a component can ever run at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replication {
    /// They cannot, so a restarted component does not wait for its predecessor's lease.
    Single,
    Replicated,
}

/// What callers need from a control plane's bundle.
pub struct Credentials {
    /// The cluster's authority, which signs further clients and servers.
    pub authority: Authority,
    pub admin: Access,
}

impl Plane {
    /// The API server, then the components that are its clients.
    pub fn components(&self) -> Vec<Component> {
        let mut components = vec![self.api_server(), self.controller_manager()];
        if self.role.schedules_pods() {
            components.push(self.api_client(Program::Scheduler, "scheduler.kubeconfig"));
        }
        components
    }

    /// Brings `bundle` up to date with every file that the components read.
    pub fn credentials(&self, bundle: &mut Bundle, etcd: &Authority) -> Result<Credentials, Error> {
        bundle.put("etcd-ca.crt".to_owned(), etcd.certificate().to_owned());
        bundle.leaf("etcd-client", etcd, &Leaf::client(format!("{}-apiserver", self.name)))?;
        self.own_credentials(bundle)
    }

    /// As [`credentials`](Self::credentials), but for those with which the API server reaches etcd.
    pub fn own_credentials(&self, bundle: &mut Bundle) -> Result<Credentials, Error> {
        let authority = bundle.authority("ca", &format!("{}-ca", self.name), Algorithm::EcdsaP256)?;
        let trust = bundle.trust(authority)?;
        let usual = ["localhost", "127.0.0.1"].into_iter().chain(IN_CLUSTER_HOSTS);
        let hosts = usual.chain(self.hosts.iter().map(String::as_str));
        let serving = bundle.leaf("apiserver", &trust.signer, &Leaf::server("kube-apiserver", hosts))?;
        bundle.put("apiserver.crt".to_owned(), trust.chain(&serving.certificate));
        bundle.signing_key("service-account")?;

        let front_proxy =
            bundle.authority("front-proxy-ca", &format!("{}-front-proxy-ca", self.name), Algorithm::EcdsaP256)?;
        bundle.leaf("front-proxy-client", &front_proxy, &Identity::FrontProxyClient.leaf())?;

        let mut client = |name, identity: Identity| bundle.client(name, &trust.signer, &identity.leaf(), &self.url);
        client("controller-manager", Identity::ControllerManager)?;
        if self.role.schedules_pods() {
            client("scheduler", Identity::Scheduler)?;
        }
        let admin = client("admin", Identity::SystemAdmin)?;
        Ok(Credentials { authority: trust.signer, admin })
    }

    pub(crate) fn api_server(&self) -> Component {
        let server = Component::new(Program::ApiServer)
            .flag("bind-address", self.listen.ip())
            .flag("secure-port", self.listen.port())
            .file("tls-cert-file", "apiserver.crt")
            .file("tls-private-key-file", "apiserver.key")
            .file("client-ca-file", "ca.crt")
            .flag("authorization-mode", "Node,RBAC")
            .flag("enable-bootstrap-token-auth", true)
            .flag("enable-admission-plugins", "NodeRestriction")
            .flag("disable-admission-plugins", self.role.disabled_admission_plugins().join(","))
            .flag("allow-privileged", true)
            .flag("profiling", false)
            .flag("service-cluster-ip-range", &self.service_range)
            .flag("service-account-issuer", "https://kubernetes.default.svc")
            .file("service-account-key-file", "service-account.pub")
            .file("service-account-signing-key-file", "service-account.key")
            .flag("etcd-servers", self.etcd_urls.join(","))
            .flag("etcd-prefix", &self.etcd_prefix)
            .file("etcd-cafile", "etcd-ca.crt")
            .file("etcd-certfile", "etcd-client.crt")
            .file("etcd-keyfile", "etcd-client.key")
            .file("proxy-client-cert-file", "front-proxy-client.crt")
            .file("proxy-client-key-file", "front-proxy-client.key")
            .file("requestheader-client-ca-file", "front-proxy-ca.crt")
            .flag("requestheader-allowed-names", FRONT_PROXY_USER)
            .flag("requestheader-username-headers", "X-Remote-User")
            .flag("requestheader-group-headers", "X-Remote-Group")
            .flag("requestheader-extra-headers-prefix", "X-Remote-Extra-")
            // Otherwise one open watch holds up a shutdown for a minute.
            .flag("shutdown-watch-termination-grace-period", "2s");
        advertise(server, self.listen.ip())
    }

    pub(crate) fn controller_manager(&self) -> Component {
        self.api_client(Program::ControllerManager, "controller-manager.kubeconfig")
            .flag("controllers", self.role.controllers().join(","))
            .flag("use-service-account-credentials", true)
            .file("service-account-private-key-file", "service-account.key")
            .file("root-ca-file", "ca.crt")
            .file("cluster-signing-cert-file", "ca.crt")
            .file("cluster-signing-key-file", "ca.key")
    }

    pub(crate) fn api_client(&self, program: Program, kubeconfig: &'static str) -> Component {
        Component::new(program)
            .file("kubeconfig", kubeconfig)
            .flag("leader-elect", self.replication == Replication::Replicated)
            .flag("secure-port", 0)
            .flag("kube-api-qps", CLIENT_QPS)
            .flag("kube-api-burst", 2 * CLIENT_QPS)
    }
}

/// A loopback address may not be an endpoint of the `kubernetes` Service, so such a server publishes none.
pub(crate) fn advertise(server: Component, address: IpAddr) -> Component {
    if address.is_loopback() {
        server.flag("advertise-address", address).flag("endpoint-reconciler-type", "none")
    } else {
        server
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use jiff::Timestamp;

    use super::*;

    type Files = BTreeMap<String, String>;

    fn plane(role: Role) -> Plane {
        Plane {
            name: "eu".into(),
            role,
            replication: Replication::Single,
            listen: ([127, 0, 0, 1], 6443).into(),
            url: "https://127.0.0.1:6443".into(),
            hosts: Vec::new(),
            service_range: "10.96.0.0/16".into(),
            etcd_urls: vec!["https://127.0.0.1:2379".into()],
            etcd_prefix: "/registry".into(),
        }
    }

    fn bundle(stored: &Files, day: i64) -> Bundle {
        Bundle::new(stored.clone(), Timestamp::from_second(1_800_000_000 + day * 86_400).unwrap())
    }

    fn etcd() -> Authority {
        bundle(&Files::new(), 0).authority("ca", "etcd", Algorithm::EcdsaP256).unwrap()
    }

    fn pass(plane: &Plane, etcd: &Authority, stored: &Files, day: i64) -> Result<Files, Error> {
        let mut bundle = bundle(stored, day);
        plane.credentials(&mut bundle, etcd)?;
        Ok(bundle.files().clone())
    }

    /// Makes a hub's files, loses the `lost` ones, and lists those that a second pass on `day` changes.
    #[track_caller]
    fn check(lost: &[&str], day: i64, expected: &str) {
        let (plane, etcd) = (plane(Role::Hub), etcd());
        let mut before = pass(&plane, &etcd, &Files::new(), 0).unwrap();
        before.retain(|name, _| !lost.contains(&name.as_str()));
        let after = pass(&plane, &etcd, &before, day).unwrap();
        let changed = after.iter().filter(|(name, text)| before.get(*name) != Some(text));
        let stems: BTreeSet<_> = changed.filter_map(|(name, _)| name.split('.').next()).collect();
        assert_eq!(Vec::from_iter(stems).join(" "), expected);
    }

    #[test]
    fn a_second_pass_changes_only_what_is_lost_or_old() {
        check(&[], 200, "");
        check(&["apiserver.key"], 1, "apiserver");
        check(&["admin.kubeconfig", "service-account.pub"], 1, "admin service-account");
        check(&[], 300, "admin apiserver controller-manager etcd-client front-proxy-client");
    }

    #[test]
    fn an_authority_that_lost_its_key_is_not_replaced() {
        let (plane, etcd) = (plane(Role::Hub), etcd());
        let mut stored = pass(&plane, &etcd, &Files::new(), 0).unwrap();
        stored.remove("ca.key");
        assert_eq!(pass(&plane, &etcd, &stored, 0).unwrap_err().file, "ca.crt");
    }

    #[test]
    fn every_file_that_a_component_reads_is_made_and_no_key_is_shared() {
        for role in [Role::Hub, Role::SimulatedNodes, Role::NoNodes] {
            let plane = plane(role);
            let files = pass(&plane, &etcd(), &Files::new(), 0).unwrap();
            for file in plane.components().iter().flat_map(Component::files) {
                assert!(files.contains_key(file), "{role:?} lacks {file}");
            }
            let keys: Vec<_> = files.iter().filter(|(name, _)| name.ends_with(".key")).map(|(_, key)| key).collect();
            assert_eq!(BTreeSet::from_iter(&keys).len(), keys.len());
        }
    }

    #[test]
    fn a_callers_flag_replaces_the_default() {
        let args = plane(Role::Hub).api_server().flag("profiling", true).args("/pki");
        assert_eq!(Vec::from_iter(args.iter().filter(|arg| arg.starts_with("--profiling"))), ["--profiling=true"]);
        assert!(args.contains(&"--client-ca-file=/pki/ca.crt".to_owned()));
    }
}
