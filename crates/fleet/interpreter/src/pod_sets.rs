//! The pods that a member would run for a manifest, which is what quotas count.
//!
//! This differs from a template's replicas. Overrides may have taken away what the hub had filled in, and kinds that are
//! never divided run pods too.

use navarch_api::Gvk;
use navarch_api::binding::{ComponentReplicaRequirements, ReplicaRequirements};
use navarch_api::interpretation::{PodCount, PodSet};
use serde_json::Value;

use crate::error::Cause;
use crate::{Division, Error, Interpreter, Layer, Operation, json, pod};

impl Interpreter {
    pub(crate) async fn pod_sets(&self, manifest: &Value) -> Result<Vec<PodSet>, Error> {
        let (gvk, operation) = (Gvk::of(manifest), Operation::InterpretReplica);
        let has_users_rule = matches!(self.layer(&gvk, operation), Some(Layer::Customization | Layer::Webhook));
        if let Some(built_in) = built_in(&gvk, manifest).transpose().filter(|_| !has_users_rule) {
            let object = format!("{} {}", gvk.kind, json::text(manifest, "/metadata/name"));
            let failed = |cause| Error { operation, object, layer: Layer::Native, rule: None, cause };
            return built_in.map(|set| vec![set]).map_err(failed);
        }
        let Some(shape) = self.shape(manifest, Division::Divided).await? else { return Ok(Vec::new()) };
        let components = shape.components.into_iter().filter_map(|component| {
            let ComponentReplicaRequirements { node_claim, resource_request, .. } = component.replica_requirements?;
            let requirements = ReplicaRequirements { node_claim, resource_request, ..ReplicaRequirements::default() };
            Some(PodSet { count: PodCount::Exactly(component.replicas), requirements })
        });
        let replicas =
            shape.requirements.map(|it| PodSet { count: PodCount::Exactly(shape.replicas), requirements: it });
        Ok(components.chain(replicas).collect())
    }
}

fn built_in(gvk: &Gvk, manifest: &Value) -> Result<Option<PodSet>, Cause> {
    let spec = &manifest["spec"];
    let (count, pod) = match (gvk.group.as_str(), gvk.kind.as_str()) {
        ("apps", "Deployment" | "StatefulSet" | "ReplicaSet") | ("", "ReplicationController") => {
            (PodCount::Exactly(json::count(spec, "/replicas")?.unwrap_or(1)), &spec["template"]["spec"])
        }
        ("apps", "DaemonSet") => (PodCount::OnEachNode, &spec["template"]["spec"]),
        ("batch", "Job") => (running_at_once(spec)?, &spec["template"]["spec"]),
        ("batch", "CronJob") => {
            let job = &spec["jobTemplate"]["spec"];
            (running_at_once(job)?, &job["template"]["spec"])
        }
        ("", "Pod") => (PodCount::Exactly(1), spec),
        _ => return Ok(None),
    };
    Ok(Some(PodSet { count, requirements: pod::requirements(pod)?.unwrap_or_default() }))
}

/// A suspended Job counts too, so that it has room to resume.
fn running_at_once(job: &Value) -> Result<PodCount, Cause> {
    let parallelism = json::count(job, "/parallelism")?.unwrap_or(1);
    Ok(PodCount::Exactly(json::count(job, "/completions")?.map_or(parallelism, |all| all.min(parallelism))))
}
