//! A tenant's certificates and kubeconfigs, and what else its pods mount.

use futures::FutureExt;
use futures::future::try_join_all;
use jiff::SignedDuration;
use navarch_controlplane::tenant as plane;
use navarch_controlplane::{AUTHORITY_LIFETIME, Access, Identity, Naming};
use navarch_pki::{Authority, Credential, Leaf};
use serde_json::json;

use super::deployment::Revision;
use super::trust::Trust;
use super::volumes::{EGRESS_FILE, KONNECTIVITY_KUBECONFIG, KONNECTIVITY_SOCKET};
use super::{Pass, Site, authority};
use crate::access;
use crate::api::{ConfigMapStatus, KonnectivityStatus, TenantStatus};
use crate::datastore::StorageStatus;
use crate::names::component;
use crate::renewal::Issuer;
use crate::stored::{Content, Files, Lifecycle, Stored};

const TLS: &str = "kubernetes.io/tls";

/// What later steps need of the Secrets.
pub struct Secrets {
    pub authority: Stored,
    pub admin: Stored,
    pub server: Stored,
    /// The checksums of those that the pods mount, by the name of their pod label.
    mounted: Vec<(&'static str, String)>,
}

impl Secrets {
    pub fn revision(&self, storage: &StorageStatus) -> Revision {
        Revision { secrets: self.mounted.clone(), storage: storage.clone() }
    }
}

/// Without a `site`, writes all that needs no address, and returns nothing.
pub(super) async fn ensure(
    pass: Pass<'_>,
    site: Option<&Site>,
    status: &mut TenantStatus,
) -> anyhow::Result<Option<(Trust, Secrets)>> {
    let ((trust, authority), (front_proxy, front_proxy_secret), token_key) = tokio::try_join!(
        Box::pin(authority::cluster(pass)),
        Box::pin(authority::front_proxy(pass)),
        Box::pin(authority::token_key(pass))
    )?;
    let (certificates, kubeconfigs) = (&mut status.certificates, &mut status.kubeconfig);
    authority.report(&mut certificates.ca);
    front_proxy_secret.report(&mut certificates.front_proxy_ca);
    token_key.report(&mut certificates.sa);

    let writer = Writer { pass, trust: &trust };
    let addressed = async {
        let Some(site) = site else { return Ok(None) };
        tokio::try_join!(Box::pin(writer.server(site)), Box::pin(writer.admin(site))).map(Some)
    };
    let (kubelet_client, front_proxy_client, manager, scheduler, addressed, konnectivity) = tokio::try_join!(
        Box::pin(writer.kubelet_client()),
        Box::pin(writer.front_proxy_client(&front_proxy)),
        Box::pin(writer.component(
            component::CONTROLLER_MANAGER,
            plane::CONTROLLER_MANAGER_KUBECONFIG,
            Identity::ControllerManager
        )),
        Box::pin(writer.component(component::SCHEDULER, plane::SCHEDULER_KUBECONFIG, Identity::Scheduler)),
        addressed,
        Box::pin(writer.konnectivity(&mut status.addons.konnectivity)),
    )?;
    kubelet_client.report(&mut certificates.api_server_kubelet_client);
    front_proxy_client.report(&mut certificates.front_proxy_client);
    manager.report(&mut kubeconfigs.controller_manager);
    scheduler.report(&mut kubeconfigs.scheduler);
    let Some((server, admin)) = addressed else { return Ok(None) };
    server.report(&mut certificates.api_server);
    admin.report(&mut kubeconfigs.admin);

    let mounted = [
        (component::CA, &authority),
        (component::FRONT_PROXY_CA, &front_proxy_secret),
        ("service-account", &token_key),
        (component::API_SERVER, &server),
        (component::KUBELET_CLIENT, &kubelet_client),
        (component::FRONT_PROXY_CLIENT, &front_proxy_client),
        (component::CONTROLLER_MANAGER, &manager),
        (component::SCHEDULER, &scheduler),
    ];
    let konnectivity = konnectivity.iter().map(|secret| (component::KONNECTIVITY_KUBECONFIG, secret));
    let mounted = mounted.into_iter().chain(konnectivity).map(|(name, secret)| (name, secret.checksum())).collect();
    Ok(Some((trust, Secrets { authority, admin, server, mounted })))
}

/// Comes after the Deployment, which must have stopped mounting them.
pub(super) async fn discard_konnectivity(pass: Pass<'_>, status: &mut TenantStatus) -> anyhow::Result<()> {
    let owned = &pass.host.owned;
    owned.discard(&owned.secrets, pass.tenant, component::KONNECTIVITY_KUBECONFIG).await?;
    owned.discard(&owned.secrets, pass.tenant, component::KONNECTIVITY_CERTIFICATE).await?;
    owned.discard(&owned.config_maps, pass.tenant, component::EGRESS).await?;
    status.addons.konnectivity = KonnectivityStatus { enabled: Some(false), ..KonnectivityStatus::default() };
    Ok(())
}

#[derive(Clone, Copy)]
struct Writer<'a> {
    pass: Pass<'a>,
    trust: &'a Trust,
}

