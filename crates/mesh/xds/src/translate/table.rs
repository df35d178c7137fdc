//! From clauses, of which any number may apply to a call, to routes, of which the first that matches is taken.
//!
//! The clauses are split on one atom at a time. The routes for calls that meet it come first, so the others need no
//! negation, which a path matcher does not have.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::guard::{Atom, Guard, Subject, Test};
use super::program::{Effect, FORCE_TAG, Program};
use super::{Subset, TAG};
use crate::memo::Digest;
use crate::rules::dynamic::{Balancer, Setting};

/// Bounds the routes, and the work of finding them.
const MAX_SPLITS: usize = 4096;
const MAX_ATOMS_IN_A_ROUTE: usize = 64;
/// Each is a cluster that the client keeps connected.
const MAX_SUBSETS: usize = 512;
const DEFAULT_HASH_HEADER: &str = "dubbo.hash";

#[derive(Default)]
pub struct Table {
    /// The last has no atoms.
    pub rows: Vec<Row>,
    pub subsets: Vec<Arc<Subset>>,
    /// The rules that were left out to keep within bounds.
    pub dropped: Vec<String>,
}

#[derive(PartialEq)]
pub struct Row {
    pub atoms: Vec<Atom>,
    /// Without one, the call fails.
    pub action: Option<Action>,
}

#[derive(PartialEq)]
pub struct Action {
    /// An index of [`Table::subsets`].
    pub subset: usize,
    pub timeout_ms: u32,
    pub retries: u32,
    pub balancer: Balancer,
    pub hash_header: String,
}

impl Table {
    /// With as many of the program's rules as fit, from the first on.
    pub fn of(program: &Program) -> Self {
        let all = program.parts.len();
        if let Some(table) = Self::of_first(program, all) {
            return table;
        }
        let counts = Vec::from_iter(1..all);
        let fitting = counts.partition_point(|count| Self::of_first(program, *count).is_some());
        let table = Self::of_first(program, fitting).expect("this count has fitted, or is of static tags alone");
        Self { dropped: program.parts.iter().skip(fitting).map(|part| part.rule.clone()).collect(), ..table }
    }

    fn of_first(program: &Program, count: usize) -> Option<Self> {
        let clauses = program.clauses(count);
        let open = Vec::from_iter(clauses.iter().map(|clause| (Rc::new(clause.guard.clone()), &clause.effect)));
        let mut splitter = Splitter::default();
        let rows = splitter.split(open, 0)?;
        Some(Self { rows, subsets: splitter.subsets, dropped: Vec::new() })
    }
}

/// A clause, with what is still to be tested.
type Open<'a> = (Rc<Guard>, &'a Effect);

#[derive(Default)]
struct Splitter {
    splits: usize,
    subsets: Vec<Arc<Subset>>,
    indexes: HashMap<Digest, usize>,
}

impl Splitter {
    fn split(&mut self, mut clauses: Vec<Open>, depth: usize) -> Option<Vec<Row>> {
        let mut branches = Vec::new();
        while let Some(atom) = next_atom(&clauses) {
            self.splits += 1;
            if self.splits > MAX_SPLITS || depth == MAX_ATOMS_IN_A_ROUTE {
                return None;
            }
            let meeting = self.split(given(&clauses, &|other| atom.implies(other)), depth + 1)?;
            clauses = given(&clauses, &|other| (*other == atom).then_some(false));
            branches.push((atom, meeting));
        }
        // Built from the last route to the first.
        let mut rows = vec![Row { atoms: Vec::new(), action: self.action(&clauses) }];
        for (atom, meeting) in branches.into_iter().rev() {
            // Where both sides end alike, a call that meets the atom may fall through to the other side's routes.
            let is_reachable = |row: &&Row| row.atoms.iter().all(|other| atom.implies(other) != Some(false));
            let reachable = Vec::from_iter(rows.iter().filter(is_reachable));
            let count = reachable.len();
            let shared = meeting.iter().rev().take(count).eq(reachable).then_some(count);
            for mut row in meeting.into_iter().rev().skip(shared.unwrap_or_default()) {
                row.atoms.push(atom.clone());
                rows.push(row);
            }
        }
        rows.reverse();
        (self.subsets.len() <= MAX_SUBSETS).then_some(rows)
    }

    fn action(&mut self, clauses: &[Open]) -> Option<Action> {
        let mut subset = Subset::default();
        let hash_header = DEFAULT_HASH_HEADER.to_owned();
        let mut action = Action { subset: 0, timeout_ms: 0, retries: 0, balancer: Balancer::default(), hash_header };
        for (_, effect) in clauses.iter().filter(|(guard, _)| **guard == Guard::Known(true)) {
            match effect {
                Effect::Block => return None,
                Effect::Narrow(step) if subset.steps.contains(step) => {}
                Effect::Narrow(step) => subset.steps.push(step.clone()),
                Effect::Weigh(providers, weight) => subset.weights.push((providers.clone(), *weight)),
                Effect::Set(Setting::Timeout(ms)) => action.timeout_ms = *ms,
                Effect::Set(Setting::Retries(retries)) => action.retries = *retries,
                Effect::Set(Setting::Balancer(balancer)) => action.balancer = *balancer,
                Effect::Set(Setting::HashHeader(name)) => action.hash_header.clone_from(name),
            }
        }
        action.subset = *self.indexes.entry(Digest::of(&subset)).or_insert_with(|| {
            self.subsets.push(Arc::new(subset));
            self.subsets.len() - 1
        });
        Some(action)
    }
}

fn given<'a>(clauses: &[Open<'a>], known: &dyn Fn(&Atom) -> Option<bool>) -> Vec<Open<'a>> {
    let remaining = |(guard, effect): &Open<'a>| {
        let guard =
            if guard.mentions(&|atom| known(atom).is_some()) { Rc::new(guard.given(known)) } else { guard.clone() };
        (*guard != Guard::Known(false)).then_some((guard, *effect))
    };
    clauses.iter().filter_map(remaining).collect()
}

/// Atoms that settle many others come first.
fn next_atom(clauses: &[Open]) -> Option<Atom> {
    if clauses.iter().any(|(guard, effect)| matches!((guard.as_ref(), effect), (Guard::Known(true), Effect::Block))) {
        return None;
    }
    let mut atoms = Vec::new();
    clauses.iter().for_each(|(guard, _)| guard.collect_atoms(&mut atoms));
    let rank = |atom: &&Atom| match (&atom.subject, &atom.test) {
        (Subject::Header(name), Test::Exact(_)) if name == TAG => 0,
        (Subject::Header(name), _) if name == TAG || name == FORCE_TAG => 1,
        (Subject::Interface, Test::Exact(_)) => 2,
        (Subject::Method, Test::Exact(_)) => 3,
        _ => 4,
    };
    atoms.into_iter().min_by_key(rank).cloned()
}
