//! Finds what is wrong with an object that is being written.
//!
//! A fault that the object already had does not block an update that leaves its spec alone, so that objects stored
//! under other rules can still be labelled and released.

use navarch_api::config::ResourceInterpreterCustomization as Customization;
use navarch_api::kinds::INTERPRETER_CUSTOMIZATION as CUSTOMIZATIONS;
use navarch_api::overrides::Override;
use navarch_api::policy::Policy;
use navarch_api::service::MultiClusterService;
use navarch_api::service::clusterset::{ServiceExport, ServiceImport};
use navarch_api::shared_work::SharedWork;
use navarch_api::validate::{self, Fault};
use navarch_api::{search, warnings};
use navarch_planner::StoredSharedWork;
use navarch_planner::autoscale::mistakes;
use navarch_planner::brake::Edit;
use navarch_runtime::{Resource, Scope};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::admission::{Admission, Request};
use navarch_runtime::serving::Failure;

#[derive(Default)]
pub(super) struct Findings {
    pub faults: Vec<Fault>,
    pub warnings: Vec<Fault>,
    /// Warnings of the removals that the edit causes, and that wait to be confirmed.
    pub held: Vec<String>,
}

pub(super) async fn check(admission: &Admission, request: &Request) -> Result<Findings, Failure> {
    let mut found = Findings::default();
    match request.kind.kind.as_str() {
        "PropagationPolicy" | "ClusterPropagationPolicy" => {
            let Some(policy) = found.read(request, validate::policy) else { return Ok(found) };
            if let Ok(old) = Policy::deserialize(&request.old_object) {
                found.faults.extend(validate::policy_update(&old, &policy));
            }
            found.warnings = warnings::policy(&policy);
            found.warnings.extend(admission.idle_selectors(&policy.spec.resource_selectors, policy.namespace()).await);
            if found.faults.is_empty() {
                found.held = (admission.warn)(&Edit::Policy(policy.into()));
            }
        }
        "OverridePolicy" | "ClusterOverridePolicy" => {
            let Some::<Override>(policy) = found.read(request, validate::overrides) else { return Ok(found) };
            found.warnings = warnings::overrides(&policy);
            found.warnings.extend(admission.idle_selectors(&policy.spec.resource_selectors, policy.namespace()).await);
        }
        "ResourceBinding" | "ClusterResourceBinding" => drop(found.read(request, validate::binding)),
        "FederatedHPA" => {
            let Some(autoscaler) = found.read(request, validate::federated_hpa) else { return Ok(found) };
            found.warnings = mistakes::warnings(&autoscaler);
            admission.check_scale_target(request, &autoscaler.spec.scale_target_ref, &mut found).await;
        }
        "CronFederatedHPA" => {
            let Some(cron) = found.read(request, mistakes::cron_faults) else { return Ok(found) };
            admission.check_scale_target(request, &cron.spec.scale_target_ref, &mut found).await;
        }
        "SharedWork" => drop(found.read(request, unreadable_works)),
        "FederatedResourceQuota" => {
            found.warnings = found.read(request, validate::quota).iter().flat_map(warnings::quota).collect()
        }
        "RolloutPolicy" | "ClusterRolloutPolicy" => {
            let Some(policy) = found.read(request, navarch_api::rollout::faults) else { return Ok(found) };
            found.warnings = admission.idle_selectors(&policy.spec.resource_selectors, policy.namespace()).await;
            found.warnings.extend(admission.unknown_clusters(&policy).await);
            if policy.spec.release.is_none() {
                found.warnings.extend(super::rollouts::without_health_rule(&admission.hub, &policy).await);
                found.warnings.extend(admission.split_releases(&policy).await);
            } else if found.faults.is_empty() && changes_spec(request) {
                found.faults.extend(admission.release_cycle(&policy).await?);
            }
        }
        "MultiClusterService" => {
            let Some(service) = found.read(request, validate::service) else { return Ok(found) };
            if let Ok(old) = MultiClusterService::deserialize(&request.old_object) {
                found.faults.extend(validate::service_update(&old, &service));
            }
            found.warnings = warnings::service(&service);
        }
        // Their CRDs may be someone else's, so what cannot be read is not refused.
        "ServiceExport" => {
            found.warnings =
                ServiceExport::deserialize(&request.object).iter().flat_map(warnings::service_export).collect();
        }
        "ServiceImport" => {
            found.warnings =
                ServiceImport::deserialize(&request.object).iter().flat_map(warnings::service_import).collect();
        }
        "ClusterTaintPolicy" => {
            found.warnings =
                found.read(request, validate::taint_policy).iter().flat_map(warnings::taint_policy).collect();
        }
        "ResourceRegistry" => {
            found.warnings = found.read(request, search::faults).iter().flat_map(search::warnings).collect();
        }
        "Remedy" => found.warnings = found.read(request, |_| Vec::new()).iter().flat_map(warnings::remedy).collect(),
        "Cluster" => {
            let Some(cluster) = found.read(request, validate::cluster) else { return Ok(found) };
            found.held = (admission.warn)(&Edit::Cluster(cluster.into()));
        }
        "ResourceInterpreterWebhookConfiguration" => drop(found.read(request, validate::webhook_configuration)),
        "ResourceInterpreterCustomization" => {
            if let Some(new) = found.read(request, |_| Vec::new())
                && changes_spec(request)
            {
                found.warnings = warnings::customization(&new);
                found.faults.extend(scripts(admission, new).await?);
            }
        }
        _ => {}
    }
    Ok(found)
}

