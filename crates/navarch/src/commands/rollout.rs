//! `navarch rollout`: follow and steer the staged rollouts of objects and releases.

mod history;
mod request;
mod status;
mod subject;

use self::request::Request;
use self::subject::Targets;
use crate::connection::Connection;
use crate::output::Output;

const EXAMPLES: &str = "Examples:
  navarch rollout status release/shop -n shop --watch
  navarch rollout approve deploy/web -n shop --stage europe --revision 4
  navarch rollout history release/shop -n shop
  navarch rollout undo release/shop -n shop
  navarch rollout pause -l team=checkout -n shop";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Draw the stages and what each waits for; on a terminal, until the rollout ends
    #[command(after_help = "Example:\n  navarch rollout status deploy/web -n shop --timeout 1h")]
    Status(status::Args),
    /// Let the current revision into a stage that needs approval
    #[command(after_help = "Example:\n  navarch rollout approve deploy/web -n shop --stage europe --revision 4")]
    Approve {
        #[command(flatten)]
        common: Common,

        /// The stage [default: the first that still needs approval]
        #[arg(long, value_name = "NAME")]
        stage: Option<String>,

        /// Approve nothing unless this is the current revision
        #[arg(long, value_name = "NUMBER")]
        revision: Option<u32>,

        /// For a hotfix: let this revision soak in no stage. Each cluster must still turn healthy
        #[arg(long)]
        skip_soaks: bool,
    },
    /// Give no further cluster a change until the rollout is resumed
    #[command(after_help = "Example:\n  navarch rollout pause deploy/web -n shop")]
    Pause(Common),
    /// End a pause, or try a revision again that has failed or was rolled back
    #[command(after_help = "Example:\n  navarch rollout resume deploy/web -n shop")]
    Resume(Common),
    /// Roll the current revision back in every cluster that has it
    #[command(after_help = "Example:\n  navarch rollout abort deploy/web -n shop")]
    Abort(Common),
    /// Restore the previous good revision in every cluster at once, with no approval
    #[command(after_help = "Example:\n  navarch rollout undo release/shop -n shop")]
    Undo(Common),
    /// List the revisions, what each changed, and who approved, paused or undid it
    #[command(after_help = "Example:\n  navarch rollout history release/shop -n shop")]
    History(Common),
}

#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    targets: Targets,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    hub: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    match args.action {
        Action::Status(args) => status::run(args).await,
        Action::Approve { common, stage, revision, skip_soaks } => {
            request::run(common, Request::Approve { stage, revision, skip_soaks }).await
        }
        Action::Pause(common) => request::run(common, Request::Pause).await,
        Action::Resume(common) => request::run(common, Request::Resume).await,
        Action::Abort(common) => request::run(common, Request::Abort).await,
        Action::Undo(common) => request::run(common, Request::Undo).await,
        Action::History(common) => history::run(common).await,
    }
}
