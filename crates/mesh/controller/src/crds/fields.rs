//! What `kubectl explain` says of each kind's content.
//!
//! The fields have no types and keep whatever is written in them, so describing one changes nothing about what is stored.

use serde_json::{Value, json};

use crate::kinds::Kind;

/// Each field's path and description. `[]` marks a list. A parent comes before its fields.
type Fields = &'static [(&'static str, &'static str)];

const NO_SIDECAR: &str = "Has no effect, since there is no sidecar.";
const SCOPE: &str = "What the key names: service or application. By default, a key with a colon is a service.";

const MESH: Fields = &[
    ("mtls", "Mutual TLS between applications."),
    ("mtls.enabledBackend", "The backend in use. Without one, calls are in plain text. Changing it replaces the root."),
    ("mtls.backends[]", "The authorities that may be enabled."),
    ("mtls.backends[].name", "Its name."),
    ("mtls.backends[].type", "builtin, for a root that navarch makes, or provided."),
    ("mtls.backends[].mode", "STRICT, the default, or PERMISSIVE for only the Services annotated navarch.io/mtls."),
    ("mtls.backends[].dpCert", "The workloads' certificates."),
    ("mtls.backends[].dpCert.rotation", "Their renewal, after four fifths of their life."),
    ("mtls.backends[].dpCert.rotation.expiration", "Their life. The default is 24h."),
    ("mtls.backends[].conf", "The root."),
    ("mtls.backends[].conf.caCert", "How a builtin root is made."),
    ("mtls.backends[].conf.caCert.RSAbits", "2048, 3072 or 4096 for an RSA key. The default is ECDSA on P-256."),
    ("mtls.backends[].conf.caCert.expiration", "Its life. The default is 10y."),
    ("mtls.backends[].conf.cert", "A provided certificate, followed by its issuers if it is not self-signed."),
    ("mtls.backends[].conf.key", "Its key. A hub moves an inline one into a Secret."),
    ("tracing", NO_SIDECAR),
    ("logging", NO_SIDECAR),
    ("networking", NO_SIDECAR),
    ("routing", "How calls pass between zones."),
    ("routing.localityAwareLoadBalancing", "Has no effect: a client always prefers its own zone."),
    ("routing.zoneEgress", "Must not be true, since no call is sent through an egress."),
];

const SOURCE: Fields = &[
    ("secret", "A Secret in navarch's namespace, with the entry value, or tls.crt and tls.key."),
    ("inline", "PEM, in base64."),
    ("inlineString", "PEM."),
];

const AUTHORIZATION: Fields = &[
    ("selector", "The servers that it protects. The default is all of the namespace."),
    ("selector.matchLabels", "A map of labels that their pods must have."),
    ("action", "ALLOW, the default, or DENY. Once an ALLOW policy selects a server, only what one allows is accepted."),
    ("rules[]", "The calls that it is about. A rule matches if all of its parts do, and {} matches every call."),
    ("rules[].from[]", "The callers, of which one must match."),
    ("rules[].from[].source", "A caller, who must pass each of these lists. * stands for anything."),
    ("rules[].from[].source.principals", "Identities, as MESH/ns/NAMESPACE/sa/ACCOUNT."),
    ("rules[].from[].source.notPrincipals", "Identities that it must not have."),
    ("rules[].from[].source.namespaces", "Namespaces."),
    ("rules[].from[].source.notNamespaces", "Namespaces that it must not be in."),
    ("rules[].to[]", "What is called, of which one must match."),
    ("rules[].to[].operation", "A call, which must pass each of these lists. * stands for anything."),
    ("rules[].to[].operation.services", "Full names of gRPC services, such as shop.Cart."),
    ("rules[].to[].operation.notServices", "Services that it must not be to."),
    ("rules[].to[].operation.methods", "Names of gRPC methods, such as Get."),
    ("rules[].to[].operation.notMethods", "Methods that it must not be to."),
    ("rules[].to[].operation.paths", "Both at once, as /SERVICE/METHOD."),
    ("rules[].to[].operation.notPaths", "Paths that it must not have."),
    ("rules[].to[].operation.ports", "Ports that the server itself listens on, not those of its Service."),
    ("rules[].to[].operation.notPorts", "Ports that it must not be to."),
    ("rules[].when[]", "Further conditions, which must all hold."),
    ("rules[].when[].key", "request.headers[NAME], source.principal, source.namespace or destination.port."),
    ("rules[].when[].values", "A list of values, of which it must have one."),
    ("rules[].when[].notValues", "A list of values that it must not have."),
];

