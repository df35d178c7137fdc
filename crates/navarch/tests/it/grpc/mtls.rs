//! Mutual TLS, authorization and the ingress, between real clients and servers. Each test has a Mesh of its own.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use anyhow::ensure;
use navarch_pki::{Authority, certificates, is_signed_by};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{GET, bootstrap, metric, pod, service, set_ready};
use crate::harness::grpc::{Library, Peer};
use crate::harness::{Api, Fleet, Namespace, Running, eventually, free_port, meshed};

pub const WHO: &str = "/shop.Cart/Who";
pub const PURGE: &str = "/shop.Cart/Purge";
pub const DENIED: &str = "PERMISSION_DENIED";

pub fn builtin(name: &str, life: &str) -> Value {
    json!({"name": name, "type": "builtin", "dpCert": {"rotation": {"expiration": life}}})
}

fn mesh(name: &str, backend: Value) -> String {
    let spec = json!({"mtls": {"enabledBackend": backend["name"], "backends": [backend]}});
    json!({"apiVersion": "dubbo.io/v1alpha1", "kind": "Mesh", "metadata": {"name": name}, "spec": spec}).to_string()
}

/// Puts the namespace in a Mesh of its name, or changes that Mesh's backend.
pub fn own_mesh(test: &Namespace, backend: Value) {
    let stored = test.hub.apply(&mesh(&test.name, backend));
    test.hub.patch("namespace", &test.name, json!({"metadata": {"annotations": {"dubbo.io/mesh": test.name}}}));
    for member in &test.members {
        member.wait_for("mesh", &test.name, |copy| copy["spec"] == stored["spec"]);
        member.wait_for("namespace", &test.name, |it| it["metadata"]["annotations"]["dubbo.io/mesh"] == *test.name);
    }
}

/// Ends the Mesh, so that the fleet does not go on renewing its certificates.
fn remove_mesh(test: &Namespace) {
    for member in &test.members {
        member
            .list("pod")
            .unwrap()
            .iter()
            .for_each(|it| member.delete("pod", it["metadata"]["name"].as_str().unwrap()));
    }
    eventually("the Mesh to go", || test.hub.try_delete("mesh", &test.name));
}

pub fn policy(name: &str, spec: Value) -> String {
    let version = "security.dubbo.apache.org/v1alpha3";
    json!({"apiVersion": version, "kind": "AuthorizationPolicy", "metadata": {"name": name}, "spec": spec}).to_string()
}

pub fn deny_purge() -> String {
    policy("no-purge", json!({"action": "DENY", "rules": [{"to": [{"operation": {"methods": ["Purge"]}}]}]}))
}

/// What `mesh bootstrap --dir` wrote and printed.
pub struct Files {
    folder: TempDir,
    pub variables: BTreeMap<String, String>,
    _renewer: Option<Running>,
}

impl Files {
    /// Makes the account too. `--watch` among the flags keeps the files current.
    pub fn write(test: &Namespace, member: usize, account: &str, flags: &[&str]) -> Self {
        let (member, folder) = (test.member(member), tempfile::tempdir().unwrap());
        member.apply(&format!("{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: {account}}}}}"));
        let mut command = test.fleet.navarch_command();
        command.args(["mesh", "bootstrap", "-o", "json", "--context", &member.name, "-n", &test.name]);
        let running =
            Running::start(command.args(["--service-account", account, "--dir"]).arg(folder.path()).args(flags));
        let variables =
            serde_json::from_str(&running.wait_for("the files", |printed| printed.ends_with("}\n"))).unwrap();
        Self { folder, variables, _renewer: flags.contains(&"--watch").then_some(running) }
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn peer(&self, library: Library, target: &str) -> Peer {
        Peer::under(Command::new("env").envs(&self.variables), library, target)
    }
}

/// Starts the pod `name` of the Service `cart`, and returns its server and that one's address.
pub fn serve(test: &Namespace, member: usize, files: &Files, name: &str, churn: bool) -> (Peer, String) {
    let (port, mut server) = (free_port(), files.peer(Library::Python, ""));
    let address = format!("127.0.0.1:{port}");
    service(test.member(member), "cart");
    pod(test.member(member), name, port, json!({"labels": {"app": "cart"}}));
    test.member(member).wait_for("dataplane", name, |_| true);
    server.serve_by_xds(name, &address, churn);
    (server, address)
}

/// Turns a member's ingress on, until this is dropped.
pub struct IngressService(Api);

impl IngressService {
    pub fn create(fleet: &Fleet, member: usize, host: &str) -> Self {
        let (api, port) = (fleet.member(member).within("dubbo-system"), fleet.port(&format!("member{member}-ingress")));
        api.apply(&format!(
            "{{apiVersion: v1, kind: Service, spec: {{ports: [{{port: {port}}}]}},
              metadata: {{name: navarch-mesh-ingress, annotations: {{navarch.io/mesh-address: {host}}}}}}}"
        ));
        Self(api)
    }
}

