//! A user's own authority, renewal, and KubeconfigGenerators.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::{SignedDuration, Timestamp};
use navarch_hosted::access;
use navarch_pki::{Algorithm, Authority, Credential, Leaf};
use serde_json::json;

use super::tenant::Tenant;
use crate::datastores::etcd::authority;
use crate::datastores::host::Host;
use crate::harness::yaml;

const YEAR: SignedDuration = SignedDuration::from_hours(365 * 24);
/// In PKCS#8, an RSA-2048 key in PKCS#1 follows this many bytes.
const PKCS8_HEAD: usize = 26;

#[test]
fn a_users_authority_signs_everything_and_each_certificate_is_renewed_when_it_must_be() {
    let host = Host::new("hosted-certificates");
    let _etcd = host.store("certificates", authority());
    let own = Authority::generate_with(Algorithm::Rsa2048, "own", Timestamp::now(), YEAR * 5).unwrap();
    let secret = |key: &str| {
        let data = json!({"ca.crt": STANDARD.encode(own.certificate()), "ca.key": STANDARD.encode(key)});
        host.api.apply(
            &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "eu-ca"}, "data": data}).to_string(),
        );
    };
    secret("not a key");
    host.create("eu", "certificates", yaml("networkProfile: {certSANs: [old.example]}"));
    let eu = Tenant::of(&host.api, "eu");
    assert!(host.reason("tcp", "eu", "Ready", "UnusableSecret").contains("eu-ca"));
    assert_eq!(eu.secret("ca")["ca.key"], "not a key");

    secret(&pkcs1(&own.credential().key));
    eu.reconciled();
    assert_eq!(eu.secret("ca")["tls.crt"], own.certificate());
    follows_its_hosts(&eu, &own);
    renews_on_request_and_near_the_end(&eu, &own);
    generates_kubeconfigs(&eu, &own);
    host.api.delete("tcp", "eu");
    host.api.wait_gone("tcp", "eu");
}

fn follows_its_hosts(eu: &Tenant, own: &Authority) {
    let first = eu.secret("api-server-certificate");
    eu.patch_spec(yaml("networkProfile: {certSANs: []}"));
    eu.reconciled();
    assert!(eu.secret("api-server-certificate") == first);

    eu.patch_spec(yaml("controlPlane: {ingress: {hostname: new.example}}"));
    eu.reconciled();
    let files = eu.secret("api-server-certificate");
    let held = Credential { certificate: files["apiserver.crt"].clone(), key: files["apiserver.key"].clone() };
    let hosts = ["new.example", "eu.hosted-certificates.svc", "10.96.0.1", "kubernetes.default.svc.cluster.local"];
    own.accept(&held, &Leaf::server("kube-apiserver", hosts), Timestamp::now()).unwrap();
}

fn renews_on_request_and_near_the_end(eu: &Tenant, own: &Authority) {
    let first = eu.secret("sa-certificate");
    eu.rotate("sa-certificate");
    let second = eu.secret("sa-certificate");
    assert!(second["sa.key"] != first["sa.key"] && second["sa.pub"].ends_with(&first["sa.pub"]));
    let annotations = eu.host.get("secret", "eu-sa-certificate").unwrap()["metadata"]["annotations"].take();
    annotations["certs.kamaji.clastix.io/rotate"].as_str().unwrap().parse::<Timestamp>().unwrap();

    // It is good now, and reaches its last day in two seconds, when only a timer can notice.
    let (stem, life) = ("apiserver-kubelet-client", SignedDuration::from_hours(24) + SignedDuration::from_secs(2));
    let short = own.issue(&Leaf::client("kube-apiserver-kubelet-client"), Timestamp::now(), life).unwrap();
    let data = json!({format!("{stem}.crt"): short.certificate, format!("{stem}.key"): short.key});
    eu.host.patch("secret", "eu-api-server-kubelet-client-certificate", json!({"stringData": data}));
    eu.wait_secret("api-server-kubelet-client-certificate", |files| files[&format!("{stem}.crt")] != short.certificate);
}

fn generates_kubeconfigs(eu: &Tenant, own: &Authority) {
    let generator = |name: &str, user: &str| {
        let selector = "{matchLabels: {kubernetes.io/metadata.name: $NAMESPACE}}";
        let groups = "[{stringValue: ops}, {stringValue: audit}, {fromDefinition: metadata.namespace}]";
        let spec = format!("{{namespaceSelector: {selector}, user: {user}, groups: {groups}}}");
        eu.host.apply(&format!("{{apiVersion: kamaji.clastix.io/v1alpha1, kind: KubeconfigGenerator, metadata: {{name: {name}}}, spec: {spec}}}"));
        eu.host.wait_for("kubeconfiggenerator", name, |it| {
            it["status"]["observedGeneration"] == it["metadata"]["generation"]
        })["status"]
            .take()
    };
    for (user, name) in [("{fromDefinition: metadata.name}", "eu"), ("{stringValue: ann}", "ann")] {
        let status = generator("ops", user);
        assert_eq!(json!([status["resources"], status["availableResources"]]), json!([1, 1]));
        let access = access::parse(&eu.secret("ops")["value"]).unwrap();
        assert_eq!(access.server, "https://eu.hosted-certificates.svc:1");
        let leaf = Leaf::client(name).in_group("ops").in_group("audit").in_group("hosted-certificates");
        own.check(&access.credential, &leaf, Timestamp::now()).unwrap();
    }
    let error = |name, user| generator(name, user)["errors"][0]["message"].as_str().unwrap().to_owned();
    assert!(error("ops", "{fromDefinition: spec.nothing}").contains("no text at spec.nothing"));
    assert!(error("ca", "{stringValue: ann}").contains("has another use"));
    ["ops", "ca"].into_iter().for_each(|name| eu.host.delete("kubeconfiggenerator", name));
}

fn pkcs1(pkcs8: &str) -> String {
    let der = STANDARD.decode(String::from_iter(pkcs8.lines().filter(|line| !line.starts_with('-')))).unwrap();
    format!("-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----\n", STANDARD.encode(&der[PKCS8_HEAD..]))
}
