//! SharedWorks: members get the same in either form, and a change of form is never seen, wherever it is cut off.

mod store;

use navarch_api::binding::Binding;
use navarch_api::observation::{Observation, Outcome};
use navarch_api::work::{ManifestStatus, ResourceHealth};
use navarch_api::{Key, names};
use navarch_planner::{Pass, Plan, ProxyUsers, StoredNamespace, plan_namespace, plan_unified_auth, status};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use self::store::Store;
use crate::hub::{NAMESPACE, config_map, deployment};

const PLACEMENTS: [&str; 5] = [
    "placement: {}",
    "placement: {clusterAffinity: {clusterNames: [a, b]}}",
    "placement: {replicaScheduling: {replicaSchedulingType: Divided}}",
    "placement: {}, suspension: {dispatchingOnClusters: {clusterNames: [b]}}",
    "placement: {clusterAffinity: {exclude: [a]}}, preserveResourcesOnDeletion: true",
];
const OVERRIDES: [&str; 3] = [
    "overrideRules: [{targetCluster: {clusterNames: [b, c]}, overriders: {labelsOverrider: [{operator: add, value: {tier: gold}}]}}]",
    "overrideRules: [{targetCluster: {clusterNames: [a]}, overriders: {plaintext: [{path: /metadata/name, operator: replace, value: other}]}}]",
    "overrideRules: [{targetCluster: {clusterNames: [c]}, overriders: {plaintext: [{path: /spec/absent/x, operator: replace, value: 1}]}}]",
];

fn with_web(clusters: usize, setting: &str) -> Store {
    let mut store = Store::new(clusters, setting);
    store.hub.set_policy("shop/all", "placement: {}");
    store.hub.apply(&deployment("web"), "spec: {replicas: 2}");
    store.settle();
    store
}

#[track_caller]
fn check(clusters: usize, setting: &str, expected: &str) {
    assert_eq!(with_web(clusters, setting).forms(), expected);
}

#[test]
fn what_reaches_more_clusters_than_the_setting_is_stored_once() {
    check(16, "16", "16 + []");
    check(17, "16", "0 + [17]");
    check(3, "always", "0 + [3]");
    check(20, "never", "20 + []");
    check(20, "", "20 + []");
}

#[test]
fn a_new_workload_and_an_edit_each_take_one_write_and_one_checkpoint() {
    let mut store = with_web(40, "16");
    assert_eq!(store.writes, 2);
    store.hub.apply(&deployment("web"), "spec: {image: new}");
    store.settle();
    assert_eq!(store.writes, 4);
    let stored = store.shared.values().next().expect("it is shared").encode();
    assert_eq!((stored.spec.groups.len(), stored.reports.len(), stored.spec.ids.len()), (1, 1, 0));
    store.restart();
    assert!(store.works().iter().all(|work| store.hub.index().work(&work.key).is_some_and(|it| it.is_confirmed())));
    store.settle();
    assert_eq!(store.writes, 4);
}

#[test]
fn a_pull_cluster_keeps_its_work_and_does_not_count() {
    let mut store = with_web(18, "16");
    store.hub.set_cluster("a", true, "syncMode: Pull");
    store.settle();
    assert_eq!(store.forms(), "1 + [17]");
    store.hub.set_cluster("b", true, "syncMode: Pull");
    store.settle();
    assert_eq!(store.forms(), "18 + []");
}

#[test]
fn a_change_of_form_keeps_what_members_have_answered_wherever_it_is_cut_off() {
    for (from, to, expected) in [("never", "always", "0 + [3]"), ("always", "never", "3 + []")] {
        for writes in 0..12 {
            let mut store = with_web(3, from);
            store.set(to);
            store.writes_before_crash = Some(writes);
            for _ in 0..2 {
                store.keep_up();
                let index = store.hub.index();
                assert!(store.works().iter().all(|work| index.work(&work.key).is_some_and(|it| it.is_confirmed())));
            }
            assert_eq!(store.forms(), expected, "after {writes} writes");
        }
    }
}

