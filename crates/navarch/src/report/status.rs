//! The fleet at a glance: what is broken, then the clusters, then the workloads.

use std::collections::BTreeSet;

use navarch_api::kinds::CLUSTER;
use navarch_inspect::{ClusterStatus, Delivery, DeliveryState, Status, Trouble, WorkloadStatus};

use super::length::{KEPT, Length, group_by, more};
use super::{line, some_of, state};
use crate::table::Table;

pub fn status(status: &Status, namespace: Option<&str>, length: Length) -> String {
    let problems = (!status.problems.is_empty()).then(|| problems(&status.problems, length));
    let progress = in_progress(status, length);
    let lists = [clusters(&status.clusters, length), workloads(&status.workloads, namespace, length)];
    problems.into_iter().chain(progress).chain(lists).collect::<Vec<_>>().join("\n")
}

fn problems(problems: &[Trouble], length: Length) -> String {
    let mut table = Table::new(&["PROBLEM", "WHY"]);
    let kept = if length.cuts(problems.len()) { KEPT } else { problems.len() };
    // An outage of many clusters must not hide what is wrong with the workloads.
    let is_of_cluster = |problem: &Trouble| CLUSTER.includes(&problem.id);
    for alike in problems.chunk_by(|a, b| is_of_cluster(a) == is_of_cluster(b)) {
        alike.iter().take(kept).for_each(|problem| table.row([problem.id.to_string(), problem.why()]));
        if alike.len() > kept {
            table.row([more(alike.len() - kept, if is_of_cluster(&alike[0]) { "of clusters" } else { "of objects" })]);
        }
    }
    table.to_string()
}

/// What has a problem is not said to be in progress as well.
fn in_progress(status: &Status, length: Length) -> Option<String> {
    let mut listed = BTreeSet::from_iter(status.problems.iter().map(|problem| &problem.id));
    let changes = Vec::from_iter(status.in_progress.iter().filter(|change| listed.insert(&change.id)));
    let kept = if length.cuts(changes.len()) { KEPT } else { changes.len() };
    let mut table = Table::new(&["IN PROGRESS", "DETAIL"]);
    changes.iter().take(kept).for_each(|change| table.row([change.id.to_string(), change.why()]));
    if changes.len() > kept {
        table.row([more(changes.len() - kept, "in progress")]);
    }
    (!changes.is_empty()).then(|| table.to_string())
}

fn clusters(clusters: &[ClusterStatus], length: Length) -> String {
    if clusters.is_empty() {
        return line(0, "No cluster has joined. Add one with `navarch join NAME --cluster-kubeconfig FILE`.");
    }
    let table = Table::new(&["CLUSTER", "READY", "VERSION", "REGION", "NODES", "CPU", "MEMORY", "WORKLOADS", "TAINTS"]);
    if !length.cuts(clusters.len()) {
        return in_full(table, clusters, cluster_row);
    }
    let mut worst_first = Vec::from_iter(clusters);
    worst_first.sort_by_key(|cluster| Condition::of(cluster));
    let judge = |cluster: &ClusterStatus| (Condition::of(cluster).words(), Condition::of(cluster) == Condition::Ready);
    summed_up(table, "clusters", worst_first, judge, cluster_row)
}

/// How a cluster stands, worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Condition {
    NotReady,
    NodesNotReady,
    Tainted,
    Ready,
}

impl Condition {
    fn of(cluster: &ClusterStatus) -> Self {
        if !cluster.ready {
            Self::NotReady
        } else if cluster.ready_nodes < cluster.nodes {
            Self::NodesNotReady
        } else if !cluster.taints.is_empty() {
            Self::Tainted
        } else {
            Self::Ready
        }
    }

    fn words(self) -> &'static str {
        match self {
            Self::NotReady => "not ready",
            Self::NodesNotReady => "with nodes not ready",
            Self::Tainted => "tainted",
            Self::Ready => "ready",
        }
    }
}

fn cluster_row(cluster: &ClusterStatus) -> Vec<String> {
    let requested = |name: &str| cluster.requested.get(name).map(|percent| format!("{percent}%")).unwrap_or_default();
    vec![
        cluster.name.clone(),
        if cluster.ready { "yes" } else { "no" }.into(),
        cluster.kubernetes_version.clone(),
        cluster.region.clone(),
        format!("{}/{}", cluster.ready_nodes, cluster.nodes),
        requested("cpu"),
        requested("memory"),
        cluster.workloads.to_string(),
        cluster.taints.join(", "),
    ]
}

fn workloads(workloads: &[WorkloadStatus], namespace: Option<&str>, length: Length) -> String {
    if workloads.is_empty() {
        let place = namespace.map(|name| format!(" in namespace {name}")).unwrap_or_default();
        let flag = namespace.map(|name| format!(" -n {name}")).unwrap_or_default();
        return line(
            0,
            &format!("Nothing is propagated{place}. Apply an object and a PropagationPolicy that selects it."),
        ) + &line(
            0,
            &format!("If one should have been, `navarch explain KIND/NAME{flag}` says why it was not."),
        );
    }
    let table = Table::new(&["NAMESPACE", "WORKLOAD", "STATE", "POLICY", "CLUSTERS"]);
    if !length.cuts(workloads.len()) {
        return in_full(table, workloads, workload_row);
    }
    let judge = |workload: &WorkloadStatus| (state(workload.state), workload.state >= DeliveryState::Applied);
    summed_up(table, "workloads", workloads.iter().collect(), judge, workload_row)
}

