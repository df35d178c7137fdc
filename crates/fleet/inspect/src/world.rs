//! A snapshot in the forms that the planner and the interpreter take.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::config::WebhookClientConfig;
use navarch_api::keys::{annotation, label};
use navarch_api::mask::Secrets;
use navarch_api::overrides::Override;
use navarch_api::quota::Quota;
use navarch_api::{ObjectRef, kinds, names, rollout};
use navarch_interpreter::{CrdFacts, Interpreter, Transport};
use navarch_planner::rollout::RolloutPolicies;
use navarch_planner::{DryRun, InFlight, Index, MetadataChanges, Policies, Skips, StoredNamespace, StoredTemplate};
use serde_json::{Value, json};

use crate::admit::own_kind;
use crate::assume;
use crate::snapshot::{Snapshot, Source};

pub const POLICIES: [kinds::Kind; 2] = [kinds::PROPAGATION_POLICY, kinds::CLUSTER_PROPAGATION_POLICY];
pub const OVERRIDES: [kinds::Kind; 2] = [kinds::OVERRIDE_POLICY, kinds::CLUSTER_OVERRIDE_POLICY];
pub const ROLLOUT_POLICIES: [kinds::Kind; 2] = [rollout::POLICY, rollout::CLUSTER_POLICY];
pub const BINDINGS: [kinds::Kind; 2] = [kinds::RESOURCE_BINDING, kinds::CLUSTER_RESOURCE_BINDING];

pub struct World<'a> {
    pub snapshot: &'a Snapshot,
    pub skips: &'a Skips,
    /// In name order.
    pub clusters: Vec<Arc<Cluster>>,
    pub policies: Policies,
    /// They are not given to the planner: a story shows where a change ends up, and names the stages beside that.
    pub rollout_policies: RolloutPolicies,
    pub all_bindings: Vec<Arc<Binding>>,
    /// One for each template that has any.
    pub bindings: BTreeMap<ObjectRef, Arc<Binding>>,
    pub interpreter: Interpreter,
    pub secrets: Secrets,
}

impl<'a> World<'a> {
    pub fn of(snapshot: &'a Snapshot, skips: &'a Skips) -> Self {
        Self::with(snapshot, skips, snapshot.clusters(), snapshot.bindings())
    }

    /// For a caller that has the clusters and the bindings decoded already.
    pub fn with(
        snapshot: &'a Snapshot,
        skips: &'a Skips,
        mut clusters: Vec<Arc<Cluster>>,
        mut all_bindings: Vec<Arc<Binding>>,
    ) -> Self {
        clusters.sort_by(|a, b| a.name().cmp(b.name()));
        all_bindings.retain(|binding| !binding.is_terminating());
        Self {
            snapshot,
            skips,
            clusters,
            policies: snapshot
                .decoded(&POLICIES)
                .chain(snapshot.services().filter_map(|it| it.as_policy()))
                .map(Arc::new)
                .collect(),
            rollout_policies: snapshot.decoded(&ROLLOUT_POLICIES).map(Arc::new).collect(),
            bindings: all_bindings.iter().map(|binding| (binding.template(), binding.clone())).collect(),
            all_bindings,
            interpreter: interpreter(snapshot),
            secrets: Secrets::Masked,
        }
    }

    pub fn showing(self, secrets: Secrets) -> Self {
        Self { secrets, ..self }
    }

    pub fn cluster(&self, name: &str) -> Option<&Cluster> {
        let position = self.clusters.binary_search_by(|cluster| cluster.name().cmp(name)).ok()?;
        Some(&self.clusters[position])
    }

