//! The table that describes one kind. A kind has exactly the operations whose entries it fills in.

use navarch_api::binding::{AggregatedStatusItem, Component};
use navarch_api::config::DependentObjectReference as Dependency;
use serde_json::Value;

use super::references::{self, Reference};
use super::status::{Reflect, Status};
use crate::rules::{Replicas, Rules};
use crate::{Cause, Operation, json};

type Read<T> = fn(&Value) -> Result<T, Cause>;
type Revise = fn(&mut Value, i32) -> Result<(), Cause>;

pub(super) struct Kind {
    pub group: &'static str,
    pub versions: &'static [&'static str],
    pub name: &'static str,
    pub replicas: Option<Read<Replicas>>,
    pub components: Option<Read<Vec<Component>>>,
    pub revise: Option<Revise>,
    /// Fields in which the member's value wins, when it has one.
    pub retained: &'static [&'static str],
    pub status: Status,
    pub healthy: Option<fn(&Value) -> bool>,
    pub references: &'static [Reference],
}

impl Kind {
    /// A kind with no rules yet.
    pub const fn new(group: &'static str, versions: &'static [&'static str], name: &'static str) -> Kind {
        Kind {
            group,
            versions,
            name,
            replicas: None,
            components: None,
            revise: None,
            retained: &[],
            status: Status::NONE,
            healthy: None,
            references: &[],
        }
    }

    pub fn serves(&self, version: &str) -> bool {
        self.versions.contains(&version)
    }
}

impl Rules for Kind {
    fn has(&self, operation: Operation) -> bool {
        match operation {
            Operation::InterpretReplica => self.replicas.is_some(),
            Operation::InterpretComponent => self.components.is_some(),
            Operation::ReviseReplica => self.revise.is_some(),
            Operation::Retain => !self.retained.is_empty(),
            Operation::InterpretStatus => self.status.reflect != Reflect::Whole,
            Operation::AggregateStatus => !self.status.fields.is_empty(),
            Operation::InterpretHealth => self.healthy.is_some(),
            Operation::InterpretDependency => !self.references.is_empty(),
        }
    }

    fn replicas(&self, object: &Value) -> Result<Replicas, Cause> {
        self.replicas.map_or_else(|| Ok(Replicas::default()), |read| read(object))
    }

    fn components(&self, object: &Value) -> Result<Vec<Component>, Cause> {
        self.components.map_or_else(|| Ok(Vec::new()), |read| read(object))
    }

    fn revise_replicas(&self, object: &mut Value, replicas: i32) -> Result<(), Cause> {
        self.revise.map_or(Ok(()), |revise| revise(object, replicas))
    }

    fn retain(&self, desired: &mut Value, observed: &Value) -> Result<(), Cause> {
        self.retained.iter().try_for_each(|path| json::copy(observed, desired, path))
    }

    fn status(&self, observed: &Value) -> Result<Option<Value>, Cause> {
        Ok(Some(self.status.reflect(observed).into()))
    }

    fn aggregate(&self, template: &mut Value, items: &[AggregatedStatusItem]) -> Result<(), Cause> {
        self.status.aggregate(template, items)
    }

    fn health(&self, observed: &Value) -> Result<bool, Cause> {
        Ok(self.healthy.is_none_or(|healthy| healthy(observed)))
    }

    fn dependencies(&self, object: &Value) -> Result<Vec<Dependency>, Cause> {
        Ok(references::dependencies(object, self.references))
    }
}
