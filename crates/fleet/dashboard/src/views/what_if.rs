//! What would move if a cluster were lost, and what would not.

use std::collections::BTreeMap;

use navarch_api::binding::TargetCluster;
use navarch_api::kinds::{CLUSTER, QUOTA, RESOURCE_BINDING, TAINT_POLICY};
use navarch_inspect::{Fate, Gain, Loss, Prospect};
use navarch_planner::Skips;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::fleet::{Capacity, capacity};
use super::grid;
use super::page::Page;
use super::row::Name;
use crate::Reading;
use crate::access::{Access, Notice};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Question {
    cluster: String,
    show: Option<Prospect>,
    page: usize,
}

#[derive(Serialize)]
struct Answer<'a> {
    /// `None` if a taint policy may be out of sight.
    automatic: Option<bool>,
    /// Whether that is for want of the right.
    forbidden: bool,
    taints: &'a [String],
    counts: BTreeMap<Prospect, usize>,
    /// How many workloads with replicas would run nowhere.
    outages: usize,
    followers: usize,
    receivers: Vec<Receiver<'a>>,
    rows: Page<Row<'a>>,
}

#[derive(Serialize)]
struct Receiver<'a> {
    name: &'a str,
    down: bool,
    objects: usize,
    replicas: i64,
    capacity: BTreeMap<&'a str, Capacity>,
    added: BTreeMap<&'a str, f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    #[serde(flatten)]
    name: Name<'a>,
    prospect: Prospect,
    replicas: Option<i32>,
    elsewhere: usize,
    outage: bool,
    after_seconds: i64,
    to: &'a [TargetCluster],
    why: &'a str,
}

/// Its `answer` is null until a cluster of the fleet is chosen.
pub fn view(reading: &Reading, skips: &Skips, question: &Question) -> Value {
    let loss = reading.loss(&question.cluster, skips);
    let mut notices = reading.rights.notices(&[CLUSTER.plural], "no loss can be worked out");
    notices.extend(grid::notices(reading));
    if loss.is_some() {
        let limits = [QUOTA.plural, "namespaces"];
        notices.extend(reading.rights.notices(&limits, "the answer takes no account of the limits that they set"));
        if reading.is_narrowed || reading.rights.confinement(RESOURCE_BINDING.plural).is_some() {
            let detail = "Workloads of other namespaces would move too, and are not counted.";
            notices.push(Notice::new("There may be less room", detail));
        }
    }
    let clusters =
        reading.clusters.iter().map(|it| json!({"name": it.name, "ready": it.ready, "workloads": it.workloads}));
    json!({
        "notices": notices,
        "clusters": Vec::from_iter(clusters),
        "answer": loss.as_deref().map(|loss| answer(reading, loss, question)),
    })
}

fn answer<'a>(reading: &'a Reading, loss: &'a Loss, question: &Question) -> Answer<'a> {
    let mut counts = BTreeMap::new();
    loss.fates.iter().for_each(|fate| *counts.entry(fate.prospect).or_default() += 1);
    let shown: Vec<_> = loss.fates.iter().filter(|fate| question.show.is_none_or(|it| fate.prospect == it)).collect();
    let receiver = |(name, gain): (&'a String, &'a Gain)| {
        let requests = gain.requests.iter().map(|(resource, amount)| (resource.as_str(), amount.as_f64()));
        Receiver {
            name,
            down: reading.cluster(name).is_some_and(|cluster| !cluster.is_ready()),
            objects: gain.objects,
            replicas: gain.replicas,
            capacity: reading.cluster(name).map(|cluster| capacity(cluster)).unwrap_or_default(),
            added: requests.chain([("pods", gain.replicas as f64)]).collect(),
        }
    };
    let mut receivers: Vec<_> = loss.gains.iter().map(receiver).collect();
    receivers.sort_by_key(|it| std::cmp::Reverse(it.replicas));
    Answer {
        automatic: (loss.is_automatic || !reading.rights.is_blind_to(TAINT_POLICY.plural)).then_some(loss.is_automatic),
        forbidden: *reading.rights.of(TAINT_POLICY.plural) == Access::Forbidden,
        taints: &loss.taints,
        counts,
        outages: loss.fates.iter().filter(|fate| fate.is_outage).count(),
        followers: loss.followers,
        receivers,
        rows: Page::of(&shown, question.page, |fate: &&'a Fate| Row {
            name: Name::of(&fate.id),
            prospect: fate.prospect,
            replicas: fate.replicas,
            elsewhere: fate.elsewhere,
            outage: fate.is_outage,
            after_seconds: fate.after_seconds,
            to: &fate.to,
            why: &fate.why,
        }),
    }
}
