//! A fleet of `navarch up` in a temporary folder. Dropping it stops its processes and removes the folder.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::usage;

const DOWN_ATTEMPTS: u32 = 10;
const DOWN_PAUSE: Duration = Duration::from_millis(200);

pub struct TemporaryFleet {
    program: PathBuf,
    folder: TempDir,
}

impl TemporaryFleet {
    pub fn new(program: PathBuf) -> anyhow::Result<Self> {
        let version = Command::new(&program).arg("--version").output();
        let version = version.with_context(|| format!("cannot run {}", program.display()))?;
        ensure!(version.status.success(), "`{} --version` failed", program.display());
        let folder = TempDir::with_prefix("navarch-bench-").context("cannot make a temporary folder")?;
        Ok(Self { program, folder })
    }

    pub fn dir(&self) -> &Path {
        self.folder.path()
    }

    pub async fn up(&self, flags: &[&str]) -> anyhow::Result<()> {
        let mut up = tokio::process::Command::from(self.command("up"));
        // `up` records each process before it runs, so `down` finds them all even if `up` is killed.
        let status = up.args(flags).kill_on_drop(true).status().await.context("cannot run `navarch up`")?;
        ensure!(status.success(), "`navarch up` failed");
        Ok(())
    }

    /// Kills the controllers, and starts them again.
    pub async fn restart(&self) -> anyhow::Result<()> {
        let pid = usage::pids(self.dir())?.get("navarch").copied().and_then(Pid::from_raw);
        kill_process(pid.context("pids.json does not name navarch")?, Signal::KILL).context("cannot kill navarch")?;
        self.up(&[]).await
    }

    fn down(&self) -> anyhow::Result<()> {
        let mut complaint = Vec::new();
        // An `up` that was just killed holds the folder's lock for a moment longer.
        for _ in 0..DOWN_ATTEMPTS {
            // In a group of its own, a second Ctrl-C does not reach it.
            let output = self.command("down").arg("--purge").process_group(0).output()?;
            if output.status.success() {
                return Ok(());
            }
            complaint = output.stderr;
            std::thread::sleep(DOWN_PAUSE);
        }
        bail!("{}", String::from_utf8_lossy(&complaint).trim())
    }

    fn command(&self, verb: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.arg(verb).arg("--dir").arg(self.dir()).stdin(Stdio::null()).stdout(Stdio::null());
        command
    }
}

impl Drop for TemporaryFleet {
    fn drop(&mut self) {
        if let Err(error) = self.down() {
            // The folder holds the only record of the processes.
            self.folder.disable_cleanup(true);
            eprintln!("Cannot stop the fleet: {error:#}\nRun `navarch down --purge --dir {}`.", self.dir().display());
        }
    }
}
