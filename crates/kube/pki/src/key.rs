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
pub struct SigningKey(pub(crate) KeyPair);

impl SigningKey {
    pub fn generate() -> Result<Self, Error> {
        Self::generate_with(Algorithm::EcdsaP256)
    }

    /// An RSA key takes about a tenth of a second.
    pub fn generate_with(algorithm: Algorithm) -> Result<Self, Error> {
        algorithm.generate().map(Self)
    }

    pub fn load(private_pem: &str) -> Result<Self, Error> {
        read_pair(private_pem).map(Self)
    }

    pub fn private_pem(&self) -> String {
        self.0.serialize_pem()
    }

    pub fn public_pem(&self) -> String {
        self.0.public_key_pem()
    }
}

/// Reads PKCS#8, PKCS#1 or SEC1. `openssl ecparam` writes the curve's name as a block of its own before the key.
pub(crate) fn read_pair(pem: &str) -> Result<KeyPair, Error> {
    let key = pem.split_once("-----END EC PARAMETERS-----").map_or(pem, |(_, rest)| rest);
    KeyPair::from_pem(key).map_err(|_| Error::BadKey)
}
