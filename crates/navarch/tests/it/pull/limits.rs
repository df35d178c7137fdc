//! What a token and an agent's certificate are refused.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_controlplane::Access;
use navarch_membership::pull::request::{self, CertificateRequest, ClusterDescription};
use navarch_membership::pull::{AgentCredential, Identity};
use navarch_pki::{Credential, Request, SigningKey, key_digest};
use navarch_runtime::{Client, TokenAccess, load_config};
use serde_json::{Value, json};

use super::edge::Invitation;
use crate::harness::{Fleet, bare, block_on, eventually, eventually_eq};

const LIMIT: Duration = Duration::from_secs(120);
const CLUSTERS: &str = "/apis/cluster.karmada.io/direct/clusters";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/karmada-cluster/leases";

#[test]
fn register_says_what_is_wrong_and_leaves_nothing() {
    let fleet = bare();
    let good = Invitation::new(&fleet, &["--description", "for a test"]);
    let id = &good.token[..6];
    let register = |invitation: &Invitation, flags: &[&str]| {
        invitation.register(&fleet, &[&["--context=member1", "--no-deploy"], flags].concat())
    };
    let with_token = |token: &str| Invitation { token: token.into(), ..good.clone() };
    register(&Invitation { pin: format!("sha256:{}", "0".repeat(64)), ..good.clone() }, &[]).fails(1, "does not match");
    register(&Invitation { pin: "md5:0".into(), ..good.clone() }, &[]).fails(2, "sha256:");
    assert!(!register(&with_token("top-secret"), &[]).fails(2, "not a token").contains("top-secret"));
    register(&with_token("abcdef.0123456789abcdef"), &[]).fails(1, "does not accept token abcdef");
    register(&with_token(&format!("{id}.0123456789abcdef")), &[]).fails(1, "does not accept token");
    register(&Invitation::new(&fleet, &["--groups=system:bootstrappers:other"]), &[]).fails(1, "may not register");
    register(&good, &["--cluster-name=Not_A_Name"]).fails(2, "cannot name a cluster");
    register(&good, &["--cluster-name=second"]).fails(1, "already a member as member1");
    good.register(&fleet, &["--context=hub", "--no-deploy"]).fails(1, "the hub itself");
    good.register(&fleet, &["--context=member1"]).fails(2, "--image");
    fleet.navarch(&["unregister", "member1"]).fails(1, "`navarch unjoin member1`");
    assert_eq!(fleet.member(1).within("karmada-system").list("secret").unwrap(), [] as [Value; 0]);

    let unpinned = ["--discovery-token-unsafe-skip-ca-verification", "--context=member1", "--dry-run"];
    let checked = fleet.navarch(&[&["register", &good.address, "--token", &good.token], &unpinned[..]].concat());
    assert_eq!(checked.ok(), "cluster/member1 registered (dry run)\n");

    let expiring = Invitation::new(&fleet, &["--ttl=3s"]);
    eventually_eq("a token to expire", true, || {
        Ok(register(&expiring, &["--dry-run"]).stderr.contains("has expired or was deleted"))
    });
    let listed = fleet.navarch(&["token", "list"]).ok();
    assert!(listed.lines().any(|line| line.starts_with(id) && line.ends_with("for a test")), "{listed}");
    assert!(
        !listed.contains(&good.token) && !fleet.navarch(&["token", "list", "-o", "json"]).ok().contains(&good.token)
    );
    assert!(fleet.navarch(&["token", "list", "--show-secrets"]).ok().contains(&good.token));
    fleet.navarch(&["token", "delete", "abcdef", &good.token]).fails(1, "no such token");
    eventually_eq("the token's deletion", Some(1), || Ok(register(&good, &["--dry-run"]).code));
    fleet.navarch(&["token", "create", "--groups=system:masters"]).fails(2, "cannot be in group");
}

