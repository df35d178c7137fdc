//! The Deployment that runs a tenant's components, and how far its rollout has come.

use std::net::{IpAddr, Ipv4Addr};

use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy};
use k8s_openapi::api::core::v1::PodSpec;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use navarch_api::ObjectMeta;
use navarch_api::validate::is_label_value;
use navarch_controlplane::objects::{labelled, rolling_update, selector, string_map};
use navarch_controlplane::pods::{Order, Pod, PodOverrides};
use serde_json::{Value, json};

use super::{Pass, containers, state, volumes};
use crate::api::{DeploymentStatus, FreeForm, Strategy, TenantControlPlane, TenantStatus};
use crate::datastore::{Backend, StorageStatus};
use crate::names::{annotation, label};
use crate::object::{given, without_nulls};
use crate::owned::{self, Place};
use crate::stored::checksum;
use crate::version::{NEWEST_MINOR, Version, with_v};

const COMPONENT: &str = "deployment";

pub struct Inputs<'a> {
    pub tenant: &'a TenantControlPlane,
    pub version: Version,
    /// Of Kubernetes' images, before any suffix.
    pub tag: String,
    pub advertise: IpAddr,
    pub trust_file: &'static str,
    pub backend: &'a Backend,
    pub revision: Revision,
    pub is_asleep: bool,
}

