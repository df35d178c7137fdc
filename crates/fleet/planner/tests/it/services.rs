//! Services that are shared between clusters.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use navarch_api::condition;
use navarch_api::service::clusterset::{ServiceExport, ServiceImport};
use navarch_api::service::endpoints::{Exported, Report, Slice};
use navarch_api::service::{DISPATCHED, MultiClusterService, service};
use navarch_api::work::{ResourceHealth, Work};
use navarch_api::{Key, ObjectRef, kinds, names};
use navarch_planner::{
    Dependency, DerivedChange, ImportedSlice, Pass, ServicePlan, SliceChange, StoredNamespace, StoredTemplate,
    asked_of_agent, endpoint_requests, plan_collection, plan_service,
};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::fixture::yaml;
use crate::hub::{CLUSTERS, Hub, NAMESPACE};

const APIS: &str =
    "status: {apiEnablements: [{groupVersion: v1, resources: [{kind: Service}]}, {groupVersion: discovery.k8s.io/v1}]}";
const EVICTING: &str = "taints: [{key: down, effect: NoExecute}]";

fn key() -> Key {
    Key::new(NAMESPACE, "web")
}

struct World {
    hub: Hub,
}

impl World {
    fn new() -> Self {
        let mut world = Self { hub: Hub::new() };
        for name in CLUSTERS {
            world.cluster(name, true, "");
        }
        world.list_services();
        world
    }

    /// What [`Hub::restart`] leaves out.
    fn list_services(&mut self) {
        let (index, kind) = (&mut self.hub.dry_run.index, service(&key()).group_kind());
        for name in CLUSTERS.map(names::execution_namespace) {
            index.set_namespace(&name, Some(Arc::new(StoredNamespace::new(json!({"metadata": {"name": name}})))));
        }
        index.watch_kind(kind.clone(), true);
        index.kind_listed(&kind);
    }

    fn cluster(&mut self, name: &str, is_ready: bool, fields: &str) {
        self.hub.set_cluster(name, is_ready, &format!("{APIS}, {fields}"));
    }

    fn share(&mut self, providers: &[&str], consumers: &[&str]) {
        let named = |names: &[&str]| Value::from_iter(names.iter().map(|name| json!({"name": name})));
        let spec = json!({"types": ["CrossCluster"], "providerClusters": named(providers), "consumerClusters": named(consumers)});
        let shared: MultiClusterService =
            yaml(&format!("metadata: {{namespace: {NAMESPACE}, name: web}}, spec: {spec}"));
        self.hub.dry_run.index.set_multi_cluster_service(&key(), Some(Arc::new(shared)));
    }

    fn add_service(&mut self, name: &str, mut object: Value) {
        (object["apiVersion"], object["kind"]) = ("v1".into(), "Service".into());
        (object["metadata"]["namespace"], object["metadata"]["name"]) = (NAMESPACE.into(), name.into());
        let template = Arc::new(StoredTemplate::new(object));
        self.hub.dry_run.index.set_template(&template.reference(), Some(template.clone()));
    }

    /// Each slice is a name and the last parts of its addresses.
    fn report(&mut self, cluster: &str, slices: &[(&str, &[u8])]) {
        let slices = slices.iter().map(|(name, hosts)| Slice::of(&slice(name, hosts)).expect("a slice")).collect();
        let report = Report { slices: [("web".to_owned(), slices)].into(), ..Report::default() };
        self.hub.dry_run.index.set_endpoints_report(cluster, NAMESPACE, Some(report));
    }

    fn add_work(&mut self, cluster: &str, name: &str, labels: Value, manifest: Value) {
        let metadata = json!({"namespace": names::execution_namespace(cluster), "name": name, "labels": labels});
        let work = json!({"metadata": metadata, "spec": {"workload": {"manifests": [manifest]}}});
        self.hub.dry_run.load_work(&serde_json::from_value(work).expect("a Work"));
    }

    fn export(&mut self, cluster: &str, name: &str) {
        let export: ServiceExport = yaml(&format!("metadata: {{namespace: {NAMESPACE}, name: {name}}}"));
        self.add_work(cluster, name, json!({}), json!(export));
        self.hub.dry_run.index.set_service_export(&export.key(), Some(Arc::new(export)));
    }

