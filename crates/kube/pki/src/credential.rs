//! A certificate with its private key, and the two files or Secret entries that hold them.

use std::collections::BTreeMap;
use std::fmt;

/// A certificate and its private key, as PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Credential {
    pub certificate: String,
    pub key: String,
}

impl Credential {
    /// Reads `NAME.crt` and `NAME.key`. A missing file counts as an empty one, which no authority accepts.
    pub fn read(files: &BTreeMap<String, String>, name: &str) -> Self {
        let [certificate, key] = Self::file_names(name).map(|file| files.get(&file).cloned().unwrap_or_default());
        Self { certificate, key }
    }

    /// The files that [`read`](Self::read) finds under `name`.
    pub fn files(&self, name: &str) -> BTreeMap<String, String> {
        let [certificate, key] = Self::file_names(name);
        BTreeMap::from([(certificate, self.certificate.clone()), (key, self.key.clone())])
    }

    pub fn file_names(name: &str) -> [String; 2] {
        [format!("{name}.crt"), format!("{name}.key")]
    }

    /// Whether both halves are missing.
    pub fn is_empty(&self) -> bool {
        self.certificate.is_empty() && self.key.is_empty()
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").field("certificate", &self.certificate).finish_non_exhaustive()
    }
}
