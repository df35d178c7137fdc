//! What every long-running command has: a log, health endpoints, clients that follow their kubeconfig, and a clean stop.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::Context;
use navarch_pki::Validity;
use navarch_runtime::kubeconfig::Following;
use navarch_runtime::{Client, Health};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::exit::bad_input;
use crate::logging;

#[derive(clap::Args)]
#[group(id = "daemon")]
pub struct Flags {
    /// Where to serve /healthz, /readyz and /metrics, over plain HTTP
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    metrics_listen: SocketAddr,
}

pub struct Daemon {
    pub health: Health,
    /// Cancelled by the first SIGTERM or SIGINT during [`run`](Self::run).
    pub stop: CancellationToken,
    /// Of the health endpoints.
    pub address: SocketAddr,
    listener: TcpListener,
    followers: JoinSet<Infallible>,
}

impl Daemon {
    pub async fn start(flags: &Flags) -> anyhow::Result<Self> {
        logging::init()?;
        raise_file_limit();
        let listener = bind(flags.metrics_listen, "--metrics-listen").await?;
        let (health, stop) = (Health::default(), CancellationToken::new());
        Ok(Self { health, stop, address: listener.local_addr()?, listener, followers: JoinSet::new() })
    }

    /// A client that takes up renewed certificates. Their expiry is published as that of `credential`.
    pub async fn connect(
        &mut self,
        credential: &'static str,
        kubeconfig: Option<PathBuf>,
        context: Option<String>,
    ) -> anyhow::Result<Client> {
        let following = Following::open(kubeconfig, context).await.map_err(bad_input)?;
        let (client, health) = (following.client.clone(), self.health.clone());
        self.followers.spawn(following.follow(move |certificate| publish_expiry(&health, credential, certificate)));
        Ok(client)
    }

    /// Runs `work`, which must end soon after [`stop`](Self::stop) is cancelled.
    pub async fn run(self, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
        let Self { health, stop, listener, followers: _followers, .. } = self;
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let signals = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            tracing::info!("stopping");
            stop.cancel();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            result = work => result,
            result = signals => result,
            never = health.serve(listener) => match never {},
        }
    }
}

/// Each client and each watch takes a file descriptor, and the usual soft limit is 1024.
pub fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}

pub fn publish_expiry(health: &Health, credential: &str, certificate: &str) {
    health.expires(credential, Validity::of(certificate).ok().map(|validity| validity.end));
}

/// As in Kubernetes' own programs, `0.0.0.0` and `::` both stand for every address of either family.
pub async fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let listener = match address.ip().is_unspecified() {
        true => any_address(address.port()).and_then(|socket| socket.listen(1024)),
        false => TcpListener::bind(address).await,
    };
    listener.with_context(|| format!("cannot listen on {address} (choose another with {flag})"))
}

fn any_address(port: u16) -> io::Result<TcpSocket> {
    let (socket, address) = match TcpSocket::new_v6() {
        // A kernel that was started without IPv6.
        Err(error) if Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) => {
            (TcpSocket::new_v4()?, SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)))
        }
        socket => {
            let socket = socket?;
            SockRef::from(&socket).set_only_v6(false)?;
            (socket, (Ipv6Addr::UNSPECIFIED, port).into())
        }
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

/// In a pod, its name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The socket never listens, so nothing can reach it.
    #[test]
    fn any_address_is_of_both_families() {
        let socket = any_address(0).unwrap();
        assert_eq!(socket.local_addr().unwrap().is_ipv6(), TcpSocket::new_v6().is_ok());
        assert!(!SockRef::from(&socket).only_v6().unwrap_or(false));
    }
}
