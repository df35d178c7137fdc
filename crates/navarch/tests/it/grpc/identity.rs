//! Who may connect to a zone that asks for TLS, with nothing but a bootstrap file and what it names.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, SanType};
use serde_json::{Value, json};

use super::{GET, SecuredZone, bootstrap, pod, service};
use crate::harness::grpc::Peer;
use crate::harness::{eventually, meshed};

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority() -> Authority {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate and its key.
fn issue(authority: &Authority, uri: &str) -> (String, String) {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.subject_alt_names = vec![SanType::URI(uri.try_into().unwrap())];
    (params.signed_by(&key, authority).unwrap().pem(), key.serialize_pem())
}

#[test]
fn a_client_needs_an_identity_and_sees_only_its_own_mesh() {
    let fleet = meshed();
    let test = fleet.namespace("identity");
    let (member, mesh, folder) = (test.member(3), &test.name, tempfile::tempdir().unwrap());
    let write = |name: &str, content: &str| fs::write(folder.path().join(name), content).unwrap();
    test.hub.apply("{apiVersion: dubbo.io/v1alpha1, kind: Mesh, metadata: {name: $NAMESPACE}}");
    member.wait_for("mesh", mesh, |_| true);
    test.hub.patch("namespace", mesh, json!({"metadata": {"annotations": {"navarch.io/allowed-meshes": mesh}}}));
    let mut servers = Peer::for_servers();
    service(member, "cart");
    pod(member, "public", servers.serve("public"), json!({"labels": {"app": "cart"}}));
    pod(
        member,
        "private",
        servers.serve("private"),
        json!({"labels": {"app": "cart"}, "annotations": {"dubbo.io/mesh": mesh}}),
    );

    let plain = bootstrap(&fleet, member, &[]);
    let clients = authority();
    write("clients.crt", &clients.pem());
    let zone = SecuredZone::start(
        &fleet,
        member,
        &["--xds-client-ca-file", folder.path().join("clients.crt").to_str().unwrap()],
    );
    write("ca.crt", &zone.authority);
    let secured = |flags: &[&str]| {
        bootstrap(&fleet, member, &[&["--credentials-dir", folder.path().to_str().unwrap()], flags].concat())
    };
    let client = |bootstrap: &Value| Peer::client(bootstrap, &format!("xds:///cart.{}:80", test.name));
    let is_refused = |bootstrap: &Value, cause: &str| {
        let tally = client(bootstrap).call(GET, 1);
        assert!(tally.keys().all(|outcome| outcome.starts_with("UNAVAILABLE") && outcome.contains(cause)), "{tally:?}");
    };
    let hold_token = |pod: &str, audience: &str| {
        let bound = ["--bound-object-kind", "Pod", "--bound-object-name", pod];
        write(
            "token",
            member.kubectl(&[&["create", "token", "default", "--audience", audience], &bound[..]].concat()).ok().trim(),
        );
    };
    let hold_certificate = |authority: &Authority| {
        let (certificate, key) = issue(authority, &format!("spiffe://{mesh}/web"));
        write("tls.crt", &certificate);
        write("tls.key", &key);
    };

    is_refused(&plain, "");
    let mut anonymous = secured(&[]);
    anonymous["xds_servers"][0].as_object_mut().unwrap().remove("call_creds").unwrap();
    is_refused(&anonymous, "needs a client certificate or a token");
    hold_token("private", "something-else");
    is_refused(&secured(&[]), "audience");

    hold_token("private", "navarch-mesh");
    client(&secured(&[])).reaches(GET, &["private"]);
    hold_token("public", "navarch-mesh");
    client(&secured(&["--pod", "private"])).reaches(GET, &["public"]);
    is_refused(&secured(&["--parameter", &format!("mesh={mesh}")]), "may not see");

    hold_certificate(&clients);
    client(&secured(&["--client-certificate"])).reaches(GET, &["private"]);
    hold_certificate(&authority());
    is_refused(&secured(&["--client-certificate"]), "certificate is refused");

    member.delete("pod", "private");
    eventually("the Mesh to go", || test.hub.try_delete("mesh", mesh));
}
