//! Each view as JSON of a bounded size. `assets/api.d.ts` has the same types for the scripts.

pub mod fleet;
pub mod grid;
mod overrides;
mod page;
pub(crate) mod releases;
mod row;
pub(crate) mod services;
mod template;
mod terms;
#[cfg(test)]
mod tests;
pub mod what_if;
pub(crate) mod workload;
