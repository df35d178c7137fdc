//! One kind in one cluster, as a series of changes that has no gaps and no repeats.
//!
//! A watch that ends goes on from where it was. After a failure everything is listed again, and only what differs is
//! given. Unlike a controller's cache this holds no objects, reads tables too, and waits for a slow reader.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use navarch_runtime::lines::{self, Lines};
use navarch_runtime::{Client, Error, Resource, Scope, escape};
use serde_json::Value;
use tokio::time::Instant;

use crate::fanout::Reporter;
use crate::get::read::{Asked, Page, next_page};
use crate::get::{Column, Row};
use crate::workload::text;

/// The server ends each watch after this long, so a longer silence is a dead connection.
const WATCH_SECONDS: u64 = 60;
const MAX_SILENCE: Duration = Duration::from_secs(WATCH_SECONDS + 10);
const MAX_OBJECT_BYTES: usize = 16 << 20;
/// Keeps a server that ends each watch at once from being asked without pause.
const MIN_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    /// It was there at the start.
    Listed,
    Added,
    Modified,
    Deleted,
}

pub struct Watch {
    pub resource: Resource,
    pub columns: Vec<Column>,
    scope: Scope,
    accept: &'static str,
    /// `None` before the first list.
    known: Option<Known>,
    position: Option<String>,
    open: Option<Lines>,
    not_before: Instant,
}

impl Watch {
    pub fn new(resource: Resource, scope: Scope, accept: &'static str) -> Self {
        let (columns, not_before) = (Vec::new(), Instant::now());
        Self { resource, columns, scope, accept, known: None, position: None, open: None, not_before }
    }

    /// The next changes, of which there may be none. It fails only if the cluster refuses from the start.
    pub async fn next<T>(&mut self, reporter: &mut Reporter<T>) -> Result<Vec<(Change, Row)>, Error> {
        loop {
            match self.step(&reporter.source.client).await {
                Ok(changes) => {
                    // Whoever may list and not watch is told so, and not kept waiting.
                    if self.open.is_some() {
                        reporter.worked().await;
                    }
                    return Ok(changes);
                }
                Err(error) => {
                    (self.open, self.position) = (None, None);
                    if error.code() != Some(410) {
                        reporter.failed(error).await?;
                    }
                }
            }
        }
    }

    /// How all that is there now differs from what was given.
    pub async fn list(&mut self, client: &Client) -> Result<Vec<(Change, Row)>, Error> {
        let (mut rows, mut position) = (Vec::new(), String::new());
        for body in client.pages::<Value>(&self.resource, &self.scope, self.accept, next_page).await? {
            position = text(&body["metadata"]["resourceVersion"]).to_owned();
            rows.extend(self.decode(body, Asked::List)?);
        }
        (self.open, self.position) = (None, Some(position));
        let new = if self.known.is_some() { Change::Added } else { Change::Listed };
        Ok(self.known.get_or_insert_default().replace(rows, new))
    }

    async fn step(&mut self, client: &Client) -> Result<Vec<(Change, Row)>, Error> {
        let Some(position) = &self.position else { return self.list(client).await };
        let Some(open) = &mut self.open else {
            let (query, position) = (self.scope.query(&self.resource), escape(position).to_string());
            let path = format!(
                "{query}watch=1&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={position}"
            );
            tokio::time::sleep_until(self.not_before).await;
            self.not_before = Instant::now() + MIN_INTERVAL;
            self.open = Some(Lines::new(client.stream(&path, self.accept).await?, MAX_OBJECT_BYTES, MAX_SILENCE));
            return Ok(Vec::new());
        };
        let Some(arrived) = open.next().await? else {
            self.open = None;
            return Ok(Vec::new());
        };
        let mut changes = Vec::new();
        for line in lines::split(&arrived) {
            match self.take(line) {
                Ok(more) => changes.extend(more),
                Err(error) if changes.is_empty() => return Err(error),
                // These are recorded as given, so they must be. A new list tells the rest.
                Err(_) => {
                    (self.open, self.position) = (None, None);
                    break;
                }
            }
        }
        Ok(changes)
    }