const DATAPLANE: Fields = &[
    ("networking", "Where the instance is, and what it offers."),
    ("networking.address", "Its IP address. A DNS name is accepted, but no client is sent to one."),
    ("networking.advertisedAddress", "The IP address that clients in other zones are given instead."),
    ("networking.inbound[]", "The services that it offers, at least one."),
    ("networking.inbound[].port", "The port that clients call."),
    ("networking.inbound[].servicePort", "The application's own port, behind a proxy. Clients are not sent to it."),
    ("networking.inbound[].address", "An IP address for this port alone."),
    (
        "networking.inbound[].serviceAddress",
        "The application's own address, behind a proxy. Clients are not sent to it.",
    ),
    ("networking.inbound[].tags", "A map of the parameters that rules test. dubbo.io/service names the service."),
    ("networking.inbound[].health", "Its health. Without this, it counts as healthy."),
    ("networking.inbound[].health.ready", "true if it takes calls."),
    ("networking.inbound[].state", "Ready, the default, NotReady or Ignored. Only a Ready one gets calls."),
    ("networking.outbound", NO_SIDECAR),
    ("networking.admin", "A proxy's administration endpoint."),
    ("networking.admin.port", "Its port, which no client is given."),
    ("extensions", "A map of further text about the instance."),
    ("metrics", NO_SIDECAR),
    ("probes", NO_SIDECAR),
];

const INSIGHT: Fields = &[
    ("subscriptions[]", "Its latest streams, the oldest first."),
    ("subscriptions[].id", "Tells the stream from all others."),
    ("subscriptions[].controlPlaneInstanceId", "The replica of the xDS server that has or had the stream."),
    ("subscriptions[].connectTime", "When the stream was opened."),
    ("subscriptions[].disconnectTime", "When it ended. Absent while it is open."),
    ("subscriptions[].version", "What the client says of itself."),
    ("subscriptions[].version.userAgent", "Its gRPC library."),
    ("subscriptions[].status", "What has passed over the stream."),
    ("subscriptions[].status.lastUpdateTime", "When that last changed."),
    ("subscriptions[].status.total", "The counts of responses of all types."),
    ("subscriptions[].status.lds", "The counts of responses with listeners."),
    ("subscriptions[].status.rds", "The counts of responses with routes."),
    ("subscriptions[].status.cds", "The counts of responses with clusters."),
    ("subscriptions[].status.eds", "The counts of responses with endpoints."),
    ("subscriptions[].status.lastRejection", "The latest response that the client refused."),
    ("subscriptions[].status.lastRejection.type", "lds, rds, cds or eds."),
    ("subscriptions[].status.lastRejection.time", "When it was refused."),
    ("subscriptions[].status.lastRejection.message", "The client's reason."),
];

const COUNTS: Fields = &[
    ("responsesSent", "How many were sent, as a quoted number. Absent means none."),
    ("responsesAcknowledged", "How many of them the client accepted."),
    ("responsesRejected", "How many of them it refused."),
];

const PROXY: Fields = &[
    ("zone", "The zone that the proxy is in."),
    ("networking", "Where it listens."),
    ("networking.address", "Its address inside the zone."),
    ("networking.port", "Its port inside the zone."),
    ("networking.admin", "Its administration endpoint."),
    ("networking.admin.port", "That endpoint's port."),
];

const INGRESS: Fields = &[
    ("networking.advertisedAddress", "Its address as seen from other zones."),
    ("networking.advertisedPort", "Its port as seen from other zones."),
    ("availableServices", "A list of the services behind it. navarch stores it, and routes nothing by it."),
];

const MAPPING: Fields = &[
    ("zone", "The zone that it was written for. It has no effect."),
    ("interfaceName", "A gRPC service's full name, such as shop.Cart."),
    ("applicationNames", "A list of the applications that provide it."),
];

