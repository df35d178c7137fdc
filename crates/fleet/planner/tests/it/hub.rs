//! A hub that is only an index: its user's edits, its restarts, and the answers that the planner asks of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::SignedDuration;
use navarch_api::binding::Binding;
use navarch_api::interpretation::{Answer, PodCount, PodSet, Question};
use navarch_api::keys::annotation::{ALLOWED_CLUSTERS, REMOVAL_LIMIT};
use navarch_api::keys::namespace::SYSTEM;
use navarch_api::overrides::Override;
use navarch_api::work::ResourceHealth;
use navarch_api::{GroupKind, Gvk, Key, ObjectRef};
use navarch_planner::{
    Action, DryRun, Existence, Index, Need, Needs, Pass, Plan, Shape, StoredNamespace, StoredTemplate, StoredWork, plan,
};
use serde_json::{Value, json};

use crate::fixture::{cluster, merge, policy, yaml};
use crate::rollout_store::RolloutStore;

pub const NAMESPACE: &str = "shop";
pub const CLUSTERS: [&str; 3] = ["a", "b", "c"];
/// The `apiVersion` and name of each kind that is watched.
const KINDS: [(&str, &str); 6] = [
    ("apps/v1", "Deployment"),
    ("apps/v1", "StatefulSet"),
    ("batch/v1", "Job"),
    ("v1", "ConfigMap"),
    ("v1", CLAIM),
    ("v1", "Namespace"),
];
const CLAIM: &str = "PersistentVolumeClaim";

pub fn deployment(name: &str) -> ObjectRef {
    ObjectRef::new(Gvk::new("apps/v1", "Deployment"), NAMESPACE, name)
}

pub fn config_map(name: &str) -> ObjectRef {
    ObjectRef::new(Gvk::new("v1", "ConfigMap"), NAMESPACE, name)
}

pub fn job(name: &str) -> ObjectRef {
    ObjectRef::new(Gvk::new("batch/v1", "Job"), NAMESPACE, name)
}

pub fn claim(name: &str) -> ObjectRef {
    ObjectRef::new(Gvk::new("v1", CLAIM), NAMESPACE, name)
}

/// A word for each step of the plan, or its reason.
#[track_caller]
pub fn check(plan: Plan, expected: &str) {
    let steps = plan.clusters.iter().map(|step| match &step.action {
        Action::Apply(_) => format!("{}: Apply", step.cluster),
        Action::Blocked(reason) => format!("{}: Blocked {:?}", step.cluster, reason.code()),
        Action::Keep { why, .. } => format!("{}: Keep {why:?}", step.cluster),
        Action::Release(..) => format!("{}: Release", step.cluster),
        Action::Remove(..) => format!("{}: Remove", step.cluster),
    });
    assert_eq!(Vec::from_iter(steps).join(", "), expected);
}

pub fn quota_key() -> Key {
    Key::new(NAMESPACE, "budget")
}

pub struct Hub {
    pub dry_run: DryRun,
    overrides: BTreeMap<Key, Arc<Override>>,
    pub rollouts: RolloutStore,
    /// The source of resource versions and UIDs.
    revision: u64,
}

impl Hub {
    /// Has the namespace, and three clusters that have been Ready for a minute.
    pub fn new() -> Self {
        let dry_run = DryRun { index: Index::default(), now: "2030-01-01T00:00:00Z".parse().expect("a time") };
        let mut hub = Self { dry_run, overrides: BTreeMap::new(), rollouts: RolloutStore::default(), revision: 0 };
        hub.confine(None);
        for name in CLUSTERS {
            hub.set_cluster(name, true, "");
        }
        hub.wait(60);
        // This lists the kinds.
        hub.restart();
        hub
    }

    pub fn index(&self) -> &Index {
        &self.dry_run.index
    }

    pub fn templates(&self) -> Vec<ObjectRef> {
        let mut templates = Vec::from_iter(self.index().templates_in(NAMESPACE).iter().map(|it| it.reference()));
        templates.sort();
        templates
    }

    pub fn binding(&self, template: &ObjectRef) -> Option<Arc<Binding>> {
        self.index().bindings_of(template).next().cloned()
    }

    pub fn works(&self) -> Vec<Arc<StoredWork>> {
        CLUSTERS.iter().flat_map(|name| self.index().works_in(name)).map(|it| it.work.clone()).collect()
    }

    pub fn work(&self, template: &ObjectRef, cluster: &str) -> Option<Arc<StoredWork>> {
        self.index().works_in(cluster).find(|it| it.object.as_ref() == Some(template)).map(|it| it.work.clone())
    }

    pub fn wait(&mut self, seconds: i64) {
        self.dry_run.now += SignedDuration::from_secs(seconds);
    }

