//! The protocol of one stream: requests and changes in, responses out. It does no I/O.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use envoy_types::pb::envoy::service::discovery::v3::DiscoveryRequest;
use tonic::Status;

use super::clients::Registration;
use crate::ResourceType::{self, Cluster, Endpoint, Listener, Route};
use crate::catalog::{Inbox, ServerWatch, Watch};
use crate::security::Transport;
use crate::translate::{self, ClusterName, Resource, SERVER_PREFIX, Subset};

const MAX_SERVICES: usize = 1_000;
const MAX_CLUSTERS: usize = 10_000;
/// After this many responses of a type, the next waits until the client has caught up. Otherwise steady change could
/// make each of its requests stale before it arrives.
const MAX_RUN: u8 = 8;

/// A `DiscoveryResponse` whose resources are already encoded.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Response {
    #[prost(string, tag = "1")]
    pub version_info: String,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub resources: Vec<Bytes>,
    #[prost(string, tag = "4")]
    pub type_url: String,
    #[prost(string, tag = "5")]
    pub nonce: String,
}

pub struct Session {
    pub registration: Registration,
    pub inbox: Arc<Inbox>,
    /// By service tag.
    watches: BTreeMap<String, Box<Watch>>,
    /// From when the client first asks for a server's Listener.
    server: Option<ServerWatch>,
    has_reported_no_certificate: bool,
    /// By [`ResourceType`].
    subscriptions: [Subscription; 4],
    responses: u64,
}

#[derive(Default)]
struct Subscription {
    names: BTreeMap<String, Wanted>,
    is_open: bool,
    is_due: bool,
    /// The nonce of the last response.
    latest: Option<u64>,
    unanswered: VecDeque<u64>,
    /// Responses since the last request that was not stale.
    run: u8,
}

#[derive(Default)]
struct Wanted {
    resource: Option<Arc<Resource>>,
    /// Kept so that an assignment stays current after its routes are replaced.
    subset: Option<Arc<Subset>>,
    is_sent: bool,
    /// A stale request left it out, so the client may have forgotten it.
    is_in_doubt: bool,
}

impl Session {
    pub fn new(registration: Registration) -> Self {
        Self {
            registration,
            inbox: Arc::default(),
            watches: BTreeMap::new(),
            server: None,
            has_reported_no_certificate: false,
            subscriptions: Default::default(),
            responses: 0,
        }
    }

    pub fn receive(&mut self, request: DiscoveryRequest) -> Result<(), Status> {
        let Some(kind) = ResourceType::ALL.into_iter().find(|kind| kind.url() == request.type_url) else {
            return Ok(());
        };
        let names = BTreeSet::from_iter(request.resource_names);
        let limit = if matches!(kind, Listener | Route) { MAX_SERVICES } else { MAX_CLUSTERS };
        if names.len() > limit {
            return Err(too_many(limit, "resources of this type"));
        }
        let (subscription, nonce) = (&mut self.subscriptions[kind as usize], request.response_nonce.parse().ok());
        if let Some(position) = subscription.unanswered.iter().position(|sent| Some(*sent) == nonce) {
            subscription.unanswered.drain(..=position);
            match &request.error_detail {
                Some(error) => self.registration.rejected(kind, &error.message),
                None => self.registration.acknowledged(kind),
            }
        }
        if subscription.latest.is_some() && subscription.latest != nonce {
            subscription.names.iter_mut().for_each(|(name, wanted)| wanted.is_in_doubt |= !names.contains(name));
        } else if subscription.replace(names) {
            self.follow_services()?;
            self.look_up(kind, "");
        }
        if kind == Cluster && request.error_detail.is_some() {
            self.do_without_ingresses();
        }
        Ok(())
    }

    /// The next response that is due. What a route may name goes out before the route.
    pub fn respond(&mut self) -> Option<Response> {
        for tag in self.inbox.take() {
            if tag == SERVER_PREFIX {
                self.look_up(Listener, SERVER_PREFIX);
                self.look_up(Route, SERVER_PREFIX);
            } else if let Some(watch) = self.watches.get_mut(&tag) {
                watch.refresh(&self.registration.identity);
                [Cluster, Endpoint, Route].into_iter().for_each(|kind| self.look_up(kind, &tag));
            }
        }
        // A client that is about to reject CONNECT would dial the ingress's aliases itself.
        let awaits_verdict = !self.subscriptions[Cluster as usize].unanswered.is_empty() && self.uses_ingresses();
        let is_ready = |kind: &ResourceType| {
            let subscription = &self.subscriptions[*kind as usize];
            subscription.is_due && subscription.run < MAX_RUN && !(*kind == Endpoint && awaits_verdict)
        };
        let kind = [Cluster, Endpoint, Listener, Route].into_iter().find(is_ready)?;
        self.responses += 1;
        let resources = self.subscriptions[kind as usize].send(kind, self.responses);
        self.registration.sent(kind);
        let nonce = self.responses.to_string();
        Some(Response { version_info: nonce.clone(), resources, type_url: kind.url().to_owned(), nonce })
    }

    fn uses_ingresses(&self) -> bool {
        self.watches.values().any(|watch| watch.transport == Transport::Connect)
    }

