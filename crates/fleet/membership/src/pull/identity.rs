//! Who an agent is on the hub.
//!
//! Kubernetes cannot revoke a certificate, and a cluster's name can be taken again. So rights are never bound to the
//! agent's user, but to a group that names one registration and ends with it.

use navarch_api::cluster::{Cluster, ClusterSyncMode};
use navarch_api::keys::annotation::REGISTRATION;
use navarch_pki::Holder;

pub(super) const USER_PREFIX: &str = "system:karmada:agent:";
/// The group of all agents, past and present. Nothing is bound to it.
pub(super) const AGENTS: &str = "system:karmada:agents";

/// One registration of one cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub cluster: String,
    /// From the key that made the first request, so nobody else can ask for the same one.
    pub registration: String,
}

impl Identity {
    /// That of the Cluster's agent, if `navarch register` gave it one.
    pub fn of(cluster: &Cluster) -> Option<Self> {
        let registration = cluster.annotation(REGISTRATION)?.to_owned();
        let is_pull = cluster.spec.sync_mode == ClusterSyncMode::Pull;
        is_pull.then(|| Self { cluster: cluster.name().to_owned(), registration })
    }

    /// The registration that a key begins. `key_digest` is as `navarch_pki::key_digest` gives it.
    pub fn first(cluster: &str, key_digest: &str) -> Self {
        Self { cluster: cluster.to_owned(), registration: format!("v1-{key_digest:.32}") }
    }

    /// The agent that a certificate names, if it names that and nothing else.
    pub(super) fn held_by(holder: &Holder) -> Option<Self> {
        let [first, second] = holder.groups.as_slice() else { return None };
        let (_, own) = [(first, second), (second, first)].into_iter().find(|(all, _)| *all == AGENTS)?;
        let registration = own.strip_prefix(&holder.user)?.strip_prefix(':')?.to_owned();
        Some(Self { cluster: holder.user.strip_prefix(USER_PREFIX)?.to_owned(), registration })
    }

    pub fn user(&self) -> String {
        format!("{USER_PREFIX}{}", self.cluster)
    }

    /// The subject to which the agent's rights are bound.
    pub fn group(&self) -> String {
        format!("{}:{}", self.user(), self.registration)
    }
}
