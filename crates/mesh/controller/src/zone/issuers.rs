//! The leader keeps an issuer for each Mesh with mutual TLS. It is in a Secret, so the hub is not needed to issue.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use navarch_pki::Validity;
use navarch_runtime::{
    Cache, Client, Controller, Health, Key, Next, Precondition, Queue, Recorder, Resource, Scope, drive,
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::identities;
use super::state::Zone;
use crate::certificates::events::RootEvents;
use crate::certificates::grant::{Applicant, Grant, Issuer, Request};
use crate::certificates::root::Roots;
use crate::certificates::{self, Mesh};
use crate::files;
use crate::global::ROOT_RECHECK;

const SECRET_TYPE: &str = "mesh.navarch.io/issuer";
const SECRET_PREFIX: &str = "navarch-mesh-issuer.";
/// The Secret's entry, named for the version of its format.
const ENTRY: &str = "v1.json";
const WORKERS: usize = 4;

pub struct Issuers {
    pub(super) zone: Arc<Zone>,
    pub(super) client: Client,
    health: Health,
    events: RootEvents,
    /// Only a standalone zone has the roots itself.
    roots: Option<Roots>,
    issuers: Cache<Stored>,
    pub(super) identities: Cache<identities::Stored>,
    /// What the hub was last seen to grant.
    granted: Mutex<Vec<Grant>>,
    /// By Mesh.
    spreading: Mutex<HashMap<String, Spreading>>,
}

#[derive(Deserialize)]
#[serde(from = "Value")]
struct Stored {
    key: Key,
    version: String,
    /// `None` if it is damaged, or of a later format.
    issuer: Option<Issuer>,
}

impl From<Value> for Stored {
    fn from(secret: Value) -> Self {
        let issuer = certificates::entries(&secret).get(ENTRY).and_then(|json| serde_json::from_str(json).ok());
        let version = secret["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned();
        Self { key: Key::of(&secret), version, issuer }
    }
}

/// A grant on its way to the workloads. A new leader starts the wait again.
struct Spreading {
    issued: Timestamp,
    /// The Secrets that are not yet written by it.
    pending: HashSet<Key>,
    written: Option<Instant>,
}

impl Issuers {
    /// The issuers, and the future that keeps them and the accounts' Secrets.
    pub fn new(
        zone: &Arc<Zone>,
        client: &Client,
        roots: Option<Roots>,
        health: &Health,
    ) -> (Arc<Self>, impl Future<Output = Infallible> + use<>) {
        let (events, writer) = Recorder::new(client.clone());
        let issuers = Arc::new(Self {
            zone: zone.clone(),
            client: client.clone(),
            health: health.clone(),
            events: RootEvents::new(events),
            roots,
            issuers: Cache::new(Resource::SECRETS),
            identities: Cache::new(Resource::SECRETS),
            granted: Mutex::default(),
            spreading: Mutex::default(),
        });
        let run = issuers.clone().run();
        (issuers, async { tokio::join!(Box::pin(run), writer).0 })
    }

    async fn run(self: Arc<Self>) -> Infallible {
        let (zone, named) = (&self.zone, Controller::named);
        let (meshes, secrets) = (zone.issuer_queue.open(), zone.identity_queue.open());
        self.subscribe(&secrets);
        let work = async {
            tokio::join!(self.issuers.synced(), self.identities.synced());
            zone.meshes.values().iter().for_each(|mesh| meshes.add(mesh.name.clone()));
            let pods = zone.pods.values();
            pods.iter().filter_map(|pod| pod.account()).for_each(|account| secrets.add(account.secret()));
            tokio::select! {
                never = drive(named("mesh-issuer"), &self.health, &meshes, 1, |it| self.clone().reconcile(it)) => never,
                never = drive(named("mesh-identity"), &self.health, &secrets, WORKERS, |it| self.clone().fill(it)) => never,
            }
        };
        let own = Scope::namespace(&zone.namespace).fields(format!("type={SECRET_TYPE}"));
        let of_accounts = Scope::all().fields(format!("type={}", files::SECRET_TYPE));
        tokio::select! {
            never = self.issuers.run(&self.client, &own) => never,
            never = self.identities.run(&self.client, &of_accounts) => never,
            never = work => never,
        }
    }

    fn subscribe(&self, secrets: &Arc<Queue<Key>>) {
        let (zone, secrets) = (self.zone.clone(), secrets.clone());
        self.identities.subscribe(move |key, _, _| secrets.add(key.clone()));
        self.issuers.subscribe(move |key, _, _| {
            key.name.strip_prefix(SECRET_PREFIX).into_iter().for_each(|mesh| zone.issuer_queue.add(mesh.to_owned()));
            zone.request_queue.add(crate::summary::REQUESTS);
        });
    }

    /// What to ask of the hub, once that is known.
    pub async fn requests(&self) -> anyhow::Result<Vec<Request>> {
        self.issuers.synced().await;
        self.issuers.values().iter().filter_map(|stored| stored.issuer.as_ref()).map(Issuer::request).collect()
    }

    pub fn set_granted(&self, grants: Vec<Grant>) {
        let meshes = Vec::from_iter(grants.iter().map(|grant| grant.mesh.clone()));
        *self.granted.lock() = grants;
        meshes.into_iter().for_each(|mesh| self.zone.issuer_queue.add(mesh));
    }

    pub(super) fn issuer(&self, mesh: &str) -> Option<Issuer> {
        self.issuers.get(&self.key(mesh))?.issuer.clone()
    }

    /// Notes that an account's Secret needs no more work for the grant of that time.
    pub(super) fn mark_written(&self, secret: &Key, issued: Option<Timestamp>) {
        for (mesh, spreading) in self.spreading.lock().iter_mut() {
            let is_current = issued.is_none_or(|issued| issued == spreading.issued);
            if is_current && spreading.pending.remove(secret) && spreading.pending.is_empty() {
                self.zone.issuer_queue.add(mesh.clone());
            }
        }
    }

    fn key(&self, mesh: &str) -> Key {
        Key::new(&self.zone.namespace, format!("{SECRET_PREFIX}{mesh}"))
    }

    fn secrets_of(&self, mesh: &str) -> HashSet<Key> {
        let (stored, pods) = (self.identities.values(), self.zone.pods.values());
        let accounts =
            stored.iter().filter_map(|it| it.account.as_ref()).chain(pods.iter().filter_map(|it| it.account()));
        accounts.filter(|account| account.mesh == mesh).map(files::Account::secret).collect()
    }

    async fn reconcile(self: Arc<Self>, name: String) -> anyhow::Result<Next> {
        let next = self.keep(&name).await;
        // The Mesh's settings may have changed, whatever became of its issuer.
        self.secrets_of(&name).into_iter().for_each(|key| self.zone.identity_queue.add(key));
        next
    }

    async fn keep(&self, name: &str) -> anyhow::Result<Next> {
        let (key, mesh) = (self.key(name), self.zone.meshes.get(&Key::cluster(name)));
        let stored = self.issuers.get(&key);
        let Some((mesh, backend)) = mesh.as_deref().and_then(|mesh| Some((mesh, mesh.backend.as_ref()?))) else {
            self.spreading.lock().remove(name);
            self.publish_expiry(name, None);
            if let Some(stored) = stored {
                self.client.delete(&Resource::SECRETS, &key, Precondition::Version(&stored.version)).await?;
            }
            return Ok(Next::Done);
        };
        let unreadable =
            || format!("cannot read Secret {key}; upgrade this zone, or delete the Secret to have a new one");
        let mut issuer = match &stored {
            Some(stored) => stored.issuer.clone().with_context(unreadable)?,
            None => Issuer::new(name)?,
        };
        if let Some(grant) = self.next_grant(mesh, &issuer).await? {
            issuer.adopt(&grant)?;
        }
        let mut wait = self.roots.is_some().then(|| ROOT_RECHECK.min(backend.spread_time()));
        if let Some(current) = issuer.current.as_mut().filter(|current| !current.settled) {
            match self.written_for(name, current.grant.issued).map(|time| backend.spread_time().saturating_sub(time)) {
                Some(Duration::ZERO) => current.settled = true,
                Some(left) => wait = Some(wait.map_or(left, |wait| wait.min(left))),
                None => {}
            }
        }
        if stored.as_ref().is_none_or(|stored| stored.issuer.as_ref() != Some(&issuer)) {
            self.store(&key, stored.as_deref(), &issuer).await.with_context(|| format!("cannot write Secret {key}"))?;
        }
        self.publish_expiry(name, issuer.current.as_ref().map(|current| &current.grant));
        Ok(wait.map_or(Next::Done, Next::After))
    }

    async fn next_grant(&self, mesh: &Mesh, issuer: &Issuer) -> anyhow::Result<Option<Grant>> {
        let Some(roots) = &self.roots else {
            return Ok(self.granted.lock().iter().find(|grant| grant.mesh == mesh.name).cloned());
        };
        let (request, grant) = (issuer.request()?, issuer.current.as_ref().map(|current| &current.grant));
        let itself = [Applicant { zone: self.zone.name(), request: &request, grant }];
        Ok(roots.grants(&self.client, &self.events, mesh, &itself).await.pop().flatten())
    }

    /// For how long all the Mesh's Secrets have been written by the grant of that time.
    fn written_for(&self, mesh: &str, issued: Timestamp) -> Option<Duration> {
        let mut all = self.spreading.lock();
        if all.get(mesh).is_none_or(|spreading| spreading.issued != issued) {
            all.insert(mesh.to_owned(), Spreading { issued, pending: self.secrets_of(mesh), written: None });
        }
        let spreading = all.get_mut(mesh).filter(|spreading| spreading.pending.is_empty())?;
        Some(spreading.written.get_or_insert_with(Instant::now).elapsed())
    }

    async fn store(&self, key: &Key, stored: Option<&Stored>, issuer: &Issuer) -> anyhow::Result<()> {
        let mut secret = certificates::secret(key, SECRET_TYPE, [(ENTRY, serde_json::to_string(issuer)?.as_str())]);
        let written: Box<RawValue> = match stored {
            None => self.client.create(&Resource::SECRETS, &key.namespace, &secret).await?,
            Some(stored) => {
                secret["metadata"]["resourceVersion"] = stored.version.as_str().into();
                self.client.replace(&Resource::SECRETS.path(key), &secret).await?
            }
        };
        self.issuers.put(&written)?;
        Ok(())
    }

    fn publish_expiry(&self, mesh: &str, grant: Option<&Grant>) {
        let end = grant.and_then(|grant| Validity::of(&grant.chain).ok()).map(|validity| validity.end);
        self.health.expires(&format!("mesh-issuer/{mesh}"), end);
    }
}

/// A replica that no longer leads hears of no renewal.
impl Drop for Issuers {
    fn drop(&mut self) {
        for stored in self.issuers.values() {
            self.publish_expiry(stored.key.name.trim_start_matches(SECRET_PREFIX), None);
        }
    }
}
