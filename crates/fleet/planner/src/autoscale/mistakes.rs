//! Mistakes in an autoscaler that its validation lets pass, or blames on another field.

use navarch_api::autoscaling::cron::CronFederatedHpa;
use navarch_api::autoscaling::{FEDERATED_HPA, FederatedHpa, GROUP, Goal, Source, TargetType};
use navarch_api::validate::{self, Fault};

use super::pods::RESOURCES;

/// Kubernetes and Karmada admit these, so they are not refused.
pub fn warnings(autoscaler: &FederatedHpa) -> Vec<Fault> {
    let mut warnings = Vec::new();
    for (position, metric) in autoscaler.spec.metrics.iter().enumerate() {
        let Some(((source, target), goal)) = metric.source().zip(metric.goal()) else { continue };
        let mut warn = |problem| warnings.push(Fault { field: format!("spec.metrics[{position}]"), problem });
        if let Source::Resource { name, .. } = source
            && !RESOURCES.contains(&name)
        {
            warn(format!("a metrics server measures no resource named {name}; use cpu or memory"));
        }
        let (type_, field) = match goal {
            Goal::Utilization(_) => (TargetType::Utilization, "averageUtilization"),
            Goal::Average(_) => (TargetType::AverageValue, "averageValue"),
            Goal::Total(_) => (TargetType::Value, "value"),
        };
        if type_ != target.type_ {
            warn(format!(
                "its target has the type {:?} but sets {field}, so {metric} is kept at {goal}; make the two agree",
                target.type_
            ));
        }
    }
    warnings
}

/// What admission refuses. Under another apiVersion, a FederatedHPA's rules would be judged as those of a workload.
pub fn cron_faults(cron: &CronFederatedHpa) -> Vec<Fault> {
    let mut faults = validate::cron_federated_hpa(cron);
    let names_autoscaler = cron.spec.scale_target_ref.kind.eq_ignore_ascii_case(FEDERATED_HPA.kind);
    let lacks_replicas = |fault: &Fault| fault.field.ends_with(".targetReplicas");
    if names_autoscaler && faults.iter().any(lacks_replicas) {
        faults.retain(|fault| !lacks_replicas(fault));
        let problem = format!("names no FederatedHPA; write apiVersion: {GROUP}/v1alpha1 and kind: FederatedHPA");
        faults.insert(0, Fault { field: "spec.scaleTargetRef".into(), problem });
    }
    faults
}
