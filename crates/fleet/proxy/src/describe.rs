//! Objects with their Events, in many clusters at once.

use std::collections::HashMap;

use navarch_runtime::{Error, Resource, Scope};
use serde_json::Value;

use crate::event::Event;
use crate::fanout::{self, Members, Source};
use crate::get::{self, Answer, Query, Wanted};
use crate::workload::text;

pub struct Description {
    pub cluster: String,
    pub object: Value,
    /// Oldest first, or why they could not be read.
    pub events: Result<Vec<Value>, String>,
}

/// As in `kubectl`, a name that no object has stands for those that start with it. Gives also the names that match none.
pub async fn find(
    members: &Members,
    query: &Query,
    on_delay: impl Fn(&[&str]),
) -> anyhow::Result<(Answer, Vec<String>)> {
    let answer = get::get(members, query, &on_delay).await?;
    let missing = answer.missing(query);
    if missing.is_empty() {
        return Ok((answer, missing));
    }
    let whole = query.wanted.iter().map(|wanted| Wanted { kind: wanted.kind.clone(), names: Vec::new() }).collect();
    // Those that have just failed would cost the same wait again.
    let mut answering = members.clone();
    answering.sources.retain(|source| answer.found.iter().any(|found| found.cluster == source.name));
    let mut wider =
        get::get(&answering, &Query { wanted: whole, scope: query.scope.clone(), form: query.form }, |_| {}).await?;
    // Whoever may get and not list still learns of those that were named in full.
    if wider.found.len() < answer.found.len() {
        return Ok((answer, missing));
    }
    let mut unmatched = missing.clone();
    for found in &mut wider.found {
        let Wanted { kind, names } = &query.wanted[found.wanted];
        found.rows.retain(|row| {
            let is_meant = |name: &&String| {
                row.name() == *name || (row.name().starts_with(*name) && missing.contains(&format!("{kind}/{name}")))
            };
            let meant = Vec::from_iter(names.iter().filter(is_meant).map(|name| format!("{kind}/{name}")));
            unmatched.retain(|name| !meant.contains(name));
            names.is_empty() || !meant.is_empty()
        });
    }
    wider.failures = answer.failures;
    Ok((wider, unmatched))
}

/// Reads each cluster's Events once, however many of its objects are described.
pub async fn with_events(members: &Members, namespace: &str, objects: Vec<(String, Value)>) -> Vec<Description> {
    let mut by_cluster: HashMap<&str, Vec<&Value>> = HashMap::new();
    objects.iter().for_each(|(cluster, object)| by_cluster.entry(cluster).or_default().push(object));
    let ask = |source: Source| {
        let own = &by_cluster[source.name.as_str()];
        // The Events of an object that has no namespace may be in any.
        let is_namespaced = own.iter().all(|object| object["metadata"]["namespace"].is_string());
        let scope = Scope::namespace(if is_namespaced { namespace } else { "" });
        let scope = match own[..] {
            [only] => scope.fields(format!("involvedObject.name={}", text(&only["metadata"]["name"]))),
            _ => scope,
        };
        async move { source.client.list(&Resource::EVENTS, &scope).await.map(by_subject) }
    };
    let sources = Vec::from_iter(members.sources.iter().filter(|it| by_cluster.contains_key(&*it.name)).cloned());
    let mut events: HashMap<String, Result<_, Error>> = HashMap::from_iter(fanout::each(&sources, ask, |_| {}).await);
    let describe = |(cluster, object): (String, Value)| {
        // A kubelet gives its node's name in place of the UID.
        let ids = ["uid", "name"].map(|field| text(&object["metadata"][field]));
        let events = match events.get_mut(&cluster) {
            Some(Ok(all)) => Ok(ids.iter().filter_map(|id| all.remove(*id)).flatten().collect()),
            Some(Err(error)) => Err(fanout::why(&cluster, error)),
            None => Ok(Vec::new()),
        };
        let events = events.map(|mut events: Vec<Value>| {
            events.sort_by_cached_key(|event| Event(event).last_seen());
            events
        });
        Description { cluster, object, events }
    };
    objects.into_iter().map(describe).collect()
}

fn by_subject(events: Vec<Value>) -> HashMap<String, Vec<Value>> {
    let mut all: HashMap<_, Vec<_>> = HashMap::new();
    events
        .into_iter()
        .for_each(|event| all.entry(text(&event["involvedObject"]["uid"]).to_owned()).or_default().push(event));
    all
}
