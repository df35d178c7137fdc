//! A connection to one etcd cluster. Each call has a time limit, and moves on to the next member if one is away.

use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fmt, io};

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use http::uri::{Authority, PathAndQuery};
use hyper_util::rt::TokioIo;
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Status};
use tonic_prost::ProstCodec;

use crate::Error;
use crate::proto::{Compare, Empty, KeyValue, Operation, Put, Range, RangeResponse, Txn, TxnResponse};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const CALL_LIMIT: Duration = Duration::from_secs(15);
/// A change to any user or role fails the calls that are in flight.
const STALE_AUTH: [&str; 2] = ["revision of auth store is old", "revision in header is old"];
const STALE_AUTH_TRIES: usize = 8;

/// Where one member listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// A DNS name, or an IP address without brackets.
    pub host: String,
    pub port: u16,
}

/// PEM text.
#[derive(Clone, PartialEq, Eq)]
pub struct Tls {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Opens the bytes to a member. TLS runs over them, from end to end.
pub type Dial = Arc<dyn Fn(Address) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> + Send + Sync>;

/// Dials over TCP.
pub fn direct() -> Dial {
    Arc::new(|Address { host, port }| {
        async move {
            let stream = TcpStream::connect((host, port)).await?;
            stream.set_nodelay(true)?;
            Ok(Box::new(stream) as Box<dyn Stream>)
        }
        .boxed()
    })
}

#[derive(Clone)]
pub struct Etcd {
    members: Arc<[(Address, Channel)]>,
    /// The member that answered last.
    preferred: Arc<AtomicUsize>,
}

impl Etcd {
    /// Nothing is sent until the first call.
    pub fn new(addresses: &[Address], tls: &Tls, dial: &Dial) -> Result<Self, Error> {
        Self::connect(addresses, Some(tls), dial)
    }

    /// For an etcd that serves `http://`.
    pub fn without_tls(addresses: &[Address], dial: &Dial) -> Result<Self, Error> {
        Self::connect(addresses, None, dial)
    }

    fn connect(addresses: &[Address], tls: Option<&Tls>, dial: &Dial) -> Result<Self, Error> {
        if addresses.is_empty() {
            return Err(Error::Misconfigured("there is no endpoint".into()));
        }
        let members = addresses.iter().map(|address| Ok((address.clone(), channel(address, tls, dial.clone())?)));
        Ok(Self { members: members.collect::<Result<_, Error>>()?, preferred: Arc::default() })
    }

    /// A client for each address alone, over the same connections.
    pub(crate) fn each_endpoint(&self) -> Vec<Self> {
        self.members.iter().map(|member| Self { members: [member.clone()].into(), preferred: Arc::default() }).collect()
    }

    pub(crate) async fn call<Q, A>(&self, method: &'static str, request: Q) -> Result<A, Error>
    where
        Q: Message + Clone + 'static,
        A: Message + Default + 'static,
    {
        let (first, mut faults) = (self.preferred.load(Ordering::Relaxed), Vec::new());
        for (index, (address, channel)) in self.members.iter().enumerate().cycle().skip(first).take(self.members.len())
        {
            let mut result = send(channel.clone(), method, request.clone()).await;
            for _ in 1..STALE_AUTH_TRIES {
                if !result
                    .as_ref()
                    .is_err_and(|status| STALE_AUTH.iter().any(|wording| status.message().contains(wording)))
                {
                    break;
                }
                result = send(channel.clone(), method, request.clone()).await;
            }
            match result {
                Err(status) if is_away(&status) => faults.push(format!("{address}: {}", cause(&status))),
                result => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return result.map_err(|status| Error::Refused(status.message().to_owned()));
                }
            }
        }
        Err(Error::Unreachable(faults.join("; ")))
    }

    pub(crate) async fn range(&self, range: Range) -> Result<RangeResponse, Error> {
        self.call("/etcdserverpb.KV/Range", range).await
    }

    pub(crate) async fn get(&self, key: &str) -> Result<Option<KeyValue>, Error> {
        Ok(self.range(Range::key(key)).await?.kvs.pop())
    }

    /// Whether any key lies in `folder`, which ends in a slash.
    pub async fn has_keys(&self, folder: &str) -> Result<bool, Error> {
        Ok(!self.range(Range { limit: 1, ..Range::folder(folder) }).await?.kvs.is_empty())
    }

    /// Deletes every key in `folder`, which ends in a slash.
    pub async fn clear(&self, folder: &str) -> Result<(), Error> {
        self.delete(Range::folder(folder)).await
    }

