//! Custom kinds in a running fleet, through Lua, a webhook or their CRD alone.

mod hook;
mod native;
mod transport;

use anyhow::ensure;
use serde_json::{Value, json};

use self::hook::Hook;
use crate::harness::{Namespace, eventually, eventually_eq, shared};

const CRD: &str = include_str!("../../../../examples/custom-kind/crd.yaml");
const POLICY: &str = include_str!("../../../../examples/custom-kind/policy.yaml");
const RULES: &str = include_str!("../../../../examples/custom-kind/rules.yaml");
const WIDGET: &str = include_str!("../../../../examples/custom-kind/widget.yaml");

/// The example's Widgets, in an API group of the test's own, divided 1:2.
struct Widgets {
    test: Namespace<'static>,
    group: String,
    kind: String,
}

impl Widgets {
    fn install(hint: &str, crd: &str) -> Self {
        let test = shared().namespace(hint);
        let group = format!("{}.example.com", test.name);
        let widgets = Self { kind: format!("widget.{group}"), group, test };
        for cluster in [&widgets.test.hub, widgets.test.member(1), widgets.test.member(2)] {
            cluster.apply(&crd.replace("example.com", &widgets.group));
        }
        // The scheduler would otherwise choose whichever member is first known to serve the kind.
        for member in ["member1", "member2"] {
            let serves = |cluster: &Value| cluster["status"]["apiEnablements"].to_string().contains(&widgets.group);
            widgets.test.hub.wait_for("clusters.cluster.karmada.io", member, serves);
        }
        widgets.apply(POLICY);
        widgets
    }

    #[track_caller]
    fn apply(&self, yaml: &str) {
        self.test.hub.apply(&yaml.replace("example.com", &self.group));
    }

    fn resize(&self, size: u32) {
        self.test.hub.patch(&self.kind, "demo", json!({"spec": {"size": size}}));
    }

    fn sizes(&self, name: &str) -> anyhow::Result<[Value; 2]> {
        let size = |member| anyhow::Ok(self.test.member(member).get(&self.kind, name)?["spec"]["size"].take());
        Ok([size(1)?, size(2)?])
    }

    #[track_caller]
    fn wait_sizes(&self, name: &str, expected: [u32; 2]) {
        eventually_eq("the members' sizes", expected, || self.sizes(name));
    }

    #[track_caller]
    fn check_status_is_summed(&self) {
        self.test.member(1).patch_status(&self.kind, "demo", json!({"ready": 2}));
        self.test.member(2).patch_status(&self.kind, "demo", json!({"ready": 3}));
        self.test.hub.wait_for(&self.kind, "demo", |widget| widget["status"]["ready"] == 5);
    }

    #[track_caller]
    fn check_shard_is_kept(&self) {
        self.test.member(1).patch(&self.kind, "demo", json!({"spec": {"shard": "east"}}));
        self.resize(9);
        self.wait_sizes("demo", [3, 6]);
        assert_eq!(self.test.member(1).get(&self.kind, "demo").unwrap()["spec"]["shard"], "east");
    }

    #[track_caller]
    fn wait_warning(&self, text: &str) {
        eventually(&format!("a warning with {text:?}"), || {
            let mut events = self.test.hub.list("events")?;
            events.retain(|event| event["involvedObject"]["name"] == "demo" && event["type"] == "Warning");
            let messages: Vec<_> = events.iter().filter_map(|event| event["message"].as_str()).collect();
            ensure!(messages.iter().any(|message| message.contains(text)), "{messages:?}");
            Ok(())
        });
    }
}

