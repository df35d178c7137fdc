//! Key pairs.

use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_RSA_SHA256, RsaKeySize};

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// Its keys are made in an instant.
    EcdsaP256,
    Rsa2048,
}

impl Algorithm {
    /// The nearest one to that of `key`.
    pub(crate) fn like(key: &KeyPair) -> Self {
        if key.is_compatible(&PKCS_RSA_SHA256) { Self::Rsa2048 } else { Self::EcdsaP256 }
    }

    pub(crate) fn generate(self) -> Result<KeyPair, Error> {
        Ok(match self {
            Self::EcdsaP256 => KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?,
            Self::Rsa2048 => KeyPair::generate_rsa_for(&PKCS_RSA_SHA256, RsaKeySize::_2048)?,
        })
    }
}

/// A key pair without a certificate, such as the one that signs service-account tokens.
pub struct SigningKey(KeyPair);

impl SigningKey {
    pub fn generate() -> Result<Self, Error> {
        Algorithm::EcdsaP256.generate().map(Self)
    }

    pub fn load(private_pem: &str) -> Result<Self, Error> {
        KeyPair::from_pem(private_pem).map(Self).map_err(|_| Error::BadKey)
    }

    pub fn private_pem(&self) -> String {
        self.0.serialize_pem()
    }

    pub fn public_pem(&self) -> String {
        self.0.public_key_pem()
    }
}
