//! Replaces a tenant's keys from elsewhere: a move takes them from its old DataStore, a restore from an upload.
//!
//! ```text
//! Preparing   the tenant runs; the target is claimed, and its revision raised
//! Frozen      etcd refuses the tenant's writes, its pods stop, the revision is raised again, the keys are copied
//! ```
//!
//! A pass does only what the *stored* phase announces, so any pass can be cut off and run again. No old API server is
//! left when the revision is raised for the last time. So every resource version that a client holds is older than
//! anything that the new API servers know, and they answer its watch with "too old", upon which it lists again.

mod moving;
mod restoring;

use std::time::Duration;

use jiff::Timestamp;
use navarch_api::condition::Condition;
use navarch_etcd::{Access, RAISE_LIMIT, Raised, Reader, Writer};
use navarch_runtime::{Key, aside};

use super::connection::Connection;
use super::setup::Pass;
use super::status::Transfer;
use super::{DataStore, Phase, StorageStatus, Wait, kind, pods};
use crate::api::{TENANTS, TenantControlPlane};

/// On a tenant: the id of an upload that is to replace its keys.
pub const RESTORE: &str = "navarch.io/restore";
/// A tenant's condition. It is False during a move or a restore, and absent otherwise.
pub const SETTLED: &str = "StorageSettled";

/// A pass ends after this much raising, so that a change of mind is noticed.
const RAISE_SLICE: Duration = Duration::from_secs(3);
const SOON: Duration = Duration::from_millis(250);
const BLOCKED_RETRY: Duration = Duration::from_secs(3);

pub(super) struct Progress {
    pub condition: Option<Condition>,
    pub is_moving: bool,
    pub again: Option<Duration>,
}

/// How far one pass came.
enum Step {
    /// With what is being waited for.
    Working(String),
    /// The record has changed, and must be stored before anything else is done.
    Recorded,
    Failed(String),
}

pub fn raise_limit(store: &DataStore) -> Result<i64, String> {
    let Some(text) = store.annotation(kind::RAISE_LIMIT) else { return Ok(RAISE_LIMIT) };
    let limit = text.parse().ok().filter(|limit| *limit >= 0);
    limit.ok_or_else(|| format!("{} of DataStore {} must be a number, not {text:?}", kind::RAISE_LIMIT, store.name()))
}

impl Pass<'_> {
    /// Takes one step, if there is a transfer or should be one.
    pub(super) async fn transfer(&self, status: &mut StorageStatus) -> anyhow::Result<Option<Progress>> {
        let step = match (self.stored().transfer.as_ref(), self.pending_restore()) {
            (Some(transfer), _) if transfer.restore.is_empty() => aside(self.continue_move(transfer, status)).await,
            (Some(transfer), _) => aside(self.continue_restore(transfer, status)).await,
            (None, Some(id)) => {
                // A new tenant must not start before its keys are there.
                let phase = if self.stored().is_set_up() { Phase::Preparing } else { Phase::Frozen };
                status.transfer =
                    Some(Transfer { restore: id.into(), ..Transfer::to(&status.data_store_name).at(phase) });
                Ok(Step::Recorded)
            }
            (None, None) if self.wanted != status.data_store_name => {
                status.transfer = Some(Transfer::to(self.wanted));
                Ok(Step::Recorded)
            }
            (None, None) => return Ok(None),
        };
        let reason = status.transfer.as_ref().map(|it| if it.restore.is_empty() { "Moving" } else { "Restoring" });
        let unsettled = |reason, message: &str| Condition::new(SETTLED, false, reason, message);
        let working = |message: &str| Progress {
            condition: reason.map(|reason| unsettled(reason, message)),
            is_moving: reason.is_some(),
            again: Some(SOON),
        };
        let stuck = |reason, message: String, again| {
            let condition = Some(unsettled(reason, &message));
            self.storage.recorder.warn(self.tenant.subject(), reason, message);
            Progress { condition, is_moving: false, again }
        };
        Ok(Some(match Wait::split(step)? {
            Ok(Step::Working(message)) => working(&message),
            Ok(Step::Recorded) => working("the next step is about to begin"),
            Ok(Step::Failed(message)) => stuck("MoveFailed", message, None),
            Err(Wait { reason, message }) => stuck(reason, message, Some(BLOCKED_RETRY)),
        }))
    }

    /// Has etcd refuse the tenant's writes, and says whether its pods have stopped.
    async fn freeze(&self, home: &Connection) -> anyhow::Result<bool> {
        self.check_record().await?;
        home.admitted.lock().remove(self.tenant.uid());
        self.share.allow(&home.etcd, Access::ReadOnly).await.map_err(home.fault())?;
        Ok(pods::stop(&self.storage.client, &self.tenant.key()).await?)
    }

    /// What is left to do, unless `target` is now past `floor`.
    async fn raise(&self, target: &Connection, floor: i64) -> Result<Option<Step>, Wait> {
        Ok(match target.etcd.raise(floor, self.limit_of(target)?, RAISE_SLICE).await.map_err(target.fault())? {
            Raised::Past => None,
            Raised::Short(left) => {
                Some(Step::Working(format!("raising the revision of {}, {left} to go", target.name)))
            }
        })
    }

    fn limit_of(&self, target: &Connection) -> Result<i64, Wait> {
        let store = self.storage.stores.get(&Key::cluster(&target.name)).unwrap_or_default();
        raise_limit(&store).map_err(|message| Wait::new("InvalidAnnotation", message))
    }

    async fn replace_keys(&self, keys: Reader, target: &Connection) -> anyhow::Result<usize> {
        self.check_record().await?;
        self.share.empty(&target.etcd).await.map_err(target.fault())?;
        let copied = keys.copy_to(Writer::new(&target.etcd, &self.share.folder())).await;
        Ok(copied
            .map_err(|error| Wait::new("CopyFailed", format!("cannot copy the keys to {}: {error}", target.name)))?)
    }

    /// A cache that is behind could show a transfer that has ended, and have the live keys deleted.
    async fn check_record(&self) -> anyhow::Result<()> {
        let live = self.storage.client.get::<TenantControlPlane>(&TENANTS, &self.tenant.key()).await?;
        let is_current =
            |live: TenantControlPlane| live.uid() == self.tenant.uid() && live.status.storage == *self.stored();
        anyhow::ensure!(live.is_some_and(is_current), "the record of the transfer has changed");
        Ok(())
    }

    fn note(&self, reason: &'static str, message: String) {
        self.storage.recorder.note(self.tenant.subject(), reason, message);
    }
}

impl Transfer {
    fn to(target: &str) -> Self {
        let (restore, message, attempt) = Default::default();
        Self {
            target: target.into(),
            restore,
            phase: Phase::Preparing,
            since: Timestamp::now().into(),
            message,
            attempt,
        }
    }

    fn at(&self, phase: Phase) -> Self {
        Self { phase, since: Timestamp::now().into(), ..self.clone() }
    }
}

fn stopping() -> Step {
    Step::Working("writes are frozen, and the API servers are stopping".into())
}
