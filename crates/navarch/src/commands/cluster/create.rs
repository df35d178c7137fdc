//! `navarch cluster create`: writes a TenantControlPlane for the common cases.

use anyhow::bail;
use navarch_hosted::api::{AddonImage, Addons, Konnectivity};
use navarch_hosted::manage::{self, NewTenant, Summary};

use super::exposure::ExposureFlags;
use super::list::ready_clause;
use super::waiting::Waiting;
use super::{Target, classify};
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
    exposure: ExposureFlags,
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
    if manage::find(&client, &key).await?.is_some() && !args.dry_run {
        let edit = format!("kubectl edit tcp {} -n {}", key.name, key.namespace);
        bail!("cluster {key} already exists; change it with `{edit}`, or choose another name");
    }
    let new = NewTenant {
        labels: args.labels.into_iter().collect(),
        join: args.join,
        kubernetes_version: args.kubernetes_version,
        registry: args.kube_image_registry,
        replicas: args.replicas,
        data_store: args.datastore,
        addons: Addons {
            core_dns: args.addons.contains(&Addon::Coredns).then(AddonImage::default),
            kube_proxy: args.addons.contains(&Addon::KubeProxy).then(AddonImage::default),
            konnectivity: args.addons.contains(&Addon::Konnectivity).then(Konnectivity::default),
        },
        exposure: args.exposure.into(),
    };
    let tenant = new.render(&client, &key, output::note).await?;
    if args.dry_run {
        return args.output.format.unwrap_or(Format::Yaml).print(&tenant);
    }
    let created = manage::create(&client, &tenant).await.map_err(classify)?;
    let summary = Summary::of(&args.waiting.waiter(&client).ready(created).await?);
    match args.output.format {
        Some(format) => format.print(&summary),
        None => output::print(&format!("cluster {key} created{}\n", ready_clause(&summary))),
    }
}

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write KEY=VALUE")
}
