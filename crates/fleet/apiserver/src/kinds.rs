//! The kinds that the hub serves, read again only when an answer is too old for its purpose.

use std::sync::Arc;
use std::time::{Duration, Instant};

use navarch_runtime::{Client, Discovery, Error};
use parking_lot::Mutex;

/// How old the list may be to let a request pass.
pub const AGE_TO_PASS: Duration = Duration::from_secs(60);
/// How old it may be to find fault with one. A CRD often arrives just before its policy.
pub const AGE_TO_OBJECT: Duration = Duration::from_millis(500);

pub struct Kinds {
    hub: Client,
    known: Mutex<Option<(Instant, Arc<Discovery>)>>,
}

impl Kinds {
    pub fn new(hub: Client) -> Self {
        Self { hub, known: Mutex::default() }
    }

    pub async fn as_of(&self, max_age: Duration) -> Result<Arc<Discovery>, Error> {
        if let Some((_, known)) = self.known.lock().as_ref().filter(|(read, _)| read.elapsed() < max_age) {
            return Ok(known.clone());
        }
        let fresh = Arc::new(Discovery::read(&self.hub).await?);
        *self.known.lock() = Some((Instant::now(), fresh.clone()));
        Ok(fresh)
    }
}
