//! Watches the endpoints of the Services that a member provides in one namespace, and of no others.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use navarch_api::service::endpoints::{self, Exported, Report, Request, Slice};
use navarch_api::{kinds, names};
use navarch_runtime::{Cache, Client, Key, Resource, Scope, together};
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

pub const SLICES: Resource = Resource::namespaced("discovery.k8s.io", "v1", endpoints::KIND, "endpointslices");
const EXPORTS: Resource = {
    let kind = kinds::SERVICE_EXPORT;
    Resource::namespaced(kind.group, kind.version, kind.kind, kind.plural)
};
/// The changes of this long make one report.
const GATHERING: Duration = Duration::from_secs(1);
/// A first listing that is empty changes nothing, so one that has failed is looked at again.
const RECHECK: Duration = Duration::from_secs(2);

type Exports = BTreeMap<String, Option<Exported>>;

/// Calls `publish` with the first report, and with each that differs from the last.
pub async fn collect(
    client: &Client,
    namespace: &str,
    request: &Request,
    publish: impl Fn(Report) + Send + Sync,
) -> Infallible {
    let changed = Arc::new(Notify::new());
    let collector = Collector {
        exports: watched(EXPORTS, &changed, |export| Ok(Key::of(export).name)),
        services: watched(Resource::SERVICES, &changed, |service| Ok(Exported::of(service))),
        client,
        namespace,
        request,
        changed,
    };
    let scope = Scope::namespace(namespace);
    let mut all = vec![collector.follow(&publish).boxed()];
    if request.exports {
        all.extend([collector.exports.run(client, &scope).boxed(), collector.services.run(client, &scope).boxed()]);
    }
    together(all).await
}

struct Collector<'a> {
    client: &'a Client,
    namespace: &'a str,
    request: &'a Request,
    changed: Arc<Notify>,
    exports: Cache<String>,
    services: Cache<Exported>,
}

impl Collector<'_> {
    /// A watch selects its Services by name, so there is a new one whenever those change.
    async fn follow(&self, publish: &(impl Fn(Report) + Sync)) -> Infallible {
        let mut last = None;
        loop {
            let names = self.names(&self.read_exports().await);
            let slices = watched(SLICES, &self.changed, |slice| {
                let service = slice["metadata"]["labels"][endpoints::SERVICE_NAME].as_str().unwrap_or_default();
                Ok((service.to_owned(), Slice::of(slice)?))
            });
            let scope = Scope::namespace(self.namespace).labels(selector(&names));
            let reports = async {
                while let Some(report) = self.report(&names, &slices).await {
                    let has_failed = report.error.is_some();
                    if last.as_ref() != Some(&report) {
                        last = Some(report.clone());
                        publish(report);
                        sleep(GATHERING).await;
                    }
                    match has_failed {
                        true => drop(timeout(RECHECK, self.changed.notified()).await),
                        false => self.changed.notified().await,
                    }
                }
            };
            tokio::select! {
                never = slices.run(self.client, &scope), if !names.is_empty() => return never,
                () = reports => {}
            }
        }
    }

    /// `None` if other Services than `names` are wanted by now.
    async fn report(&self, names: &BTreeSet<String>, slices: &Cache<(String, Slice)>) -> Option<Report> {
        let listed = if names.is_empty() { Ok(()) } else { listed(slices).await };
        let exports = self.read_exports().await;
        if self.names(&exports) != *names {
            return None;
        }
        let mut report = Report::default();
        if listed.is_ok() {
            report.slices.extend(names.iter().map(|name| (name.clone(), Vec::new())));
            for (service, slice) in slices.values().iter().map(Arc::as_ref) {
                report.slices.entry(service.clone()).or_default().push(slice.clone());
            }
        }
        report.error = listed.err().or(exports.as_ref().err().cloned());
        report.exports = exports.ok().flatten();
        Some(report)
    }

    async fn read_exports(&self) -> Result<Option<Exports>, String> {
        if !self.request.exports {
            return Ok(None);
        }
        listed(&self.exports).await?;
        listed(&self.services).await?;
        let service = |name: &str| self.services.get(&Key::new(self.namespace, name)).map(Arc::unwrap_or_clone);
        Ok(Some(self.exports.values().iter().map(|name| (name.to_string(), service(name))).collect()))
    }

    /// An export can have a name that no Service can, which would spoil the selector.
    fn names(&self, exports: &Result<Option<Exports>, String>) -> BTreeSet<String> {
        let exported = exports.iter().flatten().flat_map(BTreeMap::keys);
        self.request.services.iter().chain(exported).filter(|name| names::is_dns_label(name)).cloned().collect()
    }
}

/// What the hub has brought from other clusters is never sent on.
fn selector(services: &BTreeSet<String>) -> String {
    use endpoints::{DISPATCHED, IMPORTED, MANAGED_BY, SERVICE_NAME};
    let services = Vec::from_iter(services.iter().map(String::as_str)).join(",");
    format!("{SERVICE_NAME} in ({services}),{MANAGED_BY} notin ({IMPORTED},{DISPATCHED})")
}

fn watched<T: PartialEq + Send + Sync + 'static>(
    resource: Resource,
    changed: &Arc<Notify>,
    read: fn(&Value) -> Result<T, serde_json::Error>,
) -> Cache<T> {
    let (cache, changed) = (Cache::decoding(resource, move |json| read(&serde_json::from_str(json)?)), changed.clone());
    cache.subscribe(move |_, old, new| {
        if old != new {
            changed.notify_one();
        }
    });
    cache
}

async fn listed<T: Send + Sync + 'static>(cache: &Cache<T>) -> Result<(), String> {
    cache.try_synced().await.map_err(|error| format!("cannot list its {}: {error}", cache.resource().plural))
}
