//! KubeconfigGenerator: a kubeconfig for one identity in many tenants.

use navarch_api::selector::LabelSelector;
use navarch_api::{is_default, object};

object! {
    /// Keeps a kubeconfig for one identity beside each TenantControlPlane that it selects.
    pub struct KubeconfigGenerator {
        /// The tenants and the identity.
        pub spec: GeneratorSpec,
        /// How many kubeconfigs are in place.
        #[serde(default, skip_serializing_if = "is_default")]
        pub status: GeneratorStatus,
    }
    kind = |_| &super::GENERATOR;
}

record! {
    /// The tenants and the identity.
    #[schemars(extend("required" = ["user"]))]
    pub struct GeneratorSpec {
        /// The namespaces whose tenants count. By default, all.
        pub namespace_selector: LabelSelector,
        /// The tenants in them. By default, all.
        pub tenant_control_plane_selector: LabelSelector,
        /// The user's name.
        pub user: Name,
        /// The user's groups.
        pub groups: Vec<Name>,
        /// The key of the admin kubeconfig Secret whose server is used.
        pub control_plane_endpoint_from: String = "admin.svc".into(),
    }

    /// A name, given in one of two ways.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "has(self.stringValue) != has(self.fromDefinition)",
        "message": "set exactly one of stringValue and fromDefinition",
    }]))]
    pub struct Name {
        /// The name itself.
        pub string_value: String,
        /// The dotted path of a text in the TenantControlPlane, such as metadata.name.
        pub from_definition: String,
    }

    /// How many kubeconfigs are in place.
    pub struct GeneratorStatus {
        /// The generation that this describes.
        pub observed_generation: Option<i64>,
        /// How many tenants are selected.
        #[schemars(extend("default" = 0))]
        pub resources: i32,
        /// How many of them have their kubeconfig.
        #[schemars(extend("default" = 0))]
        pub available_resources: i32,
        /// Why the others do not.
        pub errors: Vec<GeneratorError>,
    }

    /// Why one tenant has no kubeconfig.
    pub struct GeneratorError {
        /// The tenant, as NAMESPACE/NAME.
        pub resource: String,
        /// The cause.
        pub message: String,
    }
}
