//! Each case is a pod and its Services, given as changes to one plain pair.

use futures::FutureExt;
use serde_json::{Value, json};

use super::pod::Pod;
use super::*;
use crate::kinds::Kind;

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

fn changed(base: &str, change: &str) -> String {
    let mut object = yaml(base);
    json_patch::merge(&mut object, &yaml(change));
    object.to_string()
}

fn pod(change: &str) -> Pod {
    let base = "
        metadata: {name: web-1, namespace: shop, uid: u1, labels: {app: web}, annotations: {dubbo.io/xds-enable: enabled}}
        spec: {containers: [{name: main, ports: [{name: rpc, containerPort: 8080}]}]}
        status: {podIP: 10.0.0.1}";
    Pod::decode(&changed(base, change)).unwrap()
}

fn service(change: &str) -> Arc<Service> {
    let base =
        "{metadata: {name: web, namespace: shop}, spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}}";
    Service::decode(&changed(base, change)).unwrap().into()
}

fn conversion() -> Conversion {
    Conversion { zone: "east".into(), system_namespace: "shop".into(), disregarded_keys: vec!["revision".into()] }
}

fn convert(conversion: &Conversion, pod_change: &str, services: &[&str]) -> Result<Value, Error> {
    let pod = pod(pod_change);
    let pod = pod.member().unwrap();
    let services = conversion.selecting(pod, services.iter().map(|change| service(change)).collect());
    conversion.dataplane(pod, &services, "work").map(|dataplane| json!(dataplane))
}

/// Compares what each inbound has at `pointer`, or else a part of the error.
#[track_caller]
fn check(pod: &str, services: &[&str], pointer: &str, expected: &str) {
    match convert(&conversion(), pod, services) {
        Ok(spec) => {
            let show = |inbound: &Value| match inbound.pointer(pointer) {
                Some(Value::String(text)) => text.clone(),
                found => found.map_or("-".to_owned(), Value::to_string),
            };
            let inbounds = spec["networking"]["inbound"].as_array().unwrap();
            assert_eq!(Vec::from_iter(inbounds.iter().map(show)).join(" "), expected);
        }
        Err(error) => assert!(expected.strip_prefix('!').is_some_and(|it| error.to_string().contains(it)), "{error}"),
    }
}

const SERVICE: &str = "/tags/dubbo.io~1service";

#[test]
fn a_whole_dataplane_has_exactly_these_fields() {
    let pod = "
        metadata: {labels: {track: b, blank: '', dubbo.io/own: x, k8s.dubbo.io/own: x}}
        spec: {containers: [{name: main, ports: [{name: rpc, containerPort: 7000}]}, {name: aux, ports: [{containerPort: 7001}]}]}
        status: {containerStatuses: [{name: main, ready: true}, {name: aux, ready: false}]}";
    let service = "spec: {ports: [{port: 1, targetPort: rpc, appProtocol: Triple}, {port: 2, targetPort: 7001}]}";
    let tags = |port: u16, protocol: &str| {
        json!({
            "app": "web", "track": "b", "dubbo.io/service": format!("web_shop_svc_{port}"), "dubbo.io/protocol": protocol,
            "dubbo.io/zone": "east", "k8s.dubbo.io/namespace": "shop", "k8s.dubbo.io/service-name": "web",
            "k8s.dubbo.io/service-port": port.to_string(),
        })
    };
    let inbound = json!([
        {"port": 7000, "health": {"ready": true}, "tags": tags(1, "triple")},
        {"port": 7001, "health": {}, "state": "NotReady", "tags": tags(2, "tcp")},
    ]);
    assert_eq!(
        convert(&conversion(), pod, &[service]),
        Ok(json!({"networking": {"address": "10.0.0.1", "inbound": inbound}}))
    );
}

#[test]
fn the_first_true_annotation_chooses_the_kind() {
    let kind = |annotations: &str| {
        let pod = pod(&format!("metadata: {{annotations: {{{annotations}}}}}"));
        pod.member.map(|member| member.map(|it| it.kind)).ok()
    };
    assert_eq!(kind("dubbo.io/ingress: 'true', dubbo.io/egress: bad"), Some(Some(Kind::ZoneIngress)));
    assert_eq!(kind("dubbo.io/ingress: disabled, dubbo.io/egress: enabled"), Some(Some(Kind::ZoneEgress)));
    assert_eq!(kind("dubbo.io/sidecar-injected: 'true', dubbo.io/xds-enable: null"), Some(Some(Kind::Dataplane)));
    assert_eq!(kind("dubbo.io/xds-enable: 'false'"), Some(None));
    assert_eq!(kind("dubbo.io/xds-enable: Enabled"), None);
    assert_eq!(kind("dubbo.io/xds-enable: null, navarch.io/mesh-relay: enabled"), None);
    assert_eq!(kind("dubbo.io/egress: ''"), None);
}

