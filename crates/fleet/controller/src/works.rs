//! The writes of a Work that is an object of its own. Each answer goes into the cache, and so into the index, before the call returns.

use std::sync::Arc;

use anyhow::Context;
use jiff::Timestamp;
use navarch_api::keys::{finalizer, label};
use navarch_planner::{Manifest, StoredWork, Terms};
use navarch_runtime::{Cache, Client, Error, Key, Next, Precondition, finalizers};
use serde_json::value::RawValue;

use crate::index::SharedIndex;
use crate::resources::WORKS;

pub struct Works {
    client: Client,
    index: Arc<SharedIndex>,
    pub cache: Cache<StoredWork>,
}

impl Works {
    pub fn new(client: Client, index: &Arc<SharedIndex>) -> Arc<Self> {
        let cache = Cache::decoding(WORKS, StoredWork::decode);
        index.follow(&cache, |index, key, work| index.set_work(key, work, Timestamp::now()));
        Arc::new(Self { client, index: index.clone(), cache })
    }

    pub async fn write(&self, manifest: &Manifest) -> Result<(), Error> {
        let key = &manifest.key;
        let stored: Box<RawValue> = match &manifest.existing {
            None => self.client.create(&WORKS, &key.namespace, &manifest.work()).await?,
            Some(existing) => {
                // One empty entry ends the server's tracking of who set which field, in this write and in later ones.
                let mut work = manifest.work().into_owned();
                work.metadata.managed_fields = existing.is_ours_alone.then(|| vec![Default::default()]);
                self.client.replace(&WORKS.path(key), &work).await?
            }
        };
        self.cache.put(&stored).map(drop)
    }

    /// Changes how a Work is delivered, and leaves its manifests as they are.
    pub async fn set_terms(&self, stored: &StoredWork, terms: Terms) -> anyhow::Result<()> {
        if Terms::of(stored) != terms {
            let mut work = stored.full();
            terms.apply(&mut work);
            let updated = self.client.replace::<Box<RawValue>>(&WORKS.path(&stored.key), &work).await;
            self.cache.put(&updated.with_context(|| format!("cannot update Work {}", stored.key))?)?;
        }
        Ok(())
    }

    /// Deletes the Work. Its member deletes its objects too, unless the `terms` spare them.
    pub async fn delete(&self, work: &StoredWork, terms: Terms) -> anyhow::Result<()> {
        self.set_terms(work, terms).await?;
        let deleted = self.client.delete(&WORKS, &work.key, Precondition::Uid(&work.uid)).await;
        deleted.with_context(|| format!("cannot delete Work {}", work.key))?;
        // Whoever reads the index next must not take it for a Work that will stay.
        if let Some(stored) = self.client.get::<Box<RawValue>>(&WORKS, &work.key).await? {
            self.cache.put(&stored)?;
        }
        Ok(())
    }

    /// Brings the Work's status up to its latest observation.
    pub async fn checkpoint(self: Arc<Self>, key: Key) -> anyhow::Result<Next> {
        let now = Timestamp::now().into();
        let work = self.index.read().work(&key).filter(|work| !work.is_shared()).and_then(|work| work.checkpoint(now));
        if let Some(work) = work {
            let stored = self.client.replace::<Box<RawValue>>(&WORKS.status_path(&key), &work).await;
            self.cache.put(&stored.context("cannot write the Work's status")?)?;
        }
        Ok(Next::Done)
    }

    /// Gives a hand-written Work the finalizer and permanent id that ours are born with, or lets a deleted one go once
    /// its member is done. The hub does this for agents too: the right to do it would let them change the Work.
    pub async fn settle_finalizer(self: Arc<Self>, key: Key) -> anyhow::Result<Next> {
        let work = {
            let index = self.index.read();
            let work = index.work(&key).filter(|work| !work.is_shared() && index.awaits_finalizer_change(work));
            work.filter(|work| index.fleet().get(work.cluster()).is_some()).map(|tracked| tracked.work.clone())
        };
        match work {
            Some(work) if work.terminating => self.remove_finalizer(&work).await?,
            Some(work) => {
                let (metadata, id) = (work.without_spec().metadata, Some(label::WORK_ID));
                let held = finalizers::hold(&self.client, &self.cache, &metadata, finalizer::WORK, id).await;
                held.context("cannot add the Work's finalizer")?;
            }
            None => {}
        }
        Ok(Next::Done)
    }

    pub async fn remove_finalizer(&self, work: &StoredWork) -> anyhow::Result<()> {
        let metadata = work.without_spec().metadata;
        let released = finalizers::release(&self.client, &self.cache, &metadata, &[finalizer::WORK]).await;
        released.context("cannot remove the Work's finalizer")
    }
}
