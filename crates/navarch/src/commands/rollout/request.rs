//! `approve`, `pause`, `resume`, `abort` and `undo`: each is one edit of a StagedRollout's spec.

use anyhow::{Context, anyhow, bail, ensure};
use navarch_api::rollout::{Approval, Phase, Requests, StageState, StagedRollout};
use navarch_inspect::RolloutTarget;
use navarch_runtime::Patch;
use serde_json::json;

use super::Common;
use super::subject::{Edits, Subject};
use crate::exit::bad_input;
use crate::output::{self, printable};

/// Each change of the rollout's status makes an edit conflict.
const ATTEMPTS: usize = 10;

pub enum Request {
    Approve { stage: Option<String>, revision: Option<u32>, skip_soaks: bool },
    Pause,
    Resume,
    Abort,
    Undo,
}

/// A rollout that refuses the request keeps it from no other.
pub async fn run(common: Common, request: Request) -> anyhow::Result<()> {
    let (mut stored, mut text, mut failures) = (Vec::new(), String::new(), Vec::new());
    for mut subject in common.subjects(request.edits()).await? {
        match request.make(&mut subject).await {
            Ok(done) => {
                text += &format!("{}\n", printable(&format!("{}: {done}", subject.id())));
                stored.push(subject.rollout);
            }
            Err(error) => failures.push(error),
        }
    }
    if !stored.is_empty() {
        common.print(&stored, || text)?;
    }
    let last = failures.pop();
    failures.iter().for_each(|error| output::note(&format!("error: {error:#}")));
    last.map_or(Ok(()), Err)
}

impl Request {
    /// A pause must be in place before the edits that are settling go anywhere.
    fn edits(&self) -> Edits {
        if matches!(self, Self::Pause) { Edits::Ignored } else { Edits::Awaited }
    }

    /// Returns what to tell the user.
    async fn make(&self, subject: &mut Subject) -> anyhow::Result<String> {
        let (id, revision) = (subject.id(), subject.rollout.status.revision);
        let user = subject.client.own_user().await.context("cannot ask the hub who you are")?;
        for _ in 0..ATTEMPTS {
            let rollout = &subject.rollout;
            let mut spec = rollout.spec.clone();
            let done = self.edit(rollout, &mut spec).with_context(|| id.to_string())?;
            // Admission does this again, with the time, unless navarch is down.
            spec.sign(&rollout.spec, &rollout.status, &user, None);
            let patch = json!([
                {"op": "replace", "path": "/metadata/resourceVersion", "value": rollout.metadata.resource_version},
                {"op": "replace", "path": "/spec", "value": spec},
            ]);
            match subject.client.patch(&RolloutTarget::ROLLOUTS.path(&rollout.key()), Patch::Json, &patch).await {
                Err(error) if error.is_conflict() => subject.refresh(self.edits()).await?,
                stored => {
                    subject.rollout = stored.with_context(|| format!("cannot change the rollout of {id}"))?;
                    return Ok(done);
                }
            }
            let is_same = subject.rollout.status.revision == revision || matches!(self, Self::Pause);
            ensure!(is_same, "{id} has just been changed; look at its rollout and try again");
        }
        bail!("the rollout of {id} keeps changing; try again")
    }

    fn edit(&self, rollout: &StagedRollout, spec: &mut Requests) -> anyhow::Result<String> {
        let status = &rollout.status;
        let (revision, phase) = (status.revision, status.phase);
        match self {
            Self::Pause => {
                spec.paused = true;
                Ok("paused".into())
            }
            Self::Resume if phase.has_failed() || status.failed_clusters().next().is_some() => {
                (spec.paused, spec.aborted_revision, spec.retries) = (false, None, spec.retries.wrapping_add(1));
                Ok(format!("revision {revision} is tried again"))
            }
            Self::Resume => {
                spec.paused = false;
                Ok("resumed".into())
            }
            Self::Abort if phase == Phase::Complete => {
                let undo = format!("navarch rollout undo {}", rollout.arguments());
                bail!("revision {revision} is in every cluster already; take it back with `{undo}`")
            }
            Self::Abort => {
                spec.aborted_revision = Some(revision);
                Ok(format!("revision {revision} is aborted"))
            }
            Self::Undo if matches!(phase, Phase::RollingBack | Phase::RolledBack) => {
                Ok(format!("nothing to undo: {}", status.message))
            }
            Self::Undo => {
                let good = if phase == Phase::Complete { status.previous.as_ref() } else { status.stable() };
                let good = good.with_context(|| {
                    format!("no good revision before {revision} is kept; apply the earlier manifests")
                })?;
                spec.aborted_revision = Some(revision);
                Ok(format!("revision {revision} is undone, and every cluster goes back to revision {}", good.number))
            }
            Self::Approve { stage, revision: meant, skip_soaks } => {
                if let Some(meant) = meant.filter(|meant| *meant != revision) {
                    bail!("the current revision is {revision}, not {meant}; nothing is approved");
                }
                ensure!(
                    phase != Phase::Complete,
                    "revision {revision} is in every cluster already; nothing is approved"
                );
                let stage = match gate(rollout, stage.as_deref()) {
                    Err(_) if *skip_soaks && stage.is_none() => "",
                    stage => stage?,
                };
                let approval = Approval { revision, stage: stage.into(), skip_soaks: *skip_soaks };
                spec.approvals.retain(|it| it.revision == revision && *it != approval);
                spec.approvals.push(approval);
                let done = match (stage, skip_soaks) {
                    ("", _) => format!("revision {revision} skips its soaks"),
                    (_, true) => format!("revision {revision} is approved for stage {stage}, and skips its soaks"),
                    (_, false) => format!("revision {revision} is approved for stage {stage}"),
                };
                let resume = format!(", but goes no further until `navarch rollout resume {}`", rollout.arguments());
                Ok(if phase.has_failed() || phase == Phase::Paused { done + &resume } else { done })
            }
        }
    }
}

fn gate<'a>(rollout: &'a StagedRollout, named: Option<&str>) -> anyhow::Result<&'a str> {
    let (status, revision) = (&rollout.status, rollout.status.revision);
    let gated = status.policy.spec.stages.iter().filter(|stage| stage.approval);
    let gates: Vec<_> = gated.map(|stage| stage.name.as_str()).collect();
    let Some(named) = named else {
        let is_passed = |gate: &str| status.stages.iter().any(|it| it.name == gate && it.state == StageState::Done);
        let next = gates.into_iter().find(|gate| !rollout.spec.approves(revision, gate) && !is_passed(gate));
        return next.ok_or_else(|| anyhow!("no stage needs approval for revision {revision}"));
    };
    gates.iter().copied().find(|gate| *gate == named).ok_or_else(|| {
        let known = if gates.is_empty() { "none does".into() } else { format!("these do: {}", gates.join(", ")) };
        bad_input(anyhow!("no stage {named:?} needs approval; {known}"))
    })
}