/// One user of a kubeconfig Secret, with the key and server of each kubeconfig that it has there.
struct Holder<'a> {
    identity: Identity,
    files: Vec<(&'a str, String)>,
}

impl<'a> Writer<'a> {
    async fn server(self, site: &Site) -> anyhow::Result<Stored> {
        let (tenant, network) = (self.pass.tenant, &self.pass.tenant.spec.network_profile);
        let inner = network.api_service_ip().map(|ip| ip.to_string());
        let hosts = site.extra_hosts(tenant).into_iter().chain([site.public.0.clone()]).chain(inner);
        let leaf = plane::server_leaf(&network.cluster_domain, hosts);
        self.pair(component::API_SERVER, "apiserver", &self.issuer(), &leaf, |pem| self.trust.chain(pem)).await
    }

    async fn kubelet_client(self) -> anyhow::Result<Stored> {
        let (stem, leaf) = ("apiserver-kubelet-client", Identity::KubeletClient.leaf());
        self.pair(component::KUBELET_CLIENT, stem, &self.issuer(), &leaf, |pem| self.trust.chain(pem)).await
    }

    async fn front_proxy_client(self, authority: &Authority) -> anyhow::Result<Stored> {
        let (issuer, leaf) = (Issuer { authority, ..self.issuer() }, Identity::FrontProxyClient.leaf());
        self.pair(component::FRONT_PROXY_CLIENT, "front-proxy-client", &issuer, &leaf, str::to_owned).await
    }

    async fn admin(self, site: &Site) -> anyhow::Result<Stored> {
        let servers = [format!("https://{}", site.public_endpoint()), access::service_url(self.pass.tenant)];
        let holder = |identity, keys: [&'static str; 2]| Holder {
            identity,
            files: keys.into_iter().zip(servers.clone()).collect(),
        };
        let holders = [
            holder(Identity::Admin, [access::ADMIN_KEY, "admin.svc"]),
            holder(Identity::SuperAdmin, [access::SUPER_ADMIN_KEY, "super-admin.svc"]),
        ];
        self.kubeconfigs(component::ADMIN, &holders).await
    }

    async fn component(self, component: &str, key: &str, identity: Identity) -> anyhow::Result<Stored> {
        let files = vec![(key, plane::local_url(self.pass.tenant.spec.network_profile.port))];
        self.kubeconfigs(component, &[Holder { identity, files }]).await
    }

