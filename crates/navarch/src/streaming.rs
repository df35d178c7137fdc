//! Prints what arrives for as long as it does.
//!
//! Writing has a thread of its own, so that a pager that waits makes no request time out. The queue between is short.

use std::io::{ErrorKind, Write};

use anyhow::Context;
use navarch_proxy::fanout::Update;
use tokio::sync::mpsc;

use crate::output;

const QUEUE: usize = 16;

/// Gives what `produce` ends with, or `None` if the reader has left, as `head` does.
pub async fn print<T: Send + 'static, F: Future>(
    produce: impl FnOnce(mpsc::Sender<T>) -> F,
    mut render: impl FnMut(T) -> anyhow::Result<Vec<u8>> + Send + 'static,
) -> anyhow::Result<Option<F::Output>> {
    let (sender, mut items) = mpsc::channel(QUEUE);
    let writer = tokio::task::spawn_blocking(move || {
        while let Some(item) = items.blocking_recv() {
            let (bytes, mut stdout) = (render(item)?, std::io::stdout().lock());
            match stdout.write_all(&bytes).and_then(|()| stdout.flush()) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
                written => written.context("cannot write to standard output")?,
            }
        }
        anyhow::Ok(())
    });
    let produced = tokio::select! {
        biased;
        () = sender.closed() => None,
        produced = produce(sender.clone()) => Some(produced),
    };
    drop(sender);
    writer.await??;
    Ok(produced)
}

/// A renderer for watches. It holds the clusters' first answers back, so that they come as one sorted, aligned table.
pub fn settling<T>(
    mut render: impl FnMut(Vec<T>) -> anyhow::Result<String>,
) -> impl FnMut(Update<T>) -> anyhow::Result<Vec<u8>> {
    let (mut held, mut is_settled) = (Vec::new(), false);
    move |update| {
        match update {
            Update::Item(item) => held.push(item),
            Update::Note(note) => output::note(&note),
            Update::Settled => is_settled = true,
        }
        if is_settled && !held.is_empty() { Ok(render(std::mem::take(&mut held))?.into()) } else { Ok(Vec::new()) }
    }
}
