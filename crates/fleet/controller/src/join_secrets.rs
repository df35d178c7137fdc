//! Makes the cluster in each labelled Secret a member, and takes it out again when the Secret goes.
//!
//! An annotation on the Cluster names its Secret, and no other Cluster is ever changed. A Secret needs no finalizer, and
//! tools that rotate one by deleting it remove no member.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use navarch_api::Labels;
use navarch_api::cluster::Cluster;
use navarch_api::keys::{annotation, label};
use navarch_membership::follow::{NameLocks, is_failing};
use navarch_membership::join_secret::{JoinSecret, MARKS, SOURCE, source_of};
use navarch_membership::{InvalidRequest, JoinOptions, Joined};
use navarch_runtime::{Cache, Client, Controller, Health, Key, Next, Patch, Precondition, Queue, Recorder};
use navarch_runtime::{Resource, Scope, aside, drive};
use parking_lot::Mutex;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::resources::CLUSTERS;

const WORKERS: usize = 4;
const RETRY: Duration = Duration::from_secs(10);
const RECHECK_FAILING: Duration = Duration::from_secs(30);
/// Only an edit mends an invalid Secret, but its Event would expire.
const REMIND: Duration = Duration::from_secs(600);
/// How long a Secret may be missing or unlabelled before its cluster leaves.
const GRACE: Duration = Duration::from_secs(30);

struct JoinSecrets {
    hub: Client,
    clusters: Arc<Cache<Cluster>>,
    /// Each labelled Secret, with the name that it wants. Its kubeconfig is read only when it is needed.
    secrets: Cache<(Key, String)>,
    events: Arc<Recorder>,
    names: NameLocks,
    ids: NameLocks,
    missing_since: Mutex<HashMap<Key, Instant>>,
}

pub async fn run(hub: &Client, clusters: &Arc<Cache<Cluster>>, events: &Arc<Recorder>, health: &Health) -> Infallible {
    let decode = |json: &str| {
        let secret = JoinSecret(serde_json::from_str(json)?);
        Ok((secret.key(), secret.cluster_name().to_owned()))
    };
    let controller = Arc::new(JoinSecrets {
        hub: hub.clone(),
        clusters: clusters.clone(),
        secrets: Cache::decoding(Resource::SECRETS, decode),
        events: events.clone(),
        names: NameLocks::default(),
        ids: NameLocks::default(),
        missing_since: Mutex::default(),
    });
    let (queue, labelled) = (controller.triggers(), Scope::all().labels(format!("{}=true", label::JOIN)));
    let reconcile = |key| controller.clone().reconcile(key);
    tokio::select! {
        never = controller.secrets.run(hub, &labelled) => never,
        never = drive(Controller::named("join-secret"), health, &queue, WORKERS, reconcile) => never,
    }
}

impl JoinSecrets {
    fn triggers(&self) -> Arc<Queue<Key>> {
        let queue = Arc::<Queue<Key>>::default();
        let changed = queue.clone();
        self.secrets.subscribe(move |key, _, _| changed.add(key.clone()));
        let changed = queue.clone();
        self.clusters.subscribe(move |_, old, new| {
            let inputs = |it: &Arc<Cluster>| Some((source_of(it)?, it.labels().clone(), is_failing(it)));
            let (old, new) = (old.and_then(inputs), new.and_then(inputs));
            if old != new {
                old.into_iter().chain(new).for_each(|(source, ..)| changed.add(source));
            }
        });
        self.clusters.values().iter().filter_map(|cluster| source_of(cluster)).for_each(|source| queue.add(source));
        queue
    }

    async fn reconcile(self: Arc<Self>, key: Key) -> anyhow::Result<Next> {
        let secret = JoinSecret::read(&self.hub, &key).await?;
        let own = self.clusters.values().into_iter().find(|cluster| source_of(cluster).as_ref() == Some(&key));
        let next = match (&secret, own) {
            // Its end is seen by the watch.
            (_, Some(own)) if own.is_terminating() => Next::Done,
            (Some(secret), own) if secret.asks_to_join() => {
                self.join(secret, own.as_deref()).await.unwrap_or_else(|error| {
                    let message = format!("cannot join as {}: {error:#}", secret.cluster_name());
                    self.events.warn(secret.subject(), "JoinFailed", message);
                    Next::After(if error.is::<InvalidRequest>() { REMIND } else { RETRY })
                })
            }
            (_, Some(own)) => return self.leave(&own, &key, secret.as_ref()).await,
            (_, None) => Next::Done,
        };
        self.missing_since.lock().remove(&key);
        Ok(next)
    }

