//! Brings a hub back from a file: its keys, then etcd alone, then the data, and only then the rest.
//!
//! Each [`Stage`] is noted beside the keys, so the same command carries on after an interruption at any point.

use std::path::Path;

use anyhow::{Context, bail};
use navarch_api::Time;
use navarch_controlplane::objects::secret;
use navarch_etcd::archive::{Identities, Kind, Loading};
use navarch_etcd::{Etcd, Reader, Writer};
use navarch_hosted::backup::{cluster_id, cluster_id_in};
use navarch_membership::{InvalidRequest, objects};
use navarch_runtime::{Client, Key, Resource};
use serde::de::IgnoredAny;

use super::{Header, Stage};
use crate::pods::converge::start_etcd;
use crate::pods::encryption::{self, Keyring};
use crate::pods::etcd::{client, gate};
use crate::pods::key_secret::{KeySecret, annotations};
use crate::pods::record::Record;
use crate::pods::{Hub, Names, Report, ServiceType, Waiter, cause, host, hosting, preflight, versions};

/// It is never rotated, so it tells one hub from another.
const IDENTITY: &str = "service-account.key";
/// Keys of etcd that are not restored, since the hub writes them again.
const LEFT_OUT: [&[u8]; 3] = [
    // It would keep an authority that has been retired since the backup.
    b"configmaps/kube-system/extension-apiserver-authentication",
    // Their holders are gone, and the next would wait for them.
    b"leases/karmada-system/navarch",
    b"leases/kube-system/kube-controller-manager",
];

/// A file that has been checked from end to end.
pub struct Backup {
    file: Loading,
    header: Header,
}

/// What a restore does if it finds a hub, or data in its etcd.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExistingData {
    Refuse,
    Overwrite,
    /// Only the keys and the description come from the backup.
    Keep,
}

impl Backup {
    pub fn open(path: &Path, identities: &Identities) -> Result<Self, InvalidRequest> {
        let (file, header) = navarch_hosted::backup::open(path, Kind::Hub, identities)?;
        Ok(Self { file, header })
    }

    pub fn is_encrypted(&self) -> bool {
        self.file.is_encrypted()
    }

    pub fn origin(&self) -> &Names {
        &self.header.record.hub.names
    }

    pub fn created(&self) -> Time {
        self.header.created
    }

    pub fn revision(&self) -> i64 {
        self.header.revision
    }

    /// Where users and agents reached the hub.
    pub fn url(&self) -> String {
        self.header.record.endpoint.url(&self.header.record.hub)
    }

    /// The saved description, for a hub called `names`.
    pub fn hub(&self, names: &Names) -> Hub {
        let Record { hub, endpoint, .. } = &self.header.record;
        let mut hub = Hub { names: names.clone(), owner: None, ..hub.clone() };
        // Kubeconfigs and agents hold the port, even if the host chose it.
        if let (ServiceType::NodePort, Some((_, port))) = (hub.service.r#type, &endpoint.outside) {
            hub.service.node_port.get_or_insert(*port);
        }
        hub
    }

    /// Returns once `hub` is ready.
    pub async fn restore(mut self, waiter: &Waiter, hub: &Hub, existing: ExistingData) -> anyhow::Result<Report> {
        let (host, names) = (&waiter.host, &hub.names);
        let stage = self.begin(host, hub, existing).await?;
        if !stage.has_data() {
            if stage == Stage::Loading {
                stop_all_but_etcd(waiter, names).await?;
            }
            let start = async || {
                if existing != ExistingData::Keep {
                    gate::reopen(host, hub).await?;
                }
                start_etcd(host, hub, &waiter.reach, &self.header.record.endpoint).await
            };
            let hub = &waiter.until(start).await?;
            let etcd = client::connect(host, hub, &waiter.reach).await?;
            if stage == Stage::Begun {
                self.check_data(&etcd, hub, existing).await?;
            }
            if existing != ExistingData::Keep {
                self.load(waiter, &etcd, hub).await?;
            }
            let loaded = Stage::Loaded(self.id()).to_string();
            KeySecret::read(host, names).await?.annotate(host, Stage::ANNOTATION, Some(&loaded)).await?;
        }
        waiter.converge(hub).await
    }

