//! An authority, which issues leaves and tells whether an earlier one is still good.

use jiff::{SignedDuration, Timestamp};
use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use time::OffsetDateTime;
use x509_parser::certificate::X509Certificate;
use x509_parser::pem::{Pem, parse_x509_pem};

use crate::key::read_pair;
use crate::validity::CLOCK_SKEW;
use crate::{Algorithm, Credential, Defect, Error, Leaf, SigningKey, Validity, subject};

/// A certificate authority whose key is at hand.
pub struct Authority {
    credential: Credential,
    pem: Pem,
    expiry: Timestamp,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// Makes a self-signed authority with a new ECDSA key.
    pub fn generate(common_name: &str, now: Timestamp, lifetime: SignedDuration) -> Result<Self, Error> {
        Self::generate_with(Algorithm::EcdsaP256, common_name, now, lifetime)
    }

    pub fn generate_with(
        algorithm: Algorithm,
        common_name: &str,
        now: Timestamp,
        lifetime: SignedDuration,
    ) -> Result<Self, Error> {
        Self::with_key(SigningKey::generate_with(algorithm)?, common_name, now, lifetime)
    }

    /// Makes a self-signed authority from a key that was made beforehand.
    pub fn with_key(
        SigningKey(key): SigningKey,
        common_name: &str,
        now: Timestamp,
        lifetime: SignedDuration,
    ) -> Result<Self, Error> {
        let mut params = authority_params(now, lifetime)?;
        params.distinguished_name.push(DnType::CommonName, common_name);
        Self::load(Credential { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    /// Reads a stored authority.
    pub fn load(credential: Credential) -> Result<Self, Error> {
        let pem = read_pem(&credential.certificate)?;
        let certificate = read_certificate(&pem)?;
        if !certificate.is_ca() {
            return Err(Error::NotAnAuthority);
        }
        let key = read_key(&credential.key, &certificate)?;
        let expiry = Validity::read(&certificate)?.end;
        let issuer = Issuer::from_ca_cert_pem(&credential.certificate, key)?;
        Ok(Self { credential, pem, expiry, issuer })
    }

    /// The certificate that peers trust.
    pub fn certificate(&self) -> &str {
        &self.credential.certificate
    }

    /// What to store in order to [`load`](Self::load) this authority again.
    pub fn credential(&self) -> &Credential {
        &self.credential
    }

    /// Issues `leaf` with a new key of the authority's own algorithm. It ends no later than the authority does.
    pub fn issue(&self, leaf: &Leaf, now: Timestamp, lifetime: SignedDuration) -> Result<Credential, Error> {
        self.issue_for(SigningKey::generate_with(Algorithm::like(self.issuer.key()))?, leaf, now, lifetime)
    }

    /// As [`issue`](Self::issue), for a key that was made beforehand.
    pub fn issue_for(
        &self,
        SigningKey(key): SigningKey,
        leaf: &Leaf,
        now: Timestamp,
        lifetime: SignedDuration,
    ) -> Result<Credential, Error> {
        if self.expiry <= now {
            return Err(Error::AuthorityExpired(self.expiry));
        }
        let mut params = leaf.params()?;
        set_validity(&mut params, now, lifetime.min(self.expiry.duration_since(now)))?;
        let signed = params.signed_by(&key, &self.issuer)?;
        let certificate = match leaf.groups.len() {
            0 | 1 => signed.pem(),
            _ => subject::replace(signed.der(), &subject::of(leaf), self.issuer.key())?,
        };
        Ok(Credential { certificate, key: key.serialize_pem() })
    }

    /// Certifies `successor`'s name and key. Shown after one of its leaves, the result satisfies a peer that trusts
    /// only this authority. It gives this authority no power over peers that trust only the successor.
    pub fn vouch_for(&self, successor: &Self, now: Timestamp) -> Result<String, Error> {
        let mut params = authority_params(now, self.expiry.duration_since(now))?;
        params.use_authority_key_identifier_extension = true;
        // The default follows from the key, so the successor's own certificate has it, perhaps under the same name.
        params.serial_number = Some(now.as_microsecond().unsigned_abs().into());
        let signed = params.signed_by(successor.issuer.key(), &self.issuer)?;
        subject::replace(signed.der(), read_certificate(&successor.pem)?.subject().as_raw(), self.issuer.key())
    }

    /// Whether verifiers accept an authority below this one.
    pub fn can_vouch(&self) -> bool {
        let depth = |own: X509Certificate<'_>| own.basic_constraints().ok()??.value.path_len_constraint;
        read_certificate(&self.pem).ok().and_then(depth) != Some(0)
    }

    /// Whether the first certificate in `pem` is one of this authority's key.
    pub fn is_subject_of(&self, pem: &str) -> bool {
        let key = |pem: Pem| Some(read_certificate(&pem).ok()?.public_key().subject_public_key.data.to_vec());
        read_pem(pem).ok().and_then(key).is_some_and(|key| key == self.issuer.key().public_key_raw())
    }

    pub fn expiry(&self) -> Timestamp {
        self.expiry
    }

    /// Checks that `credential` is this authority's issue of `leaf`, with more than a third of its lifetime left.
    pub fn check(&self, credential: &Credential, leaf: &Leaf, now: Timestamp) -> Result<(), Defect> {
        let validity = self.examine(credential, now, |certificate| leaf.describes(certificate))?;
        if now >= validity.renewal() { Err(Defect::Expiring(validity.end)) } else { Ok(()) }
    }

    /// Checks that `credential` is this authority's and can serve as `leaf`, even if it names further hosts. When to
    /// renew it is left to the caller.
    pub fn accept(&self, credential: &Credential, leaf: &Leaf, now: Timestamp) -> Result<Validity, Defect> {
        self.examine(credential, now, |certificate| leaf.is_served_by(certificate))
    }

    fn examine(
        &self,
        credential: &Credential,
        now: Timestamp,
        is_wanted: impl Fn(&X509Certificate<'_>) -> bool,
    ) -> Result<Validity, Defect> {
        let unreadable = |_| Defect::Unreadable;
        let pem = read_pem(&credential.certificate).map_err(unreadable)?;
        let certificate = read_certificate(&pem).map_err(unreadable)?;
        read_key(&credential.key, &certificate).map_err(|_| Defect::WrongKey)?;
        let own = read_certificate(&self.pem).map_err(unreadable)?;
        certificate.verify_signature(Some(own.public_key())).map_err(|_| Defect::WrongIssuer)?;
        if !is_wanted(&certificate) {
            return Err(Defect::WrongIdentity);
        }
        let validity = Validity::read(&certificate).map_err(unreadable)?;
        if now < validity.start {
            return Err(Defect::NotYetValid);
        }
        Ok(validity)
    }
}

/// Each certificate of a PEM bundle, ending in a newline.
pub fn certificates(bundle: &str) -> impl Iterator<Item = String> {
    const END: &str = "-----END CERTIFICATE-----";
    let blocks = bundle.split_inclusive(END).filter(|block| block.ends_with(END));
    blocks.filter_map(|block| Some(format!("{}\n", &block[block.find("-----BEGIN CERTIFICATE-----")?..])))
}

/// DER certificates as one PEM text.
pub fn bundle(certificates: &[Vec<u8>]) -> String {
    let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    certificates.iter().map(|der| pem::encode_config(&pem::Pem::new("CERTIFICATE", der.as_slice()), unix)).collect()
}

/// Whether the key of the first certificate in `authority` signed the first one in `certificate`.
pub fn is_signed_by(certificate: &str, authority: &str) -> bool {
    let verify = || {
        let (certificate, authority) = (read_pem(certificate).ok()?, read_pem(authority).ok()?);
        let authority = read_certificate(&authority).ok()?;
        read_certificate(&certificate).ok()?.verify_signature(Some(authority.public_key())).ok()
    };
    verify().is_some()
}

fn authority_params(now: Timestamp, lifetime: SignedDuration) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    set_validity(&mut params, now, lifetime)?;
    Ok(params)
}

fn set_validity(params: &mut CertificateParams, now: Timestamp, lifetime: SignedDuration) -> Result<(), Error> {
    let after = |offset: SignedDuration| {
        let moment = now.checked_add(offset).map_err(|_| Error::BadLifetime)?;
        OffsetDateTime::from_unix_timestamp(moment.as_second()).map_err(|_| Error::BadLifetime)
    };
    params.not_before = after(-CLOCK_SKEW)?;
    params.not_after = after(lifetime)?;
    Ok(())
}

pub(crate) fn read_pem(text: &str) -> Result<Pem, Error> {
    parse_x509_pem(text.as_bytes()).map(|(_, pem)| pem).map_err(|_| Error::BadCertificate)
}

pub(crate) fn read_certificate(pem: &Pem) -> Result<X509Certificate<'_>, Error> {
    pem.parse_x509().map_err(|_| Error::BadCertificate)
}

fn read_key(text: &str, certificate: &X509Certificate<'_>) -> Result<KeyPair, Error> {
    let key = read_pair(text)?;
    if key.public_key_raw() != certificate.public_key().subject_public_key.data.as_ref() {
        return Err(Error::KeyMismatch);
    }
    Ok(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(number: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + number * 86_400).unwrap()
    }

    fn days(count: i64) -> SignedDuration {
        SignedDuration::from_hours(24 * count)
    }

    fn authority() -> Authority {
        Authority::generate("ca", day(0), days(1000)).unwrap()
    }

    fn server() -> Leaf {
        Leaf::server("web", ["localhost", "127.0.0.1", "::1"])
    }

    /// Issues `server()` for 90 days, then checks it as `wanted` on the day `today`.
    #[track_caller]
    fn check(wanted: Leaf, today: i64, expected: Result<(), Defect>) {
        let authority = authority();
        let issued = authority.issue(&server(), day(0), days(90)).unwrap();
        let reloaded = Authority::load(authority.credential().clone()).unwrap();
        assert_eq!(reloaded.check(&issued, &wanted, day(today)), expected);
    }

    #[test]
    fn a_leaf_is_good_for_two_thirds_of_its_life() {
        check(server(), -1, Err(Defect::NotYetValid));
        check(server(), 0, Ok(()));
        check(server(), 59, Ok(()));
        check(server(), 60, Err(Defect::Expiring(day(90))));
        check(server(), 91, Err(Defect::Expiring(day(90))));
    }

    #[test]
    fn a_leaf_must_say_exactly_what_is_wanted() {
        check(Leaf::server("web", ["::1", "127.0.0.1", "localhost"]), 0, Ok(()));
        check(Leaf::server("web", ["localhost"]), 0, Err(Defect::WrongIdentity));
        check(Leaf { common_name: "db".into(), ..server() }, 0, Err(Defect::WrongIdentity));
        check(server().in_group("ops"), 0, Err(Defect::WrongIdentity));
        check(Leaf { usage: crate::Usage::Peer, ..server() }, 0, Err(Defect::WrongIdentity));
    }

    #[test]
    fn foreign_and_damaged_leaves_are_told_apart() {
        let (ours, theirs) = (authority(), authority());
        let issued = ours.issue(&server(), day(0), days(90)).unwrap();
        let foreign = theirs.issue(&server(), day(0), days(90)).unwrap();
        let defect = |credential| ours.check(&credential, &server(), day(0)).unwrap_err();
        assert_eq!(defect(foreign.clone()), Defect::WrongIssuer);
        assert_eq!(defect(Credential { key: foreign.key, ..issued.clone() }), Defect::WrongKey);
        assert_eq!(defect(Credential { certificate: "junk".into(), ..issued }), Defect::Unreadable);
    }

    #[test]
    fn a_leaf_has_its_authoritys_algorithm() {
        for algorithm in [Algorithm::EcdsaP256, Algorithm::Rsa2048] {
            let authority = Authority::generate_with(algorithm, "ca", day(0), days(1000)).unwrap();
            let issued = authority.issue(&server(), day(0), days(90)).unwrap();
            assert_eq!(Algorithm::like(&KeyPair::from_pem(&issued.key).unwrap()), algorithm);
            assert_eq!(authority.check(&issued, &server(), day(0)), Ok(()));
        }
    }

    #[test]
    fn a_leaf_with_spare_hosts_is_accepted_and_one_that_lacks_a_host_is_not() {
        let authority = authority();
        let issued = authority.issue(&server(), day(0), days(90)).unwrap();
        let accept = |host| authority.accept(&issued, &Leaf::server("web", [host]), day(80)).map(|it| it.end);
        assert_eq!(accept("localhost"), Ok(day(90)));
        assert_eq!(accept("example.com"), Err(Defect::WrongIdentity));
    }

    #[test]
    fn a_client_can_be_in_many_groups() {
        let leaf = (0..20).fold(Leaf::client("ann"), |leaf, number| leaf.in_group(format!("team-{number}")));
        let authority = authority();
        let issued = authority.issue(&leaf, day(0), days(90)).unwrap();
        assert_eq!(authority.check(&issued, &leaf, day(0)), Ok(()));
        assert_eq!(authority.check(&issued, &leaf.in_group("more"), day(0)), Err(Defect::WrongIdentity));
    }

    #[test]
    fn an_authority_vouches_for_its_successors_name_and_key() {
        let (old, new) = (authority(), Authority::generate("next", day(5), days(1000)).unwrap());
        let bridge = old.vouch_for(&new, day(5)).unwrap();
        assert!(old.can_vouch() && new.is_subject_of(&bridge) && !old.is_subject_of(&bridge));
        let pem = read_pem(&bridge).unwrap();
        let certificate = read_certificate(&pem).unwrap();
        certificate.verify_signature(Some(read_certificate(&old.pem).unwrap().public_key())).unwrap();
        assert_eq!((certificate.subject().to_string().as_str(), certificate.is_ca()), ("CN=next", true));
        assert_eq!(Validity::of(&bridge).unwrap().end, day(1000));
        assert_eq!(
            Vec::from_iter(certificates(&format!("# note\n{bridge}{}", old.certificate()))),
            [&bridge, old.certificate()]
        );
    }

    #[test]
    fn no_leaf_outlives_its_authority() {
        let authority = authority();
        let late = authority.issue(&server(), day(990), days(90)).unwrap();
        assert_eq!(authority.check(&late, &server(), day(999)), Err(Defect::Expiring(day(1000))));
        assert!(matches!(authority.issue(&server(), day(1000), days(1)), Err(Error::AuthorityExpired(_))));
    }

    #[test]
    fn a_leaf_cannot_be_loaded_as_an_authority_and_prints_no_key() {
        let issued = authority().issue(&server(), day(0), days(90)).unwrap();
        assert!(!format!("{issued:?}").contains("PRIVATE"));
        assert!(matches!(Authority::load(issued), Err(Error::NotAnAuthority)));
    }
}