    async fn join(&self, secret: &JoinSecret, own: Option<&Cluster>) -> anyhow::Result<Next> {
        let (key, name) = (secret.key(), secret.cluster_name());
        secret.ensure_admitted(&self.hub).await?;
        secret.check()?;
        if let Some(own) = own.filter(|own| own.name() != name) {
            bail!(
                "it has joined as {}, and a new name would remove its workloads; if you mean that, remove the label {} \
                 until that Cluster is gone",
                own.name(),
                label::JOIN
            );
        }
        let Some(_name) = self.names.try_lock(name) else { return Ok(Next::Retry) };
        let existing = self.stored(name).await?;
        let (labels, version) = (secret.cluster_labels(), secret.version());
        if let Some(existing) = &existing {
            ensure!(
                source_of(existing).as_ref() == Some(&key),
                "the hub has another Cluster {name}; annotate the Secret {}=OTHER-NAME, or if it is this cluster, annotate \
                 the Cluster {SOURCE}={key}",
                annotation::CLUSTER_NAME
            );
            let held = existing.annotation(MARKS.access);
            self.patch(name, MARKS.update(existing, &labels, held)).await?;
            // A cluster that fails may have lost the hub's account, or been rebuilt.
            if held == Some(&version) && !is_failing(existing) {
                return Ok(Next::Done);
            }
        }

        let member = secret.member().await?;
        let id = aside(member.id()).await?;
        let Some(_id) = self.ids.try_lock(&id) else { return Ok(Next::Retry) };
        let annotations = Labels::from([(SOURCE.into(), key.to_string()), (MARKS.access.into(), version.clone())]);
        let options = JoinOptions { labels: labels.clone(), annotations, ..JoinOptions::new(name) };
        let joined = aside(navarch_membership::join(&self.hub, &member, &options)).await?;
        let own = self.stored(name).await?.filter(|own| source_of(own).as_ref() == Some(&key));
        let own = own.context("someone else has joined this cluster meanwhile")?;
        self.patch(name, MARKS.update(&own, &labels, Some(&version))).await?;
        if joined != Joined::Already {
            self.events.note(secret.subject(), "Joined", format!("its cluster has joined as {name}"));
        }
        Ok(if is_failing(&own) { Next::After(RECHECK_FAILING) } else { Next::Done })
    }

    /// `secret` is what now has the name `key`. It does not ask to join.
    async fn leave(&self, own: &Cluster, key: &Key, secret: Option<&JoinSecret>) -> anyhow::Result<Next> {
        let name = own.name();
        let warn = |reason, message: String| self.events.warn(own.public_subject(), reason, message);
        let Some(version) = own.annotation(MARKS.access) else { return Ok(Next::Done) };
        let unchanged = &own.metadata.resource_version;
        let follow = |source: &Key| {
            let annotations = json!({SOURCE: source.to_string(), MARKS.access: null});
            Some(json!({"metadata": {"resourceVersion": unchanged, "annotations": annotations}}))
        };
        // Cluster API does this to renew a kubeconfig. Anyone may delete the new Secret, so that must not count either.
        if secret.is_some_and(|secret| !secret.once_had(version)) {
            self.patch(name, follow(key)).await?;
            self.missing_since.lock().remove(key);
            let fix = format!("label it again, or run `navarch unjoin {name}`");
            warn(
                "SecretReplaced",
                format!("Secret {key} was made again without {}, so the cluster stays; {fix}", label::JOIN),
            );
            return Ok(Next::Done);
        }
        let waited = self.missing_since.lock().entry(key.clone()).or_insert_with(Instant::now).elapsed();
        if waited < GRACE {
            let seconds = GRACE.as_secs();
            warn(
                "Leaving",
                format!("Secret {key} is gone or unlabelled; unless it returns in {seconds} s, the cluster leaves"),
            );
            return Ok(Next::After(GRACE - waited));
        }
        if let Some(successor) = aside(self.successor(own, key)).await {
            self.patch(name, follow(&successor)).await?;
            return Ok(Next::Done);
        }
        // navarch's own writes pass by admission, which would refuse this.
        if own.label(label::DELETION_PROTECTED) == Some(label::DELETION_PROTECTED_ALWAYS) {
            warn(
                "NotLeaving",
                format!("Secret {key} is gone or unlabelled, but the Cluster has {}", label::DELETION_PROTECTED),
            );
            return Ok(Next::After(REMIND));
        }
        let only_if = Precondition::Version(unchanged.as_deref().unwrap_or_default());
        self.hub.delete(&CLUSTERS, &Key::cluster(name), only_if).await.context("cannot delete the Cluster")?;
        Ok(Next::Done)
    }

    /// Another Secret for the same cluster under the same name, as when one is renamed or moved.
    async fn successor(&self, own: &Cluster, earlier: &Key) -> Option<Key> {
        self.secrets.synced().await;
        for labelled in self.secrets.values() {
            let (key, name) = &*labelled;
            let id = async {
                let secret = JoinSecret::read(&self.hub, key).await?.context("it is gone")?;
                secret.ensure_admitted(&self.hub).await?;
                secret.member().await?.id().await
            };
            if name == own.name() && key != earlier && id.await.is_ok_and(|id| id == own.spec.id) {
                return Some(key.clone());
            }
        }
        None
    }

    async fn stored(&self, name: &str) -> anyhow::Result<Option<Arc<Cluster>>> {
        let cluster = self.hub.get::<Box<RawValue>>(&CLUSTERS, &Key::cluster(name)).await?;
        Ok(cluster.map(|cluster| self.clusters.put(&cluster)).transpose()?)
    }

    async fn patch(&self, name: &str, patch: Option<Value>) -> anyhow::Result<()> {
        if let Some(patch) = patch {
            let patched =
                self.hub.patch::<Box<RawValue>>(&CLUSTERS.path(&Key::cluster(name)), Patch::Merge, &patch).await;
            self.clusters.put(&patched.context("cannot update the Cluster")?)?;
        }
        Ok(())
    }
}
