//! The flags that say how members are probed, by the hub or by their agent.

use std::time::Duration;

use navarch_controller::Probing;

use crate::duration;

#[derive(clap::Args)]
pub struct ProbingFlags {
    /// How often each member is probed
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = interval)]
    cluster_status_update_frequency: Duration,

    /// How long a Ready member must keep failing before it is not Ready
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse)]
    cluster_failure_threshold: Duration,

    /// How long a member that is not Ready must keep answering before it is Ready
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse)]
    cluster_success_threshold: Duration,
}

impl ProbingFlags {
    pub fn parse(&self) -> Probing {
        Probing {
            interval: self.cluster_status_update_frequency,
            failure_threshold: self.cluster_failure_threshold,
            success_threshold: self.cluster_success_threshold,
        }
    }
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let interval = duration::parse(text)?;
    let is_sensible = (Duration::from_secs(1)..=Duration::from_secs(3600)).contains(&interval);
    if is_sensible { Ok(interval) } else { Err("write a duration between 1s and 1h") }
}