    /// A library that is too old for CONNECT, or lacks its flag, rejects the whole Cluster. It can still call directly.
    fn do_without_ingresses(&mut self) {
        if self.uses_ingresses() {
            Arc::make_mut(&mut self.registration.identity).features.connect = false;
            self.watches.keys().for_each(|tag| self.inbox.post(tag));
        }
    }

    fn follow_services(&mut self) -> Result<(), Status> {
        let names = |kind: ResourceType| self.subscriptions[kind as usize].names.keys().map(String::as_str);
        let of_clusters = names(Cluster).chain(names(Endpoint)).filter_map(ClusterName::parse).map(|name| name.service);
        let tags = BTreeSet::from_iter(names(Route).filter(|name| translate::is_service_tag(name)).chain(of_clusters));
        if tags.len() > MAX_SERVICES {
            return Err(too_many(MAX_SERVICES, "services"));
        }
        self.watches.retain(|tag, _| tags.contains(tag.as_str()));
        let Registration { server, id, identity, .. } = &self.registration;
        for tag in tags {
            let watch = || Box::new(Watch::new(&server.0.catalog, *id, &self.inbox, identity, tag));
            self.watches.entry(tag.to_owned()).or_insert_with(watch);
        }
        if self.server.is_none() && names(Listener).chain(names(Route)).any(|name| name.starts_with(SERVER_PREFIX)) {
            self.server = Some(ServerWatch::new(&server.0.catalog, *id, &self.inbox, identity));
        }
        self.registration.watches(self.watches.keys().cloned().collect());
        Ok(())
    }

    /// Brings up to date the wanted resources whose names start with `prefix`.
    fn look_up(&mut self, kind: ResourceType, prefix: &str) {
        let Registration { server, identity, peer, .. } = &self.registration;
        let workload = |address| server.0.authenticator.workload(identity, peer.ip().to_canonical(), address);
        let subscription = &mut self.subscriptions[kind as usize];
        let concerned =
            subscription.names.range_mut(prefix.to_owned()..).take_while(|(name, _)| name.starts_with(prefix));
        for (name, wanted) in concerned {
            let resource = match (kind, self.server.as_ref().zip(translate::listening_address(name))) {
                (Listener, Some((watch, address))) => watch.listener(name, address, &workload(address)),
                (Route, Some((watch, address))) => watch.routes(name, address, &workload(address)),
                (Listener, None) => server.0.catalog.listener(name),
                (Route, None) => self.watches.get(name).map(|watch| watch.routes()),
                (Cluster, _) => ClusterName::parse(name).and_then(|name| {
                    let watch = self.watches.get(name.service)?;
                    if watch.transport == Transport::Refused && !self.has_reported_no_certificate {
                        self.has_reported_no_certificate = true;
                        self.registration.lacks_certificate(name.service);
                    }
                    Some(watch.cluster(&name))
                }),
                (Endpoint, _) => assignment(&self.watches, name, &mut wanted.subset),
            };
            if resource != wanted.resource {
                (wanted.is_sent, subscription.is_due) = (false, true);
            }
            wanted.resource = resource;
        }
    }
}

/// There is none for a cluster of a rule that changed while the client was away. The client then keeps the
/// assignment that it has, until the new routes are in place.
fn assignment(
    watches: &BTreeMap<String, Box<Watch>>,
    name: &str,
    subset: &mut Option<Arc<Subset>>,
) -> Option<Arc<Resource>> {
    let cluster = ClusterName::parse(name)?;
    let watch = watches.get(cluster.service)?;
    *subset = subset.take().or_else(|| watch.subset(cluster.subset));
    Some(watch.assignment(name, subset.as_ref()?))
}

fn too_many(limit: usize, what: &str) -> Status {
    Status::resource_exhausted(format!("a stream may ask for {limit} {what}"))
}

impl Subscription {
    /// Takes the names of a request that is not stale, and says whether they differ.
    fn replace(&mut self, names: BTreeSet<String>) -> bool {
        self.run = 0;
        self.is_due |= !std::mem::replace(&mut self.is_open, true);
        let differ = !self.names.keys().eq(&names);
        self.names.retain(|name, _| names.contains(name));
        for name in names {
            let wanted = self.names.entry(name).or_insert_with(|| Wanted { is_in_doubt: true, ..Wanted::default() });
            if std::mem::take(&mut wanted.is_in_doubt) {
                (wanted.is_sent, self.is_due) = (false, true);
            }
        }
        differ
    }

    fn send(&mut self, kind: ResourceType, nonce: u64) -> Vec<Bytes> {
        (self.is_due, self.latest, self.run) = (false, Some(nonce), self.run + 1);
        self.unanswered.push_back(nonce);
        // Leaving out a Listener or a Cluster would delete it.
        let is_whole = matches!(kind, Listener | Cluster);
        let due = |wanted: &mut Wanted| {
            let was_sent = std::mem::replace(&mut wanted.is_sent, true);
            if was_sent && !is_whole {
                return None;
            }
            wanted.resource.as_ref().map(|resource| resource.0.clone())
        };
        self.names.values_mut().filter_map(due).collect()
    }
}
