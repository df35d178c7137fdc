//! An etcd of one test's own, which knows its clients by their certificates.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::{SignedDuration, Timestamp};
use navarch_etcd::{Address, Entry, Error, Etcd, Reader, Tls, Writer, direct};
use navarch_pki::{Authority, Credential, Leaf, Usage};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{block_on, eventually, free_port};

const LIFETIME: SignedDuration = SignedDuration::from_hours(24);

pub struct Server {
    pub address: Address,
    pub authority: Arc<Authority>,
    /// Where it is to listen for peers over TLS, with the clients' authority.
    pub peer_port: Option<u16>,
    program: PathBuf,
    folder: TempDir,
    process: Option<Child>,
}

pub fn authority() -> Arc<Authority> {
    Authority::generate("etcd-ca", Timestamp::now(), LIFETIME).unwrap().into()
}

impl Server {
    /// Not yet started. `host` is an address of this machine.
    pub fn new(program: PathBuf, host: &str, authority: Arc<Authority>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let own = Leaf { usage: Usage::Peer, ..Leaf::server("etcd", [host]) };
        let Credential { certificate, key } = authority.issue(&own, Timestamp::now(), LIFETIME).unwrap();
        for (name, text) in [("ca.crt", authority.certificate()), ("own.crt", &certificate), ("own.key", &key)] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        Self {
            address: Address { host: host.into(), port: free_port() },
            authority,
            peer_port: None,
            program,
            folder,
            process: None,
        }
    }

    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    pub fn start(&mut self) {
        let (url, log) = (format!("https://{}", self.address), self.folder.path().join("log"));
        let mut command = Command::new(&self.program);
        command.current_dir(self.folder.path()).stderr(File::create(&log).unwrap());
        command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
        if let Some(port) = self.peer_port {
            command.args([&format!("--listen-peer-urls=https://127.0.0.1:{port}"), "--peer-client-cert-auth"]);
            command.args(["--peer-trusted-ca-file=ca.crt", "--peer-cert-file=own.crt", "--peer-key-file=own.key"]);
        } else {
            command.arg("--listen-peer-urls=http://127.0.0.1:0");
        }
        command.args(["--enable-grpc-gateway=false", "--client-cert-auth"]);
        command.args(["--trusted-ca-file=ca.crt", "--cert-file=own.crt", "--key-file=own.key"]);
        self.process = Some(command.args(["--heartbeat-interval=20", "--election-timeout=100"]).spawn().unwrap());
        eventually("etcd to answer", || {
            let answer = block_on(self.root().revision());
            answer.map_err(|error| anyhow::anyhow!("{error}\n{}", fs::read_to_string(&log).unwrap()))
        });
    }

    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
    }

    pub fn root(&self) -> Etcd {
        self.user("root")
    }

    pub fn user(&self, name: &str) -> Etcd {
        self.client(self.issue(name))
    }

    pub fn client(&self, credential: Credential) -> Etcd {
        self.client_at(std::slice::from_ref(&self.address), credential)
    }

    pub fn client_at(&self, addresses: &[Address], Credential { certificate, key }: Credential) -> Etcd {
        let tls = Tls { authority: self.authority.certificate().into(), certificate, key };
        block_on(async { Etcd::new(addresses, &tls, &direct()) }).unwrap()
    }

    pub fn revision(&self) -> i64 {
        block_on(self.root().revision()).unwrap()
    }

    /// A DataStore that asks for authentication to be turned on.
    pub fn data_store(&self, name: &str) -> Value {
        let pair = |Credential { certificate, key }: &Credential| json!({"certificate": {"content": STANDARD.encode(certificate)}, "privateKey": {"content": STANDARD.encode(key)}});
        let tls = json!({"certificateAuthority": pair(self.authority.credential()), "clientCertificate": pair(&self.issue("root"))});
        json!({
            "apiVersion": "kamaji.clastix.io/v1alpha1",
            "kind": "DataStore",
            "metadata": {"name": name, "annotations": {"navarch.io/enable-authentication": "true"}},
            "spec": {"driver": "etcd", "endpoints": [self.address.to_string()], "tlsConfig": tls},
        })
    }

    pub fn issue(&self, user: &str) -> Credential {
        self.authority.issue(&Leaf::client(user), Timestamp::now(), LIFETIME).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

pub fn entry(key: &str, value: &str) -> Entry {
    Entry { key: key.into(), value: value.into(), lease: None }
}

pub fn put(etcd: &Etcd, folder: &str, key: &str, value: &str) -> Result<(), Error> {
    block_on(Writer::new(etcd, folder).write(vec![entry(key, value)]))
}

pub fn drain(mut reader: Reader) -> Result<Vec<Entry>, Error> {
    let pages = std::iter::from_fn(|| block_on(reader.page()).transpose());
    Ok(pages.collect::<Result<Vec<_>, _>>()?.concat())
}

/// The keys and values in `folder`, as a JSON object.
pub fn read(etcd: &Etcd, folder: &str) -> Result<Value, Error> {
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    let entries = drain(block_on(Reader::open(etcd, folder))?)?;
    Ok(json!(BTreeMap::from_iter(entries.into_iter().map(|entry| (text(entry.key), text(entry.value))))))
}

#[track_caller]
pub fn assert_denied<T: std::fmt::Debug>(result: Result<T, Error>) {
    assert!(matches!(&result, Err(Error::Refused(why)) if why.contains("permission denied")), "{result:?}");
}
