//! Keeps a hub running for each Karmada object.
