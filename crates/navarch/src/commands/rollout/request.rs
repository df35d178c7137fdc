//! `approve`, `pause`, `resume` and `abort`: each is one edit of a StagedRollout's spec.

use anyhow::{Context, anyhow, bail, ensure};
use navarch_api::rollout::{Approval, Phase, StagedRollout};
use navarch_inspect::RolloutTarget;
use navarch_runtime::Patch;
use serde_json::{Value, json};

use super::{Common, Subject};
use crate::exit::bad_input;
use crate::output::printable;
use crate::report;

/// Each change of the rollout's status makes an edit conflict.
const ATTEMPTS: usize = 10;

pub enum Request {
    Approve { stage: Option<String>, revision: Option<u32> },
    Pause,
    Resume,
    Abort,
}

pub async fn run(common: Common, request: Request) -> anyhow::Result<()> {
    let subject = Subject::of(&common).await?;
    let (id, mut rollout) = (&subject.target.id, subject.current().await?);
    let revision = rollout.status.revision;
    for _ in 0..ATTEMPTS {
        let (spec, done) = request.edit(&rollout).with_context(|| id.to_string())?;
        let patch = json!({"metadata": {"resourceVersion": rollout.metadata.resource_version}, "spec": spec});
        let path = RolloutTarget::ROLLOUTS.path(&rollout.key());
        match subject.client.patch::<StagedRollout>(&path, Patch::Merge, &patch).await {
            Err(error) if error.is_conflict() => rollout = subject.current().await?,
            stored => {
                let stored = stored.with_context(|| format!("cannot change the rollout of {id}"))?;
                return report::print(&common.output, &stored, &[], |_| {
                    format!("{}\n", printable(&format!("{id}: {done}")))
                });
            }
        }
        ensure!(rollout.status.revision == revision, "{id} has just been changed; look at its rollout and try again");
    }
    bail!("the rollout of {id} keeps changing; try again")
}

impl Request {
    /// The merge patch for the spec, and what to tell the user once it is stored.
    fn edit(&self, rollout: &StagedRollout) -> anyhow::Result<(Value, String)> {
        let (revision, phase) = (rollout.status.revision, rollout.status.phase);
        Ok(match self {
            Self::Pause => (json!({"paused": true}), "paused".into()),
            Self::Resume if phase.has_failed() => {
                let spec =
                    json!({"paused": null, "abortedRevision": null, "retries": rollout.spec.retries.wrapping_add(1)});
                (spec, format!("revision {revision} is tried again"))
            }
            Self::Resume => (json!({"paused": null}), "resumed".into()),
            Self::Abort if phase == Phase::Complete => {
                bail!("revision {revision} is in every cluster already; to undo it, apply the earlier manifest")
            }
            Self::Abort => (json!({"abortedRevision": revision}), format!("revision {revision} is aborted")),
            Self::Approve { stage, revision: meant } => {
                if let Some(meant) = meant.filter(|meant| *meant != revision) {
                    bail!("the current revision is {revision}, not {meant}; nothing is approved");
                }
                ensure!(
                    phase != Phase::Complete,
                    "revision {revision} is in every cluster already; nothing is approved"
                );
                let stage = gate(rollout, stage.as_deref())?;
                let mut approvals = rollout.spec.approvals.clone();
                approvals.retain(|it| it.revision == revision && it.stage != stage);
                approvals.push(Approval { revision, stage: stage.into() });
                (json!({"approvals": approvals}), format!("revision {revision} is approved for stage {stage}"))
            }
        })
    }
}

fn gate<'a>(rollout: &'a StagedRollout, named: Option<&str>) -> anyhow::Result<&'a str> {
    let (status, revision) = (&rollout.status, rollout.status.revision);
    let gated = status.policy.spec.stages.iter().filter(|stage| stage.approval);
    let gates: Vec<_> = gated.map(|stage| stage.name.as_str()).collect();
    let Some(named) = named else {
        let is_passed = |gate: &str| status.stages.iter().any(|it| it.name == gate && it.waits_for.is_empty());
        let next = gates.into_iter().find(|gate| !rollout.spec.approves(revision, gate) && !is_passed(gate));
        return next.ok_or_else(|| anyhow!("no stage needs approval for revision {revision}"));
    };
    gates.iter().copied().find(|gate| *gate == named).ok_or_else(|| {
        let known = if gates.is_empty() { "none does".into() } else { format!("these do: {}", gates.join(", ")) };
        bad_input(anyhow!("no stage {named:?} needs approval; {known}"))
    })
}
