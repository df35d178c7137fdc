//! One question, put to many clusters at once. Each answers or fails by itself.

mod follow;
mod members;

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use futures::{StreamExt, stream};
use navarch_runtime::{Client, Error};

pub(crate) use self::follow::{Backoff, Reporter};
pub use self::follow::{Outcome, Update};
pub use self::members::{HUB, Members, Side};
use crate::clusters;

/// Each takes a connection to the hub.
const CONCURRENCY: usize = 128;
/// After this long, the caller is told who is holding the answer up.
const SLOW_AFTER: Duration = Duration::from_secs(2);

/// An API server, as the hub's caller sees it.
#[derive(Clone)]
pub struct Source {
    pub name: String,
    pub client: Client,
}

impl Source {
    pub fn member(hub: &Client, name: &str) -> Self {
        Self { name: name.to_owned(), client: clusters::proxied(hub, name) }
    }
}

/// Each cluster's reply, in the order of their names. `on_delay` is told once which clusters are slow.
pub async fn each<F: Future>(
    sources: &[Source],
    ask: impl Fn(Source) -> F,
    on_delay: impl Fn(&[&str]),
) -> Vec<(String, F::Output)> {
    let mut pending: BTreeSet<&str> = sources.iter().map(|source| source.name.as_str()).collect();
    let mut asked = Vec::new();
    for source in sources {
        let (name, reply) = (source.name.clone(), ask(source.clone()));
        asked.push(async move { (name, reply.await) });
    }
    let mut asked = stream::iter(asked).buffer_unordered(CONCURRENCY);
    let (mut slow, mut has_told, mut replies) = (pin!(tokio::time::sleep(SLOW_AFTER)), false, Vec::new());
    loop {
        tokio::select! {
            reply = asked.next() => {
                let Some((name, reply)) = reply else { break };
                pending.remove(name.as_str());
                replies.push((name, reply));
            }
            () = &mut slow, if !has_told && !pending.is_empty() => {
                has_told = true;
                on_delay(&Vec::from_iter(pending.iter().copied()));
            }
        }
    }
    replies.sort_by(|a, b| a.0.cmp(&b.0));
    replies
}

/// The error's text, without the cluster's name that the proxy puts in front.
pub fn why(cluster: &str, error: &Error) -> String {
    let text = error.to_string();
    text.strip_prefix(&format!("cluster {cluster}: ")).unwrap_or(&text).to_owned()
}
