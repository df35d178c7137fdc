//! The logs of a pod or a workload, from every cluster.
//!
//! Only whole lines are sent, and a reader that is behind slows the members down, so memory stays bounded.

mod cursor;
mod follow;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use navarch_runtime::lines::Lines;
use navarch_runtime::{Client, Error, Key, Resource, escape};
use serde_json::Value;
use tokio::sync::{Mutex, mpsc};

pub use self::follow::follow;
use crate::fanout::{self, Members, Outcome, Source, Update};
use crate::pods::{self, Target};
use crate::workload::{items, text};

/// A longer line is broken in two.
const MAX_LINE_BYTES: usize = 1 << 20;
/// So that a node that hangs does not hold up a whole cluster.
const PODS_AT_ONCE: usize = 4;

pub struct Request {
    pub target: Target,
    pub namespace: String,
    pub containers: Containers,
    pub options: Options,
    /// How long a log that is not followed may stall.
    pub timeout: Duration,
}

pub enum Containers {
    /// `kubectl`'s choice, and an init container that keeps it from starting.
    Default,
    Named(String),
    All,
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub previous: bool,
    pub timestamps: bool,
    pub tail: Option<u64>,
    pub since: Option<Since>,
    pub limit_bytes: Option<u64>,
}

#[derive(Clone, Copy)]
pub enum Since {
    Ago(Duration),
    Time(Timestamp),
}

pub struct Origin {
    pub cluster: String,
    pub pod: Key,
    pub container: String,
}

pub struct Chunk {
    pub origin: Arc<Origin>,
    /// Whole lines, each with its newline.
    pub lines: Vec<u8>,
}

type Out = mpsc::Sender<Update<Chunk>>;

/// Sends each container's log in one piece. `found` says whether any cluster has the target.
pub async fn read(members: &Members, request: &Request, out: Out, on_delay: impl Fn(&[&str])) -> Outcome {
    let reader = &Reader { request, out: Mutex::new(out), listed: RefCell::default() };
    // A long log, or a pager that waits, is no slow cluster.
    let on_delay = |pending: &[&str]| {
        let slow = Vec::from_iter(pending.iter().copied().filter(|name| !reader.listed.borrow().contains(*name)));
        if !slow.is_empty() {
            on_delay(&slow);
        }
    };
    let ask = |source: Source| async move { reader.cluster(&source).await };
    let (mut outcome, mut errors, mut answered) = (Outcome::default(), Vec::new(), BTreeSet::new());
    let (mut logs, mut absences) = (0, Vec::new());
    for (cluster, reply) in fanout::each(&members.sources, ask, on_delay).await {
        let pieces = match reply {
            Ok(pieces) => pieces,
            Err(error) => {
                errors.push((cluster, error));
                continue;
            }
        };
        outcome.found |= pieces.is_some();
        for piece in pieces.into_iter().flatten() {
            match piece {
                Piece::Sent => logs += 1,
                Piece::Absent(why) => absences.push((cluster.clone(), why)),
                Piece::Failed(why) => outcome.failures.push((cluster.clone(), why)),
            }
        }
        answered.insert(cluster);
    }
    outcome.failures.extend(members.gaps(&errors, &answered));
    // One pod of ten that has not started, or has never crashed, is no failure. It is if there is no other.
    if logs == 0 {
        outcome.failures.extend(absences);
    } else if let Some((cluster, why)) = absences.first() {
        let more =
            if absences.len() > 1 { format!(" (and {} more without a log)", absences.len() - 1) } else { "".into() };
        let _ = reader.out.lock().await.send(Update::Note(format!("{cluster}: {why}{more}"))).await;
    }
    if logs == 0 && outcome.found && outcome.failures.is_empty() {
        let _ = reader
            .out
            .lock()
            .await
            .send(Update::Note(format!("No pods found in namespace {}.", request.namespace)))
            .await;
    }
    outcome.failures.sort();
    outcome
}

/// What became of one container's log.
enum Piece {
    Sent,
    Absent(String),
    Failed(String),
}

struct Reader<'a> {
    request: &'a Request,
    /// Held for the length of one log.
    out: Mutex<Out>,
    /// The clusters that have listed their pods.
    listed: RefCell<BTreeSet<String>>,
}

