//! One of a fleet's processes, which the soak kills and starts again by itself.
//!
//! `navarch up` would wait for the whole fleet, and would take the soak's proxies out of navarch's way.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::ensure;

use crate::harness::{Fleet, Signal, eventually, memory, signal};

/// Runs its arguments until its input closes, which the end of the test process guarantees.
const KEEPER: &str = r#""$@" >&2 & echo $!; read -r _; kill -9 $!; wait"#;

pub struct Process {
    /// With the program first.
    pub args: Vec<String>,
    dir: PathBuf,
    log: PathBuf,
    pid: Option<i32>,
    /// The process that `up` started has none.
    keeper: Option<Child>,
    is_frozen: bool,
}

impl Process {
    /// One that is not started yet.
    pub fn new(fleet: &Fleet, name: &str, args: Vec<String>) -> Self {
        let log = fleet.dir.join(format!("logs/{name}.log"));
        Self { args, dir: fleet.dir.clone(), log, pid: None, keeper: None, is_frozen: false }
    }

    pub fn adopt(fleet: &Fleet, name: &str) -> Self {
        let pid = fleet.pids()[name];
        let args = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap();
        let mut process = Self::new(fleet, name, args.split_terminator('\0').map(str::to_owned).collect());
        process.pid = Some(pid);
        process
    }

    pub fn is_running(&self) -> bool {
        self.pid.is_some() && !self.is_frozen
    }

    /// Returns once its ports are free.
    pub fn kill(&mut self) {
        self.is_frozen = false;
        match (self.pid.take(), self.keeper.take()) {
            (_, Some(mut keeper)) => drop(keeper.wait()),
            (Some(pid), None) => {
                signal(pid, Signal::KILL).unwrap();
                eventually("the process to end", || {
                    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
                    ensure!(status.is_empty() || status.contains("zombie") && status.contains("Threads:\t1\n"));
                    Ok(())
                });
            }
            (None, None) => {}
        }
    }

    pub fn freeze(&mut self) {
        self.is_frozen = self.pid.is_some_and(|pid| signal(pid, Signal::STOP).is_ok());
    }

    /// Thaws or starts it.
    pub fn revive(&mut self) {
        self.is_frozen = false;
        if let Some(pid) = self.pid {
            return signal(pid, Signal::CONT).unwrap();
        }
        let mut command = Command::new("/bin/sh");
        command.args(["-c", KEEPER, "keeper"]).args(&self.args).current_dir(&self.dir).process_group(0);
        command.envs(cfg!(target_arch = "aarch64").then_some(("ETCD_UNSUPPORTED_ARCH", "arm64")));
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::options().create(true).append(true).open(&self.log).unwrap());
        let mut keeper = command.spawn().unwrap();
        let pid = BufReader::new(keeper.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        (self.pid, self.keeper) = (Some(pid.parse().unwrap()), Some(keeper));
    }

    /// Its resident memory in MiB, without the pages of its program.
    pub fn memory(&self) -> f64 {
        memory(self.pid.unwrap(), "RssAnon")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        match (&mut self.keeper, self.pid) {
            (Some(keeper), _) => drop(keeper.wait()),
            // `down` stops it.
            (None, Some(pid)) => drop(signal(pid, Signal::CONT)),
            (None, None) => {}
        }
    }
}
