//! Snapshots of a fleet's etcds, and restores that take their revision back.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::{Fleet, run};

#[derive(Clone, Copy)]
pub enum Etcd {
    Hub,
    /// All members share one.
    Members,
}

/// What becomes of the API servers of an etcd that is restored.
#[derive(Clone, Copy, PartialEq)]
pub enum ApiServers {
    Restart,
    /// They keep caches of what the restore undoes.
    KeepRunning,
}

pub struct Snapshot {
    etcd: Etcd,
    folder: TempDir,
}

impl Etcd {
    fn process(self) -> &'static str {
        match self {
            Self::Hub => "hub-etcd",
            Self::Members => "member-etcd",
        }
    }
}

impl Fleet {
    /// Copies the data of a frozen etcd, which needs no `etcdctl`.
    pub fn snapshot(&self, etcd: Etcd) -> Snapshot {
        let folder = tempfile::tempdir_in(self.dir.parent().unwrap()).unwrap();
        self.freeze(etcd.process());
        copy(&self.dir.join("data").join(etcd.process()), folder.path());
        self.thaw(etcd.process());
        Snapshot { etcd, folder }
    }

    /// Returns once [`up`](Self::up) has started what was stopped. navarch runs throughout.
    pub fn restore(&self, Snapshot { etcd, folder }: &Snapshot, api_servers: ApiServers) {
        if api_servers == ApiServers::Restart {
            let prefix = etcd.process().trim_end_matches("-etcd");
            let is_its_server = |name: &String| name.starts_with(prefix) && name.ends_with("-apiserver");
            self.pids().into_keys().filter(is_its_server).for_each(|name| self.kill(&name));
        }
        self.kill(etcd.process());
        let data = self.dir.join("data");
        fs::remove_dir_all(data.join(etcd.process())).unwrap();
        copy(&folder.path().join(etcd.process()), &data);
        self.up(&[]).ok();
    }
}

fn copy(folder: &Path, into: &Path) {
    run(Command::new("cp").arg("-Rp").arg(folder).arg(into), "").ok();
}
