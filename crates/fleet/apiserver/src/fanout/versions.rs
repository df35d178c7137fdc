//! A fleet version: each member's own `resourceVersion`, in one string of Karmada's format.
//!
//! A cluster's entry is the version of its list, or of its latest object, so that a client can write that object back.
//! Where a watch must resume from somewhere else, a further entry `CLUSTER/NAMESPACE` says where.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::Part;

#[derive(Clone, Default)]
pub struct Versions(BTreeMap<String, String>);

impl Versions {
    /// `None` for any other text, such as one member's plain version.
    pub fn parse(text: &str) -> Option<Self> {
        decode(text).map(Self)
    }

    pub fn of_cluster(&self, cluster: &str) -> Option<&str> {
        self.0.get(cluster).map(String::as_str)
    }

    /// Up to where the part has been read.
    pub(super) fn position(&self, part: &Part) -> Option<&str> {
        let of_cluster = self.of_cluster(part.cluster.name()).filter(|_| !part.has_siblings);
        self.of_cluster(&own_key(part)).or(of_cluster)
    }

    pub(super) fn set(&mut self, part: &Part, position: &str, latest: &str) {
        self.0.insert(part.cluster.name().to_owned(), latest.to_owned());
        match part.has_siblings || position != latest {
            true => self.0.insert(own_key(part), position.to_owned()),
            false => self.0.remove(&own_key(part)),
        };
    }

    pub(super) fn clusters(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str).filter(|key| !key.contains('/'))
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&encode(&self.0))
    }
}

fn own_key(part: &Part) -> String {
    format!("{}/{}", part.cluster.name(), part.namespace)
}

pub(super) fn encode(value: &impl serde::Serialize) -> String {
    URL_SAFE_NO_PAD.encode(json!(value).to_string())
}

pub(super) fn decode<T: DeserializeOwned>(text: &str) -> Option<T> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(text).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    fn part(cluster: &str, namespace: &str) -> Part {
        let cluster = Arc::new(serde_json::from_value(json!({"metadata": {"name": cluster}, "spec": {}})).unwrap());
        Part { cluster, namespace: namespace.into(), has_siblings: !namespace.is_empty(), is_required: false }
    }

    #[test]
    fn one_part_in_each_cluster_gives_karmadas_format() {
        let mut versions = Versions::default();
        versions.set(&part("b", ""), "2", "2");
        versions.set(&part("a", ""), "9", "4");
        versions.set(&part("a", ""), "10", "10");
        assert_eq!(versions.to_string(), URL_SAFE_NO_PAD.encode(r#"{"a":"10","b":"2"}"#));
        assert!(["", "0", "1234", "not base64"].into_iter().all(|text| Versions::parse(text).is_none()));
    }

    #[test]
    fn a_namespace_that_lags_is_resumed_from_its_own_place() {
        let mut versions = Versions::default();
        versions.set(&part("a", "slow"), "3", "3");
        versions.set(&part("a", "fast"), "8", "8");
        let read = Versions::parse(&versions.to_string()).unwrap();
        assert_eq!((read.position(&part("a", "slow")), read.of_cluster("a")), (Some("3"), Some("8")));
        assert_eq!((read.position(&part("b", "")), Vec::from_iter(read.clusters())), (None, vec!["a"]));
    }
}
