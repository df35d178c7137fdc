//! When each image of each Deployment was first seen in each cluster.
//!
//! The time is taken at the sighting, so it does not depend on how often a waiter looks.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use anyhow::Context;
use parking_lot::Mutex;

use super::wait;

#[derive(Default)]
pub struct Arrivals {
    by_name_and_image: Mutex<HashMap<(String, String), Spread>>,
}

#[derive(Default)]
struct Spread {
    clusters: HashSet<usize>,
    /// One for each of `clusters`, in the order of arrival.
    times: Vec<Instant>,
}

impl Arrivals {
    pub fn record(&self, name: &str, image: &str, cluster: usize, now: Instant) {
        let mut all = self.by_name_and_image.lock();
        let spread = all.entry((name.to_owned(), image.to_owned())).or_default();
        if spread.clusters.insert(cluster) {
            spread.times.push(now);
        }
    }

    /// Waits until so many `clusters` have `image` in each Deployment of `names`, and returns when that came about.
    pub async fn wait(&self, names: &[String], image: &str, clusters: usize) -> anyhow::Result<Instant> {
        let mut last = None;
        for name in names {
            let what = format!("{name} at {image} in {clusters} clusters");
            wait::until(&what, wait::BRIEFLY, async || Ok(self.reached(name, image, clusters).is_some())).await?;
            last = last.max(self.reached(name, image, clusters));
        }
        last.context("there is no Deployment to wait for")
    }

    fn reached(&self, name: &str, image: &str, clusters: usize) -> Option<Instant> {
        let all = self.by_name_and_image.lock();
        let spread = all.get(&(name.to_owned(), image.to_owned()))?;
        spread.times.get(clusters.checked_sub(1)?).copied()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn only_a_clusters_first_sight_of_an_image_counts() {
        let (arrivals, start) = (Arrivals::default(), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        arrivals.record("web", "v1", 0, at(1));
        arrivals.record("web", "v1", 0, at(2));
        arrivals.record("web", "v2", 1, at(3));
        assert_eq!(arrivals.reached("web", "v1", 2), None);

        arrivals.record("web", "v1", 1, at(4));
        arrivals.record("web", "v1", 1, at(5));
        assert_eq!(arrivals.reached("web", "v1", 2), Some(at(4)));
    }
}