#[test]
fn a_pod_without_an_address_or_that_has_ended_has_no_dataplane() {
    let is_present = |status: &str| pod(&format!("status: {status}")).member().unwrap().is_present();
    assert!(is_present("{phase: Failed, reason: Other}"));
    for status in ["{podIP: null}", "{phase: Succeeded}", "{phase: Failed, reason: Evicted}"] {
        assert!(!is_present(status), "{status}");
    }
}

#[test]
fn the_pods_annotation_names_the_mesh_before_the_namespaces_and_no_label_does() {
    assert_eq!([mesh_name("a", "b"), mesh_name("", "b"), mesh_name("", "")], ["a", "b", "default"]);
    assert_eq!(&*pod("metadata: {labels: {dubbo.io/mesh: a}}").mesh, "");
}

#[test]
fn services_select_by_their_whole_selector_unless_ignored() {
    for unselecting in
        ["spec: {selector: null}", "spec: {selector: {tier: x}}", "metadata: {annotations: {dubbo.io/ignore: enabled}}"]
    {
        check("{}", &[unselecting], SERVICE, "work_shop_svc");
    }
    check("{}", &["metadata: {annotations: {dubbo.io/ignore: 'false'}}"], SERVICE, "web_shop_svc_80");
}

#[test]
fn there_is_an_inbound_for_each_tcp_port_in_order() {
    let ports = "spec: {ports: [{port: 3, targetPort: 8080}, {port: 2, protocol: UDP}, {port: 1, protocol: TCP, targetPort: 8080}]}";
    let external = "{metadata: {name: x}, spec: {type: ExternalName}}";
    check("{}", &["metadata: {name: a}", ports, external], SERVICE, "a_shop_svc_80 web_shop_svc_3 web_shop_svc_1");
    check("{}", &["metadata: {name: a}", ports], "/port", "8080 8080 8080");
    check("{}", &[external], "", "!none of the Services that select the pod (x)");
}

#[test]
fn a_named_target_is_the_first_tcp_port_of_that_name_in_a_container() {
    let pod = "spec:
        initContainers: [{name: init, ports: [{name: early, containerPort: 1}]}]
        containers:
        - {name: a, ports: [{name: p, containerPort: 2, protocol: UDP}]}
        - {name: b, ports: [{name: p, containerPort: 3}]}
        - {name: c, ports: [{name: p, containerPort: 4}]}";
    check(pod, &["spec: {ports: [{port: 80, targetPort: early}, {port: 81, targetPort: p}]}"], "/port", "3");
    check(pod, &["spec: {ports: [{port: 80, targetPort: early}]}"], "", "!has a TCP port whose target the pod has");
}

#[test]
fn a_numeric_target_is_used_as_given() {
    check("{}", &["spec: {ports: [{port: 80, targetPort: 99}, {port: 81}]}"], "/port", "99 81");
}

#[test]
fn only_a_headless_service_names_the_instance_and_only_a_named_zone_the_zone() {
    check("{}", &["spec: {clusterIP: None}", "{}"], "/tags/dubbo.io~1instance", "web-1 -");
    let spec = convert(&Conversion::default(), "{}", &["{}"]).unwrap();
    assert_eq!(spec["networking"]["inbound"][0]["tags"].get(tag::ZONE), None);
}

#[test]
fn the_protocol_is_a_known_app_protocol_or_the_annotation_or_tcp() {
    let protocol = |declared: &str, annotated: &str, expected| {
        let service = format!(
            "{{metadata: {{annotations: {{80.service.dubbo.io/protocol: '{annotated}'}}}}, \
              spec: {{ports: [{{port: 80, appProtocol: '{declared}'}}]}}}}"
        );
        check("{}", &[&service], "/tags/dubbo.io~1protocol", expected);
    };
    protocol("HTTP2", "kafka", "http2");
    protocol("kubernetes.io/h2c", "GRPC", "grpc");
    protocol("mysql", "", "tcp");
    protocol("", "mysql", "!\"mysql\" is not one of");
}

