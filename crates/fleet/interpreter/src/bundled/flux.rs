//! Flux: the five sources, Kustomization and HelmRelease.

use serde_json::Value;

use super::health::{has, is_ready, is_stale};
use super::kind::Kind;
use super::merge::Merge::{Conditions, Count, Dropped, Kept, Last, Tally};
use super::merge::NAME;
use super::references::Reference::{self, Account, ConfigMap, Either, Secret};
use super::status::{Fields, Instead, Status};

pub(super) const KINDS: &[Kind] =
    &[BUCKET, GIT_REPOSITORY, HELM_CHART, HELM_REPOSITORY, OCI_REPOSITORY, KUSTOMIZATION, HELM_RELEASE];

const ACCOUNT: Reference = Account("/spec/serviceAccountName");
const CREDENTIALS: Reference = Secret("/spec/secretRef/name");
const CERTIFICATE: Reference = Secret("/spec/certSecretRef/name");
const PROXY: Reference = Secret("/spec/proxySecretRef/name");
const SIGNING_KEYS: Reference = Secret("/spec/verify/secretRef/name");
const KUBECONFIG: Reference = Secret("/spec/kubeConfig/secretRef/name");
const REMOTE_CLUSTER: Reference = ConfigMap("/spec/kubeConfig/configMapRef/name");

const BUCKET: Kind = Kind {
    references: &[
        CREDENTIALS,
        CERTIFICATE,
        PROXY,
        ACCOUNT,
        Secret("/spec/sts/secretRef/name"),
        Secret("/spec/sts/certSecretRef/name"),
    ],
    ..source(
        "Bucket",
        &[
            (Conditions, &["conditions"]),
            (Last, &["artifact"]),
            (NAME, &["url"]),
            (Dropped, &["observedGeneration", "observedIgnore"]),
        ],
    )
};

const GIT_REPOSITORY: Kind = Kind {
    references: &[CREDENTIALS, PROXY, SIGNING_KEYS, ACCOUNT],
    ..source(
        "GitRepository",
        &[
            (Conditions, &["conditions"]),
            (Last, &["artifact"]),
            (Dropped, &["observedGeneration", "observedIgnore", "observedRecurseSubmodules"]),
        ],
    )
};

const HELM_CHART: Kind = Kind {
    healthy: Some(|chart| reconciled(chart, &["Succeeded", "ChartPullSucceeded", "ChartPackageSucceeded"])),
    references: &[SIGNING_KEYS],
    // Karmada's reports of a chart have no `observedGeneration`.
    ..source(
        "HelmChart",
        &[
            (Conditions, &["conditions"]),
            (Last, &["artifact"]),
            (NAME, &["url", "observedChartName", "observedSourceArtifactRevision"]),
        ],
    )
};

const HELM_REPOSITORY: Kind = Kind {
    healthy: Some(|repository| reconciled(repository, &["Succeeded"]) || is_static(repository)),
    references: &[CREDENTIALS, CERTIFICATE],
    ..source(
        "HelmRepository",
        &[(Conditions, &["conditions"]), (Last, &["artifact"]), (NAME, &["url"]), (Dropped, &["observedGeneration"])],
    )
};

const OCI_REPOSITORY: Kind = Kind {
    references: &[
        CREDENTIALS,
        CERTIFICATE,
        PROXY,
        SIGNING_KEYS,
        ACCOUNT,
        Secret("/spec/verify/trustedRootSecretRef/name"),
    ],
    ..source(
        "OCIRepository",
        &[
            (Conditions, &["conditions"]),
            (Last, &["artifact"]),
            (NAME, &["url"]),
            (Dropped, &["observedGeneration", "observedIgnore", "observedLayerSelector"]),
        ],
    )
};

const KUSTOMIZATION: Kind = Kind {
    retained: SUSPENSION,
    status: Status::merged(&[(Conditions, &["conditions"]), (Kept, REVISIONS), (Dropped, &["observedGeneration"])])
        .unplaced(Instead::Only(&[(NAME, REVISIONS)]))
        .with_generations(),
    healthy: Some(|kustomization| reconciled(kustomization, &["ReconciliationSucceeded"])),
    references: &[
        ACCOUNT,
        KUBECONFIG,
        REMOTE_CLUSTER,
        Secret("/spec/decryption/secretRef/name"),
        Account("/spec/decryption/serviceAccountName"),
        Either("/spec/postBuild/substituteFrom/*"),
    ],
    ..Kind::new("kustomize.toolkit.fluxcd.io", &["v1", "v1beta2"], "Kustomization")
};

const HELM_RELEASE: Kind = Kind {
    retained: SUSPENSION,
    status: Status::merged(&[
        (Conditions, &["conditions"]),
        (Tally, FAILURES),
        (Kept, REVISIONS),
        (Kept, RELEASE),
        // Since v2beta2, these say what was released.
        (Last, &["history", "storageNamespace", "lastAttemptedReleaseAction"]),
        (Last, &["lastAttemptedRevisionDigest", "lastAttemptedConfigDigest"]),
        (Dropped, &["observedGeneration"]),
    ])
    .unplaced(Instead::Only(&[(Count, FAILURES), (NAME, REVISIONS), (NAME, RELEASE)]))
    .with_generations(),
    healthy: Some(is_released),
    references: &[
        ACCOUNT,
        KUBECONFIG,
        REMOTE_CLUSTER,
        Either("/spec/valuesFrom/*"),
        Secret("/spec/chart/spec/verify/secretRef/name"),
    ],
    ..Kind::new("helm.toolkit.fluxcd.io", &["v2", "v2beta2", "v2beta1"], "HelmRelease")
};

const REVISIONS: &[&str] = &["lastAppliedRevision", "lastAttemptedRevision"];
const RELEASE: &[&str] = &["helmChart", "lastReleaseRevision", "lastAttemptedValuesChecksum"];
const FAILURES: &[&str] = &["failures", "installFailures", "upgradeFailures"];

/// `flux suspend` in a member must outlast the next delivery.
const SUSPENSION: &[&str] = &["/spec/suspend"];

const fn source(name: &'static str, fields: Fields) -> Kind {
    Kind {
        retained: SUSPENSION,
        status: Status::merged(fields).with_generations(),
        healthy: Some(|source| reconciled(source, &["Succeeded"])),
        ..Kind::new("source.toolkit.fluxcd.io", &["v1", "v1beta2"], name)
    }
}

/// A suspended object never catches up with its spec, so its last result stands.
fn reconciled(object: &Value, reasons: &[&str]) -> bool {
    is_ready(object, reasons) && (object["spec"]["suspend"] == true || !is_stale(object))
}

/// Flux does not reconcile a repository of type `oci`, and gives it no conditions.
fn is_static(repository: &Value) -> bool {
    repository["spec"]["type"] == "oci" && !has(repository, "/status/conditions/0")
}

/// Since v2beta2, the controller keeps a history and gives its last action as the reason, whichever version is read.
fn is_released(release: &Value) -> bool {
    let names_actions = release["apiVersion"] != "helm.toolkit.fluxcd.io/v2beta1" || has(release, "/status/history");
    reconciled(release, &["ReconciliationSucceeded"])
        || names_actions && reconciled(release, &["InstallSucceeded", "UpgradeSucceeded", "TestSucceeded"])
}
