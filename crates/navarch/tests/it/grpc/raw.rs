//! A bare ADS client, for what `grpcio` cannot be made to do: reject a good response, or be thousands of clients.

use std::collections::HashMap;

use envoy_types::pb::envoy::config::core::v3::Node;
use envoy_types::pb::envoy::service::discovery::v3::aggregated_discovery_service_client::AggregatedDiscoveryServiceClient;
use envoy_types::pb::envoy::service::discovery::v3::{DiscoveryRequest as Request, DiscoveryResponse as Response};
use envoy_types::pb::google::protobuf::value::Kind;
use envoy_types::pb::google::protobuf::{Struct, Value};
use envoy_types::pb::google::rpc::Status;
use futures::stream;
use tokio::sync::mpsc;
use tonic::Streaming;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};

pub const LISTENERS: &str = "type.googleapis.com/envoy.config.listener.v3.Listener";
pub const ROUTES: &str = "type.googleapis.com/envoy.config.route.v3.RouteConfiguration";
pub const CLUSTERS: &str = "type.googleapis.com/envoy.config.cluster.v3.Cluster";
pub const ENDPOINTS: &str = "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment";

pub struct Secure {
    pub authority: String,
    pub token: String,
    /// Shown in place of the token. The client then says that it can do mutual TLS with servers too.
    pub certificate: Option<Identity>,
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
        let mut node = Node { id: node.into(), ..Node::default() };
        if let Some(Secure { authority, token, certificate }) = secure {
            let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority));
            if let Some(certificate) = certificate {
                tls = tls.identity(certificate.clone());
                let features = Value { kind: Some(Kind::StringValue("mtls,connect".into())) };
                node.metadata = Some(Struct { fields: [("navarch.io/features".into(), features)].into() });
            }
            endpoint = endpoint.tls_config(tls).unwrap();
            call.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        requests.send(Request { node: Some(node), ..Request::default() }).await.unwrap();
        let mut client = AggregatedDiscoveryServiceClient::new(endpoint.connect().await.unwrap());
        let responses = client.stream_aggregated_resources(call).await.unwrap();
        Self { requests, responses: responses.into_inner(), names: HashMap::new() }
    }

    pub async fn subscribe(&mut self, type_url: &str, name: &str) {
        self.names.insert(type_url.into(), name.into());
        let request = Request { type_url: type_url.into(), resource_names: vec![name.into()], ..Request::default() };
        self.requests.send(request).await.unwrap();
    }

    /// Takes the next response, and acknowledges it unless there is an objection. `None` once the stream has ended.
    pub async fn receive(&mut self, objection: Option<&str>) -> Option<Response> {
        let response = self.responses.message().await.ok()??;
        let answer = Request {
            version_info: if objection.is_some() { String::new() } else { response.version_info.clone() },
            resource_names: vec![self.names[&response.type_url].clone()],
            type_url: response.type_url.clone(),
            response_nonce: response.nonce.clone(),
            error_detail: objection.map(|message| Status { message: message.into(), ..Status::default() }),
            ..Request::default()
        };
        self.requests.send(answer).await.ok()?;
        Some(response)
    }
}
