//! Well-known strings: labels, annotations, finalizers, taints, conditions, namespaces and users.
//! All but those under `navarch` are Karmada's, and none ever changes.

/// The user as whom navarch acts on the hub. Its writes bypass navarch's own admission webhooks.
pub const HUB_USER: &str = "system:navarch";
/// The ClusterRole that lets a namespace's team ask the hub about it, and call the members as themselves.
pub const TEAM_ROLE: &str = "navarch-team";
/// The resource under which the hub answers a team.
pub const INSPECTIONS: &str = "inspections";
/// The scheduler name that navarch answers to, as it does to an empty one.
pub const DEFAULT_SCHEDULER: &str = "default-scheduler";
/// The ServiceAccount, ClusterRole and ClusterRoleBinding in a member through which the proxy acts as its caller.
pub const IMPERSONATOR: &str = "karmada-impersonator";
/// The ClusterRole, on the hub, of those who may have a Secret join a cluster.
pub const JOINER_ROLE: &str = "navarch-cluster-joiner";

/// The Lease, in the system namespace, of the process that runs the controllers.
pub const LEADER_LEASE: &str = "navarch";

pub mod namespace {
    pub const SYSTEM: &str = "karmada-system";
    /// Holds members' credentials on the hub, and the hub's ServiceAccounts in members.
    pub const CLUSTER: &str = "karmada-cluster";
    /// Holds the revisions of staged rollouts, where no namespace's users can read or forge them.
    pub const REVISIONS: &str = "navarch-revisions";
    pub const EXECUTION_PREFIX: &str = "karmada-es-";

    /// Whether the namespace belongs to the hub's machinery. Nothing in it is ever propagated.
    pub fn is_reserved(name: &str) -> bool {
        [SYSTEM, CLUSTER, REVISIONS].contains(&name) || name.starts_with(EXECUTION_PREFIX)
    }
}

/// The paths at which the hub calls navarch's webhooks.
pub mod webhook {
    pub const MUTATE: &str = "/mutate";
    pub const VALIDATE: &str = "/validate";
    pub const PROTECT: &str = "/validate-deletion";
    pub const AUTHORIZE: &str = "/authorize";
    pub const SILENCE: &str = "/silence";
    pub const ADMIT_JOIN: &str = "/admit-join";
    pub const RELABEL: &str = "/convert-alike";
    pub const CONVERT: &str = "/convert";
}

/// Keys in the Secrets that a Cluster refers to.
pub mod secret {
    pub const TOKEN: &str = "token";
    pub const CA_BUNDLE: &str = "caBundle";
}

pub mod label {
    pub const POLICY_ID: &str = "propagationpolicy.karmada.io/permanent-id";
    pub const CLUSTER_POLICY_ID: &str = "clusterpropagationpolicy.karmada.io/permanent-id";
    pub const BINDING_ID: &str = "resourcebinding.karmada.io/permanent-id";
    pub const CLUSTER_BINDING_ID: &str = "clusterresourcebinding.karmada.io/permanent-id";
    pub const WORK_ID: &str = "work.karmada.io/permanent-id";
    /// `true` on every object delivered to a member.
    pub const MANAGED: &str = "karmada.io/managed";
    /// `true` on the hub's and members' supporting objects.
    pub const SYSTEM: &str = "karmada.io/system";
    pub const BINDING_MANAGED_BY: &str = "binding.karmada.io/managed-by";
    pub const DEPENDED_BY_PREFIX: &str = "resourcebinding.karmada.io/depended-by-";
    pub const CLAIMED_BY: &str = "resourcetemplate.karmada.io/claimed-by";
    pub const RETAIN_REPLICAS: &str = "resourcetemplate.karmada.io/retain-replicas";
    pub const DELETION_PROTECTED: &str = "resourcetemplate.karmada.io/deletion-protected";
    /// The value of [`DELETION_PROTECTED`] that protects.
    pub const DELETION_PROTECTED_ALWAYS: &str = "Always";
    /// `true` on a namespace, CRD or APIService that navarch needs: it may be deleted all the same.
    pub const UNPROTECTED: &str = "navarch.io/unprotected";
    /// `true` on a hosted tenant, or on a Secret with a kubeconfig: its cluster is to be a member.
    pub const JOIN: &str = "navarch.io/join";
    pub const QUOTA_NAMESPACE: &str = "federatedresourcequota.karmada.io/namespace";
    pub const QUOTA_NAME: &str = "federatedresourcequota.karmada.io/name";
    pub const SERVICE_ID: &str = "multiclusterservice.karmada.io/permanent-id";
    /// On the Works of a MultiClusterService's endpoints. What it claims has annotations of the same names.
    pub const SERVICE_NAMESPACE: &str = "multiclusterservice.karmada.io/namespace";
    pub const SERVICE_NAME: &str = "multiclusterservice.karmada.io/name";
    /// On a Work that Karmada has collected for a ServiceExport.
    pub const EXPORT_NAMESPACE: &str = "endpointslice.karmada.io/namespace";
    pub const EXPORT_NAME: &str = "endpointslice.karmada.io/name";
    pub const SKIP_AUTO_PROPAGATION: &str = "namespace.karmada.io/skip-auto-propagation";
    /// `true` on an object that a hub has left in a member because it holds data.
    pub const RELEASED: &str = "navarch.io/released";
}