    fn take(&mut self, line: &[u8]) -> Result<Vec<(Change, Row)>, Error> {
        let mut event: serde_json::Map<String, Value> = serde_json::from_slice(line)?;
        let (kind, object) = (event.remove("type").unwrap_or_default(), event.remove("object").unwrap_or_default());
        if kind == "ERROR" {
            let code = object["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(500);
            return Err(Error::Refused { code, reason: String::new(), message: text(&object["message"]).to_owned() });
        }
        if let Some(version) = object["metadata"]["resourceVersion"].as_str() {
            self.position = Some(version.to_owned());
        }
        let rows = if kind == "BOOKMARK" { Vec::new() } else { self.decode(object, Asked::One)? };
        let known = self.known.get_or_insert_default();
        let change = |row| if kind == "DELETED" { known.remove(row) } else { known.put(row, Change::Added) };
        Ok(rows.into_iter().filter_map(change).collect())
    }

    /// Of a watch's tables, only the first has the columns.
    fn decode(&mut self, body: Value, asked: Asked) -> Result<Vec<Row>, Error> {
        let page = Page::decode(&self.resource, body, asked)?;
        if !page.columns.is_empty() {
            self.columns = page.columns;
        }
        Ok(page.rows)
    }
}

/// What has been given: enough of each object to tell a change, and to name it once it is gone.
#[derive(Default)]
struct Known(BTreeMap<Identity, Row>);

type Identity = [String; 3];

fn identity(row: &Row) -> Identity {
    ["namespace", "name", "uid"].map(|field| text(&row.object["metadata"][field]).to_owned())
}

impl Known {
    fn put(&mut self, row: Row, new: Change) -> Option<(Change, Row)> {
        let mut object = serde_json::json!({"apiVersion": row.object["apiVersion"], "kind": row.object["kind"]});
        for field in ["namespace", "name", "uid", "resourceVersion", "labels", "ownerReferences"] {
            if let Some(value) = row.object["metadata"].get(field) {
                object["metadata"][field] = value.clone();
            }
        }
        let version = |row: &Row| row.object["metadata"]["resourceVersion"].clone();
        match self.0.insert(identity(&row), Row { cells: row.cells.clone(), object }) {
            None => Some((new, row)),
            Some(before) => (version(&before) != version(&row)).then_some((Change::Modified, row)),
        }
    }

    fn remove(&mut self, row: Row) -> Option<(Change, Row)> {
        self.0.remove(&identity(&row)).map(|_| (Change::Deleted, row))
    }

    fn replace(&mut self, rows: Vec<Row>, new: Change) -> Vec<(Change, Row)> {
        let present = BTreeSet::from_iter(rows.iter().map(identity));
        let gone = self.0.extract_if(.., |identity, _| !present.contains(identity));
        let mut changes = Vec::from_iter(gone.map(|(_, row)| (Change::Deleted, row)));
        changes.extend(rows.into_iter().filter_map(|row| self.put(row, new)));
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each object is its name, its UID and its version, a character each.
    fn list(known: &mut Known, objects: &str) -> String {
        let row = |it: &str| {
            let metadata = serde_json::json!({"name": it[..1], "uid": it[1..2], "resourceVersion": it[2..]});
            Row { cells: Vec::new(), object: serde_json::json!({"metadata": metadata}) }
        };
        let changes = known.replace(objects.split(' ').map(row).collect(), Change::Added);
        Vec::from_iter(changes.iter().map(|(change, row)| format!("{change:?} {}", row.name()))).join(", ")
    }

    #[test]
    fn a_new_list_gives_only_what_was_missed() {
        let mut known = Known::default();
        assert_eq!(list(&mut known, "a11 b22 c33 d44"), "Added a, Added b, Added c, Added d");
        assert_eq!(list(&mut known, "a11 b25 d66"), "Deleted c, Deleted d, Modified b, Added d");
        assert_eq!(list(&mut known, "a11 b25 d66"), "");
    }
}
