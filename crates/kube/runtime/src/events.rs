//! Kubernetes Events, for what a person should know.
//!
//! Recording never waits and never fails: Events are a courtesy, and conditions hold the state. The same Event is
//! written at most once in a while, however often a failing reconcile is retried.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::{Client, Resource, Subject};

const BACKLOG: usize = 1024;
/// Shorter than the hour for which an API server keeps an Event, so that a lasting fault stays visible.
const REPEAT_AFTER: Duration = Duration::from_secs(30 * 60);
const MAX_REMEMBERED: usize = 8192;
const MAX_MESSAGE_CHARS: usize = 1024;

#[derive(Debug, Clone, Copy, Hash, Serialize)]
enum Severity {
    Normal,
    Warning,
}

#[derive(Debug, Hash)]
struct Event {
    subject: Subject,
    severity: Severity,
    reason: &'static str,
    message: String,
}

pub struct Recorder {
    backlog: mpsc::Sender<Event>,
    recent: Mutex<HashMap<u64, Instant>>,
}

impl Recorder {
    /// The recorder, and the future that writes its Events until the recorder is dropped.
    pub fn new(client: Client) -> (Self, impl Future<Output = ()> + Send + 'static) {
        let (backlog, mut events) = mpsc::channel(BACKLOG);
        let writer = async move {
            while let Some(event) = events.recv().await {
                write(&client, event).await;
            }
        };
        (Self { backlog, recent: Mutex::default() }, writer)
    }

    pub fn warn(&self, subject: Subject, reason: &'static str, message: impl Into<String>) {
        self.record(Event { subject, severity: Severity::Warning, reason, message: message.into() });
    }

    pub fn note(&self, subject: Subject, reason: &'static str, message: impl Into<String>) {
        self.record(Event { subject, severity: Severity::Normal, reason, message: message.into() });
    }

    fn record(&self, event: Event) {
        let mut hasher = DefaultHasher::new();
        event.hash(&mut hasher);
        let (identity, mut recent) = (hasher.finish(), self.recent.lock());
        if recent.get(&identity).is_some_and(|written| written.elapsed() < REPEAT_AFTER) {
            return;
        }
        if recent.len() >= MAX_REMEMBERED {
            recent.clear();
        }
        if self.backlog.try_send(event).is_ok() {
            recent.insert(identity, Instant::now());
        }
    }
}

async fn write(client: &Client, Event { subject, severity, reason, message }: Event) {
    let namespace = if subject.namespace.is_empty() { "default" } else { &subject.namespace };
    let prefix: String = subject.name.chars().filter(char::is_ascii_alphanumeric).take(40).collect();
    let now = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let event = json!({
        "metadata": {"name": format!("{}.{:016x}", prefix.to_lowercase(), fastrand::u64(..))},
        "involvedObject": subject,
        "type": severity,
        "reason": reason,
        "message": message.chars().take(MAX_MESSAGE_CHARS).collect::<String>(),
        "source": {"component": "navarch"},
        "count": 1,
        "firstTimestamp": now,
        "lastTimestamp": now,
    });
    if let Err(error) = client.create::<IgnoredAny>(&Resource::EVENTS, namespace, &event).await {
        tracing::debug!(kind = subject.kind, name = subject.name, reason, %error, "cannot record an Event");
    }
}
