//! ResourceRegistry, the search API and the global proxy.

use std::collections::BTreeSet;
use std::time::Instant;

use futures::{StreamExt, TryStreamExt, stream};
use http::Request;
use http_body_util::BodyExt;
use navarch_runtime::Resource;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::harness::*;
use crate::proxy::{await_unified_auth, call, stream};

pub const CACHE: &str = "/apis/search.karmada.io/v1alpha1/search/cache";
const PROXY: &str = "/apis/search.karmada.io/v1alpha1/proxying/karmada/proxy";
const SOURCE: &str = "resource.karmada.io/cached-from-cluster";
const GUIDE: &str = include_str!("../../../../docs/reference/search.md");

pub fn registry(name: &str, clusters: &str, selectors: &str) -> String {
    format!(
        "{{apiVersion: search.karmada.io/v1alpha1, kind: ResourceRegistry, metadata: {{name: {name}}},
          spec: {{targetCluster: {{clusterNames: [{clusters}]}}, resourceSelectors: [{selectors}]}}}}"
    )
}

/// Opens the ConfigMaps of the test's own namespace.
fn open(test: &Namespace, clusters: &str) {
    (1..=3).for_each(|member| await_unified_auth(&test.hub, &format!("member{member}")));
    test.hub.apply(&registry("$NAMESPACE", clusters, "{apiVersion: v1, kind: ConfigMap, namespace: $NAMESPACE}"));
}

fn create(member: &Api, names: &str) {
    for name in names.split(' ') {
        member.apply(
            &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {"a": "b"}}})
                .to_string(),
        );
    }
}

/// Each item as `CLUSTER/NAME`.
fn found(list: &Value) -> String {
    let name = |it: &Value| {
        format!(
            "{}/{}",
            it["metadata"]["annotations"][SOURCE].as_str().unwrap(),
            it["metadata"]["name"].as_str().unwrap()
        )
    };
    Vec::from_iter(list["items"].as_array().unwrap_or_else(|| panic!("{list}")).iter().map(name)).join(" ")
}

fn get(hub: &Api, path: &str) -> Value {
    call(hub, None, "GET", path).unwrap().1
}

/// The status, the warnings and the body.
pub fn answer(hub: &Api, user: Option<&str>, path: &str) -> (u16, String, String) {
    let request = user.into_iter().fold(Request::get(path), |request, user| request.header("impersonate-user", user));
    let (head, body) = block_on(hub.client.send(request.body(Vec::new()).unwrap())).unwrap().into_parts();
    let warnings = head.headers.get_all("warning").iter().map(|it| it.to_str().unwrap()).collect();
    (head.status.as_u16(), warnings, String::from_utf8(block_on(body.collect_bytes()).unwrap().into()).unwrap())
}

fn kubectl(test: &Namespace, args: &[&str]) -> Outcome {
    let server = format!("--server=https://127.0.0.1:{}{PROXY}", test.fleet.port("hub-apiserver"));
    test.hub.kubectl(&[&[server.as_str()], args].concat())
}

#[test]
fn the_guide_goes_as_it_is_written() {
    (1..=3).for_each(|member| await_unified_auth(&shared().hub(), &format!("member{member}")));
    crate::tour::follow(shared(), GUIDE);
}

#[test]
fn a_search_finds_what_is_in_scope_at_once() {
    let test = shared().namespace("search");
    let path = format!("{CACHE}/api/v1/namespaces/{}/configmaps", test.name);
    let search = |rest: &str| found(&get(&test.hub, &format!("{path}{rest}")));
    (1..=3).for_each(|member| create(test.member(member), "a b"));
    assert_eq!(search(""), "");
    open(&test, "member1, member3, absent");
    assert_eq!(search("?labelSelector=a"), "member1/a member1/b member3/a member3/b");
    assert_eq!(search("?fieldSelector=metadata.name%3Db"), "member1/b member3/b");
    assert_eq!((search("/a"), search("/none")), ("member1/a member3/a".into(), String::new()));
    let list = get(&test.hub, &path);
    assert_eq!((&list["kind"], &list["items"][0]["kind"]), (&json!("ConfigMapList"), &json!("ConfigMap")));
    assert_eq!(found(&get(&test.hub, &format!("{CACHE}/api/v1/namespaces/kube-public/configmaps"))), "");
    for (rest, code) in [
        ("/api/v1/nonsense", 404),
        ("/api/v1", 400),
        (&format!("{}?labelSelector=%3D%3D%3D", &path[CACHE.len()..]), 400),
    ] {
        assert_eq!(answer(&test.hub, None, &format!("{CACHE}{rest}")).0, code, "{rest}");
    }

    test.hub.wait_for("resourceregistry", &test.name, |it| condition(it, "Ready")["status"] == "True");
    test.hub.apply(&registry("$NAMESPACE", "member1", "{apiVersion: apps/v1, kind: ConfigMap}"));
    assert_eq!(search(""), "");
    test.hub.wait_for("resourceregistry", &test.name, |it| condition(it, "Ready")["reason"] == "UnknownKinds");
    let refusal = test.hub.try_apply(&registry("$NAMESPACE", "", "{apiVersion: v1, kind: Pod, namespace: '*'}"));
    assert!(refusal.unwrap_err().to_string().contains("leave it out for all"));
    test.hub.kubectl(&["delete", "resourceregistry", &test.name]).ok();
}

