//! One pass over one object: the version of it that is planned, and the answers that the planner has been given.
//!
//! The planner cannot call the interpreter or the hub. When it must, it returns [`Needs`] instead of a plan. The caller
//! gets the answers, adds them to the pass, and plans again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use aws_lc_rs::hmac;
use navarch_api::config::DependentObjectReference;
use navarch_api::interpretation::{Answer, Division, PodSet, Question, RuleError, Shape};
use navarch_api::{Digest, Key, ObjectRef};
use serde_json::Value;

use crate::action::{Plan, Then};
use crate::index::Index;
use crate::reason::Reason;
use crate::stored::StoredTemplate;

/// What the planner must know before it can go on.
pub struct Needs(pub Vec<Need>);

pub enum Need {
    /// Answer with [`Pass::answer`].
    Rule(Document, Question),
    /// Whether the hub has the object, by the API server's own word. A cache can lag, so nothing is deleted for being
    /// absent from one. Answer with [`Pass::found`].
    Lookup(ObjectRef),
    /// That the index holds every policy that was written before this resource version, in this namespace or, for an
    /// empty one, cluster-wide. Answer with [`Pass::listed_policies`].
    Policies { namespace: String, version: u64 },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Existence {
    Present {
        uid: String,
    },
    Absent,
    /// The hub cannot tell, as when its API group does not answer.
    Unknown,
}

/// One version of an object, to ask the interpreter about.
#[derive(Clone)]
pub struct Document {
    id: Digest,
    pub value: Arc<Value>,
}

/// A template, which is parsed when that is first needed.
pub(crate) struct Loaded {
    pub stored: Arc<StoredTemplate>,
    document: OnceLock<Document>,
}

#[derive(Default)]
pub struct Pass {
    /// Later versions are ignored until the next pass, so that a stream of edits cannot keep this one from ending.
    pub(crate) template: Option<Loaded>,
    /// Whether each cluster's manifest is rendered by itself, and shown.
    pub(crate) explains: bool,
    /// Whether the claim and the placement come with their reasons.
    pub(crate) explains_decisions: bool,
    seed: u128,
    rules_version: u64,
    answers: BTreeMap<(Digest, Question), Result<Answer, RuleError>>,
    lookups: BTreeMap<ObjectRef, Existence>,
    listed_policies: BTreeSet<String>,
    rejected_works: BTreeMap<Key, Reason>,
    finished_bindings: BTreeSet<Key>,
    unchangeable_bindings: BTreeSet<Key>,
}

type Answered<T> = Result<Result<T, RuleError>, Needs>;

impl Pass {
    /// A pass that is not about a template. `seed` is the randomness for new permanent ids.
    pub fn new(seed: u128) -> Self {
        Self { seed, ..Self::default() }
    }

    /// A pass over the template as the index has it now.
    pub fn over(index: &Index, template: &ObjectRef, seed: u128) -> Self {
        let template = index.template(template).cloned().map(Loaded::new);
        Self { template, rules_version: index.rules_version(), ..Self::new(seed) }
    }

    /// Makes plans say more than it takes to carry them out.
    pub fn explaining(self) -> Self {
        Self { explains: true, ..self.explaining_decisions() }
    }

    /// The same without the manifests, so that clusters which get the same are still rendered once.
    pub fn explaining_decisions(self) -> Self {
        Self { explains_decisions: true, ..self }
    }

    /// Whether the next plan sees all that a new pass would, so that nothing before it calls for one.
    pub fn is_current(&self, index: &Index, template: &ObjectRef) -> bool {
        if self.rules_version != index.rules_version() || !self.finished_bindings.is_empty() {
            return false;
        }
        match (&self.template, index.template(template)) {
            (Some(planned), Some(now)) => Arc::ptr_eq(&planned.stored, now) || planned.stored.delivers_like(now),
            (planned, now) => planned.is_none() && now.is_none(),
        }
    }

    /// Moves on from a plan that has been carried out. Returns whether there is more to plan.
    pub fn advance(&mut self, index: &Index, plan: &Plan) -> bool {
        if let Some(claim) = &plan.claim {
            self.template = index.template(&claim.template.reference()).cloned().map(Loaded::new);
        }
        if let Then::NextBinding(finished) = &plan.then {
            self.finished_bindings.insert(finished.clone());
        }
        plan.then != Then::Stop
    }

    pub fn answer(&mut self, object: &Document, question: Question, answer: Result<Answer, RuleError>) {
        self.answers.insert((object.id, question), answer);
    }

    pub fn found(&mut self, object: ObjectRef, existence: Existence) {
        self.lookups.insert(object, existence);
    }

    pub fn listed_policies(&mut self, namespace: String) {
        self.listed_policies.insert(namespace);
    }

    /// The hub will not store this Work, so its cluster is blocked.
    pub fn work_rejected(&mut self, work: Key, reason: Reason) {
        self.rejected_works.insert(work, reason);
    }

