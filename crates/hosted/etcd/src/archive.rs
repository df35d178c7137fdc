//! The backup file. It appears whole or not at all, only its owner can read it, and any damage is noticed on opening.
//!
//! Version 1 is the line `navarch-backup 1`, or for a hub `navarch-hub-backup 1`, then frames, then the SHA-256 of all
//! that came before. A frame is a big-endian 32-bit length and that many bytes. The first is the caller's header as
//! JSON, each later one is an [`Entry`] as protobuf, and one of the greatest length and no bytes ends them. An encrypted
//! backup is an age file with all that inside.

mod encryption;

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{Context, SHA256, SHA256_OUTPUT_LEN};
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempPath;

pub use self::encryption::{Identities, KeyError, Recipients};
use self::encryption::{Sink, Source};
use crate::{Entry, Reader};

pub const VERSION: u32 = 1;
const END: u32 = u32::MAX;
/// Well above the largest request that an etcd takes.
const LONGEST_FRAME: u32 = 64 << 20;
const LONGEST_LINE: usize = 32;
const PAGE_ENTRIES: usize = 100;

/// What a backup is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Tenant,
    Hub,
}

impl Kind {
    fn magic(self) -> &'static str {
        match self {
            Self::Tenant => "navarch-backup",
            Self::Hub => "navarch-hub-backup",
        }
    }
}

