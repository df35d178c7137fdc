//! Volumes and their mounts.

use k8s_openapi::api::core::v1::{
    ConfigMapVolumeSource, HostPathVolumeSource, KeyToPath, ProjectedVolumeSource, SecretVolumeSource, Volume,
    VolumeMount, VolumeProjection,
};

pub fn mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount { name: volume.to_owned(), mount_path: path.to_owned(), ..Default::default() }
}

pub fn read_only_mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount { read_only: Some(true), ..mount(volume, path) }
}

/// Puts each of `keys` into a file of its name after `prefix`.
pub fn items(prefix: &str, keys: &[&str]) -> Vec<KeyToPath> {
    keys.iter().map(|&key| KeyToPath { key: key.to_owned(), path: format!("{prefix}{key}"), mode: None }).collect()
}

/// Without `items`, the volume has all of the Secret's entries.
pub fn secret(name: &str, secret: &str, items: Option<Vec<KeyToPath>>, mode: i32) -> Volume {
    let source =
        SecretVolumeSource { secret_name: Some(secret.to_owned()), items, default_mode: Some(mode), optional: None };
    Volume { name: name.to_owned(), secret: Some(source), ..Default::default() }
}

pub fn config_map(name: &str, config_map: &str, mode: Option<i32>) -> Volume {
    let source = ConfigMapVolumeSource { name: config_map.to_owned(), default_mode: mode, ..Default::default() };
    Volume { name: name.to_owned(), config_map: Some(source), ..Default::default() }
}

pub fn projected(name: &str, sources: Vec<VolumeProjection>, mode: Option<i32>) -> Volume {
    let source = ProjectedVolumeSource { sources: Some(sources), default_mode: mode };
    Volume { name: name.to_owned(), projected: Some(source), ..Default::default() }
}

pub fn host_path(name: &str, path: &str, type_: Option<&str>) -> Volume {
    let source = HostPathVolumeSource { path: path.to_owned(), type_: type_.map(str::to_owned) };
    Volume { name: name.to_owned(), host_path: Some(source), ..Default::default() }
}
