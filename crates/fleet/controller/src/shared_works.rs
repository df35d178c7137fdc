//! Every write of a SharedWork, and those of a Work that is changing form. Each answer goes into the index.

use std::sync::Arc;

use anyhow::Context;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use navarch_api::keys::finalizer;
use navarch_api::shared_work::SharedWork;
use navarch_api::{Key, ObjectMeta};
use navarch_planner::sharing::{Write, plan_clearing, plan_edits, plan_upkeep};
use navarch_planner::{Action, Pass, StoredSharedWork};
use navarch_runtime::{Cache, Client, Error, Next, Precondition, finalizers};
use serde_json::value::RawValue;

use crate::executor::{Executor, seed};
use crate::index::SharedIndex;
use crate::resources::{SHARED_WORKS, WORKS};
use crate::time::until;
use crate::turns::Turns;
use crate::works::Works;

const CONCURRENCY: usize = 8;

pub struct SharedWorks {
    client: Client,
    index: Arc<SharedIndex>,
    works: Arc<Works>,
    pub cache: Cache<StoredSharedWork>,
    /// By the name of the Works, in either form.
    pub turns: Turns,
}

impl SharedWorks {
    pub fn new(client: Client, index: &Arc<SharedIndex>, works: Arc<Works>) -> Self {
        let (cache, followed) = (Cache::decoding(SHARED_WORKS, StoredSharedWork::decode), index.clone());
        cache.subscribe(move |_, old, new| {
            followed.update(|index| index.set_shared_work(old.map(Arc::as_ref), new.cloned(), Timestamp::now()));
        });
        Self { client, index: index.clone(), works, cache, turns: Turns::default() }
    }

    /// Takes the steps of shared Works of one name, in that name's turn.
    pub async fn edit(&self, name: &str, actions: &[&Action], pass: &Pass) -> Result<(), Error> {
        let clearing = plan_clearing(&self.index.read(), name, actions);
        self.write_all(clearing).await?;
        let writes = plan_edits(&self.index.read(), name, actions, pass, Timestamp::now())?;
        self.write_all(writes).await
    }

    async fn write_all(&self, writes: Vec<Write>) -> Result<(), Error> {
        let (in_order, others): (Vec<_>, Vec<_>) = writes.into_iter().partition(|it| matches!(it, Write::Store(_)));
        for write in in_order {
            self.write(write).await?;
        }
        let writes = stream::iter(others).map(|write| self.write(write)).buffer_unordered(CONCURRENCY);
        writes.collect::<Vec<_>>().await.into_iter().collect()
    }

    async fn write(&self, write: Write) -> Result<(), Error> {
        let (client, works) = (&self.client, &self.works.cache);
        match write {
            Write::Store(shared) => self.store(*shared).await,
            Write::DeleteEmpty(shared) => {
                client.delete(&SHARED_WORKS, &Key::from(&shared.metadata), unchanged(&shared.metadata)).await
            }
            Write::Create(work) => {
                works.put(&client.create::<Box<RawValue>>(&WORKS, &work.key().namespace, &work).await?).map(drop)
            }
            Write::SetStatus(work) => {
                works.put(&client.replace::<Box<RawValue>>(&WORKS.status_path(&work.key()), &work).await?).map(drop)
            }
            Write::AddFinalizer(work) => {
                finalizers::hold(client, works, &work.without_spec().metadata, finalizer::WORK, None).await
            }
            Write::RemoveFinalizer(work) => {
                finalizers::release(client, works, &work.without_spec().metadata, &[finalizer::WORK]).await
            }
            Write::Delete(work) => client.delete(&WORKS, &work.key, unchanged(&work.without_spec().metadata)).await,
        }
    }

    async fn store(&self, mut shared: SharedWork) -> Result<(), Error> {
        let stored: Box<RawValue> = if shared.metadata.resource_version.is_some() {
            // One empty entry ends the server's tracking of who set which field.
            shared.metadata.managed_fields = Some(vec![Default::default()]);
            self.client.replace(&SHARED_WORKS.path(&shared.key()), &shared).await?
        } else {
            self.client.create(&SHARED_WORKS, "", &shared).await?
        };
        self.cache.put(&stored).map(drop)
    }
}

/// Changes the form of one name's Works, checkpoints the shared ones, and drops those that are done.
pub async fn keep_up(executor: Arc<Executor>, name: String) -> anyhow::Result<Next> {
    let (shared, mut pass) = (&executor.shared_works, Pass::new(seed()));
    let step = async {
        let plan = |pass: &Pass| plan_upkeep(&executor.index.read(), &name, pass, Timestamp::now());
        let upkeep = executor.with_answers(&mut pass, plan).await?;
        shared.write_all(upkeep.writes).await.with_context(|| format!("cannot store the Works named {name}"))?;
        Ok(match upkeep.requeue_at {
            _ if upkeep.retry => Next::Retry,
            Some(due) => Next::After(until(due)),
            None => Next::Done,
        })
    };
    shared.turns.take(&name, step).await
}

fn unchanged(metadata: &ObjectMeta) -> Precondition<'_> {
    Precondition::Version(metadata.resource_version.as_deref().unwrap_or_default())
}
