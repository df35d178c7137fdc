use navarch_runtime::covers;

use super::*;
use crate::defaults::tests::defaulted;

fn navarch() -> Navarch {
    Navarch {
        image: "localhost:5000/navarch:v1".into(),
        pull_secrets: Vec::new(),
        flags: ["cluster-failure-threshold".to_owned()].into(),
    }
}

/// The hub has at least what `expected` says, and the settings in `inert` are just those without effect.
#[track_caller]
fn check(spec: &str, expected: &str, inert: &[&str]) {
    let karmada = defaulted(spec);
    let hub = describe(&karmada, &navarch()).unwrap();
    hub.validate().unwrap();
    assert!(covers(&json!(hub), &serde_saphyr::from_str(expected).unwrap()), "{:#}", json!(hub));
    let found = without_effect(&karmada, &navarch());
    assert_eq!(Vec::from_iter(found.iter().map(|it| it.field.trim_start_matches("components."))), inert);
}

#[track_caller]
fn check_faults(spec: &str, expected: &[&str]) {
    let faults = describe(&defaulted(spec), &navarch()).unwrap_err();
    let fields = faults.iter().map(|it| it.field.trim_start_matches("spec.").trim_start_matches("components."));
    assert_eq!(Vec::from_iter(fields), expected);
}

#[track_caller]
fn check_image(settings: &str, expected: &str, inert: usize) {
    let karmada = defaulted(&format!("components: {{karmadaControllerManager: {{{settings}}}}}"));
    assert_eq!(describe(&karmada, &navarch()).unwrap().navarch_image(), expected);
    assert_eq!(without_effect(&karmada, &navarch()).len(), inert);
}

#[test]
fn an_empty_spec_is_a_durable_hub_under_karmadas_names() {
    let expected = "
        names: {namespace: shop, prefix: demo-karmada}
        labels: {app.kubernetes.io/managed-by: karmada-operator, app.kubernetes.io/instance: demo}
        storage: {claim: {accessModes: [ReadWriteOnce]}}
        navarch: {replicas: 1}";
    check("{}", expected, &[]);
}

#[test]
fn a_name_that_says_karmada_is_its_own_prefix() {
    let mut karmada = Karmada::default();
    karmada.metadata.name = Some("my-karmada-1".into());
    assert_eq!(karmada.names().id(), "my-karmada-1");
}

#[test]
fn the_users_own_image_is_run_and_karmadas_is_not() {
    check_image("", "localhost:5000/navarch:v1", 0);
    check_image("imageRepository: example.com/ours, imageTag: v2", "example.com/ours:v2", 0);
    check_image("imageRepository: 'example.com:5000/ours'", "example.com:5000/ours:v1", 0);
    check_image("imageRepository: 'example.com/ours@sha256:ab'", "example.com/ours@sha256:ab", 0);
    check_image("imageTag: v1.18.2", "localhost:5000/navarch:v1", 1);
    check_image("imageRepository: karmada/karmada-controller-manager, imageTag: v1", "localhost:5000/navarch:v1", 2);
    check_image("imageRepository: 'example.com/karmada-controller-manager:v1'", "localhost:5000/navarch:v1", 1);
}

#[test]
fn a_private_registry_holds_the_default_images_and_the_controller_manager_follows_its_api_server() {
    let spec = "
        privateRegistry: {registry: example.com/mirror/}
        components:
          etcd: {local: {imageRepository: example.com/own/etcd, imageTag: '3.5'}}
          karmadaAPIServer: {imageTag: 'v1.33.1@sha256:ab'}";
    let expected = "
        etcd: {image: 'example.com/own/etcd:3.5'}
        apiServer: {image: 'example.com/mirror/kube-apiserver:v1.33.1@sha256:ab'}
        kubeControllerManager: {image: 'example.com/mirror/kube-controller-manager:v1.33.1'}";
    check(spec, expected, &[]);
}

