//! What a control plane is for, and the controllers and admission plug-ins that follow from that.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Stores templates. No controller turns them into pods, and no admission plug-in edits them for a node.
    Hub,
    /// A member whose nodes have no kubelet. Nothing expects heartbeats from them, or attaches volumes to them.
    SimulatedNodes,
    /// A member with no scheduler and no workload controllers, where a workload's status stays as it was written.
    NoNodes,
    /// A cluster that real machines join with kubeadm.
    Tenant,
}

const HOUSEKEEPING: [&str; 4] = [
    "clusterrole-aggregation-controller",
    "garbage-collector-controller",
    "namespace-controller",
    "serviceaccount-token-controller",
];

const HUB: [&str; 5] = [
    "bootstrap-signer-controller",
    "certificatesigningrequest-cleaner-controller",
    "certificatesigningrequest-signing-controller",
    "token-cleaner-controller",
    "ttl-after-finished-controller",
];

/// Admission waits for the service accounts that these create, and adds the finalizers that these remove.
const NO_NODES: [&str; 3] = [
    "persistentvolume-protection-controller",
    "persistentvolumeclaim-protection-controller",
    "serviceaccount-controller",
];

const SIMULATED_NODES: [&str; 4] =
    ["*", "-node-lifecycle-controller", "-persistentvolume-attach-detach-controller", "-ttl-controller"];

impl Role {
    pub(crate) fn controllers(self) -> Vec<&'static str> {
        match self {
            Self::Hub => [HOUSEKEEPING.as_slice(), &HUB].concat(),
            Self::NoNodes => [HOUSEKEEPING.as_slice(), &NO_NODES].concat(),
            Self::SimulatedNodes => SIMULATED_NODES.to_vec(),
            Self::Tenant => vec!["*", "bootstrapsigner", "tokencleaner"],
        }
    }

    pub(crate) fn disabled_admission_plugins(self) -> &'static [&'static str] {
        match self {
            // Each of these judges or completes an object by others, which only the members need have.
            Self::Hub => &[
                "DefaultIngressClass",
                "DefaultStorageClass",
                "DefaultTolerationSeconds",
                "LimitRanger",
                "PersistentVolumeClaimResize",
                "Priority",
                "RuntimeClass",
                "ServiceAccount",
                "StorageObjectInUseProtection",
            ],
            // It taints each new node as not ready, and only the node lifecycle controller would lift that.
            Self::SimulatedNodes | Self::NoNodes => &["TaintNodesByCondition"],
            Self::Tenant => &[],
        }
    }

    pub(crate) fn schedules_pods(self) -> bool {
        matches!(self, Self::SimulatedNodes | Self::Tenant)
    }
}
