//! A hub outlives its certificates.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use navarch_hub::expiries;
use serde_json::json;

use super::installation::Installation;
use super::traffic;
use crate::harness::*;

/// Well within the third of a lifetime for which a renewed kubeconfig's predecessor still works.
const REFRESH: Duration = Duration::from_secs(60);

#[test]
#[ignore = "runs real pods for a quarter of an hour; use .ci/pods"]
fn ten_minute_certificates_are_renewed_and_no_request_fails() {
    let it = Installation::new("renewal", 1);
    it.install(&["--certificate-lifetime=10m"]);
    it.membership("join");
    let leaves = |hub: &Api| {
        let all = block_on(expiries::read(&hub.client)).unwrap().unwrap();
        Vec::from_iter(all.into_values().filter(|it| it.renewal.is_some()).map(|it| it.expires))
    };
    let last_end = leaves(&it.hub()).into_iter().max().unwrap();
    assert!(last_end < Timestamp::now() + SignedDuration::from_mins(10));

    // Never through `init`, which would renew certificates itself.
    let current = Mutex::new((it.hub(), Instant::now()));
    let hub = || {
        let mut current = current.lock().unwrap();
        if current.1.elapsed() > REFRESH {
            it.follow_docs("A fresh kubeconfig");
            *current = (it.hub(), Instant::now());
        }
        current.0.clone()
    };
    let past_every_end = last_end + SignedDuration::from_secs(45);
    traffic::none_refused_during(hub, || {
        std::thread::sleep(Timestamp::now().duration_until(past_every_end).unsigned_abs())
    });

    assert!(leaves(&hub()).into_iter().all(|end| end > Timestamp::now()));
    let keeper = it.pods("navarch-keeper")[0]["metadata"]["name"].as_str().unwrap().to_owned();
    let metrics = it.host.raw(&format!("/api/v1/namespaces/renewal/pods/{keeper}:8080/proxy/metrics")).unwrap();
    assert!(metrics.contains("karmada-cert/apiserver") && metrics.contains("etcd-cert/peer"), "{metrics}");

    // The API server has to connect anew, with the certificate that it has now.
    it.host.kubectl(&["delete", "pod", "etcd-0"]).ok();
    let (namespace, member) = ("init-renewed", it.host.within("init-renewed"));
    let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}).to_string();
    eventually("a write", || hub().try_apply(&object));
    hub().within(namespace).apply(&policy("all", "ConfigMap/late", "{}"));
    hub().within(namespace).apply(&config_map("late", "{}"));
    member.wait_for("configmap", "late", |_| true);
    // Only kube-controller-manager can finish this.
    hub().delete("namespace", namespace);
    hub().wait_gone("namespace", namespace);
    it.follow_docs("A fresh kubeconfig");
    it.membership("unjoin");
}
