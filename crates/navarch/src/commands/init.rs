//! `navarch init`: installs a hub as pods, or takes an installed one to new settings.
//!
//! The description starts from the one that the host has stored. `--config` changes that, and flags change the result.

mod config;
mod flags;
pub mod kubeconfig_file;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use navarch_api::keys::namespace;
use navarch_hub::pods::{self, Hub, Names, Reach, Report, ServiceType, Waiter};
use navarch_runtime::{Client, Key, Resource, Scope};
use serde_json::{Value, json};

use super::join::classify;
use crate::connection::Connection;
use crate::exit::bad_input;
use crate::output::Format;
use crate::{duration, output};

/// Karmada's.
const USUAL_PORT: u16 = 32443;
const PREVIEW_LIMIT: Duration = Duration::from_secs(5);

const EXAMPLES: &str = "A setting that is left out stays as it was, or has the default shown.

Examples:
  navarch init --image registry.example.com/navarch:0.2.0 --output hub.kubeconfig
  navarch init --image registry.example.com/navarch:0.2.0    # upgrade
  navarch init --output hub.kubeconfig                       # a fresh admin kubeconfig";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// Where to write the hub's admin kubeconfig
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Print data in this format instead of text
    #[arg(short = 'o', value_name = "FORMAT")]
    format: Option<Format>,

    /// Print the manifests, without keys, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Start from the defaults, not from the hub's present settings. Its port and its tags of Kubernetes and etcd stay
    #[arg(long)]
    reset: bool,

    /// A ConfigMap in the hub's namespace whose deletion is to remove the hub, but for its data
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,

    /// Print all the settings, and change nothing
    #[arg(long, conflicts_with = "dry_run")]
    print_config: bool,

    #[command(flatten)]
    changes: Changes,
}

/// What is to differ from the settings that a hub has.
#[derive(clap::Args)]
pub struct Changes {
    /// A YAML file with settings to change, in the form that `navarch init --print-config` shows
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    flags: flags::Flags,
}

/// A hub in a host.
#[derive(clap::Args)]
pub struct Target {
    #[command(flatten)]
    pub host: Connection,

    /// The hub's namespace in the host. Each can hold one hub
    #[arg(long, short, value_name = "NAME", default_value = namespace::SYSTEM)]
    namespace: String,

    /// How long to wait for each step
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration::parse)]
    pub timeout: Duration,
}

/// The same, for the commands that also serve a hub of the operator.
#[derive(clap::Args)]
pub struct AnyHub {
    #[command(flatten)]
    pub target: Target,

    /// For a hub of the operator: what the names of its objects begin with, such as `demo-karmada`
    #[arg(long, value_name = "NAME")]
    prefix: Option<String>,
}

impl Target {
    pub fn names(&self) -> Names {
        Names { namespace: self.namespace.clone(), prefix: None }
    }

    /// Reads the kubeconfig. `command` is the one that resumes the work.
    pub async fn waiter(&self, command: &'static str) -> anyhow::Result<Waiter> {
        let Connection { kubeconfig, context } = &self.host;
        let config =
            navarch_runtime::load_config(kubeconfig.as_deref(), context.as_deref()).await.map_err(bad_input)?;
        let reach = Reach::of(&config);
        let host = Client::from_config(config).map_err(bad_input)?;
        Ok(Waiter { host, reach, limit: self.timeout, started: Instant::now(), command, note: output::note })
    }
}

