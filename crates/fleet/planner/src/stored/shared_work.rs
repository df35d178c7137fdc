//! A SharedWork as the Works that it stands for, and the way back.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use navarch_api::keys::{finalizer, label};
use navarch_api::shared_work::{Group, Report, SharedWork, SharedWorkSpec, VERSION};
use navarch_api::work::{Work, WorkStatus};
use navarch_api::{Digest, Key, Labels, ObjectMeta, names};
use serde::Deserialize;
use serde::de::Error as _;
use serde_json::{Error, Value, json};

use super::{Address, Contents, Entry, StoredWork};
use crate::bind::add_finalizer;
use crate::pass::derive_id;

#[derive(Clone)]
pub struct StoredSharedWork {
    pub metadata: ObjectMeta,
    pub work_name: String,
    pub(crate) part: u32,
    pub(crate) generation: i64,
    pub(crate) id_seed: u128,
    /// Whether someone has taken away its finalizer or one of its labels.
    pub(crate) lacks_marks: bool,
    /// In the order of their keys.
    pub works: Vec<Arc<StoredWork>>,
}

impl StoredSharedWork {
    pub fn decode(json: &str) -> Result<Self, Error> {
        Self::expand(serde_json::from_str(json)?, |_| true)
    }

    /// With only the Works of the clusters that `is_wanted` accepts.
    pub fn expand(shared: SharedWork, is_wanted: impl Fn(&str) -> bool) -> Result<Self, Error> {
        let name = shared.name().to_owned();
        Self::read(shared, is_wanted).map_err(|error| Error::custom(format!("cannot read SharedWork {name}: {error}")))
    }

    fn read(shared: SharedWork, is_wanted: impl Fn(&str) -> bool) -> Result<Self, Error> {
        let SharedWork { mut metadata, spec, reports } = shared;
        let SharedWorkSpec { version, work_name, part, generation, id_seed, mut ids, mut cluster_uids, work, groups } =
            spec;
        if version != VERSION || metadata.name != Some(names::shared_work_name(&work_name, part)) {
            return Err(Error::custom("it is of another version of navarch, or was renamed"));
        }
        let id_seed = u128::from_str_radix(&id_seed, 16).map_err(Error::custom)?;
        let mut statuses = HashMap::new();
        for Report { clusters, status } in reports {
            let status = Arc::new(status);
            statuses.extend(clusters.into_iter().map(|cluster| (cluster, status.clone())));
        }
        let marked = with_marks(metadata.clone(), &work_name, work.as_ref());
        let lacks_marks = work.is_some() && metadata.deletion_timestamp.is_none() && marked != metadata;
        let (common, unreported) = (work.unwrap_or_default(), Arc::<WorkStatus>::default());
        let (mut works, mut contents) = (Vec::new(), Contents::default());
        for Group { mut clusters, generation, patch, deletion_timestamp } in groups {
            clusters.retain(|cluster| is_wanted(cluster));
            if clusters.is_empty() {
                continue;
            }
            let content = contents.of_blank(&patched(&common, patch)?)?;
            for cluster in clusters {
                let key = Key::new(names::execution_namespace(&cluster), &work_name);
                let id = ids.remove(&cluster).unwrap_or_else(|| derive_id(id_seed, &key.to_string()));
                let address = Address { key, id, cluster_uid: cluster_uids.remove(&cluster).unwrap_or_default() };
                let status = statuses.remove(&cluster).unwrap_or_else(|| unreported.clone());
                let entry = Entry { content: content.clone(), status, deleted: deletion_timestamp };
                works.push(Arc::new(StoredWork::shared(address, generation, entry)));
            }
        }
        works.sort_by(|a, b| a.key.cmp(&b.key));
        metadata.managed_fields = None;
        Ok(Self { metadata, work_name, part, generation, id_seed, lacks_marks, works })
    }

    /// One that is not stored yet, and has no Works.
    pub(crate) fn new(work_name: &str, part: u32, id_seed: u128) -> Self {
        let metadata = ObjectMeta { name: Some(names::shared_work_name(work_name, part)), ..ObjectMeta::default() };
        Self {
            metadata,
            work_name: work_name.to_owned(),
            part,
            generation: 0,
            id_seed,
            lacks_marks: false,
            works: Vec::new(),
        }
    }

