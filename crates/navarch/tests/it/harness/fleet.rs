//! Fleets that `navarch up` runs, and their processes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, OnceLock};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{Api, NAVARCH, Outcome, navarch, run};

/// Waits for its input to close, which the end of the test process guarantees. An `up` may hold the folder a while yet.
const WATCHDOG: &str = r#"read -r _
for _ in $(seq 600); do
    "$0" down --purge --dir "$1/fleet"
    [ $? = 1 ] || exec rm -rf "$1"
    sleep 1
done"#;

/// Three members with simulated nodes, for tests that keep to their own namespace.
pub fn shared() -> &'static Fleet {
    static FLEET: OnceLock<Result<Fleet, String>> = OnceLock::new();
    started(&FLEET, "NAVARCH_TEST_FLEET", &[])
}

/// Three members without nodes, with every process running, for this test alone until the result is dropped.
pub fn bare() -> Exclusive {
    static FLEET: OnceLock<Result<Fleet, String>> = OnceLock::new();
    exclusive(started(&FLEET, "NAVARCH_TEST_BARE_FLEET", &["--no-nodes"]))
}

/// Like [`bare`], with the mesh on. Each member's zone is the process `memberN-mesh`.
pub fn meshed() -> Exclusive {
    static FLEET: OnceLock<Result<Fleet, String>> = OnceLock::new();
    exclusive(started(&FLEET, "NAVARCH_TEST_MESH_FLEET", &["--no-nodes", "--mesh"]))
}

fn exclusive(fleet: &'static Fleet) -> Exclusive {
    // A file lock survives a test's panic, and also keeps out other test processes that borrow the same fleet.
    let lock = File::open(fleet.dir.join("logs")).unwrap();
    lock.lock().unwrap();
    fleet.up(&[]).ok();
    Exclusive { fleet, _lock: lock }
}

