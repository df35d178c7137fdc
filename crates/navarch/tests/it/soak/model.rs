//! The test's own record of what it has written to the hub, and the random changes that it makes.
//!
//! Each slot has at most one template, one policy and one override, which find each other by a label. So no outcome
//! depends on the order in which navarch learns of things, but for that of a released claim, which keeps what was last
//! delivered. A claim is therefore released only in a round that otherwise leaves its slot alone.

use fastrand::Rng;
use serde_json::{Value, json};

use super::rig::Rig;
use crate::harness::{any_policy, config_map, deployment_with, yaml};

/// A template of this name meets an object of someone else's in the second member.
pub const RIVAL: &str = "rival";
const MEMBERS: [&str; 3] = ["member1", "member2", "member3"];
/// The ConfigMaps that the Deployments may use.
const DEPENDENCIES: [&str; 2] = ["settings-a", "settings-b"];

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Deployment,
    ConfigMap,
    ClusterScoped,
    Rival,
    /// Only the first has a policy of its own.
    Dependency(usize),
}

struct Slot {
    label: String,
    role: Role,
    template: Option<Value>,
    policy: Option<Value>,
    overrides: Option<Value>,
    /// The template and its policy as they were when the claim was released.
    released: Option<[Value; 2]>,
    turn: Turn,
}

/// What this round has done with a slot.
#[derive(Clone, Copy, PartialEq)]
enum Turn {
    Nothing,
    Changed,
    Released,
}

pub struct Model {
    slots: Vec<Slot>,
}

impl Model {
    /// Writes a template and a policy for each slot.
    pub fn new(random: &mut Rng, rig: &mut Rig) -> Self {
        let others = [Role::ClusterScoped, Role::Rival, Role::Dependency(0), Role::Dependency(1)];
        let roles = [Role::Deployment; 4].into_iter().chain([Role::ConfigMap; 2]).chain(others);
        let fill = |(number, role): (usize, Role)| {
            let (label, turn) = (number.to_string(), Turn::Nothing);
            let mut slot = Slot { label, role, template: None, policy: None, overrides: None, released: None, turn };
            slot.write_template(random, rig);
            slot.write_policy(random, rig);
            slot
        };
        Self { slots: roles.enumerate().map(fill).collect() }
    }

    pub fn begin_round(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.turn = Turn::Nothing);
    }

    pub fn change(&mut self, random: &mut Rng, rig: &mut Rig) {
        let open = Vec::from_iter(self.slots.iter_mut().filter(|slot| slot.turn != Turn::Released));
        let Some(slot) = random.choice(open) else { return };
        let was_alone = std::mem::replace(&mut slot.turn, Turn::Changed) == Turn::Nothing;
        match random.u8(..14) {
            0..=1 => slot.delete_template(rig),
            2 => {
                slot.delete_template(rig);
                slot.write_template(random, rig);
            }
            3..=5 => slot.write_policy(random, rig),
            6 => {
                // Another policy takes the copies over.
                slot.policy.take().iter().for_each(|policy| rig.delete(policy));
                slot.write_policy(random, rig);
            }
            7 if was_alone && !matches!(slot.role, Role::Dependency(_)) => slot.release(rig),
            8..=9 if slot.released.is_none() => slot.toggle_override(random, rig),
            _ => slot.write_template(random, rig),
        }
    }

    /// The kind and name of a template whose claim will outlast the round.
    pub fn touch_claimed(&mut self, random: &mut Rng) -> Option<(String, String)> {
        let slot = random.choice(Vec::from_iter(self.slots.iter_mut().filter(|slot| slot.claimed().is_some())))?;
        slot.turn = Turn::Changed;
        slot.claimed().map(identify)
    }

    pub fn clear(&mut self, rig: &mut Rig) {
        for slot in &mut self.slots {
            slot.delete_template(rig);
            [slot.policy.take(), slot.overrides.take()].iter().flatten().for_each(|object| rig.delete(object));
        }
    }

    /// The files for `plan`.
    pub fn files(&self) -> Vec<Value> {
        let cluster = |name: &str| {
            let (metadata, spec) = (json!({"name": name}), json!({"syncMode": "Push"}));
            json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": metadata, "spec": spec})
        };
        let mut files = MEMBERS.map(cluster).to_vec();
        for slot in &self.slots {
            match &slot.released {
                Some(last) => files.extend(last.clone()),
                None => files.extend(slot.template.iter().chain(&slot.policy).cloned()),
            }
            files.extend(slot.overrides.clone());
        }
        files
    }

    pub fn templates(&self) -> impl Iterator<Item = &Value> {
        self.slots.iter().flat_map(|slot| &slot.template)
    }

    pub fn policies(&self) -> impl Iterator<Item = &Value> {
        self.slots.iter().flat_map(|slot| &slot.policy)
    }

    pub fn claimed(&self) -> impl Iterator<Item = &Value> {
        self.slots.iter().filter_map(Slot::claimed)
    }
}

/// An object's kind and name.
pub fn identify(object: &Value) -> (String, String) {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    (text(&object["kind"]), text(&object["metadata"]["name"]))
}

impl Slot {
    fn claimed(&self) -> Option<&Value> {
        self.policy.as_ref().and(self.template.as_ref())
    }

