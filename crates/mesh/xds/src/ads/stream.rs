//! One gRPC stream. A response is made only when the connection can take it, so there is no queue to grow.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use envoy_types::pb::envoy::service::discovery::v3::DiscoveryRequest;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, StreamExt};
use hyper::body::Incoming;
use tokio::time::{Instant, sleep_until, timeout};
use tonic::codec::{BufferSettings, Codec};
use tonic::server::{Grpc, StreamingService};
use tonic::{Request, Status, Streaming};
use tonic_prost::ProstCodec;

use super::authenticate;
use super::connection::Connection;
use super::session::{Response, Session};

const PATH: &str = "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources";
const MAX_REQUEST_BYTES: usize = 1 << 20;
const FIRST_REQUEST_TIME: Duration = Duration::from_secs(10);

pub async fn answer(
    connection: Arc<Connection>,
    request: http::Request<Incoming>,
) -> http::Response<tonic::body::Body> {
    if request.uri().path() != PATH {
        return Status::unimplemented("this server offers only StreamAggregatedResources of xDS v3").into_http();
    }
    Grpc::new(SmallBuffers).max_decoding_message_size(MAX_REQUEST_BYTES).streaming(Discovery(connection), request).await
}

struct Discovery(Arc<Connection>);

impl StreamingService<DiscoveryRequest> for Discovery {
    type Response = Response;
    type ResponseStream = BoxStream<'static, Result<Response, Status>>;
    type Future = BoxFuture<'static, Result<tonic::Response<Self::ResponseStream>, Status>>;

    fn call(&mut self, request: Request<Streaming<DiscoveryRequest>>) -> Self::Future {
        let connection = self.0.clone();
        Box::pin(async move {
            let stream = Stream::open(connection.clone(), request).await.inspect_err(|status| {
                tracing::debug!(peer = %connection.peer, "refusing an xDS stream: {}", status.message());
                connection.server.0.metrics.refused_streams.inc();
                connection.retire.notify_one();
            })?;
            let next =
                |mut stream: Box<Stream>| async move { Ok(stream.next().await?.map(|response| (response, stream))) };
            Ok(tonic::Response::new(stream::try_unfold(Box::new(stream), next).boxed()))
        })
    }
}

struct Stream {
    connection: Arc<Connection>,
    requests: Streaming<DiscoveryRequest>,
    session: Session,
    expiry: Option<Instant>,
}

impl Stream {
    async fn open(connection: Arc<Connection>, request: Request<Streaming<DiscoveryRequest>>) -> Result<Self, Status> {
        let credential = authenticate::credential(&connection, request.metadata())?;
        let shared = connection.clone();
        let turn = shared.opening.acquire().await.map_err(|_| Status::unavailable("the connection is closing"))?;
        let mut requests = request.into_inner();
        let first = timeout(FIRST_REQUEST_TIME, requests.message()).await;
        let first = first.map_err(|_| Status::deadline_exceeded("no request came"))??;
        let mut first = first.ok_or_else(|| Status::invalid_argument("no request came"))?;
        let registration = authenticate::register(&connection, credential, first.node.take()).await?;
        drop(turn);
        let expiry = registration.identity.valid_for.and_then(|time| Instant::now().checked_add(time));
        let mut session = Session::new(registration);
        session.receive(first)?;
        connection.admitted.fetch_add(1, Ordering::Relaxed);
        Ok(Self { connection, requests, session, expiry })
    }

    async fn next(&mut self) -> Result<Option<Response>, Status> {
        loop {
            if self.expiry.is_some_and(|expiry| expiry <= Instant::now()) {
                self.connection.retire.notify_one();
                return Err(Status::unavailable("it is time for the client to prove its identity again"));
            }
            if let Some(response) = self.session.respond() {
                return Ok(Some(response));
            }
            tokio::select! {
                biased;
                () = self.session.registration.disconnected() => return Err(Status::unavailable("the client's identity has changed")),
                request = self.requests.message() => match request? {
                    Some(request) => self.session.receive(request)?,
                    None => return Ok(None),
                },
                () = self.session.inbox.posted() => {}
                () = sleep_until(self.expiry.unwrap_or_else(Instant::now)), if self.expiry.is_some() => {}
            }
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.connection.admitted.fetch_sub(1, Ordering::Relaxed);
    }
}

/// tonic's default gives every stream 16 KiB of buffers, and most messages here are a few hundred bytes.
struct SmallBuffers;

type Prost = ProstCodec<Response, DiscoveryRequest>;

impl Codec for SmallBuffers {
    type Encode = Response;
    type Decode = DiscoveryRequest;
    type Encoder = <Prost as Codec>::Encoder;
    type Decoder = <Prost as Codec>::Decoder;

    fn encoder(&mut self) -> Self::Encoder {
        Prost::raw_encoder(BufferSettings::new(512, 16 << 10))
    }

    fn decoder(&mut self) -> Self::Decoder {
        Prost::raw_decoder(BufferSettings::new(512, 16 << 10))
    }
}
