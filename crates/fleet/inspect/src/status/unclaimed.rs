//! The workloads that no policy has claimed. They have no binding, so nothing else would show that they run nowhere.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use navarch_api::keys::label;
use navarch_api::{GroupKind, Key, ObjectRef};
use navarch_planner::Skips;
use navarch_runtime::{Client, Resource, Scope};

use super::{Status, Trouble};
use crate::Error;

const WORKLOADS: [Resource; 5] = [
    Resource::namespaced("apps", "v1", "Deployment", "deployments"),
    Resource::namespaced("apps", "v1", "StatefulSet", "statefulsets"),
    Resource::namespaced("apps", "v1", "DaemonSet", "daemonsets"),
    Resource::namespaced("batch", "v1", "CronJob", "cronjobs"),
    Resource::namespaced("batch", "v1", "Job", "jobs"),
];

/// Of the kinds that the user may list, in one namespace or in all.
pub async fn unclaimed(client: &Client, namespace: Option<&str>) -> Result<BTreeSet<ObjectRef>, Error> {
    let scope = Scope::namespace(namespace.unwrap_or_default());
    let scope = &scope.labels(format!("!{},!{}", label::POLICY_ID, label::CLUSTER_POLICY_ID));
    let list = |resource: Resource| async move {
        let listed = match client.list_metadata(&resource, scope).await {
            Err(error) if matches!(error.code(), Some(403 | 404)) => Vec::new(),
            listed => listed.map_err(|source| Error::Hub { what: resource.plural.to_string(), source })?,
        };
        let kind = GroupKind::new(&resource.api_version(), &resource.kind);
        let lasting = listed.iter().filter(|metadata| metadata.deletion_timestamp.is_none());
        Ok::<_, Error>(Vec::from_iter(lasting.map(|metadata| ObjectRef::of_kind(&kind, &Key::from(metadata)))))
    };
    let (listed, skips) = (try_join_all(WORKLOADS.map(list)).await?, Skips::default());
    Ok(listed.into_iter().flatten().filter(|id| skips.namespace(&id.namespace).is_none()).collect())
}

impl Status {
    /// One that keeps a binding, as after its policy's deletion, is among the workloads instead.
    pub fn add_unclaimed(&mut self, unclaimed: &BTreeSet<ObjectRef>) {
        let bound = BTreeSet::from_iter(self.workloads.iter().map(|workload| &workload.id));
        let trouble = |id: &ObjectRef| {
            let explain = format!("navarch explain {}/{} -n {}", id.kind.to_lowercase(), id.name, id.namespace);
            let message = format!("no policy has claimed it, so it runs nowhere; see `{explain}`");
            Trouble { id: id.clone(), clusters: vec![], message }
        };
        let end = self.other_problems().len();
        self.problems.splice(end..end, unclaimed.iter().filter(|id| !bound.contains(id)).map(trouble));
    }
}
