//! A folder in which only `navarch serve` runs, for a hub that was taken over. `down` stops it like any fleet.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use navarch_hub::hub::{Endpoint, Serving};
use serde::{Deserialize, Serialize};

use crate::folder::{self, Folder};
use crate::layout::SERVE;
use crate::process::{Executable, Launch, Processes, Stage, ensure_ports_free, own_executable};
use crate::state::Ports;
use crate::{Note, Refusal, wait};

const GRACE: Duration = Duration::from_secs(15);

/// The folder, locked.
pub struct Standalone {
    folder: Folder,
    state: State,
}

#[derive(Serialize, Deserialize)]
struct State {
    /// The UID of the hub's namespace `kube-system`.
    hub: String,
    ports: Ports,
}

impl Standalone {
    /// Opens the folder of `hub`, or starts one if nothing else is there.
    pub async fn claim(dir: &Path, hub: &str) -> anyhow::Result<Self> {
        let folder = Folder::claim(dir).await?;
        let stored = load(&folder)?;
        if folder.read(folder::STATE)?.is_some() || stored.as_ref().is_some_and(|state| state.hub != hub) {
            bail!(Refusal(format!("{} belongs to another hub; give --local a new or empty folder", folder.root())));
        }
        let state = stored.unwrap_or_else(|| State { hub: hub.to_owned(), ports: Ports::default() });
        folder.store(folder::TAKEOVER, &state)?;
        Ok(Self { folder, state })
    }

    /// Stops the `serve` of `hub` in `dir`, and returns whether that is its folder.
    pub async fn stop(dir: &Path, hub: &str) -> anyhow::Result<bool> {
        if !dir.join(folder::TAKEOVER).exists() {
            return Ok(false);
        }
        let Some(folder) = Folder::open(dir).await? else { return Ok(false) };
        if load(&folder)?.is_none_or(|state| state.hub != hub) {
            return Ok(false);
        }
        let mut processes = Processes::load(&folder)?;
        processes.forget_ended().await;
        processes.stop(&processes.names(), GRACE).await?;
        processes.store()?;
        Ok(true)
    }

    pub fn path(&self) -> &str {
        self.folder.root()
    }

    /// Returns once a `serve` with this kubeconfig and these further `flags` is ready.
    pub async fn start(
        &mut self,
        kubeconfig: &str,
        flags: &BTreeMap<String, String>,
        note: Note,
    ) -> anyhow::Result<Serving> {
        let (folder, ports) = (&self.folder, &mut self.state.ports);
        let (port, metrics) = (ports.get(SERVE)?, ports.get("navarch-metrics")?);
        folder.store(folder::TAKEOVER, &self.state)?;
        let subfolder = format!("{}/{SERVE}", folder::PKI);
        let pki = folder.path(&subfolder);
        let issued = Serving::issue(Endpoint::Loopback { port }, folder.read_all(&subfolder)?);
        let (serving, mut files) = issued
            .with_context(|| format!("the keys in {pki} are damaged (delete that folder to have new ones made)"))?;
        files.insert("hub.kubeconfig".to_owned(), kubeconfig.to_owned());
        // In reverse order, each `.key` comes before its `.crt`.
        files.iter().rev().try_for_each(|(name, text)| folder.write(&format!("{subfolder}/{name}"), text))?;

        let mut args = vec![
            "serve".to_owned(),
            format!("--kubeconfig={pki}/hub.kubeconfig"),
            format!("--listen=127.0.0.1:{port}"),
            format!("--tls-cert-file={pki}/tls.crt"),
            format!("--tls-private-key-file={pki}/tls.key"),
            format!("--metrics-listen=127.0.0.1:{metrics}"),
        ];
        args.extend(flags.iter().map(|(flag, value)| format!("--{flag}={value}")));
        let build = crate::up::build_id()?;
        let launch = Launch::new(SERVE, Executable::Navarch, Stage::Client, args, files.values().chain([&build]));
        let launch = launch.listening_on([port, metrics]);

        let mut processes = Processes::load(folder)?;
        processes.forget_ended().await;
        processes.stop(&processes.outdated(std::slice::from_ref(&launch)), GRACE).await?;
        if !processes.is_running(SERVE) {
            ensure_ports_free(&launch, folder).await?;
            note(&format!("Starting {SERVE}, whose log is in {}", folder.path(folder::LOGS)));
            processes.start(&launch, &own_executable()?)?;
        }
        let ready = wait::until(SERVE, note, async || wait::says_ready((Ipv4Addr::LOCALHOST, metrics).into()).await);
        processes.watching(ready).await?;
        Ok(serving)
    }
}

fn load(folder: &Folder) -> anyhow::Result<Option<State>> {
    folder.load(folder::TAKEOVER).with_context(|| format!("cannot use {}", folder.path(folder::TAKEOVER)))
}
