//! `up` and `down`. Starting a control plane is costly, so each test that needs its own takes it through many cases.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::ensure;
use serde_json::{Value, json};

use crate::harness::{Fleet, NAVARCH, Outcome, Signal, bare, condition, eventually, run, shared, signal};

const NO_MEMBERS: [&str; 2] = ["--members", "0"];

#[test]
fn the_contract_names_contexts_and_processes() {
    let fleet = shared();
    assert_eq!(fleet.hub().kubectl(&["config", "get-contexts", "-o", "name"]).ok(), "hub\nmember1\nmember2\nmember3\n");
    let pids = fleet.pids();
    for name in ["navarch", "navarch-nodes", "hub-etcd", "hub-apiserver", "member1-apiserver", "member3-scheduler"] {
        assert!(pids.contains_key(name), "{name} is not among {pids:?}");
    }
    let member2 = fleet.hub().get("cluster", "member2").unwrap();
    assert_eq!(condition(&member2, "Ready")["status"], "True");
    assert_eq!(member2["metadata"]["labels"]["env"], "production");
    assert_eq!(member2["spec"]["region"], "us-west");
    assert_eq!(member2["spec"]["zones"], json!(["us-west-a", "us-west-b"]));
}

#[test]
fn the_hubs_admin_reaches_a_member_through_the_proxy() {
    let path = "/apis/cluster.karmada.io/v1alpha1/clusters/member1/proxy/api/v1/nodes";
    assert!(eventually("the proxy", || shared().hub().raw(path)).contains("member1-node1"));
}

#[test]
fn the_example_divides_six_replicas() {
    let test = shared().namespace("quickstart");
    test.hub.kubectl(&["apply", "-f", test.fleet.dir.join("quickstart.yaml").to_str().unwrap()]).ok();
    test.hub.kubectl(&["rollout", "status", "deployment/web", "--timeout=120s"]).ok();
    let ready =
        test.members.iter().map(|member| member.get("deployment", "web").unwrap()["status"]["readyReplicas"].clone());
    assert_eq!(ready.collect::<Vec<_>>(), [1, 2, 3]);
}

#[test]
fn every_file_is_private() {
    let fleet = shared();
    let own = entries(&fleet.dir).into_iter().filter(|path| !path.starts_with(fleet.dir.join("data/kubectl")));
    let open: Vec<_> = own.filter(|path| path.metadata().is_ok_and(|entry| entry.mode() & 0o077 != 0)).collect();
    assert_eq!(open, [] as [PathBuf; 0]);
}

#[test]
#[cfg(target_os = "linux")]
fn every_listener_is_on_loopback_and_on_record() {
    let fleet = shared();
    let descriptors = fleet.pids().into_values().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).unwrap());
    let open: BTreeSet<_> = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok()).collect();
    let tables = ["tcp", "tcp6"].map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default());
    let sockets = tables.iter().flat_map(|table| table.lines()).map(|line| Vec::from_iter(line.split_whitespace()));
    let listening = sockets.filter(|row| row[3] == "0A" && open.contains(Path::new(&format!("socket:[{}]", row[9]))));

    let ports: BTreeMap<String, u16> = serde_json::from_value(fleet.state()["ports"].clone()).unwrap();
    let expected = ports.values().map(|port| format!("{:08X}:{port:04X}", u32::from_ne_bytes([127, 0, 0, 1])));
    assert_eq!(listening.map(|row| row[1].to_owned()).collect::<BTreeSet<_>>(), expected.collect());
}

#[test]
fn a_second_up_starts_only_what_is_missing_and_writes_nothing_else() {
    let fleet = bare();
    let (pids, files) = (fleet.pids(), written_files(&fleet));
    assert!(!pids.contains_key("member1-scheduler") && !pids.contains_key("navarch-nodes"));
    assert!(fleet.up(&[]).ok().contains("The members have no nodes"));
    assert_eq!((&fleet.pids(), &written_files(&fleet)), (&pids, &files));

    for victim in ["navarch", "member2-controller-manager"] {
        let before = fleet.pids();
        fleet.kill(victim);
        let outcome = fleet.up(&[]);
        assert!(outcome.stderr.contains(&format!("{victim} (PID {}) is no longer running", before[victim])));
        outcome.ok();
        let restarted: Vec<_> = fleet.pids().into_iter().filter(|(name, pid)| before[name] != *pid).collect();
        assert!(matches!(&restarted[..], [(name, _)] if name == victim), "{restarted:?}");
    }
    fleet.up(&["--members", "2"]).fails(2, "cannot shrink to 2");
}

