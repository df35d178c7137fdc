//! The JSON that the page asks for. It is the page's alone, and may change with any release.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Query;
use axum::response::Response;
use http::{StatusCode, Uri};
use navarch_runtime::serving::{Failure, reply};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::hub::Hub;
use crate::views::{fleet, grid, releases, services, what_if, workload};

/// How many views are worked out at once.
const WORKERS: usize = 4;
/// How long a request waits for the first listings, and then for a worker.
const PATIENCE: Duration = Duration::from_secs(15);

pub struct Api {
    hub: Arc<Hub>,
    workers: Arc<Semaphore>,
}

impl Api {
    pub fn new(hub: Arc<Hub>) -> Self {
        Self { hub, workers: Arc::new(Semaphore::new(WORKERS)) }
    }

    pub async fn answer(&self, view: &str, uri: &Uri) -> Result<Response, Failure> {
        let hub = self.hub.clone();
        if view == "pulse" {
            let (revision, mut vitals) = (hub.revision(), hub.heartbeat.vitals());
            vitals.stopped = vitals.stopped.or_else(|| hub.team.as_ref()?.latest().0.stopped.clone());
            return Ok(reply(
                json!({"hub": hub.name, "namespace": hub.namespace, "revision": revision, "vitals": vitals}),
            ));
        }
        timeout(PATIENCE, hub.answered()).await.map_err(|_| Failure::unavailable("the hub is still being read"))?;
        let Ok(Ok(worker)) = timeout(PATIENCE, self.workers.clone().acquire_owned()).await else {
            return Err(Failure::new(StatusCode::TOO_MANY_REQUESTS, "the dashboard is busy with other requests"));
        };
        // A large fleet takes real work, which must not hold up the watches.
        let (view, uri) = (view.to_owned(), uri.clone());
        let work = tokio::task::spawn_blocking(move || {
            let _worker = worker;
            draw(&hub, &view, &uri)
        });
        work.await.map_err(|_| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "the view could not be made"))?
    }
}

fn draw(hub: &Hub, view: &str, uri: &Uri) -> Result<Response, Failure> {
    let reading = &hub.reading();
    if let Some(name) = hub.namespace.as_deref().filter(|name| reading.lacks_namespace(name)) {
        // Services and hosted control planes are in the namespaces of other clusters.
        if view != "services" && !(view == "fleet" && hub.tenants.values().is_some_and(|all| !all.is_empty())) {
            let advice = "Create it, or start the dashboard with another --namespace";
            return Err(Failure::not_found(format!("the hub has no namespace {name}. {advice}")));
        }
    }
    if matches!(view, "fleet" | "workloads" | "releases") {
        hub.causes.want(reading.workloads.iter().map(|workload| &workload.status));
    }
    Ok(match view {
        "fleet" => reply(fleet::view(reading, &fleet::Hosting::of(hub))),
        "workloads" => {
            let discovery = hub.discovery.lock().clone();
            reply(grid::view(reading, &query::<grid::Filter>(uri)?.spelt_out(reading, &discovery)))
        }
        "workload" => reply(Handle::current().block_on(workload::view(hub, reading, &query(uri)?))?),
        "what-if" => reply(what_if::view(reading, &hub.skips, &query(uri)?)),
        "releases" => reply(releases::view(reading, &query(uri)?)),
        "services" => reply(services::view(hub, reading, &query(uri)?)),
        _ => return Err(Failure::not_found("there is no such view")),
    })
}

fn query<T: DeserializeOwned>(uri: &Uri) -> Result<T, Failure> {
    Query::try_from_uri(uri).map(|Query(query)| query).map_err(|_| {
        let is_refused =
            |pair: &&str| format!("/?{pair}").parse().is_ok_and(|uri| Query::<T>::try_from_uri(&uri).is_err());
        Failure::bad_request(match uri.query().unwrap_or_default().split('&').find(is_refused) {
            Some(pair) => format!("the address has {pair}, which this view does not understand"),
            None => "the address has one of its parameters twice".to_owned(),
        })
    })
}
