//! A question whose answers keep coming. A cluster that fails is named once, and tried until it is back.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use navarch_runtime::Error;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::{CONCURRENCY, HUB, Members, SLOW_AFTER, Source, why};

const MIN_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(5);

pub enum Update<T> {
    Item(T),
    /// For standard error.
    Note(String),
    /// Every cluster has given its first answer, or is too slow to wait for.
    Settled,
}

/// How it ended.
#[derive(Default)]
pub struct Outcome {
    /// Whether any cluster had what was asked for.
    pub found: bool,
    /// The clusters whose answer is missing, each with the cause.
    pub failures: Vec<(String, String)>,
}

/// One cluster's way to the reader. Sending waits while the reader is behind.
pub(crate) struct Reporter<T> {
    pub source: Source,
    pub out: mpsc::Sender<Update<T>>,
    /// Dropped with the first answer.
    starting: Option<mpsc::Sender<()>>,
    is_quiet: bool,
    has_worked: bool,
    is_lost: bool,
    backoff: Backoff,
}

impl Members {
    /// Runs `follow` for every cluster, Ready or not, until all have ended. Each says whether it found anything.
    pub(crate) async fn follow<T, F: Future<Output = Result<bool, Error>>>(
        &self,
        out: &mpsc::Sender<Update<T>>,
        follow: impl Fn(Reporter<T>) -> F,
    ) -> Outcome {
        let (starting, mut started) = mpsc::channel(1);
        let mut running = FuturesUnordered::new();
        for (number, source) in self.sources.iter().chain(self.not_ready.iter().map(|(it, _)| it)).enumerate() {
            let followed = follow(Reporter {
                source: source.clone(),
                out: out.clone(),
                starting: Some(starting.clone()),
                is_quiet: self.is_expected(&source.name, None),
                has_worked: false,
                is_lost: false,
                backoff: Backoff::default(),
            });
            running.push(async move {
                // A thousand lists at once would time each other out.
                sleep(MIN_PAUSE * (number / CONCURRENCY) as u32).await;
                (source.name.clone(), followed.await)
            });
        }
        drop(starting);
        let settle = async {
            let _ = timeout(SLOW_AFTER, started.recv()).await;
            let _ = out.send(Update::Settled).await;
        };
        let finish = async {
            let (mut found, mut errors, mut answered) = (false, Vec::new(), BTreeSet::new());
            while let Some((cluster, result)) = running.next().await {
                match result {
                    Ok(has) => {
                        found |= has;
                        answered.insert(cluster);
                    }
                    Err(error) => {
                        // The others may go on for ever, so this cannot wait for the end.
                        if !self.is_expected(&cluster, Some(&error)) {
                            let _ = out.send(warning(&cluster, &error, "")).await;
                        }
                        errors.push((cluster, error));
                    }
                }
                // The hub alone must not pass for the whole fleet.
                if running.len() == 1 && answered.is_empty() && self.has_hub() && errors.iter().all(|it| it.0 != HUB) {
                    for (cluster, error) in errors.iter().filter(|it| self.is_expected(&it.0, Some(&it.1))) {
                        let _ = out.send(warning(cluster, error, "")).await;
                    }
                }
            }
            let asked_all = Self { not_ready: Vec::new(), ..self.clone() };
            Outcome { found, failures: asked_all.gaps(&errors, &answered) }
        };
        tokio::join!(settle, finish).1
    }

    fn has_hub(&self) -> bool {
        self.sources.first().is_some_and(|source| source.name == HUB)
    }
}

fn warning<T>(cluster: &str, error: &Error, more: &str) -> Update<T> {
    Update::Note(format!("warning: {cluster}: {}{more}", why(cluster, error)))
}

impl<T> Reporter<T> {
    pub async fn send(&self, item: T) {
        // A reader that has left ends the whole command.
        let _ = self.out.send(Update::Item(item)).await;
    }

    /// The cluster's first answer has been sent.
    pub fn started(&mut self) {
        self.starting = None;
    }

    pub async fn worked(&mut self) {
        if self.is_lost && !self.is_quiet {
            let _ = self.out.send(Update::Note(format!("{} answers again", self.source.name))).await;
        }
        (self.has_worked, self.is_lost, self.backoff) = (true, false, Backoff::default());
    }

    /// Returns when it is time to try again, or gives the error back if that is of no use.
    pub async fn failed(&mut self, error: Error) -> Result<(), Error> {
        // An API server that is starting refuses everything for a moment, so only a first answer is final.
        if !self.has_worked && !self.is_lost && is_refusal(&error) {
            return Err(error);
        }
        self.started();
        if !std::mem::replace(&mut self.is_lost, true) && !self.is_quiet {
            let _ = self.out.send(warning(&self.source.name, &error, "; trying again")).await;
        }
        self.backoff.wait().await;
        Ok(())
    }
}

fn is_refusal(error: &Error) -> bool {
    matches!(error.code(), Some(400..=405))
}

#[derive(Default)]
pub(crate) struct Backoff(Duration);

impl Backoff {
    pub async fn wait(&mut self) {
        self.0 = (self.0 * 2).clamp(MIN_PAUSE, MAX_PAUSE);
        sleep(self.0).await;
    }
}