    /// Every object that is not one of navarch's own.
    pub fn templates(&self) -> impl Iterator<Item = (&'a ObjectRef, &'a Value)> + use<'a> {
        self.snapshot.objects.iter().filter(|(id, _)| own_kind(id).is_none()).map(|(id, object)| (id, &**object))
    }

    /// Fills an index as the controllers' watches would.
    pub fn dry_run(&self) -> DryRun {
        let mut dry_run = DryRun { index: Index::new(self.skips.clone()), now: self.snapshot.taken };
        // Each of these looks through those that come after it, and so finds nothing to look through.
        self.load_rules(&mut dry_run.index);
        self.load_namespaces(&mut dry_run.index);
        for cluster in &self.clusters {
            dry_run.index.set_cluster(cluster.name(), Some(assume::with_taints(self, cluster)));
        }
        for binding in &self.all_bindings {
            dry_run.load_binding(binding.clone());
            if self.snapshot.source == Source::Files {
                dry_run.index.set_reservation(binding, InFlight::default());
            }
        }
        self.snapshot.works.iter().for_each(|work| dry_run.load_work(work));
        // Only what follows from here on is news.
        dry_run.index.take_dirty();
        self.load_templates(&mut dry_run.index);
        dry_run
    }

    fn load_rules(&self, index: &mut Index) {
        for policy in self.snapshot.decoded::<Override>(&OVERRIDES) {
            index.set_override(&policy.key(), Some(Arc::new(policy)));
        }
        for policy in self.policies.iter() {
            index.set_policy(&policy.key(), Some(policy.clone()));
        }
        for service in self.snapshot.services() {
            index.set_multi_cluster_service(&service.key(), Some(Arc::new(service)));
        }
        for quota in self.snapshot.decoded::<Quota>(&[kinds::QUOTA]) {
            index.set_quota(&quota.key(), Some(Arc::new(quota)));
        }
        for (id, class) in self.snapshot.objects.iter().filter(|(id, _)| id.is_priority_class()) {
            let value = class["value"].as_i64().and_then(|value| value.try_into().ok());
            index.set_priority_class(&id.name, Some(value.unwrap_or_default()));
        }
    }

    /// A namespace that the snapshot lacks is taken to exist, with no annotations.
    fn load_namespaces(&self, index: &mut Index) {
        let mut needed: BTreeSet<_> = self.clusters.iter().map(|it| names::execution_namespace(it.name())).collect();
        for id in self.snapshot.objects.keys() {
            needed.insert(if id.is_namespace() { &id.name } else { &id.namespace }.clone());
        }
        for name in needed.iter().filter(|name| !name.is_empty()) {
            let object = match self.snapshot.get(&ObjectRef::of_namespace(name)) {
                Some(object) => object.clone(),
                None => json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
            };
            index.set_namespace(name, Some(Arc::new(StoredNamespace::new(object))));
        }
    }

    fn load_templates(&self, index: &mut Index) {
        let all = self.templates().map(|(id, _)| id).chain(&self.snapshot.deleted);
        let kinds: BTreeMap<_, _> = all.map(|id| (id.group_kind(), !id.namespace.is_empty())).collect();
        index.set_listable_kinds(kinds.keys().cloned().collect());
        for (kind, is_namespaced) in &kinds {
            index.watch_kind(kind.clone(), *is_namespaced);
        }
        for (id, object) in self.templates() {
            let mut object = object.clone();
            if let Some(binding) = self.bindings.get(id) {
                adopt(&mut object, binding);
            }
            index.set_template(id, Some(Arc::new(StoredTemplate::new(object))));
        }
        kinds.keys().for_each(|kind| index.kind_listed(kind));
    }
}

/// A file names neither its object's UID nor its claim, so it takes its binding's.
fn adopt(object: &mut Value, binding: &Binding) {
    let Some(Value::Object(metadata)) = object.get_mut("metadata") else { return };
    let (uid, is_stored) = (binding.spec.resource.uid.as_str(), metadata.contains_key("resourceVersion"));
    let is_another = *metadata.entry("uid").or_insert(uid.into()) != uid && !uid.is_empty();
    if is_stored || is_another {
        return;
    }
    let copy = |key, value: Option<&str>| Some((key, Some(value?.to_owned())));
    let labels = [label::POLICY_ID, label::CLUSTER_POLICY_ID];
    let annotations = [annotation::POLICY_NAMESPACE, annotation::POLICY_NAME, annotation::CLUSTER_POLICY_NAME];
    let claim = MetadataChanges {
        labels: labels.into_iter().filter_map(|key| copy(key, binding.label(key))).collect(),
        annotations: annotations.into_iter().filter_map(|key| copy(key, binding.annotation(key))).collect(),
    };
    claim.apply(object);
}

pub fn interpreter(snapshot: &Snapshot) -> Interpreter {
    let built_in = Interpreter::default();
    let scripts = snapshot.decoded(&[kinds::INTERPRETER_CUSTOMIZATION]);
    let hooks = snapshot.decoded(&[kinds::INTERPRETER_WEBHOOK_CONFIGURATION]);
    let crds = snapshot.objects.iter().filter(|(id, _)| id.is_crd());
    let builder = scripts.fold(built_in.builder(), |builder, scripts| builder.customization(&scripts));
    let builder = hooks.fold(builder, |builder, hooks| builder.webhooks(&hooks, Arc::new(NeverCalled)));
    crds.fold(builder, |builder, (_, crd)| builder.crd(&CrdFacts::of(crd))).build()
}

/// A file under review must not be able to send the hub's objects to an address of its choice.
struct NeverCalled;

impl Transport for NeverCalled {
    fn post<'a>(
        &'a self,
        _: &'a WebhookClientConfig,
        _: Vec<u8>,
        _: Duration,
    ) -> BoxFuture<'a, Result<Vec<u8>, String>> {
        Box::pin(async { Err("only the controllers call webhooks".to_owned()) })
    }
}
