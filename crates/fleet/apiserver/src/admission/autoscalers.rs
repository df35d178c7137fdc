//! Checks an autoscaler's target against the kinds that the hub serves.

use navarch_api::autoscaling::Reference;
use navarch_api::validate::Fault;
use navarch_runtime::admission::Request;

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
        for max_age in [AGE_TO_PASS, AGE_TO_OBJECT] {
            let Ok(kinds) = self.kinds.as_of(max_age).await else { return };
            if let Some(served) = kinds.preferred(&gvk.group, &gvk.kind) {
                let problem = format!("a {} has no namespace; name an object in this one", gvk.kind);
                return found.faults.extend((!served.resource.namespaced).then(|| fault(problem)));
            }
        }
        found.warnings.push(fault(format!("the hub does not serve {gvk}; check the apiVersion and the kind")));
    }
}
