//! At most one template, one policy and one override, which find each other by a label.

use fastrand::Rng;
use serde_json::{Value, json};

use super::pods::BROKEN;
use super::rig::Rig;
use crate::harness::{any_policy, config_map, deployment_with, yaml};

pub const MEMBERS: [&str; 3] = ["member1", "member2", "member3"];
/// In the second member, someone else has an object of this name, an object of this CRD, and one in this namespace.
pub const RIVAL: &str = "rival";
pub const CRD: &str = "widgets.soak.example.com";
pub const NAMESPACE: &str = "annex";
/// What the Deployments may use.
const SETTINGS: [&str; 2] = ["settings-a", "settings-b"];
const DISK: &str = "disk";

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Deployment,
    /// A Deployment that leaves a member which is tainted or down, and comes back.
    Resilient,
    /// A Deployment under a rollout policy, whose canary is the first member.
    Staged,
    ConfigMap,
    ClusterScoped,
    Rival,
    /// A dependency. Only the first has a policy of its own.
    Settings(usize),
    /// A volume claim that is a dependency.
    Disk,
    /// A volume claim with a policy of its own.
    Claim,
    Crd,
    Namespace,
}

#[derive(Clone)]
pub struct Slot {
    label: String,
    pub role: Role,
    pub template: Option<Value>,
    pub policy: Option<Value>,
    pub overrides: Option<Value>,
    /// The template and its policy as they were when the policy was deleted.
    pub unclaimed: Option<[Value; 2]>,
    /// Whether the hub's template has the broken image, and is otherwise `template`.
    pub is_broken: bool,
}

/// An object's kind and name.
pub fn identify(object: &Value) -> (String, String) {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    (text(&object["kind"]), text(&object["metadata"]["name"]))
}

impl Role {
    /// The API version and the kind of its templates.
    fn kind(self) -> (&'static str, &'static str) {
        match self {
            Self::Deployment | Self::Resilient | Self::Staged => ("apps/v1", "Deployment"),
            Self::ConfigMap | Self::Rival | Self::Settings(_) => ("v1", "ConfigMap"),
            Self::ClusterScoped => ("rbac.authorization.k8s.io/v1", "ClusterRole"),
            Self::Disk | Self::Claim => ("v1", "PersistentVolumeClaim"),
            Self::Crd => ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
            Self::Namespace => ("v1", "Namespace"),
        }
    }

    fn runs_pods(self) -> bool {
        self.kind().1 == "Deployment"
    }
}

impl Slot {
    pub fn new(number: usize, role: Role, random: &mut Rng, rig: &mut Rig) -> Self {
        let label = number.to_string();
        let mut slot =
            Self { label, role, template: None, policy: None, overrides: None, unclaimed: None, is_broken: false };
        if role == Role::Staged {
            let stages = json!([{"name": "canary", "clusters": {"clusterNames": [MEMBERS[0]]}}, {"name": "rest", "maxConcurrent": 1}]);
            let mut policy = slot.selecting("RolloutPolicy", "staged", json!({"stages": stages}));
            policy["apiVersion"] = json!("navarch.io/v1alpha1");
            rig.apply(&policy);
        }
        slot.write_template(random, rig);
        slot.place(MEMBERS.to_vec(), random, rig);
        slot
    }

    pub fn claimed(&self) -> Option<&Value> {
        self.policy.as_ref().and(self.template.as_ref())
    }

    /// The files from which `plan` tells what the members are to hold.
    pub fn files(&self) -> Vec<Value> {
        let mut files = match &self.unclaimed {
            Some(last) => last.to_vec(),
            None => self.template.iter().chain(&self.policy).cloned().collect(),
        };
        files.extend(self.overrides.clone());
        if self.is_broken {
            let broken = json!({"imageOverrider": [{"component": "Tag", "operator": "replace", "value": "broken"}]});
            let rule = json!({"targetCluster": {"clusterNames": [MEMBERS[0]]}, "overriders": broken});
            files.push(self.selecting("OverridePolicy", "canary", json!({"overrideRules": [rule]})));
        }
        files
    }

