//! Checks an autoscaler's target against the kinds that the hub serves.

use navarch_api::autoscaling::{FEDERATED_HPA, Reference};
use navarch_api::validate::Fault;
use navarch_inspect::unserved_target;
use navarch_runtime::Resource;
use navarch_runtime::admission::Request;
use serde_json::Value;

use super::Admission;
use super::validate::{Findings, changes_spec};
use crate::kinds::{AGE_TO_OBJECT, AGE_TO_PASS};

impl Admission {
    /// A kind can change after this, so the controllers also refuse one that has no namespace.
    pub(super) async fn check_scale_target(&self, request: &Request, target: &Reference, found: &mut Findings) {
        if !changes_spec(request) {
            return;
        }
        let gvk = target.gvk();
        let fault = |problem: String| Fault { field: "spec.scaleTargetRef".into(), problem };
        let Ok(mut kinds) = self.kinds.as_of(AGE_TO_PASS).await else { return };
        if kinds.find(&gvk.group, &gvk.version, &gvk.kind).is_none() {
            kinds = self.kinds.as_of(AGE_TO_OBJECT).await.unwrap_or(kinds);
        }
        let Some(resource) = kinds.preferred(&gvk.group, &gvk.kind).map(|served| &served.resource) else {
            return found.warnings.push(fault(unserved_target(&kinds, target)));
        };
        if !resource.namespaced {
            return found.faults.push(fault(format!("a {} has no namespace; name an object in this one", gvk.kind)));
        }
        if kinds.find(&gvk.group, &gvk.version, &gvk.kind).is_none() {
            let (named, served) = (&target.api_version, resource.api_version());
            found.warnings.push(fault(format!("the hub has no {} in {named}; write apiVersion: {served}", gvk.kind)));
        }
        let sets_bounds = request.kind.kind != FEDERATED_HPA.kind && FEDERATED_HPA.includes(&target.within(""));
        if !sets_bounds && self.lacks_scale(resource).await {
            found.warnings.push(fault(format!("a {} has no scale subresource, so it cannot be scaled", gvk.kind)));
        }
    }

    /// False if the hub does not say.
    async fn lacks_scale(&self, resource: &Resource) -> bool {
        let root = if resource.group.is_empty() { "api" } else { "apis" };
        let Ok(list) = self.hub.read::<Value>(&format!("/{root}/{}", resource.api_version())).await else {
            return false;
        };
        let scale = format!("{}/scale", resource.plural);
        list["resources"].as_array().is_some_and(|all| all.iter().all(|it| it["name"] != scale))
    }
}
