//! Benchmarks of what a large fleet costs while little happens in it. `NAVARCH_BENCH_PROGRAM` names another build.

use std::thread::sleep;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::harness::{
    Api, Fleet, block_on, condition, config_map, cpu_time, deployment, eventually_eq, http_get, memory, only, policy,
    setting, yaml,
};

const IDLE: Duration = Duration::from_secs(40);
/// Longer than any report is held back.
const SETTLE: Duration = Duration::from_secs(5);

/// The Clusters all stand for one real API server, so each is probed and watched as any other is.
#[test]
#[ignore = "a benchmark; see docs/reference/performance.md"]
fn many_clusters() {
    let count = setting("NAVARCH_BENCH_CLUSTERS", 100);
    let fleet = Fleet::benchmarked(&["--no-nodes", "--members", "1"]);
    let (hub, pid) = (fleet.hub(), fleet.pids()["navarch"]);
    let real = hub.get("cluster", "member1").unwrap()["spec"].take();
    for number in 2..=count {
        let (name, secret) = (format!("member{number}"), &real["secretRef"]);
        let spec = json!({"syncMode": "Push", "apiEndpoint": real["apiEndpoint"], "secretRef": secret});
        let cluster = json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": name}, "spec": spec});
        hub.apply(&cluster.to_string());
    }
    wait_all(&hub, "cluster", "Ready", count);
    for name in (1..=count).map(|number| format!("member{number}")) {
        hub.apply(&policy(&name, &format!("ConfigMap/{name}"), &only(&name)));
        hub.apply(&config_map(&name, "{}"));
    }
    wait_all(&hub, "resourcebinding", "FullyApplied", count);
    sleep(SETTLE);

    let before = cpu_time(pid);
    sleep(IDLE);
    let share = 100.0 * (cpu_time(pid) - before).div_duration_f64(IDLE);
    println!("{count} clusters, idle: {share:.2}% of a core, {:.1} MiB", memory(pid, "VmRSS"));

    let before = passes(&fleet);
    hub.patch("cluster", "member1", json!({"metadata": {"labels": {"tier": "gold"}}}));
    sleep(SETTLE);
    let looked_at = passes(&fleet) - before;
    println!("one cluster's new label: {looked_at} of {count} workloads looked at");
    assert_eq!(looked_at, 1);
}

#[test]
#[ignore = "a benchmark; see docs/reference/performance.md"]
fn objects_of_others() {
    let count = setting("NAVARCH_BENCH_OBJECTS", 20_000);
    let fleet = Fleet::benchmarked(&["--no-nodes", "--members", "1"]);
    let (hub, member) = (fleet.hub(), fleet.member(1));
    type Maker = fn(&str) -> String;
    let kinds: [(&str, Maker); 2] =
        [("ConfigMap", |name| config_map(name, "{key: value}")), ("Deployment", |name| deployment(name, 1))];
    for (kind, object) in kinds {
        hub.apply(&policy(&kind.to_lowercase(), kind, "{placement: {}}"));
        hub.apply(&object("ours"));
        member.wait_for(kind, "ours", |_| true);
    }
    let show = |when: &str| {
        sleep(SETTLE);
        let pid = fleet.pids()["navarch"];
        let (own, peak) = (memory(pid, "RssAnon"), memory(pid, "VmHWM"));
        println!("{when}: {own:.1} MiB besides the program's pages, {peak:.1} MiB at the peak with them");
    };
    show("before");
    for (kind, object) in kinds {
        let (resource, client) = (member.resource(kind).unwrap(), &member.client);
        let creations = stream::iter(0..count / 2).map(|number| {
            let (resource, object) = (&resource, yaml(&object(&format!("theirs-{number}"))));
            async move { client.create::<IgnoredAny>(resource, "default", &object).await.map(drop) }
        });
        block_on(creations.buffer_unordered(16).try_collect::<()>()).unwrap();
    }
    show(&format!("with {count} objects of others"));
    fleet.kill("navarch");
    fleet.up_benchmarked(&[]);
    hub.patch("configmap", "ours", json!({"data": {"key": "new"}}));
    member.wait_for("configmap", "ours", |copy| copy["data"]["key"] == "new");
    show("after a restart");
}

fn wait_all(hub: &Api, kind: &str, state: &str, count: u64) {
    eventually_eq(&format!("every {kind} to be {state}"), count, || {
        Ok(hub.list(kind)?.iter().filter(|it| condition(it, state)["status"] == "True").count() as u64)
    });
}

/// How many times the pipeline has looked at a template.
fn passes(fleet: &Fleet) -> u64 {
    let metrics = http_get(fleet.port("navarch-metrics"), "/metrics").unwrap();
    let mut lines = metrics.lines().filter(|line| line.starts_with("navarch_reconcile_duration_seconds_count"));
    let line = lines.find(|line| line.contains(r#"controller="pipeline""#)).unwrap();
    line.rsplit_once(' ').unwrap().1.parse().unwrap()
}