impl Drop for IngressService {
    fn drop(&mut self) {
        let _ = self.0.try_delete("service", "navarch-mesh-ingress");
    }
}

fn provided(certificate: &str, key: &str) -> Value {
    json!({"name": "ours", "type": "provided", "conf": {"cert": {"inlineString": certificate}, "key": {"inlineString": key}}})
}

fn root(name: &str) -> Authority {
    Authority::generate(name, jiff::Timestamp::now(), jiff::SignedDuration::from_hours(24 * 365)).unwrap()
}

#[test]
fn a_call_carries_its_identity_and_only_what_is_allowed_passes() {
    let fleet = meshed();
    let (test, other, ours) = (fleet.namespace("secured"), fleet.namespace("foreign"), root("ours"));
    let (name, backend) = (&test.name, provided(ours.certificate(), &ours.credential().key));
    let mismatched = test.hub.try_apply(&mesh(name, provided(root("other").certificate(), &ours.credential().key)));
    assert!(mismatched.unwrap_err().to_string().contains("does not belong"));
    [&test, &other].into_iter().for_each(|test| own_mesh(test, backend.clone()));
    assert!(!test.member(1).get("mesh", name).unwrap().to_string().contains("PRIVATE KEY"));

    let (of_cart, of_web) = (Files::write(&test, 1, "cart", &[]), Files::write(&test, 2, "web", &[]));
    assert_eq!(of_web.read("ca.crt"), ours.certificate());
    let ((_server, address), target) = (serve(&test, 1, &of_cart, "cart", false), format!("xds:///cart.{name}:80"));
    let mut clients = [Library::Python, Library::Node].map(|library| of_web.peer(library, &target));
    clients.iter_mut().for_each(|client| client.reaches(WHO, &[&format!("spiffe://{name}/ns/{name}/sa/web")]));

    of_web.peer(Library::Python, &address).reaches(GET, &["UNAVAILABLE"]);
    Peer::client(&bootstrap(&fleet, test.member(1), &[]), &target).reaches(GET, &["UNAVAILABLE"]);
    assert!(metric(&fleet, test.member(1), "navarch_xds_streams_without_certificates_total").unwrap() > 0);

    // The two Meshes have one root, so only the names in their certificates keep them apart.
    let stranger = Files::write(&other, 1, "web", &[]);
    of_web.peer(Library::Node, &address).reaches(GET, &["cart"]);
    stranger.peer(Library::Node, &address).reaches(GET, &[DENIED]);
    service(other.member(1), "cart");
    pod(
        other.member(1),
        "cart",
        address.split_once(':').unwrap().1.parse().unwrap(),
        json!({"labels": {"app": "cart"}}),
    );
    let mut misled = stranger.peer(Library::Python, &format!("xds:///cart.{}:80", other.name));
    eventually("the client to refuse the server", || {
        let tally = misled.call(GET, 1);
        ensure!(tally.keys().all(|outcome| outcome.contains("SANs from certificate did not match")), "{tally:?}");
        Ok(())
    });

    policies_take_effect_on_open_connections(&test, &mut clients);
    [&test, &other].into_iter().for_each(remove_mesh);
}

