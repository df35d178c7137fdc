//! Takes over a Karmada hub in place, with its etcd and kube-apiserver, and gives it back.
//!
//! [`check`] only reads. [`take_over`] and [`roll_back`] keep their progress on the hub, so either can be run after the
//! other was cut off at any point, and from any machine. Neither writes to a member.
//!
//! At no time do both sets of controllers run: whichever side must stand still has its Leases held by this command.

mod account;
mod adopt;
mod autoscalers;
mod backup;
mod check;
mod clusters;
mod features;
mod finding;
mod hub;
mod inventory;
mod leases;
mod record;
mod registries;
mod rollback;
mod searchers;
mod services;
mod site;
mod swap;
mod takeover;
mod unshare;

pub use crate::check::{Report, check};
pub use crate::finding::{Finding, Severity};
pub use crate::hub::{Hub, Ownership};
pub use crate::rollback::{Rollback, RolledBack, roll_back};
pub use crate::site::{Pods, Site};
pub use crate::takeover::{Takeover, take_over};
