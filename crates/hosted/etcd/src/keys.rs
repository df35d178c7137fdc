//! Reads a folder of keys at one revision, page by page, and writes such pages elsewhere. Leases come along.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};

use crate::error::unless;
use crate::proto::{LeaseResponse, Number, Put, Range};
use crate::{Error, Etcd};

/// A value may be as large as 1.5 MiB.
const PAGE: i64 = 100;
/// Enough to share etcd's disk writes, and few enough to leave it to its other clients.
pub(crate) const WRITES_AT_ONCE: usize = 64;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Entry {
    /// What follows the folder.
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub value: Vec<u8>,
    #[prost(message, optional, tag = "3")]
    pub lease: Option<Lease>,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Lease {
    /// Entries with the same id expire together.
    #[prost(int64, tag = "1")]
    pub id: i64,
    /// What was left when the entry was read.
    #[prost(int64, tag = "2")]
    pub seconds: i64,
}

pub struct Reader {
    etcd: Etcd,
    folder_length: usize,
    revision: i64,
    rest: Option<Range>,
    leases: HashMap<i64, i64>,
}

impl Reader {
    /// Reads `folder`, which ends in a slash, as it is now.
    pub async fn open(etcd: &Etcd, folder: &str) -> Result<Self, Error> {
        let revision = etcd.range(Range::key(folder)).await?.header.revision;
        Ok(Self::at(etcd, folder, revision))
    }

    pub(crate) fn at(etcd: &Etcd, folder: &str, revision: i64) -> Self {
        let rest = Some(Range { limit: PAGE, revision, ..Range::folder(folder) });
        Self { etcd: etcd.clone(), folder_length: folder.len(), revision, rest, leases: HashMap::new() }
    }

    pub fn revision(&self) -> i64 {
        self.revision
    }

    /// The next entries in the order of their keys, without those whose lease has run out since.
    pub async fn page(&mut self) -> Result<Option<Vec<Entry>>, Error> {
        let Some(range) = self.rest.clone() else { return Ok(None) };
        let found = self.etcd.range(range.clone()).await?;
        let next = match found.kvs.last() {
            // The first key that can follow the last one.
            Some(last) if found.more => Some([last.key.as_slice(), &[0]].concat()),
            _ => None,
        };
        let mut entries = Vec::new();
        for pair in found.kvs {
            let lease = match pair.lease {
                0 => None,
                id => Some(Lease { id, seconds: self.seconds_left(id).await? }),
            };
            if lease.is_none_or(|lease| lease.seconds >= 0) {
                let key = pair.key.get(self.folder_length..).unwrap_or_default().to_vec();
                entries.push(Entry { key, value: pair.value, lease });
            }
        }
        self.rest = next.map(|key| Range { key, ..range });
        Ok(Some(entries))
    }

    /// Writes all that is left, and returns how many entries that was.
    pub async fn copy_to(mut self, mut writer: Writer) -> Result<usize, Error> {
        let mut count = 0;
        while let Some(page) = self.page().await? {
            count += page.len();
            writer.write(page).await?;
        }
        Ok(count)
    }

    /// Negative once the lease is gone.
    async fn seconds_left(&mut self, id: i64) -> Result<i64, Error> {
        if let Some(seconds) = self.leases.get(&id) {
            return Ok(*seconds);
        }
        let lease: LeaseResponse = self.etcd.call("/etcdserverpb.Lease/LeaseTimeToLive", Number { value: id }).await?;
        self.leases.insert(id, lease.ttl);
        Ok(lease.ttl)
    }
}

pub struct Writer {
    etcd: Etcd,
    folder: String,
    /// From the entries' ids to those granted here. The old ids might be another tenant's.
    leases: HashMap<i64, i64>,
}

impl Writer {
    pub fn new(etcd: &Etcd, folder: &str) -> Self {
        Self { etcd: etcd.clone(), folder: folder.into(), leases: HashMap::new() }
    }

    /// Each entry gets a revision of its own, as each Kubernetes object has.
    pub async fn write(&mut self, entries: Vec<Entry>) -> Result<(), Error> {
        let mut puts = Vec::new();
        for Entry { key, value, lease } in entries {
            let lease = match lease {
                Some(lease) => self.grant(lease).await?,
                None => 0,
            };
            puts.push(Put { key: [self.folder.as_bytes(), &key].concat(), value, lease });
        }
        let etcd = &self.etcd;
        // An entry whose short lease has run out meanwhile would be gone by now.
        let put = |put| async move { unless("lease not found", etcd.put(put).await).map(drop) };
        stream::iter(puts).map(put).buffer_unordered(WRITES_AT_ONCE).try_collect().await
    }

    async fn grant(&mut self, lease: Lease) -> Result<i64, Error> {
        if let Some(id) = self.leases.get(&lease.id) {
            return Ok(*id);
        }
        let request = Number { value: lease.seconds.max(1) };
        let granted: LeaseResponse = self.etcd.call("/etcdserverpb.Lease/LeaseGrant", request).await?;
        self.leases.insert(lease.id, granted.id);
        Ok(granted.id)
    }
}
