//! The rules that need no other object. Those that do are tested against an API server.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use navarch_runtime::Key;

use super::validate::Condition;
use serde_json::json;

use super::*;

const DATAPLANE: &str =
    "{mesh: m, spec: {networking: {address: 10.0.0.1, inbound: [{port: 80, tags: {dubbo.io/service: a}}]}}}";
const ROUTE: &str = "{mesh: m, spec: {scope: service, key: a.B, conditions: ['=> v=1']}}";

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

fn rules(mode: Mode) -> Admission {
    Admission {
        mode,
        trusted_users: vec!["own".into()],
        fleet_users: vec![],
        allows_unsafe_deletion: false,
        roots: Roots::default(),
    }
}

fn federated() -> Admission {
    rules(Mode::Federated("east".into()))
}

/// `line` is the operation, the kind and, optionally, the user.
fn request(line: &str, object: &str) -> Request {
    let words = Vec::from_iter(line.split(' '));
    let field = if words[0] == "DELETE" { "oldObject" } else { "object" };
    let (kind, user) = (json!({"group": GROUP, "kind": words[1]}), json!({"username": words.get(2).unwrap_or(&"ann")}));
    serde_json::from_value(json!({"operation": words[0], "kind": kind, "userInfo": user, field: yaml(object)})).unwrap()
}

/// The code of a refusal, and the fields of its causes.
fn brief(refusal: Refusal, request: &Request) -> String {
    let status = refusal.status(request);
    let causes = status["details"]["causes"].as_array().into_iter().flatten();
    causes.fold(status["code"].to_string(), |text, cause| format!("{text} {}", cause["field"].as_str().unwrap()))
}

#[track_caller]
fn check_in(rules: &Admission, line: &str, object: &str, expected: &str) {
    let request = request(line, object);
    assert_eq!(
        rules.check_request(&request).map_or_else(|refusal| brief(refusal, &request), |_| "ok".into()),
        expected
    );
}

#[track_caller]
fn check(line: &str, object: &str, expected: &str) {
    check_in(&rules(Mode::Standalone), line, object, expected);
}

fn patched(answer: &Answer, request: &Request) -> Value {
    let mut object = request.object.clone();
    if let Some(patch) = answer.as_json()["patch"].as_str() {
        let patch: json_patch::Patch = serde_json::from_slice(&STANDARD.decode(patch).unwrap()).unwrap();
        json_patch::patch(&mut object, &patch).unwrap();
    }
    object
}

#[test]
fn an_unknown_kind_passes_and_an_unreadable_object_does_not() {
    check("CREATE Teapot", "3", "ok");
    check("CREATE Mesh", "null", "400");
    check("CREATE Mesh", "{metadata: {labels: 3}}", "400");
    check("CREATE Mesh", "{spec: {mtls: 3}}", "400");
    check("CREATE TagRoute", "{mesh: 3}", "400");
    check("CREATE Zone", "{spec: []}", "400");
    check("DELETE Dataplane", "{spec: {networking: {inbound: [{port: -1}]}}}", "400");
    check("CREATE Mesh", "{spec: {novel: 1, mtls: null}}", "ok");
}

#[test]
fn each_side_of_a_fleet_refuses_the_others_kinds() {
    let forbidden = "403 metadata.annotations[dubbo.io/synced]";
    for operation in ["CREATE", "UPDATE", "DELETE"] {
        check_in(&rules(Mode::Global), &format!("{operation} Dataplane"), DATAPLANE, forbidden);
        check_in(&rules(Mode::Global), &format!("{operation} ConditionRoute"), ROUTE, "ok");
        check_in(&federated(), &format!("{operation} Dataplane"), DATAPLANE, "ok");
        check_in(&federated(), &format!("{operation} Mesh"), "{}", forbidden);
        check_in(&federated(), &format!("{operation} Zone"), "{}", "ok");
        check(&format!("{operation} ConditionRoute"), ROUTE, "ok");
    }
    check_in(&federated(), "CREATE ConditionRoute", "{}", forbidden);
}

