//! A fleet whose one member is free to register, and that member's agent.

use std::fs;
use std::process::{Child, Stdio};

use anyhow::Context;
use navarch_membership::pull::AgentCredential;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::harness::{Api, Fleet, Outcome, Signal, block_on, condition, eventually, http_get, signal};

pub const NAME: &str = "edge";
pub const WORKS: &str = "karmada-es-edge";

pub struct Edge {
    pub fleet: Fleet,
}

/// What `navarch token create` gives to whoever is to register a cluster.
#[derive(Clone)]
pub struct Invitation {
    pub address: String,
    pub token: String,
    pub pin: String,
}

/// Killed when it is dropped.
pub struct Agent {
    process: Child,
    log: NamedTempFile,
}

impl Edge {
    pub fn up(flags: &[&str]) -> Self {
        let fleet = Fleet::unstarted();
        fleet.up(&[&["--members=1", "--no-nodes"], flags].concat()).ok();
        fleet.navarch(&["unjoin", "member1", "--cluster-context=member1"]).ok();
        Self { fleet }
    }

    /// Registers the member with the hub at a loopback port.
    pub fn register(&self, port: u16, flags: &[&str]) -> Outcome {
        let invitation = Invitation { address: format!("127.0.0.1:{port}"), ..Invitation::new(&self.fleet, &[]) };
        invitation.register(&self.fleet, &[&["--context=member1", "--cluster-name", NAME], flags].concat())
    }

    pub fn agent(&self) -> Agent {
        self.agent_with(&[])
    }

    pub fn agent_with(&self, flags: &[&str]) -> Agent {
        let log = NamedTempFile::new().unwrap();
        let mut command = self.fleet.navarch_command();
        command.args(["agent", "--context=member1", "--metrics-listen=127.0.0.1:0", "--identity=test"]).args(flags);
        Agent { process: command.stdout(Stdio::null()).stderr(log.reopen().unwrap()).spawn().unwrap(), log }
    }

    pub fn credential(&self) -> AgentCredential {
        let member = Api::connect(self.fleet.kubeconfig(), "member1", None);
        block_on(AgentCredential::load(&member.client, "karmada-system")).unwrap().unwrap()
    }

    #[track_caller]
    pub fn wait_ready(&self) -> Value {
        let is_ready = |it: &Value| condition(it, "Ready")["status"] == "True" && it["spec"]["taints"].is_null();
        self.fleet.hub().wait_for("cluster", NAME, is_ready)
    }
}

impl Invitation {
    pub fn new(fleet: &Fleet, flags: &[&str]) -> Self {
        let command = fleet.navarch(&[&["token", "create", "--print-register-command"], flags].concat()).ok();
        let words: Vec<_> = command.split_whitespace().collect();
        let ["navarch", "register", address, "--token", token, "--discovery-token-ca-cert-hash", pin] = words[..]
        else {
            panic!("{command}")
        };
        Self { address: address.into(), token: token.into(), pin: pin.into() }
    }

    pub fn register(&self, fleet: &Fleet, flags: &[&str]) -> Outcome {
        let Self { address, token, pin } = self;
        let command = ["register", address, "--token", token, "--discovery-token-ca-cert-hash", pin];
        fleet.navarch(&[&command[..], flags].concat())
    }
}

impl Agent {
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Makes it hang, with its connections open.
    pub fn freeze(&self) {
        signal(self.pid() as i32, Signal::STOP).unwrap();
    }

    pub fn metric(&self, series: &str) -> anyhow::Result<i64> {
        let port = eventually("the agent's port", || {
            let log = fs::read_to_string(&self.log)?;
            let port = log.split_whitespace().find_map(|word| word.strip_prefix("metrics=127.0.0.1:"));
            Ok(port.with_context(|| log.clone())?.parse()?)
        });
        let answer = http_get(port, "/metrics")?;
        let value = answer.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        Ok(value.with_context(|| format!("there is no {series}"))?.parse()?)
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
        if std::thread::panicking() {
            eprintln!("the agent's log:\n{}", fs::read_to_string(&self.log).unwrap_or_default());
        }
    }
}
