//! Turns a Pod and the Services that select it into a Dataplane, a ZoneIngress or a ZoneEgress. Nothing here does I/O.

pub mod pod;
pub mod proxy;
pub mod service;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use navarch_api::Labels;
use navarch_api::validate::Fault;
use navarch_xds::{MTLS_TAG, Mtls};

use self::pod::{Member, Owner};
use self::service::{Port, Selection, Service, Target};
use crate::keys::{self, annotation, tag};
use crate::spec::dataplane::{Admin, Dataplane, Inbound, Networking, RESERVED_PORT, State};

/// How a zone converts its pods.
#[derive(Clone, Debug, Default)]
pub struct Conversion {
    /// Empty in a zone that has no name.
    pub zone: String,
    /// Where ingress and egress pods must run.
    pub system_namespace: String,
    /// Selector keys that a pod need not match.
    pub disregarded_keys: Vec<String>,
}

/// Why a pod cannot be converted.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the annotation {name} is {value:?}; set it to {wanted}")]
    Annotation { name: &'static str, value: String, wanted: &'static str },
    #[error("the annotation {} has no effect without {}: enabled", annotation::RELAY, annotation::XDS_ENABLE)]
    RelayAlone,
    #[error("none of the Services that select the pod ({0}) has a TCP port whose target the pod has; add one")]
    NoInbound(String),
    #[error("its Dataplane would be invalid: {}", Vec::from_iter(.0.iter().map(Fault::to_string)).join("; "))]
    Invalid(Vec<Fault>),
    #[error("an ingress or egress must run in namespace {0}")]
    OutsideSystemNamespace(String),
    #[error("an ingress or egress needs exactly one Service, and {0} select the pod")]
    ServiceCount(usize),
    #[error("the Service of an ingress or egress must lead to exactly one port of the pod, and leads to {0}")]
    InboundCount(usize),
    #[error("set both {} and {}, or neither", annotation::PUBLIC_ADDRESS, annotation::PUBLIC_PORT)]
    HalfAnAddress,
    #[error("its Service is a NodePort, and the first node has no address; set {}", annotation::PUBLIC_ADDRESS)]
    NoNodeAddress,
}

/// A Service that selects a pod.
pub type Selecting = (Arc<Service>, Selection);

/// The Mesh of a pod or a client, given its own annotation and its Namespace's.
pub fn mesh_name<'a>(own: &'a str, of_namespace: &'a str) -> &'a str {
    [own, of_namespace].into_iter().find(|name| !name.is_empty()).unwrap_or(keys::DEFAULT_MESH)
}

impl Conversion {
    /// Those of the namespace's `services` that select the pod, in the same order.
    pub fn selecting(&self, pod: &Member, services: Vec<Arc<Service>>) -> Vec<Selecting> {
        let select = |service: Arc<Service>| {
            service.selects(&pod.labels, &self.disregarded_keys).map(|selection| (service, selection))
        };
        services.into_iter().filter_map(select).collect()
    }

    /// The Dataplane of a pod that `services` select. Without any, it is named after the pod's `workload`.
    pub fn dataplane(&self, pod: &Member, services: &[Selecting], workload: &str) -> Result<Dataplane, Error> {
        let inbound = match services {
            [] => vec![self.serviceless(pod, workload)],
            _ => self.inbounds(pod, services)?,
        };
        let networking = Networking { address: pod.address.clone(), inbound, admin: admin(pod)?, ..Default::default() };
        let dataplane = Dataplane { networking: Some(networking), ..Dataplane::default() };
        match dataplane.faults() {
            faults if faults.is_empty() => Ok(dataplane),
            faults => Err(Error::Invalid(faults)),
        }
    }

