//! `navarch promote`.

use serde_json::{Value, json};

use crate::harness::{
    Api, Fleet, Outcome, config_map, deployment, deployment_with, eventually, only, policy, shared, yaml,
};

const POD: &str = "{serviceAccountName: web, volumes: [
    {name: a, configMap: {name: settings}}, {name: b, secret: {secretName: key}},
    {name: c, configMap: {name: absent, optional: true}}, {name: d, persistentVolumeClaim: {claimName: data}}]}";

const NEEDED: &str = "{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {key: hunter2}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: web}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: $NAMESPACE},
 spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, storageClassName: $NAMESPACE, hostPath: {path: /data}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
 spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, storageClassName: $NAMESPACE,
        volumeName: $NAMESPACE}}";

fn promote(fleet: &Fleet, member: &Api, arguments: &str) -> Outcome {
    let place = ["promote", "-C", &member.name, "-n", &member.namespace];
    let proxied = format!("/apis/cluster.karmada.io/v1alpha1/clusters/{}/proxy/version", member.name);
    eventually("the proxy", || fleet.hub().raw(&proxied));
    fleet.navarch(&Vec::from_iter(place.into_iter().chain(arguments.split(' '))))
}

/// All that must survive a promotion.
fn essence(member: &Api, kind: &str, name: &str) -> Value {
    let object = member.get(kind, name).unwrap();
    json!([object["metadata"]["uid"], object["spec"], object["data"]])
}

fn is_managed(member: &Api, kind: &str, name: &str) -> bool {
    member.get(kind, name).unwrap()["metadata"]["labels"]["karmada.io/managed"] == "true"
}

#[test]
fn a_running_workload_is_adopted_with_its_dependencies_and_nothing_restarts() {
    let (fleet, namespace) = (shared(), format!("legacy-{:06x}", fastrand::u32(..1 << 24)));
    let (hub, member) = (fleet.hub().within(&namespace), fleet.member(2).within(&namespace));
    member.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NAMESPACE}}");
    member.apply(NEEDED);
    member.apply(&config_map("settings", "{colour: red, size: big}"));
    member.apply(&deployment_with("web", 2, POD));
    member.wait_for("deployment", "web", |web| web["status"]["replicas"] == 2);
    let objects = [("deployment", "web"), ("cm", "settings"), ("secret", "key"), ("sa", "web"), ("pvc", "data")];
    let state = || {
        let pods = member.list("pods").unwrap().into_iter().map(|pod| pod["metadata"]["uid"].clone());
        (objects.map(|(kind, name)| essence(&member, kind, name)), Vec::from_iter(pods))
    };
    let before = state();

    let dry = promote(fleet, &member, "deployment web --dry-run");
    assert!(dry.stderr.contains("ConfigMap absent does not exist") && !dry.stderr.contains("aHVudGVyMg"), "{dry:?}");
    let manifests: Vec<Value> = serde_saphyr::from_multiple(&dry.ok()).unwrap();
    let kinds = Vec::from_iter(manifests.iter().map(|it| it["kind"].as_str().unwrap())).join(" ");
    assert_eq!(kinds, "Namespace PropagationPolicy ConfigMap PersistentVolumeClaim Secret ServiceAccount Deployment");
    assert_eq!(promote(fleet, &member, "deploy/web -o json").json()["items"], json!(manifests));
    assert!(hub.find("namespace", &namespace).unwrap().is_none());

    // As if a first run had been interrupted.
    manifests[..3].iter().for_each(|manifest| drop(hub.apply(&manifest.to_string())));
    assert_eq!(promote(fleet, &member, "deploy/web").ok(), "deployment.apps/web promoted from member2\n");
    assert!(objects.iter().all(|(kind, name)| is_managed(&member, kind, name)));
    member.wait_for("deployment", "web", |web| web["status"]["observedGeneration"] == web["metadata"]["generation"]);
    assert_eq!(state(), before);
    assert_eq!(member.list("replicasets").unwrap().len(), 1);
    assert_eq!(promote(fleet, &member, "deploy/web --dry-run=false -o json").json()["result"], "AlreadyPromoted");
    promote(fleet, &member, "secret/key").fails(1, "this hub manages it already");

    hub.patch("cm", "settings", json!({"data": {"size": null}}));
    member.wait_for("cm", "settings", |settings| settings["data"] == json!({"colour": "red"}));
    hub.delete("deployment", "web");
    member.wait_for("deployment", "web", |web| web["metadata"]["labels"]["karmada.io/managed"].is_null());
    assert_eq!(state().1, before.1);
}