    pub(crate) async fn put(&self, put: Put) -> Result<(), Error> {
        self.call("/etcdserverpb.KV/Put", put).await.map(|Empty {}| ())
    }

    pub(crate) async fn delete(&self, range: Range) -> Result<(), Error> {
        self.call("/etcdserverpb.KV/DeleteRange", range).await.map(|Empty {}| ())
    }

    /// Does all of `success` if all of `compare` holds, and says whether it did.
    pub(crate) async fn txn(&self, compare: Vec<Compare>, success: Vec<Operation>) -> Result<bool, Error> {
        Ok(self.call::<_, TxnResponse>("/etcdserverpb.KV/Txn", Txn { compare, success }).await?.succeeded)
    }

    /// Whether both are one cluster. Cluster ids cannot tell: they follow from the members' URLs, and may repeat.
    pub async fn is_same(&self, other: &Self) -> Result<bool, Error> {
        let key = format!("navarch/v1/probes/{}", uuid::Uuid::new_v4());
        self.put(Put { key: key.clone().into(), ..Put::default() }).await?;
        let seen = other.get(&key).await;
        self.delete(Range::key(&key)).await?;
        Ok(seen?.is_some())
    }
}

fn channel(address: &Address, tls: Option<&Tls>, dial: Dial) -> Result<Channel, Error> {
    let unusable = |error: tonic::transport::Error| {
        Error::Misconfigured(format!("cannot set up a connection to {address}: {}", cause(&error)))
    };
    let endpoint = match tls {
        Some(tls) => {
            let tls = ClientTlsConfig::new()
                .domain_name(&address.host)
                .ca_certificate(Certificate::from_pem(&tls.authority))
                .identity(Identity::from_pem(&tls.certificate, &tls.key));
            Endpoint::from_shared(format!("https://{address}")).and_then(|endpoint| endpoint.tls_config(tls))
        }
        None => Endpoint::from_shared(format!("http://{address}")),
    };
    let endpoint = endpoint.map_err(unusable)?.connect_timeout(CONNECT_LIMIT);
    // Pings end a connection that has silently died, which would otherwise be used for ever.
    let endpoint = endpoint.http2_keep_alive_interval(CALL_LIMIT).keep_alive_timeout(CALL_LIMIT);
    let address = address.clone();
    Ok(endpoint.connect_with_connector_lazy(tower::service_fn(move |_| dial(address.clone()).map_ok(TokioIo::new))))
}

async fn send<Q, A>(channel: Channel, method: &'static str, request: Q) -> Result<A, Status>
where
    Q: Message + 'static,
    A: Message + Default + 'static,
{
    let mut grpc = tonic::client::Grpc::new(channel).max_decoding_message_size(usize::MAX);
    let call = async {
        grpc.ready().await.map_err(|error| Status::unavailable(cause(&error)))?;
        let path = PathAndQuery::from_static(method);
        Ok(grpc.unary(tonic::Request::new(request), path, ProstCodec::default()).await?.into_inner())
    };
    let silent = || Status::unavailable(format!("no answer within {} s", CALL_LIMIT.as_secs()));
    tokio::time::timeout(CALL_LIMIT, call).await.unwrap_or_else(|_| Err(silent()))
}

/// A status with a source was made on this side, from a broken connection.
fn is_away(status: &Status) -> bool {
    status.code() == Code::Unavailable || std::error::Error::source(status).is_some()
}

/// The innermost cause, which is the one that says what happened.
fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    let last = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    last.downcast_ref::<Status>().map_or_else(|| last.to_string(), |status| status.message().to_owned())
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        // These would split the API server's lists of servers.
        let authority = text.parse::<Authority>().ok().filter(|_| !text.contains(['@', ',', ';']));
        let address = authority.and_then(|authority| {
            Some(Self { host: authority.host().trim_matches(['[', ']']).to_owned(), port: authority.port_u16()? })
        });
        address.filter(|address| !address.host.is_empty()).ok_or_else(|| {
            Error::Misconfigured(format!("endpoint {text:?} is not host:port; write it without a scheme or a path"))
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_host_and_a_port() {
        for text in ["etcd.ns.svc:2379", "127.0.0.1:1", "[::1]:2379"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
        for text in ["", "etcd", ":2379", "https://etcd:2379", "etcd:2379/", "a,b:1", "me@etcd:1", "etcd:99999"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
