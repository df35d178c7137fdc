//! Argo Workflows.

use super::health::is_one_of;
use super::kind::Kind;
use super::pods;
use super::references::Reference::{Account, Claim, ConfigMap, Pod, Secret, Selectors};

pub(super) const KINDS: &[Kind] = &[Kind {
    // The spec has a pod's `nodeSelector`, `affinity` and `tolerations`, which hold for every step.
    replicas: Some(|workflow| pods::replicas(pods::parallelism(workflow)?, &workflow["spec"])),
    revise: Some(pods::revise_parallelism),
    // The CRD has no status subresource, so a write of the object is also a write of its status.
    retained: &["/spec/suspend", "/status"],
    healthy: Some(|workflow| is_one_of(workflow, "/status/phase", &["Pending", "Running", "Succeeded"])),
    references: &[
        Pod("/spec"),
        Pod("/spec/templateDefaults"),
        Pod("/spec/templates/*"),
        Account("/spec/executor/serviceAccountName"),
        Account("/spec/templateDefaults/executor/serviceAccountName"),
        Account("/spec/templates/*/executor/serviceAccountName"),
        Account("/spec/artifactGC/serviceAccountName"),
        ConfigMap("/spec/artifactRepositoryRef/configMap"),
        // Argo reads neither as the name of an existing object, but Karmada does.
        Claim("/spec/volumeClaimTemplates/*/metadata/name"),
        Secret("/spec/volumes/*/secret/name"),
        // Containers, scripts, sidecars, parameters, semaphores, and the credentials of each kind of artifact.
        Selectors("/spec"),
    ],
    ..Kind::new("argoproj.io", &["v1alpha1"], "Workflow")
}];
