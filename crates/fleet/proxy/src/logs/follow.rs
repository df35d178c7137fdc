//! `logs --follow`: a watch of the pods in each cluster, and a task for each container.
//!
//! Clusters that lack the workload are watched too, since it may move there. A pod or a Job is followed to its end.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use navarch_runtime::lines::Lines;
use navarch_runtime::{Client, Error, Key, Resource};
use serde_json::Value;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::cursor::Cursor;
use super::{Chunk, Containers, MAX_LINE_BYTES, Options, Origin, Out, Request, Since, why_no_log};
use crate::fanout::{self, Backoff, Members, Outcome, Reporter, Source, Update};
use crate::get::{Change, Row, read};
use crate::pods::{self, Selection};
use crate::watch::Watch;
use crate::workload::{self, JOBS, condition, text};

/// A quiet log cannot be told from a dead connection, so it is opened anew.
const MAX_SILENCE: Duration = Duration::from_secs(300);
/// How long the last lines of a pod that is gone may take.
const LAST_LINES: Duration = Duration::from_secs(5);
const END_POLL: Duration = Duration::from_secs(2);

/// At most `max_streams` logs are open at a time. Others wait their turn, and the reader is told.
pub async fn follow(members: &Members, request: &Request, max_streams: usize, out: Out) -> Outcome {
    let limit = Arc::new(Limit { max_streams, free: Semaphore::new(max_streams), has_told: AtomicBool::new(false) });
    let search = watch::Sender::new(Search { pending: members.count(), found: None });
    members.follow(&out, |reporter| cluster(reporter, request, &search, limit.clone())).await
}

struct Limit {
    max_streams: usize,
    free: Semaphore,
    has_told: AtomicBool,
}

/// The first look for the target, in all clusters.
struct Search {
    pending: usize,
    found: Option<Selection>,
}

async fn cluster(
    mut reporter: Reporter<Chunk>,
    request: &Request,
    search: &watch::Sender<Search>,
    limit: Arc<Limit>,
) -> Result<bool, Error> {
    let source = reporter.source.clone();
    let own = request.target.select(&source.client, &request.namespace).await;
    search.send_modify(|search| {
        search.pending -= 1;
        search.found = search.found.take().or_else(|| own.clone().ok().flatten());
    });
    let finite = request.target.known_kind().filter(|kind| [Resource::PODS, JOBS].contains(kind));
    let selection = match own {
        Ok(Some(own)) => own,
        _ if finite.is_some() => return own.map(|_| false),
        _ => {
            let mut search = search.subscribe();
            let searched = search.wait_for(|search| search.found.is_some() || search.pending == 0).await;
            match searched.ok().and_then(|search| search.found.clone()) {
                Some(elsewhere) => elsewhere,
                None => return own.map(|_| false),
            }
        }
    };
    let mut pods = Watch::new(Resource::PODS, selection.scope.clone(), read::JSON);
    let (out, known, tasks) = (reporter.out.clone(), HashMap::new(), JoinSet::new());
    let mut followers =
        Followers { source: &source, request, selection: &selection, limit, out, known, tasks, has_warned: false };
    let watching = async {
        loop {
            match pods.next(&mut reporter).await {
                Ok(changes) => followers.update(changes).await,
                Err(error) => return error,
            }
        }
    };
    tokio::select! {
        error = watching => return Err(error),
        () = end_of(&source.client, finite, &selection.object) => {}
    }
    // The watch may be behind, or stopped between reading a change and passing it on.
    let last = Watch::new(Resource::PODS, selection.scope.clone(), read::JSON).list(&source.client).await?;
    followers.update(last).await;
    followers.known.clear();
    followers.tasks.join_all().await.into_iter().collect::<Result<(), Error>>().map(|()| true)
}

/// Waits until a pod or a Job has ended or is gone. Other kinds never end.
async fn end_of(client: &Client, resource: Option<&Resource>, object: &Value) {
    let Some(resource) = resource else { return std::future::pending().await };
    let has_ended = |it: &Value| {
        matches!(text(&it["status"]["phase"]), "Succeeded" | "Failed")
            || ["Complete", "Failed"].iter().any(|end| condition(it, end)["status"] == "True")
    };
    loop {
        let now = client.get::<Value>(resource, &Key::of(object)).await;
        if now.is_ok_and(|now| now.is_none_or(|now| has_ended(&now))) {
            return;
        }
        sleep(END_POLL).await;
    }
}

/// One life of a container. Each change may mean more lines.
#[derive(Clone, PartialEq)]
struct Run {
    id: Value,
    restarts: Value,
    is_running: bool,
}

struct Followers<'a> {
    source: &'a Source,
    request: &'a Request,
    selection: &'a Selection,
    limit: Arc<Limit>,
    out: Out,
    /// By the pod's UID and the container's name. A follower ends when its entry goes.
    known: HashMap<String, HashMap<String, watch::Sender<Run>>>,
    tasks: JoinSet<Result<(), Error>>,
    has_warned: bool,
}

