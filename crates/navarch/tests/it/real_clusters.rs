//! Kubeconfigs, certificates, tokens and networks as clusters outside `navarch up` have them.

use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::{SignedDuration, Timestamp};
use navarch_membership::account_token::AccountToken;
use navarch_pki::Authority;
use navarch_runtime::Key;
use serde_json::{Value, json};

use crate::harness::*;

const JOIN: [&str; 4] = ["join", "member1", "--cluster-context", "member1"];
const OPENSHIFT: &str = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: securitycontextconstraints.security.openshift.io}, spec: {group: security.openshift.io, scope: Cluster,
    names: {kind: SecurityContextConstraints, plural: securitycontextconstraints},
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}";

fn one_member() -> Fleet {
    let fleet = Fleet::unstarted();
    fleet.up(&["--members", "1", "--no-nodes"]).ok();
    fleet
}

/// Writes member1's kubeconfig, as `change` leaves it, beside the fleet.
fn kubeconfig(fleet: &Fleet, change: impl FnOnce(&mut Value)) -> PathBuf {
    let mut config = fleet.member(1).kubectl(&["config", "view", "--minify", "--flatten", "-o", "json"]).json();
    change(&mut config);
    let path = fleet.dir.with_file_name("changed-kubeconfig");
    fs::write(&path, config.to_string()).unwrap();
    path
}

#[track_caller]
fn check_delivery(fleet: &Fleet, name: &str) {
    let hub = fleet.hub();
    hub.apply(&policy("all", "ConfigMap", "{}"));
    hub.apply(&config_map(name, "{}"));
    fleet.member(1).wait_for("configmap", name, |_| true);
    // The impersonator's role is a delivery too, and may arrive after the ConfigMap.
    eventually("the proxy", || hub.raw("/apis/cluster.karmada.io/v1alpha1/clusters/member1/proxy/version"));
}

#[test]
fn a_member_joins_with_a_v1_certificate_and_is_reached_over_ipv6() {
    let fleet = one_member();
    let (folder, pki) = (fleet.dir.parent().unwrap(), fleet.dir.join("pki/member1"));
    let openssl = |line: &str| run(Command::new("openssl").current_dir(folder).args(line.split(' ')), "").ok();
    openssl("req -new -newkey rsa:2048 -nodes -keyout v1.key -out v1.csr -subj /O=system:masters/CN=admin");
    openssl(&format!("x509 -req -in v1.csr -out v1.crt -set_serial 7 -CA {0}/ca.crt -CAkey {0}/ca.key", pki.display()));
    // From 3.2, OpenSSL writes version 3 unless it is told otherwise.
    if !openssl("x509 -in v1.crt -noout -text").contains("Version: 1") {
        openssl(&format!("req -x509v1 -in v1.csr -out v1.crt -CA {0}/ca.crt -CAkey {0}/ca.key", pki.display()));
    }
    assert!(openssl("x509 -in v1.crt -noout -text").contains("Version: 1"));

    let endpoint = ipv6_relay(fleet.port("member1-apiserver"));
    let path = kubeconfig(&fleet, |config| {
        config["users"][0]["user"] = json!({"client-certificate": "v1.crt", "client-key": "v1.key"});
        // The member's certificate does not name that address.
        config["clusters"][0]["cluster"] = json!({"server": endpoint, "insecure-skip-tls-verify": true});
    });
    let list = std::env::join_paths([folder.join("missing"), fleet.kubeconfig()]).unwrap();
    let mut join = fleet.navarch_command();
    run(join.env("KUBECONFIG", list).args(["join", "member1", "--cluster-kubeconfig"]).arg(path), "").ok();
    assert_eq!(fleet.hub().get("cluster", "member1").unwrap()["spec"]["apiEndpoint"], endpoint);
    check_delivery(&fleet, "over-ipv6");
}

/// The URL of an IPv6 loopback port that leads to `target`.
fn ipv6_relay(target: u16) -> String {
    let listener = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect((Ipv4Addr::LOCALHOST, target)) else { continue };
            for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    url
}

#[test]
fn a_member_with_a_public_certificate_needs_no_authority_in_its_kubeconfig() {
    let fleet = Fleet::unstarted();
    // To these processes, the member's authority is one of the system's.
    let roots = fleet.dir.join("pki/member1/ca.crt");
    let trusting = |args: &[&str]| run(fleet.navarch_command().env("SSL_CERT_FILE", &roots).args(args), "");
    trusting(&["up", "--members", "1", "--no-nodes", "--dir", fleet.dir.to_str().unwrap()]).ok();
    // As behind a load balancer, the authority that the cluster gives its pods is not the endpoint's.
    let inner = Authority::generate("inner", Timestamp::now(), SignedDuration::from_hours(1)).unwrap();
    let published = config_map("kube-root-ca.crt", &json!({"ca.crt": inner.certificate()}).to_string());
    fleet.member(1).within("kube-system").apply(&published);
    let path = kubeconfig(&fleet, |config| {
        let cluster = &mut config["clusters"][0]["cluster"];
        *cluster = json!({"server": cluster["server"]});
    });

    let join = ["join", "member1", "--cluster-kubeconfig", path.to_str().unwrap()];
    fleet.navarch(&join).fails(1, "UnknownIssuer");
    trusting(&join).ok();
    assert_eq!(fleet.hub().within("karmada-cluster").get("secret", "member1").unwrap()["data"]["caBundle"], "");
    check_delivery(&fleet, "public");
}

