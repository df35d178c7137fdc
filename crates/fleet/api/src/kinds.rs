//! Where the hub serves each of navarch's kinds.

use crate::{Gvk, ObjectRef};

/// One kind at the version that navarch reads and writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

impl Kind {
    /// `group/version`.
    pub fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version)
    }

    pub fn gvk(&self) -> Gvk {
        Gvk { group: self.group.into(), version: self.version.into(), kind: self.kind.into() }
    }

    /// Whether the object is of this kind.
    pub fn includes(&self, object: &ObjectRef) -> bool {
        object.is(self.group, self.kind)
    }

    /// The name of the CRD that defines this kind.
    pub fn crd_name(&self) -> String {
        format!("{}.{}", self.plural, self.group)
    }

    pub const fn namespaced(group: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { group, version: "v1alpha1", kind, plural, namespaced: true }
    }

    pub const fn global(group: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { namespaced: false, ..Self::namespaced(group, kind, plural) }
    }

    /// The version at which the hub's own CRD serves a kind of an aggregated API.
    pub const fn direct(self) -> Self {
        self.at("direct")
    }

    /// The name of the APIService that serves this version.
    pub fn api_service(&self) -> String {
        format!("{}.{}", self.version, self.group)
    }

    const fn at(self, version: &'static str) -> Self {
        Self { version, ..self }
    }
}

pub const POLICY_GROUP: &str = "policy.karmada.io";
pub const WORK_GROUP: &str = "work.karmada.io";
pub const CONFIG_GROUP: &str = "config.karmada.io";
pub const CLUSTER_GROUP: &str = "cluster.karmada.io";

pub const PROPAGATION_POLICY: Kind = Kind::namespaced(POLICY_GROUP, "PropagationPolicy", "propagationpolicies");
pub const CLUSTER_PROPAGATION_POLICY: Kind =
    Kind::global(POLICY_GROUP, "ClusterPropagationPolicy", "clusterpropagationpolicies");
pub const OVERRIDE_POLICY: Kind = Kind::namespaced(POLICY_GROUP, "OverridePolicy", "overridepolicies");
pub const CLUSTER_OVERRIDE_POLICY: Kind =
    Kind::global(POLICY_GROUP, "ClusterOverridePolicy", "clusteroverridepolicies");
pub const QUOTA: Kind = Kind::namespaced(POLICY_GROUP, "FederatedResourceQuota", "federatedresourcequotas");
pub const TAINT_POLICY: Kind = Kind::global(POLICY_GROUP, "ClusterTaintPolicy", "clustertaintpolicies");
pub const REMEDY: Kind = Kind::global("remedy.karmada.io", "Remedy", "remedies");
pub const REBALANCER: Kind = Kind::global("apps.karmada.io", "WorkloadRebalancer", "workloadrebalancers");
pub const MULTI_CLUSTER_SERVICE: Kind =
    Kind::namespaced("networking.karmada.io", "MultiClusterService", "multiclusterservices");
pub const SERVICE_EXPORT: Kind = Kind::namespaced("multicluster.x-k8s.io", "ServiceExport", "serviceexports");
pub const SERVICE_IMPORT: Kind = Kind::namespaced("multicluster.x-k8s.io", "ServiceImport", "serviceimports");
pub const RESOURCE_BINDING: Kind = Kind::namespaced(WORK_GROUP, "ResourceBinding", "resourcebindings").at("v1alpha2");
pub const CLUSTER_RESOURCE_BINDING: Kind =
    Kind::global(WORK_GROUP, "ClusterResourceBinding", "clusterresourcebindings").at("v1alpha2");
pub const WORK: Kind = Kind::namespaced(WORK_GROUP, "Work", "works");
pub const SHARED_WORK: Kind = Kind::global(crate::rollout::GROUP, "SharedWork", "sharedworks");
pub const INTERPRETER_CUSTOMIZATION: Kind =
    Kind::global(CONFIG_GROUP, "ResourceInterpreterCustomization", "resourceinterpretercustomizations");
pub const INTERPRETER_WEBHOOK_CONFIGURATION: Kind =
    Kind::global(CONFIG_GROUP, "ResourceInterpreterWebhookConfiguration", "resourceinterpreterwebhookconfigurations");

/// Clusters as users see them: an aggregated API, which answers only while navarch runs.
pub const PUBLIC_CLUSTER: Kind = Kind::global(CLUSTER_GROUP, "Cluster", "clusters");
/// The same Clusters, served by the hub's kube-apiserver itself. navarch reads and writes this version.
pub const CLUSTER: Kind = PUBLIC_CLUSTER.direct();
/// The kinds that navarch serves as an aggregated API, each with a CRD behind it.
pub const AGGREGATED: [Kind; 2] = [PUBLIC_CLUSTER, crate::search::PUBLIC_REGISTRY];
