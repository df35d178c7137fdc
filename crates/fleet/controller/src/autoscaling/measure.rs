//! Reads what one copy of a workload uses: its scale, its pods and their metrics. Only sums are kept.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use navarch_api::ObjectRef;
use navarch_api::autoscaling::report::{Reading, Report};
use navarch_api::autoscaling::{Goal, MetricSpec, Source};
use navarch_member::Member;
use navarch_planner::autoscale::pods::{self, Measured, Pod};
use navarch_runtime::Key;

use super::listings::{Listing, Listings};
use super::metrics_api::{self, Adapters};
use super::scale;

const TIME_LIMIT: Duration = Duration::from_secs(5);
const DISCOVERY_AGE: Duration = Duration::from_secs(60);

pub struct Question<'a> {
    pub cluster: &'a str,
    pub copy: &'a ObjectRef,
    pub metrics: &'a [MetricSpec],
    /// How many autoscalers its namespace has.
    pub neighbours: usize,
}

/// An error says why the cluster is silent. A metric that cannot be read fails alone.
pub async fn measure(member: &Member, listings: &Listings, question: Question<'_>) -> Result<Report, String> {
    let measured = tokio::time::timeout(TIME_LIMIT, read(member, listings, question)).await;
    measured.unwrap_or_else(|_| Err(format!("it did not answer within {} s", TIME_LIMIT.as_secs())))
}

async fn read(member: &Member, listings: &Listings, question: Question<'_>) -> Result<Report, String> {
    let Question { cluster, copy, metrics, neighbours } = question;
    // An adapter that hangs must leave time for the other metrics.
    let (client, adapter_client) = (member.client(), member.client().with_timeout(TIME_LIMIT - Duration::from_secs(2)));
    let discovery = member.objects.discover(DISCOVERY_AGE).await.map_err(|error| error.to_string())?;
    let scale = scale::read(client, &scale::locate(&discovery, copy)?, &copy.key()).await;
    let scale = scale.map_err(|error| scale::problem(copy, &error))?;
    let (selector, place) = (scale.status.selector, Key::new(&copy.namespace, cluster));
    let mut report =
        Report { spec_replicas: scale.spec.replicas, status_replicas: scale.status.replicas, ..Report::default() };
    // An empty selector would select the whole namespace.
    if selector.is_empty() {
        return Ok(report);
    }
    let parsed = pods::parse_selector(&selector);
    let shared = if parsed.is_some() { listings.shared(client, &place, neighbours).await } else { None };
    let (listing, filter) = match shared {
        Some(shared) => (shared, parsed),
        None => {
            let own = Listing::select(client, &copy.namespace, &selector).await;
            (Arc::new(own.map_err(|error| format!("cannot list its pods: {error}"))?), None)
        }
    };
    let is_selected = |pod: &&Pod| filter.as_ref().is_none_or(|it| it.matches(&pod.metadata.labels));
    let pods = Vec::from_iter(listing.pods.iter().filter(is_selected));
    let adapters = Adapters { client: &adapter_client, discovery: &discovery, namespace: &copy.namespace };
    let copy_pods = Pods { listing: &listing, pods: &pods, selector: &selector };
    let readings = Vec::from_iter(metrics.iter().map(|metric| reading(metric, &adapters, &copy_pods)));
    let (readings, rival) = tokio::join!(futures::future::join_all(readings), listings.rival(client, &place, copy));
    report.readings = readings.into_iter().map(|it| it.unwrap_or_else(Reading::Failed)).collect();
    report.ready_pods = pods.iter().filter(|pod| pod.is_ready()).count() as u32;
    report.unschedulable = pods.iter().any(|pod| pod.is_unschedulable());
    Ok(Report { labels: pods::common_labels(&pods), selector, rival, ..report })
}

struct Pods<'a> {
    listing: &'a Listing,
    pods: &'a [&'a Pod],
    selector: &'a str,
}

async fn reading(metric: &MetricSpec, adapters: &Adapters<'_>, of: &Pods<'_>) -> Result<Reading, String> {
    Ok(match metric.source().ok_or("it has no source")?.0 {
        Source::Resource { .. } | Source::Pods(_) if of.pods.is_empty() => Reading::Pods(Default::default()),
        Source::Resource { name, container } => {
            let samples = of.listing.samples(adapters.client).await.as_ref();
            let samples = samples.map_err(|error| metrics_api::problem("metrics.k8s.io", error))?;
            let needs_requests = matches!(metric.goal(), Some(Goal::Utilization(_)));
            let measured = Measured { resource: name, container, needs_requests };
            Reading::Pods(pods::resource_sums(of.pods, samples, measured, Timestamp::now())?)
        }
        Source::Pods(name) => Reading::Pods(pods::custom_sums(of.pods, &adapters.of_pods(of.selector, name).await?)),
        Source::Object(object, name) => Reading::Value(adapters.of_object(object, name).await?),
        Source::External(name) => Reading::Value(adapters.external(name).await?),
    })
}