#[test]
fn navarch_the_collector_and_this_zones_fleet_may_write_anything_sound() {
    let account = |name: &str| format!("system:serviceaccount:{name}");
    let accounts =
        ["kube-system:generic-garbage-collector", "karmada-cluster:karmada-east", "karmada-system:karmada-agent-sa"];
    for user in accounts.map(account).into_iter().chain(["own".into()]) {
        check_in(&federated(), &format!("CREATE ConditionRoute {user}"), ROUTE, "ok");
        check_in(&federated(), &format!("CREATE ConditionRoute {user}"), "{}", "422 mesh");
    }
    let other = format!("CREATE Mesh {}", account("karmada-cluster:karmada-west"));
    check_in(&federated(), &other, "{}", "403 metadata.annotations[dubbo.io/synced]");
}

#[test]
fn refusals_have_their_shapes() {
    let request = request(
        "CREATE Mesh",
        "{metadata: {name: m}, spec: {logging: {defaultBackend: a}, tracing: {defaultBackend: b}}}",
    );
    let problem = "must name one of the backends";
    let cause = |field: &str| json!({"reason": "FieldValueInvalid", "message": problem, "field": field});
    let (tracing, logging) = ("spec.tracing.defaultBackend", "spec.logging.defaultBackend");
    assert_eq!(
        rules(Mode::Global).check_request(&request).unwrap_err().status(&request),
        json!({
            "status": "Failure", "reason": "Invalid", "code": 422, "message": format!("{tracing}: {problem}; {logging}: {problem}"),
            "details": {"name": "m", "kind": "Mesh", "causes": [cause(tracing), cause(logging)]},
        })
    );
    let forbidden = federated().check_request(&request).unwrap_err().status(&request);
    assert_eq!((&forbidden["status"], &forbidden["reason"]), (&json!("Failure"), &json!("Forbidden")));
    assert!(["Mesh", "global", "zone"].iter().all(|word| forbidden["message"].as_str().unwrap().contains(word)));
    assert_eq!(Refusal::Internal("why".into()).status(&request), json!({"code": 500, "message": "why"}));
}

#[test]
fn a_kind_in_a_mesh_names_it_and_the_origin_is_one_of_two() {
    for mesh in ["''", "null", "Upper", "a/b", &"a".repeat(254)] {
        check(
            "CREATE MetaData",
            &format!("{{mesh: {mesh}, metadata: {{labels: {{dubbo.io/origin: x}}}}}}"),
            "422 mesh",
        );
    }
    check("CREATE MetaData", "{mesh: a_b.c-1, metadata: {labels: {dubbo.io/origin: global}}}", "ok");
    check("UPDATE Mesh", "{metadata: {labels: {dubbo.io/origin: ''}}}", "422 labels[\"dubbo.io/origin\"]");
    check("DELETE Dataplane", "{metadata: {labels: {dubbo.io/origin: x}}}", "ok");
}

#[test]
fn a_dataplanes_spec_is_checked() {
    check("CREATE Dataplane", "{mesh: m}", "422 spec.networking");
    let inbound = |fields: &str| format!("{{inbound: [{{port: 80, tags: {{dubbo.io/service: a}}, {fields}}}]}}");
    let tags = |tags: &str| format!("{{inbound: [{{port: 80, tags: {{{tags}}}}}]}}");
    for (networking, fields) in [
        ("{address: Vm.example}".to_owned(), &[][..]),
        ("{address: ''}".into(), &[".address"]),
        ("{address: 0.0.0.0}".into(), &[".address"]),
        ("{address: '::'}".into(), &[".address"]),
        ("{address: 'a b', inbound: []}".into(), &[".address", ""]),
        ("{admin: {port: 65536}}".into(), &[".admin.port"]),
        ("{inbound: [{tags: {dubbo.io/service: a}}]}".into(), &[".inbound[0].port"]),
        (inbound("servicePort: '65535', address: '::1'"), &[]),
        (inbound("servicePort: 65536"), &[".inbound[0].servicePort"]),
        (inbound("address: name, serviceAddress: name"), &[".inbound[0].address", ".inbound[0].serviceAddress"]),
        (tags(""), &[".inbound[0].tags[\"dubbo.io/service\"]"]),
        (tags("dubbo.io/service: a, dubbo.io/protocol: smtp"), &[".inbound[0].tags[\"dubbo.io/protocol\"]"]),
        (
            tags("dubbo.io/service: 'A:b_c.d-e', '': x, 'a+b': x"),
            &[".inbound[0].tags[\"\"]", ".inbound[0].tags[\"a+b\"]"],
        ),
        (tags("dubbo.io/service: a/b, k: ''"), &[".inbound[0].tags[\"dubbo.io/service\"]", ".inbound[0].tags[\"k\"]"]),
        (
            "{outbound: [{address: name}]}".into(),
            &[".outbound[0].port", ".outbound[0].address", ".outbound[0].tags[\"dubbo.io/service\"]"],
        ),
    ] {
        let mut object = yaml(DATAPLANE);
        json_patch::merge(&mut object["spec"]["networking"], &yaml(&networking));
        let refusal = fields.iter().fold("422".to_owned(), |text, field| format!("{text} spec.networking{field}"));
        check("CREATE Dataplane", &object.to_string(), if fields.is_empty() { "ok" } else { &refusal });
    }
}