#[test]
fn a_token_registers_a_new_cluster_and_does_nothing_else() {
    let fleet = bare();
    let token = Bearer::new(&fleet, &[]);
    for (method, path) in [
        ("GET", CLUSTERS),
        ("POST", CLUSTERS),
        ("GET", "/api/v1/namespaces/kube-system/secrets"),
        ("GET", "/apis/work.karmada.io/v1alpha1/works"),
        ("GET", "/apis/certificates.k8s.io/v1/certificatesigningrequests"),
        ("PUT", "/apis/certificates.k8s.io/v1/certificatesigningrequests/any/approval"),
        ("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"),
    ] {
        assert_eq!(status(&token.client, method, path), 403, "{method} {path}");
    }

    let denied = |request: Value, why: &str| assert_denied(&token.client, &request, why);
    denied(Applicant::new("member1").request(), "another cluster already has the name member1");
    denied(Applicant::new("rbac-generator").request(), "`navarch register`");
    let mut as_karmadactl = Applicant::new("rbac-generator").request();
    as_karmadactl["metadata"] = json!({"name": "agent-rbac-generator-edge1abcde"});
    let refusal = block_on(request::submit(&token.client, &as_karmadactl, LIMIT)).unwrap_err();
    assert!(format!("{refusal:#}").contains("run `navarch register` with the same address"), "{refusal:#}");
    denied(Applicant::new("Odd:name").request(), "cannot name a cluster");
    let greedy = Applicant::new("greedy");
    let mut request = greedy.request();
    let subject = Request::write(&greedy.key, &greedy.identity.user(), ["system:nodes", &greedy.identity.group()]);
    request["spec"]["request"] = STANDARD.encode(subject.unwrap()).into();
    denied(request, "not that of a navarch agent");

    let rivals = [Applicant::new("contested"), Applicant::new("contested")];
    let requests = rivals.each_ref().map(Applicant::request);
    let answers =
        block_on(futures::future::join_all(requests.iter().map(|it| request::submit(&token.client, it, LIMIT))));
    let winner = answers.iter().position(Result::is_ok).unwrap();
    assert!(answers[1 - winner].as_ref().unwrap_err().to_string().contains("already has the name"));
    token.admit(&rivals[winner]);
    denied(rivals[1 - winner].request(), "already has the name");
    denied(Applicant::new("second").request(), "as many clusters as it may");
    assert_eq!(fleet.hub().list("cluster").unwrap().len(), 4);
    fleet.navarch(&["unregister", "contested"]).ok();
    denied(rivals[winner].request(), "as many clusters as it may");
}

#[test]
fn an_agent_acts_for_its_own_registration_alone() {
    let fleet = bare();
    let (hub, token, applicant) = (fleet.hub(), Bearer::new(&fleet, &["--uses=2"]), Applicant::new("mine"));
    let agent = token.admit(&applicant).client;
    let works = |cluster| format!("/apis/work.karmada.io/v1alpha1/namespaces/karmada-es-{cluster}/works");
    let own = [works("mine"), format!("{CLUSTERS}/mine"), format!("{LEASES}/mine")];
    own.iter().for_each(|path| eventually_eq(path, 200, || Ok(status(&agent, "GET", path))));
    for (methods, path) in [
        ("GET POST", works("member1")),
        ("PUT", works("member1") + "/any/status"),
        ("GET", "/apis/work.karmada.io/v1alpha1/works".into()),
        ("POST DELETE", works("mine")),
        ("PUT PATCH DELETE", works("mine") + "/any"),
        ("GET POST", CLUSTERS.into()),
        ("PUT PATCH DELETE", format!("{CLUSTERS}/mine")),
        ("GET", format!("{CLUSTERS}/member1")),
        ("PUT", format!("{CLUSTERS}/member1/status")),
        ("GET", "/apis/cluster.karmada.io/v1alpha1/clusters/member1/proxy/version".into()),
        ("GET POST", LEASES.into()),
        ("GET PUT", format!("{LEASES}/member1")),
        ("GET POST", "/api/v1/namespaces/karmada-cluster/secrets".into()),
        ("GET", "/api/v1/namespaces".into()),
    ] {
        methods.split(' ').for_each(|method| assert_eq!(status(&agent, method, &path), 403, "{method} {path}"));
    }

    hub.within("karmada-es-mine")
        .apply("{apiVersion: work.karmada.io/v1alpha1, kind: Work, metadata: {name: one}, spec: {}}");
    for (path, spec) in
        [(works("mine") + "/one", json!({"suspendDispatching": true})), (own[1].clone(), json!({"syncMode": "Push"}))]
    {
        let stored = eventually("a write of status", || {
            let mut object: Value = block_on(agent.read(&path))?;
            object["spec"] = spec.clone();
            object["metadata"]["labels"] = json!({"changed": "true"});
            object["metadata"]["annotations"] = json!({"changed": "true"});
            Ok(block_on(agent.replace::<Value>(&format!("{path}/status"), &object))?)
        });
        let changed = ["labels", "annotations"].map(|field| &stored["metadata"][field]["changed"]);
        assert!(stored["spec"] != spec && changed == [&Value::Null; 2], "{stored}");
    }
    assert_denied(&agent, &Applicant::new("another").request(), "only renew its own");
    block_on(request::submit(&agent, &applicant.request(), LIMIT)).unwrap();

    let watches = [works("mine") + "?", format!("{CLUSTERS}?fieldSelector=metadata.name%3Dmine&")].map(|path| {
        let request = http::Request::get(format!("{path}watch=true&timeoutSeconds=86400")).body(Vec::new());
        let answer = block_on(agent.send(request.unwrap())).unwrap();
        assert_eq!(answer.status(), 200);
        answer.into_body()
    });
    assert_eq!(fleet.navarch(&["unregister", "mine", "-o", "json"]).json()["outcome"], "Abandoned");
    for watch in watches {
        drop(block_on(async { tokio::time::timeout(LIMIT, watch.collect_bytes()).await }).expect("the watch goes on"));
    }
    let heir = token.admit(&Applicant::new("mine")).client;
    for path in &own {
        eventually_eq(path, 200, || Ok(status(&heir, "GET", path)));
        assert_eq!(status(&agent, "GET", path), 403, "{path}");
    }
    assert_denied(&agent, &applicant.request(), "forbidden");
    assert_denied(&token.client, &applicant.request(), "already has the name");
    fleet.navarch(&["unregister", "mine"]).ok();
}

