//! How much a member lets navarch do in it.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Cluster;
use crate::keys::annotation::ACCESS;

/// The rights of a hub's account, or an agent's, that is not an administrator of its member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LimitedAccess {
    /// A ClusterRole of the member.
    pub cluster_role: String,
    /// Where that role is bound. Empty for the whole cluster.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub namespaces: BTreeSet<String>,
}

impl LimitedAccess {
    /// `None` for full rights.
    pub fn of(cluster: &Cluster) -> Option<Self> {
        Self::decode(cluster.annotation(ACCESS)?).filter(|access| !access.is_full())
    }

    pub fn decode(annotation: &str) -> Option<Self> {
        serde_json::from_str(annotation.strip_prefix("v1:")?).ok()
    }

    /// This is how a limit is lifted.
    pub fn is_full(&self) -> bool {
        self.cluster_role == "cluster-admin" && self.namespaces.is_empty()
    }

    /// The value of the annotation `navarch.io/access`.
    pub fn encode(&self) -> String {
        format!("v1:{}", serde_json::json!(self))
    }
}

impl fmt::Display for LimitedAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespaces = Vec::from_iter(self.namespaces.iter().map(String::as_str));
        match namespaces[..] {
            [] => write!(f, "the ClusterRole {} in all namespaces", self.cluster_role),
            _ => write!(f, "the ClusterRole {} in {}", self.cluster_role, namespaces.join(", ")),
        }
    }
}
