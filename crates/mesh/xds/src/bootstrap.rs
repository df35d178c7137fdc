//! The file from which a gRPC client learns of its xDS server.

use serde_json::{Value, json};

use crate::Tags;

/// gRPC reads a bootstrap file's token only if this environment variable is `true`.
pub const TOKEN_VARIABLE: &str = "GRPC_EXPERIMENTAL_XDS_BOOTSTRAP_CALL_CREDS";

pub struct Bootstrap {
    /// `HOST:PORT`.
    pub server: String,
    pub credentials: Credentials,
    pub node_id: String,
    pub zone: String,
    pub metadata: Tags,
}

/// The files are named as the client will find them. It reads them again as they are renewed.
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
        json!({
            "xds_servers": [server],
            "node": {"id": self.node_id, "locality": {"zone": self.zone}, "metadata": self.metadata},
        })
    }
}