#[test]
fn a_meshs_mutual_tls_is_checked() {
    let mesh = |spec: &str, expected: &str| check("UPDATE Mesh", &format!("spec: {spec}"), expected);
    mesh("{mtls: {}}", "ok");
    for name in ["mTLS", "m-tls", "mlts", "tls", "mutualTls"] {
        mesh(&format!("{{{name}: {{}}}}"), &format!("422 spec.{name}"));
    }
    mesh("{mtls: {enableBackend: a}}", "422 spec.mtls.enableBackend");
    mesh("{mtls: {enabled_backend: a}}", "422 spec.mtls.enabledBackend");
    mesh("{mtls: {backends: [{name: a, type: builtin}, {name: a, type: builtin}]}}", "422 spec.mtls.backends[1].name");
    for (backend, field) in [
        ("type: builtin, mode: PERMISSIVE, conf: {caCert: {RSAbits: 2048, expiration: 10y}}", ""),
        ("type: provided, dpCert: {rotation: {expiration: 1d}}, conf: {cert: {secret: a}, key: {inline: YQ==}}", ""),
        ("type: vault", "type"),
        ("type: builtin, conf: {cert: {secret: a}}", "conf.cert"),
        ("type: builtin, conf: {key: {secret: a}}", "conf.key"),
        ("type: builtin, mdoe: PERMISSIVE", "mdoe"),
        ("type: builtin, dp_cert: {rotation: {expiraton: 1d}}", "dp_cert.rotation.expiraton"),
        ("type: builtin, conf: {caCert: {rsaBits: 4096}}", "conf.caCert.rsaBits"),
        ("type: provided, conf: {cert: {inline_string: a}, key: {secret: a}}", "conf.cert.inline_string"),
        ("type: builtin, mode: strict", "mode"),
        ("type: builtin, dpCert: {rotation: {expiration: soon}}", "dpCert.rotation.expiration"),
        ("type: builtin, conf: {caCert: {RSAbits: 1024}}", "conf.caCert.RSAbits"),
        ("type: provided, conf: {cert: {secret: a}}", "conf.key"),
        ("type: provided, conf: {cert: {file: /a}, key: {secret: a}}", "conf.cert"),
        ("type: provided, conf: {cert: {secret: a/b}, key: {secret: a}}", "conf.cert"),
    ] {
        let expected = if field.is_empty() { "ok".to_owned() } else { format!("422 spec.mtls.backends[0].{field}") };
        mesh(&format!("{{mtls: {{enabledBackend: a, backends: [{{name: a, {backend}}}]}}}}"), &expected);
    }
    mesh("{routing: {zoneEgress: true}}", "422 spec.mtls");
}

#[test]
fn a_meshs_backends_and_name_are_checked_and_what_has_no_effect_is_said() {
    check("CREATE Mesh", "spec: {logging: {backends: [{name: a}, {name: a}]}}", "422 spec.logging.backends[1].name");
    let long = format!("metadata: {{name: {}}}", "a".repeat(64));
    check("CREATE Mesh", &long, "422 metadata.name");
    check("UPDATE Mesh", &long, "ok");
    let traced = request("CREATE Mesh", "spec: {tracing: {defaultBackend: a, backends: [{name: a}]}}");
    assert_eq!(
        rules(Mode::Global).check_request(&traced).unwrap().warnings,
        ["spec.tracing: has no effect, since there is no sidecar"]
    );
}

#[test]
fn a_rule_is_judged_by_its_own_checks() {
    check("CREATE ConditionRoute", &ROUTE.replace("'=> v=1'", "'=> v=1', 'a => b => c'"), "422 spec.conditions[1]");
    let unsupported = request("CREATE ConditionRoute", &ROUTE.replace("=>", "arguments[0]=1 =>"));
    assert!(rules(Mode::Global).check_request(&unsupported).unwrap().warnings.concat().contains("arguments"));
}

