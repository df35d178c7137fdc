//! Tells a process from a later one that was given the same PID, by when it started.

use std::fs;
use std::process::Command;

use procfs_core::FromRead;
use procfs_core::process::{Stat, Status};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Identity {
    pub pid: u32,
    started: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Running,
    /// It will not run again, but may still hold its ports and files.
    Dying,
    /// This includes a zombie, which can linger where nothing reaps orphans.
    Gone,
}

impl Identity {
    pub fn of(pid: u32) -> Option<Self> {
        observe(pid).map(|(started, _)| Self { pid, started })
    }

    pub fn liveness(&self) -> Liveness {
        observe(self.pid).filter(|(started, _)| *started == self.started).map_or(Liveness::Gone, |(_, state)| state)
    }

    /// Signals the process if it is still the same one.
    pub fn signal(&self, signal: Signal) {
        let pid = i32::try_from(self.pid).ok().and_then(Pid::from_raw);
        if let Some(pid) = pid
            && self.liveness() != Liveness::Gone
        {
            // It may have ended this instant. Callers look at what became of it.
            let _ = kill_process(pid, signal);
        }
    }
}

fn observe(pid: u32) -> Option<(String, Liveness)> {
    if cfg!(target_os = "linux") { from_procfs(pid) } else { from_ps(pid) }
}

fn from_procfs(pid: u32) -> Option<(String, Liveness)> {
    let stat = Stat::from_file(format!("/proc/{pid}/stat")).ok()?;
    let pending = Status::from_file(format!("/proc/{pid}/status")).map_or(0, |status| status.shdpnd);
    // The start is counted from boot, so it means nothing without the boot's id.
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Some((format!("{}/{}", boot.trim(), stat.starttime), liveness(stat.state, stat.num_threads, pending)))
}

/// `pending` is the mask of the signals that the process has yet to take.
fn liveness(state: char, threads: i64, pending: u64) -> Liveness {
    match state {
        'Z' | 'X' if threads <= 1 => Liveness::Gone,
        'Z' | 'X' => Liveness::Dying,
        _ if pending & (1 << (Signal::KILL.as_raw() - 1)) != 0 => Liveness::Dying,
        _ => Liveness::Running,
    }
}

fn from_ps(pid: u32) -> Option<(String, Liveness)> {
    let mut ps = Command::new("/bin/ps");
    ps.args(["-o", "state=", "-o", "lstart=", "-p", &pid.to_string()]).env("LC_ALL", "C").env("TZ", "UTC");
    let line = String::from_utf8(ps.output().ok()?.stdout).ok()?;
    let (state, started) = line.trim().split_once(' ')?;
    Some((started.trim().to_owned(), if state.starts_with('Z') { Liveness::Gone } else { Liveness::Running }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_killed_process_is_dying_until_its_last_thread_ends() {
        assert_eq!(liveness('S', 4, 0), Liveness::Running);
        assert_eq!(liveness('T', 4, 0x4000), Liveness::Running);
        assert_eq!(liveness('R', 4, 0x100), Liveness::Dying);
        assert_eq!(liveness('Z', 3, 0x100), Liveness::Dying);
        assert_eq!(liveness('Z', 1, 0x100), Liveness::Gone);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn this_kernels_status_file_can_be_read() {
        assert_eq!(Status::from_file("/proc/self/status").unwrap().tgid.unsigned_abs(), std::process::id());
    }

    #[test]
    fn another_process_with_the_same_pid_counts_as_gone() {
        let own = Identity::of(std::process::id()).unwrap();
        assert_eq!(own.liveness(), Liveness::Running);
        assert_eq!(Identity { started: "earlier".into(), ..own }.liveness(), Liveness::Gone);
    }
}
