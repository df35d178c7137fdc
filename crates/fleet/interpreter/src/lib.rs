//! What a kind means: replicas, health, status, dependencies and retention.
//!
//! An [`Interpreter`] is an immutable snapshot of every rule. For each kind and operation, the first [`Layer`] that
//! has a rule answers, and its error is final. This crate knows no controller and opens no connection: webhooks are
//! reached through a [`Transport`].

mod answer;
mod autoscaled;
mod builder;
mod bundled;
mod chain;
mod changes;
mod error;
mod inferred;
mod json;
mod lua;
mod native;
mod operations;
mod pod;
mod pod_sets;
mod rules;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod webhook;

pub use builder::Builder;
pub use bundled::make_storable;
pub use chain::{Interpreter, Layer};
pub use changes::Changes;
pub use error::{Cause, Error, Limit};
pub use inferred::CrdFacts;
pub use lua::{ScriptError, check_customization, check_script};
pub use navarch_api::config::Operation;
pub use navarch_api::interpretation::Division;
pub use operations::Shape;
pub use rules::Replicas;
pub use webhook::Transport;
