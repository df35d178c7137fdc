//! The rollouts that a command names, once they have caught up with the edit that came just before it.

use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use futures::future::try_join_all;
use navarch_api::rollout::{StagedRollout, is_release};
use navarch_api::{ObjectRef, abridge};
use navarch_inspect::RolloutTarget;
use navarch_runtime::Client;
use serde::Serialize;
use serde_json::{Value, json};

use super::Common;
use crate::exit::bad_input;
use crate::object::{kind_and_name, namespace_or_default};
use crate::{output, report};

/// How long navarch gets to take note of an edit or a request that was made a moment ago.
const CATCH_UP: Duration = Duration::from_secs(10);
/// A release's edits are waited for this much longer, at most.
const LONGEST_SETTLE: Duration = Duration::from_secs(20);
/// The same for an object or a policy that has only just been created.
const FIRST_SIGHT: Duration = Duration::from_secs(3);
pub const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Targets {
    /// Releases, as release/shop, and objects, as kubectl spells them: deploy/web or deployment web
    #[arg(value_name = "KIND/NAME", required_unless_present = "selector")]
    names: Vec<String>,

    /// Take the rollouts of the objects that match this label selector, and of one kind if that is given
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,

    /// Their namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
}

/// Whether to wait for a release's edits to become a revision.
#[derive(Clone, Copy, PartialEq)]
pub enum Edits {
    Awaited,
    Ignored,
}

/// The rollout of one object or release, on one hub.
pub struct Subject {
    pub client: Client,
    target: RolloutTarget,
    pub rollout: StagedRollout,
}

impl Targets {
    async fn resolve(&self, client: &Client, namespace: &str) -> anyhow::Result<Vec<RolloutTarget>> {
        let named = match (&self.selector, self.names.as_slice()) {
            (Some(labels), kind @ ([] | [_])) if !kind.concat().contains('/') => {
                let kind = kind.first().map(String::as_str);
                let selected = RolloutTarget::select(client, namespace, kind, labels).await.map_err(report::error)?;
                if selected.is_empty() {
                    bail!("no object in namespace {namespace} matches {labels:?} and has a staged rollout");
                }
                return Ok(selected);
            }
            (Some(_), _) => return Err(bad_input(anyhow!("a name cannot be combined with -l; give at most a kind"))),
            (None, [kind, names @ ..]) if !kind.contains('/') && !names.is_empty() => {
                Vec::from_iter(names.iter().map(|name| format!("{kind}/{name}")))
            }
            (None, names) => names.to_vec(),
        };
        let named: Vec<_> = named.iter().map(|object| kind_and_name(object)).collect::<Result<_, _>>()?;
        RolloutTarget::resolve(client, namespace, &named).await.map_err(report::error)
    }
}

impl Common {
    /// Each rollout once, even if several of the objects are in it.
    pub async fn subjects(&self, edits: Edits) -> anyhow::Result<Vec<Subject>> {
        let client = self.hub.client().await?;
        let namespace = namespace_or_default(self.targets.namespace.as_deref(), &client);
        let targets = self.targets.resolve(&client, &namespace).await?;
        let subject = async |target| {
            let rollout = current(&client, &target, edits).await?;
            anyhow::Ok(Subject { client: client.clone(), target, rollout })
        };
        let mut subjects = Vec::<Subject>::new();
        for subject in try_join_all(targets.into_iter().map(subject)).await? {
            if subjects.iter().all(|known| known.id() != subject.id()) {
                subjects.push(subject);
            }
        }
        Ok(subjects)
    }

    /// As with `kubectl`, one name gives one object, and anything else a list.
    pub fn print<T: Serialize>(&self, items: &[T], text: impl FnOnce() -> String) -> anyhow::Result<()> {
        let result = match items {
            [one] if self.targets.selector.is_none() => json!(one),
            _ => json!({"apiVersion": "v1", "kind": "List", "items": items}),
        };
        report::print(&self.output, &result, &[], |_| text())
    }
}

impl Subject {
    pub fn id(&self) -> ObjectRef {
        self.rollout.object()
    }

    pub async fn refresh(&mut self, edits: Edits) -> anyhow::Result<()> {
        self.rollout = current(&self.client, &self.target, edits).await?;
        Ok(())
    }

    /// `None` if it has ended.
    pub async fn latest(&self) -> Result<Option<StagedRollout>, navarch_runtime::Error> {
        self.client.get(&RolloutTarget::ROLLOUTS, &self.rollout.key()).await
    }
}

/// The rollout, once it describes the latest edit and the latest request.
async fn current(client: &Client, target: &RolloutTarget, edits: Edits) -> anyhow::Result<StagedRollout> {
    let started = Instant::now();
    loop {
        let Some(rollout) = target.rollout(client).await? else {
            if started.elapsed() > FIRST_SIGHT {
                return Err(has_none(client, &target.id).await);
            }
            tokio::time::sleep(POLL / 5).await;
            continue;
        };
        let status = &rollout.status;
        let is_settling = edits == Edits::Awaited && status.settling.as_ref().is_some_and(|it| !it.is_stalled());
        // No one generation stands for a release's edits, so navarch gets a moment to see them.
        let is_early = edits == Edits::Awaited && rollout.is_release() && started.elapsed() < POLL;
        if !is_settling && !is_early && is_current(client, target, &rollout).await {
            return Ok(rollout);
        }
        if started.elapsed() > if is_settling { CATCH_UP + LONGEST_SETTLE } else { CATCH_UP } {
            if rollout.recorded().is_none() {
                bail!("the rollout of {} has no status that can be read; see `navarch doctor`", rollout.object());
            }
            let (id, check) = (rollout.object(), "`navarch doctor` checks that the controllers run");
            output::note(&format!("warning: the rollout of {id} has not taken note of the latest change; {check}"));
            return Ok(rollout);
        }
        tokio::time::sleep(POLL / 5).await;
    }
}

async fn is_current(client: &Client, target: &RolloutTarget, rollout: &StagedRollout) -> bool {
    // An approver need not be allowed to read the object, and a deleted one has no edit to wait for.
    let object = match rollout.is_release() {
        true => Value::Null,
        false => client.get::<Value>(&target.resource, &target.id.key()).await.ok().flatten().unwrap_or_default(),
    };
    let metadata = &object["metadata"];
    let edited = metadata["generation"].as_i64().filter(|_| metadata["deletionTimestamp"].is_null());
    rollout.recorded().is_some_and(|status| {
        Some(status.observed_generation) >= rollout.metadata.generation && Some(status.template_generation) >= edited
    })
}

async fn has_none(client: &Client, id: &ObjectRef) -> anyhow::Error {
    if !is_release(id) {
        return anyhow!("{id} has no staged rollout; it must be propagated, and a RolloutPolicy must select it");
    }
    let known = Vec::from_iter(RolloutTarget::releases(client, &id.namespace).await.unwrap_or_default());
    let hint = match known.is_empty() {
        true => "a RolloutPolicy with `release` must select objects that are propagated".to_owned(),
        false => format!("these exist: {}", abridge(&known, 8)),
    };
    anyhow!("there is no release {} in namespace {}; {hint}", id.name, id.namespace)
}
