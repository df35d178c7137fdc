//! A Work taken apart into what names its cluster, and the rest, which other clusters may have too.

use std::collections::HashMap;
use std::sync::Arc;

use navarch_api::keys::{annotation, finalizer, label};
use navarch_api::work::Work;
use navarch_api::{Digest, Key, ObjectMeta, OwnerReference, kinds, names};
use serde_json::Value;

use super::StoredWork;

/// What tells one cluster's Work from another's that is otherwise the same.
#[derive(Clone)]
pub struct Address {
    pub key: Key,
    pub id: String,
    /// Empty unless its Cluster owns it.
    pub cluster_uid: String,
}

/// A Work without its [`Address`], and without what the API server keeps of it.
pub struct Content {
    pub digest: Digest,
    pub spec_digest: Digest,
    pub owners: Vec<OwnerReference>,
    pub blank: StoredWork,
}

/// Gives Works that are the same one [`Content`].
#[derive(Default)]
pub struct Contents(HashMap<Digest, Arc<Content>>);

impl Address {
    /// Leaves the Work blank.
    pub fn take(work: &mut Work) -> Self {
        let (key, cluster) = (work.key(), work.cluster().unwrap_or_default().to_owned());
        let ObjectMeta { mut labels, annotations, mut owner_references, .. } = std::mem::take(&mut work.metadata);
        let id = labels.as_mut().and_then(|labels| labels.remove(label::WORK_ID)).unwrap_or_default();
        let mut cluster_uid = String::new();
        if let Some(owner) = cluster_owner(&mut owner_references, &cluster) {
            owner.name.clear();
            cluster_uid = std::mem::take(&mut owner.uid);
        }
        labels.take_if(|labels| labels.is_empty());
        work.metadata = ObjectMeta { labels, annotations, owner_references, ..ObjectMeta::default() };
        work.status = Default::default();
        let address = Self { key, id, cluster_uid };
        address.for_each_mark(work, |mark, value| {
            if mark == value {
                mark.clear();
            }
        });
        address
    }

    /// The reverse.
    pub fn fill(&self, mut work: Work) -> Work {
        self.for_each_mark(&mut work, |mark, value| {
            if mark.is_empty() {
                mark.push_str(value);
            }
        });
        let metadata = &mut work.metadata;
        if let Some(owner) = cluster_owner(&mut metadata.owner_references, "") {
            names::cluster_of_namespace(&self.key.namespace).unwrap_or_default().clone_into(&mut owner.name);
            owner.uid.clone_from(&self.cluster_uid);
        }
        metadata.namespace = Some(self.key.namespace.clone());
        metadata.name = Some(self.key.name.clone());
        metadata.labels.get_or_insert_default().insert(label::WORK_ID.to_owned(), self.id.clone());
        metadata.finalizers = Some(vec![finalizer::WORK.to_owned()]);
        work
    }

    /// Visits each place where a manifest can repeat the address, with the value that it would have there.
    fn for_each_mark(&self, work: &mut Work, visit: impl Fn(&mut String, &str)) {
        let marks = [
            ("labels", label::WORK_ID, &self.id),
            ("annotations", annotation::WORK_NAMESPACE, &self.key.namespace),
            ("annotations", annotation::TEMPLATE_UID, &self.cluster_uid),
        ];
        for metadata in work.spec.workload.manifests.iter_mut().filter_map(|manifest| manifest.get_mut("metadata")) {
            for (field, key, value) in marks {
                if let Some(Value::String(mark)) = metadata.get_mut(field).and_then(|map| map.get_mut(key)) {
                    visit(mark, value);
                }
            }
        }
    }
}

fn cluster_owner<'a>(owners: &'a mut Option<Vec<OwnerReference>>, name: &str) -> Option<&'a mut OwnerReference> {
    owners.iter_mut().flatten().find(|owner| owner.kind == kinds::CLUSTER.kind && owner.name == name)
}

impl Contents {
    /// Fails if the Work is nested too deeply to be read again.
    pub fn of_blank(&mut self, blank: &Work) -> Result<Arc<Content>, serde_json::Error> {
        let json = serde_json::to_string(blank)?;
        let digest = Digest::of_bytes(json.as_bytes());
        if let Some(known) = self.0.get(&digest) {
            return Ok(known.clone());
        }
        let content = Arc::new(Content {
            digest,
            spec_digest: Digest::of_bytes(&serde_json::to_vec(&blank.spec)?),
            owners: blank.metadata.owner_references.clone().unwrap_or_default(),
            blank: StoredWork::decode(&json)?,
        });
        self.0.insert(digest, content.clone());
        Ok(content)
    }

    pub fn split(&mut self, mut work: Work) -> Result<(Address, Arc<Content>), serde_json::Error> {
        let address = Address::take(&mut work);
        Ok((address, self.of_blank(&work)?))
    }
}
