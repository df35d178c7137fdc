//! Tells a process from a later one that was given the same PID, by when it started.

use std::fs;
use std::process::Command;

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
    let read = |file| fs::read(format!("/proc/{pid}/{file}")).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let (ticks, liveness) = parse_procfs(&read("stat").ok()?, &read("status").ok()?)?;
    // The start is counted from boot, so it means nothing without the boot's id.
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Some((format!("{}/{ticks}", boot.trim()), liveness))
}

fn parse_procfs(stat: &str, status: &str) -> Option<(u64, Liveness)> {
    // The fields are numbered as in proc(5). The second is a name, which may hold spaces and brackets.
    let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let field = |number: usize| fields.get(number - 3).copied();
    let (state, threads, ticks) = (field(3)?, field(20)?, field(22)?.parse().ok()?);
    let pending = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("ShdPnd:")?.trim(), 16).ok());
    let killed = pending.is_some_and(|mask| mask & (1 << (Signal::KILL.as_raw() - 1)) != 0);
    let liveness = match state {
        "Z" | "X" if matches!(threads, "0" | "1") => Liveness::Gone,
        "Z" | "X" => Liveness::Dying,
        _ if killed => Liveness::Dying,
        _ => Liveness::Running,
    };
    Some((ticks, liveness))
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

    #[track_caller]
    fn check(state: &str, threads: u32, pending: &str, expected: Liveness) {
        let stat = format!("7 (a) b) {state} 1 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 {threads} 0 4242 0 0");
        assert_eq!(parse_procfs(&stat, &format!("Name:\ta) b\nShdPnd:\t{pending}\n")), Some((4242, expected)));
    }

    #[test]
    fn a_killed_process_is_dying_until_its_last_thread_ends() {
        check("S", 4, "0000000000000000", Liveness::Running);
        check("T", 4, "0000000000004000", Liveness::Running);
        check("R", 4, "0000000000000100", Liveness::Dying);
        check("Z", 3, "0000000000000100", Liveness::Dying);
        check("Z", 1, "0000000000000100", Liveness::Gone);
    }

    #[test]
    fn another_process_with_the_same_pid_counts_as_gone() {
        let own = Identity::of(std::process::id()).unwrap();
        assert_eq!(own.liveness(), Liveness::Running);
        assert_eq!(Identity { started: "earlier".into(), ..own }.liveness(), Liveness::Gone);
    }
}
