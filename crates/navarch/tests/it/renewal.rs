//! Certificates and tokens that last a minute.

use std::collections::BTreeMap;
use std::fs;

use anyhow::ensure;
use jiff::Timestamp;
use navarch_pki::Validity;
use serde_json::Value;

use crate::harness::{Api, Fleet, config_map, deployment, eventually, http_get, policy};

/// When each leaf expires.
fn leaves(fleet: &Fleet) -> BTreeMap<String, Timestamp> {
    let files =
        fs::read_dir(fleet.dir.join("pki")).unwrap().flat_map(|owner| fs::read_dir(owner.unwrap().path()).unwrap());
    let paths = files.map(|file| file.unwrap().path().to_str().unwrap().to_owned());
    let leaves = paths.filter(|path| path.ends_with(".crt") && !path.ends_with("ca.crt"));
    leaves.map(|path| (path.clone(), Validity::of(&fs::read_to_string(path).unwrap()).unwrap().end)).collect()
}

/// As each run of `kubectl` does, this reads the kubeconfig afresh.
fn connect(fleet: &Fleet, context: &str) -> Api {
    Api::connect(fleet.kubeconfig(), context, None)
}

fn tokens(fleet: &Fleet) -> [Value; 2] {
    let secrets = connect(fleet, "hub").within("karmada-cluster");
    ["member1", "member1-impersonator"].map(|name| secrets.get("secret", name).unwrap()["data"]["token"].clone())
}

#[test]
fn everything_is_renewed_in_time_and_no_request_fails() {
    let fleet = Fleet::unstarted();
    fleet.up(&["--members", "1", "--certificate-lifetime", "1m"]).ok();
    let first = eventually("leaves of a minute", || {
        let leaves = leaves(&fleet);
        ensure!(leaves.values().all(|end| end.duration_since(Timestamp::now()).as_secs() <= 60), "{leaves:?}");
        Ok(leaves)
    });
    let (pids, first_tokens) = (fleet.pids(), tokens(&fleet));

    // Each round passes through the API servers, etcd, admission, the front proxy and both of the member's tokens.
    let mut round = 0;
    while first.values().any(|end| Timestamp::now().duration_since(*end).as_secs() < 5) {
        round += 1;
        let hub = connect(&fleet, "hub");
        hub.apply(&policy("all", "ConfigMap", &format!("{{priority: {round}}}")));
        hub.apply(&config_map("item", &format!("{{round: '{round}'}}")));
        hub.raw("/apis/cluster.karmada.io/v1alpha1/clusters/member1/proxy/api/v1/namespaces/default").unwrap();
        eventually("the change to arrive", || {
            let copy = connect(&fleet, "member1").get("configmap", "item")?;
            ensure!(copy["data"]["round"] == round.to_string().as_str(), "{copy}");
            Ok(())
        });
        std::thread::sleep(std::time::Duration::from_millis(500));
    }

    assert!(leaves(&fleet).iter().all(|(path, end)| *end > first[path]));
    assert!(tokens(&fleet).iter().zip(&first_tokens).all(|(now, before)| now != before));
    for (name, pid) in fleet.pids() {
        let may_restart = name.ends_with("controller-manager") || name.ends_with("scheduler");
        assert!(may_restart || pids[&name] == pid, "{name} was restarted");
    }
    // This needs the member's controller manager and scheduler, and the simulated nodes.
    connect(&fleet, "hub").apply(&format!("{}\n---\n{}", deployment("web", 1), policy("web", "Deployment", "{}")));
    eventually("a ready pod", || {
        ensure!(connect(&fleet, "hub").get("deployment", "web")?["status"]["readyReplicas"] == 1);
        Ok(())
    });

    let published = |port| http_get(fleet.port(port), "/metrics").unwrap();
    let metrics = published("navarch-metrics") + &published("certificates-metrics");
    for credential in ["serving", "client", "token/member1", "hub/apiserver", "hub-etcd/server"] {
        let series = format!("navarch_credential_expiration_timestamp_seconds{{credential=\"{credential}\"}} ");
        let value = metrics
            .lines()
            .find_map(|line| line.strip_prefix(&series))
            .unwrap_or_else(|| panic!("{series}: {metrics}"));
        assert!(value.parse::<i64>().unwrap() > Timestamp::now().as_second(), "{credential}");
    }
}
