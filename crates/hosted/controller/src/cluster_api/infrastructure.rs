//! Tells a Cluster's infrastructure object the control plane's endpoint, where its provider waits for one.
//!
//! An object of any other kind is left alone: Cluster API itself copies the endpoint to a Cluster that has none, once
//! the control plane is initialized.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use navarch_runtime::{Client, Discovery, Key, Patch, Resource, covers};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Cluster;
use crate::api::Endpoint;
use crate::wait::Wait;

const GROUP: &str = "infrastructure.cluster.x-k8s.io";
/// These objects are not watched.
const RECHECK: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum Need {
    Endpoint,
    /// Its provider does nothing for an object that is managed from outside, not even mark it ready.
    EndpointAndReady,
    /// The user may have given it the endpoint already.
    EndpointIfEmpty,
    /// The user must have.
    Check,
    FixedIp,
}

const KINDS: [(&str, Need); 13] = [
    ("AWSCluster", Need::Endpoint),
    ("AzureCluster", Need::Endpoint),
    ("HetznerCluster", Need::Endpoint),
    ("IonosCloudCluster", Need::Endpoint),
    ("KubevirtCluster", Need::EndpointAndReady),
    ("Metal3Cluster", Need::Check),
    ("MetalStackCluster", Need::Check),
    ("NutanixCluster", Need::EndpointAndReady),
    ("OpenStackCluster", Need::FixedIp),
    ("PacketCluster", Need::EndpointAndReady),
    ("ProxmoxCluster", Need::EndpointIfEmpty),
    ("TinkerbellCluster", Need::EndpointIfEmpty),
    ("VSphereCluster", Need::EndpointIfEmpty),
];

pub fn rights() -> Vec<Value> {
    let rule = |applies: fn(Need) -> bool, suffix: &str, verb: &str| {
        let kinds = KINDS.iter().filter(|(_, need)| applies(*need));
        let resources = Vec::from_iter(kinds.map(|(kind, _)| format!("{}s{suffix}", kind.to_lowercase())));
        json!({"apiGroups": [GROUP], "resources": resources, "verbs": [verb]})
    };
    vec![
        rule(|_| true, "", "get"),
        rule(|need| need != Need::Check, "", "patch"),
        rule(|need| need == Need::EndpointAndReady, "/status", "patch"),
    ]
}

/// Whether initialization waits for the infrastructure. A provider of another kind may be waiting for initialization.
pub fn is_awaited(cluster: &Cluster) -> bool {
    !cluster.is_provisioned && cluster.spec.infrastructure_ref.as_ref().is_some_and(|it| need_of(&it.kind).is_some())
}

fn need_of(kind: &str) -> Option<Need> {
    KINDS.iter().find(|(known, _)| *known == kind).map(|(_, need)| *need)
}

pub struct Infrastructure {
    client: Client,
    discovery: Mutex<Arc<Discovery>>,
}

impl Infrastructure {
    pub fn new(client: Client) -> Self {
        Self { client, discovery: Mutex::default() }
    }

    pub async fn point_at(&self, cluster: &Cluster, endpoint: &Endpoint) -> anyhow::Result<()> {
        let Some(reference) = &cluster.spec.infrastructure_ref else { return Ok(()) };
        let Some(need) = need_of(&reference.kind) else { return Ok(()) };
        if cluster.is_terminating || (cluster.is_provisioned && cluster.spec.control_plane_endpoint == *endpoint) {
            return Ok(());
        }
        let key = Key::new(&cluster.key.namespace, &reference.name);
        let object = format!("{} {key}", reference.kind);
        let missing = || Wait::new("NoInfrastructure", format!("{object} does not exist")).retry(RECHECK);
        let resource = self.resource(&reference.kind).await?.ok_or_else(missing)?;
        let live = self.client.get::<Value>(&resource, &key).await?.ok_or_else(missing)?;

        let wrong = |problem| Wait::new("WrongEndpoint", format!("{object} {problem}")).retry(RECHECK);
        let patch = json!({"spec": wanted_spec(need, &live["spec"], endpoint).map_err(wrong)?});
        if !covers(&live, &patch) {
            let written = self.client.patch::<Value>(&resource.path(&key), Patch::Merge, &patch).await;
            let stored = written.with_context(|| format!("cannot give {object} its endpoint"))?;
            ensure!(covers(&stored, &patch), "{object} has not kept {patch}; set its endpoint yourself");
        }
        let is_ready = live["status"]["ready"] == true || live["status"]["initialization"]["provisioned"] == true;
        if need == Need::EndpointAndReady && !is_ready {
            // The server drops the field of whichever contract the kind does not follow.
            let patch = json!({"status": {"ready": true, "initialization": {"provisioned": true}}});
            let written = self.client.patch::<Value>(&resource.status_path(&key), Patch::Merge, &patch).await;
            written.with_context(|| format!("cannot mark {object} as ready"))?;
        }
        Ok(())
    }

    async fn resource(&self, kind: &str) -> anyhow::Result<Option<Resource>> {
        let known = self.discovery.lock().clone();
        let discovery = known.refreshed(&self.client).await?;
        *self.discovery.lock() = discovery.clone();
        Ok(discovery.preferred(GROUP, kind).map(|served| served.resource.clone()))
    }
}

/// What the object's spec must have, or what is wrong with it.
fn wanted_spec(need: Need, live: &Value, endpoint: &Endpoint) -> Result<Value, String> {
    let Endpoint { host, port } = endpoint;
    let wanted = json!({"controlPlaneEndpoint": endpoint});
    let is_empty = live["controlPlaneEndpoint"]["host"].as_str().is_none_or(str::is_empty);
    match need {
        Need::FixedIp => Ok(json!({"apiServerFixedIP": host, "apiServerPort": port})),
        Need::Endpoint | Need::EndpointAndReady => Ok(wanted),
        Need::EndpointIfEmpty if is_empty => Ok(wanted),
        Need::EndpointIfEmpty | Need::Check if covers(live, &wanted) => Ok(wanted),
        Need::EndpointIfEmpty | Need::Check => {
            Err(format!("must have the host {host} and the port {port} in spec.controlPlaneEndpoint"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The control plane is at `a:1`.
    #[track_caller]
    fn check(kind: &str, host: &str, expected: Option<&str>) {
        let live = json!({"controlPlaneEndpoint": {"host": host, "port": 1}});
        let wanted = wanted_spec(need_of(kind).unwrap(), &live, &Endpoint { host: "a".into(), port: 1 });
        assert_eq!(wanted.ok(), expected.map(|yaml| serde_saphyr::from_str(yaml).unwrap()));
    }

    #[test]
    fn an_endpoint_that_the_user_owns_is_never_replaced() {
        let ours = Some("controlPlaneEndpoint: {host: a, port: 1}");
        check("AWSCluster", "b", ours);
        check("VSphereCluster", "", ours);
        check("VSphereCluster", "b", None);
        check("Metal3Cluster", "a", ours);
        check("Metal3Cluster", "", None);
        check("OpenStackCluster", "", Some("{apiServerFixedIP: a, apiServerPort: 1}"));
    }
}
