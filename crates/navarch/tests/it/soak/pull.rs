//! Turns a member into a Pull member, whose agent reaches both API servers through proxies.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_membership::pull::AgentCredential;
use serde_json::json;

use super::process::Process;
use super::proxy::Proxy;
use super::rig::{Cluster, proxied_kubeconfig};
use crate::harness::{Fleet, block_on, condition};
use crate::pull::edge::Invitation;

const SECRET: &str = "karmada-kubeconfig";

pub struct Agent {
    pub process: Process,
    pub to_hub: Proxy,
}

impl Agent {
    /// `program` is the build of navarch to run.
    pub fn start(fleet: &Fleet, member: &Cluster, program: &str, seed: u64) -> Self {
        let (name, system) = (member.api.name.as_str(), member.api.within("karmada-system"));
        fleet.navarch(&["unjoin", name, "--cluster-context", name]).ok();
        let invitation = Invitation::new(fleet, &[]);
        invitation.register(fleet, &["--context", name, "--cluster-name", name, "--no-deploy"]).ok();

        let credential = block_on(AgentCredential::load(&system.client, &system.namespace)).unwrap().unwrap();
        let to_hub = Proxy::start(credential.client, &fleet.dir.join("pki/hub"), seed);
        let stored = STANDARD.decode(system.get("secret", SECRET).unwrap()["data"][SECRET].as_str().unwrap()).unwrap();
        let rerouted =
            String::from_utf8(stored).unwrap().replace(&format!("https://{}", invitation.address), &to_hub.url);
        system.patch("secret", SECRET, json!({"stringData": {SECRET: rerouted}}));

        let own = fleet.dir.with_file_name("agent.kubeconfig");
        let admin = member.api.kubectl(&["config", "view", "--minify", "--flatten", "-o", "json"]).json();
        fs::write(&own, proxied_kubeconfig(admin, &member.proxy)).unwrap();
        let args = [
            program,
            "agent",
            "--metrics-listen=127.0.0.1:0",
            "--identity=soak",
            "--kubeconfig",
            own.to_str().unwrap(),
        ];
        let mut process = Process::new(fleet, "agent", args.map(str::to_owned).to_vec());
        process.revive();
        fleet.hub().wait_for("cluster", name, |it| condition(it, "Ready")["status"] == "True");
        Self { process, to_hub }
    }
}
