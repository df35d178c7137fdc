//! Installs navarch: the hub's own objects, and the pods that run it.
//!
//! Every operation compares before it writes, and can be run again after an interruption at any point.

pub mod expiries;
pub mod hub;
pub mod pods;
pub mod registration;
