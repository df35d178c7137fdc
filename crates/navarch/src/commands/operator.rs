//! `navarch operator`: installing, removing and running the controller of Karmada objects.

mod install;
mod run;

const EXAMPLES: &str = "Examples:
  navarch operator install --image registry.example.com/navarch:v0.2.0
  navarch operator uninstall";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Install or upgrade the operator in the current cluster
    #[command(after_help = "Example:\n  navarch operator install --image registry.example.com/navarch:v0.2.0")]
    Install(install::InstallArgs),
    /// Remove the operator. Hubs go on running
    #[command(after_help = "Example:\n  navarch operator uninstall")]
    Uninstall(install::UninstallArgs),
    /// Run the operator in the foreground, as its pod does
    #[command(
        after_help = "Example:\n  navarch operator run --image registry.example.com/navarch:v0.2.0 --context host"
    )]
    Run(run::Args),
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    match args.command {
        Command::Install(args) => install::install(args).await,
        Command::Uninstall(args) => install::uninstall(args).await,
        Command::Run(args) => run::run(args).await,
    }
}

fn image(text: &str) -> Result<String, &'static str> {
    let is_sound = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c));
    is_sound.then(|| text.to_owned()).ok_or("write an image such as registry.example.com/navarch:v0.2.0")
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let is_sound = navarch_api::names::is_dns_label(text);
    is_sound.then(|| text.to_owned()).ok_or("use at most 63 lower-case letters, digits and '-'")
}
