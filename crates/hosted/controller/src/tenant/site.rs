//! Where a tenant's API server is reached.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use navarch_runtime::{Key, aside};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::{Pass, kubeadm};
use crate::api::{ServiceType, TenantControlPlane};
use crate::wait::Wait;

const LOOKUP_LIMIT: Duration = Duration::from_secs(2);
const RESOLVED_RECHECK: Duration = Duration::from_secs(600);
/// A cloud load balancer's name appears in DNS some time after it appears in the Service.
const UNRESOLVED_RECHECK: Duration = Duration::from_secs(20);

pub struct Site {
    /// The IP address or DNS name of the Service.
    pub address: String,
    pub port: u16,
    /// The host and port that nodes and kubeconfigs use, which may be those of an Ingress or Gateway.
    pub public: (String, u16),
    /// The endpoint of the tenant's own `kubernetes` Service, which cannot be a name.
    pub advertise: IpAddr,
    pub cluster_ip: Option<IpAddr>,
}

impl Site {
    pub(super) async fn find(pass: Pass<'_>, service: &Value) -> anyhow::Result<Self> {
        let (tenant, cluster_ip) = (pass.tenant, service["spec"]["clusterIP"].as_str().and_then(|ip| ip.parse().ok()));
        let (address, network) = (address(tenant, service)?, &tenant.spec.network_profile);
        let advertise = match network.advertise_address.parse().or_else(|_| address.parse()) {
            Ok(ip) => Some(ip),
            Err(_) => derive_ip(pass, &address).await.or(cluster_ip),
        };
        let advertise = advertise.ok_or_else(|| no_address(&format!("{address} does not resolve")))?;
        Ok(Self { public: public(tenant, &address), address, port: network.port, advertise, cluster_ip })
    }

    pub fn endpoint(&self) -> String {
        join(&self.address, self.port)
    }

    pub fn public_endpoint(&self) -> String {
        join(&self.public.0, self.public.1)
    }

    /// The names and addresses that the API server's certificate has besides kubeadm's own.
    pub fn extra_hosts(&self, tenant: &TenantControlPlane) -> Vec<String> {
        let (network, service) = (&tenant.spec.network_profile, tenant.service_host());
        let usual =
            ["127.0.0.1", "localhost", tenant.name(), &service, &format!("{service}.cluster.local"), &self.address];
        let advertised = Some(&network.advertise_address).filter(|it| !it.is_empty() && **it != self.address);
        usual.into_iter().map(str::to_owned).chain(network.cert_sans.iter().chain(advertised).cloned()).collect()
    }
}

fn address(tenant: &TenantControlPlane, service: &Value) -> Result<String, Wait> {
    let declared = &tenant.spec.network_profile.address;
    if !declared.is_empty() {
        return Ok(declared.clone());
    }
    let text = |field: &Value| field.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    let entrances = || service["status"]["loadBalancer"]["ingress"].as_array().into_iter().flatten();
    let balancer = |field: &str| entrances().find_map(|entrance| text(&entrance[field]));
    match tenant.spec.control_plane.service.service_type {
        Some(ServiceType::NodePort) => Err(no_address("a NodePort Service has no address of its own")),
        Some(ServiceType::LoadBalancer) => (balancer("ip").or_else(|| balancer("hostname")))
            .ok_or_else(|| no_address("the Service's load balancer has reported no address yet")),
        _ => text(&service["spec"]["clusterIP"]).ok_or_else(|| no_address("the Service has no cluster IP")),
    }
}

fn no_address(cause: &str) -> Wait {
    Wait::new("NoAddress", format!("{cause}; spec.networkProfile.address can give one"))
}

fn public(tenant: &TenantControlPlane, address: &str) -> (String, u16) {
    let (plane, network) = (&tenant.spec.control_plane, &tenant.spec.network_profile);
    let hostnames = plane.ingress.iter().map(|it| &it.hostname).chain(plane.gateway.iter().map(|it| &it.hostname));
    let (host, port) = match hostnames.into_iter().find(|hostname| !hostname.is_empty()) {
        Some(hostname) => split_hostname(hostname),
        None if network.advertise_address.is_empty() => (address, None),
        None => (network.advertise_address.as_str(), None),
    };
    (host.to_owned(), port.unwrap_or(network.port))
}

