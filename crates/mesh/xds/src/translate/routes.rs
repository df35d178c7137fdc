//! A table of routes as a RouteConfiguration.

use std::collections::BTreeMap;
use std::sync::Arc;

use envoy_types::pb::envoy::config::route::v3 as pb;
use envoy_types::pb::envoy::config::route::v3::header_matcher::HeaderMatchSpecifier;
use envoy_types::pb::envoy::config::route::v3::route_action::{self, ClusterSpecifier, hash_policy};
use envoy_types::pb::envoy::config::route::v3::route_match::PathSpecifier;
use envoy_types::pb::envoy::r#type::matcher::v3::string_matcher::MatchPattern;
use envoy_types::pb::envoy::r#type::matcher::v3::{RegexMatcher, StringMatcher};
use envoy_types::pb::envoy::r#type::v3::Int64Range;
use envoy_types::pb::google::protobuf::{Duration, UInt32Value};

use super::guard::{Atom, Subject, Test};
use super::table::{Action, Row};
use super::{ClusterName, Home, Resource, Subset, Table, Zones};
use crate::ResourceType;
use crate::rules::dynamic::Balancer;
use crate::security::Library;

pub struct Routes {
    pub resource: Arc<Resource>,
    /// What the names of its clusters stand for.
    pub subsets: BTreeMap<u64, Arc<Subset>>,
}

/// The clusters among which one subset's calls are split, each with its share.
type Split = Vec<(Option<u64>, u32)>;

pub fn routes(service: &str, table: &Table, zones: &Zones, home: Home, library: Library) -> Routes {
    let mut subsets = BTreeMap::new();
    let mut named = |(subset, share): (Arc<Subset>, u32)| {
        let id = subset.id();
        subsets.extend(id.map(|id| (id, subset)));
        (id, share)
    };
    let splits: Vec<Split> =
        table.subsets.iter().map(|subset| shares(subset, zones, home).into_iter().map(&mut named).collect()).collect();
    // Either way the call ends as UNAVAILABLE. Node's client crashes on a route that leads to no cluster.
    let refusal = if library == Library::Node {
        let (subset, _) = named((Arc::new(Subset::nobody()), 1));
        let cluster =
            ClusterSpecifier::Cluster(ClusterName { service, subset, balancer: Balancer::RoundRobin }.to_string());
        pb::route::Action::Route(pb::RouteAction { cluster_specifier: Some(cluster), ..Default::default() })
    } else {
        pb::route::Action::NonForwardingAction(pb::NonForwardingAction {})
    };
    let host = pb::VirtualHost {
        name: service.to_owned(),
        domains: vec!["*".to_owned()],
        routes: table.rows.iter().map(|row| route(service, row, &splits, &refusal)).collect(),
        ..Default::default()
    };
    let configuration =
        pb::RouteConfiguration { name: service.to_owned(), virtual_hosts: vec![host], ..Default::default() };
    Routes { resource: Arc::new(Resource::new(ResourceType::Route, &configuration)), subsets }
}

/// gRPC ignores an endpoint's weight, so the providers of each weight become a cluster that gets the sum of theirs.
fn shares(subset: &Arc<Subset>, zones: &Zones, home: Home) -> Vec<(Arc<Subset>, u32)> {
    let classes = subset.classes(zones, home);
    if classes.len() < 2 {
        return vec![(subset.clone(), 1)];
    }
    let sum = |(weight, count): (&u32, &u64)| u64::from(*weight) * count;
    // Halving the range leaves room for rounding up.
    let divisor = classes.iter().map(sum).sum::<u64>().div_ceil(u64::from(u32::MAX / 2)).max(1);
    let share = |class: (&u32, &u64)| {
        let subset = Subset { class: Some(*class.0), ..Subset::clone(subset) };
        (Arc::new(subset), u32::try_from(sum(class).div_ceil(divisor)).unwrap_or(u32::MAX))
    };
    classes.iter().map(share).collect()
}