#[test]
fn the_pages_of_a_list_are_of_one_moment_and_a_watch_goes_on_from_it() {
    let (test, other) = (shared().namespace("pages"), shared().namespace("pages"));
    open(&test, "member1, member2");
    open(&other, "member2");
    let label = format!("{}=x", test.name);
    for (member, names) in [(test.member(1), "a b c"), (test.member(2), "d e f g"), (other.member(2), "h")] {
        for name in names.split(' ') {
            member.apply(&format!(
                "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, labels: {{{}: x}}}}}}",
                test.name
            ));
        }
    }
    let path = format!("{PROXY}/api/v1/configmaps?labelSelector={label}");
    let whole = found(&get(&test.hub, &path));
    assert_eq!(BTreeSet::from_iter(whole.split(' ')).len(), 8, "{whole}");
    let mut version = Value::Null;
    for limit in [1, 2, 3, 5, 8, 999_999_999_999_u64] {
        let mut page = get(&test.hub, &format!("{path}&limit={limit}"));
        version = page["metadata"]["resourceVersion"].clone();
        if limit > 8 {
            test.member(2).delete("configmap", "g");
        }
        let mut pages = vec![found(&page)];
        while let Some(next) = page["metadata"]["continue"].as_str() {
            assert_eq!(page["items"].as_array().unwrap().len() as u64, limit);
            page = get(&test.hub, &format!("{path}&limit={limit}&continue={next}"));
            pages.push(found(&page));
        }
        assert_eq!(pages.join(" ").trim(), whole, "{limit}");
    }

    // A page is cut before a member that changes afterwards.
    let first = get(&test.hub, &format!("{path}&limit=2"));
    test.member(2).delete("configmap", "f");
    let rest = get(&test.hub, &format!("{path}&continue={}", first["metadata"]["continue"].as_str().unwrap()));
    assert!(found(&rest).contains("member2/f"), "{rest}");

    let events = |from: &str| -> Vec<Value> {
        let body = answer(&test.hub, None, &format!("{path}&watch=1&timeoutSeconds=2&resourceVersion={from}")).2;
        body.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let since = eventually("both deletions", || {
        let since = events(version.as_str().unwrap());
        anyhow::ensure!(since.len() == 2 && since.iter().all(|it| it["type"] == "DELETED"), "{since:?}");
        Ok(since)
    });
    assert_eq!(since[1]["object"]["metadata"]["annotations"][SOURCE], "member2");
    let present = eventually("the present objects", || {
        Some(events("")).filter(|it| it.len() == 6).ok_or(anyhow::anyhow!("not 6"))
    });
    assert_eq!(events(present[5]["object"]["metadata"]["resourceVersion"].as_str().unwrap()), [] as [Value; 0]);
    for test in [&test, &other] {
        test.hub.delete("resourceregistry", &test.name);
    }
}

#[test]
fn kubectl_reads_and_writes_through_the_global_proxy() {
    let test = shared().namespace("global");
    create(test.member(1), "both");
    create(test.member(2), "both single");
    open(&test, "member1, member2");
    let table = kubectl(&test, &["get", "cm", "-l", "a", "-o", "wide", "--chunk-size=2"]).ok();
    let cells =
        Vec::from_iter(table.lines().map(|line| Vec::from_iter(line.split_whitespace())).map(|it| (it[0], it[3])));
    assert_eq!(cells, [("NAME", "CLUSTER"), ("both", "member1"), ("both", "member2"), ("single", "member2")]);
    kubectl(&test, &["get", "cm", "both"])
        .fails(1, &format!("/clusters/member2/proxy/api/v1/namespaces/{}/configmaps/both", test.name));
    kubectl(&test, &["get", "cm", "none"]).fails(1, r#"configmaps "none" not found"#);
    kubectl(&test, &["create", "cm", "new"]).fails(1, "cannot be created");
    assert!(kubectl(&test, &["get", "clusters"]).ok().contains("member3"));

    let mut read = kubectl(&test, &["get", "cm", "single", "-o", "json"]).json();
    read["data"] = json!({"edited": "yes"});
    let server = format!("--server=https://127.0.0.1:{}{PROXY}", test.fleet.port("hub-apiserver"));
    let replace =
        || run(test.hub.kubectl_command().args([&server, "replace", "--validate=false", "-f-"]), &read.to_string());
    replace().ok();
    let stored = test.member(2).get("configmap", "single").unwrap();
    assert_eq!((&stored["data"], &stored["metadata"]["annotations"]), (&read["data"], &Value::Null));
    replace().fails(1, "has been modified");

    // It deletes first.
    let force = [&server, "replace", "--force", "--validate=false", "-f-"];
    run(test.hub.kubectl_command().args(force), &read.to_string()).ok();
    assert_ne!(test.member(2).get("configmap", "single").unwrap()["metadata"]["uid"], stored["metadata"]["uid"]);
    assert!(kubectl(&test, &["get", "cm", "-n", "kube-public"]).stderr.contains("no ResourceRegistry opens"));
    test.hub.apply(&config_map("delivered", "{}"));
    test.hub.apply(&policy("one", "ConfigMap/delivered", &only("member1")));
    test.wait_placed("configmap", "delivered", "member1");
    assert!(kubectl(&test, &["label", "cm", "delivered", "c=d"]).stderr.contains("may undo the change"));

    let watch = Running::start(test.hub.kubectl_command().args([&server, "get", "cm", "single", "-w", "-o", "wide"]));
    watch.wait_for("the object", |shown| shown.contains("member2"));
    kubectl(&test, &["patch", "cm", "single", "-p", r#"{"data": {"more": "1"}}"#]).ok();
    watch.wait_for("the change", |shown| shown.lines().any(|line| line.split_whitespace().nth(1) == Some("2")));
    kubectl(&test, &["delete", "cm", "single"]).ok();
    test.member(2).wait_gone("configmap", "single");
    test.hub.delete("resourceregistry", &test.name);
}

#[test]
fn a_caller_needs_the_search_the_proxy_and_the_members_consent() {
    let test = shared().namespace("searcher");
    (1..=3).for_each(|member| create(test.member(member), "a"));
    open(&test, "");
    let path = format!("/api/v1/namespaces/{}/configmaps?labelSelector=a", test.name);
    let ask = |root: &str| answer(&test.hub, Some(&test.name), &format!("{root}{path}"));
    assert_eq!(ask(CACHE).0, 403);
    test.hub.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: $NAMESPACE-search},
          roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: navarch-search},
          subjects: [{kind: User, name: $NAMESPACE}]}",
    );
    eventually_eq("only the proxy to be missing", true, || Ok(ask(CACHE).2.contains("may not get clusters/proxy")));
    assert_eq!(ask(CACHE).0, 403);

    let rule = "{apiGroups: [cluster.karmada.io], resources: [clusters/proxy], resourceNames: [member1, member2], verbs: [get]}";
    test.hub.apply(&grant("ClusterRole", rule));
    for member in [1, 3] {
        test.member(member).apply(&grant("Role", "{apiGroups: [''], resources: [configmaps], verbs: ['*']}"));
    }
    for root in [CACHE, PROXY] {
        eventually_eq("the grant to arrive", 200, || Ok(ask(root).0));
        let (_, warnings, body) = ask(root);
        assert_eq!(found(&serde_json::from_str(&body).unwrap()), "member1/a");
        assert!(
            warnings.contains("left out cluster member2") && warnings.contains("left out cluster member3"),
            "{warnings}"
        );
    }
    let object = format!("{PROXY}/api/v1/namespaces/{}/configmaps/a", test.name);
    assert_eq!(call(&test.hub, Some(&test.name), "DELETE", &object).unwrap().0, 403);
    // What no registry names is the hub's, and is asked of it as the caller.
    assert_eq!(answer(&test.hub, Some(&test.name), &format!("{PROXY}/api/v1/secrets")).0, 403);
    for (kind, suffix) in
        [("clusterrolebinding", "-search"), ("clusterrolebinding", ""), ("clusterrole", ""), ("resourceregistry", "")]
    {
        test.hub.delete(kind, &format!("{}{suffix}", test.name));
    }
}

