//! `navarch rollout`: follow and steer one object's staged rollout.

mod request;
mod status;

use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use navarch_api::rollout::StagedRollout;
use navarch_inspect::RolloutTarget;
use navarch_runtime::{Client, Key};
use serde_json::Value;

use self::request::Request;
use crate::connection::Connection;
use crate::object::ObjectArgs;
use crate::output::{self, Output};
use crate::report;

const EXAMPLES: &str = "Examples:
  navarch rollout status deploy/web -n shop --watch
  navarch rollout approve deploy/web -n shop --stage europe --revision 4
  navarch rollout abort deploy/web -n shop";

/// How long navarch gets to take note of an edit or a request that was made a moment ago.
const CATCH_UP: Duration = Duration::from_secs(10);
/// The same for an object or a policy that has only just been created.
const FIRST_SIGHT: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(500);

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
}

#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    object: ObjectArgs,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    hub: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    match args.action {
        Action::Status(args) => status::run(args).await,
        Action::Approve { common, stage, revision } => request::run(common, Request::Approve { stage, revision }).await,
        Action::Pause(common) => request::run(common, Request::Pause).await,
        Action::Resume(common) => request::run(common, Request::Resume).await,
        Action::Abort(common) => request::run(common, Request::Abort).await,
    }
}

/// One object on one hub.
struct Subject {
    client: Client,
    target: RolloutTarget,
}

impl Subject {
    async fn of(common: &Common) -> anyhow::Result<Self> {
        let ((kind, name), client) = (common.object.kind_and_name()?, common.hub.client().await?);
        let target = RolloutTarget::resolve(&client, &kind, &common.object.namespace(&client), &name).await;
        Ok(Self { target: target.map_err(report::error)?, client })
    }

    /// The rollout, once it describes the object's latest edit and the latest request.
    async fn current(&self) -> anyhow::Result<StagedRollout> {
        let started = Instant::now();
        loop {
            let Some(rollout) = self.target.rollout(&self.client).await? else {
                if started.elapsed() > FIRST_SIGHT {
                    return Err(self.has_none());
                }
                tokio::time::sleep(POLL / 5).await;
                continue;
            };
            if self.is_current(&rollout).await {
                return Ok(rollout);
            }
            if started.elapsed() > CATCH_UP {
                if rollout.recorded().is_none() {
                    bail!("the rollout of {} has no status that can be read; see `navarch doctor`", self.target.id);
                }
                output::note("warning: the rollout has not taken note of the latest change; see `navarch explain`");
                return Ok(rollout);
            }
            tokio::time::sleep(POLL / 5).await;
        }
    }

    async fn is_current(&self, rollout: &StagedRollout) -> bool {
        let key = Key::new(&self.target.id.namespace, &self.target.id.name);
        // An approver need not be allowed to read the object, and a deleted one has no edit to wait for.
        let object = self.client.get::<Value>(&self.target.resource, &key).await.ok().flatten().unwrap_or_default();
        let edited =
            object["metadata"]["generation"].as_i64().filter(|_| object["metadata"]["deletionTimestamp"].is_null());
        rollout.recorded().is_some_and(|status| {
            Some(status.observed_generation) >= rollout.metadata.generation
                && Some(status.template_generation) >= edited
        })
    }

    fn has_none(&self) -> anyhow::Error {
        anyhow!("{} has no staged rollout; it must be propagated, and a RolloutPolicy must select it", self.target.id)
    }
}
