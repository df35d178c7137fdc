//! Has the hub take over an object that already runs in a member.
//!
//! [`Promotion::prepare`] only reads, and refuses unless the controllers' own steps would leave the object as it is.
//! [`Promotion::apply`] only creates, and creates the object's template last. So an interrupted run has touched
//! nothing in the member, and the next finds by their mark what it made.

mod forecast;
mod source;
mod template;

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use navarch_api::keys::annotation::{self, PROMOTED_FROM};
use navarch_api::keys::label;
use navarch_api::kinds::{self, Kind};
use navarch_api::names;
use navarch_planner::{Skips, Template};
use navarch_runtime::{Client, Discovery, Key, Resource};
use serde::Serialize;
use serde_json::{Value, json};

use self::source::Source;
use crate::BadArgument;
use crate::get::qualified_kind;

const POLL: Duration = Duration::from_millis(200);

pub struct Request {
    pub cluster: String,
    /// The member itself, to be read in place of the hub's proxy.
    pub member: Option<Client>,
    /// As `kubectl` spells it.
    pub kind: String,
    /// The namespace is ignored for a cluster-scoped kind.
    pub key: Key,
    pub dependencies: bool,
    pub policy: PolicyChoice,
    pub skips: Skips,
}

pub enum PolicyChoice {
    /// With this name, or one made from the object's.
    Create(Option<String>),
    LeaveToUser,
}

/// One object that the hub needs.
pub struct Step {
    pub role: Role,
    pub resource: Resource,
    pub object: Value,
    /// Whether the hub has it already.
    pub exists: bool,
    /// The UID of the member's object, while that is still to be adopted.
    awaited: Option<Value>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Role {
    Namespace,
    Policy,
    Dependency,
    Template,
}

pub struct Promotion {
    /// In the order in which they are created.
    pub steps: Vec<Step>,
    pub warnings: Vec<String>,
    /// Whether an earlier run has done it all.
    pub was_done: bool,
    /// Whether a policy sends the object to its cluster, which makes the hub adopt it.
    pub is_claimed: bool,
    hub: Client,
    source: Source,
    mark: String,
}

impl Promotion {
    pub async fn prepare(hub: &Client, request: &Request) -> anyhow::Result<Self> {
        if let PolicyChoice::Create(Some(name)) = &request.policy {
            let problem = "cannot name a policy; use lower-case letters, digits, '-' and '.'";
            ensure!(names::is_dns_subdomain(name), BadArgument(format!("{name:?} {problem}")));
        }
        let source = Source::open(hub, request).await?;
        let served = Discovery::read(hub).await.context("cannot read the hub's APIs")?;
        let resource = source.resolve(&served, &request.kind)?;
        let key = Key::new(if resource.namespaced { request.key.namespace.as_str() } else { "" }, &request.key.name);
        let live = source.get(&resource, &key).await?;
        let live = live.with_context(|| format!("{} has no {} {key}", source.name, resource.kind))?;
        if let Some(skip) = request.skips.template(&Template::of(&live)) {
            bail!("the hub would not propagate it: {skip}");
        }
        ensure!(resource != Resource::NODES, "a Node is part of its cluster, and can run in no other");
        if let Some(owner) = template::controller(&live) {
            bail!("it belongs to {owner}, which would fight the hub over it; promote that instead");
        }
        let mark = format!("v1:{}/{}", source.name, live["metadata"]["uid"].as_str().unwrap_or_default());
        let (hub, steps, warnings) = (hub.clone(), Vec::new(), Vec::from_iter(template::other_tool(&live)));
        let mut promotion = Self { steps, warnings, was_done: false, is_claimed: true, hub, source, mark };

        let mut main = promotion.template(Role::Template, resource, &live, request).await?;
        if main.awaited.is_none() {
            return Ok(Self { steps: vec![main], was_done: true, ..promotion });
        }
        promotion.spare_autoscaler(&mut main).await;
        promotion.add_namespace(&key.namespace).await?;
        promotion.add_policy(&main, request).await?;
        if request.dependencies && main.resource.namespaced {
            promotion.add_dependencies(&main.object, &served, request).await?;
        }
        promotion.steps.push(main);
        forecast::check(&mut promotion, request).await?;
        Ok(promotion)
    }

