//! A bare key pair, such as the one that signs service-account tokens.

use rcgen::KeyPair;

use crate::Error;

pub struct SigningKey(KeyPair);

impl SigningKey {
    pub fn generate() -> Result<Self, Error> {
        Ok(Self(KeyPair::generate()?))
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
