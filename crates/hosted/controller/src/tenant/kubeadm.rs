//! A tenant's kubeadm configuration: the ConfigMap beside it, and the document that joining nodes download.

use std::net::IpAddr;

use navarch_controlplane::tenant::PKI;
use serde_json::{Value, json};

use super::{Pass, Site};
use crate::api::{TenantControlPlane, TenantStatus};
use crate::inside::Cluster;
use crate::names::component;
use crate::stored::{Content, Files, track};
use crate::version::with_v;

const INIT: &str = "InitConfiguration";
const CLUSTER: &str = "ClusterConfiguration";
const IMAGE_REPOSITORY: &str = "registry.k8s.io";
/// The first Kubernetes 1.x whose kubeadm reads v1beta4.
const READS_V1BETA4: u32 = 31;

pub(super) async fn ensure(pass: Pass<'_>, site: &Site, status: &mut TenantStatus) -> anyhow::Result<()> {
    let data = documents(pass.tenant, site, &pass.host.storage.endpoints(pass.store_name()));
    let content = Content { data, ..Content::default() };
    let stored = pass.host.owned.put_config_map(pass.tenant, component::KUBEADM, content).await?;
    let status = &mut status.kubeadmconfig;
    status.configmap_name = stored.name().to_owned();
    status.resource_version = stored.metadata.resource_version.clone().unwrap_or_default();
    track(&mut status.checksum, stored.checksum(), &mut status.last_update);
    Ok(())
}

/// The IP address that the ConfigMap was last written with.
pub(super) fn advertised(pass: Pass<'_>) -> Option<IpAddr> {
    let stored = pass.host.owned.config_maps.get(&pass.tenant.key_of(component::KUBEADM))?;
    serde_json::from_str::<Value>(stored.file(INIT)).ok()?["LocalAPIEndpoint"]["AdvertiseAddress"]
        .as_str()?
        .parse()
        .ok()
}

/// In the field names of kubeadm's internal types, which is how Kamaji stores them.
fn documents(tenant: &TenantControlPlane, site: &Site, etcd_urls: &[String]) -> Files {
    let network = &tenant.spec.network_profile;
    let local = site.address.parse().unwrap_or(site.advertise);
    let init = json!({"LocalAPIEndpoint": {"AdvertiseAddress": local, "BindPort": site.port}});
    let endpoints = Vec::from_iter(etcd_urls.iter().map(|url| url.trim_start_matches("https://")));
    let cluster = json!({
        "ClusterName": tenant.name(),
        "KubernetesVersion": tenant.spec.kubernetes.version,
        "ControlPlaneEndpoint": site.public_endpoint(),
        "CertificatesDir": PKI,
        "ImageRepository": IMAGE_REPOSITORY,
        "Networking": {
            "DNSDomain": network.cluster_domain,
            "PodSubnet": network.pod_ranges().join(","),
            "ServiceSubnet": network.service_ranges().join(","),
        },
        "Etcd": {"Local": null, "External": {"Endpoints": endpoints, "CAFile": "", "CertFile": "", "KeyFile": ""}},
        "APIServer": {
            "CertSANs": site.extra_hosts(tenant),
            "ExtraArgs": [
                {"Name": "etcd-compaction-interval", "Value": "0s"},
                {"Name": "etcd-prefix", "Value": format!("/{}", tenant.name())},
            ],
        },
    });
    Files::from([(INIT.to_owned(), init.to_string()), (CLUSTER.to_owned(), cluster.to_string())])
}

/// What `kubeadm join` reads from the cluster, in an API version that the cluster's own kubeadm knows.
pub fn cluster_configuration(cluster: &Cluster<'_>) -> Value {
    let network = &cluster.tenant.spec.network_profile;
    let file = |name| format!("{PKI}/etcd/{name}");
    json!({
        "apiVersion": if cluster.minor >= READS_V1BETA4 { "kubeadm.k8s.io/v1beta4" } else { "kubeadm.k8s.io/v1beta3" },
        "kind": CLUSTER,
        "clusterName": cluster.tenant.name(),
        "kubernetesVersion": with_v(cluster.version),
        "controlPlaneEndpoint": cluster.site.public_endpoint(),
        "certificatesDir": PKI,
        "imageRepository": IMAGE_REPOSITORY,
        "networking": {
            "dnsDomain": network.cluster_domain,
            "podSubnet": network.pod_ranges().join(","),
            "serviceSubnet": network.service_ranges().join(","),
        },
        "etcd": {"external": {
            "endpoints": cluster.etcd_urls,
            "caFile": file("ca.crt"),
            "certFile": file("server.crt"),
            "keyFile": file("server.key"),
        }},
        "apiServer": {"certSANs": cluster.site.extra_hosts(cluster.tenant)},
    })
}
