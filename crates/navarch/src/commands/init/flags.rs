//! The flags of `init` that change a hub's description. One that is not given changes nothing.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use navarch_api::Quantity;
use navarch_hub::pods::{Hub, SecretRef, ServiceType, Storage};
use serde_json::json;

use crate::{duration, output};

const GROUPS_PREFIX: &str = "oidc-groups-prefix";

/// Records who did what to which object, and no object's content, since that may be a Secret's.
const AUDIT_POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: None, nonResourceURLs: [/healthz*, /livez*, /readyz*]}
- level: None
  users: [system:apiserver, system:kube-controller-manager, system:navarch]
  resources: [{group: coordination.k8s.io, resources: [leases]}]
- {level: Metadata}
";

#[derive(clap::Args)]
#[group(id = "settings")]
pub struct Flags {
    #[command(flatten, next_help_heading = "What runs")]
    programs: Programs,
    #[command(flatten, next_help_heading = "etcd")]
    etcd: Etcd,
    #[command(flatten, next_help_heading = "Reaching the hub")]
    access: Access,
    #[command(flatten, next_help_heading = "Users and auditing")]
    users: Users,
}

#[derive(clap::Args)]
struct Programs {
    /// navarch's image, which a new hub needs
    #[arg(long, value_name = "IMAGE")]
    image: Option<String>,

    /// etcd's image [default: etcd:3.6.17-0 of --kube-image-registry]
    #[arg(long, value_name = "IMAGE")]
    etcd_image: Option<String>,

    /// Where kube-apiserver and kube-controller-manager come from [default: registry.k8s.io]
    #[arg(long, value_name = "REGISTRY")]
    kube_image_registry: Option<String>,

    /// Their tag. Its minor version may stay, or rise by one [default: v1.34.3]
    #[arg(long, value_name = "TAG")]
    kube_image_tag: Option<String>,

    /// The Secrets in the hub's namespace with which to pull images
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    image_pull_secrets: Option<Vec<String>>,

    /// How many pods run navarch [default: 2]
    #[arg(long, value_name = "N")]
    replicas: Option<u32>,

    /// How many pods run the API server [default: 1]
    #[arg(long, value_name = "N", alias = "karmada-apiserver-replicas")]
    apiserver_replicas: Option<u32>,

    /// Also host control planes: the TenantControlPlane controller, and a DataStore `default` on an etcd of its own
    #[arg(long)]
    with_hosting: bool,

    /// Also share the service mesh's rules and services among the members
    #[arg(long)]
    with_mesh: bool,
}

#[derive(clap::Args)]
struct Etcd {
    /// How many members etcd has: 1, or 3 to survive the loss of one. It cannot be changed later [default: 1]
    #[arg(long, value_name = "N")]
    etcd_replicas: Option<u32>,

    /// The storage class of their claims [default: the host's]
    #[arg(long, value_name = "NAME", alias = "storage-classes-name")]
    etcd_storage_class: Option<String>,

    /// The size of each claim [default: 5Gi]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    etcd_pvc_size: Option<String>,

    /// Use the etcd at these URLs, and run none
    #[arg(long, value_name = "URL,...", value_delimiter = ',', conflicts_with = "etcd_replicas")]
    external_etcd_servers: Option<Vec<String>>,

    /// A Secret in the hub's namespace with ca.crt, tls.crt and tls.key for that etcd
    #[arg(long, value_name = "NAME")]
    external_etcd_secret: Option<String>,

    /// Where the hub's keys lie in that etcd. `auto` gives a new hub an unused prefix [default: /registry]
    #[arg(long, value_name = "PREFIX")]
    external_etcd_key_prefix: Option<String>,
}

#[derive(clap::Args)]
struct Access {
    /// How the API server is offered outside the host [default: NodePort]
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    service_type: Option<Exposure>,

    /// The node port [default: 32443 if it is free]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,

    /// The DNS name or address under which you and pull members reach it [default: a node's or the load balancer's]
    #[arg(long, value_name = "HOST", alias = "karmada-apiserver-advertise-address")]
    address: Option<String>,

    /// Further DNS names and addresses for its certificate
    #[arg(long, value_name = "HOST,...", value_delimiter = ',')]
    cert_hosts: Option<Vec<String>>,

    /// How long certificates last, agents' included. They are renewed when a third is left [default: 8760h]
    #[arg(long, value_name = "DURATION", value_parser = duration::lifetime, alias = "cert-validity-period")]
    certificate_lifetime: Option<Duration>,

    /// A Secret in the hub's namespace whose tls.crt and tls.key become a new hub's authority
    #[arg(long, value_name = "NAME")]
    ca_secret: Option<String>,

