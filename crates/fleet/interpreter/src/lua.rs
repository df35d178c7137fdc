//! Users' Lua. A script is compiled once, and each call runs off the async threads in a fresh, limited Lua state,
//! from which nothing outside can be reached. Calls need a Tokio runtime.

mod budget;
mod clock;
mod convert;
mod key_order;
mod kube;
mod pattern;
mod sandbox;
#[cfg(test)]
mod tests;

use std::sync::{Arc, OnceLock};

use navarch_api::Digest;
use navarch_api::binding::{AggregatedStatusItem, Component};
use navarch_api::config::{DependentObjectReference as Dependency, ResourceInterpreterCustomization};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use self::budget::Record;
use self::sandbox::Call;
use crate::{Cause, Operation, Replicas};

/// Compiles a script without running it.
pub fn check_script(source: &str) -> Result<(), Cause> {
    sandbox::compile(source).map(drop)
}

/// Compiles every script of a customization, and gives the first that fails.
pub fn check_customization(customization: &ResourceInterpreterCustomization) -> Result<(), ScriptError> {
    Operation::ALL.into_iter().try_for_each(|operation| {
        let source = customization.spec.customizations.script(operation);
        source.map_or(Ok(()), check_script).map_err(|cause| ScriptError { operation, cause })
    })
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("spec.customizations.{}.luaScript does not compile: {cause}", operation.field())]
pub struct ScriptError {
    pub operation: Operation,
    pub cause: Cause,
}

pub(crate) struct Script {
    pub customization: String,
    pub operation: Operation,
    program: Arc<Program>,
}

struct Program {
    source: String,
    /// Compiled by the first call, on its thread.
    bytecode: OnceLock<Result<Vec<u8>, Cause>>,
    record: Arc<Record>,
}

impl PartialEq for Script {
    fn eq(&self, other: &Self) -> bool {
        (&self.customization, self.operation, &self.program.source)
            == (&other.customization, other.operation, &other.program.source)
    }
}

impl Script {
    pub(crate) fn new(customization: &str, operation: Operation, source: &str) -> Self {
        let program = Program { source: source.to_owned(), bytecode: OnceLock::new(), record: Arc::default() };
        Script { customization: customization.to_owned(), operation, program: Arc::new(program) }
    }

    pub(crate) async fn replicas(&self, object: &Value) -> Result<Replicas, Cause> {
        let [count, requirements] = self.call("GetReplicas", vec![object.clone()], 0).await?;
        let count = count.as_f64().ok_or_else(|| wrong_type("a number", &count))?;
        let count =
            i32::try_from(count as i64).map_err(|_| Cause::WrongResult(format!("{count} replicas is too many")))?;
        Ok(Replicas { count, requirements: typed(requirements)? })
    }

    pub(crate) async fn components(&self, object: &Value) -> Result<Vec<Component>, Cause> {
        let [components, _] = self.call("GetComponents", vec![object.clone()], 0).await?;
        if components.is_null() { Ok(Vec::new()) } else { list(components) }
    }

    pub(crate) async fn revise_replicas(&self, object: &Value, replicas: i32) -> Result<Value, Cause> {
        map(self.call("ReviseReplica", vec![object.clone(), replicas.into()], 1).await?)
    }

    pub(crate) async fn retain(&self, desired: &Value, observed: &Value) -> Result<Value, Cause> {
        map(self.call("Retain", vec![desired.clone(), observed.clone()], 2).await?)
    }

    pub(crate) async fn status(&self, observed: &Value) -> Result<Value, Cause> {
        map(self.call("ReflectStatus", vec![observed.clone()], 0).await?)
    }

    pub(crate) async fn aggregate(&self, template: &Value, items: &[AggregatedStatusItem]) -> Result<Value, Cause> {
        // Scripts test for nil to learn that there is no cluster yet.
        let items = if items.is_empty() { Value::Null } else { json!(items) };
        map(self.call("AggregateStatus", vec![template.clone(), items], 0).await?)
    }

    pub(crate) async fn health(&self, observed: &Value) -> Result<bool, Cause> {
        let [healthy, _] = self.call("InterpretHealth", vec![observed.clone()], 0).await?;
        healthy.as_bool().ok_or_else(|| wrong_type("a boolean", &healthy))
    }

    pub(crate) async fn dependencies(&self, object: &Value) -> Result<Vec<Dependency>, Cause> {
        let [dependencies, _] = self.call("GetDependencies", vec![object.clone()], 0).await?;
        list(dependencies)
    }

    async fn call(
        &self,
        function: &'static str,
        arguments: Vec<Value>,
        references: usize,
    ) -> Result<[Value; 2], Cause> {
        let (program, call) = (self.program.clone(), Call { function, arguments, references });
        program.refuse_repeat(&call)?;
        let turn = program.record.turns.clone().acquire_owned().await;
        let running = tokio::task::spawn_blocking(move || {
            // Held here, as the script runs on even if the caller stops waiting.
            let _turn = turn;
            program.run(&call)
        });
        running.await.map_err(|error| Cause::Script { line: None, message: error.to_string() })?
    }
}

impl Program {
    fn run(&self, call: &Call) -> Result<[Value; 2], Cause> {
        let bytecode = self.bytecode.get_or_init(|| sandbox::compile(&self.source)).as_ref().map_err(Cause::clone)?;
        let outcome = sandbox::run(bytecode, call, self.record.clone());
        if let Err(Cause::Limit(limit)) = outcome {
            self.record.note(input(call), limit);
        }
        outcome
    }

    fn refuse_repeat(&self, call: &Call) -> Result<(), Cause> {
        let offence = self.record.on_probation().then(|| self.record.offence(input(call))).flatten();
        offence.map_or(Ok(()), |limit| Err(Cause::Limit(limit)))
    }
}

fn input(call: &Call) -> Digest {
    Digest::of(&json!(call.arguments))
}

fn map([result, _]: [Value; 2]) -> Result<Value, Cause> {
    match result {
        Value::Object(_) => Ok(result),
        Value::Array(items) if items.is_empty() => Ok(Map::new().into()),
        _ => Err(wrong_type("a table with named fields", &result)),
    }
}

fn list<T: DeserializeOwned>(result: Value) -> Result<Vec<T>, Cause> {
    match result {
        Value::Array(_) => typed(result),
        Value::Object(fields) if fields.is_empty() => Ok(Vec::new()),
        _ => Err(wrong_type("a list", &result)),
    }
}

fn typed<T: DeserializeOwned>(result: Value) -> Result<T, Cause> {
    serde_path_to_error::deserialize(result).map_err(|error| Cause::WrongResult(error.to_string()))
}

fn wrong_type(expected: &str, result: &Value) -> Cause {
    let got = match result {
        Value::Null => "nil",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a table",
    };
    Cause::WrongResult(format!("the function must return {expected}, not {got}"))
}
