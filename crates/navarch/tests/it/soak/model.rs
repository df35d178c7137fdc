//! The test's own record of what it has written to the hub, and the random changes that it makes.
//!
//! No outcome depends on the order in which navarch learns of things, but for two. What no policy claims keeps what was
//! last delivered, and a broken release leaves the last good one in the later stages. Both are therefore brought about
//! only in a round that otherwise leaves their slot alone.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::rig::Rig;
use super::slot::{MEMBERS, Role, Slot, identify};
use crate::harness::{eventually, yaml};

const ROLES: [Role; 16] = [
    Role::Deployment,
    Role::Deployment,
    Role::Deployment,
    Role::Resilient,
    Role::Resilient,
    Role::Staged,
    Role::ConfigMap,
    Role::ClusterScoped,
    Role::Rival,
    Role::Settings(0),
    Role::Settings(1),
    Role::Disk,
    Role::Claim,
    Role::Claim,
    Role::Crd,
    Role::Namespace,
];

const EVICT_WHEN_DOWN: &str =
    "{apiVersion: policy.karmada.io/v1alpha1, kind: ClusterTaintPolicy, metadata: {name: down}, spec: {
    addOnConditions: [{conditionType: Ready, operator: NotIn, statusValues: ['True']}],
    removeOnConditions: [{conditionType: Ready, operator: In, statusValues: ['True']}],
    taints: [{key: example.com/down, effect: NoExecute}]}}";

#[derive(Clone)]
struct Hub {
    slots: Vec<Slot>,
    tainted: Option<&'static str>,
}

/// What this round has done with a slot.
#[derive(Clone, Copy, PartialEq)]
enum Turn {
    Nothing,
    Changed,
    /// It is left alone for the rest of the round.
    Closed,
}

pub struct Model {
    hub: Hub,
    /// As it was when the round began.
    snapshot: Hub,
    turns: [Turn; ROLES.len()],
    /// The templates that this round has deleted, each with whether nothing else bears on its copies.
    pub deleted: BTreeMap<(String, String), bool>,
}

impl Model {
    /// Writes a template and a policy for each slot.
    pub fn new(random: &mut Rng, rig: &mut Rig) -> Self {
        rig.apply(&yaml(EVICT_WHEN_DOWN));
        let slots = ROLES.iter().enumerate().map(|(number, role)| Slot::new(number, *role, random, rig)).collect();
        let hub = Hub { slots, tainted: None };
        Self { snapshot: hub.clone(), hub, turns: ROLES.map(|_| Turn::Nothing), deleted: BTreeMap::new() }
    }

    pub fn begin_round(&mut self) {
        self.snapshot = self.hub.clone();
        self.turns.fill(Turn::Nothing);
        self.deleted.clear();
    }

    /// The hub is back at the start of the round, and the members are wherever navarch had brought them.
    pub fn restore(&mut self) {
        self.hub = self.snapshot.clone();
        self.turns.fill(Turn::Changed);
        self.deleted.values_mut().for_each(|is_all| *is_all = false);
    }

    pub fn change(&mut self, random: &mut Rng, rig: &mut Rig) {
        let open = Vec::from_iter((0..ROLES.len()).filter(|it| self.turns[*it] != Turn::Closed));
        let Some(number) = random.choice(open) else { return };
        let (slot, turn) = (&mut self.hub.slots[number], &mut self.turns[number]);
        let was_alone = std::mem::replace(turn, Turn::Changed) == Turn::Nothing;
        match (random.u8(..14), slot.role) {
            (choice @ 0..=2, role) => {
                // These two take a while to leave the hub.
                let is_final = matches!(role, Role::Crd | Role::Namespace) || choice == 0;
                let is_all = was_alone && is_final && !matches!(role, Role::Disk | Role::Namespace);
                self.deleted.extend(slot.delete_template(rig).map(|template| (template, is_all)));
                if is_final {
                    *turn = Turn::Closed;
                } else if choice == 2 {
                    slot.write_template(random, rig);
                }
            }
            (3..=5, _) => slot.write_policy(random, rig),
            (6, _) => {
                // Another policy takes the copies over.
                slot.policy.take().iter().for_each(|policy| rig.delete(policy));
                slot.write_policy(random, rig);
            }
            (7..=10, Role::Staged) if was_alone => {
                slot.break_template(rig);
                *turn = Turn::Closed;
            }
            (7, Role::Deployment | Role::ConfigMap | Role::ClusterScoped | Role::Rival | Role::Claim | Role::Crd)
                if was_alone =>
            {
                slot.unclaim(rig);
                *turn = Turn::Closed;
            }
            (8..=9, role) if slot.unclaimed.is_none() && !matches!(role, Role::Staged | Role::Namespace) => {
                slot.toggle_override(random, rig);
            }
            _ => slot.write_template(random, rig),
        }
    }

    pub fn move_taint(&mut self, random: &mut Rng, rig: &mut Rig) {
        let next = MEMBERS.get(random.usize(..=MEMBERS.len())).copied();
        let last = std::mem::replace(&mut self.hub.tainted, next);
        for cluster in last.into_iter().chain(next).map(|name| self.cluster(name)) {
            let (hub, patch) = (rig.hub_for(&cluster), json!({"spec": {"taints": cluster["spec"]["taints"]}}));
            eventually("the taint", || hub.try_patch("cluster", &identify(&cluster).1, patch.clone()));
        }
    }

    /// The kind and name of a template whose claim will outlast the round.
    pub fn touch_claimed(&mut self, random: &mut Rng) -> Option<(String, String)> {
        let claimed = self.hub.slots.iter().zip(&mut self.turns).filter(|(slot, _)| slot.claimed().is_some());
        let (slot, turn) = random.choice(Vec::from_iter(claimed))?;
        if *turn == Turn::Nothing {
            *turn = Turn::Changed;
        }
        slot.claimed().map(identify)
    }

    pub fn clear(&mut self, rig: &mut Rig) {
        for slot in &mut self.hub.slots {
            self.deleted.extend(slot.delete_template(rig).map(|template| (template, false)));
            [slot.policy.take(), slot.overrides.take()].iter().flatten().for_each(|object| rig.delete(object));
        }
    }

    /// The files for `plan`.
    pub fn files(&self) -> Vec<Value> {
        let placed = self.slots().iter().filter(|slot| slot.role != Role::Namespace);
        MEMBERS.map(|name| self.cluster(name)).into_iter().chain(placed.flat_map(Slot::files)).collect()
    }

    pub fn slots(&self) -> &[Slot] {
        &self.hub.slots
    }

    fn cluster(&self, name: &str) -> Value {
        let taint =
            (self.hub.tainted == Some(name)).then(|| json!({"key": "example.com/repair", "effect": "NoExecute"}));
        let (metadata, spec) = (json!({"name": name}), json!({"syncMode": "Push", "taints": Value::from_iter(taint)}));
        json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": metadata, "spec": spec})
    }
}
