//! Descriptions that cannot work, and changes that a hub with data would not survive.

use std::net::IpAddr;

use jiff::SignedDuration;
use navarch_api::names::{is_dns_label, is_dns_subdomain};
use navarch_membership::InvalidRequest;

use super::{Hub, ServiceType, Settings, Storage};

/// A kubelet takes up to a minute and a half to hand a pod a renewed file, and has a third of the lifetime for it.
const SHORTEST_LIFETIME: SignedDuration = SignedDuration::from_mins(10);
const LONGEST_LIFETIME: SignedDuration = SignedDuration::from_hours(10 * 365 * 24);
/// Leaves room for `-kube-controller-manager` in a label's value.
const LONGEST_PREFIX: usize = 39;
const MOST_REPLICAS: u32 = 100;

type Checked = Result<(), InvalidRequest>;

impl Hub {
    pub fn validate(&self) -> Checked {
        self.check_names()?;
        self.check_etcd()?;
        let workloads = [
            ("etcd", &self.etcd),
            ("the API server", &self.api_server),
            ("kube-controller-manager", &self.kube_controller_manager),
            ("navarch", &self.navarch),
        ];
        workloads.into_iter().try_for_each(|(name, settings)| check_settings(name, settings))?;
        let has_gates = !self.etcd.feature_gates.is_empty() || !self.navarch.feature_gates.is_empty();
        require(!has_gates, "only the API server and kube-controller-manager take feature gates")?;
        let images = &self.images;
        for image in [&images.navarch, &images.kube_registry, &images.kube_tag, &images.etcd_tag] {
            check_image(image)?;
        }
        self.api_server_files.keys().try_for_each(|flag| check_flag("the API server", flag))?;
        let subnet = &self.service_subnet;
        let is_subnet = subnet.split(',').all(|range| range.parse::<ipnet::IpNet>().is_ok());
        require(is_subnet, format!("the service subnet {subnet:?} is not a range such as 10.96.0.0/12"))?;
        let is_exposed = self.service.r#type != ServiceType::ClusterIP;
        require(is_exposed || self.service.node_port.is_none(), "a Service of type ClusterIP has no node port")?;
        let lifetime = self.certificates.lifetime;
        let is_sensible = (SHORTEST_LIFETIME..=LONGEST_LIFETIME).contains(&lifetime);
        require(is_sensible, format!("certificates cannot last {lifetime:#}; choose from 10m to 87600h"))
    }

    /// Why the etcd that was set up as `before` cannot become this hub's.
    pub(super) fn etcd_conflict(&self, before: &Self) -> Option<String> {
        let (old, new) = (before.etcd_members(), self.etcd_members());
        let prefix = before.etcd_prefix();
        Some(match (&before.external_etcd, &self.external_etcd) {
            (Some(_), None) | (None, Some(_)) => "a hub cannot change between its own etcd and an external one".into(),
            _ if prefix != self.etcd_prefix() => format!("the hub's data lies under the prefix {prefix} in etcd"),
            (Some(_), Some(_)) if !before.hosting => return None,
            _ if old != new => format!("the number of etcd members is fixed at {old}, and cannot become {new}"),
            _ if before.storage != self.storage => "etcd's storage is fixed, and cannot be changed".into(),
            _ if before.dns_domain != self.dns_domain => "the DNS domain is part of the etcd members' names".into(),
            _ => return None,
        })
    }

    fn check_names(&self) -> Checked {
        let namespace = &self.names.namespace;
        require(is_dns_label(namespace), format!("{namespace:?} cannot be the name of a namespace"))?;
        if let Some(prefix) = &self.names.prefix {
            let fits = prefix.len() <= LONGEST_PREFIX && prefix.starts_with(|first: char| first.is_ascii_lowercase());
            let rule = format!("use up to {LONGEST_PREFIX} lower-case letters, digits and dashes, a letter first");
            require(fits && is_dns_label(prefix), format!("{prefix:?} cannot begin the names of Services; {rule}"))?;
        }
        require(is_dns_subdomain(&self.dns_domain), format!("{:?} is not a DNS domain", self.dns_domain))?;
        let certificates = &self.certificates;
        let hosts = [&certificates.api_server_hosts, &certificates.etcd_hosts, &certificates.etcd_peer_hosts];
        let hosts = hosts.into_iter().flatten().map(|host| host.strip_prefix("*.").unwrap_or(host));
        hosts.chain(self.service.address.as_deref()).try_for_each(|host| {
            let is_host = host.parse::<IpAddr>().is_ok() || is_dns_subdomain(&host.to_ascii_lowercase());
            require(is_host, format!("{host:?} is neither a DNS name nor an IP address; leave out any scheme or port"))
        })
    }

    fn check_etcd(&self) -> Checked {
        if self.external_etcd.is_none() || self.hosting {
            let (Storage::Claim(source) | Storage::HostPath(source) | Storage::EmptyDir(source)) = &self.storage;
            require(source.is_object(), "etcd's storage must hold the fields of a claim or a volume")?;
            let members = self.etcd_members();
            // An even number survives no more failures than one fewer, but Karmada's operator runs it when asked to.
            let is_tolerated = self.names.prefix.is_some() && matches!(members, 2 | 4 | 6);
            let is_possible = matches!(members, 1 | 3 | 5 | 7) || is_tolerated;
            require(is_possible, format!("etcd needs 1, 3, 5 or 7 members, not {members}"))?;
        }
        let Some(external) = &self.external_etcd else { return Ok(()) };
        require(!external.endpoints.is_empty(), "an external etcd needs at least one endpoint")?;
        external.endpoints.iter().try_for_each(|endpoint| {
            let is_url = ["https://", "http://"].iter().any(|scheme| endpoint.starts_with(scheme));
            require(is_url, format!("the etcd endpoint {endpoint:?} is not a URL such as https://host:2379"))
        })
    }
}

fn check_settings(name: &str, settings: &Settings) -> Checked {
    let is_sensible = settings.replicas.is_none_or(|replicas| (1..=MOST_REPLICAS).contains(&replicas));
    require(is_sensible, format!("{name} needs from 1 to {MOST_REPLICAS} replicas"))?;
    settings.image.as_deref().map_or(Ok(()), check_image)?;
    settings.extra_args.keys().try_for_each(|flag| check_flag(name, flag))
}

fn check_image(image: &str) -> Checked {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
    require(!image.is_empty() && image.chars().all(is_allowed), format!("{image:?} cannot name an image"))
}

fn check_flag(program: &str, flag: &str) -> Checked {
    let is_name = flag.starts_with(|first: char| first.is_ascii_alphanumeric())
        && flag.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    require(is_name, format!("{flag:?} cannot be a flag of {program}; write its name without the leading dashes"))
}

fn require(holds: bool, problem: impl Into<String>) -> Checked {
    if holds { Ok(()) } else { Err(InvalidRequest(problem.into())) }
}
