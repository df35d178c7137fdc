//! The certificate of a `navarch serve` on a hub whose own authority navarch does not hold.

use std::collections::BTreeMap;

use jiff::Timestamp;
use navarch_controlplane::{AUTHORITY_LIFETIME, Bundle};
use navarch_pki::{Algorithm, Leaf};

use super::{CLUSTER_API_HOST, Endpoint};

/// How the hub reaches and recognises `serve`.
pub struct Serving {
    pub endpoint: Endpoint,
    /// PEM.
    pub authority: String,
}

impl Serving {
    /// Completes the `stored` files with `ca.crt`, `ca.key`, `tls.crt` and `tls.key`. No process is there to renew the
    /// leaf, and the authority vouches for nothing else, so the two last equally long.
    pub fn issue(
        endpoint: Endpoint,
        stored: BTreeMap<String, String>,
    ) -> Result<(Self, BTreeMap<String, String>), navarch_controlplane::Error> {
        let mut bundle = Bundle::new(stored, Timestamp::now()).with_lifetime(AUTHORITY_LIFETIME);
        let authority = bundle.authority("ca", "navarch-serving-ca", Algorithm::EcdsaP256)?;
        bundle.leaf("tls", &authority, &Leaf::server("navarch", [endpoint.host(), CLUSTER_API_HOST.to_owned()]))?;
        Ok((Self { endpoint, authority: authority.certificate().to_owned() }, bundle.files().clone()))
    }
}
