//! Just enough of an xDS client to see what a zone tells, and to reject it.

use std::time::Duration;

use anyhow::Context;
use envoy_types::pb::envoy::config::core::v3::{Node, address::Address};
use envoy_types::pb::envoy::config::endpoint::v3::{ClusterLoadAssignment, LbEndpoint, lb_endpoint::HostIdentifier};
use envoy_types::pb::envoy::service::discovery::v3::aggregated_discovery_service_client::AggregatedDiscoveryServiceClient;
use envoy_types::pb::envoy::service::discovery::v3::{DiscoveryRequest, DiscoveryResponse};
use envoy_types::pb::google::rpc::Status;
use navarch_xds::ResourceType;
use prost::Message;
use tokio::sync::mpsc;
use tonic::Streaming;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

use crate::harness::block_on;

const PATIENCE: Duration = Duration::from_secs(30);

/// A stream that has asked for one service's endpoints, and has been answered.
pub struct Stream {
    requests: mpsc::UnboundedSender<DiscoveryRequest>,
    asked: DiscoveryRequest,
    answer: DiscoveryResponse,
    _responses: Streaming<DiscoveryResponse>,
}

pub fn plain(port: u16, node: &str, tag: &str) -> anyhow::Result<Stream> {
    open(Endpoint::from_shared(format!("http://127.0.0.1:{port}"))?, None, node, tag)
}

pub fn secure(address: &str, authority: &str, token: Option<&str>, tag: &str) -> anyhow::Result<Stream> {
    let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority));
    open(Endpoint::from_shared(format!("https://{address}"))?.tls_config(tls)?, token, "anyone.default", tag)
}

fn open(server: Endpoint, token: Option<&str>, node: &str, tag: &str) -> anyhow::Result<Stream> {
    let asked = DiscoveryRequest {
        node: Some(Node { id: node.into(), ..Node::default() }),
        type_url: ResourceType::Endpoint.url().into(),
        resource_names: vec![tag.into()],
        ..DiscoveryRequest::default()
    };
    let (requests, mut queued) = mpsc::unbounded_channel();
    requests.send(asked.clone())?;
    let mut request = tonic::Request::new(futures::stream::poll_fn(move |context| queued.poll_recv(context)));
    if let Some(token) = token {
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse()?);
    }
    let exchange = async {
        let mut client = AggregatedDiscoveryServiceClient::new(server.connect().await?);
        let mut responses = client.stream_aggregated_resources(request).await?.into_inner();
        let answer = responses.message().await?.context("the stream ended")?;
        Ok(Stream { requests, asked, answer, _responses: responses })
    };
    block_on(async { tokio::time::timeout(PATIENCE, exchange).await? })
}

impl Stream {
    /// `ZONE=ADDRESS` for each, by priority and then by name.
    pub fn endpoints(&self) -> anyhow::Result<String> {
        let resource = self.answer.resources.first().context("the answer is empty")?;
        let mut found = Vec::new();
        for group in ClusterLoadAssignment::decode(&resource.value[..])?.endpoints {
            let zone = group.locality.unwrap_or_default().zone;
            found.extend(
                group.lb_endpoints.into_iter().filter_map(host).map(|it| (group.priority, format!("{zone}={it}"))),
            );
        }
        found.sort();
        Ok(Vec::from_iter(found.into_iter().map(|(_, text)| text)).join(" "))
    }

    pub fn reject(&self, message: &str) {
        let error_detail = Some(Status { message: message.into(), ..Status::default() });
        let response_nonce = self.answer.nonce.clone();
        self.requests.send(DiscoveryRequest { response_nonce, error_detail, ..self.asked.clone() }).unwrap();
    }
}

fn host(endpoint: LbEndpoint) -> Option<String> {
    let HostIdentifier::Endpoint(endpoint) = endpoint.host_identifier? else { return None };
    let Address::SocketAddress(socket) = endpoint.address?.address? else { return None };
    Some(socket.address)
}