/// A failure is kept, so that each later test reports it at once.
fn started(cell: &'static OnceLock<Result<Fleet, String>>, variable: &str, flags: &[&str]) -> &'static Fleet {
    let outcome = cell.get_or_init(|| {
        let fleet = std::env::var_os(variable).map_or_else(Fleet::unstarted, |dir| Fleet::borrow(dir.into()));
        let up = fleet.up(&[&["--members", "3"], flags].concat()).result();
        up.inspect(|_| fleet.hub().share_works_as_asked()).map(|_| fleet).map_err(|error| error.to_string())
    });
    outcome.as_ref().unwrap_or_else(|error| panic!("navarch up failed: {error}"))
}

pub struct Exclusive {
    fleet: &'static Fleet,
    _lock: File,
}

impl Deref for Exclusive {
    type Target = Fleet;

    fn deref(&self) -> &Fleet {
        self.fleet
    }
}

impl Drop for Exclusive {
    fn drop(&mut self) {
        self.fleet.pids().into_values().for_each(|pid| drop(signal(pid, Signal::CONT)));
    }
}

pub struct Fleet {
    pub dir: PathBuf,
    /// A borrowed fleet has none.
    watchdog: Option<Child>,
    apis: Mutex<BTreeMap<String, Api>>,
}

impl Fleet {
    /// A place for a fleet of the test's own, which is purged when it is dropped. Its parent folder is the test's too.
    pub fn unstarted() -> Self {
        let parent = tempfile::Builder::new().prefix("navarch-test-").tempdir().unwrap().keep().canonicalize().unwrap();
        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG, NAVARCH]).arg(&parent).process_group(0);
        watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self { dir: parent.join("fleet"), watchdog: Some(watchdog.spawn().unwrap()), apis: Mutex::default() }
    }

    /// A running fleet of a benchmark's own.
    pub fn benchmarked(flags: &[&str]) -> Self {
        let fleet = Self::unstarted();
        fleet.up_benchmarked(flags);
        fleet
    }

    /// As [`up`](Self::up), with the build that `NAVARCH_BENCH_PROGRAM` names, if any.
    pub fn up_benchmarked(&self, flags: &[&str]) {
        let program = std::env::var("NAVARCH_BENCH_PROGRAM").unwrap_or_else(|_| NAVARCH.into());
        run(Command::new(program).args(["up", "--dir"]).arg(&self.dir).args(flags), "").ok();
    }

    fn borrow(dir: PathBuf) -> Self {
        let fleet = Self { dir, watchdog: None, apis: Mutex::default() };
        let inode = |path: &str| fs::metadata(path).map(|file| file.ino()).ok();
        for (process, pid) in fleet.pids().into_iter().filter(|(name, _)| name == "navarch" || name.ends_with("-mesh"))
        {
            let running = inode(&format!("/proc/{pid}/exe"));
            if running.is_some_and(|running| Some(running) != inode(NAVARCH)) && fleet.runs(pid) {
                fleet.kill(&process);
            }
        }
        fleet
    }

    /// Whether the process works in this fleet's folder, which a stranger with a recycled PID does not.
    fn runs(&self, pid: i32) -> bool {
        fs::read_link(format!("/proc/{pid}/cwd")).ok() == self.dir.canonicalize().ok()
    }

    pub(super) fn is_borrowed(&self) -> bool {
        self.watchdog.is_none()
    }

    /// Runs `navarch up` on this fleet, which starts whatever is not running.
    pub fn up(&self, flags: &[&str]) -> Outcome {
        navarch(&[&["up", "--dir", self.dir.to_str().unwrap()], flags].concat())
    }

    pub fn down(&self, flags: &[&str]) -> Outcome {
        navarch(&[&["down", "--dir", self.dir.to_str().unwrap()], flags].concat())
    }

    /// Runs `navarch` against the hub.
    pub fn navarch(&self, args: &[&str]) -> Outcome {
        run(self.navarch_command().args(args), "")
    }

    /// `navarch` for the hub, to be given arguments and [`run`].
    pub fn navarch_command(&self) -> Command {
        let mut command = Command::new(NAVARCH);
        command.env("KUBECONFIG", self.kubeconfig());
        command
    }

    /// Runs `navarch` against the hub as another user.
    pub fn navarch_as(&self, user: &str, args: &[&str]) -> Outcome {
        let mut config = super::yaml(&std::fs::read_to_string(self.kubeconfig()).unwrap());
        config["users"].as_array_mut().unwrap().iter_mut().for_each(|it| it["user"]["as"] = user.into());
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, config.to_string()).unwrap();
        run(self.navarch_command().env("KUBECONFIG", file.path()).args(args), "")
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.join("kubeconfig")
    }

    pub fn hub(&self) -> Api {
        self.api("hub")
    }

    /// `memberN`, counted from 1.
    pub fn member(&self, number: usize) -> Api {
        self.api(&format!("member{number}"))
    }

    pub fn members(&self) -> Vec<Api> {
        (1..=self.state()["members"].as_u64().unwrap()).map(|number| self.member(number as usize)).collect()
    }

    fn api(&self, context: &str) -> Api {
        let kubectl = || self.state()["programs"]["kubectl"].as_str().map(PathBuf::from);
        let connect = || Api::connect(self.kubeconfig(), context, kubectl());
        self.apis.lock().unwrap().entry(context.to_owned()).or_insert_with(connect).clone()
    }

    /// The content of `fleet.json`.
    pub fn state(&self) -> Value {
        read_json(&self.dir.join("fleet.json")).unwrap()
    }

    /// The loopback port of `hub-apiserver`, `navarch`, `navarch-metrics` and so on.
    pub fn port(&self, purpose: &str) -> u16 {
        serde_json::from_value(self.state()["ports"][purpose].clone()).unwrap()
    }

    /// The content of `pids.json`, which a stopped fleet does not have.
    pub fn pids(&self) -> BTreeMap<String, i32> {
        read_json(&self.dir.join("pids.json")).unwrap_or_default()
    }

    pub fn log(&self, process: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.join(format!("logs/{process}.log"))).unwrap_or_default()).into()
    }

    /// As `kill -9` does. [`up`](Self::up) starts the process again.
    pub fn kill(&self, process: &str) {
        signal(self.pids()[process], Signal::KILL).unwrap();
    }

    /// Makes the process hang, with its connections open.
    pub fn freeze(&self, process: &str) {
        signal(self.pids()[process], Signal::STOP).unwrap();
    }

    pub fn thaw(&self, process: &str) {
        signal(self.pids()[process], Signal::CONT).unwrap();
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        if let Some(watchdog) = &mut self.watchdog {
            // This closes its input first.
            let _ = watchdog.wait();
        }
    }
}

pub fn signal(pid: i32, signal: Signal) -> std::io::Result<()> {
    Ok(kill_process(Pid::from_raw(pid).unwrap(), signal)?)
}

fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> anyhow::Result<T> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}
