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
    pub fn process(self) -> &'static str {
        match self {
            Self::Hub => "hub-etcd",
            Self::Members => "member-etcd",
        }
    }
}

impl Snapshot {
    /// Copies the data of an etcd that is frozen, which needs no `etcdctl`.
    pub fn take(fleet: &Fleet, etcd: Etcd) -> Self {
        let folder = tempfile::tempdir_in(fleet.dir.parent().unwrap()).unwrap();
        copy(&fleet.dir.join("data").join(etcd.process()), folder.path());
        Self { etcd, folder }
    }

    /// Replaces the data of an etcd that is stopped.
    pub fn put_back(&self, fleet: &Fleet) {
        let (data, name) = (fleet.dir.join("data"), self.etcd.process());
        fs::remove_dir_all(data.join(name)).unwrap();
        copy(&self.folder.path().join(name), &data);
    }
}

impl Fleet {
    pub fn snapshot(&self, etcd: Etcd) -> Snapshot {
        self.freeze(etcd.process());
        let snapshot = Snapshot::take(self, etcd);
        self.thaw(etcd.process());
        snapshot
    }

    /// Returns once [`up`](Self::up) has started what was stopped. navarch runs throughout.
    pub fn restore(&self, snapshot: &Snapshot, api_servers: ApiServers) {
        let etcd = snapshot.etcd.process();
        if api_servers == ApiServers::Restart {
            let prefix = etcd.trim_end_matches("-etcd");
            let is_its_server = |name: &String| name.starts_with(prefix) && name.ends_with("-apiserver");
            self.pids().into_keys().filter(is_its_server).for_each(|name| self.kill(&name));
        }
        self.kill(etcd);
        snapshot.put_back(self);
        self.up(&[]).ok();
    }
}

fn copy(folder: &Path, into: &Path) {
    run(Command::new("cp").arg("-Rp").arg(folder).arg(into), "").ok();
}