    /// Half of the new templates get a name that was never used, which shows up whatever navarch keeps by name.
    pub fn write_template(&mut self, random: &mut Rng, rig: &mut Rig) {
        let revision = format!("r{}", random.u32(..));
        let name = match (&self.template, self.role) {
            (Some(template), _) => identify(template).1,
            (None, Role::Rival) => RIVAL.to_owned(),
            (None, Role::Settings(index)) => SETTINGS[index].to_owned(),
            (None, Role::Disk) => DISK.to_owned(),
            (None, Role::Crd) => CRD.to_owned(),
            (None, Role::Namespace) => NAMESPACE.to_owned(),
            (None, role) if role == Role::Claim || random.bool() => format!("item-{}", self.label),
            (None, _) => format!("item-{}-{revision}", self.label),
        };
        let mut template = match self.role {
            Role::Deployment | Role::Resilient | Role::Staged => {
                let used = SETTINGS.iter().filter(|_| random.bool()).map(|it| json!({"configMapRef": {"name": it}}));
                let container = json!({"name": "app", "image": format!("app:{revision}"), "envFrom": Value::from_iter(used)});
                let disk = random.bool().then(|| json!({"name": DISK, "persistentVolumeClaim": {"claimName": DISK}}));
                let pod = json!({"containers": [container], "volumes": Value::from_iter(disk)});
                yaml(&deployment_with(&name, random.u32(1..8), &pod.to_string()))
            }
            Role::ClusterScoped => json!({"rules": [{"apiGroups": ["example.com"], "resources": [revision], "verbs": ["get"]}]}),
            Role::Disk | Role::Claim => yaml("spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}"),
            Role::Crd => yaml(
                "spec: {group: soak.example.com, scope: Cluster, names: {kind: Widget, plural: widgets},
                        versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}",
            ),
            Role::Namespace => json!({}),
            Role::ConfigMap | Role::Rival | Role::Settings(_) => {
                let extra = if random.bool() { ", optional: here" } else { "" };
                yaml(&config_map(&name, &format!("{{revision: {revision}{extra}}}")))
            }
        };
        let (api_version, kind) = self.role.kind();
        (template["apiVersion"], template["kind"]) = (json!(api_version), json!(kind));
        template["metadata"] = json!({"name": name, "labels": {"slot": self.label, "revision": revision}});
        // The plan needs the server's defaults, and the UID, which breaks ties.
        let stored = rig.apply(&template);
        template["metadata"]["uid"] = stored["metadata"]["uid"].clone();
        if let Some(spec) = stored.get("spec") {
            template["spec"] = spec.clone();
        }
        (self.template, self.is_broken) = (Some(template), false);
    }

    pub fn break_template(&mut self, rig: &mut Rig) {
        if let Some(mut broken) = self.template.clone() {
            broken["spec"]["template"]["spec"]["containers"][0]["image"] = json!(BROKEN);
            rig.apply(&broken);
            self.is_broken = true;
        }
    }

    /// Returns its kind and name, if there was one.
    pub fn delete_template(&mut self, rig: &mut Rig) -> Option<(String, String)> {
        (self.unclaimed, self.is_broken) = (None, false);
        self.template.take().inspect(|template| rig.delete(template)).as_ref().map(identify)
    }

    pub fn write_policy(&mut self, random: &mut Rng, rig: &mut Rig) {
        let drawn = random.usize(..MEMBERS.len());
        let is_chosen = |member: &usize| match self.role {
            Role::Staged => true,
            // It always has somewhere to go.
            Role::Resilient => *member != drawn || random.bool(),
            // A move to a cluster that refuses the copy never ends, so the rival never gains one.
            Role::Rival => *member < 2 || random.bool(),
            _ => *member == drawn || random.bool(),
        };
        self.place((0..MEMBERS.len()).filter(is_chosen).map(|it| MEMBERS[it]).collect(), random, rig);
    }

    fn place(&mut self, names: Vec<&str>, random: &mut Rng, rig: &mut Rig) {
        if matches!(self.role, Role::Settings(1) | Role::Disk | Role::Namespace) {
            return;
        }
        let mut placement = json!({"clusterAffinity": {"clusterNames": names}});
        if self.role != Role::Resilient {
            // Otherwise a placement would depend on which members were down when it was made.
            placement["clusterTolerations"] = json!([{"operator": "Exists"}]);
        }
        let varies = self.role.runs_pods() && self.role != Role::Staged;
        if varies && random.bool() {
            let weight = |name| json!({"targetCluster": {"clusterNames": [name]}, "weight": random.u8(1..4)});
            placement["replicaScheduling"] = json!({
                "replicaSchedulingType": "Divided",
                "replicaDivisionPreference": "Weighted",
                "weightPreference": {"staticWeightList": Value::from_iter(names.into_iter().map(weight))},
            });
        }
        let terms = json!({"placement": placement, "propagateDeps": varies && random.u8(..4) > 0});
        let name = self.policy.as_ref().map_or_else(|| format!("policy-{}", random.u32(..)), |it| identify(it).1);
        let mut policy = self.selecting("PropagationPolicy", &name, terms);
        if self.role == Role::Resilient {
            policy["metadata"]["annotations"] = json!({"navarch.io/failback-after": "1s"});
        }
        rig.apply(&policy);
        (self.policy, self.unclaimed) = (Some(policy), None);
    }

    pub fn unclaim(&mut self, rig: &mut Rig) {
        if let Some(policy) = self.policy.take() {
            rig.delete(&policy);
            self.unclaimed = self.template.clone().map(|template| [template, policy]);
        }
    }

    pub fn toggle_override(&mut self, random: &mut Rng, rig: &mut Rig) {
        if let Some(overrides) = self.overrides.take_if(|_| random.bool()) {
            return rig.delete(&overrides);
        }
        let value = format!("o{}", random.u32(..));
        let overriders = match self.role.kind().1 {
            "Deployment" => json!({"imageOverrider": [{"component": "Tag", "operator": "replace", "value": value}]}),
            "ConfigMap" => json!({"plaintext": [{"path": "/data/local", "operator": "add", "value": value}]}),
            _ => json!({"labelsOverrider": [{"operator": "add", "value": {"local": value}}]}),
        };
        let rule = json!({"targetCluster": {"exclude": [random.choice(MEMBERS)]}, "overriders": overriders});
        let overrides =
            self.selecting("OverridePolicy", &format!("local-{}", self.label), json!({"overrideRules": [rule]}));
        rig.apply(&overrides);
        self.overrides = Some(overrides);
    }

    fn selecting(&self, kind: &str, name: &str, terms: Value) -> Value {
        let scope = if matches!(self.role, Role::ClusterScoped | Role::Crd) { "Cluster" } else { "" };
        let (api_version, selected) = self.role.kind();
        let selector = format!("{api_version}: {selected}");
        let mut policy = yaml(&any_policy(&format!("{scope}{kind}"), name, &selector, &terms.to_string()));
        policy["spec"]["resourceSelectors"][0]["labelSelector"] = json!({"matchLabels": {"slot": self.label}});
        policy
    }
}