    /// Creates the template, or merges `fields` into it. A Deployment needs the ConfigMap `spec.config` and the claim
    /// `spec.claim`.
    pub fn apply(&mut self, template: &ObjectRef, fields: &str) {
        self.revision += 1;
        let mut object = match self.index().template(template) {
            Some(stored) => stored.value(),
            None => {
                let (api_version, kind) = KINDS.iter().find(|(_, kind)| *kind == template.kind).expect("it is watched");
                let uid = format!("uid-{}", self.revision);
                let metadata = json!({"namespace": template.namespace, "name": template.name, "uid": uid});
                json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
            }
        };
        merge(&mut object, yaml(fields));
        object["metadata"]["resourceVersion"] = self.revision.to_string().into();
        self.dry_run.index.set_template(template, Some(Arc::new(StoredTemplate::new(object))));
    }

    pub fn delete(&mut self, template: &ObjectRef) {
        self.dry_run.index.set_template(template, None);
    }

    /// Creates or replaces the policy `name` or `namespace/name`.
    pub fn set_policy(&mut self, key: &str, spec: &str) {
        self.revision += 1;
        let mut policy = policy(key, spec);
        policy.metadata.resource_version = Some(self.revision.to_string());
        self.dry_run.index.set_policy(&policy.key(), Some(Arc::new(policy)));
    }

    pub fn set_override(&mut self, key: Key, spec: Option<&str>) {
        let metadata = json!({"namespace": key.scope(), "name": key.name});
        let policy = spec.map(|spec| Arc::new(yaml::<Override>(&format!("metadata: {metadata}, spec: {{{spec}}}"))));
        self.overrides.remove(&key);
        self.overrides.extend(policy.clone().map(|policy| (key.clone(), policy)));
        self.dry_run.index.set_override(&key, policy);
    }

    pub fn set_quota(&mut self, spec: Option<&str>) {
        let metadata = json!({"namespace": NAMESPACE, "name": quota_key().name});
        let quota = spec.map(|spec| Arc::new(yaml(&format!("metadata: {metadata}, spec: {{{spec}}}"))));
        self.dry_run.index.set_quota(&quota_key(), quota);
    }

