//! A namespace of one test's own.

use std::thread;

use super::{Api, Fleet};

pub struct Namespace<'a> {
    /// Unique, so it also suits the names of the test's cluster-scoped objects.
    pub name: String,
    pub hub: Api,
    pub members: Vec<Api>,
    pub fleet: &'a Fleet,
}

impl Fleet {
    /// Makes a namespace whose name starts with `hint`, and waits until it has reached every member.
    #[track_caller]
    pub fn namespace(&self, hint: &str) -> Namespace<'_> {
        let name = format!("{hint}-{:06x}", fastrand::u32(..1 << 24));
        let hub = self.hub().within(&name);
        hub.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NAMESPACE}}");
        let members: Vec<_> = self.members().iter().map(|member| member.within(&name)).collect();
        for member in &members {
            // A member takes no pod before this account is there.
            member.wait_for("serviceaccount", "default", |_| true);
        }
        Namespace { name, hub, members, fleet: self }
    }
}

impl Namespace<'_> {
    /// `memberN`, counted from 1.
    pub fn member(&self, number: usize) -> &Api {
        &self.members[number - 1]
    }
}

impl Drop for Namespace<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = self.fleet.log("navarch");
            let lines: Vec<_> = log.lines().filter(|line| line.contains(&self.name)).collect();
            eprintln!("navarch's log of {}:\n{}", self.name, lines[lines.len().saturating_sub(30)..].join("\n"));
        } else if self.fleet.is_borrowed() {
            // Deleting a namespace keeps four API servers busy, which is worthwhile only in a fleet that stays.
            let _ = self.hub.try_delete("namespace", &self.name);
        }
    }
}
