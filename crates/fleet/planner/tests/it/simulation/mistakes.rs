//! What no mistake may do: delete data, take a serving copy away before its replacements serve, or change a copy that
//! no policy claims.

use std::collections::{BTreeMap, BTreeSet};

use navarch_api::binding::Binding;
use navarch_api::keys::annotation::TEMPLATE_UID;
use navarch_api::removal::Removal;
use navarch_api::work::ResourceHealth;
use navarch_api::{Key, ObjectRef};
use navarch_planner::{Action, BindingChange, Manifest, Plan, StoredWork, claim};

use crate::hub::Hub;

#[derive(Default)]
pub struct Mistakes {
    /// The Works of which a member has ever run a healthy version.
    has_served: BTreeSet<Key>,
    /// For each workload and cluster that a move has dropped, the clusters that the same move added.
    replacements: BTreeMap<(ObjectRef, String), BTreeSet<String>>,
}

impl Mistakes {
    pub fn note_answer(&mut self, hub: &Hub, work: &StoredWork, health: ResourceHealth) -> Result<(), String> {
        if !work.terminating {
            self.has_served.extend((health == ResourceHealth::Healthy && !work.suspended).then(|| work.key.clone()));
            return Ok(());
        }
        self.has_served.remove(&work.key);
        let deletes_data = work.holds_data && !work.preserves && work.removal == Some(Removal::TemplateDeleted);
        let template = work.object.as_ref().and_then(|object| hub.index().template(object));
        let uid = work.full().spec.workload.manifests[0]["metadata"]["annotations"][TEMPLATE_UID].clone();
        if deletes_data && template.is_some_and(|template| uid == template.facts.uid.as_str()) {
            return Err(format!("{} deletes data whose template is there", work.key));
        }
        Ok(())
    }

    pub fn check(&mut self, hub: &Hub, plan: &Plan) -> Result<(), String> {
        for step in &plan.clusters {
            match &step.action {
                Action::Apply(manifest) => is_claimed_or_unchanged(hub, manifest)?,
                Action::Remove(work, _) => self.is_replaced(hub, work)?,
                _ => {}
            }
        }
        match &plan.binding {
            Some(BindingChange::Update(binding)) => self.note_move(hub, binding),
            Some(BindingChange::Create(binding)) => self.replacements.retain(|(it, _), _| *it != binding.template()),
            _ => {}
        }
        Ok(())
    }

    /// A later placement is a move of its own, and answers for the clusters that it adds.
    fn note_move(&mut self, hub: &Hub, planned: &Binding) {
        let (template, names) =
            (planned.template(), |it: &Binding| BTreeSet::from_iter(it.spec.clusters.iter().map(|it| it.name.clone())));
        let (before, after) = (hub.binding(&template).map(|it| names(&it)).unwrap_or_default(), names(planned));
        let terms = planned.spec.failover.as_ref().and_then(|failover| failover.cluster.as_ref());
        let purges = terms.is_some_and(|terms| terms.purge_mode.is_direct());
        self.replacements.retain(|(workload, left), added| {
            added.retain(|name| *workload != template || after.contains(name));
            *workload != template || (!after.contains(left) && !purges)
        });
        for left in before.difference(&after).filter(|_| template.kind == "Deployment" && !purges) {
            self.replacements.insert((template.clone(), left.clone()), &after - &before);
        }
    }

    fn is_replaced(&self, hub: &Hub, work: &StoredWork) -> Result<(), String> {
        let Some(object) = work.object.as_ref() else { return Ok(()) };
        let is_bound = |it: std::sync::Arc<Binding>| {
            !it.is_terminating()
                && hub.index().template(object).is_some_and(|template| template.facts.uid == it.spec.resource.uid)
        };
        let added = self.replacements.get(&(object.clone(), work.cluster().to_owned()));
        let has_served = |cluster: &&String| {
            hub.work(object, cluster).is_none_or(|it| it.terminating || self.has_served.contains(&it.key))
        };
        match added
            .filter(|_| hub.binding(object).is_some_and(is_bound))
            .into_iter()
            .flatten()
            .find(|it| !has_served(it))
        {
            Some(cluster) if self.has_served.contains(&work.key) => {
                Err(format!("{} goes before {cluster} serves", work.key))
            }
            _ => Ok(()),
        }
    }
}

fn is_claimed_or_unchanged(hub: &Hub, manifest: &Manifest) -> Result<(), String> {
    let Some(work) =
        manifest.existing.as_ref().filter(|work| work.full().spec.workload != manifest.work().spec.workload)
    else {
        return Ok(());
    };
    let workload = work.object.as_ref().filter(|object| object.kind == "Deployment");
    match workload.and_then(|object| hub.index().template(object)) {
        Some(template) if claim(&template.facts, hub.index().policies()).policy.is_none() => {
            Err(format!("{} changes, though no policy claims it", work.key))
        }
        _ => Ok(()),
    }
}
