//! Starts whatever part of a fleet is not running, and waits until all of it is ready.
//!
//! A run that fails or is interrupted stops what it started itself, and leaves alone what it found running.

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use jiff::Timestamp;

use crate::folder::{self, Folder};
use crate::layout::{Layout, SERVE, SIMULATOR};
use crate::process::{Launch, Processes, Stage, Vanished, ensure_ports_free, own_executable};
use crate::programs::{KUBECTL, Package, Sources};
use crate::setup::{Join, Setup};
use crate::state::{Nodes, Shape, State};
use crate::{Note, Refusal, shell, wait};

const EXAMPLE: &str = include_str!("../../../../examples/quickstart.yaml");

/// A server that is still starting may ignore the request to stop, and has no work to finish.
const GRACE: Duration = Duration::from_secs(3);

/// Nothing is renewed while `up` holds the folder, so what it issues must outlast it.
const SHORTEST_LIFETIME: Duration = Duration::from_secs(600);

/// A new etcd sets aside two files of 64 MB for its log.
const ETCD_MIB: u64 = 150;

/// API servers give up if their start takes too long, which it would if dozens shared the processors.
const API_SERVERS_AT_ONCE: usize = 6;

/// A fleet that is ready.
#[derive(Debug)]
pub struct Running {
    pub members: u8,
    pub nodes: Nodes,
    pub mesh: bool,
    pub dir: String,
    pub kubeconfig: String,
    pub example: String,
    pub logs: String,
    pub metrics: SocketAddr,
    pub kubectl: Option<PathBuf>,
}

/// Brings up the fleet in `dir`, unless `interrupted` completes first.
pub async fn up(
    dir: &Path,
    shape: Shape,
    interrupted: impl Future<Output = ()>,
    note: Note,
) -> anyhow::Result<Running> {
    let folder = Folder::claim(dir).await?;
    if folder.read(folder::TAKEOVER)?.is_some() {
        let (dir, navarch) = (shell::quoted(folder.root()), shell::navarch());
        bail!(Refusal(format!(
            "{dir} serves a hub that was taken over; start it with `{navarch} migrate --local {dir}`"
        )));
    }
    let state = State::load(&folder, shape)?;
    let mut run = Run { folder: &folder, state, processes: Processes::load(&folder)?, note };
    let outcome = tokio::select! {
        biased;
        () = interrupted => Err(anyhow!("interrupted; run the same command again to carry on")),
        outcome = run.until_ready() => outcome,
    };
    match outcome {
        Ok(running) => Ok(running),
        Err(error) => Err(run.roll_back(error).await),
    }
}

struct Run<'a> {
    folder: &'a Folder,
    state: State,
    processes: Processes<'a>,
    note: Note,
}

