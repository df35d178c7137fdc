//! A lock for each name, which exists only while someone holds it or waits for it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Default)]
pub struct Turns(Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>);

struct Place<'a> {
    turns: &'a Turns,
    name: &'a str,
    lock: Arc<tokio::sync::Mutex<()>>,
}

impl Turns {
    /// Runs `work` once all that came before it under this name has ended.
    pub async fn take<T>(&self, name: &str, work: impl Future<Output = T>) -> T {
        let lock = self.0.lock().entry(name.to_owned()).or_default().clone();
        let place = Place { turns: self, name, lock };
        let _turn = place.lock.lock().await;
        work.await
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut all = self.turns.0.lock();
        // The map's reference and this one.
        if Arc::strong_count(&self.lock) == 2 {
            all.remove(self.name);
        }
    }
}
