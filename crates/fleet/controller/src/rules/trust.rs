//! Which servers a webhook's `caBundle` vouches for.
//!
//! Beside a certificate that the bundle signed, a server may present one that is itself in the bundle. Kubernetes and
//! Karmada accept that, but rustls alone refuses it if it is marked as a CA, as `openssl req -x509` marks it.

use std::sync::Arc;

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

pub(super) fn only(ca_bundle: &str) -> anyhow::Result<ClientConfig> {
    let builder =
        ClientConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(Bundle::parse(ca_bundle)?)).with_no_client_auth())
}

#[derive(Debug)]
struct Bundle {
    certificates: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl Bundle {
    fn parse(ca_bundle: &str) -> anyhow::Result<Self> {
        let pem = BASE64_STANDARD.decode(ca_bundle).unwrap_or_default();
        let certificates: Vec<_> = CertificateDer::pem_slice_iter(&pem).map_while(Result::ok).collect();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        ensure!(!roots.is_empty(), "caBundle must be PEM certificates, in base64");
        let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), default_provider().into()).build()?;
        Ok(Self { certificates, chains })
    }
}

impl ServerCertVerifier for Bundle {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.certificates.iter().any(|listed| listed.as_ref() == presented.as_ref()) {
            return self.chains.verify_server_cert(presented, intermediates, name, ocsp, now);
        }
        check_validity(presented, now)?;
        verify_server_name(&ParsedCertificate::try_from(presented)?, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

fn check_validity(certificate: &[u8], now: UnixTime) -> Result<(), CertificateError> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
    match i64::try_from(now.as_secs()).unwrap_or(i64::MAX) {
        now if now < parsed.validity().not_before.timestamp() => Err(CertificateError::NotValidYet),
        now if now > parsed.validity().not_after.timestamp() => Err(CertificateError::Expired),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rcgen::{BasicConstraints, Certificate, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    /// For `hook.test`, from 2030 to 2040.
    fn self_signed() -> Certificate {
        let mut params = CertificateParams::new(["hook.test".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        (params.not_before, params.not_after) = (date_time_ymd(2030, 1, 1), date_time_ymd(2040, 1, 1));
        params.self_signed(&KeyPair::generate().unwrap()).unwrap()
    }

    #[test]
    fn a_certificate_in_the_bundle_counts_for_its_own_name_and_lifetime_only() {
        let (listed, stranger) = (self_signed(), self_signed());
        let bundle = Bundle::parse(&BASE64_STANDARD.encode(listed.pem())).unwrap();
        let accepts = |presented: &Certificate, name: &str, year: u64| {
            let now = UnixTime::since_unix_epoch(Duration::from_secs((year - 1970) * 365 * 86_400));
            bundle.verify_server_cert(presented.der(), &[], &name.try_into().unwrap(), &[], now).is_ok()
        };
        assert!(accepts(&listed, "hook.test", 2035));
        assert!(!accepts(&stranger, "hook.test", 2035));
        assert!(!accepts(&listed, "other.test", 2035));
        assert!(!accepts(&listed, "hook.test", 2029));
        assert!(!accepts(&listed, "hook.test", 2041));
    }
}
