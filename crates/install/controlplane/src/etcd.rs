//! One etcd member. Clients and peers alike must show a certificate from etcd's own authority.

use std::net::{IpAddr, SocketAddr};

use navarch_pki::{Algorithm, Authority, Leaf, Usage};

use crate::{Bundle, Component, Error, Program};

#[derive(Clone, Debug)]
pub struct Etcd {
    pub name: String,
    /// The DNS name or IPv4 address under which others reach it.
    pub host: String,
    pub bind_address: IpAddr,
    pub client_port: u16,
    pub peer_port: u16,
    pub data_dir: String,
}

impl Etcd {
    pub fn client_url(&self) -> String {
        format!("https://{}:{}", self.host, self.client_port)
    }

    /// Brings `bundle` up to date, and returns the authority that lets clients in.
    pub fn credentials(&self, bundle: &mut Bundle) -> Result<Authority, Error> {
        let hosts = [self.host.clone(), "localhost".to_owned(), "127.0.0.1".to_owned()];
        credentials(bundle, &self.name, &hosts, &hosts)
    }

    pub fn component(&self) -> Component {
        let listen = |port| format!("https://{}", SocketAddr::new(self.bind_address, port));
        let peer_url = format!("https://{}:{}", self.host, self.peer_port);
        Component::new(Program::Etcd)
            .flag("name", &self.name)
            .flag("data-dir", &self.data_dir)
            .flag("logger", "zap")
            .flag("listen-client-urls", listen(self.client_port))
            .flag("advertise-client-urls", self.client_url())
            .flag("listen-peer-urls", listen(self.peer_port))
            .flag("initial-advertise-peer-urls", &peer_url)
            .flag("initial-cluster", format!("{}={peer_url}", self.name))
            .flag("enable-grpc-gateway", false)
            // etcd holds every entry since its last snapshot in memory.
            .flag("snapshot-count", 10_000)
            .flag("client-cert-auth", true)
            .file("trusted-ca-file", "ca.crt")
            .file("cert-file", "server.crt")
            .file("key-file", "server.key")
            .flag("peer-client-cert-auth", true)
            .file("peer-trusted-ca-file", "ca.crt")
            .file("peer-cert-file", "peer.crt")
            .file("peer-key-file", "peer.key")
    }
}

/// Puts the authority of the etcd `name` into `bundle`, with the certificates that its members show clients and peers.
pub(crate) fn credentials(
    bundle: &mut Bundle,
    name: &str,
    hosts: &[String],
    peer_hosts: &[String],
) -> Result<Authority, Error> {
    // A starting API server opens some 200 connections, and ECDSA handshakes cost some builds of etcd 3.4 more
    // processor time than the API server's whole start.
    let authority = bundle.authority("ca", &format!("{name}-ca"), Algorithm::Rsa2048)?;
    bundle.leaf("server", &authority, &Leaf::server(name, hosts))?;
    bundle.leaf("peer", &authority, &Leaf { usage: Usage::Peer, ..Leaf::server(name, peer_hosts) })?;
    Ok(authority)
}
