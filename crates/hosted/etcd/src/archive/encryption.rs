//! The age encryption around a backup, to recipients or with a passphrase. No error quotes a key.

#![expect(deprecated, reason = "X25519 keys are what `age-keygen` makes unless it is asked for post-quantum ones")]

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};

use age::stream::StreamWriter;
use age::{DecryptError, Decryptor, Encryptor, Identity, IdentityFile, Recipient, pq, scrypt, x25519};

use super::Error;

pub(super) const MAGIC: &[u8] = b"age-encryption.org/";
/// As the `age` command has them. The library would go by how fast, or how busy, this machine is.
const WORK_FACTOR: u8 = 18;
const GREATEST_WORK_FACTOR: u8 = 22;

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("it holds no key")]
    Empty,
    #[error("it holds a private key; `age-keygen -y` prints the public one")]
    Private,
    #[error("line {0} is not an age public key, which begins with age1")]
    NotARecipient(usize),
    #[error("it is not a file of age private keys, as `age-keygen` writes them")]
    NotAnIdentity,
}

/// Who can open a new backup.
pub struct Recipients(Vec<Box<dyn Recipient + Send + Sync>>);

impl Recipients {
    /// Unless some are added, the backup is not encrypted.
    pub fn none() -> Self {
        Self(Vec::new())
    }

    pub fn passphrase(passphrase: String) -> Self {
        let mut recipient = scrypt::Recipient::new(passphrase.into());
        recipient.set_work_factor(WORK_FACTOR);
        Self(vec![Box::new(recipient)])
    }

    /// Adds the public keys in `text`: one on each line, among blank lines and comments.
    pub fn add(&mut self, text: &str) -> Result<(), KeyError> {
        let before = self.0.len();
        for (index, line) in text.lines().map(str::trim).enumerate() {
            if let Ok(recipient) = line.parse::<x25519::Recipient>() {
                self.0.push(Box::new(recipient));
            } else if let Ok(recipient) = line.parse::<pq::Recipient>() {
                self.0.push(Box::new(recipient));
            } else if line.starts_with("AGE-SECRET-KEY-") {
                return Err(KeyError::Private);
            } else if !line.is_empty() && !line.starts_with('#') {
                return Err(KeyError::NotARecipient(index + 1));
            }
        }
        if self.0.len() == before { Err(KeyError::Empty) } else { Ok(()) }
    }

    pub(super) fn encrypt<W: Write>(&self, output: W) -> io::Result<Sink<W>> {
        if self.0.is_empty() {
            return Ok(Sink::Plain(output));
        }
        let encryptor = Encryptor::with_recipients(self.0.iter().map(|recipient| &**recipient as &dyn Recipient));
        Ok(Sink::Encrypted(encryptor.map_err(|error| io::Error::other(error.to_string()))?.wrap_output(output)?))
    }
}

/// What may open a backup. One that is not encrypted needs nothing.
#[derive(Default)]
pub struct Identities {
    keys: Vec<Box<dyn Identity + Send + Sync>>,
    passphrase: Option<scrypt::Identity>,
}

impl Identities {
    pub fn passphrase(passphrase: String) -> Self {
        let mut identity = scrypt::Identity::new(passphrase.into());
        identity.set_max_work_factor(GREATEST_WORK_FACTOR);
        Self { keys: Vec::new(), passphrase: Some(identity) }
    }

    /// Adds the private keys in `text`, which is that of an identity file.
    pub fn add(&mut self, text: &str) -> Result<(), KeyError> {
        let file = IdentityFile::from_buffer(text.as_bytes()).map_err(|_| KeyError::NotAnIdentity)?;
        let keys = file.into_identities().map_err(|_| KeyError::NotAnIdentity)?;
        if keys.is_empty() {
            return Err(KeyError::Empty);
        }
        self.keys.extend(keys);
        Ok(())
    }

    /// The content of `file`, and whether it was encrypted.
    pub(super) fn decrypt(&self, file: File) -> Result<(Box<dyn Source>, bool), Error> {
        let mut file = BufReader::new(file);
        if !file.fill_buf()?.starts_with(MAGIC) {
            return Ok((Box::new(file), false));
        }
        let decryptor = Decryptor::new_buffered(file).map_err(damage)?;
        let (identities, wrong): (Vec<&dyn Identity>, _) = if decryptor.is_scrypt() {
            (vec![self.passphrase.as_ref().ok_or(Error::NeedsPassphrase)?], Error::WrongPassphrase)
        } else if self.keys.is_empty() {
            return Err(Error::NeedsIdentity);
        } else {
            (self.keys.iter().map(|key| &**key as &dyn Identity).collect(), Error::WrongIdentity)
        };
        match decryptor.decrypt(identities.into_iter()) {
            Ok(content) => Ok((Box::new(content), true)),
            Err(DecryptError::NoMatchingKeys | DecryptError::DecryptionFailed) => Err(wrong),
            Err(error) => Err(damage(error)),
        }
    }
}

fn damage(error: DecryptError) -> Error {
    match error {
        DecryptError::Io(error) => error.into(),
        _ => Error::Damaged("its age header cannot be used"),
    }
}

pub(super) trait Source: Read + Seek + Send + Sync {}
impl<T: Read + Seek + Send + Sync> Source for T {}

pub(super) enum Sink<W> {
    Plain(W),
    Encrypted(StreamWriter<W>),
}

impl<W: Write> Sink<W> {
    pub fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Plain(output) => output.write_all(bytes),
            Self::Encrypted(output) => output.write_all(bytes),
        }
    }

    pub fn finish(self) -> io::Result<W> {
        match self {
            Self::Plain(output) => Ok(output),
            Self::Encrypted(output) => output.finish(),
        }
    }
}