const METADATA: Fields = &[
    ("app", "The application's name."),
    ("revision", "Tells this set of services from the application's other ones."),
    ("services", "A map of its services, each with its params. navarch stores it, and routes nothing by it."),
];

const RULE: Fields = &[
    ("configVersion", "The version of Dubbo's rule format, such as v3.0."),
    ("enabled", "false turns the rule off. The default is true."),
];

const ROUTE: Fields = &[
    ("priority", "A whole number. Rules with a higher one run first."),
    ("force", "With true, a call fails where the rule leaves it no provider. Otherwise it falls back on others."),
    ("runtime", "Has no effect: rules are always applied to each call."),
];

const CONDITION_ROUTE: Fields = &[
    ("scope", SCOPE),
    ("key", "The service, as INTERFACE:VERSION:GROUP, or the application that makes the calls."),
    ("conditions", "A list of `WHEN => THEN`, such as `method=Get => version=v2`. Each narrows what the last left."),
];

const TAG_ROUTE: Fields = &[
    ("key", "The application whose providers are tagged."),
    ("tags[]", "The groups, of which a call chooses one with its attachment dubbo.tag."),
    ("tags[].name", "The tag."),
    ("tags[].addresses", "A list of the addresses of providers that have it."),
    ("tags[].match[]", "Providers that pass all of these tests have it too."),
];

const DYNAMIC_CONFIG: Fields = &[
    ("scope", SCOPE),
    ("key", "The service, as INTERFACE:VERSION:GROUP, or the application."),
    ("configs[]", "The settings. Of two that are alike in all else, the later wins."),
    ("configs[].side", "Whom the tests and an application key are about: provider, the default, or consumer."),
    ("configs[].enabled", "false turns this entry off."),
    ("configs[].type", "A label without effect."),
    ("configs[].parameters", "A map of timeout, retries, weight, loadbalance and hash.header, or METHOD.PARAMETER."),
    ("configs[].addresses", "A list of the addresses on that side to which it applies."),
    ("configs[].providerAddresses", "A list of the providers' addresses to which it applies."),
    ("configs[].applications", "A list of the applications on that side to which it applies."),
    ("configs[].services", "A list of the interfaces to which it applies."),
    ("configs[].match", "Further tests, which must all pass."),
    ("configs[].match.address", "Tests that side's address."),
    ("configs[].match.address.exact", "The very address."),
    ("configs[].match.address.wildcard", "An address in which * stands for anything."),
    ("configs[].match.address.cird", "A range such as 10.0.0.0/8. This is Dubbo's spelling."),
    ("configs[].match.address.cidr", "The same as cird."),
    ("configs[].match.service", "Tests the call's interface."),
    ("configs[].match.service.oneof[]", "One of these tests must pass."),
    ("configs[].match.application", "Tests that side's application."),
    ("configs[].match.application.oneof[]", "One of these tests must pass."),
    ("configs[].match.param[]", "Tests that side's parameters."),
];

const PARAMETER_TEST: Fields = &[("key", "The parameter, such as version."), ("value", "One test of its value.")];

const TEXT_TEST: Fields = &[
    ("exact", "Passes for this very text."),
    ("prefix", "Passes for text that starts with this."),
    ("wildcard", "Passes for text of this pattern, in which * stands for anything."),
    ("regex", "Passes for text that this RE2 expression matches as a whole."),
    ("empty", "If set, passes where there is no text."),
    ("noempty", "If set, passes for any text."),
];

const ZONE: Fields = &[("enabled", "false keeps other zones' calls out of it. The default is true.")];

const SUMMARY: Fields = &[
    ("version", "The version of this format, 1."),
    ("region", "The zone's region."),
    ("renewed", "When the heartbeat was sent, or the counts of clients were last confirmed."),
    ("silence", "Present while the zone sends no heartbeat."),
    ("silence.heartbeat", "The last one that it sent."),
    ("silence.dropped", "Whether its endpoints are dropped. Until then they are a last resort."),
    ("services[]", "The services that this part tells of."),
    ("services[].mesh", "The service's Mesh."),
    ("services[].tag", "Its value of dubbo.io/service."),
    ("services[].clients", "How many streams ask for it."),
    ("services[].groups[]", "Its ready endpoints, grouped by their tags."),
    ("services[].groups[].tags", "A map of the tags that they share, without the service and the zone."),
    ("services[].groups[].addresses", "A list of their addresses, as IP:PORT."),
    ("services[].ingress", "Where the zone's ingress is, as IP:PORT."),
    ("services[].behindIngress", "Groups like the others, of the addresses by which the ingress knows the pods."),
    ("requests", "For each Mesh with mutual TLS, the public key that the zone wants signed, and what it holds."),
    ("grants", "For each such Mesh, the certificate of the zone's key, and the roots to trust."),
];

