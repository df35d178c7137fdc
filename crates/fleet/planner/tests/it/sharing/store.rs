//! A hub that stores Works in both forms, with the API server's preconditions, finalizers and limit on size.

use std::collections::BTreeMap;
use std::sync::Arc;

use navarch_api::keys::annotation::SHARE_WORKS;
use navarch_api::keys::finalizer;
use navarch_api::keys::namespace::SYSTEM;
use navarch_api::shared_work::SharedWork;
use navarch_api::work::{ResourceHealth, Work};
use navarch_api::{Key, ObjectRef};
use navarch_planner::sharing::{Write, is_current, plan_clearing, plan_edits, plan_upkeep};
use navarch_planner::{Action, Dirty, Pass, Plan, StoredNamespace, StoredSharedWork, StoredWork};
use serde_json::json;

use crate::hub::Hub;

const ETCD_LIMIT: usize = 1536 << 10;

pub struct Store {
    pub hub: Hub,
    pub shared: BTreeMap<String, Arc<StoredSharedWork>>,
    /// Works of their own that do not count, and so cannot be read back from the index.
    uncounted: BTreeMap<Key, Work>,
    /// How many more writes to SharedWorks, or of a change of form, succeed before a restart.
    pub writes_before_crash: Option<usize>,
    pub writes: usize,
    revision: u64,
    /// Whether passes explain, and so render each cluster by itself.
    pub explains: bool,
}

impl Store {
    pub fn new(clusters: usize, setting: &str) -> Self {
        let mut hub = Hub::new();
        (3..clusters).for_each(|number| hub.set_cluster(&format!("k{number:02}"), true, ""));
        let (shared, uncounted) = Default::default();
        let mut store =
            Self { hub, shared, uncounted, writes_before_crash: None, writes: 0, revision: 0, explains: false };
        store.set(setting);
        store
    }

