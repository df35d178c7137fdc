//! A set of keys, certificates and kubeconfigs, by file name.
//!
//! Asking a bundle for something keeps the stored one while it is good, and makes it otherwise, so a second pass
//! changes nothing. Authorities and signing keys are not replaced here: that would lock out everyone who trusts them.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use navarch_pki::{Algorithm, Authority, Credential, Leaf, SigningKey};

use crate::trust::{self, Trust};
use crate::{Access, kubeconfig};

/// How long a leaf lasts unless the caller says otherwise.
pub const LEAF_LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);
pub const AUTHORITY_LIFETIME: SignedDuration = SignedDuration::from_hours(10 * 365 * 24);

/// A file of a bundle that could be neither used nor made.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {file}")]
pub struct Error {
    pub file: String,
    pub source: navarch_pki::Error,
}

pub struct Bundle {
    files: BTreeMap<String, String>,
    now: Timestamp,
    lifetime: SignedDuration,
}

impl Bundle {
    /// Starts from the `stored` files, which are none for a new control plane.
    pub fn new(stored: BTreeMap<String, String>, now: Timestamp) -> Self {
        Self { files: stored, now, lifetime: LEAF_LIFETIME }
    }

    /// Sets how long the leaves last that are issued from now on.
    pub fn with_lifetime(self, lifetime: SignedDuration) -> Self {
        Self { lifetime, ..self }
    }

    /// Everything to store. Whoever stores files one by one must write each `.key` before its `.crt`.
    pub fn files(&self) -> &BTreeMap<String, String> {
        &self.files
    }

    /// The authority in `NAME.crt` and `NAME.key`.
    pub fn authority(&mut self, name: &str, common_name: &str, algorithm: Algorithm) -> Result<Authority, Error> {
        let authority = match self.credential(name) {
            Some(stored) => Authority::load(stored),
            None => Authority::generate_with(algorithm, common_name, self.now, AUTHORITY_LIFETIME),
        };
        let authority = authority.map_err(|source| Error { file: format!("{name}.crt"), source })?;
        self.files.extend(authority.credential().files(name));
        Ok(authority)
    }

    /// How far the replacement of `signer` has come. Once there is a [`trust::BUNDLE`] it stays, since pods mount it.
    pub(crate) fn trust(&mut self, signer: Authority) -> Result<Trust, Error> {
        let trust = Trust::read(signer, &self.files, self.now);
        let trust = trust.map_err(|source| Error { file: "next.crt".to_owned(), source })?;
        self.files.entry(trust::BUNDLE.to_owned()).and_modify(|bundle| *bundle = trust.bundle());
        Ok(trust)
    }

    /// Makes `supplied` the authority `NAME`, unless there is one already.
    pub fn adopt(&mut self, name: &str, supplied: &Credential) {
        if self.credential(name).is_none() {
            self.files.extend(supplied.files(name));
        }
    }

    /// The leaf in `NAME.crt` and `NAME.key`, issued again if it is wrong or near its end.
    pub fn leaf(&mut self, name: &str, issuer: &Authority, leaf: &Leaf) -> Result<Credential, Error> {
        if let Some(good) = self.credential(name).filter(|stored| issuer.check(stored, leaf, self.now).is_ok()) {
            return Ok(good);
        }
        let issued = issuer.issue(leaf, self.now, self.lifetime);
        let issued = issued.map_err(|source| Error { file: format!("{name}.crt"), source })?;
        self.files.extend(issued.files(name));
        Ok(issued)
    }

    /// A client's [`leaf`](Self::leaf), and `NAME.kubeconfig`, with which it reaches `server`.
    pub fn client(&mut self, name: &str, issuer: &Authority, leaf: &Leaf, server: &str) -> Result<Access, Error> {
        let credential = self.leaf(name, issuer, leaf)?;
        let authority = self.files.get(trust::BUNDLE).map_or(issuer.certificate(), String::as_str).to_owned();
        let access = Access { server: server.to_owned(), authority, credential };
        self.put(format!("{name}.kubeconfig"), kubeconfig([("default", &access)]));
        Ok(access)
    }

    /// The key pair in `NAME.key` and `NAME.pub`.
    pub(crate) fn signing_key(&mut self, name: &str) -> Result<(), Error> {
        let file = format!("{name}.key");
        let key = self.files.get(&file).map_or_else(SigningKey::generate, |stored| SigningKey::load(stored));
        let key = key.map_err(|source| Error { file: file.clone(), source })?;
        self.put(format!("{name}.pub"), key.public_pem());
        self.files.entry(file).or_insert_with(|| key.private_pem());
        Ok(())
    }

    pub fn put(&mut self, file: String, text: String) {
        self.files.insert(file, text);
    }

    /// A key alone is what an interrupted first write leaves, and counts as nothing.
    fn credential(&self, name: &str) -> Option<Credential> {
        self.files.contains_key(&format!("{name}.crt")).then(|| Credential::read(&self.files, name))
    }
}
