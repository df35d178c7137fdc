//! Asks the clusters of a template's own binding what their copies use.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use navarch_api::autoscaling::FederatedHpa;
use navarch_api::autoscaling::report::Report;
use navarch_api::binding::Binding;
use navarch_api::cluster::ClusterSyncMode;
use navarch_api::condition;
use navarch_api::keys::condition::SCHEDULED;
use navarch_planner::StoredWork;
use navarch_planner::autoscale::{Answer, Workload};
use navarch_runtime::aside;

use super::Autoscaling;
use super::measure::{Question, measure};
use super::requests::Heard;

const CLUSTERS_AT_ONCE: usize = 64;
/// A pass that takes longer gives up its worker, so that a cluster that hangs holds up no other workload.
const PROMPT: Duration = Duration::from_secs(1);

/// One cluster of the binding.
struct Site {
    cluster: String,
    share: i32,
    /// The Work and how its cluster is reached, or why it cannot be asked.
    route: Result<(Arc<StoredWork>, ClusterSyncMode), String>,
    /// Whether its Work has the latest version of the template.
    is_current: bool,
}

impl Autoscaling {
    /// `heard` is kept from one pass to the next, by Pull cluster.
    pub(super) async fn survey(
        &self,
        autoscaler: &FederatedHpa,
        binding: &Binding,
        current: i32,
        neighbours: usize,
        heard: &mut BTreeMap<String, Heard>,
    ) -> Workload {
        let sites = self.sites(binding, current);
        let shares = sites.iter().map(|site| site.share);
        let is_divided =
            binding.spec.has_replicas() && binding.spec.placement.as_ref().is_some_and(|it| it.is_divided());
        let scheduled = if is_divided { shares.fold(0, i32::saturating_add) } else { shares.max().unwrap_or(current) };
        let earlier = std::mem::take(heard);
        let questions = sites.iter().map(|it| self.ask(autoscaler, it, neighbours, earlier.get(&it.cluster).copied()));
        let mut answers = pin!(stream::iter(Vec::from_iter(questions)).buffered(CLUSTERS_AT_ONCE).collect::<Vec<_>>());
        let answers = match tokio::time::timeout(PROMPT, &mut answers).await {
            Ok(answers) => answers,
            Err(_) => aside(answers).await,
        };
        let mut clusters = Vec::new();
        for (site, (report, made)) in sites.iter().zip(answers) {
            heard.extend(made.map(|made| (site.cluster.clone(), made)));
            clusters.push(Answer { cluster: site.cluster.clone(), share: site.overridden_share(&report), report });
        }
        let scheduling = self.executor.index.read().scheduling_of(binding);
        let failure = condition::find(&scheduling.conditions, SCHEDULED).filter(|it| !it.is_true());
        Workload { current, scheduled, scheduling_failure: failure.map(|it| it.message.clone()), clusters }
    }

    fn sites(&self, binding: &Binding, current: i32) -> Vec<Site> {
        let index = self.executor.index.read();
        let works = index.works_of(&binding.key()).filter(|work| !work.terminating);
        let works = BTreeMap::from_iter(works.map(|work| (work.cluster(), work)));
        let mut sites = Vec::new();
        for target in &binding.spec.clusters {
            let (name, work) = (target.name.as_str(), works.get(target.name.as_str()));
            // A kind whose replicas no rule knows is copied whole.
            let share = if binding.spec.has_replicas() { target.replicas } else { current };
            let route = match (index.fleet().get(name).filter(|cluster| cluster.is_ready()), work) {
                (None, _) => Err("it is not Ready".to_owned()),
                (_, None) => Err("it has no copy yet".to_owned()),
                (Some(cluster), Some(work)) => Ok((work.work.clone(), cluster.spec.sync_mode)),
            };
            let is_current = index.progress(binding).is_some_and(|progress| progress.reason_in(name).is_none())
                && work.is_some_and(|work| work.is_applied());
            sites.extend((share > 0).then(|| Site { cluster: name.to_owned(), share, route, is_current }));
        }
        sites
    }

    async fn ask(
        &self,
        autoscaler: &FederatedHpa,
        site: &Site,
        neighbours: usize,
        heard: Option<Heard>,
    ) -> (Result<Report, String>, Option<Heard>) {
        let work = match &site.route {
            Err(why) => return (Err(why.clone()), heard),
            Ok((work, ClusterSyncMode::Pull)) => return self.ask_agent(autoscaler, work, heard).await,
            Ok((work, ClusterSyncMode::Push)) => work,
        };
        let Some((member, copy)) = self.members.get(&site.cluster).zip(work.object.as_ref()) else {
            return (Err("the hub is not connected to it".into()), None);
        };
        let question = Question { cluster: &site.cluster, copy, metrics: &autoscaler.spec.metrics, neighbours };
        (measure(&member, &self.listings, question).await, None)
    }
}

impl Site {
    /// The copy's own count, if an override has given it that. One that merely lags would make each pass overshoot.
    fn overridden_share(&self, report: &Result<Report, String>) -> i32 {
        let (Ok(report), Ok((work, _))) = (report, &self.route) else { return self.share };
        let is_overridden = report.spec_replicas != self.share
            && self.is_current
            && work
                .full()
                .spec
                .workload
                .manifests
                .first()
                .is_some_and(|it| it["spec"]["replicas"] == report.spec_replicas);
        if is_overridden { report.spec_replicas } else { self.share }
    }
}