/// Whether a new backup may take this place: nothing is there, or an empty file, or an earlier backup. A key must never
/// be replaced by a backup that only it opens.
pub fn is_replaceable(path: &Path) -> bool {
    if !path.is_file() {
        return true;
    }
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(LONGEST_LINE as u64).read_to_end(&mut start));
    let magics = [encryption::MAGIC, Kind::Tenant.magic().as_bytes(), Kind::Hub.magic().as_bytes()];
    read.is_ok() && (start.is_empty() || magics.iter().any(|magic| start.starts_with(magic)))
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a navarch backup")]
    Foreign,
    #[error("it is a backup of a hub; use `navarch restore`")]
    OfHub,
    #[error("it is a backup of a hosted cluster; use `navarch cluster restore`")]
    OfTenant,
    #[error("it has format {0}, and this navarch reads format {VERSION}; use a newer navarch")]
    Version(u32),
    #[error("it is encrypted to an age recipient; pass --identity with the file of its key")]
    NeedsIdentity,
    #[error("it is encrypted with a passphrase; pass --passphrase or --passphrase-file")]
    NeedsPassphrase,
    #[error("none of the given identities opens it, or its beginning is damaged")]
    WrongIdentity,
    #[error("the passphrase does not open it, or its beginning is damaged")]
    WrongPassphrase,
    #[error("its header cannot be read; if a newer navarch wrote it, use that")]
    Header,
    #[error("it is damaged: {0}")]
    Damaged(&'static str),
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Error {
    /// age reports damage as these two kinds.
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::UnexpectedEof => Self::Damaged("it ends too early"),
            ErrorKind::InvalidData => Self::Damaged("it was changed or cut short after it was encrypted"),
            _ => Self::Io(error),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SaveError {
    #[error("cannot read its keys")]
    Read(#[from] crate::Error),
    #[error("cannot write {}", .0.display())]
    Write(PathBuf, #[source] io::Error),
}

pub struct Saving {
    sink: Sink<BufWriter<File>>,
    /// Deleted when it is dropped.
    draft: TempPath,
    path: PathBuf,
    digest: Context,
}

impl Saving {
    /// Nothing is at `path` until [`finish`](Self::finish).
    pub fn create(path: &Path, kind: Kind, recipients: &Recipients) -> io::Result<Self> {
        if path.symlink_metadata().is_ok_and(|existing| !existing.is_file()) {
            return Err(io::Error::other("it exists and is not a regular file"));
        }
        let (file, draft) =
            tempfile::Builder::new().prefix(".navarch-backup").tempfile_in(folder_of(path))?.into_parts();
        let sink = recipients.encrypt(BufWriter::new(file))?;
        let mut saving = Self { sink, draft, path: path.into(), digest: Context::new(&SHA256) };
        saving.write(format!("{} {VERSION}\n", kind.magic()).as_bytes())?;
        Ok(saving)
    }

    /// Writes the header and all that `keys` reads, and returns how many entries that was.
    pub async fn fill(&mut self, header: &impl Serialize, keys: &mut Reader) -> Result<usize, SaveError> {
        let path = self.path.clone();
        let unwritable = |error| SaveError::Write(path.clone(), error);
        self.header(header).map_err(unwritable)?;
        let mut count = 0;
        while let Some(page) = keys.page().await? {
            count += page.len();
            self.add(&page).map_err(unwritable)?;
        }
        Ok(count)
    }

    /// Comes once, before the entries.
    pub fn header(&mut self, header: &impl Serialize) -> io::Result<()> {
        self.frame(&serde_json::to_vec(header)?)
    }

    pub fn add(&mut self, entries: &[Entry]) -> io::Result<()> {
        entries.iter().try_for_each(|entry| self.frame(&entry.encode_to_vec()))
    }

    pub fn finish(self) -> Result<(), SaveError> {
        let path = self.path.clone();
        self.persist().map_err(|error| SaveError::Write(path, error))
    }

    fn persist(mut self) -> io::Result<()> {
        self.write(&END.to_be_bytes())?;
        self.sink.write_all(self.digest.finish().as_ref())?;
        self.sink.finish()?.into_inner()?.sync_all()?;
        self.draft.persist(&self.path)?;
        File::open(folder_of(&self.path))?.sync_all()
    }

    fn frame(&mut self, bytes: &[u8]) -> io::Result<()> {
        let length = u32::try_from(bytes.len()).ok().filter(|length| *length <= LONGEST_FRAME);
        self.write(&length.ok_or_else(|| io::Error::other("a value is too large"))?.to_be_bytes())?;
        self.write(bytes)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.digest.update(bytes);
        self.sink.write_all(bytes)
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub struct Loading {
    file: Box<dyn Source>,
    kind: Kind,
    is_encrypted: bool,
    digest: Context,
    ended: bool,
}

impl Loading {
    /// Checks the whole file, and returns it with its header.
    pub fn open<H: DeserializeOwned>(path: &Path, kind: Kind, identities: &Identities) -> Result<(Self, H), Error> {
        let (file, is_encrypted) = identities.decrypt(File::open(path)?)?;
        let mut loading = Self { file, kind, is_encrypted, digest: Context::new(&SHA256), ended: false };
        loading.restart()?;
        while loading.page()?.is_some() {}
        // serde's message could quote a key.
        let header = serde_json::from_slice(&loading.restart()?).map_err(|_| Error::Header)?;
        Ok((loading, header))
    }

    pub fn is_encrypted(&self) -> bool {
        self.is_encrypted
    }

    /// Goes back to the first entry, and returns the header.
    pub fn restart(&mut self) -> Result<Vec<u8>, Error> {
        self.file.rewind()?;
        (self.digest, self.ended) = (Context::new(&SHA256), false);
        let line = self.first_line()?;
        let (magic, version) = line.split_once(' ').ok_or(Error::Foreign)?;
        match [Kind::Tenant, Kind::Hub].into_iter().find(|kind| kind.magic() == magic) {
            Some(kind) if kind == self.kind => {}
            Some(Kind::Tenant) => return Err(Error::OfTenant),
            Some(Kind::Hub) => return Err(Error::OfHub),
            None => return Err(Error::Foreign),
        }
        match version.trim_end().parse() {
            Ok(VERSION) => self.frame()?.ok_or(Error::Damaged("it has no header")),
            Ok(other) => Err(Error::Version(other)),
            Err(_) => Err(Error::Damaged("its version cannot be read")),
        }
    }

    fn first_line(&mut self) -> io::Result<String> {
        let (mut line, mut byte) = (Vec::new(), [0]);
        while !line.ends_with(b"\n") && line.len() < LONGEST_LINE && self.file.read(&mut byte)? == 1 {
            line.extend(byte);
        }
        self.digest.update(&line);
        Ok(String::from_utf8_lossy(&line).into_owned())
    }

    /// The checksum is checked again at the end, in case the file has changed since it was opened.
    pub fn page(&mut self) -> Result<Option<Vec<Entry>>, Error> {
        let mut entries = Vec::new();
        while !self.ended && entries.len() < PAGE_ENTRIES {
            match self.frame()? {
                Some(bytes) => {
                    entries.push(Entry::decode(&*bytes).map_err(|_| Error::Damaged("a key cannot be read"))?)
                }
                None => self.end()?,
            }
        }
        Ok(Some(entries).filter(|entries| !entries.is_empty()))
    }

    fn end(&mut self) -> Result<(), Error> {
        let expected = self.digest.clone().finish();
        if self.read(SHA256_OUTPUT_LEN)? != expected.as_ref() {
            return Err(Error::Damaged("its checksum does not match"));
        } else if self.file.read(&mut [0])? != 0 {
            return Err(Error::Damaged("something follows its end"));
        }
        self.ended = true;
        Ok(())
    }

    fn frame(&mut self) -> Result<Option<Vec<u8>>, Error> {
        match self.read(4)?.iter().fold(0, |length, byte| length << 8 | u32::from(*byte)) {
            END => Ok(None),
            length @ ..=LONGEST_FRAME => self.read(length as usize).map(Some),
            _ => Err(Error::Damaged("a length is out of range")),
        }
    }

    fn read(&mut self, length: usize) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        if (&mut self.file).take(length as u64).read_to_end(&mut bytes)? < length {
            return Err(Error::Damaged("it ends too early"));
        }
        self.digest.update(&bytes);
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests;
