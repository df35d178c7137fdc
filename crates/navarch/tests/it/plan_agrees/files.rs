//! A user's files, and random edits of them.
//!
//! They keep clear of what `docs/reference/plan.md` says that a plan cannot know. The hub takes objects one at a time, so a round
//! edits one object in each namespace, or one Cluster. Only one workload of a namespace counts against its quota, so
//! none compete. A new workload's replicas divide without a tie, which its UID would break.

use std::collections::BTreeMap;
use std::fmt;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::harness::{any_policy, config_map, deployment, policy, yaml};

const MEMBERS: [&str; 3] = ["member1", "member2", "member3"];
/// The first one requests CPU.
const WORKLOADS: [&str; 3] = ["api", "cart", "web"];
/// The first one is never pruned, so that `--prune` always covers the kind.
const CONFIG_MAPS: [&str; 2] = ["base", "extra"];
const QUOTA: &str = "team";
const FIRST_REPLICAS: u32 = 6;
const MILLICORES_PER_REPLICA: u32 = 10;
/// Every so many rounds, a Cluster gets a NoExecute taint. It loses it in the second round after.
const TAINT_EVERY: usize = 6;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

pub type Objects = BTreeMap<Id, Value>;

pub struct Files {
    pub objects: Objects,
    namespaces: Vec<String>,
    random: Rng,
    /// Edits are dealt from a shuffled deck, so that a short run has them all.
    deck: Vec<Edit>,
    round: usize,
    tainted: &'static str,
}

#[derive(Clone, Copy, Debug)]
enum Edit {
    Scale,
    Image,
    Dependencies,
    ConfigMap,
    Placement,
    Preserve,
    Suspend,
    Override,
    Quota,
    Prune,
}

const DECK: [Edit; 13] = {
    use Edit::*;
    [
        Scale,
        Scale,
        Image,
        Dependencies,
        ConfigMap,
        Placement,
        Placement,
        Preserve,
        Suspend,
        Override,
        Quota,
        Prune,
        Prune,
    ]
};

