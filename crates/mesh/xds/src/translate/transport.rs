//! The settings for TLS, and for dialling through an ingress. No key travels here: they name the bootstrap's files.

use std::net::SocketAddr;

use envoy_types::pb::envoy::config::core::v3 as base;
use envoy_types::pb::envoy::extensions::transport_sockets::http_11_proxy::v3::Http11ProxyUpstreamTransport;
use envoy_types::pb::envoy::extensions::transport_sockets::tls::v3 as tls;
use envoy_types::pb::envoy::r#type::matcher::v3::StringMatcher;
use envoy_types::pb::google::protobuf::{Any, BoolValue};

use super::inbound::matcher;
use super::namespace_of;
use super::resources::{packed, socket_address};
use crate::authorization::Glob;
use crate::security::{Library, PROVIDER, Transport};

const TLS: &str = "envoy.transport_sockets.tls";
const PROXY: &str = "envoy.transport_sockets.http_11_proxy";
const PROXY_ADDRESS: &str = "envoy.http11_proxy_transport_socket.proxy_address";

pub fn of_client(transport: Transport, library: Library, mesh: &str, service: &str) -> Option<base::TransportSocket> {
    // Any account of the service's namespace may serve it. A name without a namespace is open to the whole Mesh.
    let server = match namespace_of(service) {
        Some(namespace) => format!("spiffe://{mesh}/ns/{namespace}/**"),
        None => format!("spiffe://{mesh}/**"),
    };
    // gRPC's C core takes a Cluster for unchanged if only its use of a proxy differs. So with one, the name is there twice.
    let copies = if transport == Transport::Connect { 2 } else { 1 };
    let common_tls_context = Some(context(vec![matcher(&Glob(server)); copies]));
    let secured = socket(TLS, packed(&tls::UpstreamTlsContext { common_tls_context, ..Default::default() }));
    match transport {
        Transport::Plain | Transport::Refused => None,
        Transport::Tls => Some(secured),
        Transport::Connect => {
            let proxied = Http11ProxyUpstreamTransport { transport_socket: Some(secured), ..Default::default() };
            let config = packed(&proxied);
            // Java's library knows this socket only by the name of its type.
            let name = if library == Library::Java { config.type_url.clone() } else { PROXY.to_owned() };
            Some(socket(&name, config))
        }
    }
}

/// gRPC's servers match no names here, so authorization does that.
pub fn of_server() -> base::TransportSocket {
    let context = tls::DownstreamTlsContext {
        common_tls_context: Some(context(Vec::new())),
        require_client_certificate: Some(BoolValue { value: true }),
        ..Default::default()
    };
    socket(TLS, packed(&context))
}

/// The metadata of an endpoint that is dialled through `ingress`.
pub fn through(ingress: SocketAddr) -> base::Metadata {
    let address = packed(&socket_address(&ingress.ip().to_string(), ingress.port()));
    base::Metadata { typed_filter_metadata: [(PROXY_ADDRESS.to_owned(), address)].into(), ..Default::default() }
}

#[expect(deprecated, reason = "gRPC reads only the older list of names")]
fn context(peers: Vec<StringMatcher>) -> tls::CommonTlsContext {
    let files = tls::CertificateProviderPluginInstance { instance_name: PROVIDER.to_owned(), ..Default::default() };
    let validation = tls::CertificateValidationContext {
        ca_certificate_provider_instance: Some(files.clone()),
        match_subject_alt_names: peers,
        ..Default::default()
    };
    tls::CommonTlsContext {
        tls_certificate_provider_instance: Some(files),
        validation_context_type: Some(tls::common_tls_context::ValidationContextType::ValidationContext(validation)),
        ..Default::default()
    }
}

fn socket(name: &str, config: Any) -> base::TransportSocket {
    let config_type = Some(base::transport_socket::ConfigType::TypedConfig(config));
    base::TransportSocket { name: name.to_owned(), config_type }
}
