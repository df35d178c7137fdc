//! The DataStore kind: where an etcd is, and the credentials with which its tenants are set up.

use navarch_api::condition::Condition;
use navarch_api::kinds::Kind;
use navarch_api::{crds, is_default};
use navarch_runtime::Resource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const KIND: Kind = Kind::global(crate::api::GROUP, "DataStore", "datastores");
pub const DATA_STORES: Resource = navarch_membership::objects::resource(&KIND);

/// With the value `true`, navarch turns authentication on in the store's etcd.
pub const ENABLE_AUTHENTICATION: &str = "navarch.io/enable-authentication";
/// With the value `true`, new tenants may share an etcd that has no authentication.
pub(super) const SHARE_WITHOUT_AUTHENTICATION: &str = "navarch.io/share-without-authentication";
/// By how many revisions a move or a restore may raise the store's etcd.
pub(super) const RAISE_LIMIT: &str = "navarch.io/revision-raise-limit";
/// Tenants, as `NAMESPACE/NAME=SCHEMA,...`, that may take over a schema whose keys they did not write.
pub(super) const ADOPT: &str = "navarch.io/adopt";

navarch_api::object! {
    /// A database that holds the state of hosted control planes.
    pub struct DataStore {
        /// Where the database is, and how to get in.
        pub spec: DataStoreSpec,
        /// Whether the database works, and who uses it.
        #[serde(default, skip_serializing_if = "navarch_api::is_default")]
        pub status: DataStoreStatus,
    }
    kind = |_| &KIND;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DataStoreSpec {
    /// The kind of database. Only etcd is supported.
    #[schemars(extend("enum" = ["etcd", "MySQL", "PostgreSQL", "NATS"]))]
    pub driver: String,
    /// The members of the database, each as host:port, without a scheme.
    #[schemars(length(min = 1))]
    pub endpoints: Vec<String>,
    /// A user name and password. They are not used for etcd, which knows its clients by their certificates.
    #[serde(default, skip_serializing_if = "is_default")]
    pub basic_auth: Option<BasicAuth>,
    /// The certificates with which to connect, and with which to issue the tenants' own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tls_config: Option<TlsConfig>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BasicAuth {
    /// The user's name.
    pub username: Content,
    /// The user's password.
    pub password: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TlsConfig {
    /// The authority that etcd and its clients trust. Its key signs each tenant's certificate.
    pub certificate_authority: CertificateAuthority,
    /// The certificate of a user that has etcd's root role.
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_certificate: Option<ClientCertificate>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CertificateAuthority {
    /// The authority's certificate, as PEM.
    pub certificate: Content,
    /// The authority's private key, as PEM.
    #[serde(default, skip_serializing_if = "is_default")]
    pub private_key: Option<Content>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClientCertificate {
    /// The certificate, as PEM.
    pub certificate: Content,
    /// Its private key, as PEM.
    pub private_key: Content,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Content {
    /// The value itself, in base64. It wins over secretReference.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("format" = "byte"))]
    pub content: String,
    /// The Secret that holds the value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_reference: Option<SecretReference>,
}

impl std::fmt::Debug for Content {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Content").field("secret_reference", &self.secret_reference).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretReference {
    /// The Secret's name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: String,
    /// The Secret's namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    /// The key of the value within the Secret.
    #[schemars(length(min = 1))]
    pub key_path: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DataStoreStatus {
    /// The generation that this status describes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    /// The tenants that keep their state here, as namespace/name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub used_by: Vec<String>,
    /// Whether the last connection to the database worked.
    #[serde(default)]
    #[schemars(!default)]
    pub ready: bool,
    /// Whether the database works, keeps its tenants apart, and may be deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// Tenants that were deleted while the database was away. Their keys are removed when it is back.
    #[serde(default, skip_serializing_if = "is_default", rename = "navarch.io/departed")]
    pub departed: Vec<Departed>,
    /// The versions that the database's members run.
    #[serde(default, skip_serializing_if = "is_default", rename = "navarch.io/versions")]
    pub versions: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Departed {
    /// The tenant's UID.
    pub uid: String,
    /// Its schema.
    pub schema: String,
    /// Its user.
    pub user: String,
}

pub fn crd() -> Value {
    let columns = [crds::column("Driver", "string", ".spec.driver"), crds::column("Ready", "boolean", ".status.ready")];
    let mut crd = crate::api::crd::<DataStore>(&KIND, &[], &columns);
    let spec = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    let given =
        |path: &str| format!("(has(self.tlsConfig.{path}.content) || has(self.tlsConfig.{path}.secretReference))");
    let complete = format!(
        "has(self.tlsConfig) && has(self.tlsConfig.certificateAuthority.privateKey) && has(self.tlsConfig.clientCertificate) && {}",
        ["certificateAuthority.privateKey", "clientCertificate.certificate", "clientCertificate.privateKey"]
            .map(given)
            .join(" && ")
    );
    spec["x-kubernetes-validations"] = json!([
        {"rule": "self.driver == oldSelf.driver", "message": "the driver cannot be changed; create another DataStore"},
        {
            "rule": "self.driver == 'etcd'",
            "message": "navarch supports only the driver etcd, not MySQL, PostgreSQL or NATS",
        },
        {
            "rule": format!("self.driver != 'etcd' || ({complete})"),
            "message": "etcd needs tlsConfig.certificateAuthority.privateKey, and tlsConfig.clientCertificate with its privateKey",
        },
    ]);
    crd
}
