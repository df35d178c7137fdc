//! Rules for Kubernetes' own kinds.
//!
//! An aggregated status passes kube-apiserver's validation, and is spelt as kube-apiserver stores it (zeros omitted
//! where it omits them), so a caller that compares before it writes never writes the same status twice.

mod batch;
mod form;
mod network;
mod pod_controls;
mod pods;
mod rollout;
mod scaled;
mod secrets;
mod storage;
mod summary;
#[cfg(test)]
mod tests;
pub(crate) mod updates;
mod workloads;

use navarch_api::Gvk;
use navarch_api::binding::{AggregatedStatusItem, Component};
use navarch_api::config::DependentObjectReference as Dependency;
use serde_json::Value;

use crate::rules::Rules;
use crate::{Cause, Operation, Replicas};

pub(crate) fn rules(gvk: &Gvk) -> Option<&'static dyn Rules> {
    Some(match (gvk.group.as_str(), gvk.version.as_str(), gvk.kind.as_str()) {
        ("apps", "v1", "Deployment") => &workloads::DEPLOYMENT,
        ("apps", "v1", "StatefulSet") => &workloads::STATEFUL_SET,
        ("apps", "v1", "ReplicaSet") => &workloads::REPLICA_SET,
        ("apps", "v1", "DaemonSet") => &workloads::DAEMON_SET,
        ("batch", "v1", "Job") => &batch::JOB,
        ("batch", "v1", "CronJob") => &batch::CRON_JOB,
        ("", "v1", "Pod") => &pods::POD,
        ("policy", "v1", "PodDisruptionBudget") => &pod_controls::DISRUPTION_BUDGET,
        ("autoscaling", "v2", "HorizontalPodAutoscaler") => &pod_controls::AUTOSCALER,
        ("", "v1", "Service") => &network::SERVICE,
        ("networking.k8s.io", "v1", "Ingress") => &network::INGRESS,
        ("multicluster.x-k8s.io", "v1alpha1", "ServiceImport") => &network::SERVICE_IMPORT,
        ("", "v1", "PersistentVolume") => &storage::VOLUME,
        ("", "v1", "PersistentVolumeClaim") => &storage::CLAIM,
        ("", "v1", "ServiceAccount") => &secrets::SERVICE_ACCOUNT,
        ("", "v1", "Secret") => &secrets::SECRET,
        _ => return None,
    })
}

type Outcome<T = ()> = Result<T, Cause>;

struct Kind {
    replicas: Option<fn(&Value) -> Outcome<Replicas>>,
    /// Where a cluster's share is written.
    share: Option<&'static str>,
    retain: Option<fn(&mut Value, &Value) -> Outcome>,
    status: Option<fn(&Value) -> Option<Value>>,
    aggregate: Option<fn(&mut Value, &[AggregatedStatusItem]) -> Outcome>,
    health: Option<fn(&Value) -> bool>,
    dependencies: Option<fn(&Value) -> Vec<Dependency>>,
}

const NO_RULES: Kind =
    Kind { replicas: None, share: None, retain: None, status: None, aggregate: None, health: None, dependencies: None };

impl Rules for Kind {
    fn has(&self, operation: Operation) -> bool {
        match operation {
            Operation::InterpretReplica => self.replicas.is_some(),
            Operation::ReviseReplica => self.share.is_some(),
            Operation::Retain => self.retain.is_some(),
            Operation::InterpretStatus => self.status.is_some(),
            Operation::AggregateStatus => self.aggregate.is_some(),
            Operation::InterpretHealth => self.health.is_some(),
            Operation::InterpretDependency => self.dependencies.is_some(),
            Operation::InterpretComponent => false,
        }
    }

    fn replicas(&self, object: &Value) -> Outcome<Replicas> {
        self.replicas.map_or(Ok(Replicas::default()), |rule| rule(object))
    }

    fn components(&self, _: &Value) -> Outcome<Vec<Component>> {
        Ok(Vec::new())
    }

    fn revise_replicas(&self, object: &mut Value, replicas: i32) -> Outcome {
        if let Some(share) = self.share.and_then(|path| object.pointer_mut(path)).filter(|share| !share.is_null()) {
            *share = replicas.into();
        }
        Ok(())
    }

    fn retain(&self, desired: &mut Value, observed: &Value) -> Outcome {
        self.retain.map_or(Ok(()), |rule| rule(desired, observed))
    }

    fn status(&self, observed: &Value) -> Outcome<Option<Value>> {
        Ok(self.status.and_then(|rule| rule(observed)))
    }

    fn aggregate(&self, template: &mut Value, items: &[AggregatedStatusItem]) -> Outcome {
        self.aggregate.map_or(Ok(()), |rule| rule(template, items))
    }

    fn health(&self, observed: &Value) -> Outcome<bool> {
        Ok(self.health.is_none_or(|rule| rule(observed)))
    }

    fn dependencies(&self, object: &Value) -> Outcome<Vec<Dependency>> {
        Ok(self.dependencies.map(|rule| rule(object)).unwrap_or_default())
    }
}