    /// Creates what the hub lacks, and tells `created` of each.
    pub async fn apply(&self, mut created: impl FnMut(&Step)) -> anyhow::Result<()> {
        for step in self.steps.iter().filter(|step| !step.exists) {
            let stored = self.hub.create::<Value>(&step.resource, &step.key().namespace, &step.object).await;
            stored.with_context(|| format!("cannot create {} on the hub", step.name()))?;
            created(step);
        }
        Ok(())
    }

    /// Waits until the member's objects bear the hub's marks.
    pub async fn adopted(&self, limit: Duration) -> anyhow::Result<()> {
        let (started, cluster) = (Instant::now(), &self.source.name);
        for (step, uid) in self.steps.iter().rev().filter_map(|step| Some((step, step.awaited.as_ref()?))) {
            let (name, key) = (step.name(), step.key());
            loop {
                match self.source.client.get::<Value>(&step.resource, &key).await {
                    Ok(live) => {
                        let live = live.filter(|live| live["metadata"]["uid"] == *uid);
                        if is_managed(&live.with_context(|| format!("{name} has been deleted in {cluster}"))?) {
                            break;
                        }
                    }
                    Err(error) if error.is_transient() => {}
                    Err(error) => return Err(error).with_context(|| format!("cannot read {name} in {cluster}")),
                }
                let namespace = if key.namespace.is_empty() { String::new() } else { format!(" -n {}", key.namespace) };
                ensure!(
                    started.elapsed() < limit,
                    "{name} is on the hub, but not adopted in {cluster} yet; `navarch explain {name}{namespace}` says why"
                );
                tokio::time::sleep(POLL).await;
            }
        }
        Ok(())
    }

    /// The step for one object of the member, unless what the hub has stands in the way.
    async fn template(&self, role: Role, resource: Resource, live: &Value, request: &Request) -> anyhow::Result<Step> {
        let (cluster, mut object) = (&self.source.name, template::of(live));
        ensure!(live["metadata"]["deletionTimestamp"].is_null(), "it is being deleted in {cluster}");
        object["metadata"]["annotations"][PROMOTED_FROM] = json!(self.mark);
        if matches!(request.policy, PolicyChoice::LeaveToUser) {
            object["metadata"]["annotations"][annotation::CONFLICT_RESOLUTION] = json!("overwrite");
        }
        let awaited = (!is_managed(live)).then(|| live["metadata"]["uid"].clone());
        let stored = self.on_hub(&resource, &Key::of(live)).await?;
        let source_uid = &live["metadata"]["annotations"][annotation::TEMPLATE_UID];
        let may_exist = role == Role::Dependency || stored.as_ref().is_some_and(|stored| self.has_made(stored));
        match (&stored, is_managed(live)) {
            (None, false) => {}
            (Some(stored), true) if stored["metadata"]["uid"] == *source_uid => {
                ensure!(may_exist, "this hub manages it already; change it there");
            }
            (_, true) => bail!(
                "another hub manages it, or once did; if none does now, remove its labels {} and {} in {cluster}",
                label::MANAGED,
                label::WORK_ID
            ),
            (Some(stored), false) => {
                ensure!(
                    may_exist,
                    "the hub has an object of that name already; to replace the one in {cluster} with it, \
                     place it there by a policy with conflictResolution: Overwrite"
                );
                if let Some(fields) = template::differences(&object, &template::of(stored)) {
                    bail!("the hub has one of that name that differs in {fields}, and would overwrite it in {cluster}");
                }
            }
        }
        Ok(Step { role, resource, object, exists: stored.is_some(), awaited })
    }

    /// Without the label, each change of the template would undo the autoscaler's work.
    async fn spare_autoscaler(&mut self, step: &mut Step) {
        if step.exists || !step.object["metadata"]["labels"][label::RETAIN_REPLICAS].is_null() {
            return;
        }
        if let Some(autoscaler) = self.source.autoscaler_of(&step.object).await {
            step.object["metadata"]["labels"][label::RETAIN_REPLICAS] = json!("true");
            self.warnings.push(format!(
                "HorizontalPodAutoscaler {autoscaler} scales it, so the label {} leaves the count to each member",
                label::RETAIN_REPLICAS
            ));
        }
    }

    async fn add_namespace(&mut self, name: &str) -> anyhow::Result<()> {
        // Whoever may not read it learns of its absence when the policy is created.
        let found = match name {
            "" => return Ok(()),
            name => self.hub.get::<Value>(&Resource::NAMESPACES, &Key::cluster(name)).await,
        };
        match found {
            Ok(None) => {
                let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
                let resource = Resource::NAMESPACES;
                self.steps.push(Step { role: Role::Namespace, resource, object, exists: false, awaited: None });
                Ok(())
            }
            Err(error) if error.code() != Some(403) => Err(error).context("cannot read the namespace on the hub"),
            _ => Ok(()),
        }
    }