fn route(service: &str, row: &Row, splits: &[Split], refusal: &pb::route::Action) -> pb::Route {
    let headers = row.atoms.iter().filter_map(header).collect();
    let action = match &row.action {
        Some(action) => pb::route::Action::Route(forward(service, action, &splits[action.subset])),
        None => refusal.clone(),
    };
    let matcher = pb::RouteMatch { path_specifier: Some(path(&row.atoms)), headers, ..Default::default() };
    pb::Route { r#match: Some(matcher), action: Some(action), ..Default::default() }
}

fn forward(service: &str, action: &Action, split: &Split) -> pb::RouteAction {
    let name = |subset: Option<u64>| ClusterName { service, subset, balancer: action.balancer }.to_string();
    let weighted = |&(subset, value): &(Option<u64>, u32)| pb::weighted_cluster::ClusterWeight {
        name: name(subset),
        weight: Some(UInt32Value { value }),
        ..Default::default()
    };
    let clusters = match split[..] {
        [(subset, _)] => ClusterSpecifier::Cluster(name(subset)),
        _ => ClusterSpecifier::WeightedClusters(pb::WeightedCluster {
            clusters: split.iter().map(weighted).collect(),
            ..Default::default()
        }),
    };
    pb::RouteAction {
        cluster_specifier: Some(clusters),
        max_stream_duration: (action.timeout_ms > 0).then(|| deadline(action.timeout_ms)),
        retry_policy: (action.retries > 0).then(|| pb::RetryPolicy {
            retry_on: "unavailable".to_owned(),
            num_retries: Some(UInt32Value { value: action.retries }),
            ..Default::default()
        }),
        hash_policy: Vec::from_iter((action.balancer == Balancer::RingHash).then(|| hash_by(&action.hash_header))),
        ..Default::default()
    }
}

fn deadline(ms: u32) -> route_action::MaxStreamDuration {
    let duration = Duration { seconds: (ms / 1000).into(), nanos: (ms % 1000 * 1_000_000).cast_signed() };
    route_action::MaxStreamDuration { max_stream_duration: Some(duration), ..Default::default() }
}

fn hash_by(header: &str) -> route_action::HashPolicy {
    let header = hash_policy::Header { header_name: header.to_owned(), regex_rewrite: None };
    route_action::HashPolicy { terminal: false, policy_specifier: Some(hash_policy::PolicySpecifier::Header(header)) }
}

fn header(atom: &Atom) -> Option<pb::HeaderMatcher> {
    let Subject::Header(name) = &atom.subject else { return None };
    let text =
        |pattern| HeaderMatchSpecifier::StringMatch(StringMatcher { match_pattern: Some(pattern), ignore_case: false });
    let specifier = match &atom.test {
        Test::Present => HeaderMatchSpecifier::PresentMatch(true),
        Test::Exact(value) => text(MatchPattern::Exact(value.clone())),
        Test::Prefix(value) => text(MatchPattern::Prefix(value.clone())),
        Test::Suffix(value) => text(MatchPattern::Suffix(value.clone())),
        Test::Range(low, high) => {
            HeaderMatchSpecifier::RangeMatch(Int64Range { start: *low, end: high.saturating_add(1) })
        }
    };
    Some(pb::HeaderMatcher { name: name.clone(), header_match_specifier: Some(specifier), ..Default::default() })
}

/// What a route asks of one half of `/INTERFACE/METHOD`.
enum Segment<'a> {
    Exact(&'a str),
    Between(&'a str, &'a str),
}

fn path(atoms: &[Atom]) -> PathSpecifier {
    use Segment::{Between, Exact};
    match (Segment::of(&Subject::Interface, atoms), Segment::of(&Subject::Method, atoms)) {
        (Between("", ""), Between("", "")) => PathSpecifier::Prefix(String::new()),
        (Exact(interface), Exact(method)) => PathSpecifier::Path(format!("/{interface}/{method}")),
        (Exact(interface), Between(prefix, "")) => PathSpecifier::Prefix(format!("/{interface}/{prefix}")),
        (interface, method) => {
            let regex = format!("/{}/{}", interface.regex(), method.regex());
            PathSpecifier::SafeRegex(RegexMatcher { regex, ..Default::default() })
        }
    }
}

impl<'a> Segment<'a> {
    fn of(subject: &Subject, atoms: &'a [Atom]) -> Self {
        let (mut prefix, mut suffix) = ("", "");
        for atom in atoms.iter().filter(|atom| atom.subject == *subject) {
            match &atom.test {
                Test::Exact(text) => return Self::Exact(text),
                Test::Prefix(text) if text.len() > prefix.len() => prefix = text.as_str(),
                Test::Suffix(text) if text.len() > suffix.len() => suffix = text.as_str(),
                _ => {}
            }
        }
        Self::Between(prefix, suffix)
    }

    fn regex(&self) -> String {
        let (prefix, suffix) = match *self {
            Self::Exact(text) => return regex::escape(text),
            Self::Between(prefix, suffix) => (prefix, suffix),
        };
        // A name may also be short enough for its start and its end to overlap.
        let splits = (1..=suffix.len()).filter_map(|at| suffix.split_at_checked(at));
        let overlapping = splits.filter(|(shared, _)| prefix.ends_with(shared)).map(|(_, rest)| regex::escape(rest));
        let endings = Vec::from_iter([format!("[^/]*{}", regex::escape(suffix))].into_iter().chain(overlapping));
        format!("{}(?:{})", regex::escape(prefix), endings.join("|"))
    }
}