fn policies_take_effect_on_open_connections(test: &Namespace, clients: &mut [Peer; 2]) {
    let connections = |clients: &mut [Peer; 2]| clients.each_mut().map(|it| it.call("/shop.Cart/Connection", 1));
    let before = connections(clients);
    let refusal = |cluster: &Api, policy: &str| cluster.try_apply(policy).unwrap_err().to_string();
    assert!(refusal(test.member(1), &deny_purge()).contains("do this on the hub"));
    assert!(refusal(&test.hub, &policy("typo", json!({"rules": [{"form": []}]}))).contains("spec.rules[0].form"));
    let (bare, folder) = (policy("bare", json!({"rules": [{"from": null}]})), tempfile::tempdir().unwrap());
    let file = folder.path().join("bare.json").display().to_string();
    fs::write(&file, bare).unwrap();
    for verb in ["create", "apply"] {
        let outcome = test.hub.kubectl(&[verb, "-f", &file]);
        assert!(outcome.stderr.contains("spec.rules[0].from: is empty"), "{outcome:?}");
    }

    test.hub.apply(&deny_purge());
    let when = json!([{"key": "request.headers[role]", "values": ["bad"]}]);
    test.hub.apply(&policy("no-bad", json!({"action": "DENY", "rules": [{"when": when}]})));
    for client in clients.iter_mut() {
        client.reaches(&format!("{GET} role=ok,bad"), &[DENIED]);
        client.reaches(&format!("{GET} role=ok,badge"), &["cart"]);
        client.reaches(PURGE, &[DENIED]);
        client.reaches(GET, &["cart"]);
    }
    let from =
        |account: &str| json!([{"source": {"principals": [format!("cluster.local/ns/{}/sa/{account}", test.name)]}}]);
    let rules = json!([
        {"from": from("web"), "to": [{"operation": {"services": ["shop.Cart"], "notMethods": ["List"]}}]},
        {"from": from("admin")},
        {"when": [{"key": "request.headers[tier]", "values": ["gold"]}]},
    ]);
    test.hub.apply(&policy("cart", json!({"selector": {"matchLabels": {"tier": "guarded"}}, "rules": rules})));
    test.member(1).wait_for("authorizationpolicy", "cart", |_| true);
    clients[0].reaches("/shop.Cart/List", &["cart"]);
    test.member(1).patch("pod", "cart", json!({"metadata": {"labels": {"tier": "guarded"}}}));
    clients[0].reaches("/shop.Cart/List", &[DENIED]);
    clients[0].reaches("/shop.Till/Get", &[DENIED]);
    clients[0].reaches("/shop.Till/Get tier=gold", &["cart"]);
    clients[0].reaches(&format!("{PURGE} tier=gold"), &[DENIED]);
    test.hub.delete("authorizationpolicy", "no-purge");
    clients[0].reaches(PURGE, &["cart"]);
    assert_eq!(connections(clients), before);
}

#[test]
fn no_call_fails_across_a_change_of_root_and_a_renewal_without_the_hub() {
    let fleet = meshed();
    let test = fleet.namespace("renewal");
    own_mesh(&test, builtin("first", "40s"));
    let [of_cart, of_web] =
        [(1, "cart"), (2, "web")].map(|(member, name)| Files::write(&test, member, name, &["--watch"]));
    let _server = serve(&test, 1, &of_cart, "cart", true);
    let mut client = of_web.peer(Library::Python, &format!("xds:///cart.{}:80", test.name));
    client.reaches(GET, &["cart"]);
    client.keep_calling("/shop.Cart/Certificate");

    let old = of_web.read("ca.crt");
    own_mesh(&test, builtin("second", "40s"));
    for files in [&of_cart, &of_web] {
        eventually("only the new root to be trusted", || {
            let (roots, issuer) = (files.read("ca.crt"), certificates(&files.read("tls.crt")).nth(1).unwrap());
            ensure!(!roots.contains(&old) && is_signed_by(&issuer, &roots), "{roots}");
            Ok(())
        });
    }
    test.hub.within("default").wait_event(&test.name, "RootReplaced");

    fleet.freeze("hub-apiserver");
    Files::write(&test, 2, "late", &[])
        .peer(Library::Python, &format!("xds:///cart.{}:80", test.name))
        .reaches(GET, &["cart"]);
    let shown = client.call("/shop.Cart/Certificate", 1);
    eventually("the client to show a renewed certificate", || {
        ensure!(client.call("/shop.Cart/Certificate", 1) != shown, "it shows the same");
        Ok(())
    });
    fleet.thaw("hub-apiserver");
    assert!(client.none_failed().len() >= 2);
    remove_mesh(&test);
}