    fn id(&self) -> String {
        format!("{}@{}", self.header.revision, self.header.created)
    }

    /// Refuses, having changed nothing, or brings the keys back and says where to carry on.
    async fn begin(&self, host: &Client, hub: &Hub, existing: ExistingData) -> anyhow::Result<Stage> {
        let (names, namespace) = (&hub.names, &hub.names.namespace);
        hub.validate()?;
        versions::check_opens(hub, &self.header.record)?;
        self.check_runs_nowhere_else(host, names).await?;
        if hub.hosting {
            hosting::check_is_alone(host, names).await?;
        }
        let (stored, secret) = (Record::read(host, names).await?, KeySecret::find(host, names).await?);
        let before = stored.as_ref().map(|record| &record.hub);
        preflight::check_names_are_free(host, hub, before).await?;
        let first = if existing == ExistingData::Overwrite { Stage::Loading } else { Stage::Begun };

        let Some(whole) = secret.as_ref().filter(|secret| secret.has_encryption_key() || !secret.belongs_to(names))
        else {
            let has_remains = stored.is_some() || preflight::has_volumes(host, &names.key(names.etcd())).await?;
            if has_remains && existing != ExistingData::Keep {
                bail!(InvalidRequest(format!(
                    "namespace {namespace} holds a hub that has lost its keys; pass --keep-data to give them back, or \
                     delete it with `navarch deinit -n {namespace} --purge-data`"
                )));
            }
            self.write_keys(host, hub, secret.as_ref(), &first).await?;
            return Ok(first);
        };
        // The first try of --keep-data may have been with the wrong file.
        let is_retry = existing == ExistingData::Keep && Stage::of(whole)? == Some(Stage::Begun);
        if !self.is_of(whole) && !is_retry {
            bail!(InvalidRequest(format!(
                "namespace {namespace} holds another hub than the backup's; choose another namespace, or delete that \
                 hub with `navarch deinit -n {namespace} --purge-data`"
            )));
        }
        match (Stage::of(whole)?, existing) {
            // This may be another backup than the first try's, with later keys.
            (Some(Stage::Begun), _) => self.write_keys(host, hub, Some(whole), &first).await?,
            (_, ExistingData::Overwrite) => {
                versions::check(host, hub, stored.as_ref()).await?;
                if before.is_some() {
                    preflight::check(host, hub, before).await?;
                }
                whole.annotate(host, Stage::ANNOTATION, Some(&first.to_string())).await?;
            }
            (Some(Stage::Loaded(id)), _) if id == self.id() => return Ok(Stage::Loaded(id)),
            (Some(Stage::Loading), ExistingData::Refuse) => return Ok(Stage::Loading),
            (Some(Stage::Loading), ExistingData::Keep) => {
                bail!(InvalidRequest(
                    "an unfinished restore may have left half of the data; leave out --keep-data".into()
                ))
            }
            _ => bail!(InvalidRequest(format!(
                "namespace {namespace} still holds this hub; `navarch init -n {namespace}` starts it with the data that \
                 it has, and --overwrite replaces that with the backup"
            ))),
        }
        Ok(first)
    }

    fn is_of(&self, secret: &KeySecret) -> bool {
        secret.files.get(IDENTITY) == self.header.keys.get(IDENTITY)
    }

    /// Two hubs would undo each other's work in the members.
    async fn check_runs_nowhere_else(&self, host: &Client, names: &Names) -> anyhow::Result<()> {
        let origin = self.origin();
        if origin == names {
            return Ok(());
        }
        let is_running = host::get(host, &Resource::DEPLOYMENTS, &origin.key(origin.api_server())).await?.is_some();
        if is_running && KeySecret::find(host, origin).await?.is_none_or(|secret| self.is_of(&secret)) {
            bail!(InvalidRequest(format!(
                "this hub still runs in namespace {0}, and two would fight over the members; remove it first with \
                 `navarch deinit -n {0}`",
                origin.namespace
            )));
        }
        Ok(())
    }

