//! A move to another DataStore. The source's keys are never changed, so the move can be given up at any point.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use navarch_etcd::{Error, Existing, Reader, Taken};

use super::{Step, stopping};
use crate::datastore::connection::Connection;
use crate::datastore::setup::{Pass, check_override};
use crate::datastore::status::Transfer;
use crate::datastore::{Phase, StorageStatus, Wait};

/// How long the tenant may stay frozen.
const TIMEOUT: &str = "kamaji.clastix.io/migration-timeout";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// With `true`, keys in the target that nobody has claimed are deleted.
const CLEAN_UP: &str = "kamaji.clastix.io/cleanup-prior-migration";

impl Pass<'_> {
    pub(super) async fn continue_move(&self, transfer: &Transfer, status: &mut StorageStatus) -> anyhow::Result<Step> {
        let (source, target) = (&self.stored().data_store_name, &transfer.target);
        if self.wanted != target {
            self.roll_back(transfer).await?;
            self.note("MoveCancelled", format!("the move to DataStore {target} was called off"));
            status.transfer = None;
            return Ok(Step::Recorded);
        }
        match transfer.phase {
            Phase::Preparing => self.prepare(transfer, status).await,
            Phase::Frozen => {
                let timeout = self.timeout().unwrap_or(DEFAULT_TIMEOUT);
                let frozen = Timestamp::now().duration_since(transfer.since.0).try_into().unwrap_or_default();
                let left = timeout.saturating_sub(frozen);
                if !left.is_zero()
                    && let Ok(step) = tokio::time::timeout(left, self.copy(transfer, status)).await
                {
                    return step;
                }
                self.roll_back(transfer).await?;
                let message = format!(
                    "the move to DataStore {target} did not end within {} s, so the tenant stays on {source}; \
                     change the annotation {TIMEOUT} to try again, or set spec.dataStore back",
                    timeout.as_secs()
                );
                let failed =
                    Transfer { message: message.clone(), attempt: self.attempt(), ..transfer.at(Phase::Failed) };
                status.transfer = Some(failed);
                Ok(Step::Failed(message))
            }
            Phase::Failed if transfer.attempt == self.attempt() => Ok(Step::Failed(transfer.message.clone())),
            Phase::Failed => {
                status.transfer = Some(Transfer::to(target));
                Ok(Step::Recorded)
            }
        }
    }

    async fn prepare(&self, transfer: &Transfer, status: &mut StorageStatus) -> anyhow::Result<Step> {
        self.timeout()?;
        let source = self.storage.connect(&self.stored().data_store_name).await?;
        let target = self.storage.connect(&transfer.target).await?;
        if source.etcd.is_same(&target.etcd).await.map_err(target.fault())? {
            return Ok(self.finish_move(&target, status, "it is the same etcd, so nothing was copied"));
        }
        self.check_overrides(&source, &target).await?;
        let floor = source.etcd.revision().await.map_err(source.fault())?;
        target.etcd.distance_past(floor, self.limit_of(&target)?).await.map_err(target.fault())?;

        let clean_up = self.tenant.annotation(CLEAN_UP) == Some("true");
        // A tenant that Kamaji set up has no claim until its first pass, which a pause can put off.
        let is_anothers = self.storage.tenants.values().iter().any(|it| {
            let theirs = &it.status.storage;
            it.uid() != self.tenant.uid()
                && theirs.stores.is_empty()
                && theirs.data_store_name == target.name
                && theirs.setup.schema == self.share.schema()
        });
        if is_anothers {
            return Err(Wait::on(&target.name, Taken::Schema(self.share.schema().into()).into()).into());
        }
        let existing = if clean_up { Existing::Adopt } else { Existing::Refuse };
        self.claim(&target, existing, status).await.map_err(|wait| {
            let keys = Error::from(Taken::Keys(self.share.schema().into()));
            let advice =
                format!("DataStore {}: {keys}; annotate the tenant {CLEAN_UP}=true to delete them", target.name);
            if wait == Wait::on(&target.name, keys) { Wait::new(wait.reason, advice) } else { wait }
        })?;
        if clean_up {
            // At once: if the move were called off, the tenant could otherwise read these keys through an override.
            self.check_record().await?;
            self.share.empty(&target.etcd).await.map_err(target.fault())?;
        }
        if let Some(step) = self.raise(&target, floor).await? {
            return Ok(step);
        }
        status.transfer = Some(transfer.at(Phase::Frozen));
        Ok(Step::Recorded)
    }

    async fn copy(&self, transfer: &Transfer, status: &mut StorageStatus) -> anyhow::Result<Step> {
        let source = self.storage.connect(&self.stored().data_store_name).await?;
        if !self.freeze(&source).await? {
            return Ok(stopping());
        }
        let target = self.storage.connect(&transfer.target).await?;
        // A DataStore's endpoints may have been changed since the move began.
        if source.etcd.is_same(&target.etcd).await.map_err(target.fault())? {
            return Ok(self.finish_move(&target, status, "it is the same etcd, so nothing was copied"));
        }
        let keys = Reader::open(&source.etcd, &self.share.folder()).await.map_err(source.fault())?;
        if let Some(step) = self.raise(&target, keys.revision()).await? {
            return Ok(step);
        }
        let count = self.replace_keys(keys, &target).await?;
        self.share.lock_out(&source.etcd).await.map_err(source.fault())?;
        Ok(self.finish_move(&target, status, &format!("{count} keys were copied")))
    }

    fn finish_move(&self, target: &Connection, status: &mut StorageStatus, how: &str) -> Step {
        self.note("Moved", format!("moved from DataStore {} to {}: {how}", status.data_store_name, target.name));
        target.admitted.lock().remove(self.tenant.uid());
        (status.data_store_name, status.transfer) = (target.name.clone(), None);
        status.remember(&target.name);
        Step::Recorded
    }

    /// Deletes a partial copy. If it cannot be deleted now, the next move or the tenant's deletion does that.
    async fn roll_back(&self, transfer: &Transfer) -> anyhow::Result<()> {
        if transfer.phase != Phase::Frozen {
            return Ok(());
        }
        self.check_record().await?;
        let source = self.storage.connect(&self.stored().data_store_name).await;
        if let (Ok(source), Ok(target)) = (source, self.storage.connect(&transfer.target).await)
            && source.etcd.is_same(&target.etcd).await.is_ok_and(|same| !same)
            && let Err(error) = self.share.empty(&target.etcd).await
        {
            tracing::warn!(tenant = %self.tenant.key(), store = target.name, %error, "cannot delete a partial copy");
        }
        Ok(())
    }

    /// An override's keys lie in the same folder as the others, which a move locks in one etcd and empties in another.
    async fn check_overrides(&self, source: &Connection, target: &Connection) -> Result<(), Wait> {
        for it in &self.tenant.spec.data_store_overrides {
            let other = self.storage.connect(&it.data_store).await?;
            check_override(target, &other)?;
            for end in [source, target] {
                if other.etcd.is_same(&end.etcd).await.map_err(other.fault())? {
                    let message = format!(
                        "{} also holds the override of {}, which a move would lock or delete; set spec.dataStore \
                         back, or remove the override if it is of events or names the DataStore in use",
                        end.name, it.resource
                    );
                    return Err(Wait::new("OverrideInTheWay", message));
                }
            }
        }
        Ok(())
    }

    fn timeout(&self) -> Result<Duration, Wait> {
        let Some(text) = self.tenant.annotation(TIMEOUT) else { return Ok(DEFAULT_TIMEOUT) };
        let parsed =
            text.parse::<SignedDuration>().ok().filter(SignedDuration::is_positive).map(SignedDuration::unsigned_abs);
        parsed.ok_or_else(|| {
            Wait::new("InvalidAnnotation", format!("{TIMEOUT} must be a duration such as 10m, not {text:?}"))
        })
    }

    fn attempt(&self) -> String {
        let generation = self.tenant.metadata.generation.unwrap_or_default();
        format!("{generation}/{}", self.tenant.annotation(TIMEOUT).unwrap_or_default())
    }
}
