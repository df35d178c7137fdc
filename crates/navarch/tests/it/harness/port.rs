//! Ports for servers that a test starts as processes, and that cannot say which port they were given.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Above the ports that `navarch up` chooses, and below those that the kernel gives to connections and to `bind` on
/// port 0. One of those could be taken between the choice and the server's start, or while the server is stopped.
const PORTS: Range<u16> = 30_000..32_768;

/// No two calls in one process return the same port.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| AtomicUsize::new(fastrand::usize(..PORTS.len())));
    let mut candidates = PORTS.map(|_| PORTS.start + (NEXT.fetch_add(1, Ordering::Relaxed) % PORTS.len()) as u16);
    candidates.find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok()).expect("a port is free")
}
