//! One question, put to many clusters at once. Each answers or fails by itself.

mod read;
mod table;

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use futures::{StreamExt, stream};
use navarch_api::{names, rollout};
use navarch_manifests::suggest;
use navarch_runtime::{Client, Discovery, Error, Resource, Scope};
use serde_json::Value;

pub use self::table::{Column, Row, TableOptions};
use crate::{BadArgument, clusters};

/// Stands where a member's name would. No Cluster can have it.
pub const HUB: &str = "(hub)";
/// Each takes a connection to the hub.
const CONCURRENCY: usize = 128;
/// After this long, the caller is told who is holding the answer up.
const SLOW_AFTER: Duration = Duration::from_secs(2);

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

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Hub,
    Members,
    Both,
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
    /// What a server has found wrong with the question itself.
    selector_error: Option<String>,
}

/// Whether the query is only about the kinds that steer the fleet, which no member has.
pub async fn is_about_the_hub(hub: &Client, query: &Query) -> anyhow::Result<bool> {
    let discovery = Discovery::read(hub).await.context("cannot read the hub's APIs")?;
    let is_own = |group: &str| group.ends_with(".karmada.io") || group == rollout::GROUP;
    Ok(query.wanted.iter().all(|wanted| {
        navarch_inspect::find_kind(&discovery, &wanted.kind).is_some_and(|served| is_own(&served.resource.group))
    }))
}

/// Without `named` members, it asks all that are Ready. `on_delay` is told once which clusters are slow.
pub async fn get(
    hub: &Client,
    query: &Query,
    side: Side,
    named: &[String],
    on_delay: impl Fn(&[&str]),
) -> anyhow::Result<Answer> {
    let mut answer = Answer::default();
    let mut sources = Vec::from_iter((side != Side::Members).then(|| (HUB.to_owned(), hub.clone())));
    if side != Side::Hub {
        let members = choose(hub, named, &mut answer.failures).await?;
        sources.extend(members.into_iter().map(|name| (name.clone(), clusters::proxied(hub, &name))));
    }
    answer.clusters = sources.len() + answer.failures.len();

    let mut pending: BTreeSet<&str> = sources.iter().map(|(name, _)| name.as_str()).collect();
    let asked = sources.iter().map(|(name, client)| async move { (name, read::ask(name, client, query).await) });
    let mut replies = stream::iter(asked).buffer_unordered(CONCURRENCY);
    let (mut slow, mut has_told) = (pin!(tokio::time::sleep(SLOW_AFTER)), false);
    loop {
        tokio::select! {
            reply = replies.next() => {
                let Some((name, reply)) = reply else { break };
                pending.remove(name.as_str());
                answer.merge(reply);
            }
            () = &mut slow, if !has_told && !pending.is_empty() => {
                has_told = true;
                on_delay(&Vec::from_iter(pending.iter().copied()));
            }
        }
    }
    answer.found.sort_by(|a, b| (a.wanted, &a.cluster).cmp(&(b.wanted, &b.cluster)));
    answer.failures.sort();
    answer.unserved.sort();
    answer.check_kinds(query)?;
    if answer.found.is_empty()
        && let Some(selector_error) = &answer.selector_error
    {
        return Err(BadArgument(format!("the selector is refused: {selector_error}")).into());
    }
    Ok(answer)
}

async fn choose(hub: &Client, named: &[String], left_out: &mut Vec<(String, String)>) -> anyhow::Result<Vec<String>> {
    let named: BTreeSet<&str> = named.iter().map(String::as_str).collect();
    let listed = clusters::list(hub).await?;
    let has = |name: &str| listed.iter().flatten().any(|cluster| cluster.name() == name);
    if named.is_empty() || named.contains("*") || (named.contains("all") && !has("all")) {
        let all = listed.context("you may not list the hub's clusters; name the ones to ask with --clusters")?;
        let mut ready = Vec::new();
        for cluster in all {
            let name = cluster.name().to_owned();
            match clusters::why_not_ready(&cluster) {
                Some(why) => left_out.push((name, format!("{why}; name it in --clusters to ask it anyway"))),
                None => ready.push(name),
            }
        }
        return Ok(ready);
    }
    for name in &named {
        match &listed {
            Some(all) => _ = clusters::find(all, name)?,
            None if names::is_dns_label(name) => {}
            None => return Err(BadArgument(format!("{name:?} cannot name a cluster")).into()),
        }
    }
    Ok(named.into_iter().map(str::to_owned).collect())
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
        self.failures.extend(reply.failures);
        self.unserved.extend(reply.unserved);
        self.known_kinds.extend(reply.known_kinds);
        self.selector_error = self.selector_error.take().or(reply.selector_error);
    }

    fn fail(&mut self, cluster: &str, error: &Error) {
        let text = error.to_string();
        // The proxy names the cluster too.
        let cause = text.strip_prefix(&format!("cluster {cluster}: ")).unwrap_or(&text);
        self.failures.push((cluster.to_owned(), cause.to_owned()));
        if error.code() == Some(400) {
            self.selector_error = Some(cause.to_owned());
        }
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
