use jiff::Timestamp;
use navarch_inspect::{Trouble, Watched};
use serde_json::{Value, from_value, json};

use super::{fleet, grid, what_if};
use crate::Reading;
use crate::access::{Access, Rights};

/// `copies` is written as `CLUSTER=READY/DESIRED`.
fn deployment(name: &str, copies: &str) -> Value {
    let (mut clusters, mut reports, mut replicas) = (vec![], vec![], 0);
    for copy in copies.split_whitespace() {
        let [cluster, ready, desired] = Vec::from_iter(copy.split(['=', '/']))[..] else { panic!("{copy}") };
        let [ready, desired] = [ready, desired].map(|it| it.parse::<i32>().unwrap());
        let health = if ready == desired { "Healthy" } else { "Unhealthy" };
        let status = json!({"replicas": desired, "readyReplicas": (ready > 0).then_some(ready)});
        clusters.push(json!({"name": cluster, "replicas": desired}));
        reports.push(json!({"clusterName": cluster, "applied": true, "health": health, "status": status}));
        replicas += desired;
    }
    let resource = json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "shop", "name": name});
    let spec = json!({"resource": resource, "replicas": replicas, "clusters": clusters, "placement": {}});
    json!({"metadata": {"namespace": "shop", "name": name}, "spec": spec, "status": {"aggregatedStatus": reports}})
}

/// Of the clusters `a`, `b` and `down`, the last is not Ready.
fn reading(bindings: impl IntoIterator<Item = Value>) -> Reading {
    let cluster = |name| {
        let ready = json!({"type": "Ready", "status": if name == "down" { "False" } else { "True" }});
        json!({"metadata": {"name": name}, "spec": {}, "status": {"conditions": [ready]}})
    };
    let clusters = from_value(json!(["a", "b", "down"].map(cluster))).unwrap();
    let bindings = from_value(Value::from_iter(bindings)).unwrap();
    Reading::new(Watched { clusters, bindings, ..Watched::default() }, Timestamp::UNIX_EPOCH)
}

fn mixed() -> Reading {
    let mut nowhere = deployment("nowhere", "");
    nowhere["spec"]["replicas"] = 3.into();
    nowhere["status"]["conditions"] = json!([{"type": "Scheduled", "status": "False", "message": "no room"}]);
    reading([deployment("api", "a=2/2"), deployment("cart", "a=0/2 b=1/1"), deployment("far", "down=4/4"), nowhere])
}

fn grid(reading: &Reading, filter: Value) -> Value {
    json!(grid::view(reading, &from_value(filter).unwrap()))
}

#[track_caller]
fn check(filter: Value, expected: &[&str]) {
    let tell =
        |row: &Value| format!("{} {} {}/{}", row["name"], row["state"], row["ready"], row["desired"]).replace('"', "");
    assert_eq!(Vec::from_iter(grid(&mixed(), filter)["rows"]["items"].as_array().unwrap().iter().map(tell)), expected);
}

#[test]
fn what_is_broken_comes_first_and_a_lost_clusters_count_is_not_believed() {
    check(json!({}), &["far Outage null/4", "nowhere Unschedulable 0/3", "cart Unhealthy 1/3", "api Healthy 2/2"]);
}

#[test]
fn filters_and_every_word_of_a_search_must_hold() {
    check(json!({"search": "DEPLOY shop/c"}), &["cart Unhealthy 1/3"]);
    check(json!({"cluster": "a", "show": "fine"}), &["api Healthy 2/2"]);
    check(json!({"search": "deployment/cart"}), &["cart Unhealthy 1/3"]);
    check(json!({"namespace": "other"}), &[]);
    assert_eq!(grid(&mixed(), json!({"cluster": "a", "show": "fine"}))["counts"], json!({"attention": 1, "fine": 1}));
}

#[test]
fn a_copy_that_waits_for_its_replacement_has_not_failed() {
    let mut moving = deployment("web", "a=2/2");
    let kept = json!({"clusterName": "b", "appliedMessage": "it stays for now", "status": {"readyReplicas": 1}});
    moving["status"]["aggregatedStatus"].as_array_mut().unwrap().push(kept);
    let row = &grid(&reading([moving]), json!({}))["rows"]["items"][0];
    assert_eq!(row["cells"]["b"], json!({"state": "Held", "message": "it stays for now", "ready": 1, "desired": 0}));
}

#[test]
fn a_page_is_bounded_and_one_past_the_end_is_the_last() {
    let reading = reading((0..120).map(|number| deployment(&format!("w{number:03}"), "a=1/1")));
    for (asked, number, length, first) in [(0, 1, 50, "w000"), (2, 2, 50, "w050"), (usize::MAX, 3, 20, "w100")] {
        let rows = &grid(&reading, json!({"page": asked}))["rows"];
        assert_eq!((&rows["number"], &rows["items"][0]["name"]), (&json!(number), &json!(first)));
        assert_eq!((rows["items"].as_array().unwrap().len(), &rows["total"]), (length, &json!(120)));
    }
}