#[test]
fn an_inbound_is_unready_with_its_container_its_sidecar_or_its_pods_end() {
    let state = |pod: &str, expected| check(pod, &["{}"], "/state", expected);
    state("{}", "-");
    state("status: {containerStatuses: [{name: main, ready: false}]}", "NotReady");
    state("status: {containerStatuses: [{name: other, ready: false}]}", "-");
    state("status: {containerStatuses: [{name: main, ready: true}, {name: dubbo-sidecar, ready: false}]}", "NotReady");
    state("metadata: {deletionTimestamp: '2030-01-01T00:00:00Z'}", "NotReady");
    state("status: {conditions: [{type: Ready, status: 'False'}]}", "-");
}

#[test]
fn an_undeclared_port_follows_the_ready_condition() {
    let state = |pod: &str, expected| check(pod, &["spec: {ports: [{port: 99}]}"], "/state", expected);
    state("status: {containerStatuses: [{name: main, ready: false}]}", "-");
    state("status: {conditions: [{type: Ready, status: 'False'}]}", "NotReady");
    state("status: {conditions: [{type: Ready, status: 'True'}]}", "-");
}

#[test]
fn a_match_by_disregarded_keys_is_ignored_whatever_its_readiness() {
    let pod = "{metadata: {labels: {revision: a}}, status: {containerStatuses: [{name: main, ready: false}]}}";
    let services = ["spec: {selector: {revision: a}}", "spec: {selector: {revision: b}}"];
    check(pod, &services, "/state", "NotReady Ignored");
    check("{}", &services[1..], "/health", "{}");
}

#[test]
fn a_pod_without_services_has_one_inbound_on_the_reserved_port() {
    let tags = json!({
        "app": "web", "dubbo.io/own": "x", "dubbo.io/service": "work_shop_svc", "dubbo.io/protocol": "tcp",
        "dubbo.io/instance": "web-1", "dubbo.io/zone": "east", "k8s.dubbo.io/namespace": "shop",
    });
    let inbound = json!({"port": 49151, "health": {"ready": true}, "tags": tags});
    check("metadata: {labels: {dubbo.io/own: x, dubbo.io/protocol: grpc, blank: ''}}", &[], "", &inbound.to_string());
    check("status: {containerStatuses: [{name: any, ready: false}]}", &[], "/state", "NotReady");
    check("metadata: {deletionTimestamp: '2030-01-01T00:00:00Z'}", &[], "/state", "-");
}

#[test]
fn the_admin_port_is_a_number() {
    let with = |port: &str| format!("metadata: {{annotations: {{dubbo.io/envoy-admin-port: '{port}'}}}}");
    assert_eq!(convert(&conversion(), &with("9901"), &[]).unwrap()["networking"]["admin"], json!({"port": 9901}));
    for port in ["-1", "+1", "x", "4294967296"] {
        check(&with(port), &[], "", "!set it to a port number");
    }
}

#[test]
fn the_workload_comes_from_the_owners_in_order() {
    let name = |owners: &str| {
        let owners_of = async |owner: Owner| match owner.name.split_once("-of-") {
            Some((_, kind)) => Ok(vec![Owner { kind: kind.into(), name: "top".into() }]),
            None if owner.name == "gone" => Err(()),
            None => Ok(Vec::new()),
        };
        let pod = pod(&format!("metadata: {{ownerReferences: [{owners}]}}"));
        workload(pod.member().unwrap(), owners_of).now_or_never().unwrap().unwrap_or("!".into())
    };
    assert_eq!(name(""), "web-1");
    assert_eq!(name("{kind: ReplicaSet, name: a-of-Deployment}"), "top");
    assert_eq!(name("{kind: Job, name: a-of-CronJob}"), "top");
    assert_eq!(name("{kind: ReplicaSet, name: alone}"), "alone");
    assert_eq!(name("{kind: Job, name: a-of-Deployment}"), "web-1");
    assert_eq!(name("{kind: ReplicaSet, name: a-of-Rollout}, {kind: StatefulSet, name: db}"), "db");
    assert_eq!(name("{kind: Job, name: gone}"), "!");
}

fn proxy(annotations: &str, services: &[&str], node: &str, stored: &str) -> Result<Value, Error> {
    let pod = pod(&format!("metadata: {{annotations: {{{annotations}}}}}"));
    let pod = pod.member().unwrap();
    let services = conversion().selecting(pod, services.iter().map(|change| service(change)).collect());
    conversion().proxy(pod, &services, &yaml(node), yaml(stored))
}

