//! `get --watch`: one kind's changes in every cluster.

use anyhow::ensure;
use navarch_runtime::{Discovery, Error};
use tokio::sync::mpsc;

use super::{Change, Form, Found, Query, Wanted, read};
use crate::BadArgument;
use crate::fanout::{Members, Outcome, Reporter, Update};
use crate::watch::Watch;

pub struct Changed {
    pub found: Found,
    /// One for each row.
    pub changes: Vec<Change>,
}

/// Ends only when no cluster is left that can be watched.
pub async fn watch(members: &Members, query: &Query, out: mpsc::Sender<Update<Changed>>) -> anyhow::Result<Outcome> {
    let [wanted] = &query.wanted[..] else { return Err(one_kind_only().into()) };
    ensure!(wanted.kind != "all", one_kind_only());
    let outcome = members.follow(&out, |reporter| follow(reporter, query, wanted)).await;
    let is_mistaken = members.count() > 0 && outcome.failures.is_empty();
    ensure!(!is_mistaken, BadArgument(format!("none of these clusters serves a kind {:?}", wanted.kind)));
    Ok(outcome)
}

fn one_kind_only() -> BadArgument {
    BadArgument("only one kind can be watched at a time".into())
}

async fn follow(mut reporter: Reporter<Changed>, query: &Query, wanted: &Wanted) -> Result<bool, Error> {
    let cluster = reporter.source.name.clone();
    let resource = loop {
        match Discovery::read(&reporter.source.client).await {
            Ok(discovery) => break navarch_inspect::find_kind(&discovery, &wanted.kind).map(|it| it.resource.clone()),
            Err(error) => reporter.failed(error).await?,
        }
    };
    let Some(resource) = resource else {
        let _ = reporter.out.send(Update::Note(format!("warning: {cluster} serves no {}", wanted.kind))).await;
        return Ok(false);
    };
    let scope = match &wanted.names[..] {
        [name] => query.scope.clone().fields(format!("metadata.name={name}")),
        _ => query.scope.clone(),
    };
    let mut watch = Watch::new(resource, scope, if query.form == Form::Table { read::TABLE } else { read::JSON });
    loop {
        let mut changes = watch.next(&mut reporter).await?;
        changes.retain(|(_, row)| wanted.names.is_empty() || wanted.names.iter().any(|name| name == row.name()));
        if !changes.is_empty() {
            let (changes, rows) = changes.into_iter().unzip();
            let (resource, columns) = (watch.resource.clone(), watch.columns.clone());
            let found = Found { cluster: cluster.clone(), wanted: 0, resource, columns, rows };
            reporter.send(Changed { found, changes }).await;
        }
        reporter.started();
    }
}
