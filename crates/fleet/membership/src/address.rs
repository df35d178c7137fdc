//! How a Cluster says that its member is reached.

use navarch_api::cluster::ClusterSpec;
use navarch_runtime::TokenAccess;

/// Everything but the credentials, which are in the Cluster's Secrets.
pub fn address(spec: &ClusterSpec) -> TokenAccess {
    let values =
        |(name, list): (&String, &String)| Vec::from_iter(list.split(',').map(|it| (name.clone(), it.to_owned())));
    TokenAccess {
        endpoint: spec.api_endpoint.clone(),
        insecure: spec.insecure_skip_tls_verification,
        proxy_url: Some(spec.proxy_url.clone()).filter(|url| !url.is_empty()),
        proxy_headers: spec.proxy_header.iter().flat_map(values).collect(),
        ..TokenAccess::default()
    }
}