/// Someone who has a token.
struct Bearer {
    client: Client,
    server: String,
    authority: String,
}

/// A cluster that exists only as its key.
struct Applicant {
    key: String,
    identity: Identity,
}

impl Bearer {
    fn new(fleet: &Fleet, flags: &[&str]) -> Self {
        let Invitation { address, token, .. } = Invitation::new(fleet, flags);
        let config = block_on(load_config(Some(&fleet.kubeconfig()), Some("hub"))).unwrap();
        let der = STANDARD.encode(&config.root_cert.unwrap()[0]);
        let authority = format!("-----BEGIN CERTIFICATE-----\n{der}\n-----END CERTIFICATE-----\n");
        let (server, ca_bundle) = (format!("https://{address}"), authority.clone().into_bytes());
        let access = TokenAccess { endpoint: server.clone(), token, ca_bundle, ..TokenAccess::default() };
        Self { client: block_on(async { Client::from_token(&access) }).unwrap(), server, authority }
    }

    fn admit(&self, applicant: &Applicant) -> AgentCredential {
        let certificate = block_on(request::submit(&self.client, &applicant.request(), LIMIT)).unwrap();
        let credential = Credential { certificate, key: applicant.key.clone() };
        let access = Access { server: self.server.clone(), authority: self.authority.clone(), credential };
        block_on(async { AgentCredential::new(access) }).unwrap()
    }
}

impl Applicant {
    fn new(name: &str) -> Self {
        let key = SigningKey::generate().unwrap().private_pem();
        Self { identity: Identity::first(name, &key_digest(&key).unwrap()), key }
    }

    fn request(&self) -> Value {
        let Self { key, identity } = self;
        let description = ClusterDescription { id: identity.registration.clone(), ..ClusterDescription::default() };
        CertificateRequest { identity, key, description: Some(&description), lifetime_seconds: None }.object().unwrap()
    }
}

#[track_caller]
fn assert_denied(client: &Client, request: &Value, why: &str) {
    let denial = format!("{:#}", block_on(request::submit(client, request, LIMIT)).unwrap_err());
    assert!(denial.contains(why), "{denial}");
}

/// The request has no body, since it is authorized before one is read.
fn status(client: &Client, method: &str, path: &str) -> u16 {
    let request = http::Request::builder().method(method).uri(path).body(Vec::new()).unwrap();
    block_on(client.send(request)).unwrap().status().as_u16()
}
