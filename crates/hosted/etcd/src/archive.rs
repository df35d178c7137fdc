//! The backup file. It appears whole or not at all, only its owner can read it, and any damage is noticed on opening.
//!
//! Version 1 is the line `navarch-backup 1`, then frames, then the SHA-256 of all that came before. A frame is a
//! big-endian 32-bit length and that many bytes. The first is the caller's header, each later one is an [`Entry`] as
//! protobuf, and one of the greatest length and no bytes ends them.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{Context, SHA256, SHA256_OUTPUT_LEN};
use prost::Message;
use tempfile::NamedTempFile;

use crate::Entry;

pub const VERSION: u32 = 1;
const MAGIC: &str = "navarch-backup ";
const END: u32 = u32::MAX;
/// Well above the largest request that an etcd takes.
const LONGEST_FRAME: u32 = 64 << 20;
const LONGEST_VERSION: usize = 10;
const PAGE_ENTRIES: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a navarch backup")]
    Foreign,
    #[error("it has format {0}, and this navarch reads format {VERSION}; use a newer navarch")]
    Version(u32),
    #[error("it is damaged: {0}")]
    Damaged(&'static str),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct Saving {
    file: BufWriter<NamedTempFile>,
    path: PathBuf,
    digest: Context,
}

impl Saving {
    /// Nothing is at `path` until [`finish`](Self::finish).
    pub fn create(path: &Path) -> io::Result<Self> {
        if path.symlink_metadata().is_ok_and(|existing| !existing.is_file()) {
            return Err(io::Error::other("it exists and is not a regular file"));
        }
        let file = tempfile::Builder::new().prefix(".navarch-backup").tempfile_in(folder_of(path))?;
        let mut saving = Self { file: BufWriter::new(file), path: path.into(), digest: Context::new(&SHA256) };
        saving.write(format!("{MAGIC}{VERSION}\n").as_bytes())?;
        Ok(saving)
    }

    /// Comes once, before the entries.
    pub fn header(&mut self, header: &[u8]) -> io::Result<()> {
        self.frame(header)
    }

    pub fn add(&mut self, entries: &[Entry]) -> io::Result<()> {
        entries.iter().try_for_each(|entry| self.frame(&entry.encode_to_vec()))
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.write(&END.to_be_bytes())?;
        self.file.write_all(self.digest.finish().as_ref())?;
        let file = self.file.into_inner()?;
        file.as_file().sync_all()?;
        file.persist(&self.path)?;
        File::open(folder_of(&self.path))?.sync_all()
    }

    fn frame(&mut self, bytes: &[u8]) -> io::Result<()> {
        let length = u32::try_from(bytes.len()).ok().filter(|length| *length <= LONGEST_FRAME);
        self.write(&length.ok_or_else(|| io::Error::other("a value is too large"))?.to_be_bytes())?;
        self.write(bytes)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.digest.update(bytes);
        self.file.write_all(bytes)
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub struct Loading {
    file: BufReader<File>,
    digest: Context,
    ended: bool,
}

impl Loading {
    /// Checks the whole file, and returns it with its header.
    pub fn open(path: &Path) -> Result<(Self, Vec<u8>), Error> {
        let mut loading = Self { file: BufReader::new(File::open(path)?), digest: Context::new(&SHA256), ended: false };
        loading.restart()?;
        while loading.page()?.is_some() {}
        let header = loading.restart()?;
        Ok((loading, header))
    }

    /// Goes back to the first entry, and returns the header.
    pub fn restart(&mut self) -> Result<Vec<u8>, Error> {
        self.file.rewind()?;
        (self.digest, self.ended) = (Context::new(&SHA256), false);
        match self.read(MAGIC.len()) {
            Ok(magic) if magic == MAGIC.as_bytes() => {}
            Err(error @ Error::Io(_)) => return Err(error),
            _ => return Err(Error::Foreign),
        }
        let mut line = Vec::new();
        while !line.ends_with(b"\n") && line.len() <= LONGEST_VERSION {
            line.extend(self.read(1)?);
        }
        match String::from_utf8_lossy(&line).trim_end().parse() {
            Ok(VERSION) => self.frame()?.ok_or(Error::Damaged("it has no header")),
            Ok(other) => Err(Error::Version(other)),
            Err(_) => Err(Error::Damaged("its version cannot be read")),
        }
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
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::Lease;

    fn entries() -> Vec<Entry> {
        let entry = |n: u8| Entry {
            key: vec![n; usize::from(n % 5)],
            value: vec![n; usize::from(n % 7)],
            lease: (n % 4 == 1).then_some(Lease { id: n.into(), seconds: 60 }),
        };
        (0..=200).map(entry).collect()
    }

    fn saving(path: &Path) -> Saving {
        let mut saving = Saving::create(path).unwrap();
        saving.header(b"header").unwrap();
        saving.add(&entries()).unwrap();
        saving
    }

    #[test]
    fn a_file_appears_only_when_finished_and_gives_back_what_went_in() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("backup");
        drop(saving(&path));
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);

        saving(&path).finish().unwrap();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let (mut loading, header) = Loading::open(&path).unwrap();
        let read: Vec<_> = std::iter::from_fn(|| loading.page().unwrap()).flatten().collect();
        assert_eq!((header.as_slice(), read), (b"header".as_slice(), entries()));
    }

    #[test]
    fn any_damage_is_noticed_on_opening() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("backup");
        saving(&path).finish().unwrap();
        let (whole, mut random) = (std::fs::read(&path).unwrap(), fastrand::Rng::with_seed(1));
        for case in 0..1000 {
            let mut bytes = whole.clone();
            let at = if case < 200 { case / 5 } else { random.usize(..bytes.len()) };
            match case % 5 {
                0 => bytes[at] ^= 1 << random.u8(..8),
                1 => bytes.truncate(at),
                2 => drop(bytes.remove(at)),
                3 => bytes.insert(at, random.u8(..)),
                _ => bytes.extend(&whole[at..]),
            }
            std::fs::write(&path, bytes).unwrap();
            assert!(Loading::open(&path).is_err(), "case {case}, at {at}");
        }
    }

    #[test]
    fn a_later_format_is_told_from_a_foreign_file() {
        let file = NamedTempFile::new().unwrap();
        let open = |text: &str| std::fs::write(file.path(), text).map(|()| Loading::open(file.path()).err()).unwrap();
        assert!(matches!(open("navarch-backup 2\n..."), Some(Error::Version(2))));
        assert!(matches!(open("apiVersion: v1\nkind: Config\n"), Some(Error::Foreign)));
        assert!(matches!(open(""), Some(Error::Foreign)));
    }
}
