//! A snapshot of all clusters, with what scheduling asks of each worked out once.

use std::collections::BTreeSet;
use std::sync::Arc;

use navarch_api::cluster::Cluster;
use navarch_api::taint::TaintEffect;

use crate::capacity::Capacity;

/// The clusters, by name. A clone shares them, so changing one cluster costs only that cluster's work.
#[derive(Clone, Debug, Default)]
pub struct Fleet {
    members: Vec<Arc<Member>>,
    /// Those of `members`, apart from them, since a search would otherwise wander through much memory.
    names: Vec<Arc<str>>,
    /// The names of those that have a NoExecute taint.
    evicting: BTreeSet<String>,
}

impl Fleet {
    /// Adds a cluster, or replaces the one of that name.
    pub fn insert(&mut self, cluster: Arc<Cluster>) {
        self.evicting.remove(cluster.name());
        if cluster.spec.taints.iter().any(|taint| taint.effect == TaintEffect::NoExecute) {
            self.evicting.insert(cluster.name().to_owned());
        }
        match self.search(cluster.name()) {
            Ok(index) => self.members[index] = Arc::new(Member::of(cluster)),
            Err(index) => {
                self.names.insert(index, cluster.name().into());
                self.members.insert(index, Arc::new(Member::of(cluster)));
            }
        }
    }

    pub fn remove(&mut self, name: &str) -> Option<Arc<Cluster>> {
        let position = self.position(name)?;
        self.names.remove(position);
        self.evicting.remove(name);
        Some(self.members.remove(position).cluster.clone())
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Cluster>> {
        Some(&self.members[self.position(name)?].cluster)
    }

    /// In name order.
    pub fn clusters(&self) -> impl ExactSizeIterator<Item = &Arc<Cluster>> {
        self.members.iter().map(|member| &member.cluster)
    }

    /// The clusters that have a NoExecute taint.
    pub(crate) fn evicting(&self) -> impl Iterator<Item = &Arc<Cluster>> {
        self.evicting.iter().filter_map(|name| self.get(name))
    }

    pub(crate) fn members(&self) -> &[Arc<Member>] {
        &self.members
    }

    pub(crate) fn serves(&self, cluster: &str, api_version: &str, kind: &str) -> bool {
        self.position(cluster).is_some_and(|position| self.members[position].serves(api_version, kind))
    }

    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        self.search(name).ok()
    }

    fn search(&self, name: &str) -> Result<usize, usize> {
        self.names.binary_search_by(|known| str::cmp(known, name))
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
