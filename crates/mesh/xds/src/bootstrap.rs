//! The file from which a gRPC client learns of its xDS server.

use std::time::Duration;

use serde_json::{Value, json};

use crate::Tags;
use crate::security::{ALL_FEATURES, FEATURES_KEY, PROVIDER};
use crate::translate::SERVER_PREFIX;

/// gRPC reads a bootstrap file's token only if this environment variable is `true`.
pub const TOKEN_VARIABLE: &str = "GRPC_EXPERIMENTAL_XDS_BOOTSTRAP_CALL_CREDS";

/// The environment variables that must be `true` for all of the mesh to work: the token, dialling through an ingress,
/// and authorization in Node's servers.
pub const FLAGS: [&str; 3] = [TOKEN_VARIABLE, "GRPC_EXPERIMENTAL_XDS_HTTP_CONNECT", "GRPC_XDS_EXPERIMENTAL_RBAC"];

#[derive(Clone)]
pub struct Bootstrap {
    /// `HOST:PORT`.
    pub server: String,
    pub credentials: Credentials,
    pub node_id: String,
    pub zone: String,
    pub metadata: Tags,
    /// Without these, the client can call only services that take plain text.
    pub certificates: Option<Certificates>,
}

/// The files for mutual TLS between applications. They need not exist until a service demands it.
#[derive(Clone)]
pub struct Certificates {
    pub ca_file: String,
    pub certificate_file: String,
    pub key_file: String,
    pub refresh: Duration,
}

/// The files are named as the client will find them. It reads them again as they are renewed.
#[derive(Clone)]
pub enum Credentials {
    /// For a server on loopback.
    Plain,
    Certificate {
        ca_file: String,
        certificate_file: String,
        key_file: String,
    },
    /// A JSON Web Token with an expiry. See [`TOKEN_VARIABLE`].
    Token {
        ca_file: String,
        token_file: String,
    },
}

impl Bootstrap {
    pub fn to_json(&self) -> Value {
        let (channel, call) = match &self.credentials {
            Credentials::Plain => (json!({"type": "insecure"}), None),
            Credentials::Certificate { ca_file, certificate_file, key_file } => {
                let files = json!({
                    "ca_certificate_file": ca_file,
                    "certificate_file": certificate_file,
                    "private_key_file": key_file,
                    "refresh_interval": "60s",
                });
                (json!({"type": "tls", "config": files}), None)
            }
            Credentials::Token { ca_file, token_file } => (
                json!({"type": "tls", "config": {"ca_certificate_file": ca_file, "refresh_interval": "60s"}}),
                Some(json!({"type": "jwt_token_file", "config": {"jwt_token_file": token_file}})),
            ),
        };
        let mut server = json!({"server_uri": self.server, "channel_creds": [channel], "server_features": ["xds_v3"]});
        if let Some(call) = call {
            server["call_creds"] = json!([call]);
        }
        let mut bootstrap = json!({
            "xds_servers": [server],
            "node": {"id": self.node_id, "locality": {"zone": self.zone}, "metadata": self.metadata},
        });
        if let Some(Certificates { ca_file, certificate_file, key_file, refresh }) = &self.certificates {
            // One provider for all three, as Java does not take up a new certificate from one of its own.
            let files = json!({
                "ca_certificate_file": ca_file,
                "certificate_file": certificate_file,
                "private_key_file": key_file,
                "refresh_interval": format!("{}s", refresh.as_secs()),
            });
            bootstrap["certificate_providers"] = json!({PROVIDER: {"plugin_name": "file_watcher", "config": files}});
            bootstrap["server_listener_resource_name_template"] = format!("{SERVER_PREFIX}%s").into();
            bootstrap["node"]["metadata"][FEATURES_KEY] = ALL_FEATURES.into();
        }
        bootstrap
    }
}
