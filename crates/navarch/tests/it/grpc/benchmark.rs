//! Measures a zone's `serve` under many streams: its memory, and the time from a pod's change to each push.
//! Also measures a call through the ingress beside a direct one.
//!
//! | Variable | Default | |
//! |---|---|---|
//! | `NAVARCH_BENCH_PROGRAM` | The program under test | Another build of `navarch` |
//! | `NAVARCH_BENCH_STREAMS` | 2000 | Each has its own connection, and one service |
//! | `NAVARCH_BENCH_SERVICES` | 200 | Each has two pods in the clients' zone, and one in another |
//! | `NAVARCH_BENCH_CHANGES` | 400 | Of pods in the clients' zone. A tenth as many are made in the other |
//! | `NAVARCH_BENCH_TLS` | 0 | With 1, clients use TLS and a token |
//! | `NAVARCH_BENCH_MTLS` | 0 | With 1, the Mesh has mutual TLS, and clients show their certificate of it |
//! | `NAVARCH_BENCH_CALLS` | 20000 | Of 100 bytes, with and without the ingress. A fiftieth as many have 1 MiB |

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use tonic::transport::Identity;

use super::mtls::{Files, IngressService, builtin, own_mesh, serve};
use super::raw::{CLUSTERS, ENDPOINTS, LISTENERS, ROUTES, Raw, Secure};
use super::{GET, SecuredZone, pod, service, set_ready};
use crate::harness::grpc::Library;
use crate::harness::{Api, Fleet, Namespace, block_on, cpu_time, memory};

const PODS: [(usize, &str); 3] = [(1, "a"), (1, "b"), (2, "a")];

fn setting(name: &str, default: usize) -> usize {
    crate::harness::setting(&format!("NAVARCH_BENCH_{name}"), default as u64) as usize
}

#[test]
#[ignore = "a benchmark; see docs/reference/performance.md"]
fn streams() {
    let (services, changes) = (setting("SERVICES", 200), setting("CHANGES", 400));
    let each = setting("STREAMS", 2000) / services;
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let fleet = Fleet::benchmarked(&["--mesh", "--no-nodes", "--members", "2"]);
    let test = fleet.namespace("bench");
    let files = (setting("MTLS", 0) == 1).then(|| {
        own_mesh(&test, builtin("a", "24h"));
        Files::write(&test, 1, "default", &[])
    });
    let flags = Vec::from_iter(files.iter().map(|files| format!("--xds-client-ca-file={}", files.path("ca.crt"))));
    let flags = Vec::from_iter(flags.iter().map(String::as_str));
    let zone = (setting("TLS", 0) == 1 || files.is_some()).then(|| SecuredZone::start(&fleet, test.member(1), &flags));
    let secure = zone.as_ref().map(|zone| {
        let token = test.member(1).kubectl(&["create", "token", "default", "--audience", "navarch-mesh"]).ok();
        let certificate = files.as_ref().map(|files| Identity::from_pem(files.read("tls.crt"), files.read("tls.key")));
        Secure { authority: zone.authority.clone(), token: token.trim().to_owned(), certificate }
    });
    (0..services).for_each(|number| deploy(&test, number));
    let connect = |number: usize| block_on(subscribed(&test, number % services, secure.as_ref()));
    (0..services).for_each(|number| drop(connect(number)));

    let pid = zone.as_ref().map_or(fleet.pids()["member1-mesh"], |zone| zone.process.id().cast_signed());
    let idle = memory(pid, "VmRSS");
    let (report, pushes) = mpsc::channel();
    for number in 0..services * each {
        let (stream, report) = (connect(number), report.clone());
        block_on(async { drop(tokio::spawn(listen(stream, number % services, report))) });
    }
    let local = time_changes(test.member(1), changes, services, each, &pushes);
    let remote = time_changes(test.member(2), changes / 10, services, each, &pushes);
    let (loaded, streams) = (memory(pid, "VmRSS"), services * each);

    println!(
        "{streams} streams over {services} services, {}",
        if files.is_some() {
            "with mutual TLS"
        } else if secure.is_some() {
            "with TLS"
        } else {
            "without TLS"
        }
    );
    let per_stream = 1024.0 * (loaded - idle) / streams as f64;
    println!("resident: {idle:.1} MiB before, {loaded:.1} MiB after, {per_stream:.1} KiB a stream");
    summarize("own zone, from sending the pod's status", local.iter().map(|times| times.0));
    summarize("own zone, from the API server's answer", local.iter().map(|times| times.1));
    summarize("other zone, from sending the pod's status", remote.iter().map(|times| times.0));
}

