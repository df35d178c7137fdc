//! Who an agent is on the hub.
//!
//! Kubernetes cannot revoke a certificate, and a cluster's name can be taken again. So rights are never bound to the
//! agent's user, but to a group that names one registration and ends with it.

use navarch_api::cluster::Cluster;

/// One registration of one cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub cluster: String,
    /// From the key that made the first request, so nobody else can ask for the same one.
    pub registration: String,
}

impl Identity {
    /// On a Cluster: the registration whose agent may act for it.
    pub const ANNOTATION: &str = "navarch.io/registration";

    /// That of the Cluster's agent, if `navarch register` gave it one.
    pub fn of(cluster: &Cluster) -> Option<Self> {
        let registration = cluster.annotation(Self::ANNOTATION)?.to_owned();
        let is_pull = cluster.spec.sync_mode == navarch_api::cluster::ClusterSyncMode::Pull;
        is_pull.then(|| Self { cluster: cluster.name().to_owned(), registration })
    }

    pub fn user(&self) -> String {
        format!("system:karmada:agent:{}", self.cluster)
    }

    /// The subject to which the agent's rights are bound.
    pub fn group(&self) -> String {
        format!("{}:{}", self.user(), self.registration)
    }
}