impl Id {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self { kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    /// The object that a story or a hub change of a plan is about.
    pub fn named_in(entry: &Value) -> Self {
        let text = |field: &str| entry[field].as_str().unwrap();
        Self::new(text("kind"), text("namespace"), text("name"))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

impl Files {
    /// Workloads come last, or the hub would deliver them before it has their overrides and quotas.
    pub fn without_workloads(random: Rng, namespaces: &[String]) -> Self {
        let mut files = Self {
            objects: Objects::new(),
            namespaces: namespaces.to_vec(),
            random,
            deck: Vec::new(),
            round: 0,
            tainted: MEMBERS[0],
        };
        files.create_all("FederatedResourceQuota", &[QUOTA]);
        files.create_all("ConfigMap", &CONFIG_MAPS);
        files.create_all("PropagationPolicy", &WORKLOADS);
        files.create_all("OverridePolicy", &WORKLOADS[1..]);
        files
    }

    pub fn add_workloads(&mut self) {
        self.create_all("Deployment", &WORKLOADS);
    }

    /// Makes one round's edits, and says what they were.
    pub fn edit(&mut self) -> String {
        self.round += 1;
        match self.round % TAINT_EVERY {
            2 => {
                self.tainted = self.pick(MEMBERS);
                self.set_taints(json!([{"key": "example.com/outage", "effect": "NoExecute"}]))
            }
            4 => self.set_taints(json!([])),
            _ => self.namespaces.clone().iter().map(|namespace| self.edit_in(namespace)).collect(),
        }
    }

    fn set_taints(&mut self, taints: Value) -> String {
        let said = format!("the taints of {} become {taints}", self.tainted);
        let cluster = json!({
            "apiVersion": "cluster.karmada.io/v1alpha1",
            "kind": "Cluster",
            "metadata": {"name": self.tainted},
            "spec": {"syncMode": "Push", "taints": taints},
        });
        self.objects.insert(Id::new("Cluster", "", self.tainted), cluster);
        said
    }

    fn edit_in(&mut self, namespace: &str) -> String {
        if self.deck.is_empty() {
            self.deck = DECK.into();
            self.random.shuffle(&mut self.deck);
        }
        let edit = self.deck.pop().unwrap();
        let id = self.target(edit, namespace);
        let Some(mut object) = self.objects.remove(&id) else {
            return format!("\n  create {id}: {}", self.create(id.clone()));
        };
        let patch = match edit {
            Edit::Prune => return format!("\n  prune {id}"),
            Edit::Scale => json!({"spec": {"replicas": self.random.u32(1..10)}}),
            Edit::Image => with_container(&object, "image", json!(format!("example.com/app:{}", self.round + 1))),
            Edit::Dependencies => with_container(&object, "envFrom", self.dependencies()),
            Edit::ConfigMap => json!({"data": {"round": self.round.to_string()}}),
            Edit::Placement => {
                object["spec"]["placement"].take();
                json!({"spec": {"placement": self.placement()}})
            }
            Edit::Preserve => {
                json!({"spec": {"preserveResourcesOnDeletion": object["spec"]["preserveResourcesOnDeletion"] != true}})
            }
            Edit::Suspend => json!({"spec": {"suspension": self.toggled_suspension(&object)}}),
            Edit::Override => json!({"spec": {"overrideRules": self.override_rules()}}),
            Edit::Quota => json!({"spec": self.quota()}),
        };
        json_patch::merge(&mut object, &patch);
        self.objects.insert(id.clone(), object);
        format!("\n  patch {id}: {patch}")
    }

    fn target(&mut self, edit: Edit, namespace: &str) -> Id {
        let workload = self.pick(WORKLOADS);
        let (kind, name) = match edit {
            Edit::Scale | Edit::Image | Edit::Dependencies => ("Deployment", workload),
            Edit::Placement | Edit::Preserve => ("PropagationPolicy", workload),
            // Always the same one, so that the next such edit resumes it.
            Edit::Suspend => ("PropagationPolicy", WORKLOADS[1]),
            Edit::ConfigMap => ("ConfigMap", self.pick(CONFIG_MAPS)),
            Edit::Override => ("OverridePolicy", workload),
            Edit::Quota => ("FederatedResourceQuota", QUOTA),
            Edit::Prune => self.pick([
                ("Deployment", workload),
                ("Deployment", workload),
                ("PropagationPolicy", workload),
                ("OverridePolicy", workload),
                ("ConfigMap", CONFIG_MAPS[1]),
            ]),
        };
        Id::new(kind, namespace, name)
    }

    fn create_all(&mut self, kind: &str, names: &[&str]) {
        for namespace in self.namespaces.clone() {
            for name in names {
                self.create(Id::new(kind, &namespace, name));
            }
        }
    }

    fn create(&mut self, id: Id) -> &Value {
        let (name, selector) = (id.name.as_str(), format!("Deployment/{}", id.name));
        let mut object = match id.kind.as_str() {
            "ConfigMap" => yaml(&config_map(name, "{round: '0'}")),
            "Deployment" => self.workload(name),
            "PropagationPolicy" => {
                let (placement, preserve) = (self.placement(), self.random.u8(..4) == 0);
                let terms =
                    json!({"propagateDeps": true, "preserveResourcesOnDeletion": preserve, "placement": placement});
                yaml(&policy(name, &selector, &terms.to_string()))
            }
            "OverridePolicy" => {
                let rules = json!({"overrideRules": self.override_rules()});
                yaml(&any_policy("OverridePolicy", name, &selector, &rules.to_string()))
            }
            kind => {
                let spec = self.quota();
                json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
            }
        };
        object["metadata"]["namespace"] = id.namespace.as_str().into();
        self.objects.entry(id).or_insert(object)
    }

    fn workload(&mut self, name: &str) -> Value {
        let mut workload = yaml(&deployment(name, FIRST_REPLICAS));
        let container = &mut workload["spec"]["template"]["spec"]["containers"][0];
        container["envFrom"] = self.dependencies();
        if name == WORKLOADS[0] {
            container["resources"] = json!({"requests": {"cpu": format!("{MILLICORES_PER_REPLICA}m")}});
        }
        workload
    }

    fn dependencies(&mut self) -> Value {
        self.some_of(CONFIG_MAPS).into_iter().map(|name| json!({"configMapRef": {"name": name}})).collect()
    }

    fn placement(&mut self) -> Value {
        let weights = MEMBERS.into_iter().zip([4, 1, 1]);
        let weights: Value = weights
            .map(|(member, weight)| json!({"targetCluster": {"clusterNames": [member]}, "weight": weight}))
            .collect();
        let scheduling = self.pick([
            json!({"replicaSchedulingType": "Duplicated"}),
            json!({"replicaSchedulingType": "Divided"}),
            json!({"replicaSchedulingType": "Divided", "weightPreference": {"staticWeightList": weights}}),
        ]);
        json!({"clusterAffinity": {"clusterNames": self.some_of(MEMBERS)}, "replicaScheduling": scheduling})
    }

    fn toggled_suspension(&mut self, policy: &Value) -> Value {
        if policy["spec"]["suspension"].is_object() {
            return Value::Null;
        }
        let member = self.pick(MEMBERS);
        self.pick([json!({"dispatching": true}), json!({"dispatchingOnClusters": {"clusterNames": [member]}})])
    }

    fn override_rules(&mut self) -> Value {
        let value = format!("round-{}", self.round);
        let overriders = self.pick([
            json!({"imageOverrider": [{"component": "Tag", "operator": "replace", "value": value}]}),
            json!({"labelsOverrider": [{"operator": "add", "value": {"tier": value}}]}),
        ]);
        json!([{"targetCluster": {"clusterNames": self.some_of(MEMBERS)}, "overriders": overriders}])
    }

    fn quota(&mut self) -> Value {
        json!({"overall": {"cpu": format!("{}m", self.random.u32(4..16) * MILLICORES_PER_REPLICA)}})
    }

    fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.random.choice(choices).unwrap()
    }

    /// At least one of `all`, in order.
    fn some_of<const N: usize>(&mut self, all: [&'static str; N]) -> Vec<&'static str> {
        let chosen = self.random.usize(1..1 << N);
        (0..N).filter(|bit| chosen & (1 << bit) != 0).map(|bit| all[bit]).collect()
    }
}

/// A merge patch that sets one field of a Deployment's only container.
fn with_container(deployment: &Value, field: &str, value: Value) -> Value {
    let mut container = deployment["spec"]["template"]["spec"]["containers"][0].clone();
    container[field] = value;
    json!({"spec": {"template": {"spec": {"containers": [container]}}}})
}