    /// Returns the kubeconfig, if the add-on is on.
    async fn konnectivity(self, status: &mut KonnectivityStatus) -> anyhow::Result<Option<Stored>> {
        let (owned, tenant) = (&self.pass.host.owned, self.pass.tenant);
        if tenant.spec.addons.konnectivity.is_none() {
            return Ok(None);
        }
        let transport = json!({"proxyProtocol": "GRPC", "transport": {"uds": {"udsName": KONNECTIVITY_SOCKET}}});
        let egress = access::yaml(&json!({
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": transport}],
        }))?;
        let content = Content { data: Files::from([(EGRESS_FILE.to_owned(), egress)]), ..Content::default() };
        let egress = owned.put_config_map(tenant, component::EGRESS, content).await?;
        status.enabled = Some(true);
        status.config_map = ConfigMapStatus { name: egress.name().to_owned(), checksum: egress.checksum() };

        let (issuer, leaf) = (self.issuer_for(AUTHORITY_LIFETIME), Identity::Konnectivity.leaf());
        let live = self.pass.secret(component::KONNECTIVITY_KUBECONFIG).await?;
        if live.as_ref().is_some_and(Stored::wants_rotation) {
            // The kubeconfig has no certificate but that one.
            let old = self.pass.secret(component::KONNECTIVITY_CERTIFICATE).await?;
            let blank = Files::from(Credential::file_names("tls").map(|name| (name, String::new())));
            let content = Content { data: blank, secret_type: Some(TLS), ..Content::default() };
            owned.put_secret(tenant, component::KONNECTIVITY_CERTIFICATE, old.as_ref(), content).await?;
        }
        let pair = self.pair(component::KONNECTIVITY_CERTIFICATE, "tls", &issuer, &leaf, str::to_owned).await?;
        pair.report(&mut status.certificate);

        let access = Access {
            server: format!("https://localhost:{}", tenant.spec.network_profile.port),
            authority: self.trust.bundle(),
            credential: Credential::read(&pair.data, "tls"),
        };
        let text =
            render(&access, "kubernetes", &leaf, live.as_ref().map_or("", |it| it.file(KONNECTIVITY_KUBECONFIG)))?;
        let content = kubeconfig_content(Files::from([(KONNECTIVITY_KUBECONFIG.to_owned(), text)]));
        let kubeconfig = owned.put_secret(tenant, component::KONNECTIVITY_KUBECONFIG, live.as_ref(), content).await?;
        kubeconfig.report(&mut status.kubeconfig);
        Ok(Some(kubeconfig))
    }

    /// A Secret with `STEM.crt` and `STEM.key`.
    async fn pair(
        self,
        component: &str,
        stem: &str,
        issuer: &Issuer<'_>,
        leaf: &Leaf,
        chain: impl Fn(&str) -> String,
    ) -> anyhow::Result<Stored> {
        let live = self.pass.secret(component).await?;
        let held = live.clone().unwrap_or_default();
        let mut credential = issuer.ensure(&held, Some(Credential::read(&held.data, stem)), leaf).await?;
        credential.certificate = chain(&credential.certificate);
        let content = Content {
            data: credential.files(stem),
            lifecycle: Some(Lifecycle::X509),
            secret_type: (stem == "tls").then_some(TLS),
            ..Content::default()
        };
        self.pass.host.owned.put_secret(self.pass.tenant, component, live.as_ref(), content).await
    }

    async fn kubeconfigs(self, component: &str, holders: &[Holder<'_>]) -> anyhow::Result<Stored> {
        let live = self.pass.secret(component).await?;
        let held = live.clone().unwrap_or_default();
        let files = try_join_all(holders.iter().map(|holder| self.kubeconfigs_of(holder, &held))).boxed();
        let content = kubeconfig_content(files.await?.into_iter().flatten().collect());
        self.pass.host.owned.put_secret(self.pass.tenant, component, live.as_ref(), content).await
    }

    async fn kubeconfigs_of(self, holder: &Holder<'_>, secret: &Stored) -> anyhow::Result<Files> {
        let leaf = holder.identity.leaf();
        let held = holder.files.iter().find_map(|(key, _)| access::parse(secret.file(key)));
        let credential = self.issuer().ensure(secret, held.map(|access| access.credential), &leaf).await?;
        let file = |(key, server): &(&str, String)| {
            let access =
                Access { server: server.clone(), authority: self.trust.bundle(), credential: credential.clone() };
            Ok(((*key).to_owned(), render(&access, self.pass.tenant.name(), &leaf, secret.file(key))?))
        };
        holder.files.iter().map(file).collect()
    }

    fn issuer(self) -> Issuer<'a> {
        self.issuer_for(self.pass.host.options.certificate_lifetime)
    }

    fn issuer_for(self, lifetime: SignedDuration) -> Issuer<'a> {
        Issuer { authority: &self.trust.signer, lifetime, keys: &self.pass.host.keys, requeue: self.pass.requeue }
    }
}

fn render(access: &Access, cluster: &str, leaf: &Leaf, stored: &str) -> anyhow::Result<String> {
    let user = &leaf.common_name;
    access::render(access, Naming { cluster, user, context: &format!("{user}@{cluster}") }, stored)
}

fn kubeconfig_content(data: Files) -> Content {
    Content { data, lifecycle: Some(Lifecycle::Kubeconfig), ..Content::default() }
}
