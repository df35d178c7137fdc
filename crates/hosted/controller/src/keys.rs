//! RSA keys, which take so long to make that they are made off the async workers, in parallel, and ahead of need.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use navarch_pki::{Algorithm, SigningKey};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

/// Enough for one new tenant.
const STOCK: usize = 11;
/// Restocking waits this long after a key was taken, so that it does not slow the start of that tenant's pods.
const QUIET: Duration = Duration::from_secs(20);
const MOST_THREADS: usize = 4;

pub struct KeyPool {
    stock: Mutex<Vec<SigningKey>>,
    taken: Notify,
    threads: Arc<Semaphore>,
}

impl Default for KeyPool {
    fn default() -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        Self { stock: Mutex::default(), taken: Notify::new(), threads: Semaphore::new(threads).into() }
    }
}

impl KeyPool {
    /// A key that nobody else is given.
    pub async fn take(&self) -> anyhow::Result<SigningKey> {
        self.taken.notify_one();
        let stocked = self.stock.lock().pop();
        match stocked {
            Some(key) => Ok(key),
            None => self.make().await,
        }
    }

    pub async fn restock(&self) -> Infallible {
        loop {
            let fill = async {
                while self.stock.lock().len() < STOCK {
                    let Ok(key) = self.make().await else { break };
                    self.stock.lock().push(key);
                }
                std::future::pending().await
            };
            tokio::select! {
                () = fill => {}
                () = self.taken.notified() => {}
            }
            while tokio::time::timeout(QUIET, self.taken.notified()).await.is_ok() {}
        }
    }

    async fn make(&self) -> anyhow::Result<SigningKey> {
        let thread = self.threads.clone().acquire_owned().await?;
        let generate = move || {
            let _thread = thread;
            SigningKey::generate_with(Algorithm::Rsa2048)
        };
        Ok(tokio::task::spawn_blocking(generate).await??)
    }
}