#[test]
fn what_outgrows_one_object_is_split_wherever_that_is_cut_off() {
    let value = |cluster: &str| cluster.repeat(400_000);
    let rule = |cluster| {
        let overrider = json!({"plaintext": [{"path": "/spec/own", "operator": "add", "value": value(cluster)}]});
        json!({"targetCluster": {"clusterNames": [cluster]}, "overriders": overrider})
    };
    for writes in 0..3 {
        let mut store = with_web(3, "always");
        let rules = json!([rule("a"), rule("b"), rule("c")]);
        store.hub.set_override(Key::new(NAMESPACE, "own"), Some(&format!("overrideRules: {rules}")));
        store.writes_before_crash = Some(writes);
        store.reconcile(&deployment("web"));
        assert_eq!(store.works().len(), 3);
        store.settle();
        assert_eq!(store.forms(), "0 + [1 1 1]");
        for work in store.works() {
            assert!(work.full().spec.workload.manifests[0]["spec"]["own"] == value(work.cluster()));
        }
        store.hub.delete(&deployment("web"));
        store.settle();
        assert_eq!(store.forms(), "0 + []");
    }
}

#[test]
fn a_namespace_and_unified_auth_are_shared_and_the_first_ends_with_its_namespace() {
    let mut store = Store::new(3, "always");
    for name in ["a", "b", "c"] {
        store.hub.set_cluster(name, true, "impersonatorSecretRef: {namespace: keys, name: token}");
        let metadata = json!({"name": names::execution_namespace(name)});
        let namespace = StoredNamespace::new(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}));
        store.hub.dry_run.index.set_namespace(&names::execution_namespace(name), Some(namespace.into()));
    }
    let plan = |store: &Store, pass: &Pass| {
        let (index, users) = (store.hub.index(), ProxyUsers::default());
        let both = |name| [plan_namespace(index, NAMESPACE, name, pass), plan_unified_auth(index, name, &users, pass)];
        Plan::merge(["a", "b", "c"].into_iter().flat_map(both))
    };
    let pass = Pass::new(1);
    store.take_shared_steps(&mut plan(&store, &pass), &pass);
    assert_eq!(store.forms(), "0 + [3 3 3]");
    assert!(store.shared.values().all(|shared| shared.encode().spec.groups.len() == 1));
    assert!(plan(&store, &Pass::new(2)).clusters.iter().all(|step| step.action.changed_work().is_none()));

    store.hub.dry_run.index.set_namespace(NAMESPACE, None);
    store.keep_up();
    store.settle();
    assert_eq!(store.forms(), "0 + [3 3]");
}

#[test]
fn a_wide_bindings_status_is_stored_abridged_and_read_whole() {
    let mut store = with_web(20, "16");
    for work in store.works() {
        let status = Some(json!({"readyReplicas": if work.cluster() == "b" { 1 } else { 2 }}));
        let objects = vec![ManifestStatus { status, health: Some(ResourceHealth::Healthy), ..Default::default() }];
        let outcome = Some(Outcome::Applied { recreated: false });
        let observation = Observation { generation: work.generation, outcome, objects };
        store.hub.dry_run.index.observe(&work.key, &work.uid, observation, store.hub.dry_run.now);
    }
    let binding = store.hub.binding(&deployment("web")).expect("it is bound");
    let whole = status::summarize(store.hub.index(), &binding, store.hub.dry_run.now).expect("it is planned");
    let stored = json!(Binding { status: whole.clone().abridged(), ..Binding::clone(&binding) });
    let items = stored["status"]["aggregatedStatus"].as_array().expect("a list");
    let detailed = items.iter().filter(|item| item["status"].is_object()).map(|item| &item["clusterName"]);
    assert_eq!((items.len(), Vec::from_iter(detailed)), (20, vec![&json!("b")]));
    assert_eq!(serde_json::from_value::<Binding>(stored).expect("a binding").status, whole);
}

/// What SharedWorks of the first version hold must give the same Works for ever.
#[test]
fn a_stored_shared_work_gives_these_works() {
    let marks =
        json!({"labels": {"work.karmada.io/permanent-id": ""}, "annotations": {"work.karmada.io/namespace": ""}});
    let work =
        json!({"metadata": {}, "spec": {"workload": {"manifests": [{"kind": "Thing", "metadata": marks, "n": 1}]}}});
    let patch = json!([{"op": "replace", "path": "/spec/workload/manifests/0/n", "value": 2}]);
    let groups = json!([{"clusters": ["a"], "generation": 3}, {"clusters": ["b"], "generation": 4, "patch": patch}]);
    let spec = json!({"version": 1, "workName": "w", "generation": 4, "idSeed": "2a", "ids": {"b": "kept"}, "work": work, "groups": groups});
    let stored = json!({"metadata": {"name": "w"}, "spec": spec}).to_string();
    let shared = navarch_planner::StoredSharedWork::decode(&stored).expect("it can be read");
    let manifests = shared.works.iter().map(|work| work.full().spec.workload.manifests.remove(0));
    let facts = manifests.map(|it| {
        let metadata = &it["metadata"];
        json!([
            metadata["annotations"]["work.karmada.io/namespace"],
            metadata["labels"]["work.karmada.io/permanent-id"],
            it["n"]
        ])
    });
    assert_eq!(
        serde_json::Value::from_iter(facts),
        json!([["karmada-es-a", "663dfa26-4d3b-46d9-9cd9-463189813aa8", 1], ["karmada-es-b", "kept", 2]])
    );
}

