//! `navarch cluster create`: writes a TenantControlPlane for the common cases.

use anyhow::{Context, bail};
use navarch_api::ObjectMeta;
use navarch_hosted::api::{AddonImage, Konnectivity, TENANTS, TenantControlPlane, TenantSpec};
use navarch_hosted::membership::JOIN;
use navarch_runtime::Client;
use serde_json::Value;

use super::exposure::Exposure;
use super::list::Summary;
use super::waiting::Waiting;
use super::{Target, classify, find};
use crate::output::{self, Format, Output};

const EXAMPLES: &str = "Examples:
  navarch cluster create eu-1 --join --label env=prod
  navarch cluster create eu-2 --service-type LoadBalancer --kubernetes-version v1.34.3
  navarch cluster create eu-3 --dry-run > eu-3.yaml";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// Make it a member of the hub once it is Ready
    #[arg(long)]
    join: bool,

    /// A label for the cluster, which it also has on the hub; repeat it, or separate labels with commas
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = parse_label)]
    labels: Vec<(String, String)>,

    /// The version, which is also the tag of its images [default: that of the hosting cluster]
    #[arg(long, value_name = "VERSION", visible_alias = "kube-image-tag")]
    kubernetes_version: Option<String>,

    /// Where the images kube-apiserver, kube-controller-manager and kube-scheduler are [default: registry.k8s.io]
    #[arg(long, value_name = "REGISTRY")]
    kube_image_registry: Option<String>,

    /// How many pods run the control plane
    #[arg(long, value_name = "N", default_value_t = 2)]
    replicas: u16,

    /// The DataStore for its state [default: the controller's]
    #[arg(long, value_name = "NAME")]
    datastore: Option<String>,

    /// What to install in it, separated by commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_value = "coredns,kube-proxy")]
    addons: Vec<Addon>,

    /// Print the TenantControlPlane, and create nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    waiting: Waiting,

    #[command(flatten)]
    output: Output,

    #[command(flatten, next_help_heading = "Endpoint")]
    exposure: Exposure,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Addon {
    Coredns,
    KubeProxy,
    Konnectivity,
    None,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (client, key) = args.target.open().await?;
    if find(&client, &key).await?.is_some() && !args.dry_run {
        bail!("cluster {key} already exists; change it with `kubectl edit tcp`, or choose another name");
    }
    let joins = args.join.then(|| (JOIN.to_owned(), "true".to_owned()));
    let metadata = ObjectMeta {
        namespace: Some(key.namespace.clone()),
        name: Some(key.name.clone()),
        labels: Some(args.labels.iter().cloned().chain(joins).collect()),
        ..ObjectMeta::default()
    };
    let tenant = TenantControlPlane { metadata, spec: spec(&args, &client).await?, ..TenantControlPlane::default() };
    if args.dry_run {
        return args.output.format.unwrap_or(Format::Yaml).print(&tenant);
    }
    let created = client.create(&TENANTS, &key.namespace, &tenant).await.map_err(|error| classify(error.into()));
    let tenant = args.waiting.ready(&client, created.with_context(|| format!("cannot create {key}"))?).await?;
    let summary = Summary::of(&tenant);
    match args.output.format {
        Some(format) => format.print(&summary),
        None => output::print(&format!("cluster {key} created{}\n", summary.outlook())),
    }
}

async fn spec(args: &Args, client: &Client) -> anyhow::Result<TenantSpec> {
    let mut spec = TenantSpec { data_store: args.datastore.clone().unwrap_or_default(), ..TenantSpec::default() };
    spec.kubernetes.version = match &args.kubernetes_version {
        Some(version) => format!("v{}", version.trim_start_matches('v')),
        None => host_version(client).await?,
    };
    let deployment = &mut spec.control_plane.deployment;
    deployment.replicas = Some(args.replicas.into());
    if let Some(registry) = &args.kube_image_registry {
        deployment.registry_settings.registry = registry.clone();
    }
    spec.addons.core_dns = args.addons.contains(&Addon::Coredns).then(AddonImage::default);
    spec.addons.kube_proxy = args.addons.contains(&Addon::KubeProxy).then(AddonImage::default);
    spec.addons.konnectivity = args.addons.contains(&Addon::Konnectivity).then(Konnectivity::default);
    args.exposure.renew(client, &mut spec).await?;
    Ok(spec)
}

/// Without a vendor's suffix, which the public images lack.
async fn host_version(client: &Client) -> anyhow::Result<String> {
    let version: Value = client.read("/version").await?;
    let plain = version["gitVersion"].as_str().and_then(|version| version.split(['-', '+']).next());
    plain.map(str::to_owned).context("the hosting cluster does not tell its version; pass --kubernetes-version")
}

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write KEY=VALUE")
}