#[test]
fn some_requests_depend_on_other_objects() {
    let provided =
        |rules: &Admission, line: &str, object: &str| rules.check_request(&request(line, object)).unwrap().provided;
    let (safe, named) = (rules(Mode::Standalone), "metadata: {name: a}");
    assert_eq!(provided(&safe, "UPDATE Dataplane own", DATAPLANE), Some(Condition::MeshExists("m".into())));
    assert_eq!(provided(&safe, "DELETE Dataplane", DATAPLANE), None);
    assert_eq!(provided(&safe, "DELETE Mesh", named), Some(Condition::MeshIsUnused("a".into())));
    assert_eq!(provided(&safe, "DELETE Zone", named), Some(Condition::ZoneIsDisconnected("a".into())));
    assert_eq!(provided(&Admission { allows_unsafe_deletion: true, ..safe }, "DELETE Mesh", named), None);
    assert_eq!(provided(&federated(), &format!("DELETE Mesh {}", federated().fleet()[0]), named), None);
}

#[test]
fn defaulting_adds_the_mesh_and_a_zones_origin_and_leaves_the_rest() {
    let labels = |rules: Admission, line: &str, object: &str| {
        let request = request(line, object);
        let mut object =
            rules.add_defaults(&request).map(|it| patched(&it, &request)).map_err(|it| brief(it, &request))?;
        assert_eq!((&object["spec"], &object["mesh"]), (&request.object["spec"], &request.object["mesh"]));
        Ok::<_, String>(object["metadata"]["labels"].take())
    };
    let (global, alone) = (|| rules(Mode::Global), || rules(Mode::Standalone));
    for (outcome, expected) in [
        (labels(global(), "CREATE TagRoute", "{spec: {novel: 0}}"), Ok("{dubbo.io/mesh: default}")),
        (labels(global(), "CREATE TagRoute", "{mesh: a}"), Ok("{dubbo.io/mesh: a}")),
        (
            labels(global(), "UPDATE TagRoute", "{mesh: a, metadata: {labels: {dubbo.io/mesh: b}}}"),
            Ok("{dubbo.io/mesh: b}"),
        ),
        (labels(global(), "CREATE Mesh", "{}"), Ok("null")),
        (labels(alone(), "CREATE Mesh", "{}"), Ok("{dubbo.io/origin: zone}")),
        (
            labels(alone(), "CREATE Mesh", "{metadata: {labels: {dubbo.io/origin: global}}}"),
            Ok("{dubbo.io/origin: global}"),
        ),
        (labels(federated(), "CREATE Dataplane", DATAPLANE), Ok("{dubbo.io/mesh: m, dubbo.io/origin: zone}")),
        (labels(federated(), &format!("CREATE Mesh {}", federated().fleet()[1]), "{}"), Ok("null")),
        (labels(federated(), "CREATE Mesh", "{}"), Err("403 metadata.annotations[dubbo.io/synced]")),
        (labels(alone(), "CREATE Teapot", "{}"), Err("400")),
        (labels(alone(), "CREATE Mesh", "[]"), Err("400")),
        (labels(alone(), "CREATE Mesh", "{spec: {mtls: 3}}"), Err("500")),
    ] {
        assert_eq!(outcome, expected.map(yaml).map_err(str::to_owned));
    }
    assert_eq!(global().add_defaults(&request("CREATE Mesh", "{}")), Ok(Answer::allow([])));
}

#[test]
fn the_owner_is_the_mesh_or_an_insights_dataplane_but_a_delivered_copy_has_none() {
    let owner = |line: &str, object: &str| {
        let request = request(line, object);
        federated().owner_of(&request).map_err(|refusal| brief(refusal, &request))
    };
    assert_eq!(owner("CREATE TagRoute", "{mesh: a}"), Ok(Some((Kind::Mesh, Key::cluster("a")))));
    assert_eq!(
        owner("CREATE DataplaneInsight", "metadata: {name: a, namespace: b}"),
        Ok(Some((Kind::Dataplane, Key::new("b", "a"))))
    );
    assert_eq!(owner(&format!("CREATE TagRoute {}", federated().fleet()[0]), "{mesh: a}"), Ok(None));
    assert_eq!(owner("CREATE TagRoute", "{}"), Err("422 mesh".into()));
    assert_eq!(owner("CREATE Teapot", "{mesh: a}"), Err("400".into()));
    assert_eq!(owner("CREATE TagRoute", "null"), Err("400".into()));
}

