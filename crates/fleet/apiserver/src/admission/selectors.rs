//! Warns of resource selectors that cannot match anything on this hub. Policies have no status in which to say so.

use std::sync::Arc;

use navarch_api::Gvk;
use navarch_api::policy::ResourceSelector;
use navarch_api::validate::Fault;
use navarch_planner::Skips;
use navarch_runtime::Discovery;

use super::Admission;
use crate::kinds::{AGE_TO_OBJECT, AGE_TO_PASS};

impl Admission {
    /// `namespace` is the policy's own.
    pub(super) async fn idle_selectors(&self, selectors: &[ResourceSelector], namespace: Option<&str>) -> Vec<Fault> {
        let warnings = |discovery: Option<Arc<Discovery>>| -> Vec<_> {
            let warning = |(index, selector)| {
                let problem =
                    skipped(&self.skips, selector).or_else(|| unserved(discovery.as_deref()?, selector, namespace))?;
                Some(Fault {
                    field: format!("spec.resourceSelectors[{index}]"),
                    problem: format!("selects nothing: {problem}"),
                })
            };
            selectors.iter().enumerate().filter_map(warning).collect()
        };
        // A warning is not worth failing a request for.
        if warnings(self.kinds.as_of(AGE_TO_PASS).await.ok()).is_empty() {
            return Vec::new();
        }
        warnings(self.kinds.as_of(AGE_TO_OBJECT).await.ok())
    }
}

fn skipped(skips: &Skips, selector: &ResourceSelector) -> Option<String> {
    let namespace = || Some(&selector.namespace).filter(|it| !it.is_empty()).and_then(|it| skips.namespace(it));
    skips.api(&Gvk::new(&selector.api_version, &selector.kind)).or_else(namespace).map(|skip| skip.to_string())
}

fn unserved(discovery: &Discovery, selector: &ResourceSelector, namespace: Option<&str>) -> Option<String> {
    let gvk = Gvk::new(&selector.api_version, &selector.kind);
    let Some(preferred) = discovery.preferred(&gvk.group, &gvk.kind).map(|served| &served.resource) else {
        let unknown = discovery.unavailable.contains(&selector.api_version);
        return (!unknown).then(|| format!("the hub does not serve {gvk}; check the spelling, or install its CRD"));
    };
    (namespace.is_some() && !preferred.namespaced)
        .then(|| format!("{} is cluster-scoped; use a cluster-scoped policy", gvk.kind))
}