    pub fn set(&mut self, setting: &str) {
        let metadata = json!({"name": SYSTEM, "annotations": {SHARE_WORKS: setting}});
        let namespace = StoredNamespace::new(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}));
        self.hub.dry_run.index.set_namespace(SYSTEM, Some(Arc::new(namespace)));
    }

    /// Those that count.
    pub fn works(&self) -> Vec<Arc<StoredWork>> {
        let index = self.hub.index();
        index.fleet().clusters().flat_map(|it| index.works_in(it.name())).map(|it| it.work.clone()).collect()
    }

    /// How many Works there are of their own, and in each SharedWork.
    pub fn forms(&self) -> String {
        let own = self.works().iter().filter(|work| !work.is_shared()).count() + self.uncounted_works().len();
        let shared = Vec::from_iter(self.shared.values().map(|shared| shared.works.len().to_string()));
        format!("{own} + [{}]", shared.join(" "))
    }

    pub fn reconcile(&mut self, template: &ObjectRef) {
        let mut pass = self.hub.new_pass(template);
        if self.explains {
            pass = pass.explaining();
        }
        loop {
            let mut plan = self.hub.plan(template, &mut pass);
            if !self.take_shared_steps(&mut plan, &pass) {
                return;
            }
            self.hub.dry_run.carry_out(&plan);
            if !pass.advance(self.hub.index(), &plan) {
                return;
            }
        }
    }

    /// Leaves the other steps in the plan. Returns false after a crash.
    pub fn take_shared_steps(&mut self, plan: &mut Plan, pass: &Pass) -> bool {
        let steps = Vec::from_iter(plan.clusters.extract_if(.., |step| step.action.is_shared()));
        let mut by_name = BTreeMap::<&str, Vec<&Action>>::new();
        for action in steps.iter().map(|step| &step.action) {
            if let Some(key) = action.changed_work() {
                assert!(is_current(self.hub.index(), action));
                by_name.entry(&key.name).or_default().push(action);
            }
        }
        by_name.into_iter().all(|(name, actions)| {
            let clearing = plan_clearing(self.hub.index(), name, &actions);
            self.write_all(clearing, false)
                && self.write_all(
                    plan_edits(self.hub.index(), name, &actions, pass, self.hub.dry_run.now).expect("it fits"),
                    false,
                )
        })
    }

    /// Runs the upkeep of what is dirty until nothing is, or a crash has come between.
    pub fn keep_up(&mut self) {
        for _ in 0..100 {
            let dirty = self.hub.dry_run.index.take_dirty();
            let mut names = Vec::from_iter(dirty.into_iter().filter_map(|dirty| match dirty {
                Dirty::Storage(name) => Some(name),
                Dirty::Checkpoint { work, .. } | Dirty::WorkFinalizer(work) => Some(work.name),
                _ => None,
            }));
            names.sort();
            names.dedup();
            if names.is_empty() {
                return;
            }
            for name in names {
                let now = self.hub.dry_run.now;
                let upkeep =
                    self.hub.with_answers(&mut Pass::new(7), |index, pass| plan_upkeep(index, &name, pass, now));
                if !self.write_all(upkeep.writes, true) {
                    return;
                }
            }
        }
        panic!("upkeep does not end");
    }

    /// Every member does as it is asked, and Works of their own are checkpointed.
    pub fn answer(&mut self) {
        for work in self.works() {
            if work.is_shared() && work.terminating {
                let outcome = Some(navarch_api::observation::Outcome::Removed);
                let removed =
                    navarch_api::observation::Observation { generation: work.generation, outcome, objects: vec![] };
                self.hub.dry_run.index.observe(&work.key, &work.uid, removed, self.hub.dry_run.now);
            } else if work.terminating && self.shared.values().any(|shared| shared.work(&work.key).is_some()) {
                // It keeps its finalizer until its entry has gone.
            } else {
                self.hub.dry_run.answer(&work.key, ResourceHealth::Healthy);
            }
            let tracked = self.hub.index().work(&work.key).filter(|it| !it.is_shared());
            if let Some(Work { status, .. }) = tracked.and_then(|it| it.checkpoint(self.hub.dry_run.now.into())) {
                self.hub.dry_run.load_work(&Work { status, ..work.full() });
            }
        }
    }

    pub fn settle(&mut self) {
        for _ in 0..6 {
            let index = self.hub.index();
            let mut templates = Vec::from_iter(index.bindings().map(|binding| binding.template()));
            templates.extend(self.hub.templates());
            templates.sort();
            templates.dedup();
            templates.iter().for_each(|template| self.reconcile(template));
            self.answer();
            self.keep_up();
            self.hub.wait(5);
        }
    }

    pub fn restart(&mut self) {
        let counted = self.works().into_iter().filter(|work| !work.is_shared()).map(|work| work.full());
        let (own, now) = (Vec::from_iter(counted.chain(self.uncounted_works())), self.hub.dry_run.now);
        for shared in self.shared.values() {
            self.hub.dry_run.index.set_shared_work(Some(shared), None, now);
        }
        own.iter().for_each(|work| self.hub.dry_run.index.set_work(&work.key(), None, now));
        self.hub.restart();
        own.iter().for_each(|work| self.hub.dry_run.load_work(work));
        for shared in self.shared.values() {
            self.hub.dry_run.index.set_shared_work(None, Some(shared.clone()), now);
        }
        self.hub.dry_run.index.mark_misfiled_works();
    }

    fn uncounted_works(&self) -> Vec<Work> {
        let is_hidden = |work: &&Work| self.hub.index().work(&work.key()).is_some_and(|shown| shown.is_shared());
        self.uncounted.values().filter(is_hidden).cloned().collect()
    }

    /// What the members are asked to hold.
    fn orders(&self) -> Vec<impl PartialEq + std::fmt::Debug + use<>> {
        let order = |work: Arc<StoredWork>| {
            let Work { metadata, spec, .. } = work.full();
            (work.key.clone(), work.has_finalizer, metadata.labels, metadata.annotations, spec)
        };
        self.works().into_iter().filter(|work| !work.terminating).map(order).collect()
    }

    /// Returns false after a crash. No write of upkeep may change an order, also as a restart finds it.
    fn write_all(&mut self, writes: Vec<Write>, is_upkeep: bool) -> bool {
        let before = is_upkeep.then(|| self.orders());
        let mut has_crashed = false;
        for write in writes {
            has_crashed = self.writes_before_crash == Some(0);
            self.writes_before_crash = self.writes_before_crash.and_then(|left| left.checked_sub(1));
            if has_crashed {
                self.restart();
                break;
            }
            self.write(write);
        }
        assert!(before.is_none_or(|before| before == self.orders() || self.has_lost_namespace()));
        !has_crashed
    }

    fn has_lost_namespace(&self) -> bool {
        self.hub.index().namespace(crate::hub::NAMESPACE).is_none()
    }

    fn write(&mut self, write: Write) {
        self.writes += 1;
        self.revision += 1;
        let work = match write {
            Write::Store(shared) => return self.store(*shared),
            Write::DeleteEmpty(shared) => {
                let old = self.shared.remove(shared.metadata.name.as_deref().expect("a name")).expect("it exists");
                assert!(old.works.is_empty() && old.metadata.finalizers.iter().flatten().count() == 0);
                return self.hub.dry_run.index.set_shared_work(Some(&old), None, self.hub.dry_run.now);
            }
            Write::Create(mut work) => {
                (work.metadata.uid, work.metadata.generation) = (Some(format!("work-{}", self.revision)), Some(1));
                *work
            }
            Write::SetStatus(work) => Work { status: work.status.clone(), ..self.uncounted[&work.key()].clone() },
            Write::AddFinalizer(work) => with_finalizers(&work, Some(vec![finalizer::WORK.to_owned()])),
            Write::RemoveFinalizer(work) => with_finalizers(&work, None),
            Write::Delete(work) if work.has_finalizer => {
                let mut work = work.full();
                work.metadata.deletion_timestamp = Some(self.hub.dry_run.now.into());
                work.metadata.generation = work.metadata.generation.map(|generation| generation + 1);
                work
            }
            Write::Delete(work) => {
                self.uncounted.remove(&work.key);
                return self.hub.dry_run.index.set_work(&work.key, None, self.hub.dry_run.now);
            }
        };
        self.hub.dry_run.load_work(&work);
        self.uncounted.remove(&work.key());
        if self.hub.index().work(&work.key()).is_some_and(|shown| shown.is_shared()) {
            self.uncounted.insert(work.key(), work);
        }
    }

    fn store(&mut self, mut shared: SharedWork) {
        let old = self.shared.get(shared.name()).cloned();
        assert_eq!(
            shared.metadata.resource_version,
            old.as_ref().and_then(|old| old.metadata.resource_version.clone())
        );
        shared.metadata.resource_version = Some(self.revision.to_string());
        let json = serde_json::to_string(&shared).expect("it serializes");
        assert!(json.len() < ETCD_LIMIT, "{} bytes", json.len());
        let new = Arc::new(StoredSharedWork::decode(&json).expect("it can be read again"));
        self.shared.insert(shared.name().to_owned(), new.clone());
        self.hub.dry_run.index.set_shared_work(old.as_deref(), Some(new), self.hub.dry_run.now);
    }
}

fn with_finalizers(work: &StoredWork, finalizers: Option<Vec<String>>) -> Work {
    let mut work = work.full();
    work.metadata.finalizers = finalizers;
    work
}
