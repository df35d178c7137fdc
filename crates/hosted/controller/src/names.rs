//! Kamaji's names for a tenant's objects, labels, annotations and finalizers, and navarch's additions to them.

/// The value of [`label::COMPONENT`]. A Secret or ConfigMap is named `TENANT-COMPONENT`.
pub mod component {
    pub const CA: &str = "ca";
    pub const FRONT_PROXY_CA: &str = "front-proxy-ca-certificate";
    pub const SERVICE_ACCOUNT: &str = "sa-certificate";
    pub const API_SERVER: &str = "api-server-certificate";
    pub const KUBELET_CLIENT: &str = "api-server-kubelet-client-certificate";
    pub const FRONT_PROXY_CLIENT: &str = "front-proxy-client-certificate";
    pub const ADMIN: &str = "admin-kubeconfig";
    pub const CONTROLLER_MANAGER: &str = "controller-manager-kubeconfig";
    pub const SCHEDULER: &str = "scheduler-kubeconfig";
    pub const DATASTORE_CONFIG: &str = "datastore-config";
    pub const DATASTORE_CERTIFICATE: &str = "datastore-certificate";
    pub const KONNECTIVITY_CERTIFICATE: &str = "konnectivity-certificate";
    pub const KONNECTIVITY_KUBECONFIG: &str = "konnectivity-kubeconfig";
    pub const EGRESS: &str = "konnectivity-egress-selector-configuration";
    pub const KUBEADM: &str = "kubeadmconfig";

    /// Those that are Secrets.
    pub const SECRETS: [&str; 13] = [
        CA,
        FRONT_PROXY_CA,
        SERVICE_ACCOUNT,
        API_SERVER,
        KUBELET_CLIENT,
        FRONT_PROXY_CLIENT,
        ADMIN,
        CONTROLLER_MANAGER,
        SCHEDULER,
        DATASTORE_CONFIG,
        DATASTORE_CERTIFICATE,
        KONNECTIVITY_CERTIFICATE,
        KONNECTIVITY_KUBECONFIG,
    ];
}

pub mod label {
    /// Has the value [`PROJECT_NAME`] on everything that navarch keeps for a tenant, outside it and inside.
    pub const PROJECT: &str = "kamaji.clastix.io/project";
    pub const PROJECT_NAME: &str = "kamaji";
    pub const NAME: &str = "kamaji.clastix.io/name";
    pub const COMPONENT: &str = "kamaji.clastix.io/component";
    /// `x509` or `kubeconfig`, on a Secret whose certificate is renewed.
    pub const LIFECYCLE: &str = "kamaji.clastix.io/certificate_lifecycle_controller";
    pub const MANAGED_BY: &str = "kamaji.clastix.io/managed-by";
    pub const MANAGED_FOR: &str = "kamaji.clastix.io/managed-for";
}

pub mod annotation {
    pub const PAUSED: &str = "kamaji.clastix.io/paused";
    pub const CHECKSUM: &str = "kamaji.clastix.io/checksum";
    /// Empty, it asks for a Secret's content to be made anew. It is then set to the time of that.
    pub const ROTATE: &str = "certs.kamaji.clastix.io/rotate";
    /// The key of the admin Secret with whose certificate navarch enters the tenant.
    pub const KUBECONFIG_KEY: &str = "kamaji.clastix.io/kubeconfig-secret-key";
    /// On the CA's Secret: when the present authority began to sign.
    pub const SWITCHED: &str = "navarch.io/ca-switched";
    /// On the CA's Secret: no node needs the old authority any more.
    pub const RETIRE: &str = "navarch.io/retire-ca";
    /// On the Deployment: the Kubernetes version of its template.
    pub const VERSION: &str = "navarch.io/kubernetes-version";
    /// On a tenant: how long it must be idle to sleep.
    pub const SLEEP_AFTER: &str = "navarch.io/sleep-after";
    /// On a tenant: with `true`, a request with a bearer token wakes it too.
    pub const WAKE_ON_TOKEN: &str = "navarch.io/wake-on-token";
}

pub mod finalizer {
    pub const TENANT: &str = "finalizer.kamaji.clastix.io";
    /// Kamaji's own. navarch only removes it.
    pub const INSIDE: &str = "finalizer.kamaji.clastix.io/soot";
    pub const DATASTORE_SECRET: &str = "finalizer.kamaji.clastix.io/datastore-secret";
}

pub mod condition {
    pub const READY: &str = "Ready";
    pub const RECONCILED: &str = "Reconciled";
    pub const AUTHORITY_SETTLED: &str = "CertificateAuthoritySettled";
    /// True while a tenant sleeps because it was idle. Only a tenant that asks for that has it.
    pub const ASLEEP: &str = "Asleep";
}
