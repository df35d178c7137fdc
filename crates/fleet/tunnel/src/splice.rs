//! Carries bytes between two upgraded connections.

use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy, split};

/// Each direction ends by itself. So a write to a side that has closed loses nothing of what that side sent before.
pub async fn splice(one: Upgraded, other: Upgraded) {
    let ((from_one, to_one), (from_other, to_other)) = (split(TokioIo::new(one)), split(TokioIo::new(other)));
    tokio::join!(carry(from_one, to_other), carry(from_other, to_one));
}

async fn carry(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    if let Err(error) = copy(&mut from, &mut to).await {
        tracing::debug!("an upgraded connection ended: {error}");
    }
    let _ = to.shutdown().await;
}