impl AnyHub {
    pub fn names(&self) -> Names {
        Names { prefix: self.prefix.clone(), ..self.target.names() }
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    if args.dry_run || args.print_config {
        return preview(&args).await;
    }
    if let Some(file) = &args.output {
        kubeconfig_file::check(file).map_err(bad_input)?;
    }
    let waiter = args.target.waiter("navarch init").await?;
    let (start, stored) = starting_point(&waiter.host, &args).await?;
    let mut hub = args.changes.apply(start, stored.as_ref())?;
    match &args.owner {
        Some(name) => hub.owner = Some(owner(&waiter.host, &Key::new(&hub.names.namespace, name)).await?),
        None => forget_lost_owner(&waiter.host, &mut hub).await?,
    }

    let report = waiter.converge(&hub).await.map_err(classify)?;
    if let Some(file) = &args.output {
        kubeconfig_file::write(file, &report.admin_kubeconfig)?;
    }
    print_result(args.format, args.output.as_deref(), &hub, &report)
}

/// After `helm uninstall` or a restore the owner is gone, and Kubernetes would delete whatever names it.
pub async fn forget_lost_owner(host: &Client, hub: &mut Hub) -> anyhow::Result<()> {
    if let Some(earlier) = hub.owner.as_ref().filter(|it| it["kind"] == "ConfigMap") {
        let key = Key::new(&hub.names.namespace, earlier["name"].as_str().unwrap_or_default());
        let live = host.get::<Value>(&Resource::CONFIG_MAPS, &key).await?.unwrap_or_default();
        if live["metadata"]["uid"] != earlier["uid"] {
            hub.owner = None;
        }
    }
    Ok(())
}

/// Works without a host too, as for a new hub.
async fn preview(args: &Args) -> anyhow::Result<()> {
    let names = args.target.names();
    let stored = async { starting_point(&args.target.host.client().await?.with_timeout(PREVIEW_LIMIT), args).await };
    let (start, stored) = stored.await.unwrap_or_else(|error| {
        output::note(&format!("showing a new hub, since the host cannot be read: {error:#}"));
        (new_hub(&names, Some(USUAL_PORT)), None)
    });
    let hub = &args.changes.apply(start, stored.as_ref())?;
    let format = args.format.unwrap_or(Format::Yaml);
    if args.print_config {
        return format.print(&json!(hub));
    }
    format.print_manifests(&pods::manifests(hub))
}

/// The description to change, which for a new hub has no image yet, and the stored one.
async fn starting_point(host: &Client, args: &Args) -> anyhow::Result<(Hub, Option<Hub>)> {
    let names = &args.target.names();
    if let Some(stored) = pods::stored(host, names).await? {
        return Ok((if args.reset { reset(stored.clone()) } else { stored.clone() }, Some(stored)));
    }
    // Whoever may not list them learns of a clash when the Service is written.
    let services = host.list::<Value>(&Resource::SERVICES, &Scope::all()).await.unwrap_or_default();
    let others = services.iter().filter(|it| Key::of(it) != Key::new(&names.namespace, names.api_server()));
    let mut ports = others.filter_map(|service| service["spec"]["ports"].as_array()).flatten();
    Ok((new_hub(names, (!ports.any(|port| port["nodePort"] == USUAL_PORT)).then_some(USUAL_PORT)), None))
}

async fn owner(host: &Client, key: &Key) -> anyhow::Result<Value> {
    let found = host.get::<Value>(&Resource::CONFIG_MAPS, key).await?;
    let found = found.ok_or_else(|| bad_input(anyhow!("ConfigMap {key}, which --owner names, does not exist")))?;
    Ok(json!({"apiVersion": "v1", "kind": "ConfigMap", "name": key.name, "uid": found["metadata"]["uid"]}))
}

/// Kubeconfigs hold the port, and the data depends on the versions, so those are never reset.
fn reset(stored: Hub) -> Hub {
    let mut hub = new_hub(&stored.names, stored.service.node_port);
    (hub.images.kube_tag, hub.images.etcd_tag) = (stored.images.kube_tag, stored.images.etcd_tag);
    hub
}

fn new_hub(names: &Names, node_port: Option<u16>) -> Hub {
    let mut hub = Hub::new(names.clone(), "");
    hub.labels.insert("karmada.io/bootstrapping".into(), "app-defaults".into());
    (hub.service.r#type, hub.service.node_port) = (ServiceType::NodePort, node_port);
    hub
}

impl Changes {
    /// `before` is the description with which the hub has run.
    pub fn apply(&self, mut hub: Hub, before: Option<&Hub>) -> anyhow::Result<Hub> {
        if let Some(file) = &self.config {
            hub = config::apply(&hub, file).map_err(bad_input)?;
        }
        self.flags.apply(&mut hub, before).map_err(bad_input)?;
        if hub.images.navarch.is_empty() {
            let namespace = &hub.names.namespace;
            return Err(bad_input(anyhow!("the hub in namespace {namespace} has no image yet; pass --image")));
        }
        hub.validate().map_err(bad_input)?;
        Ok(hub)
    }
}

/// `file` is the kubeconfig that was written.
pub fn print_result(format: Option<Format>, file: Option<&Path>, hub: &Hub, report: &Report) -> anyhow::Result<()> {
    let file = file.map(Path::to_string_lossy);
    if let Some(format) = format {
        return format.print(&json!({
            "namespace": hub.names.namespace,
            "server": report.url,
            "image": hub.navarch_image(),
            "kubernetesVersion": report.kubernetes_version,
            "kubeconfig": file,
            "kubeconfigSecret": hub.names.admin_config(),
        }));
    }
    let next = match file {
        Some(file) => format!("Try: kubectl --kubeconfig {} get clusters", navarch_local::shell::quoted(&file)),
        None => {
            format!("`navarch init -n {} --output hub.kubeconfig` writes its admin kubeconfig.", hub.names.namespace)
        }
    };
    output::print(&format!("The hub in namespace {} is ready at {}.\n{next}\n", hub.names.namespace, report.url))
}
