//! A snapshot of all clusters, with what scheduling asks of each worked out once.

use std::sync::Arc;

use navarch_api::cluster::Cluster;

use crate::capacity::Capacity;

/// The clusters, by name. A clone shares them, so changing one cluster costs only that cluster's work.
#[derive(Clone, Debug, Default)]
pub struct Fleet {
    members: Vec<Arc<Member>>,
}

impl Fleet {
    /// Adds a cluster, or replaces the one of that name.
    pub fn insert(&mut self, cluster: Arc<Cluster>) {
        match self.search(cluster.name()) {
            Ok(index) => self.members[index] = Arc::new(Member::of(cluster)),
            Err(index) => self.members.insert(index, Arc::new(Member::of(cluster))),
        }
    }

    pub fn remove(&mut self, name: &str) -> Option<Arc<Cluster>> {
        Some(self.members.remove(self.position(name)?).cluster.clone())
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Cluster>> {
        Some(&self.members[self.position(name)?].cluster)
    }

    /// In name order.
    pub fn clusters(&self) -> impl ExactSizeIterator<Item = &Arc<Cluster>> {
        self.members.iter().map(|member| &member.cluster)
    }

    pub(crate) fn members(&self) -> &[Arc<Member>] {
        &self.members
    }

    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        self.search(name).ok()
    }

    fn search(&self, name: &str) -> Result<usize, usize> {
        self.members.binary_search_by(|member| member.cluster.name().cmp(name))
    }
}

impl FromIterator<Arc<Cluster>> for Fleet {
    fn from_iter<I: IntoIterator<Item = Arc<Cluster>>>(clusters: I) -> Self {
        let mut fleet = Self::default();
        clusters.into_iter().for_each(|cluster| fleet.insert(cluster));
        fleet
    }
}

#[derive(Debug)]
pub(crate) struct Member {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) capacity: Capacity,
    /// Positions in `status.apiEnablements`, sorted by API version.
    apis: Vec<usize>,
}

impl Member {
    fn of(cluster: Arc<Cluster>) -> Self {
        let enablements = &cluster.status.api_enablements;
        let mut apis: Vec<_> = (0..enablements.len()).collect();
        apis.sort_by_key(|index| &enablements[*index].group_version);
        Self { capacity: Capacity::of(&cluster), apis, cluster }
    }

    /// Another version of a custom kind will do, since its copy is then sent in that one, or says why it cannot be.
    pub(crate) fn serves(&self, api_version: &str, kind: &str) -> bool {
        let group = api_version.rfind('/').map(|slash| &api_version[..=slash]);
        let custom = group.filter(|group| group.contains('.'));
        let is_it = |served: &str| custom.map_or(served == api_version, |group| served.starts_with(group));
        let api = |index: &usize| &self.cluster.status.api_enablements[*index];
        let first =
            self.apis.partition_point(|index| api(index).group_version.as_str() < custom.unwrap_or(api_version));
        let versions = self.apis[first..].iter().map(api).take_while(|api| is_it(&api.group_version));
        versions.flat_map(|api| &api.resources).any(|resource| resource.kind == kind)
    }
}
