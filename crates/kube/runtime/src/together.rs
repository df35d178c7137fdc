//! Runs many endless futures in one task.

use std::convert::Infallible;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;

/// Polls only the future that was woken, where `select!` would poll them all each time.
pub async fn together(all: Vec<BoxFuture<'_, Infallible>>) -> Infallible {
    match FuturesUnordered::from_iter(all).next().await {
        Some(never) => never,
        None => std::future::pending().await,
    }
}
