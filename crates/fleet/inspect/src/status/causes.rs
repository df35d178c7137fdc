//! What members say of the copies that are not well. Someone else asks them, and this takes their answers in.

use std::collections::BTreeMap;

use navarch_api::ObjectRef;

use super::{Status, WorkloadStatus};

/// How many of one workload's clusters are asked, and how many copies in all.
const PER_WORKLOAD: usize = 6;
const IN_ALL: usize = 60;

/// By object and cluster.
pub type Causes = BTreeMap<ObjectRef, BTreeMap<String, Cause>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    pub summary: String,
    /// Whether it is a fault, as a crash loop is, and not what any pod goes through as it starts.
    pub is_fault: bool,
}

/// The copies to ask about, each as its object and its cluster. They are those of the first workloads, so the cost does
/// not grow with the size of an outage.
pub fn to_diagnose<'a>(workloads: impl IntoIterator<Item = &'a WorkloadStatus>) -> Vec<(ObjectRef, String)> {
    let copies = |workload: &'a WorkloadStatus| {
        workload
            .to_diagnose()
            .into_iter()
            .take(PER_WORKLOAD)
            .map(move |cluster| (workload.id.clone(), cluster.to_owned()))
    };
    workloads.into_iter().flat_map(copies).take(IN_ALL).collect()
}

impl Status {
    pub fn add_causes(&mut self, causes: &Causes) {
        if causes.is_empty() {
            return;
        }
        self.problems.truncate(self.other_problems().len());
        for workload in &mut self.workloads {
            let Some(causes) = causes.get(&workload.id) else { continue };
            for copy in &mut workload.delivery {
                let Some(cause) = causes.get(&copy.cluster) else { continue };
                copy.take_cause(cause);
                workload.state = workload.state.min(copy.state);
            }
        }
        self.list_workloads();
    }
}