    /// Half of the new templates get a name that was never used, which shows up whatever navarch keeps by name.
    fn write_template(&mut self, random: &mut Rng, rig: &mut Rig) {
        let revision = format!("r{}", random.u32(..));
        let name = match (&self.template, self.role) {
            (Some(template), _) => identify(template).1,
            (None, Role::Rival) => RIVAL.to_owned(),
            (None, Role::Dependency(index)) => DEPENDENCIES[index].to_owned(),
            (None, _) if random.bool() => format!("item-{}", self.label),
            (None, _) => format!("item-{}-{revision}", self.label),
        };
        let mut template = match self.role {
            Role::Deployment => {
                let used =
                    DEPENDENCIES.iter().filter(|_| random.bool()).map(|it| json!({"configMapRef": {"name": it}}));
                let container =
                    json!({"name": "app", "image": format!("app:{revision}"), "envFrom": Value::from_iter(used)});
                yaml(&deployment_with(&name, random.u32(1..8), &json!({"containers": [container]}).to_string()))
            }
            Role::ClusterScoped => json!({
                "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name},
                "rules": [{"apiGroups": ["example.com"], "resources": [revision], "verbs": ["get"]}],
            }),
            _ => {
                let extra = if random.bool() { ", optional: here" } else { "" };
                yaml(&config_map(&name, &format!("{{revision: {revision}{extra}}}")))
            }
        };
        template["metadata"]["labels"] = json!({"slot": self.label});
        // The plan needs the server's defaults, and the UID, which breaks ties.
        let mut stored = rig.apply(&template);
        template["metadata"]["uid"] = stored["metadata"]["uid"].take();
        if self.role == Role::Deployment {
            template["spec"] = stored["spec"].take();
        }
        self.template = Some(template);
    }

    fn delete_template(&mut self, rig: &mut Rig) {
        self.template.take().iter().for_each(|template| rig.delete(template));
        self.released = None;
    }

    fn write_policy(&mut self, random: &mut Rng, rig: &mut Rig) {
        if self.role == Role::Dependency(1) {
            return;
        }
        // A move that every new cluster refuses keeps the old copies, so the rival always has one that does not.
        let certain = if self.role == Role::Rival { 0 } else { random.usize(..MEMBERS.len()) };
        let names =
            Vec::from_iter((0..MEMBERS.len()).filter(|it| *it == certain || random.bool()).map(|it| MEMBERS[it]));
        // Otherwise a placement would depend on which members were down when it was made.
        let mut placement =
            json!({"clusterAffinity": {"clusterNames": names}, "clusterTolerations": [{"operator": "Exists"}]});
        if self.role == Role::Deployment && random.bool() {
            let weight = |name| json!({"targetCluster": {"clusterNames": [name]}, "weight": random.u8(1..4)});
            placement["replicaScheduling"] = json!({
                "replicaSchedulingType": "Divided",
                "replicaDivisionPreference": "Weighted",
                "weightPreference": {"staticWeightList": Value::from_iter(names.into_iter().map(weight))},
            });
        }
        let terms =
            json!({"placement": placement, "propagateDeps": self.role == Role::Deployment && random.u8(..4) > 0});
        let name = self.policy.as_ref().map_or_else(|| format!("policy-{}", random.u32(..)), |it| identify(it).1);
        let policy = self.selecting("PropagationPolicy", &name, terms);
        rig.apply(&policy);
        (self.policy, self.released) = (Some(policy), None);
    }

    fn release(&mut self, rig: &mut Rig) {
        if let Some(policy) = self.policy.take() {
            rig.delete(&policy);
            (self.released, self.turn) = (self.template.clone().map(|template| [template, policy]), Turn::Released);
        }
    }

    fn toggle_override(&mut self, random: &mut Rng, rig: &mut Rig) {
        if let Some(overrides) = self.overrides.take_if(|_| random.bool()) {
            return rig.delete(&overrides);
        }
        let value = format!("o{}", random.u32(..));
        let overriders = match self.role {
            Role::Deployment => {
                json!({"imageOverrider": [{"component": "Tag", "operator": "replace", "value": value}]})
            }
            Role::ClusterScoped => json!({"labelsOverrider": [{"operator": "add", "value": {"local": value}}]}),
            _ => json!({"plaintext": [{"path": "/data/local", "operator": "add", "value": value}]}),
        };
        let rule = json!({"targetCluster": {"exclude": [random.choice(MEMBERS)]}, "overriders": overriders});
        let overrides =
            self.selecting("OverridePolicy", &format!("local-{}", self.label), json!({"overrideRules": [rule]}));
        rig.apply(&overrides);
        self.overrides = Some(overrides);
    }

    fn selecting(&self, kind: &str, name: &str, terms: Value) -> Value {
        let (scope, selected) = match self.role {
            Role::Deployment => ("", "Deployment"),
            Role::ClusterScoped => ("Cluster", "ClusterRole"),
            _ => ("", "ConfigMap"),
        };
        let mut policy = yaml(&any_policy(&format!("{scope}{kind}"), name, selected, &terms.to_string()));
        policy["spec"]["resourceSelectors"][0]["labelSelector"] = json!({"matchLabels": {"slot": self.label}});
        policy
    }
}
