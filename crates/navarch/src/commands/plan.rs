//! `navarch plan`: where files would send each workload, and why.

use std::path::PathBuf;

use anyhow::bail;
use jiff::Timestamp;
use navarch_api::mask::Secrets;
use navarch_inspect::{Options, Plan, Prune, Validation};
use navarch_manifests::Folders;

use crate::connection::Caller;
use crate::exit::bad_input;
use crate::output::{self, Format, ShowSecrets};
use crate::report::{self, Length};
use crate::skips::SkipFlags;

const EXAMPLES: &str = "Examples:
  navarch plan -f clusters.yaml -f apps/
  navarch plan --live -f apps/ --exit-code
  helm template shop chart/ | navarch plan --live --prune -f - -o markdown
  navarch plan --live --without eu-1";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Files, folders, or - for standard input
    #[arg(short, long, value_name = "PATH", num_args = 1.., required_unless_present_all = ["live", "without"])]
    filename: Vec<PathBuf>,

    /// Read the subfolders of folders too
    #[arg(short = 'R', long)]
    recursive: bool,

    /// The namespace of objects that name none [default: the context's with --live, else default]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    /// Lay the files over the hub, and show only what would change. Nothing is written
    #[arg(long)]
    live: bool,

    /// Also show the deletion of what the files' namespaces hold and the files do not
    #[arg(long, requires_all = ["live", "filename"])]
    prune: bool,

    /// Prune only objects with these labels, cluster-scoped ones included
    #[arg(short = 'l', long, value_name = "SELECTOR", requires = "prune")]
    selector: Option<String>,

    /// Show what happens if these clusters leave the fleet
    #[arg(long, value_name = "CLUSTER", value_delimiter = ',')]
    without: Vec<String>,

    /// Exit with 1 also if anything would change
    #[arg(long, requires = "live")]
    exit_code: bool,

    /// Refuse unknown fields in Kubernetes' own kinds
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "true", default_missing_value = "true")]
    validate: bool,

    /// Print data, or a comment for a pull request, instead of text
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<PlanFormat>,

    #[command(flatten)]
    length: Length,

    #[command(flatten)]
    show: ShowSecrets,

    #[command(flatten)]
    hub: Caller,

    #[command(flatten)]
    skips: SkipFlags,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum PlanFormat {
    Json,
    Yaml,
    Markdown,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    if args.output == Some(PlanFormat::Markdown) && args.show.secrets() == Secrets::Shown {
        return Err(bad_input(anyhow::anyhow!("-o markdown is made to be posted, so it cannot take --show-secrets")));
    }
    let plan = make(&args).await?;
    report::warn(&plan.warnings);
    match args.output {
        Some(PlanFormat::Json) => Format::Json.print(&plan)?,
        Some(PlanFormat::Yaml) => Format::Yaml.print(&plan)?,
        Some(PlanFormat::Markdown) => output::print(&report::comment(&plan, args.length))?,
        None => output::print(&report::plan(&plan, args.length))?,
    }
    let failures: Vec<_> = plan.failures().map(|story| &story.id).collect();
    match failures[..] {
        [] if args.exit_code && plan.changes_anything() => bail!("the plan has changes, and --exit-code is set"),
        [] => Ok(()),
        [only] => bail!("{only} would not be delivered as its policy asks"),
        [first, ..] => bail!("{first} and {} more would not be delivered as their policies ask", failures.len() - 1),
    }
}

async fn make(args: &Args) -> anyhow::Result<Plan> {
    let folders = if args.recursive { Folders::Recursive } else { Folders::TopLevel };
    let input = navarch_manifests::read_objects(&args.filename, folders).map_err(bad_input)?;
    if input.documents.is_empty() && !args.filename.is_empty() {
        return Err(bad_input(anyhow::anyhow!(
            "the files hold no objects; check the paths of -f, and add -R for nested folders"
        )));
    }
    let mut options = Options {
        namespace: args.namespace.clone().filter(|name| !name.is_empty()),
        default_namespace: "default".into(),
        validation: if args.validate { Validation::Strict } else { Validation::Off },
        without: args.without.clone(),
        skips: args.skips.parse()?,
        secrets: args.show.secrets(),
        now: Timestamp::now(),
    };
    if !args.live {
        return navarch_inspect::plan_files(input, &options).await.map_err(report::error);
    }
    let client = args.hub.client().await?;
    options.default_namespace = client.default_namespace();
    let prune = args.prune.then(|| Prune { selector: args.selector.clone().filter(|it| !it.trim().is_empty()) });
    navarch_inspect::plan_live(&client, input, prune, &options).await.map_err(report::error)
}