/// Splits `host[:port]`.
pub fn split_hostname(hostname: &str) -> (&str, Option<u16>) {
    let split = hostname.split_once(':').and_then(|(host, port)| Some((host, Some(port.parse().ok()?))));
    split.unwrap_or((hostname, None))
}

fn join(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// Each change of it rolls the pods, so the one in use stays while the name has it or does not resolve.
async fn derive_ip(pass: Pass<'_>, name: &str) -> Option<IpAddr> {
    let (found, recheck) = pass.host.resolver.resolve(&pass.tenant.key(), name).await;
    pass.requeue.after(recheck);
    let current = kubeadm::advertised(pass).filter(|current| found.is_empty() || found.contains(current));
    // IPv4 sorts first.
    current.or_else(|| found.into_iter().min())
}

/// The last lookup of each tenant whose address is a name.
#[derive(Default)]
pub struct Resolver(Mutex<HashMap<Key, Lookup>>);

#[derive(Clone)]
struct Lookup {
    name: String,
    found: Vec<IpAddr>,
    expiry: Instant,
}

impl Resolver {
    /// The name's addresses, and for how long that answer stands.
    async fn resolve(&self, tenant: &Key, name: &str) -> (Vec<IpAddr>, Duration) {
        let known = self.0.lock().get(tenant).filter(|it| it.name == name && it.expiry > Instant::now()).cloned();
        if let Some(Lookup { found, expiry, .. }) = known {
            return (found, expiry - Instant::now());
        }
        let answer = aside(tokio::time::timeout(LOOKUP_LIMIT, tokio::net::lookup_host((name, 0)))).await;
        let found: Vec<_> = answer.into_iter().flatten().flatten().map(|address| address.ip()).collect();
        let life = if found.is_empty() { UNRESOLVED_RECHECK } else { RESOLVED_RECHECK };
        let lookup = Lookup { name: name.to_owned(), found: found.clone(), expiry: Instant::now() + life };
        self.0.lock().insert(tenant.clone(), lookup);
        (found, life)
    }

    pub fn forget(&self, tenant: &Key) {
        self.0.lock().remove(tenant);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// `expected` is the Service's endpoint and the public one, or the reason to wait.
    #[track_caller]
    fn check(spec: &str, balancer: &str, expected: &str) {
        let tenant = TenantControlPlane { spec: serde_saphyr::from_str(spec).unwrap(), ..Default::default() };
        let balancer: Value = serde_saphyr::from_str(balancer).unwrap();
        let service = json!({"spec": {"clusterIP": "fd00::1"}, "status": {"loadBalancer": {"ingress": balancer}}});
        let found = address(&tenant, &service).map(|address| {
            let (host, port) = public(&tenant, &address);
            format!("{} {}", join(&address, tenant.spec.network_profile.port), join(&host, port))
        });
        assert_eq!(found.unwrap_or_else(|wait| wait.reason.to_owned()), expected);
    }

    #[test]
    fn the_address_follows_from_the_services_type() {
        let balanced = "controlPlane: {service: {serviceType: LoadBalancer}}";
        check("controlPlane: {service: {serviceType: ClusterIP}}", "[]", "[fd00::1]:6443 [fd00::1]:6443");
        check("controlPlane: {service: {serviceType: NodePort}}", "[]", "NoAddress");
        check(balanced, "[]", "NoAddress");
        check(balanced, "[{hostname: lb.example}]", "lb.example:6443 lb.example:6443");
        check(balanced, "[{hostname: lb.example}, {ip: 192.0.2.1}]", "192.0.2.1:6443 192.0.2.1:6443");
    }

    #[test]
    fn a_hostname_beats_the_advertised_address_which_beats_the_address() {
        let network = "networkProfile: {address: 192.0.2.1, advertiseAddress: 192.0.2.2, port: 7443}";
        check(network, "[]", "192.0.2.1:7443 192.0.2.2:7443");
        check(
            &format!("{network}\ncontrolPlane: {{ingress: {{hostname: a.example}}}}"),
            "[]",
            "192.0.2.1:7443 a.example:7443",
        );
        check(
            &format!("{network}\ncontrolPlane: {{gateway: {{hostname: 'a.example:443'}}}}"),
            "[]",
            "192.0.2.1:7443 a.example:443",
        );
    }
}