    /// The host's DNS domain [default: cluster.local]
    #[arg(long, value_name = "DOMAIN")]
    host_cluster_domain: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
enum Exposure {
    NodePort,
    LoadBalancer,
    ClusterIP,
}

#[derive(clap::Args)]
struct Users {
    /// Accept the ID tokens of this OpenID Connect issuer. An empty URL turns that off
    #[arg(long, value_name = "URL")]
    oidc_issuer_url: Option<String>,

    /// The audience that those tokens must have
    #[arg(long, value_name = "ID")]
    oidc_client_id: Option<String>,

    /// The claim that names the user [default: sub]
    #[arg(long, value_name = "CLAIM")]
    oidc_username_claim: Option<String>,

    /// What is put before that name [default: the issuer's URL and #, unless the claim is email]
    #[arg(long, value_name = "TEXT")]
    oidc_username_prefix: Option<String>,

    /// The claim that lists the user's groups
    #[arg(long, value_name = "CLAIM")]
    oidc_groups_claim: Option<String>,

    /// What is put before each group's name, so that the issuer cannot name system:masters [default: oidc:]
    #[arg(long, value_name = "TEXT")]
    oidc_groups_prefix: Option<String>,

    /// The PEM certificates that sign the issuer's
    #[arg(long, value_name = "FILE")]
    oidc_ca_file: Option<PathBuf>,

    /// Write an audit log to the API server's standard output. --audit-log=false turns it off
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    audit_log: Option<bool>,

    /// What that log records [default: each request, without its content]
    #[arg(long, value_name = "FILE")]
    audit_policy_file: Option<PathBuf>,
}

impl Flags {
    /// `before` is the description with which the hub has run.
    pub fn apply(&self, hub: &mut Hub, before: Option<&Hub>) -> anyhow::Result<()> {
        self.programs.apply(hub);
        self.etcd.apply(hub)?;
        self.access.apply(hub)?;
        self.users.apply_oidc(hub)?;
        self.users.prefix_groups(hub, before);
        self.users.apply_audit(hub)
    }
}

impl Programs {
    fn apply(&self, hub: &mut Hub) {
        if let Some(image) = &self.image {
            (hub.images.navarch, hub.navarch.image) = (image.clone(), None);
        }
        set(&mut hub.etcd.image, &self.etcd_image);
        set(&mut hub.images.kube_registry, &self.kube_image_registry.as_deref().map(|it| it.trim_end_matches('/')));
        set(&mut hub.images.kube_tag, &self.kube_image_tag);
        set(&mut hub.images.pull_secrets, &self.image_pull_secrets.as_deref().map(without_blanks));
        set(&mut hub.navarch.replicas, &self.replicas);
        set(&mut hub.api_server.replicas, &self.apiserver_replicas);
        hub.hosting |= self.with_hosting;
        hub.mesh |= self.with_mesh;
    }
}

impl Etcd {
    fn apply(&self, hub: &mut Hub) -> anyhow::Result<()> {
        set(&mut hub.etcd.replicas, &self.etcd_replicas);
        let class = self.etcd_storage_class.as_ref().map(|class| json!({"storageClassName": class}));
        let size = self.etcd_pvc_size.as_ref().map(|size| json!({"resources": {"requests": {"storage": size}}}));
        for change in class.into_iter().chain(size) {
            let Storage::Claim(claim) = &mut hub.storage else {
                bail!("this hub's etcd is not on claims; leave out --etcd-storage-class and --etcd-pvc-size")
            };
            json_patch::merge(claim, &change);
        }
        if let Some(servers) = &self.external_etcd_servers {
            hub.external_etcd.get_or_insert_default().endpoints = without_blanks(servers);
        }
        if self.external_etcd_secret.is_some() || self.external_etcd_key_prefix.is_some() {
            let external = hub.external_etcd.as_mut().context("an external etcd needs --external-etcd-servers")?;
            set(&mut external.secret, &self.external_etcd_secret);
            set(&mut external.prefix, &self.external_etcd_key_prefix);
        }
        Ok(())
    }
}

impl Access {
    fn apply(&self, hub: &mut Hub) -> anyhow::Result<()> {
        let service = &mut hub.service;
        match self.service_type {
            Some(Exposure::NodePort) => service.r#type = ServiceType::NodePort,
            Some(Exposure::LoadBalancer) => service.r#type = ServiceType::LoadBalancer,
            Some(Exposure::ClusterIP) => service.r#type = ServiceType::ClusterIP,
            None => {}
        }
        if service.r#type == ServiceType::ClusterIP {
            service.node_port = None;
        }
        set(&mut service.node_port, &self.port);
        if let Some(address) = &self.address {
            service.address = (!address.is_empty()).then(|| address.clone());
        }
        let certificates = &mut hub.certificates;
        set(&mut certificates.api_server_hosts, &self.cert_hosts.as_deref().map(without_blanks));
        if let Some(lifetime) = self.certificate_lifetime {
            certificates.lifetime = lifetime.try_into()?;
        }
        let secret = |name: &String| SecretRef { namespace: hub.names.namespace.clone(), name: name.clone() };
        set(&mut certificates.authority, &self.ca_secret.as_ref().map(secret));
        set(&mut hub.dns_domain, &self.host_cluster_domain);
        Ok(())
    }
}

