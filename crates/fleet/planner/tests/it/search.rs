//! The scope of a search.

use navarch_api::Gvk;
use navarch_api::cluster::Cluster;
use navarch_api::search::Registry;
use navarch_planner::search::{Wanted, reach, readiness};

use crate::fixture::yaml;

/// `a` and `b` serve Pods and Nodes, and `b` is not Ready. `c` serves only Nodes, and has no way in.
fn fleet() -> Vec<Cluster> {
    let cluster = |name: &str, ready: &str, way: &str, kinds: &str| {
        yaml(&format!(
            "metadata: {{name: {name}, labels: {{name: {name}}}}}, spec: {{{way}}}, status: {{
             conditions: [{{type: Ready, status: '{ready}'}}], apiEnablements: [{{groupVersion: v1, resources: [{kinds}]}}]}}"
        ))
    };
    let (token, both) = ("impersonatorSecretRef: {namespace: x, name: x}", "{kind: Pod}, {kind: Node}");
    vec![
        cluster("a", "True", token, both),
        cluster("b", "False", token, both),
        cluster("c", "True", "", "{kind: Node}"),
    ]
}

/// `selectors` is like `Pod/shop Node`.
fn registry(target: &str, selectors: &str) -> Registry {
    let selector = |it: &str| {
        let (kind, namespace) = it.split_once('/').unwrap_or((it, ""));
        format!("{{apiVersion: v1, kind: {kind}, namespace: '{namespace}'}}")
    };
    let selectors = Vec::from_iter(selectors.split(' ').map(selector)).join(", ");
    yaml(&format!("spec: {{targetCluster: {{{target}}}, resourceSelectors: [{selectors}]}}"))
}

#[track_caller]
fn check(registries: &[Registry], kind: &str, namespace: &str, expected: &str) {
    let (fleet, gvk) = (fleet(), Gvk::new("v1", kind));
    let found = reach(registries, &fleet, &Wanted { gvk: &gvk, is_namespaced: kind == "Pod", namespace });
    let shown = fleet.iter().zip(found).flat_map(|(cluster, reach)| {
        let mark = if reach.is_required { "!" } else { "" };
        reach.namespaces.into_iter().map(move |namespace| format!("{}/{namespace}{mark}", cluster.name()))
    });
    assert_eq!(Vec::from_iter(shown).join(" "), expected);
}

#[test]
fn registries_add_up_within_the_clusters_that_serve_the_kind() {
    let both = [registry("", "Pod/shop Pod/db"), registry("labelSelector: {matchLabels: {name: b}}", "Pod")];
    check(&[], "Pod", "", "");
    check(&both, "Pod", "", "a/db a/shop b/");
    check(&both, "Pod", "shop", "a/shop b/shop");
    check(&both, "Pod", "other", "b/other");
    check(&both, "Node", "", "");
    check(&[registry("exclude: [a]", "Node/shop")], "Node", "", "b/ c/");
}

#[test]
fn only_the_clusters_and_namespaces_of_a_strict_registry_are_required() {
    let mut strict = registry("clusterNames: [a]", "Pod/shop");
    strict.metadata = yaml("annotations: {navarch.io/require-all-clusters: 'true'}");
    let both = [strict, registry("", "Pod")];
    check(&both, "Pod", "", "a/! b/");
    check(&both, "Pod", "db", "a/db b/db");
}

#[test]
fn a_registry_says_what_cannot_be_searched() {
    for (target, kinds, reason, text) in [
        ("clusterNames: [a, x]", "Pod Node", "Searchable", "no such cluster matches: x"),
        ("clusterNames: [x]", "Pod", "NoClusters", ""),
        (
            "clusterNames: [a, b]",
            "Pod Pods",
            "UnknownKinds",
            "serves v1 Pods; check the apiVersion and kind; a search leaves out b (not Ready)",
        ),
        ("clusterNames: [c]", "Node", "ClustersUnreachable", "c (the proxy has no way in"),
    ] {
        let ready = readiness(&registry(target, kinds), &fleet());
        assert!(ready.reason == reason && ready.message.contains(text), "{ready:?}");
    }
}
