//! Each view in Chromium: `cargo test --test it -- --ignored dashboard::browser`.

use serde_json::json;

use super::webdriver::{Browser, DOWN, ENTER};
use super::*;
use crate::harness::{
    any_policy, bare, config_map, deployment, deployment_with, eventually_eq, meshed, only, policy, shared,
};

const HTML: &str = "<img src=x onerror=\"window.ran=1\"><script>window.ran=1</script><b>bold</b>";

const STAGED: &str = "
apiVersion: navarch.io/v1alpha1
kind: RolloutPolicy
metadata: {name: careful}
spec:
  resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, name: web}]
  stages: [{name: canary, clusters: {clusterNames: [member1]}}, {name: rest, approval: true}]";

fn tab(name: &str) -> String {
    format!("//nav[@aria-label='Views']/a[.='{name}']")
}

/// At 390 px nothing makes the page wider, no problem takes more than a few lines or leaves its card, and a table
/// that is scrolled to its end shows the name of its last cluster.
#[track_caller]
fn check_fits_a_phone(browser: &Browser) {
    browser.resize(390, 800);
    let faults = "
        const faults = [];
        if (document.documentElement.scrollWidth > 390) faults.push('the page is too wide');
        for (const row of document.querySelectorAll('.problems tr')) {
          const why = row.querySelector('.why').getBoundingClientRect();
          if (row.offsetHeight > 200 || why.right > 390 || why.width < 250) faults.push(row.innerText);
        }
        const table = document.querySelector('.paged');
        if (table) {
          table.scrollLeft = 1e4;
          const last = [...table.querySelectorAll('th.column')].at(-1), box = last.getBoundingClientRect();
          const top = document.elementFromPoint(box.left + box.width / 2, box.top + box.height / 2);
          if (!last.contains(top)) faults.push(`${last.innerText} is covered`);
        }
        return faults";
    assert_eq!(browser.run(faults), json!([]));
    browser.resize(1280, 700);
}