impl Reader<'_> {
    async fn cluster(&self, source: &Source) -> Result<Option<Vec<Piece>>, Error> {
        let Request { target, namespace, .. } = self.request;
        let Some(selection) = target.select(&source.client, namespace).await? else { return Ok(None) };
        let pods = stream::iter(selection.pods(&source.client).await?).map(|pod| self.pod(source, pod));
        self.listed.borrow_mut().insert(source.name.clone());
        Ok(Some(pods.buffer_unordered(PODS_AT_ONCE).concat().await))
    }

    async fn pod(&self, source: &Source, pod: Value) -> Vec<Piece> {
        let (key, chosen) = (Key::of(&pod), self.request.containers.of(&pod));
        if let (Containers::Named(name), []) = (&self.request.containers, &chosen[..]) {
            return vec![Piece::Absent(pods::lacks_container(&pod, name))];
        }
        let mut pieces = Vec::new();
        for container in chosen {
            let title = format!("container {container} of pod {}", key.name);
            if let Some(why) = why_no_log(pods::container_status(&pod, container), self.request.options.previous) {
                pieces.push(Piece::Absent(format!("{title} {why}")));
                continue;
            }
            let origin = Origin { cluster: source.name.clone(), pod: key.clone(), container: container.to_owned() };
            pieces.push(match self.container(&source.client, Arc::new(origin)).await {
                Ok(()) => Piece::Sent,
                Err(error) if error.is_not_found() => Piece::Absent(format!("{title} is gone")),
                Err(error) => Piece::Failed(format!("{title}: {}", fanout::why(&source.name, &error))),
            });
        }
        pieces
    }

    async fn container(&self, client: &Client, origin: Arc<Origin>) -> Result<(), Error> {
        let body = client.stream(&self.request.options.path(&origin), "*/*").await?;
        let mut log = Lines::new(body, MAX_LINE_BYTES, self.request.timeout);
        let mut turn = None;
        while let Some(lines) = log.next().await? {
            let out = match turn.take() {
                Some(out) => out,
                None => self.out.lock().await,
            };
            let _ = turn.insert(out).send(Update::Item(Chunk { origin: origin.clone(), lines })).await;
        }
        Ok(())
    }
}

fn why_no_log(status: &Value, previous: bool) -> Option<String> {
    let (state, has_run) = (&status["state"], status["lastState"]["terminated"].is_object());
    match previous {
        _ if has_run => None,
        true => Some("has not been restarted, so it has no previous log".into()),
        false if state["running"].is_object() || state["terminated"].is_object() => None,
        false => Some(format!("is waiting to start: {}", state["waiting"]["reason"].as_str().unwrap_or("Pending"))),
    }
}

impl Containers {
    fn of<'a>(&self, pod: &'a Value) -> Vec<&'a str> {
        match self {
            Self::All => pods::containers(pod).collect(),
            Self::Named(wanted) => pods::containers(pod).filter(|name| name == wanted).collect(),
            Self::Default => {
                let has_failed = |status: &&Value| {
                    let failed =
                        |state: &str| status[state]["terminated"]["exitCode"].as_i64().is_some_and(|it| it != 0);
                    status["ready"] != true && (failed("state") || failed("lastState"))
                };
                let main = pods::default_container(pod);
                let is_waiting = why_no_log(pods::container_status(pod, main), false).is_some();
                let init = items(&pod["status"]["initContainerStatuses"]).find(has_failed).filter(|_| is_waiting);
                init.map(|status| text(&status["name"])).into_iter().chain([main]).collect()
            }
        }
    }
}

impl Options {
    fn path(&self, origin: &Origin) -> String {
        let Self { previous, timestamps, .. } = self;
        let (pod, container) = (Resource::PODS.path(&origin.pod), escape(&origin.container));
        let mut path = format!("{pod}/log?container={container}&previous={previous}&timestamps={timestamps}");
        path.extend(self.tail.map(|lines| format!("&tailLines={lines}")));
        path.extend(self.limit_bytes.map(|bytes| format!("&limitBytes={bytes}")));
        path.extend(self.since.map(|since| match since {
            Since::Ago(ago) => format!("&sinceSeconds={}", ago.as_millis().div_ceil(1000)),
            Since::Time(time) => format!("&sinceTime={}", time.strftime("%Y-%m-%dT%H:%M:%SZ")),
        }));
        path
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_default_container_is_kubectls_with_the_init_container_that_holds_it_up() {
        let spec = json!({"initContainers": [{"name": "db"}], "containers": [{"name": "proxy"}, {"name": "app"}]});
        let mut pod = json!({"spec": spec});
        assert_eq!(Containers::Default.of(&pod), ["proxy"]);
        assert_eq!(Containers::All.of(&pod), ["db", "proxy", "app"]);
        pod["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"] = json!("app");
        pod["status"]["initContainerStatuses"] = json!([{"name": "db", "lastState": {"terminated": {"exitCode": 1}}}]);
        assert_eq!(Containers::Default.of(&pod), ["db", "app"]);
        pod["status"]["containerStatuses"] = json!([{"name": "app", "state": {"running": {}}}]);
        assert_eq!(Containers::Default.of(&pod), ["app"]);
    }
}
