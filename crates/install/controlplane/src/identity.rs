//! Who a control plane's certificates say that their holders are.

use navarch_pki::{Leaf, Usage};

/// The user of the admin certificate of a hub, and of a local member.
pub const ADMIN_USER: &str = "system:admin";
/// The group of a tenant's `admin.conf`.
pub const ADMIN_GROUP: &str = "kubeadm:cluster-admins";
pub const KUBELET_CLIENT_USER: &str = "kube-apiserver-kubelet-client";
pub const KONNECTIVITY_USER: &str = "system:konnectivity-server";
pub const SUPERUSERS: &str = "system:masters";

pub(crate) const FRONT_PROXY_USER: &str = "front-proxy-client";
/// The names under which a cluster's own pods reach its API server.
pub(crate) const IN_CLUSTER_HOSTS: [&str; 3] = ["kubernetes", "kubernetes.default", "kubernetes.default.svc"];

/// The holder of a client certificate.
#[derive(Clone, Copy)]
pub enum Identity {
    /// Of a hub or a local member.
    SystemAdmin,
    /// Of a tenant, as kubeadm names it.
    Admin,
    SuperAdmin,
    ControllerManager,
    Scheduler,
    KubeletClient,
    FrontProxyClient,
    Konnectivity,
}

impl Identity {
    pub fn leaf(self) -> Leaf {
        match self {
            Self::SystemAdmin => Leaf::client(ADMIN_USER).in_group(SUPERUSERS),
            Self::Admin => Leaf::client("kubernetes-admin").in_group(ADMIN_GROUP),
            Self::SuperAdmin => Leaf::client("kubernetes-super-admin").in_group(SUPERUSERS),
            Self::ControllerManager => Leaf::client("system:kube-controller-manager"),
            Self::Scheduler => Leaf::client("system:kube-scheduler"),
            Self::KubeletClient => Leaf::client(KUBELET_CLIENT_USER),
            Self::FrontProxyClient => Leaf::client(FRONT_PROXY_USER),
            Self::Konnectivity => Leaf { usage: Usage::Peer, ..Leaf::client(KONNECTIVITY_USER).in_group(SUPERUSERS) },
        }
    }
}
