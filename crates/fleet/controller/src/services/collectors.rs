//! Runs one member's collectors, one for each namespace that is asked for, and takes their reports to the hub.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::future::{AbortHandle, abortable};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use navarch_api::names;
use navarch_api::service::endpoints::{Report, Request};
use navarch_api::work::Work;
use navarch_member::Member;
use navarch_member::endpoints::collect;
use navarch_planner::{asked_of_agent, endpoint_requests};
use navarch_runtime::{Client, Controller, Health, Key, Next, Queue, drive, together};
use parking_lot::Mutex;
use serde_json::value::RawValue;

use crate::index::SharedIndex;
use crate::resources::WORKS;
use crate::works::Works;

/// A burst of new Services starts a namespace's watch afresh once in this time.
const BURST_WINDOW: Duration = Duration::from_millis(200);

/// For a Push member, whose reports go straight into the index.
pub async fn on_hub(index: &SharedIndex, cluster: &str, client: &Client, member: &Member) -> Infallible {
    let requests = || endpoint_requests(&index.read(), cluster);
    let publish =
        |namespace: &str, report| index.update(|index| index.set_endpoints_report(cluster, namespace, report));
    run(client, member, requests, publish).await
}

/// For an agent, whose reports go into the status of the Works that ask for them.
pub struct Reporter {
    pub cluster: String,
    pub hub: Client,
    pub index: Arc<SharedIndex>,
    pub works: Arc<Works>,
    /// By namespace.
    pub reports: Mutex<BTreeMap<String, Report>>,
}

impl Reporter {
    pub async fn run(self: Arc<Self>, client: &Client, member: &Member, health: &Health) -> Infallible {
        let queue = Arc::<Queue<String>>::default();
        let requests = || {
            // A Work that was made again has lost its status.
            self.reports.lock().keys().for_each(|namespace| queue.add(namespace.clone()));
            asked_of_agent(&self.index.read(), &self.cluster)
        };
        let publish = |namespace: &str, report| {
            match report {
                Some(report) => self.reports.lock().insert(namespace.to_owned(), report),
                None => self.reports.lock().remove(namespace),
            };
            queue.add(namespace.to_owned());
        };
        let writes = drive(Controller::named("endpoints"), health, &queue, 2, |it| self.clone().write(it));
        together(vec![run(client, member, requests, publish).boxed(), writes.boxed()]).await
    }

    async fn write(self: Arc<Self>, namespace: String) -> anyhow::Result<Next> {
        let Some(report) = self.reports.lock().get(&namespace).cloned() else { return Ok(Next::Done) };
        let mut written = self.store(&namespace, &report).await;
        // The hub must not take the last report that did fit for the truth.
        if written.as_ref().is_err_and(navarch_runtime::Error::is_too_large) {
            let error = Some("the namespace shares more endpoints than one report can hold".to_owned());
            written = self.store(&namespace, &Report { error, ..Report::default() }).await;
        }
        written.map(|()| Next::Done).with_context(|| format!("cannot report the endpoints of namespace {namespace}"))
    }

    async fn store(&self, namespace: &str, report: &Report) -> Result<(), navarch_runtime::Error> {
        let key = Key::new(names::execution_namespace(&self.cluster), names::request_work_name(namespace));
        let Some(stored) = self.works.cache.get(&key).map(|work| work.without_spec()) else { return Ok(()) };
        if Report::decode(&stored.status).as_ref() == Some(report) {
            return Ok(());
        }
        let updated = Work { status: report.encode(), ..stored };
        self.works.cache.put(&self.hub.replace::<Box<RawValue>>(&WORKS.status_path(&key), &updated).await?).map(drop)
    }
}

/// `publish` gets `None` for a namespace that is no longer asked for.
async fn run(
    client: &Client,
    member: &Member,
    requests: impl Fn() -> BTreeMap<String, Request> + Send + Sync,
    publish: impl Fn(&str, Option<Report>) + Send + Sync,
) -> Infallible {
    let (mut running, mut collectors) = (BTreeMap::<String, (Request, AbortHandle)>::new(), FuturesUnordered::new());
    let publish = &publish;
    loop {
        let wanted = requests();
        running.retain(|namespace, (request, collector)| {
            let is_current = wanted.get(namespace) == Some(request);
            if !is_current {
                collector.abort();
            }
            if !wanted.contains_key(namespace) {
                publish(namespace, None);
            }
            is_current
        });
        for (namespace, request) in wanted {
            running.entry(namespace.clone()).or_insert_with(|| {
                let asked = request.clone();
                let (collector, handle) = abortable(async move {
                    collect(client, &namespace, &asked, |report| publish(&namespace, Some(report))).await
                });
                collectors.push(collector.boxed());
                (request, handle)
            });
        }

        let collecting = async {
            while collectors.next().await.is_some() {}
            std::future::pending::<Infallible>().await
        };
        tokio::select! {
            never = collecting => return never,
            () = member.endpoints_requested.notified().then(|()| tokio::time::sleep(BURST_WINDOW)) => {}
        }
    }
}
