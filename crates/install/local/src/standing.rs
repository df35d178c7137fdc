//! What the hub's Clusters say of one of the fleet's members, and so whether `up` is to join it.

use navarch_api::cluster::{Cluster, ClusterSyncMode};

#[derive(Debug, PartialEq)]
pub enum Standing {
    /// No Cluster has its id. One with its name and address is from before its data was deleted.
    Unjoined,
    Joined,
    Leaving,
    /// The user has made it, or its name, a member in another way. This says how.
    Users(String),
}

impl Standing {
    pub fn of(name: &str, id: &str, endpoint: &str, clusters: &[Cluster]) -> Self {
        let own = clusters.iter().find(|cluster| cluster.spec.id == id);
        let Some(cluster) = own.or_else(|| clusters.iter().find(|cluster| cluster.name() == name)) else {
            return Self::Unjoined;
        };
        let (is_own, is_pull) = (own.is_some(), cluster.spec.sync_mode == ClusterSyncMode::Pull);
        if is_own && is_pull {
            Self::Users(format!("it is the Pull member {}; run `navarch agent --context {name}`", cluster.name()))
        } else if cluster.name() != name {
            Self::Users(format!("it has joined as {}", cluster.name()))
        } else if !is_own && (is_pull || cluster.spec.api_endpoint != endpoint) {
            Self::Users("another cluster has its name".to_owned())
        } else if cluster.is_terminating() {
            Self::Leaving
        } else if is_own {
            Self::Joined
        } else {
            Self::Unjoined
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// `member1` has the id `1` and the address `here`. `stored` is a Cluster's name, id, address and state.
    #[track_caller]
    fn check(stored: [&str; 4], expected: &str) {
        let [name, id, endpoint, state] = stored;
        let (mode, deleted) = if state == "leaving" { ("Push", Some("2025-01-01T00:00:00Z")) } else { (state, None) };
        let cluster = json!({
            "metadata": {"name": name, "deletionTimestamp": deleted},
            "spec": {"id": id, "apiEndpoint": endpoint, "syncMode": mode},
        });
        let standing = Standing::of("member1", "1", "here", &[serde_json::from_value(cluster).unwrap()]);
        assert!(format!("{standing:?}").contains(expected), "{standing:?}");
    }

    #[test]
    fn up_joins_its_own_members() {
        check(["member2", "2", "there", "Push"], "Unjoined");
        check(["member1", "earlier", "here", "Push"], "Unjoined");
        check(["member1", "1", "here", "Push"], "Joined");
        check(["member1", "1", "here", "leaving"], "Leaving");
    }

    #[test]
    fn up_leaves_what_the_user_has_registered() {
        check(["member1", "1", "", "Pull"], "navarch agent --context member1");
        check(["edge", "1", "", "Pull"], "the Pull member edge");
        check(["eu", "1", "here", "Push"], "it has joined as eu");
        check(["member1", "2", "there", "Push"], "another cluster has its name");
    }
}
