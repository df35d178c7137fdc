//! The planner through its public functions. Inputs are short YAML, and results are short text.

mod autoscaled;
mod binding;
mod capacity;
mod claims;
mod failover;
mod failover_simulation;
mod fixture;
mod laws;
mod manifests;
mod overrides;
mod placement;
mod quota;
mod reactions;
mod rescheduling;
mod rollouts;
mod spread;
mod templates;