    /// Confines the namespace by a label selector. Each cluster has its own name in the label `name`.
    pub fn confine(&mut self, selector: Option<&str>) {
        let annotations = selector.map_or(json!({}), |selector| json!({ALLOWED_CLUSTERS: selector}));
        let metadata = json!({"name": NAMESPACE, "annotations": annotations});
        let namespace = StoredNamespace::new(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}));
        self.dry_run.index.set_namespace(NAMESPACE, Some(Arc::new(namespace)));
    }

    pub fn set_removal_limit(&mut self, limit: usize) {
        let metadata = json!({"name": SYSTEM, "annotations": {REMOVAL_LIMIT: limit.to_string()}});
        let namespace = StoredNamespace::new(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}));
        self.dry_run.index.set_namespace(SYSTEM, Some(Arc::new(namespace)));
    }

    /// Replaces a cluster. `NOW` in its fields is the time.
    pub fn set_cluster(&mut self, name: &str, is_ready: bool, fields: &str) {
        let now = self.dry_run.now.to_string();
        let unchanged = self.index().fleet().get(name).filter(|old| old.is_ready() == is_ready);
        let since = unchanged.map_or(now.clone(), |old| old.status.conditions[0].last_transition_time.to_string());
        let ready = if is_ready { "True" } else { "False" };
        let status = json!({
            "kubernetesVersion": "v1",
            "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": since}],
            "apiEnablements": [
                {"groupVersion": "v1", "resources": [{"kind": "ConfigMap"}, {"kind": CLAIM}, {"kind": "Namespace"}]},
                {"groupVersion": "apps/v1", "resources": [{"kind": "Deployment"}, {"kind": "StatefulSet"}]},
                {"groupVersion": "batch/v1", "resources": [{"kind": "Job"}]},
            ],
            "resourceSummary": {"allocatable": {"pods": 100, "cpu": 12}},
        });
        let mut all = json!({"labels": {"name": name}, "status": status});
        merge(&mut all, yaml(&fields.replace("NOW", &format!("'{now}'"))));
        self.dry_run.index.set_cluster(name, Some(cluster(name, &all)));
    }

    pub fn edit_binding(&mut self, template: &ObjectRef, edit: impl FnOnce(&mut Binding)) {
        let mut binding = Binding::clone(&self.binding(template).expect("it is bound"));
        edit(&mut binding);
        self.dry_run.index.set_binding(&binding.key(), Some(Arc::new(binding)), self.dry_run.now);
    }

    /// Replaces the index with one that has only what is stored.
    pub fn restart(&mut self) {
        let (works, now) = (self.works(), self.dry_run.now);
        let old = std::mem::take(&mut self.dry_run.index);
        let index = &mut self.dry_run.index;
        index.set_namespace(NAMESPACE, old.namespace(NAMESPACE).cloned());
        index.set_namespace(SYSTEM, old.namespace(SYSTEM).cloned());
        index.set_quota(&quota_key(), old.quota(&quota_key()).cloned());
        for cluster in old.fleet().clusters() {
            index.set_cluster(cluster.name(), Some(cluster.clone()));
        }
        for policy in old.policies().iter() {
            index.set_policy(&policy.key(), Some(policy.clone()));
        }
        for (key, policy) in &self.overrides {
            index.set_override(key, Some(policy.clone()));
        }
        self.rollouts.load_into(index);
        for binding in old.bindings() {
            index.set_binding(&binding.key(), Some(binding.clone()), now);
        }
        for work in works {
            index.set_work(&work.key.clone(), Some(work), now);
        }
        for (api_version, name) in KINDS {
            let kind = GroupKind::new(api_version, name);
            index.watch_kind(kind.clone(), name != "Namespace");
            for template in old.select_templates(&kind, "", "") {
                index.set_template(&template.reference(), Some(template.clone()));
            }
            index.kind_listed(&kind);
        }
    }

    pub fn new_pass(&mut self, template: &ObjectRef) -> Pass {
        self.revision += 1;
        Pass::over(self.index(), template, self.revision.into())
    }

    /// Plans the template's next step, and does not take it.
    pub fn plan(&self, template: &ObjectRef, pass: &mut Pass) -> Plan {
        self.with_answers(pass, |index, pass| plan(index, template, pass, self.dry_run.now))
    }

    pub fn with_answers<T>(&self, pass: &mut Pass, planner: impl Fn(&Index, &Pass) -> Result<T, Needs>) -> T {
        loop {
            match planner(self.index(), pass) {
                Ok(plan) => return plan,
                Err(Needs(needs)) => needs.into_iter().for_each(|need| self.answer(need, pass)),
            }
        }
    }

    /// Takes a whole pass over the template, and returns its last plan.
    pub fn reconcile(&mut self, template: &ObjectRef) -> Plan {
        let mut pass = self.new_pass(template);
        loop {
            let plan = self.plan(template, &mut pass);
            self.dry_run.carry_out(&plan);
            if !pass.advance(self.index(), &plan) {
                return plan;
            }
        }
    }

    /// Reconciles every template, with members that report this health, until little can be left to do.
    pub fn settle(&mut self, health: ResourceHealth) {
        for _ in 0..6 {
            for template in self.templates() {
                self.reconcile(&template);
            }
            CLUSTERS.iter().for_each(|cluster| self.report(cluster, health));
            self.wait(5);
        }
    }

    /// How many Works each cluster has, as `a=1 b=2`.
    pub fn counts(&self) -> String {
        let count = |name: &&str| {
            Some(self.index().works_in(name).count()).filter(|it| *it > 0).map(|it| format!("{name}={it}"))
        };
        Vec::from_iter(CLUSTERS.iter().filter_map(count)).join(" ")
    }

    /// The cluster does as all its Works ask.
    pub fn report(&mut self, cluster: &str, health: ResourceHealth) {
        for work in self.works().iter().filter(|work| work.cluster() == cluster) {
            self.dry_run.answer(&work.key, health);
        }
    }

    fn answer(&self, need: Need, pass: &mut Pass) {
        match need {
            Need::Rule(object, question) => pass.answer(&object, question, Ok(interpret(&object.value, question))),
            Need::Lookup(object) => {
                let uid = self.index().template(&object).map(|template| template.facts.uid.clone());
                pass.found(object, uid.map_or(Existence::Absent, |uid| Existence::Present { uid }));
            }
            Need::Policies { namespace, .. } => pass.listed_policies(namespace),
        }
    }
}

/// Only Deployments and StatefulSets have all rules. Each replica requests `spec.cpu` cores, or one.
fn interpret(object: &Value, question: Question) -> Answer {
    let is_about_jobs_needs = object["kind"] == "Job" && question == Question::Dependencies;
    if object["kind"] != "Deployment" && object["kind"] != "StatefulSet" && !is_about_jobs_needs {
        return Answer::NoRule;
    }
    let spec = &object["spec"];
    let replicas = spec["replicas"].as_i64().unwrap_or(1) as i32;
    let requests = json!({"resourceRequest": {"cpu": spec["cpu"].as_i64().unwrap_or(1)}});
    let requirements = serde_json::from_value(requests).expect("requirements");
    match question {
        Question::Replicas => Answer::Replicas(replicas),
        Question::Shape(_) => {
            Answer::Shape(Shape { replicas: Some(replicas), requirements: Some(requirements), ..Shape::default() })
        }
        Question::Pods => Answer::Pods(vec![PodSet { count: PodCount::Exactly(replicas), requirements }]),
        Question::Dependencies => {
            let reference = |(kind, field): (&str, &str)| {
                Some(json!({"apiVersion": "v1", "kind": kind, "name": spec[field].as_str()?}))
            };
            let references =
                Value::from_iter([("ConfigMap", "config"), (CLAIM, "claim")].into_iter().filter_map(reference));
            Answer::Dependencies(serde_json::from_value(references).expect("references"))
        }
        Question::ReviseReplicas(replicas) => {
            let mut revised = object.clone();
            revised["spec"]["replicas"] = replicas.into();
            Answer::ReviseReplicas(revised)
        }
    }
}