#[test]
fn a_token_is_replaced_without_a_new_listing_and_may_never_expire() {
    let fleet = one_member();
    let (secrets, member) = (fleet.hub().within("karmada-cluster"), fleet.member(1).within("karmada-cluster"));
    check_delivery(&fleet, "first");
    let listings = || {
        let metrics = member.raw("/metrics").unwrap();
        let terms = ["apiserver_request_total{", r#"resource="nodes""#, r#"verb="LIST""#];
        Vec::from_iter(metrics.lines().filter(|line| terms.iter().all(|term| line.contains(term))).map(str::to_owned))
    };
    let before = listings();
    assert!(!before.is_empty());

    // Someone else puts in the token of another account, and the first loses its rights.
    member.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: other}}");
    let account = Key::new("karmada-cluster", "other");
    let token = block_on(AccountToken::request(&member.client, &account, Duration::from_secs(3600))).unwrap();
    let binding = "karmada-controller-manager:karmada-member1";
    let subject = |name| json!({"kind": "ServiceAccount", "namespace": "karmada-cluster", "name": name});
    member.patch("clusterrolebinding", binding, json!({"subjects": [subject("karmada-member1"), subject("other")]}));
    secrets.patch("secret", "member1", json!({"data": {"token": STANDARD.encode(token.text())}}));
    check_delivery(&fleet, "second");
    member.patch("clusterrolebinding", binding, json!({"subjects": [subject("other")]}));
    check_delivery(&fleet, "third");
    assert_eq!(listings(), before);
    assert!(fleet.navarch(&["doctor"]).stdout.contains("grants tokens for only 1h"));

    fleet.navarch(&[&JOIN[..], &["--token-lifetime", "never"]].concat()).ok();
    let held = secrets.get("secret", "member1").unwrap();
    assert!(AccountToken::stored(&held).is_none(), "the token expires");
    assert_eq!(held["data"]["token"], member.get("secret", "karmada-member1").unwrap()["data"]["token"]);
    check_delivery(&fleet, "fourth");
    let findings = fleet.navarch(&["doctor", "-o", "json"]).stdout;
    assert!(findings.contains("never expires") && !findings.contains("that the hub renews"), "{findings}");

    fleet.navarch(&JOIN).ok();
    assert_eq!(member.find("secret", "karmada-member1").unwrap(), None);
    check_delivery(&fleet, "fifth");
}

#[test]
fn on_openshift_the_cluster_chooses_the_user() {
    let fleet = one_member();
    let member = fleet.member(1);
    let security = || {
        fleet.navarch(&["operator", "install", "--context=member1", "--image=example.com/none"]).ok();
        let operator = member.within("navarch-system").get("deployment", "navarch-operator").unwrap();
        operator["spec"]["template"]["spec"]["securityContext"].clone()
    };
    assert_eq!(security()["runAsUser"], 65532);
    member.apply(OPENSHIFT);
    eventually("OpenShift's API", || member.raw("/apis/security.openshift.io"));
    assert_eq!(security(), json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}}));
}

#[test]
fn a_pull_member_reaches_its_hub_through_the_environments_proxy() {
    let edge = crate::pull::edge::Edge::up(&[]);
    edge.register(edge.fleet.port("hub-apiserver"), &["--no-deploy"]).ok();
    // Only the proxy is ever told this name, and it goes no further.
    let secrets = edge.fleet.member(1).within("karmada-system");
    let stored = secrets.get("secret", "karmada-kubeconfig").unwrap()["data"]["karmada-kubeconfig"].take();
    let stored = String::from_utf8(STANDARD.decode(stored.as_str().unwrap()).unwrap()).unwrap();
    let renamed = STANDARD.encode(stored.replace("127.0.0.1", "hub.localhost"));
    secrets.patch("secret", "karmada-kubeconfig", json!({"data": {"karmada-kubeconfig": renamed}}));

    let proxy = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let url = format!("http://ann:secret@{}", proxy.local_addr().unwrap());
    let (heads, received) = mpsc::channel();
    thread::spawn(move || {
        let lines = BufReader::new(proxy.accept().unwrap().0).lines().map_while(Result::ok);
        heads.send(Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n"))
    });
    let mut agent = edge.fleet.navarch_command();
    agent.args(["agent", "--context=member1", "--metrics-listen=127.0.0.1:0"]);
    let mut agent = agent.env("HTTPS_PROXY", url).env_remove("NO_PROXY").env_remove("no_proxy").spawn().unwrap();
    let head = received.recv_timeout(Duration::from_secs(60));
    agent.kill().unwrap();
    agent.wait().unwrap();
    let head = head.unwrap();
    assert!(head.starts_with("CONNECT hub.localhost:") && head.contains(&STANDARD.encode("ann:secret")), "{head}");
}
