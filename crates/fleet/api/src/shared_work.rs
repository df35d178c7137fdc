//! SharedWork: the Works of one name in many Push clusters, stored once.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::work::{WorkSpec, WorkStatus};
use crate::{Labels, Time, is_default, kinds, object};

pub const VERSION: i32 = 1;

object! {
    /// Stands for a Work of the same name in each of its clusters. Only navarch writes it.
    pub struct SharedWork {
        /// What the members should have.
        pub spec: SharedWorkSpec,
        /// What the members last reported. It is no status subresource, so that one write can change both.
        #[serde(default, skip_serializing_if = "is_default")]
        pub reports: Vec<Report>,
    }
    kind = |_| &kinds::SHARED_WORK;
}

/// What the members should have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct SharedWorkSpec {
    /// The version of this format.
    pub version: i32,
    /// The name that each cluster's Work would have.
    pub work_name: String,
    /// Counts the SharedWorks of that name from 0. If two list a cluster, the higher one holds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub part: u32,
    /// The highest generation that any of its Works has had.
    pub generation: i64,
    /// What each Work's permanent id is derived from.
    pub id_seed: String,
    /// The permanent ids that are not derived so, by cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ids: Labels,
    /// The UIDs of the Clusters that own their Works, by cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster_uids: Labels,
    /// The Work that most clusters have, with an empty string wherever it would name its cluster or its id.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Option<CommonWork>")]
    pub work: Option<Value>,
    /// The clusters, by what they have.
    #[serde(default, skip_serializing_if = "is_default")]
    pub groups: Vec<Group>,
}

/// The schema of a Work in a SharedWork, which is read as plain JSON so that it can be patched.
#[derive(JsonSchema)]
pub struct CommonWork {
    /// Its labels, annotations and owners.
    #[schemars(extend("type" = "object"))]
    pub metadata: Option<Value>,
    /// What a member should have.
    pub spec: WorkSpec,
}

/// Clusters that have the same Work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    /// Their names.
    pub clusters: Vec<String>,
    /// The generation of their Work.
    pub generation: i64,
    /// The JSON patch that makes their Work from the common one.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("items" = {"type": "object", "x-kubernetes-preserve-unknown-fields": true}))]
    pub patch: Vec<Value>,
    /// When the removal of their copies was asked for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletion_timestamp: Option<Time>,
}

/// Clusters that report the same.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// Their names.
    pub clusters: Vec<String>,
    /// The status that their Works would have, without its times.
    pub status: WorkStatus,
}

/// The hub's setting `navarch.io/share-works`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sharing {
    /// Also for a hub that has no setting, because it was upgraded or taken over.
    #[default]
    Never,
    /// For an object that reaches more than this many Push clusters.
    Above(usize),
}

impl Sharing {
    /// Up to this many clusters, a new hub stores the Works that Karmada's tools expect.
    pub const USUAL_LIMIT: usize = 16;
    pub const OF_NEW_HUB: Self = Self::Above(Self::USUAL_LIMIT);
    /// Matches what [`FromStr`] accepts.
    pub const PATTERN: &str = "^(always|never|[0-9]{1,9})$";
}

#[derive(Debug, thiserror::Error)]
#[error("write always, never or a number of clusters")]
pub struct BadSharing;

impl FromStr for Sharing {
    type Err = BadSharing;

    fn from_str(text: &str) -> Result<Self, BadSharing> {
        match text {
            "always" => Ok(Self::Above(0)),
            "never" => Ok(Self::Never),
            number => number.parse().map(Self::Above).map_err(|_| BadSharing),
        }
    }
}

impl fmt::Display for Sharing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Never => f.write_str("never"),
            Self::Above(0) => f.write_str("always"),
            Self::Above(limit) => limit.fmt(f),
        }
    }
}