    async fn add_policy(&mut self, main: &Step, request: &Request) -> anyhow::Result<()> {
        let PolicyChoice::Create(name) = &request.policy else { return Ok(()) };
        let key = main.key();
        let Kind { group, version, kind, plural, namespaced } =
            if main.resource.namespaced { kinds::PROPAGATION_POLICY } else { kinds::CLUSTER_PROPAGATION_POLICY };
        let resource = Resource { namespaced, ..Resource::cluster(group, version, kind, plural) };
        let name = name.clone().unwrap_or_else(|| names::binding_name(&main.resource.kind, &key.name));
        let selector = json!({"apiVersion": main.resource.api_version(), "kind": main.resource.kind, "name": key.name});
        let mut object = json!({
            "apiVersion": resource.api_version(),
            "kind": kind,
            "metadata": {"name": name, "annotations": {PROMOTED_FROM: self.mark}},
            "spec": {
                "resourceSelectors": [selector],
                "placement": {"clusterAffinity": {"clusterNames": [self.source.name]}},
                "propagateDeps": request.dependencies && namespaced,
                "conflictResolution": "Overwrite",
                "preserveResourcesOnDeletion": true,
            },
        });
        if namespaced {
            object["metadata"]["namespace"] = json!(key.namespace);
        }
        let stored = self.on_hub(&resource, &Key::of(&object)).await?;
        if let Some(stored) = &stored {
            ensure!(
                self.has_made(stored),
                "the hub has a {kind} {name} already; choose another name with --policy-name"
            );
            ensure!(
                (stored["spec"]["propagateDeps"] == true) == object["spec"]["propagateDeps"],
                "an earlier run made {kind} {name} with another --dependencies; use the same, or delete that policy"
            );
        }
        self.steps.push(Step { role: Role::Policy, resource, object, exists: stored.is_some(), awaited: None });
        Ok(())
    }

    async fn add_dependencies(&mut self, object: &Value, served: &Discovery, request: &Request) -> anyhow::Result<()> {
        const HINT: &str = "--dependencies=false leaves them in the member";
        let rules = navarch_inspect::live_rules(&self.hub, &mut self.warnings).await?;
        let references = rules.dependencies(object).await;
        let references = references.with_context(|| format!("cannot tell its dependencies ({HINT})"))?;
        let namespace = Key::of(object).namespace;
        for reference in references {
            for (resource, live) in self.source.dependency(served, &namespace, &reference, &mut self.warnings).await? {
                let (key, kind) = (Key::of(&live), resource.kind.clone());
                if self.steps.iter().any(|step| step.resource == resource && step.key() == key) {
                    continue;
                }
                let skip = request.skips.template(&Template::of(&live)).map(|skip| skip.to_string());
                let owner = template::controller(&live).map(|owner| format!("it belongs to {owner}"));
                // One that the hub has too would be delivered, so it has to pass the same checks as any other.
                if let (Some(why), None) = (skip.or(owner), self.on_hub(&resource, &key).await?) {
                    self.warnings.push(format!("its dependency {kind} {} stays the member's own: {why}", key.name));
                    continue;
                }
                let step = self.template(Role::Dependency, resource, &live, request).await;
                self.steps.push(step.with_context(|| format!("its dependency {kind} {} ({HINT})", key.name))?);
            }
        }
        Ok(())
    }

    async fn on_hub(&self, resource: &Resource, key: &Key) -> anyhow::Result<Option<Value>> {
        self.hub.get(resource, key).await.with_context(|| format!("cannot read {} {key} on the hub", resource.kind))
    }

    fn has_made(&self, stored: &Value) -> bool {
        stored["metadata"]["annotations"][PROMOTED_FROM] == self.mark
    }
}

impl Step {
    pub fn key(&self) -> Key {
        Key::of(&self.object)
    }

    /// As `kubectl` prints it: `deployment.apps/web`.
    pub fn name(&self) -> String {
        format!("{}/{}", qualified_kind(&self.resource), self.key().name)
    }
}

fn is_managed(live: &Value) -> bool {
    [label::MANAGED, label::WORK_ID].iter().any(|key| live["metadata"]["labels"][key].is_string())
}