impl Findings {
    /// Reads the object, and records where it breaks `rules`.
    fn read<T: DeserializeOwned>(&mut self, request: &Request, rules: fn(&T) -> Vec<Fault>) -> Option<T> {
        let unreadable = |error| Fault { field: "spec".into(), problem: format!("cannot be read: {error}") };
        let new = T::deserialize(&request.object).map_err(|error| self.faults.push(unreadable(error))).ok()?;
        self.faults = rules(&new);
        if !self.faults.is_empty() && !changes_spec(request) {
            let known = T::deserialize(&request.old_object).map(|old| rules(&old)).unwrap_or_default();
            self.faults.retain(|fault| !known.contains(fault));
        }
        Some(new)
    }
}

/// The controllers could neither change nor remove what such an object stands for. The cause could quote a Secret.
fn unreadable_works(shared: &SharedWork) -> Vec<Fault> {
    let problem = "navarch could not read its Works from this; edit the template or its policies instead";
    let is_unreadable = StoredSharedWork::expand(shared.clone(), |_| true).is_err();
    Vec::from_iter(is_unreadable.then(|| Fault { field: "spec".into(), problem: problem.into() }))
}

pub(super) fn changes_spec(request: &Request) -> bool {
    ["spec", "webhooks"].iter().any(|field| request.object[field] != request.old_object[field])
}

async fn scripts(admission: &Admission, new: Customization) -> Result<Vec<Fault>, Failure> {
    let resource =
        Resource::cluster(CUSTOMIZATIONS.group, CUSTOMIZATIONS.version, CUSTOMIZATIONS.kind, CUSTOMIZATIONS.plural);
    let mut faults = validate::customization_among(&new, &admission.hub.list(&resource, &Scope::all()).await?);
    let compiled = tokio::task::spawn_blocking(move || navarch_interpreter::check_customization(&new)).await;
    if let Err(error) = compiled.map_err(|error| Failure::unavailable(error.to_string()))? {
        let field = format!("spec.customizations.{}.luaScript", error.operation.field());
        faults.push(Fault { field, problem: format!("does not compile: {}", error.cause) });
    }
    Ok(faults)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn an_old_fault_blocks_only_a_change_of_spec() {
        let cluster =
            |provider: &str| json!({"metadata": {"name": "eu"}, "spec": {"region": "a b", "provider": provider}});
        let faults = |old_object: Value| {
            let mut found = Findings::default();
            found.read(&Request { object: cluster("x"), old_object, ..Request::default() }, validate::cluster);
            found.faults.len()
        };
        assert_eq!([faults(Value::Null), faults(cluster("y")), faults(cluster("x"))], [1, 1, 0]);
    }
}