impl Users {
    fn apply_oidc(&self, hub: &mut Hub) -> anyhow::Result<()> {
        let (args, files) = (&mut hub.api_server.extra_args, &mut hub.api_server_files);
        let given = [
            ("oidc-issuer-url", &self.oidc_issuer_url),
            ("oidc-client-id", &self.oidc_client_id),
            ("oidc-username-claim", &self.oidc_username_claim),
            ("oidc-username-prefix", &self.oidc_username_prefix),
            ("oidc-groups-claim", &self.oidc_groups_claim),
            ("oidc-groups-prefix", &self.oidc_groups_prefix),
        ];
        args.extend(given.into_iter().filter_map(|(flag, value)| Some((flag.to_owned(), value.clone()?))));
        if let Some(file) = &self.oidc_ca_file {
            let text = read(file)?;
            let is_public = text.contains("BEGIN CERTIFICATE") && !text.contains("PRIVATE KEY");
            ensure!(is_public, "{} must hold PEM certificates, and no key", file.display());
            files.insert("oidc-ca-file".to_owned(), text);
        }
        if self.oidc_issuer_url.as_deref() == Some("") {
            [&mut *args, &mut *files].into_iter().for_each(|flags| flags.retain(|flag, _| !flag.starts_with("oidc-")));
        }
        if args.keys().chain(files.keys()).any(|flag| flag.starts_with("oidc-")) {
            let has_issuer = args.get("oidc-issuer-url").is_some_and(|url| url.starts_with("https://"));
            ensure!(has_issuer, "OpenID Connect needs an --oidc-issuer-url that begins with https://");
            ensure!(
                args.get("oidc-client-id").is_some_and(|id| !id.is_empty()),
                "OpenID Connect needs --oidc-client-id"
            );
        }
        Ok(())
    }

    /// A hub that has run without a prefix keeps doing so, since its bindings name the bare groups.
    fn prefix_groups(&self, hub: &mut Hub, before: Option<&Hub>) {
        let lacks_prefix = |hub: &Hub| {
            let args = &hub.api_server.extra_args;
            args.get("oidc-groups-claim").is_some_and(|claim| !claim.is_empty()) && !args.contains_key(GROUPS_PREFIX)
        };
        if !lacks_prefix(hub) {
            return;
        }
        if self.oidc_groups_claim.is_some() && !before.is_some_and(lacks_prefix) {
            hub.api_server.extra_args.insert(GROUPS_PREFIX.to_owned(), "oidc:".to_owned());
        } else {
            output::note(
                "warning: groups from OpenID Connect have no prefix, so the issuer can put a user in system:masters; \
                 bind the groups as oidc:NAME, and pass --oidc-groups-prefix=oidc:",
            );
        }
    }

    fn apply_audit(&self, hub: &mut Hub) -> anyhow::Result<()> {
        let (args, files) = (&mut hub.api_server.extra_args, &mut hub.api_server_files);
        if let Some(file) = &self.audit_policy_file {
            ensure!(self.audit_log != Some(false), "--audit-policy-file cannot go with --audit-log=false");
            let documents = navarch_manifests::read_documents(file)?.documents;
            let [policy] = documents.as_slice() else { bail!("{} must hold one audit Policy", file.display()) };
            ensure!(policy.kind() == "Policy", policy.problem("kind", "expected a Policy of audit.k8s.io/v1"));
            files.insert("audit-policy-file".to_owned(), format!("{:#}\n", policy.value));
        }
        if self.audit_log == Some(false) {
            args.remove("audit-log-path");
            files.remove("audit-policy-file");
        } else if self.audit_log.is_some() || self.audit_policy_file.is_some() {
            args.entry("audit-log-path".to_owned()).or_insert_with(|| "-".to_owned());
            files.entry("audit-policy-file".to_owned()).or_insert_with(|| AUDIT_POLICY.to_owned());
        }
        Ok(())
    }
}

fn set<T: Clone + Into<S>, S>(setting: &mut S, flag: &Option<T>) {
    if let Some(value) = flag {
        *setting = value.clone().into();
    }
}

fn size(text: &str) -> Result<String, &'static str> {
    let is_size = text.parse::<Quantity>().is_ok_and(|size| size.value() > 0);
    if is_size { Ok(text.to_owned()) } else { Err("write a size such as 20Gi") }
}

/// An empty flag empties the list.
fn without_blanks(items: &[String]) -> Vec<String> {
    items.iter().filter(|item| !item.is_empty()).cloned().collect()
}

fn read(file: &Path) -> anyhow::Result<String> {
    std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
}
