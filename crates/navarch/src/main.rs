//! Runs a fleet of Kubernetes clusters from one binary.

fn main() {}
