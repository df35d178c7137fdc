//! When a certificate is good, and when it is due for renewal.

use jiff::{SignedDuration, Timestamp};
use x509_parser::certificate::X509Certificate;

use crate::Error;
use crate::authority::{read_certificate, read_pem};

/// Certificates are dated back by this much, so that a peer whose clock is behind accepts them. Kubernetes' own signer
/// does the same.
pub(crate) const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validity {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Validity {
    /// That of the first certificate in `pem`.
    pub fn of(pem: &str) -> Result<Self, Error> {
        Self::read(&read_certificate(&read_pem(pem)?)?)
    }

    pub(crate) fn read(certificate: &X509Certificate<'_>) -> Result<Self, Error> {
        let moment = |second| Timestamp::from_second(second).map_err(|_| Error::BadCertificate);
        let validity = certificate.validity();
        Ok(Self { start: moment(validity.not_before.timestamp())?, end: moment(validity.not_after.timestamp())? })
    }

    /// From its issue to its end.
    pub fn lifetime(&self) -> SignedDuration {
        (self.end.duration_since(self.start) - CLOCK_SKEW).max(SignedDuration::ZERO)
    }

    /// The moment at which a third of the lifetime is left.
    pub fn renewal(&self) -> Timestamp {
        self.end.checked_sub(self.lifetime() / 3).unwrap_or(self.end)
    }
}
