//! The chart, installed with the real `helm`.

use std::process::Command;

use super::{ETCD_IMAGE, IMAGE, KUBE_REGISTRY, KUBE_TAG, admin, await_working, host, minimal_image};
use crate::chart::helm;
use crate::harness::{Api, eventually_eq, run};

#[test]
#[ignore = "runs real pods; use .ci/pods"]
fn the_chart_gives_a_hub_that_keeps_its_data_through_an_upgrade_and_a_reinstall() {
    let host = host().within("chart");
    let images =
        format!("hub.etcdImage={ETCD_IMAGE},hub.kubeImageRegistry={KUBE_REGISTRY},hub.kubeImageTag={KUBE_TAG}");
    install(&host, &format!("image={},{images},hub.config.navarch.replicas=1", minimal_image()));
    let hub = admin(&host, "karmada-admin-config");
    await_working(&hub);
    hub.apply("{apiVersion: v1, kind: Secret, metadata: {name: mine}, stringData: {a: b}}");

    let values = format!("image={IMAGE},{images}");
    install(&host, &values);
    let navarch = host.get("deployment", "karmada-controller-manager").unwrap();
    assert_eq!(navarch["spec"]["template"]["spec"]["containers"][0]["image"], IMAGE);
    assert_eq!(navarch["spec"]["replicas"], 2, "a value that is taken away has its default again");
    await_working(&hub);

    uninstall(&host);
    install(&host, &values);
    assert_eq!(admin(&host, "karmada-admin-config").get("secret", "mine").unwrap()["data"]["a"], "Yg==");
    uninstall(&host);
    host.delete("namespace", &host.namespace);
}

fn install(host: &Api, values: &str) {
    let flags = ["--install", "--create-namespace", "--wait", "--timeout=10m", "--namespace", &host.namespace];
    helm(&[&["upgrade", "navarch", "--set", values], &flags[..]].concat()).ok();
}

fn uninstall(host: &Api) {
    run(Command::new("helm").args(["uninstall", "navarch", "--namespace", &host.namespace]), "").ok();
    for kind in ["deployment", "statefulset", "service", "pod"] {
        eventually_eq(&format!("each {kind} to go"), 0, || Ok(host.list(kind)?.len()));
    }
}