#[test]
fn a_member_that_is_away_is_named_and_its_watch_is_resumed() {
    let fleet = bare();
    let test = fleet.namespace("away");
    (1..=3).for_each(|member| create(test.member(member), &format!("of-{member}")));
    open(&test, "member1, member2");
    let path = format!("{PROXY}/api/v1/namespaces/{}/configmaps", test.name);
    let mut read_until = stream(&test.hub, &format!("{path}?watch=true"));
    read_until("of-2");

    let seen = get(&test.hub, &path)["metadata"]["resourceVersion"].take();

    // Nothing listens on port 1, and the member's own watch cache lives on.
    let endpoint = test.hub.get("cluster", "member2").unwrap()["spec"]["apiEndpoint"].take();
    test.hub.patch("cluster", "member2", json!({"spec": {"apiEndpoint": "https://127.0.0.1:1"}}));
    let (code, warnings, body) = answer(&test.hub, None, &path);
    assert!(code == 200 && warnings.contains("left out cluster member2") && body.contains("of-1"), "{warnings} {body}");
    assert_eq!(answer(&test.hub, None, &format!("{path}?resourceVersion={}", seen.as_str().unwrap())).0, 503);
    let mut begun_meanwhile = stream(&test.hub, &format!("{path}?watch=true"));
    let (code, refusal) = call(&test.hub, None, "DELETE", &format!("{path}/of-1")).unwrap();
    assert!(code == 503 && refusal["message"].as_str().unwrap().contains("nothing was deleted"), "{refusal}");
    assert_eq!(answer(&test.hub, None, &format!("{path}/of-2")).0, 503);
    let strict = |value: Value| json!({"metadata": {"annotations": {"navarch.io/require-all-clusters": value}}});
    test.hub.patch("resourceregistry", &test.name, strict("true".into()));
    assert_eq!(answer(&test.hub, None, &path).0, 503);
    test.hub.patch("resourceregistry", &test.name, strict(Value::Null));
    create(test.member(2), "meanwhile");
    test.hub.patch("cluster", "member2", json!({"spec": {"apiEndpoint": endpoint}}));
    read_until("meanwhile");
    begun_meanwhile("meanwhile");

    open(&test, "");
    read_until("of-3");
    open(&test, "member1, member3");
    read_until(r#""code":410"#);
    test.hub.delete("resourceregistry", &test.name);
}

#[test]
#[ignore = "a benchmark; see docs/reference/performance.md"]
fn many_pods() {
    let count = setting("NAVARCH_BENCH_PODS", 50_000);
    let fleet = Fleet::benchmarked(&["--no-nodes"]);
    let (hub, members) = (fleet.hub(), fleet.namespace("pods").members.clone());
    let settings =
        Vec::from_iter((0..25).map(|number| json!({"name": format!("SETTING_{number}"), "value": "x".repeat(40)})));
    let creations = stream::iter(0..count).map(|number| {
        let (member, container) =
            (&members[number as usize % 3], json!({"name": "app", "image": "app", "env": settings}));
        let pod = json!({"metadata": {"name": format!("pod-{number}")}, "spec": {"containers": [container]}});
        async move { member.client.create::<IgnoredAny>(&Resource::PODS, &member.namespace, &pod).await.map(drop) }
    });
    block_on(creations.buffer_unordered(16).try_collect::<()>()).unwrap();
    hub.apply(&registry("pods", "", "{apiVersion: v1, kind: Pod}"));
    fleet.kill("navarch");
    fleet.up_benchmarked(&[]);
    (1..=3).for_each(|member| await_unified_auth(&hub, &format!("member{member}")));
    let pid = fleet.pids()["navarch"];
    let measure = |what: &str, search: &dyn Fn() -> (usize, usize)| {
        // Resets the peak.
        std::fs::write(format!("/proc/{pid}/clear_refs"), "5").unwrap();
        let (before, cpu, start) = (memory(pid, "VmRSS"), cpu_time(pid), Instant::now());
        let (pods, bytes) = search();
        assert_eq!(pods as u64, count);
        let (more, cpu) = (memory(pid, "VmHWM") - before, cpu_time(pid) - cpu);
        println!(
            "{what}: {pods} pods, {} MiB, in {:.1?}; {cpu:.2?} of CPU, {more:.1} MiB more at the peak",
            bytes >> 20,
            start.elapsed()
        );
    };
    let read = |path: &str| {
        let body = block_on(hub.client.send(Request::get(path).body(Vec::new()).unwrap())).unwrap().into_body();
        String::from_utf8(block_on(body.collect()).unwrap().to_bytes().into()).unwrap()
    };
    measure("one search", &|| {
        let body = read(&format!("{CACHE}/api/v1/pods"));
        (body.matches(SOURCE).count(), body.len())
    });
    measure("in pages of 500", &|| {
        let (mut pods, mut bytes, mut next) = (0, 0, Some(String::new()));
        while let Some(token) = next {
            let body = read(&format!("{PROXY}/api/v1/pods?limit=500&continue={token}"));
            (pods, bytes) = (pods + body.matches(SOURCE).count(), bytes + body.len());
            next = body.rsplit_once(r#""continue":""#).and_then(|(_, rest)| Some(rest.split_once('"')?.0.to_owned()));
        }
        (pods, bytes)
    });
}