#[test]
#[ignore = "a benchmark; see docs/reference/performance.md"]
fn ingress() {
    let (calls, fleet) =
        (setting("CALLS", 20_000) as u32, Fleet::benchmarked(&["--mesh", "--no-nodes", "--members", "2"]));
    let test = fleet.namespace("bench");
    own_mesh(&test, builtin("a", "24h"));
    let _ingress = IngressService::create(&fleet, 1, "127.0.0.1");
    let files = [1, 2].map(|member| Files::write(&test, member, "default", &[]));
    let _server = serve(&test, 1, &files[0], "cart", false);
    let mut clients =
        files.each_ref().map(|files| files.peer(Library::Python, &format!("xds:///cart.{}:80", test.name)));
    clients.iter_mut().for_each(|client| client.reaches(GET, &["cart"]));
    let spent = || cpu_time(fleet.pids()["member1-mesh"]);
    for (size, count) in [(100, calls), (1 << 20, (calls / 50).max(10))] {
        // In turns, so that both meet the same machine.
        let (mut times, before) = ([Vec::new(), Vec::new()], spent());
        for turn in 0..20 {
            times[turn % 2].extend(clients[turn % 2].time(count / 10, size));
        }
        for (way, times) in ["direct", "through the ingress"].into_iter().zip(times) {
            let rate = (2 * size * times.len()) as f64 / times.iter().sum::<f64>() / f64::from(1 << 20);
            summarize(&format!("{size} bytes, {way}, {rate:.1} MiB/s"), times.into_iter().map(Duration::from_secs_f64));
        }
        println!("the zone's CPU for each call through it: {:.1?}", (spent() - before) / count);
    }
}

fn deploy(test: &Namespace, number: usize) {
    let name = format!("s{number}");
    test.members.iter().for_each(|member| service(member, &name));
    for ((member, suffix), port) in PODS.into_iter().zip(1..) {
        pod(test.member(member), &format!("{name}-{suffix}"), port, json!({"labels": {"app": name}}));
    }
}

/// Asks as gRPC does, and waits until it has all of the service's pods.
async fn subscribed(test: &Namespace<'_>, service: usize, secure: Option<&Secure>) -> Raw {
    let mut stream = Raw::connect(test.fleet.port("member1-xds"), &format!("client.{}", test.name), secure).await;
    let (target, tag) = (format!("s{service}.{}:80", test.name), format!("s{service}_{}_svc_80", test.name));
    for (kind, name) in [(LISTENERS, &target), (ROUTES, &tag), (CLUSTERS, &tag)] {
        stream.subscribe(kind, name).await;
        assert_eq!(stream.receive(None).await.unwrap().resources.len(), 1);
    }
    stream.subscribe(ENDPOINTS, &tag).await;
    let count = |assignment: &[u8]| assignment.windows(9).filter(|bytes| bytes == b"127.0.0.1").count();
    while count(&stream.receive(None).await.unwrap().resources[0].value) < PODS.len() {}
    stream
}

async fn listen(mut stream: Raw, service: usize, report: Sender<(usize, Instant)>) {
    while stream.receive(None).await.is_some_and(|push| push.type_url == ENDPOINTS)
        && report.send((service, Instant::now())).is_ok()
    {}
}

/// For each change, the time until the last of its streams has it: from the request, and from its answer.
fn time_changes(
    member: &Api,
    changes: usize,
    services: usize,
    each: usize,
    pushes: &Receiver<(usize, Instant)>,
) -> Vec<(Duration, Duration)> {
    let change = |count: usize| {
        let (service, sent) = (count % services, Instant::now());
        set_ready(member, &format!("s{service}-a"), count / services % 2 == 1);
        let answered = Instant::now();
        let arrivals = (0..each).map(|_| pushes.recv_timeout(Duration::from_secs(60)).unwrap());
        let arrivals =
            arrivals.inspect(|(pushed, _)| assert_eq!(*pushed, service, "a stream heard of another's change"));
        let last = arrivals.map(|(_, time)| time).max().unwrap();
        (last - sent, last.saturating_duration_since(answered))
    };
    (0..changes).map(change).collect()
}

fn summarize(what: &str, times: impl Iterator<Item = Duration>) {
    let mut times = Vec::from_iter(times);
    times.sort();
    let at = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1];
    println!("{what}: p50 {:.1?}, p99 {:.1?}, max {:.1?}, of {}", at(50), at(99), at(100), times.len());
}
