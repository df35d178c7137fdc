//! `navarch get`.

use serde_json::json;

use crate::harness::{Fleet, Outcome, bare, config_map, deployment, eventually, grant, only, policy, shared};

fn get(fleet: &Fleet, arguments: &str) -> Outcome {
    fleet.navarch(&Vec::from_iter(["get"].into_iter().chain(arguments.split(' '))))
}

/// The table with single spaces, and without the column AGE.
fn timeless(table: &str) -> Vec<String> {
    let age = table.lines().next().unwrap().split_whitespace().position(|heading| heading == "AGE").unwrap();
    let line = |line: &str| {
        let cells = line.split_whitespace().enumerate().filter(|(index, _)| *index != age);
        Vec::from_iter(cells.map(|(_, cell)| cell)).join(" ")
    };
    table.lines().map(line).collect()
}

#[test]
fn any_kind_is_shown_across_members() {
    let test = shared().namespace("get");
    let here = |arguments: &str| get(test.fleet, &format!("{arguments} -n {}", test.name));
    test.hub.apply(&policy("web", "Deployment", &only("member1, member2")));
    test.hub.apply(&deployment("web", 1));
    test.member(3).apply(&deployment("local", 0));
    for number in [1, 2] {
        test.member(number).wait_for("deployment", "web", |web| web["status"]["availableReplicas"] == 1);
    }

    let expected = [
        "NAME CLUSTER READY UP-TO-DATE AVAILABLE ADOPTION",
        "web member1 1/1 1 1 Y",
        "web member2 1/1 1 1 Y",
        "local member3 0/0 0 0 N",
    ];
    assert_eq!(timeless(&eventually("the proxy", || here("deploy").result())), expected);
    assert_eq!(timeless(&here("deploy local --clusters member3,member1").ok()), [expected[0], expected[3]]);
    assert_eq!(here("deploy -l app=web -o name").ok(), "deployment.apps/web\n".repeat(2));
    assert!(here("deploy/web -C member1 -o wide").ok().contains("example.com/app:1"));
    let all = here("all -C member2 -s all").ok();
    assert!(["pod/web-", "replicaset.apps/web-", "(hub)"].iter().all(|text| all.contains(text)), "{all}");
    let everywhere = get(test.fleet, &format!("deploy -A --field-selector metadata.namespace={}", test.name)).ok();
    assert_eq!(timeless(&everywhere)[3], format!("{} {}", test.name, expected[3]));
    assert!(here("pp").ok().contains("(hub)"));

    let list = here("deploy web -o json").json();
    let origins = list["items"].as_array().unwrap().iter();
    let origins = origins.map(|it| json!([it["kind"], it["metadata"]["annotations"]["navarch.io/read-from"]]));
    assert_eq!(Vec::from_iter(origins), [json!(["Deployment", "member1"]), json!(["Deployment", "member2"])]);
    let single = here("deploy web -C member2 -o json").json();
    assert_eq!(single["metadata"]["uid"], test.member(2).get("deployment", "web").unwrap()["metadata"]["uid"]);
    assert!(single["metadata"]["managedFields"].is_null());

    here("deploy absent").fails(1, "found no deploy/absent");
    assert_eq!(here("deploy absent --ignore-not-found").ok(), "");
    here("deploymnts").fails(2, "did you mean deployments?");
    here("deploy -C membr1").fails(2, "did you mean member1?");
    here("deploy web -l app=web").fails(2, "cannot be combined");
    here("deploy -l =").fails(2, "selector");
    here("deploy --context member1").fails(1, "not a hub");
}

#[test]
fn a_long_list_is_read_to_its_end_with_the_callers_own_rights() {
    let test = shared().namespace("get-rights");
    (0..260).for_each(|number| drop(test.member(1).apply(&config_map(&format!("c{number}"), "{}"))));
    let proxy =
        "{apiGroups: [cluster.karmada.io], resources: [clusters/proxy], resourceNames: [member1], verbs: [get]}";
    test.hub.apply(&grant("ClusterRole", proxy));
    test.member(1).apply(&grant("Role", "{apiGroups: [''], resources: [configmaps], verbs: [list]}"));
    let limited = |arguments: &str| {
        let arguments = format!("get {arguments} -n {}", test.name);
        test.fleet.navarch_as(&test.name, &Vec::from_iter(arguments.split(' ')))
    };

    let names = eventually("the grant to arrive", || limited("cm -C member1 -o name").result());
    assert_eq!(names.lines().filter(|name| name.starts_with("configmap/c")).count(), 260);
    limited("secrets -C member1").fails(1, "cannot list resource \"secrets\"");
    limited("cm -C member2").fails(1, "could not read member2");
    limited("cm").fails(1, "name the ones to ask with --clusters");
}

#[test]
fn a_member_that_hangs_is_named_and_hides_no_other() {
    let fleet = bare();
    eventually("the proxy", || get(&fleet, "ns default").result());
    fleet.freeze("member2-apiserver");
    let outcome = get(&fleet, "ns default -C member1,member2,member3 --no-headers --timeout 5s");
    fleet.thaw("member2-apiserver");

    let shown = Vec::from_iter(outcome.stdout.lines().filter_map(|line| line.split_whitespace().nth(1)));
    assert_eq!(shown, ["member1", "member3"], "{outcome:?}");
    let told = outcome.fails(1, "the result is incomplete: could not read member2");
    assert!(told.lines().any(|line| line.starts_with("waiting for") && line.contains("member2")), "{told}");
    assert!(told.contains("warning: member2: the API server did not answer within 5 s"), "{told}");
}
