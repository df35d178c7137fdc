//! The Node objects of a member. They are born Ready and stay so, as no controller there expects a heartbeat.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::pod::seconds;
use crate::profile::Profile;

const GIB_PER_CPU: u32 = 4;

pub fn names(profile: &Profile) -> Vec<String> {
    (1..=profile.nodes).map(|number| format!("{}-node{number}", profile.name)).collect()
}

pub fn objects(profile: &Profile, version: &str, now: Timestamp) -> Vec<Value> {
    let room = json!({
        "cpu": profile.cpus_per_node.to_string(),
        "memory": format!("{}Gi", u32::from(profile.cpus_per_node) * GIB_PER_CPU),
        "ephemeral-storage": "100Gi",
        "pods": "110",
    });
    let node = |(name, index): (String, u8)| {
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {
                "kubernetes.io/hostname": name,
                "kubernetes.io/os": "linux",
                "kubernetes.io/arch": "amd64",
                "topology.kubernetes.io/region": profile.region,
                "topology.kubernetes.io/zone": profile.zone_of(index),
                "navarch.io/simulated": "true",
            }},
            "status": {
                "capacity": room,
                "allocatable": room,
                "conditions": [{
                    "type": "Ready",
                    "status": "True",
                    "reason": "Simulated",
                    "message": "this node is simulated and runs no containers",
                    "lastHeartbeatTime": seconds(now),
                    "lastTransitionTime": seconds(now),
                }],
                "nodeInfo": {
                    "kubeletVersion": version,
                    "containerRuntimeVersion": "simulated://none",
                    "operatingSystem": "linux",
                    "architecture": "amd64",
                },
            },
        })
    };
    names(profile).into_iter().zip(0..).map(node).collect()
}
