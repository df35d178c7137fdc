//! The chart: its generated files are current, and `helm` renders them to what navarch itself would install.

use std::path::{Path, PathBuf};
use std::process::Command;

use navarch_controlplane::pods::Site;
use navarch_hub::pods::{self, Part, Settings};
use navarch_operator::Installation;
use navarch_runtime::{Resource, covers};
use serde_json::{Value, json};

use crate::docs::check_page;
use crate::harness::{Outcome, navarch, run};

/// The templates put the release's own in their place.
const NAMESPACE: &str = "$NAMESPACE";
const IMAGE: &str = "$IMAGE";
const XDS_PORT: u16 = 5678;

#[test]
fn the_generated_files_are_current() {
    let operator = Installation { namespace: NAMESPACE.into(), image: IMAGE.into(), replicas: 2, pull_secrets: vec![] };
    let xds =
        Settings { extra_args: [("xds-listen".into(), format!("0.0.0.0:{XDS_PORT}"))].into(), ..Settings::default() };
    let mesh = Part {
        part: "mesh",
        rules: navarch_mesh::rights(),
        settings: xds,
        ports: vec![("xds", XDS_PORT)],
        ..Part::default()
    };
    let hosted = Part { part: "hosted", rules: navarch_hosted::rights(), ..Part::default() };
    let hosted = [alone(hosted), vec![navarch_hosted::joiner_role(&Site::default())]].concat();
    let files = [("hub", installer()), ("operator", operator.workload()), ("hosted", hosted), ("mesh", alone(mesh))];
    for (name, objects) in files {
        check_page(&format!("../../charts/navarch/generated/{name}.json"), &format!("{:#}\n", json!(objects)));
    }
}

