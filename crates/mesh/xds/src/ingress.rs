//! A zone's ingress: an HTTP CONNECT proxy through which other zones' clients reach its pods.
//!
//! It holds no key, so TLS runs from the client to the server, and it cannot know who calls. So it dials only the
//! targets that it was given, and passes on nothing but a TLS handshake until the target has answered with one.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use rustix::process::{Resource, getrlimit};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional_with_sizes};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::ServiceId;
use crate::ads::PAUSE_AFTER_FAILED_ACCEPT;
use crate::memo::Digest;

/// For everything up to the server's first byte.
const OPENING_TIME: Duration = Duration::from_secs(10);
const DIAL_TIME: Duration = Duration::from_secs(3);
/// Shorter than the time for which load balancers remember an idle connection.
const KEEPALIVE: Duration = Duration::from_secs(60);
const MAX_HEAD_BYTES: u64 = 4 << 10;
const MAX_RECORD_BYTES: usize = 16 << 10;
const BUFFER_BYTES: usize = 32 << 10;
const MAX_CONNECTIONS: u64 = 10_000;
const TLS_HANDSHAKE: u8 = 0x16;
/// `100::/64`, which every router discards.
const DISCARD_PREFIX: u128 = 0x100 << 112;

/// The address by which other zones ask for an endpoint. Unlike the pod's own, no other zone or service has it.
pub fn alias(zone: &str, service: &ServiceId, endpoint: SocketAddr) -> SocketAddr {
    let Digest(digest) = Digest::of(&(zone, &service.mesh, &service.tag, endpoint));
    (Ipv6Addr::from(DISCARD_PREFIX | (digest >> 64)), endpoint.port()).into()
}

#[derive(Clone, Default)]
pub struct Ingress(Arc<Shared>);

#[derive(Default)]
struct Shared {
    targets: RwLock<Targets>,
    connections: Gauge,
    refused: Counter,
}

#[derive(Default)]
struct Targets {
    by_alias: HashMap<SocketAddr, SocketAddr>,
    aliases: HashMap<ServiceId, Vec<SocketAddr>>,
}

impl Ingress {
    pub fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("navarch_xds_ingress");
        registry.register("connections", "Open connections to the ingress", self.0.connections.clone());
        registry.register("refused_connections", "Connections that reached no TLS server", self.0.refused.clone());
    }

    /// Replaces the endpoints of a service that may be dialled. Open connections stay, so that a pod can drain.
    pub fn set_targets(&self, zone: &str, service: &ServiceId, endpoints: impl IntoIterator<Item = SocketAddr>) {
        let new = Vec::from_iter(endpoints.into_iter().map(|endpoint| (alias(zone, service, endpoint), endpoint)));
        let Targets { by_alias, aliases } = &mut *self.0.targets.write();
        for old in aliases.remove(service).into_iter().flatten() {
            by_alias.remove(&old);
        }
        if !new.is_empty() {
            aliases.insert(service.clone(), new.iter().map(|(alias, _)| *alias).collect());
            by_alias.extend(new);
        }
    }

    /// Its connections end when the future is dropped.
    pub async fn serve(&self, listener: TcpListener) -> Infallible {
        // Each takes two files, of the quarter that xDS leaves.
        let limit = (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 16).min(MAX_CONNECTIONS) as usize;
        let mut connections = JoinSet::new();
        loop {
            self.0.connections.set(connections.len() as i64);
            tokio::select! {
                biased;
                Some(_) = connections.join_next() => {}
                accepted = listener.accept() => match accepted {
                    Ok(_) if connections.len() >= limit => _ = self.0.refused.inc(),
                    Ok((socket, peer)) => drop(connections.spawn(self.clone().carry(socket, peer))),
                    Err(error) => {
                        tracing::warn!("cannot accept a connection to the ingress: {error}");
                        tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                    }
                },
            }
        }
    }

    async fn carry(self, client: TcpStream, peer: SocketAddr) {
        tune(&client);
        let mut client = BufReader::with_capacity(512, client);
        // A load balancer's health check connects and says nothing.
        if !matches!(timeout(OPENING_TIME, client.fill_buf()).await, Ok(Ok([_, ..]))) {
            return;
        }
        match timeout(OPENING_TIME, self.open(&mut client)).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(mut server) => {
                // Either end sees for itself that the connection broke.
                copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER_BYTES, BUFFER_BYTES).await.ok();
            }
            Err(error) => {
                tracing::debug!(%peer, "the ingress refused a connection: {error}");
                self.0.refused.inc();
            }
        }
    }

    async fn open(&self, client: &mut BufReader<TcpStream>) -> io::Result<TcpStream> {
        let Some(alias) = read_request(client).await? else { return refuse(client, "400 Bad Request").await };
        let target = self.0.targets.read().by_alias.get(&alias).copied();
        let Some(target) = target else { return refuse(client, "403 Forbidden").await };
        let Ok(Ok(mut server)) = timeout(DIAL_TIME, TcpStream::connect(target)).await else {
            return refuse(client, "502 Bad Gateway").await;
        };
        tune(&server);
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        server.write_all(&read_hello(client).await?).await?;
        let mut first = [0];
        server.peek(&mut first).await?;
        if first != [TLS_HANDSHAKE] {
            return Err(io::Error::other(format!("{target} does not answer with TLS")));
        }
        Ok(server)
    }
}

