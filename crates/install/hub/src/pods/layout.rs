//! What follows from a description, and is needed both to render it and to make its certificates.

use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::Secret;
use navarch_controlplane::pods::{EtcdCluster, Site};
use navarch_controlplane::{Plane, Program, Replication, Role};
use serde_json::{Value, json};

use super::endpoint::{Endpoint, PORT};
use super::names::{certificates_of, config_of};
use super::{HUB_LABEL, Hub};

const DEFAULT_PREFIX: &str = "/registry";

impl Hub {
    pub(super) fn site(&self) -> Site {
        let mut labels = self.labels.clone();
        labels.insert(HUB_LABEL.to_owned(), self.names.id().to_owned());
        Site { namespace: self.names.namespace.clone(), labels, pull_secrets: self.images.pull_secrets.clone() }
    }

    pub(super) fn local_etcd<'a>(&'a self, site: &'a Site) -> Option<EtcdCluster<'a>> {
        let etcd = EtcdCluster { site, name: self.names.etcd(), dns_domain: &self.dns_domain, settings: &self.etcd };
        self.external_etcd.is_none().then_some(etcd)
    }

    pub(super) fn plane(&self, endpoint: &Endpoint) -> Plane {
        let (site, name) = (self.site(), self.names.api_server());
        let service = format!("{name}.{}.svc", self.names.namespace);
        let hosts = [format!("{service}.{}", self.dns_domain), service, name];
        let members = self.local_etcd(&site).map(|etcd| etcd.endpoints()).unwrap_or_default();
        let external = self.external_etcd.clone().unwrap_or_default();
        Plane {
            name: self.names.id().to_owned(),
            role: Role::Hub,
            replication: Replication::Replicated,
            listen: (Ipv4Addr::UNSPECIFIED, PORT).into(),
            url: self.inside_url(),
            hosts: hosts.iter().chain(endpoint.hosts()).chain(&self.certificates.api_server_hosts).cloned().collect(),
            service_range: self.service_subnet.clone(),
            etcd_urls: members.iter().map(|member| format!("https://{member}")).chain(external.endpoints).collect(),
            etcd_prefix: external.prefix.unwrap_or_else(|| DEFAULT_PREFIX.into()),
        }
    }

    /// Where the API server keeps its keys, with a slash before it and none after. Its own flag comes first.
    pub(super) fn etcd_prefix(&self) -> String {
        let external = self.external_etcd.as_ref().and_then(|external| external.prefix.as_ref());
        let prefix = self.api_server.extra_args.get("etcd-prefix").or(external).map_or(DEFAULT_PREFIX, String::as_str);
        prefix.split('/').filter(|part| !part.is_empty()).flat_map(|part| ["/", part]).collect()
    }

    /// The same with a slash after it.
    pub(super) fn etcd_folder(&self) -> String {
        format!("{}/", self.etcd_prefix())
    }

    /// The URL under which the host's pods reach the API server.
    pub(super) fn inside_url(&self) -> String {
        format!("https://{}.{}.svc.{}:{PORT}", self.names.api_server(), self.names.namespace, self.dns_domain)
    }

    /// The names of all its Secrets.
    pub(super) fn secrets(&self) -> Vec<String> {
        let names = &self.names;
        let mut secrets = Vec::new();
        if self.external_etcd.is_none() {
            secrets.push(certificates_of(&names.etcd()));
        }
        secrets.extend([
            names.keys(),
            certificates_of(&names.webhook()),
            config_of(&names.navarch()),
            names.admin_config(),
        ]);
        if self.hosting {
            secrets.extend([certificates_of(&names.datastore()), config_of(&names.hosted())]);
        }
        secrets
    }

    /// One of [`secrets`](Self::secrets), with the data of `secret`.
    pub(super) fn secret(&self, name: &str, secret: Secret) -> Value {
        let secret = self.site().object(name, secret);
        if self.names.kept_secrets().iter().any(|kept| kept == name) { secret } else { self.owned(secret) }
    }

    pub(super) fn etcd_image(&self) -> String {
        format!("{}/etcd:{}", self.images.kube_registry, self.images.etcd_tag)
    }

    pub(super) fn kube_image(&self, program: Program) -> String {
        format!("{}/{}:{}", self.images.kube_registry, program.command(), self.images.kube_tag)
    }

    pub(super) fn owned(&self, mut object: Value) -> Value {
        let is_namespaced = object["metadata"]["namespace"].is_string();
        if is_namespaced && let Some(owner) = &self.owner {
            object["metadata"]["ownerReferences"] = json!([owner]);
        }
        object
    }
}
