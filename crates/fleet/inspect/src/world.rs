//! A snapshot in the forms that the planner and the interpreter take.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use navarch_api::binding::Binding;
use navarch_api::cluster::Cluster;
use navarch_api::config::WebhookClientConfig;
use navarch_api::keys::annotation;
use navarch_api::policy::Policy;
use navarch_api::quota::Quota;
use navarch_api::{kinds, rollout};
use navarch_interpreter::{CrdFacts, Interpreter, Transport};
use navarch_planner::rollout::RolloutPolicies;
use navarch_planner::{AllowedClusters, Overrides, Policies, Skips};
use serde_json::Value;

use crate::Id;
use crate::admit::own_kind;
use crate::snapshot::Snapshot;

pub const POLICIES: [kinds::Kind; 2] = [kinds::PROPAGATION_POLICY, kinds::CLUSTER_PROPAGATION_POLICY];
pub const OVERRIDES: [kinds::Kind; 2] = [kinds::OVERRIDE_POLICY, kinds::CLUSTER_OVERRIDE_POLICY];
pub const ROLLOUT_POLICIES: [kinds::Kind; 2] = [rollout::POLICY, rollout::CLUSTER_POLICY];
pub const BINDINGS: [kinds::Kind; 2] = [kinds::RESOURCE_BINDING, kinds::CLUSTER_RESOURCE_BINDING];

pub struct World<'a> {
    pub snapshot: &'a Snapshot,
    pub skips: &'a Skips,
    pub clusters: Vec<Cluster>,
    pub policies: Policies,
    pub overrides: Overrides,
    pub rollout_policies: RolloutPolicies,
    pub quotas: Vec<Quota>,
    /// By the template that each one binds.
    pub bindings: BTreeMap<Id, Binding>,
    pub interpreter: Interpreter,
}

impl<'a> World<'a> {
    pub fn of(snapshot: &'a Snapshot, skips: &'a Skips) -> Self {
        let bindings = snapshot.decoded::<Binding>(&BINDINGS).filter(|binding| !binding.is_terminating());
        Self {
            snapshot,
            skips,
            clusters: snapshot.decoded(&[kinds::CLUSTER]).collect(),
            policies: snapshot.decoded(&POLICIES).map(Arc::new).collect(),
            overrides: snapshot.decoded(&OVERRIDES).map(Arc::new).collect(),
            rollout_policies: snapshot.decoded(&ROLLOUT_POLICIES).map(Arc::new).collect(),
            quotas: snapshot.decoded(&[kinds::QUOTA]).collect(),
            bindings: bindings.map(|binding| (Id::referenced(&binding.spec.resource), binding)).collect(),
            interpreter: interpreter(snapshot),
        }
    }

    /// Every object that is not one of navarch's own.
    pub fn templates(&self) -> impl Iterator<Item = (&'a Id, &'a Value)> + use<'a> {
        self.snapshot.objects.iter().filter(|(id, _)| own_kind(id).is_none()).map(|(id, object)| (id, &**object))
    }

    pub fn allowed(&self, namespace: &str) -> AllowedClusters {
        let namespace = self.snapshot.get(&Id::of_namespace(namespace));
        AllowedClusters::parse(
            namespace.and_then(|it| it["metadata"]["annotations"][annotation::ALLOWED_CLUSTERS].as_str()),
        )
    }

    /// The value of the policy's PriorityClass, or the name of the class if there is none.
    pub fn priority<'p>(&self, policy: &'p Policy) -> Result<Option<i32>, &'p str> {
        let Some(wanted) = &policy.spec.schedule_priority else { return Ok(None) };
        let name = wanted.priority_class_name.as_str();
        let id = Id::new(navarch_api::Gvk::new("scheduling.k8s.io/v1", "PriorityClass"), "", name);
        let class = self.snapshot.get(&id).ok_or(name)?;
        Ok(Some(class["value"].as_i64().and_then(|value| value.try_into().ok()).unwrap_or_default()))
    }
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