#[test]
fn the_suggested_commands_work_with_nothing_on_path() {
    let fleet = bare();
    let bare_shell = |command: &mut Command| run(command.env_clear().env("PATH", "/nowhere"), "").ok();
    let printed = bare_shell(Command::new(NAVARCH).args(["up", "--dir"]).arg(&fleet.dir));
    let (suggested, stop) = printed.split_once("Try:").unwrap().1.split_once("Stop the fleet with: ").unwrap();
    let script = suggested.replace("kubectl apply", "kubectl apply --dry-run=server");
    let script = format!("export KUBECACHEDIR=kubectl{script}");
    let shown = bare_shell(Command::new("/bin/sh").args(["-ec", &script]).current_dir(fleet.dir.join("data")));
    assert!(shown.contains("member3") && shown.contains("deployment.apps/web"), "{shown}");
    assert!(stop.contains("/navarch") && stop.contains(fleet.dir.to_str().unwrap()), "{stop}");
}

#[test]
fn a_foreign_folder_is_neither_taken_over_nor_purged() {
    let fleet = Fleet::unstarted();
    assert!(fleet.down(&["--purge"]).ok().contains("There is no fleet"));
    fs::create_dir(&fleet.dir).unwrap();
    fs::write(fleet.kubeconfig(), "mine").unwrap();
    fleet.up(&NO_MEMBERS).fails(2, "holds kubeconfig and is not a fleet's folder");
    fleet.down(&["--purge"]).fails(2, "is not a folder that `navarch up` made");
    assert_eq!(entries(&fleet.dir), [fleet.dir.clone(), fleet.kubeconfig()]);
    assert_eq!(fs::read_to_string(fleet.kubeconfig()).unwrap(), "mine");
}

#[test]
fn a_fleet_survives_each_mishap_and_keeps_its_data() {
    let fleet = Fleet::unstarted();
    let up = half_way(&fleet);
    fleet.up(&[]).fails(1, "another `navarch up` or `navarch down` is already running");
    signal(up.id() as i32, Signal::INT).unwrap();
    Outcome::from(up.wait_with_output().unwrap()).fails(1, "interrupted");
    assert_stopped(&fleet);

    kill_half_way(&fleet);
    fleet.down(&[]).ok();
    assert_stopped(&fleet);

    let squatter = TcpListener::bind(("127.0.0.1", fleet.port("hub-apiserver"))).unwrap();
    fleet
        .up(&[])
        .fails(1, &format!("port {}, which hub-apiserver needs, is already in use", fleet.port("hub-apiserver")));
    assert_stopped(&fleet);
    drop(squatter);

    let dying = "echo starting; echo 'Error: unknown flag: --nonsense' >&2; echo usage; exit 3";
    with_program(&fleet, "kube-apiserver", dying, || {
        fleet.up(&[]).fails(1, "hub-apiserver stopped (exit status: 3): Error: unknown flag: --nonsense (from ");
    });
    assert_stopped(&fleet);

    kill_half_way(&fleet);
    let etcd = fleet.pids()["hub-etcd"];
    assert!(fleet.up(&[]).ok().contains("The hub is ready, with no members"));
    assert_eq!(fleet.pids()["hub-etcd"], etcd);

    fleet.hub().apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: kept}}");
    let (port, records) = (fleet.port("hub-apiserver"), fs::read(fleet.dir.join("processes.json")).unwrap());
    assert!(fleet.down(&[]).ok().starts_with("Stopped 5 processes."));
    assert_stopped(&fleet);
    stale_records_harm_no_stranger(&fleet, &records);

    fleet.up(&["--members", "1"]).ok();
    assert_eq!(fleet.port("hub-apiserver"), port);
    fleet.hub().get("configmap", "kept").unwrap();
    assert_eq!(fleet.member(1).list("nodes").unwrap().len(), 2);

    fs::write(fleet.dir.join("notes.txt"), "mine").unwrap();
    assert!(fleet.down(&["--purge"]).ok().contains("notes.txt"));
    assert_stopped(&fleet);
    assert!(!fleet.dir.join("pki").exists());
    fs::remove_file(fleet.dir.join("notes.txt")).unwrap();
    fleet.down(&["--purge"]).ok();
    assert!(!fleet.dir.exists());
}

