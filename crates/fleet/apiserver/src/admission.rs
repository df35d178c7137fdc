//! The admission webhooks of the fleet's kinds. None of them writes anything.

mod authors;
mod autoscalers;
mod mutate;
mod protection;
mod rollouts;
mod selectors;
mod validate;

use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use navarch_api::keys::{annotation, label};
use navarch_api::members_only;
use navarch_api::refusals::Refusal;
use navarch_api::validate::Fault;
use navarch_membership::{join_secret, services};
use navarch_planner::Skips;
use navarch_planner::brake::Edit;
use navarch_runtime::Client;
use navarch_runtime::admission::{self, Answer, Request};
use navarch_runtime::serving::Failure;
use serde_json::json;

use self::validate::Findings;
use crate::kinds::Kinds;

/// Well within the time that the hub gives a webhook.
const HUB_TIME_LIMIT: Duration = Duration::from_secs(3);

pub enum Stage {
    Mutate,
    Validate,
    Authorize,
    Silence,
    AdmitJoin,
    Protect,
    Refuse(Refusal),
}

/// Says what the brake would hold if an edit were made.
pub type Warn = Box<dyn Fn(&Edit) -> Vec<String> + Send + Sync>;

pub struct Admission {
    warn: Warn,
    hub: Client,
    skips: Skips,
    kinds: Kinds,
}

impl Admission {
    pub fn new(hub: &Client, skips: Skips, warn: Warn) -> Self {
        let hub = hub.with_timeout(HUB_TIME_LIMIT);
        Self { kinds: Kinds::new(hub.clone()), skips, hub, warn }
    }

    pub async fn review(&self, stage: Stage, body: Body) -> Result<Response, Failure> {
        let judge = |request| async move {
            Ok(match stage {
                Stage::Mutate => {
                    let mut object = mutate::complete(&request, jiff::Timestamp::now().into());
                    if ["OverridePolicy", "RolloutPolicy"].iter().any(|kind| request.kind.kind.ends_with(kind)) {
                        self.record_reach(&request, &mut object).await.map_err(unchecked)?;
                    }
                    Answer::complete(&request, &object)
                }
                Stage::Silence => {
                    let mut object = request.object.clone();
                    members_only::hand_over(&mut object, &request.old_object);
                    let is_marked = members_only::is_marked(&object);
                    members_only::restore(&mut object);
                    if is_marked {
                        let stand_in = services::stand_in(&self.hub).await;
                        members_only::silence(
                            &mut object,
                            &stand_in.map_err(|it| Failure::unavailable(format!("{it:#}")))?,
                        );
                    }
                    Answer::complete(&request, &object)
                }
                // A validating webhook then refuses the write unless its author may join clusters.
                Stage::AdmitJoin => {
                    let (mut object, mark) = (request.object.clone(), join_secret::admission_mark(&self.hub).await?);
                    json_patch::merge(
                        &mut object,
                        &json!({"metadata": {"annotations": {annotation::JOIN_ADMITTED: mark}}}),
                    );
                    Answer::complete(&request, &object)
                }
                Stage::Authorize => match self.overreach(&request).await.map_err(unchecked)? {
                    Some(objection) => forbidden(&objection),
                    None => Answer::allow([]),
                },
                Stage::Validate => response(&request, validate::check(self, &request).await?),
                Stage::Protect => match protection::objection(&self.hub, &request).await? {
                    Some(objection) => forbidden(&objection),
                    None => protected(&request),
                },
                Stage::Refuse(refusal) => forbidden(refusal.message),
            })
        };
        admission::review(body, judge).await
    }
}

fn response(request: &Request, Findings { faults, warnings, held }: Findings) -> Answer {
    if faults.is_empty() {
        return Answer::allow(warnings.iter().map(Fault::to_string).chain(held));
    }
    Answer::invalid(request, faults.iter().map(|fault| (fault.field.as_str(), fault.problem.as_str())))
}

fn protected(request: &Request) -> Answer {
    let metadata = &request.old_object["metadata"];
    if metadata["labels"][label::DELETION_PROTECTED] != label::DELETION_PROTECTED_ALWAYS {
        return Answer::allow([]);
    }
    // The request itself has no name when a whole collection is deleted.
    let (kind, name, label) = (&request.kind.kind, &metadata["name"], label::DELETION_PROTECTED);
    let message = format!("This resource is protected: to delete {kind} {name}, remove its label {label} first");
    forbidden(&message)
}

fn unchecked(error: navarch_runtime::Error) -> Failure {
    Failure::unavailable(format!("cannot check the author's rights: {error}"))
}

fn forbidden(message: &str) -> Answer {
    Answer::refuse(json!({"code": 403, "reason": "Forbidden", "message": message}))
}
