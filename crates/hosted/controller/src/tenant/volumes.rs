//! The volumes of a tenant's pod, under Kamaji's names, and where its containers mount them.

use k8s_openapi::api::core::v1::{EmptyDirVolumeSource, SecretProjection, Volume, VolumeMount, VolumeProjection};
use navarch_controlplane::objects::volume::{self, mount, read_only_mount};
use navarch_controlplane::tenant::{KUBECONFIGS, PKI};

use super::deployment::Inputs;
use crate::names::component;

pub const EGRESS_FOLDER: &str = "/etc/kubernetes/konnectivity/configurations";
pub const EGRESS_FILE: &str = "egress-selector-configuration.yaml";
pub const KONNECTIVITY_KUBECONFIG: &str = "konnectivity-server.conf";
pub const KONNECTIVITY_SOCKET: &str = "/run/konnectivity/konnectivity-server.socket";
const SOCKET_FOLDER: &str = "/run/konnectivity";

const PKI_VOLUME: &str = "etc-kubernetes-pki";
const SOCKET_VOLUME: &str = "konnectivity-uds";
const EGRESS_VOLUME: &str = "egress-selector-configuration";
const KONNECTIVITY_VOLUME: &str = "konnectivity-server-kubeconfig";
const CA_MOUNTS: [(&str, &str); 3] = [
    ("etc-ca-certificates", "/etc/ca-certificates"),
    ("usr-share-ca-certificates", "/usr/share/ca-certificates"),
    ("usr-local-share-ca-certificates", "/usr/local/share/ca-certificates"),
];
const FILE_MODE: i32 = 0o644;

pub fn volumes(inputs: &Inputs<'_>) -> Vec<Volume> {
    let name_of = |component| inputs.tenant.key_of(component).name;
    let secret = |name, component| volume::secret(name, &name_of(component), None, FILE_MODE);
    let mut volumes = vec![pki_volume(inputs)];
    volumes.extend(CA_MOUNTS.map(|(name, _)| secret(name, component::CA)));
    volumes.push(secret(component::SCHEDULER, component::SCHEDULER));
    volumes.push(secret(component::CONTROLLER_MANAGER, component::CONTROLLER_MANAGER));
    if inputs.tenant.spec.addons.konnectivity.is_some() {
        let memory = EmptyDirVolumeSource { medium: Some("Memory".into()), size_limit: None };
        volumes.extend([
            Volume { name: SOCKET_VOLUME.into(), empty_dir: Some(memory), ..Default::default() },
            volume::config_map(EGRESS_VOLUME, &name_of(component::EGRESS), Some(FILE_MODE)),
            secret(KONNECTIVITY_VOLUME, component::KONNECTIVITY_KUBECONFIG),
        ]);
    }
    volumes
}

fn pki_volume(inputs: &Inputs<'_>) -> Volume {
    let source = |component, folder: &str, keys: &[&str]| {
        let name = inputs.tenant.key_of(component).name;
        let secret = SecretProjection { name, items: Some(volume::items(folder, keys)), optional: None };
        VolumeProjection { secret: Some(secret), ..Default::default() }
    };
    let mut authority = vec![inputs.trust_file, "ca.crt", "ca.key"];
    authority.dedup();
    let sources = vec![
        source(component::API_SERVER, "", &["apiserver.crt", "apiserver.key"]),
        source(component::CA, "", &authority),
        source(component::KUBELET_CLIENT, "", &["apiserver-kubelet-client.crt", "apiserver-kubelet-client.key"]),
        source(component::FRONT_PROXY_CA, "", &["front-proxy-ca.crt", "front-proxy-ca.key"]),
        source(component::FRONT_PROXY_CLIENT, "", &["front-proxy-client.crt", "front-proxy-client.key"]),
        source(component::SERVICE_ACCOUNT, "", &["sa.pub", "sa.key"]),
        source(component::DATASTORE_CERTIFICATE, "etcd/", &["ca.crt", "server.crt", "server.key"]),
    ];
    volume::projected(PKI_VOLUME, sources, Some(FILE_MODE))
}

pub fn pki_mounts() -> Vec<VolumeMount> {
    [(PKI_VOLUME, PKI)].into_iter().chain(CA_MOUNTS).map(|(name, path)| read_only_mount(name, path)).collect()
}

/// What the API server needs in order to reach nodes through konnectivity.
pub fn egress_mounts() -> [VolumeMount; 2] {
    [mount(SOCKET_VOLUME, SOCKET_FOLDER), read_only_mount(EGRESS_VOLUME, EGRESS_FOLDER)]
}

pub fn scheduler_mounts() -> Vec<VolumeMount> {
    vec![read_only_mount(component::SCHEDULER, KUBECONFIGS)]
}

pub fn controller_manager_mounts() -> Vec<VolumeMount> {
    [vec![read_only_mount(component::CONTROLLER_MANAGER, KUBECONFIGS)], pki_mounts()].concat()
}

pub fn konnectivity_mounts() -> Vec<VolumeMount> {
    let kubeconfig = VolumeMount {
        sub_path: Some(KONNECTIVITY_KUBECONFIG.into()),
        ..read_only_mount(KONNECTIVITY_VOLUME, &konnectivity_kubeconfig_path())
    };
    vec![read_only_mount(PKI_VOLUME, PKI), kubeconfig, mount(SOCKET_VOLUME, SOCKET_FOLDER)]
}

pub fn konnectivity_kubeconfig_path() -> String {
    format!("{KUBECONFIGS}/{KONNECTIVITY_KUBECONFIG}")
}