    async fn write_keys(
        &self,
        host: &Client,
        hub: &Hub,
        live: Option<&KeySecret>,
        stage: &Stage,
    ) -> anyhow::Result<()> {
        let (keys, stage) = (&self.header.keys, stage.to_string());
        if let Some(live) = live {
            return live.replace(host, keys, Stage::ANNOTATION, &stage).await;
        }
        objects::ensure_namespace(host, &hub.names.namespace).await?;
        let mut object = hub.secret(&hub.names.keys(), secret(keys));
        object["metadata"]["annotations"] = annotations(Stage::ANNOTATION, Some(&stage));
        let created = host.create::<IgnoredAny>(&Resource::SECRETS, &hub.names.namespace, &object).await;
        created.map(drop).with_context(|| format!("cannot write Secret {}", Key::of(&object)))
    }

    /// A host path or an external etcd outlasts a purge, and may be another hub's.
    async fn check_data(&mut self, etcd: &Etcd, hub: &Hub, existing: ExistingData) -> anyhow::Result<()> {
        let folder = hub.etcd_folder();
        let problem = match (etcd.has_keys(&folder).await.context("cannot read its etcd")?, existing) {
            (false, ExistingData::Keep) => format!("etcd has nothing under {folder} to keep; leave out --keep-data"),
            (false, _) => return Ok(()),
            (true, ExistingData::Keep) => return self.check_opens(etcd, hub).await,
            (true, _) => format!(
                "etcd already has data under {folder}; pass --keep-data to run the hub on that, or --overwrite to \
                 replace it with the backup"
            ),
        };
        bail!(InvalidRequest(problem))
    }

    /// Whether the backup's keys are those of the data that etcd has.
    async fn check_opens(&mut self, etcd: &Etcd, hub: &Hub) -> anyhow::Result<()> {
        let (folder, mut id) = (hub.etcd_folder(), None);
        let mut data = Reader::open(etcd, &folder).await?;
        while let Some(page) = data.page().await? {
            id = id.or_else(|| page.iter().find_map(cluster_id));
        }
        if id != cluster_id_in(&mut self.file)? {
            bail!(InvalidRequest(format!("the data under {folder} is another hub's; use a backup of that hub")));
        }
        // One that the user wrote is the user's to judge.
        let Ok(keyring) = Keyring::read(&self.header.keys) else { return Ok(()) };
        if let Some(key) = client::encrypted_with(etcd, hub, |name| !keyring.has(name)).await?.first() {
            bail!(InvalidRequest(format!(
                "the backup lacks the encryption key of {folder}{key}; use one made since the last rotation, or pass \
                 --overwrite"
            )));
        }
        Ok(())
    }

    async fn load(&mut self, waiter: &Waiter, etcd: &Etcd, hub: &Hub) -> anyhow::Result<()> {
        // A hub that is overwritten keeps the authority that its clients trust, and needs only the key to this data.
        let secret = KeySecret::read(&waiter.host, &hub.names).await?;
        let mut files = secret.files.clone();
        let key = self.header.keys.get(encryption::FILE).context("the backup has no encryption key")?;
        files.insert(encryption::FILE.to_owned(), key.clone());
        secret.replace(&waiter.host, &files, Stage::ANNOTATION, &Stage::Loading.to_string()).await?;
        secret.annotate(&waiter.host, encryption::MARK, None).await?;

        waiter.say("writing the data to etcd");
        let failed = "cannot write to etcd; run `navarch restore` again";
        etcd.clear(&hub.etcd_folder()).await.context(failed)?;
        let mut writer = Writer::new(etcd, &hub.etcd_folder());
        while let Some(mut page) = self.file.page().context("cannot read the backup again")? {
            page.retain(|entry| !LEFT_OUT.contains(&entry.key.as_slice()));
            writer.write(page).await.context(failed)?;
        }
        Ok(())
    }
}

async fn stop_all_but_etcd(waiter: &Waiter, names: &Names) -> anyhow::Result<()> {
    let workloads = [names.certificate_rotator(), names.navarch(), names.kube_controller_manager(), names.api_server()];
    let workloads = workloads.map(|name| names.key(name));
    let stop = async || {
        for workload in &workloads {
            host::delete(&waiter.host, &Resource::DEPLOYMENTS, workload).await?;
        }
        cause::old_pod(&waiter.host, &workloads, |_| true).await
    };
    waiter.until(stop).await
}
