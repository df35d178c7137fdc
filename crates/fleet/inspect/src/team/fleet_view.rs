//! The fleet as one namespace sees it: what `status`, `get` and the dashboard need besides the namespace's own objects.

use std::collections::BTreeSet;

use jiff::Timestamp;
use navarch_api::binding::Binding;
use navarch_api::cluster::{Cluster, ClusterSpec, LimitedAccess};
use navarch_api::keys::annotation::ACCESS;
use navarch_api::keys::condition::{READY, WATCHED};
use navarch_api::{Key, ObjectMeta, kinds};
use navarch_planner::AllowedClusters;
use navarch_runtime::{Client, Resource, Scope};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Team;
use crate::Error;
use crate::hub::PRIORITY_CLASSES;
use crate::status::controllers_down;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FleetView {
    /// Those that the namespace may use or has copies in, without their addresses and credentials.
    pub clusters: Vec<Cluster>,
    /// The Namespace, the PriorityClasses, the taint policies of those clusters, and OverridePolicies by name alone.
    pub rules: Vec<Value>,
    /// Set while no controller runs.
    pub stopped: Option<String>,
}

impl Team {
    pub async fn fleet(&self, client: &Client) -> Result<FleetView, Error> {
        let (hub, all) = (self.hub(client).await?, Scope::all());
        let home = hub.get(&Resource::NAMESPACES, &Key::cluster(&self.namespace)).await?;
        let allowed = AllowedClusters::of(home.as_ref());
        let bindings: Vec<Binding> = hub.list_decoded(&kinds::RESOURCE_BINDING, &[Scope::all()]).await?;
        let reports = bindings.iter().flat_map(|binding| &binding.status.aggregated_status);
        let in_use = BTreeSet::from_iter(reports.map(|report| report.cluster_name.as_str()));

        let mut clusters: Vec<Cluster> = hub.list_decoded(&kinds::PUBLIC_CLUSTER, &[Scope::all()]).await?;
        clusters.retain(|cluster| allowed.keeps(cluster) || in_use.contains(cluster.name()));
        let clusters = Vec::from_iter(clusters.into_iter().map(|cluster| mask_cluster(cluster, &self.namespace)));
        let names = BTreeSet::from_iter(clusters.iter().map(Cluster::name));

        let mut rules = Vec::from_iter(home);
        rules.extend(hub.list(&PRIORITY_CLASSES, &all).await?.iter().map(|it| with_fields(it, &["value"])));
        rules.extend(hub.list(&hub.own(&kinds::OVERRIDE_POLICY), &all).await?.iter().map(|it| with_fields(it, &[])));
        let taint_policies = hub.list(&hub.own(&kinds::TAINT_POLICY), &all).await?;
        rules.extend(taint_policies.iter().filter_map(|policy| narrow_taint_policy(policy, &names)));
        Ok(FleetView { clusters, rules, stopped: controllers_down(&hub, Timestamp::now()).await })
    }
}

/// The object's identity, and only the named fields.
fn with_fields(object: &Value, fields: &[&str]) -> Value {
    let metadata = ["namespace", "name", "creationTimestamp"].map(|field| (field, object["metadata"][field].clone()));
    let mut kept = json!({"metadata": Value::from_iter(metadata), "spec": {}});
    for field in ["apiVersion", "kind"].iter().chain(fields) {
        kept[field] = object[field].clone();
    }
    kept
}

/// `None` if it names only other clusters.
fn narrow_taint_policy(policy: &Value, visible: &BTreeSet<&str>) -> Option<Value> {
    let mut policy = with_fields(policy, &["spec"]);
    for field in ["exclude", "clusterNames"] {
        let Some(Value::Array(names)) = policy.pointer_mut(&format!("/spec/targetClusters/{field}")) else { continue };
        let had_any = !names.is_empty();
        names.retain(|name| visible.contains(name.as_str().unwrap_or_default()));
        if field == "clusterNames" && had_any && names.is_empty() {
            return None;
        }
    }
    Some(policy)
}

fn mask_cluster(cluster: Cluster, namespace: &str) -> Cluster {
    let limit = LimitedAccess::of(&cluster).map(|mut limit| {
        // An empty list would stand for all namespaces.
        let names = limit.namespaces.iter().map(|it| if it == namespace { namespace } else { "other namespaces" });
        limit.namespaces = names.map(str::to_owned).collect();
        [(ACCESS.to_owned(), limit.encode())].into()
    });
    let Cluster { metadata, spec, mut status } = cluster;
    let ObjectMeta { name, labels, creation_timestamp, deletion_timestamp, .. } = metadata;
    let ClusterSpec { sync_mode, provider, region, zone, zones, taints, resource_models, .. } = spec;
    status.unschedulable.retain(|it| it.namespace == namespace);
    status.quotas.iter_mut().for_each(|room| room.namespaces.retain(|it, _| it == namespace));
    let others = status.conditions.iter_mut().filter(|it| it.type_ != READY && it.type_ != WATCHED);
    others.for_each(|condition| condition.message.clear());
    Cluster {
        metadata: ObjectMeta {
            name,
            labels,
            annotations: limit,
            creation_timestamp,
            deletion_timestamp,
            ..ObjectMeta::default()
        },
        spec: ClusterSpec { sync_mode, provider, region, zone, zones, taints, resource_models, ..Default::default() },
        status,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_keeps_no_address_and_no_word_of_other_namespaces() {
        let limit = LimitedAccess { cluster_role: "edit".into(), namespaces: ["theirs".into()].into() };
        let cluster = json!({
            "metadata": {"name": "eu", "labels": {"env": "prod"}, "annotations": {ACCESS: limit.encode(), "a": "theirs"}},
            "spec": {"apiEndpoint": "https://theirs", "proxyHeader": {"Authorization": "theirs"}, "region": "west"},
            "status": {
                "conditions": [{"type": "Authorized", "status": "True", "reason": "Held", "message": "in theirs",
                    "lastTransitionTime": "2026-01-01T00:00:00Z"}],
                "navarch.io/quotas": {"version": 1, "namespaces": {"ours": {"cpu": "1"}, "theirs": {"cpu": "2"}}},
                "navarch.io/unschedulable": [{"namespace": "theirs", "deployment": "web", "replicas": 1}],
            },
        });
        let masked = mask_cluster(serde_json::from_value(cluster).unwrap(), "ours");
        let text = json!(masked).to_string();
        assert!(!text.contains("theirs") && ["prod", "west", "ours"].iter().all(|it| text.contains(it)), "{text}");
        assert!(!LimitedAccess::of(&masked).unwrap().namespaces.is_empty());
    }

    #[test]
    fn a_taint_policy_for_other_clusters_does_not_become_one_for_all() {
        let narrow = |names: Value| {
            let policy = json!({"spec": {"targetClusters": {"clusterNames": names}}});
            narrow_taint_policy(&policy, &["eu"].into()).map(|it| it["spec"]["targetClusters"]["clusterNames"].clone())
        };
        assert_eq!(narrow(json!(["eu", "us"])), Some(json!(["eu"])));
        assert_eq!(narrow(json!(["us"])), None);
        assert_eq!(narrow(json!([])), Some(json!([])));
    }
}
