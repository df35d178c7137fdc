//! The fleet at a glance: what is broken, then the clusters, then the workloads.

use navarch_inspect::{ClusterStatus, Status, Trouble, WorkloadStatus};

use super::{line, some_of, state};
use crate::table::Table;

pub fn status(status: &Status, namespace: Option<&str>) -> String {
    let problems = (!status.problems.is_empty()).then(|| problems(&status.problems));
    let sections = problems.into_iter().chain([clusters(&status.clusters), workloads(&status.workloads, namespace)]);
    sections.collect::<Vec<_>>().join("\n")
}

fn problems(problems: &[Trouble]) -> String {
    let mut table = Table::new(&["PROBLEM", "WHY"]);
    for Trouble { id, clusters, message } in problems {
        let why = if clusters.is_empty() { message.clone() } else { format!("in {}: {message}", some_of(clusters)) };
        table.row([id.to_string(), why]);
    }
    table.to_string()
}

fn clusters(clusters: &[ClusterStatus]) -> String {
    if clusters.is_empty() {
        return line(0, "No cluster has joined. Add one with `navarch join NAME --cluster-kubeconfig FILE`.");
    }
    let mut table =
        Table::new(&["CLUSTER", "READY", "VERSION", "REGION", "NODES", "CPU", "MEMORY", "WORKLOADS", "TAINTS"]);
    for cluster in clusters {
        let requested =
            |name: &str| cluster.requested.get(name).map(|percent| format!("{percent}%")).unwrap_or_default();
        table.row(
            [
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
            .map(or_dash),
        );
    }
    table.to_string()
}

fn workloads(workloads: &[WorkloadStatus], namespace: Option<&str>) -> String {
    if workloads.is_empty() {
        let place = namespace.map(|name| format!(" in namespace {name}")).unwrap_or_default();
        return line(
            0,
            &format!("Nothing is propagated{place}. Apply an object and a PropagationPolicy that selects it."),
        ) + &line(0, "If one should have been, `navarch explain KIND/NAME` says why it was not.");
    }
    let mut table = Table::new(&["NAMESPACE", "WORKLOAD", "STATE", "POLICY", "CLUSTERS"]);
    for workload in workloads {
        let share = |cluster: &String| {
            workload.replicas.get(cluster).map_or(cluster.clone(), |count| format!("{cluster}={count}"))
        };
        let shares: Vec<_> = workload.delivery.iter().map(|copy| share(&copy.cluster)).collect();
        let (id, policy) = (&workload.id, workload.policy.as_ref().map(|it| it.name.clone()).unwrap_or_default());
        let name = format!("{}/{}", id.kind.to_lowercase(), id.name);
        table.row([id.namespace.clone(), name, state(workload.state).into(), policy, some_of(&shares)].map(or_dash));
    }
    table.to_string()
}

fn or_dash(cell: String) -> String {
    if cell.is_empty() { "-".into() } else { cell }
}
