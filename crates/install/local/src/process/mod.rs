//! The fleet's processes, which outlive the `up` that starts them.
//!
//! A process is on record before its program runs, so even a killed `up` leaves none that `down` cannot find. Only a
//! process whose recorded identity still holds is ever signalled. `pids.json` is written for others, and never read.

mod identity;
mod launch;
mod log;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use self::identity::{Identity, Liveness};
pub use self::launch::{Executable, Launch, Stage, own_executable};
use self::log::Log;
use crate::folder::{self, Folder};
use crate::shell;
use crate::state::is_free;

const POLL: Duration = Duration::from_millis(5);

/// How long a killed process may take to go. Only one that is stuck in the kernel takes this long.
const KILL_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Processes<'a> {
    folder: &'a Folder,
    table: ProcessTable,
    /// Those that this run started.
    children: BTreeMap<String, (Child, Log)>,
}

/// The content of `processes.json`.
#[derive(Serialize, Deserialize)]
struct ProcessTable {
    /// A moved folder keeps its inode, and so its processes. A copy has neither the inode nor the path.
    folder: String,
    inode: u64,
    processes: BTreeMap<String, Record>,
}

#[derive(Serialize, Deserialize)]
struct Record {
    #[serde(flatten)]
    identity: Identity,
    stage: Stage,
    fingerprint: String,
}

/// A process of an earlier `up` ended during this one.
#[derive(Debug, thiserror::Error)]
#[error("{0} stopped while it was being waited for")]
pub struct Vanished(String);

impl<'a> Processes<'a> {
    pub fn load(folder: &'a Folder) -> anyhow::Result<Self> {
        let stored: Option<ProcessTable> = folder.load(folder::PROCESSES).with_context(|| {
            let (path, pids) = (folder.path(folder::PROCESSES), folder::PIDS);
            format!("cannot use {path} (stop the processes in {pids} yourself, then delete it)")
        })?;
        let (path, inode) = (folder.root().to_owned(), folder.inode()?);
        let own = stored.filter(|table| table.folder == path || table.inode == inode);
        let processes = own.map(|table| table.processes).unwrap_or_default();
        Ok(Self { folder, table: ProcessTable { folder: path, inode, processes }, children: BTreeMap::new() })
    }

    /// Forgets the processes that have ended, and returns their names and former PIDs.
    pub async fn forget_ended(&mut self) -> Vec<(String, u32)> {
        let ending = |record: &Record| record.identity.liveness() == Liveness::Dying;
        // A dying process still holds its ports.
        poll(KILL_TIMEOUT, || !self.table.processes.values().any(ending)).await;
        let ended = self.table.processes.extract_if(.., |_, record| record.identity.liveness() != Liveness::Running);
        ended.map(|(name, record)| (name, record.identity.pid)).collect()
    }

    /// The processes that run with other arguments or credentials than `wanted` gives them.
    pub fn outdated(&self, wanted: &[Launch]) -> Vec<String> {
        let differs = |launch: &&Launch| {
            self.table.processes.get(&launch.name).is_some_and(|record| record.fingerprint != launch.fingerprint)
        };
        wanted.iter().filter(differs).map(|launch| launch.name.clone()).collect()
    }

    pub fn is_running(&self, name: &str) -> bool {
        self.table.processes.contains_key(name)
    }

    /// Unlike [`is_running`](Self::is_running), this looks at the process and not at the record.
    pub fn is_alive(&self, name: &str) -> bool {
        self.table.processes.get(name).is_some_and(|record| record.identity.liveness() == Liveness::Running)
    }

    pub fn names(&self) -> Vec<String> {
        self.table.processes.keys().cloned().collect()
    }

    pub fn started_now(&self) -> Vec<String> {
        self.children.keys().cloned().collect()
    }

    pub fn start(&mut self, launch: &Launch, program: &Path) -> anyhow::Result<()> {
        let name = &launch.name;
        let (log, output) = Log::open(self.folder, name)?;
        let (child, gate) =
            launch.spawn_held(program, self.folder.root(), output).with_context(|| format!("cannot start {name}"))?;
        let identity = Identity::of(child.id()).with_context(|| format!("cannot find the new process of {name}"))?;
        self.children.insert(name.clone(), (child, log));
        let record = Record { identity, stage: launch.stage, fingerprint: launch.fingerprint.clone() };
        self.table.processes.insert(name.clone(), record);
        self.store()?;
        gate.open().with_context(|| format!("cannot start {name}"))
    }