impl Run<'_> {
    async fn until_ready(&mut self) -> anyhow::Result<Running> {
        let layout = loop {
            let layout = self.prepare().await?;
            match self.start_all(&layout).await {
                // It was already shutting down when this run found it running.
                Err(error) if error.is::<Vanished>() => {}
                outcome => break outcome.map(|()| layout)?,
            }
        };
        Ok(Running {
            members: self.state.members,
            nodes: self.state.nodes,
            mesh: self.state.mesh,
            dir: self.folder.root().to_owned(),
            kubeconfig: self.folder.path(folder::KUBECONFIG),
            example: self.folder.path(folder::EXAMPLE),
            logs: self.folder.path(folder::LOGS),
            metrics: layout.metrics,
            kubectl: self.state.programs.get(KUBECTL).cloned(),
        })
    }

    /// Brings the folder up to date, and stops the processes that no longer match it.
    async fn prepare(&mut self) -> anyhow::Result<Layout> {
        for (name, pid) in self.processes.forget_ended().await {
            (self.note)(&format!("{name} (PID {pid}) is no longer running"));
        }
        self.find_programs().await?;
        let lifetime = self.state.certificate_lifetime().max(SHORTEST_LIFETIME).try_into()?;
        let layout = Layout::write(self.folder, &mut self.state, Timestamp::now(), lifetime)?;
        self.state.store(self.folder)?;
        if self.folder.read(folder::EXAMPLE)?.is_none() {
            self.folder.write(folder::EXAMPLE, EXAMPLE)?;
        }
        let outdated = self.processes.outdated(&layout.launches);
        if !outdated.is_empty() {
            (self.note)(&format!("Stopping {}, whose certificates or flags have changed", outdated.join(", ")));
            self.processes.stop(&outdated, GRACE).await?;
        }
        // These would go on backing off for minutes, and leave the pods of what is deleted meanwhile. In a real cluster
        // they lose their Leases with the API server, and are restarted.
        let stranded = layout.stranded(|name| self.processes.is_running(name));
        if !stranded.is_empty() {
            (self.note)(&format!("Stopping {}, to start them again with their API server", stranded.join(", ")));
            self.processes.stop(&stranded, GRACE).await?;
        }
        self.processes.store()?;
        Ok(layout)
    }

    async fn find_programs(&mut self) -> anyhow::Result<()> {
        let sources = Sources::from_env(self.note);
        for package in [Package::Etcd, Package::Servers, Package::Client] {
            let programs = &mut self.state.programs;
            if package.commands().iter().all(|command| programs.get(*command).is_some_and(|path| path.is_file())) {
                continue;
            }
            // The fleet runs without kubectl, so a search that failed need not slow down the repair of one.
            if package == Package::Client && !self.processes.names().is_empty() {
                programs.remove(KUBECTL);
                continue;
            }
            match sources.find(package, programs).await {
                Ok(found) => programs.extend(found),
                Err(error) if package == Package::Client => {
                    programs.remove(KUBECTL);
                    (self.note)(&format!("Going on without kubectl: {error:#}"));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn start_all(&mut self, layout: &Layout) -> anyhow::Result<()> {
        let build = build_id()?;
        let missing: Vec<&Launch> =
            layout.launches.iter().filter(|launch| !self.processes.is_running(&launch.name)).collect();
        self.check_room(&missing)?;
        for launch in &missing {
            ensure_ports_free(launch, self.folder).await?;
        }
        if self.state.set_up_by.as_ref() == Some(&build) && matches!(missing[..], [only] if only.name == SERVE) {
            return self.restart_serve(layout, &missing).await;
        }
        self.set_up(layout, &missing).await?;
        self.state.set_up_by = Some(build);
        self.state.store(self.folder)
    }

    /// No change reaches the members while `serve` is down, so it starts first, and the hub's objects go unchecked.
    async fn restart_serve(&mut self, layout: &Layout, serve: &[&Launch]) -> anyhow::Result<()> {
        self.start(serve)?;
        let setup = Setup::new(layout, self.note).await?;
        self.processes.watching(setup.await_serve()).await?;
        self.processes.watching(setup.join(Join::Missing)).await
    }

    async fn set_up(&mut self, layout: &Layout, missing: &[&Launch]) -> anyhow::Result<()> {
        let setup = Setup::new(layout, self.note).await?;
        let in_stage = |stage| missing.iter().copied().filter(|launch| launch.stage == stage).collect::<Vec<_>>();
        self.start_servers(&in_stage(Stage::Store), &in_stage(Stage::ApiServer), &setup).await?;
        // The garbage collector looks for new kinds only twice a minute, so the CRDs come before it starts.
        self.processes.watching(setup.install()).await?;
        self.start(&in_stage(Stage::Client))?;
        if missing.iter().any(|launch| launch.name == SIMULATOR) {
            self.processes.watching(setup.await_nodes()).await?;
        }
        self.processes.watching(setup.await_controllers()).await?;
        self.processes.watching(setup.await_metrics()).await?;
        self.processes.watching(setup.await_serve()).await?;
        self.processes.watching(setup.await_zones()).await?;
        self.processes.watching(setup.join(Join::All)).await?;
        // Later on, the user may have deleted the default Mesh.
        if layout.mesh && self.state.set_up_by.is_none() {
            self.processes.watching(setup.await_federation()).await?;
        }
        Ok(())
    }

    async fn start_servers(
        &mut self,
        stores: &[&Launch],
        servers: &[&Launch],
        setup: &Setup<'_>,
    ) -> anyhow::Result<()> {
        self.start(stores)?;
        for store in stores {
            for &port in &store.ports {
                self.processes
                    .watching(wait::until(&store.name, self.note, async || wait::listens(port).await))
                    .await?;
            }
        }
        for batch in servers.chunks(API_SERVERS_AT_ONCE) {
            self.start(batch)?;
            self.processes
                .watching(setup.await_api_servers(|name| batch.iter().any(|launch| launch.name == name)))
                .await?;
        }
        self.processes.watching(setup.await_api_servers(|_| true)).await
    }

    fn start(&mut self, launches: &[&Launch]) -> anyhow::Result<()> {
        if !launches.is_empty() {
            let names: Vec<_> = launches.iter().map(|launch| launch.name.as_str()).collect();
            (self.note)(&format!("Starting {}", names.join(", ")));
        }
        launches.iter().try_for_each(|launch| self.processes.start(launch, &launch.locate(&self.state.programs)?))
    }

    fn check_room(&self, missing: &[&Launch]) -> anyhow::Result<()> {
        let has_data = |name| Path::new(&self.folder.path(folder::DATA)).join(name).exists();
        let new_stores = missing.iter().filter(|launch| launch.stage == Stage::Store && !has_data(&launch.name));
        let needed = new_stores.count() as u64 * ETCD_MIB;
        if let Some(free) = self.free_mib().filter(|free| *free < needed) {
            let path = self.folder.root();
            bail!(
                "not enough disk space: {path} has {free} MiB free, and etcd needs {needed} MiB; \
                 free some, or use another --dir"
            );
        }
        Ok(())
    }

    fn free_mib(&self) -> Option<u64> {
        self.folder.free_bytes().map(|bytes| bytes >> 20)
    }

    async fn roll_back(mut self, mut error: anyhow::Error) -> anyhow::Error {
        // On a full disk a process may be unable to log why it ended.
        if self.free_mib() == Some(0) {
            error = error.context(format!("the disk that holds {} is full", self.folder.root()));
        }
        let started = self.processes.started_now();
        if !started.is_empty() {
            (self.note)("Stopping what this run started");
            // A record of a process that has ended misleads nobody, so failing to update the records is no matter.
            match self.processes.stop(&started, GRACE).await {
                Ok(()) => drop(self.processes.store()),
                Err(stuck) => (self.note)(&format!("{stuck:#}; `navarch down` will try again")),
            }
        }
        error
    }
}

/// Tells one build from another, since the hub's own objects come with the build.
pub fn build_id() -> anyhow::Result<String> {
    let file = own_executable()?.metadata().context("cannot find navarch's own executable")?;
    Ok(format!("{}-{}-{}", env!("CARGO_PKG_VERSION"), file.len(), file.mtime()))
}