    /// The hub took an update of this binding and changed nothing, as when a webhook undoes it.
    pub fn binding_unchanged(&mut self, binding: Key) {
        self.unchangeable_bindings.insert(binding);
    }

    pub(crate) fn rejection(&self, work: &Key) -> Option<&Reason> {
        self.rejected_works.get(work)
    }

    pub(crate) fn has_finished(&self, binding: &Key) -> bool {
        self.finished_bindings.contains(binding)
    }

    pub(crate) fn is_unchangeable(&self, binding: &Key) -> bool {
        self.unchangeable_bindings.contains(binding)
    }

    pub(crate) fn has_listed_policies(&self, namespace: &str) -> bool {
        self.listed_policies.contains(namespace)
    }

    /// What the permanent ids of new Works of this name are derived from. A SharedWork need not store those.
    pub(crate) fn id_seed(&self, index: &Index, work_name: &str) -> u128 {
        index.shared_works(work_name).next().map_or(self.seed, |shared| shared.id_seed)
    }

    pub(crate) fn new_work_id(&self, index: &Index, work: &Key) -> String {
        derive_id(self.id_seed(index, &work.name), &work.to_string())
    }

    pub(crate) fn new_id(&self, purpose: &str) -> String {
        derive_id(self.seed, purpose)
    }

    pub(crate) fn lookup(&self, object: &ObjectRef) -> Result<&Existence, Needs> {
        self.lookups.get(object).ok_or_else(|| Needs(vec![Need::Lookup(object.clone())]))
    }

    pub(crate) fn shape(&self, object: &Document, division: Division) -> Answered<Shape> {
        self.ask(object, Question::Shape(division), |answer| match answer {
            Answer::Shape(shape) => shape.clone(),
            _ => Shape::default(),
        })
    }

    pub(crate) fn replicas(&self, object: &Document) -> Answered<Option<i32>> {
        self.ask(object, Question::Replicas, |answer| match answer {
            Answer::Replicas(count) => Some(*count),
            _ => None,
        })
    }

    pub(crate) fn pods(&self, manifest: &Document) -> Answered<&[PodSet]> {
        self.ask(manifest, Question::Pods, |answer| match answer {
            Answer::Pods(sets) => sets.as_slice(),
            _ => &[],
        })
    }

    /// `None` if the kind has no rule.
    pub(crate) fn dependencies(&self, object: &Document) -> Answered<Option<&[DependentObjectReference]>> {
        self.ask(object, Question::Dependencies, |answer| match answer {
            Answer::Dependencies(references) => Some(references.as_slice()),
            _ => None,
        })
    }

    /// `None` if the kind has no rule.
    pub(crate) fn revised(&self, object: &Document, replicas: i32) -> Answered<Option<&Value>> {
        self.ask(object, Question::ReviseReplicas(replicas), |answer| match answer {
            Answer::ReviseReplicas(object) => Some(object),
            _ => None,
        })
    }

    fn ask<'a, T>(&'a self, object: &Document, question: Question, read: impl FnOnce(&'a Answer) -> T) -> Answered<T> {
        match self.answers.get(&(object.id, question)) {
            Some(Ok(answer)) => Ok(Ok(read(answer))),
            Some(Err(error)) => Ok(Err(error.clone())),
            None => Err(Needs(vec![Need::Rule(object.clone(), question)])),
        }
    }
}

/// A UUID that is the same for the same arguments, and says nothing of those for other purposes. SharedWorks rely on it,
/// so its definition never changes.
pub(crate) fn derive_id(seed: u128, purpose: &str) -> String {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &seed.to_le_bytes()), purpose.as_bytes());
    let bytes = *tag.as_ref().first_chunk().expect("SHA-256 has 32 bytes");
    uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
}

impl Needs {
    /// The values of all `results`, or else all that any of them needs.
    pub(crate) fn gather<T>(results: impl IntoIterator<Item = Result<T, Self>>) -> Result<Vec<T>, Self> {
        let (mut values, mut needs, mut asked) = (Vec::new(), Vec::new(), BTreeSet::new());
        for result in results {
            match result {
                Ok(value) => values.push(value),
                Err(Self(more)) => needs.extend(more),
            }
        }
        needs.retain(|need| match need {
            Need::Rule(object, question) => asked.insert((object.id, *question)),
            _ => true,
        });
        if needs.is_empty() { Ok(values) } else { Err(Self(needs)) }
    }
}

impl Document {
    pub(crate) fn of(value: Value) -> Self {
        Self { id: Digest::of(&value), value: Arc::new(value) }
    }
}

impl Loaded {
    pub fn new(stored: Arc<StoredTemplate>) -> Self {
        Self { stored, document: OnceLock::new() }
    }

    pub fn document(&self) -> &Document {
        self.document.get_or_init(|| Document::of(self.stored.value()))
    }
}
