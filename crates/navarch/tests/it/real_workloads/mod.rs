//! The workloads and add-ons that people really have.

mod add_ons;
mod every_kind;
mod ipv6;
mod jobs;
mod members;