pub mod annotation {
    pub const POLICY_NAMESPACE: &str = "propagationpolicy.karmada.io/namespace";
    pub const POLICY_NAME: &str = "propagationpolicy.karmada.io/name";
    pub const CLUSTER_POLICY_NAME: &str = "clusterpropagationpolicy.karmada.io/name";
    pub const BINDING_NAMESPACE: &str = "resourcebinding.karmada.io/namespace";
    pub const BINDING_NAME: &str = "resourcebinding.karmada.io/name";
    pub const CLUSTER_BINDING_NAME: &str = "clusterresourcebinding.karmada.io/name";
    pub const DEPENDENCIES: &str = "resourcebinding.karmada.io/dependencies";
    pub const WORK_NAMESPACE: &str = "work.karmada.io/namespace";
    pub const WORK_NAME: &str = "work.karmada.io/name";
    /// `abort` or `overwrite`.
    pub const CONFLICT_RESOLUTION: &str = "work.karmada.io/conflict-resolution";
    pub const APPLIED_PLACEMENT: &str = "policy.karmada.io/applied-placement";
    pub const APPLIED_OVERRIDES: &str = "policy.karmada.io/applied-overrides";
    pub const APPLIED_CLUSTER_OVERRIDES: &str = "policy.karmada.io/applied-cluster-overrides";
    pub const TEMPLATE_UID: &str = "resourcetemplate.karmada.io/uid";
    pub const TEMPLATE_GENERATION: &str = "resourcetemplate.karmada.io/generation";
    pub const MANAGED_LABELS: &str = "resourcetemplate.karmada.io/managed-labels";
    pub const MANAGED_ANNOTATIONS: &str = "resourcetemplate.karmada.io/managed-annotations";
    /// On an EndpointSlice that a MultiClusterService dispatches, and on its Work: the cluster that it is from.
    pub const PROVISION_CLUSTER: &str = "endpointslice.karmada.io/provision-cluster";
    /// On a Work without manifests: a [`crate::service::endpoints::Request`] to its cluster's agent.
    pub const COLLECT_ENDPOINTS: &str = "navarch.io/collect-endpoints";
    /// On a Namespace: a label selector for the only clusters that its workloads may use.
    pub const ALLOWED_CLUSTERS: &str = "navarch.io/allowed-clusters";
    /// On a propagation policy and its bindings: how long a cluster must have been fit before workloads return to it.
    pub const FAILBACK_AFTER: &str = "navarch.io/failback-after";
    /// On a propagation policy, its bindings and their Works: a [`crate::drift::Mode`].
    pub const DRIFT: &str = "navarch.io/drift";
    /// On the same: the paths in which a copy may differ from its manifest.
    pub const DRIFT_IGNORE: &str = "navarch.io/drift-ignore";
    /// `true` on a Namespace, or on the system one for the whole hub: steps that succeed get Events too.
    pub const SUCCESS_EVENTS: &str = "navarch.io/success-events";
    /// `true` on a Namespace, or on the system one for the whole hub: templates follow the autoscalers in members.
    pub const FOLLOW_AUTOSCALERS: &str = "navarch.io/follow-autoscalers";
    /// On all that a promotion creates: `v1:CLUSTER/UID`, of the object that was promoted.
    pub const PROMOTED_FROM: &str = "navarch.io/promoted-from";
    /// `true` on a Cluster: its own ResourceQuotas limit the room that it has for a namespace.
    pub const COUNT_QUOTAS: &str = "navarch.io/count-quotas";
    /// `true` on an override policy whose values use `${cluster...}`.
    pub const CLUSTER_VARIABLES: &str = "navarch.io/cluster-variables";
    /// On a template: `true` if deleting it takes data along, `false` if it is disposable.
    pub const HOLDS_DATA: &str = "navarch.io/holds-data";
    /// On a template: `template` for a status in its own terms, or `sum` for the sums over its clusters.
    pub const STATUS: &str = "navarch.io/status";
    /// On a Work whose copy may hold data: why the hub removes it.
    pub const REMOVAL: &str = "navarch.io/removal";
    /// On a copy: the hub and the Work that wrote it.
    pub const DELIVERED_BY: &str = "navarch.io/delivered-by";
    /// On a copy: the manifest that it was last written from.
    pub const MANIFEST_DIGEST: &str = "navarch.io/manifest-digest";
    /// On a released object: the hub that released it, and why.
    pub const RELEASED: &str = "navarch.io/released";
    /// On the system Namespace: how many objects one edit may take out of one cluster without being confirmed.
    pub const REMOVAL_LIMIT: &str = "navarch.io/removal-limit";
    /// On the system Namespace: above how many Push clusters an object's Works are stored as one SharedWork.
    pub const SHARE_WORKS: &str = "navarch.io/share-works";
    /// On the Work of a StatefulSet that deletes claims when it is scaled: how many replicas its template had.
    pub const TOTAL_REPLICAS: &str = "navarch.io/total-replicas";
    /// On a binding: the [`crate::hold::Holds`] on its copies.
    pub const HOLDS: &str = "navarch.io/holds";
    /// On a binding: the clusters that it leaves once someone confirms.
    pub const HELD_REMOVALS: &str = "navarch.io/held-removals";
    /// On a policy, a Cluster or a binding: the codes of the held removals that may go ahead, separated by commas.
    pub const CONFIRM_REMOVAL: &str = "navarch.io/confirm-removal";
    /// On an override or rollout policy without selectors: the kinds that its author may write. Admission keeps it.
    pub const REACH: &str = "navarch.io/reach";
    /// On a binding: what its copies count against the namespace's quotas. Only the controllers can write it.
    pub const QUOTA_USAGE: &str = "navarch.io/quota-usage";
    /// On a Secret: the key of the digest in its binding. So only those who can read a Secret can test a guess of it.
    pub const DIGEST_KEY: &str = "navarch.io/digest-key";
    /// On a ServiceAccount's manifest: the Secrets that earlier manifests named, and that the member is to let go of.
    pub const DROPPED_SECRETS: &str = "navarch.io/dropped-secrets";
    /// On a binding and its Works, as `"true"`: the object has run to its end, and is never made again.
    pub const FINISHED: &str = "navarch.io/finished";
    /// On a copy: the `spec.replicas` that the hub last asked for.
    pub const REPLICAS: &str = "navarch.io/replicas";
    /// On a copy: the digest of what its first manifest said of the fields that cannot change.
    pub const IMMUTABLE_DIGEST: &str = "navarch.io/immutable-digest";
    /// On what `navarch get` prints: the cluster that it is from.
    pub const READ_FROM: &str = "navarch.io/read-from";
    /// `true` on a Pull Cluster: its agent opens a tunnel for the proxy.
    pub const TUNNEL: &str = "navarch.io/tunnel";
    /// On a tenant or a Secret that joins: the name of its Cluster.
    pub const CLUSTER_NAME: &str = "navarch.io/cluster-name";
    /// On a Secret that joins: admission has seen that its author may join clusters.
    pub const JOIN_ADMITTED: &str = "navarch.io/join-admitted";
    /// On a Pull Cluster: the registration whose agent may act for it.
    pub const REGISTRATION: &str = "navarch.io/registration";
    /// On a Cluster that navarch is not an administrator of: a [`crate::cluster::LimitedAccess`].
    pub const ACCESS: &str = "navarch.io/access";
}

