//! Self-contained kubeconfig files.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_pki::Credential;
use serde_json::json;

/// All that one client needs to reach one API server.
#[derive(Clone, Debug)]
pub struct Access {
    pub server: String,
    /// The certificate of the authority that vouches for the server.
    pub authority: String,
    pub credential: Credential,
}

/// Renders a kubeconfig with the given contexts, of which the first is current.
pub fn kubeconfig<'a>(contexts: impl IntoIterator<Item = (&'a str, &'a Access)>) -> String {
    let (mut clusters, mut users, mut named) = (Vec::new(), Vec::new(), Vec::new());
    let mut current = None;
    for (name, access) in contexts {
        current.get_or_insert(name);
        clusters.push(json!({"name": name, "cluster": {
            "server": access.server,
            "certificate-authority-data": STANDARD.encode(&access.authority),
        }}));
        users.push(json!({"name": name, "user": {
            "client-certificate-data": STANDARD.encode(&access.credential.certificate),
            "client-key-data": STANDARD.encode(&access.credential.key),
        }}));
        named.push(json!({"name": name, "context": {"cluster": name, "user": name}}));
    }
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": current.unwrap_or_default(),
        "clusters": clusters,
        "users": users,
        "contexts": named,
    });
    format!("{config:#}\n")
}
