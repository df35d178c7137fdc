//! What must stay the same from one `up` to the next: the fleet's shape, its ports and its programs.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};

use crate::folder::{self, Folder};
use crate::{Refusal, shell};

const DEFAULT_MEMBERS: u8 = 3;

/// Below the ports that the system lends to outgoing connections, one of which could take a stopped fleet's.
const PORTS: Range<u16> = 11_000..30_000;

/// What a fleet's members have for nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Nodes {
    Simulated,
    None,
}

/// The shape that was asked for. What is left out stays as it is, or takes its default in a new fleet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    pub members: Option<u8>,
    pub nodes: Option<Nodes>,
    pub certificate_lifetime: Option<Duration>,
    /// Turns the mesh on. Nothing turns it off.
    pub mesh: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub members: u8,
    pub nodes: Nodes,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    certificate_lifetime_seconds: Option<u64>,
    #[serde(default, skip_serializing_if = "navarch_api::is_default")]
    pub mesh: bool,
    pub ports: Ports,
    /// Paths by command. They are kept because etcd's data may not suit whichever etcd is first on PATH next time.
    pub programs: BTreeMap<String, PathBuf>,
    /// The build of navarch that last finished setting this fleet up.
    pub set_up_by: Option<String>,
}

impl State {
    /// Reads the stored state, if there is one, and gives it the `wanted` shape.
    pub fn load(folder: &Folder, wanted: Shape) -> anyhow::Result<Self> {
        let stored: Option<Self> = folder.load(folder::STATE).with_context(|| {
            format!("cannot use {} (`{}` discards the fleet)", folder.path(folder::STATE), shell::purge(folder.root()))
        })?;
        match stored {
            Some(stored) => stored.reshape(wanted, folder.root()),
            None => Ok(Self::new(wanted)),
        }
    }

    pub fn store(&self, folder: &Folder) -> anyhow::Result<()> {
        folder.store(folder::STATE, self)
    }

    /// How long a leaf lasts.
    pub fn certificate_lifetime(&self) -> Duration {
        self.certificate_lifetime_seconds
            .map_or(navarch_controlplane::LEAF_LIFETIME.unsigned_abs(), Duration::from_secs)
    }

    fn new(shape: Shape) -> Self {
        Self {
            members: shape.members.unwrap_or(DEFAULT_MEMBERS),
            nodes: shape.nodes.unwrap_or(Nodes::Simulated),
            certificate_lifetime_seconds: shape.certificate_lifetime.map(|it| it.as_secs()),
            mesh: shape.mesh,
            ports: Ports::default(),
            programs: BTreeMap::new(),
            set_up_by: None,
        }
    }

    fn reshape(self, wanted: Shape, path: &str) -> anyhow::Result<Self> {
        let refuse = |fact| {
            Refusal(format!(
                "the fleet in {path} {fact}; use another --dir, or discard it with `{}`",
                shell::purge(path)
            ))
        };
        let members = wanted.members.unwrap_or(self.members);
        if members < self.members {
            bail!(refuse(format!("has --members {}, and cannot shrink to {members}", self.members)));
        }
        if wanted.nodes.is_some_and(|nodes| nodes != self.nodes) {
            let how = if self.nodes == Nodes::None { "with" } else { "without" };
            bail!(refuse(format!("was made {how} --no-nodes, which cannot change")));
        }
        let mesh = self.mesh || wanted.mesh;
        let is_reshaped = members != self.members || mesh != self.mesh;
        let set_up_by = if is_reshaped { None } else { self.set_up_by };
        let lifetime = wanted.certificate_lifetime.map(|it| it.as_secs()).or(self.certificate_lifetime_seconds);
        Ok(Self { members, mesh, certificate_lifetime_seconds: lifetime, set_up_by, ..self })
    }
}

/// Loopback ports by purpose.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Ports {
    kept: BTreeMap<String, u16>,
    /// A new port is free until its process has started. Another `up` passes it by while we hold its number in UDP.
    #[serde(skip)]
    claims: Vec<UdpSocket>,
}

impl Ports {
    /// The port kept for `purpose`, which is chosen among the free ones at the first call.
    pub fn get(&mut self, purpose: &str) -> anyhow::Result<u16> {
        if let Some(port) = self.kept.get(purpose) {
            return Ok(*port);
        }
        let first = fastrand::u16(PORTS);
        let mut candidates = (first..PORTS.end).chain(PORTS.start..first);
        let found = candidates.find_map(|port| {
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
            (!self.kept.values().any(|kept| *kept == port) && is_free(port)).then_some((port, claim))
        });
        let (port, claim) = found.with_context(|| format!("cannot listen on 127.0.0.1 at any port in {PORTS:?}"))?;
        self.claims.push(claim);
        self.kept.insert(purpose.to_owned(), port);
        Ok(port)
    }
}

pub fn is_free(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asks a fleet of two members with the `stored` nodes for another shape.
    #[track_caller]
    fn check(stored: Nodes, members: Option<u8>, nodes: Option<Nodes>, expected: &str) {
        let state = State::new(Shape { members: Some(2), nodes: Some(stored), ..Shape::default() });
        let outcome = match state.reshape(Shape { members, nodes, ..Shape::default() }, "/f") {
            Ok(state) => format!("{} {:?}", state.members, state.nodes),
            Err(error) => error.downcast::<Refusal>().unwrap().0,
        };
        assert!(outcome.contains(expected), "{outcome}");
    }

    #[test]
    fn a_fleet_keeps_its_shape_or_grows() {
        check(Nodes::None, None, None, "2 None");
        check(Nodes::None, Some(2), Some(Nodes::None), "2 None");
        check(Nodes::Simulated, Some(5), None, "5 Simulated");
    }

    #[test]
    fn the_mesh_can_be_turned_on_later_and_stays_on() {
        let stored = r#"{"members": 1, "nodes": "none", "ports": {}, "programs": {}, "setUpBy": "a"}"#;
        let state = serde_json::from_str::<State>(stored).unwrap();
        assert!(!state.mesh);
        let state = state.reshape(Shape { mesh: true, ..Shape::default() }, "/f").unwrap();
        assert!(state.set_up_by.is_none() && state.reshape(Shape::default(), "/f").unwrap().mesh);
    }

    #[test]
    fn a_contradiction_is_refused() {
        check(Nodes::None, Some(1), None, "has --members 2, and cannot shrink to 1");
        check(Nodes::None, Some(1), None, " down --purge --dir /f`");
        check(Nodes::Simulated, None, Some(Nodes::None), "was made without --no-nodes");
    }
}