pub mod finalizer {
    pub const CLUSTER: &str = "karmada.io/cluster-controller";
    pub const POLICY: &str = "karmada.io/propagation-policy-controller";
    pub const CLUSTER_POLICY: &str = "karmada.io/cluster-propagation-policy-controller";
    pub const BINDING: &str = "karmada.io/binding-controller";
    pub const CLUSTER_BINDING: &str = "karmada.io/cluster-resource-binding-controller";
    pub const DEPENDENCIES: &str = "karmada.io/binding-dependencies-distributor";
    pub const WORK: &str = "karmada.io/execution-controller";
    pub const SERVICE: &str = "karmada.io/multiclusterservice-controller";
    /// Karmada's, on the Works of the EndpointSlices that it has collected.
    pub const COLLECTED: [&str; 2] =
        ["karmada.io/endpointslice-controller", "karmada.io/mcs-endpointslice-dispatch-controller"];
}

pub mod taint {
    pub const NOT_READY: &str = "cluster.karmada.io/not-ready";
    pub const UNREACHABLE: &str = "cluster.karmada.io/unreachable";
    pub const UNSCHEDULABLE: &str = "cluster.karmada.io/unschedulable";
    /// NoExecute, set by `navarch drain`.
    pub const DRAINING: &str = "navarch.io/draining";
}