    pub(crate) fn inbounds(&self, pod: &Member, services: &[Selecting]) -> Result<Vec<Inbound>, Error> {
        let with_pods = services.iter().filter(|(service, _)| service.spec.r#type != "ExternalName");
        let inbounds = with_pods.flat_map(|(service, selection)| {
            let tcp = service.spec.ports.iter().filter(|port| is_tcp(&port.protocol));
            tcp.filter_map(|port| {
                let (number, is_ready) = target(pod, port)?;
                Some(Inbound::new(number, self.tags(pod, service, port), state(pod, is_ready, *selection)))
            })
        });
        let mut inbounds = Vec::from_iter(inbounds);
        // A port cannot take both TLS and plain text, so one Service's opting in decides for all that lead there.
        let secured = Vec::from_iter(inbounds.iter().filter(|it| Mtls::Permissive.covers(&it.tags)).map(|it| it.port));
        for inbound in inbounds.iter_mut().filter(|inbound| secured.contains(&inbound.port)) {
            inbound.tags.insert(MTLS_TAG.to_owned(), "enabled".to_owned());
        }
        if inbounds.is_empty() {
            let names = Vec::from_iter(services.iter().map(|(service, _)| service.name.as_str()));
            return Err(Error::NoInbound(names.join(", ")));
        }
        Ok(inbounds)
    }

    fn tags(&self, pod: &Member, service: &Service, port: &Port) -> Labels {
        let labels = pod.labels.iter().filter(|(key, _)| !key.contains("dubbo.io/"));
        let instance = if service.is_headless() { pod.key.name.as_str() } else { "" };
        self.tagged(
            labels,
            [
                (tag::SERVICE, &service.tag(port)),
                (tag::NAMESPACE, &pod.key.namespace),
                (tag::SERVICE_NAME, &service.name),
                (tag::SERVICE_PORT, &port.port.to_string()),
                (tag::PROTOCOL, &service.protocol(port)),
                (tag::INSTANCE, instance),
                (MTLS_TAG, if service.opts_in() { "enabled" } else { "" }),
            ],
        )
    }

    fn serviceless(&self, pod: &Member, workload: &str) -> Inbound {
        let tags = self.tagged(
            pod.labels.iter(),
            [
                (tag::SERVICE, &format!("{workload}_{}_svc", pod.key.namespace)),
                (tag::NAMESPACE, &pod.key.namespace),
                (tag::PROTOCOL, "tcp"),
                (tag::INSTANCE, &pod.key.name),
            ],
        );
        Inbound::new(RESERVED_PORT, tags, if pod.has_unready_container { State::NotReady } else { State::Ready })
    }

    /// The labels, with `own` and the zone on top. Whatever is empty is left out.
    fn tagged<'a, const N: usize>(
        &'a self,
        labels: impl Iterator<Item = (&'a String, &'a String)>,
        own: [(&'a str, &'a str); N],
    ) -> Labels {
        let labels = labels.map(|(key, value)| (key.as_str(), value.as_str()));
        let all = labels.chain(own).chain([(tag::ZONE, self.zone.as_str())]);
        all.filter(|(_, value)| !value.is_empty()).map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }
}

/// The pod's port that a Service's leads to, and whether its container is ready, if a container declares it.
fn target(pod: &Member, port: &Port) -> Option<(u32, Option<bool>)> {
    let number = match &port.target_port {
        Some(Target::Name(name)) if !name.is_empty() => {
            return pod.ports.iter().find(|it| it.name == *name).map(|it| (it.number, Some(it.is_ready)));
        }
        Some(Target::Number(number @ 1..)) => *number,
        _ => port.port.into(),
    };
    Some((number, pod.ports.iter().find(|it| it.number == number).map(|it| it.is_ready)))
}

fn state(pod: &Member, is_container_ready: Option<bool>, selection: Selection) -> State {
    // Only a port that no container answers for follows the pod as a whole.
    let is_served = is_container_ready.or(pod.is_sidecar_ready).or(pod.is_ready).unwrap_or(true);
    match selection {
        Selection::Partial => State::Ignored,
        Selection::Whole if is_served && pod.is_sidecar_ready != Some(false) && !pod.is_terminating => State::Ready,
        Selection::Whole => State::NotReady,
    }
}

fn admin(pod: &Member) -> Result<Option<Admin>, Error> {
    Ok(pod.port_in(annotation::ADMIN_PORT)?.map(|port| Admin { port }))
}

fn is_tcp(protocol: &str) -> bool {
    matches!(protocol, "" | "TCP")
}

/// The name of the workload that runs a pod. `owners_of` reads a ReplicaSet's or a Job's own owners.
pub async fn workload<E, F>(pod: &Member, owners_of: impl Fn(Owner) -> F) -> Result<String, E>
where
    F: Future<Output = Result<Vec<Owner>, E>>,
{
    for owner in &pod.owners {
        let parent = match owner.kind.as_str() {
            "ReplicaSet" => "Deployment",
            "Job" => "CronJob",
            _ => return Ok(owner.name.clone()),
        };
        let above = owners_of(owner.clone()).await?;
        if above.is_empty() {
            return Ok(owner.name.clone());
        }
        if let Some(found) = above.into_iter().find(|it| it.kind == parent) {
            return Ok(found.name);
        }
    }
    Ok(pod.key.name.clone())
}
