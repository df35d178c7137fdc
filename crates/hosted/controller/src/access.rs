//! Tenants' kubeconfigs, and how navarch enters a tenant with one.
//!
//! Whoever can edit a tenant's namespace can edit its kubeconfigs. So only certificates and keys are ever taken from
//! them: never a file's path, a proxy or a program to run.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::Config;
use navarch_controlplane::identity::{ADMIN_GROUP, SUPERUSERS};
use navarch_controlplane::{Access, Naming};
use navarch_pki::Credential;
use navarch_runtime::Client;
use serde_json::Value;

use crate::api::TenantControlPlane;
use crate::names::annotation;
use crate::stored::{Files, decode};

pub const ADMIN_KEY: &str = "admin.conf";
pub const SUPER_ADMIN_KEY: &str = "super-admin.conf";

/// Who navarch is inside a tenant, in its audit log and to the policy that blocks writes.
pub const USER: &str = "navarch:hosted";

const CONNECT_LIMIT: Duration = Duration::from_secs(3);
pub(crate) const REQUEST_LIMIT: Duration = Duration::from_secs(10);

/// The way from this process to tenants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// Their Services, from a pod of the hosting cluster.
    Service,
    /// Their `status.controlPlaneEndpoint`, from anywhere else.
    Endpoint,
}

/// An administrator's way into one tenant.
#[derive(Clone)]
pub struct Admin {
    pub access: Access,
    /// What to dial in place of the server's name.
    shortcut: Option<SocketAddr>,
}

impl Admin {
    /// From the entries of the tenant's admin Secret.
    pub fn read(secret: &Files, tenant: &TenantControlPlane, route: Route) -> anyhow::Result<Self> {
        Self::from_key(secret, tenant.annotation(annotation::KUBECONFIG_KEY).unwrap_or(SUPER_ADMIN_KEY), tenant, route)
    }

    pub fn from_key(secret: &Files, key: &str, tenant: &TenantControlPlane, route: Route) -> anyhow::Result<Self> {
        let access = secret.get(key).and_then(|text| parse(text));
        let access = access.with_context(|| format!("the admin kubeconfig Secret has no kubeconfig under {key:?}"))?;
        let server = match route {
            Route::Service => service_url(tenant),
            Route::Endpoint => format!("https://{}", tenant.status.control_plane_endpoint),
        };
        Ok(Self { access: Access { server, ..access }, shortcut: None })
    }

    /// Dials the Service's cluster IP, and so does not wait for a DNS server to learn of it.
    pub fn through(self, cluster_ip: IpAddr, port: u16) -> Self {
        Self { shortcut: Some(SocketAddr::new(cluster_ip, port)), ..self }
    }

    /// A client that acts as [`USER`].
    pub fn client(&self) -> anyhow::Result<Client> {
        self.in_group(SUPERUSERS)
    }

    /// The same user, whose requests the API server can count apart from superusers'. It has no rights until the tenant
    /// has been prepared.
    pub fn reader(&self) -> anyhow::Result<Client> {
        self.in_group(ADMIN_GROUP)
    }

    fn in_group(&self, group: &str) -> anyhow::Result<Client> {
        let mut config = self.config()?;
        config.auth_info.impersonate = Some(USER.to_owned());
        config.auth_info.impersonate_groups = Some(vec![group.to_owned()]);
        Ok(Client::from_config(config)?.with_timeout(REQUEST_LIMIT))
    }

    /// A client that acts as the certificate's own holder.
    pub fn holder(&self) -> anyhow::Result<Client> {
        Ok(Client::from_config(self.config()?)?.with_timeout(REQUEST_LIMIT))
    }

    /// Changes whenever a client would have to be made again.
    pub fn fingerprint(&self) -> String {
        let Access { server, authority, credential } = &self.access;
        crate::stored::checksum([server, authority, &credential.certificate, &format!("{:?}", self.shortcut)])
    }

    fn config(&self) -> anyhow::Result<Config> {
        let Access { server, authority, credential } = &self.access;
        let mut config = Config::new(server.parse().with_context(|| format!("{server} is not a URL"))?);
        if let Some(address) = self.shortcut {
            config.tls_server_name = config.cluster_url.host().map(str::to_owned);
            config.cluster_url = format!("https://{address}").parse()?;
        }
        let der = |pem: String| STANDARD.decode(String::from_iter(pem.lines().filter(|line| !line.starts_with('-'))));
        config.root_cert = Some(navarch_pki::certificates(authority).map(der).collect::<Result<_, _>>()?);
        config.auth_info.client_certificate_data = Some(STANDARD.encode(&credential.certificate));
        config.auth_info.client_key_data = Some(STANDARD.encode(&credential.key).into());
        config.connect_timeout = Some(CONNECT_LIMIT);
        Ok(config)
    }
}

pub fn service_url(tenant: &TenantControlPlane) -> String {
    format!("https://{}:{}", tenant.service_host(), tenant.spec.network_profile.port)
}

/// The first cluster and user of a kubeconfig that embeds its certificates.
pub fn parse(kubeconfig: &str) -> Option<Access> {
    let document: Value = serde_saphyr::from_str(kubeconfig).ok()?;
    let (cluster, user) = (&document["clusters"][0]["cluster"], &document["users"][0]["user"]);
    let text = |field: &Value| decode(field.as_str()?);
    Some(Access {
        server: cluster["server"].as_str()?.to_owned(),
        authority: text(&cluster["certificate-authority-data"])?,
        credential: Credential {
            certificate: text(&user["client-certificate-data"])?,
            key: text(&user["client-key-data"])?,
        },
    })
}

/// The kubeconfig for `access`. `stored` is kept if it says the same, since other spelling alone must roll no pods.
pub fn render(access: &Access, naming: Naming<'_>, stored: &str) -> anyhow::Result<String> {
    let wanted = access.document(naming);
    let is_same = serde_saphyr::from_str::<Value>(stored).is_ok_and(|live| navarch_runtime::covers(&live, &wanted));
    if is_same { Ok(stored.to_owned()) } else { yaml(&wanted) }
}

pub fn yaml(document: &Value) -> anyhow::Result<String> {
    // A certificate stays on its own line, where scripts look for it.
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    Ok(serde_saphyr::to_string_with_options(document, options)?)
}
