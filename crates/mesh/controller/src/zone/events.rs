//! Events in the name of Dubbo's generator, by which users' alerts select them.

use std::collections::HashMap;
use std::time::Duration;

use navarch_runtime::{Client, Key, Resource};
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::Instant;

const SOURCE: &str = "k8s.dubbo.io/dataplane-generator";
/// Shorter than the hour for which an API server keeps an Event, so that a lasting fault stays visible.
pub const REPEAT_AFTER: Duration = Duration::from_secs(30 * 60);

/// A Pod, a Service, a Dataplane or an AuthorizationPolicy.
#[derive(Clone, Copy)]
pub struct About<'a> {
    pub resource: &'a Resource,
    pub key: &'a Key,
    pub uid: &'a str,
}

pub struct Events {
    client: Client,
    /// The last warning about each object, by its UID.
    warned: Mutex<HashMap<String, (String, Instant)>>,
}

impl Events {
    pub fn new(client: Client) -> Self {
        Self { client, warned: Mutex::default() }
    }

    pub async fn note(&self, about: About<'_>, reason: &str, message: &str) {
        self.warned.lock().remove(about.uid);
        self.write(about, "Normal", reason, message).await;
    }

    /// A retry that fails in the same way adds no Event.
    pub async fn warn(&self, about: About<'_>, reason: &str, message: &str) {
        {
            let mut warned = self.warned.lock();
            warned.retain(|_, (_, time)| time.elapsed() < REPEAT_AFTER);
            if warned.get(about.uid).is_some_and(|(last, _)| last == message) {
                return;
            }
            warned.insert(about.uid.to_owned(), (message.to_owned(), Instant::now()));
        }
        self.write(about, "Warning", reason, message).await;
    }

    async fn write(&self, About { resource, key, uid }: About<'_>, severity: &str, reason: &str, message: &str) {
        let (api_version, kind) = (resource.api_version(), &*resource.kind);
        let now = format!("{:.0}", jiff::Timestamp::now());
        let event = json!({
            "metadata": {"generateName": format!("{}-", key.name)},
            "involvedObject": {"apiVersion": api_version, "kind": kind, "namespace": key.namespace, "name": key.name, "uid": uid},
            "source": {"component": SOURCE},
            "reportingComponent": SOURCE,
            "type": severity,
            "reason": reason,
            "message": message,
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
        });
        if let Err(error) = self.client.create::<IgnoredAny>(&Resource::EVENTS, &key.namespace, &event).await {
            tracing::debug!(kind, object = %key, reason, %error, "cannot record an Event");
        }
    }
}
