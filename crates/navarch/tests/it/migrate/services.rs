//! The objects that Karmada stores for a MultiClusterService, and for a ServiceExport with its ServiceImport.

use std::collections::BTreeMap;

use navarch_api::names;
use navarch_runtime::Key;
use serde_json::{Value, json};

use super::karmada::{self, create};
use crate::harness::*;
use crate::services::{shared_service, slice, wait_endpoints};

const GROUP: &str = "multicluster.x-k8s.io/v1alpha1";
const COLLECTED: &str = "endpointslice.karmada.io/managed-by";

fn service(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"ports": [{"name": "http", "port": 80}]}})
}

/// member1 provides `hello` to member2 in both ways.
pub fn store(test: &Namespace) {
    let mut own = slice("hello", &[1, 2]);
    own["metadata"]["namespace"] = test.name.as_str().into();
    create(test.member(1), &own);
    let work = names::work_name("EndpointSlice", &test.name, "hello-1");
    let labels = json!({
        COLLECTED: "ServiceExport.MultiClusterService", "work.karmada.io/permanent-id": "collected",
        "endpointslice.karmada.io/namespace": test.name, "endpointslice.karmada.io/name": "hello",
        "multiclusterservice.karmada.io/namespace": test.name, "multiclusterservice.karmada.io/name": "hello",
    });
    let finalizers = ["karmada.io/endpointslice-controller", "karmada.io/mcs-endpointslice-dispatch-controller"];
    store_work(test, 1, json!({"name": work, "labels": labels, "finalizers": finalizers}), &own, true);
    store_shared(test, &own, &work);
    store_imported(test, &own, &work);
}

fn store_work(test: &Namespace, member: usize, metadata: Value, manifest: &Value, is_suspended: bool) {
    let spec = json!({"workload": {"manifests": [manifest]}, "suspendDispatching": is_suspended});
    let work = json!({"apiVersion": "work.karmada.io/v1alpha1", "kind": "Work", "metadata": metadata, "spec": spec});
    create(&test.hub.within(&format!("karmada-es-member{member}")), &work);
}

fn store_shared(test: &Namespace, own: &Value, work: &str) {
    const ID: &str = "multiclusterservice.karmada.io/permanent-id";
    let named =
        json!({"multiclusterservice.karmada.io/namespace": test.name, "multiclusterservice.karmada.io/name": "hello"});
    let spec = "types: [CrossCluster], providerClusters: [{name: member1}], consumerClusters: [{name: member2}]";
    let mut shared = yaml(&shared_service("hello", spec));
    shared["metadata"]["labels"] = json!({ID: "shared"});
    shared["metadata"]["finalizers"] = json!(["karmada.io/multiclusterservice-controller"]);
    let shared = create(&test.hub, &shared);
    let name = names::work_name("MultiClusterService", &test.name, "hello");
    store_work(test, 1, json!({"name": name, "labels": named}), &shared, true);

    let mut template = service("hello");
    template["metadata"]["labels"] =
        json!({ID: "shared", "resourcetemplate.karmada.io/claimed-by": "MultiClusterService"});
    template["metadata"]["annotations"] = named.clone();
    let binding = json!({
        "metadata": {"labels": {ID: "shared", "binding.karmada.io/managed-by": "MultiClusterService"}, "annotations": named},
        "spec": {"conflictResolution": "Overwrite", "placement": {"clusterAffinity": {"clusterNames": ["member2", "member1"]}}},
    });
    karmada::bind(test, &create(&test.hub, &template), &binding, &[(1, 0), (2, 0)]);

    let (mut copy, provider) = (own.clone(), json!({"endpointslice.karmada.io/provision-cluster": "member1"}));
    let marks = json!({
        "name": "member1-hello-1",
        "labels": {
            "endpointslice.kubernetes.io/managed-by": "endpointslice-dispatch-controller.karmada.io",
            "karmada.io/managed": "true", "work.karmada.io/permanent-id": "dispatched",
        },
        "annotations": {"work.karmada.io/namespace": "karmada-es-member2", "work.karmada.io/name": work},
    });
    json_patch::merge(&mut copy["metadata"], &marks);
    json_patch::merge(&mut copy["metadata"]["annotations"], &provider);
    let mut metadata = json!({"name": work, "labels": named, "annotations": provider, "finalizers": ["karmada.io/execution-controller"]});
    metadata["labels"]["work.karmada.io/permanent-id"] = "dispatched".into();
    store_work(test, 2, metadata, &copy, false);
    let applied = json!({"conditions": [karmada::holds("Applied", "AppliedSuccessful")]});
    test.hub.within("karmada-es-member2").patch_status("work", work, applied);
    create(test.member(2), &copy);
}