#[test]
fn an_owner_replaces_its_earlier_entry_and_no_other() {
    let entry =
        |api_version: &str, uid: &str| json!({"apiVersion": api_version, "kind": "Mesh", "name": "a", "uid": uid});
    let owners = |before: Value| {
        let request = request("CREATE TagRoute", &json!({"metadata": {"ownerReferences": before}}).to_string());
        let answer = complete::with_owner(&request, Kind::Mesh.reference("a", "new")).unwrap();
        patched(&answer, &request)["metadata"]["ownerReferences"].take()
    };
    let (foreign, new) = (entry("other.io/v1", "x"), entry("dubbo.io/v1alpha1", "new"));
    assert_eq!(owners(json!([foreign])), json!([foreign, new]));
    assert_eq!(owners(json!([entry("dubbo.io/v1", "old"), foreign])), json!([new, foreign]));
}

#[test]
fn an_unknown_field_of_mutual_tls_draws_a_warning_and_a_stored_slip_blocks_no_label() {
    let hub = rules(Mode::Global);
    let unknown = request("CREATE Mesh", "spec: {mtls: {backends: [{name: a, type: builtin, rootChain: {}}]}}");
    assert!(hub.check_request(&unknown).unwrap().warnings[0].starts_with("spec.mtls.backends[0].rootChain: has no"));
    let mut labelled = request("UPDATE Mesh", "spec: {mTLS: {}}");
    labelled.old_object = labelled.object.clone();
    assert!(hub.check_request(&labelled).is_ok());
}

#[test]
fn a_private_key_is_refused_unquoted_wherever_the_hub_does_not_move_it() {
    let root =
        navarch_pki::Authority::generate("a", jiff::Timestamp::now(), jiff::SignedDuration::from_hours(1)).unwrap();
    let (hub, certificate, key) = (rules(Mode::Global), root.certificate(), root.credential().key.as_str());
    let body = String::from_iter(key.lines().filter(|line| !line.starts_with('-')));
    let mesh = |cert: Value, key: Value| {
        let backend = json!({"name": "a", "type": "provided", "conf": {"cert": cert, "key": key}});
        json!({"spec": {"mtls": {"backends": [backend]}}})
    };
    let applied = |mut mesh: Value, applied: &Value| {
        mesh["metadata"] =
            json!({"annotations": {"kubectl.kubernetes.io/last-applied-configuration": applied.to_string()}});
        mesh
    };
    let (both, secret) = (format!("{certificate}{key}"), || json!({"secret": "a"}));
    let encoded = mesh(json!({"inline": STANDARD.encode(&both)}), secret());
    for (object, field) in [
        (mesh(json!({"inlineString": both}), secret()), "conf.cert.inlineString"),
        (mesh(json!({"inline": body}), secret()), "conf.cert.inline"),
        (mesh(secret(), json!(key)), "conf.key"),
        (mesh(secret(), json!({"secret": key})), "conf.key.secret"),
        (applied(mesh(secret(), secret()), &encoded), "last-applied-configuration"),
        (encoded.clone(), "conf.cert.inline"),
        (json!({"spec": {"mTLS": {"key": key}}}), "spec.mTLS.key"),
        (json!({"spec": {"novel": {key: 1}}}), "spec.novel"),
    ] {
        let request = request("CREATE Mesh", &object.to_string());
        for refusal in [hub.add_defaults(&request).unwrap_err(), hub.check_request(&request).unwrap_err()] {
            let status = refusal.status(&request).to_string();
            assert!(
                status.contains(&format!("{field}: holds a private key")) && !status.contains(&body[..60]),
                "{field}"
            );
        }
    }

    let sound = mesh(json!({"inline": STANDARD.encode(certificate)}), json!({"inlineString": key}));
    let mut unmoved = request("CREATE Mesh", &applied(sound.clone(), &sound).to_string());
    assert!(hub.add_defaults(&unmoved).is_ok() && rules(Mode::Standalone).check_request(&unmoved).is_ok());
    assert!(hub.check_request(&unmoved).is_err());
    unmoved.dry_run = true;
    assert!(hub.check_request(&unmoved).is_ok());
}