    fn report_export(&mut self, cluster: &str, spec: Option<&str>) {
        let exported = spec.map(|spec| Exported::of(&json!({"spec": yaml::<Value>(spec)})));
        let slices = [("web".to_owned(), vec![Slice::of(&slice("x", &[1])).expect("a slice")])].into();
        let report = Report { slices, exports: Some([("web".to_owned(), exported)].into()), error: None };
        self.hub.dry_run.index.set_endpoints_report(cluster, NAMESPACE, Some(report));
    }

    fn import(&mut self, spec: &str) {
        let import: ServiceImport =
            yaml(&format!("metadata: {{namespace: {NAMESPACE}, name: web, uid: i}}, spec: {{{spec}}}"));
        self.hub.dry_run.index.set_service_import(&key(), Some(Arc::new(import)));
    }

    fn plan(&self) -> ServicePlan {
        self.hub.with_answers(&mut Pass::new(1), |index, pass| plan_service(index, &key(), pass, self.hub.dry_run.now))
    }

    /// Returns each slice in each cluster, as `b:a-x=1,2`. An endpoint that is not ready has a `!`.
    fn settle(&mut self) -> String {
        for _ in 0..2 {
            let plan = self.plan();
            self.hub.dry_run.carry_out(&plan.works);
            CLUSTERS.iter().for_each(|cluster| self.hub.report(cluster, ResourceHealth::Healthy));
        }
        assert_eq!(self.plan().works.clusters.len(), 0, "a settled Service is written again");
        let describe = |work: Work| {
            work.annotation("endpointslice.karmada.io/provision-cluster")?;
            let slice = Slice::of(&work.spec.workload.manifests[0]).expect("a slice");
            let hosts = slice.endpoints.iter().map(|it| {
                format!(
                    "{}{}",
                    if it.conditions.ready == Some(false) { "!" } else { "" },
                    &it.addresses[0]["192.0.2.".len()..]
                )
            });
            Some(format!("{}:{}={}", work.cluster()?, slice.name, Vec::from_iter(hosts).join(",")))
        };
        let all = BTreeSet::from_iter(self.hub.works().iter().filter_map(|work| describe(work.full())));
        Vec::from_iter(all).join(" ")
    }

    fn warnings(&self) -> Vec<String> {
        let events =
            self.plan().works.events.into_iter().filter(|it| it.is_warning && !it.message.contains("not on the hub"));
        events.map(|event| format!("{}: {}", event.reason, event.message)).collect()
    }

    /// The export's `Valid`, `Ready` and `Conflict`, and the slices to create.
    fn exported(&self) -> String {
        let plan = self.plan();
        let reasons = plan.export.iter().flat_map(|it| &it.status.conditions).map(|it| it.reason.clone());
        let slices = plan.slices.iter().filter_map(|change| match change {
            SliceChange::Create(slice) => Some(Key::of(slice).name),
            _ => None,
        });
        Vec::from_iter(reasons.chain(slices)).join(" ")
    }
}

fn slice(name: &str, hosts: &[u8]) -> Value {
    let endpoints =
        Value::from_iter(hosts.iter().map(|host| json!({"addresses": [format!("192.0.2.{host}")], "nodeName": "n"})));
    let metadata = json!({"namespace": NAMESPACE, "name": name});
    json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata, "addressType": "IPv4", "endpoints": endpoints})
}

#[test]
fn a_multi_cluster_service_takes_its_service_from_a_policy_and_gives_it_back() {
    let (mut world, web) = (World::new(), service(&key()));
    world.add_service("web", json!({}));
    let terms =
        "resourceSelectors: [{apiVersion: v1, kind: Service}], placement: {clusterAffinity: {clusterNames: [c]}}";
    world.hub.set_policy("shop/all", terms);
    let settle = |world: &mut World| {
        world.hub.settle(ResourceHealth::Healthy);
        (world.hub.counts(), world.hub.index().template(&web).unwrap().facts.is_claimed_by_service())
    };
    assert_eq!(settle(&mut world), ("c=1".into(), false));
    world.share(&["a"], &["b"]);
    assert_eq!(settle(&mut world), ("a=1 b=1".into(), true));
    world.share(&["a"], &[]);
    assert_eq!(settle(&mut world), ("a=1 b=1 c=1".into(), true));
    world.hub.dry_run.index.set_multi_cluster_service(&key(), None);
    assert_eq!(settle(&mut world), ("c=1".into(), false));
}