#[test]
fn kinds_with_fields_that_their_cluster_chose_keep_them() {
    let test = shared().namespace("promote-kinds");
    let member = test.member(1);
    let pod = "{containers: [{name: app, image: example.com/app:1}]}";
    let template = format!("{{metadata: {{labels: {{app: a}}}}, spec: {pod}}}");
    member.apply(&format!(
        "{{apiVersion: v1, kind: Service, metadata: {{name: a}}, spec: {{type: NodePort, ports: [{{port: 80}}]}}}}
---
{{apiVersion: v1, kind: Pod, metadata: {{name: a}}, spec: {pod}}}
---
{{apiVersion: batch/v1, kind: Job, metadata: {{name: a}}, spec: {{suspend: true, template: {{spec:
  {{restartPolicy: Never, containers: [{{name: app, image: example.com/app:1}}]}}}}}}}}
---
{{apiVersion: apps/v1, kind: StatefulSet, metadata: {{name: a}}, spec: {{replicas: 0, template: {template},
  selector: {{matchLabels: {{app: a}}}}, volumeClaimTemplates: [{{metadata: {{name: data}},
  spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}}}}}]}}}}
---
{{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {{name: a}},
  spec: {{maxReplicas: 3, scaleTargetRef: {{apiVersion: apps/v1, kind: StatefulSet, name: a}}}}}}
---
{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {{name: $NAMESPACE}}}}"
    ));
    member.wait_for("pod", "a", |pod| pod["spec"]["nodeName"].is_string());
    for (kind, name) in [("svc", "a"), ("pod", "a"), ("job", "a"), ("sts", "a"), ("clusterrole", &test.name)] {
        let before = essence(member, kind, name);
        promote(test.fleet, member, &format!("{kind}/{name}")).ok();
        assert_eq!((essence(member, kind, name), is_managed(member, kind, name)), (before, true), "{kind}");
    }
    let labels = &test.hub.get("sts", "a").unwrap()["metadata"]["labels"];
    assert_eq!(labels["resourcetemplate.karmada.io/retain-replicas"], "true");
}

#[test]
fn a_promotion_that_would_change_what_runs_is_refused() {
    let test = shared().namespace("promote-refused");
    let (hub, member) = (&test.hub, test.member(3));
    let promote = |arguments| promote(test.fleet, member, arguments);
    member.apply(&deployment("web", 2));
    member.apply(&deployment_with("db", 0, "{volumes: [{name: a, configMap: {name: settings}}]}"));
    member.apply(&config_map("settings", "{colour: red}"));
    hub.apply(&config_map("settings", "{colour: blue}"));

    promote("deploy/absent").fails(1, "member3 has no Deployment");
    promote("deploymnt/web").fails(2, "did you mean deployment?");
    promote("deploy/web --cluster-context member1").fails(2, "not for member3");
    promote("cm/settings").fails(1, "the hub has an object of that name already");
    promote("deploy/db").fails(1, "differs in data.colour");
    let set = eventually("a ReplicaSet", || member.select("rs", "app=web")?.pop().ok_or(anyhow::anyhow!("none")));
    let set = format!("rs/{}", set["metadata"]["name"].as_str().unwrap());
    promote(&set).fails(1, "it belongs to Deployment web");
    member.apply("{apiVersion: v1, kind: Secret, metadata: {name: theirs, labels: {karmada.io/managed: 'true'}}}");
    promote("secret/theirs").fails(1, "another hub manages it");

    hub.apply(
        "{apiVersion: policy.karmada.io/v1alpha1, kind: OverridePolicy, metadata: {name: mirror}, spec: {overrideRules:
          [{overriders: {imageOverrider: [{component: Tag, operator: replace, value: '2'}]}}]}}",
    );
    promote("deploy/web").fails(1, "would change spec.template.spec.containers[app].image");
    hub.delete("overridepolicy", "mirror");
    let mut terms = yaml(&only("member2, member3"));
    terms["priority"] = json!(5);
    terms["placement"]["replicaScheduling"] =
        yaml("{replicaSchedulingType: Divided, replicaDivisionPreference: Weighted}");
    hub.apply(&policy("rival", "Deployment/web", &terms.to_string()));
    promote("deploy/web --policy-name rival").fails(1, "choose another name");
    promote("deploy/web").fails(1, "rival would claim it");
    promote("deploy/web --auto-create-policy=false").fails(1, "would leave member3 1 of its 2 replicas");
    assert_eq!((hub.list("deployments").unwrap().len(), hub.list("pp").unwrap().len()), (0, 1));

    let waiting = promote("deploy/db -d=false --auto-create-policy=false --cluster-context member3").ok();
    assert!(waiting.contains("once a policy places it") && !is_managed(member, "deployment", "db"), "{waiting}");
    promote("deploy/db -d=false").ok();
    assert!(is_managed(member, "deployment", "db") && !is_managed(member, "cm", "settings"));
}
