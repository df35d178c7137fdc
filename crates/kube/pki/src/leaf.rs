//! What a leaf certificate says about its holder.

use std::collections::BTreeSet;
use std::net::IpAddr;

use jiff::Timestamp;
use rcgen::{CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, KeyUsagePurpose};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;

use crate::Error;

/// The identity that a certificate is to prove. Kubernetes reads the common name as the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leaf {
    pub common_name: String,
    /// The organizations, which Kubernetes reads as groups.
    pub groups: BTreeSet<String>,
    /// DNS names and IP addresses.
    pub hosts: BTreeSet<String>,
    pub usage: Usage,
}

/// Which end of a connection may show the certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Client,
    Server,
    /// Both ends.
    Peer,
}

/// Why a stored certificate has to be issued again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Defect {
    #[error("it cannot be read")]
    Unreadable,
    #[error("its key is damaged or belongs to another certificate")]
    WrongKey,
    #[error("another authority signed it")]
    WrongIssuer,
    #[error("its subject, hosts or usage are not the wanted ones")]
    WrongIdentity,
    #[error("it is not valid yet")]
    NotYetValid,
    #[error("its lifetime ends at {0}")]
    Expiring(Timestamp),
}

impl Leaf {
    pub fn client(user: impl Into<String>) -> Self {
        Self { common_name: user.into(), groups: BTreeSet::new(), hosts: BTreeSet::new(), usage: Usage::Client }
    }

    pub fn server(common_name: impl Into<String>, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { hosts: hosts.into_iter().map(Into::into).collect(), usage: Usage::Server, ..Self::client(common_name) }
    }

    pub fn in_group(mut self, group: impl Into<String>) -> Self {
        self.groups.insert(group.into());
        self
    }

    pub(crate) fn params(&self) -> Result<CertificateParams, Error> {
        let mut params = CertificateParams::new(Vec::from_iter(self.hosts.iter().cloned()))?;
        params.distinguished_name = DistinguishedName::new();
        if let Some(group) = self.groups.first() {
            params.distinguished_name.push(DnType::OrganizationName, group);
        }
        params.distinguished_name.push(DnType::CommonName, &self.common_name);
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = match self.usage {
            Usage::Client => vec![ExtendedKeyUsagePurpose::ClientAuth],
            Usage::Server => vec![ExtendedKeyUsagePurpose::ServerAuth],
            Usage::Peer => vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth],
        };
        Ok(params)
    }

    pub(crate) fn describes(&self, certificate: &X509Certificate<'_>) -> bool {
        self.is_served_by(certificate) && hosts(certificate) == self.hosts.iter().map(|host| canonical(host)).collect()
    }

    pub(crate) fn is_served_by(&self, certificate: &X509Certificate<'_>) -> bool {
        let (subject, named) = (certificate.subject(), hosts(certificate));
        let groups: BTreeSet<_> = subject.iter_organization().filter_map(|name| name.as_str().ok()).collect();
        subject.iter_common_name().filter_map(|name| name.as_str().ok()).eq([self.common_name.as_str()])
            && groups.into_iter().eq(&self.groups)
            && self.hosts.iter().all(|host| named.contains(&canonical(host)))
            && usage(certificate) == Some(self.usage)
    }
}

/// An IPv6 address has many spellings.
fn canonical(host: &str) -> String {
    host.parse::<IpAddr>().map_or_else(|_| host.to_owned(), |address| address.to_string())
}

fn hosts(certificate: &X509Certificate<'_>) -> BTreeSet<String> {
    let Ok(Some(extension)) = certificate.subject_alternative_name() else { return BTreeSet::new() };
    let host = |name: &GeneralName<'_>| match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(|address| address.to_string())
        }
        _ => None,
    };
    extension.value.general_names.iter().filter_map(host).collect()
}

fn usage(certificate: &X509Certificate<'_>) -> Option<Usage> {
    let usages = certificate.extended_key_usage().ok()??.value;
    match (usages.client_auth, usages.server_auth) {
        (true, true) => Some(Usage::Peer),
        (true, false) => Some(Usage::Client),
        (false, true) => Some(Usage::Server),
        (false, false) => None,
    }
}
