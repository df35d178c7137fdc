//! Warns of resource selectors that cannot match anything on this hub. Policies have no status in which to say so.

use std::sync::Arc;
use std::time::{Duration, Instant};

use navarch_api::Gvk;
use navarch_api::policy::ResourceSelector;
use navarch_api::validate::Fault;
use navarch_planner::Skips;
use navarch_runtime::{Client, Discovery};
use parking_lot::Mutex;

/// How old the list of kinds may be to pass a selector, and to warn of one. A CRD often arrives just before its policy.
const AGE_TO_PASS: Duration = Duration::from_secs(60);
const AGE_TO_WARN: Duration = Duration::from_millis(500);

pub(super) struct Selectable {
    hub: Client,
    skips: Skips,
    known: Mutex<Option<(Instant, Arc<Discovery>)>>,
}

impl Selectable {
    pub fn new(hub: Client, skips: Skips) -> Self {
        Self { hub, skips, known: Mutex::default() }
    }

    /// `namespace` is the policy's own.
    pub async fn check(&self, selectors: &[ResourceSelector], namespace: Option<&str>) -> Vec<Fault> {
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
        if warnings(self.discovery(AGE_TO_PASS).await).is_empty() {
            return Vec::new();
        }
        warnings(self.discovery(AGE_TO_WARN).await)
    }

    /// A warning is not worth failing a request for, so errors give `None`.
    async fn discovery(&self, max_age: Duration) -> Option<Arc<Discovery>> {
        if let Some((_, known)) = self.known.lock().as_ref().filter(|(read, _)| read.elapsed() < max_age) {
            return Some(known.clone());
        }
        let fresh = Arc::new(Discovery::read(&self.hub).await.ok()?);
        *self.known.lock() = Some((Instant::now(), fresh.clone()));
        Some(fresh)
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
    if preferred.version != gvk.version {
        Some(format!("objects are matched at the version that the hub prefers; write {}", preferred.api_version()))
    } else if namespace.is_some() && !preferred.namespaced {
        Some(format!("{} is cluster-scoped; use a cluster-scoped policy", gvk.kind))
    } else {
        None
    }
}
