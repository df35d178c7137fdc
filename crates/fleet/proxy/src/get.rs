//! Objects of any kind, in many clusters at once.

pub(crate) mod read;
mod table;
mod watch;

use std::collections::BTreeSet;

use anyhow::Context;
use navarch_api::rollout;
use navarch_manifests::suggest;
use navarch_runtime::{Client, Discovery, Error, Resource, Scope};
use serde_json::Value;

pub use self::table::{Column, Row, TableOptions};
pub use self::watch::{Changed, watch};
use crate::BadArgument;
use crate::fanout::{self, HUB, Members, Source};
pub use crate::watch::Change;

pub struct Query {
    pub wanted: Vec<Wanted>,
    pub scope: Scope,
    pub form: Form,
}

/// All objects of a kind, or those of these names.
#[derive(Debug, PartialEq)]
pub struct Wanted {
    /// As `kubectl` spells it, or a category such as `all`.
    pub kind: String,
    pub names: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// As the API server would show them.
    Table,
    Objects,
}

/// What one cluster has of one kind.
pub struct Found {
    pub cluster: String,
    /// The position in [`Query::wanted`] that asked for it.
    pub wanted: usize,
    pub resource: Resource,
    /// Empty unless the form is [`Form::Table`].
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
}

#[derive(Default)]
pub struct Answer {
    /// How many clusters were meant, the hub included.
    pub clusters: usize,
    /// By what was asked for, and then by cluster.
    pub found: Vec<Found>,
    /// The clusters whose answer is missing, wholly or in part, each with the cause.
    pub failures: Vec<(String, String)>,
    /// Each cluster that does not serve a kind, with that kind.
    pub unserved: Vec<(String, String)>,
    /// The kinds that those clusters do serve.
    known_kinds: BTreeSet<String>,
    /// In one cluster's reply, what went wrong there.
    errors: Vec<Error>,
}

/// Whether the query is only about the kinds that steer the fleet, which no member has.
pub async fn is_about_the_hub(hub: &Client, query: &Query) -> anyhow::Result<bool> {
    let discovery = Discovery::read(hub).await.context("cannot read the hub's APIs")?;
    let is_own = |group: &str| group.ends_with(".karmada.io") || group == rollout::GROUP;
    Ok(query.wanted.iter().all(|wanted| {
        navarch_inspect::find_kind(&discovery, &wanted.kind).is_some_and(|served| is_own(&served.resource.group))
    }))
}

/// `on_delay` is told once which clusters are slow.
pub async fn get(members: &Members, query: &Query, on_delay: impl Fn(&[&str])) -> anyhow::Result<Answer> {
    let ask = |source: Source| async move { read::ask(&source.name, &source.client, query).await };
    let (mut answer, mut errors, mut answered) = (Answer::default(), Vec::new(), BTreeSet::new());
    for (cluster, mut reply) in fanout::each(&members.sources, ask, on_delay).await {
        errors.extend(std::mem::take(&mut reply.errors).into_iter().map(|error| (cluster.clone(), error)));
        if !reply.found.is_empty() || !reply.unserved.is_empty() {
            answered.insert(cluster);
        }
        answer.merge(reply);
    }
    answer.failures = members.gaps(&errors, &answered);
    answer.clusters = BTreeSet::from_iter(answered.iter().chain(answer.failures.iter().map(|(name, _)| name))).len();
    answer.found.sort_by(|a, b| (a.wanted, &a.cluster).cmp(&(b.wanted, &b.cluster)));
    answer.unserved.sort();
    answer.check_kinds(query)?;
    if answer.found.is_empty()
        && let Some((cluster, error)) = errors.iter().find(|(_, error)| error.code() == Some(400))
    {
        return Err(BadArgument(format!("the selector is refused: {}", fanout::why(cluster, error))).into());
    }
    Ok(answer)
}

impl Answer {
    /// The names asked for that no cluster has, as `KIND/NAME`.
    pub fn missing(&self, query: &Query) -> Vec<String> {
        let mut missing = Vec::new();
        for (index, Wanted { kind, names }) in query.wanted.iter().enumerate() {
            let rows = || self.found.iter().filter(|found| found.wanted == index).flat_map(|found| &found.rows);
            let absent = names.iter().filter(|name| rows().all(|row| row.name() != name.as_str()));
            missing.extend(absent.map(|name| format!("{kind}/{name}")));
        }
        missing
    }

