//! Prints the time from `init` to ready, and the memory of the idle hub's processes.

use std::time::{Duration, Instant};

use super::installation::Installation;

const IDLE: Duration = Duration::from_secs(30);

#[test]
#[ignore = "a benchmark with real pods; use .ci/pods init::benchmark"]
fn time_to_ready_and_idle_memory() {
    let it = Installation::new("benchmark", 1);
    let start = Instant::now();
    it.install(&[]);
    println!("\nfrom init to ready, with the images on the node: {:.1?}", start.elapsed());
    std::thread::sleep(IDLE);
    let mut total = 0;
    for pod in it.host.list("pods").unwrap() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", it.process(&pod))).unwrap();
        let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"));
        let resident: u64 = resident.unwrap().parse().unwrap();
        println!("{:>5} MiB  {}", resident / 1024, pod["metadata"]["name"].as_str().unwrap());
        total += resident;
    }
    println!("{:>5} MiB  resident in all, after {IDLE:?} idle", total / 1024);
}