#[test]
fn each_programs_settings_reach_its_workload() {
    let spec = "
        customCertificate: {apiServerCACert: {name: root}, leafCertValidityDays: 2}
        components:
          etcd: {local: {replicas: 2, serverCertSANs: [etcd.example.com], volumeData: {emptyDir: {}}}}
          karmadaAPIServer:
            {serviceType: LoadBalancer, loadBalancerClass: example.com/lb, extraArgs: {--v: '4'}, featureGates: {A: true}}
          kubeControllerManager: {controllers: [namespace], tolerations: [{operator: Exists}]}
          karmadaControllerManager:
            {replicas: 3, podDisruptionBudgetConfig: {minAvailable: 2}, resources: {limits: {cpu: '0.5'}}}";
    let expected = "
        certificates: {authority: {namespace: shop, name: root}, lifetime: PT48H, etcdHosts: [etcd.example.com]}
        etcd: {replicas: 2}
        storage: {emptyDir: {}}
        service: {type: LoadBalancer, loadBalancerClass: example.com/lb}
        apiServer: {extraArgs: {v: '4'}, featureGates: {A: true}}
        kubeControllers: [namespace]
        kubeControllerManager: {tolerations: [{operator: Exists}]}
        navarch: {replicas: 3, disruptionBudget: {minAvailable: 2}, resources: {limits: {cpu: 500m}}}";
    check(spec, expected, &[]);
}

#[test]
fn what_navarch_replaces_or_does_not_know_is_listed() {
    let spec = "
        featureGates: {Failover: true}
        crdTarball: {crdDownloadPolicy: Always}
        components:
          karmadaScheduler: {replicas: 2}
          karmadaWebhook: {}
          karmadaSearch: {}
          karmadaControllerManager:
            {controllers: ['*'], featureGates: {B: false}, extraArgs: {v: '4', cluster-failure-threshold: 1m}}";
    let inert = [
        "crdTarball",
        "karmadaScheduler",
        "karmadaSearch",
        "karmadaControllerManager.extraArgs.v",
        "featureGates.Failover",
        "karmadaControllerManager.featureGates.B",
    ];
    check(spec, "navarch: {extraArgs: {cluster-failure-threshold: 1m}}", &inert);
    let settings = describe(&defaulted(spec), &navarch()).unwrap().navarch;
    assert_eq!((settings.extra_args.len(), settings.feature_gates.len()), (1, 0));
}

#[test]
fn a_secret_of_another_namespace_is_refused() {
    let spec = "
        hostCluster: {secretRef: {namespace: other, name: a}}
        customCertificate: {apiServerCACert: {namespace: other, name: a}}
        components: {etcd: {external: {endpoints: ['https://etcd:2379'], secretRef: {namespace: other, name: a}}}}";
    let fields = ["hostCluster.secretRef", "customCertificate.apiServerCACert", "etcd.external.secretRef"];
    let fields = fields.map(|field| format!("{field}.namespace"));
    check_faults(spec, &fields.each_ref().map(String::as_str));
    check(&spec.replace("other", "shop"), "externalEtcd: {secret: a, prefix: auto}", &[]);
}

#[test]
fn every_fault_is_named_at_once() {
    let spec = "
        customCertificate: {leafCertValidityDays: 0}
        components:
          etcd: {local: {volumeData: {emptyDir: {}, hostPath: {path: /a}}}}
          karmadaAPIServer: {replicas: -1, serviceType: ExternalName}
          kubeControllerManager: {imagePullPolicy: Sometimes}";
    let fields = [
        "customCertificate.leafCertValidityDays",
        "etcd.local.volumeData",
        "karmadaAPIServer.replicas",
        "kubeControllerManager.imagePullPolicy",
        "karmadaAPIServer.serviceType",
    ];
    check_faults(spec, &fields);
    check_faults("components: {etcd: {local: {}, external: {}}}", &["etcd"]);
    check_faults("components: {etcd: {external: {}}}", &["etcd.external.endpoints"]);
    let remote = "{hostCluster: {secretRef: {name: a}}, components: {karmadaAPIServer: {serviceType: ClusterIP}}}";
    check_faults(remote, &["karmadaAPIServer.serviceType"]);
}

#[test]
fn a_budget_has_one_limit_that_can_be_met() {
    for limits in ["", "minAvailable: 1, maxUnavailable: 1", "minAvailable: 2", "maxUnavailable: -1", "minAvailable: a"]
    {
        let spec = format!("components: {{karmadaAPIServer: {{podDisruptionBudgetConfig: {{{limits}}}}}}}");
        check_faults(&spec, &["karmadaAPIServer.podDisruptionBudgetConfig"]);
    }
}
