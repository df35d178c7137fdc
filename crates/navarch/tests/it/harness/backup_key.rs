//! An age key pair, as the flags that encrypt and open a backup.

#![expect(deprecated, reason = "X25519 keys are what `age-keygen` makes unless it is asked for post-quantum ones")]

use age::secrecy::ExposeSecret;
use tempfile::NamedTempFile;

pub struct BackupKey {
    pub recipient: String,
    pub identity: String,
    _file: NamedTempFile,
}

impl BackupKey {
    pub fn generate() -> Self {
        let (key, file) = (age::x25519::Identity::generate(), NamedTempFile::new().unwrap());
        std::fs::write(&file, format!("# public key: {}\n{}\n", key.to_public(), key.to_string().expose_secret()))
            .unwrap();
        Self {
            recipient: format!("--recipient={}", key.to_public()),
            identity: format!("--identity={}", file.path().display()),
            _file: file,
        }
    }
}
