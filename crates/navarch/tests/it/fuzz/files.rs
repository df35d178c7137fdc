//! Whole files: manifests, a hub with its stored annotations, and backups.

use std::fs;

use navarch_etcd::archive::{Identities, Kind, Loading, Recipients, Saving};
use navarch_etcd::{Entry, Lease};
use navarch_hosted::backup::Backup;
use navarch_inspect::{Options, Validation};
use navarch_manifests::Input;
use navarch_planner::Skips;
use navarch_runtime::Key;
use serde_json::{Value, json};

use super::requests::tenant;
use super::{fuzz, mutate};
use crate::harness::block_on;

const HUB: &str = include_str!("hub.yaml");

pub fn hub_objects() -> Vec<Value> {
    navarch_manifests::parse("hub.yaml", HUB.as_bytes()).unwrap().documents.into_iter().map(|it| it.value).collect()
}

#[test]
fn a_file_is_read_or_refused_by_its_name() {
    let anchors = "base: &b {a: [1, 0x1f, 1e3, yes], ? k : !!str 010}\nmore:\n  <<: *b\n  text: |\n    a\n---\n- *b\n";
    let json = hub_objects()[0].to_string();
    let utf16 = [0xfeff].into_iter().chain("a: [é]".encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let seeds: [Vec<u8>; 4] = [anchors.into(), HUB[..1000].into(), json.into(), utf16];
    let make = |random: &mut fastrand::Rng| {
        let seed = &seeds[random.usize(..seeds.len())];
        mutate::bytes(random, seed)
    };
    fuzz(3000, make, |bytes| {
        let read = navarch_manifests::parse("fuzzed", bytes).map(Input::into_objects);
        read.inspect_err(|problem| assert!(problem.to_string().starts_with("fuzzed"), "{problem}")).is_ok()
    });
}

/// This reaches validation, claims, scheduling, failover, quotas and overrides, where numbers could overflow.
#[test]
fn a_hub_is_planned_or_refused() {
    let options = Options {
        secrets: navarch_api::mask::Secrets::Masked,
        namespace: None,
        default_namespace: "default".into(),
        validation: Validation::Off,
        without: Vec::new(),
        skips: Skips::new("", &["kube-.*"]).unwrap(),
        now: "2025-01-31T12:01:00Z".parse().unwrap(),
    };
    let plan = |text: &str| {
        let input = navarch_manifests::parse("fuzzed", text.as_bytes()).and_then(Input::into_objects);
        let plan = block_on(navarch_inspect::plan_files(input.map_err(|it| it.to_string())?, &options));
        plan.map(|plan| json!(plan)).map_err(|error| error.to_string())
    };
    let hub = Value::from(hub_objects());
    let unchanged = plan(&hub.to_string()).unwrap();
    assert!(unchanged["workloads"].as_array().unwrap().iter().all(|it| it["scheduled"] == true), "{unchanged:#}");
    fuzz(400, |random| mutate::json(random, &hub).to_string(), |text| plan(text).is_ok());
}

#[test]
fn a_backup_is_opened_only_if_it_is_whole_and_its_header_can_be_read() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("backup");
    let save = |header: &Value| {
        let entry =
            Entry { key: b"namespaces/a".into(), value: b"k8s\0".into(), lease: Some(Lease { id: 1, seconds: 9 }) };
        let mut saving = Saving::create(&path, Kind::Tenant, &Recipients::none()).unwrap();
        saving.header(header).and_then(|()| saving.add(&vec![entry; 20])).unwrap();
        saving.finish().unwrap();
    };
    let header = json!({
        "created": "2025-01-31T12:00:00Z", "revision": 7, "namespace": "a", "name": "eu", "uid": "1",
        "labels": {"a": "b"}, "annotations": {}, "spec": tenant()["spec"], "secrets": {},
    });
    fuzz(
        200,
        |random| mutate::json(random, &header),
        |header| {
            save(header);
            Backup::open(&path, &Identities::default())
                .inspect(|backup| assert_eq!(backup.tenant(&Key::new("b", "copy")).key().name, "copy"))
                .is_ok()
        },
    );

    save(&json!({}));
    let whole = fs::read(&path).unwrap();
    let damage =
        |random: &mut fastrand::Rng| if random.u8(..20) == 0 { whole.clone() } else { mutate::bytes(random, &whole) };
    fuzz(3000, damage, |bytes| {
        fs::write(&path, bytes).unwrap();
        assert_eq!(Loading::open::<Value>(&path, Kind::Tenant, &Identities::default()).is_ok(), *bytes == whole);
        *bytes == whole
    });
}
