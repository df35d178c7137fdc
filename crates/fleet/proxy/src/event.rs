//! An Event, whichever of its two APIs wrote it.

use jiff::Timestamp;
use serde_json::Value;

use crate::workload::text;

#[derive(Clone, Copy)]
pub struct Event<'a>(pub &'a Value);

impl<'a> Event<'a> {
    pub fn reason(self) -> &'a str {
        text(&self.0["reason"])
    }

    pub fn message(self) -> &'a str {
        text(&self.0["message"]).trim()
    }

    pub fn last_seen(self) -> Option<Timestamp> {
        self.time(&["/series/lastObservedTime", "/lastTimestamp"]).or(self.first_seen())
    }

    pub fn first_seen(self) -> Option<Timestamp> {
        self.time(&["/eventTime", "/firstTimestamp", "/metadata/creationTimestamp"])
    }

    pub fn count(self) -> u64 {
        self.0["series"]["count"].as_u64().or(self.0["count"].as_u64()).unwrap_or(1)
    }

    /// Whether it is about this very object, and not an earlier one of its name.
    pub fn is_about(self, object: &Value) -> bool {
        let uid = &self.0["involvedObject"]["uid"];
        uid.is_string() && *uid == object["metadata"]["uid"]
    }

    fn time(self, places: &[&str]) -> Option<Timestamp> {
        places.iter().find_map(|place| self.0.pointer(place)?.as_str()?.parse().ok())
    }
}