/// Puts the `records` of an earlier run back, as if each PID had since been given to someone else's process.
fn stale_records_harm_no_stranger(fleet: &Fleet, records: &[u8]) {
    let mut stranger = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let mut records: Value = serde_json::from_slice(records).unwrap();
    for record in records["processes"].as_object_mut().unwrap().values_mut() {
        record["pid"] = stranger.id().into();
    }
    fs::write(fleet.dir.join("processes.json"), records.to_string()).unwrap();
    fs::write(fleet.dir.join("pids.json"), json!({"navarch": stranger.id()}).to_string()).unwrap();
    assert!(fleet.down(&[]).ok().starts_with("Nothing was running."));
    assert!(stranger.wait().unwrap().success(), "the stranger was signalled");
}

#[test]
fn a_disk_that_takes_no_more_is_reported() {
    let fleet = Fleet::unstarted();
    // With this limit, writes fail as on a full disk, and no privilege is needed. The first run may fetch programs.
    let limited = |blocks: &str| {
        let script = r#"trap '' XFSZ; ulimit -f "$1"; exec "$0" up --members 0 --dir "$2""#;
        run(Command::new("/bin/sh").args(["-c", script, NAVARCH, blocks]).arg(&fleet.dir), "")
    };
    kill_half_way(&fleet);
    fleet.down(&[]).ok();
    fs::remove_dir_all(fleet.dir.join("data")).unwrap();

    limited("0").fails(1, "processes.json: File too large");
    assert_stopped(&fleet);
    assert!(limited("2000").fails(1, "hub-etcd stopped").contains("file too large"));
    assert_stopped(&fleet);
}

/// Starts `up`, and returns once it is waiting for the API server.
fn half_way(fleet: &Fleet) -> Child {
    let mut command = Command::new(NAVARCH);
    command.args(["up", "--dir"]).arg(&fleet.dir).args(NO_MEMBERS).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut up = command.spawn().unwrap();
    // This has no deadline of its own, since `up` has one, and may have to fetch programs first.
    while !fleet.pids().contains_key("hub-apiserver") {
        assert!(up.try_wait().unwrap().is_none(), "{:#?}", up.wait_with_output().map(Outcome::from));
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    // However fast the machine is, `up` cannot finish while etcd is frozen.
    fleet.freeze("hub-etcd");
    up
}

fn kill_half_way(fleet: &Fleet) {
    let mut up = half_way(fleet);
    up.kill().and_then(|()| up.wait()).unwrap();
    fleet.thaw("hub-etcd");
}

/// Runs `test` while the fleet has `script` for `command`.
fn with_program(fleet: &Fleet, command: &str, script: &str, test: impl FnOnce()) {
    let (original, stand_in) = (fleet.state(), fleet.dir.with_file_name(command));
    fs::write(&stand_in, format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(&stand_in, Permissions::from_mode(0o700)).unwrap();
    let mut state = original.clone();
    state["programs"][command] = json!(stand_in);
    fs::write(fleet.dir.join("fleet.json"), state.to_string()).unwrap();
    test();
    fs::write(fleet.dir.join("fleet.json"), original.to_string()).unwrap();
}

/// Looks at the system's own list of processes, so as to find any that the fleet's records have lost.
#[track_caller]
fn assert_stopped(fleet: &Fleet) {
    assert_eq!(fleet.pids(), BTreeMap::new());
    let mark = format!("={}/", fleet.dir.display());
    eventually("the fleet's processes to end", || {
        let all = run(Command::new("ps").args(["-A", "-ww", "-o", "args="]), "").result()?;
        let left: Vec<_> = all.lines().filter(|line| line.contains(&mark)).collect();
        ensure!(left.is_empty(), "{left:?}");
        Ok(())
    });
}

/// Each file that `up` itself writes, with the inode, which a rewrite would change, and the time of writing.
fn written_files(fleet: &Fleet) -> BTreeMap<PathBuf, (u64, i64, i64)> {
    let is_own = |path: &PathBuf| !["data", "logs"].iter().any(|folder| path.starts_with(fleet.dir.join(folder)));
    let stamp = |path: PathBuf| {
        let file = path.metadata().unwrap();
        (path, (file.ino(), file.mtime(), file.mtime_nsec()))
    };
    entries(&fleet.dir).into_iter().filter(is_own).map(stamp).collect()
}

/// `path` and everything under it.
fn entries(path: &Path) -> Vec<PathBuf> {
    let children = fs::read_dir(path).into_iter().flatten().flatten().flat_map(|entry| entries(&entry.path()));
    std::iter::once(path.to_owned()).chain(children).collect()
}
