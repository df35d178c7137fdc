//! A cluster that is about to get a CRD is taken to serve its kind, as it soon will.

use std::sync::Arc;

use navarch_api::ObjectRef;
use navarch_api::cluster::{ApiEnablement, ApiResource};
use navarch_planner::Index;
use serde_json::Value;

use crate::findings::Findings;
use crate::world::World;

/// A cluster that was sent this very CRD before is left as it is: its own word counts, since it may have refused it.
pub fn serve(world: &World, index: &mut Index, id: &ObjectRef, findings: &Findings) {
    let Some(crd) = world.snapshot.get(id) else { return };
    let is_stored = crd["metadata"]["resourceVersion"].is_string();
    let binding = world.bindings.get(id).filter(|_| is_stored);
    let apis = apis(crd);
    for (name, copy) in &findings.copies {
        let was_sent = binding.is_some_and(|it| it.spec.target_names().any(|it| it == name) && !it.spec.suspends(name));
        if was_sent || copy.blocker.is_some() || copy.is_suspended {
            continue;
        }
        let Some(mut cluster) = index.fleet().get(name).cloned() else { continue };
        if !apis.iter().all(|api| cluster.status.api_enablements.contains(api)) {
            Arc::make_mut(&mut cluster).status.api_enablements.extend_from_slice(&apis);
            index.set_cluster(name, Some(cluster));
        }
    }
}

fn apis(crd: &Value) -> Vec<ApiEnablement> {
    let spec = &crd["spec"];
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let resource = ApiResource { name: text(&spec["names"]["plural"]), kind: text(&spec["names"]["kind"]) };
    let served = spec["versions"].as_array().into_iter().flatten().filter(|version| version["served"] == true);
    let api = |version: &Value| ApiEnablement {
        group_version: format!("{}/{}", text(&spec["group"]), text(&version["name"])),
        resources: vec![resource.clone()],
    };
    served.map(api).collect()
}
