//! The planner through its public functions. Inputs are short YAML, and results are short text.

mod binding;
mod capacity;
mod claims;
mod fixture;
mod laws;
mod manifests;
mod overrides;
mod placement;
mod rescheduling;
mod spread;
mod templates;
