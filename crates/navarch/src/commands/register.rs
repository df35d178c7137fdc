//! `navarch register`. The flags are karmadactl's.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use clap::builder::NonEmptyStringValueParser;
use navarch_api::keys::namespace;
use navarch_membership::Member;
use navarch_membership::pull::{self, AgentPods, HubAddress, Pin, RegisterOptions, Trust};
use serde_json::json;

use crate::commands::join::{Location, Rights, classify};
use crate::connection::Connection;
use crate::duration;
use crate::exit::bad_input;
use crate::output::{self, Output};

const EXAMPLES: &str = "The kubeconfig is the member's. On the hub, `navarch token create --print-register-command` \
prints the address, the token and the hash.

Examples:
  navarch register hub.example.com:32443 --token TOKEN --discovery-token-ca-cert-hash sha256:HASH \\
    --cluster-name edge-1 --image registry.example.com/navarch:1
  navarch register 127.0.0.1:6443 --token TOKEN --discovery-token-ca-cert-hash sha256:HASH \\
    --context member1 --no-deploy";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Where the agent reaches the hub's API server
    #[arg(value_name = "HOST:PORT")]
    hub: HubAddress,

    /// A token from `navarch token create`
    #[arg(long, env = "NAVARCH_TOKEN", hide_env_values = true)]
    token: String,

    /// The pin of the hub's certificate authority. Any one of several may match
    #[arg(long, value_name = "sha256:HASH", value_delimiter = ',')]
    #[arg(required_unless_present = "discovery_token_unsafe_skip_ca_verification")]
    discovery_token_ca_cert_hash: Vec<Pin>,

    /// Do without a pin, which lets anyone who has the token pose as the hub
    #[arg(long)]
    discovery_token_unsafe_skip_ca_verification: bool,

    /// How long to keep trying to reach the hub
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse)]
    discovery_timeout: Duration,

    /// The cluster's name on the hub [default: its name in the kubeconfig]
    #[arg(long, value_name = "NAME")]
    cluster_name: Option<String>,

    #[command(flatten)]
    location: Location,

    #[command(flatten)]
    rights: Rights,

    /// Have the agent open a tunnel to the hub, through which the proxy, `get`, `logs` and `exec` reach the cluster
    #[arg(long)]
    tunnel: bool,

    /// navarch's image, for the agent's Deployment
    #[arg(long, visible_alias = "karmada-agent-image", required_unless_present_any = ["no_deploy", "dry_run"])]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    image: Option<String>,

    /// A Secret in the agent's namespace with which to pull that image
    #[arg(long, value_name = "NAME")]
    image_pull_secret: Vec<String>,

    /// How many agents to run, of which one acts
    #[arg(long, visible_alias = "karmada-agent-replicas", value_name = "COUNT", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    replicas: u16,

    /// The proxy through which the agent's pods reach the hub, as their HTTPS_PROXY
    #[arg(long, value_name = "URL")]
    agent_proxy: Option<String>,

    /// Create no Deployment, and leave it to you to run `navarch agent`
    #[arg(long, conflicts_with_all = ["image", "image_pull_secret", "replicas", "agent_proxy"])]
    no_deploy: bool,

    /// Take the place of the cluster's agent, Karmada's or navarch's, and keep the cluster in the fleet. This needs a
    /// token from `navarch token create --replace-agent NAME`
    #[arg(long)]
    replace_agent: bool,

    /// The member's namespace for the agent and its Secret
    #[arg(long, short, value_name = "NAME", default_value = namespace::SYSTEM)]
    namespace: String,

    #[command(flatten)]
    lifetime: Lifetime,

    /// karmadactl's switch for what the agent always does
    #[arg(long = "enable-cert-rotation", hide = true)]
    _enable_cert_rotation: bool,

    /// How long to wait for the certificate, and then for the agent's first report
    #[arg(long, visible_alias = "timeout")]
    #[arg(value_name = "DURATION", default_value = "2m", value_parser = duration::parse)]
    wait: Duration,

    /// Check the member, the hub and the token, and change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    member: Connection,
}

#[derive(clap::Args)]
pub struct Lifetime {
    /// How long each of the agent's certificates lasts [default: as long as the hub's signer allows]
    #[arg(long = "cert-expiration-seconds", value_name = "SECONDS")]
    #[arg(value_parser = clap::value_parser!(u32).range(600..=i64::from(i32::MAX)))]
    pub seconds: Option<u32>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    // clap's own refusal would quote the password.
    args.agent_proxy.as_deref().map(check_proxy).transpose().map_err(bad_input)?;
    let (path, context) = (args.member.kubeconfig.as_deref(), args.member.context.as_deref());
    let member = Member::from_kubeconfig(path, context).await.map_err(bad_input)?;
    let name = args.cluster_name.or_else(|| Member::name_in_kubeconfig(path, context));
    let pins = args.discovery_token_ca_cert_hash;
    let options = RegisterOptions {
        name: name.ok_or_else(|| bad_input(anyhow!("give the cluster a name with --cluster-name")))?,
        hub: args.hub,
        token: args.token.parse().context("--token").map_err(bad_input)?,
        trust: if pins.is_empty() { Trust::TokenAlone } else { Trust::Pinned(pins) },
        namespace: args.namespace,
        provider: args.location.cluster_provider.unwrap_or_default(),
        region: args.location.cluster_region.unwrap_or_default(),
        zones: args.location.cluster_zones,
        access: args.rights.access(),
        tunnel: args.tunnel,
        pods: args.image.map(|image| AgentPods {
            image,
            pull_secrets: args.image_pull_secret,
            replicas: args.replicas,
            https_proxy: args.agent_proxy,
        }),
        lifetime_seconds: args.lifetime.seconds,
        replace_agent: args.replace_agent,
        discovery_timeout: args.discovery_timeout,
        wait: args.wait,
        dry_run: args.dry_run,
    };
    let registered = pull::register(&member, &options, output::note).await;
    registered.map_err(classify).with_context(|| format!("cannot register {}", options.name))?;
    if args.no_deploy && !args.dry_run {
        let signed_in = match options.access {
            Some(_) => format!("as the ServiceAccount {}/karmada-agent-sa", options.namespace),
            None => "with the same kubeconfig and context".to_owned(),
        };
        output::note(&format!("The cluster turns Ready once you run `navarch agent` {signed_in}."));
    }
    report(&options, &args.output)
}

fn check_proxy(url: &str) -> anyhow::Result<()> {
    let address = ["http://", "https://", "socks5://"].iter().find_map(|scheme| url.strip_prefix(scheme));
    let address = address.filter(|address| !address.is_empty());
    let address = address.context("--agent-proxy is not a URL such as http://proxy.example.com:3128")?;
    ensure!(
        !address.contains('@'),
        "--agent-proxy would put a password into the Deployment; leave the flag out, and set HTTPS_PROXY from a Secret \
         with `kubectl set env --from`"
    );
    Ok(())
}

fn report(
    RegisterOptions { name, hub, namespace, pods, dry_run, .. }: &RegisterOptions,
    output: &Output,
) -> anyhow::Result<()> {
    match output.format {
        Some(format) => format.print(&json!({
            "name": name,
            "hub": hub.url(),
            "namespace": namespace,
            "image": pods.as_ref().map(|pods| &pods.image),
            "dryRun": dry_run,
        })),
        None => output::print(&format!("cluster/{name} registered{}\n", if *dry_run { " (dry run)" } else { "" })),
    }
}
