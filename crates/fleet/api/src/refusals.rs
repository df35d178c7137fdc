//! Requests that the hub's API server picks out by itself, and sends to navarch only to be told why they are refused.
//!
//! Such a webhook fails closed, so the refusal holds while navarch is down.

pub struct Refusal {
    /// Where the hub calls.
    pub path: &'static str,
    pub message: &'static str,
}

pub const KARMADACTL_REGISTER: Refusal = Refusal {
    path: "/refuse-rbac-generator",
    message: "`karmadactl register` needs an identity with every right on the hub, which this hub gives to no token; \
              run `navarch register` with the same address, token and hash",
};

pub const GATED_POLICY: Refusal = Refusal {
    path: "/refuse-gated-policy",
    message: "a policy in which a stage needs approval may be written or deleted only with the verb approve on \
              stagedrollouts.navarch.io",
};

pub const APPROVAL: Refusal =
    Refusal { path: "/refuse-approval", message: "approving takes the verb approve on stagedrollouts.navarch.io" };

pub const ROLLOUT_EDIT: Refusal = Refusal {
    path: "/refuse-rollout-edit",
    message: "navarch keeps this object; use `navarch rollout` to pause, resume, abort or approve it",
};

pub const ROLLOUT_DELETION: Refusal = Refusal {
    path: "/refuse-rollout-deletion",
    message: "this rollout has not completed, and holds changes back from some clusters; approve or abort it with \
              `navarch rollout`, or delete its policy first to send them everywhere",
};

pub const ROLLOUT_LOG: Refusal = Refusal {
    path: "/refuse-rollout-log",
    message: "spec.log records who asked for what, and takes only new entries in your own name; leave it as it is",
};

pub const SHARED_WORK_DELETION: Refusal = Refusal {
    path: "/refuse-shared-work-deletion",
    message: "a SharedWork is the hub's record of copies in many clusters, and goes when they have; delete the \
              template or change its policy instead",
};

pub const BAD_SHARING: Refusal = Refusal {
    path: "/refuse-sharing",
    message: "the setting is the annotation navarch.io/share-works of namespace karmada-system, and must be always, \
              never or a number of clusters",
};

pub const JOIN_SECRET: Refusal = Refusal {
    path: "/refuse-join-secret",
    message: "a Secret with the label navarch.io/join makes a cluster a member, so writing or deleting it takes the verb \
              join on clusters.cluster.karmada.io; ask for a ClusterRoleBinding to navarch-cluster-joiner",
};

pub fn at(path: &str) -> Option<Refusal> {
    [
        KARMADACTL_REGISTER,
        GATED_POLICY,
        APPROVAL,
        ROLLOUT_EDIT,
        ROLLOUT_DELETION,
        ROLLOUT_LOG,
        SHARED_WORK_DELETION,
        BAD_SHARING,
        JOIN_SECRET,
    ]
    .into_iter()
    .find(|refusal| refusal.path == path)
}
