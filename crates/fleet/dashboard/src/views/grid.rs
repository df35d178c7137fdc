//! Workloads by cluster, searched, filtered and cut into pages.

use std::collections::{BTreeMap, BTreeSet};

use navarch_api::kinds::{CLUSTER, CLUSTER_RESOURCE_BINDING, RESOURCE_BINDING};
use navarch_inspect::find_kind;
use navarch_runtime::Discovery;
use serde::{Deserialize, Serialize};

use super::page::{Page, matcher};
use super::row::{Cell, Row};
use crate::Reading;
use crate::access::Notice;
use crate::reading::Workload;
use crate::workload_state::Group;

/// A larger fleet has columns only for the clusters that the page's workloads are in.
const ALL_COLUMNS: usize = 12;
/// Nobody reads more columns than this, and a page of a thousand would have 50,000 cells.
const MOST_COLUMNS: usize = 60;

/// An empty text filters nothing.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    search: String,
    namespace: String,
    kind: String,
    cluster: String,
    show: Option<Group>,
    page: usize,
}

#[derive(Serialize)]
struct Grid<'a> {
    notices: Vec<Notice>,
    /// Whether the hub is known to have no workload at all.
    empty: bool,
    /// Of what every filter but `show` leaves.
    counts: BTreeMap<Group, usize>,
    namespaces: BTreeSet<&'a str>,
    kinds: BTreeSet<&'a str>,
    clusters: BTreeSet<&'a str>,
    columns: Vec<Column<'a>>,
    rows: Page<Row<'a>>,
}

#[derive(Serialize)]
struct Column<'a> {
    name: &'a str,
    down: bool,
}

pub fn view<'a>(reading: &'a Reading, filter: &Filter) -> impl Serialize + use<'a> {
    let matches = matcher(&filter.search);
    let mut chosen: Vec<_> = reading.workloads.iter().filter(|it| filter.keeps(it) && matches(&it.words)).collect();
    let mut counts = BTreeMap::new();
    chosen.iter().for_each(|it| *counts.entry(it.state.group()).or_default() += 1);
    chosen.retain(|it| filter.show.is_none_or(|group| it.state.group() == group));
    let mut rows = Page::of(&chosen, filter.page, |workload: &&'a Workload| Row::of(workload));

    let (mut namespaces, mut kinds, mut clusters) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    clusters.extend(reading.clusters.iter().map(|cluster| cluster.name.as_str()));
    for Workload { status, .. } in &reading.workloads {
        namespaces.extend(Some(status.id.namespace.as_str()).filter(|it| !it.is_empty()));
        kinds.insert(status.id.kind.as_str());
        if reading.watched.clusters.is_none() {
            clusters.extend(status.delivery.iter().map(|copy| copy.cluster.as_str()));
        }
    }
    let mut columns: BTreeSet<_> = rows.items.iter().flat_map(|row| row.cells.keys().copied()).collect();
    columns.extend(clusters.iter().copied().filter(|_| clusters.len() <= ALL_COLUMNS));
    let column = |name: &'a str| Column { name, down: reading.cluster(name).is_some_and(|it| !it.is_ready()) };
    let mut columns: Vec<_> = columns.into_iter().map(column).collect();
    if clusters.len() > ALL_COLUMNS {
        // The cluster asked for, and those where something is broken, must not be off the edge.
        let is_broken = |name| rows.items.iter().filter_map(|row| row.cells.get(name)).any(Cell::is_broken);
        columns.sort_by_cached_key(|column| (column.name != filter.cluster, !is_broken(column.name)));
    }

    let mut notices = notices(reading);
    if columns.len() > MOST_COLUMNS {
        let detail = format!(
            "These workloads are in {} clusters. The first {MOST_COLUMNS} have a column, broken ones first. Choose a \
             cluster, or open a workload, to see the others.",
            columns.len()
        );
        notices.push(Notice::new("Not every cluster is shown", detail));
        columns.truncate(MOST_COLUMNS);
        let shown: BTreeSet<_> = columns.iter().map(|column| column.name).collect();
        rows.items.iter_mut().for_each(|row| row.cells.retain(|cluster, _| shown.contains(cluster)));
    }
    notices.extend(reading.rights.notices(&[CLUSTER.plural], "a cluster that is down is not marked"));
    let empty = reading.workloads.is_empty() && !reading.rights.is_blind_to(RESOURCE_BINDING.plural);
    Grid { notices, empty, counts, namespaces, kinds, clusters, columns, rows }
}

/// What is missing of the workloads. Who sees one namespace needs no word about cluster-scoped objects.
pub(super) fn notices(reading: &Reading) -> Vec<Notice> {
    let plurals = [RESOURCE_BINDING.plural, CLUSTER_RESOURCE_BINDING.plural];
    let confinement = reading.rights.confinement(RESOURCE_BINDING.plural).map(|notice| vec![notice]);
    let effect = match reading.rights.is_blind_to(RESOURCE_BINDING.plural) {
        true => "workloads are not shown. If you may in one namespace, name it with --namespace",
        false => "cluster-scoped objects are not shown",
    };
    confinement.unwrap_or_else(|| reading.rights.notices(&plurals, effect))
}

impl Filter {
    /// Turns `deploy/web`, or any other of `kubectl`'s spellings, into `deployment/web`. A namespace's name is no kind.
    pub(crate) fn spelt_out(self, reading: &Reading, discovery: &Discovery) -> Self {
        let is_namespace = |name: &str| reading.workloads.iter().any(|it| it.status.id.namespace == name);
        let spell = |word: &str| {
            let (kind, name) = word.split_once('/').filter(|(kind, _)| !is_namespace(kind))?;
            Some(format!("{}/{name}", find_kind(discovery, kind)?.resource.kind))
        };
        let words = Vec::from_iter(self.search.split_whitespace().map(|word| spell(word).unwrap_or(word.to_owned())));
        Self { search: words.join(" "), ..self }
    }

    fn keeps(&self, Workload { status, .. }: &Workload) -> bool {
        (self.namespace.is_empty() || status.id.namespace == self.namespace)
            && (self.kind.is_empty() || status.id.kind == self.kind)
            && (self.cluster.is_empty() || status.delivery.iter().any(|copy| copy.cluster == self.cluster))
    }
}