#[test]
#[ignore = "needs Chromium"]
fn a_workload_is_followed_from_the_fleet_to_its_story_and_through_a_loss() {
    let test = shared().namespace("dash-tour");
    let dashboard = Dashboard::start(test.fleet, &["-n", &test.name]);
    let browser = Browser::open(&dashboard.url);
    browser.wait_shows(&["Clusters ready 3 / 3", "member3 eu-central", "no workloads yet", "Apply an object and a"]);
    browser.click(&tab("Workloads"));
    browser.wait_shows(&["Nothing is propagated yet"]);

    let image = "{imageOverrider: [{component: Registry, operator: replace, value: mirror.test}]}";
    let rules = format!("{{overrideRules: [{{targetCluster: {{clusterNames: [member2]}}, overriders: {image}}}]}}");
    test.hub.apply(&any_policy("OverridePolicy", "mirror", "Deployment/web", &rules));
    test.hub.apply(&config_map("settings", "{a: b}"));
    test.hub.apply(&deployment_with("web", 4, "{volumes: [{name: settings, configMap: {name: settings}}]}"));
    test.hub.patch("deployment", "web", json!({"metadata": {"annotations": {"note": HTML}}}));
    test.hub.apply(STAGED);
    let placement = "{clusterAffinity: {exclude: [member3]}, replicaScheduling: {replicaSchedulingType: Divided}}";
    test.hub.apply(&policy("web", "Deployment/web", &format!("{{propagateDeps: true, placement: {placement}}}")));
    test.hub.apply(&deployment("pinned", 1));
    test.hub.apply(&policy("pinned", "Deployment/pinned", &only("member1")));
    test.hub.apply(&deployment("lost", 1));
    test.hub.apply(&policy("lost", "Deployment/lost", &only("nowhere")));
    browser.wait_shows(&["web Deployment 4/4 2/2 2/2", "Not scheduled"]);
    assert!(browser.run("return document.querySelector('tbody a').textContent").as_str().unwrap().ends_with("/lost"));

    browser.click("//tbody//a[contains(., '/web')]");
    let story =
        ["divided evenly", "member1 weight 1 of 2 2/2 Healthy", "member3 Left out", "settings ConfigMap", "canary"];
    browser.wait_shows(&story);
    browser.wait_shows(&["− example.com/app:1 + mirror.test/app:1", HTML]);
    assert_eq!(
        browser.run("return [window.ran, document.querySelector('main :is(img, script, b)')]"),
        json!([null, null])
    );
    let container =
        json!({"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "example.com/app:2"});
    test.hub.patch("deployment", "web", json!([container]));
    browser.wait_shows(&["canary Done", "rest Needs approval", "RolloutAwaitsApproval"]);
    browser.go("refresh");
    browser.wait_shows(&["rest Needs approval"]);

    browser.click(&tab("What if"));
    browser.click("//nav[@aria-label='Clusters']/a[contains(., 'member1')]");
    browser.wait_shows(&[
        "Nothing would move by itself",
        "web Deployment 2 member2 +2",
        "pinned Deployment 1 Runs nowhere",
    ]);
    browser.click("//nav[@aria-label='Outcome']/a[contains(., 'Does not fit')]");
    eventually_eq("the rows", json!(1), || Ok(browser.run("return document.querySelector('tbody').rows.length")));
    browser.click(&tab("Services"));
    browser.wait_shows(&["The mesh does not run on this hub"]);
    browser.go("back");
    browser.wait_shows(&["What if member1 were lost?"]);
    assert_eq!(browser.errors(), [Value::Null; 0]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_release_shows_its_stages_its_changes_and_how_to_approve_it() {
    let test = shared().namespace("dash-release");
    let dashboard = Dashboard::start(test.fleet, &["-n", &test.name]);
    let browser = Browser::open(&format!("{}#/releases", dashboard.url));
    browser.wait_shows(&["No releases yet"]);
    test.hub.apply(&STAGED.replace("  stages:", "  release: {settleSeconds: 0}\n  stages:"));
    test.hub.apply(&deployment("web", 1));
    test.hub.apply(&policy("web", "Deployment/web", &only("member1, member2")));
    browser.wait_shows(&["Revision 1", "added Deployment web"]);
    test.set_image("web", "app:2");
    let approve = format!("navarch rollout approve release/careful -n {}", test.name);
    browser.wait_shows(&["canary Done", "changed Deployment web: image app:2", &approve]);
    browser.click("//tbody//a[contains(., 'web')]");
    browser.wait_shows(&["Release careful", "rest Needs approval"]);
    assert_eq!(browser.errors(), [Value::Null; 0]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_change_appears_and_leaves_focus_text_and_scroll_alone() {
    let test = shared().namespace("dash-live");
    test.hub.apply(&deployment("app", 3));
    test.hub.apply(&policy("app", "Deployment", DIVIDED));
    (0..24).for_each(|number| drop(test.hub.apply(&config_map(&format!("app-{number}"), "{}"))));
    test.hub.apply(&config_map("other", "{}"));
    test.hub.apply(&policy("maps", "ConfigMap", &only("member1")));
    let dashboard = Dashboard::start(test.fleet, &["-n", &test.name]);
    let browser = Browser::open(&format!("{}#/workloads", dashboard.url));
    browser.wait_shows(&["other ConfigMap", "app Deployment 3/3"]);
    browser.press("//app");
    browser.wait_shows(&["All 25", "Healthy 25"]);
    browser.run("window.kept = document.activeElement; kept.setSelectionRange(1, 2); document.querySelector('.paged').scrollTop = 90");

    test.hub.patch("deployment", "app", json!({"spec": {"replicas": 6}}));
    browser.wait_shows(&["app Deployment 6/6 2/2 2/2 2/2", "Healthy 25"]);
    let state = "const it = document.activeElement; \
                 return [it === window.kept, it.value, it.selectionStart, document.querySelector('.paged').scrollTop]";
    assert_eq!(browser.run(state), json!([true, "/app", 1, 90]));

    // The row that has the focus is overtaken by one that breaks.
    browser.press(&format!("{DOWN}{DOWN}"));
    test.hub.apply(&policy("app", "Deployment", &only("nowhere")));
    test.hub.apply(&config_map("app-z", "{}"));
    browser.wait_shows(&["Not scheduled", "All 26"]);
    browser.press(ENTER);
    eventually_eq("the title", json!("app-0 · navarch"), || Ok(browser.run("return document.title")));

    let background = || browser.run("return getComputedStyle(document.body).backgroundColor");
    let before = background();
    browser.click("//button[@data-action='theme']");
    assert_ne!(background(), before);
    assert_eq!(browser.errors(), [Value::Null; 0]);
}

#[test]
#[ignore = "needs Chromium"]
fn services_control_planes_and_lost_connections_are_shown() {
    let fleet = meshed();
    let test = fleet.namespace("dash-mesh");
    for (member, ready) in [(1, "True"), (2, "False")] {
        test.member(member).apply(
            "{apiVersion: v1, kind: Service, metadata: {name: cart}, spec: {selector: {app: cart}, ports: [{port: 80}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: cart, labels: {app: cart}, annotations: {dubbo.io/xds-enable: enabled}}
spec: {containers: [{name: main, image: none}]}",
        );
        let status = json!({"podIP": format!("127.0.{member}.1"), "conditions": [{"type": "Ready", "status": ready}]});
        test.member(member).patch_status("pod", "cart", status);
    }
    // member3 stands for the host. No controller is needed for a control plane to be listed.
    let (host, crd) = (
        test.member(3),
        navarch_hosted::crds().into_iter().find(|it| it["spec"]["names"]["kind"] == "TenantControlPlane").unwrap(),
    );
    host.apply(&crd.to_string());
    let tenant = "{apiVersion: kamaji.clastix.io/v1alpha1, kind: TenantControlPlane, metadata: {name: eu-1}, \
                  spec: {controlPlane: {service: {serviceType: ClusterIP}}, kubernetes: {version: v1.34.3, kubelet: {}}}}";
    host.apply(tenant);

    let dashboard = Dashboard::start(&fleet, &["-n", &test.name, "--host-context", "member3"]);
    let browser = Browser::open(&dashboard.url);
    browser.wait_shows(&[&format!("Provisioning {}/eu-1 v1.34.3", test.name)]);
    let workloads = Dashboard::start(&fleet, &[]).view("workloads?kind=Mesh&search=mesh/default").unwrap();
    assert_eq!(workloads["rows"]["total"], 0, "{workloads}");
    host.patch_status(
        "tenantcontrolplane",
        "eu-1",
        json!({"kubernetesResources": {"version": {"status": "NotReady"}}}),
    );
    browser.wait_shows(&["1 control plane is not ready"]);
    host.delete("crd", crd["metadata"]["name"].as_str().unwrap());

    browser.click(&tab("Services"));
    browser.wait_shows(&[&format!("Degraded cart.{}:80 0 1 0", test.name)]);
    test.member(2).patch_status("pod", "cart", json!({"conditions": [{"type": "Ready", "status": "True"}]}));
    let healthy = format!("Healthy cart.{}:80 0 1 1", test.name);
    browser.wait_shows(&[&healthy]);
    browser.press("/absent");
    browser.wait_shows(&["No service matches"]);
    browser.visit(&format!("/services?search=cart.{}", test.name));
    browser.wait_shows(&[&healthy]);
    check_fits_a_phone(&browser);
    assert_eq!(browser.errors(), [Value::Null; 0]);

    fleet.freeze("hub-apiserver");
    browser.wait_shows(&["Lost the hub", "Offline", &healthy]);
    fleet.thaw("hub-apiserver");
    browser.wait_shows(&["Live"]);
    drop(dashboard);
    browser.wait_shows(&["The dashboard has stopped", &healthy]);
}

#[test]
#[ignore = "needs Chromium"]
fn each_fault_reads_as_what_it_is() {
    let test = shared().namespace("dash-faults");
    crate::status::break_things(&test);
    let dashboard = Dashboard::start(test.fleet, &["-n", &test.name]);
    let browser = Browser::open(&dashboard.url);
    browser.wait_shows(&[
        "4 workloads need attention",
        "member1, member2, member3: 0 of 6 pods ready; CrashLoopBackOff",
        "member2: 0 of 1 pods ready; Unschedulable: 0/3 nodes",
        "member3: it has failed; Error: container app exited with code 1",
        "member1: its update is stuck, and the old pods serve; CrashLoopBackOff",
    ]);
    check_fits_a_phone(&browser);
    browser.click("//tbody//a[contains(., '/crashing')]");
    browser.wait_shows(&["CrashLoopBackOff", "never starts an image tagged broken", "and 2 more pods"]);
    check_fits_a_phone(&browser);
    browser.click(&tab("Workloads"));
    browser.wait_shows(&["scaled Deployment 5/5 5/5", "Stuck"]);
    check_fits_a_phone(&browser);
    assert_eq!(browser.errors(), [Value::Null; 0]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_lost_cluster_names_what_runs_nowhere() {
    let fleet = bare();
    let test = fleet.namespace("dash-loss");
    test.hub.apply(&deployment("pinned", 1));
    test.hub.apply(&policy("pinned", "Deployment/pinned", &only("member1")));
    test.wait_placed("deployment", "pinned", "member1=1");
    let dashboard = Dashboard::start(&fleet, &["-n", &test.name]);
    let browser = Browser::open(&dashboard.url);
    fleet.kill("member1-apiserver");
    browser.wait_shows(&[
        "1 cluster is down and 1 workload is not known to run",
        "pinned Deployment member1 is not ready",
    ]);
    check_fits_a_phone(&browser);
    assert!(
        fleet.navarch(&["status", "-n", &test.name]).ok().contains("whether it runs is unknown: member1 is not ready")
    );
    browser.visit("/what-if?cluster=member1");
    browser.wait_shows(&["member1 is already down", "pinned Deployment 1 Runs nowhere"]);
    check_fits_a_phone(&browser);
    fleet.up(&[]).ok();
    browser.wait_shows(&["What if member1 were lost?"]);
    assert_eq!(browser.errors(), [Value::Null; 0]);
}

#[test]
#[ignore = "needs Chromium"]
fn searching_and_going_back_lead_where_they_should() {
    let test = shared().namespace("dash-ways");
    (0..30).for_each(|number| drop(test.hub.apply(&config_map(&format!("app-{number:02}"), "{}"))));
    test.hub.apply(&policy("maps", "ConfigMap", &only("member1")));
    let dashboard = Dashboard::start(test.fleet, &["-n", &test.name]);
    dashboard.wait_view("workloads", |grid| grid["counts"] == json!({"fine": 30}));
    let browser = Browser::open(&dashboard.url);
    browser.wait_shows(&["Nothing needs attention"]);

    // With the clock stopped no view grows stale, so only the click can have it fetched again.
    browser.run("const now = Date.now(); window.clock = Date.now; Date.now = () => now");
    browser.click(&tab("Fleet"));
    eventually_eq("the dimming", json!(null), || Ok(browser.run("return document.querySelector('[aria-busy]')")));
    browser.run("Date.now = window.clock");

    browser.visit("/workloads?page=abc");
    browser.wait_shows(&["All 30"]);
    browser.run("document.querySelector('.paged').scrollTop = 300");
    browser.click("//tbody//a[contains(., 'app-12')]");
    browser.wait_shows(&["Recent Events"]);
    browser.go("back");
    let place = "return [document.querySelector('.paged')?.scrollTop, document.activeElement.innerText.slice(-6)]";
    eventually_eq("the place", json!([300, "app-12"]), || Ok(browser.run(place)));

    // The keys come before the list does.
    browser.run("const { fetch } = window; window.fetch = (...it) => new Promise((go) => setTimeout(go, 300)).then(() => fetch(...it))");
    browser.press(&format!("/cm/app-27{DOWN}{ENTER}"));
    eventually_eq("the title", json!("app-27 · navarch"), || Ok(browser.run("return document.title")));
    assert_eq!(browser.errors(), [Value::Null; 0]);

    browser.visit("/workloads?show=all");
    browser.wait_shows(&["The address has show=all, which this view does not understand"]);
    browser.visit("/workload?kind=ConfigMap&namespace=default&name=app-00");
    browser.wait_shows(&["Out of your sight", "is outside it"]);
    let absent = Dashboard::start(test.fleet, &["-n", "no-such-namespace"]);
    browser.run(&format!("location = {}", json!(absent.url)));
    browser.wait_shows(&["The hub has no namespace no-such-namespace"]);
}
