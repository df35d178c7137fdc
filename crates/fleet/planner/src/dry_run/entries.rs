//! The Works that a dry run holds as a SharedWork would, so that clusters which get the same share one content.
//!
//! No SharedWork is made for them, since nothing but the index reads them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use navarch_api::Labels;
use navarch_api::binding::Binding;
use navarch_api::keys::annotation;
use navarch_api::work::{ResourceHealth, Work};
use serde_json::json;

use super::DryRun;
use crate::action::{Manifest, Terms};
use crate::plan::work_key;
use crate::reschedule::shares;
use crate::stored::{Address, Contents, Entry, StoredWork};
use crate::tolerance::Tolerance;
use crate::wanted::WantedWork;

impl DryRun {
    /// Gives a loaded binding the Works that it must have in the clusters that `is_wanted` accepts. Each is applied, and
    /// has nothing in it but the object's name, and whether it holds data.
    pub fn assume_works(&mut self, binding: &Binding, is_wanted: impl Fn(&str) -> bool) {
        let (object, shares) = (binding.template(), shares(binding));
        let reported = binding.status.aggregated_status.iter().map(|item| item.cluster_name.as_str());
        let clusters = shares.iter().map(|share| share.name.as_str()).chain(binding.spec.target_names());
        let clusters = BTreeSet::from_iter(clusters.chain(reported).filter(|cluster| is_wanted(cluster)));
        let (mut assumed, mut models) = (Vec::new(), HashMap::new());
        for cluster in clusters {
            let key = work_key(cluster, &object);
            if self.index.work(&key).is_some() || self.index.fleet().get(cluster).is_none() {
                continue;
            }
            let terms = Terms::for_cluster(binding, cluster);
            let model = models.entry(terms).or_insert_with(|| self.stand_in(binding, cluster, terms));
            assumed.push(Manifest { key, ..model.clone() });
        }
        self.store_entries(assumed.iter().collect());
        assumed.iter().for_each(|manifest| self.answer(&manifest.key, ResourceHealth::Unknown));
    }

    fn stand_in(&self, binding: &Binding, cluster: &str, terms: Terms) -> Manifest {
        let (resource, object) = (&binding.spec.resource, binding.template());
        let annotations = match binding.namespace() {
            Some(namespace) => {
                vec![(annotation::BINDING_NAMESPACE, namespace), (annotation::BINDING_NAME, binding.name())]
            }
            None => vec![(annotation::CLUSTER_BINDING_NAME, binding.name())],
        };
        let mut metadata = json!({"namespace": resource.namespace, "name": resource.name});
        if let Some(template) = self.index.template(&object) {
            metadata["annotations"] = json!({annotation::HOLDS_DATA: template.holds_data.to_string()});
        }
        let manifest = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata});
        let wanted = WantedWork {
            key: work_key(cluster, &object),
            id: String::new(),
            labels: Labels::new(),
            annotations: annotations.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
            owner: None,
            manifest: manifest.clone(),
            terms,
            is_shared: true,
        };
        wanted.over(None, &manifest, Tolerance::Tracking, None)
    }

    /// Stores them in one step, and reads each model once. One that the controllers could not read is left out.
    pub(super) fn store_entries(&mut self, manifests: Vec<&Manifest>) {
        let (mut contents, mut by_model, mut works) = (Contents::default(), HashMap::new(), Vec::new());
        for Manifest { key, id, model, .. } in manifests {
            let split = by_model.entry(Arc::as_ptr(model)).or_insert_with(|| contents.split(Work::clone(model)));
            let Ok((address, content)) = split else { continue };
            let address = Address { key: key.clone(), id: id.clone(), cluster_uid: address.cluster_uid.clone() };
            let earlier = self.index.work(key);
            let status = earlier.map(|work| work.status().into_owned()).unwrap_or_default();
            let entry = Entry { content: content.clone(), status: Arc::new(status), deleted: None };
            let generation = earlier.map_or(0, |work| work.generation) + 1;
            works.push((key.clone(), Some(Arc::new(StoredWork::shared(address, generation, entry)))));
        }
        self.index.set_forms(works, self.now);
    }
}
