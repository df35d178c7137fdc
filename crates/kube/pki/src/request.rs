//! Requests for client certificates, and the digests by which keys are recognised.
//!
//! A request is read only if it says nothing but a user and groups, so that whoever signs it later cannot find more in
//! it than was seen here.

use aws_lc_rs::digest::{SHA256, digest};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, PublicKeyData};
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::pem::Pem;
use x509_parser::prelude::FromDer;
use x509_parser::x509::X509Name;

use crate::Error;
use crate::authority::{read_certificate, read_pem};

/// Whom a client certificate names, as Kubernetes reads it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub user: String,
    pub groups: Vec<String>,
}

/// A certificate request whose signature is good.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub holder: Holder,
    /// As [`key_digest`] gives it.
    pub key_digest: String,
    /// Whether it asks for alternative names or other extensions, or has more than its holder in the subject.
    pub asks_for_more: bool,
}

/// One certificate of a bundle.
pub struct Anchor {
    pub der: Vec<u8>,
    /// As [`key_digest`] gives it.
    pub key_digest: String,
}

impl Holder {
    /// That of the first certificate in `pem`.
    pub fn of(pem: &str) -> Result<Self, Error> {
        Self::read(read_certificate(&read_pem(pem)?)?.subject()).ok_or(Error::BadCertificate)
    }

    fn read(subject: &X509Name<'_>) -> Option<Self> {
        let user = subject.iter_common_name().last()?.as_str().ok()?.to_owned();
        let groups = subject.iter_organization().map(|group| group.as_str().ok().map(str::to_owned));
        Some(Self { user, groups: groups.collect::<Option<_>>()? })
    }
}

impl Request {
    /// The PEM request for `user` in two groups, signed with the private `key`.
    pub fn write(key: &str, user: &str, [first, second]: [&str; 2]) -> Result<String, Error> {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, first);
        // rcgen keeps one value of each type, so the second organization goes by its number.
        params.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, 10]), second);
        params.distinguished_name.push(DnType::CommonName, user);
        Ok(params.serialize_request(&load(key)?)?.pem()?)
    }

    /// `None` unless `pem` is exactly one request that names a user and is signed by its own key.
    pub fn read(pem: &str) -> Option<Self> {
        // Parsers differ in which blocks they skip.
        let block = read_pem(pem).ok().filter(|_| pem.matches("-----BEGIN").count() == 1)?;
        let (_, request) =
            X509CertificationRequest::from_der(&block.contents).ok().filter(|(rest, _)| rest.is_empty())?;
        request.verify_signature().ok()?;
        let info = &request.certification_request_info;
        let holder = Holder::read(&info.subject)?;
        let asks_for_more =
            !info.attributes().is_empty() || info.subject.iter_attributes().count() != holder.groups.len() + 1;
        Some(Self { holder, key_digest: sha256(info.subject_pki.raw), asks_for_more })
    }
}

impl Anchor {
    /// The certificates of a PEM bundle that can be read.
    pub fn all(bundle: &str) -> Vec<Self> {
        let anchor = |block: Pem| {
            let key_digest = sha256(read_certificate(&block).ok()?.public_key().raw);
            Some(Self { der: block.contents, key_digest })
        };
        Pem::iter_from_buffer(bundle.as_bytes()).map_while(Result::ok).filter_map(anchor).collect()
    }
}

/// The SHA-256 of a private key's SubjectPublicKeyInfo, in hexadecimal.
pub fn key_digest(key: &str) -> Result<String, Error> {
    Ok(sha256(&load(key)?.subject_public_key_info()))
}

fn load(key: &str) -> Result<KeyPair, Error> {
    KeyPair::from_pem(key).map_err(|_| Error::BadKey)
}

fn sha256(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, Timestamp};

    use super::*;
    use crate::Authority;

    fn key() -> String {
        KeyPair::generate().unwrap().serialize_pem()
    }

    #[test]
    fn a_written_request_reads_back() {
        let key = key();
        let holder = Holder { user: "ann".into(), groups: vec!["a".into(), "b".into()] };
        let expected = Request { holder, key_digest: key_digest(&key).unwrap(), asks_for_more: false };
        assert_eq!(Request::read(&Request::write(&key, "ann", ["a", "b"]).unwrap()), Some(expected));
    }

    #[test]
    fn hosts_and_further_names_are_noticed() {
        let asks_for_more = |params: CertificateParams| {
            let pem = params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
            Request::read(&pem).unwrap().asks_for_more
        };
        let with = |kind| {
            let mut params = CertificateParams::default();
            params.distinguished_name.push(kind, "more");
            params
        };
        assert!(!asks_for_more(CertificateParams::default()));
        assert!(asks_for_more(CertificateParams::new(["hub.test".to_owned()]).unwrap()));
        assert!(asks_for_more(with(DnType::OrganizationalUnitName)));
        assert!(asks_for_more(with(DnType::CustomDnType(vec![2, 5, 4, 3]))));
    }

    #[test]
    fn only_a_single_request_is_read() {
        let request = Request::write(&key(), "ann", ["a", "b"]).unwrap();
        assert_eq!(Request::read(&request.repeat(2)), None);
        assert_eq!(Request::read(&key()), None);
        assert_eq!(Request::read("junk"), None);
    }

    #[test]
    fn each_certificate_of_a_bundle_is_known_by_its_key() {
        let authority = || Authority::generate("ca", Timestamp::UNIX_EPOCH, SignedDuration::from_hours(1)).unwrap();
        let both = [authority(), authority()];
        let anchors = Anchor::all(&both.each_ref().map(Authority::certificate).concat());
        let expected = both.each_ref().map(|it| key_digest(&it.credential().key).unwrap());
        assert_eq!(Vec::from_iter(anchors.into_iter().map(|it| it.key_digest)), expected);
    }
}