#[test]
fn a_large_fleet_has_columns_for_the_page_and_the_broken_ones_first() {
    let healthy = (0..20).map(|number| deployment(&format!("w{number}"), &format!("c{number:02}=1/1")));
    let bindings =
        from_value(Value::from_iter(healthy.chain([deployment("cart", "c01=1/1 c07=1/1 c09=0/1")]))).unwrap();
    let reading = Reading::new(Watched { bindings, ..Watched::default() }, Timestamp::UNIX_EPOCH);
    let view = grid(&reading, json!({"search": "cart", "cluster": "c07"}));
    assert_eq!(Vec::from_iter(view["columns"].as_array().unwrap().iter().map(|it| &it["name"])), ["c07", "c09", "c01"]);
}

#[test]
fn a_page_of_a_wide_fleet_is_bounded_and_keeps_what_is_broken() {
    for clusters in [100, 1000] {
        let healthy = Vec::from_iter((1..clusters).map(|number| format!("c{number:04}=1/1"))).join(" ");
        let bindings = from_value(json!([deployment("web", &format!("{healthy} last=0/1"))])).unwrap();
        let reading = Reading::new(Watched { bindings, ..Watched::default() }, Timestamp::UNIX_EPOCH);
        let view = grid(&reading, json!({}));
        let row = &view["rows"]["items"][0];
        assert_eq!((view["columns"].as_array().unwrap().len(), row["cells"].as_object().unwrap().len()), (60, 60));
        assert_eq!((&view["columns"][0]["name"], &row["desired"]), (&json!("last"), &json!(clusters)));
        assert_eq!(view["notices"][0]["title"], "Not every cluster is shown");
    }
}

#[test]
fn the_fleet_leads_with_the_cluster_that_is_down_and_does_not_repeat_it_for_each_workload() {
    let view = json!(fleet::view(&mixed(), &fleet::Hosting::default()));
    let names =
        |list: &str| Vec::from_iter(view[list].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()));
    assert_eq!((names("clusters"), names("problems")), (vec!["down", "a", "b"], vec!["far", "nowhere", "cart"]));
    assert_eq!(view["replicas"], json!({"ready": 3, "desired": 12}));
    let view = json!(fleet::view(&reading([deployment("web", "a=1/1 down=1/1")]), &fleet::Hosting::default()));
    assert_eq!((&view["problems"], &view["counts"]), (&json!([]), &json!({"attention": 1})));
}

#[test]
fn a_note_names_every_cluster_that_is_broken() {
    let view = grid(&reading([deployment("web", "a=0/1 b=0/2 down=3/3")]), json!({}));
    assert_eq!(view["rows"]["items"][0]["note"], "down is not ready\na, b: 0 of 3 pods ready");
}

#[test]
fn the_count_is_the_copys_own_where_an_override_has_changed_it() {
    let mut web = deployment("web", "a=1/1");
    (web["spec"]["replicas"], web["spec"]["clusters"][0]["replicas"]) = (5.into(), 5.into());
    let row = &grid(&reading([web]), json!({}))["rows"]["items"][0];
    assert_eq!((&row["ready"], &row["desired"]), (&json!(1), &json!(1)));
}

#[test]
fn a_loss_worked_out_for_one_namespace_says_that_others_need_room_too() {
    let question: what_if::Question = from_value(json!({"cluster": "a"})).unwrap();
    let notices = |is_narrowed: bool| {
        let reading = Reading { is_narrowed, ..mixed() };
        what_if::view(&reading, &navarch_planner::Skips::default(), &question)["notices"].clone()
    };
    assert_eq!(notices(false), json!([]));
    assert_eq!(notices(true)[0]["title"], "There may be less room");
}

#[test]
fn a_hub_that_does_not_answer_is_no_lack_of_rights() {
    let question: what_if::Question = from_value(json!({"cluster": "a"})).unwrap();
    for (access, forbidden) in [(Access::Failing("refused".into()), false), (Access::Forbidden, true)] {
        let reading = Reading { rights: Rights([("clustertaintpolicies".into(), access)].into()), ..mixed() };
        let answer = &what_if::view(&reading, &navarch_planner::Skips::default(), &question)["answer"];
        assert_eq!((&answer["automatic"], &answer["forbidden"]), (&Value::Null, &json!(forbidden)));
    }
}

#[test]
fn what_status_has_against_a_healthy_copy_needs_attention() {
    let watched = reading([deployment("web", "a=1/1")]).watched;
    let mut status = watched.status(Timestamp::UNIX_EPOCH);
    let id = status.workloads[0].id.clone();
    status.problems.push(Trouble { id, clusters: vec!["a".into()], message: "edited".into() });
    let view = json!(fleet::view(&Reading::of(status, watched, Timestamp::UNIX_EPOCH), &fleet::Hosting::default()));
    assert_eq!(
        (&view["problems"][0]["state"], &view["problems"][0]["note"]),
        (&json!("Diverged"), &json!("a: edited"))
    );
}
