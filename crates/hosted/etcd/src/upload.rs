//! A backup on its way into a tenant.
//!
//! It is first put beside the tenant's keys, in the same etcd, and sealed. So whoever holds the file can be cut off at
//! any point without harm, and whoever replaces the tenant's keys can start over as often as it must.

use crate::proto::{Compare, Operation, Put, Range};
use crate::{Error, Etcd, Reader, Writer};

pub struct Upload {
    folder: String,
}

impl Upload {
    /// `tenant` is `NAMESPACE/NAME`.
    pub fn new(tenant: &str, id: &str) -> Result<Self, Error> {
        crate::check_name(id).map_err(|_| Error::NoUpload)?;
        Ok(Self { folder: format!("{}{id}/", folder_of(tenant)) })
    }

    /// Deletes every upload for `tenant`.
    pub async fn discard_all(etcd: &Etcd, tenant: &str) -> Result<(), Error> {
        etcd.delete(Range::folder(&folder_of(tenant))).await
    }

    pub async fn discard(&self, etcd: &Etcd) -> Result<(), Error> {
        etcd.delete(Range::folder(&self.folder)).await
    }

    pub async fn begin(&self, etcd: &Etcd) -> Result<Writer, Error> {
        etcd.put(Put { key: self.seal_key().into(), ..Put::default() }).await?;
        Ok(Writer::new(etcd, &self.keys()))
    }

    /// Marks the upload as whole, unless it was discarded along the way. The restored keys must lie above `floor`.
    pub async fn seal(&self, etcd: &Etcd, floor: i64) -> Result<(), Error> {
        let key = self.seal_key();
        let begun = etcd.get(&key).await?.ok_or(Error::NoUpload)?;
        let seal = Operation::put(&key, &floor.to_string());
        if etcd.txn(vec![Compare::unchanged(&key, Some(&begun))], vec![seal]).await? {
            Ok(())
        } else {
            Err(Error::NoUpload)
        }
    }

    /// The keys of a sealed upload, and their floor.
    pub async fn open(&self, etcd: &Etcd) -> Result<(Reader, i64), Error> {
        let mut found = etcd.range(Range::key(&self.seal_key())).await?;
        let floor = found.kvs.pop().and_then(|seal| String::from_utf8(seal.value).ok()?.parse().ok());
        Ok((Reader::at(etcd, &self.keys(), found.header.revision), floor.ok_or(Error::NoUpload)?))
    }

    fn seal_key(&self) -> String {
        format!("{}seal", self.folder)
    }

    fn keys(&self) -> String {
        format!("{}keys/", self.folder)
    }
}

fn folder_of(tenant: &str) -> String {
    format!("navarch/v1/uploads/{tenant}/")
}