#[test]
fn the_chart_has_navarchs_version() {
    let chart: Value = serde_saphyr::from_str(&std::fs::read_to_string(chart().join("Chart.yaml")).unwrap()).unwrap();
    assert_eq!(chart["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(chart["appVersion"], concat!("v", env!("CARGO_PKG_VERSION")));
}

#[test]
#[ignore = "needs helm; .ci/run has it"]
fn helm_renders_the_operator_as_its_own_command_does() {
    let flags = ["--image=a.io/n:1", "--namespace=123", "--image-pull-secret=key", "--dry-run", "--output=json"];
    let printed = navarch(&[&["operator", "install"], &flags[..]].concat()).json();
    let mut expected = printed["items"].as_array().unwrap().clone();
    expected.retain(|object| object["kind"] != "Namespace" && object["kind"] != "CustomResourceDefinition");
    let mut rendered = render("image=a.io/n:1,imagePullSecrets={key},hub.enabled=false,operator.enabled=true");
    for objects in [&mut rendered, &mut expected] {
        objects.sort_by_key(|object| object["kind"].to_string());
    }
    assert_eq!(rendered, expected);
}

#[test]
#[ignore = "needs helm; .ci/run has it"]
fn helm_hands_the_hubs_values_to_init() {
    let objects =
        render("image=a.io/n:1,hub.kubeImageTag=v1.33.0,hub.args={--etcd-replicas=3},hub.config.navarch.replicas=4");
    let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, of_kind("ConfigMap")["data"]["hub.json"].as_str().unwrap()).unwrap();
    let args = of_kind("Job")["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap().iter();
    let args = args.map(|arg| arg.as_str().unwrap()).filter(|arg| !arg.starts_with("--config="));
    let shown = ["--config", config.path().to_str().unwrap(), "--print-config", "-o", "json"];
    let hub = navarch(&Vec::from_iter(args.chain(shown))).json();
    let seen = json!([hub["names"]["namespace"], hub["images"]["navarch"], hub["images"]["kubeTag"]]);
    assert_eq!(seen, json!(["123", "a.io/n:1", "v1.33.0"]));
    assert_eq!(json!([hub["etcd"]["replicas"], hub["navarch"]["replicas"]]), json!([3, 4]));
}

#[test]
#[ignore = "needs helm; .ci/run has it"]
fn helm_shapes_a_parts_pods_by_its_values() {
    let objects = render(
        "image=a.io/n:1,hub.enabled=false,mesh.enabled=true,mesh.zone=eu,mesh.hubKubeconfigSecret=hub,mesh.replicas=3,\
         mesh.args={--no-default-mesh},mesh.podLabels.team=a,mesh.nodeSelector.pool=b,mesh.resources.limits.memory=1Gi",
    );
    let deployment = objects.iter().find(|object| object["kind"] == "Deployment").unwrap();
    let container = json!({"resources": {"limits": {"memory": "1Gi"}}, "volumeMounts": [{"name": "hub"}]});
    let pod = json!({"nodeSelector": {"pool": "b"}, "volumes": [{"secret": {"secretName": "hub"}}], "containers": [container]});
    let expected = json!({"replicas": 3, "template": {"metadata": {"labels": {"team": "a"}}, "spec": pod}});
    assert!(covers(&deployment["spec"], &expected), "{deployment:#}");
    let args = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
    let added = ["--zone=eu", "--no-default-mesh", "--hub-kubeconfig=/etc/navarch/hub/karmada.config"];
    assert!(args.ends_with(&added.map(Value::from)), "{args:?}");
}

#[test]
#[ignore = "needs helm; .ci/run has it"]
fn helm_leads_a_load_balancer_to_the_meshs_ingress() {
    let objects = render("image=a.io/n:1,hub.enabled=false,mesh.enabled=true,mesh.zone=eu,mesh.ingress.enabled=true");
    let pods = &objects.iter().find(|object| object["kind"] == "Deployment").unwrap()["spec"]["template"];
    let name = navarch_mesh::zone::INGRESS_SERVICE;
    let service = &objects.iter().find(|object| object["metadata"]["name"] == name).unwrap()["spec"];
    assert!(service["selector"].is_object() && covers(&pods["metadata"]["labels"], &service["selector"]));
    assert_eq!(service["type"], "LoadBalancer");
    let listen = format!("--ingress-listen=0.0.0.0:{}", service["ports"][0]["port"]);
    assert!(pods["spec"]["containers"][0]["args"].as_array().unwrap().contains(&listen.into()));
}

#[test]
#[ignore = "needs helm; .ci/run has it"]
fn helm_leaves_the_user_to_openshift() {
    let all = "--set=image=a.io/n:1,operator.enabled=true,hosted.enabled=true,mesh.enabled=true";
    assert_eq!(helm(&["template", all]).ok().matches("runAsUser").count(), 4);
    let rendered = helm(&["template", all, "--api-versions=security.openshift.io/v1"]).ok();
    assert!(!rendered.contains("65532") && rendered.matches("runAsNonRoot: true").count() == 4, "{rendered}");
}

#[test]
#[ignore = "needs helm; .ci/run has it"]
fn helm_refuses_values_that_cannot_work() {
    helm(&["lint", "--strict", "--set=image=a.io/n:1"]).ok();
    helm(&["template"]).fails(1, "pass --set image=IMAGE");
    helm(&["template", "--set=image=a.io/n:1,operator.enable=true"]).fails(1, "enable");
    helm(&["template", "--set=image=a.io/n:1,mesh.enabled=true,mesh.federated=true"]).fails(1, "needs mesh.zone");
}

/// A part, with its webhook configurations left empty for it to fill. Helm owns them, so they go with the release, and
/// the part may not create them, so a pod that is stopping cannot bring them back.
fn alone(mut part: Part) -> Vec<Value> {
    let mut configurations = Vec::new();
    for resource in [Resource::MUTATING_WEBHOOKS, Resource::VALIDATING_WEBHOOKS] {
        let is_about_it = |rule: &&mut Value| rule["resources"].as_array().unwrap().contains(&json!(resource.plural));
        let rule = part.rules.iter_mut().find(is_about_it).unwrap();
        rule["verbs"].as_array_mut().unwrap().retain(|verb| verb != "create");
        let empty =
            |name| json!({"apiVersion": resource.api_version(), "kind": resource.kind, "metadata": {"name": name}});
        configurations.extend(rule["resourceNames"].as_array().unwrap().iter().map(empty));
    }
    let part =
        Part { name: format!("navarch-{}", part.part), namespace: NAMESPACE.into(), image: IMAGE.into(), ..part };
    [part.objects(), configurations].concat()
}

/// The account of the Job that runs `init`. Outside its namespace it only looks for an address and a free port.
fn installer() -> Vec<Value> {
    let (name, site) = ("navarch-installer", Site { namespace: NAMESPACE.into(), ..Site::default() });
    let looking = [json!({"apiGroups": [""], "resources": ["nodes", "services"], "verbs": ["list"]})];
    let mut outside = pods::account(&site, &format!("{name}-{NAMESPACE}"), &Resource::CLUSTER_ROLES, &looking);
    outside.retain(|object| object["kind"] != "ServiceAccount");
    outside.last_mut().unwrap()["subjects"][0]["name"] = json!(name);
    [pods::account(&site, name, &Resource::ROLES, &pods::rights()), outside].concat()
}

fn chart() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../charts/navarch")
}

/// Runs `helm` with the chart as its last argument.
pub fn helm(args: &[&str]) -> Outcome {
    run(Command::new("helm").args(args).arg(chart()), "")
}

/// In a namespace whose name YAML could take for a number.
fn render(values: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(&helm(&["template", "--namespace=123", "--set", values]).ok()).unwrap()
}
