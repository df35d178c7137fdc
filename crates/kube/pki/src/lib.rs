//! Certificate authorities, certificates and keys.
//!
//! Everything goes in and out as PEM text, and the time is an argument, so the same code serves files and Secrets.
//! Certificates carry the extensions that strict verifiers insist on. No `Debug` output or error holds a private key.

mod authority;
mod credential;
mod key;
mod leaf;
mod request;
mod subject;
mod validity;

pub use authority::{Authority, bundle, certificates, is_signed_by};
pub use credential::Credential;
pub use key::{Algorithm, SigningKey};
pub use leaf::{Defect, Leaf, Usage};
pub use request::{Anchor, Holder, Request, key_digest};
pub use validity::Validity;

/// Why a key or certificate could not be made or read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the certificate is not PEM-encoded X.509")]
    BadCertificate,
    #[error("the private key is not a PEM-encoded RSA, ECDSA or Ed25519 key")]
    BadKey,
    #[error("the private key does not belong to the certificate")]
    KeyMismatch,
    #[error("the certificate is not that of an authority")]
    NotAnAuthority,
    #[error("the authority expired at {0}")]
    AuthorityExpired(jiff::Timestamp),
    #[error("the lifetime ends outside the range of dates")]
    BadLifetime,
    #[error("cannot sign")]
    Signing(#[from] rcgen::Error),
}
