//! Self-contained kubeconfig files.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_pki::Credential;
use serde_json::{Value, json};

/// All that one client needs to reach one API server.
#[derive(Clone, Debug)]
pub struct Access {
    pub server: String,
    /// The certificate of the authority that vouches for the server.
    pub authority: String,
    pub credential: Credential,
}

/// What a kubeconfig calls its entries.
#[derive(Clone, Copy)]
pub struct Naming<'a> {
    pub cluster: &'a str,
    pub user: &'a str,
    pub context: &'a str,
}

impl Access {
    /// A kubeconfig with this one context.
    pub fn document(&self, naming: Naming<'_>) -> Value {
        document([(naming, self)])
    }
}

/// Renders a kubeconfig with the given contexts, of which the first is current.
pub fn kubeconfig<'a>(contexts: impl IntoIterator<Item = (&'a str, &'a Access)>) -> String {
    let uniform = |(name, access)| (Naming { cluster: name, user: name, context: name }, access);
    format!("{:#}\n", document(contexts.into_iter().map(uniform)))
}

fn document<'a>(contexts: impl IntoIterator<Item = (Naming<'a>, &'a Access)>) -> Value {
    let (mut clusters, mut users, mut named) = (Vec::new(), Vec::new(), Vec::new());
    let mut current = None;
    for (Naming { cluster, user, context }, access) in contexts {
        current.get_or_insert(context);
        clusters.push(json!({"name": cluster, "cluster": {
            "server": access.server,
            "certificate-authority-data": STANDARD.encode(&access.authority),
        }}));
        users.push(json!({"name": user, "user": {
            "client-certificate-data": STANDARD.encode(&access.credential.certificate),
            "client-key-data": STANDARD.encode(&access.credential.key),
        }}));
        named.push(json!({"name": context, "context": {"cluster": cluster, "user": user}}));
    }
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": current.unwrap_or_default(),
        "clusters": clusters,
        "users": users,
        "contexts": named,
    })
}
