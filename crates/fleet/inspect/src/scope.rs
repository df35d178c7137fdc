//! Which kinds have no namespace, when there is no API server to ask.

use std::collections::BTreeMap;

use navarch_api::Gvk;
use serde_json::Value;

/// Kubernetes' and Karmada's cluster-scoped kinds, by group.
const CLUSTER_SCOPED: &[(&str, &str)] = &[
    ("", "Namespace Node PersistentVolume ComponentStatus"),
    (
        "admissionregistration.k8s.io",
        "MutatingWebhookConfiguration ValidatingWebhookConfiguration MutatingAdmissionPolicy \
         MutatingAdmissionPolicyBinding ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
    ),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    ("apiregistration.k8s.io", "APIService"),
    ("certificates.k8s.io", "CertificateSigningRequest ClusterTrustBundle"),
    ("flowcontrol.apiserver.k8s.io", "FlowSchema PriorityLevelConfiguration"),
    ("networking.k8s.io", "IngressClass IPAddress ServiceCIDR"),
    ("node.k8s.io", "RuntimeClass"),
    ("rbac.authorization.k8s.io", "ClusterRole ClusterRoleBinding"),
    ("resource.k8s.io", "DeviceClass DeviceTaintRule ResourceSlice"),
    ("scheduling.k8s.io", "PriorityClass"),
    ("storage.k8s.io", "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass"),
    ("apps.karmada.io", "WorkloadRebalancer"),
    ("cluster.karmada.io", "Cluster"),
    ("config.karmada.io", "ResourceInterpreterCustomization ResourceInterpreterWebhookConfiguration"),
    ("navarch.io", "ClusterRolloutPolicy"),
    ("policy.karmada.io", "ClusterPropagationPolicy ClusterOverridePolicy ClusterTaintPolicy"),
    ("remedy.karmada.io", "Remedy"),
    ("search.karmada.io", "ResourceRegistry"),
    ("work.karmada.io", "ClusterResourceBinding"),
];

/// The scope of each kind. One that nothing describes is taken to be namespaced.
#[derive(Default)]
pub struct Scopes {
    namespaced: BTreeMap<(String, String), bool>,
}

impl Scopes {
    pub fn learn(&mut self, group: &str, kind: &str, namespaced: bool) {
        self.namespaced.insert((group.to_owned(), kind.to_owned()), namespaced);
    }

    pub fn learn_crd(&mut self, crd: &Value) {
        let spec = &crd["spec"];
        if let (Some(group), Some(kind)) = (spec["group"].as_str(), spec["names"]["kind"].as_str()) {
            self.learn(group, kind, spec["scope"] != "Cluster");
        }
    }

    pub fn has_learnt(&self, gvk: &Gvk) -> bool {
        self.namespaced.contains_key(&(gvk.group.clone(), gvk.kind.clone()))
    }

    pub fn is_namespaced(&self, gvk: &Gvk) -> bool {
        let listed = |(group, kinds): &(&str, &str)| *group == gvk.group && kinds.split(' ').any(|it| it == gvk.kind);
        let learnt = self.namespaced.get(&(gvk.group.clone(), gvk.kind.clone()));
        learnt.copied().unwrap_or_else(|| !CLUSTER_SCOPED.iter().any(listed))
    }
}

/// Whether Kubernetes itself defines the group. Groups such as `gateway.networking.k8s.io` come from CRDs.
pub fn is_built_in(group: &str) -> bool {
    let listed = CLUSTER_SCOPED.iter().any(|(known, _)| *known == group && known.ends_with(".k8s.io"));
    listed || !group.contains('.') || group == "discovery.k8s.io"
}