/// Without these, calls would only be slower, and a dead peer noticed later.
fn tune(socket: &TcpStream) {
    socket.set_nodelay(true).ok();
    SockRef::from(socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE)).ok();
}

/// The address that a CONNECT request names, or `None` for any other request.
async fn read_request(client: &mut BufReader<TcpStream>) -> io::Result<Option<SocketAddr>> {
    let (mut limited, mut head) = (client.take(MAX_HEAD_BYTES), String::new());
    while !head.ends_with("\r\n\r\n") {
        if limited.read_line(&mut head).await? == 0 {
            return Ok(None);
        }
    }
    Ok(head.strip_prefix("CONNECT ").and_then(|rest| rest.split_once(" HTTP/1.")?.0.parse().ok()))
}

/// The first TLS record, whole.
async fn read_hello(client: &mut BufReader<TcpStream>) -> io::Result<Vec<u8>> {
    let mut header = [0; 5];
    client.read_exact(&mut header).await?;
    let length = usize::from(u16::from_be_bytes([header[3], header[4]]));
    if header[..2] != [TLS_HANDSHAKE, 3] || length > MAX_RECORD_BYTES {
        return Err(io::Error::other("the client does not speak TLS"));
    }
    let mut record = header.to_vec();
    record.resize(header.len() + length, 0);
    client.read_exact(&mut record[header.len()..]).await?;
    Ok(record)
}

async fn refuse(client: &mut BufReader<TcpStream>, status: &str) -> io::Result<TcpStream> {
    client.write_all(format!("HTTP/1.1 {status}\r\ncontent-length: 0\r\n\r\n").as_bytes()).await?;
    Err(io::Error::other(status.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELLO: &str = "\x16\x03\x01\x00\x02hi";
    const OK: &str = "HTTP/1.1 200 OK\r\n\r\n";

    fn service() -> ServiceId {
        ServiceId { mesh: "m".into(), tag: "cart".into() }
    }

    /// A server that sends `greeting`, and then whatever it is sent.
    async fn echo(greeting: &'static str) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (mut reader, mut writer) = socket.into_split();
                writer.write_all(greeting.as_bytes()).await.ok();
                tokio::io::copy(&mut reader, &mut writer).await.ok();
            }
        });
        address
    }

    async fn exchange(ingress: SocketAddr, target: SocketAddr, payload: &str) -> String {
        let (mut socket, mut answer) = (TcpStream::connect(ingress).await.unwrap(), Vec::new());
        socket.write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: a\r\n\r\n{payload}").as_bytes()).await.unwrap();
        socket.shutdown().await.ok();
        socket.read_to_end(&mut answer).await.ok();
        String::from_utf8(answer).unwrap()
    }

    #[tokio::test]
    async fn only_tls_passes_and_only_to_a_current_target_by_its_alias() {
        let (ingress, listener) = (Ingress::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let (address, serving) = (listener.local_addr().unwrap(), ingress.clone());
        tokio::spawn(async move { serving.serve(listener).await });
        let (secured, plain, unlisted) = (echo("").await, echo("hello").await, echo("").await);
        ingress.set_targets("east", &service(), [secured, plain]);
        let named = |endpoint| alias("east", &service(), endpoint);

        assert_eq!(exchange(address, named(secured), &format!("{HELLO}more")).await, format!("{OK}{HELLO}more"));
        assert_eq!(exchange(address, named(secured), "GET / HTTP/1.1\r\n\r\n").await, OK);
        assert_eq!(exchange(address, named(plain), HELLO).await, OK);
        for target in [secured, named(unlisted), alias("west", &service(), secured)] {
            assert!(exchange(address, target, "").await.starts_with("HTTP/1.1 403"), "{target}");
        }
        ingress.set_targets("east", &service(), []);
        assert!(exchange(address, named(secured), "").await.starts_with("HTTP/1.1 403"));
    }

    /// Replicas of different releases must agree on it.
    #[test]
    fn an_alias_never_changes() {
        assert_eq!(
            alias("east", &service(), "127.0.0.1:80".parse().unwrap()).to_string(),
            "[100::fa96:7b8f:e631:c980]:80"
        );
    }
}
