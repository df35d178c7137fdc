//! ResourceRegistry: which kinds of which clusters can be searched.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cluster::LocalSecretReference;
use crate::condition::Condition;
use crate::keys::condition::READY;
use crate::kinds::Kind;
use crate::policy::ClusterAffinity;
use crate::validate::{self, Fault, Field};
use crate::{Gvk, crds, is_default, names, object};

pub const GROUP: &str = "search.karmada.io";
/// Registries as users see them: an aggregated API, which answers only while navarch runs.
pub const PUBLIC_REGISTRY: Kind = Kind::global(GROUP, "ResourceRegistry", "resourceregistries");
pub const REGISTRY: Kind = PUBLIC_REGISTRY.direct();
/// The ClusterRole that opens the search API and the global proxy.
pub const ROLE: &str = "navarch-search";
/// On each object that a search gives: the cluster that has it.
pub const SOURCE_ANNOTATION: &str = "resource.karmada.io/cached-from-cluster";
/// `true` on a registry: a search fails if one of its clusters does not answer.
pub const REQUIRE_ALL_ANNOTATION: &str = "navarch.io/require-all-clusters";

object! {
    /// Opens some kinds of some clusters to the search API and the global proxy.
    pub struct Registry {
        /// The clusters and the kinds.
        #[serde(default, skip_serializing_if = "is_default")]
        pub spec: RegistrySpec,
        /// Whether all of them can be searched.
        #[serde(default, skip_serializing_if = "is_default")]
        pub status: RegistryStatus,
    }
    kind = |_| &REGISTRY;
}

/// What a registry opens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RegistrySpec {
    /// The clusters. Empty means all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target_cluster: ClusterAffinity,
    /// The kinds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resource_selectors: Vec<KindSelector>,
    /// Has no effect, since the members are asked at each search.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backend_store: Option<BackendStore>,
}

/// Selects the objects of one kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KindSelector {
    /// The API version, such as apps/v1.
    pub api_version: String,
    /// The kind, such as Deployment.
    pub kind: String,
    /// Only this namespace. Empty means all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
}

/// Where Karmada would copy the objects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackendStore {
    /// An OpenSearch cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub open_search: Option<OpenSearch>,
}

/// How to reach OpenSearch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OpenSearch {
    /// Its URLs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub addresses: Vec<String>,
    /// The Secret with its `username` and `password`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_ref: Option<LocalSecretReference>,
}

/// Whether a registry's scope can be searched.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RegistryStatus {
    /// Ready names the kinds that no cluster serves, and the clusters that cannot be reached.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}

impl Registry {
    pub fn requires_all_clusters(&self) -> bool {
        self.annotation(REQUIRE_ALL_ANNOTATION) == Some("true")
    }
}

impl KindSelector {
    pub fn gvk(&self) -> Gvk {
        Gvk::new(&self.api_version, &self.kind)
    }
}

pub(crate) fn definition() -> Value {
    let columns = [crds::first_kind(), crds::condition_column("Ready", READY), crds::message_column(READY)];
    crds::behind_gateway::<Registry>(&PUBLIC_REGISTRY, &columns)
}

pub fn faults(registry: &Registry) -> Vec<Fault> {
    Field::faults("", |root| {
        let (field, spec) = (root.at("spec"), &registry.spec);
        validate::cluster_affinity(&field.at("targetCluster"), &spec.target_cluster);
        for (field, selector) in field.each("resourceSelectors", &spec.resource_selectors) {
            let parts = Vec::from_iter(selector.api_version.split('/'));
            field.at("apiVersion").require(
                parts.len() <= 2 && !parts.contains(&""),
                format_args!("{:?} is not an API version; write it like v1 or apps/v1", selector.api_version),
            );
            field.at("kind").require_text(&selector.kind);
            field.at("namespace").require(
                selector.namespace.is_empty() || names::is_dns_label(&selector.namespace),
                format_args!("{:?} cannot name a namespace; name one, or leave it out for all", selector.namespace),
            );
        }
        for store in spec.backend_store.iter().flat_map(|store| &store.open_search) {
            for (field, address) in field.each("backendStore.openSearch.addresses", &store.addresses) {
                let is_web = field.url(address).is_none_or(|url| ["http", "https"].contains(&url.scheme()));
                field.require(is_web, "must start with http:// or https://");
            }
        }
        root.at(&format!("metadata.annotations.{REQUIRE_ALL_ANNOTATION}")).require(
            matches!(registry.annotation(REQUIRE_ALL_ANNOTATION), None | Some("true" | "false")),
            r#"write "true" or "false""#,
        );
    })
}

pub fn warnings(registry: &Registry) -> Vec<Fault> {
    Field::faults("spec", |field| {
        crate::warnings::cluster_affinity(&field.at("targetCluster"), Some(&registry.spec.target_cluster));
        let problem = "is empty, so nothing can be searched; add an apiVersion and a kind";
        field.at("resourceSelectors").require(!registry.spec.resource_selectors.is_empty(), problem);
        let problem = "has no effect: navarch asks the members at each search, and copies nothing to OpenSearch";
        field.at("backendStore").require(registry.spec.backend_store.as_ref().is_none_or(is_default), problem);
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn check(judge: fn(&Registry) -> Vec<Fault>, spec: Value, expected: &[&str]) {
        let registry = serde_json::from_value(json!({"spec": spec})).unwrap();
        assert_eq!(Vec::from_iter(judge(&registry).into_iter().map(|fault| fault.field)), expected);
    }

    #[test]
    fn each_fault_is_named_by_its_field() {
        let selectors =
            json!([{"apiVersion": "v1", "kind": "Pod"}, {"apiVersion": "a/b/c", "kind": "", "namespace": "*"}]);
        let at = |field: &str| format!("spec.resourceSelectors[1].{field}");
        check(faults, json!({"resourceSelectors": selectors}), &[&at("apiVersion"), &at("kind"), &at("namespace")]);
        let store = json!({"backendStore": {"openSearch": {"addresses": ["https://a.test", "ftp://a.test"]}}});
        check(faults, store.clone(), &["spec.backendStore.openSearch.addresses[1]"]);
        check(warnings, store, &["spec.resourceSelectors", "spec.backendStore"]);
    }
}
