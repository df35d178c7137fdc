//! How many rollouts are in each phase, and how often each phase has been entered.

use navarch_api::rollout::Phase;
use navarch_runtime::Health;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

const PHASES: [Phase; 7] = [
    Phase::Progressing,
    Phase::AwaitingApproval,
    Phase::Paused,
    Phase::Failed,
    Phase::RollingBack,
    Phase::RolledBack,
    Phase::Complete,
];

type ByPhase = [(&'static str, String); 1];

#[derive(Clone, Default)]
pub struct RolloutMetrics {
    current: Family<ByPhase, Gauge>,
    transitions: Family<ByPhase, Counter>,
}

impl RolloutMetrics {
    pub fn register(health: &Health) -> Self {
        let metrics = Self::default();
        health.register(|registry| {
            let Self { current, transitions } = metrics.clone();
            let registry = registry.sub_registry_with_prefix("navarch");
            registry.register("rollouts", "Objects under a rollout policy, by their rollout's phase", current);
            registry.register("rollout_transitions", "Times that a change has entered the phase", transitions);
        });
        metrics
    }

    /// For when the rollouts are about to be listed anew. Each phase has its series from then on.
    pub fn reset(&self) {
        for phase in PHASES {
            self.current.get_or_create(&labels(phase)).set(0);
            drop(self.transitions.get_or_create(&labels(phase)));
        }
    }

    pub fn moved(&self, from: Option<Phase>, to: Option<Phase>) {
        from.into_iter().for_each(|phase| _ = self.current.get_or_create(&labels(phase)).dec());
        to.into_iter().for_each(|phase| _ = self.current.get_or_create(&labels(phase)).inc());
    }

    pub fn reached(&self, phase: Phase) {
        self.transitions.get_or_create(&labels(phase)).inc();
    }
}

fn labels(phase: Phase) -> ByPhase {
    [("phase", format!("{phase:?}"))]
}
