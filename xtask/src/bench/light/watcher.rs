//! One open watch, and the lines that it is sent.

use bytes::Bytes;
use navarch_runtime::Key;
use tokio::sync::mpsc;

use super::selector::Selector;

/// A watch that falls further behind is closed, as by a real server, and its client resumes it.
pub const MAX_BACKLOG: usize = 10_000;

pub struct Watcher {
    selector: Selector,
    wants_bookmarks: bool,
    lines: mpsc::Sender<Bytes>,
}

/// One write, by the object's JSON.
pub enum Change<'a> {
    Added(&'a [u8]),
    Modified { old: &'a [u8], new: &'a [u8] },
    Deleted(&'a [u8]),
}

impl Watcher {
    pub fn new(selector: Selector, wants_bookmarks: bool) -> (Self, mpsc::Receiver<Bytes>) {
        let (lines, receiver) = mpsc::channel(MAX_BACKLOG);
        (Self { selector, wants_bookmarks, lines }, receiver)
    }

    /// Returns whether the watch stays open.
    pub fn notify(&self, key: &Key, change: &Change<'_>) -> bool {
        let matches = |json| self.selector.matches(key, json);
        let line = match *change {
            Change::Added(new) if matches(new) => event("ADDED", new),
            Change::Deleted(old) if matches(old) => event("DELETED", old),
            Change::Modified { old, new } => match (matches(old), matches(new)) {
                (true, true) => event("MODIFIED", new),
                (false, true) => event("ADDED", new),
                (true, false) => event("DELETED", new),
                (false, false) => return true,
            },
            Change::Added(_) | Change::Deleted(_) => return true,
        };
        self.lines.try_send(line).is_ok()
    }

    /// Returns whether the watch stays open.
    pub fn bookmark(&self, line: &Bytes) -> bool {
        if self.wants_bookmarks { self.lines.try_send(line.clone()).is_ok() } else { !self.lines.is_closed() }
    }
}

pub fn event(r#type: &str, object: &[u8]) -> Bytes {
    let parts: [&[u8]; 5] = [br#"{"type":""#, r#type.as_bytes(), br#"","object":"#, object, b"}\n"];
    parts.concat().into()
}
