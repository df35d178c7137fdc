//! Whether the hub stores a Work for each copy of what reaches many clusters, and what sharing them would save.

use std::collections::{BTreeMap, BTreeSet};

use navarch_api::cluster::{Cluster, ClusterSyncMode};
use navarch_api::keys::{annotation::SHARE_WORKS, namespace::SYSTEM};
use navarch_api::shared_work::Sharing;
use navarch_api::{kinds, names};
use navarch_membership::objects::resource;
use navarch_runtime::{Client, Error, Key, Resource, Scope};
use serde_json::Value;

use crate::{Check, Finding};

/// What a small Work takes of the API server's memory.
const KIB_PER_WORK: usize = 130;

/// `None` for a hub that has too few clusters for it to matter, or that shares what it can.
pub async fn check(hub: &Client) -> Option<Finding> {
    match wide_works(hub).await {
        Ok(widths) => advice(&widths),
        Err(error) => (error.code() != Some(403)).then(|| Check::Works.failed(error, "check the API server's log")),
    }
}

/// For each name, how many Push clusters have a Work of their own by it.
async fn wide_works(hub: &Client) -> Result<Vec<usize>, Error> {
    let system: Value = hub.read(&Resource::NAMESPACES.path(&Key::cluster(SYSTEM))).await?;
    let setting = system["metadata"]["annotations"][SHARE_WORKS].as_str().and_then(|text| text.parse().ok());
    if matches!(setting, Some(Sharing::Above(limit)) if limit <= Sharing::USUAL_LIMIT) {
        return Ok(Vec::new());
    }
    let clusters: Vec<Cluster> = hub.list(&resource(&kinds::CLUSTER), &Scope::all()).await?;
    let pushed = clusters.iter().filter(|cluster| cluster.spec.sync_mode == ClusterSyncMode::Push);
    let namespaces = BTreeSet::from_iter(pushed.map(|cluster| names::execution_namespace(cluster.name())));
    if namespaces.len() <= Sharing::USUAL_LIMIT {
        return Ok(Vec::new());
    }
    let works = resource(&kinds::WORK);
    let works = hub.list_metadata(&works, &Scope::all()).await?;
    let mut widths = BTreeMap::<String, usize>::new();
    for Key { namespace, name } in works.iter().map(Key::from) {
        *widths.entry(name).or_default() += usize::from(namespaces.contains(&namespace));
    }
    Ok(widths.into_values().collect())
}

fn advice(widths: &[usize]) -> Option<Finding> {
    let wide = Vec::from_iter(widths.iter().filter(|width| **width > Sharing::USUAL_LIMIT));
    let (objects, works) = (wide.len(), wide.into_iter().sum::<usize>());
    let message = format!(
        "{works} Works could be {objects} SharedWorks, which would save about {} MiB in each API server, and two writes \
         for each cluster at every edit",
        ((works - objects) * KIB_PER_WORK).div_ceil(1024)
    );
    let fix = format!(
        "unless a tool of yours reads those Works, run `kubectl annotate namespace {SYSTEM} {SHARE_WORKS}={} --overwrite`; \
         if the API server encrypts Works by a configuration of your own, add {} to that first",
        Sharing::OF_NEW_HUB,
        kinds::SHARED_WORK.crd_name()
    );
    (objects > 0).then(|| Check::Works.warning(message, fix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_in_more_than_sixteen_clusters_counts() {
        assert!(advice(&[16, 3, 0]).is_none());
        let message = advice(&[16, 17, 1000]).unwrap().message;
        assert!(message.starts_with("1017 Works could be 2 SharedWorks, which would save about 129 MiB"), "{message}");
    }
}