impl Followers<'_> {
    async fn update(&mut self, changes: Vec<(Change, Row)>) {
        while self.tasks.try_join_next().is_some() {}
        for (change, Row { object: pod, .. }) in changes {
            if change == Change::Deleted {
                self.known.remove(text(&pod["metadata"]["uid"]));
                continue;
            }
            if !workload::owns(&self.selection.object, &pod) {
                continue;
            }
            let chosen = self.request.containers.of(&pod);
            if let (Containers::Named(name), [], false) = (&self.request.containers, &chosen[..], self.has_warned) {
                self.has_warned = true;
                let warning = format!("warning: {}: {}", self.source.name, pods::lacks_container(&pod, name));
                let _ = self.out.send(Update::Note(warning)).await;
            }
            for container in pods::containers(&pod) {
                self.update_container(&pod, container, chosen.contains(&container), change);
            }
        }
    }

    fn update_container(&mut self, pod: &Value, container: &str, is_chosen: bool, change: Change) {
        let status = pods::container_status(pod, container);
        if why_no_log(status, false).is_some() {
            return;
        }
        let is_running = status["state"]["running"].is_object();
        let run = Run { id: status["containerID"].clone(), restarts: status["restartCount"].clone(), is_running };
        let known = self.known.entry(text(&pod["metadata"]["uid"]).to_owned()).or_default();
        if let Some(runs) = known.get(container) {
            runs.send_if_modified(|before| std::mem::replace(before, run.clone()) != run);
        } else if is_chosen {
            let (sender, runs) = watch::channel(run);
            known.insert(container.to_owned(), sender);
            let mut options = self.request.options;
            // All that a later container writes is new.
            options.tail = options.tail.filter(|_| change == Change::Listed);
            let origin =
                Origin { cluster: self.source.name.clone(), pod: Key::of(pod), container: container.to_owned() };
            let (client, limit, out) = (self.source.client.clone(), self.limit.clone(), self.out.clone());
            let (origin, cursor) = (Arc::new(origin), Cursor::default());
            self.tasks.spawn(Follower { client, origin, options, cursor, failures: 0, limit, out }.run(runs));
        }
    }
}

struct Follower {
    client: Client,
    origin: Arc<Origin>,
    options: Options,
    cursor: Cursor,
    /// Since a connection was last made.
    failures: u32,
    limit: Arc<Limit>,
    out: Out,
}

impl Follower {
    /// Fails if the last attempt before the pod's end did.
    async fn run(mut self, mut runs: watch::Receiver<Run>) -> Result<(), Error> {
        let mut backoff = Backoff::default();
        loop {
            let is_running = runs.borrow_and_update().is_running;
            let result = match self.read(runs.clone()).await {
                // Its pod is gone, and the watch will say so.
                Err(error) if error.is_not_found() => Ok(()),
                result => result,
            };
            self.failures += u32::from(result.is_err());
            // A single failure is what a restart or a proxy's time limit looks like.
            if let (Err(error), 3) = (&result, self.failures) {
                let Origin { cluster, pod, container } = &*self.origin;
                let why = fanout::why(cluster, error);
                let warning =
                    format!("warning: {cluster}: container {container} of pod {}: {why}; trying again", pod.name);
                let _ = self.out.send(Update::Note(warning)).await;
            }
            tokio::select! {
                biased;
                changed = runs.changed() => match changed {
                    Ok(()) => backoff = Backoff::default(),
                    Err(_) => return result,
                },
                () = backoff.wait(), if is_running || result.is_err() => {}
            }
        }
    }

    /// Follows one connection to its end.
    async fn read(&mut self, mut runs: watch::Receiver<Run>) -> Result<(), Error> {
        let Limit { max_streams, free, has_told } = &*self.limit;
        if free.available_permits() == 0 && !has_told.swap(true, Ordering::Relaxed) {
            let warning = format!("warning: only {max_streams} logs are followed at a time; raise --max-log-requests");
            let _ = self.out.send(Update::Note(warning)).await;
        }
        let _permit = free.acquire().await;
        let mut options = Options { timestamps: true, ..self.options };
        if let Some(time) = self.cursor.rewind() {
            (options.since, options.tail) = (Some(Since::Time(time)), None);
        }
        let opened = Timestamp::now();
        let body = self.client.stream(&format!("{}&follow=true", options.path(&self.origin)), "*/*").await?;
        self.failures = 0;
        if self.options.tail.take_if(|lines| *lines == 0).is_some() {
            // Without a line to go on from, the next connection would skip what is written in between.
            self.options.since = Some(Since::Time(opened));
        }
        let mut log = Lines::new(body, MAX_LINE_BYTES, MAX_SILENCE);
        loop {
            let pod_is_gone = async {
                while runs.changed().await.is_ok() {}
                sleep(LAST_LINES).await;
            };
            let lines = tokio::select! {
                biased;
                lines = log.next() => lines?,
                () = pod_is_gone => None,
            };
            let Some(lines) = lines else { return Ok(()) };
            let lines = self.cursor.advance(&lines, self.options.timestamps);
            let _ = self.out.send(Update::Item(Chunk { origin: self.origin.clone(), lines })).await;
        }
    }
}
