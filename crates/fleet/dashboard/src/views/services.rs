//! The mesh's services, with their ready endpoints in each zone.

use navarch_mesh::survey::{self, Service};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::page::{Page, matcher};
use crate::Reading;
use crate::access::Rights;
use crate::hub::Hub;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    search: String,
    page: usize,
}

/// Worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum Reach {
    NoEndpoints,
    /// Some zone that has it cannot serve it.
    Degraded,
    Healthy,
}

/// What a search looks in: the tag, such as `cart_shop_svc_80`, and the names by which clients call it.
fn words(Service { mesh, tag, .. }: &Service) -> String {
    let names = match Vec::from_iter(tag.split('_'))[..] {
        [name, namespace, "svc", port] => {
            let hosts = ["", ".svc", ".svc.cluster.local"].map(|end| format!("xds:///{name}.{namespace}{end}:{port}"));
            format!("{} {namespace}/{name} service/{name} svc/{name}", hosts.join(" "))
        }
        _ => String::new(),
    };
    format!("{mesh} {tag} {names}").to_lowercase()
}

pub fn view(hub: &Hub, reading: &Reading, filter: &Filter) -> Value {
    let zones = hub.zones.values();
    // A server refuses a kind that it does not serve just as it refuses one that it does.
    let is_served = hub.discovery.lock().preferred(&hub.zones.resource.group, &hub.zones.resource.kind).is_some();
    let (enabled, zones) = (zones.is_some() || is_served, zones.unwrap_or_default());
    let rights = Rights([hub.zones.access(), hub.summaries.access()].into_iter().filter(|_| enabled).collect());
    let plurals = [&*hub.zones.resource.plural, &*hub.summaries.resource.plural];

    // A silent zone's endpoints stay published, so only its Cluster can tell that they may be gone.
    let is_down = |zone: &str| reading.cluster(zone).is_some_and(|cluster| !cluster.is_ready());
    let down: Vec<_> = zones.iter().map(|zone| zone.name.as_str()).filter(|zone| is_down(zone)).collect();
    let reach = |service: &Service| match &service.endpoints {
        all if all.values().all(|count| *count == 0) => Reach::NoEndpoints,
        all if all.iter().any(|(zone, count)| *count == 0 || down.contains(&zone.as_str())) => Reach::Degraded,
        _ => Reach::Healthy,
    };
    let mut services = survey::published(&zones, &hub.summaries.values().unwrap_or_default());
    services.retain(|it| hub.namespace.as_deref().is_none_or(|namespace| it.tag.split('_').nth(1) == Some(namespace)));
    let empty = services.is_empty() && !plurals.iter().any(|plural| rights.is_blind_to(plural));
    let matches = matcher(&filter.search);
    services.retain(|service| matches(&words(service)));
    services.sort_by_cached_key(reach);

    let row = |it: &Service| {
        let clients: u64 = it.clients.values().map(|count| u64::from(*count)).sum();
        json!({"mesh": it.mesh, "tag": it.tag, "state": reach(it), "endpoints": it.endpoints, "clients": clients})
    };
    let zones = zones
        .iter()
        .map(|it| json!({"name": it.name, "region": it.region, "enabled": it.is_enabled, "down": is_down(&it.name)}));
    json!({
        "notices": rights.notices(&plurals, "services are not shown"),
        "enabled": enabled,
        "empty": empty,
        "zones": Vec::from_iter(zones),
        "rows": Page::of(&services, filter.page, row),
    })
}
