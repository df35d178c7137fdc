//! The CPU and peak memory of the hub's processes and of the driver, from `/proc`.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use procfs_core::FromRead;
use procfs_core::process::{Stat, Status};

/// Linux reports CPU time in hundredths of a second, whatever the kernel's own tick is.
const TICK_MS: u64 = 10;

/// One reading of the processes in `pids.json`.
pub struct Usage {
    pub controllers: Processes,
    /// The hub's API server, etcd and controller manager.
    pub kubernetes: Processes,
    pub driver: Process,
}

#[derive(Default)]
pub struct Processes(BTreeMap<i32, Process>);

pub struct Process {
    pub cpu: Duration,
    pub peak_kib: u64,
}

impl Usage {
    pub fn read(dir: &Path) -> anyhow::Result<Self> {
        let (mut controllers, mut kubernetes) = (Processes::default(), Processes::default());
        for (name, pid) in pids(dir)? {
            let part = if name.starts_with("navarch") || name.starts_with("karmada") {
                &mut controllers
            } else if name.starts_with("hub") {
                &mut kubernetes
            } else {
                continue;
            };
            let process = Process::read(&pid.to_string());
            part.0.insert(pid, process.with_context(|| format!("cannot measure {name} (PID {pid})"))?);
        }
        ensure!(!controllers.0.is_empty(), "no name in pids.json starts with navarch or karmada");
        Ok(Self { controllers, kubernetes, driver: Process::driver()? })
    }
}

impl Processes {
    /// A process that was started since `earlier` counts in full, and one that has ended not at all.
    pub fn cpu_since(&self, earlier: &Self) -> Duration {
        let spent = self.0.iter().map(|(pid, now)| match earlier.0.get(pid) {
            Some(before) => now.cpu_since(before),
            None => now.cpu,
        });
        spent.sum()
    }

    /// The sum of each one's peak since it started.
    pub fn peak_kib(&self) -> u64 {
        self.0.values().map(|process| process.peak_kib).sum()
    }
}

impl Process {
    pub fn driver() -> anyhow::Result<Self> {
        Self::read("self").context("cannot measure the driver")
    }

    pub fn cpu_since(&self, earlier: &Self) -> Duration {
        self.cpu.saturating_sub(earlier.cpu)
    }

    fn read(pid: &str) -> anyhow::Result<Self> {
        let stat = Stat::from_file(format!("/proc/{pid}/stat"))?;
        let peak_kib = Status::from_file(format!("/proc/{pid}/status"))?.vmhwm.context("it has ended")?;
        Ok(Self { cpu: Duration::from_millis((stat.utime + stat.stime) * TICK_MS), peak_kib })
    }
}

pub fn pids(dir: &Path) -> anyhow::Result<BTreeMap<String, i32>> {
    let path = dir.join("pids.json");
    serde_json::from_slice(&crate::read(&path)?).with_context(|| format!("{} is not names and PIDs", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn processes(seconds_by_pid: &[(i32, u64)]) -> Processes {
        let process = |seconds| Process { cpu: Duration::from_secs(seconds), peak_kib: 0 };
        Processes(seconds_by_pid.iter().map(|&(pid, seconds)| (pid, process(seconds))).collect())
    }

    #[test]
    fn a_restarted_process_counts_from_its_start() {
        let (before, after) = (processes(&[(1, 10), (2, 50)]), processes(&[(1, 13), (3, 4)]));
        assert_eq!(after.cpu_since(&before), Duration::from_secs(3 + 4));
    }
}
