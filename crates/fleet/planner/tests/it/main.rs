//! The planner through its public functions. Inputs are short YAML, and results are short text.

mod autoscaled;
mod binding;
mod brake;
mod capacity;
mod claims;
mod data;
mod dirty;
mod failover;
mod failover_simulation;
mod fixture;
mod growth;
mod hub;
mod laws;
mod manifests;
mod moves;
mod overrides;
mod placement;
mod quota;
mod reactions;
mod removal;
mod rescheduling;
mod rollouts;
mod simulation;
mod spread;
mod status;
mod templates;