    /// Runs `work`, unless one of the processes ends first.
    pub async fn watching(&mut self, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
        let mut work = std::pin::pin!(work);
        loop {
            let outcome = tokio::time::timeout(Duration::from_millis(100), &mut work).await;
            // A death explains a failure better than the refused connection that follows from it.
            self.check()?;
            if let Ok(outcome) = outcome {
                return outcome;
            }
        }
    }

    /// Fails if one of the processes has ended, quoting its log.
    fn check(&mut self) -> anyhow::Result<()> {
        for (name, (child, log)) in &mut self.children {
            if let Some(status) = child.try_wait()? {
                bail!("{name} stopped ({status}): {}", log.summary());
            }
        }
        let mut earlier = self.table.processes.iter().filter(|(name, _)| !self.children.contains_key(*name));
        match earlier.find(|(_, record)| record.identity.liveness() != Liveness::Running) {
            Some((name, _)) => Err(anyhow!(Vanished(name.clone()))),
            None => Ok(()),
        }
    }

    /// Stops the named processes, clients before their servers. Each stage has `grace` before it is killed.
    ///
    /// This writes nothing, so it works on a full disk.
    pub async fn stop(&mut self, names: &[String], grace: Duration) -> anyhow::Result<()> {
        // A frozen process would neither see its signal nor answer the clients that are saying goodbye.
        self.signal(names, Signal::CONT);
        for stage in [Stage::Client, Stage::ApiServer, Stage::Store] {
            let in_stage = |name: &&String| self.table.processes.get(*name).is_some_and(|record| record.stage == stage);
            let group: Vec<String> = names.iter().filter(in_stage).cloned().collect();
            for (signal, timeout) in [(Signal::TERM, grace), (Signal::KILL, KILL_TIMEOUT)] {
                self.signal(&group, signal);
                poll(timeout, || self.identities(&group).all(|process| process.liveness() == Liveness::Gone)).await;
            }
        }
        if let Some(stuck) = self.identities(names).find(|process| process.liveness() != Liveness::Gone) {
            bail!("process {} does not end, even when it is killed", stuck.pid);
        }
        for name in names {
            self.table.processes.remove(name);
            if let Some((mut child, _)) = self.children.remove(name) {
                child.wait()?;
            }
        }
        Ok(())
    }

    /// Makes `processes.json` and `pids.json` say what runs.
    pub fn store(&self) -> anyhow::Result<()> {
        if self.table.processes.is_empty() {
            return [folder::PIDS, folder::PROCESSES].into_iter().try_for_each(|name| self.folder.remove(name));
        }
        self.folder.store(folder::PROCESSES, &self.table)?;
        let pids: BTreeMap<_, _> =
            self.table.processes.iter().map(|(name, record)| (name, record.identity.pid)).collect();
        self.folder.write(folder::PIDS, &(serde_json::to_string_pretty(&pids)? + "\n"))
    }

    fn identities(&self, names: &[String]) -> impl Iterator<Item = &Identity> {
        names.iter().filter_map(|name| self.table.processes.get(name)).map(|record| &record.identity)
    }

    fn signal(&self, names: &[String], signal: Signal) {
        self.identities(names).for_each(|process| process.signal(signal));
    }
}

/// Fails if a port that `launch` needs stays taken.
pub async fn ensure_ports_free(launch: &Launch, folder: &Folder) -> anyhow::Result<()> {
    for &port in &launch.ports {
        if !poll(Duration::from_millis(500), || is_free(port)).await {
            bail!(
                "port {port}, which {} needs, is already in use; stop the program that listens on it, \
                 or discard this fleet with `{}` to get new ports",
                launch.name,
                shell::purge(folder.root())
            );
        }
    }
    Ok(())
}

/// Returns whether `done` came true within `timeout`.
async fn poll(timeout: Duration, mut done: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + timeout;
    while !done() {
        if Instant::now() >= deadline {
            return false;
        }
        tokio::time::sleep(POLL).await;
    }
    true
}
