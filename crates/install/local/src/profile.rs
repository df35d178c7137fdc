//! Where each member claims to be, and how big it is. Members differ, so that placement has something to go by.

use std::collections::BTreeMap;

pub struct Profile {
    pub name: String,
    pub provider: &'static str,
    pub region: &'static str,
    env: &'static str,
    pub nodes: u8,
    pub cpus_per_node: u8,
}

impl Profile {
    /// The profile of `memberN`, counted from 1.
    pub fn of(number: u8) -> Self {
        let (provider, region, env, nodes, cpus_per_node) = match number % 3 {
            1 => ("on-premises", "us-east", "staging", 2, 4),
            2 => ("cloud", "us-west", "production", 3, 8),
            _ => ("cloud", "eu-central", "production", 4, 16),
        };
        Self { name: format!("member{number}"), provider, region, env, nodes, cpus_per_node }
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        [("env", self.env), ("region", self.region)].map(|(key, value)| (key.to_owned(), value.to_owned())).into()
    }

    pub fn zones(&self) -> Vec<String> {
        vec![self.zone_of(0), self.zone_of(1)]
    }

    /// The zone of the node with this index.
    pub fn zone_of(&self, node: u8) -> String {
        format!("{}-{}", self.region, if node.is_multiple_of(2) { 'a' } else { 'b' })
    }
}