    fn merge(&mut self, reply: Self) {
        self.found.extend(reply.found);
        self.unserved.extend(reply.unserved);
        self.known_kinds.extend(reply.known_kinds);
    }

    /// A kind that every cluster denies knowing is a mistake in the question.
    fn check_kinds(&self, query: &Query) -> Result<(), BadArgument> {
        let denials = |kind: &str| self.unserved.iter().filter(|(_, unserved)| unserved == kind).count();
        match query.wanted.iter().find(|wanted| self.clusters > 0 && denials(&wanted.kind) >= self.clusters) {
            Some(Wanted { kind, .. }) => {
                let hint = suggest(&kind.to_lowercase(), self.known_kinds.iter().map(String::as_str));
                Err(BadArgument(format!("none of these clusters serves a kind {kind:?}{hint}")))
            }
            None => Ok(()),
        }
    }
}

impl Wanted {
    /// Reads `KIND[,KIND...] [NAME...]` or `KIND/NAME...`.
    pub fn parse(words: &[String]) -> Result<Vec<Self>, BadArgument> {
        let is_word = |text: &str| !matches!(text, "" | "." | "..") && !text.contains('/');
        let pairs: Option<Vec<(&str, Option<&str>)>> = match words {
            [] => None,
            [first, ..] if first.contains('/') => {
                words.iter().map(|word| word.split_once('/').map(|(kind, name)| (kind, Some(name)))).collect()
            }
            [kinds] => Some(kinds.split(',').map(|kind| (kind, None)).collect()),
            [kinds, names @ ..] => {
                Some(kinds.split(',').flat_map(|kind| names.iter().map(move |name| (kind, Some(&**name)))).collect())
            }
        };
        let pairs = pairs.filter(|pairs| pairs.iter().all(|(kind, name)| is_word(kind) && name.is_none_or(is_word)));
        let pairs = pairs.ok_or_else(|| {
            BadArgument(format!("{:?} names no objects; write KIND, KIND NAME... or KIND/NAME...", words.join(" ")))
        })?;
        let mut all: Vec<Self> = Vec::new();
        for (kind, name) in pairs {
            let name = name.map(str::to_owned);
            match all.iter_mut().find(|wanted| wanted.kind == kind) {
                Some(wanted) => {
                    let new = name.filter(|name| !wanted.names.contains(name));
                    wanted.names.extend(new);
                }
                None => all.push(Self { kind: kind.to_owned(), names: Vec::from_iter(name) }),
            }
        }
        Ok(all)
    }
}

impl Found {
    /// As in `kubectl get -o name`: `deployment.apps`, or `pod`.
    pub fn qualified_kind(&self) -> String {
        qualified_kind(&self.resource)
    }

    /// Each object whole, if the form is [`Form::Objects`].
    pub fn into_objects(self) -> impl Iterator<Item = Value> {
        self.rows.into_iter().map(|row| row.object)
    }
}

pub(crate) fn qualified_kind(resource: &Resource) -> String {
    let kind = resource.kind.to_lowercase();
    if resource.group.is_empty() { kind } else { format!("{kind}.{}", resource.group) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(words: &str, expected: Option<&str>) {
        let words: Vec<_> = words.split(' ').map(str::to_owned).collect();
        let show = |wanted: Wanted| format!("{}:{}", wanted.kind, wanted.names.join(","));
        let parsed = Wanted::parse(&words).ok().map(|all| Vec::from_iter(all.into_iter().map(show)).join(" "));
        assert_eq!(parsed.as_deref(), expected);
    }

    #[test]
    fn objects_are_named_as_for_kubectl() {
        check("pods", Some("pods:"));
        check("deploy,svc,deploy", Some("deploy: svc:"));
        check("deploy,svc web db web", Some("deploy:web,db svc:web,db"));
        check("deploy/web svc/web deploy/db", Some("deploy:web,db svc:web"));
    }

    #[test]
    fn mixed_forms_and_names_that_would_change_the_path_are_refused() {
        for words in ["deploy/web db", "deploy web/db", "deploy/", "deploy,", "pods ..", "pods/a/log", ""] {
            check(words, None);
        }
    }
}