    pub fn work(&self, key: &Key) -> Option<&Arc<StoredWork>> {
        Some(&self.works[self.works.binary_search_by(|work| work.key.cmp(key)).ok()?])
    }

    /// The object as it is to be stored. Without Works it has no finalizer.
    pub fn encode(&self) -> SharedWork {
        let (mut ids, mut cluster_uids) = (Labels::new(), Labels::new());
        let (mut alike, mut reports) = (BTreeMap::new(), Reports::default());
        for (work, entry) in self.works.iter().filter_map(|work| Some((work, work.entry()?))) {
            let (cluster, Address { key, id, cluster_uid }) = (work.cluster(), work.address());
            if id != derive_id(self.id_seed, &key.to_string()) {
                ids.insert(cluster.to_owned(), id);
            }
            if !cluster_uid.is_empty() {
                cluster_uids.insert(cluster.to_owned(), cluster_uid);
            }
            let likeness = (entry.content.digest, work.generation, entry.deleted);
            alike.entry(likeness).or_insert((&entry.content, Vec::new())).1.push(cluster.to_owned());
            reports.add(cluster, &entry.status);
        }
        let commonest = alike.values().max_by_key(|(_, clusters)| clusters.len()).map(|(content, _)| *content);
        let work = commonest.map(|content| json!(content.blank.full()));
        let group =
            |((digest, generation, deletion_timestamp), (content, clusters)): (_, (&Arc<super::Content>, _))| {
                let common = work.as_ref().filter(|_| commonest.is_some_and(|commonest| commonest.digest != digest));
                let patch = common.map(|common| json_patch::diff(common, &json!(content.blank.full())).0);
                let patch = patch.into_iter().flatten().map(|operation| json!(operation)).collect();
                Group { clusters, generation, patch, deletion_timestamp }
            };
        let groups = alike.into_iter().map(group).collect();
        let spec = SharedWorkSpec {
            version: VERSION,
            work_name: self.work_name.clone(),
            part: self.part,
            generation: self.generation,
            id_seed: format!("{:032x}", self.id_seed),
            ids,
            cluster_uids,
            groups,
            work,
        };
        let metadata = with_marks(self.metadata.clone(), &self.work_name, spec.work.as_ref());
        SharedWork { metadata, spec, reports: reports.all }
    }
}

/// The labels let the Works of a name or of a binding be listed in either form.
fn with_marks(mut metadata: ObjectMeta, work_name: &str, work: Option<&Value>) -> ObjectMeta {
    let labels = metadata.labels.get_or_insert_default();
    let (key, value) = names::shared_work_label(work_name);
    labels.insert(key.to_owned(), value);
    for key in [label::BINDING_ID, label::CLUSTER_BINDING_ID] {
        match work.and_then(|work| work["metadata"]["labels"][key].as_str()) {
            Some(id) => labels.insert(key.to_owned(), id.to_owned()),
            None => labels.remove(key),
        };
    }
    match work {
        Some(_) => add_finalizer(&mut metadata, finalizer::WORK),
        None => metadata.finalizers.iter_mut().for_each(|held| held.retain(|it| it != finalizer::WORK)),
    }
    metadata
}

fn patched(common: &Value, patch: Vec<Value>) -> Result<Work, Error> {
    let (mut work, patch) = (common.clone(), json_patch::Patch::deserialize(Value::Array(patch))?);
    json_patch::patch(&mut work, &patch).map_err(Error::custom)?;
    serde_json::from_value(work)
}

#[derive(Default)]
struct Reports {
    all: Vec<Report>,
    positions: HashMap<Digest, usize>,
}

impl Reports {
    fn add(&mut self, cluster: &str, status: &WorkStatus) {
        // Most clusters report what the one before them does.
        if let Some(last) = self.all.last_mut().filter(|last| last.status == *status) {
            return last.clusters.push(cluster.to_owned());
        }
        if *status == WorkStatus::default() {
            return;
        }
        let digest = Digest::of_bytes(&serde_json::to_vec(status).expect("statuses serialize"));
        let position = *self.positions.entry(digest).or_insert_with(|| {
            self.all.push(Report { clusters: Vec::new(), status: status.clone() });
            self.all.len() - 1
        });
        self.all[position].clusters.push(cluster.to_owned());
    }
}
