//! The names of resources. Each tells which service it belongs to, so no process has to remember having made it.

use std::fmt;

use crate::rules::dynamic::Balancer;

const MAX_TAG_BYTES: usize = 253;

/// The service that a Listener's name means: a service tag itself, or `NAME.NAMESPACE[.svc[.DOMAIN]]:PORT`.
pub fn service_of_target(target: &str) -> Option<String> {
    let tag = by_host_name(target).unwrap_or_else(|| target.to_owned());
    is_service_tag(&tag).then_some(tag)
}

fn by_host_name(target: &str) -> Option<String> {
    let (host, port) = target.rsplit_once(':')?;
    let (mut labels, port) = (host.split('.'), port.parse::<u16>().ok()?);
    let (name, namespace) = (labels.next()?, labels.next()?);
    matches!(labels.next(), None | Some("svc")).then(|| format!("{name}_{namespace}_svc_{port}"))
}

pub fn is_service_tag(name: &str) -> bool {
    (1..=MAX_TAG_BYTES).contains(&name.len()) && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"._:-".contains(&c))
}

/// What a rule may call the service of this tag.
pub fn aliases(tag: &str) -> Vec<String> {
    match Vec::from_iter(tag.split('_'))[..] {
        [name, namespace, "svc", ..] => vec![tag.to_owned(), name.to_owned(), format!("{name}.{namespace}")],
        _ => vec![tag.to_owned()],
    }
}

/// The namespace in `NAME_NAMESPACE_svc[_PORT]`. No name of Kubernetes holds an underscore.
pub fn namespace_of(service: &str) -> Option<&str> {
    match Vec::from_iter(service.split('_'))[..] {
        [_, namespace, "svc", ..] => Some(namespace),
        _ => None,
    }
}

/// `SERVICE[~SUBSET][~BALANCER]`, the name of a Cluster and of its assignment.
#[derive(Debug, PartialEq)]
pub struct ClusterName<'a> {
    pub service: &'a str,
    /// Absent for the providers that serve when no rule applies.
    pub subset: Option<u64>,
    pub balancer: Balancer,
}

impl<'a> ClusterName<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut parts = text.split('~');
        let mut name = Self { service: parts.next()?, subset: None, balancer: Balancer::RoundRobin };
        for part in parts {
            match part {
                "least-request" => name.balancer = Balancer::LeastRequest,
                "ring-hash" => name.balancer = Balancer::RingHash,
                digits => name.subset = Some(u64::from_str_radix(digits, 16).ok()?),
            }
        }
        (is_service_tag(name.service) && name.to_string() == text).then_some(name)
    }
}

impl fmt::Display for ClusterName<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.service)?;
        if let Some(subset) = self.subset {
            write!(formatter, "~{subset:016x}")?;
        }
        formatter.write_str(match self.balancer {
            Balancer::RoundRobin => "",
            Balancer::LeastRequest => "~least-request",
            Balancer::RingHash => "~ring-hash",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_a_tag_or_a_host_name() {
        for target in ["cart_shop_svc_80", "cart.shop:80", "cart.shop.svc:80", "cart.shop.svc.cluster.local:80"] {
            assert_eq!(service_of_target(target).as_deref(), Some("cart_shop_svc_80"));
        }
        for target in ["", "*", "grpc/server?xds.resource.listening_address=0.0.0.0:80", "a~b", &"a".repeat(254)] {
            assert_eq!(service_of_target(target), None);
        }
    }

    #[test]
    fn a_cluster_has_one_spelling() {
        for name in ["cart", "cart~ring-hash", "cart~00000000000000ff", "cart~00000000000000ff~least-request"] {
            assert_eq!(ClusterName::parse(name).unwrap().to_string(), name);
        }
        for name in
            ["", "~ring-hash", "cart~", "cart~ff", "cart~ring-hash~00000000000000ff", "cart~ring-hash~ring-hash"]
        {
            assert_eq!(ClusterName::parse(name), None);
        }
    }
}
