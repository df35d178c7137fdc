//! From a stream's credential and its first request to an identity.

use std::net::SocketAddr;
use std::time::Duration;

use envoy_types::pb::envoy::config::core::v3 as base;
use envoy_types::pb::google::protobuf::value::Kind;
use tonic::Status;
use tonic::metadata::MetadataMap;

use super::clients::Registration;
use super::connection::Connection;
use crate::{ClientCredential, Features, Identity, Node, Refusal, Tags};

const IDENTIFY_TIME: Duration = Duration::from_secs(20);
const MAX_METADATA_BYTES: usize = 16 << 10;
const MAX_NAME_CHARS: usize = 512;

/// A token counts only over TLS, and only from a client without a certificate.
pub fn credential(connection: &Connection, metadata: &MetadataMap) -> Result<ClientCredential, Status> {
    let token = || {
        let token = metadata.get("authorization")?.to_str().ok()?.strip_prefix("Bearer ")?.trim();
        (!token.is_empty()).then(|| ClientCredential::Token(token.to_owned()))
    };
    connection.credential.clone().or_else(token).ok_or_else(|| {
        Status::unauthenticated(format!(
            "the xDS server needs a client certificate or a token; gRPC sends a bootstrap file's token only with {}=true",
            crate::TOKEN_VARIABLE
        ))
    })
}

pub async fn register(
    connection: &Connection,
    credential: ClientCredential,
    node: Option<base::Node>,
) -> Result<Registration, Status> {
    let node = read(node.unwrap_or_default())?;
    let answer =
        tokio::time::timeout(IDENTIFY_TIME, connection.server.0.authenticator.identify(&credential, &node)).await;
    match answer.map_err(|_| Status::unavailable("the client could not be identified in time"))? {
        Ok(identity) => {
            let features = Features::declared(&node.metadata, &node.user_agent);
            let identity = with_defaults(Identity { features, ..identity }, connection.peer);
            Ok(Registration::new(connection.server.clone(), identity, node, connection.peer))
        }
        Err(Refusal::Unauthenticated(cause)) => Err(Status::unauthenticated(cause)),
        Err(Refusal::Forbidden(cause)) => Err(Status::permission_denied(cause)),
        Err(Refusal::Unavailable(cause)) => Err(Status::unavailable(cause)),
    }
}

fn with_defaults(mut identity: Identity, peer: SocketAddr) -> Identity {
    identity.parameters.entry("host".to_owned()).or_insert_with(|| peer.ip().to_canonical().to_string());
    identity.parameters.entry("dubbo.io/zone".to_owned()).or_insert_with(|| identity.zone.clone());
    identity
}

fn read(node: base::Node) -> Result<Node, Status> {
    let text = |kind| match kind {
        Kind::StringValue(text) => Some(text),
        Kind::NumberValue(number) => Some(number.to_string()),
        Kind::BoolValue(value) => Some(value.to_string()),
        Kind::NullValue(_) | Kind::StructValue(_) | Kind::ListValue(_) => None,
    };
    let fields = node.metadata.unwrap_or_default().fields.into_iter();
    let metadata = Tags::from_iter(fields.filter_map(|(key, value)| Some((key, text(value.kind?)?))));
    if metadata.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_METADATA_BYTES {
        return Err(Status::invalid_argument(format!("node.metadata holds more than {MAX_METADATA_BYTES} bytes")));
    }
    let version = match node.user_agent_version_type {
        Some(base::node::UserAgentVersionType::UserAgentVersion(version)) => version,
        _ => String::new(),
    };
    // These end up in logs, tables and objects.
    let tidy = |text: &str| text.trim().chars().filter(|c| !c.is_control()).take(MAX_NAME_CHARS).collect();
    Ok(Node {
        id: tidy(&node.id),
        zone: tidy(&node.locality.unwrap_or_default().zone),
        metadata,
        user_agent: tidy(&format!("{} {version}", node.user_agent_name)),
    })
}
