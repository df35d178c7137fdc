//! The APIServices that lead to `navarch serve`: Clusters, search and metrics.
//!
//! An add-on such as metrics-server brings an APIService of the same name as one of the last. That one is a template for
//! the members, so it is never overwritten, and it can be applied over the hub's own.

use std::time::Duration;

use anyhow::Context;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{Service, ServiceSpec};
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::{APIService, APIServiceSpec, ServiceReference};
use navarch_api::keys::{label, namespace};
use navarch_api::kinds::{AGGREGATED, Kind};
use navarch_api::{members_only, metrics};
use navarch_membership::objects::Object;
use navarch_runtime::wait::{self, Progress};
use navarch_runtime::{Client, Discovery, Error, FIELD_MANAGER, Key, Patch, Resource};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{HubOptions, condition};

const SERVICE: &str = "karmada-aggregated-apiserver";
const KARMADAS_ADAPTER: &str = "karmada-metrics-adapter";

/// The names of them all.
pub fn names() -> Vec<String> {
    AGGREGATED.iter().map(Kind::api_service).chain(metrics_names()).collect()
}

pub(super) fn metrics_names() -> [String; 3] {
    metrics::SERVED.map(|(group, version)| format!("{version}.{group}"))
}

pub fn leads_to_navarch(api_service: &Value) -> bool {
    leads_to(api_service, SERVICE)
}

fn leads_to(api_service: &Value, name: &str) -> bool {
    let service = &api_service["spec"]["service"];
    service["namespace"] == namespace::SYSTEM && service["name"] == name
}

pub(super) async fn objects(hub: &Client, options: &HubOptions) -> anyhow::Result<Vec<Object>> {
    let (type_, external_name) = (Some("ExternalName".into()), Some(options.endpoint.host()));
    let service =
        Service { spec: Some(ServiceSpec { type_, external_name, ..Default::default() }), ..Default::default() };
    let mut all = vec![Object::new(Resource::SERVICES, &Key::new(namespace::SYSTEM, SERVICE), json!(service))];
    // Above the 100 that the hub gives the CRD's own version, so that clients prefer this one.
    all.extend(AGGREGATED.map(|kind| api_service(options, kind.group, kind.version, (2000, 200))));
    for (priority, (group, version)) in (100..).zip(metrics::SERVED) {
        let ours = api_service(options, group, version, (100, priority));
        if read(hub, &Key::of(ours.json()).name).await?.is_none_or(|live| !is_of_add_on(&live)) {
            all.push(ours);
        }
    }
    Ok(all)
}

fn is_of_add_on(live: &Value) -> bool {
    members_only::is_marked(live) || !(leads_to_navarch(live) || leads_to(live, KARMADAS_ADAPTER))
}

fn api_service(options: &HubOptions, group: &str, version: &str, priorities: (i32, i32)) -> Object {
    let spec = APIServiceSpec {
        group: Some(group.into()),
        version: Some(version.into()),
        group_priority_minimum: priorities.0,
        version_priority: priorities.1,
        service: Some(ServiceReference {
            namespace: Some(namespace::SYSTEM.into()),
            name: Some(SERVICE.into()),
            port: Some(options.endpoint.port().into()),
        }),
        ca_bundle: Some(ByteString(options.ca_bundle.clone())),
        insecure_skip_tls_verify: None,
    };
    let object = APIService { spec: Some(spec), ..Default::default() };
    Object::new(Resource::API_SERVICES, &Key::cluster(format!("{version}.{group}")), json!(object))
}

/// Gives up the ownership of the metrics APIServices' fields, so that a server-side apply meets no conflict.
pub async fn open_to_add_ons(hub: &Client) -> anyhow::Result<()> {
    for name in metrics_names() {
        let Some(live) = read(hub, &name).await?.filter(|live| !is_of_add_on(live)) else { continue };
        let mut managers = live["metadata"]["managedFields"].as_array().into_iter().flatten();
        if !managers.any(|manager| manager["fieldsV1"]["f:spec"].is_object()) {
            continue;
        }
        // With no entry at all, the first apply would give every field to a made-up manager.
        let fields = json!({"f:metadata": {"f:labels": {format!("f:{}", label::SYSTEM): {}}}});
        let manager = json!({"manager": FIELD_MANAGER, "operation": "Update", "apiVersion": live["apiVersion"],
            "fieldsType": "FieldsV1", "fieldsV1": fields});
        let (path, patch) = (path(&name), json!({"metadata": {"managedFields": [manager]}}));
        let written = hub.patch::<IgnoredAny>(&path, Patch::Merge, &patch).await;
        written.with_context(|| format!("cannot write APIService {name}"))?;
    }
    Ok(())
}

/// Waits until the hub reaches `navarch serve`, and so offers these APIs to its clients.
pub async fn await_available(hub: &Client, limit: Duration) -> anyhow::Result<()> {
    let waited = wait::until(limit, || availability(hub)).await;
    waited.context("navarch's APIs are not available; check that `navarch serve` runs and that the hub can reach it")
}

pub(crate) async fn availability(hub: &Client) -> Result<Progress<()>, Error> {
    let (discovery, mut progress) = (Discovery::read(hub).await?, Progress::Done(()));
    for name in names().into_iter().rev() {
        let live = hub.get::<Value>(&Resource::API_SERVICES, &Key::cluster(&name)).await?.unwrap_or_default();
        // An add-on's is not ours to wait for, and a hub of an older release has only the first.
        if is_of_add_on(&live) && name != super::API_SERVICE {
            continue;
        }
        let why = match condition(&live, "Available") {
            Progress::Waiting(why) => why,
            Progress::Done(()) if is_discovered(&discovery, &name) => continue,
            Progress::Done(()) => "discovery does not list it".into(),
        };
        progress = Progress::Waiting(format!("APIService {name}: {why}"));
        // The hub backs off from a server that was down, for up to 30 s, but looks again at once after any change.
        let touch = json!({"metadata": {"annotations": {"navarch.io/probed-at": jiff::Timestamp::now()}}});
        hub.patch::<IgnoredAny>(&path(&name), Patch::Merge, &touch).await?;
    }
    Ok(progress)
}

/// A client that lists the hub's kinds too early would remember for hours that there are no Clusters.
fn is_discovered(discovery: &Discovery, name: &str) -> bool {
    let (version, group) = name.split_once('.').unwrap_or_default();
    let mut stored = AGGREGATED.iter().filter(|kind| kind.group == group);
    !discovery.unavailable.contains(&format!("{group}/{version}"))
        && stored.all(|kind| discovery.find(group, version, kind.kind).is_some())
}

async fn read(hub: &Client, name: &str) -> anyhow::Result<Option<Value>> {
    let live = hub.get(&Resource::API_SERVICES, &Key::cluster(name)).await;
    live.with_context(|| format!("cannot read APIService {name}"))
}

fn path(name: &str) -> String {
    Resource::API_SERVICES.path(&Key::cluster(name))
}
