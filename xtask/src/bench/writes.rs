//! The write requests that an API server has counted, failed ones too, less Leases and access reviews.

use std::collections::BTreeMap;
use std::time::Duration;

use super::api::Api;
use super::wait;

const VERBS: [&str; 5] = ["POST", "PUT", "PATCH", "APPLY", "DELETE"];

/// Counts by resource, such as `works` or `works/status`.
#[derive(Debug, Default, PartialEq)]
pub struct Writes(BTreeMap<String, u64>);

impl Writes {
    pub async fn read(api: &Api) -> anyhow::Result<Self> {
        Ok(Self::parse(&String::from_utf8_lossy(&api.fetch("/metrics").await?)))
    }

    /// Waits until the server has taken no write for `period`, heartbeats aside, and returns the counts then.
    pub async fn once_quiet(api: &Api, period: Duration) -> anyhow::Result<Self> {
        let mut latest: Option<Self> = None;
        let is_quiet = async || {
            let now = Self::read(api).await?;
            let total = now.total_without_heartbeats();
            Ok(latest.replace(now).is_some_and(|before| before.total_without_heartbeats() == total))
        };
        wait::until("the hub to stop writing", period, is_quiet).await?;
        Ok(latest.unwrap_or_default())
    }

    pub fn since(&self, earlier: &Self) -> Self {
        let added = |(resource, count): (&String, &u64)| {
            (resource.clone(), count.saturating_sub(earlier.0.get(resource).copied().unwrap_or(0)))
        };
        Self(self.0.iter().map(added).collect())
    }

    /// Leaves out the driver's own writes of Deployments.
    pub fn less_own(mut self, own: usize) -> Self {
        if let Some(count) = self.0.get_mut("deployments") {
            *count = count.saturating_sub(own as u64);
        }
        self
    }

    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }

    /// Clusters are written as time passes, whatever the workloads do.
    pub fn total_without_heartbeats(&self) -> u64 {
        let is_heartbeat = |resource: &str| resource.split('/').next() == Some("clusters");
        self.by_resource().filter(|(resource, _)| !is_heartbeat(resource)).map(|(_, count)| count).sum()
    }

    pub fn by_resource(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(resource, count)| (resource.as_str(), *count))
    }

    fn parse(metrics: &str) -> Self {
        let mut writes = Self::default();
        for (resource, count) in metrics.lines().filter_map(parse_line) {
            *writes.0.entry(resource).or_default() += count;
        }
        writes
    }
}

fn parse_line(line: &str) -> Option<(String, u64)> {
    let (labels, value) = line.strip_prefix("apiserver_request_total{")?.rsplit_once("} ")?;
    let label = |name: &str| {
        let mut pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
        pairs.find(|(key, _)| *key == name).map(|(_, value)| value.trim_matches('"'))
    };
    let resource = label("resource")?;
    if !VERBS.contains(&label("verb")?) || resource.contains("lease") || resource.contains("review") {
        return None;
    }
    let name = match label("subresource")? {
        "" => resource.to_owned(),
        subresource => format!("{resource}/{subresource}"),
    };
    // From a million on, counts are written with an exponent.
    Some((name, value.parse::<f64>().ok()? as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row is a verb, a resource, a subresource and a count.
    fn writes(rows: &[[&str; 4]]) -> Writes {
        let line = |[verb, resource, subresource, count]: &[&str; 4]| {
            let labels = format!(r#"code="200",resource="{resource}",subresource="{subresource}",verb="{verb}""#);
            format!("apiserver_request_total{{{labels}}} {count}\napiserver_other_total{{{labels}}} 9\n")
        };
        Writes::parse(&String::from_iter(rows.iter().map(line)))
    }

    #[test]
    fn reads_leases_and_reviews_are_not_counted() {
        let counted = writes(&[
            ["POST", "works", "", "2"],
            ["APPLY", "works", "", "1.000001e+06"],
            ["PUT", "works", "status", "4"],
            ["LIST", "works", "", "8"],
            ["PUT", "leases", "", "16"],
            ["POST", "subjectaccessreviews", "", "32"],
        ]);
        assert_eq!(Vec::from_iter(counted.by_resource()), [("works", 1_000_003), ("works/status", 4)]);
    }

    #[test]
    fn a_phase_is_charged_neither_earlier_writes_nor_the_drivers() {
        let before = writes(&[["POST", "deployments", "", "5"], ["PUT", "clusters", "status", "1"]]);
        let after = writes(&[
            ["POST", "deployments", "", "25"],
            ["PUT", "clusters", "status", "4"],
            ["POST", "clusterresourcebindings", "", "30"],
        ]);
        let spent = after.since(&before).less_own(10);
        assert_eq!((spent.total(), spent.total_without_heartbeats()), (43, 40));
    }
}
