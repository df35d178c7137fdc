//! The kinds of `kamaji.clastix.io/v1alpha1` and of Kamaji's provider for Cluster API, and the CRDs that follow from them.
//!
//! Every type reads whatever its schema admits, and fills in the schema's defaults itself, so that an object means the
//! same whether or not it went through admission.

/// Declares a part of an object. A field is optional, has the default written after it, if any, and is left out of JSON
/// while it is empty.
macro_rules! record {
    ($(
        $(#[$attribute:meta])*
        pub struct $name:ident {
            $($(#[$field_attribute:meta])* pub $field:ident: $type:ty $(= $default:expr)?,)*
        }
    )*) => {$(
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, rename_all = "camelCase")]
        $(#[$attribute])*
        pub struct $name {
            $(
                $(#[$field_attribute])*
                #[serde(skip_serializing_if = "navarch_api::is_default")]
                pub $field: $type,
            )*
        }

        #[allow(clippy::derivable_impls, reason = "only some records have defaults of their own")]
        impl Default for $name {
            fn default() -> Self {
                Self { $($field: record!(@default $($default)?),)* }
            }
        }
    )*};
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
}

mod addons;
mod control_plane;
mod deployment;
mod generator;
mod network;
mod observed;
mod pod;
mod status;
mod tenant;

use navarch_api::crds::{self, column};
use navarch_api::kinds::Kind;
use navarch_membership::objects::resource;
use navarch_runtime::Resource;
use schemars::JsonSchema;
use serde_json::{Value, json};

pub use self::addons::*;
pub use self::control_plane::*;
pub use self::deployment::*;
pub use self::generator::*;
pub use self::network::*;
pub use self::observed::*;
pub use self::pod::*;
pub use self::status::*;
pub use self::tenant::*;

pub const GROUP: &str = "kamaji.clastix.io";
pub const TENANT: Kind = Kind::namespaced(GROUP, "TenantControlPlane", "tenantcontrolplanes");
pub const TENANTS: Resource = resource(&TENANT);
pub const GENERATOR: Kind = Kind::global(GROUP, "KubeconfigGenerator", "kubeconfiggenerators");
pub const GENERATORS: Resource = resource(&GENERATOR);

/// The CRD of one of the group's kinds.
pub(crate) fn crd<T: JsonSchema>(kind: &Kind, short_names: &[&str], columns: &[Value]) -> Value {
    let mut crd = crds::of::<T>(kind, short_names, columns);
    crd["spec"]["names"]["categories"] = json!(["kamaji"]);
    crd
}

pub(crate) fn tenant_crd() -> Value {
    let columns = [
        ("Version", ".spec.kubernetes.version"),
        ("Installed Version", ".status.kubernetesResources.version.version"),
        ("Status", ".status.kubernetesResources.version.status"),
        ("Control-Plane endpoint", ".status.controlPlaneEndpoint"),
        ("Kubeconfig", ".status.kubeconfig.admin.secretName"),
        ("Datastore", ".status.storage.dataStoreName"),
    ];
    let mut crd =
        crd::<TenantControlPlane>(&TENANT, &["tcp"], &columns.map(|(name, path)| column(name, "string", path)));
    crd["spec"]["versions"][0]["subresources"]["scale"] = json!({
        "specReplicasPath": ".spec.controlPlane.deployment.replicas",
        "statusReplicasPath": ".status.kubernetesResources.deployment.replicas",
        "labelSelectorPath": ".status.kubernetesResources.deployment.selector",
    });
    crd
}

pub(crate) fn generator_crd() -> Value {
    let columns = [
        column("User", "string", ".spec.user.stringValue"),
        column("Tenants", "integer", ".status.resources"),
        column("Available", "integer", ".status.availableResources"),
    ];
    crd::<KubeconfigGenerator>(&GENERATOR, &["kc"], &columns)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_is_described_and_structural() {
        fn walk(path: &str, schema: &Value) {
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                let path = format!("{path}.{name}");
                assert!(field["description"].is_string() || name == "metadata", "{path} has no description");
                assert!(["$ref", "oneOf", "allOf"].iter().all(|word| field.get(word).is_none()), "{path}: {field}");
                walk(&path, field.get("items").unwrap_or(field));
            }
        }
        for crd in crate::crds() {
            walk("", &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]);
        }
    }

    #[test]
    fn zero_replicas_survive_a_round_trip() {
        let mut spec = TenantSpec::default();
        assert_eq!(spec.replicas(), 2);
        spec.control_plane.deployment.replicas = Some(0);
        assert_eq!(serde_json::from_value::<TenantSpec>(json!(spec)).unwrap().replicas(), 0);
    }
}