#[derive(Clone, Debug)]
enum Event {
    Edit(u8),
    Configure(u8),
    Delete,
    Place(&'static str),
    Override(Option<&'static str>),
    Set(&'static str),
    Crash(usize),
    Upkeep,
    Plan,
}

fn any_event() -> impl Strategy<Value = Event> {
    prop_oneof![
        (0..7u8).prop_map(Event::Edit),
        (0..3u8).prop_map(Event::Configure),
        Just(Event::Delete),
        prop::sample::select(&PLACEMENTS[..]).prop_map(Event::Place),
        prop::option::of(prop::sample::select(&OVERRIDES[..])).prop_map(Event::Override),
        prop::sample::select(&["always", "never", "2"][..]).prop_map(Event::Set),
        prop::sample::select(&["always", "never"][..]).prop_map(Event::Set),
        (0..12usize).prop_map(Event::Crash),
        Just(Event::Upkeep),
        Just(Event::Plan),
    ]
}

impl Event {
    /// Returns whether it is a user's change.
    fn happen(&self, store: &mut Store) -> bool {
        let hub = &mut store.hub;
        match self {
            Self::Edit(count) => {
                hub.apply(&deployment("web"), &format!("spec: {{replicas: {count}, config: settings}}"))
            }
            Self::Configure(value) => hub.apply(&config_map("settings"), &format!("data: {{value: '{value}'}}")),
            Self::Delete => hub.delete(&deployment("web")),
            Self::Place(placement) => hub.set_policy("shop/all", &format!("propagateDeps: true, {placement}")),
            Self::Override(spec) => hub.set_override(Key::new(NAMESPACE, "rules"), *spec),
            _ => return false,
        }
        true
    }
}

/// Without the ids, which are random.
fn delivered(store: &Store) -> Vec<String> {
    let describe = |work: &std::sync::Arc<navarch_planner::StoredWork>| {
        let full = work.full();
        let ids = full.labels().iter().filter(|(key, _)| key.ends_with("permanent-id"));
        let mut spec = json!(full.spec);
        let marks = spec["workload"]["manifests"][0]["metadata"]["annotations"].as_object_mut();
        marks.expect("it is stamped").remove(navarch_api::keys::annotation::TEMPLATE_UID);
        ids.fold(format!("{} {spec} {:?}", work.key, full.metadata.annotations), |text, (_, id)| text.replace(id, "ID"))
    };
    store.works().iter().map(describe).collect()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 40, ..Config::default() })]

    /// The reference stores each Work as itself, and renders each cluster by itself.
    #[test]
    fn members_get_the_same_whatever_the_form_and_however_often_it_changes(
        rounds in prop::collection::vec(prop::collection::vec(any_event(), 1..8), 1..6),
    ) {
        let (mut reference, mut store) = (with_web(4, "never"), with_web(4, "always"));
        reference.explains = true;
        for events in rounds {
            let mut has_changed = false;
            for event in &events {
                match event {
                    Event::Set(setting) => store.set(setting),
                    Event::Crash(writes) => store.writes_before_crash = Some(*writes),
                    Event::Upkeep => store.keep_up(),
                    Event::Plan => store.reconcile(&deployment("web")),
                    // With two in a round, what a blocked cluster keeps would depend on when it was planned.
                    change if !has_changed => has_changed = change.happen(&mut reference) && change.happen(&mut store),
                    _ => {}
                }
            }
            store.settle();
            store.writes_before_crash = None;
            store.settle();
            reference.settle();
            prop_assert_eq!(delivered(&store), delivered(&reference));
        }
        store.set("never");
        store.settle();
        prop_assert_eq!(store.forms(), reference.forms());
    }
}