fn workload_row(workload: &WorkloadStatus) -> Vec<String> {
    let shares: Vec<_> = workload.delivery.iter().map(|copy| pods(workload, copy)).collect();
    let (id, policy) = (&workload.id, workload.policy.as_ref().map(|it| it.name.clone()).unwrap_or_default());
    let name = format!("{}/{}", id.kind.to_lowercase(), id.name);
    vec![id.namespace.clone(), name, state(workload.state).into(), policy, some_of(&shares)]
}

/// Such as `eu=3`, or `eu=1/3` while some are not ready. The count is the copy's own, once it has reported one.
fn pods(workload: &WorkloadStatus, copy: &Delivery) -> String {
    let (cluster, share) = (&copy.cluster, workload.replicas.get(&copy.cluster).copied().map(i64::from));
    match (copy.replicas.or(share), copy.ready_replicas) {
        (Some(wanted), Some(ready)) if ready < wanted => format!("{cluster}={ready}/{wanted}"),
        (Some(wanted), _) => format!("{cluster}={wanted}"),
        (None, _) => cluster.clone(),
    }
}

fn in_full<T>(mut table: Table, all: &[T], row: fn(&T) -> Vec<String>) -> String {
    all.iter().for_each(|it| table.row(row(it).into_iter().map(or_dash)));
    table.to_string()
}

/// Counts each state, and lists the first few of those that are not well. `judge` gives the state, and whether it is.
fn summed_up<T>(
    mut table: Table,
    noun: &str,
    worst_first: Vec<&T>,
    judge: impl Fn(&T) -> (&'static str, bool),
    row: fn(&T) -> Vec<String>,
) -> String {
    let (total, groups) = (worst_first.len(), group_by(worst_first, |it| judge(it)));
    let counts = Vec::from_iter(groups.iter().map(|alike| format!("{} {}", alike.len(), judge(alike[0]).0)));
    let summary = line(0, &format!("{total} {noun}: {}. --full lists all.", counts.join(", ")));
    let unwell = Vec::from_iter(groups.iter().filter(|alike| !judge(alike[0]).1));
    for alike in &unwell {
        alike.iter().take(KEPT).for_each(|it| table.row(row(it).into_iter().map(or_dash)));
        if alike.len() > KEPT {
            table.row([format!("... and {} more {}", alike.len() - KEPT, judge(alike[0]).0)]);
        }
    }
    if unwell.is_empty() { summary } else { format!("{summary}{table}") }
}

fn or_dash(cell: String) -> String {
    if cell.is_empty() { "-".into() } else { cell }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use navarch_inspect::Watched;
    use serde_json::{Value, from_value, json};

    use super::*;

    /// Each workload is in one cluster. The first `down` clusters are not Ready, and the last `ill` workloads fail.
    fn report(clusters: usize, down: usize, workloads: usize, ill: usize, full: bool) -> String {
        let cluster = |number: usize| {
            let ready = json!({"type": "Ready", "status": if number < down { "False" } else { "True" }});
            json!({"metadata": {"name": format!("c{number:04}")}, "spec": {}, "status": {"conditions": [ready]}})
        };
        let binding = |number: usize| {
            let (name, cluster) = (format!("w{number:05}"), format!("c{:04}", number % clusters));
            let health = if number + ill < workloads { "Healthy" } else { "Unhealthy" };
            let resource = json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "shop", "name": name});
            json!({
                "metadata": {"namespace": "shop", "name": name},
                "spec": {"resource": resource, "clusters": [{"name": cluster}], "placement": {}},
                "status": {"aggregatedStatus": [{"clusterName": cluster, "applied": true, "health": health}]},
            })
        };
        let clusters = from_value(Value::from_iter((0..clusters).map(cluster))).unwrap();
        let bindings = from_value(Value::from_iter((0..workloads).map(binding))).unwrap();
        status(
            &Watched { clusters, bindings, ..Watched::default() }.status(Timestamp::UNIX_EPOCH),
            None,
            Length { full },
        )
    }

    #[track_caller]
    fn check(text: &str, lines: usize, parts: &[&str]) {
        assert_eq!(text.lines().count(), lines, "{text}");
        assert!(parts.iter().all(|part| text.contains(part)), "{text}");
    }

    #[test]
    fn what_is_well_is_only_counted_in_a_large_fleet() {
        check(&report(30, 0, 30, 0, false), 63, &["c0029", "deployment/w00029"]);
        check(&report(1000, 0, 2000, 0, false), 3, &["1000 clusters: 1000 ready.", "2000 workloads: 2000 Healthy."]);
        check(&report(100, 0, 100, 0, true), 203, &["c0099", "deployment/w00099"]);
    }

    #[test]
    fn an_outage_is_cut_short_and_hides_no_other_problem() {
        let parts = ["90 more of clusters", "Deployment shop/w01999", "100 not ready, 900 ready", "deployment/w01999"];
        check(&report(1000, 100, 2000, 1, false), 42, &parts);
        check(&report(1000, 500, 2000, 1, false), 42, &["990 more ClusterNotReady"]);
    }
}
