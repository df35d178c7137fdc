//! A kubeconfig's client certificate, of any X.509 version.
//!
//! rustls compares a certificate with its key through a parser that takes only version 3, and MicroK8s issues version 1.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::config::AuthInfo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use secrecy::ExposeSecret;

/// Removes the certificate and its key from `user`. No error quotes either.
pub(crate) fn take(user: &mut AuthInfo) -> Result<Option<CertifiedKey>, String> {
    let (certificate, key) = (user.client_certificate_data.take(), user.client_key_data.take());
    let certificate = load("client-certificate", certificate.as_deref(), user.client_certificate.take())?;
    let key = load("client-key", key.as_ref().map(|key| key.expose_secret()), user.client_key.take())?;
    match (certificate, key) {
        (Some(certificate), Some(key)) => Ok(Some(pair(&certificate, &key)?)),
        (None, None) => Ok(None),
        _ => Err("the kubeconfig's user has only one of client-certificate and client-key; give it both".into()),
    }
}

fn load(field: &str, data: Option<&str>, file: Option<String>) -> Result<Option<Vec<u8>>, String> {
    match (data.filter(|data| !data.is_empty()), file) {
        (Some(data), _) => {
            let unwrapped: String = data.split_whitespace().collect();
            STANDARD.decode(unwrapped).map(Some).map_err(|_| format!("{field}-data is not base64"))
        }
        (None, Some(file)) => {
            std::fs::read(&file).map(Some).map_err(|error| format!("cannot read {field} {file}: {error}"))
        }
        (None, None) => Ok(None),
    }
}

fn pair(certificate: &[u8], key: &[u8]) -> Result<CertifiedKey, &'static str> {
    const BAD_CERTIFICATE: &str = "the client certificate is not PEM-encoded X.509";
    const BAD_KEY: &str = "the client key is not a PEM-encoded RSA, ECDSA or Ed25519 key";
    let chain: Vec<_> =
        CertificateDer::pem_slice_iter(certificate).collect::<Result<_, _>>().map_err(|_| BAD_CERTIFICATE)?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| BAD_KEY)?;
    let key = crate::tls::provider().key_provider.load_private_key(key).map_err(|_| BAD_KEY)?;
    let (_, own) =
        x509_parser::parse_x509_certificate(chain.first().ok_or(BAD_CERTIFICATE)?).map_err(|_| BAD_CERTIFICATE)?;
    // Half-way through a renewal the two files do not match.
    if key.public_key().is_some_and(|public| *public != *own.public_key().raw) {
        return Err("the client key does not belong to the client certificate");
    }
    Ok(CertifiedKey::new(chain, key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_must_be_its_certificates() {
        let generate = || rcgen::generate_simple_self_signed(["ann".to_owned()]).unwrap();
        let (own, other) = (generate(), generate());
        let with = |key: String| pair(own.cert.pem().as_bytes(), key.as_bytes()).map(|pair| pair.cert.len());
        assert_eq!(with(own.signing_key.serialize_pem()), Ok(1));
        assert!(with(other.signing_key.serialize_pem()).unwrap_err().contains("does not belong"));
        assert!(with("secret".into()).unwrap_err().contains("not a PEM-encoded"));
    }
}
