//! The hub's controllers, and the pull agent.
//!
//! Watches feed the planner's index, and the index says which keys each change makes dirty. A controller takes a key,
//! asks `navarch-planner` what to do, and writes that down. Every reconcile is level-triggered and may be cut off at
//! any `.await`, and none sends a write that would change nothing.
//!
//! - `caches` and `kinds` watch the hub, `index` shares what they find, and `queues` routes what is dirty.
//! - `pipeline` carries out a template's plans, with the `executor` that every Work goes through.
//! - `members` shows the Works to each cluster's `navarch-member`, which `clusters` runs.
//! - `status` and `works` write what the members observe to templates, bindings and Works.
//! - `hub` builds each controller from what it reads. [`agent`] runs one cluster's member from its side.

pub mod agent;
mod approval;
mod autoscalers;
mod autoscaling;
mod batch;
mod caches;
mod clusters;
mod executor;
mod feed;
mod hub;
mod index;
mod join_secrets;
mod kinds;
mod members;
mod members_only;
mod metrics;
mod namespaces;
mod pipeline;
mod policies;
mod preview;
mod profiles;
mod queues;
mod quotas;
mod reactions;
mod rebalancers;
mod registries;
mod resources;
mod rollouts;
mod rules;
mod scoped;
mod services;
mod shared_works;
mod status;
mod successes;
mod templates;
mod time;
mod turns;
mod unified_auth;
mod works;

pub use crate::clusters::Probing;
pub use crate::hub::{Options, run};
pub use crate::preview::Preview;
pub use crate::rules::HttpsTransport;
