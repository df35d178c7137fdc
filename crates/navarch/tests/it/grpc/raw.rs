//! A bare ADS client, for what `grpcio` cannot be made to do: reject a good response, or be thousands of clients.

use std::collections::HashMap;

use futures::stream;
use tokio::sync::mpsc;
use tonic::transport::{Certificate, Channel, ClientTlsConfig};
use tonic::{Streaming, client};

pub const LISTENERS: &str = "type.googleapis.com/envoy.config.listener.v3.Listener";
pub const ROUTES: &str = "type.googleapis.com/envoy.config.route.v3.RouteConfiguration";
pub const CLUSTERS: &str = "type.googleapis.com/envoy.config.cluster.v3.Cluster";
pub const ENDPOINTS: &str = "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment";
const PATH: &str = "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources";

#[derive(prost::Message)]
struct Request {
    #[prost(string, tag = "1")]
    version_info: String,
    #[prost(message, optional, tag = "2")]
    node: Option<Node>,
    #[prost(string, repeated, tag = "3")]
    resource_names: Vec<String>,
    #[prost(string, tag = "4")]
    type_url: String,
    #[prost(string, tag = "5")]
    response_nonce: String,
    #[prost(message, optional, tag = "6")]
    error_detail: Option<Error>,
}

#[derive(prost::Message)]
struct Node {
    #[prost(string, tag = "1")]
    id: String,
}

#[derive(prost::Message)]
struct Error {
    #[prost(string, tag = "2")]
    message: String,
}

#[derive(prost::Message)]
pub struct Response {
    #[prost(string, tag = "1")]
    version_info: String,
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub resources: Vec<Vec<u8>>,
    #[prost(string, tag = "4")]
    pub type_url: String,
    #[prost(string, tag = "5")]
    nonce: String,
}

pub struct Secure {
    pub authority: String,
    pub token: String,
}

/// One stream on a connection of its own, with at most one resource of each type.
pub struct Raw {
    requests: mpsc::Sender<Request>,
    responses: Streaming<Response>,
    names: HashMap<String, String>,
}

impl Raw {
    pub async fn connect(port: u16, node: &str, secure: Option<&Secure>) -> Self {
        let scheme = if secure.is_some() { "https" } else { "http" };
        let mut endpoint = Channel::from_shared(format!("{scheme}://127.0.0.1:{port}")).unwrap();
        let (requests, mut queue) = mpsc::channel(4);
        let mut call = tonic::Request::new(stream::poll_fn(move |context| queue.poll_recv(context)));
        if let Some(Secure { authority, token }) = secure {
            endpoint =
                endpoint.tls_config(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority))).unwrap();
            call.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        requests.send(Request { node: Some(Node { id: node.into() }), ..Request::default() }).await.unwrap();
        let mut grpc = client::Grpc::new(endpoint.connect().await.unwrap());
        grpc.ready().await.unwrap();
        let responses = grpc.streaming(call, PATH.parse().unwrap(), tonic_prost::ProstCodec::new()).await.unwrap();
        Self { requests, responses: responses.into_inner(), names: HashMap::new() }
    }

    pub async fn subscribe(&mut self, type_url: &str, name: &str) {
        self.names.insert(type_url.into(), name.into());
        let request = Request { type_url: type_url.into(), resource_names: vec![name.into()], ..Request::default() };
        self.requests.send(request).await.unwrap();
    }

    /// Takes the next response, and acknowledges it unless there is an objection.
    pub async fn receive(&mut self, objection: Option<&str>) -> Response {
        let response = self.responses.message().await.unwrap().unwrap();
        let answer = Request {
            version_info: if objection.is_some() { String::new() } else { response.version_info.clone() },
            node: None,
            resource_names: vec![self.names[&response.type_url].clone()],
            type_url: response.type_url.clone(),
            response_nonce: response.nonce.clone(),
            error_detail: objection.map(|message| Error { message: message.into() }),
        };
        self.requests.send(answer).await.unwrap();
        response
    }
}