#[test]
fn lua_divides_a_kind_that_was_copied_whole() {
    let widgets = Widgets::install("lua", CRD);
    widgets.apply(WIDGET);
    widgets.wait_sizes("demo", [6, 6]);
    widgets.apply(RULES);
    widgets.wait_sizes("demo", [2, 4]);
    widgets.check_status_is_summed();
    let health = |binding: &Value| [0, 1].map(|index| binding["status"]["aggregatedStatus"][index]["health"].clone());
    widgets.test.hub.wait_for("resourcebinding", "demo-widget", |it| health(it) == ["Healthy", "Unhealthy"]);
    widgets.check_shard_is_kept();

    let changed = RULES.replace("= share", "= share * 10").replace("{ready = ready}", "{ready = ready * 10}");
    widgets.apply(&changed);
    widgets.wait_sizes("demo", [30, 60]);
    widgets.test.hub.wait_for(&widgets.kind, "demo", |widget| widget["status"]["ready"] == 50);
}

#[test]
fn a_changed_health_or_retention_rule_takes_effect_with_no_other_change() {
    let widgets = Widgets::install("changed", CRD);
    widgets.apply(RULES);
    widgets.apply(WIDGET);
    let wait_health = |health: &str| {
        let holds = |binding: &Value| binding["status"]["aggregatedStatus"][0]["health"] == health;
        widgets.test.hub.wait_for("resourcebinding", "demo-widget", holds);
    };
    wait_health("Unhealthy");
    widgets.apply(&RULES.replace("widget.status ~= nil and", "true or").replace("observed.spec.shard", "'fixed'"));
    wait_health("Healthy");
    widgets.test.member(1).wait_for(&widgets.kind, "demo", |widget| widget["spec"]["shard"] == "fixed");
}

#[test]
fn a_scale_subresource_needs_no_rule() {
    let scale = "status: {}\n        scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.ready}";
    let widgets = Widgets::install("scale", &CRD.replace("status: {}", scale));
    widgets.apply(WIDGET);
    widgets.wait_sizes("demo", [2, 4]);
    widgets.check_status_is_summed();
}

#[test]
fn an_endless_script_is_reported_and_holds_up_no_other_object() {
    let widgets = Widgets::install("endless", CRD);
    widgets.apply(
        &RULES.replace("return widget.spec.size", "while widget.spec.size == 13 do end return widget.spec.size"),
    );
    widgets.apply(WIDGET);
    widgets.wait_sizes("demo", [2, 4]);
    widgets.resize(13);
    widgets.apply(&WIDGET.replace("demo", "other"));
    widgets.wait_sizes("other", [2, 4]);
    widgets.wait_warning("the script was stopped: it ran for more than 1 s");
    assert_eq!(widgets.sizes("demo").unwrap(), [2, 4]);
    widgets.resize(12);
    widgets.wait_sizes("demo", [4, 8]);
}

#[test]
fn a_script_that_does_not_compile_is_refused() {
    let error = shared().hub().try_apply(&RULES.replace("= share", "= = share")).unwrap_err().to_string();
    assert!(error.contains("spec.customizations.replicaRevision.luaScript") && error.contains("line 2"), "{error}");
}

#[test]
fn a_webhook_divides_a_kind_and_its_outage_keeps_the_last_state() {
    let widgets = Widgets::install("hook", CRD);
    let hook = Hook::start(&format!("hook.{}.svc", widgets.test.name));
    widgets.apply(
        "{apiVersion: v1, kind: Service, metadata: {name: hook}, spec: {type: ExternalName, externalName: localhost}}",
    );
    let service = format!("service: {{namespace: $NAMESPACE, name: hook, port: {}, path: /interpret}}", hook.port);
    widgets.apply(&hook.configuration(&service));
    widgets.apply(WIDGET);
    widgets.wait_sizes("demo", [2, 4]);
    widgets.check_status_is_summed();
    widgets.check_shard_is_kept();

    hook.set_down(true);
    widgets.resize(12);
    widgets.wait_warning("cannot call https://hook.");
    assert_eq!(widgets.sizes("demo").unwrap(), [3, 6]);
    hook.set_down(false);
    widgets.wait_sizes("demo", [4, 8]);
}