fn store_imported(test: &Namespace, own: &Value, work: &str) {
    let hub = &test.hub;
    for (member, plural) in test.members.iter().flat_map(|it| [(it, "serviceexports"), (it, "serviceimports")]) {
        let crd = hub.get("crd", &format!("{plural}.multicluster.x-k8s.io")).unwrap();
        let metadata = json!({"name": crd["metadata"]["name"]});
        create(
            member,
            &json!({"apiVersion": crd["apiVersion"], "kind": crd["kind"], "metadata": metadata, "spec": crd["spec"]}),
        );
        eventually("the kind to be served", || member.list(plural));
    }
    let export = json!({"apiVersion": GROUP, "kind": "ServiceExport", "metadata": {"name": "hello"}});
    let exporting =
        karmada::store_policy(hub, &policy("export", &format!("{GROUP}: ServiceExport/hello"), &only("member1")));
    karmada::deliver(test, &export.to_string(), &exporting, &[(1, 0)]);

    let spec = json!({"type": "ClusterSetIP", "ports": [{"name": "http", "port": 80}]});
    let import = json!({"apiVersion": GROUP, "kind": "ServiceImport", "metadata": {"name": "hello"}, "spec": spec});
    let terms = "{propagateDeps: true, placement: {clusterAffinity: {clusterNames: [member2]}}}";
    let importing = karmada::store_policy(hub, &policy("import", &format!("{GROUP}: ServiceImport/hello"), terms));
    karmada::deliver(test, &import.to_string(), &importing, &[(2, 0)]);
    let by_label = json!({"matchLabels": {"kubernetes.io/service-name": "derived-hello"}});
    let needs = json!([
        {"apiVersion": "v1", "kind": "Service", "namespace": test.name, "name": "derived-hello"},
        {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "namespace": test.name, "labelSelector": by_label},
    ]);
    let annotations = json!({"resourcebinding.karmada.io/dependencies": needs.to_string()});
    hub.patch(
        "resourcebinding",
        "hello-serviceimport",
        json!({"metadata": {"annotations": annotations}, "spec": {"propagateDeps": true}}),
    );

    let mut imported = own.clone();
    imported["metadata"] = json!({
        "name": "imported-member1-hello-1",
        "labels": {
            "kubernetes.io/service-name": "derived-hello", "work.karmada.io/permanent-id": "collected",
            "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.karmada.io",
        },
        "annotations": {"work.karmada.io/namespace": "karmada-es-member1", "work.karmada.io/name": work},
    });
    let parent = json!({"namespace": test.name, "name": "hello-serviceimport", "clusters": [{"name": "member2"}]});
    let attached = json!({"metadata": {}, "spec": {"requiredBy": [parent], "clusters": null}});
    for dependency in [service("derived-hello"), imported] {
        karmada::bind(test, &create(hub, &dependency), &attached, &[(2, 0)]);
    }
}

/// The version of each object that the two ways have put in a member.
pub fn copies(test: &Namespace) -> BTreeMap<String, Value> {
    let mut versions = BTreeMap::new();
    for (member, kind) in
        test.members.iter().flat_map(|it| ["service", "endpointslice", "svcex", "svcim"].map(|kind| (it, kind)))
    {
        for copy in member.list(kind).unwrap() {
            versions.insert(
                format!("{} {kind} {}", member.name, Key::of(&copy)),
                copy["metadata"]["resourceVersion"].clone(),
            );
        }
    }
    versions
}

/// After the takeover. It deletes the MultiClusterService.
pub fn check(test: &Namespace, before: &BTreeMap<String, Value>) {
    let hub = &test.hub;
    hub.wait_for("mcs", "hello", |it| {
        condition(it, "EndpointSliceDispatched")["message"] == "the endpoints of member1 are dispatched"
    });
    hub.wait_for("serviceimport", "hello", |it| condition(it, "Ready")["message"] == "it is exported by member1");
    for binding in
        ["hello-service", "hello-serviceimport", "derived-hello-service", "imported-member1-hello-1-endpointslice"]
    {
        hub.wait_binding(binding, "FullyApplied", "True", "");
    }
    let of_provider =
        || Ok(hub.within("karmada-es-member1").select("work", "multiclusterservice.karmada.io/name")?.len());
    eventually_eq("Karmada's own Works to go", 0, of_provider);
    // A member looks over what it has applied only some seconds after its start.
    std::thread::sleep(std::time::Duration::from_secs(4));
    assert_eq!(copies(test), *before);

    test.member(1).patch("endpointslice", "hello-1", json!({"endpoints": slice("hello", &[1])["endpoints"]}));
    wait_endpoints(test.member(2), "hello", "member1-hello-1", 1);
    wait_endpoints(test.member(2), "derived-hello", "imported-member1-hello-1", 1);
    hub.patch("serviceimport", "hello", json!({"metadata": {"labels": {"edited": "true"}}}));
    test.member(2).wait_for("serviceimport", "hello", |import| import["spec"]["ips"][0].is_string());

    hub.delete("mcs", "hello");
    hub.wait_gone("mcs", "hello");
    wait_endpoints(test.member(2), "hello", "member1-", 0);
    test.wait_placed("service", "hello", "member1 member2");
}
