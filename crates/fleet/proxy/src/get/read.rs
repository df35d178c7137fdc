//! Puts a query to one cluster. Kinds are looked up in that cluster, which may have some that the hub lacks.

use std::collections::BTreeSet;

use futures::future::{join_all, try_join_all};
use navarch_runtime::{Client, Discovery, Error, Key, Resource};
use serde::Deserialize;
use serde_json::Value;

use super::{Answer, Column, Form, Found, Query, Row};

pub(crate) const JSON: &str = "application/json";
pub(super) const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json";

pub(super) async fn ask(cluster: &str, client: &Client, query: &Query) -> Answer {
    let mut answer = Answer::default();
    let discovery = match Discovery::read(client).await {
        Ok(discovery) => discovery,
        Err(error) => {
            answer.errors.push(error);
            return answer;
        }
    };
    let mut reads = Vec::new();
    for (index, wanted) in query.wanted.iter().enumerate() {
        let resources = resolve(&discovery, &wanted.kind);
        if resources.is_empty() {
            answer.unserved.push((cluster.to_owned(), wanted.kind.clone()));
            let names = discovery.served.iter().flat_map(|it| [it.singular.clone(), it.resource.plural.to_string()]);
            answer.known_kinds.extend(names);
        }
        reads.extend(resources.into_iter().map(|resource| (index, resource)));
    }
    let results = reads.iter().map(|(index, resource)| read(client, resource, &query.wanted[*index].names, query));
    let results = join_all(results).await;
    for ((wanted, resource), pages) in reads.into_iter().zip(results) {
        match pages {
            Ok(pages) => {
                let columns = pages.first().map(|page| page.columns.clone()).unwrap_or_default();
                let rows = pages.into_iter().flat_map(|page| page.rows).collect();
                let (cluster, resource) = (cluster.to_owned(), resource.clone());
                answer.found.push(Found { cluster, wanted, resource, columns, rows });
            }
            Err(error) => answer.errors.push(error),
        }
    }
    answer
}

/// The one kind that a word means, or else the preferred version of each kind in the category.
fn resolve<'a>(discovery: &'a Discovery, spelling: &str) -> Vec<&'a Resource> {
    if let Some(served) = navarch_inspect::find_kind(discovery, spelling) {
        return vec![&served.resource];
    }
    let mut seen = BTreeSet::new();
    let in_category = discovery.served.iter().filter(|it| it.categories.iter().any(|category| category == spelling));
    in_category.map(|it| &it.resource).filter(|it| seen.insert((it.group.clone(), it.kind.clone()))).collect()
}

async fn read(client: &Client, resource: &Resource, names: &[String], query: &Query) -> Result<Vec<Page>, Error> {
    let accept = if query.form == Form::Table { TABLE } else { JSON };
    if !names.is_empty() {
        let one = async |name: &String| match client
            .fetch(&resource.path(&Key::new(&query.scope.namespace, name)), accept)
            .await
        {
            Err(error) if error.is_not_found() => Ok(None),
            body => Page::decode(resource, serde_json::from_slice(&body?)?, Asked::One).map(Some),
        };
        return Ok(try_join_all(names.iter().map(one)).await?.into_iter().flatten().collect());
    }
    let pages = client.pages::<Value>(resource, &query.scope, accept, next_page).await?;
    pages.into_iter().map(|body| Page::decode(resource, body, Asked::List)).collect()
}

pub(crate) fn next_page(body: &Value) -> &str {
    body["metadata"]["continue"].as_str().unwrap_or_default()
}

pub(crate) enum Asked {
    One,
    List,
}

pub(crate) struct Page {
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Table {
    column_definitions: Option<Vec<Column>>,
    rows: Option<Vec<Row>>,
}

impl Page {
    /// An aggregated server may send objects although it was asked for a table.
    pub fn decode(resource: &Resource, mut body: Value, asked: Asked) -> Result<Self, Error> {
        if body["kind"] == "Table" && body["apiVersion"] == "meta.k8s.io/v1" {
            let table: Table = serde_json::from_value(body)?;
            return Ok(Self {
                columns: table.column_definitions.unwrap_or_default(),
                rows: table.rows.unwrap_or_default(),
            });
        }
        let objects = match (asked, body.get_mut("items")) {
            (Asked::One, _) => vec![body],
            (Asked::List, Some(Value::Array(items))) => std::mem::take(items),
            (Asked::List, _) => Vec::new(),
        };
        let row = |mut object: Value| {
            object.as_object_mut().into_iter().for_each(|fields| resource.set_type(fields));
            Row { cells: Vec::new(), object }
        };
        Ok(Self { columns: Vec::new(), rows: objects.into_iter().map(row).collect() })
    }
}