/// Every label that marks an object as propagated. A preserved object loses them all.
pub const BOOKKEEPING_LABELS: [&str; 8] = [
    label::SERVICE_ID,
    label::POLICY_ID,
    label::CLUSTER_POLICY_ID,
    label::BINDING_ID,
    label::CLUSTER_BINDING_ID,
    label::WORK_ID,
    label::MANAGED,
    label::RELEASED,
];

/// Every annotation that marks an object as propagated. A preserved object loses them all.
pub const BOOKKEEPING_ANNOTATIONS: [&str; 18] = [
    annotation::POLICY_NAMESPACE,
    annotation::POLICY_NAME,
    annotation::CLUSTER_POLICY_NAME,
    annotation::BINDING_NAMESPACE,
    annotation::BINDING_NAME,
    annotation::CLUSTER_BINDING_NAME,
    annotation::WORK_NAMESPACE,
    annotation::WORK_NAME,
    annotation::CONFLICT_RESOLUTION,
    annotation::TEMPLATE_UID,
    annotation::TEMPLATE_GENERATION,
    annotation::MANAGED_LABELS,
    annotation::MANAGED_ANNOTATIONS,
    annotation::DELIVERED_BY,
    annotation::MANIFEST_DIGEST,
    annotation::REPLICAS,
    annotation::IMMUTABLE_DIGEST,
    annotation::RELEASED,
];

/// Condition types.
pub mod condition {
    pub const READY: &str = "Ready";
    pub const COMPLETE_API_ENABLEMENTS: &str = "CompleteAPIEnablements";
    /// Present on a Cluster, and False, while a watch of it is stalled.
    pub const WATCHED: &str = "navarch.io/Watched";
    /// Whether a Pull cluster's agent has the rights that it was registered with.
    pub const AUTHORIZED: &str = "navarch.io/Authorized";
    pub const SCHEDULED: &str = "Scheduled";
    pub const FULLY_APPLIED: &str = "FullyApplied";
    /// Present, and False, while a binding is on the move or ought to be.
    pub const SETTLED: &str = "navarch.io/Settled";
    pub const APPLIED: &str = "Applied";
    pub const DISPATCHING: &str = "Dispatching";
    /// By this an agent tells the hub that a deleted Work's objects are dealt with.
    pub const RELEASED: &str = "navarch.io/Released";
}

/// Condition reasons, in the order of their types.
pub mod reason {
    pub const CLUSTER_READY: &str = "ClusterReady";
    pub const CLUSTER_NOT_READY: &str = "ClusterNotReady";
    pub const CLUSTER_NOT_REACHABLE: &str = "ClusterNotReachable";
    pub const STATUS_COLLECTION_FAILED: &str = "StatusCollectionFailed";
    pub const CLUSTER_STATUS_UNKNOWN: &str = "ClusterStatusUnknown";
    pub const CLUSTER_STATUS_NEVER_UPDATED: &str = "ClusterStatusNeverUpdated";

    pub const COMPLETE: &str = "Complete";
    pub const PARTIAL: &str = "Partial";
    pub const EMPTY: &str = "Empty";

    pub const WATCH_STALLED: &str = "WatchStalled";
    pub const RIGHTS_HELD: &str = "RightsHeld";
    pub const RIGHTS_MISSING: &str = "RightsMissing";

    pub const SUCCESS: &str = "Success";
    pub const NO_CLUSTER_FIT: &str = "NoClusterFit";
    pub const UNSCHEDULABLE: &str = "Unschedulable";
    pub const QUOTA_EXCEEDED: &str = "QuotaExceeded";
    pub const SCHEDULER_ERROR: &str = "SchedulerError";

    pub const FULLY_APPLIED_SUCCESS: &str = "FullyAppliedSuccess";
    pub const FULLY_APPLIED_FAILED: &str = "FullyAppliedFailed";

    pub const STILL_NEEDED: &str = "StillNeeded";

    pub const APPLIED_SUCCESSFUL: &str = "AppliedSuccessful";
    pub const APPLIED_FAILED: &str = "AppliedFailed";
    pub const RECREATE_SUCCESSFUL: &str = "ReCreateSuccessful";
    pub const RECREATE_FAILED: &str = "ReCreateFailed";

    pub const DISPATCHING: &str = "Dispatching";
    pub const SUSPEND_DISPATCHING: &str = "SuspendDispatching";
}
