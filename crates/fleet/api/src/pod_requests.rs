//! What a pod takes of a node, as kube-scheduler counts it. Templates and running pods are counted by this alone.

use serde::Deserialize;

use crate::ResourceList;

/// The part of a pod's spec that counts.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: Option<Box<str>>,
    containers: Option<Vec<Container>>,
    init_containers: Option<Vec<Container>>,
    resources: Option<Requirements>,
    overhead: Option<ResourceList>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: Option<Requirements>,
    restart_policy: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirements {
    requests: Option<ResourceList>,
    limits: Option<ResourceList>,
}

impl PodSpec {
    /// The containers with their sidecars, or an init container with the sidecars before it if that is more. What the pod
    /// asks for as a whole takes the place of that, and the overhead comes on top.
    pub fn requests(self) -> ResourceList {
        let (mut total, mut while_starting) = (ResourceList::new(), ResourceList::new());
        for container in self.init_containers.into_iter().flatten() {
            let (is_sidecar, mut with_sidecars) =
                (container.restart_policy.as_deref() == Some("Always"), total.clone());
            add(&mut with_sidecars, container.requests());
            raise(&mut while_starting, with_sidecars.clone());
            if is_sidecar {
                total = with_sidecars;
            }
        }
        self.containers.into_iter().flatten().for_each(|container| add(&mut total, container.requests()));
        raise(&mut total, while_starting);
        let Requirements { requests, limits } = self.resources.unwrap_or_default();
        for (resource, limit) in limits.into_iter().flatten() {
            total.entry(resource).or_insert(limit);
        }
        raise(&mut total, requests.unwrap_or_default());
        add(&mut total, self.overhead.unwrap_or_default());
        total.retain(|_, amount| !amount.is_zero() && !amount.is_negative());
        total
    }
}

impl Container {
    /// A limit stands in for a missing request, as kube-apiserver makes it do.
    fn requests(self) -> ResourceList {
        let Requirements { requests, limits } = self.resources.unwrap_or_default();
        limits.into_iter().chain(requests).flatten().collect()
    }
}

fn add(total: &mut ResourceList, more: ResourceList) {
    for (resource, amount) in more {
        total.entry(resource).and_modify(|sum| *sum += amount).or_insert(amount);
    }
}

fn raise(total: &mut ResourceList, least: ResourceList) {
    for (resource, amount) in least {
        total.entry(resource).and_modify(|most| *most = amount.max(*most)).or_insert(amount);
    }
}