#[test]
fn two_providers_slices_of_one_name_get_a_work_each() {
    let mut world = World::new();
    world.share(&["a", "b"], &["b", "c"]);
    world.report("a", &[("x", &[1])]);
    world.report("b", &[("x", &[2]), ("y", &[])]);
    world.report("c", &[("x", &[3])]);
    assert_eq!(world.settle(), "b:a-x=1 c:a-x=1 c:b-x=2 c:b-y=");
    world.hub.dry_run.index.set_multi_cluster_service(&key(), None);
    assert_eq!(world.settle(), "");
}

#[test]
fn a_lost_providers_endpoints_stay_until_it_is_tainted_and_another_serves() {
    let mut world = World::new();
    world.share(&["a", "b"], &["c"]);
    world.report("a", &[("x", &[1])]);
    world.report("b", &[("x", &[])]);
    world.settle();
    world.cluster("a", false, "");
    world.hub.restart();
    world.list_services();
    world.share(&["a", "b"], &["c"]);
    assert_eq!(world.settle(), "c:a-x=1 c:b-x=");
    world.cluster("a", false, EVICTING);
    assert_eq!(world.settle(), "c:a-x=1 c:b-x=");
    world.report("b", &[("x", &[2])]);
    assert_eq!(world.settle(), "c:a-x=!1 c:b-x=2");
    world.cluster("a", true, EVICTING);
    world.report("a", &[("x", &[1])]);
    assert_eq!(world.settle(), "c:a-x=1 c:b-x=2");
}

#[test]
fn a_cluster_that_cannot_take_part_is_named() {
    let mut world = World::new();
    world.share(&["a", "b", "z"], &["c"]);
    world.report("a", &[("x", &[1])]);
    world.report("b", &[("x", &[1])]);
    assert!(world.warnings()[1].starts_with("AddressConflict: a and b"), "{:?}", world.warnings());
    world.hub.set_cluster("b", true, "");
    assert_eq!(world.settle(), "c:a-x=1");
    let [incompatible, unknown] =
        ["provider b does not serve discovery.k8s.io/v1 EndpointSlice", "provider z is not in the fleet"];
    assert_eq!(world.warnings(), [format!("APIIncompatible: {incompatible}"), format!("ClusterNotFound: {unknown}")]);
    let status = world.plan().shared.unwrap().status;
    let message = &condition::find(&status.conditions, DISPATCHED).unwrap().message;
    assert_eq!(*message, format!("the endpoints of a are dispatched; {incompatible}; {unknown}"));

    world.hub.confine(Some("name=c"));
    assert_eq!((world.settle(), endpoint_requests(world.hub.index(), "a")), (String::new(), BTreeMap::new()));
}

#[test]
fn each_kind_of_agent_is_asked_in_its_own_way_and_believed_only_as_a_provider() {
    let mut world = World::new();
    world.cluster("a", true, "syncMode: Pull");
    world.cluster("b", true, "syncMode: Pull");
    world.share(&["a"], &["c"]);
    let labels =
        json!({"multiclusterservice.karmada.io/namespace": NAMESPACE, "multiclusterservice.karmada.io/name": "web"});
    world.add_work("a", "collected", labels.clone(), slice("x", &[1]));
    world.add_work("b", "collected", labels, slice("x", &[2]));
    assert_eq!((world.settle(), world.hub.counts()), ("c:a-x=1".into(), "a=2 c=1".into()));

    // With navarch's agent in its place, the endpoints stay until that has reported.
    let mut cluster = navarch_api::cluster::Cluster::clone(world.hub.index().fleet().get("a").unwrap());
    cluster.metadata.annotations = Some([("navarch.io/registration".to_owned(), "v1-a".to_owned())].into());
    world.hub.dry_run.index.set_cluster("a", Some(Arc::new(cluster)));
    let asking = plan_collection(world.hub.index(), "a", &Pass::new(1));
    world.hub.dry_run.carry_out(&asking);
    assert_eq!((world.settle(), world.hub.counts()), ("c:a-x=1".into(), "a=1 c=1".into()));
    assert_eq!(asked_of_agent(world.hub.index(), "a")[NAMESPACE].services, ["web".to_owned()].into());
    assert!(plan_collection(world.hub.index(), "a", &Pass::new(1)).clusters.is_empty());

    let mut request = world.hub.index().works_in("a").next().unwrap().full();
    request.status = Report { slices: [("web".to_owned(), vec![])].into(), ..Report::default() }.encode();
    world.hub.dry_run.load_work(&request);
    assert_eq!(world.settle(), "");
}

