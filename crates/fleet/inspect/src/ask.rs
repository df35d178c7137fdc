//! Has the hub answer for a user who may not read its cluster-wide rules. `team` is the hub's side.

use std::collections::BTreeMap;
use std::time::Duration;

use navarch_api::keys::{INSPECTIONS, TEAM_ROLE};
use navarch_api::{Gvk, ObjectRef, kinds};
use navarch_manifests::{Document, Input};
use navarch_runtime::{Action, Client};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::hub::{Hub, is_forbidden};
use crate::{Error, Explanation, FleetView, Options, Plan, Prune, Story, Validation, admit};

/// As long as the hub's API server waits for another.
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct ExplainRequest {
    pub kind: String,
    pub name: String,
}

#[derive(Serialize, Deserialize)]
pub struct PlanRequest {
    pub documents: Vec<Document>,
    pub prune: Option<Prune>,
    pub validation: Validation,
    pub without: Vec<String>,
}

/// What the hub sends. The status of its response says only whether it has taken the question.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Answer<T> {
    Result(T),
    NotInTeam,
    BadInput(String),
    Failure(String),
}

impl<T> From<Result<T, Error>> for Answer<T> {
    fn from(result: Result<T, Error>) -> Self {
        match result {
            Ok(result) => Self::Result(result),
            Err(error) if error.is_bad_input() => Self::BadInput(error.to_string()),
            Err(Error::Hub { what, source }) => Self::Failure(format!("the hub cannot read {what}: {source}")),
            Err(error) => Self::Failure(error.to_string()),
        }
    }
}

/// Whether the user may read all that an answer can depend on.
pub async fn reads_everything(client: &Client) -> bool {
    client.may(Action { verb: "list", ..Action::everything_in("") }).await.unwrap_or(true)
}

/// The namespace of the user's context, if they may not see the workloads of all.
pub async fn own_namespace(client: &Client) -> Option<String> {
    let kind = kinds::RESOURCE_BINDING;
    let may = client.may(Action { verb: "list", group: kind.group, resource: kind.plural, ..Action::default() }).await;
    matches!(may, Ok(false)).then(|| client.default_namespace())
}

/// Fails with the status 403 unless the user has the team role.
pub async fn fleet_view(client: &Client, namespace: &str) -> Result<FleetView, Error> {
    ask(client, namespace, "fleet", &()).await
}

pub async fn explain(client: &Client, namespace: &str, request: ExplainRequest) -> Result<Explanation, Error> {
    let mut explanation: Explanation = ask(client, namespace, "explain", &request).await?;
    restore_group(&mut explanation.story);
    Ok(explanation)
}

/// Asks once for each namespace. `None` if the question is about more than namespaces.
pub async fn plan(
    hub: &Hub<'_>,
    input: &Input,
    prune: &Option<Prune>,
    options: &Options,
) -> Option<Result<Plan, Error>> {
    let mut plan = Plan { warnings: input.warnings.iter().map(ToString::to_string).collect(), ..Plan::default() };
    let files = admit::identify(input.documents.clone(), hub.scopes(), options, &mut plan.warnings).ok()?;
    let mut by_namespace = BTreeMap::<String, Vec<Document>>::new();
    by_namespace.extend(options.namespace.clone().filter(|_| files.is_empty()).map(|namespace| (namespace, vec![])));
    for (id, document) in files {
        by_namespace.entry(home(&id)?.to_owned()).or_default().push(document);
    }
    by_namespace.first_key_value()?;
    for (namespace, documents) in by_namespace {
        let (validation, without) = (options.validation, options.without.clone());
        let request = PlanRequest { documents, prune: prune.clone(), validation, without };
        let part: Plan = match ask(hub.client, &namespace, "plan", &request).await {
            Ok(part) => part,
            Err(error) => return Some(Err(error)),
        };
        plan.workloads.extend(part.workloads);
        plan.unclaimed.extend(part.unclaimed);
        plan.hub.get_or_insert_default().extend(part.hub.into_iter().flatten());
        plan.warnings.extend(part.warnings);
    }
    plan.workloads.iter_mut().chain(&mut plan.unclaimed).for_each(restore_group);
    Some(Ok(plan))
}

/// The namespace whose team may ask about the object.
pub fn home(id: &ObjectRef) -> Option<&str> {
    Some(if id.is_namespace() { &id.name } else { &id.namespace }.as_str()).filter(|name| !name.is_empty())
}

/// The hub's answer, unless it was not asked or does not take the question. Then the user's own rights must do.
pub async fn or_else<T>(
    asked: Option<Result<T, Error>>,
    own: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let refusal = match asked {
        Some(Err(refusal @ Error::Hub { .. })) => Some(refusal),
        Some(answer) => return answer,
        None => None,
    };
    match (own.await, refusal) {
        (Err(error), Some(refusal)) if is_forbidden(&error) && !is_forbidden(&refusal) => Err(refusal),
        (Err(error), _) => Err(with_advice(error)),
        (answer, _) => answer,
    }
}

/// Tells a user who lacks a right what would do instead.
pub fn with_advice(error: Error) -> Error {
    match error {
        Error::Hub { what, source } if source.code() == Some(403) => Error::Failed(format!(
            "you may not read {what} on the hub. With `view` in a namespace and the ClusterRole {TEAM_ROLE}, the hub \
             answers for the objects of that namespace, with Secrets masked"
        )),
        error => error,
    }
}

async fn ask<T: DeserializeOwned>(
    client: &Client,
    namespace: &str,
    question: &str,
    request: &impl Serialize,
) -> Result<T, Error> {
    if !navarch_api::names::is_dns_label(namespace) {
        return Err(Error::Argument(format!("{namespace:?} cannot name a namespace")));
    }
    let path = format!("/apis/{}/namespaces/{namespace}/{INSPECTIONS}/{question}", kinds::PUBLIC_CLUSTER.api_version());
    match client.with_timeout(TIMEOUT).post(&path, request).await {
        Ok(Answer::Result(result)) => Ok(result),
        Ok(Answer::NotInTeam) => Err(Error::NotInTeam(namespace.to_owned())),
        Ok(Answer::BadInput(message)) => Err(Error::Argument(message)),
        Ok(Answer::Failure(message)) => Err(Error::Failed(message)),
        Err(source) => Err(Error::Hub { what: format!("`navarch serve`'s answer for namespace {namespace}"), source }),
    }
}

/// In JSON, only the `apiVersion` has it.
fn restore_group(story: &mut Story) {
    story.id.group = Gvk::new(&story.api_version, &story.id.kind).group;
}