/// What the pods read only at their start, so that a change of it must replace them.
#[derive(Default)]
pub struct Revision {
    pub secrets: Vec<(&'static str, String)>,
    pub storage: StorageStatus,
}

#[derive(Default)]
pub struct Rollout {
    pub wanted: i32,
    pub ready: i32,
    /// The counts are those of the Deployment's present spec.
    pub is_current: bool,
    /// Every pod is of the current template, and ready.
    pub is_complete: bool,
    /// The Kubernetes version of that template.
    pub version: String,
    /// Why the Deployment's controller cannot go on.
    pub failure: Option<String>,
}

impl Rollout {
    pub fn is_serving(&self) -> bool {
        self.ready > 0 && self.wanted > 0
    }
}

pub(super) async fn ensure(Pass { host, tenant, .. }: Pass<'_>, inputs: &Inputs<'_>) -> anyhow::Result<()> {
    let options = &tenant.spec.control_plane.deployment;
    let arguments = checksum(options.extra_args.api_server.iter().flat_map(|argument| [argument, "\0"]));
    let mut extra = options.additional_metadata.clone();
    extra.annotations.insert("kube-apiserver.kamaji.clastix.io/args".to_owned(), arguments);
    extra.annotations.insert(annotation::VERSION.to_owned(), tenant.spec.kubernetes.version.clone());
    let place = Place { name: tenant.name(), component: COMPONENT };
    host.owned.apply(&host.owned.deployments, tenant, place, &extra, spec(inputs)).await.map(drop)
}

/// The official images have a `v`. A tenant that has come up on a registry's tags without one keeps them for as long
/// as it keeps its version.
pub(super) fn image_tag(tenant: &TenantControlPlane, live: &Value) -> String {
    let (version, registry) =
        (&tenant.spec.kubernetes.version, &tenant.spec.control_plane.deployment.registry_settings);
    let as_written = format!("{}/{}:{version}{}", registry.registry, registry.api_server_image, registry.tag_suffix);
    let mut containers = live["spec"]["template"]["spec"]["containers"].as_array().into_iter().flatten();
    let is_installed = tenant.status.kubernetes_resources.version.version == *version;
    if is_installed && containers.any(|it| it["image"] == as_written) { version.clone() } else { with_v(version) }
}

/// Copies the Deployment's status, if there is a Deployment.
pub(super) fn observe(Pass { host, tenant, .. }: Pass<'_>, status: &mut TenantStatus) -> Option<Rollout> {
    let reported = &mut status.kubernetes_resources.deployment;
    let Some(live) = host.owned.deployments.get(&tenant.key()).map(|cached| cached.json()) else {
        *reported = DeploymentStatus::default();
        return None;
    };
    let seen = DeploymentStatus {
        name: tenant.key().name,
        namespace: tenant.key().namespace,
        selector: format!("{}={}", label::NAME, tenant.name()),
        last_update: reported.last_update,
        ..serde_json::from_value(live["status"].clone()).unwrap_or_default()
    };
    if seen != *reported {
        *reported = DeploymentStatus { last_update: Some(state::now()), ..seen };
    }
    let wanted = live["spec"]["replicas"].as_i64().and_then(|count| count.try_into().ok()).unwrap_or(1);
    let is_stuck =
        |kind: &str, status: &str| matches!((kind, status), ("ReplicaFailure", "True") | ("Progressing", "False"));
    let version = live["metadata"]["annotations"][annotation::VERSION].as_str();
    let is_current = live["metadata"]["generation"] == reported.observed_generation;
    Some(Rollout {
        wanted,
        ready: reported.ready_replicas,
        is_current,
        is_complete: is_current
            && reported.unavailable_replicas == 0
            && [reported.replicas, reported.updated_replicas, reported.ready_replicas] == [wanted; 3],
        version: version.unwrap_or(&tenant.spec.kubernetes.version).to_owned(),
        failure: reported.conditions.iter().find(|it| is_stuck(&it.type_, &it.status)).map(|it| it.message.clone()),
    })
}

/// A Deployment with all of the tenant's options and made-up inputs, for the API server to check.
pub fn sample(tenant: &TenantControlPlane) -> Value {
    let inputs = Inputs {
        tenant,
        version: Version { minor: NEWEST_MINOR },
        tag: image_tag(tenant, &Value::Null),
        advertise: Ipv4Addr::LOCALHOST.into(),
        trust_file: "ca.crt",
        backend: &Backend::default(),
        revision: Revision::default(),
        is_asleep: false,
    };
    let extra = &tenant.spec.control_plane.deployment.additional_metadata;
    let metadata = ObjectMeta {
        generate_name: Some("tenant-".into()),
        annotations: Some(extra.annotations.clone()),
        ..labelled(extra.labels.clone())
    };
    let mut deployment = json!(Deployment { metadata, ..Default::default() });
    deployment["spec"] = spec(&inputs);
    without_nulls(deployment)
}

fn spec(inputs: &Inputs<'_>) -> Value {
    let (tenant, options) = (inputs.tenant, &inputs.tenant.spec.control_plane.deployment);
    let selector = selector(string_map(&[(label::NAME, tenant.name())]));
    let mut spread = options.topology_spread_constraints.clone();
    for FreeForm(constraint) in &mut spread {
        constraint.entry("labelSelector").or_insert_with(|| json!(selector));
    }
    let pod = Pod {
        metadata: pod_metadata(inputs),
        spec: PodSpec {
            volumes: Some(volumes::volumes(inputs)),
            node_selector: given(&options.node_selector).cloned(),
            runtime_class_name: given(&options.runtime_class_name).cloned(),
            service_account_name: given(&options.service_account_name).cloned(),
            automount_service_account_token: options.automount_service_account_token,
            ..Default::default()
        },
        containers: containers::containers(inputs),
        overrides: PodOverrides {
            affinity: json!(options.affinity),
            security_context: json!(options.pod_security_context),
            tolerations: json!(options.tolerations),
            topology_spread_constraints: json!(spread),
            init_containers: json!(options.additional_init_containers),
            containers: json!(options.additional_containers),
            volumes: json!(options.additional_volumes),
        },
        order: Order::UserFirst,
    };
    let spec = DeploymentSpec {
        replicas: Some(if inputs.backend.hold || inputs.is_asleep { 0 } else { tenant.spec.replicas() }),
        selector,
        strategy: Some(strategy(&options.strategy)),
        ..Default::default()
    };
    let mut spec = json!(spec);
    spec["template"] = pod.template();
    spec
}

/// Both limits are always written, or the server's default for one would block a later change to Recreate.
fn strategy(wanted: &Strategy) -> DeploymentStrategy {
    let share = |percentage: &str| IntOrString::String(percentage.into());
    let mut strategy = match &wanted.rolling_update {
        _ if wanted.type_ == "Recreate" => DeploymentStrategy::default(),
        None => rolling_update(Some(share("100%")), IntOrString::Int(0)),
        Some(limits) => {
            let surge = limits.max_surge.typed().unwrap_or(share("25%"));
            let unavailable = limits.max_unavailable.typed().unwrap_or(share("25%"));
            rolling_update(Some(surge), unavailable)
        }
    };
    if !wanted.type_.is_empty() {
        strategy.type_ = Some(wanted.type_.clone());
    }
    strategy
}

fn pod_metadata(Inputs { tenant, revision, .. }: &Inputs<'_>) -> ObjectMeta {
    let (extra, storage) = (&tenant.spec.control_plane.deployment.pod_additional_metadata, &revision.storage);
    let mut own = owned::labels(tenant, COMPONENT);
    own.remove(label::PROJECT);
    let mut labels = extra.labels.clone();
    labels.extend(own);

    let store = &storage.data_store_name;
    let store = if is_label_value(store) { store.clone() } else { checksum([store]) };
    for (name, checksum) in revision.secrets.iter().cloned().chain([("datastore", store)]) {
        labels.insert(format!("component.kamaji.clastix.io/{name}"), checksum);
    }

    let mut annotations = extra.annotations.clone();
    annotations.insert("storage.kamaji.clastix.io/config".to_owned(), storage.config.checksum.clone());
    annotations.insert("storage.kamaji.clastix.io/certificate".to_owned(), storage.certificate.checksum.clone());
    ObjectMeta { annotations: Some(annotations), ..labelled(labels) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Compares one part of the Deployment's spec, for a tenant with these Deployment options.
    #[track_caller]
    fn check(options: &str, pointer: &str, expected: &str) {
        assert_eq!(render(options).pointer(pointer), Some(&serde_saphyr::from_str(expected).unwrap()));
    }

    fn render(options: &str) -> Value {
        let spec = format!("{{kubernetes: {{version: v1.34.3}}, controlPlane: {{deployment: {options}}}}}");
        let tenant = format!("{{metadata: {{name: eu}}, spec: {spec}}}");
        sample(&serde_saphyr::from_str(&tenant).unwrap())["spec"].take()
    }

    #[test]
    fn a_tag_gains_its_v_unless_the_tenant_has_come_up_without() {
        let tenant = "{metadata: {name: eu}, spec: {kubernetes: {version: 1.34.3}}}";
        let mut tenant: TenantControlPlane = serde_saphyr::from_str(tenant).unwrap();
        let new = sample(&tenant);
        assert_eq!(new["spec"]["template"]["spec"]["containers"][0]["image"], "registry.k8s.io/kube-apiserver:v1.34.3");
        let old = serde_json::from_str(&new.to_string().replace(":v1.34.3", ":1.34.3")).unwrap();
        assert_eq!(image_tag(&tenant, &old), "v1.34.3");
        tenant.status.kubernetes_resources.version.version = "1.34.3".into();
        assert_eq!(image_tag(&tenant, &old), "1.34.3");
        assert_eq!(image_tag(&tenant, &new), "v1.34.3");
    }

    #[test]
    fn the_strategy_surges_unless_told_otherwise() {
        check("{}", "/strategy", "{type: RollingUpdate, rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}}");
        check(
            "{strategy: {rollingUpdate: {maxSurge: 1}}}",
            "/strategy/rollingUpdate",
            "{maxSurge: 1, maxUnavailable: 25%}",
        );
        check("{strategy: {type: Recreate}}", "/strategy", "{type: Recreate}");
    }

    #[test]
    fn a_components_probe_timing_wins_field_by_field() {
        let probes =
            "{probes: {liveness: {periodSeconds: 7, timeoutSeconds: 4}, scheduler: {liveness: {timeoutSeconds: 9}}}}";
        let timing = "periodSeconds: 7, timeoutSeconds: 9, successThreshold: 1, failureThreshold: 3";
        let expected = format!("{{httpGet: {{scheme: HTTPS, port: 10259, path: /healthz}}, {timing}}}");
        check(probes, "/template/spec/containers/1/livenessProbe", &expected);
        check(probes, "/template/spec/containers/0/livenessProbe/timeoutSeconds", "4");
    }

    #[test]
    fn the_users_parts_come_first_and_cannot_change_the_selector() {
        check("{additionalContainers: [{name: audit}]}", "/template/spec/containers/0/name", "audit");
        check(
            "{registrySettings: {registry: r.example, tagSuffix: -x}}",
            "/template/spec/containers/0/image",
            "r.example/kube-apiserver:v1.34.3-x",
        );
        check(
            "{podAdditionalMetadata: {labels: {kamaji.clastix.io/name: us}}}",
            "/template/metadata/labels/kamaji.clastix.io~1name",
            "eu",
        );
        let selector = "{matchLabels: {kamaji.clastix.io/name: eu}}";
        check(
            "{topologySpreadConstraints: [{maxSkew: 1}]}",
            "/template/spec/topologySpreadConstraints/0/labelSelector",
            selector,
        );
    }

    #[test]
    fn every_file_that_a_flag_names_is_mounted_and_storage_flags_are_not_the_users() {
        let pod =
            &render("{extraArgs: {apiServer: [--etcd-prefix=/other, --authorization-config=/a]}}")["template"]["spec"];
        let mounted = pod["volumes"][0].to_string();
        let containers = pod["containers"].as_array().unwrap();
        let arguments = containers.iter().flat_map(|it| it["args"].as_array().unwrap()).filter_map(Value::as_str);
        for argument in arguments {
            assert!(!argument.contains("/other") && !argument.starts_with("--authorization-mode"), "{argument}");
            let file = argument.split_once("=/etc/kubernetes/pki/").map(|(_, file)| format!(r#""path":"{file}""#));
            assert!(file.is_none_or(|file| mounted.contains(&file)), "{argument}");
        }
    }
}