#[test]
fn an_exports_status_says_what_is_wrong() {
    const HTTP: &str = "ports: [{name: http, port: 80}]";
    let check = |in_a: Option<&str>, in_b: &str, expected: &str| {
        let mut world = World::new();
        world.import(&format!("type: ClusterSetIP, {HTTP}"));
        for (cluster, spec) in [("a", in_a), ("b", Some(in_b))] {
            world.export(cluster, "web");
            world.report_export(cluster, spec);
        }
        assert_eq!(world.exported(), format!("{expected} imported-a-x imported-b-x"));
    };
    check(Some(HTTP), HTTP, "Valid Exported NoConflicts");
    check(None, HTTP, "NoService Exported NoConflicts");
    check(Some("type: ExternalName"), "type: ExternalName", "InvalidServiceType Failed NoConflicts");
    check(Some("clusterIP: None"), HTTP, "Valid Exported TypeConflict");
    check(Some("ports: [{name: http, port: 81}]"), HTTP, "Valid Exported PortConflict");
    check(Some("ports: [{port: 80}]"), "ports: [{port: 80}]", "Valid Exported PortConflict");
}

#[test]
fn an_export_that_was_made_in_a_member_counts_only_beside_one_from_the_hub() {
    let mut world = World::new();
    world.report_export("a", Some(""));
    assert_eq!(world.exported(), "");
    world.export("a", "other");
    assert_eq!(world.exported(), "imported-a-x");
    world.export("b", "web");
    assert_eq!(world.exported(), "Pending Pending NoConflicts");
}

#[test]
fn a_derived_service_is_written_once_and_a_stranger_never() {
    let mut world = World::new();
    world.export("a", "web");
    world.report_export("a", Some(""));
    world.import("type: Headless, ports: [{name: http, port: 80}], sessionAffinity: ClientIP");
    let Some(DerivedChange::Create(derived)) = world.plan().derived else { panic!("nothing is derived") };
    assert_eq!(
        (&derived["spec"]["clusterIP"], &derived["spec"]["sessionAffinity"]),
        (&json!("None"), &json!("ClientIP"))
    );
    world.add_service("derived-web", derived);
    assert!(world.plan().derived.is_none());
    world.import("type: ClusterSetIP, ports: [{name: http, port: 80}]");
    assert!(matches!(world.plan().derived, Some(DerivedChange::Delete(_))));

    world.add_service("derived-web", json!({}));
    let plan = world.plan();
    assert!(plan.derived.is_none() && plan.slices.is_empty());
    assert!(world.warnings()[0].starts_with("SyncDerivedServiceFailed: Service shop/derived-web was not made for"));
}

#[test]
fn a_derived_service_without_an_owner_keeps_its_slices_and_is_adopted_if_they_are_karmadas() {
    let check = |labels: &str, service: &str, expected: (bool, usize)| {
        let mut world = World::new();
        world.export("a", "web");
        world.report_export("a", Some(""));
        world.import("type: ClusterSetIP, ports: [{port: 80}]");
        world.add_service("derived-web", yaml(service));
        let mut stored = slice("imported-a-x", &[1]);
        stored["metadata"]["labels"] = yaml(&format!("kubernetes.io/service-name: derived-web, {labels}"));
        stored["metadata"]["annotations"] = json!({"work.karmada.io/namespace": "karmada-es-a"});
        let stored = Arc::new(ImportedSlice::decode(&stored.to_string()).unwrap());
        world.hub.dry_run.index.set_imported_slice(&stored.key, Some(stored.clone()));
        let plan = world.plan();
        assert_eq!((plan.derived.is_some(), plan.slices.len()), expected);
    };
    check("", "", (true, 0));
    check("multicluster.kubernetes.io/service-name: web, multicluster.kubernetes.io/source-cluster: a", "", (false, 0));
    check("", "spec: {selector: {app: own}}", (false, 1));
}

