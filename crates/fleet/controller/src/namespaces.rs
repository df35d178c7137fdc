//! Namespace sync: each hub namespace is created in every cluster that it is allowed in, with no policy.
//!
//! Deleting a member's namespace deletes all that is in it, so nothing here deletes a Work. It goes only with its
//! namespace or its cluster.

use std::sync::Arc;

use futures::future::join_all;
use futures::{StreamExt, stream};
use navarch_api::cluster::Cluster;
use navarch_api::keys::{annotation, label};
use navarch_api::{Labels, names};
use navarch_planner::{AllowedClusters, Revision, Share};
use navarch_runtime::{Key, Next, Resource};
use serde_json::Value;

use crate::hub::Hub;
use crate::templates::StoredTemplate;
use crate::unbound::Unbound;

const NAMESPACES_AT_ONCE: usize = 4;
const SWITCHES: [&str; 2] = [annotation::SUCCESS_EVENTS, annotation::FOLLOW_AUTOSCALERS];

pub struct StoredNamespace {
    pub template: StoredTemplate,
    pub allowed: AllowedClusters,
    /// Those of [`SWITCHES`] that it sets.
    switches: Vec<(&'static str, bool)>,
}

impl StoredNamespace {
    pub fn decode(json: &str) -> Result<Self, serde_json::Error> {
        let template = StoredTemplate::decode(&Resource::NAMESPACES, json)?;
        let object = template.value();
        let allowed = AllowedClusters::parse(object["metadata"]["annotations"][annotation::ALLOWED_CLUSTERS].as_str());
        let switch = |key: &'static str| Some((key, object["metadata"]["annotations"][key].as_str()? == "true"));
        let switches = SWITCHES.into_iter().filter_map(switch).collect();
        Ok(Self { template, allowed, switches })
    }
}

/// Whether a namespace turns on one of [`SWITCHES`]. If it does not say, or is empty, the system namespace decides.
pub fn asks_for(hub: &Hub, namespace: &str, switch: &str) -> bool {
    let setting = |name: &str| {
        let namespace = hub.namespaces.get(&Key::cluster(name))?;
        namespace.switches.iter().find(|(key, _)| *key == switch).map(|(_, is_on)| *is_on)
    };
    setting(namespace).or_else(|| setting(navarch_api::keys::namespace::SYSTEM)).unwrap_or_default()
}

/// The namespace, if it is one that is synced.
pub fn synced(hub: &Hub, name: &str) -> Option<Arc<StoredNamespace>> {
    let namespace = hub.namespaces.get(&Key::cluster(name))?;
    let opted_out = namespace
        .template
        .facts
        .labels
        .get(label::SKIP_AUTO_PROPAGATION)
        .is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let skipped =
        name == "default" || opted_out || namespace.template.terminating || hub.skips.namespace(name).is_some();
    (!skipped).then_some(namespace)
}

/// One namespace, in every cluster.
pub async fn reconcile(hub: Arc<Hub>, name: String) -> anyhow::Result<Next> {
    let clusters = hub.clusters.values();
    let results = join_all(clusters.iter().map(|cluster| sync(&hub, &name, cluster.name()))).await;
    results.into_iter().collect::<anyhow::Result<()>>()?;
    Ok(Next::Done)
}

/// Every namespace, in one cluster.
pub async fn furnish(hub: Arc<Hub>, cluster: String) -> anyhow::Result<Next> {
    let namespaces = hub.namespaces.values();
    let syncs = Vec::from_iter(namespaces.iter().map(|it| sync(&hub, &it.template.facts.name, &cluster)));
    let results: Vec<_> = stream::iter(syncs).buffer_unordered(NAMESPACES_AT_ONCE).collect().await;
    results.into_iter().collect::<anyhow::Result<()>>()?;
    Ok(Next::Done)
}

async fn sync(hub: &Hub, name: &str, cluster: &str) -> anyhow::Result<()> {
    let Some((namespace, cluster)) = synced(hub, name).zip(hub.open_cluster(cluster)) else { return Ok(()) };
    let has_room = hub.namespaces.get(&Key::cluster(names::execution_namespace(cluster.name()))).is_some();
    // Where a policy places the namespace, its binding has taken the Work over.
    let work = hub.works.get(&Unbound::key(cluster.name(), "Namespace", name));
    let is_bound = work.is_some_and(|work| work.binding.is_some());
    if has_room && !is_bound && namespace.allowed.check(&cluster).is_ok() {
        deliver(hub, &namespace, &cluster).await?;
    }
    Ok(())
}

/// Writes the namespace's Work for one cluster. An override that fails keeps the Work as it is.
pub async fn deliver(hub: &Hub, namespace: &StoredNamespace, cluster: &Cluster) -> anyhow::Result<()> {
    let template: Value = namespace.template.value();
    let overrides = hub.override_index.read().select(&namespace.template.facts);
    let rendered = match navarch_planner::render(
        &Revision { template: &template, overrides: &overrides },
        cluster,
        Share::Whole,
    ) {
        Ok(rendered) => rendered,
        Err(error) => {
            hub.events.warn(namespace.template.subject(), "ApplyOverridePolicyFailed", error.to_string());
            return Ok(());
        }
    };
    let (annotations, owner) = (rendered.work_annotations(), crate::owner(&namespace.template.subject()));
    Unbound { manifest: rendered.manifest, owner, conflict: None, labels: Labels::new(), annotations }
        .deliver_from(hub, cluster.name(), &template)
        .await
}