#[test]
fn only_an_egress_gets_the_zone_and_other_fields_survive() {
    let egress = proxy("dubbo.io/egress: enabled, dubbo.io/envoy-admin-port: '9'", &["{}"], "{}", "null");
    assert_eq!(egress, Ok(yaml("{zone: east, networking: {address: 10.0.0.1, port: 8080, admin: {port: 9}}}")));
    let ingress = proxy("dubbo.io/ingress: enabled", &["{}"], "{}", "{availableServices: [{}], networking: {port: 1}}");
    assert_eq!(ingress, Ok(yaml("{availableServices: [{}], networking: {address: 10.0.0.1, port: 8080}}")));
}

#[test]
fn a_proxy_needs_the_system_namespace_one_service_and_one_inbound() {
    let egress = |services: &[&str]| proxy("dubbo.io/egress: enabled", services, "{}", "{}").unwrap_err();
    assert_eq!([egress(&[]), egress(&["{}", "{}"])], [Error::ServiceCount(0), Error::ServiceCount(2)]);
    assert_eq!(egress(&["spec: {ports: [{port: 1}, {port: 2}]}"]), Error::InboundCount(2));
    let elsewhere = pod("metadata: {namespace: other}");
    let outcome = conversion().proxy(elsewhere.member().unwrap(), &[], &Value::Null, Value::Null);
    assert_eq!(outcome, Err(Error::OutsideSystemNamespace("shop".into())));
}

#[test]
fn an_ingress_advertises_its_annotations_or_its_services_address() {
    let advertised = |annotations: &str, service: &str, addresses: &str| {
        let node = format!("status: {{addresses: [{addresses}]}}");
        let spec = proxy(&format!("dubbo.io/ingress: enabled{annotations}"), &[service], &node, "{}")?;
        Ok(format!("{} {}", spec["networking"]["advertisedAddress"], spec["networking"]["advertisedPort"]))
    };
    let balanced =
        |entries: &str| format!("{{spec: {{type: LoadBalancer}}, status: {{loadBalancer: {{ingress: [{entries}]}}}}}}");
    let (address, port) = (", dubbo.io/ingress-public-address: gate", ", dubbo.io/ingress-public-port: '7'");
    let on_nodes = "spec: {type: NodePort, ports: [{port: 80, nodePort: 30080}]}";
    let (internal, external) = ("{type: InternalIP, address: in}", "{type: ExternalIP, address: out}");
    for (outcome, expected) in [
        (advertised(&format!("{address}{port}"), &balanced("{ip: a}"), ""), Ok("\"gate\" 7")),
        (advertised(address, "{}", ""), Err(Error::HalfAnAddress)),
        (advertised(port, "{}", ""), Err(Error::HalfAnAddress)),
        (advertised("", &balanced("{ip: a, hostname: b}, {ip: c}"), ""), Ok("\"a\" 80")),
        (advertised("", &balanced("{hostname: b}"), ""), Ok("\"b\" 80")),
        (advertised("", &balanced(""), ""), Ok("null null")),
        (advertised("", on_nodes, &format!("{internal}, {external}")), Ok("\"out\" 30080")),
        (advertised("", on_nodes, internal), Ok("\"in\" 30080")),
        (advertised("", on_nodes, ""), Err(Error::NoNodeAddress)),
        (advertised("", "{}", internal), Ok("null null")),
    ] {
        assert_eq!(outcome, expected.map(str::to_owned));
    }
}

#[test]
fn a_service_advertises_its_annotation_or_its_outside_address() {
    let advertised = |annotation: &str, rest: &str| {
        let service =
            service(&format!("{{metadata: {{annotations: {{navarch.io/mesh-address: {annotation}}}}}, {rest}}}"));
        service
            .advertised(&service.spec.ports[0])
            .map_or("!".into(), |it| it.map_or("pods".into(), |it| it.to_string()))
    };
    let balanced = "status: {loadBalancer: {ingress: [{ip: 127.0.0.2}]}}";
    assert_eq!(advertised("null", "spec: {}"), "pods");
    assert_eq!(advertised("null", balanced), "127.0.0.2:80");
    assert_eq!(advertised("null", "spec: {externalIPs: [127.0.0.3]}"), "127.0.0.3:80");
    assert_eq!(advertised("pods", balanced), "pods");
    assert_eq!(advertised("127.0.0.4", balanced), "127.0.0.4:80");
    assert_eq!(
        advertised("127.0.0.4", "spec: {type: NodePort, ports: [{port: 80, nodePort: 30080}]}"),
        "127.0.0.4:30080"
    );
    assert_eq!(advertised("'[::1]:9'", balanced), "[::1]:9");
    assert_eq!(advertised("gate.example", balanced), "!");
}