#[test]
fn an_import_takes_along_only_what_was_made_for_it() {
    let (mut world, import) = (World::new(), ObjectRef::new(kinds::SERVICE_IMPORT.gvk(), NAMESPACE, "web"));
    let found = |world: &World, reference: &str| {
        world.hub.index().resolve(&Dependency::of(&import, &yaml(reference)).unwrap()).len()
    };
    let mut follows = |service: &str| {
        world.add_service("derived-web", yaml(service));
        found(&world, "apiVersion: v1, kind: Service, name: derived-web") == 1
    };
    let owned = |name: &str| format!("metadata: {{ownerReferences: [{{kind: ServiceImport, name: {name}}}]}}");
    assert!(follows(&owned("web")));
    assert!(!follows(&owned("other")) && !follows("spec: {selector: {app: own}}") && !follows("spec: {}"));

    // Karmada has delivered its own, which has no owner.
    let binding = yaml(
        "metadata: {namespace: shop, name: derived-web-service},
         spec: {resource: {apiVersion: v1, kind: Service, namespace: shop, name: derived-web},
                requiredBy: [{namespace: shop, name: web-serviceimport}]}",
    );
    world.hub.dry_run.load_binding(Arc::new(binding));
    assert_eq!(found(&world, "apiVersion: v1, kind: Service, name: derived-web"), 1);

    let kind = ObjectRef::of(&slice("x", &[])).group_kind();
    world.hub.dry_run.index.watch_kind(kind.clone(), true);
    world.hub.dry_run.index.kind_listed(&kind);
    for (manager, expected) in [("me", 0), ("endpointslice-controller.karmada.io", 1)] {
        let mut object = slice("x", &[]);
        object["metadata"]["labels"] = json!({"a": "b", "endpointslice.kubernetes.io/managed-by": manager});
        let template = Arc::new(StoredTemplate::new(object));
        world.hub.dry_run.index.set_template(&template.reference(), Some(template.clone()));
        let slices = "apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, labelSelector: {matchLabels: {a: b}}";
        assert_eq!(found(&world, slices), expected);
    }
}

#[test]
fn a_service_without_a_provider_or_a_consumer_is_not_well() {
    for (provider, consumer, expected) in [("a", "b", true), ("a", "typo", false), ("typo", "b", false)] {
        let mut world = World::new();
        world.add_service("web", json!({}));
        world.share(&[provider], &[consumer]);
        world.report("a", &[("x", &[1])]);
        let conditions = world.plan().shared.unwrap().status.conditions;
        assert_eq!(Vec::from_iter(conditions.iter().map(|it| it.is_true())), [expected; 2], "{conditions:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Whatever came before, each consumer has exactly the last report of each other provider.
    #[test]
    fn the_slices_depend_only_on_the_present(steps in prop::collection::vec((0..8usize, 0..8usize, 0..3usize, 0..4usize), 1..8)) {
        let (mut world, mut reported) = (World::new(), BTreeMap::new());
        for cluster in CLUSTERS {
            world.report(cluster, &[]);
        }
        for (providers, consumers, reporter, slices) in steps {
            let chosen = |mask: usize, bits: &[&'static str]| Vec::from_iter((0..bits.len()).filter(|bit| (mask >> bit) & 1 == 1).map(|bit| bits[bit]));
            let (providers, consumers, slices) = (chosen(providers, &CLUSTERS), chosen(consumers, &CLUSTERS), chosen(slices, &["x", "y"]));
            world.share(&providers, &consumers);
            world.report(CLUSTERS[reporter], &Vec::from_iter(slices.iter().map(|name| (*name, &[7][..]))));
            reported.insert(CLUSTERS[reporter], slices);

            let has = |list: &[&str], name: &str| list.is_empty() || list.contains(&name);
            let mut expected = Vec::new();
            for consumer in CLUSTERS.into_iter().filter(|it| has(&consumers, it)) {
                for (provider, slices) in reported.iter().filter(|(it, _)| has(&providers, it) && **it != consumer) {
                    expected.extend(slices.iter().map(|slice| format!("{consumer}:{provider}-{slice}=7")));
                }
            }
            prop_assert_eq!(world.settle(), expected.join(" "));
        }
    }
}