#[test]
fn a_service_of_a_permissive_mesh_opts_in_and_then_passes_the_ingress() {
    let fleet = meshed();
    let (test, mut backend) = (fleet.namespace("permissive"), builtin("a", "24h"));
    backend["mode"] = "PERMISSIVE".into();
    own_mesh(&test, backend);
    let _ingress = IngressService::create(&fleet, 2, "127.0.0.1");
    let [near, far] = [1, 2].map(|member| Files::write(&test, member, "default", &[]));
    let _servers = [serve(&test, 1, &near, "near", false), serve(&test, 2, &far, "far", false)];
    let target = format!("xds:///cart.{}:80", test.name);
    let mut client = near.peer(Library::Python, &target);
    client.reaches(WHO, &["nobody"]);
    for member in [1, 2] {
        test.member(member).patch(
            "service",
            "cart",
            json!({"metadata": {"annotations": {"navarch.io/mtls": "enabled"}}}),
        );
    }
    client.reaches(WHO, &[&format!("spiffe://{0}/ns/{0}/sa/default", test.name)]);

    let mut without_flag = Command::new("env");
    without_flag.envs(&near.variables).env_remove("GRPC_EXPERIMENTAL_XDS_HTTP_CONNECT");
    let mut others = [Peer::under(&mut without_flag, Library::Python, &target), near.peer(Library::Node, &target)];
    others.iter_mut().for_each(|other| other.reaches(GET, &["near"]));
    set_ready(test.member(1), "near", false);
    client.reaches(GET, &["far"]);
    assert!(metric(&fleet, test.member(2), "navarch_xds_ingress_connections").unwrap() > 0);
    others.iter_mut().for_each(|other| other.reaches(GET, &["UNAVAILABLE"]));
    test.member(2).patch("service", "cart", json!({"metadata": {"annotations": {"navarch.io/mesh-address": "pods"}}}));
    others.iter_mut().for_each(|other| other.reaches(GET, &["far"]));
    remove_mesh(&test);
}

#[test]
fn an_annotated_pod_gets_its_accounts_secret_and_one_with_its_own_bootstrap_is_left_alone() {
    let fleet = meshed();
    let test = fleet.namespace("inject");
    own_mesh(&test, builtin("a", "24h"));
    let member = test.member(1);
    pod(member, "web", 1, json!({}));
    let volumes = member.get("pod", "web").unwrap()["spec"]["volumes"].take();
    let ours = volumes.as_array().unwrap().iter().find(|volume| volume["name"] == "navarch-mesh").unwrap();
    let name = ours["projected"]["sources"][0]["secret"]["name"].as_str().unwrap();
    let secret = member.wait_for("secret", name, |_| true);
    let entries = Vec::from_iter(secret["data"].as_object().unwrap().keys());
    assert_eq!(entries, ["bootstrap-relay.json", "bootstrap.json", "ca.crt", "tls.crt", "tls.key"]);
    assert_eq!(secret["metadata"]["ownerReferences"][0]["kind"], "ServiceAccount");
    member.delete("secret", name);
    member.wait_for("secret", name, |it| it["metadata"]["uid"] != secret["metadata"]["uid"]);

    let own = member.apply(
        "{apiVersion: v1, kind: Pod, metadata: {name: own, annotations: {dubbo.io/xds-enable: enabled}},
          spec: {containers: [{name: a, image: a, env: [{name: GRPC_XDS_BOOTSTRAP, value: /mine}]}]}}",
    );
    assert!(!own["spec"].to_string().contains("navarch-mesh"));
    set_ready(member, "own", true);
    member.wait_event("own", "MeshCertificateMissing");
    let absent =
        ["mesh", "bootstrap", "--context=member1", "-n", &test.name, "--service-account=absent", "--dir=/dev/null"];
    fleet.navarch(&absent).fails(2, "there is no ServiceAccount");

    test.hub.patch("mesh", &test.name, json!({"spec": {"mtls": null}}));
    member.wait_for("secret", name, |it| it["data"]["tls.key"].is_null());
    let from = json!([{"source": {"namespaces": ["bank"]}}]);
    let (denial, folder) =
        (policy("no-bank", json!({"action": "DENY", "rules": [{"from": from}]})), tempfile::tempdir().unwrap());
    let file = folder.path().join("denial.json").display().to_string();
    fs::write(&file, denial).unwrap();
    let warned = test.hub.kubectl(&["apply", "-f", &file]);
    assert!(warned.stderr.contains("has no mutual TLS"), "{warned:?}");
    member.wait_event("no-bank", "MutualTLSOff");
    for (name, value, reason) in
        [("typo", "Enabled", "InvalidMeshAnnotation"), ("relayed", "enabled", "MeshRelayMissing")]
    {
        let annotations = json!({"dubbo.io/xds-enable": value, "navarch.io/mesh-relay": "enabled"});
        pod(member, name, 1, json!({"annotations": annotations}));
        member.wait_event(name, reason);
    }
    member.within("dubbo-system").wait_gone("secret", &format!("navarch-mesh-issuer.{}", test.name));
    remove_mesh(&test);
}
