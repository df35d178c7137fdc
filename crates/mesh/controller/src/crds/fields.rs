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
    ("mtls", "Mutual TLS between applications, which navarch does not have. A backend here is refused."),
    ("tracing", NO_SIDECAR),
    ("logging", NO_SIDECAR),
    ("networking", NO_SIDECAR),
    ("routing", "How calls pass between zones."),
    ("routing.localityAwareLoadBalancing", "Has no effect: a client always prefers its own zone."),
    ("routing.zoneEgress", "Must not be true, since an egress needs mutual TLS."),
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
];

/// The schema of a kind's `spec` or `status`.
pub fn content(kind: Kind, description: &str) -> Value {
    let parts: &[(&str, Fields)] = match kind {
        Kind::Mesh => &[("", MESH)],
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
