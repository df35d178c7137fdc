//! A restore from an upload. Once the tenant is frozen its old keys may be gone, so from there the way is forward.

use navarch_etcd::{Error, Upload};

use super::{RESTORE, Step, stopping};
use crate::datastore::setup::Pass;
use crate::datastore::status::Transfer;
use crate::datastore::{Phase, StorageStatus};

impl Pass<'_> {
    pub(super) fn pending_restore(&self) -> Option<&str> {
        self.tenant.annotation(RESTORE).filter(|id| !id.is_empty() && *id != self.stored().restored)
    }

    pub(super) async fn continue_restore(
        &self,
        transfer: &Transfer,
        status: &mut StorageStatus,
    ) -> anyhow::Result<Step> {
        let (pending, is_frozen) = (self.pending_restore(), transfer.phase == Phase::Frozen);
        match pending {
            Some(id) if id != transfer.restore => {
                status.transfer = Some(Transfer { restore: id.into(), ..transfer.clone() });
                return Ok(Step::Recorded);
            }
            None if !is_frozen => return Ok(self.cancel_restore(status)),
            _ => {}
        }
        let home = self.storage.connect(&transfer.target).await?;
        if is_frozen && !self.freeze(&home).await? {
            return Ok(stopping());
        }
        let upload = async { Upload::new(&self.tenant.key().to_string(), &transfer.restore)?.open(&home.etcd).await };
        let (keys, floor) = match upload.await {
            Err(Error::NoUpload) if pending.is_none() => return Ok(self.cancel_restore(status)),
            opened => opened.map_err(home.fault())?,
        };
        if let Some(step) = self.raise(&home, floor).await? {
            return Ok(step);
        }
        if is_frozen {
            let count = self.replace_keys(keys, &home).await?;
            self.note("Restored", format!("{count} keys were restored from upload {}", transfer.restore));
            (status.restored, status.transfer) = (transfer.restore.clone(), None);
        } else {
            status.transfer = Some(transfer.at(Phase::Frozen));
        }
        Ok(Step::Recorded)
    }

    fn cancel_restore(&self, status: &mut StorageStatus) -> Step {
        self.note("RestoreCancelled", "the restore was called off".into());
        status.transfer = None;
        Step::Recorded
    }
}
