//! Waits for something to become true. A wait that drags on says what it is for, and one that fails says what it saw.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::ensure;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::Note;

/// Long enough for a small machine that is busy with other things.
pub const TIMEOUT: Duration = Duration::from_secs(300);
const QUIET: Duration = Duration::from_secs(20);
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Calls `probe` until it succeeds.
pub async fn until(what: &str, note: Note, probe: impl AsyncFn() -> anyhow::Result<()>) -> anyhow::Result<()> {
    let start = Instant::now();
    let mut announced = false;
    loop {
        let outcome = tokio::time::timeout(QUIET, probe()).await;
        let Err(last) = outcome.unwrap_or_else(|_| Err(anyhow::anyhow!("it does not answer"))) else { return Ok(()) };
        let waited = start.elapsed();
        if waited > TIMEOUT {
            return Err(last.context(format!("gave up waiting for {what} after {} s", TIMEOUT.as_secs())));
        }
        if waited >= QUIET && !std::mem::replace(&mut announced, true) {
            note(&format!("Still waiting for {what}"));
        }
        tokio::time::sleep((waited / 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}

pub async fn listens(port: u16) -> anyhow::Result<()> {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    Ok(())
}

/// Asks `/readyz` over plain HTTP. A full client would first load the system's certificates and proxy settings.
pub async fn says_ready(address: SocketAddr) -> anyhow::Result<()> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(format!("GET /readyz HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes()).await?;
    let mut response = String::new();
    stream.take(4096).read_to_string(&mut response).await?;
    let body = response.split_once("\r\n\r\n").map_or("", |(_, body)| body);
    ensure!(response.split(' ').nth(1) == Some("200"), "it is not ready: {}", body.trim());
    Ok(())
}