/// The schema of a kind's `spec` or `status`.
pub fn content(kind: Kind, description: &str) -> Value {
    let parts: &[(&str, Fields)] = match kind {
        Kind::Mesh => &[("", MESH), ("mtls.backends[].conf.cert.", SOURCE), ("mtls.backends[].conf.key.", SOURCE)],
        Kind::Dataplane => &[("", DATAPLANE)],
        Kind::DataplaneInsight => &[
            ("", INSIGHT),
            ("subscriptions[].status.total.", COUNTS),
            ("subscriptions[].status.lds.", COUNTS),
            ("subscriptions[].status.rds.", COUNTS),
            ("subscriptions[].status.cds.", COUNTS),
            ("subscriptions[].status.eds.", COUNTS),
        ],
        Kind::ZoneIngress => &[("", PROXY), ("", INGRESS)],
        Kind::ZoneEgress => &[("", PROXY)],
        Kind::Mapping => &[("", MAPPING)],
        Kind::MetaData => &[("", METADATA)],
        Kind::ConditionRoute => &[("", RULE), ("", ROUTE), ("", CONDITION_ROUTE)],
        Kind::TagRoute => &[
            ("", RULE),
            ("", ROUTE),
            ("", TAG_ROUTE),
            ("tags[].match[].", PARAMETER_TEST),
            ("tags[].match[].value.", TEXT_TEST),
        ],
        Kind::DynamicConfig => &[
            ("", RULE),
            ("", DYNAMIC_CONFIG),
            ("configs[].match.service.oneof[].", TEXT_TEST),
            ("configs[].match.application.oneof[].", TEXT_TEST),
            ("configs[].match.param[].", PARAMETER_TEST),
            ("configs[].match.param[].value.", TEXT_TEST),
        ],
        Kind::Zone => &[("", ZONE)],
        Kind::ZoneIngressInsight | Kind::ZoneInsight | Kind::MeshInsight | Kind::Secret | Kind::DataSource => &[],
    };
    schema(description, parts)
}

pub fn authorization(description: &str) -> Value {
    let mut spec = schema(description, &[("", AUTHORIZATION)]);
    keep_nulls(&mut spec["properties"]["rules"]);
    spec
}

/// The API server would otherwise drop a bare `from:` before admission could refuse it.
fn keep_nulls(schema: &mut Value) {
    let object = if schema.get("items").is_some() { &mut schema["items"] } else { schema };
    let fields = object.get_mut("properties").and_then(Value::as_object_mut);
    for field in fields.into_iter().flat_map(|fields| fields.values_mut()) {
        field["nullable"] = json!(true);
        keep_nulls(field);
    }
}

pub fn summary(description: &str) -> Value {
    schema(description, &[("", SUMMARY)])
}

/// Each part is some fields, and the path that they lie beneath.
fn schema(description: &str, parts: &[(&str, Fields)]) -> Value {
    let mut root = json!({"description": description, KEEP: true});
    for (prefix, fields) in parts {
        for (path, description) in *fields {
            describe(&mut root, &format!("{prefix}{path}"), description);
        }
    }
    root
}

const KEEP: &str = "x-kubernetes-preserve-unknown-fields";

fn describe(parent: &mut Value, path: &str, description: &str) {
    let (first, rest) = path.split_once('.').unwrap_or((path, ""));
    let mut field = &mut parent["properties"][first.trim_end_matches("[]")];
    field[KEEP] = json!(true);
    if rest.is_empty() {
        field["description"] = json!(description);
    }
    if first.ends_with("[]") {
        field = &mut field["items"];
        field[KEEP] = json!(true);
    }
    if !rest.is_empty() {
        describe(field, rest, description);
    }
}
